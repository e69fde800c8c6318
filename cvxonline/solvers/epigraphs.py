"""Some rounds of a piece as cones and smooth terms, over their points and variables of their own.

Each kink, and each atom inside another, gets a variable that bounds it. Such a variable belongs to
one round, so it can be eliminated from a Newton step without leaving the band.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from cvxonline.core.primitives import Array, matvec
from cvxonline.losses.atoms.extremes import Abs, Max, Pos
from cvxonline.losses.atoms.norms import Norm2, NormInf
from cvxonline.losses.block import Block
from cvxonline.losses.cones import CONES, NonPositive, Zero
from cvxonline.losses.operators import block_diagonal
from cvxonline.losses.program import Node, Program
from cvxonline.losses.rules import HUGE
from cvxonline.solvers.barriers import Equalities, Lorentz, Orthant, compact
from cvxonline.solvers.conic import Piece
from cvxonline.solvers.scaling import Scales

# The kinks that are the largest of these multiples of their arguments' entries.
_MULTIPLES = {Abs: (1, -1), NormInf: (1, -1), Pos: (1, 0), Max: (1,), NonPositive: (1,), Zero: (1,)}
# Each diagonal entry grows by this share, which outweighs what rounding does to a factorisation.
DAMPING = 1e-15
# The share of a Newton step's first-order gain that bending may take. A quadratic takes a half.
_PAID = 0.75


def unsuited(program: Program) -> list[str]:
    """The names of the atoms that no cone here stands for."""
    return [each.name for each in program.kinks if each.rule not in (*_MULTIPLES, Norm2)]


def bounded(program: Program) -> list[Node]:
    """The nodes that get a variable."""
    nodes = (each for each in program.nodes if each.rule not in CONES)
    return [each for each in nodes if each.rule.kinked or each in program.feeders]


class Curve:
    """A smooth atom of offset + matrix @ v, with a weight on each output."""

    def __init__(
        self, block: Block, node: Node, matrix: sp.csr_array, weights: Array, offset: Array
    ) -> None:
        self.node, self.matrix, self.weights = node, compact(matrix), weights
        self._offset, self._settings = offset, block.settings(node)

    def at(self, v: Array, function: str) -> Array:
        """The rule's "value", "slope" or "curvature", with a row or a block for each output."""
        node, u = self.node, self._offset + (self.matrix @ v).reshape(self._offset.shape)
        u = node.rule.arrange(u, node.width)
        found = getattr(node.rule, function)(u, *self._settings)
        ends = {"value": (1,), "slope": (node.width,), "curvature": (node.width,) * 2}[function]
        shape = u.shape if node.is_entrywise else (*u.shape[:-1], *ends)
        return np.broadcast_to(found, shape).reshape(-1, *ends)

    def linearise(self, v: Array) -> sp.csr_array:
        """Keep the values and the slopes at v, and give the Hessian."""
        self.values, self.slopes = self.at(v, "value")[:, 0], self.at(v, "slope")
        bends = block_diagonal(self.weights[:, None, None] * self.at(v, "curvature"))
        return self.matrix.T.tocsr() @ (bends @ self.matrix)

    def gradient(self) -> Array:
        """The gradient at that v."""
        return self.matrix.T @ (self.weights[:, None] * self.slopes).ravel()

    def surprise(self, v: Array, move: Array, share: float) -> float:
        """How much more it bends over a share of a move than a Newton step can pay for.

        It is infinite if the move leaves the domain, or one output is off by a round's whole loss.
        """
        if self.node.rule.quadratic:
            return 0.0
        values, change = self.at(v + share * move, "value")[:, 0], self.matrix @ move
        if not (np.abs(values) < HUGE).all():
            return np.inf
        change = change.reshape(self.slopes.shape)
        rise = values - self.values - share * np.vecdot(self.slopes, change)
        bend = np.vecdot(change, matvec(self.at(v, "curvature"), change))
        excess = self.weights * (rise - _PAID * share * bend)
        return float(excess.sum()) if excess.max() < 1 else np.inf


