"""What a draw's minima are, from plain CVXPY at unit scale or in exact fractions."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import cvxpy as cp
import numpy as np
from soundness_study.catalogue import SQUARES, SWITCHING
from soundness_study.draws import Draw, exactly

SOLVERS = {
    "ECOS": {"abstol": 1e-10, "reltol": 1e-10, "feastol": 1e-10},
    "SCS": {"eps": 1e-10, "max_iters": 20_000},
}
# Slower, for where the first answer is not close enough to confirm an upper end.
FINER = {
    "CLARABEL": {"tol_gap_abs": 1e-14, "tol_gap_rel": 1e-14, "tol_feas": 1e-14},
    "SCS": {"eps": 1e-14, "max_iters": 200_000},
}


class Minimum:
    """The least total loss of some rounds: at one point or, if `is_path`, at a point for each."""

    def __init__(self, draw: Draw, rounds: Sequence[int], is_path: bool = False) -> None:
        self.draw, self.rounds, self.is_path = draw, list(rounds), is_path
        self.variables = [cp.Variable(draw.size) for _ in range(len(rounds) if is_path else 1)]
        pairs = list(zip(rounds, self.variables * (1 if is_path else len(rounds)), strict=True))
        terms = [draw.loss(z, draw.A[t] @ z - draw.b[t], draw.c[t]) for t, z in pairs]
        moves = zip(self.variables, self.variables[1:], strict=False)
        terms += [SWITCHING[draw.switching](after - before) for before, after in moves]
        self.loss = sum(terms[1:], terms[0])
        self.limits = [c for z in self.variables for c in draw.shape.constraints(z, draw.matrix)]
        self.limits += [draw.cut(z, draw.cuts[t]) for t, z in pairs if draw.cuts is not None]

    def exact(self) -> float | None:
        """The minimum rounded once, if it is a least-squares residual."""
        draw = self.draw
        if not draw.is_exact or draw.cuts is not None or self.is_path:
            return None
        rows = np.dstack([draw.A, draw.b])[self.rounds, SQUARES[draw.family]]
        rows = exactly(rows.reshape(-1, draw.size + 1))
        return float(least_squares(rows[:, 1:] - rows[:, :1] if draw.shape.has_sum else rows))

    def solved(self, solvers: dict[str, Any] = SOLVERS) -> float:
        """The loss at a solver's minimiser, once that is moved into the set."""
        sums = [cp.sum(z) == 1 for z in self.variables if self.draw.shape.has_sum]
        problem, least = cp.Problem(cp.Minimize(self.loss), self.limits + sums), np.inf
        for solver, options in solvers.items():
            try:
                problem.solve(solver=solver, **options)
            except (cp.SolverError, ValueError):  # SCS refuses a problem without constraints
                continue
            if problem.status in cp.settings.SOLUTION_PRESENT:
                points = np.array([z.value for z in self.variables])
                values = (self._inside(points, share) for share in 10.0 ** np.arange(-14, -3))
                least = min(least, next((each for each in values if each < np.inf), np.inf))
                if least < np.inf and problem.status == cp.OPTIMAL and solvers is SOLVERS:
                    break
        return least

    def at(self, points: Any, slack: float) -> float:
        """The loss at points, or infinity if moving them by `slack` does not make them feasible."""
        if not self.admits(points, slack):
            return np.inf
        self._place(points)
        return min(self._value(points), self._inside(points, slack))

    def admits(self, points: Any, slack: float) -> bool:
        """Whether points are feasible once they have moved a share `slack` of the way inside."""
        misses = np.abs(points.sum(axis=1) - 1) * self.draw.shape.has_sum
        self._place(self._moved(points, slack))
        return bool((misses <= slack * self.draw.size).all()) and self._is_feasible()

    def _inside(self, points: Any, share: float) -> float:
        self._place(moved := self._moved(points, share))
        return self._value(moved) if self._is_feasible() else np.inf

    def _moved(self, points: Any, share: float) -> Any:
        draw = self.draw
        points = points + draw.shape.has_sum * (1 - points.sum(axis=1, keepdims=True)) / draw.size
        return points + share * (draw.inside - points)

    def _place(self, points: Any) -> None:
        for z, point in zip(self.variables, points, strict=True):
            z.save_value(point)

    def _is_feasible(self) -> bool:
        return all(np.max(each.expr.value) <= 0 for each in self.limits)

    def _value(self, points: Any) -> float:
        # CVXPY's inv_pos has finite values outside its domain.
        is_defined = self.draw.family != "inverse" or points.min() > -2
        value = float(self.loss.value)
        return value if is_defined and np.isfinite(value) else np.inf


def least_squares(rows: Any) -> Fraction:
    """min |A z - b|^2 for rows [A, b] of dyadic fractions, by Bareiss's elimination."""
    scale = max(each.denominator for each in rows.flat)
    whole = np.vectorize(int, otypes=[object])(rows * scale)
    gram, last = whole.T @ whole, 1
    while len(gram) > 1:
        pivot, column, gram = gram[0, 0], gram[1:, 0], gram[1:, 1:]
        # The matrix is semidefinite, so a zero pivot is a column that depends on earlier ones.
        if pivot:
            gram, last = (pivot * gram - np.outer(column, column)) // last, pivot
    return Fraction(gram[0, 0], last * scale**2)
