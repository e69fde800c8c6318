"""Independent answers: plain CVXPY and finite differences."""

import warnings

import cvxpy as cp
import numpy as np

# A solver other than the library's first choice. ECOS has no wheel for some machines.
OTHER_SOLVER = "ECOS" if "ECOS" in cp.installed_solvers() else "SCS"


def cvxpy_value(expression, variable, point):
    variable.value = point
    return float(expression.value)


def cvxpy_minimum(expression, constraints=()):
    problem = cp.Problem(cp.Minimize(expression), list(constraints))
    for variable in problem.variables():
        variable.value = None  # CVXPY 1.9 stumbles over a starting value in sum_largest
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return problem.solution.opt_val


def cvxpy_projection(variable, constraints, point):
    # SCS takes no infinite bound.
    finite = [
        c.tree_copy({id(leaf): cp.Constant(np.clip(leaf.value, -99, 99)) for leaf in c.constants()})
        for c in constraints
    ]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(variable - point)), finite)
    problem.solve(cp.SCS, eps_abs=1e-11, eps_rel=1e-11)
    return variable.value


def central_difference(function, point, direction, step=1e-6):
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)


def like(variable, rng):
    """A random array with the variable's shape and symmetry."""
    entries = rng.normal(size=variable.shape)
    is_symmetric = variable.ndim == 2 and variable.is_symmetric()
    return (entries + entries.T) / 2 if is_symmetric else entries


def assert_derivatives(loss, point, direction):
    """The gradient and the Hessian agree with differences, at a point that is on no kink."""
    slope = central_difference(loss.value, point, direction)
    np.testing.assert_allclose(
        np.vdot(loss.gradient(point), direction), slope, rtol=1e-5, atol=1e-6
    )
    bend = central_difference(loss.gradient, point, direction).ravel()
    np.testing.assert_allclose(loss.hessian(point) @ direction.ravel(), bend, rtol=1e-4, atol=1e-5)
