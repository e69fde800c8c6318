"""Lower ends are proofs in any units, and "empty" and "unbounded" have witnesses."""

from contextlib import suppress
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from flint import fmpq, fmpq_mat
from scipy.optimize import nnls

import cvxonline as co
from cvxonline.solvers.objective import Part


def assert_encloses(best, truth, width=1e-6):
    lower, upper, size = np.sum(best.lower), np.sum(best.upper), max(1.0, abs(truth))
    assert lower - 1e-12 * size <= truth <= upper + 1e-12 * size
    assert 0 <= upper - lower <= width * size


def exact_residual(features, targets):
    """The least sum of squares, in fractions. The columns must be independent."""
    A, b = (
        fmpq_mat([[fmpq(*float(each).as_integer_ratio()) for each in row] for row in rows])
        for rows in (features, targets[:, None])
    )
    r = A * (A.transpose() * A).solve(A.transpose() * b) - b
    return float((r.transpose() * r)[0, 0])


def regression(atom, features, targets, constrain=lambda x: []):
    x, a, y = cp.Variable(features.shape[1]), cp.Parameter(features.shape[1]), cp.Parameter()
    return co.Problem(atom(a @ x, y), constrain(x), data={a: features, y: targets})


def plain_minimum(atom, features, targets):
    x = cp.Variable(features.shape[1])
    return cp.Problem(cp.Minimize(cp.sum(atom(features @ x, targets)))).solve(
        cp.CLARABEL, tol_gap_abs=1e-13, tol_gap_rel=1e-13, tol_feas=1e-13
    )


@pytest.mark.parametrize("limit", [np.inf, 1e10, 1e20])
@pytest.mark.parametrize("gap", [60, 86400])
def test_a_trend_in_unix_time(gap, limit, rng):
    features = np.c_[np.ones(80), 1.7e9 + gap * np.arange(80), 1e-7 * rng.normal(size=80)]
    targets = 0.1 * np.arange(80) + rng.normal(size=80)
    problem = regression(
        lambda u, y: cp.square(u - y), features, targets, lambda x: [cp.abs(x) <= limit]
    )
    assert_encloses(problem.static_comparator, exact_residual(features, targets))


@pytest.mark.parametrize("gap", [1e-4, 1e-7, 1e-10, 1e-13])
def test_nearly_collinear_columns_never_exclude_the_truth(gap, rng):
    z = rng.normal(size=(40, 3))
    features, targets = np.c_[z[:, 0], z[:, 0] + gap * z[:, 1]], z @ [1, 1, 0.1]
    best = regression(lambda u, y: cp.square(u - y), features, targets).static_comparator
    assert_encloses(best, exact_residual(features, targets), width=1e-12 / gap)


ATOMS = {
    "square": lambda u, y: cp.square(u - y),
    "absolute": lambda u, y: cp.abs(u - y),
    "quantile": lambda u, y: cp.maximum(0.9 * (u - y), -0.1 * (u - y)),
    "huber": lambda u, y: cp.huber(u - y),
    "poisson": lambda u, y: cp.exp(u) - cp.multiply(y, u),
}


@pytest.mark.parametrize("name", ATOMS)
def test_dummies_beside_an_intercept_in_any_units(name, rng):
    groups = np.eye(3)[np.arange(60) % 3]
    features, targets = np.c_[np.ones(60), groups], rng.uniform(0.5, 3, 60)
    problem = regression(ATOMS[name], features * 2.0 ** rng.integers(-30, 31, 4), targets)
    truth = plain_minimum(ATOMS[name], groups, targets)
    best = problem.static_comparator
    assert best.lower - 1e-9 <= truth <= best.upper + 1e-9 < best.lower + 1e-6


def test_a_round_of_one_row_with_a_linear_term_is_bounded(rng):
    features, counts = rng.normal(size=(20, 5)), rng.uniform(0.5, 3, 20)
    best = regression(ATOMS["poisson"], features, counts).dynamic_comparator
    assert_encloses(best, (counts - counts * np.log(counts)).sum(), width=1e-9)


