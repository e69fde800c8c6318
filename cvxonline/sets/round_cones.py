"""The sets of many rounds that rows and cones describe, each made without a search for a frame."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp

from cvxonline.core.calls import interpreted
from cvxonline.core.errors import EmptySetError
from cvxonline.core.kinds import Route
from cvxonline.core.primitives import Array, norm
from cvxonline.core.rounding import finite_part, power_of_two, sum_error, upper_sum, without_idle
from cvxonline.core.tolerances import MEMBERSHIP, NOISE
from cvxonline.losses.block import Block
from cvxonline.sets.batches import Families, Polyhedra
from cvxonline.sets.boxes import Box
from cvxonline.sets.description import Description, ShapeKind
from cvxonline.sets.domain import Domain
from cvxonline.sets.epigraph import Epigraph, Turns, epigraph_of
from cvxonline.sets.families import Family
from cvxonline.sets.general import BY_TANGENTS, nearest_by
from cvxonline.sets.lifted import EXACT
from cvxonline.sets.linear import Directions, shadow_normals
from cvxonline.sets.polyhedra import RoundPolyhedron
from cvxonline.sets.programs import widths_of
from cvxonline.sets.recognition import Recogniser
from cvxonline.sets.shapes import Placed
from cvxonline.sets.turning import is_flat, turning_nodes, turning_rows
from cvxonline.solvers.linear import Rows, column_units
from cvxonline.solvers.quadratic import Projector, kinds_of
from cvxonline.solvers.slicing import in_slices
from cvxonline.solvers.tangents import Series, Tangents

# A set with this share of its size to spare in every inequality needs no frame of its own.
_ROOM = 2.0**-12
# A member with this share to spare is tried in so many later sets.
_AMPLE, _AHEAD = 2.0**-6, 64
_CENTRED = (ShapeKind.NORM, ShapeKind.L1, ShapeKind.SQUARES)


class Cones:
    """Some sets of a family, inside the `rows` of some polyhedra. It answers as `Polyhedra` does.

    Args:
        series: The sets, from their `middles` in their `sizes`.
        outer: The polyhedra, over the auxiliary variables too.
        rows: Which of those holds each set.
        middles: A point of each one's box.
        sizes: A power of two that is a typical length of each.
    """

    def __init__(
        self, series: Series, outer: Polyhedra, rows: Array, middles: Array, sizes: Array
    ) -> None:
        self.series, self.outer, self.rows, count = series, outer, rows, series.count
        self.middles, self.sizes = middles[:, :count], sizes[:, None]
        self.lifted_bounds = lower, upper = outer.bounds[0][rows], outer.bounds[1][rows]
        self.bounds, self._diameters = (lower[:, :count], upper[:, :count]), outer.diameters(rows)
        if count < lower.shape[1]:
            across = norm(upper_sum(upper, -lower)[:, :count]) * (1 + sum_error(count))
            self._diameters = np.minimum(self._diameters, across)
        self._roomy = series.narrowed(_ROOM)
        self.found = self._inside(np.arange(len(rows)), is_warm=True)

    def members(self, rows: Array) -> Array:
        """For some sets, a point that clears every inequality, or NaN."""
        return self.found[rows]

    def centers(self, rows: Array) -> Array:
        """The same, where no other set has a bearing on it."""
        return self._inside(rows, is_warm=False)

    def boxes(self, rows: Array) -> Array:
        """For some sets, the `bounds` and then the `widths`."""
        lower, upper = (end[rows] for end in self.bounds)
        return np.stack([lower, upper, widths_of(*without_idle(lower, upper))], axis=1)

    def diameters(self, rows: Array | int) -> Array:
        """Upper bounds for some sets."""
        return self._diameters[rows]

    def lengths(self, rows: Array) -> Array:
        """A typical length of some sets."""
        return self.sizes[rows, 0]

    def project(self, rows: Array, targets: Array, is_warm: bool) -> Array:
        """Each target's nearest point in its own set, or NaN if a cone binds or floats blur it."""
        middles, sizes, count = self.middles[rows], self.sizes[rows], self.series.count
        local = (targets - middles) / sizes
        found = self.series.nearby(rows, local, is_warm, is_exact=True)[:, :count]
        is_same = np.abs(found - local).max(axis=1, keepdims=True) <= EXACT
        points = np.where(is_same, targets, middles + sizes * found)
        points = np.clip(points, *(end[rows] for end in self.bounds))
        is_clear = np.abs([points, targets]).max(axis=(0, 2))[:, None] > _ROOM * sizes
        return np.where(is_clear, points, np.nan)

    def meets(self, rows: Array, points: Array) -> Array:
        """Whether each point is a member of its own set, as far as `project` can tell."""
        is_in = _is_near(points, self.project(rows, points, is_warm=True), self.boxes(rows)[:, 2])
        if len(left := np.flatnonzero(~is_in)):
            # However blurred a point is, it is a member if it has room to spare.
            local = (points[left] - self.middles[rows[left]]) / self.sizes[rows[left]]
            found = self._roomy.nearby(rows[left], local, is_warm=True, is_exact=True)
            is_in[left] = np.abs(found[:, : local.shape[1]] - local).max(axis=1) <= EXACT
        return is_in

    def _inside(self, rows: Array, is_warm: bool) -> Array:
        roomy, origins = self._roomy, np.zeros((len(rows), self.series.count))
        points = roomy.nearby(rows, origins, is_warm, is_exact=False)
        for series in (self.series.narrowed(_AMPLE), roomy)[not is_warm :]:
            for k in np.flatnonzero(np.isnan(points[:, 0])).tolist():
                if np.isfinite(points[k, 0]):
                    continue
                if (z := series.at(rows[k])(origins[k])) is None:
                    if series is roomy:
                        continue
                    break
                # A point that is well inside one set often serves the next ones too.
                later = k + np.flatnonzero(np.isnan(points[k : k + 1 + _AHEAD * is_warm, 0]))
                points[later[roomy.holds(rows[later], np.tile(z, (len(later), 1)))]] = z
        found = self.middles[rows] + self.sizes[rows] * points[:, : self.series.count]
        return np.clip(found, *(end[rows] for end in self.bounds))


