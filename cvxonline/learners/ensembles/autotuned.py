"""The learner that needs no tuning."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import cached_property

from cvxonline.learners.ensembles.ensemble import Mixture
from cvxonline.learners.ensembles.mixers import AdaHedge
from cvxonline.learners.ensembles.pools.descent import DescentPool
from cvxonline.learners.ensembles.spanning import SpanningSteps


@dataclass(frozen=True)
class AutoTuned(Mixture):
    """Gradient descent at many steps and inner-step counts, weighted by what each really costs.

    It runs on any set and any loss, counts switching costs, and changes its mind when the stream
    changes.
    Source: designed here, from OGD (Zinkevich, 2003) and AdaHedge (de Rooij et al., 2014).

    Args:
        experts: How many step sizes. Each costs a gradient, a value and a projection a round.
        inner_steps: For each number K here, one more expert takes K steps of 1/L a round.
        smoothness: L, if known, to place the step sizes by.
    """

    experts: int = 20
    inner_steps: tuple[int, ...] = (1, 3, 8)
    _: KW_ONLY
    smoothness: float | None = None

    mixer = AdaHedge(share=0.1)
    counts_switching = True

    def __post_init__(self) -> None:
        _ = self.pool

    @cached_property
    def pool(self) -> DescentPool:
        """The experts."""
        return DescentPool(
            SpanningSteps(self.experts, smoothness=self.smoothness), self.inner_steps
        )
