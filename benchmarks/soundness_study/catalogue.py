"""The losses, sets and switching costs of the study, at unit scale.

Every number here is dyadic, so that a change of units or of origin rounds nothing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np


def _prices(c: Any) -> Any:
    return (1 + cp.abs(c)) / 2


# Each takes the decision z, residuals r = A z - b that outnumber its entries, and data c like z.
LOSSES: dict[str, Callable[..., Any]] = {
    "linear": lambda z, r, c: c @ z,
    "distance": lambda z, r, c: cp.sum_squares(z - c / 2),
    "least squares": lambda z, r, c: cp.sum_squares(r),
    "one square": lambda z, r, c: cp.square(r[0]),
    "ridge": lambda z, r, c: cp.sum_squares(r[:2]) + cp.sum_squares(z) / 4,
    "logistic": lambda z, r, c: cp.sum(cp.logistic(r)),
    "logistic, ridge": lambda z, r, c: cp.logistic(r[0]) + cp.sum_squares(z) / 4,
    "huber": lambda z, r, c: cp.sum(cp.huber(r, 0.5)),
    "squared hinge": lambda z, r, c: cp.sum_squares(cp.pos(r)),
    "log-sum-exp": lambda z, r, c: cp.log_sum_exp(r),
    "exponential": lambda z, r, c: cp.sum(cp.exp(r / 4)) - c @ z,
    "quartic": lambda z, r, c: cp.sum(cp.power(r, 4)) / 8,
    "logarithm": lambda z, r, c: _prices(c) @ z - 2 * cp.sum(cp.log(z + 2)),
    "log wealth": lambda z, r, c: -cp.log(_prices(c) @ (z + 2)),
    "entropy": lambda z, r, c: c @ z - cp.sum(cp.entr(z + 2)),
    "root": lambda z, r, c: _prices(c) @ z - 3 * cp.sum(cp.sqrt(z + 2)),
    "inverse": lambda z, r, c: _prices(c) @ z + 4 * cp.sum(cp.inv_pos(z + 2)),
    "hinge": lambda z, r, c: cp.sum(cp.pos(1 - r)),
    "hinge, ridge": lambda z, r, c: cp.pos(1 - r[0]) + cp.sum_squares(z) / 4,
    "absolute": lambda z, r, c: cp.norm1(r),
    "lasso": lambda z, r, c: cp.sum_squares(r) + cp.norm1(z) / 2,
    "norm": lambda z, r, c: cp.norm(r),
    "largest residual": lambda z, r, c: cp.norm_inf(r),
    "sum of largest": lambda z, r, c: cp.sum_largest(r, 2),
}
# On an unbounded set these may have no minimiser, so there they get a ridge term.
MAY_ESCAPE = {"linear", "logistic", "log-sum-exp", "exponential", "log wealth", "sum of largest"}
# The rows of r that each plain sum of squares uses.
SQUARES = {"least squares": slice(None), "one square": slice(1)}

SWITCHING: dict[str, Callable[..., Any]] = {
    "l1 moves": lambda move: cp.norm1(move) / 4,
    "l2 moves": lambda move: cp.norm(move) / 2,
    "squared moves": lambda move: cp.sum_squares(move),
}


class Shape(NamedTuple):
    """A set.

    Attributes:
        constraints: Its constraints on z, given a matrix M.
        spelling: Others for the same set, which the library gets. They may use auxiliary
            variables u, shaped like z.
        inside: Every entry of a point inside it.
        has_sum: The entries of z also add up to 1, and the point inside is the uniform one.
        sizes: The least and the greatest dimension.
    """

    constraints: Callable[..., list[Any]]
    spelling: Callable[..., list[Any]] | None = None
    inside: float = 0.0
    has_sum: bool = False
    is_bounded: bool = True
    sizes: tuple[int, int] = (2, 50)


SETS = {
    "ball": Shape(lambda z, M: [cp.norm(z) <= 1]),
    "box": Shape(lambda z, M: [z >= -1, z <= 0.5 + np.arange(z.size) % 5 / 4]),
    "simplex": Shape(lambda z, M: [z >= 0], has_sum=True),
    "capped simplex": Shape(lambda z, M: [z >= 0, z <= 0.75], has_sum=True),
    "l1 ball": Shape(lambda z, M: [cp.norm1(z) <= 1]),
    "ellipsoid": Shape(lambda z, M: [cp.quad_form(z, M.T @ M + np.eye(z.size)) <= 1]),
    "polytope": Shape(lambda z, M: [M @ z <= 0.5, cp.abs(z) <= 1]),
    "ball and box": Shape(lambda z, M: [cp.norm(z) <= 1, z <= 0.5]),
    "ball and plane": Shape(lambda z, M: [cp.norm(z) <= 1], has_sum=True),
    "spectral ball": Shape(
        lambda z, M: [cp.sigma_max(z.reshape((2, 2), order="C")) <= 1], sizes=(4, 4)
    ),
    "exponential cone": Shape(
        lambda z, M: [z[0] + cp.rel_entr(z[1] + 1, z[2] + 1.5) <= 0, cp.abs(z) <= 1],
        lambda z, M, u: [cp.ExpCone(z[0], z[1] + 1, z[2] + 1.5), cp.abs(z) <= 1],
        sizes=(3, 50),
    ),
    "power cone": Shape(
        lambda z, M: [2 * cp.abs(z[2]) <= cp.geo_mean(z[:2] + 0.5, [1, 3]), cp.abs(z) <= 1],
        lambda z, M, u: [cp.PowCone3D(z[0] + 0.5, z[1] + 0.5, 2 * z[2], 0.25), cp.abs(z) <= 1],
        sizes=(3, 50),
    ),
    "lifted l1 ball": Shape(
        lambda z, M: [cp.norm1(z) <= 1], lambda z, M, u: [z <= u, -u <= z, cp.sum(u) <= 1]
    ),
    "lifted rounded box": Shape(
        lambda z, M: [cp.norm(cp.pos(cp.abs(z) - 0.5)) <= 0.5],
        lambda z, M, u: [cp.norm(z - u) <= 0.5, cp.abs(u) <= 0.5],
    ),
    "lifted exponentials": Shape(
        lambda z, M: [cp.sum(cp.exp(z)) <= 1.25 * z.size, z >= -1],
        lambda z, M, u: [cp.ExpCone(z, np.ones(z.size), u), cp.sum(u) <= 1.25 * z.size, z >= -1],
    ),
    "whole space": Shape(lambda z, M: [], is_bounded=False),
    "plane": Shape(lambda z, M: [], has_sum=True, is_bounded=False),
    "orthant": Shape(lambda z, M: [z >= 0], inside=1.0, is_bounded=False),
    "half-spaces": Shape(lambda z, M: [M[:2] @ z <= 0.5], is_bounded=False),
    "hyperbola": Shape(
        lambda z, M: [cp.geo_mean(z[:2] + 1) >= 0.5],
        lambda z, M, u: [cp.inv_pos(z[0] + 1) <= 4 * (z[1] + 1)],
        is_bounded=False,
    ),
    "second-order cone": Shape(lambda z, M: [cp.norm(z[1:]) <= z[0] + 1], is_bounded=False),
}
