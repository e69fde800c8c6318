"""Linear constraints as bounds and distinct two-sided rows, and the simplest set they make."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxonline.core.errors import EmptySetError
from cvxonline.core.primitives import Array
from cvxonline.sets.boxes import AffineSet, Box
from cvxonline.sets.domain import Domain, weighted_ends
from cvxonline.sets.polyhedra import EMPTY, Polyhedron, orthonormal_equalities
from cvxonline.sets.slices import BoxSlice, Simplex, Slab
from cvxonline.solvers.quadratic import Rows

# Ends this close, relative to their size, are one number written in two ways.
SAME = 1e-12


class Linear(NamedTuple):
    """lower <= x <= upper and low <= matrix @ x <= high, for dense rows of unit length."""

    lower: Array
    upper: Array
    matrix: Array
    low: Array
    high: Array


class Directions:
    """Rows that are at most 0, grouped by direction: first the axes, then those of `matrix`."""

    def __init__(self, rows: Any, dimension: int) -> None:
        normals, self._offsets = sp.csr_array(rows[:, :dimension]), rows
        normals.eliminate_zeros()
        normals.sort_indices()
        counts, self._dimension = np.diff(normals.indptr), dimension
        self._used, self._vacuous = np.flatnonzero(counts), np.flatnonzero(counts == 0)
        normals = normals[self._used]
        firsts = normals.indptr[:-1]
        self._factors = np.sqrt((normals**2).sum(axis=1)) * np.sign(normals.data[firsts])
        normals = sp.csr_array(sp.diags_array(1.0 / self._factors) @ normals)
        normals.sort_indices()
        self._groups = normals.indices[firsts].astype(np.intp)
        distinct: dict[bytes, tuple[int, Any]] = {}
        for k in np.flatnonzero(counts[self._used] > 1):
            own = slice(normals.indptr[k], normals.indptr[k + 1])
            key = normals.indices[own].tobytes() + np.round(normals.data[own], 14).tobytes()
            self._groups[k] = distinct.setdefault(key, (dimension + len(distinct), k))[0]
        self.matrix = normals[[k for _, k in distinct.values()]]

    def ends(self, offsets: Array) -> tuple[Array, Array]:
        """The least and the largest value allowed along each direction."""
        constants = self._offsets @ offsets
        if (constants[self._vacuous] > SAME * np.abs(offsets).max()).any():
            raise EmptySetError("The feasible set is empty: a constraint holds for no decision.")
        levels, is_upper = -constants[self._used] / self._factors, self._factors > 0
        upper = np.full(self._dimension + self.matrix.shape[0], np.inf)
        lower = -upper
        np.minimum.at(upper, self._groups[is_upper], levels[is_upper])
        np.maximum.at(lower, self._groups[~is_upper], levels[~is_upper])
        return ordered(lower + 0.0, upper + 0.0)


def ordered(lower: Any, upper: Any, size: Any = 0.0) -> tuple[Any, Any]:
    """Two ends, made equal where only rounding parts them."""
    slack = SAME * (np.minimum(np.abs(lower), np.abs(upper)) + size)
    if np.any(lower - upper > slack):
        raise EmptySetError(EMPTY)
    return np.where(np.isfinite(slack) & (upper - lower <= slack), upper, lower), upper


def linear_set(linear: Linear) -> Domain:
    """The simplest kind of set that has these constraints."""
    lower, upper, matrix, low, high = linear
    is_free = not (np.isfinite(lower).any() or np.isfinite(upper).any())
    if not len(matrix):
        return Box.between(lower, upper)
    if (
        len(matrix) == 1
        and not is_free
        and (found := _slice(lower, upper, matrix[0], low[0], high[0]))
    ):
        return found
    is_equality = low == high
    if len(matrix) == 1 and is_free and not is_equality[0]:
        return Slab(matrix[0], low[0], high[0])
    if not is_equality.any():
        return Polyhedron(Rows(matrix, np.append(lower, low), np.append(upper, high)))
    # DAQP needs independent equalities, so fixed entries join them before they are reduced.
    fixed = lower == upper
    equalities = np.concatenate([matrix[is_equality], np.eye(len(lower))[fixed]])
    normals, levels, _ = orthonormal_equalities(
        equalities, np.append(low[is_equality], lower[fixed])
    )
    lower, upper = np.where(fixed, -np.inf, lower), np.where(fixed, np.inf, upper)
    if is_equality.all() and not (np.isfinite(lower).any() or np.isfinite(upper).any()):
        return AffineSet(normals, levels)
    ends = (
        np.concatenate([own, levels, end[~is_equality]])
        for own, end in ((lower, low), (upper, high))
    )
    return Polyhedron(Rows(np.concatenate([normals, matrix[~is_equality]]), *ends))


def _slice(lower: Array, upper: Array, normal: Array, low: float, high: float) -> Domain | None:
    if not normal.all() or (lower == upper).any():
        return None
    least, most = (
        -weighted_ends(-normal, lower, upper).sum(),
        weighted_ends(normal, lower, upper).sum(),
    )
    if low <= least and most <= high:
        return Box(lower, upper)
    size = np.abs(normal) @ np.abs(Box(lower, upper).project(0.0 * normal))
    low, high = map(float, ordered(max(low, least), min(high, most), size))
    # The row may bound the side of an entry that the box leaves open.
    if np.isfinite(high - least):
        start = np.where(normal > 0, lower, upper)
        lower, upper = _tightened(lower, upper, start, start + max(high - least, 0.0) / normal)
    elif np.isfinite(most - low):
        start = np.where(normal > 0, upper, lower)
        lower, upper = _tightened(lower, upper, start, start - max(most - low, 0.0) / normal)
    if not np.isfinite(upper - lower).all():
        return None
    if min(high - least, most - low) <= SAME * (size + abs(high)):
        corner = np.where((normal > 0) == (high - least < most - low), lower, upper)
        return Box(corner, corner)
    if low == high and np.ptp(normal) == 0 and normal[0] > 0:
        mass = float(f"{(high - least) / normal[0]:.15g}")
        if (upper - lower >= mass * (1 - SAME)).all():
            return Simplex(lower, mass)
    return BoxSlice(lower, upper, normal, low, high)


def _tightened(lower: Array, upper: Array, first: Array, second: Array) -> tuple[Array, Array]:
    return np.maximum(lower, np.minimum(first, second)), np.minimum(
        upper, np.maximum(first, second)
    )
