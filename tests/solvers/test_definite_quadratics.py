"""The short cuts for well-conditioned quadratics, against optimality conditions and eigenvalues."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxonline as co
from cvxonline.minimise import nearest, outlines
from cvxonline.sets.balls import Ellipsoid, trust_region
from cvxonline.solvers.secular import fits_in_ball, steps_in_ball
from cvxonline.solvers.spectral import linearised


@pytest.mark.parametrize("order", [1, 2, 3, 9])
@pytest.mark.parametrize("unit, radius", [(1.0, 1.0), (1e-120, 1e-9), (1e120, 1e9)])
def test_steps_in_a_ball_are_those_from_the_eigenvalues(order, unit, radius, rng):
    roots = rng.normal(size=(40, 4, order))
    hessians = roots.mT @ roots + 0.1 * np.eye(order)
    # Columns that need no reflection, and equal eigenvalues.
    hessians[:5] *= np.eye(order)
    hessians[5:10] = np.eye(order)
    gradients = rng.normal(size=(40, order)) * rng.choice([0, 1e-9, 1, 1e9], size=(40, 1))
    offsets = rng.uniform(-1, 1, size=(40, order)) / order
    expected, _ = trust_region(hessians, gradients, offsets, 1.0)
    found = steps_in_ball(unit * hessians, unit * radius * gradients, radius * offsets, radius)
    errors = np.linalg.norm(found / radius - expected, axis=1)
    assert (errors <= 1e-11 * np.linalg.norm(expected, axis=1)).all()


@pytest.mark.parametrize("height", [1, 2, 5])
@pytest.mark.parametrize("ridge, pull", [(0.0, 0.0), (0.3, 0.0), (0.3, 1.0), (0.0, 1.0)])
@pytest.mark.parametrize("unit, radius", [(1.0, 1.0), (1e-60, 1e-9), (1e60, 1e9)])
def test_fits_in_a_ball_are_those_from_the_eigenvalues(height, ridge, pull, unit, radius, rng):
    rows, pulls = rng.normal(size=(40, height, 8)), pull * rng.normal(size=(40, 8))
    levels = rng.normal(size=(40, height)) * rng.choice([0, 1e-9, 1, 1e9], size=(40, 1))
    hessians, gradients = rows.mT @ rows + ridge * np.eye(8), -np.vecmat(levels, rows) - pulls
    scaled = unit * rows, unit * radius * levels, unit**2 * ridge, unit**2 * radius * pulls
    with np.errstate(all="ignore"):
        expected, _ = trust_region(hessians, gradients, 0 * pulls, 1.0)
        errors = np.linalg.norm(fits_in_ball(*scaled, radius) / radius - expected, axis=1)
    assert (errors <= 1e-11 * np.linalg.norm(expected, axis=1)).all()


def test_a_fit_declines_rows_that_are_nearly_dependent():
    rows = np.array([[[1, 0, 0], [1, gap, 0]] for gap in (1, 1e-3, 0)])
    with np.errstate(all="ignore"):
        found = fits_in_ball(rows, np.ones((3, 2)), 0.0, np.zeros((3, 3)), np.inf)
    assert_allclose(found, [[1, 0, 0], [np.nan] * 3, [np.nan] * 3], atol=1e-15)


SETS = {
    "ball": lambda x: [cp.norm(x) <= 1],
    "shifted ball": lambda x: [cp.norm(x - 3) <= 6.5],
    "l1 ball": lambda x: [cp.norm1(x) <= 1],
    "shifted l1 ball": lambda x: [cp.norm1(x - 0.1) <= 2],
}


@pytest.mark.parametrize("name", SETS)
def test_a_gradient_step_leaves_each_of_many_minimisers_still(name, rng):
    x, A, b = cp.Variable(5), cp.Parameter((3, 5)), cp.Parameter(3)
    As, bs = rng.normal(size=(200, 3, 5)), rng.normal(size=(200, 3))
    # Some rounds are too ill-conditioned for the short cuts.
    As[::40] *= 15
    loss = cp.sum_squares(A @ x - b) + 0.1 * cp.sum_squares(x)
    problem = co.Problem(loss, SETS[name](x), data={A: As, b: bs})
    points = problem.dynamic_comparator.points
    slopes = 2 * np.vecmat(np.matvec(As, points) - bs, As) + 0.2 * points
    moved = [problem.domain.project(each) for each in points - 0.01 * slopes]
    assert_allclose(moved, points, atol=1e-10)


MATRIX_SETS = {
    "spectraplex": ((3, 3), lambda X: [X >> 0, cp.trace(X) == 1]),
    "eigenvalue limits": ((3, 3), lambda X: [X >> np.diag([0, 1, 2]), X << np.diag([1, 2, 3])]),
    "nuclear ball": ((3, 3), lambda X: [cp.normNuc(X) <= 2]),
    "wide nuclear ball": ((2, 4), lambda X: [cp.normNuc(X - 1) <= 2]),
    "tall spectral ball": ((4, 2), lambda X: [cp.norm(X, 2) <= 1]),
}


@pytest.mark.parametrize("name", MATRIX_SETS)
def test_matrix_sets_know_their_derivative_and_minimisers(name, rng):
    shape, limits = MATRIX_SETS[name]
    X, target = cp.Variable(shape, symmetric="ball" not in name), cp.Parameter(shape)
    loss = cp.sum_squares(cp.multiply(rng.uniform(0.1, 1, size=shape), X - target))
    problem = co.Problem(loss, limits(X), data={target: rng.normal(size=(30, *shape))})
    domain, losses = problem._instance.domain, problem._instance.losses
    rows, moves = rng.normal(size=(2, 30, domain.dimension))
    projected, turns_at = linearised(domain, rows)
    assert_allclose(projected, [domain.project(each) for each in rows], atol=1e-14)
    ahead, behind = (domain.project_many(rows + each * moves) for each in (1e-6, -1e-6))
    assert_allclose(np.matvec(turns_at(np.arange(30)), moves), (ahead - behind) / 2e-6, atol=1e-6)
    points = problem._instance.dynamic_comparator.points
    moved = [domain.project(each) for each in points - losses.gradients(points)]
    assert_allclose(moved, points, atol=1e-12)
    ends = np.array([[row @ domain.extreme(sign * row) for row in rows] for sign in (-1, 1)])
    assert_allclose([(reach := domain.reach(rows)).lower, reach.upper], ends, atol=1e-12)
    assert (reach.lower <= ends[0]).all() and (ends[1] <= reach.upper).all()


@pytest.mark.parametrize("limits", [lambda x: [], lambda x: [cp.norm(x - 0.3) <= 1.5]])
@pytest.mark.parametrize("atom", [cp.square, cp.abs, cp.pos, lambda u: cp.pos(u) ** 2, cp.max])
def test_closed_form_minimisers_are_those_found_by_cuts(limits, atom, rng, monkeypatch):
    x, A, b = cp.Variable(6), cp.Parameter((3, 6)), cp.Parameter(3)
    loss = cp.max(cp.hstack([A @ x - b, 0])) if atom is cp.max else cp.sum(atom(A @ x - b))
    data = {A: rng.normal(size=(40, 3, 6)), b: rng.normal(size=(40, 3))}
    # Rounds with dependent rows, and an entry that only the first round reads.
    data[A][5::10, 1], data[A][1:, :, 0] = data[A][5::10, 0], 0.0

    def points():
        return co.Problem(loss, limits(x), data=data).dynamic_comparator.points

    # How far a point is then drawn inside depends on its last digit.
    monkeypatch.setattr(nearest.Minimisers, "_inward", lambda self, point, *_: point)
    found = points()
    monkeypatch.setattr(outlines, "flats", lambda rows, *_: [None] * len(rows))
    assert_allclose(found, points(), atol=1e-11)


@pytest.mark.parametrize("spread, unit", [(1.0, 1.0), (3.0, 1e-40), (1.0, 1e40), (6.0, 1.0)])
def test_many_points_meet_an_ellipsoid_where_each_does_alone(spread, unit, rng):
    lengths, axes = unit * np.logspace(0, spread, 4), np.linalg.qr(rng.normal(size=(4, 4)))[0]
    domain = Ellipsoid(unit * rng.normal(size=4), lengths, axes, 0.0)
    sizes = rng.choice([0.1, 1, 10, 1e9], size=(60, 1))
    rows = domain.middle + (sizes * lengths * rng.normal(size=(60, 4))) @ axes
    points = domain.project_many(rows)
    assert_allclose(points, [domain.project(each) for each in rows], atol=1e-12 * lengths.max())
    assert domain.contains(points).all()
