"""A run whose dynamic comparator is a sequence of the user's choosing."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from cvxonline.core.primitives import Array
from cvxonline.regret import DYNAMIC
from cvxonline.regret.run import Run


class Against(Run):
    """`own`, with these feasible points for its `minimisers`: a row a round, or one row for all."""

    is_against_chosen = True

    def __init__(self, own: Run, points: Array) -> None:
        super().__init__(own.instance, own.learner, own.played, own.missing)
        self.own, self._chosen = own, _Chosen(own, points)

    def comparator(self, measure: str) -> Any:
        return self._chosen if measure == DYNAMIC else self.own.comparator(measure)

    @cached_property
    def moves(self) -> Array:
        # One point is never spelt out for every round, which a wide run has no room for.
        return super().moves if len(self._chosen.given) > 1 else np.zeros(self.rounds)


class _Chosen:
    """What a comparator has by round, for points that need no search."""

    def __init__(self, run: Run, points: Array) -> None:
        self._run, self.given = run, points
        self.points = np.broadcast_to(points, (run.rounds, points.shape[1]))

    @cached_property
    def values(self) -> Array:
        return self._run.costs_of(self.given if len(self.given) > 1 else self.given[0])

    @property
    def rounding(self) -> Array:
        return self._replayed.cost_roundings

    @property
    def lower(self) -> Array:
        return self.values + self._replayed.solve_errors[:, 0] - self.rounding

    @property
    def upper(self) -> Array:
        return self.values + self.rounding

    @cached_property
    def _replayed(self) -> Run:
        run = self._run
        run.require_dense()
        played = run.played._replace(decisions=self.points, queried=None, trail=None, paid=None)
        return Run(run.instance, run.learner, played)
