"""The problems that are timed. Each is DPP, so that plain CVXPY is at its best."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import cvxonline as co


class Case(NamedTuple):
    x: Any
    loss: Any
    constraints: list
    data: dict

    def problem(self):
        return co.Problem(self.loss, self.constraints, data=self.data)

    @property
    def rounds(self):
        return next(iter(self.data.values())).shape[0]


def _ridge(x):
    return 0.1 * cp.sum_squares(x)


# Each takes the decision, a matrix and a vector.
LOSSES = {
    "ridge least squares": lambda x, A, b: cp.sum_squares(A @ x - b) + _ridge(x),
    "least squares": lambda x, A, b: cp.sum_squares(A @ x - b),
    "ridge logistic": lambda x, A, b: cp.sum(cp.logistic(A @ x)) + _ridge(x),
    "logistic": lambda x, A, b: cp.sum(cp.logistic(A @ x - b)),
    "Huber": lambda x, A, b: cp.sum(cp.huber(A @ x - b)) + _ridge(x),
    "log-sum-exp": lambda x, A, b: cp.log_sum_exp(A @ x - b) + _ridge(x),
    "log wealth": lambda x, A, b: -cp.sum(cp.log(1 + 0.02 * A @ x)),
    "hinge and l1": lambda x, A, b: cp.sum(cp.pos(1 - A @ x)) + 0.1 * cp.norm1(x),
    "hinge": lambda x, A, b: cp.sum(cp.pos(1 - A @ x)),
    "absolute errors": lambda x, A, b: cp.norm1(A @ x - b),
    "distance": lambda x, A, b: cp.norm(A @ x - b),
    "largest error": lambda x, A, b: cp.max(A @ x - b) + _ridge(x),
}
SETS = {
    "whole space": lambda x, rng: [],
    "ball": lambda x, rng: [cp.norm(x) <= 1],
    "box": lambda x, rng: [x >= -1, x <= 1],
    "simplex": lambda x, rng: [x >= 0, cp.sum(x) == 1],
    "capped simplex": lambda x, rng: [x >= 0, x <= 3 / x.size, cp.sum(x) == 1],
    "l1 ball": lambda x, rng: [cp.norm1(x) <= 1],
    "ellipsoid": lambda x, rng: [
        cp.norm((np.eye(x.size) + rng.normal(size=(x.size,) * 2) / x.size) @ x) <= 1
    ],
    "polytope": lambda x, rng: [
        rng.normal(size=(3 * x.size // 2, x.size)) @ x <= 1,
        x >= -1,
        x <= 1,
    ],
    "general conic set": lambda x, rng: [cp.norm(x) <= 1, x >= -0.1],
}


def case(loss, domain, height, dimension, rounds, seed=0):
    rng, x = np.random.default_rng(seed), cp.Variable(dimension)
    A, b = cp.Parameter((height, dimension)), cp.Parameter(height)
    expression = LOSSES[loss](x, A, b)
    data = {p: rng.normal(size=(rounds, *p.shape)) for p in expression.parameters()}
    return Case(x, expression, SETS[domain](x, rng), data)


def matrix_case(domain, order, rounds):
    rng, is_square = np.random.default_rng(0), domain == "spectraplex"
    X, target = cp.Variable((order, order), symmetric=is_square), cp.Parameter((order, order))
    constraints = [X >> 0, cp.trace(X) == 1] if is_square else [cp.normNuc(X) <= 1]
    loss = cp.sum_squares(cp.multiply(rng.uniform(0.5, 1, size=X.shape), X - target))
    return Case(X, loss, constraints, {target: rng.normal(size=(rounds, order, order))})


def sparse_case(dimension, rounds):
    rng, x = np.random.default_rng(0), cp.Variable(dimension)
    a, y = cp.Parameter(dimension), cp.Parameter()
    features = sp.random_array((rounds, dimension), density=30 / dimension, rng=rng, format="csr")
    return Case(
        x, cp.square(a @ x - y), [cp.norm(x) <= 10], {a: features, y: rng.normal(size=rounds)}
    )
