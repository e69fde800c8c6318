"""Dynamic regret of order sqrt(T (1 + P)) without knowing the path length P."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cvxonline.core.guarantee import Assumption, Constant, Guarantee
from cvxonline.core.primitives import Array
from cvxonline.learners import bounds
from cvxonline.learners.bounds import theorems
from cvxonline.learners.ensembles.ensemble import BoundedMixture
from cvxonline.learners.ensembles.grids import DoublingSteps
from cvxonline.learners.ensembles.mixers import AdaHedge, Hedge
from cvxonline.learners.ensembles.pools.linearised import LinearisedPool
from cvxonline.regret.run import Run


@dataclass(frozen=True, kw_only=True)
class Ader(BoundedMixture):
    """OGD at doubling steps on one shared gradient, mixed by exponential weights.

    With no settings the steps and the mixer's rate tune themselves. With `horizon` and `lipschitz`
    they are the constants 2^i D / (G sqrt(T)) and sqrt(8 / T) / (G D).
    Source: Zhang, Lu and Zhou (2018).

    Args:
        horizon: T, if known. Alone, it only limits the number of experts.
        lipschitz: G, if known. Alone, it makes the steps 2^i D / (G sqrt(t)).
        diameter: D, in place of the set's own bound.
    """

    lipschitz: float | None = None

    @cached_property
    def grid(self) -> DoublingSteps:
        """The steps."""
        return DoublingSteps(horizon=self.horizon, lipschitz=self.lipschitz, diameter=self.diameter)

    @cached_property
    def pool(self) -> LinearisedPool:
        """The experts."""
        return LinearisedPool(self.grid)

    @cached_property
    def mixer(self) -> Hedge | AdaHedge:
        """What weighs them."""
        if self.horizon and self.lipschitz and not self.counts_switching:
            return Hedge(lipschitz=self.lipschitz, horizon=self.horizon, diameter=self.diameter)
        return AdaHedge()

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """The closed form for self-tuned or for constant steps, then the bound for any steps."""
        if self.lipschitz is None:
            yield from self._self_tuned(run)
        elif self.horizon is not None and not self.counts_switching:
            yield from self._constant(run, self.lipschitz, self.horizon)
        yield from super().guarantees(run)

    def _self_tuned(self, run: Run) -> Iterator[Guarantee]:
        prior, energy = self.grid.prior, float(run.gradient_norms @ run.gradient_norms)
        # No round's gap exceeds r or r^2 / (8 temperature), for a range r of at most D |g|.
        gap = run.domain.diameter * math.sqrt((1 + math.log(1 + len(prior)) / 4) * energy)

        def regrets(measure: str) -> Array:
            return AdaHedge.from_gap(prior, gap) + doubling_regrets(self.grid, run, measure, energy)

        constants = [bounds.diameter(run), Constant("E", energy, "measured")]
        yield from self.both_regrets(theorems.ADER, run, regrets, [bounds.bounded(run)], constants)

    def _constant(self, run: Run, lipschitz: float, horizon: int) -> Iterator[Guarantee]:
        span = run.domain.diameter

        def regret(measure: str) -> float:
            distance = bounds.travel(span, bounds.path_length(run, measure))
            best = math.floor(math.log2(distance / span**2) / 2) + 1 if span else 1
            mixing = span * math.sqrt(horizon / 8) * (1 + 2 * math.log(best + 1))
            return lipschitz * (1.25 * math.sqrt(horizon * distance) + mixing)

        within, limit = bounds.short_gradients(run, lipschitz)
        in_time = Assumption("the run ends by the horizon", run.rounds <= horizon, "measured")
        assumptions = [*self.on_own_diameter(run), in_time, within]
        constants = [bounds.diameter(run), limit]
        yield from self.both_regrets(theorems.ADER_CONSTANT, run, regret, assumptions, constants)


def doubling_regrets(grid: DoublingSteps, run: Run, measure: str, energy: float) -> Array:
    """Each expert's regret under the steps c / sqrt(2 energy so far), where c doubles."""
    lengths = grid.factors * run.state.pool.grid.span
    return (
        bounds.travel(run.domain.diameter, bounds.path_length(run, measure)) / lengths + lengths
    ) * np.sqrt(energy / 2)
