"""Bounds on a sequence that follow from its linear constraints, such as ramps, round by round."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from cvxonline.core.primitives import Array
from cvxonline.core.tolerances import MEMBERSHIP
from cvxonline.losses.rewriting import mixed
from cvxonline.sets.description import Description, ShapeKind
from cvxonline.solvers.conic import Piece


def reachable_box(limits: Sequence[Piece], lower: Array, upper: Array) -> tuple[Array, Array]:
    """A box for each round with the infinite ends filled in, where the constraints give any."""
    count, width = lower.shape
    matrices, offsets = zip(*(_rows(piece, width) for piece in limits), strict=True)
    matrix, offset = sp.vstack(matrices, format="csr"), np.concatenate(offsets)
    matrix.eliminate_zeros()
    matrix.sort_indices()
    used = np.flatnonzero(np.diff(matrix.indptr))
    rounds = matrix.indices[matrix.indptr[used + 1] - 1] // width
    order = np.argsort(rounds, kind="stable")
    matrix, offset = matrix[used[order]], offset[used[order]]
    starts = np.searchsorted(rounds[order], np.arange(count + 1))
    ends = np.array([lower.ravel(), upper.ravel()])
    for t in range(count):
        first, last = starts[t], starts[t + 1]
        entries = slice(matrix.indptr[first], matrix.indptr[last])
        rows = np.repeat(np.arange(last - first), np.diff(matrix.indptr[first : last + 1]))
        columns, weights = matrix.indices[entries], matrix.data[entries]
        while _tighten(ends, rows, columns, weights, offset[first:last]):
            pass
    return ends[0].reshape(count, width), ends[1].reshape(count, width)


def _rows(piece: Piece, width: int) -> tuple[sp.csr_array, Array]:
    """Inequalities matrix @ points + offset <= 0 that every feasible sequence meets."""
    block = mixed(piece.block, piece.mixing, width)
    own = Description(block)
    rows = [own.inequalities, own.equalities, -own.equalities]
    for shape in own.shapes:
        if shape.kind in (ShapeKind.NORM, ShapeKind.L1):
            # No entry of a vector exceeds its norm.
            level = shape.level[np.zeros(shape.inner.shape[0], dtype=np.intp)]
            rows += [level + shape.inner, level - shape.inner]
    stacked = sp.csr_array(sp.vstack(rows))
    return stacked[:, : own.dimension], stacked @ own.offsets(block)[0]


def _tighten(ends: Array, rows: Array, columns: Array, weights: Array, offset: Array) -> bool:
    """Bound each entry whose row has bounds on all the others. Whether an end became finite."""
    sides = (weights < 0).astype(np.intp)
    least = weights * ends[sides, columns]
    is_free = np.isinf(least)
    least = np.where(is_free, 0.0, least)
    free, total, size = (
        np.bincount(rows, each, len(offset))[rows] for each in (is_free, least, np.abs(least))
    )
    room = least - total - offset[rows] + MEMBERSHIP * (size + np.abs(offset[rows]))
    is_new = (free == is_free) & np.isinf(ends[1 - sides, columns]) & np.isfinite(room / weights)
    for side, tightest in enumerate((np.minimum, np.maximum)):
        own = is_new & (sides == side)
        tightest.at(ends[1 - side], columns[own], (room / weights)[own])
    return bool(is_new.any())
