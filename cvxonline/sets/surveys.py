"""The geometry of a polyhedron, worked out in coordinates that suit it."""

from __future__ import annotations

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
from cvxonline.sets.boxes import Box
from cvxonline.sets.domain import Domain
from cvxonline.sets.programs import Programs
from cvxonline.sets.proofs import box_from_cuts, support_from_cut
from cvxonline.solvers.active_set import ExactProgram, exact_support
from cvxonline.solvers.linear import FEASIBILITY, Rows, column_units, deepest_point, refuse_if_empty
from cvxonline.solvers.quadratic import Projector

# Above this dimension, declared bounds are not tightened by a linear program each.
_LARGEST_TIGHTENED = 100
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
# Equalities in even units are dependent if a singular value is this small beside the largest.
_DEPENDENT = 1e-11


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
        room = float(np.median(rooms[is_real])) if is_real.any() else 0.0
        if norm(member / units) > EVEN * room > 0:
            return Chart(moved, member, units, lengths, 0 * member, room, room, reach, is_idle)
        moved, _ = rows.rescaled(0 * member, units)
        ends = (np.abs(moved[1:]) / np.append(np.ones(count), norm(moved.matrix)))[~is_idle]
        ends = ends[(ends > 0) & (ends < np.inf)]
        size = float(np.median(ends)) if len(ends) else 1.0
        return Chart(moved, 0 * member, units, lengths, member / units, size, room, reach, is_idle)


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

    def require_member(self) -> None:
        _ = self.member

    @property
    def enclosure(self) -> Domain:
        return Box.between(*self.bounds)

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
        return self.repair(self.climb(self.chart, direction[None]).points)[0]

    @cached_property
    def _first(self) -> Chart:
        """Coordinates from the matrix alone. Finding a member for them shows an empty set."""
        units, zero = column_units(self.rows.matrix), np.zeros(self.dimension)
        rows, _ = self.rows.rescaled(zero, units)
        programs, size = Programs(rows, zero + np.inf), max(rows.excess(zero).max(), 0.0)
        x, multipliers = Projector(rows, size)(zero) if size else (zero, np.zeros(len(rows.lower)))
        if np.isnan(x).any():
            refuse_if_empty(rows, size)
        x = programs.settled(np.clip(x, programs.lower, programs.upper), multipliers, zero)[0]
        # Far enough out, rounding excuses any conflict.
        if np.isnan(x).any() or (NOISE * norm(x) > MEMBERSHIP * size and programs.is_small):
            x = ExactProgram(rows).minimise(zero, np.zeros(len(rows.lower)))[0]
        return Chart.of(self.rows, x * units, units)

    @cached_property
    def member(self) -> Array:
        """Some point of the set."""
        return self._first.origin + self._first.start * self._first.units

    @cached_property
    def _boxes(self) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        """A proved box around the set, and the same without the ends that idle limits set."""
        lower, upper, chart, count = self._lower, self._upper, self._first, self.dimension
        if count > _LARGEST_TIGHTENED and np.isfinite(upper - lower).all():
            return (lower, upper), without_idle(lower, upper)
        axes = np.concatenate([-np.eye(count), np.eye(count)])
        found = self.climb(chart, axes)
        lower, upper = box_from_cuts(self.rows.cut(found.multipliers), lower, upper)
        ends = self._sharpened(chart, axes, np.append(-lower, upper), found)
        is_idle = np.where(found.multipliers > 0, *chart.is_idle[::-1]) & (found.multipliers != 0)
        real = np.where(is_idle.any(axis=1) | found.is_open, np.inf, ends)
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
        found = self.climb(self.chart, directions)
        bounds = support_from_cut(directions, self.rows.cut(found.multipliers), self.enclosure)
        return self._sharpened(self.chart, directions, bounds, found)

    def climb(self, chart: Chart, directions: Array) -> Ascent:
        """Maximise along each direction by proximal steps, which end at a vertex."""
        points, moves = np.empty(directions.shape), np.empty((2, *directions.shape))
        multipliers = np.zeros((len(directions), len(self.rows.lower)))
        near, far = Projector(chart.rows, chart.size), Projector(chart.rows, chart.reach)
        for k, direction in enumerate(directions * chart.units):
            points[k], multipliers[k], moves[:, k] = _ascend(near, chart.start, direction)
            if chart.reach > _GAP * chart.size and moves[0, k].any():
                points[k], multipliers[k], moves[1, k] = _ascend(far, chart.start, direction)
        rays, is_missing = [], np.isinf(self.rows[1:])
        for is_free, own in zip((is_missing | chart.is_idle, is_missing), moves, strict=True):
            cone = Rows(chart.rows.matrix, *np.where(is_free, [[-np.inf], [np.inf]], 0.0))
            rays.append(cone.excess(own).max(axis=1) < _THIN * norm(own))
        return Ascent(chart.origin + points * chart.units, multipliers / chart.lengths, *rays)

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
            basis = _null_space(matrix[is_tight])
            reduced = matrix @ basis
            lengths = norm(reduced)
            kept = np.flatnonzero((lengths > _THIN) & np.isfinite(upper) & ~is_tight)
            walls, room = reduced[kept] / lengths[kept, None], rooms[kept] / lengths[kept]
            if not len(kept):
                move = np.zeros(basis.shape[1])
                break
            depth = deepest_point(walls, room, chart.size)
            if depth.radius > _THIN * chart.size + depth.weights @ (blur[kept] / lengths[kept]):
                move = self._middle(basis, walls, room - _DEEP_ENOUGH * depth.radius, depth.point)
                break
            # With no room inside, the limiting inequalities hold as equalities on the whole set.
            is_tight[kept[depth.weights > 10 * _THIN]] = True
        center = chart.origin + (chart.start + basis @ move) * chart.units
        center = self.programs.repair(center[None])[0]
        # The chart tells which rows are independent, but lengths are in the user's units.
        declared = matrix / chart.units
        order = qr(matrix[is_tight].T, mode="r", pivoting=True)[1]
        across = _orthonormal(declared[is_tight][order[: self.dimension - basis.shape[1]]])
        along = norm(declared[kept] - declared[kept] @ across.T @ across)
        along = np.maximum(along, EPSILON * norm(declared[kept]))
        left = (room - walls @ move) * lengths[kept] / along
        return across, center, float(left.min(initial=np.inf))

    def _middle(self, basis: Array, walls: Array, room: Array, deepest: Array) -> Array:
        """Deepest points are seldom unique: take the one nearest the middle of the set's box."""
        chart, (lower, upper) = self.chart, self.real_bounds
        is_closed = np.isfinite(upper - lower) & (upper - lower < _GAP * chart.size * chart.units)
        middle = np.where(is_closed, finite_part(lower) / 2 + finite_part(upper) / 2, chart.origin)
        free = np.full(basis.shape[1] + len(walls), np.inf)
        core = Projector(Rows(walls, -free, np.append(free[len(walls) :], room)), chart.size)
        move = core(((middle - chart.origin) / chart.units - chart.start) @ basis)[0]
        return move if np.isfinite(move).all() else deepest


def _ascend(projector: Projector, start: Array, direction: Array) -> tuple[Array, Array, Array]:
    """The last point, its multipliers, and the last move, which is zero at a maximiser."""
    x, multipliers, move = start, np.zeros(len(projector.rows.lower)), direction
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


def _null_space(matrix: Array) -> Array:
    """An orthonormal basis. The rank is judged by the largest entry, so units must be even."""
    _, values, right = np.linalg.svd(matrix, full_matrices=len(matrix) < matrix.shape[1])
    return right[np.count_nonzero(values > _DEPENDENT * values.max(initial=0.0)) :].T
