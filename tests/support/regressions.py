"""One small data set, on which learners are held against their rules written out by hand."""

import cvxpy as cp
import numpy as np

import cvxonline as co

T, D = 30, 4
_rng = np.random.default_rng(0)
FEATURES, TARGETS = _rng.normal(size=(T, D)), 2 * _rng.normal(size=T)
SETS = {
    "ball": lambda x: [cp.norm(x) <= 1],
    "box": lambda x: [cp.abs(x) <= 1],
    "simplex": lambda x: [x >= 0, cp.sum(x) == 1],
    "space": lambda x: [],
}


def regression(name, ridge=0.0, features=FEATURES, **options):
    x, a, y = cp.Variable(D), cp.Parameter(D), cp.Parameter()
    loss = cp.square(a @ x - y) / 2 + (ridge * cp.sum_squares(x) / 2 if ridge else 0)
    return co.Problem(loss, SETS[name](x), data={a: features, y: TARGETS}, **options)


def linear(name, costs=FEATURES):
    x, c = cp.Variable(costs.shape[1]), cp.Parameter(costs.shape[1])
    return co.Problem(c @ x, SETS[name](x), data={c: costs})


def onto_ball(x):
    return x / max(np.linalg.norm(x), 1)


def close(actual, expected, tolerance=1e-9):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
