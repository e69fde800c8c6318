"""Variation and priced steps in any units, against fractions and against unit-scale twins."""

from fractions import Fraction
from itertools import product

import cvxpy as cp
import numpy as np
import pytest
from support.rationals import units

import cvxonline as co
from cvxonline.measures.variation import Variation

exact = np.vectorize(Fraction, otypes=[object])


def variation(problem):
    losses, domain = problem._instance.losses, problem._instance.domain
    with np.errstate(all="ignore"):
        found = Variation(losses, domain, np.tile(domain.center, (len(losses), 1)))
        return found.of_values(), found.of_gradients()


@pytest.mark.parametrize("start", [0.0, 1.7e9])
def test_a_small_change_beside_large_terms(start, rng):
    x, c = cp.Variable(2), cp.Parameter(2)
    centres = np.c_[np.full(30, -1e8), rng.normal(size=30)]
    box = [x >= np.array([start, 0]), x <= np.array([start + 1, 1])]
    values, slopes = variation(co.Problem(cp.sum_squares(x - c), box, data={c: centres}))
    for t, (old, new) in enumerate(zip(*exact([centres[:-1, 1], centres[1:, 1]]), strict=True)):
        truth = max(abs((end - new) ** 2 - (end - old) ** 2) for end in (0, 1))
        assert values.lower[t] <= truth <= values.upper[t]
        assert slopes.lower[t] <= 4 * (new - old) ** 2 <= slopes.upper[t]


@pytest.mark.parametrize("is_cut", [False, True])
def test_the_peak_of_a_change_is_the_same_in_any_units(is_cut, rng):
    for _ in range(4):
        rows, brackets = rng.normal(size=(8, 2, 3)), []
        rows[::2] = 0
        for unit in (np.ones(3), units(rng, 3)):
            x, matrix = cp.Variable(3), cp.Parameter((2, 3))
            limits = [x >= 0, x <= unit] + [(1 / unit) @ x <= 2] * is_cut
            problem = co.Problem(
                cp.sum_squares(matrix @ x - 1) - 2, limits, data={matrix: rows / unit}
            )
            brackets.append(variation(problem)[0])
        corners = [each for each in product((0, 1), repeat=3) if sum(each) <= 3 - is_cut]
        seen = ((exact(rows) @ np.transpose(corners) - 1) ** 2).sum(axis=1)
        seen = np.abs(np.diff(seen, axis=0)).max(axis=1)
        plain, scaled = brackets
        assert np.all(seen <= scaled.upper) and np.all(scaled.lower <= plain.upper)
        assert np.all(plain.lower <= scaled.upper)
        is_corner = plain.upper <= seen * (1 + 1e-9)
        assert is_corner.any() and np.all((scaled.width <= 1e-9 * seen)[is_corner])


@pytest.mark.parametrize("limits", [lambda x: [], lambda x: [cp.norm(x[1:]) <= 5]])
def test_a_small_trade_beside_a_large_holding(limits):
    x, c = cp.Variable(3), cp.Parameter(3)
    prices = np.tile([0, -0.101, 0.05], (4, 1))
    problem = co.Problem(
        c @ x, limits(x), data={c: prices}, switching_cost=lambda move: 0.1 * cp.norm1(move)
    )
    decisions = problem.run(co.ProximalOGD(0.1), x0=[1.7e9, 0, 0]).decisions
    assert decisions[:, 1] == pytest.approx(1e-4 * np.arange(4), 1e-9)
    assert np.all(decisions[:, [0, 2]] == [1.7e9, 0])
