"""Reading a CVXPY tree once, atom by atom, into a program."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.atoms.affine.transpose import transpose
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import Wrap, nsd_wrap, psd_wrap
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.elementwise.elementwise import Elementwise as ElementwiseAtom
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.expressions.leaf import Leaf

from cvxonline.core.arrays import DenseOrSparse
from cvxonline.core.errors import DataError, DeclarationError
from cvxonline.core.graph import postorder
from cvxonline.core.primitives import Array
from cvxonline.core.sparse import Sparse
from cvxonline.declaration.attributes import asymmetric_entries
from cvxonline.declaration.checks import assumed_signs
from cvxonline.declaration.layout import Layout
from cvxonline.declaration.model import Symmetry
from cvxonline.declaration.sequences import constant_value
from cvxonline.declaration.trees import (
    children,
    excerpt,
    nodes,
    numeric,
    substituted,
    symmetric_arguments,
)
from cvxonline.losses.affine import Affine, Term, places, rows_along
from cvxonline.losses.coefficients import Coefficient, flat_rounds
from cvxonline.losses.merging import merged
from cvxonline.losses.operators import ConstantMatrix
from cvxonline.losses.program import Node, Program
from cvxonline.losses.rules import REFUSALS, RULES, Elementwise, Rowwise

_CONSTANT, _PER_ROUND, _VARIABLE = range(3)
_KEEP_SPARSE = (transpose, NegExpression, MulExpression, Wrap)
_INFINITE_AT_EDGE = (cp.log, cp.log1p, cp.log_det)


class Implied(NamedTuple):
    """An atom's domain, and whether the atom itself keeps a Newton step inside it."""

    constraint: cp.Constraint
    is_guarded: bool


class OwnAtom(Atom):
    """A convex scalar atom that the library puts into an expression, and that reads itself."""

    def shape_from_args(self) -> tuple[int, ...]:
        return ()

    def sign_from_args(self) -> tuple[bool, bool]:
        return False, False

    def is_atom_convex(self) -> bool:
        return True

    def is_atom_concave(self) -> bool:
        return False

    def is_incr(self, idx: int) -> bool:
        return False

    is_decr = is_incr

    def _grad(self, values: object) -> NoReturn:
        raise NotImplementedError

    def lower(self, read: "Reader") -> Affine:
        """Its entries."""
        raise NotImplementedError


