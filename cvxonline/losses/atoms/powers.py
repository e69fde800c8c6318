"""Powers, and the Huber function."""

from functools import partial

import cvxpy as cp
import numpy as np
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.elementwise.power import Power, PowerApprox

from cvxonline.core.primitives import Array, outer
from cvxonline.declaration.compatibility import HuberAtom, HuberPerspectiveAtom
from cvxonline.losses.affine import Affine
from cvxonline.losses.atoms.entropies import FIRST, SECOND
from cvxonline.losses.atoms.extremes import Abs, Pos
from cvxonline.losses.atoms.norms import Norm2, unrounded
from cvxonline.losses.reader import Reader
from cvxonline.losses.rules import HUGE, Elementwise, Rowwise, Setting, interior, on_half_line, rule


class Square(Elementwise):
    """u^2."""

    atom = staticmethod(cp.square)
    quadratic = strict = steady = plain_slope = True
    curvature_range = (2.0, 2.0)
    turning = 0.0

    @staticmethod
    def value(u: Array) -> Array:
        return u * u

    @staticmethod
    def slope(u: Array) -> Array:
        return 2.0 * u

    @staticmethod
    def curvature(u: Array) -> Array:
        twos = np.empty_like(u)  # in a third of the time of `np.full_like`
        twos.fill(2.0)
        return twos


class PowerLaw(Elementwise):
    """A power of the argument, whose one setting is the exponent."""

    turning = 0.0

    @classmethod
    def degree(cls, *settings: Setting) -> float | None:
        return float(settings[0])


class AbsPower(PowerLaw):
    """|u|^p for p > 1."""

    strict = steady = True

    @staticmethod
    def value(u: Array, p: float) -> Array:
        return np.abs(u) ** p

    @staticmethod
    def slope(u: Array, p: float) -> Array:
        return p * np.sign(u) * np.abs(u) ** (p - 1.0)

    @staticmethod
    def curvature(u: Array, p: float) -> Array:
        return p * (p - 1.0) * interior(np.abs(u)) ** (p - 2.0)

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> cp.Expression:
        return unrounded(cp.power, cp.abs(u), *settings)


class PosPower(PowerLaw):
    """max(u, 0)^p for p > 1."""

    @staticmethod
    def value(u: Array, p: float) -> Array:
        return np.maximum(u, 0.0) ** p

    @staticmethod
    def slope(u: Array, p: float) -> Array:
        return p * np.maximum(u, 0.0) ** (p - 1.0)

    @staticmethod
    def curvature(u: Array, p: float) -> Array:
        return p * (p - 1.0) * (u > 0.0) * interior(u) ** (p - 2.0)

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> cp.Expression:
        return unrounded(cp.power, cp.pos(u), *settings)


class HalfLinePower(PowerLaw):
    """u^p on u >= 0, for p > 1 or p < 0."""

    atom = staticmethod(partial(unrounded, cp.power))
    strict = half_line = steady = True

    @staticmethod
    def value(u: Array, p: float) -> Array:
        return np.minimum(on_half_line(u) ** p, HUGE)

    @staticmethod
    def slope(u: Array, p: float) -> Array:
        return np.maximum(p * interior(u) ** (p - 1.0), -HUGE)

    @staticmethod
    def curvature(u: Array, p: float) -> Array:
        return np.minimum(p * (p - 1.0) * interior(u) ** (p - 2.0), HUGE)


class Root(HalfLinePower):
    """u^p on u >= 0, for 0 < p < 1."""

    convex = False


@rule(Power, PowerApprox)
def power(atom: Atom, read: Reader) -> Affine:
    """u^p, with the exponent and the domain that CVXPY's solvers use."""
    argument, p = atom.args[0], float(atom.p_used)
    base = read(argument)
    if p in (0, 1):
        return base if p else base.times(0.0).shifted(1.0)
    # Rounded exponents take negative bases only at 2, 4, 8, ...; exact ones at any even number.
    even = p > 1 and p % 2 == 0 and (type(atom) is Power or int(p).bit_count() == 1)
    if p > 1 and not (argument.is_concave() or argument.is_nonneg()):
        return read.node(PosPower, base, p)
    if even or (p > 1 and argument.is_nonneg()):
        return magnitude_power(read, base, p)
    read.require_nonnegative(argument)
    return read.node(Root if 0 < p < 1 else HalfLinePower, base, p)


