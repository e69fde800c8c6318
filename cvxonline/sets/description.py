"""Constraints in normal form, however they were spelled: linear rows, and shapes.

Every affine function here is a sparse matrix over the columns [x, offsets], where the offsets
are those of all the nodes' arguments. So one description serves while only they change.
"""

from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxonline.core.primitives import Array
from cvxonline.core.rounding import power_of_two
from cvxonline.losses.atoms.extremes import Abs, Max, Pos
from cvxonline.losses.atoms.norms import Norm2, NormInf
from cvxonline.losses.atoms.powers import Square
from cvxonline.losses.atoms.quadratics import QuadOverLin, QuadraticForm, form_roots
from cvxonline.losses.atoms.spectral import LambdaMax, NuclearNorm, SigmaMax
from cvxonline.losses.block import Block
from cvxonline.losses.cones import NegativeSemidefinite, NonPositive, Zero
from cvxonline.losses.program import Node

_SIZES = (Abs, Pos, Norm2, NormInf, Square, QuadraticForm, QuadOverLin)


class ShapeKind(Enum):
    """The functions that a non-linear constraint may limit."""

    SQUARES = auto()
    NORM = auto()
    L1 = auto()
    NUCLEAR = auto()
    SPECTRAL = auto()
    EIGENVALUE = auto()
    OTHER = auto()


class Shape(NamedTuple):
    """kind(inner) + level <= 0, for affine `inner` and `level`.

    Squares are summed, and the eigenvalue is the largest. A matrix is flat, of `height` rows. For
    `OTHER`, `inner` only tells which entries take part. If `is_factored`, it is a matrix's root.
    """

    kind: ShapeKind
    inner: sp.csr_array
    level: sp.csr_array
    height: int = 0
    is_factored: bool = False


