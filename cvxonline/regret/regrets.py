"""A finished run beside its comparators."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.interval import Interval
from cvxonline.core.primitives import Array, norm
from cvxonline.model.instance import Comparator
from cvxonline.regret import DYNAMIC, STATIC
from cvxonline.regret.allowances import by_prefix
from cvxonline.regret.ledger import Ledger


class Regrets(Ledger):
    """See `Run`."""

    is_against_chosen = False

    def comparator(self, measure: str) -> Any:
        """The comparator of "static_regret" or "dynamic_regret"."""
        self.require_dense()
        instance = self.instance
        return instance.static_comparator if measure == STATIC else instance.dynamic_comparator

    def compared_points(self, measure: str) -> Array:
        """That comparator's point in each round."""
        if measure == DYNAMIC:
            return self.minimisers
        return np.broadcast_to(self.comparator(STATIC).point, self.decisions.shape)

    @property
    def minimisers(self) -> Array:
        """The dynamic comparator's points."""
        return self.comparator(DYNAMIC).points

    @cached_property
    def moves(self) -> Array:
        """How far `minimisers` move into each round; the first entry is 0."""
        return np.append(0.0, norm(np.diff(self.minimisers, axis=0)))

    def gaps(self, measure: str) -> Array:
        """Each round's share of a regret, against the comparator's points."""
        standing = self.instance.standing_costs if measure == STATIC else 0.0
        return self.costs - self.comparator(measure).values - standing

    def regret(self, measure: str) -> Interval:
        """A proved bracket on "static_regret" or "dynamic_regret"."""
        return self._against(self.comparator(measure))

    def regrets_so_far(self, measure: str) -> Interval:
        """A bracket on the regret of each prefix, against the comparator of the whole run."""
        comparator, rounding = self.comparator(measure), np.cumsum(self.cost_roundings)
        if measure == DYNAMIC and comparator is self.instance.round_minima:
            gaps = self.costs - Interval(comparator.lower, comparator.upper)
        else:
            gaps = Interval.of(self.gaps(measure))
        so_far, whole = gaps.increasing(np.cumsum), self.regret(measure)
        below = np.cumsum(self.solve_errors[:, 0])
        lower, upper = so_far.lower + below - rounding, so_far.upper + rounding
        return Interval(np.append(lower[:-1], whole.lower), np.append(upper[:-1], whole.upper))

    def regret_against(self, points: Array) -> float:
        """The regret against any flat sequence, or one point."""
        return float((self.costs - self.costs_of(points)).sum())

    def budgeted_regret(self, budget: float) -> Interval:
        """A proved bracket on the regret against the best path no longer than `budget`."""
        return self._against(self._within(budget))

    def budgeted_points(self, budget: float) -> Array:
        """That path."""
        comparator = self._within(budget)
        if comparator is self.instance.static_comparator:
            return self.compared_points(STATIC)
        return comparator.points

    def _within(self, budget: float) -> Any:
        self.require_dense()
        if budget not in self._budgeted:
            # This solves nothing yet, but refuses a problem on which a budget has no meaning.
            comparator: Comparator = self.instance.budgeted_comparator(budget)
            if budget == 0 or self.rounds == 1:
                comparator = self.instance.static_comparator
            else:
                with suppress(Error):
                    is_ample = self.moves.sum() <= budget
                    comparator = self.instance.dynamic_comparator if is_ample else comparator
            self._budgeted[budget] = comparator
        return self._budgeted[budget]

    @cached_property
    def _budgeted(self) -> dict[float, Any]:
        return {}

    def allowance(self, measure: str) -> float:
        """How much of a difference between a regret and its bound is put down to rounding."""
        return float(by_prefix(self.cost_roundings, self.comparator(measure).rounding)[-1])

    def slack(self, measure: str) -> float:
        """How much more the true regret can be than that against the comparator's points.

        A bound that holds against any sequence, taken at those points, needs this added.
        """
        upper = self.regret(measure).upper
        if upper == np.inf:
            return np.inf
        return max(upper - float(self.gaps(measure).sum()) - self.allowance(measure), 0.0)

    def _against(self, comparator: Comparator) -> Interval:
        least = Interval(float(np.sum(comparator.lower)), float(np.sum(comparator.upper)))
        rounding = float(self.cost_roundings.sum())
        below = float(self.solve_errors[:, 0].sum())
        return float(self.costs.sum()) - least + Interval(below - rounding, rounding)
