"""What a solver's answer holds besides a minimum: multipliers, and the variables left open."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxonline.core.primitives import Array
from cvxonline.solvers import calls
from cvxonline.verification.solving import View

_FINE = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}
# On a curved cone an interior-point method leaves multipliers off by the root of its gap. SCS does
# not, if it converges, and one that has not within this many steps seldom will.
_SPLITTING = [{"eps_abs": eps, "eps_rel": eps, "max_iters": 3000} for eps in (1e-13, 1e-10)]
_ATTEMPTS = *(("SCS", each) for each in _SPLITTING), ("CLARABEL", _FINE), ("CLARABEL", {})
# A member of a set may miss it by rounding, so fixed entries may give way by these many steps.
_LEEWAYS = 0.0, 1e-9, 1e-7


class Reading(View):
    """A view that is solved for more than its minimum."""

    def multipliers(self) -> Iterator[tuple[float, list[list[Array]]]]:
        """For each solver: its minimum, and each constraint's multipliers in the user's units."""
        unit, constraints = self.lens.unit, self._constraints()
        for solver, options in _ATTEMPTS:
            problem = calls.problem_of(self._total() / unit, constraints)
            outcome = calls.solve(problem, solver, options)
            if outcome.status != "solved" or not outcome.converged:
                continue
            if solver != "SCS" or problem.status == cp.OPTIMAL:
                found = {
                    id(each): [unit * part for part in self._unscaled(each, rows, scaled)]
                    for (each, rows), scaled in zip(self._kept, constraints, strict=True)
                }
                listed = self.lens.model.constraints
                yield unit * outcome.value, [found.get(id(c), [np.zeros(c.shape)]) for c in listed]

    def completed(self, point: Array, is_fixed: Array, by_loss: bool) -> Array | None:
        """The point with its other entries feasible, and of least loss or else of least length."""
        lens = self.lens
        steps = sp.diags_array(1 / lens.steps) @ lens.basis @ self.w
        moves = (steps + (lens.centre - point) / lens.steps)[is_fixed]
        entries = (lens.centre + lens.basis @ self.w)[~is_fixed] / lens.steps[~is_fixed].max()
        objective = self._total() / lens.unit if by_loss else cp.sum_squares(entries)
        for leeway in _LEEWAYS:
            held = cp.abs(moves) <= leeway if leeway else moves == 0
            problem = calls.problem_of(objective, [*self._constraints(), held])
            outcome = calls.solve(problem, "CLARABEL")
            if outcome.status == "solved" and outcome.converged:
                return np.where(is_fixed, point, lens.centre + lens.basis @ self.w.value)
        return None

    def _total(self) -> cp.Expression:
        terms = [self._copies[id(each)].flatten(order="C") for each in self.lens.model.terms]
        return cp.sum(cp.hstack(terms))

    def _constraints(self) -> list[Any]:
        return [self._scaled(each, rows, 0.0) for each, rows in self._kept]

    def _unscaled(self, constraint: cp.Constraint, rows: Array, scaled: cp.Constraint) -> list[Any]:
        """Undo `_scaled` on the multipliers."""
        if isinstance(constraint, cp.NonNeg | cp.Zero):
            sizes, whole = self._size(constraint.args[0]).ravel()[rows], np.zeros(constraint.size)
            whole[rows] = scaled.dual_value / np.where(sizes > 0, sizes, 1.0)
            return [whole.reshape(constraint.shape)]
        size = max(self._size(each).max() for each in constraint.args) or 1.0
        return [np.asarray(each.value) / size for each in scaled.dual_variables]