class Description:
    """The constraints of the first round of a block, `without` some that nothing else uses.

    The arguments of the `blank` nodes have no term in x, so that their offsets can stand for one.

    Attributes:
        inequalities: Rows that are at most 0.
        equalities: Rows that are 0.
        shapes: The constraints that are not linear.
        nonlinear: The first of those as rows, with further columns for the nodes' outputs.
        arguments: Each atom's argument, over the same columns.
    """

    def __init__(
        self, block: Block, without: Collection[Node] = (), blank: Collection[Node] = ()
    ) -> None:
        self._block, self._blank = block.take(np.zeros(1, dtype=np.intp)), blank
        self.dimension = block.program.dimension
        nodes = self._nodes = [node for node in block.program.nodes if node not in without]
        sizes = [self.dimension, *(n.argument.size for n in nodes), *(n.size for n in nodes)]
        starts = np.cumsum(sizes)
        self._width, self._total = int(starts[len(nodes)]), int(starts[-1])
        self._outputs = dict(zip([None, *nodes], [0, *starts[len(nodes) : -1]], strict=True))
        self._offsets = dict(zip(nodes, starts, strict=False))
        self.arguments = {n: self._matrix([n]) for n in nodes if n.rule not in (NonPositive, Zero)}
        rows = self._without_polyhedral_atoms(self._stack(NonPositive))
        is_linear = np.diff(rows[:, self._width :].indptr) == 0
        self.inequalities = rows[is_linear][:, : self._width]
        self.equalities = self._stack(Zero)[:, : self._width]
        self.nonlinear = rows[~is_linear]
        self.shapes = [self._shape(rows[[k]]) for k in np.flatnonzero(~is_linear)]
        for node in (node for node in nodes if node.rule is NegativeSemidefinite):
            zero, order = sp.csr_array((1, self._width)), round(node.width**0.5)
            self.shapes += [
                Shape(ShapeKind.EIGENVALUE, self._rows(node, k), zero, order)
                for k in range(node.size)
            ]

    def offsets(self, block: Block) -> Array:
        """For each round of a block, the vector that the matrices take where x is 0."""
        parts = [block.offset(node.argument) for node in self._nodes]
        return np.concatenate([np.zeros((block.count, self.dimension)), *parts], axis=1)

    def implied(self) -> sp.csr_array:
        """Rows that are at most 0, since in a nonlinear one only sizes are added to them."""
        is_signed = np.zeros(self._total)
        for node in (node for node in self._nodes if node.rule not in _SIZES):
            is_signed[self.columns(node)] = 1.0
        rows = self.nonlinear[abs(self.nonlinear) @ is_signed == 0][:, : self._width]
        return rows[np.diff(rows[:, : self.dimension].indptr) > 0]

    def columns(self, node: Node) -> slice:
        """Those of a node's outputs."""
        return slice(self._outputs[node], self._outputs[node] + node.size)

    def places(self, node: Node) -> Array:
        """Those of a node's offsets."""
        return self._offsets[node] + np.arange(node.argument.size)

    def setting(self, node: Node) -> Array:
        """The value of a node's first setting."""
        return self._block.values[node.settings[0]]

    def reached(self, rows: sp.csr_array) -> tuple[sp.csr_array, list[Node]]:
        """The entries that some rows depend on, and the nodes through which, inner ones first."""
        reached, nodes = abs(rows), list[Node]()
        for node in reversed(self._nodes):
            if (own := self._on(node, reached)).nnz:
                spread = sp.kron(own, np.ones((1, node.width)), "csr")
                reached, nodes = reached + spread @ abs(self.arguments[node]), [node, *nodes]
        return reached[:, : self._width], nodes

    def _matrix(self, nodes: list[Node]) -> sp.csr_array:
        """Some nodes' arguments, one below the other."""
        entries, height = [(np.zeros(0), *np.zeros((2, 0), np.intp))], 0
        for node in nodes:
            own = np.arange(node.argument.size)
            entries.append((np.ones(len(own)), height + own, self._offsets[node] + own))
            for source, part in self._block.explicit(node.argument).items():
                if source is not None or node not in self._blank:
                    rows = np.repeat(height + own, np.diff(part.indptr))
                    entries.append((part.data, rows, self._outputs[source] + part.indices))
            height += len(own)
        values, *where = map(np.concatenate, zip(*entries, strict=True))
        matrix = sp.csr_array((values, where), shape=(height, self._total))
        matrix.eliminate_zeros()
        return matrix

    def _placed(self, part: sp.csr_array, node: Node) -> sp.csr_array:
        """Weights on a node's outputs, as rows over all the columns."""
        entries = part.data, part.indices + self._outputs[node], part.indptr
        return sp.csr_array(entries, shape=(part.shape[0], self._total))

    def _on(self, node: Node, rows: sp.csr_array) -> sp.csr_array:
        """The weights that rows put on a node's outputs."""
        return rows[:, self.columns(node)]

    def _stack(self, rule: type) -> sp.csr_array:
        return self._matrix([node for node in self._nodes if node.rule is rule])

    def _without_polyhedral_atoms(self, rows: sp.csr_array) -> sp.csr_array:
        """A row with one maximum in it becomes a row for each of the maximum's arguments."""
        for node in (n for n in self._nodes[::-1] if n.rule in (Abs, Pos, Max, NormInf)):
            own = self._on(node, rows)
            chosen = (np.diff(rows[:, self._width :].indptr) == 1) & (np.diff(own.indptr) == 1)
            if not chosen.any():
                continue
            own = own[chosen]
            rest = rows[chosen] - self._placed(own, node)
            picks = (own.indices[:, None] * node.width + np.arange(node.width)).ravel()
            pieces = sp.diags_array(np.repeat(own.data, node.width)) @ self.arguments[node][picks]
            spread = rest[np.repeat(np.arange(rest.shape[0]), node.width)]
            others = [] if node.rule is Max else [rest] if node.rule is Pos else [spread - pieces]
            rows = sp.vstack([rows[~chosen], spread + pieces, *others], format="csr")
            rows.eliminate_zeros()
        return rows

    def _shape(self, row: sp.csr_array) -> Shape:
        level = row[:, : self._width]
        used = [(node, own) for node in self._nodes if (own := self._on(node, row)).nnz]
        rules = {node.rule for node, _ in used}
        if not any(node.is_nested for node, _ in used):
            if rules <= {Square, QuadraticForm} or rules == {Abs}:
                inner = sp.vstack([self._weighted(*pair) for pair in used], format="csr")
                kind = ShapeKind.L1 if rules == {Abs} else ShapeKind.SQUARES
                return Shape(kind, inner, level, is_factored=QuadraticForm in rules)
            (node, weights), *others = used
            if not others and weights.nnz == 1:
                inner = weights.data[0] * self._rows(node, weights.indices[0])
                order = round(node.width**0.5)
                if node.rule in (Norm2, LambdaMax):
                    kind = ShapeKind.NORM if node.rule is Norm2 else ShapeKind.EIGENVALUE
                    return Shape(kind, inner, level, order)
                if node.rule in (NuclearNorm, SigmaMax):
                    (height,) = node.settings
                    corner = np.arange(node.width).reshape(order, order)[:height, height:].ravel()
                    kind = ShapeKind.NUCLEAR if node.rule is NuclearNorm else ShapeKind.SPECTRAL
                    return Shape(kind, inner[corner] / node.rule.share, level, height)
        return Shape(ShapeKind.OTHER, self.reached(row)[0], level)

    def _rows(self, node: Node, output: int) -> sp.csr_array:
        return self.arguments[node][output * node.width : (output + 1) * node.width, : self._width]

    def _weighted(self, node: Node, weights: sp.csr_array) -> sp.csr_array:
        """Rows whose squares, or absolute values, add up to the weighted outputs."""
        picks = (weights.indices[:, None] * node.width + np.arange(node.width)).ravel()
        rows = self.arguments[node][picks][:, : self._width]
        if node.rule is not QuadraticForm:
            return sp.diags_array(weights.data ** (1.0 if node.rule is Abs else 0.5)) @ rows
        form = self.setting(node).reshape(1, node.width, node.width)
        # Evened out first, or the root would lose the entries of small units.
        units = power_of_two(np.sqrt(np.abs(form[0].diagonal())))
        roots = form_roots(weights.data[:, None, None] * (form / np.outer(units, units)))
        return roots @ sp.diags_array(np.tile(units, weights.nnz)) @ rows
