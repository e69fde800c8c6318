"""The learner that needs no tuning."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import cached_property

from cvxonline.learners.ensembles.ensemble import Mixture
from cvxonline.learners.ensembles.fading import FadingWeights
from cvxonline.learners.ensembles.pools.descent import DescentPool
from cvxonline.learners.ensembles.pools.joined import JoinedPool
from cvxonline.learners.ensembles.pools.newton import NewtonPool
from cvxonline.learners.ensembles.spanning import SpanningSteps


@dataclass(frozen=True)
class AutoTuned(Mixture):
    """Gradient steps and discounted Newton steps of many kinds, weighted by what each really costs.

    It runs on any set and any loss, takes features in any units, counts switching costs, and
    changes its mind when the stream changes.
    Source: designed here, from OGD (Zinkevich, 2003) and the sources of its other parts.

    Args:
        experts: How many sizes of gradient step. Where a projection is costly, at most 6 differ.
        inner_steps: For each number K here, one more expert takes K steps of 1/L a round. By
            default there is one, which takes one.
        smoothness: L, if known, to place the step sizes by.
    """

    experts: int = 20
    inner_steps: tuple[int, ...] | None = None
    _: KW_ONLY
    smoothness: float | None = None

    mixer = FadingWeights()
    counts_switching = is_guarded = True

    def __post_init__(self) -> None:
        _ = self.pool

    @cached_property
    def pool(self) -> JoinedPool:
        """The experts."""
        steps = SpanningSteps(self.experts, smoothness=self.smoothness, on_costly_sets=6)
        counts = (1,) if self.inner_steps is None else self.inner_steps
        return JoinedPool(DescentPool(steps, counts, hints=False), NewtonPool(), share=0.2)
