"""Evaluating and solving with plain CVXPY, without taking a solver's word."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from cvxonline.solvers import calls
from cvxonline.verification.replica import domain_of

SOLVERS: dict[str, dict[str, Any]] = {
    "ECOS": {"abstol": 1e-10, "reltol": 1e-10, "feastol": 1e-10, "max_iters": 200},
    "SCS": {"eps_abs": 1e-10, "eps_rel": 1e-10, "max_iters": 50_000, "time_limit_secs": 60},
}
# A constraint that is broken by this share of its own terms counts as met.
_MET = 1e-9


def value_of(expression: Any) -> float:
    """A convex expression at its variables' values; infinite outside its domain."""
    try:
        value = float(np.asarray(expression.value).item())
    except (ValueError, np.linalg.LinAlgError):
        return np.inf
    return value if np.isfinite(value) and _are_met(domain_of([expression]), 1.0) else np.inf


def are_met(constraints: Sequence[Any], slack: float = 1.0) -> bool:
    """Whether the variables' values meet the constraints, up to `slack` times rounding."""
    return _are_met([*domain_of(constraints), *constraints], slack)


def _are_met(constraints: Sequence[Any], slack: float) -> bool:
    for constraint in constraints:
        try:
            violation = np.max(constraint.violation())
        except (ValueError, np.linalg.LinAlgError):
            return False
        if not (violation <= 0 or violation <= slack * _MET * _size(constraint)):
            return False
    return True


def _size(constraint: Any) -> float:
    """The largest finite term on either side, or in a sum that a side is."""
    terms = [*constraint.args, *(each for side in constraint.args for each in _addends(side))]
    sizes = np.array([abs(term.value).max() for term in terms])
    return float(sizes[np.isfinite(sizes)].max(initial=0.0))


def _addends(side: Any) -> list[Any]:
    return side.args if isinstance(side, cp.atoms.affine.add_expr.AddExpression) else []


def answers(
    objective: Any, constraints: Sequence[Any], solvers: Sequence[str]
) -> Iterator[tuple[str, float]]:
    """Minimise with each solver in turn. Yield its name and value while its answer is in place."""
    for solver in solvers:
        outcome = calls.solve(calls.problem_of(objective, constraints), solver, SOLVERS[solver])
        if outcome.status == "solved" and outcome.converged:
            yield solver, outcome.value