class RoundCones(Domain):
    """One `row` of them. `alone` gives it for all but projections."""

    name, route, method, is_moving = "general convex set", Route.CONIC, BY_TANGENTS, True

    def __init__(
        self, family: ConeFamily, cones: Cones, row: int, alone: Callable[[], Domain]
    ) -> None:
        self._family, self.cones, self.row, self.alone = family, cones, row, alone
        self.dimension = family.dimension
        self.bounds = cones.bounds[0][row], cones.bounds[1][row]
        self.diameter, self.size = float(cones.diameters(row)), float(cones.sizes[row, 0])

    def fresh(self) -> RoundCones:
        twin = object.__new__(RoundCones)
        twin.__dict__ = vars(self) | {"_tangents": self.cones.series.at(self.row)}
        return twin

    @property
    def projectors(self) -> list[Projector]:
        return [self._tangents.projector]

    @cached_property
    def _tangents(self) -> Tangents:
        return self.cones.series.at(self.row)

    @cached_property
    def normals(self) -> Array:
        return self._family.normals(self.cones.outer, int(self.cones.rows[self.row]))

    @cached_property
    def shell(self) -> Domain | None:
        outer, row = self.cones.outer, int(self.cones.rows[self.row])
        is_plain = self._family.is_linear and outer.is_plain[row] and outer.found[1][row]
        return RoundPolyhedron(outer, row) if is_plain else None

    def require_member(self) -> None:
        """It was kept because it has one."""

    @interpreted
    def project(self, y: Array) -> Array:
        return self.general.project(y) if (x := self._nearest(y)) is None else x

    @interpreted
    def project_in_norm(self, y: Array, metric: Array) -> Array:
        x = self._nearest(y, metric)
        return self.general.project_in_norm(y, metric) if x is None else x

    def _nearest(self, y: Array, metric: Array | None = None) -> Array | None:
        middle = self.cones.middles[self.row]
        x = nearest_by(self._tangents, y, middle, self.size, self.bounds, metric)
        # A far limit may have given a size at which a point near the origin has few digits.
        return x if x is not None and np.abs([x, y]).max() > _ROOM * self.size else None

    def project_many(self, rows: Array) -> Array:
        return Domain.project_many(self.fresh(), rows)

    def holds(self, points: Array) -> Array:
        is_in = _is_near(points, self.project_many(points), self.widths)
        if not is_in.all():
            is_in[~is_in] = self.general.holds(points[~is_in])
        return is_in

    def support(self, directions: Array) -> Array:
        return self.general.support(directions)

    @interpreted
    def extreme(self, direction: Array) -> Array:
        return self.general.extreme(direction)

    @property
    def lifted_bounds(self) -> tuple[Array, Array]:
        lower, upper = self.cones.lifted_bounds
        return lower[self.row], upper[self.row]

    @property
    def enclosure(self) -> Domain:
        return Box.between(*self.bounds)

    @property
    def center(self) -> Array:
        return self.general.center

    @cached_property
    def radius(self) -> float:
        return self.diameter


