"""Proved boxes around polyhedra, by arithmetic on their ends alone.

A box is its `sides`, [-lower, upper], and a polyhedron's `ends` are [-lower, upper] of `Rows`.
Both have a row for each polyhedron, and no row has any bearing on another's last digit.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxonline.core.primitives import Array
from cvxonline.core.rounding import finite_part, sum_error, weighted_ends
from cvxonline.sets.proofs import axes_of

# A combination of rows may miss its axis by this much in all, which is charged at the set's extent.
_MOST_LEAK = 1e-6
# An equality counts this many times a range, since it adds no width.
_FIRM = 1e3
# With more entries than this for each column, rows tighten only the sides that are still open.
_SPARSE = 4


class Certificates:
    """Combinations of the rows that bound some sides, whatever the ends.

    Args:
        matrix: The rows.
        is_limit: Which ends are finite.
        sides: The side that each combination is meant for.
        weights: Its weight on each row.

    Attributes:
        sides: Those of them that are proved.
    """

    def __init__(self, matrix: Array, is_limit: Array, sides: Array, weights: Array) -> None:
        count, (has_lower, has_upper) = matrix.shape[1], is_limit.reshape(2, -1)
        weights = weights * np.where(weights > 0, has_upper[count:], has_lower[count:])
        rest = axes_of(sides, count) - weights @ matrix
        held = rest * np.where(rest > 0, has_upper[:count], has_lower[:count])
        errors = sum_error(len(matrix)) * (np.abs(weights) @ np.abs(matrix) + np.abs(rest))
        leaks = np.abs(rest - held) + errors
        is_proved = leaks.sum(axis=1) <= _MOST_LEAK
        while True:
            is_closed = np.append(has_lower[:count], has_upper[:count])
            is_closed[sides[is_proved]] = True
            is_open = ~is_closed.reshape(2, -1).all(axis=0)
            if not (is_lost := is_proved & leaks[:, is_open].any(axis=1)).any():
                break
            is_proved &= ~is_lost
        signed = np.hstack([held, weights])[is_proved]
        self.sides, self._leaks = sides[is_proved], 2 * leaks[is_proved].sum(axis=1)
        self._weights = np.maximum(np.hstack([-signed, signed])[:, is_limit], 0.0)
        self._errors = sum_error(is_limit.sum()) * self._weights.sum(axis=1)
        self._is_limit = is_limit

    def tighten(self, box: Array, ends: Array) -> None:
        """Lower some sides of `box`, in place."""
        if not len(self.sides):
            return
        ends = np.ascontiguousarray(ends[:, self._is_limit])
        largest = np.abs(ends).max(axis=1, keepdims=True)
        levels = np.matvec(self._weights, ends) + self._errors * largest
        # No closed entry is larger than twice this, since the leaks are small.
        extent = np.maximum(np.abs(levels).max(axis=1, keepdims=True), largest)
        box[:, self.sides] = np.minimum(box[:, self.sides], levels + self._leaks * extent)


def eliminated(matrix: Array, is_limit: Array, is_equality: Array) -> Certificates:
    """The bounds on unbounded entries that follow by solving the two-sided rows for them."""
    count, is_closed = matrix.shape[1], np.logical_and(*is_limit.reshape(2, -1))
    used, is_used = np.flatnonzero(is_closed[count:]), is_closed[count:]
    free = np.flatnonzero(~is_limit.reshape(2, -1)[:, :count].any(axis=0))
    free = free[matrix[np.ix_(used, free)].any(axis=0)]
    weights, firmness = np.zeros((len(free), len(matrix))), 1 + _FIRM * is_equality[count:][used]
    if len(free) and is_used.any():
        weights[:, used] = np.linalg.pinv(firmness[:, None] * matrix[np.ix_(used, free)]) * firmness
    sides = np.append(free, count + free)
    return Certificates(matrix, is_limit, sides, np.concatenate([-weights, weights]))


def closed_by_rows(box: Array, matrices: Array, low: Array, high: Array) -> Array:
    """Boxes that each one's own rows tighten."""
    is_equality = (low == high).all(axis=0)
    equal, levels = matrices[:, is_equality], high[:, is_equality]
    is_open = np.asarray(np.isinf(box).reshape(2 * len(box), -1).any(axis=0))
    if 0 < is_open.sum() <= is_equality.sum():
        # Along a chain such as dynamics, one row at a time would compound the slack.
        box = np.fmin(box, _solved_for(is_open, box, equal, levels))
    return _propagated(box, np.hstack([matrices, -equal]), np.hstack([high, -levels]))


