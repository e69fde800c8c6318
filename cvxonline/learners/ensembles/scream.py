"""Ader for problems with a switching cost."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Constant, Guarantee
from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array
from cvxonline.learners import bounds
from cvxonline.learners.bounds import theorems
from cvxonline.learners.ensembles.ader import Ader, doubling_regrets
from cvxonline.learners.ensembles.ensemble import State
from cvxonline.learners.ensembles.mixers import AdaHedge
from cvxonline.regret.run import Run


@dataclass(frozen=True, kw_only=True)
class Scream(Ader):
    """OGD at doubling steps on one shared gradient, where each expert also pays for its moves.

    For a switching cost with Lipschitz constant C, the steps are 2^i D / sqrt(2 E), where E sums
    |g|^2 + 2 C |g|. The mixer slows down by as much as its own changes of mind have cost. Without
    a switching cost it is the self-tuned `Ader`.
    Source: Zhao, Wang and Zhou (2022).

    Args:
        horizon: T, if known. Alone, it only limits the number of experts.
        lipschitz: G, if known: the steps are 2^i D / sqrt((G^2 + 2 C G) t), or with T for t.
        diameter: D, in place of the set's own bound.
    """

    counts_switching = True

    def init(self, x: Array, context: Context) -> State:
        state = super().init(x, context)
        if context.switching.lipschitz == math.inf:
            raise Error(
                "Scream needs a switching cost whose slope is bounded over all moves within the "
                "set. Use a cost that is finite for every move, such as a norm, or ProximalOGD."
            )
        return state

    def _self_tuned(self, run: Run) -> Iterator[Guarantee]:
        span, prior, slopes = run.domain.diameter, self.grid.prior, run.gradient_norms
        toll = bounds.toll(run).value
        energy = float(slopes @ (slopes + 2 * toll))

        def regrets(measure: str) -> Array:
            # What moving all the weight can cost, and how far two experts' losses can differ.
            friction, ranges = toll * span, span * (slopes + 2 * toll)
            squares = ranges @ (ranges + 2 * friction)
            gap = math.sqrt(2 * math.log(1 + len(prior)) * squares)
            gap += 4 * (friction * (1 - np.log(prior.min())) + ranges.max())
            own = doubling_regrets(self.grid, run, measure, energy)
            return AdaHedge.from_gap(prior, gap) + own + run.instance.standing_costs.sum()

        assumptions = [bounds.bounded(run), bounds.steady_cost(run)]
        constants = [bounds.diameter(run), bounds.toll(run), Constant("E", energy, "measured")]
        yield from self.both_regrets(theorems.SCREAM, run, regrets, assumptions, constants)
