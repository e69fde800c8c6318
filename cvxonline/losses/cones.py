"""Constraints as programs: each is the indicator of a cone, applied to an affine function.

An indicator is the support function of the polar cone, so it is a kinked rule whose slopes are
the constraint's multipliers.
"""

from collections.abc import Sequence
from functools import partial

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy import constraints as cones
from cvxpy.constraints.power import PowCone3DApprox

from cvxonline.core.errors import DataError, DeclarationError, EmptySetError
from cvxonline.core.primitives import Array
from cvxonline.declaration.compatibility import RSOC, fracify
from cvxonline.declaration.trees import excerpt
from cvxonline.losses.affine import Affine, Term, rows_along
from cvxonline.losses.atoms.entropies import RelativeEntropy
from cvxonline.losses.atoms.extremes import Abs, Kink
from cvxonline.losses.atoms.norms import GeometricMean, Norm2
from cvxonline.losses.atoms.spectral import Spectral
from cvxonline.losses.block import Block
from cvxonline.losses.coefficients import Coefficient
from cvxonline.losses.operators import Scale
from cvxonline.losses.program import Node, Program
from cvxonline.losses.reader import Reader
from cvxonline.losses.rules import Setting


class Indicator(Kink):
    """An elementwise constraint. Its value is 0: membership is tested apart."""

    @staticmethod
    def value(u: Array) -> Array:
        return np.zeros_like(u)

    slope = value


class NonPositive(Indicator):
    """u <= 0."""

    slope_range = (0.0, np.inf)

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> list[cp.Constraint]:
        return [u <= 0]


class Zero(Indicator):
    """u == 0."""

    slope_range = (-np.inf, np.inf)

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> list[cp.Constraint]:
        return [u == 0]


class NegativeSemidefinite(Spectral):
    """Every eigenvalue is at most 0."""

    inner, kinked = NonPositive, True

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> list[cp.Constraint]:
        # One constraint for all the rows compiles thirty times as fast as one for each.
        order = round(u.shape[1] ** 0.5)
        squares = u.reshape((u.shape[0], order, order), order="C")
        return [cones.PSD(-(squares + cp.swapaxes(squares, 1, 2)) / 2)]


CONES = (NonPositive, Zero, NegativeSemidefinite)


def read_constraints(read: Reader, constraints: Sequence[cp.Constraint]) -> Program:
    """The sum of the constraints' indicators, after those of their atoms' domains."""
    parts = [_lower(read, constraint) for constraint in constraints]
    # A minimiser on the edge of a domain needs a multiplier there, like one on any other edge.
    parts[:0] = [_lower(read, constraint) for constraint in list(read.domains)]
    sums = [part.row_sums(part.size) for part in parts if part is not None]
    return read.program_of(Affine.sum(sums) if sums else Affine(1))


def moving_domains(block: Block) -> Block | None:
    """The domains of a loss's atoms that move with the data, which no fixed set can hold."""
    minus, nodes = Coefficient.constant([-1.0]), []
    values = block.values | {minus: minus.value}
    for node in block.program.nodes:
        size, terms, offset = node.argument.size, node.argument.terms, node.argument.offset
        links = [link.coefficient for _, chain in terms for link in chain]
        has_edge = node.rule.half_line and not node.rule.barrier and not node.is_nested
        if has_edge and any(each is not None and each.varies for each in (*links, offset)):
            turned = Coefficient(size)
            values[turned] = -block.offset(node.argument)
            terms = tuple(Term(None, (*chain, Scale(minus, size))) for _, chain in terms)
            nodes.append(Node(NonPositive, Affine(size, terms, turned), (), 1, node.name))
    weights: dict[Node | None, Coefficient] = {
        n: Coefficient.constant(np.ones(n.size)) for n in nodes
    }
    program = Program(block.program.dimension, tuple(nodes), weights, Coefficient.constant(0.0))
    values = {each: values.get(each, each.value) for each in program.coefficients}
    return Block(program, values, block.count) if nodes else None


def sides(constraint: cp.Constraint) -> list[cp.Constraint]:
    """A limit on magnitudes as two linear ones, which solvers take far sooner than a kink."""
    if type(constraint) is cones.Inequality:
        size, limit = constraint.args
        is_each = type(size) is cp.abs or (type(size) is cp.norm_inf and not constraint.shape)
        if is_each and (inner := size.args[0]).is_affine() and limit.is_affine():
            return [inner <= limit, -inner <= limit]
    return [constraint]


def _lower(read: Reader, constraint: cp.Constraint) -> Affine | None:
    if not constraint.size:
        return None
    if isinstance(constraint, cones.Inequality):
        read.convex(constraint.expr)
    for argument in constraint.args:
        read(argument)
    if isinstance(constraint, cones.PSD):
        matrix = -read.symmetric_part(constraint.expr)
        return read.node(
            NegativeSemidefinite, _anchored(read, matrix), width=constraint.shape[-1] ** 2
        )
    if isinstance(constraint, cones.Equality | cones.Zero):
        return _finite_rows(read, Zero, read(constraint.expr), constraint)
    return _finite_rows(read, NonPositive, _excess(read, constraint), constraint)


