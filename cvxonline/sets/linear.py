"""Linear constraints as bounds and distinct two-sided rows, and the simplest set they make."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import null_space

from cvxonline.core.arrays import quietly
from cvxonline.core.errors import EmptySetError
from cvxonline.core.primitives import Array, norm
from cvxonline.core.rounding import is_even, power_of_two, upper_ratio, weighted_ends, without_idle
from cvxonline.core.tolerances import EVEN, LAST_DIGIT, LAST_DIGITS, LEAST_DIVISOR, NOISE, SAME
from cvxonline.sets.boxes import AffineSet, Box
from cvxonline.sets.domain import Domain
from cvxonline.sets.polyhedra import Polyhedron
from cvxonline.sets.slices import BoxSlice, Simplex, Slab
from cvxonline.solvers.linear import EMPTY, Rows, column_units, independent_rows

# Rows are one direction if the ratios of their entries agree in this many bits.
_BITS = 49
# A simplex works with x - lower, which loses digits as its mass exceeds the entries' sum, and 1.
_LARGEST_MASS = 1e4
# A sum keeps its last digits unless its terms are over this many times as large.
_CANCELLING = 4.0
# Equalities are dependent if, in their entries' units, they are so to this many digits.
_DEPENDENT = 1e-11


class Linear(NamedTuple):
    """lower <= x <= upper and low <= matrix @ x <= high, for dense rows of about unit length."""

    lower: Array
    upper: Array
    matrix: Array
    low: Array
    high: Array


class Directions:
    """Rows that are at most 0, grouped by direction: first the axes, then those of `matrix`."""

    def __init__(self, rows: sp.csr_array, dimension: int) -> None:
        normals, self._offsets = sp.csr_array(rows[:, :dimension]), rows
        normals.eliminate_zeros()
        normals.sort_indices()
        counts, self._dimension = np.diff(normals.indptr), dimension
        self._used, self._vacuous = np.flatnonzero(counts), np.flatnonzero(counts == 0)
        normals = normals[self._used]
        firsts = normals.indptr[:-1]
        leading = normals.data[firsts]
        self._groups, self._factors = normals.indices[firsts].astype(np.intp), leading.copy()
        fractions, exponents = np.frexp(normals.data / np.repeat(leading, counts[self._used]))
        ratios = np.ldexp(np.round(np.ldexp(fractions, _BITS)), exponents - _BITS)
        # The first row of a direction stands for it, scaled so that it keeps its digits.
        scales = power_of_two(np.sqrt((normals**2).sum(axis=1))) * np.sign(leading)
        distinct: dict[bytes, tuple[int, np.intp]] = {}
        for k in np.flatnonzero(counts[self._used] > 1):
            own = slice(normals.indptr[k], normals.indptr[k + 1])
            key = normals.indices[own].tobytes() + ratios[own].tobytes()
            self._groups[k], first = distinct.setdefault(key, (dimension + len(distinct), k))
            self._factors[k] = scales[first] * (leading[k] / leading[first])
        self._is_binary = bool((np.abs(np.frexp(self._factors)[0]) == 0.5).all())
        normals.data /= np.repeat(scales, counts[self._used])
        self.matrix = normals[[k for _, k in distinct.values()]]
        sides = self._groups + (self._factors > 0) * (dimension + len(distinct))
        order = np.argsort(sides, kind="stable")
        self._used, self._factors = self._used[order], self._factors[order]
        self._sides, self._starts = np.unique(sides[order], return_index=True)

    def ends(self, offsets: Array) -> tuple[Array, Array]:
        """The least and the largest value allowed along each direction, by every row of offsets."""
        lower, upper, is_met = self.all_ends(offsets)
        if not is_met.all():
            raise EmptySetError("The feasible set is empty: a constraint holds for no decision.")
        return ordered(lower.max(axis=0), upper.min(axis=0))

    def limits(self, offsets: Array, box: tuple[Array, Array] | None = None) -> tuple[Rows, Array]:
        """The constraints of each row of offsets, within its `box`, and which may have members."""
        (lower, upper, is_met), count = self.all_ends(offsets), self._dimension
        if box:
            lower[:, :count] = np.maximum(lower[:, :count], box[0])
            upper[:, :count] = np.minimum(upper[:, :count], box[1])
        lower, is_crossed = joined(lower, upper)
        is_met &= ~is_crossed.any(axis=1) & np.isfinite(offsets).all(axis=1)
        return Rows(self.matrix.toarray(), lower, upper), is_met

    @cached_property
    def weights(self) -> sp.csr_array:
        """The `side_weights` of `matrix`."""
        return side_weights(self.matrix.toarray())

    def all_ends(self, offsets: Array) -> tuple[Array, Array, Array]:
        """The same for each row, not yet `ordered`, and which meet the limits on data."""
        constants, is_met = self._offsets @ offsets.T, np.ones(len(offsets), dtype=bool)
        if (constants[self._vacuous] > 0).any():
            # The terms of a constraint on data alone are summed before it gets here.
            sizes = abs(self._offsets) @ np.abs(offsets.T) + np.abs(offsets).max(axis=1).clip(max=1)
            is_met = ~(constants > NOISE * sizes)[self._vacuous].any(axis=0)
        divide = np.divide if self._is_binary else upper_ratio
        levels = divide(-constants[self._used], np.abs(self._factors)[:, None])
        ends = np.full((2 * (self._dimension + self.matrix.shape[0]), len(offsets)), np.inf)
        if len(levels):
            ends[self._sides] = np.minimum.reduceat(levels, self._starts)
        ends, half = np.ascontiguousarray(ends.T), len(ends) // 2
        return 0.0 - ends[:, :half], ends[:, half:] + 0.0, is_met


def ordered(lower: Array, upper: Array) -> tuple[Array, Array]:
    """Two ends, made equal where only rounding parts them."""
    lower, is_crossed = joined(lower, upper)
    if is_crossed.any():
        raise EmptySetError(EMPTY)
    return lower, upper


def joined(lower: Array, upper: Array) -> tuple[Array, Array]:
    """The lower ends that `ordered` gives, and which are above the upper by more than rounding."""
    sizes = np.minimum(np.abs(lower), np.abs(upper))
    is_one = np.isfinite(sizes) & (upper - lower <= LAST_DIGIT * sizes)
    return np.where(is_one, upper, lower), lower - upper > SAME * sizes


def side_weights(matrix: Array) -> sp.csr_array:
    """What each end of each row, upper ends first, takes of each side of a box, lower first."""
    owners, entries = matrix.nonzero()
    values = np.append(matrix[owners, entries], -matrix[owners, entries])
    owners, entries = np.append(owners, len(matrix) + owners), np.tile(entries, 2)
    entries = entries + matrix.shape[1] * (values < 0)
    return sp.csr_array((np.abs(values), (owners, entries)), shape=np.multiply(2, matrix.shape))


@quietly
def forced(rows: Rows, weights: sp.csr_array) -> Rows:
    """The same sets, with the entries fixed that a row leaves only one end of their bounds.

    The ends have a row for each set. As inequalities, such bounds would leave a set no room.
    `weights` are the matrix's `side_weights`.
    """
    (matrix, lower, upper), count = _solved(rows), rows.matrix.shape[1]
    # Each end of a row has the room of its level, plus its weights times the box's sides.
    levels = np.hstack([upper[:, count:], -lower[:, count:]]).T
    sides = np.hstack([-lower[:, :count], upper[:, :count]]).T.copy()
    while True:
        sizes = weights @ np.abs(sides)
        is_forcing = (np.abs(levels + weights @ sides) <= LAST_DIGIT * sizes) & (sizes < np.inf)
        if not is_forcing.any():
            break
        # A term that is small beside the others may have more room than the sum shows.
        widths = np.tile(sides[:count] + sides[count:], (2, 1))
        owners = np.arange(len(levels)).repeat(np.diff(weights.indptr))
        spans = weights.data[:, None] * np.nan_to_num(widths, posinf=LEAST_DIVISOR)[weights.indices]
        places, sets = np.nonzero((spans > 0) & (EVEN * spans < sizes[owners]))
        is_forcing[owners[places], sets] = False
        is_held = (weights.T @ is_forcing > 0) & (widths > 0)
        is_held &= ~np.roll(is_held, count, axis=0)
        if not is_held.any():
            break
        sides = np.where(np.roll(is_held, count, axis=0), -np.roll(sides, count, axis=0), sides)
    down, up = 0.0 - sides[:count].T, sides[count:].T + 0.0
    return Rows(matrix, np.hstack([down, lower[:, count:]]), np.hstack([up, upper[:, count:]]))


def _solved(rows: Rows) -> Rows:
    """The same sets, with each entry fixed that is the last free one of an equality.

    Otherwise a solver's rounding of it would be all of that row's terms, if it is near zero.
    """
    (matrix, lower, upper), count = rows, rows.matrix.shape[1]
    if not (lower == upper)[:, :count].any():
        return rows
    is_open, lower, upper = (lower == upper)[:, count:], lower.copy(), upper.copy()
    while True:
        is_free = (lower < upper)[:, :count]
        sets, last = np.nonzero(is_open & (1.0 * is_free @ (matrix != 0).T == 1))
        if not len(last):
            return Rows(matrix, lower, upper)
        is_open[sets, last], own, levels = False, matrix[last], upper[sets, count + last]
        entries = (own * is_free[sets]).nonzero()[1]
        terms = own * np.where(is_free[sets], 0.0, upper[sets, :count])
        rest = levels - terms.sum(axis=1)
        found = rest / matrix[last, entries]
        is_sure = _CANCELLING * np.abs(rest) >= np.abs(levels) + np.abs(terms).sum(axis=1)
        is_sure &= (lower[sets, entries] <= found) & (found <= upper[sets, entries])
        places = sets[is_sure], entries[is_sure]
        lower[places] = upper[places] = found[is_sure]


def linear_set(linear: Linear) -> Domain:
    """The simplest kind of set that has these constraints."""
    lower, upper, matrix, low, high = linear
    if not len(matrix):
        return Box.between(lower, upper)
    rows = Rows(matrix, np.append(lower, low), np.append(upper, high))
    if len(matrix) > 1:
        alone = Rows(matrix, rows.lower[None], rows.upper[None])
        _, (least,), (most,) = forced(alone, side_weights(matrix))
        rows, lower, upper = Rows(matrix, least, most), least[: len(lower)], most[: len(lower)]
    is_limited = np.isfinite(lower) | np.isfinite(upper)
    if len(matrix) == 1 and is_limited.any() and (found := _slice(rows)):
        return found
    is_equality, is_fixed = low == high, lower == upper
    if len(matrix) == 1 and not is_limited.any():
        return AffineSet(rows) if is_equality[0] else Slab(rows)
    if is_equality.any():
        # DAQP needs independent equalities, the fixed entries among them.
        equalities, fixed = matrix[is_equality], np.where(is_fixed, lower, 0.0)
        sizes = np.abs(low[is_equality]) + np.abs(equalities) @ np.abs(fixed)
        levels = low[is_equality] - equalities @ fixed
        chosen = independent_rows(equalities * ~is_fixed, levels, sizes)
        kept = np.append(np.flatnonzero(is_equality)[chosen], np.flatnonzero(~is_equality))
        if not len(kept):
            return Box(lower, upper)
        rows = Rows(matrix[kept], np.append(lower, low[kept]), np.append(upper, high[kept]))
    is_affine = is_equality.all() and (is_fixed | ~is_limited).all()
    is_closed_form = is_affine and _is_tame(rows.matrix[:, ~is_fixed])
    return AffineSet(rows) if is_closed_form else Polyhedron(rows)


def shadow_normals(equalities: Array, scales: Array, count: int) -> Array:
    """Orthonormal rows across what equalities allow the first `count` entries, given units."""
    rows = equalities * scales
    free = null_space(rows / np.maximum(norm(rows), LEAST_DIVISOR)[:, None], _DEPENDENT)
    left, lengths, _ = np.linalg.svd(free[:count])
    normals = left[:, np.count_nonzero(lengths > _DEPENDENT) :].T
    normals = np.where(np.abs(normals) > _DEPENDENT, normals, 0.0) / scales[:count]
    # Householder's method keeps the digits of small entries only if the large ones come first.
    order = np.argsort(-np.abs(normals).max(axis=0, initial=0.0), kind="stable")
    return np.ascontiguousarray(np.linalg.qr(normals.T[order])[0][np.argsort(order)].T)


def _is_tame(matrix: Array) -> bool:
    """Whether a pseudo-inverse in floats projects on these equalities to nearly all digits."""
    if len(matrix) == 1:
        return True
    values = np.linalg.svd(matrix, compute_uv=False)
    is_independent = len(values) == len(matrix) and values[0] <= EVEN**2 * values[-1]
    return is_independent and is_even(column_units(matrix))


def _slice(rows: Rows) -> Domain | None:
    (normal,), (lower, low), (upper, high) = rows[0], *((end[:-1], end[-1]) for end in rows[1:])
    if not normal.all() or (lower == upper).any():
        return None
    falling, rising = -weighted_ends(-normal, lower, upper), weighted_ends(normal, lower, upper)
    least, most = math.fsum(falling.tolist()), math.fsum(rising.tolist())
    if low <= least and most <= high:
        return Box(lower, upper)
    below, above = np.abs(falling).sum(), np.abs(rising).sum()
    sides = (1.0, high - least, below), (-1.0, most - low, above)
    for sign, room, size in sides:
        if room < -SAME * size:
            raise EmptySetError(EMPTY)
        if room <= LAST_DIGIT * size < np.inf:
            corner = np.where(sign * normal > 0, lower, upper)
            return Box(corner, corner)
    # The row may bound the side of an entry that the box leaves open.
    low, high = max(low, least - LAST_DIGIT * below), min(high, most + LAST_DIGIT * above)
    sign, room, size = (1.0, high - least, below) if least > -np.inf else (-1.0, most - low, above)
    if not np.isfinite(room):
        return None
    error = LAST_DIGIT * (size + room) * (size > 0 or np.frexp(normal[0])[0] != 0.5)
    if low == high and np.ptp(normal) == 0 and sign > 0:
        mass = room / normal[0]
        is_small = mass <= _LARGEST_MASS * max(abs(high) / normal[0], 1.0)
        if is_small and (upper - lower >= (room - error) / normal[0]).all():
            # The upper bounds follow from the others, and would only make the vertices degenerate.
            rows = rows._replace(upper=np.append(np.full(len(normal), np.inf), high))
            return Simplex(rows, mass, error / normal[0])
    start = np.where(sign * normal > 0, lower, upper)
    end = start + sign * (room + LAST_DIGITS * (size + room)) / normal
    lower = np.maximum(lower, np.minimum(start, end))
    upper = np.minimum(upper, np.maximum(start, end))
    if not np.isfinite(without_idle(lower, upper)).all():
        return None
    return BoxSlice(rows, lower, upper, float(low), float(high))
