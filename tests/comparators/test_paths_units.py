"""Paths of minimisers in any units, against closed forms and against fractions."""

from fractions import Fraction
from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from flint import fmpq_mat
from numpy.testing import assert_allclose
from support.rationals import exactly, units

import cvxonline as co
from cvxonline.comparators.stillness import held_entries
from cvxonline.core.elimination import echelons
from cvxonline.minimise.moves import AllowedMoves


def floats(matrix):
    return np.array([float(Fraction(int(e.p), int(e.q))) for e in matrix.entries()])


def exact_projection(target, equations, levels, normals, rooms):
    """The nearest point with equations @ x == levels and normals @ x <= rooms, by enumeration."""
    point, fixed = exactly(target[:, None]), len(levels)
    for count in range(len(target) - fixed + 1):
        for held in map(list, combinations(range(len(rooms)), count)):
            rows = exactly(np.r_[equations, normals[held]])
            if rows.rank() < rows.nrows():
                continue
            excess = rows * point - exactly(np.r_[levels, rooms[held]][:, None])
            weights = (rows * rows.transpose()).solve(excess) if rows.nrows() else fmpq_mat(0, 1)
            x = point - rows.transpose() * weights
            slacks = exactly(rooms[:, None]) - exactly(normals) * x
            if all(each >= 0 for each in weights.entries()[fixed:] + slacks.entries()):
                return floats(x)
    raise AssertionError("The set is empty.")


def echelon(rows):
    return echelons(rows[None], np.abs(rows)[None], np.zeros((1, rows.shape[1]), dtype=bool))[0]


@pytest.mark.parametrize("rank", [0, 1, 3, 12, 30])
def test_a_rank_is_the_same_in_any_units(rank, rng):
    for _ in range(10):
        rows = rng.normal(size=(40, rank)) @ rng.normal(size=(rank, 35))
        assert echelon(units(rng, 40)[:, None] * rows * units(rng, 35)).rank == rank


def test_the_nearest_allowed_move(rng):
    for trial in range(100):
        unit, fixed = units(rng, 4), trial % 3
        equations, normals = rng.normal(size=(fixed, 4)) / unit, rng.normal(size=(5, 4)) / unit
        rooms, target = rng.uniform(size=5) * (rng.uniform(size=5) < 0.8), rng.normal(size=4) * unit
        moves = AllowedMoves(echelon(equations))
        moves.limit(normals, rooms)
        move = moves.nearest(moves.rigid.project(target))
        truth = exact_projection(target, equations, np.zeros(fixed), normals, rooms)
        size = np.abs(move / unit).max() + 1
        assert np.all(normals @ move <= rooms + 1e-11 * size)
        assert_allclose(equations @ move, 0, atol=1e-11 * size)
        assert np.linalg.norm(move - truth) <= 1e-9 * np.linalg.norm(target)


def test_small_moves_add_up():
    points = np.c_[np.arange(9.0), [0, 1, 0, 1, 9, 8, 9, 8, 9]]
    held = held_entries(points, np.full((9, 2), 1.5))
    assert held.T.tolist() == [[0, 0, 0, 0, 4, 5, 6, 7, 8], [0, 0, 0, 0, 9, 9, 9, 9, 9]]


@pytest.mark.parametrize("atom", [cp.square, cp.huber])
@pytest.mark.parametrize("move", [0.05, 1e-9])
def test_a_small_move_beside_a_large_entry(move, atom):
    x, c = cp.Variable(2), cp.Parameter(2)
    centres = np.c_[np.full(40, 1.7e9), move * (np.arange(40) % 2)]
    problem = co.Problem(cp.sum(atom(cp.multiply([1, 1 / move], x - c))), data={c: centres})
    assert problem.run(co.OGD(), x0=centres[0]).path_length == pytest.approx(39 * move, 1e-6, 0)


def test_standing_still_in_any_units(rng):
    for _ in range(5):
        x, matrix, b, unit = cp.Variable(4), cp.Parameter((6, 4)), cp.Parameter(6), units(rng, 4)
        rows, answer = rng.normal(size=(50, 6, 4)) / unit, [1, 0, -2, 0.3] * unit
        problem = co.Problem(cp.sum_squares(matrix @ x - b), data={matrix: rows, b: rows @ answer})
        points = problem.dynamic_comparator.points
        assert_allclose(points[0] / unit, answer / unit, atol=1e-12)
        assert np.all(points == points[0])


