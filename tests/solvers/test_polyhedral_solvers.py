"""DAQP, HiGHS and the active-set method, against closed forms and plain CVXPY."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cvxonline.core.errors import EmptySetError
from cvxonline.solvers.active_set import ExactProgram, GradedProgram, exact_support
from cvxonline.solvers.linear import Rows, deepest_point, independent_rows, refuse_if_empty
from cvxonline.solvers.quadratic import Projector, minimise_quadratics

# x >= 0 with a sum of 1.
SIMPLEX = Rows(np.ones((1, 3)), np.array([0.0, 0, 0, 1]), np.array([np.inf, np.inf, np.inf, 1]))
# x >= 0 with a sum of at most -1.
EMPTY = Rows(np.ones((1, 2)), np.array([0.0, 0, -np.inf]), np.array([np.inf, np.inf, -1]))


def polytope(rng):
    """A cube cut by an equality, a slab and two halfspaces."""
    matrix = rng.normal(size=(4, 5)) / 2
    lower, upper = np.r_[-np.ones(5), 0.1, -0.2, -np.inf, -np.inf], np.r_[np.ones(5), [0.1] * 4]
    return Rows(matrix, lower, upper)


def by_cvxpy(rows, hessian, gradient, point):
    x, is_limit = cp.Variable(len(point)), np.isfinite(rows.lower)
    activity = cp.hstack([x, rows.matrix @ x])
    constraints = [activity <= rows.upper, activity[is_limit] >= rows.lower[is_limit]]
    objective = gradient @ x + cp.quad_form(x - point, hessian) / 2
    tight = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}
    cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL, **tight)
    return x.value


def quadratics(rng, count):
    roots = rng.normal(size=(count, 7, 5))
    return roots.mT @ roots, 10 * rng.normal(size=(count, 5)), rng.normal(size=(count, 5))


@pytest.mark.parametrize("count", [1, 4])
def test_daqp_minimises_quadratics(count, rng):
    rows, problems = polytope(rng), quadratics(rng, count)
    found, multipliers = minimise_quadratics(rows, *problems, np.full(5, 2.0))
    for x, weights, hessian, gradient, point in zip(found, multipliers, *problems, strict=True):
        assert_allclose(x, by_cvxpy(rows, hessian, gradient, point), atol=1e-7)
        assert_allclose(gradient + hessian @ (x - point), -weights @ rows.normals(), atol=1e-9)


def test_daqp_minimises_with_a_very_uneven_diagonal():
    weights, zero = np.array([1e-6, 1.0, 1e6]), np.zeros((1, 3))
    (x,), _ = minimise_quadratics(SIMPLEX, np.diag(weights)[None], zero, zero, np.ones(3))
    assert_allclose(x, 1 / weights / (1 / weights).sum(), rtol=1e-9, atol=1e-15)


def test_a_projector_projects_and_repeats_from_its_warm_start(rng):
    rows = polytope(rng)
    projector, twin = Projector(rows, 1.0), Projector(rows, 1.0)
    for y in 3 * rng.normal(size=(4, 5)):
        twin.warm_start = projector.warm_start
        x, multipliers = projector(y)
        assert_allclose(x, by_cvxpy(rows, np.eye(5), np.zeros(5), y), atol=1e-7)
        assert_allclose(y - x, multipliers @ rows.normals(), atol=1e-12)
        assert_array_equal(twin(y)[0], x)


def test_a_projector_gives_nan_for_an_empty_set():
    assert np.isnan(Projector(EMPTY, 1.0)(np.ones(2))[0]).all()


@pytest.mark.parametrize("size", [1e-8, 1.0, 1e8])
def test_the_deepest_point_of_a_right_triangle_is_its_incentre(size):
    # The sides are 3, 4 and 5, and the fourth constraint is idle.
    normals = np.array([[-1.0, 0], [0, -1], [0.8, 0.6], [1, 0]])
    depth = deepest_point(normals, size * np.array([0, 0, 2.4, 9]), 5 * size)
    assert_allclose([*depth.point, depth.radius], size)
    assert_allclose(depth.weights, np.array([4, 3, 5, 0]) / 12, atol=1e-12)


def test_an_empty_set_is_refused_and_a_flat_one_is_not():
    refuse_if_empty(SIMPLEX, 1.0)
    with pytest.raises(EmptySetError):
        refuse_if_empty(EMPTY, 1.0)


def test_a_dependent_equation_is_dropped_unless_it_contradicts():
    matrix = np.array([[1.0, 1, 0], [0, 1, 1], [1, 2, 1]])
    kept = independent_rows(matrix, np.array([1.0, 2, 3]), np.ones(3))
    assert len(kept) == np.linalg.matrix_rank(matrix[kept]) == 2
    with pytest.raises(EmptySetError):
        independent_rows(matrix, np.array([1.0, 2, 4]), np.ones(3))


@pytest.mark.parametrize("program", [ExactProgram, GradedProgram])
@pytest.mark.parametrize("guess", [0, 1])
def test_the_active_set_method_projects_from_any_guess(program, guess, rng):
    rows, y = polytope(rng), 3 * rng.normal(size=5)
    x, multipliers = program(rows).minimise(y, np.full(9, guess))
    assert_allclose(x, by_cvxpy(rows, np.eye(5), np.zeros(5), y), atol=1e-7)
    assert_allclose(y - x, multipliers @ rows.normals(), atol=1e-12)


def test_the_exact_solver_minimises_a_quadratic(rng):
    rows, ((hessian,), (gradient,), (point,)) = polytope(rng), quadratics(rng, 1)
    x, _ = ExactProgram(rows).minimise(point, np.zeros(9), hessian, gradient)
    assert_allclose(x, by_cvxpy(rows, hessian, gradient, point), atol=1e-7)


def test_the_exact_solver_keeps_digits_that_floats_cancel():
    x, _ = ExactProgram(SIMPLEX).minimise(np.full(3, 1e30), np.zeros(4))
    assert_array_equal(x, 1 / 3)


def test_the_exact_solver_proves_a_set_empty():
    with pytest.raises(EmptySetError):
        ExactProgram(EMPTY).minimise(np.ones(2), np.zeros(3))


def test_exact_support_rounds_up_and_is_infinite_off_the_span():
    rows = Rows(np.full((1, 2), 3.0), np.full(3, -np.inf), np.array([np.inf, np.inf, 1.0]))
    signs = np.array([0, 0, 1])
    bound = exact_support(rows, np.ones(2), signs)
    assert Fraction(np.nextafter(bound, 0)) < Fraction(1, 3) <= Fraction(bound)
    assert exact_support(rows, np.array([1.0, np.nextafter(1.0, 2)]), signs) == np.inf
    assert exact_support(rows, -np.ones(2), signs) == np.inf
