"""Entropy and divergences."""

import cvxpy as cp
import numpy as np
from cvxpy.atoms.atom import Atom

from cvxonline.core.primitives import Array, outer
from cvxonline.losses.affine import Affine
from cvxonline.losses.atoms.exponentials import Log
from cvxonline.losses.reader import Reader
from cvxonline.losses.rules import HUGE, Elementwise, Rowwise, Setting, interior, on_half_line, rule

FIRST, SECOND = np.eye(2)


@rule(cp.entr)
class Entropy(Elementwise):
    """-u log(u)."""

    convex = False
    strict = half_line = True
    turning = float(np.exp(-1.0))

    @staticmethod
    def value(u: Array) -> Array:
        return -on_half_line(u) * np.log(interior(u))

    @staticmethod
    def slope(u: Array) -> Array:
        return -1.0 - np.log(interior(u))

    @staticmethod
    def curvature(u: Array) -> Array:
        return -1.0 / interior(u)


@rule(cp.rel_entr)
class RelativeEntropy(Rowwise):
    """u log(u / v)."""

    half_line = homogeneous = True

    @classmethod
    def lower(cls, atom: Atom, read: Reader) -> Affine:
        for argument in atom.args:
            read.require_nonnegative(argument)
        u, v = (read.broadcast(argument, atom.shape) for argument in atom.args)
        if u.terms and v.terms:
            return read.node(cls, read.side_by_side(atom), width=2)
        # With one side fixed it splits into elementwise atoms, whose constants are known.
        if u.terms:
            return -read.node(Entropy, u) - u.times(v.constant_part.map(np.log))
        return -read.node(Entropy, u) - read.node(Log, v).times(u.constant_part)

    @staticmethod
    def value(pair: Array) -> Array:
        u, v = on_half_line(pair[..., :1]), on_half_line(pair[..., 1:])
        finite = u * np.log(interior(u) / interior(v)) + 0.0 * v
        return np.where((v == 0.0) & (u > 0.0), HUGE, finite)

    @staticmethod
    def slope(pair: Array) -> Array:
        ratio = interior(pair[..., :1]) / interior(pair[..., 1:])
        return (1.0 + np.log(ratio)) * FIRST - ratio * SECOND

    @staticmethod
    def curvature(pair: Array) -> Array:
        u, v = interior(pair[..., :1]), interior(pair[..., 1:])
        direction = FIRST - u / v * SECOND
        return outer(direction / u, direction)

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> cp.Expression:
        return cp.rel_entr(u[:, 0], u[:, 1])


@rule(cp.kl_div)
def kl_divergence(atom: Atom, read: Reader) -> Affine:
    """u log(u / v) - u + v."""
    u, v = (read.broadcast(argument, atom.shape) for argument in atom.args)
    return RelativeEntropy.lower(atom, read) - u + v
