"""What a rule for an atom must provide, and the table of rules.

A rule is a class of static functions in plain NumPy. Each takes the argument, then the atom's
settings (an exponent, a threshold), and broadcasts over leading axes.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar

import cvxpy as cp
import numpy as np
from cvxpy.atoms.atom import Atom

from cvxonline.core.primitives import (
    EPSILON,
    Array,
    Numbers,
    apply_blocks,
    as_blocks,
    join,
    largest,
    scale_rows,
    split,
)
from cvxonline.losses.operators import Jacobian, dense, scale_jacobian
from cvxonline.losses.tracing import call

if TYPE_CHECKING:
    from cvxonline.losses.affine import Affine
    from cvxonline.losses.reader import Reader

Registered = TypeVar("Registered")
# An exponent, a threshold or a matrix that an atom has besides its argument.
Setting = Array | float
# An atom of each row in CVXPY, as a vector or a list; for a cone, its constraints.
Declared: TypeAlias = cp.Expression | list[cp.Expression] | list[cp.Constraint]

# Keyed by exact type: CVXPY's log1p is a subclass of log, and multiply of matmul.
RULES: dict[type, Any] = {}
REFUSALS: dict[type, str] = {}

# Where an atom is infinite its value is +-HUGE, so that a weight of zero still cancels it.
HUGE = 1e200
# A slope that is infinite at the edge of a domain is taken this far inside.
TINY = 1e-60
# How far outside a closed domain rounding may leave an argument.
EDGE_SLACK = 1e-11
# Beside an offset, the slack is at least its rounding. If the edge moves with the data, no set
# keeps a solver from using the slack up, so it is at most EDGE_SLACK of the offset.
_LEAST_SLACK = 16 * EPSILON
# An entry this small, and this small beside the largest, is rounding. A tangent there would be
# needlessly steep.
_NEAR_EDGE = 1e-14


def rule(*atoms: type) -> Callable[[Registered], Registered]:
    """Register an `Elementwise` or `Rowwise` class as the rule for some atom classes.

    A function `(atom, reader) -> Affine` also serves, for an atom that reduces to others.
    """

    def register(entry: Registered) -> Registered:
        RULES.update(dict.fromkeys(atoms, entry))
        if isinstance(entry, type) and "atom" not in vars(entry):
            entry.atom = atoms[0]  # type: ignore[attr-defined]
        return entry

    return register


def interior(u: Array) -> Array:
    """The argument, moved just inside the half-line u >= 0."""
    return np.maximum(u, TINY)


def on_half_line(u: Array) -> Array:
    """The argument where it is in the half-line up to rounding, and NaN elsewhere."""
    return np.where(u < -EDGE_SLACK, np.nan, np.maximum(u, 0.0))


def beside_offset(u: Array, offset: Array, moves: bool) -> Array:
    """The argument, with what is below 0 scaled so that `EDGE_SLACK` is in its offset's units."""
    size = np.abs(offset)
    most = np.where((size > 0.0) & moves, np.minimum(size, 1.0), 1.0) * EDGE_SLACK
    return np.where(u < 0.0, u * (EDGE_SLACK / np.maximum(most, _LEAST_SLACK * size)), u)


class Monotone(StrEnum):
    """What a rowwise rule increases with: every entry, or every entry's size."""

    INCREASING = auto()
    MAGNITUDE = auto()


class Rule:
    """What elementwise and rowwise rules share.

    Attributes:
        convex: True for a convex atom, False for a concave one.
        quadratic: The curvature does not depend on the argument.
        strict: Strictly convex (or concave) along every direction, everywhere.
        kinked: The atom is the support function of a set of slopes; `nearest_slope` projects on
            that set and `slope_change` is the derivative of that projection.
        homogeneous: Scaling the argument scales the value by as much, as it does for a kink.
        half_line: Every entry of the argument must be non-negative.
        slope_range: Bounds on every entry of the slope.
        curvature_range: Bounds on the size of the curvature.
        barrier: The atom's negative is self-concordant.
        plain_slope: `slope` only adds and multiplies, so generated code can hold it inline.
        on_data: The rule also evaluates the atom where its arguments hold no variable.
    """

    atom: ClassVar[Callable[..., cp.Expression]]
    convex: ClassVar[bool] = True
    quadratic: ClassVar[bool] = False
    strict: ClassVar[bool] = False
    kinked: ClassVar[bool] = False
    homogeneous: ClassVar[bool] = False
    half_line: ClassVar[bool] = False
    barrier: ClassVar[bool] = False
    plain_slope: ClassVar[bool] = False
    on_data: ClassVar[bool] = False
    monotone: ClassVar[Monotone | None] = None
    turning: ClassVar[float | None] = None
    slope_range: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    curvature_range: ClassVar[tuple[float, float]] = (0.0, np.inf)

    value: Callable[..., Array]
    slope: Callable[..., Array]
    curvature: Callable[..., Array]
    nearest_slope: Callable[..., Array]
    slope_change: Any = None

    @classmethod
    def inside(cls, u: Array, *settings: Setting) -> Array:
        """A point near `u` at which `value` and `slope` are exact."""
        if not cls.half_line:
            return u
        # A barrier keeps minimisers from its edge, so there a small entry is as real as any.
        edge = 0.0 if cls.barrier else _NEAR_EDGE * np.minimum(largest(u), 1.0)
        return interior(np.maximum(u, edge))

    @classmethod
    def slope_length(cls, width: int, *settings: Setting) -> Numbers:
        """A bound on the length of a row's slope, where `slope_range` gives none as good."""
        return np.inf

    @classmethod
    def is_restricted(cls) -> bool:
        """Whether the atom's domain is less than the whole space."""
        return cls.half_line or cls.homogeneous

    @classmethod
    def degree(cls, *settings: Setting) -> float | None:
        """The p with value(c u) = c^p value(u) for c > 0, if any. A logarithm gives 0."""
        if cls.barrier:
            return 0.0
        return 2.0 if cls.quadratic else 1.0 if cls.kinked or cls.homogeneous else None

    @classmethod
    def rigidity(cls, u: Array, *settings: Setting) -> Array:
        """A curvature whose null space holds every direction along which the atom is affine."""
        return cls.curvature(u, *settings)

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> Declared:
        """The atom in CVXPY, for the general route."""
        return cls.atom(u, *settings)


