"""Minimisers of logistic losses on separable data, which lie far down an exponential tail."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import cvxonline as co
from cvxonline.minimise.search import Search

# Each set, and its farthest point along a row.
SETS = {
    "ball": (lambda w: [cp.norm(w) <= 1], lambda z: z / np.linalg.norm(z)),
    "box": (lambda w: [cp.abs(w) <= 1], np.sign),
    "l1 ball": (lambda w: [cp.norm1(w) <= 1], lambda z: np.sign(z) * (abs(z) == abs(z).max())),
    "polyhedron": (
        lambda w: [cp.abs(cp.cumsum(w)) <= 1],
        lambda z: np.diff(np.sign(z - np.append(z[1:], 0)), prepend=0),
    ),
    "cones": (
        lambda w: [cp.norm(w) <= 1, w >= 0],
        lambda z: z.clip(0) / np.linalg.norm(z.clip(0)),
    ),
}


@pytest.fixture(autouse=True)
def no_conic_solver(monkeypatch):
    monkeypatch.setattr(Search, "_conic", pytest.fail)


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("radius", [1.0, 30.0, 1e3])
def test_one_row_is_best_fitted_at_the_far_end_of_the_set(name, radius, rng):
    w, z, rows = cp.Variable(8), cp.Parameter(8), rng.normal(size=(6, 8)) + 0.5
    limits, farthest = SETS[name]
    best = co.Problem(cp.logistic(-z @ w), limits(w / radius), data={z: rows}).dynamic_comparator
    points = radius * np.array([*map(farthest, rows)])
    assert_allclose(best.points, points, atol=1e-6 * radius)
    least = np.logaddexp(0, -np.vecdot(rows, points))
    assert_allclose([best.lower, best.upper], [least, least], rtol=1e-8, atol=1e-140)


@pytest.mark.parametrize("name", SETS)
def test_labels_of_zero_and_one_give_the_same_minimisers(name, rng):
    w, a, y, rows = cp.Variable(8), cp.Parameter(8), cp.Parameter(), rng.normal(size=(6, 8))
    (limits, farthest), labels = SETS[name], np.arange(6) % 2
    loss = (cp.logistic(a @ w) - y * (a @ w)) / 3
    best = co.Problem(loss, limits(w / 50), data={a: rows, y: labels}).dynamic_comparator
    points = [50 * farthest(row) for row in rows * (2 * labels - 1)[:, None]]
    assert_allclose(best.points, points, atol=1e-4)


def test_a_separable_batch_is_followed_to_the_edge_of_a_ball(rng):
    w, Z, batches = cp.Variable(8), cp.Parameter((4, 8)), rng.normal(size=(3, 4, 8))
    loss = cp.sum(cp.logistic(-Z @ w))
    best = co.Problem(loss, [cp.norm(w) <= 100], data={Z: batches}).dynamic_comparator
    for rows, point in zip(batches, best.points, strict=True):
        downhill = expit(-rows @ point) @ rows
        assert_allclose(point, 100 * downhill / np.linalg.norm(downhill), atol=1e-3)


def test_a_softmax_whose_minimum_is_below_its_rounding(rng):
    W, a, target = cp.Variable((3, 8)), cp.Parameter(8), cp.Parameter((3, 8))
    rows, labels = rng.normal(size=(30, 8)), np.eye(3)[rng.integers(3, size=30)]
    loss = cp.log_sum_exp(W @ a) - cp.sum(cp.multiply(target, W))
    data = {a: rows, target: labels[:, :, None] * rows[:, None]}
    best = co.Problem(loss, [cp.norm(W, "fro") <= 20], data=data).dynamic_comparator
    least = np.log1p(2 * np.exp(-20 * np.sqrt(1.5) * np.linalg.norm(rows, axis=1)))
    assert ((best.lower <= least) & (least <= best.upper)).all()
    assert_allclose(best.lower, best.upper, atol=1e-10)
    points = (labels - 1 / 3)[:, :, None] * rows[:, None]
    points *= 20 / np.linalg.norm(points, axis=(1, 2), keepdims=True)
    assert_allclose(best.points, points, atol=1e-5)


@pytest.mark.parametrize("name", ["ball", "box", "polyhedron"])
@pytest.mark.parametrize("radius", [40.0, 2e3])
def test_a_batch_with_labels_of_zero_and_one_and_a_row_without_weight(
    name, radius, rng, monkeypatch
):
    monkeypatch.undo()
    w, A, y, c = cp.Variable(8), cp.Parameter((3, 8)), cp.Parameter(8), np.array([2, 0, 0.5])
    batches, labels = rng.normal(size=(10, 3, 8)), rng.integers(2, size=(10, 3))
    limits, data = SETS[name][0](w / radius), {A: batches, y: np.vecmat(c * labels, batches)}
    best = co.Problem(c @ cp.logistic(A @ w) - y @ w, limits, data=data).dynamic_comparator
    for rows, point in zip(batches * (1 - 2 * labels)[..., None], best.points, strict=True):
        logarithm = cp.log_sum_exp(rows[::2] @ w + np.log(c[::2]))
        cp.Problem(cp.Minimize(logarithm), limits).solve(solver="CLARABEL")
        assert_allclose(point, w.value, atol=1e-3 * radius)


@pytest.mark.parametrize("is_round", [False, True])
def test_a_slope_that_underflows_proves_no_lower_end(is_round, rng, monkeypatch):
    monkeypatch.undo()
    w, Z, batches = cp.Variable(24), cp.Parameter((4, 24)), rng.normal(size=(45, 4, 24))
    limits = [cp.norm(w) <= 2000, w >= -333] if is_round else [cp.abs(w) <= 500, cp.diff(w) <= 500]
    best = co.Problem(cp.sum(cp.logistic(Z @ w)), limits, data={Z: batches}).dynamic_comparator
    assert (best.lower <= 0).all()
    assert (best.upper < 1e-300).all()
