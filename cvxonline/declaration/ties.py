"""Which axes of the parameters and the variables run over the same things.

In `A @ x - b`, the rows of A go with the entries of b, and its columns with those of x. Labels
alone cannot tell: A may be square, and pandas numbers rows and columns alike.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.diag import diag_mat, diag_vec
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.trace import Trace
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.axis_atom import AxisAtom
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.atoms.matrix_frac import MatrixFrac
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.expressions.leaf import Leaf
from scipy.cluster.hierarchy import DisjointSet

from cvxonline.core.primitives import Array
from cvxonline.declaration.tables import long_axes
from cvxonline.declaration.trees import nodes

# The `id()` of a node, and the number of one of its axes.
Axis = tuple[int, int]
# What is tied to this has entries that are told apart by their places.
_PINNED: Axis = (0, 0)
_ENTRYWISE = (Elementwise, AddExpression, cp.multiply, DivExpression, Promote, cp.broadcast_to)
_REARRANGING = (index, special_index, cp.reshape, cp.transpose, Hstack, Vstack, Concatenate)
_SQUARE = (QuadForm, MatrixFrac, Trace, diag_mat, diag_vec)
# Following entries through an atom takes dense arrays of its size.
_MOST_FOLLOWED = 10**7


@dataclass(eq=False)
class Strand:
    """Axes that run over the same things.

    Attributes:
        parameters: The parameters' axes.
        variables: The decision's axes.
        is_pinned: Whether an index or a constant tells the entries apart.
    """

    parameters: list[Axis] = field(default_factory=list)
    variables: list[Axis] = field(default_factory=list)
    is_pinned: bool = False


class Ties:
    """The strands of some expressions and constraints, worked out only if data has labels.

    Args:
        roots: The losses and the constraints.
        decided: The decision's variables.
        switching: The cost of a move and the layout of its variables, or None.
    """

    def __init__(
        self,
        roots: Sequence[Any],
        decided: Sequence[Any],
        switching: tuple[cp.Expression, Any] | None,
    ) -> None:
        self._roots, self.decided = [*roots, *(switching or ())[:1]], decided
        self._moves = switching[1].variables if switching else ()

    def __getitem__(self, axis: Axis) -> Strand:
        return self._strands[axis]

    @cached_property
    def _strands(self) -> dict[Axis, Strand]:
        everything = nodes([*self._roots, *self.decided])
        pairs = [pair for node in everything for pair in _ties(node)]
        for variable, move in zip(self.decided, self._moves, strict=False):
            pairs += _entrywise([variable, move])
        leaves = [node for node in everything if isinstance(node, cp.Parameter)]
        axes = [(leaf, axis) for leaf in (*leaves, *self.decided) for axis in _axes(leaf)]
        blocks = DisjointSet([axis for pair in pairs for axis in pair] + [a for _, a in axes])
        for one, other in pairs:
            if other != _PINNED:
                blocks.merge(one, other)
        pinned = {blocks[one] for one, other in pairs if other == _PINNED}
        strands: dict[Axis, Strand] = {}
        for leaf, axis in axes:
            strand = strands.setdefault(blocks[axis], Strand(is_pinned=blocks[axis] in pinned))
            (strand.parameters if isinstance(leaf, cp.Parameter) else strand.variables).append(axis)
        return {axis: strands[blocks[axis]] for _, axis in axes}


def _axes(node: cp.Expression | cp.Constraint) -> list[Axis]:
    return [(id(node), axis) for axis in long_axes(node.shape)]


def _ties(node: cp.Expression | cp.Constraint) -> list[tuple[Axis, Axis]]:
    if isinstance(node, Leaf):
        return list(_of_leaf(node))
    arguments = node.args
    if isinstance(node, cp.Constraint):
        return _entrywise(arguments)
    if isinstance(node, _ENTRYWISE):
        return _entrywise([node, *arguments])
    if isinstance(node, MulExpression):
        return _of_product(node, *arguments)
    if isinstance(node, _SQUARE):
        first, *others = arguments
        own = _axes(first)[:1] if others else _axes(first)
        axes = [*own, *_axes(node), *(axis for other in others for axis in _axes(other))]
        return [(axes[0], axis) for axis in axes[1:]] if not getattr(node, "k", 0) else []
    if isinstance(node, _REARRANGING):
        return _of_rearrangement(node)
    if isinstance(node, AxisAtom) and node.axis is not None and node.ndim < arguments[0].ndim:
        kept = np.delete(np.arange(arguments[0].ndim), node.axis).tolist()
        return [((id(node), new), (id(arguments[0]), old)) for new, old in enumerate(kept)]
    return _entrywise([node, *(each for each in arguments if each.ndim == node.ndim)])


def _of_leaf(leaf: cp.Expression) -> Iterator[tuple[Axis, Axis]]:
    if any(getattr(leaf, "attributes", {}).get(each) for each in ("symmetric", "PSD", "NSD")):
        yield (id(leaf), leaf.ndim - 2), (id(leaf), leaf.ndim - 1)
    # `co.previous` runs over the entries of its variable.
    if isinstance(variable := getattr(leaf, "variable", None), cp.Variable):
        yield from _entrywise([leaf, variable])
    if isinstance(leaf, cp.Constant) and leaf.size:
        for axis in _axes(leaf):
            if sp.issparse(value := leaf.value) or (value != value.take([0], axis[1])).any():
                yield axis, _PINNED


def _entrywise(members: Sequence[Any]) -> list[tuple[Axis, Axis]]:
    """Ties between the first and the others, as broadcasting pairs their axes."""
    first = members[0]
    return [
        ((id(first), first.ndim - back), (id(other), other.ndim - back))
        for other in members[1:]
        for back in range(1, min(first.ndim, other.ndim) + 1)
        if first.shape[-back] == other.shape[-back] != 1
    ]


def _of_product(
    node: cp.Expression | cp.Constraint, left: cp.Expression, right: cp.Expression
) -> list[tuple[Axis, Axis]]:
    inner = (id(left), left.ndim - 1), (id(right), max(right.ndim - 2, 0))
    outer = [(id(left), left.ndim - 2)] * (left.ndim > 1)
    outer += [(id(right), right.ndim - 1)] * (right.ndim > 1)
    last = [(id(node), axis) for axis in range(node.ndim)][::-1]
    return [inner, *zip(last, outer[::-1], strict=False)]


def _of_rearrangement(node: cp.Expression | cp.Constraint) -> list[tuple[Axis, Axis]]:
    """Number the entries along each axis, and see along which axis they come out in order."""
    pairs, arguments = [], node.args
    if max(each.size for each in (node, *arguments)) > _MOST_FOLLOWED:
        return []
    for argument in arguments:
        for key, axis in _axes(argument):
            inputs = [
                _numbered(each.shape, axis) if each is argument else np.zeros(each.shape)
                for each in arguments
            ]
            moved = np.reshape(node.numeric(inputs), node.shape)
            same = [
                (id(node), own)
                for own in long_axes(node.shape)
                if node.shape[own] == argument.shape[axis]
                and (moved == _numbered(node.shape, own))[moved > 0].all()
            ]
            pairs.append(((key, axis), same[0] if same else _PINNED))
    tied = {other for _, other in pairs}
    return pairs + [(axis, _PINNED) for axis in _axes(node) if axis not in tied]


def _numbered(shape: tuple[int, ...], axis: int) -> Array:
    return np.broadcast_to(1.0 + np.indices(shape, sparse=True)[axis], shape)
