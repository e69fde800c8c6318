"""Reading a CVXPY tree once, atom by atom, into a program."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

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

from cvxonline.core.errors import DataError, DeclarationError
from cvxonline.core.primitives import Array
from cvxonline.core.sparse import Sparse
from cvxonline.declaration.layout import Layout
from cvxonline.declaration.sequences import constant_value
from cvxonline.declaration.trees import children, excerpt, nodes
from cvxonline.losses import atoms  # noqa: F401  (fills the table of rules)
from cvxonline.losses.affine import Affine, Term, places, rows_along
from cvxonline.losses.coefficients import Coefficient, flat_rounds
from cvxonline.losses.program import Node, Program
from cvxonline.losses.rules import REFUSALS, RULES

_CONSTANT, _PER_ROUND, _VARIABLE = range(3)
_KEEP_SPARSE = (transpose, NegExpression, MulExpression, Wrap)
_INFINITE_AT_EDGE = ("log", "log1p", "log_det")


class Implied(NamedTuple):
    """An atom's domain, and whether the atom itself keeps a Newton step inside it."""

    constraint: Any
    is_guarded: bool


class Reader:
    """Turns expressions into `Affine` functions of nodes. Rules call it on their arguments.

    Args:
        layout: The variables.
        data: The rounds' values of each leaf that changes, by `id()`.
        fixed: Values that take the place of a parameter's own, by `id()`.

    Attributes:
        implied: The atoms' domains, as constraints, where they are the same in every round.
        is_stated: Whether the convexity of something that was read rests on the user's word.
    """

    def __init__(self, layout: Layout, data: Mapping[int, Any], fixed: Mapping[int, Any]) -> None:
        self._layout, self._data, self._fixed = layout, data, fixed
        # Each entry keeps its expression alive, so that no other can take its id.
        self._kinds: dict[int, tuple[int, Any]] = {}
        self._constants: dict[int, Any] = {}
        self._affines: dict[int, Affine] = {}
        self._atom_name = "constraint"
        self.dimension = layout.dimension
        self.implied: list[Implied] = []
        self.is_stated = False

    def program(self, expression: Any) -> Program:
        """The program of a scalar expression."""
        return Program.of(self(expression), self.dimension, self.is_stated)

    def __call__(self, expression: Any) -> Affine:
        """An expression's entries in C order."""
        if id(expression) not in self._kinds:
            for node in nodes([expression]):
                self._visit(node)
        if id(expression) not in self._affines:
            self._affines[id(expression)] = self._lower(expression)
        return self._affines[id(expression)]

    def has_variables(self, expression: Any) -> bool:
        """Whether an expression that was read depends on the decision."""
        return self._kinds[id(expression)][0] == _VARIABLE

    def constant(self, expression: Any) -> Any:
        """The value, dense or sparse, of an expression that never changes; else None."""
        return self._constants.get(id(expression))

    def coefficient(self, expression: Any, shape: tuple[int, ...] | None = None) -> Coefficient:
        """A variable-free expression, flat, and broadcast to `shape` unless it is one number."""
        if shape is None or expression.size == 1:
            return self(expression).constant_part
        return self.broadcast(expression, shape).constant_part

    def sparse_rounds(self, expression: Any, shape: Sequence[int], flipped: bool) -> Any:
        """Sparse data as a coefficient of `Sparse` matrices; None for any other expression."""
        if type(expression) is transpose and expression.ndim == 2 and expression.axes is None:
            return self.sparse_rounds(expression.args[0], shape[::-1], not flipped)
        data: Any = self._data.get(id(expression))
        if not sp.issparse(data):
            return None
        leaf = Coefficient(1 + 3 * data.nnz // max(data.shape[0], 1), key=id(expression))
        return leaf.map(
            partial(Sparse.of_rounds, height=shape[0], width=shape[1], transposed=flipped)
        )

    def broadcast(self, expression: Any, shape: tuple[int, ...]) -> Affine:
        """An expression broadcast to `shape`."""
        return self(expression).gathered(np.broadcast_to(places(expression.shape), shape))

    def along_axis(self, atom: Any) -> tuple[Affine, int]:
        """A reduction's argument with a row for each output, and the rows' width."""
        argument = atom.args[0]
        order = rows_along(argument.shape, getattr(atom, "axis", None))
        return self(argument).gathered(order), order.shape[1]

    def side_by_side(self, atom: Any) -> Affine:
        """An elementwise atom's arguments as the columns of a matrix."""
        return Affine.side_by_side([self.broadcast(each, atom.shape) for each in atom.args])

    def symmetric(self, expression: Any) -> Affine:
        """A square matrix that must be symmetric whatever the decision is."""
        matrix = self(expression)
        mirrored = matrix.gathered(places(expression.shape).swapaxes(-1, -2))
        sizes = [_largest_constant_link(each) for each in (matrix - mirrored, matrix)]
        if sizes[0] > 1e-9 * sizes[1]:
            raise DeclarationError(
                f"{excerpt(expression)} must be symmetric where it stands, but is not for every "
                "value of its variables. Declare the matrix variable with symmetric=True."
            )
        return (matrix + mirrored).times(0.5)

    def node(self, rule: Any, argument: Affine, *settings: Any, width: int = 1) -> Affine:
        """The output of `rule` applied to `argument`."""
        if not argument.terms:
            return Affine(argument.size, (), argument.constant_part.map(rule.value, *settings))
        node = Node(rule, argument.finished(), settings, width, self._atom_name)
        return Affine(node.size, (Term(node),))

    def require_nonnegative(self, expression: Any) -> None:
        """Note that an atom's domain needs `expression >= 0`."""
        # A sign that follows from the variables' attributes is a constraint already.
        if expression.is_concave() and not expression.is_nonneg():
            self.require(expression, expression >= 0)

    def require(self, expression: Any, constraint: Any) -> None:
        """Note a constraint on `expression` that an atom's domain needs."""
        parts = nodes([expression])
        per_round = any(id(node) in self._data for node in parts)
        if not per_round and any(isinstance(node, cp.Variable) for node in parts):
            self.implied.append(Implied(constraint, self._atom_name in _INFINITE_AT_EDGE))

    def _visit(self, node: Any) -> None:
        if id(node) in self._kinds:
            return
        if isinstance(node, Leaf):
            kind = _VARIABLE if isinstance(node, cp.Variable) else int(id(node) in self._data)
        else:
            kind = max((self._kinds[id(child)][0] for child in children(node)), default=_VARIABLE)
        if type(node) in REFUSALS and (kind == _VARIABLE or not isinstance(node, Atom)):
            raise DeclarationError(f"{type(node).__name__} cannot be used: {REFUSALS[type(node)]}")
        self._kinds[id(node)] = kind, node
        if type(node) is QuadForm and self.has_variables(node.args[0]):
            self.is_stated |= any(type(each) in (psd_wrap, nsd_wrap) for each in nodes(node.args))
        if kind == _CONSTANT:
            self._constants[id(node)] = self._evaluate(node)
        elif not isinstance(node, Leaf) and (kind == _VARIABLE or type(node) is not transpose):
            self(node)

    def _evaluate(self, node: Any) -> Any:
        if isinstance(node, Leaf):
            value = self._fixed[id(node)] if id(node) in self._fixed else constant_value(node)
        else:
            inputs = [self._constants[id(argument)] for argument in node.args]
            if not isinstance(node, _KEEP_SPARSE):
                inputs = [_dense(each) for each in inputs]
            with np.errstate(all="ignore"):
                value = node.numeric(inputs)
        if sp.issparse(value) and node.ndim == 2:
            value = sp.csr_array(value, dtype=float, copy=True)
        else:
            value = np.array(_dense(value), dtype=float).reshape(node.shape)
        if np.isnan(value.data if sp.issparse(value) else value).any():
            raise DataError(f"The constant {excerpt(node)} has a missing or undefined value (NaN).")
        return value

    def _lower(self, node: Any) -> Affine:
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
        entry = RULES.get(type(node))
        # The rules of affine atoms serve for data too; the others' domains do not apply to it.
        if kind == _PER_ROUND and not getattr(
            entry, "on_data", entry and isinstance(node, AffAtom)
        ):
            first, *rest = (self.coefficient(argument) for argument in node.args)
            return Affine(node.size, (), first.map(_Numeric(node), *rest, size=node.size))
        if entry is None:
            raise DeclarationError(
                f"There is no rule for the atom {type(node).__name__} in {excerpt(node)}. "
                "Register one with cvxonline.atoms.rule."
            )
        self._atom_name = _usual_name(node)
        return getattr(entry, "lower", entry)(node, self)


class _Numeric:
    """CVXPY's own value of an atom of parameters, for many rounds."""

    def __init__(self, atom: Any) -> None:
        self._atom = atom

    def __call__(self, *flat: Array) -> Array:
        atom = self._atom
        count = max(len(each) for each in flat if each.ndim == 2)
        inputs = [
            np.broadcast_to(each, (count, argument.size)).reshape(count, *argument.shape)
            for each, argument in zip(flat, atom.args, strict=True)
        ]
        if isinstance(atom, ElementwiseAtom) and all(a.shape == atom.shape for a in atom.args):
            values = atom.numeric(inputs)
        else:
            values = [_dense(atom.numeric(list(row))) for row in zip(*inputs, strict=True)]
        return np.asarray(values, dtype=float).reshape(count, atom.size)


def _usual_name(atom: Any) -> str:
    """The function that a user would have called to get this atom."""
    name = type(atom).__name__.removesuffix("Approx").removesuffix("Atom")
    if name == "quad_over_lin" and atom.args[1].is_constant():
        return "sum_squares"
    if name == "Power":
        return {2: "square", 0.5: "sqrt", -1: "inv_pos"}.get(atom.p_used, "power")
    return {"Pnorm": "norm", "Huber": "huber", "QuadForm": "quad_form", "GeoMean": "geo_mean"}.get(
        name, name
    )


def _dense(value: Any) -> Any:
    return value.toarray() if sp.issparse(value) else value


def _largest_constant_link(affine: Affine) -> float:
    links = [chain[0] for _, chain in affine.plain_terms if len(chain) == 1]
    return max((abs(link).max() for link in links if hasattr(link, "shape")), default=0.0)
