"""Dynamic regret that grows with the variation of the gradients, not with time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cvxonline.core.guarantee import Constant, Guarantee
from cvxonline.core.primitives import Array
from cvxonline.learners import bounds
from cvxonline.learners.bounds import theorems
from cvxonline.learners.ensembles.ensemble import BoundedMixture
from cvxonline.learners.ensembles.grids import DoublingSteps
from cvxonline.learners.ensembles.mixers import WARMING, Hedge
from cvxonline.learners.ensembles.pools.optimistic import OptimisticPool
from cvxonline.regret.run import Run


@dataclass(frozen=True, kw_only=True)
class SwordPP(BoundedMixture):
    """Sword++: optimistic OGD at doubling steps on one shared gradient, mixed optimistically.

    For smooth losses its dynamic regret is of order sqrt((1 + P + V_g) (1 + P)), where V_g sums
    the squared changes of the gradient from one loss to the next.
    Source: Zhao, Zhang, Zhang and Zhou (2024).

    Args:
        smoothness: L, if known. By default it is the largest of the rounds seen.
        horizon: T, if known, to limit the number of experts.
        diameter: D, in place of the set's own bound.
    """

    smoothness: float | None = None

    mixer = Hedge()

    @cached_property
    def grid(self) -> DoublingSteps:
        """The steps, before they are capped at 1 / (4 L)."""
        return DoublingSteps(horizon=self.horizon, diameter=self.diameter)

    @cached_property
    def pool(self) -> OptimisticPool:
        """The experts."""
        return OptimisticPool(self.grid, smoothness=self.smoothness, diameter=self.diameter)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """The bound in the gradient variation, then the bound for any steps."""
        smooth, span = run.constant("smoothness", self.smoothness), run.domain.diameter
        most, variation = smooth.constant.value, gradient_variation(run)

        def regrets(measure: str) -> Array:
            distance, surprisal = (
                bounds.travel(span, bounds.path_length(run, measure)),
                -np.log(self.grid.prior),
            )
            lengths = self.grid.factors * run.state.pool.grid.span / math.sqrt(2)
            # Regret is at most `root` sqrt(sum |g_t - g_(t-1)|^2), plus constants, less L/2 times
            # the squared moves. That pays for the part of the sum that the moves cause.
            root = distance / (2 * lengths) + math.sqrt(8) * (np.maximum(lengths, span) + span)
            root += WARMING * span * surprisal
            fixed = most * (root**2 + 2 * distance + span**2 * (1 + surprisal))
            return root * math.sqrt(variation + (2 * most * span) ** 2) + fixed

        assumptions = [*self.on_own_diameter(run), smooth.assumption]
        constants = [bounds.diameter(run), smooth.constant, Constant("V_g", variation, "measured")]
        yield from self.both_regrets(theorems.SWORD, run, regrets, assumptions, constants)
        yield from super().guarantees(run)


def gradient_variation(run: Run) -> float:
    """|g_1|^2 + 2 sum |grad f_t(x_(t-1)) - grad f_(t-1)(x_(t-1))|^2."""
    later = run.domain.tangent(run.losses.gradients(np.roll(run.decisions, 1, axis=0)))
    changes = later[1:] - run.gradients[:-1]
    return float(run.gradient_norms[0] ** 2 + 2 * np.sum(changes * changes))