class ConeFamily:
    """What the rounds share, for constraints that have no closed form.

    Args:
        steady: The structure of those that do not turn.
        block: Some rounds of them all.

    Attributes:
        units: 1 for the decision's entries, and what suits the matrix for the auxiliary ones.
        is_linear: The sets are polyhedra with one matrix, over the auxiliary variables too.
    """

    def __init__(self, steady: Recogniser, block: Block) -> None:
        self._steady, self.dimension = steady, steady.dimension
        self._families, self._normals = Families(), dict[Family, Array]()
        self._is_unbounded: dict[Family, bool] = {}
        self._directions, own = steady.directions, steady.description
        if (implied := own.implied()).shape[0]:
            # Often only these close the box around a set.
            rows = sp.vstack([own.inequalities, implied, own.equalities, -own.equalities], "csr")
            self._directions = Directions(rows, own.dimension)
        units = column_units(steady.directions.matrix.toarray())
        self.units = units / power_of_two(np.median(units[: self.dimension]))
        self.units[: self.dimension] = 1.0
        # Linear rows that turn are kept apart, as they are for polyhedra.
        self._flat = flat = list(filter(is_flat, turning_nodes(block)))
        self._turning = turning = [n for n in block.program.nodes if n.turns and n not in flat]
        self.is_linear = not (turning or steady.description.shapes)
        self._whole = Description(block, flat, turning) if turning else steady.description
        is_plain = all(node.turns_plainly for node in turning)
        self._graph = self._epigraph(self._whole) if is_plain else None
        self._places = np.concatenate([np.zeros(0, np.intp), *map(self._whole.places, turning)])
        if self._graph and self._graph.is_fixed[self._places].any():
            self._graph = None

    def sets(self, block: Block, alone: Callable[[int], Domain]) -> dict[int, Domain]:
        """By position, those that clearly have members, and a box unless they are unbounded."""
        description, sets = self._steady.description, dict[int, Domain]()
        if not (self._turning or self._graph):
            return sets
        offsets = description.offsets(block)
        limits = self._directions.limits(offsets, _box_of_shapes(description, offsets))
        for rounds, outer in self._families(*limits, turning_rows(block)):
            for cones in self._within(outer, block.take(np.array(rounds))):
                # Only in a plain polyhedron are the equalities that turn known to be independent.
                is_sound = outer.is_plain[cones.rows] | (not self._flat)
                for row in np.flatnonzero(is_sound & np.isfinite(cones.found[:, 0])).tolist():
                    position = rounds[cones.rows[row]]
                    own = RoundCones(self, cones, row, partial(alone, position))
                    if own.diameter == np.inf and not self._has_no_box(own, outer.family):
                        break
                    sets[position] = own
        return sets

    def _within(self, outer: Polyhedra, block: Block) -> Iterator[Cones]:
        down, up = outer.real_bounds
        # A box that implied rows close is too loose to show where the set lies.
        is_closed = (up - down < np.inf) & (self._directions is self._steady.directions)
        middles = np.where(is_closed, finite_part(down) + finite_part(up), 0.0) / 2
        middles, extents = middles.clip(down, up), np.where(is_closed, up - down, 0.0) / self.units
        for rows, graph, offsets, turns in self._graphs(block):
            origins = np.hstack([middles[rows], offsets[:, len(self.units) :]])
            sizes = extents[rows].max(axis=1)
            if (is_open := ~np.all(is_closed[rows], axis=1)).any():
                sizes = np.maximum(sizes, graph.sizes(origins, turns) * is_open)
            for own, series in graph.series(
                origins, self.dimension, sizes := power_of_two(sizes), turns
            ):
                # Equalities that only the whole description shows would make `normals` wrong.
                if np.count_nonzero(kinds_of(series.rows)) == len(outer.family.normals):
                    places = rows[own], middles[rows[own]], sizes[own]
                    yield Cones(self._with_flat(series, outer, *places), outer, *places)

    def _with_flat(
        self, series: Series, outer: Polyhedra, rows: Array, middles: Array, sizes: Array
    ) -> Series:
        """The sets within their linear rows that turn."""
        if not self._flat:
            return series
        matrix, extra = outer.turning[rows], len(series.ties) - len(self.units)
        shifts, (down, up) = np.matvec(matrix, middles), outer.real_bounds
        ends = [end[rows, -matrix.shape[1] :] - shifts for end in (outer.lower, outer.upper)]
        # An auxiliary entry that is in no other row has only its box to give it a unit.
        extents = finite_part(up - down)[rows] / (self.units * sizes[:, None])
        is_free = ~outer.family.is_equality[: len(self.units)]
        matrix = np.pad(matrix * (self.units * is_free), [(0, 0), (0, 0), (0, extra)])
        more = Rows(matrix, *(ends / sizes[:, None]))
        return series.within(more, power_of_two(np.pad(extents, [(0, 0), (0, extra)])))

    def _graphs(self, block: Block) -> Iterator[tuple[Array, Epigraph, Array, Turns | None]]:
        """Some rounds, the epigraph that they share, their offsets, and what turns in them."""
        rounds = np.arange(block.count)
        if self._graph is None:
            for own in rounds[:, None]:
                whole = Description(one := block.take(own), self._flat)
                if (graph := self._epigraph(whole)) is None:
                    return
                yield own, graph, whole.offsets(one), None
            return
        for own in in_slices(rounds, (len(self._places) + 1) * len(self.units)):
            some, turns = block.take(own), None
            if self._turning:
                turns = Turns(self._places, some.matrices(self._turning), self.units)
            yield own, self._graph, self._whole.offsets(some), turns

    def _has_no_box(self, own: Domain, family: Family) -> bool:
        """Offsets have no say in that, so one set answers for its family."""
        if family not in self._is_unbounded:
            self._is_unbounded[family] = not self._turning and own.general.diameter == np.inf
        return self._is_unbounded[family]

    def _epigraph(self, description: Description) -> Epigraph | None:
        return epigraph_of(description, self.units, np.zeros(description.equalities.shape[1]))

    def normals(self, outer: Polyhedra, row: int) -> Array:
        """Those of the decisions, in a set of this polyhedron that has room in every inequality."""
        family, normals = outer.family, outer.normals(row)
        if family.dimension == self.dimension:
            return normals
        if len(normals) > len(family.normals):
            return shadow_normals(normals, self.units, self.dimension)
        if family not in self._normals:
            self._normals[family] = shadow_normals(family.normals, self.units, self.dimension)
        return self._normals[family]


