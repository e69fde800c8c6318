"""Many polyhedra of one family, and what is found for all of them at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np

from cvxonline.core.primitives import Array, diagonal_of, norm
from cvxonline.core.rounding import box_support, finite_part, power_of_two, sum_error, upper_sum
from cvxonline.core.tolerances import EVEN, LAST_DIGIT, LAST_DIGITS, NOISE
from cvxonline.sets.families import DEPENDENT, INDEPENDENT, Family
from cvxonline.sets.intervals import closed_by_rows
from cvxonline.sets.programs import NEAR, widths_of
from cvxonline.solvers.linear import REACH, SOLVED, Rows
from cvxonline.solvers.quadratic import Projector, in_turn, kinds_of, scaled_ends

# A centre clears each inequality by the first of these shares of its variation that leaves one.
_MARGINS = (2.0**-2, 2.0**-5, 2.0**-10)
# The families that are kept for later rounds.
_FAMILIES = 32
# Matrices that differ by the round are stacked up to this many floats at a time.
_STACKED_FLOATS = 4_000_000


class Families:
    """Sorts the polyhedra of one matrix into families."""

    def __init__(self) -> None:
        self._known: dict[bytes, Family] = {}

    def __call__(
        self, limits: Rows, is_wanted: Array, turning: Rows | None = None
    ) -> Iterator[tuple[list[int], Polyhedra]]:
        """The wanted rows of ends and their polyhedra, a family at a time."""
        (matrix, lower, upper), groups = limits, defaultdict(list)
        keys = Family.key(lower, upper)
        floats = (matrix.size + turning.matrix[0].size) * bool(turning.upper.size) if turning else 0
        for row in np.flatnonzero(is_wanted).tolist():
            groups[keys[row].tobytes(), row * floats // _STACKED_FLOATS].append(row)
        for (key, _), rows in groups.items():
            if (family := self._known.get(key)) is None:
                family = Family(Rows(matrix, lower[rows[0]], upper[rows[0]]))
                self._known = dict(list(self._known.items())[-_FAMILIES:]) | {key: family}
            if family.is_tame:
                box = family.boxes(ends := np.hstack([-lower[rows], upper[rows]]))
                family.tighten(box, ends)
                own = turning and turning.take(np.array(rows))
                yield rows, Polyhedra(family, lower[rows], upper[rows], box, own)


def no_rows(count: int, dimension: int) -> Rows:
    """What turns in each of `count` polyhedra, if nothing does."""
    return Rows(np.zeros((count, 0, dimension)), *np.zeros((2, count, 0)))


class Polyhedra:
    """Some of a family, with a row of `lower` and `upper` each. No row affects another.

    Args:
        family: What they share.
        lower: The lower ends, as in `Rows`.
        upper: The upper ends.
        box: The sides of boxes around them, but for the idle limits.
        turning: Further rows that each has for itself, with their ends and no bounds.

    Attributes:
        sizes: A power of two that is a typical length.
        reaches: How long a point may be for floats to place it; infinite if no span is known.
        allowed: The rows' ends, wider by what a sound solve may miss them by.
        is_plain: Whether floats can be left to project on it.
    """

    def __init__(
        self, family: Family, lower: Array, upper: Array, box: Array, turning: Rows | None = None
    ) -> None:
        self.family, count, every = family, family.dimension, slice(None)
        turning = turning or no_rows(len(box), count)
        self.turning, low, high = turning.matrix, turning.lower, turning.upper
        self.turns = bool(high.size)
        real = np.abs(np.where(family.is_limit, np.hstack([lower, upper]), 0.0))
        if self.turns:
            box = closed_by_rows(box, self.turning, low, high)
            lower, upper = np.hstack([lower, low]), np.hstack([upper, high])
        self.lower, self.upper = lower, upper
        self.real_bounds = down, up = -box[:, :count], box[:, count:]
        self.bounds = np.maximum(down, lower[:, :count]), np.minimum(up, upper[:, :count])
        extents = np.abs(finite_part(box)).max(axis=1, keepdims=True)
        is_fixed = family.along[:count] == 0
        widths = np.where(is_fixed, 0.0, up - down)
        is_closed = np.isfinite(widths).all(axis=1)
        sizes = np.maximum(extents, (real.max(axis=1) * ~is_closed)[:, None])
        self.sizes, ranges = power_of_two(sizes), np.where(lower < upper, upper - lower, np.inf)
        spans = np.where(is_fixed, np.inf, widths).min(axis=1)
        self.reaches = REACH * np.minimum(spans, ranges.min(axis=1))
        self.is_plain = family.is_tame & (self.sizes[:, 0] < self.reaches)
        self.along, self._normals = family.along[None], family.normals[None]
        self._matrix, self._kinds, self._used = family.posed
        if self.turns:
            self._take_in_turning(low, high)
        if not is_closed.all():
            # Rows that turn may bound a set whose box is open.
            self.is_plain &= is_closed | (not self.turns and family.is_even)
        self._variation = np.minimum(self._terms(every, np.minimum(widths, 2 * self.sizes)), ranges)
        slack = SOLVED * np.minimum(self._terms(every, finite_part(widths)), ranges)[:, count:]
        self.allowed = lower[:, count:] - slack, upper[:, count:] + slack
        self.origins = None if family.basis is None else family.origins(upper)
        self.ends = self._posed(lower, upper, every)

    def _take_in_turning(self, low: Array, high: Array) -> None:
        """Extend what the family knows of its rows."""
        known, is_equality = self.family.normals, (low == high).all(axis=0)
        tangents = self.turning - self.turning @ known.T @ known
        turn, triangle = np.linalg.qr(tangents[:, is_equality].mT)
        lengths, dimension = norm(tangents - tangents @ turn @ turn.mT), self.family.dimension
        self.is_plain &= (np.abs(diagonal_of(triangle)) > INDEPENDENT).all(axis=1)
        self.is_plain &= len(known) + is_equality.sum() < dimension
        self.is_plain &= ((lengths > EVEN * DEPENDENT) | is_equality).all(axis=1)
        # The box may be far larger than the set, whose scale then shows only in the levels.
        self.is_plain &= self.sizes[:, 0] < REACH * np.where(high, np.abs(high), np.inf).min(axis=1)
        self.along = np.hstack([np.repeat(self.along, len(low), 0), lengths * ~is_equality])
        self._normals = np.concatenate([np.repeat(self._normals, len(low), 0), turn.mT], axis=1)
        self._kinds = np.append(self._kinds, kinds_of(Rows(self.turning, low, high)))
        self._used = np.append(self._used, len(self.family.along) + np.arange(len(is_equality)))

    @cached_property
    def found(self) -> tuple[Array, Array, Array]:
        """A point for each, whether it is a member, and whether it clears every inequality.

        Each solve starts from the last, so a point's last digits depend on the rows before it.
        """
        points, is_roomy = np.full(self.bounds[0].shape, np.nan), np.zeros_like(self.is_plain)
        rows, is_member = np.flatnonzero(self.is_plain), is_roomy.copy()
        points[rows], is_roomy[rows] = self._inside(rows, _MARGINS[-1], is_warm=True)
        if len(rows := rows[~is_roomy[rows]]):
            points[rows], is_member[rows] = self._inside(rows, 0.0, is_warm=True)
        return points, is_member | is_roomy, is_roomy

    def members(self, rows: Array) -> Array:
        """For some rows, the point that was `found` if it clears every inequality, or NaN."""
        points, _, is_roomy = self.found
        return np.where(is_roomy[rows, None], points[rows], np.nan)

    def centers(self, rows: Array | int) -> Array:
        """For some rows, a point well inside that no other row has a bearing on, or NaN."""
        return self._centers[rows]

    @cached_property
    def _centers(self) -> Array:
        return self.deep_points(np.arange(len(self.lower)))

    def deep_points(self, rows: Array) -> Array:
        """`centers`, worked out for these rows only."""
        points = np.full((len(rows), self.family.dimension), np.nan)
        left = np.flatnonzero(self.found[2][rows])
        for margin in _MARGINS:
            found, is_inside = self._inside(rows[left], margin, is_warm=False)
            points[left[is_inside]], left = found[is_inside], left[~is_inside]
        return points

    def normals(self, row: int) -> Array:
        """Orthonormal rows that span one row's equalities."""
        return self._normals[row * self.turns]

    def limits(self, rows: Array | int) -> Rows:
        """The constraints of one row or of some, with independent equalities."""
        family, count = self.family, self.family.dimension
        kept = np.append(family.kept, np.arange(len(family.along), self.lower.shape[1]))
        matrix = self._with_turning(family.matrix[family.kept[count:] - count], rows)
        return Rows(matrix, self.lower[rows][..., kept], self.upper[rows][..., kept])

    def boxes(self, rows: Array) -> Array:
        """For some rows, the `bounds` and then the `widths`."""
        return np.stack([*(end[rows] for end in self.bounds), self.widths(rows)], axis=1)

    def widths(self, rows: Array | int) -> Array:
        """See `Domain.widths`. The box of an entry that equalities fix is only their rounding."""
        widths = widths_of(*(end[rows] for end in self.real_bounds))
        is_free = self.family.along[: self.family.dimension] > 0
        least = np.where(is_free, widths, self.sizes[rows]).min(axis=-1, keepdims=True)
        return np.where(is_free, widths, np.maximum(widths, least))

    def diameters(self, rows: Array | int) -> Array:
        """For some rows, upper bounds from the box and from the family's longest row."""
        return self._diameters[rows]

    @cached_property
    def _diameters(self) -> Array:
        """See `Domain.diameter`."""
        (lower, upper), matrix, count = self.bounds, self.family.matrix, self.family.dimension
        widths = np.maximum(upper_sum(upper, -lower), 0.0)
        squares = np.vecdot(widths, widths)
        longest = np.argsort(-np.count_nonzero(matrix, axis=1), kind="stable")[:1]
        for row, (sign, end) in product(longest, ((1.0, self.upper), (-1.0, self.lower))):
            normal, level = sign * matrix[row], sign * end[:, count + row]
            if (normal > 0).any() and np.isfinite(level).all():
                weight = (widths[:, normal > 0] / normal[normal > 0]).max(axis=1)
                pull = weight[:, None] * normal
                rest = box_support(widths - pull, lower, upper, LAST_DIGIT * (widths + abs(pull)))
                sizes = np.vecdot(widths, np.abs(lower)) + np.abs(weight * level) + np.abs(rest)
                corner = rest + weight * level - np.vecdot(widths, lower) + sum_error(count) * sizes
                squares = np.fmin(squares, 2 * np.maximum(corner, 0.0))
        return np.sqrt(squares) * (1 + sum_error(count))

    def lengths(self, rows: Array | int) -> Array:
        """For some rows, a typical length: half the diameter, unless only idle limits set that."""
        (down, up), half = self.real_bounds, self._diameters[rows] / 2
        is_closed = np.isfinite(up[rows] - down[rows]).all(axis=-1) & (half > 0)
        return np.where(is_closed, half, self.sizes[rows, 0])

    def meets(self, rows: Array, points: Array) -> Array:
        """Whether each point is a member of its own row's set, as well as a sound solve is."""
        count, (low, high) = self.family.dimension, self.allowed
        activity = self._activity(rows, points)[:, count:]
        is_boxed = (self.lower[rows, :count] <= points) & (points <= self.upper[rows, :count])
        noise = 2 * NOISE * self._terms(rows, np.abs(points))[:, count:]
        is_within = np.maximum(low[rows] - activity, activity - high[rows]) <= noise
        return np.all(np.hstack([is_boxed, is_within]), axis=1)

    def project(self, rows: Array, targets: Array, is_warm: bool) -> Array:
        """Each target's nearest point in its own row's set, or NaN if floats may have missed it."""
        points, (excess, terms) = targets.copy(), self._excess(rows, targets)
        is_in = (excess <= LAST_DIGITS * terms).all(axis=1)
        if len(out := np.flatnonzero(~is_in)):
            rows, targets = rows[out], targets[out]
            found = self.nearest(rows, targets, self.ends[rows], is_warm)
            reaches = np.where(self.reaches[rows] < np.inf, self.reaches[rows], NEAR * norm(found))
            is_sound = self.meets(rows, found) & (norm(targets) < reaches)
            points[out] = np.where(is_sound[:, None], found, np.nan)
        return points

    def projector(self, row: int) -> Projector:
        """A cold one, in the family's coordinates."""
        matrix = self._with_turning(self._matrix, row, self.family.basis)
        return Projector.scaled(matrix, self._kinds, self.ends[row], float(self.sizes[row, 0]))

    def nearest(self, rows: Array, targets: Array, ends: Array, is_warm: bool) -> Array:
        """What DAQP takes for the nearest points within some rows' `ends`; NaN if it fails."""
        basis, sizes, count = self.family.basis, self.sizes[rows], self.family.dimension
        pulls = -(targets if basis is None else np.vecmat(targets, basis)) / sizes
        matrix, ends = self._with_turning(self._matrix, rows, basis), ends.reshape(len(ends), 2, -1)
        found = (
            sizes * in_turn(np.eye(pulls.shape[1]), matrix, self._kinds, pulls, ends, is_warm)[0]
        )
        if self.origins is not None and basis is not None:
            found = self.origins[rows] + np.matvec(basis, found)
        return np.minimum(np.maximum(found, self.lower[rows, :count]), self.upper[rows, :count])

    def room(self, row: int, point: Array) -> float:
        """The distance of a member from the nearest inequality, along the equalities."""
        along = self.along[row * self.turns]
        (excess,) = self._excess(np.array([row]), point[None])[0]
        return float((-excess[along > 0] / along[along > 0]).min(initial=np.inf))

    def _inside(self, rows: Array, margin: float, is_warm: bool) -> tuple[Array, Array]:
        """The points nearest the boxes' middles that keep a margin, and which of them do."""
        down, up = (end[rows] for end in self.real_bounds)
        if not len(rows):
            return down, np.zeros(0, dtype=bool)
        middles = np.where(np.isfinite(up - down), finite_part(down) / 2 + finite_part(up) / 2, 0.0)
        rooms = margin * self._variation[rows] * (self.along[rows if self.turns else 0] > 0)
        ends = self._posed(self.lower[rows] + rooms, self.upper[rows] - rooms, rows)
        points = self.nearest(rows, middles, ends, is_warm)
        excess, terms = self._excess(rows, points)
        noise = NOISE * (terms + finite_part(self.reaches[rows, None]) / REACH)
        if self.origins is not None:
            # A basis mixes the entries, so each has the rounding of the largest.
            noise += 2 * LAST_DIGITS * norm(points)[:, None]
        is_met = np.where(rooms > 0, excess < -np.maximum(rooms / 2, noise), excess <= noise)
        # Far enough out, rounding excuses any conflict.
        return points, is_met.all(axis=1) & (norm(points) <= EVEN * self.sizes[rows, 0])

    def _posed(self, lower: Array, upper: Array, rows: Array | slice) -> Array:
        """Some rows' ends, as DAQP takes them."""
        ends = np.stack([lower[:, self._used], upper[:, self._used]], axis=1)
        if self.origins is not None:
            ends -= self._activity(rows, self.origins[rows])[:, None, self._used]
            free = np.full((len(ends), 2, self._matrix.shape[1]), [[-np.inf], [np.inf]])
            ends = np.concatenate([free, ends], axis=2)
        return scaled_ends(ends.reshape(len(ends), -1), self.sizes[rows])

    def _with_turning(self, matrix: Array, rows: Array | int, basis: Array | None = None) -> Array:
        """A matrix that all share, above each of some rows' own."""
        if not self.turns:
            return matrix
        own = self.turning[rows] if basis is None else self.turning[rows] @ basis
        return np.concatenate(
            [np.broadcast_to(matrix, own.shape[:-2] + matrix.shape), own], axis=-2
        )

    def _excess(self, rows: Array, points: Array) -> tuple[Array, Array]:
        """By how much each point breaks each constraint of its own row, and the terms of that."""
        activity = self._activity(rows, points)
        excess = np.maximum(activity - self.upper[rows], self.lower[rows] - activity)
        return excess, self._terms(rows, np.abs(points))

    def _activity(self, rows: Array | slice, points: Array) -> Array:
        matrices = self.family.matrix, self.turning[rows]
        return np.concatenate([points, *(np.matvec(each, points) for each in matrices)], axis=1)

    def _terms(self, rows: Array | slice, sizes: Array) -> Array:
        matrices = self.family.sizes, np.abs(self.turning[rows])
        return np.concatenate([sizes, *(np.matvec(each, sizes) for each in matrices)], axis=1)
