"""The geometry of a polyhedron, worked out in coordinates that suit it."""

from __future__ import annotations

from abc import abstractmethod
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from cvxonline.core.calls import interpreted
from cvxonline.core.errors import EmptySetError, SolverError
from cvxonline.core.primitives import EPSILON, Array, norm
from cvxonline.core.rounding import finite_part, without_idle
from cvxonline.core.tolerances import EVEN, IDLE, LAST_DIGITS, MEMBERSHIP, NOISE
from cvxonline.sets.domain import Domain
from cvxonline.sets.programs import Programs
from cvxonline.sets.proofs import axes_of, box_from_cuts, support_from_cut
from cvxonline.solvers.active_set import ExactProgram, exact_support
from cvxonline.solvers.linear import (
    FEASIBILITY,
    Rows,
    column_units,
    deepest_point,
    independent,
    refuse_if_empty,
)
from cvxonline.solvers.quadratic import Projector

# Linear programs probe this many entries' bounds. If half are narrower than the known box by
# this factor, the box is loose, and they tighten all its sides.
_PROBES, _LOOSE = 8, 2.0
# Up to this dimension, a linear program that floats leave open is solved in fractions.
_LARGEST_EXACT_CLIMB = 30
# A point this many lengths away projects on the face that is highest in its direction.
_BEYOND = 2.0**300
# A set thinner than this share of its length has no room inside that HiGHS could find.
_THIN = FEASIBILITY
# A limit this many times as far as the nearest one is of another scale.
_GAP = 1e6
# A point at this share of the greatest depth may be the centre, which leaves room to choose.
_DEEP_ENOUGH = 0.999
# Stands in for the length of a direction of zero, with a step that stays finite.
_LEAST_SLOPE = 1e-100
# A proximal step that moves by less than this share of its length is within DAQP's tolerance.
_AT_REST = 1e-13
# An entry of a ray of about unit length is clear of rounding above this.
_CLEAR = 1e-3

Boxes = tuple[tuple[Array, Array], tuple[Array, Array]]


class Chart(NamedTuple):
    """The constraints on z = (x - origin) / units, each divided by its entry of `lengths`.

    Attributes:
        start: A member, as z.
        size: A typical distance of the limits that are not idle.
        room: The same from a member, and 0 if they all meet there.
        reach: The distance of the farthest limit.
        is_idle: For the lower ends and the upper, whether they stand for "no limit".
    """

    rows: Rows
    origin: Array
    units: Array
    lengths: Array
    start: Array
    size: float
    room: float
    reach: float
    is_idle: Array

    @staticmethod
    def of(rows: Rows, member: Array, units: Array) -> Chart:
        """The origin moves to `member` only if the set lies far out for its size."""
        moved, lengths = rows.rescaled(member, units)
        rooms, count = np.abs(moved[1:]), len(units)
        is_real = (rooms > NOISE * rows.terms(member) / lengths) & (rooms < np.inf)
        reach = rooms[is_real].max(initial=0.0)
        # A huge limit near which the set lies is an offset.
        is_idle = np.isinf(without_idle(rows.lower, rows.upper))
        is_idle &= 2 * rooms * lengths >= np.abs(rows[1:])
        least = np.where(rows.matrix != 0, np.abs(rows.matrix), np.inf).min(axis=1)
        is_far = (rooms * lengths)[:, count:] >= IDLE * least / EVEN
        nearest = rooms[is_real].min(initial=np.inf)
        is_idle[:, count:] |= is_far & (rooms[:, count:] > _GAP * nearest)
        is_real &= ~is_idle
        # What a solve leaves of a zero in the member would pass for room.
        is_clear = is_real & (rooms > EPSILON * np.abs(member / units).max())
        is_real = is_clear if is_clear.any() else is_real
        room = float(np.median(rooms[is_real])) if is_real.any() else 0.0
        if norm(member / units) > EVEN * room > 0:
            return Chart(moved, member, units, lengths, 0 * member, room, room, reach, is_idle)
        moved, _ = rows.rescaled(0 * member, units)
        ends = (np.abs(moved[1:]) / np.append(np.ones(count), norm(moved.matrix)))[~is_idle]
        ends = ends[(ends > 0) & (ends < np.inf)]
        size = float(np.median(ends)) if len(ends) else 1.0
        return Chart(moved, 0 * member, units, lengths, member / units, size, room, reach, is_idle)

    def climb(self, directions: Array) -> Ascent:
        """Maximise along each direction by proximal steps, which end at a vertex."""
        points, moves = np.empty(directions.shape), np.empty((2, *directions.shape))
        multipliers = np.zeros((len(directions), len(self.rows.lower)))
        near, far = Projector(self.rows, self.size), Projector(self.rows, self.reach)
        for k, direction in enumerate(directions * self.units):
            points[k], multipliers[k], moves[:, k] = _ascend(near, self.start, direction)
            if self.reach > _GAP * self.size and moves[0, k].any():
                points[k], multipliers[k], moves[1, k] = _ascend(far, self.start, direction)
        rays = [
            cone.excess(own).max(axis=1) < _THIN * norm(own)
            for cone, own in zip((self._cone(self.is_idle), self._cone(False)), moves, strict=True)
        ]
        return Ascent(self.origin + points * self.units, multipliers / self.lengths, *rays)

    def bounded_among(self, sides: Array) -> Array:
        """Those sides of the set's box that a few rays, each through many, do not pass."""
        cone, count = Projector(self._cone(False), 1.0), len(self.units)
        weights = np.random.default_rng(0).uniform(1, 2, 2 * count)
        while len(sides):
            pull = np.bincount(sides, weights[sides], 2 * count)
            ray = cone(pull[count:] - pull[:count])[0]
            if not (is_passed := np.append(-ray, ray)[sides] > _CLEAR).any():
                break
            sides = sides[~is_passed]
        return sides

    def _cone(self, is_idle: Array | bool) -> Rows:
        """The directions in which the set goes on for ever, but for those limits."""
        is_free = np.isinf(self.rows[1:]) | is_idle
        return Rows(self.rows.matrix, *np.where(is_free, [[-np.inf], [np.inf]], 0.0))


