"""A solver's multipliers for a scaled model, put back in the user's units."""

from collections.abc import Iterator

import cvxpy as cp
import numpy as np

from cvxonline.core.primitives import Array
from cvxonline.core.progress import watched
from cvxonline.solvers import calls
from cvxonline.solvers.stacking import Stack
from cvxonline.verification.solving import View
from cvxonline.verification.stretches import Views

_FINE = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}
# On a curved cone an interior-point method leaves multipliers off by the root of its gap. SCS does
# not, if it converges, and one that has not within this many steps seldom will.
_SPLITTING = [{"eps_abs": eps, "eps_rel": eps, "max_iters": 3000} for eps in (1e-13, 1e-10)]
_ATTEMPTS = *(("SCS", each) for each in _SPLITTING), ("CLARABEL", _FINE), ("CLARABEL", {})


def multipliers(views: Views) -> Iterator[tuple[float, list[list[Array]]]]:
    """For each solver: its minimum, and each constraint's multipliers in the user's units."""
    first, *others = views.lenses
    if not others:
        view = View(first)
        for solver, options in _ATTEMPTS:
            outcome = calls.solve(problem := view.problem(0.0, is_near=False), solver, options)
            is_solved = outcome.status == "solved" and outcome.converged
            if is_solved and (solver != "SCS" or problem.status == cp.OPTIMAL):
                yield first.unit * outcome.value, _read(view, problem)
        return
    for solver, options in _ATTEMPTS[len(_SPLITTING) :]:
        stack, found = Stack(solver, options), []
        for view in map(View, watched(views.lenses, f"reducing for {solver}")):
            stack.add(view.problem(0.0, is_near=False), view.w)
        if (answer := stack.solve(views.joints[1])) and answer[1].converged:
            for view in map(View, watched(views.lenses, "reading the multipliers")):
                stack.unpack(problem := view.problem(0.0, is_near=False))
                found += _read(view, problem)
            yield first.unit * answer[1].value, found


def _read(view: View, problem: cp.Problem) -> list[list[Array]]:
    """Undo the scaling of the multipliers of a problem that has been solved."""
    found = {id(each): [np.zeros(each.shape)] for each in view.lens.model.constraints}
    for (constraint, rows), scaled in zip(view.kept, problem.constraints, strict=True):
        factor = view.lens.unit / view.sizes(constraint, rows)
        if isinstance(constraint, cp.NonNeg | cp.Zero):
            found[id(constraint)][0].flat[rows] = factor * scaled.dual_value
        else:
            found[id(constraint)] = [factor * np.asarray(e.value) for e in scaled.dual_variables]
    return [found[id(each)] for each in view.lens.model.constraints]