class Elementwise(Rule):
    """A function applied entry by entry: give `value`, `slope` and `curvature`.

    Attributes:
        turning: A point on each side of which the value and the curvature are monotone. With it,
            constants come from the argument's range on the set, not only from `curvature_range`.
        steady: slope^2 / curvature is largest at an end of any range, for exp-concavity.
    """

    steady: ClassVar[bool] = False

    @classmethod
    def rigidity(cls, u: Array, *settings: Setting) -> Array:
        return np.ones_like(u) if cls.strict else cls.curvature(u, *settings)

    @classmethod
    def lower(cls, atom: Atom, read: Reader) -> Affine:
        """The atom as a node."""
        if cls.half_line:
            read.require_nonnegative(atom.args[0])
        return read.node(cls, read(atom.args[0]))

    @staticmethod
    def arrange(u: Array, width: int) -> Array:
        return u

    @staticmethod
    def flatten(rows: Array) -> Array:
        return rows

    @staticmethod
    def pair(slopes: Array, u: Array) -> Array:
        return slopes * u

    @staticmethod
    def weigh(weights: Array, slopes: Array) -> Array:
        return weights * slopes

    @staticmethod
    def push(slopes: Array, jacobian: Jacobian) -> Jacobian:
        return scale_jacobian(slopes, jacobian)

    bend = push
    weigh_curvature = weigh


class Rowwise(Rule):
    """A function of each row of a matrix u, shaped (..., rows, width).

    Give `value` (..., rows, 1), `slope` (like u) and `curvature` (..., rows, width, width).

    Attributes:
        monotone: What the value increases with, if anything.
        unit_slope: No slope is longer than 1.
    """

    unit_slope: ClassVar[bool] = False

    @classmethod
    def slope_length(cls, width: int, *settings: Setting) -> Numbers:
        return 1.0 if cls.unit_slope else np.inf

    @classmethod
    def lower(cls, atom: Atom, read: Reader) -> Affine:
        """The atom as a node, along its `axis` if it has one."""
        if cls.half_line:
            read.require_nonnegative(atom.args[0])
        rows, width = read.along_axis(atom)
        return read.node(cls, rows, width=width)

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> Declared:
        """The atom of each row of `u` in CVXPY, as a vector or a list."""
        return [cls.atom(row, *settings) for row in u]

    @classmethod
    def curvature_between(
        cls, lower: Array, upper: Array, *settings: Setting
    ) -> tuple[Numbers, Numbers]:
        """Bounds on each row's curvature while its entries stay between two ends."""
        return cls.curvature_range

    @staticmethod
    def arrange(u: Array, width: int) -> Array:
        return call(split, u, width)

    @staticmethod
    def flatten(rows: Array) -> Array:
        return call(join, rows)

    @staticmethod
    def pair(slopes: Array, u: Array) -> Array:
        return np.vecdot(slopes, u)[..., None]

    @staticmethod
    def weigh(weights: Array, slopes: Array) -> Array:
        return call(scale_rows, weights, slopes)

    @staticmethod
    def weigh_curvature(weights: Array, blocks: Array) -> Array:
        return call(scale_rows, call(split, weights, 1), blocks)

    @staticmethod
    def push(slopes: Array, jacobian: Jacobian) -> Jacobian:
        return call(apply_blocks, call(as_blocks, slopes), dense(jacobian))

    @staticmethod
    def bend(blocks: Array, jacobian: Jacobian) -> Jacobian:
        return call(apply_blocks, blocks, dense(jacobian))
