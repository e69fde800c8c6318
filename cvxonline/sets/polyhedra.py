"""Any polyhedron, through DAQP."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from cvxonline.core.arrays import quietly
from cvxonline.core.calls import interpreted
from cvxonline.core.errors import SolverError
from cvxonline.core.kinds import Route
from cvxonline.core.primitives import Array
from cvxonline.core.rounding import without_idle
from cvxonline.sets.batches import Polyhedra
from cvxonline.sets.boxes import Box
from cvxonline.sets.domain import Domain, project_outsiders
from cvxonline.sets.families import Family
from cvxonline.sets.programs import NEAR, Programs
from cvxonline.sets.surveys import Boxes, Survey
from cvxonline.solvers.linear import Rows
from cvxonline.solvers.quadratic import Projector


class Polyhedron(Survey):
    """The set of `rows`, whose equalities are independent.

    Floats project on a set that `is_plain`, in its family's coordinates. What they cannot confirm
    is left to `programs`.
    """

    route, method = Route.DAQP, "DAQP"
    row = 0
    _original: Polyhedron | None = None

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows)
        self.is_affine, count = rows.is_affine, len(rows.matrix)
        self.name = "affine set" if self.is_affine else f"polyhedron of {count} linear constraints"

    @interpreted
    def project(self, y: Array) -> Array:
        if not self._is_plain:
            return self._carefully(y, self._projector)
        x = self._quickly(y)
        return self._carefully(y, self._careful_projector()) if x is None else x

    def project_many(self, rows: Array) -> Array:
        return project_outsiders(self.fresh(), rows)

    def require_member(self) -> None:
        _ = self.member

    @property
    def enclosure(self) -> Domain:
        return Box.between(*self.bounds)

    def fresh(self) -> Polyhedron:
        twin = object.__new__(type(self))
        if self._is_plain:
            projector = self.polyhedra.projector(self.row)
        else:
            projector = self._projector.moved(self._projector.ends, self._projector.size)
        twin.__dict__ = vars(self) | {"_projector": projector, "_original": self}
        return twin

    @property
    def projectors(self) -> list[Projector]:
        return [self._projector]

    @cached_property
    @quietly
    def member(self) -> Array:
        (point,), (is_member,), _ = self._rough.found
        return point if is_member else super().member

    @cached_property
    def normals(self) -> Array:
        is_roomy = self._rough.found[2][0] or self.polyhedra.found[2][self.row]
        return self._rough.normals(0) if is_roomy else super().normals

    @cached_property
    @quietly
    def _rough(self) -> Polyhedra:
        """The set with the box that takes no solve."""
        family, (_, lower, upper) = Family(self.rows), self.rows
        box = family.boxes(np.append(-lower, upper)[None])
        return Polyhedra(family, lower[None], upper[None], box)

    @cached_property
    @quietly
    def polyhedra(self) -> Polyhedra:
        """Those of which this one is `row`."""
        rough, (lower, upper) = self._rough, self.real_bounds
        if np.array_equal([lower, upper], np.array(rough.real_bounds)[:, 0]):
            return rough
        return Polyhedra(rough.family, rough.lower, rough.upper, np.append(-lower, upper)[None])

    @cached_property
    def _interior(self) -> tuple[Array, Array, float]:
        # It takes linear programs, so `fresh` sets share it.
        return super()._interior if self._original is None else self._original._interior

    @cached_property
    def diameter(self) -> float:
        return super().diameter if self._original is None else self._original.diameter

    @cached_property
    def widths(self) -> Array:
        return self.polyhedra.widths(self.row) if self._is_plain else super().widths

    @cached_property
    def programs(self) -> Programs:
        lower, upper = self.real_bounds
        if not (self._is_plain and np.isfinite(upper - lower).all()):
            return super().programs
        is_free = self.polyhedra.family.along[: self.dimension] > 0
        return Programs(self.rows, (upper - lower) * is_free)

    def _known_boxes(self) -> Boxes:
        (lower, upper), (down, up) = self._rough.bounds, self._rough.real_bounds
        return (lower[0], upper[0]), without_idle(down[0], up[0])

    @cached_property
    def _is_plain(self) -> bool:
        return bool(self.polyhedra.is_plain[self.row])

    @cached_property
    def _projector(self) -> Projector:
        return self.polyhedra.projector(self.row) if self._is_plain else self._careful_projector()

    def _quickly(self, y: Array) -> Array | None:
        """The nearest point by floats alone, if it can be trusted."""
        many, row, projector = self.polyhedra, self.row, self._projector
        family = many.family
        if not (found := projector.attempt(y if family.basis is None else y.dot(family.basis))):
            return None
        x = found[0] * projector.size
        if many.origins is not None and family.basis is not None:
            x = many.origins[row] + family.basis.dot(x)
        x, reach = np.minimum(np.maximum(x, self._lower), self._upper), many.reaches[row]
        if not y.dot(y) < (reach * reach if reach < np.inf else NEAR**2 * x.dot(x)):
            return None
        activity, (low, high) = family.matrix.dot(x), many.allowed
        if many.turns:
            activity = np.concatenate([activity, many.turning[row].dot(x)])
        if np.count_nonzero((activity > high[row]) | (activity < low[row])):
            return x if many.meets(np.array([row]), x[None])[0] or self.programs.holds(x) else None
        return x

    def _careful_projector(self) -> Projector:
        chart = self.chart
        rows, _ = self.rows.rescaled(chart.origin, np.ones(self.dimension))
        return Projector(rows, chart.size * np.median(chart.units))

    def _carefully(self, y: Array, projector: Projector) -> Array:
        programs, origin = self.programs, self.chart.origin
        # DAQP may not see the small entries, so the last answer is the better guess.
        guess = None if programs.is_even or self._is_plain else projector.signs
        x, multipliers = projector(y - origin)
        x = np.minimum(np.maximum(x + origin, self._lower), self._upper)
        nearest, multipliers = programs.settled(x, multipliers, y, guess=guess)
        if np.isfinite(nearest).all():
            projector.signs = np.sign(multipliers)
        elif np.isfinite(y).all():
            nearest = programs.repair(x[None])[0]
            if not programs.holds(nearest):
                raise SolverError(
                    "DAQP could not project on the feasible set. Check the constraints, or name a "
                    'solver, as in solver="CLARABEL".'
                )
        return nearest


class RoundPolyhedron(Polyhedron):
    """One of many, which is plain and has a member. Its box and its centre are theirs."""

    _is_plain = True

    def __init__(self, polyhedra: Polyhedra, row: int) -> None:
        self.polyhedra, self.row, self.dimension = polyhedra, row, polyhedra.family.dimension
        self._lower = polyhedra.lower[row, : self.dimension]
        self._upper = polyhedra.upper[row, : self.dimension]
        if polyhedra.found[2][row]:
            self.normals = polyhedra.normals(row)
            self.is_solid = not len(self.normals)

    @cached_property
    def normals(self) -> Array:
        return self._interior[0]

    @cached_property
    def diameter(self) -> float:
        # A box that knows little of the rows that turn would make a learner's steps too long.
        many = self.polyhedra
        return self.alone().diameter if many.turns else float(many.diameters(self.row))

    @cached_property
    def is_bounded(self) -> bool:
        return bool(self.polyhedra.diameters(self.row) < np.inf)

    def require_member(self) -> None:
        """It was made because it has one."""

    @cached_property
    def rows(self) -> Rows:  # type: ignore[override]
        return self.polyhedra.limits(self.row)

    def stacked_rows(self, count: int) -> Iterator[tuple[Array, Rows]]:
        many = self.polyhedra
        yield np.arange(count), many.limits(np.full(count if many.turns else 1, self.row))

    @cached_property
    def name(self) -> str:  # type: ignore[override]
        return self.alone().name

    @cached_property
    def is_affine(self) -> bool:
        return self.rows.is_affine

    @cached_property
    def member(self) -> Array:
        many, rows = self.polyhedra, np.array([self.row])
        x = many.nearest(rows, np.zeros((1, self.dimension)), many.ends[rows], is_warm=False)[0]
        return x if np.isfinite(x).all() else many.found[0][self.row]

    @cached_property
    @quietly
    def center(self) -> Array:
        # Most runs ask only for the first.
        many = self.polyhedra
        point = many.centers(self.row) if self.row else many.deep_points(np.zeros(1, np.intp))[0]
        return point if np.isfinite(point).all() else self._interior[1]

    @cached_property
    def size(self) -> float:
        return float(self.polyhedra.lengths(self.row))

    @cached_property
    def inradius(self) -> float:
        is_found = np.isfinite(self.polyhedra.centers(self.row)).all()
        return self.polyhedra.room(self.row, self.center) if is_found else self._interior[2]

    @cached_property
    def _boxes(self) -> Boxes:
        (lower, upper), (down, up) = self.polyhedra.bounds, self.polyhedra.real_bounds
        return (lower[self.row], upper[self.row]), (down[self.row], up[self.row])