def _excess(read: Reader, constraint: cp.Constraint) -> Affine:
    """A convex function that is at most 0 exactly where the constraint holds."""
    kind, args = type(constraint), constraint.args
    if kind in (cones.Inequality, cones.NonPos):
        return read(constraint.expr)
    if kind is cones.NonNeg:
        return -read(constraint.expr)
    if kind is cones.SOC and not args[1].size:
        return -read(args[0])
    if kind is cones.SOC:
        order = rows_along(args[1].shape, constraint.axis if args[1].ndim == 2 else None)
        return read.node(Norm2, read(args[1]).gathered(order), width=order.shape[1]) - read(args[0])
    if kind is RSOC:
        # |x|^2 <= 2 t u is |(sqrt(2) x, t - u)| <= t + u.
        first, second = read(args[0]), read(args[1])
        order = rows_along(args[2].shape, constraint.axis if first.size > 1 else None)
        order = np.column_stack([order, order.size + np.arange(first.size)])
        rows = Affine.stack([read(args[2]).times(np.sqrt(2.0)), first - second]).gathered(order)
        return read.node(Norm2, rows, width=order.shape[1]) - first - second
    if kind is cones.ExpCone:
        for argument in args[1:]:
            read.require_nonnegative(argument)
        pairs = Affine.side_by_side([read(args[1]), read(args[2])])
        return read(args[0]) + read.node(RelativeEntropy, pairs, width=2)
    if issubclass(kind, cones.PowCone3D):
        for argument in args[:2]:
            read.require_nonnegative(argument)
        alpha = read(constraint.alpha)
        bases = Affine.side_by_side([read(args[0]), read(args[1])])
        weights = Affine.side_by_side([alpha, (-alpha).shifted(1.0)])
        return read.node(Abs, read(args[2])) - _means(read, constraint, bases, weights, 2)
    if kind is cones.PowConeND:
        read.require_nonnegative(args[0])
        order = rows_along(args[0].shape, constraint.axis if args[0].ndim == 2 else None)
        bases, weights = (read(each).gathered(order) for each in (args[0], constraint.alpha))
        means = _means(read, constraint, bases, weights, order.shape[1])
        return read.node(Abs, read(args[1])) - means
    if kind is cp.FiniteSet:
        raise DeclarationError(f"A FiniteSet is not convex: {excerpt(constraint)}.")
    raise DeclarationError(
        f"{kind.__name__} constraints cannot be used. Write {excerpt(constraint)} with atoms, "
        "such as quad_over_lin or quantum_rel_entr, and <=."
    )


def _means(read: Reader, cone: cp.Constraint, bases: Affine, weights: Affine, width: int) -> Affine:
    """The geometric means that a power cone compares with."""
    checked = partial(_exponents, excerpt(cone), type(cone) is PowCone3DApprox)
    setting = weights.constant_part.shaped(weights.size // width, width).map(checked)
    return read.node(GeometricMean, bases, setting, width=width)


def _exponents(text: str, is_rounded: bool, weights: Array) -> Array:
    """Rows of exponents as CVXPY's solvers get them, once they pass its test of a cone's alpha."""
    sums = weights.sum(axis=-1, keepdims=True)
    is_valid = (weights > 0).all(axis=-1) & (np.abs(sums[..., 0] - 1) <= cones.PowConeND._TOL_)
    if not is_valid.all():
        raise DataError(
            f"The exponents of {text} must be positive and add up to 1, but its alpha makes them "
            f"{weights[~is_valid][0].tolist()}."
        )
    if is_rounded and weights.size:
        rounded = np.apply_along_axis(lambda row: np.array(fracify(row)[0], float), -1, weights)
        return _exponents(text, False, rounded)
    return weights / sums


def _finite_rows(
    read: Reader, cone: type[Indicator], rows: Affine, constraint: cp.Constraint
) -> Affine | None:
    """The cone on the rows that say something: x <= inf does not."""
    offset = rows.constant_part
    if offset.varies:
        # Data is finite, so an infinite entry comes from a side that has none.
        is_plain = isinstance(constraint, cones.Inequality | cones.Equality)
        sides = [read.broadcast(each, constraint.shape) for each in constraint.args if is_plain]
        steady = [s for s in (*sides[:1], *(-s for s in sides[1:])) if not s.constant_part.varies]
        offset = (steady or [Affine(rows.size)])[0].constant_part
    if (np.abs(offset.value) if cone is Zero else offset.value).max() == np.inf:
        raise EmptySetError(f"No point satisfies {excerpt(constraint)}.")
    if not (kept := np.flatnonzero(np.isfinite(offset.value))).size:
        return None
    return read.node(cone, _anchored(read, rows.gathered(kept)))


def _anchored(read: Reader, rows: Affine) -> Affine:
    """A constraint on data alone still has to be checked, so it takes a zero term."""
    nothing = Affine(rows.size, (Term(None, (sp.csr_array((rows.size, read.dimension)),)),))
    return rows if rows.terms else rows + nothing
