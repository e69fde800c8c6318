"""A solver's multipliers for a scaled model, put back in the user's units."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import cvxpy as cp
import numpy as np

from cvxonline.core.primitives import Array
from cvxonline.solvers import calls
from cvxonline.verification.solving import View

_FINE = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}
# On a curved cone an interior-point method leaves multipliers off by the root of its gap. SCS does
# not, if it converges, and one that has not within this many steps seldom will.
_SPLITTING = [{"eps_abs": eps, "eps_rel": eps, "max_iters": 3000} for eps in (1e-13, 1e-10)]
_ATTEMPTS = *(("SCS", each) for each in _SPLITTING), ("CLARABEL", _FINE), ("CLARABEL", {})


class PricedView(View):
    """A view that is solved for its multipliers."""

    def multipliers(self) -> Iterator[tuple[float, list[list[Array]]]]:
        """For each solver: its minimum, and each constraint's multipliers in the user's units."""
        constraints = [self._scaled(each, rows, 0.0) for each, rows in self._kept]
        terms = [self._copies[id(each)].flatten(order="C") for each in self.lens.model.terms]
        unit, total = self.lens.unit, cp.sum(cp.hstack(terms))
        for solver, options in _ATTEMPTS:
            problem = calls.problem_of(total / unit, constraints)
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

    def _unscaled(self, constraint: cp.Constraint, rows: Array, scaled: cp.Constraint) -> list[Any]:
        """Undo `_scaled` on the multipliers."""
        if isinstance(constraint, cp.NonNeg | cp.Zero):
            sizes, whole = self._size(constraint.args[0]).ravel()[rows], np.zeros(constraint.size)
            whole[rows] = scaled.dual_value / np.where(sizes > 0, sizes, 1.0)
            return [whole.reshape(constraint.shape)]
        size = max(self._size(each).max() for each in constraint.args) or 1.0
        return [np.asarray(each.value) / size for each in scaled.dual_variables]