class Ascent(NamedTuple):
    """For each direction a maximiser and its multipliers, as far as floats could tell.

    Attributes:
        is_open: Only idle limits, if any, keep the function from rising for ever.
        is_endless: Not even they do.
    """

    points: Array
    multipliers: Array
    is_open: Array
    is_endless: Array


class Survey(Domain):
    """The bounds, support function and interior of the set of `rows`, none of which has state."""

    rows: Rows

    def __init__(self, rows: Rows) -> None:
        self.rows, self.dimension = rows, rows.matrix.shape[1]
        self._lower, self._upper = rows.lower[: self.dimension], rows.upper[: self.dimension]

    @abstractmethod
    def _known_boxes(self) -> Boxes:
        """`bounds` and `real_bounds`, as far as they take no solve."""

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        return self._boxes[0]

    @cached_property
    def real_bounds(self) -> tuple[Array, Array]:
        return self._boxes[1]

    @cached_property
    def normals(self) -> Array:
        return self._interior[0]

    @cached_property
    def center(self) -> Array:
        return self._interior[1]

    @cached_property
    def inradius(self) -> float:
        return self._interior[2]

    @interpreted
    def extreme(self, direction: Array) -> Array:
        return self.repair(self.chart.climb(direction[None]).points)[0]

    @cached_property
    def _first(self) -> Chart:
        """Coordinates from the matrix alone."""
        return Chart.of(self.rows, self.member, column_units(self.rows.matrix))

    @cached_property
    def member(self) -> Array:
        """Some point of the set. Finding one shows an empty set."""
        units, zero = column_units(self.rows.matrix), np.zeros(self.dimension)
        rows, _ = self.rows.rescaled(zero, units)
        programs, size = Programs(rows, zero + np.inf), max(rows.excess(zero).max(), 0.0)
        x, multipliers = Projector(rows, size)(zero) if size else (zero, np.zeros(len(rows.lower)))
        if np.isnan(x).any():
            lower, upper = self._known_boxes()[0]
            refuse_if_empty(rows, size, (lower / units, upper / units))
        x = programs.settled(np.clip(x, programs.lower, programs.upper), multipliers, zero)[0]
        # Far enough out, rounding excuses any conflict.
        if np.isnan(x).any() or (NOISE * norm(x) > MEMBERSHIP * size and programs.is_small):
            x = ExactProgram(rows).minimise(zero, np.zeros(len(rows.lower)))[0]
        return x * units

    @cached_property
    def _boxes(self) -> Boxes:
        """A proved box around the set, and the same without the ends that idle limits set."""
        chart, count, sides = self._first, self.dimension, probed_sides(self.dimension, _PROBES)
        ends, real = (np.append(-lower, upper) for lower, upper in self._known_boxes())
        found, others = chart.climb(axes_of(sides, count)), np.delete(np.arange(2 * count), sides)
        known, seen = real[:count] + real[count:], np.ptp(found.points, axis=0)
        if not is_loose(known[sides % count], seen[sides % count]):
            others = others[np.isinf(real[others])]
        if len(others := chart.bounded_among(others)):
            more = chart.climb(axes_of(others, count))
            found = Ascent(*map(np.concatenate, zip(found, more, strict=True)))
            sides = np.append(sides, others)
        cuts = self.rows.cut(found.multipliers)
        lower, upper = box_from_cuts(cuts, -ends[:count], ends[count:], sides)
        ends = np.append(-lower, upper)
        ends[sides] = self._sharpened(chart, axes_of(sides, count), ends[sides], found)
        is_idle = np.where(found.multipliers > 0, *chart.is_idle[::-1]) & (found.multipliers != 0)
        real[sides] = np.where(is_idle.any(axis=1) | found.is_open, np.inf, ends[sides])
        return (-ends[:count], ends[count:]), without_idle(-real[:count], real[count:])

    @cached_property
    def programs(self) -> Programs:
        lower, upper = self.real_bounds
        terms, first = np.abs(self.member), self._first
        is_fixed = upper - lower <= NOISE * terms + EPSILON**2 * first.size * first.units
        # The room around one member may be an offset, and then says nothing of the set's scale.
        rooms = first.room * first.units * (1 / EVEN < first.room < EVEN)
        return Programs(self.rows, np.where(is_fixed, 0.0, upper - lower), rooms)

    @cached_property
    def chart(self) -> Chart:
        """Coordinates in which the set's box is about a cube."""
        units, first = self.programs.units, self._first
        return first if (units == first.units).all() else Chart.of(self.rows, self.member, units)

    def support(self, directions: Array) -> Array:
        """A proved bound on each direction's inner product with a member."""
        found = self.chart.climb(directions)
        bounds = support_from_cut(directions, self.rows.cut(found.multipliers), self.enclosure)
        return self._sharpened(self.chart, directions, bounds, found)

    def _sharpened(self, chart: Chart, directions: Array, bounds: Array, found: Ascent) -> Array:
        """The bounds, from exact multipliers where they are far above what the points attain.

        Rounding in a multiplier is charged at the set's extent, which may be idle or infinite.
        """
        sizes, points = np.abs(directions), found.points
        spans = np.abs(points - chart.origin) + chart.size * chart.units
        allowed = MEMBERSHIP * np.vecdot(sizes, spans) + NOISE * np.vecdot(sizes, np.abs(points))
        wanted = np.vecdot(directions, points) + allowed
        is_settled = found.is_endless | (found.is_open & (bounds < np.inf))
        for k in np.flatnonzero((bounds > wanted) & ~is_settled & np.isfinite(wanted)):
            direction, signs = directions[k], np.sign(found.multipliers[k])
            bounds[k] = min(bounds[k], exact_support(self.rows, direction, signs))
            if bounds[k] > wanted[k] and self.dimension <= _LARGEST_EXACT_CLIMB:
                uphill = direction * chart.units
                with suppress(SolverError, EmptySetError):
                    target = uphill * (_BEYOND * 2.0 ** np.frexp(chart.size / norm(uphill))[1])
                    signs = ExactProgram(chart.rows).minimise(target, signs)[1]
                    bounds[k] = min(bounds[k], exact_support(self.rows, direction, signs))
        return bounds

    @cached_property
    def _interior(self) -> tuple[Array, Array, float]:
        """The orthonormal normals of the affine hull, a deepest point, and the room around it."""
        chart, normals = self.chart, self.chart.rows.normals()
        matrix = np.concatenate([normals, -normals])
        upper = np.append(chart.rows.upper, -chart.rows.lower)
        rooms = np.maximum(upper - matrix @ chart.start, 0.0)
        blur = np.tile(LAST_DIGITS * self.rows.terms(self.member) / chart.lengths, 2)
        is_tight = np.tile(self.rows.lower == self.rows.upper, 2)
        while True:
            held = np.flatnonzero(is_tight.reshape(2, -1).any(axis=0))
            chosen, span = independent(normals[held])
            held, lengths = held[chosen], np.tile(norm(normals - normals @ span.T @ span), 2)
            kept = np.flatnonzero((lengths > _THIN) & np.isfinite(upper) & ~is_tight)
            if not len(kept):
                move = np.zeros(self.dimension)
                break
            used, flat = np.append(kept, held), np.zeros(len(held))
            room, along = np.append(rooms[kept], flat), np.append(lengths[kept], flat)
            depth = deepest_point(matrix[used], room, chart.size, along)
            weights = depth.weights[: len(kept)]
            if depth.radius > _THIN * chart.size + weights @ (blur[kept] / lengths[kept]):
                ends = np.full(len(upper), np.inf)
                ends[kept] = rooms[kept] - _DEEP_ENOUGH * depth.radius * lengths[kept]
                ends[held] = ends[held + len(normals)] = 0.0
                move = self._middle(ends, depth.point)
                break
            # With no room inside, the limiting inequalities hold as equalities on the whole set.
            is_tight[kept[weights > 10 * _THIN]] = True
        center = self.programs.repair((chart.origin + (chart.start + move) * chart.units)[None])[0]
        # The chart tells which rows are independent, but lengths are in the user's units.
        declared = matrix / chart.units
        across = span if (chart.units == 1).all() else _orthonormal(declared[held])
        along = norm(declared[kept] - declared[kept] @ across.T @ across)
        along = np.maximum(along, EPSILON * norm(declared[kept]))
        left = (rooms[kept] - matrix[kept] @ move) / along
        return across, center, float(left.min(initial=np.inf))

    def _middle(self, ends: Array, deepest: Array) -> Array:
        """Deepest points are seldom unique: take the one nearest the middle of the set's box."""
        chart, (lower, upper), (high, low) = self.chart, self.real_bounds, ends.reshape(2, -1)
        is_closed = np.isfinite(upper - lower) & (upper - lower < _GAP * chart.size * chart.units)
        middle = np.where(is_closed, finite_part(lower) / 2 + finite_part(upper) / 2, chart.origin)
        core = Projector(Rows(chart.rows.matrix, -low, high), chart.size)
        move = core((middle - chart.origin) / chart.units - chart.start)[0]
        return move if np.isfinite(move).all() else deepest


