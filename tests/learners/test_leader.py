"""FollowTheLeader against least squares in 150 digits, on columns that a Hessian cannot hold."""

from itertools import product

import cvxpy as cp
import numpy as np
import pytest
from flint import arb, arb_mat, ctx

import cvxonline as co

T = 12
Z = np.random.default_rng(5).normal(size=(T, 4))
ONES, K = np.ones(T), np.arange(T)
TARGETS = Z @ [1, 1, 0.5, 0.1] + 0.3 * K
COLUMNS = {
    "minutes": np.c_[ONES, 1.7e9 + 60 * K, Z[:, 0]],
    "collinear": np.c_[Z[:, 0], Z[:, 0] + 1e-9 * Z[:, 1], Z[:, 2]],
    "uneven": Z[:, :3] * [1e9, 1, 1e-9],
    "dummies": np.c_[ONES, K % 2, 1 - K % 2],
}
NONE, EYE = np.zeros((0, 3)), np.eye(3)
# Each is (A, b) for A x <= b.
POLYHEDRA = {
    "space": (NONE, np.zeros(0)),
    "box": (np.r_[EYE, -EYE], np.full(6, 0.7)),
    "wide box": (np.r_[EYE, -EYE], np.array([1e6, 3e8, 2e8, 1e6, 1e8, 0])),
    "orthant": (-EYE, np.zeros(3)),
    "simplex": (np.r_[-EYE, [[1, 1, 1], [-1, -1, -1]]], np.array([0, 0, 0, 1, -1])),
    "wedge": (np.array([[1, 2, 1], [1, -1, 3]]), np.array([0.5, 1])),
}


@pytest.fixture(autouse=True)
def _many_digits():
    with ctx.workdps(150):
        yield


def precise(array):
    return arb_mat(np.reshape(array, (len(array), -1)).astype(float).tolist())


def paid(rows, targets, x):
    return float(sum(each * each for each in (precise(rows) * x - precise(targets)).entries()))


def stationary(rows, targets, ridge, normals=NONE, levels=()):
    """The least of |rows @ x - targets|^2 + ridge |x|^2 where normals @ x == levels."""
    a = precise(rows)
    form = (a.transpose() * a + precise(EYE) * arb(ridge)).tolist()
    system = [form[k] + normals[:, k].tolist() for k in range(3)]
    system += [row.tolist() + [0] * len(normals) for row in normals]
    sides = (a.transpose() * precise(targets)).tolist() + [[float(each)] for each in levels]
    return arb_mat(arb_mat(system).solve(arb_mat(sides), algorithm="approx").tolist()[:3])


def least_on_polyhedron(rows, targets, normals, levels):
    values = []
    for held in map(np.flatnonzero, product([0, 1], repeat=len(levels))):
        if len(held) == (np.linalg.matrix_rank(normals[held]) if len(held) else 0):
            x = stationary(rows, targets, 1e-60, normals[held], levels[held])
            if (
                not len(levels)
                or max(map(float, (precise(normals) * x - precise(levels)).entries())) < 1e-40
            ):
                values.append(paid(rows, targets, x))
    return min(values)


def least_on_ball(rows, targets, radius):
    low, high = -130.0, 70.0
    for _ in range(50):
        x = stationary(rows, targets, np.exp(middle := (low + high) / 2))
        is_outside = float((x.transpose() * x)[0, 0]) > radius**2
        low, high = (middle, high) if is_outside else (low, middle)
    return paid(rows, targets, stationary(rows, targets, np.exp(high)))


def leaders(rows, limits, loss=cp.square, **options):
    x, a, b = cp.Variable(3), cp.Parameter((1, 3)), cp.Parameter(1)
    data = {a: rows[:, None], b: TARGETS[:, None]}
    problem = co.Problem(cp.sum(loss(a @ x - b)), limits(x), data=data)
    return problem.run(co.FollowTheLeader(), **options).decisions


def assert_leads(rows, decisions, least, *given):
    for t in range(1, T):
        best = least(rows[:t], TARGETS[:t], *given)
        excess = paid(rows[:t], TARGETS[:t], precise(decisions[t])) - best
        assert abs(excess) <= 1e-9 * (TARGETS[:t] @ TARGETS[:t] + best), t


@pytest.mark.parametrize("shape", POLYHEDRA)
@pytest.mark.parametrize("columns", COLUMNS)
def test_the_leader_on_a_polyhedron(columns, shape):
    normals, levels = POLYHEDRA[shape]
    decisions = leaders(COLUMNS[columns], lambda x: [normals @ x <= levels][: len(levels)])
    assert_leads(COLUMNS[columns], decisions, least_on_polyhedron, normals, levels)


@pytest.mark.parametrize("radius", [0.7, 1e6])
@pytest.mark.parametrize("columns", COLUMNS)
def test_the_leader_on_a_ball(columns, radius):
    decisions = leaders(COLUMNS[columns], lambda x: [cp.norm(x) <= radius])
    assert_leads(COLUMNS[columns], decisions, least_on_ball, radius)


@pytest.mark.parametrize("columns", ["minutes", "collinear"])
def test_the_leader_on_an_ellipsoid(columns):
    # Stretched by powers of two, it is the unit ball.
    rows, stretch = COLUMNS[columns], np.array([0.5, 4.0, 2.0])
    decisions = leaders(rows, lambda x: [cp.norm(cp.multiply(stretch, x)) <= 1])
    assert_leads(rows / stretch, decisions * stretch, least_on_ball, 1.0)


@pytest.mark.parametrize(
    "options", [{"loss": lambda r: cp.quad_form(r, np.array([[3.0]]))}, {"compile": True}]
)
def test_the_leader_of_weighted_residuals_or_compiled(options):
    rows = COLUMNS["minutes"]
    decisions = leaders(rows, lambda x: [], **options)
    assert_leads(rows, decisions, least_on_polyhedron, *POLYHEDRA["space"])


def test_a_leader_that_floats_cannot_hold_is_refused():
    with pytest.raises(co.Error, match="cannot resolve the leader"):
        leaders(np.c_[Z[:, 0], Z[:, 0] + 1e-13 * Z[:, 1], ONES], lambda x: [])
