"""Maxima and other piecewise linear atoms: each is the support function of a polytope."""

from functools import partial

import cvxpy as cp
import numpy as np
from cvxpy.atoms.atom import Atom
from scipy.optimize import isotonic_regression

from cvxonline.core.primitives import (
    Array,
    Numbers,
    by_rank,
    descending,
    diagonal,
    largest,
    mark_largest,
    outer,
    total,
)
from cvxonline.core.projections import onto_simplex
from cvxonline.losses.affine import Affine, rows_along
from cvxonline.losses.coefficients import Coefficient
from cvxonline.losses.reader import Reader
from cvxonline.losses.rules import Elementwise, Monotone, Rowwise, Setting, rule


class Kink(Elementwise):
    """The largest product of u with a slope in `slope_range`."""

    kinked = True
    turning = 0.0

    @staticmethod
    def curvature(u: Array) -> Array:
        return np.zeros_like(u)

    @classmethod
    def nearest_slope(cls, s: Array) -> Array:
        return np.clip(s, *cls.slope_range)

    @classmethod
    def slope_change(cls, s: Array) -> Array:
        return 1.0 * ((cls.slope_range[0] < s) & (s < cls.slope_range[1]))


@rule(cp.abs)
class Abs(Kink):
    """|u|."""

    slope_range = (-1.0, 1.0)

    @staticmethod
    def value(u: Array) -> Array:
        return np.abs(u)

    @staticmethod
    def slope(u: Array) -> Array:
        return np.sign(u)


class Pos(Kink):
    """max(u, 0)."""

    atom = staticmethod(cp.pos)
    slope_range = (0.0, 1.0)

    @staticmethod
    def value(u: Array) -> Array:
        return np.maximum(u, 0.0)

    @staticmethod
    def slope(u: Array) -> Array:
        return 1.0 * (u > 0.0)


class Polyhedral(Rowwise):
    """A piecewise linear function of each row."""

    kinked = True

    @staticmethod
    def curvature(u: Array, weights: Array | None = None) -> Array:
        return diagonal(np.zeros_like(u))


@rule(cp.max)
class Max(Polyhedral):
    """The largest entry."""

    monotone, unit_slope = Monotone.INCREASING, True
    slope_range = (0.0, 1.0)
    value, slope = staticmethod(largest), staticmethod(mark_largest)

    @classmethod
    def lower(cls, atom: Atom, read: Reader) -> Affine:
        if type(argument := atom.args[0]) is cp.abs:
            # As one kink it has quicker proofs than as one inside another.
            return read(cp.norm_inf(argument.args[0], atom.axis, atom.keepdims))
        return super().lower(atom, read)

    @staticmethod
    def nearest_slope(s: Array) -> Array:
        return onto_simplex(s, 1.0)

    @staticmethod
    def slope_change(s: Array) -> Array:
        active = 1.0 * (onto_simplex(s, 1.0) > 0.0)
        return diagonal(active) - outer(active / total(active), active)

    declare = staticmethod(partial(cp.max, axis=1))


@rule(cp.min)
def smallest(atom: Atom, read: Reader) -> Affine:
    """The smallest entry."""
    rows, width = read.along_axis(atom)
    return -read.node(Max, -rows, width=width)


@rule(cp.maximum, cp.minimum)
def entrywise_extreme(atom: Atom, read: Reader) -> Affine:
    """The largest, or smallest, of several arguments entry by entry."""
    sign = 1.0 if type(atom) is cp.maximum else -1.0
    others = [a for a in atom.args if read.has_variables(a) or not _is_zero(read.coefficient(a))]
    if len(others) == 1 < len(atom.args):
        return read.node(Pos, read.broadcast(others[0], atom.shape).times(sign)).times(sign)
    return read.node(Max, read.side_by_side(atom).times(sign), width=len(atom.args)).times(sign)


def _is_zero(coefficient: Coefficient) -> bool:
    return coefficient.is_uniformly(0.0)


@rule(cp.cummax)
def running_maximum(atom: Atom, read: Reader) -> Affine:
    """The largest entry so far along an axis."""
    order = rows_along(atom.args[0].shape, atom.axis)
    steps = np.arange(order.shape[1])
    # Each prefix is padded with its own last entry, so that all rows have one width.
    prefixes = read(atom.args[0]).gathered(order[:, np.minimum.outer(steps, steps)])
    return read.node(Max, prefixes, width=len(steps)).gathered(np.argsort(order.ravel()))


@rule(cp.dotsort)
class DotSort(Polyhedral):
    """The sorted entries times sorted weights."""

    @classmethod
    def lower(cls, atom: Atom, read: Reader) -> Affine:
        width = atom.args[0].size
        weights = read.coefficient(atom.args[1]).map(partial(_padded_row, width), size=width)
        return read.node(cls, read(atom.args[0]), weights, width=width)

    @staticmethod
    def value(u: Array, weights: Array) -> Array:
        return total(descending(u) * weights)

    slope = staticmethod(by_rank)

    @classmethod
    def slope_length(cls, width: int, *settings: Setting) -> Numbers:
        return np.linalg.norm(settings[0], axis=-1)

    @staticmethod
    def nearest_slope(s: Array, weights: Array) -> Array:
        return s - _pools(s, weights)[0]

    @staticmethod
    def slope_change(s: Array, weights: Array) -> Array:
        pool = _pools(s, weights)[1]
        together = pool[..., :, None] == pool[..., None, :]
        return np.eye(s.shape[-1]) - together / total(together)

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> list[cp.Expression]:
        rows = np.asarray(settings[0])
        # CVXPY pads with zeros again, and needs a variable for each weight that it is given.
        kept = [weights[weights != 0] if weights.any() else weights[:1] for weights in rows]
        return [cp.dotsort(row, weights) for row, weights in zip(u, kept, strict=True)]


@rule(cp.sum_largest)
class SumLargest(DotSort):
    """The sum of the k largest entries; k may be fractional."""

    monotone = Monotone.INCREASING
    slope_range = (0.0, 1.0)

    @classmethod
    def lower(cls, atom: Atom, read: Reader) -> Affine:
        rows, width = read.along_axis(atom)
        return read.node(cls, rows, leading_weights(atom.k, width), width=width)

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> cp.Expression:
        return cp.sum_largest(u, np.asarray(settings[0])[0].sum(), axis=1)


def leading_weights(k: float, width: int) -> Coefficient:
    """The row of weights that adds up the k largest of `width` entries."""
    return Coefficient.constant(np.clip(float(k) - np.arange(width), 0.0, 1.0)[None])


def _padded_row(width: int, weights: Array) -> Array:
    padding = np.zeros((*weights.shape[:-1], width - weights.shape[-1]))
    return descending(np.concatenate([weights, padding], axis=-1))[..., None, :]


def _pools(s: Array, weights: Array) -> tuple[Array, Array]:
    """The normal from the weights' permutahedron to s, and which pool each entry falls in."""
    excess = descending(s) - weights
    fitted, pools = np.empty(excess.shape), np.empty(excess.shape)
    for row in np.ndindex(excess.shape[:-1]):
        fit = isotonic_regression(excess[row], increasing=False)
        fitted[row] = fit.x
        pools[row] = np.repeat(fit.blocks[:-1], np.diff(fit.blocks))
    return by_rank(s, fitted), by_rank(s, pools)