def probed_sides(dimension: int, count: int) -> Array:
    """Both sides of up to `count` entries that are spread evenly."""
    count = min(count, dimension)
    entries = (2 * np.arange(count) + 1) * dimension // (2 * count)
    return np.append(entries, dimension + entries)


def is_loose(known: Array, probed: Array) -> Array:
    """For each row of widths of some entries, whether probes found the known ones far too wide."""
    is_closed = known < np.inf
    needed = np.maximum(is_closed.sum(axis=-1), 1)
    return 2 * (is_closed & (_LOOSE * probed < known)).sum(axis=-1) >= needed


def _ascend(projector: Projector, start: Array, direction: Array) -> tuple[Array, Array, Array]:
    """The last point, its multipliers, and the last move, which is zero at a maximiser."""
    x, multipliers, move = start, np.zeros(sum(projector.matrix.shape)), direction
    step = 100 * (projector.size + norm(start)) / max(norm(direction), _LEAST_SLOPE)
    for _ in range(8):
        reached, found = projector(x + step * direction)
        if np.isnan(reached[0]):
            break
        x, multipliers, move = reached, found / step, reached - x
        if norm(move) <= _AT_REST * step * norm(direction):
            return x, multipliers, 0 * move
        step *= 10
    return x, multipliers, move


def _orthonormal(rows: Array) -> Array:
    """Orthonormal rows with the span of independent ones. Large columns first keeps small ones."""
    order = np.argsort(-np.abs(rows).max(axis=0, initial=0.0), kind="stable")
    normals = np.empty(rows.shape)
    normals[:, order] = qr(rows[:, order].T, mode="economic", pivoting=True)[0].T
    return normals
