"""A linear or quadratic program whose first entries are given, solved for the others.

Its matrices are made once. Each solve starts cold, so an answer depends on its own round alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import clarabel
import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from cvxonline.core.primitives import Array
from cvxonline.losses.atoms.extremes import Abs, Max, Pos
from cvxonline.losses.atoms.norms import NormInf
from cvxonline.losses.block import Block
from cvxonline.losses.cones import NonPositive, Zero
from cvxonline.losses.operators import block_diagonal
from cvxonline.losses.program import Node, Program
from cvxonline.losses.rounding import SUM_ROUNDINGS, UNIT
from cvxonline.solvers.calls import ANSWERED, SECONDS, clarabel_settings

# An answer counts if it is exact for numbers that differ from the given ones by this share.
_BACKWARD = 1e-13
# At unit size: what keeps the polishing matrix regular, and an entry that is only rounding.
_RIDGE, _ROUNDING = 1e-8, 1e-14
# Each further look is in units this much smaller, and stays within so many of them.
_LOOKS, _ZOOM, _NEARBY = 3, 1e-5, 1e3
# Matrices that data changes are compared as dense arrays, up to this many floats.
_MOST_DENSE = 1_000_000
_REFINEMENTS, _GUESSES, _BALANCING_PASSES = 3, 4, 20


def pieces(node: Node) -> Array | None:
    """Rows whose largest product with an output's argument is the output, if the atom has such."""
    if node.rule not in (Abs, Pos, Max, NormInf):
        return None
    axes = np.eye(node.width)
    return axes if node.rule is Max else np.vstack([axes, axes * (0 if node.rule is Pos else -1)])


def is_pinnable(cost: Program, limits: Program, given: int) -> bool:
    """Whether the two make a linear or quadratic program, with something left to choose."""
    if cost.dimension == given or not cost.nodes + limits.nodes:
        return False
    squares = set(filter(cost.is_square, cost.nodes))
    return all(
        node in squares or node.rule in (NonPositive, Zero) or pieces(node) is not None
        for node in (*cost.nodes, *limits.nodes)
    )


def _is_shareable(cost: Program, limits: Program) -> bool:
    """Whether data changes only offsets, linear weights, and small matrices on the point."""
    turning = [node for node in (*cost.nodes, *limits.nodes) if node.turns]
    weighed = any(own.varies for node, own in cost.weights.items() if node and node.rule.quadratic)
    is_small = sum(node.argument.size for node in turning) * cost.dimension <= _MOST_DENSE
    return is_small and not weighed and all(node.turns_plainly for node in turning)


class Solution(NamedTuple):
    """The whole point, the least cost's slope, and a bound on what missing constraints gains."""

    point: Array
    slope: Array
    gain: float


