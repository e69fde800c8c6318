"""Each fast method closes its brackets by itself: a silent fall back on another one fails."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxonline as co
from cvxonline.minimise.search import Method, Search


def ridge(u, x):
    return cp.sum_squares(u) + cp.sum_squares(x)


def logistic(u, x):
    return cp.sum(cp.logistic(u)) + cp.sum_squares(x)


def hinge(u, x):
    return cp.sum(cp.pos(u)) + cp.norm1(x) / 10


SETS = {
    "space": lambda x: [],
    "ball": lambda x: [cp.norm(x) <= 0.3],
    "l1 ball": lambda x: [cp.norm1(x) <= 0.3],
    "simplex": lambda x: [x >= 0, cp.sum(x) == 1],
    "polytope": lambda x: [cp.abs(x) <= 0.3, cp.sum(x) <= 0.1, x[0] - x[1] <= 0.1],
}
# For each method: losses, sets and dimensions for which the search tries it first.
CASES = {
    Method.SUBSPACE: [(ridge, "ball", 20), (logistic, "space", 20)],
    Method.GRADIENTS: [(ridge, "l1 ball", 5), (logistic, "simplex", 70)],
    Method.NEWTON: [(ridge, "ball", 5), (logistic, "polytope", 5), (logistic, "space", 5)],
    Method.INTERIOR: [(hinge, "ball", 5), (hinge, "polytope", 5)],
}
ATTEMPTS = {
    Method.SUBSPACE: "_subspace",
    Method.GRADIENTS: "_gradient_steps",
    Method.NEWTON: "_newton",
    Method.INTERIOR: "_interior",
}


@pytest.mark.parametrize(
    ("method", "loss", "kind", "dimension"),
    [pytest.param(m, *case, id=f"{m.name}-{case[1]}") for m in Method for case in CASES[m]],
)
def test_a_method_closes_its_brackets_alone(method, loss, kind, dimension, rng, monkeypatch):
    x, a, b = cp.Variable(dimension), cp.Parameter((4, dimension)), cp.Parameter(4)
    data = {a: rng.normal(size=(3, 4, dimension)), b: rng.normal(size=(3, 4))}
    problem = co.Problem(loss(a @ x - b, x), SETS[kind](x), data=data)

    def only_this_method(search):
        assert next(attempts(search)) == getattr(search, ATTEMPTS[method])
        yield getattr(search, ATTEMPTS[method])
        pytest.fail(f"{method} left a bracket open")

    # The polish after interior-point steps is strong enough to hide their failure.
    monkeypatch.setattr("cvxonline.minimise.search.polished", lambda answer: answer)
    attempts = Search._attempts
    monkeypatch.setattr(Search, "_attempts", only_this_method)
    best = problem.dynamic_comparator
    minima = [
        cp.Problem(cp.Minimize(loss(matrix @ x - shift, x)), SETS[kind](x)).solve(cp.CLARABEL)
        for matrix, shift in zip(data[a], data[b], strict=True)
    ]
    assert_allclose(best.upper, minima, atol=1e-6)
    assert (np.subtract(best.upper, best.lower) <= 1e-9 * np.abs(best.upper)).all()
