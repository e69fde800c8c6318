"""Recognition, projections and geometry, against plain CVXPY and the general route."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import nnls
from support.catalogue import SETS, set_case
from support.oracles import cvxpy_minimum, cvxpy_projection, like

import cvxonline as co

pytestmark = pytest.mark.oldest

EVERY_SET = pytest.mark.parametrize("number", range(len(SETS)))


def domain_of(x, constraints, **options):
    return co.Problem(cp.sum(x), constraints, **options).domain


@EVERY_SET
def test_recognition_and_projection(number, rng):
    name, x, constraints = set_case(number)
    domain, general = domain_of(x, constraints), domain_of(x, constraints, solver="CLARABEL")
    assert domain.name.startswith(name)
    for scale in (0.3, 3):
        y = scale * like(x, rng)
        nearest = domain.project(y)
        np.testing.assert_allclose(nearest, cvxpy_projection(x, constraints, y), atol=1e-7)
        np.testing.assert_allclose(general.project(y), nearest, atol=1e-7)
        np.testing.assert_allclose(domain.project(nearest), nearest, atol=1e-11)
        assert domain.contains(nearest)
        assert domain.contains(y) == np.allclose(y, nearest)


@EVERY_SET
def test_geometry(number, rng):
    _, x, constraints = set_case(number)
    domain = domain_of(x, constraints)
    assert domain.contains(domain.center)
    for _ in range(2):
        direction = like(x, rng)
        expected = -cvxpy_minimum(-cp.sum(cp.multiply(direction, x)), constraints)
        # A solver may call a far point on a ray optimal.
        expected = expected if abs(expected) < 1e6 else np.inf
        assert domain.support(direction) == pytest.approx(expected, abs=1e-7)
        apart = np.linalg.norm(domain.project(30 * direction) - domain.project(-30 * direction))
        assert apart <= domain.diameter * (1 + 1e-9)


@EVERY_SET
def test_projection_in_a_norm(number, rng):
    _, x, constraints = set_case(number)
    root, y = rng.normal(size=(x.size, x.size)) + 3 * np.eye(x.size), 2 * like(x, rng)
    domain = domain_of(x, constraints)
    nearest = domain.project_in_norm(y, root.T @ root)
    least = cvxpy_minimum(cp.sum_squares(root @ (x - y).flatten(order="C")), constraints)
    assert domain.contains(nearest)
    assert np.sum((root @ (nearest - y).ravel()) ** 2) == pytest.approx(least, rel=1e-7, abs=1e-7)


@EVERY_SET
@pytest.mark.parametrize("kinked", [False, True])
def test_minima(number, kinked, rng):
    _, x, constraints = set_case(number)
    target, targets = cp.Parameter(x.shape), np.array([2 * like(x, rng) for _ in range(2)])
    weighted = cp.multiply(rng.uniform(0.5, 2, size=x.shape), x - target)
    loss = cp.sum(cp.abs(weighted)) if kinked else cp.sum_squares(weighted) + cp.sum(cp.logistic(x))
    best = co.Problem(loss, constraints, data={target: targets}).dynamic_comparator
    for t in range(2):
        target.value = targets[t]
        assert best.upper[t] == pytest.approx(cvxpy_minimum(loss, constraints), rel=1e-6, abs=1e-6)
    np.testing.assert_allclose(best.lower, best.upper, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("solver", [None, "CLARABEL", "ECOS", "SCS", "OSQP", "HIGHS"])
@pytest.mark.parametrize("y", [[2, 0.5], [1e4, 0], [1e8, 0]])
def test_far_points_project_on_the_simplex(y, solver):
    x = cp.Variable(2)
    domain = domain_of(x, [x >= 0, x <= 1, cp.sum(x) == 1], solver=solver)
    np.testing.assert_allclose(domain.project(y), [1, 0], atol=1e-9)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("kind", ["polyhedron", "general"])
def test_projection_scales_with_the_set(kind, scale, rng):
    x, rows, y = cp.Variable(5), rng.normal(size=(12, 5)), 3 * rng.normal(size=5)

    def project(size):
        ball = [cp.norm(x) <= 1.2 * size] * (kind == "general")
        return domain_of(x, [rows @ x <= size, *ball]).project(size * y) / size

    np.testing.assert_allclose(project(scale), project(1.0), atol=1e-9)


def test_exact_diameters():
    x = cp.Variable(9)
    assert domain_of(x, [cp.norm(x) <= 2]).diameter == 4
    assert domain_of(x, [cp.abs(x) <= 1]).diameter == pytest.approx(6)
    assert domain_of(x, [x >= 0, cp.sum(x) == 1]).diameter == pytest.approx(np.sqrt(2))
    assert domain_of(x, [x >= 0, cp.sum(x) == 1, x[0] + x[1] <= 0.5]).diameter == pytest.approx(
        np.sqrt(2)
    )
    assert domain_of(x, [x >= 0]).diameter == np.inf


@EVERY_SET
def test_projection_in_a_diagonal_norm(number, rng):
    _, x, constraints = set_case(number)
    domain = domain_of(x, constraints)._domain
    y, weights = 2 * rng.normal(size=domain.dimension), 10 ** rng.uniform(-1, 1, domain.dimension)
    expected = domain.project_in_norm(y, np.diag(weights))
    np.testing.assert_allclose(domain.project_in_diagonal_norm(y, weights), expected, atol=1e-8)


def test_projection_in_a_badly_scaled_norm(rng):
    x, sizes = cp.Variable(5), np.array([1e-3, 1, 1e3, 1, 1e-3])
    for _ in range(20):
        root, y = rng.normal(size=(5, 5)) * sizes, rng.normal(size=5) / sizes
        nearest = domain_of(x, [x >= 0]).project_in_norm(y, root.T @ root)
        np.testing.assert_allclose(nearest * sizes, nnls(root / sizes, root @ y)[0], atol=1e-7)


@pytest.mark.parametrize("dimension", [2, 33, 150, 600])
def test_capped_simplex_in_many_dimensions(dimension, rng):
    x, y = cp.Variable(dimension), 3 * rng.normal(size=dimension) / dimension
    constraints = [x >= 0, x <= 1.5 / dimension, cp.sum(x) == 1]
    expected = cvxpy_projection(x, constraints, y)
    np.testing.assert_allclose(domain_of(x, constraints).project(y), expected, atol=1e-9)