def test_a_softmax_is_flat_along_a_common_shift(rng):
    features, labels = rng.normal(size=(40, 2)), np.eye(3)[rng.integers(3, size=40)]
    W, a, y = cp.Variable((2, 3)), cp.Parameter(2), cp.Parameter(3)
    problem = co.Problem(cp.log_sum_exp(a @ W) - y @ (a @ W), data={a: features, y: labels})
    total = cp.sum(cp.log_sum_exp(features @ W, axis=1)) - cp.sum(cp.multiply(labels, features @ W))
    truth, best = cp.Problem(cp.Minimize(total)).solve(cp.CLARABEL), problem.static_comparator
    assert best.lower - 1e-7 <= truth <= best.upper + 1e-7
    assert best.upper - best.lower < 1e-9


@pytest.mark.parametrize("slope", [1e-6, 1e-13, 1e-30])
def test_no_slope_is_too_small_to_fall_for_ever(slope):
    x = cp.Variable(2)
    with pytest.raises(co.UnboundedError):
        _ = co.Problem(cp.square(x[0] - 1) + slope * x[1]).dynamic_comparator.lower


def test_a_slope_of_one_rounding_is_not_taken_for_flat():
    x = cp.Variable(2)
    loss = cp.square(x[0] + x[1]) + x[0] + np.nextafter(1, 2) * x[1]
    with suppress(co.UnboundedError):
        assert co.Problem(loss).dynamic_comparator.lower[0] == -np.inf
    assert_encloses(co.Problem(cp.square(x[0] + x[1]) + cp.sum(x)).dynamic_comparator, -0.25)


def test_a_minorant_bounds_its_own_rounding(rng):
    x, A = cp.Variable(3), rng.normal(size=(4, 3)) * [1e9, 1, 1e-9]
    point = np.array([1.0, -1e9, 1e18]) * rng.uniform(1, 2, 3)
    b = A @ point + rng.normal(size=4)
    problem = co.Problem(cp.sum_squares(A @ x - b))
    ((_, block),) = problem._instance.losses.blocks()
    (value,), (gradient,), (rounding,), _ = Part(block).minorant(point[None])
    exact = np.vectorize(Fraction, otypes=[object])
    residuals = exact(A) @ exact(point) - exact(b)
    assert 0 < abs(residuals @ residuals - Fraction(value)) <= rounding < 1e-3
    assert gradient == pytest.approx((2 * residuals @ exact(A)).astype(float), rel=1e-3)


BOUNDED = {
    "hyperbola": (lambda x: 100 * x[0] + x[1] / 100, lambda x: [cp.inv_pos(x[0]) <= x[1]], 2.0),
    "cube": (lambda x: x[0] - x[1] + x[2], lambda x: [x**3 <= 1], -1.0),
    "power cone": (
        lambda x: -x[2],
        lambda x: [cp.PowCone3D(x[0], x[1], x[2], 0.25), x[0] + x[1] == 2],
        -(0.5**0.25) * 1.5**0.75,
    ),
    "exponential cone": (
        lambda x: x[2],
        lambda x: [cp.ExpCone(x[0], x[1], x[2]), x[:2] >= 1],
        np.e,
    ),
    "orthant": (lambda x: cp.sum(x), lambda x: [x >= 0, x[0] + x[1] >= 1], 1.0),
}


@pytest.mark.parametrize("name", BOUNDED)
def test_bounded_problems_on_unbounded_sets_in_any_units(name, rng):
    loss, constrain, truth = BOUNDED[name]
    z = cp.multiply(2.0 ** rng.integers(-30, 31, 3), cp.Variable(3)) - [1024, 0, -3]
    best = co.Problem(loss(z) + 0 * cp.sum(z), constrain(z)).dynamic_comparator
    assert best.lower[0] - 1e-9 <= truth <= best.upper[0] + 1e-9 < best.lower[0] + 1e-6


