"""Small regret on every interval of rounds at once."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from cvxonline.core.guarantee import Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.primitives import dot
from cvxonline.learners import bounds
from cvxonline.learners.bounds import theorems
from cvxonline.learners.ensembles.ensemble import BoundedMixture
from cvxonline.learners.ensembles.mixers import SleepingProd
from cvxonline.learners.ensembles.pools.restarting import RestartingPool
from cvxonline.regret.run import Run

# The certificate looks at the intervals between this many evenly spaced rounds.
_MARKS = 13


@dataclass(frozen=True, kw_only=True)
class StronglyAdaptive(BoundedMixture):
    """OGD restarted every 1, 2, 4, ... rounds, mixed by `SleepingProd`.

    On any interval of n rounds, its regret against the interval's own best point is of order
    D G sqrt(n), up to logarithms.
    Source: Daniely, Gonen and Shalev-Shwartz (2015).

    Args:
        horizon: T, if known, to limit the number of experts.
        lipschitz: G, if known: an expert's step in the k-th round of its life is D / (G sqrt(2 k)).
        diameter: D, in place of the set's own bound.
    """

    lipschitz: float | None = None

    mixer = SleepingProd()

    @cached_property
    def pool(self) -> RestartingPool:
        """The experts."""
        return RestartingPool(
            horizon=self.horizon, lipschitz=self.lipschitz, diameter=self.diameter
        )

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """The bound on the whole run, and on the interval where it looks tightest."""
        assumptions = self.on_own_diameter(run)
        rest = assumptions, [bounds.diameter(run), bounds.largest_gradient(run)]
        yield theorems.ADAPTIVE(
            bounds.STATIC, lambda: self.interval_bound(run, 0, run.rounds), *rest
        )
        if bounds.is_worth_checking(run, assumptions) and run.gradient_norms.any():
            start, stop = self._tightest(run)
            yield theorems.ADAPTIVE_INTERVAL(
                f"regret in rounds {start + 1} to {stop}",
                self.interval_bound(run, start, stop),
                *rest,
                measured=lambda: _interval_regret(run, start, stop),
                ceiling=lambda: run.tangent_ranges[start:stop].sum(),
            )
        yield from self.unmixed(run)

    def interval_bound(self, run: Run, start: int, stop: int) -> float:
        """The bound on the regret from position `start` up to, but not including, `stop`."""
        span, slopes = run.domain.diameter, run.gradient_norms
        bound = scale = span * slopes[:stop].max()
        for first, last in self.pool.lives(start, stop):
            own = slopes[first:last]
            energy = span**2 * (own @ own)
            bound += self.mixer.life_regret(self.pool.levels, first + 1, last, energy, scale)
            bound += span * math.sqrt(2 * np.sum(np.maximum(own, self.lipschitz or 0.0) ** 2))
        return float(bound)

    def _tightest(self, run: Run) -> tuple[int, int]:
        """The interval on which the regret of the losses' tangents is the most of its bound."""
        marks = np.unique(np.linspace(0, run.rounds, _MARKS).astype(int)).tolist()
        intervals = [(a, b) for a, b in combinations(marks, 2) if run.gradient_norms[a:b].any()]
        paid = dot(run.gradients, run.decisions)
        pulls = np.array([-run.gradients[a:b].sum(axis=0) for a, b in intervals])
        regrets = run.domain.support(pulls) + [paid[a:b].sum() for a, b in intervals]
        limits = [self.interval_bound(run, a, b) or 1.0 for a, b in intervals]
        return intervals[int(np.argmax(regrets / limits))]


def _interval_regret(run: Run, start: int, stop: int) -> Interval:
    best, paid = run.instance.interval_comparator(start, stop), run.loss_values[start:stop]
    rounding = float(run.cost_roundings[start:stop].sum())
    return float(paid.sum()) - Interval(best.lower, best.upper) + Interval(-rounding, rounding)
