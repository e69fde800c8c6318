"""The derived constants in any units, against eigenvalues worked out in whole numbers."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from support.rationals import exactly, units

import cvxonline as co
from cvxonline.core.spectra import factored


def eigenvalues(matrix):
    roots = matrix.charpoly().complex_roots()
    return sorted(float(root.real.mid()) for root, times in roots for _ in range(times))


def hessian_spectrum(rows):
    return eigenvalues(exactly(rows).transpose() * exactly(rows) * 2)


def design(kind, rng):
    plain, groups = rng.normal(size=(9, 3)), np.eye(3)[np.arange(9) % 3]
    times, whole = 1.7e9 + 60 * np.arange(9), rng.integers(-9, 10, size=(9, 3))
    return {
        "tall": plain,
        "short": plain.T,
        "times": np.c_[np.ones(9), times, plain],
        "collinear": np.c_[plain, plain[:, 0] + 1e-9 * rng.normal(size=9)],
        "dummies": np.c_[np.ones(9), groups, times],
        "twice": np.c_[plain, plain[:, :2]],
        "sums": np.c_[whole, whole[:, 0] + 3 * whole[:, 1]],
    }[kind]


def assert_ends(loss, spectrum, accuracy=1e-4):
    least = min(each for each in spectrum if each > 0)
    assert spectrum[-1] <= loss.smoothness <= spectrum[-1] * (1 + 1e-12)
    assert spectrum[0] * (1 - accuracy) <= loss.strong_convexity <= spectrum[0]
    assert least * (1 - accuracy) <= loss.growth <= least


@pytest.mark.parametrize(
    "kind", ["tall", "short", "times", "collinear", "dummies", "twice", "sums"]
)
def test_least_squares(kind, rng):
    data = np.array([(rows := design(kind, rng)) * units(rng, rows.shape[1]) for _ in range(20)])
    x, matrix = cp.Variable(data.shape[2]), cp.Parameter(data.shape[1:])
    problem = co.Problem(cp.sum_squares(matrix @ x - 1), data={matrix: data})
    for loss, rows in zip(problem.losses, data, strict=True):
        assert_ends(loss, hessian_spectrum(rows), 1e-3)


def test_a_ridge_that_spares_the_intercept(rng):
    x, rows = cp.Variable(5), design("times", rng)
    loss = co.Problem(cp.sum_squares(rows @ x) + cp.sum_squares(x[1:])).losses[0]
    assert_ends(loss, hessian_spectrum(np.r_[rows, np.eye(5)[1:]]))


def test_a_rank_that_rounding_hides_gives_no_growth_from_the_next_eigenvalue(rng):
    x, plain = cp.Variable(3), rng.normal(size=(9, 2))
    rows = np.c_[plain, plain @ [0.3, 0.7]]
    assert co.Problem(cp.sum_squares(rows @ x)).losses[0].growth <= hessian_spectrum(rows)[0]


def test_products_that_cancel(rng):
    x, outer, inner = cp.Variable(2), cp.Parameter((2, 2)), cp.Parameter((2, 2))
    first = 1e7 + rng.normal(size=(30, 2, 2))
    second = np.linalg.inv(first)
    problem = co.Problem(cp.sum_squares(outer @ (inner @ x)), data={outer: first, inner: second})
    for loss, a, b in zip(problem.losses, first, second, strict=True):
        rows = exactly(a) * exactly(b)
        least, most = eigenvalues(rows.transpose() * rows * 2)
        assert 1.9 < loss.strong_convexity <= least <= most <= loss.smoothness < 2.1


@pytest.mark.parametrize("height", [2, 4])
@pytest.mark.parametrize("tie", [[1, 0, 0, 0, 0], [1, 2, -3, 1, 5]])
def test_along_an_equality(tie, height, rng):
    for _ in range(10):
        x, unit = cp.Variable(5), units(rng, 5)
        rows = rng.normal(size=(height, 5)) / unit
        loss = co.Problem(cp.sum_squares(rows @ x), [(tie / unit) @ x == 1]).losses[0]
        basis = exactly(np.r_[[np.negative(tie[1:])], np.eye(4)] * unit[:, None])
        along = exactly(rows) * basis
        spectrum = eigenvalues((basis.transpose() * basis).solve(along.transpose() * along * 2))
        assert spectrum[-1] <= loss.smoothness
        assert spectrum[0] * 0.999 <= loss.strong_convexity <= spectrum[0]
        assert spectrum[-height] * 0.999 <= loss.growth <= spectrum[-height]


@pytest.mark.parametrize("rank", [2, 4])
def test_a_quadratic_form(rank, rng):
    for _ in range(10):
        x, root = cp.Variable(4), rng.integers(-99, 100, size=(rank, 4)) * units(rng, 4)
        form = root.T @ root
        loss = co.Problem(cp.quad_form(x, form, assume_PSD=True)).losses[0]
        assert_ends(loss, eigenvalues(exactly(form) * 2))
        found, lengths = factored(form)[0], np.sqrt(form.diagonal())
        assert np.all(np.abs(found.T @ found - form) <= 1e-14 * np.outer(lengths, lengths))


def test_a_form_that_only_rounding_makes_indefinite():
    x, form = cp.Variable(3), np.array([[1, 1e-16, 0], [1e-16, 1e-33, 1e-17], [0, 1e-17, -1e-18]])
    loss = co.Problem(cp.quad_form(x, form) + cp.sum_squares(x)).losses[0]
    assert (loss.strong_convexity, loss.smoothness) == pytest.approx((2, 4), 1e-12)


@pytest.mark.parametrize("atom", [cp.square, cp.pos, cp.logistic, cp.abs, cp.huber])
def test_the_floor_of_terms_that_reach_zero_is_zero(atom, rng):
    x, rows = cp.Variable(5), design("times", rng)
    assert co.Problem(cp.sum(atom(rows @ x - 1)))._instance.losses.table("floor") == 0


def test_the_range_of_a_loss_far_from_the_origin(rng):
    x, a, b = cp.Variable(2), cp.Parameter(2), cp.Parameter()
    rows = rng.uniform(1, 2, size=(50, 1)) * [1, -1] + 1e-9 * rng.normal(size=(50, 2))
    levels, box = rng.uniform(20, 30, size=50), [x >= 1.7e9, x <= 1.7e9 + 1]
    losses = co.Problem(cp.square(a @ x + b), box, data={a: rows, b: levels})._instance.losses
    for t, (first, second) in enumerate(rows.tolist()):
        base = (Fraction(first) + Fraction(second)) * 1_700_000_000 + Fraction(levels[t])
        low, high = base + Fraction(second), base + Fraction(first)
        assert low**2 * (1 - 1e-5) <= losses.table("floor")[t] <= low**2
        assert high**2 <= losses.table("ceiling")[t] <= high**2 * (1 + 1e-5)
        assert 2 * high * np.hypot(first, second) <= losses.table("lipschitz")[t]


def test_a_tiny_set_that_leaves_the_domain():
    x, c = cp.Variable(), cp.Parameter()
    problem = co.Problem((x - c) ** 3, [x >= 0, x <= 1e-9], data={c: [0, 5e-12]})
    assert [loss.smoothness for loss in problem.losses] == [pytest.approx(6e-9), np.inf]


@pytest.mark.parametrize("unit", [2.0**-30, 1.0, 2.0**30])
def test_the_edge_of_a_moving_domain_is_judged_in_its_own_units(unit):
    x, c = cp.Variable(), cp.Parameter()
    loss = (x - c) ** 1.5 / unit**1.5 + (x - c) / unit
    problem = co.Problem(loss, [cp.abs(x) <= 2 * unit], data={c: [0.3 * unit, -0.5 * unit]})
    assert problem.losses[0].value(0.299 * unit) == np.inf
    assert abs(problem.losses[0].value(np.nextafter(0.3 * unit, 0))) < 1e-15
    assert np.all(np.abs(problem.dynamic_comparator.upper) < 1e-8)