def test_errors_reach_the_true_minimiser(rng):
    x, matrix, b = cp.Variable(2), cp.Parameter((4, 2)), cp.Parameter(4)
    for start in (0.0, 1e3, 1e6, 1.7e9):
        rows = np.stack([np.ones((20, 4)), start + 60 * rng.normal(size=(20, 4))], axis=2)
        levels = 1e6 * rng.normal(size=(20, 4))
        instance = co.Problem(
            cp.sum_squares(matrix @ x - b), data={matrix: rows, b: levels}
        )._instance
        best = instance.round_minima
        errors = best.errors(instance.losses.table("strong_convexity"))
        for point, error, own, level in zip(best.points, errors, rows, levels, strict=True):
            a = exactly(own)
            truth = (a.transpose() * a).solve(a.transpose() * exactly(level[:, None]))
            assert np.linalg.norm(floats(truth - exactly(point[:, None]))) <= error < np.inf


@pytest.mark.parametrize("limit", [None, 3.0, 1e10, 1e20])
@pytest.mark.parametrize("atom", [cp.square, cp.abs, cp.pos])
def test_the_minimiser_nearest_the_last_in_any_units(atom, limit, rng):
    for _ in range(3):
        x, a, y, unit = cp.Variable(3), cp.Parameter(3), cp.Parameter(), units(rng, 3)
        rows, levels = rng.normal(size=(6, 3)) / unit, rng.uniform(-1, 1, size=6)
        box = [cp.abs(x) <= limit * unit] if limit else []
        problem = co.Problem(atom(a @ x - y), box, data={a: rows, y: levels})
        sides = np.r_[np.eye(3), -np.eye(3)][: 6 * bool(limit)]
        rooms, last = np.abs(sides) @ unit * (limit or 0), np.zeros(3)
        for row, level, point in zip(rows, levels, problem.dynamic_comparator.points, strict=True):
            plane, size = ([row], [level]), 1 + np.abs(point / unit).max()
            if atom is cp.pos:
                limits = np.r_[sides, [row]], np.r_[rooms, level]
                truth = exact_projection(last, sides[:0], [], *limits)
            else:
                truth = exact_projection(last, *plane, sides, rooms)
            assert atom(row @ point - level).value <= 1e-11 * size
            assert np.all(sides @ point <= rooms)
            assert_allclose(point / unit, truth / unit, atol=1e-7 * size)
            last = point


def test_a_face_of_a_polygon_with_one_long_axis(rng):
    for _ in range(5):
        x, c, unit = cp.Variable(3), cp.Parameter(3), units(rng, 3)
        prices = np.array([[-1, 0, 0], [-1, -1, 0], [0, -1, 0], [-1, -1, -1], [0, 0, 0], [0, 1, 0]])
        normals, rooms = np.r_[-np.eye(3), np.ones((1, 3))] / unit, np.array([0, 0, 0, 1.0])
        problem = co.Problem(c @ x, [x >= 0, normals[3] @ x <= 1], data={c: prices / unit})
        last = problem.domain.center
        for price, point in zip(prices, problem.dynamic_comparator.points, strict=True):
            face = np.r_[normals, [price / unit]], np.r_[rooms, min(price.min(), 0)]
            truth = exact_projection(last, normals[:0], [], *face)
            assert_allclose(point / unit, truth / unit, atol=1e-9)
            last = point


@pytest.mark.parametrize(
    "loss", [lambda x: cp.norm1(x - [3, 0, 0.5]), lambda x: cp.square([1, 2, 0.3] @ x - 0.5)]
)
def test_standing_still_among_many_minimisers(loss, rng):
    x, weight = cp.Variable(3), cp.Parameter(nonneg=True)
    data = {weight: rng.uniform(0.1, 10, 100)}
    problem = co.Problem(weight * loss(x), [x >= 0, cp.sum(x) == 1], data=data)
    assert problem.run(co.OGD()).path_length < 1e-10
