"""A unit for each coordinate, from the numbers of the problem alone.

Each coordinate, each atom's argument and the loss get a size, so that every entry of every matrix
is near 1 when measured in them. In logarithms that is a regression. Its answer follows any change
of units, and a quantile loss keeps it from heeding negligible entries and idle limits.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.sparse.linalg import splu

from cvxonline.core.arrays import DenseOrSparse
from cvxonline.core.primitives import Array, Numbers
from cvxonline.core.sparse import Sparse
from cvxonline.core.tolerances import IDLE
from cvxonline.losses.block import Block
from cvxonline.losses.cones import CONES, Zero
from cvxonline.losses.framing import framed
from cvxonline.losses.program import Node
from cvxonline.losses.rounding import Sizes
from cvxonline.solvers.scaling import Scales, entry_weights

# What it costs that a number is larger than the sizes say, and smaller, for each factor of 2.
_ENTRY, _WEIGHT, _OFFSET, _SLACK = (1.0, 0.1), (0.3, 0.03), (0.3, 0.03), (0.005, 0.005)
# The limit on a norm or a sum of powers caps the size of all that is under it.
_LEVEL = (0.02, 10.0)
# An offset this small beside its terms is only rounding.
_NOISE = 1e-12
# How far from the edge, in its own units, a solver leaves a point that belongs on it.
_SOLVED = 1e-10
# This faint ridge holds an unknown that nothing decides at 0.
_RIDGE = 1e-9
# It takes so many passes, unless one changes no size by this share of a factor of 2.
_PASSES, _SETTLED = 8, 0.25
# A direction is stretched if the arguments change by less than this along it. A limit that changes
# by less than the second, beside its slack, does not count.
_WEAK, _FAR = 2.0**-6, 1e-5
_MOST_MIXED = 300


def equilibrated(
    blocks: Iterable[Block], centers: Array, before: Array | float = 0.0, idle: float = IDLE
) -> Array:
    """A power of two for each coordinate: how far from the centres the answers may lie.

    If the centres are a solver's answers, `before` has the units in which it worked.
    A limit that is further off than `idle` sets no unit.
    """
    dimension = centers.shape[1]
    equations, noise = _Equations(dimension), _SOLVED * before + np.zeros(dimension)
    for block in blocks:
        local = framed(block, centers, np.ones((1, dimension)))
        equations.add_block(block, local, noise[: block.program.dimension], idle)
    return np.exp2(np.round(equations.solve()[:dimension]))


def stretched(blocks: Iterable[Block], units: Array, count: int) -> Array:
    """The `units` that some blocks are in, or a basis if nearly dependent columns call for one.

    It mixes only the first `count` coordinates.
    """
    if count > _MOST_MIXED:
        return units
    rows = [np.zeros((count, count))]
    scaled = [(b, Scales(b), any(n.rule in CONES for n in b.program.nodes)) for b in blocks]
    # How much the loss changes in a round. A limit counts by its slack.
    whole = sum(own.value.max() for _, own, is_limit in scaled if not is_limit) or 1.0
    for block, scales, is_limit in scaled:
        weights = block.program.weights.items()
        pulls = {n: block.by_round(np.abs(block.values[w]), 1) / whole for n, w in weights}
        fold = sp.vstack([sp.eye_array(block.program.dimension, count)] * block.count)
        for node in reversed(block.program.nodes):
            share = (pulls[node] * scales.outputs[node]) ** (1 / max(_power(node), 1.0))
            share = 1.0 if node.rule in CONES else np.minimum(share, 1.0)
            factors = np.repeat(share / scales.arguments[node], node.width)
            for source, matrix in block.explicit(node.argument).items():
                if source is None:
                    own = factors[:, None] * (matrix @ fold).toarray()
                    rows.append(own[np.abs(own).max(axis=1) > _FAR * is_limit])
                else:
                    pull = (factors @ abs(matrix)).reshape(block.count, -1)
                    pulls[source] = pulls.get(source, 0.0) + pull
    _, sizes, turn = np.linalg.svd(np.vstack(rows), full_matrices=False)
    is_weak = (sizes < _WEAK) & (sizes > _NOISE * sizes[0])
    if not is_weak.any():
        return units
    basis, weak = np.eye(len(units)), turn[is_weak]
    basis[:count, :count] += weak.T / sizes[is_weak] @ weak
    return units[:, None] * basis


class _Equations:
    """Each says that log2(number) + power * (one unknown) - (another) is about 0."""

    def __init__(self, dimension: int) -> None:
        self.loss, self.unknowns = dimension, dimension + 1
        self.groups: list[list[Array]] = []

    def add(
        self,
        numbers: Array,
        inputs: Numbers,
        power: float,
        outputs: Numbers,
        costs: Iterable[Numbers],
        is_doubtful: ArrayLike = False,
    ) -> None:
        columns = np.broadcast_arrays(numbers, inputs, power, outputs, *costs, is_doubtful)
        is_said = (columns[0] > 0) & (columns[0] < np.inf)
        self.groups.append([column[is_said] for column in columns])

    def add_block(self, declared: Block, block: Block, noise: Array, idle: float) -> None:
        twins = dict(zip(block.program.nodes, declared.program.nodes, strict=True))
        program, sizes = block.program, Sizes(block)
        peaks = {each: _peak(sizes[each], each.varies) for each in block.values}
        peak = replace(block, values=peaks, count=1, sizes={})
        ends = self.unknowns + np.cumsum([0, *(node.size for node in program.nodes)])
        firsts: dict[Node | None, int] = {None: 0, **dict(zip(program.nodes, ends, strict=False))}
        self.unknowns, is_used = ends[-1], np.zeros(ends[-1], dtype=bool)
        for source, coefficient in program.weights.items():
            weights = np.ravel(peaks[coefficient])
            inputs = firsts[source] + np.arange(len(weights))
            is_used[inputs] = weights > 0
            if source is None or source.rule not in CONES:
                self.add(weights, inputs, _power(source), self.loss, _WEIGHT)
        for node in reversed(program.nodes):
            outputs = firsts[node] + np.arange(node.argument.size) // node.width
            stretch = np.resize(entry_weights(node, peak.settings(node)), node.argument.size)
            u = block.offset(node.argument)
            entries = {source: own.tocoo() for source, own in peak.explicit(node.argument).items()}
            u = np.where(np.abs(u) > _NOISE * sizes.of(node.argument, {None: noise / _NOISE}), u, 0)
            is_slack = (u <= 0).all(axis=0) & (node.rule in CONES and node.rule is not Zero)
            offsets, far, is_level = np.abs(u).max(axis=0), 0.0, is_slack
            for source, own in entries.items():
                largest = np.zeros(len(offsets))
                np.maximum.at(largest, own.coords[0], own.data)
                far = np.fmax(far, largest * idle ** max(_power(source), 1.0))
                is_level = is_level & ((largest == 0) | _is_gauge(source))
            stretch = stretch * (is_used[outputs] & ~(is_slack & (offsets > far / 2)))
            for source, own in entries.items():
                rows, inputs = own.coords[0], firsts[source] + own.coords[1]
                is_used[inputs[stretch[rows] > 0]] = True
                self.add(own.data * stretch[rows], inputs, _power(source), outputs[rows], _ENTRY)
            costs = np.array([_OFFSET, _SLACK, _LEVEL])[1 * is_slack + is_level].T
            # An offset that comes from the centre alone may be a solver's noise around 0.
            is_doubtful = ~declared.offset(twins[node].argument).any(axis=0)
            self.add(offsets * stretch, 0, 0.0, outputs, costs, is_doubtful)
            if node.rule.degree(*node.settings) is None:
                # An atom such as exp has a unit of its own.
                self.add(1.0 * (stretch > 0), 0, 0.0, outputs, _OFFSET)

    def solve(self) -> Array:
        if not self.groups:
            return np.zeros(self.unknowns)
        numbers, inputs, powers, outputs, above, below, is_doubtful = map(
            np.concatenate, zip(*self.groups, strict=True)
        )
        levels, count = np.log2(numbers), self.unknowns
        # Where each equation's four products go in the normal equations, then the ridge.
        left = np.concatenate([inputs, inputs, outputs, outputs, np.arange(count)])
        right = np.concatenate([inputs, outputs, inputs, outputs, np.arange(count)])
        places, owners = np.unique(left * count + right, return_inverse=True)
        products = np.array([powers**2, -powers, -powers, np.ones(len(powers))])
        starts = np.searchsorted(places, count * np.arange(count + 1))
        normal = sp.csc_array((np.zeros(len(places)), places % count, starts), (count, count))

        def fitted(above: Numbers, below: Numbers, weights: Array) -> tuple[Array, Array]:
            found = np.full(count, np.inf)
            for _ in range(_PASSES):
                normal.data = np.bincount(owners, np.append(products * weights, [_RIDGE] * count))
                pulls, before = weights * levels, found
                # The matrix is definite, and an order for symmetric ones fills in far less.
                factors = splu(normal, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
                found = factors.solve(
                    np.bincount(outputs, pulls, count) - np.bincount(inputs, powers * pulls, count)
                )
                errors = levels + powers * found[inputs] - found[outputs]
                weights = np.where(errors > 0, above, below) / np.maximum(np.abs(errors), 1.0)
                if np.abs(found - before).max() < _SETTLED:
                    break
            return found, errors

        if is_doubtful.any():
            # Noise shows beside the largest numbers, so heed those first.
            errors = fitted(1.0, 0.01, above)[1]
            is_real = ~is_doubtful | (errors > np.log2(_SOLVED))
            above, below = above * is_real, below * is_real
        return fitted(above, below, np.maximum(above, below))[0]


def _power(source: Node | None) -> float:
    """The power of its argument's size that a source's size is."""
    degree = None if source is None else source.rule.degree(*source.settings)
    return 1.0 if degree is None else degree


def _is_gauge(source: Node | None) -> bool:
    return (
        source is not None
        and source.rule.convex
        and (source.rule.degree(*source.settings) or 0) >= 1
    )


def _peak(sizes: DenseOrSparse, varies: bool) -> DenseOrSparse:
    """The largest size of each entry in any round, as one round."""
    if not varies:
        return sizes
    if not isinstance(sizes, Sparse):
        return sizes.max(axis=0, keepdims=True)
    places, owners = np.unique(sizes.rows * sizes.width + sizes.columns, return_inverse=True)
    peaks = np.zeros(len(places))
    np.maximum.at(peaks, owners, sizes.values)
    return Sparse(peaks, *np.divmod(places, sizes.width), np.array([0, len(places)]), *sizes[4:])