def _is_near(points: Array, members: Array, widths: Array) -> Array:
    allowed = MEMBERSHIP * np.minimum(widths, np.abs(points).max(axis=1, keepdims=True))
    return (np.abs(points - members) <= allowed).all(axis=1)


def _box_of_shapes(description: Description, offsets: Array) -> tuple[Array, Array]:
    """For each row of offsets, the bounds that norms and squares put on entries."""
    count = description.dimension
    upper = np.full((2, count, len(offsets)), np.inf)
    for shape in description.shapes:
        kind, inner, level, _, is_factored = shape
        if kind not in _CENTRED or level[:, :count].nnz:
            continue
        if is_factored or np.diff(inner[:, :count].indptr).max(initial=0) > 1:
            entries = np.unique(inner[:, :count].indices)
            sides = _sides_by_formula(Placed(shape, entries), offsets)
            upper[:, entries] = np.minimum(upper[:, entries], sides)
        if is_factored:
            continue
        rows = inner[np.diff(inner[:, :count].indptr) == 1]
        slopes, radii = rows[:, :count], np.maximum(-(level @ offsets.T), 0.0)
        radii = np.sqrt(radii) if kind is ShapeKind.SQUARES else radii
        middles = -(rows @ offsets.T) / slopes.data[:, None]
        reach = radii / abs(slopes.data[:, None])
        reach = reach + NOISE * (reach + np.abs(middles))
        for side, ends in zip(upper, (reach - middles, reach + middles), strict=True):
            np.minimum.at(side, slopes.indices, ends)
    return -upper[0].T, upper[1].T


def _sides_by_formula(shape: Placed, offsets: Array) -> Array:
    """The sides of the box of a shape's closed form, if it has one, with the rounds last."""
    sides = np.full((2, shape.inner.shape[1], len(offsets)), np.inf)
    for k, own in enumerate(() if shape.is_cylinder else offsets):
        with suppress(EmptySetError):
            if found := shape.alone(own):
                sides[..., k] = -found.bounds[0], found.bounds[1]
    return sides