class Stage:
    """A piece of few rounds. Its v is the points that it looks at, then its own variables.

    Attributes:
        columns: Where those points' entries are among all the points'.
        initial: Where its own variables start. The points start at 0.
        costs: The slope of the objective's linear part.
        cones: The cone of each kink, constraint and inner atom.
        curves: The smooth terms of the objective.
    """

    def __init__(self, piece: Piece, width: int) -> None:
        block, program, count = piece.block, piece.block.program, piece.block.count
        mixing, scales = sp.csr_array(piece.mixing), Scales(block)
        used = np.unique(mixing.indices)
        self.columns = (used[:, None] * width + np.arange(width)).ravel()
        self._each, self._count = sum(node.size for node in bounded(program)), count
        v = np.zeros(len(self.columns) + count * self._each)
        every = sp.eye_array(len(v), format="csr")
        free = np.arange(len(self.columns), len(v)).reshape(count, self._each)
        taken = sp.kron(mixing[:, used], sp.eye_array(program.dimension // piece.taps, width))
        sources: dict[Node | None, sp.csr_array] = {None: taken @ every[: len(self.columns)]}
        weights: dict[Node | None, Array] = {}
        if piece.weights is not None:
            for source, by in program.weights.items():
                weights[source] = (
                    piece.weights[:, None] * block.by_round(block.values[by], 1)
                ).ravel()
        self.cones: dict[Node, Equalities] = {}
        self.curves: list[Curve] = []
        self._inner: list[tuple[Curve, sp.csr_array, Array]] = []
        self._spreads: dict[Node, tuple[Array, Array]] = {}
        for node in program.nodes:
            terms = block.explicit(node.argument).items()
            matrix = sp.csr_array(sum(by @ sources[source] for source, by in terms))
            if node.rule in CONES:
                self._add_kink(block, node, matrix, scales.arguments[node].ravel(), None)
                continue
            offset = block.offset(node.argument)
            curve = Curve(block, node, matrix, weights.get(node, np.zeros(0)), offset)
            if node not in bounded(program):
                self.curves.append(curve)
                continue
            own, free = free[:, : node.size].ravel(), free[:, node.size :]
            sizes = scales.outputs[node].ravel() * (1.0 if node.rule.convex else -1.0)
            sources[node] = sp.diags_array(sizes, format="csr") @ every[own]
            v[own] = curve.at(v, "value")[:, 0] / sizes + 1.0
            if node.rule.kinked:
                self._add_kink(block, node, matrix, sizes, every[own])
            else:
                self.cones[node] = Orthant(every[own], np.ones(len(own)) - v[own])
                self._inner.append((curve, every[own], sizes))
        self.initial = v[len(self.columns) :]
        self.costs = sum((weights[s] @ sources[s] for s in weights if s in sources), 0.0 * v)

    def linearise(self, v: Array) -> sp.csr_array:
        """Prepare the steps from v. Gives the Hessian in the points, without its own variables."""
        terms = [curve.linearise(v) for curve in self.curves]
        for curve, bound, sizes in self._inner:
            cone = self.cones[curve.node]
            curve.weights = cone.multipliers / sizes
            terms.append(curve.linearise(v))
            slopes, ends = curve.slopes / sizes[:, None], np.arange(len(sizes) + 1)
            rows = sp.csr_array((slopes.ravel(), np.arange(slopes.size), ends * curve.node.width))
            cone.matrix = bound - rows @ curve.matrix
            cone.offset = rows @ (curve.matrix @ v) - curve.values / sizes
        terms += [c.matrix.T.tocsr() @ (c.linearise(v) @ c.matrix) for c in self.cones.values()]
        hessian, shared = sum(terms, sp.csr_array((len(v), len(v)))), len(self.columns)
        hessian = hessian + sp.diags_array(DAMPING * hessian.diagonal())
        if not self._each:
            return hessian
        own = hessian[shared:]
        self._root = self._inverse_root(own[:, shared:])
        self._through = compact(self._root @ own[:, :shared])
        return hessian[:shared, :shared] - self._through.T.tocsr() @ self._through

    def gradient(self) -> Array:
        """The objective's gradient at that v."""
        return sum((curve.gradient() for curve in self.curves), self.costs)

    def folded(self, forces: Array) -> Array:
        """What the forces on its own variables put on the points."""
        return -(self._through.T @ (self._root @ forces)) if self._each else np.zeros(1)

    def unfolded(self, forces: Array, move: Array) -> Array:
        """How its own variables move under those forces, given how the points do."""
        return self._root.T @ (self._root @ forces - self._through @ move) if self._each else forces

    def surprise(self, v: Array, move: Array, share: float) -> float:
        """The sum of its curves'."""
        curves = self.curves + [each[0] for each in self._inner]
        return sum(each.surprise(v, move, share) for each in curves)

    def pull(self, node: Node) -> Array:
        """The derivative of the minimum by a kink's argument, a row a round."""
        spread, sizes = self._spreads[node]
        pulls = self.cones[node].multipliers.reshape(len(sizes), -1) @ spread
        return (pulls / sizes[:, None]).reshape(self._count, -1)

    def _add_kink(
        self, block: Block, node: Node, u: sp.csr_array, sizes: Array, bound: sp.csr_array | None
    ) -> None:
        """Each output has the rows: its bound, or 0, less `spread` @ its argument."""
        if node.rule is Norm2:
            spread, tops = np.eye(node.width + 1, node.width, -1), np.eye(node.width + 1, 1)
        else:
            spread = np.vstack([each * np.eye(node.width) for each in _MULTIPLES[node.rule]])
            tops = np.ones((len(spread), 1))
        self._spreads[node] = spread, sizes
        rows = sp.kron(sp.diags_array(-1 / sizes), sp.csr_array(spread), "csr")
        matrix, offset = rows @ u, rows @ block.offset(node.argument).ravel()
        if bound is not None:
            matrix = matrix + sp.kron(bound, sp.csr_array(tops), "csr")
        if node.rule is Norm2:
            self.cones[node] = Lorentz(matrix, offset, len(spread))
        else:
            self.cones[node] = (Equalities if node.rule is Zero else Orthant)(matrix, offset)

    def _inverse_root(self, hessian: sp.csr_array) -> sp.csr_array:
        """The inverse of the Cholesky factor, where no round's variables meet another's."""
        if hessian.nnz == hessian.shape[0]:
            return sp.diags_array(hessian.diagonal() ** -0.5, format="csr")
        blocks, entries = np.zeros((hessian.shape[0], self._each)), hessian.tocoo()
        blocks[entries.row, entries.col % self._each] = entries.data
        factors = np.linalg.cholesky(blocks.reshape(-1, self._each, self._each))
        root = block_diagonal(np.tril(np.linalg.inv(factors)))
        root.eliminate_zeros()
        return root
