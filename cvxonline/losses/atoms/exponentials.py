"""Exponentials and logarithms."""

from functools import partial

import cvxpy as cp
import numpy as np
from cvxpy.atoms.atom import Atom

from cvxonline.core.primitives import Array, diagonal, largest, outer, total
from cvxonline.losses.affine import Affine
from cvxonline.losses.reader import Reader
from cvxonline.losses.rules import (
    HUGE,
    Elementwise,
    Monotone,
    Rowwise,
    Setting,
    interior,
    on_half_line,
    rule,
)


@rule(cp.exp)
class Exp(Elementwise):
    """exp(u)."""

    strict = steady = True
    turning = 0.0

    @staticmethod
    def value(u: Array) -> Array:
        return np.exp(u)

    slope = curvature = value


@rule(cp.log)
class Log(Elementwise):
    """log(u)."""

    convex = False
    strict = half_line = barrier = steady = True
    turning = 0.0

    @staticmethod
    def value(u: Array) -> Array:
        return np.maximum(np.log(u), -HUGE)

    @staticmethod
    def slope(u: Array) -> Array:
        return 1.0 / interior(u)

    @staticmethod
    def curvature(u: Array) -> Array:
        return -1.0 / interior(u) ** 2


@rule(cp.log1p)
def log1p(atom: Atom, read: Reader) -> Affine:
    """log(1 + u)."""
    read.require_nonnegative(atom.args[0] + 1)
    return read.node(Log, read(atom.args[0]).shifted(1.0))


@rule(cp.logistic)
class Logistic(Elementwise):
    """log(1 + exp(u))."""

    strict = steady = True
    slope_range = (0.0, 1.0)
    curvature_range = (0.0, 0.25)
    turning = 0.0

    @staticmethod
    def value(u: Array) -> Array:
        return np.maximum(u, 0.0) + np.log1p(np.exp(-np.abs(u)))

    @staticmethod
    def slope(u: Array) -> Array:
        # Where exp overflows, the quotient is the right limit.
        return 1.0 / (1.0 + np.exp(-u))

    @staticmethod
    def curvature(u: Array) -> Array:
        decay = np.exp(-np.abs(u))
        return decay / (1.0 + decay) ** 2


@rule(cp.xexp)
class XExp(Elementwise):
    """u exp(u) for u >= 0."""

    strict = half_line = True
    turning = 0.0

    @staticmethod
    def value(u: Array) -> Array:
        return on_half_line(u) * np.exp(u)

    @staticmethod
    def slope(u: Array) -> Array:
        return (1.0 + u) * np.exp(u)

    @staticmethod
    def curvature(u: Array) -> Array:
        return (2.0 + u) * np.exp(u)

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> cp.Expression:
        return cp.xexp(cp.pos(u))


def exp_shares(u: Array) -> Array:
    """Each row's exponentials, scaled to sum to 1."""
    weights = np.exp(u - largest(u))
    return weights / total(weights)


@rule(cp.log_sum_exp)
class LogSumExp(Rowwise):
    """log(sum(exp(u)))."""

    monotone, unit_slope = Monotone.INCREASING, True
    slope_range = (0.0, 1.0)
    curvature_range = (0.0, 0.5)

    @staticmethod
    def value(u: Array) -> Array:
        peak = largest(u)
        return peak + np.log(total(np.exp(u - peak)))

    slope = staticmethod(exp_shares)

    @staticmethod
    def curvature(u: Array) -> Array:
        weights = exp_shares(u)
        return diagonal(weights) - outer(weights, weights)

    @classmethod
    def rigidity(cls, u: Array, *settings: Setting) -> Array:
        return cls.curvature(np.zeros_like(u))

    declare = staticmethod(partial(cp.log_sum_exp, axis=1))