UNBOUNDED = {
    "cone": (lambda x: -x[2], lambda x: [cp.norm(x[:2]) <= x[2]]),
    "edge of a cone": (lambda x: -x[2] - 3 * x[0], lambda x: [cp.norm(x[:2]) <= x[2]]),
    "null space": (lambda x: cp.square(x[0] + 0.3 * x[1]) + x[0] + cp.abs(x[2]), lambda x: []),
    "equality": (lambda x: x[0] + 0 * x[2], lambda x: [0.1 * x[0] + 0.7 * x[1] == x[2] + 1]),
    "logarithm": (lambda x: cp.sum_squares(x[:2] - 1e4) - cp.log(x[2]), lambda x: []),
}


@pytest.mark.parametrize("name", UNBOUNDED)
def test_an_unbounded_round_has_a_ray(name, rng):
    loss, constrain = UNBOUNDED[name]
    z = cp.multiply(2.0 ** rng.integers(-8, 9, 3), cp.Variable(3))
    with pytest.raises(co.UnboundedError):
        _ = co.Problem(loss(z), constrain(z)).dynamic_comparator.lower


def test_falling_without_a_ray_is_no_claim():
    x = cp.Variable(2)
    best = co.Problem(-x[1], [x[1] <= cp.log(x[0])]).dynamic_comparator
    assert best.lower[0] == -np.inf


def test_a_far_set_is_not_empty_and_two_apart_are():
    x, u, far = cp.Variable(2), cp.Variable(2), np.array([1e6, 0])
    rounded = [cp.norm(x - far - u) <= 1, cp.abs(u) <= 1]
    problem = co.Problem(cp.sum_squares(x - far - [4, 5]), rounded)
    assert_encloses(problem.dynamic_comparator, 16.0)
    assert problem.domain.contains(problem.domain.project(far + 9))
    with pytest.raises(co.EmptySetError, match=r"conflict|contradict"):
        co.Problem(cp.sum(x), [*rounded, cp.norm(x - far - [3.01, 0]) <= 1])


def test_a_minimum_on_the_edge_of_a_moving_domain():
    x, c = cp.Variable(2), cp.Parameter(2)
    problem = co.Problem(cp.sum(cp.power(x - c, 1.5) + x), data={c: [[1, 2], [-3, 0.5]]})
    assert_encloses(problem.dynamic_comparator, 0.5, width=1e-8)


@pytest.mark.parametrize("cost", [cp.norm1, cp.sum_squares])
@pytest.mark.parametrize("atom", [cp.square, cp.abs])
def test_a_best_sequence_with_no_set_and_no_curvature(atom, cost, rng):
    features, targets = rng.normal(size=(30, 3)), rng.normal(size=30)
    x, a, y, path = cp.Variable(3), cp.Parameter(3), cp.Parameter(), cp.Variable((30, 3))
    problem = co.Problem(atom(a @ x - y), data={a: features, y: targets}, switching_cost=cost)
    errors = cp.sum(cp.multiply(features, path), axis=1) - targets
    total = cp.sum(atom(errors)) + cost(cp.vec(cp.diff(path), order="C"))
    truth, best = cp.Problem(cp.Minimize(total)).solve(cp.CLARABEL), problem.dynamic_comparator
    assert best.lower.sum() - 1e-6 <= truth <= best.upper.sum() + 1e-6
    assert best.upper.sum() - best.lower.sum() < 1e-5 * truth


def test_a_start_that_is_far_out_in_one_entry_does_not_end_the_search(rng):
    share = np.linspace(0.2, 1, 50)
    features, targets = np.c_[share**0, share, share**2], 3 + share + 0.1 * rng.normal(size=50)
    problem = regression(
        ATOMS["square"], features * 2.0 ** np.array([0, 30, 60]), targets, lambda x: [x >= 0]
    )
    assert_encloses(problem.static_comparator, nnls(features, targets)[1] ** 2)
