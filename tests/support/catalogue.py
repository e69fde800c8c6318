"""Losses and sets that between them use every atom and every kind of set."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

_rng = np.random.default_rng(1)
A, B = _rng.normal(size=(3, 4)), _rng.normal(size=(2, 3))
P = A.T @ A + np.eye(4)
v = np.array([0.3, -0.2, 0.5, 0.1])

# Each takes a vector of 4 positive entries, and gives a convex expression of any shape.
OF_VECTOR = {
    "index": lambda x: cp.square(x[1] - 2 * x[::-2]),
    "fancy index": lambda x: cp.exp(x[[0, 0, 3]] + x[np.array([True, False, True, True])]),
    "division": lambda x: cp.square(x / np.array([1, 2, -3, 4.0]) - x / 3),
    "broadcast": lambda x: cp.square(cp.broadcast_to(x, (3, 4)) + A),
    "stacks": lambda x: cp.square(cp.vstack([x, 2 * x]).T @ B) + cp.sum(cp.hstack([x, 1, x[0]])),
    "concatenate": lambda x: cp.square(cp.concatenate([x, v, -x])),
    "cumsum": lambda x: cp.square(cp.cumsum(x)),
    "diff": lambda x: cp.square(cp.diff(x, 2)),
    "diag": lambda x: cp.square(cp.diag(x, 1) + 1),
    "outer": lambda x: cp.square(cp.outer(x, v) - 1),
    "convolve": lambda x: cp.square(cp.convolve(v[:3], x)),
    "sparse product": lambda x: cp.square(sp.csr_array(A * (A > 0)) @ x - 1),
    "mean and var": lambda x: cp.var(x) + cp.std(x) + cp.mean(x),
    "real": lambda x: cp.square(cp.real(x) + cp.conj(x) + cp.imag(x)),
    "abs": lambda x: cp.abs(A @ x - 1),
    "pos and neg": lambda x: cp.pos(A @ x) + cp.neg(A @ x - 1) + cp.scalene(A @ x, 2, 3),
    "exp": lambda x: cp.exp(A @ x / 3),
    "log": lambda x: -cp.log(x + 0.1),
    "log1p": lambda x: -cp.log1p(x),
    "entr": lambda x: -cp.entr(x),
    "logistic": lambda x: cp.logistic(A @ x),
    "xexp": lambda x: cp.xexp(cp.pos(x)),
    "kl_div": lambda x: (
        cp.kl_div(x[:2], x[2:]) + cp.kl_div(x[:2], 0.5) + cp.kl_div([0, 0.7], x[2:])
    ),
    "rel_entr": lambda x: cp.rel_entr(x, np.abs(A) + 0.1) + cp.rel_entr(x[0], x[1]),
    "maximum": lambda x: cp.maximum(x, A, x[0] / 2),
    "minimum": lambda x: -cp.minimum(x, 0.7) - cp.minimum(x - 1, 0),
    "huber": lambda x: cp.huber(A @ x, 0.8),
    "huber perspective": lambda x: cp.huber(x[:3] - 1, 0.6, t=x[3]) + cp.huber(x[:3], 0.6, t=2.0),
    "powers": lambda x: x**3 + x**1.5 + (x - 1) ** 4 + cp.inv_pos(x) + x**-2 - cp.sqrt(x) - x**0.3,
    "exact powers": lambda x: cp.power(x - 1, 6, approx=False) + cp.power(x, 2.5, approx=False),
    "trivial powers": lambda x: x**1 + x**0,
    "powers of kinks": lambda x: cp.abs(x - 1) ** 3 + cp.pos(x - 1) ** 1.5 + cp.norm(x - 1) ** 3,
    "loggamma": lambda x: cp.loggamma(x),
    "log_normcdf": lambda x: -cp.log_normcdf(x),
    "norm1": lambda x: cp.norm1(A @ x - 1),
    "norm2": lambda x: cp.norm(A @ x - 1),
    "norm_inf": lambda x: cp.norm_inf(A @ x - 1),
    "pnorm": lambda x: cp.pnorm(x - 1, 3) + cp.pnorm(x - 1, 1.5, approx=False),
    "concave pnorm": lambda x: -cp.pnorm(x, 0.5) - cp.harmonic_mean(x),
    "max and min": lambda x: cp.max(A @ x) - cp.min(x) + cp.ptp(x),
    "cummax": lambda x: cp.cummax(x),
    "sum_largest": lambda x: cp.sum_largest(x, 1.5) - cp.sum_smallest(x, 2) + cp.cvar(x, 0.6),
    "dotsort": lambda x: cp.dotsort(x, [2, -1, 0.5]),
    "log_sum_exp": lambda x: cp.log_sum_exp(A @ x),
    "sum_squares": lambda x: cp.sum_squares(A @ x - 1),
    "quad_over_lin": lambda x: cp.quad_over_lin(x[:3] - 1, x[3]) + cp.quad_over_lin(1, x[0]),
    "quad_form": lambda x: (
        cp.quad_form(x - v, P) - cp.quad_form(x, -P) + cp.quad_form(x, sp.eye_array(4))
    ),
    "matrix_frac": lambda x: cp.matrix_frac(x, P),
    "geo_mean": lambda x: (
        -cp.geo_mean(x, approx=False) - cp.geo_mean(x, [1, 0, 2, 3]) + cp.inv_prod(x[:2])
    ),
    "tv": lambda x: cp.tv(x),
    "nested": lambda x: (
        cp.square(cp.pos(cp.log_sum_exp(x) - 1)) + cp.exp(cp.norm(x) - 2) - cp.log(cp.min(x))
    ),
    "nested kinks": lambda x: cp.maximum(
        cp.norm1(x - 1), cp.sum_squares(x) / 3, cp.norm(cp.abs(x) + 1)
    ),
}

# Each takes a 3 x 4 matrix of positive entries.
OF_MATRIX = {
    "reshapes": lambda X: cp.square(
        X.reshape((2, 6), order="F") - X.T.reshape((2, 6), order="C") * 2
    ),
    "products": lambda X: cp.square(B @ X @ P) + cp.trace(X @ A.T),
    "kron": lambda X: cp.square(cp.kron(B, X) - cp.kron(X, B)),
    "einsum": lambda X: cp.square(cp.einsum("ij,kj->ik", X, A)),
    "diagonals": lambda X: cp.square(cp.diag(X[:, :3]) + cp.upper_tri(X[:, 1:]).flatten(order="C")),
    "three axes": lambda X: cp.max(
        cp.transpose(X.reshape((3, 2, 2), order="C"), (2, 0, 1)), axis=1
    ),
    "sum by axis": lambda X: cp.square(cp.sum(X, axis=0, keepdims=True) + cp.cumsum(X, axis=1)),
    "max by axis": lambda X: (
        cp.max(X, axis=0) - cp.min(X, axis=1, keepdims=True) + cp.cummax(X, axis=1)
    ),
    "norms by axis": lambda X: (
        cp.norm(X - 1, 2, axis=0) + cp.norm1(X - 1, axis=0) + cp.norm_inf(X - 1, axis=0)
    ),
    "log_sum_exp by axis": lambda X: cp.log_sum_exp(X, axis=1, keepdims=True),
    "sum_squares by axis": lambda X: cp.sum_squares(X - 1, axis=0),
    "sum_largest by axis": lambda X: cp.sum_largest(X, 2, axis=1),
    "geo_mean by axis": lambda X: -cp.geo_mean(X, axis=0),
    "mixed_norm": lambda X: cp.mixed_norm(X - 1, 2, 1) + cp.norm(X - 1, "fro"),
    "tv of a matrix": lambda X: cp.tv(X),
    "sigma_max": lambda X: cp.sigma_max(X - A),
    "nuclear": lambda X: cp.normNuc(X - A),
}

# Each takes a positive definite matrix of order 3.
OF_SYMMETRIC = {
    "lambda_max": lambda S: cp.lambda_max(S) - cp.lambda_min(S),
    "lambda_sum_largest": lambda S: cp.lambda_sum_largest(S, 2),
    "log_det": lambda S: -cp.log_det(S),
    "tr_inv": lambda S: cp.tr_inv(S),
    "von_neumann_entr": lambda S: -cp.von_neumann_entr(S),
    "matrix_frac of both": lambda S: cp.matrix_frac(S[0] - 1, S),
    "quad_form of the matrix": lambda S: cp.square(cp.quad_form(v[:3], S)),
    "quantum_rel_entr": lambda S: cp.quantum_rel_entr(
        cp.symmetric_wrap(S[:2, :2]), cp.symmetric_wrap(S[1:, 1:] + np.eye(2))
    ),
}

ATOMS = {**OF_VECTOR, **OF_MATRIX, **OF_SYMMETRIC}
if not hasattr(cp, "RSOC"):
    # Some release of CVXPY 1.9 lacks the first two, or gives the third a wrong value.
    del ATOMS["huber perspective"], ATOMS["geo_mean by axis"], ATOMS["quantum_rel_entr"]


def atom_case(name, rng):
    """A variable, a scalar loss with uneven weights, and a way to draw points in its domain."""
    shape = (4,) if name in OF_VECTOR else (3, 4) if name in OF_MATRIX else (3, 3)
    x = cp.Variable(shape, symmetric=name in OF_SYMMETRIC)
    body = ATOMS[name](x)

    def draw():
        point = rng.uniform(0.3, 1.7, size=shape)
        return (point - 1) @ (point - 1).T + 0.4 * np.eye(3) if name in OF_SYMMETRIC else point

    return x, cp.sum(cp.multiply(rng.uniform(0.5, 1.5, size=body.shape), body)), draw


def _symmetric(**attributes):
    return cp.Variable((3, 3), **(attributes or {"symmetric": True}))


def _rotated_cone(x):
    if not hasattr(cp, "RSOC"):
        pytest.skip("CVXPY 1.9 has no RSOC")
    return cp.RSOC(x[2], x[3], x[:2])


def _with_auxiliary(x):
    t = cp.Variable(4)
    return [x <= t, -x <= t, cp.sum(t) <= 1]


# What the set is recognised as, its variable (a vector of 4 if None), and its constraints.
SETS = [
    ("whole space", None, lambda x: []),
    ("whole space", None, lambda x: [x <= np.inf]),
    ("box", None, lambda x: [x >= -1, 2 * x <= np.array([1, 2, np.inf, 4])]),
    ("box", None, lambda x: [cp.abs(x - v) <= 1]),
    ("box", None, lambda x: [cp.norm(x, "inf") <= 2, x[0] == 1]),
    ("box", None, lambda x: [cp.square(x) <= 4, cp.max(x) <= 1, cp.min(x) >= -1.5]),
    ("box", lambda: cp.Variable(4, bounds=[-1, v + 1]), lambda x: []),
    ("box", lambda: cp.Variable(4, nonneg=True), lambda x: []),
    ("ball", None, lambda x: [cp.norm(x) <= 1]),
    ("ball", None, lambda x: [cp.sum_squares(x - v) <= 4]),
    ("ball", None, lambda x: [2 * cp.norm(2 * x - 1) + 1 <= 3]),
    ("ball", None, lambda x: [cp.SOC(cp.Constant(2), x)]),
    ("ball", None, lambda x: [cp.sum(x**2) - v @ x <= 1, x <= 10]),
    ("ball", None, lambda x: [cp.quad_form(x, 2 * np.eye(4)) <= 1]),
    ("ball", None, lambda x: [cp.norm(x) ** 2 <= 2]),
    ("ball", lambda: cp.Variable((2, 3)), lambda X: [cp.norm(X, "fro") <= 1]),
    ("l1 ball", None, lambda x: [cp.norm1(x) <= 1]),
    ("l1 ball", None, lambda x: [cp.sum(cp.abs(x - v)) / 2 <= 1]),
    ("ellipsoid", None, lambda x: [cp.quad_form(x - v, P) <= 1]),
    ("ellipsoid", None, lambda x: [cp.norm(P @ x - 1) <= 3]),
    ("ellipsoid", None, lambda x: [cp.norm(cp.multiply(v, x)) <= 1]),
    ("simplex", None, lambda x: [x >= 0, cp.sum(x) == 1]),
    ("simplex", None, lambda x: [x >= 0, x <= 1, np.ones(4) @ x <= 1, cp.mean(x) >= 0.25]),
    ("simplex", lambda: cp.Variable(4, nonneg=True), lambda x: [cp.sum(x) == 2]),
    ("simplex", None, lambda x: [x >= 0.1, cp.sum(x) == 1]),
    ("capped simplex", None, lambda x: [x >= 0, x <= 0.4, cp.sum(x) == 1]),
    ("capped simplex", None, lambda x: [x >= 0, cp.sum(x) <= 1]),
    ("capped simplex", None, lambda x: [x >= 0, cp.norm1(x) <= 1]),
    ("box cut by one constraint", None, lambda x: [cp.abs(x) <= 1, v @ x >= 0.2]),
    ("halfspace", None, lambda x: [v @ x <= -1]),
    ("slab", None, lambda x: [cp.abs(v @ x - 1) <= 0.5]),
    ("affine set", None, lambda x: [A[:2] @ x == 1, (A[0] + A[1]) @ x == 2]),
    ("affine set", None, lambda x: [cp.sum(x) == 1]),
    ("second-order cone", None, lambda x: [cp.norm(x[:3]) <= x[3]]),
    ("second-order cone", None, lambda x: [cp.SOC(1 - 2 * x[0], x[1:] - 1)]),
    ("PSD cone", lambda: _symmetric(PSD=True), lambda X: []),
    ("PSD cone", _symmetric, lambda X: [X >> P[:3, :3]]),
    ("PSD cone", _symmetric, lambda X: [cp.lambda_min(X) >= 0.1]),
    ("spectraplex", lambda: _symmetric(PSD=True), lambda X: [cp.trace(X) == 1]),
    ("spectraplex", _symmetric, lambda X: [X >> 0, cp.sum(cp.diag(X)) == 2]),
    ("eigenvalue limits", _symmetric, lambda X: [X >> 0, X << np.eye(3), cp.trace(X) <= 2]),
    ("nuclear ball", lambda: cp.Variable((2, 3)), lambda X: [cp.norm(X, "nuc") <= 1]),
    ("nuclear ball", _symmetric, lambda X: [cp.normNuc(X) <= 1]),
    ("spectral ball", lambda: cp.Variable((2, 3)), lambda X: [cp.sigma_max(X - B) <= 1]),
    ("product of ball, box", None, lambda x: [cp.norm(x[:2]) <= 1, cp.abs(x[2:]) <= 2]),
    (
        "product of 2 x simplex",
        lambda: cp.Variable((2, 3)),
        lambda X: [X >= 0, cp.sum(X, axis=1) == 1],
    ),
    ("product of 3 x ball", lambda: cp.Variable((2, 3)), lambda X: [cp.norm(X, 2, axis=0) <= 1]),
    ("polyhedron", None, lambda x: [A @ x <= 1, cp.abs(x) <= 2]),
    ("polyhedron", None, lambda x: [A @ x <= 1]),
    ("polyhedron", None, lambda x: [x >= 0, cp.sum(x) == 1, x[0] + x[1] <= 0.3]),
    ("polyhedron", None, lambda x: [x >= 0, cp.sum(x) <= 1, x[0] + x[1] >= 1]),
    ("general convex set", None, lambda x: [cp.norm(x) <= 1, x >= 0]),
    ("general convex set", None, lambda x: [cp.norm1(x) <= 1.5, cp.sum(x) == 1]),
    ("general convex set", None, lambda x: [cp.pnorm(x, 3) <= 1]),
    ("general convex set", None, lambda x: [cp.log_sum_exp(x) <= 2, x >= -1]),
    ("general convex set", None, lambda x: [cp.norm(x[:2] - x[2:]) <= 1]),
    ("general convex set", None, lambda x: [cp.ExpCone(x[0], x[1], x[2]), cp.abs(x) <= 2]),
    ("general convex set", None, lambda x: [cp.PowCone3D(x[0], x[1], x[2], 0.3), cp.abs(x) <= 2]),
    ("general convex set", None, lambda x: [_rotated_cone(x), cp.abs(x) <= 2]),
    ("general convex set", None, _with_auxiliary),
    ("general convex set", lambda: _symmetric(PSD=True), lambda X: [cp.diag(X) == 1]),
]


def set_case(number):
    """The name, the variable and the constraints of one of `SETS`."""
    name, make, constrain = SETS[number]
    x = make() if make else cp.Variable(4)
    return name, x, constrain(x)