def _solved_for(is_open: Array, box: Array, matrices: Array, levels: Array) -> Array:
    """The sides of the open entries, where equalities give them from the others, or NaN."""
    (_, height, count), own = matrices.shape, matrices[..., is_open]
    error, identity = sum_error(height + count), np.eye(own.shape[2])
    inverse = np.linalg.solve(own.mT @ own + error * identity, own.mT)
    weights, sizes = inverse @ (others := matrices[..., ~is_open]), np.abs(inverse)
    down, up = box.reshape(len(box), 2, -1)[..., ~is_open].swapaxes(0, 1)
    middles = np.matvec(inverse, levels) - np.matvec(weights, up - down) / 2
    terms = np.abs(levels) + np.matvec(np.abs(others), np.abs(up) + np.abs(down))
    reach = np.matvec(np.abs(weights), up + down) / 2 + 2 * error * np.matvec(sizes, terms)
    leaks = np.abs(identity - inverse @ own).sum(axis=2)
    leaks += error * np.matvec(sizes, np.abs(own).sum(axis=2))
    # No open entry is larger than twice this, if the leaks are small.
    reach += 2 * leaks * (np.abs(middles) + reach).max(axis=1, keepdims=True)
    reach[~(leaks.max(axis=1) <= _MOST_LEAK)] = np.nan
    found = np.full(box.shape, np.nan)
    found[:, np.tile(is_open, 2)] = np.hstack([reach - middles, reach + middles])
    return found


def _propagated(box: Array, matrices: Array, levels: Array) -> Array:
    """Each row, which is at most its level, bounds an entry once its others are bounded."""
    (columns, rows), count = np.nonzero(matrices.any(axis=0).T), matrices.shape[2]
    if not len(rows):
        return box
    values, levels = matrices[:, rows, columns].T, levels.T
    by_row = sp.csr_array((np.ones(len(rows)), (rows, range(len(rows)))), (len(levels), len(rows)))
    reached, starts = np.unique(columns, return_index=True)
    sides, is_wanted = box.T.copy(), np.ones(box.T.shape, dtype=bool)
    while True:
        terms = weighted_ends(-values, -sides[columns], sides[count + columns])
        is_open, known, found = np.isinf(terms), finite_part(terms), np.full(sides.shape, np.inf)
        rooms = levels + by_row @ known
        rooms += sum_error(count) * (np.abs(levels) + by_row @ np.abs(known))
        reach = (rooms[rows] - known) / np.abs(values)
        reach[(by_row @ is_open)[rows] > is_open] = np.inf
        for first, is_side in ((0, values < 0), (count, values > 0)):
            found[first + reached] = np.fmin.reduceat(np.where(is_side, reach, np.inf), starts)
        is_lower = is_wanted & (found < sides)
        sides[is_lower] = found[is_lower]
        if not (is_lower.any() and (is_wanted := np.isinf(sides)).any()):
            return np.ascontiguousarray(sides.T)


class _Pass(NamedTuple):
    """For each entry used: its row, its own side and its size. Those of one target are together."""

    rows: Array
    own: Array
    sizes: Array
    starts: Array
    targets: Array


class Propagation:
    """Each row bounds each of its entries, once the others are bounded.

    Args:
        matrix: The rows.
        is_limit: Which ends are finite.
        is_closed: Which sides are finite at first.

    Attributes:
        is_closed: Which sides are finite in the end.
    """

    def __init__(self, matrix: Array, is_limit: Array, is_closed: Array) -> None:
        (height, count), (rows, columns) = matrix.shape, matrix.nonzero()
        values = matrix[rows, columns]
        rows = np.append(count + rows, 2 * count + height + rows)
        values, columns = np.append(-values, values), np.tile(columns, 2)
        is_used = is_limit[rows]
        rows, columns, values = rows[is_used], columns[is_used], values[is_used]
        # Each row now reads: the sum of size * (the entry's target side) is at most its end.
        own, targets = columns + count * (values < 0), columns + count * (values > 0)
        shape, sizes = (len(is_limit), 2 * count), np.abs(values)
        self._weights, self._passes = sp.csr_array((sizes, (rows, own)), shape), []
        self._error = sum_error(int(np.bincount(rows).max(initial=0)))
        self.is_closed = is_closed = is_closed.copy()
        is_wanted = ~is_closed | (np.count_nonzero(values) <= 2 * _SPARSE * count)
        while True:
            gaps = np.bincount(rows, ~is_closed[own], len(is_limit))
            used = np.flatnonzero((gaps[rows] == ~is_closed[own]) & is_wanted[targets])
            if not len(used):
                break
            used = used[np.argsort(targets[used], kind="stable")]
            reached, starts = np.unique(targets[used], return_index=True)
            self._passes.append(_Pass(rows[used], own[used], sizes[used, None], starts, reached))
            is_closed[reached] = True
            is_wanted = ~is_closed

    def tighten(self, box: Array, ends: Array) -> None:
        """Lower some sides of `box`, in place."""
        sides, levels = box.T, finite_part(ends.T)
        for rows, own, sizes, starts, targets in self._passes:
            known = finite_part(sides)
            rooms = levels + self._weights @ known
            rooms += self._error * (np.abs(levels) + self._weights @ np.abs(known))
            found = np.minimum.reduceat(rooms[rows] / sizes - known[own], starts)
            sides[targets] = np.minimum(sides[targets], found)