class Pinned:
    """min v'Pv / 2 + q'v with A v <= b, of which the first rows are equalities.

    v is the point, then an upper bound on each output of a piecewise linear atom.

    Args:
        cost: One round of the cost.
        limits: That round's constraints.
        given: How many entries of the point are given.
    """

    def __init__(self, cost: Block, limits: Block, given: int) -> None:
        self._given, self._dimension = given, cost.program.dimension
        blocks = cost, limits
        nodes = [(k, node) for k, block in enumerate(blocks) for node in block.program.nodes]
        self._nodes = sorted(nodes, key=lambda pair: pair[1].rule is not Zero)
        self._equalities = sum(node.size for _, node in nodes if node.rule is Zero)
        kinks = [node for _, node in nodes if pieces(node) is not None]
        *starts, self._width = np.cumsum([0, self._dimension, *(node.size for node in kinks)])
        self._starts: dict[Node | None, int] = dict(zip([None, *kinks], starts, strict=True))
        arguments, rows, bounds, bends = zip(
            *(self._matrices(blocks[k], node) for k, node in self._nodes), strict=True
        )
        self._is_shared = _is_shareable(cost.program, limits.program)
        is_turning = [node.turns and self._is_shared for _, node in self._nodes]
        self._turning = list(compress(self._nodes, is_turning))
        self._places = np.repeat(is_turning, [node.argument.size for _, node in self._nodes])
        self._steady = self._turned(blocks)[:, given:]
        # What data does to the given entries joins the offsets, so it needs no new matrices.
        argument = sp.vstack(arguments, format="csr")
        is_turned = np.repeat(self._places, np.diff(argument.indptr))
        argument.data[is_turned & (argument.indices < given)] = 0.0
        argument.eliminate_zeros()
        own_rows, self._bends = (sp.block_diag(each, format="csr") for each in (rows, bends))
        pulls = argument.T @ self._bends
        # The offsets enter the conditions of optimality through this matrix.
        self._entry = sp.vstack([pulls, own_rows], format="csr")
        self._entry_sizes, self._exit = abs(self._entry), self._entry.T.tocsr()
        matrix = own_rows @ argument - sp.vstack(bounds, format="csr")
        # The conditions of optimality are this matrix times [v, multipliers].
        self._whole = sp.block_array([[pulls @ argument, matrix.T], [matrix, None]]).tocsr()
        self._sizes, self._free = abs(self._whole), self._width - given
        self._units = _units(matrix[:, given:])
        units = sp.diags_array(self._units)
        self._scaled = sp.csc_array(units @ self._whole[given:, given:] @ units)
        self._curvature = sp.triu(self._scaled[: self._free, : self._free], format="csc")
        self._matrix = self._scaled[self._free :, : self._free]
        # The same with room on the diagonal, and where its entries lie.
        self._system = sp.csc_array(self._scaled + sp.eye_array(len(self._units)))
        columns = np.repeat(np.arange(len(self._units)), np.diff(self._system.indptr))
        self._diagonal = np.flatnonzero(self._system.indices == columns)
        self._system.data[self._diagonal] = self._scaled.diagonal()
        self._is_curvature = np.maximum(self._system.indices, columns) < self._free

    def serves(self, cost: Block, limits: Block) -> bool:
        """Whether another round has the same matrices on the entries that are to be chosen."""
        blocks, given = (cost, limits), self._given
        return self._is_shared and np.array_equal(self._turned(blocks)[:, given:], self._steady)

    def _turned(self, blocks: tuple[Block, Block]) -> Array:
        """The dense matrices of the arguments that data turns."""
        matrices = (blocks[k].matrices([node])[0] for k, node in self._turning)
        return np.concatenate([np.zeros((0, self._dimension)), *matrices])

    def solve(self, cost: Block, limits: Block, x: Array) -> Solution | None:
        """The answer for a round, if it is found and holds up to rounding."""
        given, width, blocks = self._given, self._width, (cost, limits)
        offsets = np.concatenate([blocks[k].offset(node.argument)[0] for k, node in self._nodes])
        turned, blur = self._turned(blocks)[:, :given], np.zeros(len(offsets))
        offsets[self._places] += turned @ x
        blur[self._places] = np.abs(turned) @ np.abs(x)
        constants, blur = self._entry @ offsets, self._entry_sizes @ blur
        for source, weights in cost.program.weights.items():
            if (start := self._starts.get(source)) is not None:
                constants[start : start + cost.values[weights].size] += cost.values[weights].ravel()
        point = np.zeros(len(constants))
        point[:given] = x
        sides = (self._whole @ point + constants)[given:] * self._units
        for found in self._candidates(sides):
            point[given:] = found
            errors = self._whole @ point + constants
            terms = self._sizes @ np.abs(point) + np.abs(constants) + blur
            misses, multipliers = np.abs(errors), np.abs(point[width:])
            gap = multipliers @ misses[width:]
            misses[width + self._equalities :] = errors[width + self._equalities :]
            size = multipliers @ terms[width:]
            if (misses <= _BACKWARD * terms)[given:].all() and gap <= _BACKWARD * size:
                gain = 2 * gap + (self._dimension + SUM_ROUNDINGS) * UNIT * size
                pulls = (self._exit @ point + self._bends @ offsets)[self._places]
                return Solution(point[: self._dimension], errors[:given] + pulls @ turned, gain)
        return None

    def _candidates(self, sides: Array) -> Iterator[Array]:
        """Points with multipliers, for each guess at how large the answer is."""
        slopes, levels = np.abs(sides[: self._free]), sides[self._free :]
        bends = self._curvature.diagonal()
        needed = np.append(levels, -levels[: self._equalities]).max(initial=0.0)
        sizes = np.append(np.abs(levels), slopes[bends > 0] / bends[bends > 0])
        sizes = np.sort(sizes[sizes > 0])
        # What the origin misses by may be rounding, and a typical limit may be idle.
        guesses = needed, sizes[(len(sizes) - 1) // 2] if len(sizes) else 1.0
        is_primal = np.arange(len(sides)) < self._free
        for length in filter(None, guesses):
            start, left = np.zeros(len(sides)), sides
            for _ in range(_LOOKS):
                slope = max(np.abs(left[: self._free]).max(), length * bends.max()) or 1.0
                units, bend = np.where(is_primal, length, slope), length / slope
                local = left / np.where(is_primal, slope, length)
                if start.any():
                    local[self._free :].clip(-_NEARBY, out=local[self._free :])
                if not (rough := self._rough(local, bend)):
                    break
                for move in self._polished(local, bend, *rough):
                    found = start + units * move
                    yield self._units * found * (np.abs(found) >= _ROUNDING * units)
                # A limit may be too small to show beside the rest, so look again from close by.
                start = start + length * rough[0] * is_primal
                left, length = self._scaled @ start + sides, length * _ZOOM

    def _rough(self, sides: Array, bend: float) -> tuple[Array, Array] | None:
        """At unit size, Clarabel's point with its multipliers, and its slacks."""
        free, equalities, curvature = self._free, self._equalities, self._curvature
        settings = clarabel_settings(time_limit=SECONDS, max_threads=1)
        others = len(sides) - free - equalities
        cones = [clarabel.ZeroConeT(equalities), clarabel.NonnegativeConeT(others)]
        curvature = curvature * bend if curvature.nnz else curvature
        problem = curvature, sides[:free], self._matrix, -sides[free:], cones, settings
        answer = clarabel.DefaultSolver(*problem).solve()
        if answer.status not in ANSWERED:
            return None
        return np.array(answer.x + answer.z), np.append(np.zeros(free), answer.s)

    def _polished(self, sides: Array, bend: float, found: Array, slacks: Array) -> Iterator[Array]:
        """The same to the limit of rounding, for each guess at the active constraints."""
        free, is_signed = self._free, np.arange(len(sides)) >= self._free + self._equalities
        is_used = ~is_signed | (found > slacks)
        exact, system = self._system.copy(), self._system.copy()
        exact.data[self._is_curvature] *= bend
        for _ in range(_GUESSES):
            # A huge entry on the diagonal holds an idle constraint's multiplier at 0.
            ridge = np.where(is_used, -_RIDGE, -(_RIDGE**-3))
            ridge[:free] = _RIDGE
            system.data[:] = exact.data
            system.data[self._diagonal] += ridge
            factors = splu(system)
            for _ in range(_REFINEMENTS):
                found = is_used * (found - factors.solve(is_used * (exact @ found + sides)))
            found[np.abs(found) < _ROUNDING] = 0.0
            is_wrong = is_signed & (found < 0)
            found[is_wrong] = 0.0
            yield found
            is_used = (is_used | (exact @ found + sides > _ROUNDING)) & ~is_wrong

    def _matrices(self, block: Block, node: Node) -> tuple[sp.sparray, ...]:
        """A node's argument, its rows of A as one matrix on that and one on v, and its Hessian."""
        size, width = node.argument.size, self._width
        parts = block.explicit(node.argument).items()
        placed = [m @ sp.eye_array(m.shape[1], width, k=self._starts[s]) for s, m in parts]
        argument, flat = sum(placed[1:], placed[0]), sp.csr_array((size, size))
        if (own := pieces(node)) is not None:
            outputs = sp.eye_array(node.size, width, k=self._starts[node])
            bounds = sp.kron(outputs, np.ones((len(own), 1)), "csr")
            return argument, sp.kron(sp.eye_array(node.size), own, "csr"), bounds, flat
        if not node.rule.quadratic:
            return argument, sp.eye_array(size), sp.csr_array((size, width)), flat
        zero = node.rule.arrange(np.zeros(size), node.width)
        curvature = node.rule.curvature(zero, *block.settings(node))
        weights = block.values[block.program.weights[node]]
        bends = node.rule.weigh_curvature(weights, curvature).reshape(-1, node.width, node.width)
        return argument, sp.csr_array((0, size)), sp.csr_array((0, width)), block_diagonal(bends)


def _units(matrix: sp.csr_array) -> Array:
    """Powers of two for the columns, then the rows, that bring the entries near 1."""
    entries = sp.coo_array(matrix)
    entries.eliminate_zeros()
    logs, levels = np.log2(np.abs(entries.data)), [np.zeros(size) for size in matrix.shape]
    for axis in (0, 1) * _BALANCING_PASSES:
        own, size = entries.coords[axis], matrix.shape[axis]
        sums = np.bincount(own, logs + levels[1 - axis][entries.coords[1 - axis]], size)
        levels[axis] = -sums / np.maximum(np.bincount(own, minlength=size), 1)
    return np.exp2(np.round(np.concatenate(levels[::-1])))
