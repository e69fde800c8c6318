"""The sets of many rounds that rows and cones describe, each made without a search for a frame."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import cached_property, partial

import numpy as np

from cvxonline.core.calls import interpreted
from cvxonline.core.errors import EmptySetError
from cvxonline.core.kinds import Route
from cvxonline.core.primitives import Array
from cvxonline.core.rounding import finite_part, power_of_two, upper_norm, upper_sum
from cvxonline.core.tolerances import MEMBERSHIP, NOISE
from cvxonline.losses.block import Block
from cvxonline.sets.batches import Families, Polyhedra
from cvxonline.sets.boxes import Box
from cvxonline.sets.description import Description, ShapeKind
from cvxonline.sets.domain import Domain
from cvxonline.sets.epigraph import Epigraph, epigraph_of
from cvxonline.sets.families import Family
from cvxonline.sets.general import BY_TANGENTS, nearest_by
from cvxonline.sets.linear import shadow_normals
from cvxonline.sets.recognition import Recogniser
from cvxonline.sets.shapes import Placed
from cvxonline.solvers.linear import column_units
from cvxonline.solvers.quadratic import Projector

# A set with this share of its size to spare in every inequality needs no frame of its own.
_ROOM = 2.0**-12
_CENTRED = (ShapeKind.NORM, ShapeKind.L1, ShapeKind.SQUARES)


class RoundCones(Domain):
    """One of them, inside `row` of some polyhedra. `alone` gives it for all but projections."""

    name, route, method, is_moving = "general convex set", Route.CONIC, BY_TANGENTS, True

    def __init__(
        self,
        family: ConeFamily,
        graph: Epigraph,
        offsets: Array,
        outer: Polyhedra,
        row: int,
        alone: Callable[[], Domain],
    ) -> None:
        count, self.alone = family.dimension, alone
        self._lifted_box = lower, upper = outer.bounds[0][row], outer.bounds[1][row]
        self.dimension, self.bounds = count, (lower[:count], upper[:count])
        self.normals, self.diameter = family.normals(outer.family), float(outer.diameters(row))
        if count < len(lower):
            self.diameter = min(self.diameter, upper_norm(upper_sum(upper, -lower)[:count]))
        down, up = outer.real_bounds[0][row], outer.real_bounds[1][row]
        is_closed = up - down < np.inf
        middle = np.where(is_closed, finite_part(down) + finite_part(up), 0.0) / 2
        origin = np.append(middle := middle.clip(down, up), offsets[len(middle) :])
        size = finite_part((up - down) / family.units).max()
        self.size = float(power_of_two(size if is_closed.all() else max(size, graph.size(origin))))
        self._middle = middle[:count]
        self._tangents = own = graph.tangents(origin, count, self.size)
        # Equalities that only the whole description shows would make `normals` wrong.
        roomy = own.narrowed(_ROOM) if own and own.equalities == len(outer.family.normals) else None
        self.member = nearest_by(roomy, self._middle, self._middle, self.size, self.bounds)

    def fresh(self) -> RoundCones:
        twin = copy(self)
        twin._tangents = self._tangents and self._tangents.fresh()
        return twin

    @property
    def projectors(self) -> list[Projector]:
        return [self._tangents.projector] if self._tangents else []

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
        x = nearest_by(self._tangents, y, self._middle, self.size, self.bounds, metric)
        # A far limit may have given a size at which a point near the origin has few digits.
        return x if x is not None and np.abs([x, y]).max() > _ROOM * self.size else None

    def project_many(self, rows: Array) -> Array:
        return Domain.project_many(self.fresh(), rows)

    def holds(self, points: Array) -> Array:
        allowed = MEMBERSHIP * np.minimum(self.widths, np.abs(points).max(axis=1, keepdims=True))
        is_in = (np.abs(points - self.project_many(points)) <= allowed).all(axis=1)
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
        return self._lifted_box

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
        turns: There are others, so each round has an epigraph of its own.

    Attributes:
        units: 1 for the decision's entries, and what suits the matrix for the auxiliary ones.
    """

    def __init__(self, steady: Recogniser, turns: bool) -> None:
        self._steady, self._turns, self.dimension = steady, turns, steady.dimension
        self._families, self._normals = Families(), dict[Family, Array]()
        self._is_unbounded: dict[Family, bool] = {}
        units = column_units(steady.directions.matrix.toarray())
        self.units = units / power_of_two(np.median(units[: self.dimension]))
        self.units[: self.dimension] = 1.0
        self._graph = None if turns else self._epigraph(steady.description)

    def sets(self, block: Block, alone: Callable[[int], Domain]) -> dict[int, Domain]:
        """By position, those that clearly have members, and a box unless they are unbounded."""
        description, sets = self._steady.description, dict[int, Domain]()
        if not (self._turns or self._graph):
            return sets
        offsets = description.offsets(block)
        limits = self._steady.directions.limits(offsets, _box_of_shapes(description, offsets))
        for rounds, outer in self._families(*limits):
            for row, position in enumerate(rounds):
                graph, origin = self._graph, offsets[position]
                if self._turns:
                    whole = Description(one := block.take(np.array([position])))
                    graph, origin = self._epigraph(whole), whole.offsets(one)[0]
                if graph is None:
                    return sets
                own = RoundCones(self, graph, origin, outer, row, partial(alone, position))
                if own.member is None:
                    continue
                if own.diameter == np.inf and not self._has_no_box(own, outer.family):
                    break
                sets[position] = own
        return sets

    def _has_no_box(self, own: Domain, family: Family) -> bool:
        """Offsets have no say in that, so one set answers for its family."""
        if family not in self._is_unbounded:
            self._is_unbounded[family] = not self._turns and own.general.diameter == np.inf
        return self._is_unbounded[family]

    def _epigraph(self, description: Description) -> Epigraph | None:
        return epigraph_of(description, self.units, np.zeros(description.equalities.shape[1]))

    def normals(self, family: Family) -> Array:
        """Those of the decisions, in any set of a family that has room in every inequality."""
        if family.dimension == self.dimension:
            return family.normals
        if family not in self._normals:
            self._normals[family] = shadow_normals(family.normals, self.units, self.dimension)
        return self._normals[family]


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
