"""Ader for problems with a switching cost."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption, Constant, Guarantee
from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array
from cvxonline.learners import bounds
from cvxonline.learners.ensembles.ader import doubling_regrets
from cvxonline.learners.ensembles.ensemble import Mixture, State
from cvxonline.learners.ensembles.grids import DoublingSteps
from cvxonline.learners.ensembles.mixers import AdaHedge
from cvxonline.learners.ensembles.pools.linearised import LinearisedPool

if TYPE_CHECKING:
    from cvxonline.regret.run import Run


@dataclass(frozen=True)
class Scream(Mixture):
    """OGD at doubling steps on one shared gradient, where each expert also pays for its moves.

    For a switching cost with Lipschitz constant C, the steps are 2^i D / sqrt(2 S), where S sums
    |g|^2 + 2 C |g|. The mixer slows down by as much as its own changes of mind have cost. Without
    a switching cost it is `Ader`.

    Args:
        horizon: T, if known. Alone, it only limits the number of experts.
        lipschitz: G, if known: S counts G for |g|, in t rounds, or with a horizon in T.
        diameter: D, in place of the set's own bound.
    """

    _: KW_ONLY
    horizon: int | None = None
    lipschitz: float | None = None
    diameter: float | None = None

    mixer = AdaHedge()
    counts_switching = True

    @cached_property
    def grid(self) -> DoublingSteps:
        """The steps."""
        return DoublingSteps(horizon=self.horizon, lipschitz=self.lipschitz, diameter=self.diameter)

    @cached_property
    def pool(self) -> LinearisedPool:
        """The experts."""
        return LinearisedPool(self.grid)

    def init(self, x: Array, context: Context) -> State:
        state = super().init(x, context)
        if context.switching.lipschitz == math.inf:
            raise Error(
                "Scream needs a switching cost whose slope is bounded over all moves within the "
                "set. Use a norm of the move, bound the set, or use AutoTuned or ProximalOGD."
            )
        return state

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """The closed form for self-tuned steps, then the bound for any steps."""
        if self.lipschitz is None:
            yield from self._self_tuned(run)
        yield from super().guarantees(run)

    def _self_tuned(self, run: Run) -> Iterator[Guarantee]:
        span, prior, slopes = run.domain.diameter, self.grid.prior, run.gradient_norms
        toll = float(run.instance.switching(0, run.domain).lipschitz)
        energy = float(slopes @ (slopes + 2 * toll))

        def regrets(measure: str) -> Array:
            # What moving all the weight can cost, and how far two experts' losses can differ.
            friction, ranges = toll * span, span * (slopes + 2 * toll)
            squares = ranges @ (ranges + 2 * friction)
            gap = math.sqrt(2 * math.log(1 + len(prior)) * squares)
            gap += 4 * (friction * (1 - np.log(prior.min())) + ranges.max())
            own = doubling_regrets(self.grid, run, measure, energy)
            return AdaHedge.from_gap(prior, gap) + own + run.instance.standing_costs.sum()

        assumptions = [
            bounds.bounded(run),
            Assumption("the switching cost is the same in every round", run.instance.is_steady),
        ]
        constants = [
            bounds.diameter(run),
            Constant("C", toll, "derived"),
            Constant("S", energy, "measured"),
        ]
        yield from self.both_regrets("Scream", run, regrets, assumptions, constants)
