"""Any polyhedron, through DAQP."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import Any

import numpy as np

from cvxonline.core.calls import interpreted
from cvxonline.core.errors import EmptySetError, SolverError
from cvxonline.core.primitives import Array, norm
from cvxonline.sets.boxes import Box
from cvxonline.sets.domain import MEMBERSHIP, Domain, project_outsiders
from cvxonline.sets.proofs import box_from_cuts, support_from_cut
from cvxonline.solvers.linear import deepest_point
from cvxonline.solvers.quadratic import Cut, Projector, Rows

# Above this dimension, declared bounds are not tightened by a linear program each.
_LARGEST_TIGHTENED = 100
EMPTY = "The feasible set is empty: its constraints contradict each other."


class Polyhedron(Domain):
    """The set of `rows`, whose equalities are independent."""

    route = "DAQP"
    rows: Rows

    def __init__(self, rows: Rows) -> None:
        self.rows, self.dimension = rows, rows.matrix.shape[1]
        self.name = f"polyhedron of {len(rows.matrix)} linear constraints"
        self._lower, self._upper = rows.lower[: self.dimension], rows.upper[: self.dimension]
        ends = np.abs(np.concatenate(rows[1:]))
        ends = ends[(ends > 0) & (ends < np.inf)]
        self._length = float(np.median(ends)) if len(ends) else 1.0
        self._projector = Projector(rows, self._length)

    @interpreted
    def project(self, y: Array) -> Array:
        x, multipliers = self._projector(y)
        if multipliers.dot(multipliers) > 1e4 * (self._length**2 + x.dot(x)):
            # The rounding that a distant y leaves would put x outside.
            x, _ = self._projector(x)
        return np.minimum(np.maximum(x, self._lower), self._upper)

    def project_many(self, rows: Array) -> Array:
        return project_outsiders(self.fresh(), rows, self._length)

    def contains(self, points: Array) -> Any:
        return self.rows.excess(points) <= MEMBERSHIP * (self._length + norm(points))

    def support(self, directions: Array) -> Array:
        return support_from_cut(directions, self._climb(directions)[1], self.enclosure)

    @interpreted
    def extreme(self, direction: Array) -> Array:
        return self.fresh().project(self._climb(direction[None])[0][0])

    def fresh(self) -> Polyhedron:
        twin = copy.copy(self)
        # The geometry takes linear programs, so it is worked out once, on the original.
        twin._original = getattr(self, "_original", self)  # type: ignore[attr-defined]
        twin._projector = Projector(self.rows, self._length)
        return twin

    @property
    def projectors(self) -> list[Projector]:
        return [self._projector]

    @property
    def enclosure(self) -> Domain:
        return Box.between(*self.bounds)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        if original := getattr(self, "_original", None):
            return original.bounds
        if self.dimension > _LARGEST_TIGHTENED and np.isfinite(self._upper - self._lower).all():
            return self._lower, self._upper
        axes = np.concatenate([-np.eye(self.dimension), np.eye(self.dimension)])
        return box_from_cuts(self._climb(axes)[1], self._lower, self._upper)

    @cached_property
    def normals(self) -> Array:
        return self._interior[0]

    @cached_property
    def inradius(self) -> float:
        _, _, matrix, upper, basis, origin = self._interior
        return float((upper - matrix @ ((self.center - origin) @ basis)).min(initial=np.inf))

    @cached_property
    def center(self) -> Array:
        _, depth, matrix, upper, basis, origin = self._interior
        if not len(matrix):
            return origin
        # Deepest points are seldom unique: take the one nearest the middle of the set's box.
        lower, higher = self.bounds
        is_closed = np.isfinite(higher - lower)
        middle = np.where(is_closed, lower, 0.0) / 2 + np.where(is_closed, higher, 0.0) / 2
        free = np.full(basis.shape[1] + len(matrix), np.inf)
        core = Rows(matrix, -free, np.append(free[len(matrix) :], upper - 0.999 * depth.radius))
        try:
            return origin + basis @ Projector(core, self._length)((middle - origin) @ basis)[0]
        except SolverError:
            return origin + basis @ depth.point

    @cached_property
    def _interior(self) -> tuple[Array, Any, Array, Array, Array, Array]:
        """The normals, the deepest point, and the inequalities in the affine hull's coordinates."""
        if original := getattr(self, "_original", None):
            return original._interior
        matrix = self.rows.normals()
        matrix, upper = (
            np.concatenate([matrix, -matrix]),
            np.append(self.rows.upper, -self.rows.lower),
        )
        is_tight = np.tile(self.rows.lower == self.rows.upper, 2)
        while True:
            normals, levels, basis = orthonormal_equalities(matrix[is_tight], upper[is_tight])
            origin, reduced = levels @ normals, matrix @ basis
            lengths, room = norm(reduced), upper - matrix @ origin
            slack = 1e-10 * (self._length + norm(origin))
            if (room[lengths <= 1e-10] < -10 * slack).any():
                raise EmptySetError(EMPTY)
            kept = np.flatnonzero((lengths > 1e-10) & np.isfinite(upper))
            inequalities = reduced[kept] / lengths[kept, None], room[kept] / lengths[kept]
            if not len(kept):
                return normals, None, *inequalities, basis, origin
            depth = deepest_point(*inequalities, self._length)
            if depth.radius < -slack:
                raise EmptySetError(EMPTY)
            if depth.radius > slack:
                return normals, depth, *inequalities, basis, origin
            # With no room inside, the limiting inequalities hold as equalities on the whole set.
            is_tight[kept[depth.limiting]] = True

    def _climb(self, directions: Array) -> tuple[Array, Cut]:
        """Maximise along each direction by proximal steps, which end at a vertex."""
        projector = Projector(self.rows, self._length)
        x = projector(np.zeros(self.dimension))[0]
        start, points = x, np.empty(directions.shape)
        multipliers = np.zeros((len(directions), len(self.rows.lower)))
        for k, direction in enumerate(directions):
            x, step = start, 100 * (self._length + norm(start)) / max(norm(direction), 1e-300)
            for _ in range(8):
                before = x
                try:
                    x, found = projector(x + step * direction)
                except SolverError:
                    break
                multipliers[k] = found / step
                if norm(x - before) <= 1e-13 * step * norm(direction):
                    break
                step *= 10
            points[k] = x
        return points, self.rows.cut(multipliers)


def orthonormal_equalities(matrix: Array, levels: Array) -> tuple[Array, Array, Array]:
    """matrix @ x == levels as orthonormal rows, their levels, and a basis of the null space."""
    left, values, right = np.linalg.svd(matrix, full_matrices=len(matrix) < matrix.shape[1])
    rank = int(np.count_nonzero(values > 1e-11 * values.max(initial=0.0)))
    reduced = (levels @ left[:, :rank]) / values[:rank]
    if norm(matrix @ (reduced @ right[:rank]) - levels) > 1e-8 * (norm(reduced) + norm(levels)):
        raise EmptySetError(EMPTY)
    return right[:rank], reduced, right[rank:].T
