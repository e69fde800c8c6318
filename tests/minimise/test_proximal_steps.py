"""A learner's own small problems, against SciPy and CVXPY."""

from operator import eq, le

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import lsq_linear

import cvxonline as co


@pytest.mark.parametrize("step", [1e-2, 1.0, 1e4])
@pytest.mark.parametrize("units", [[1.0] * 4, [1e-6] * 4, [1e6] * 4, [1e-3, 1.0, 1.0, 1e3]])
def test_proximal_steps_in_a_box_with_open_sides(units, step):
    rng, units = np.random.default_rng(0), np.array(units)
    x, A, b = cp.Variable(4), cp.Parameter((3, 4)), cp.Parameter(3)
    data = {A: rng.normal(size=(20, 3, 4)) / units, b: 30 * rng.normal(size=(20, 3))}
    limits, step = [x >= -units, x[:3] <= units[:3]], step * units[1] ** 2
    played = co.Problem(cp.sum_squares(A @ x - b), limits, data=data).run(co.Implicit(step))
    pull, points = np.diag(units) / np.sqrt(2 * step), played.decisions / units
    for rows, wanted, before, after in zip(*data.values(), points, points[1:], strict=False):
        stacked = np.vstack([rows * units, pull]), np.append(wanted, pull @ before)
        best = lsq_linear(*stacked, (-1, [1, 1, 1, np.inf]), "bvls", tol=1e-14).x
        np.testing.assert_allclose(after, best, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(
    ("width", "step", "offset"),
    [(1, 0.3, 0), (1, 0.3, 1e7), (np.inf, 0.3, 1e7), (1e-6, 1e-7, 0), (1e-6, 9.0, 0)],
)
def test_proximal_steps_on_many_blocks_of_two_forms(width, step, offset, rng, monkeypatch):
    monkeypatch.setattr("cvxonline.losses.stream.BLOCK_FLOATS", 500)
    x, As, bs = cp.Variable(3), rng.normal(size=(16, 2, 3)), 3 * rng.normal(size=(16, 2))
    residuals = [A @ (x - offset) - b for A, b in zip(As, bs, strict=True)]
    losses = [cp.sum(r**2) if t % 3 else cp.sum_squares(r) for t, r in enumerate(residuals)]
    centre = np.full(3, offset)
    limits = [cp.abs(x - centre) <= width] if width < np.inf else []
    points = co.Problem(losses, limits).run(co.Implicit(step), x0=centre).decisions - centre
    pull = np.eye(3) / np.sqrt(2 * step)
    for A, b, before, after in zip(As, bs, points, points[1:], strict=False):
        stacked = np.vstack([A, pull]), np.append(b, pull @ before)
        best = lsq_linear(*stacked, (-width, width), "bvls", tol=1e-14).x
        np.testing.assert_allclose(after, best, atol=1e-10 * min(width, 1) + 1e-14 * offset)


LOSSES = {
    "nearly linear": lambda x, w, A: -cp.min(cp.multiply(w, x)),
    "steep at zero": lambda x, w, A: w @ cp.power(x, 1.5) + cp.sum_squares(100 - cp.cumsum(x)) / 50,
    "flat far out": lambda x, w, A: cp.sum(cp.huber(A @ (x - 10 * w))),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("step", [1.0, 1e4, 1e12])
@pytest.mark.parametrize("budget", [eq, le])
def test_long_proximal_steps_reach_the_minimum(name, step, budget, rng):
    x, w, A = cp.Variable(12, nonneg=True), rng.lognormal(size=12), rng.normal(size=(30, 12))
    loss, limits, start = LOSSES[name](x, w, A), [budget(cp.sum(x), 100)], np.full(12, 100 / 12)
    whole = loss + cp.sum_squares(x - start) / (2 * step)
    least = cp.Problem(cp.Minimize(whole), limits).solve(cp.CLARABEL)
    x.value = co.Problem([loss], limits).run(co.Implicit(step), x0=start).next_decision
    np.testing.assert_allclose(whole.value, least, rtol=1e-6)