def magnitude_power(read: Reader, base: Affine, p: float) -> Affine:
    """|base|^p. A kink that the power smooths away is removed, so that it counts as smooth."""
    inner = base.bare_node or (-base).bare_node
    if inner is not None and inner.rule is Pos:
        return read.node(PosPower, inner.argument, p)
    if inner is not None and inner.rule is Abs:
        return magnitude_power(read, inner.argument, p)
    if inner is not None and inner.rule is Norm2 and p >= 2:
        squares = read.node(Square, inner.argument).row_sums(inner.width)
        return squares if p == 2 else magnitude_power(read, squares, p / 2)
    return read.node(Square, base) if p == 2 else read.node(AbsPower, base, p)


@rule(HuberAtom)
class Huber(Elementwise):
    """u^2 up to |u| = M, then 2 M |u| - M^2."""

    on_data = True
    curvature_range = (0.0, 2.0)
    turning = 0.0

    @classmethod
    def lower(cls, atom: Atom, read: Reader) -> Affine:
        base = read(atom.args[0])
        if (inner := base.bare_node) is not None and inner.rule is Abs:
            base = inner.argument
        return read.node(cls, base, read.coefficient(atom.M))

    @staticmethod
    def value(u: Array, threshold: Array) -> Array:
        capped = np.minimum(np.abs(u), threshold)
        return capped * (2.0 * np.abs(u) - capped)

    @staticmethod
    def slope(u: Array, threshold: Array) -> Array:
        return 2.0 * np.minimum(np.maximum(u, -threshold), threshold)

    @staticmethod
    def curvature(u: Array, threshold: Array) -> Array:
        return 2.0 * (np.abs(u) < threshold)

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> cp.Expression:
        # CVXPY takes one threshold for all entries, and a block of rounds has many.
        (threshold,) = settings
        return cp.multiply(threshold**2, cp.huber(u / np.where(threshold > 0, threshold, 1.0)))


@rule(HuberPerspectiveAtom)
class HuberPerspective(Rowwise):
    """t huber(u / t) for t > 0."""

    on_data = homogeneous = True

    @classmethod
    def lower(cls, atom: Atom, read: Reader) -> Affine:
        u, t = (read.broadcast(argument, atom.shape) for argument in atom.args)
        threshold = read.coefficient(atom.M)
        if not t.terms:
            scaled = t.constant_part.map(np.multiply, threshold)
            return read.node(Huber, u, scaled).times(t.constant_part.map(np.reciprocal))
        read.require_nonnegative(atom.args[1])
        pairs = Affine.side_by_side([u.times(threshold.map(np.reciprocal)), t])
        return read.node(cls, pairs, width=2).times(threshold.map(np.square))

    @staticmethod
    def value(pair: Array) -> Array:
        size, t = np.abs(pair[..., :1]), on_half_line(pair[..., 1:])
        ratio = np.minimum(size / interior(t), 1.0)
        return ratio * (2.0 * size - ratio * t)

    @staticmethod
    def slope(pair: Array) -> Array:
        ratio = np.minimum(np.maximum(pair[..., :1] / interior(pair[..., 1:]), -1.0), 1.0)
        return 2.0 * ratio * FIRST - ratio * ratio * SECOND

    @staticmethod
    def curvature(pair: Array) -> Array:
        u, t = pair[..., :1], interior(pair[..., 1:])
        direction = (np.abs(u) < t) * (FIRST - u / t * SECOND)
        return outer(2.0 * direction / t, direction)

    @classmethod
    def inside(cls, u: Array, *settings: Setting) -> Array:
        return np.where(SECOND > 0, interior(u), u)

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> list[cp.Expression]:
        return [cp.huber(row[0], t=row[1]) for row in u]