class Reader:
    """Turns expressions into `Affine` functions of nodes. Rules call it on their arguments.

    Args:
        layout: The variables.
        data: The rounds' values of each leaf that changes, by `id()`.
        fixed: Values that take the place of a parameter's own, by `id()`.
        symmetry: The symmetry that the feasible set has, to which matrices are then held.

    Attributes:
        domains: The atoms' domains, as constraints.
        implied: Those of them that are the same in every round.
        is_stated: Whether the convexity of something that was read rests on the user's word.
    """

    def __init__(
        self,
        layout: Layout,
        data: Mapping[int, Any],
        fixed: Mapping[int, Any],
        symmetry: Symmetry | None = None,
    ) -> None:
        self._layout, self._data, self._fixed, self._symmetry = layout, data, fixed, symmetry
        self._asymmetric: set[int] = set()
        self._nonnegative: set[int] = set()
        # Each entry keeps its expression alive, so that no other can take its id.
        self._kinds: dict[int, tuple[int, cp.Expression]] = {}
        self._constants: dict[int, Any] = {}
        self._affines: dict[int, Affine] = {}
        self._arguments: dict[Node, Affine] = {}
        self._atom: Atom | None = None
        self.dimension = layout.dimension
        self.domains: list[cp.Constraint] = []
        self.implied: list[Implied] = []
        self.is_stated = False

    def program(self, expression: cp.Expression) -> Program:
        """The program of a scalar expression."""
        return self.program_of(self.convex(expression))

    def program_of(self, root: Affine) -> Program:
        """The program of a scalar that was read."""
        return Program.of(merged(root, self._arguments), self.dimension, self.is_stated)

    def convex(self, expression: cp.Expression) -> Affine:
        """A convex expression, which is undefined where its numbers would make it anything else."""
        self._nonnegative |= assumed_signs(expression)
        return self(expression)

    def __call__(self, expression: cp.Expression) -> Affine:
        """An expression's entries in C order."""
        if id(expression) not in self._kinds:
            for node in postorder([expression], _inputs):
                self._visit(node)
        if id(expression) not in self._affines:
            self._affines[id(expression)] = self._lower(expression)
        return self._affines[id(expression)]

    def has_variables(self, expression: cp.Expression) -> bool:
        """Whether an expression that was read depends on the decision."""
        return self._kinds[id(expression)][0] == _VARIABLE

    def constant(self, expression: cp.Expression) -> Any:
        """The value, dense or sparse, of an expression that never changes; else None."""
        return self._constants.get(id(expression))

    def coefficient(
        self, expression: cp.Expression, shape: tuple[int, ...] | None = None
    ) -> Coefficient:
        """A variable-free expression, flat, and broadcast to `shape` unless it is one number."""
        if shape is None or expression.size == 1:
            return self(expression).constant_part
        return self.broadcast(expression, shape).constant_part

    def sparse_rounds(
        self, expression: cp.Expression, shape: Sequence[int], flipped: bool
    ) -> Coefficient | None:
        """Sparse data as a coefficient of `Sparse` matrices; None for any other expression."""
        if type(expression) is transpose and expression.ndim == 2 and expression.axes is None:
            return self.sparse_rounds(expression.args[0], shape[::-1], not flipped)
        data: sp.csr_array = self._data.get(id(expression))
        if not sp.issparse(data):
            return None
        leaf = Coefficient(1 + 3 * data.nnz // max(data.shape[0], 1), key=id(expression))
        return leaf.map(
            partial(Sparse.of_rounds, height=shape[0], width=shape[1], transposed=flipped)
        )

    def broadcast(self, expression: cp.Expression, shape: tuple[int, ...]) -> Affine:
        """An expression broadcast to `shape`."""
        return self(expression).gathered(np.broadcast_to(places(expression.shape), shape))

    def along_axis(self, atom: Atom) -> tuple[Affine, int]:
        """A reduction's argument with a row for each output, and the rows' width."""
        argument = atom.args[0]
        order = rows_along(argument.shape, getattr(atom, "axis", None))
        return self(argument).gathered(order), order.shape[1]

    def side_by_side(self, atom: Atom) -> Affine:
        """An elementwise atom's arguments as the columns of a matrix."""
        return Affine.side_by_side([self.broadcast(each, atom.shape) for each in atom.args])

    def symmetric_part(self, expression: cp.Expression) -> Affine:
        """The mean of a square matrix and its transpose."""
        matrix = self(expression)
        return (matrix + matrix.gathered(places(expression.shape).mT)).times(0.5)

    def symmetric(self, expression: cp.Expression) -> Affine:
        """The same for an atom's argument. If the atom needs symmetry, each round must have it."""
        matrix, symmetry = self.symmetric_part(expression), self._symmetry
        if symmetry is None or id(expression) not in self._asymmetric - symmetry.moving:
            return matrix
        (placed,) = substituted([expression], symmetry.point)
        judge = partial(_zeros_if_symmetric, expression.shape, excerpt(expression))
        atom, zeros = self._atom, self.coefficient(placed).map(judge)
        self._atom = atom
        return matrix + Affine(matrix.size, (), zeros)

    def node(
        self,
        rule: type[Elementwise | Rowwise],
        argument: Affine,
        *settings: Coefficient | float,
        width: int = 1,
    ) -> Affine:
        """The output of `rule` applied to `argument`."""
        if argument.terms:
            node = Node(rule, argument.finished(), settings, width, _usual_name(self._atom))
            self._arguments[node] = argument
            return Affine(node.size, (Term(node),))
        size, own = argument.size // width, [s for s in settings if isinstance(s, Coefficient)]
        value = partial(_rule_value, rule, width, [s for s in settings if s not in own])
        return Affine(size, (), argument.constant_part.map(value, *own, size=size))

    def require_nonnegative(self, expression: cp.Expression) -> None:
        """Note that an atom's domain needs `expression >= 0`."""
        # A sign that follows from the variables' attributes is a constraint already.
        if expression.size and expression.is_concave() and not expression.is_nonneg():
            self.require(expression, expression >= 0)

    def require(self, expression: cp.Expression, constraint: cp.Constraint) -> None:
        """Note a constraint on `expression` that an atom's domain needs."""
        parts = nodes([expression])
        if any(isinstance(node, cp.Variable) for node in parts):
            self.domains.append(constraint)
            if not any(id(node) in self._data for node in parts):
                self.implied.append(Implied(constraint, type(self._atom) in _INFINITE_AT_EDGE))

    def _visit(self, node: cp.Expression) -> None:
        if id(node) in self._kinds:
            return
        if not node.size:
            self._kinds[id(node)] = _CONSTANT, node
            self._constants[id(node)] = np.zeros(node.shape)
            return
        if isinstance(node, Leaf):
            kind = _VARIABLE if isinstance(node, cp.Variable) else int(id(node) in self._data)
        else:
            kind = max((self._kinds[id(child)][0] for child in children(node)), default=_VARIABLE)
        if type(node) in REFUSALS and (kind == _VARIABLE or not hasattr(node, "numeric")):
            raise DeclarationError(f"{type(node).__name__} cannot be used: {REFUSALS[type(node)]}")
        self._kinds[id(node)] = kind, node
        self._asymmetric.update(map(id, symmetric_arguments(node)))
        if type(node) is QuadForm and self.has_variables(node.args[0]):
            self.is_stated |= any(type(each) in (psd_wrap, nsd_wrap) for each in nodes(node.args))
        if kind == _CONSTANT:
            self._constants[id(node)] = self._evaluate(node)
        elif not isinstance(node, Leaf) and (kind == _VARIABLE or type(node) is not transpose):
            self(node)

    def _evaluate(self, node: cp.Expression) -> ConstantMatrix:
        if isinstance(node, Leaf):
            value = self._fixed[id(node)] if id(node) in self._fixed else constant_value(node)
        else:
            inputs = [self._constants[id(argument)] for argument in children(node)]
            if not isinstance(node, _KEEP_SPARSE):
                inputs = [_dense(each) for each in inputs]
            with np.errstate(all="ignore"):
                value = _value(node, inputs)
            value = _if_nonnegative(value) if id(node) in self._nonnegative else value
        if sp.issparse(value) and node.ndim == 2:
            value = sp.csr_array(value, dtype=float, copy=True)
        else:
            value = np.array(_dense(value), dtype=float).reshape(node.shape)
        if np.isnan(value.data if sp.issparse(value) else value).any():
            raise DataError(f"The constant {excerpt(node)} has a missing or undefined value (NaN).")
        return value

    def _lower(self, node: cp.Expression) -> Affine:
        kind = self._kinds[id(node)][0]
        if kind == _CONSTANT:
            return Affine(node.size, (), Coefficient.constant(_dense(self.constant(node)).ravel()))
        if isinstance(node, cp.Variable):
            position = self._layout.position(node)
            if position is None:
                raise DeclarationError(f"The variable {node.name()} is not one of the problem's.")
            return Affine(node.size, (Term(None, (self._layout.embedding(position),)),))
        if isinstance(node, Leaf):
            return Affine(node.size, (), Coefficient(node.size, key=id(node)).map(flat_rounds))
        if isinstance(node, OwnAtom):
            return node.lower(self)
        entry = RULES.get(type(node))
        # The rules of affine atoms serve for data too; the others' domains do not apply to it.
        takes_data = getattr(entry, "on_data", entry and isinstance(node, AffAtom))
        if kind == _PER_ROUND and not takes_data:
            first, *rest = (self.coefficient(argument) for argument in children(node))
            values = first.map(_Numeric(node), *rest, size=node.size)
            is_signed = id(node) in self._nonnegative
            return Affine(node.size, (), values.map(_if_nonnegative) if is_signed else values)
        if entry is None:
            raise DeclarationError(
                f"There is no rule for the atom {type(node).__name__} in {excerpt(node)}. "
                "Register one with cvxonline.atoms.rule."
            )
        self._atom = node
        return getattr(entry, "lower", entry)(node, self)


class _Numeric:
    """CVXPY's own value of an atom of parameters, for many rounds; NaN where it has none."""

    def __init__(self, atom: Atom) -> None:
        self._atom, self._shapes = atom, [child.shape for child in children(atom)]
        is_plain = self._shapes == [atom.shape] * len(atom.args)
        self._takes_many = is_plain and isinstance(atom, ElementwiseAtom)

    def __call__(self, *flat: Array) -> Array:
        count = max(len(each) for each in flat if each.ndim == 2)
        inputs = [
            np.broadcast_to(each, (count, each.shape[-1])).reshape(count, *shape)
            for each, shape in zip(flat, self._shapes, strict=True)
        ]
        if self._takes_many:
            values = self._atom.numeric(inputs)
        else:
            values = [
                np.ravel(_dense(_value(self._atom, row))) for row in zip(*inputs, strict=True)
            ]
        return np.asarray(values, dtype=float).reshape(count, self._atom.size)


def _value(atom: Atom, inputs: Sequence[Any]) -> ConstantMatrix:
    try:
        return numeric(atom, inputs)
    except (ValueError, IndexError, ZeroDivisionError):  # a singular matrix, the largest of nothing
        return np.full(atom.shape, np.nan)


def _if_nonnegative(values: Array) -> Array:
    return np.where(values < 0, np.nan, values)


def _rule_value(
    rule: type[Elementwise | Rowwise], width: int, numbers: list[Any], u: Array, *arrays: Array
) -> Array:
    return rule.flatten(rule.value(rule.arrange(u, width), *numbers, *arrays))


def _zeros_if_symmetric(shape: tuple[int, ...], text: str, entries: Array) -> Array:
    if asymmetric_entries(entries.reshape(-1, *shape)).any():
        raise DataError(
            f"{text} must be symmetric where it stands, but is not on all of the feasible set. "
            "Make its numbers symmetric, and declare its variables with symmetric=True."
        )
    return np.zeros_like(entries)


def _inputs(node: cp.Expression) -> list[cp.Expression]:
    """An expression without entries is a constant, whatever it was made from."""
    return children(node) if node.size else []


def _usual_name(atom: Atom | None) -> str:
    """The function that a user would have called to get this atom."""
    if atom is None:
        return "constraint"
    name = type(atom).__name__.removesuffix("Approx").removesuffix("Atom")
    if name == "quad_over_lin" and atom.args[1].is_constant():
        return "sum_squares"
    if name == "Power":
        return {2: "square", 0.5: "sqrt", -1: "inv_pos"}.get(atom.p_used, "power")
    names = {"Pnorm": "norm", "Huber": "huber", "QuadForm": "quad_form", "GeoMean": "geo_mean"}
    return names.get(name, name)


def _dense(value: DenseOrSparse) -> Array:
    return value.toarray() if sp.issparse(value) else value
