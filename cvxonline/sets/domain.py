"""What every feasible set provides, on flat vectors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.linalg import null_space

from cvxonline.core.calls import interpreted
from cvxonline.core.interval import Interval
from cvxonline.core.kinds import Kind, Route
from cvxonline.core.primitives import Array, diagonal, matvec, norm, set_row, vecmat
from cvxonline.core.rounding import (
    sum_error,
    upper_dot,
    upper_norm,
    upper_sum,
    without_idle,
)
from cvxonline.core.tolerances import MEMBERSHIP, NOISE
from cvxonline.losses.block import Block
from cvxonline.losses.simple import linear_constraints
from cvxonline.sets.programs import Programs, widths_of
from cvxonline.solvers.linear import Cut, Rows
from cvxonline.solvers.quadratic import Projector

if TYPE_CHECKING:
    from cvxonline.sets.barrier import Barrier
    from cvxonline.sets.general import General

# The search for room about a centre stays between these multiples of the set's least width and of
# its size: below, the room is rounding, and above, the set is unbounded.
_LEAST_ROOM, _MOST_ROOM = 1e-12, 1e3


class Domain(ABC):
    """A closed convex set.

    Attributes:
        dimension: The length of its points.
        name: What it is, for printing.
        kind: What it is, for code.
        route: How it is projected on.
        method: The same in words.
        is_round: Its boundary holds no segment, so a linear function has one minimiser.
        is_moving: It is the set of one round only.
        is_narrowed: A learner on it is given only the entries that a round touches.
        has_edges: It moves, and a loss may be infinite on its boundary.
        constraint_count: How many long-term constraints a learner that plays on it meets.
        alone: For a set that was made with others, it gives the set as recognised by itself.
    """

    dimension: int
    name: str
    route, method, kind = Route.CLOSED_FORM, "closed form", Kind.OTHER
    is_round: ClassVar[bool] = False
    is_moving, is_narrowed, has_edges, constraint_count = False, False, False, 0
    # What compiled code may use; see engine/numba/export.py.
    exported = frozenset(
        ("project", "project_many", "project_in_norm", "project_in_diagonal_norm", "extreme",
         "tangent", "center", "diameter", "radius", "size", "dimension", "degrees_of_freedom",
         "normals", "is_affine", "is_bounded", "is_moving", "is_round", "is_solid",
         "is_narrowed", "constraint_count", "is_box", "is_costly")
    )  # fmt: skip
    exported_once_known = frozenset(
        ("barrier", "basis", "bounds", "real_bounds", "inradius", "has_quadratic_route")
    )
    alone: Callable[[], Domain]

    @cached_property
    def general(self) -> General:
        """The same set on the general route. The parts of a set have none."""
        return self.alone().general

    @abstractmethod
    def project(self, y: Array) -> Array:
        """The nearest point of the set."""

    @abstractmethod
    def support(self, directions: Array) -> Array:
        """The largest inner product with a member, or a proved bound on it, for each row."""

    @abstractmethod
    def extreme(self, direction: Array) -> Array:
        """A member whose inner product with `direction` is largest, if the set is bounded."""

    @property
    @abstractmethod
    def center(self) -> Array:
        """A point well inside the set, relative to its affine hull."""

    def project_many(self, rows: Array) -> Array:
        """`project` for each row."""
        points = np.empty(rows.shape)
        for k in range(len(rows)):
            set_row(points, k, self.project(rows[k]))
        return points

    project_many_compiled = project_many

    def contains(self, points: Array) -> Any:
        """Whether a point, or each row, is a member up to rounding."""
        inside = self.holds(np.atleast_2d(points))
        return inside if points.ndim > 1 else bool(inside[0])

    def holds(self, points: Array) -> Array:
        """`contains` for rows: each constraint, or else each entry, is judged by its own size."""
        if self.rows is not None:
            return self.programs.holds(points)
        sizes = np.where(np.isfinite(self.widths), self.widths, np.abs(points - self.center))
        allowed = MEMBERSHIP * sizes + NOISE * np.abs(points)
        return (np.abs(points - self.project_many(points)) <= allowed).all(axis=1)

    @interpreted
    def project_in_norm(self, y: Array, metric: Array) -> Array:
        """The member x for which (x - y)' metric (x - y) is least."""
        x = self._nearest_in_norm(y, metric)
        return x if np.isfinite(x).all() else self.project(self.general.project_in_norm(y, metric))

    def _nearest_in_norm(self, y: Array, metric: Array) -> Array:
        """`project_in_norm` by a short cut, or NaN."""
        return np.full_like(y, np.nan) if self.rows is None else self.programs.nearest(y, metric)

    def project_in_diagonal_norm(self, y: Array, weights: Array) -> Array:
        """`project_in_norm` for a diagonal metric with positive entries."""
        return self.project_in_norm(y, diagonal(weights))

    def tangent(self, vectors: Array) -> Array:
        """The part of a vector, or of each row, that lies along the set's affine hull."""
        if self.is_solid:
            return vectors
        return vectors - vecmat(matvec(self.normals, vectors), self.normals)

    @cached_property
    def normals(self) -> Array:
        """Orthonormal rows that span the directions in which the set does not extend."""
        return np.zeros((0, self.dimension))

    def declared_normals(self) -> Array | None:
        """The declared equalities, free of the rounding in `normals`, if they span those."""
        if (rows := self.rows) is None:
            return None
        declared = rows.normals(np.flatnonzero(rows.lower == rows.upper))
        return declared if len(declared) == len(self.normals) else None

    @cached_property
    def is_solid(self) -> bool:
        """Whether the set has an interior."""
        return self.degrees_of_freedom == self.dimension

    @cached_property
    def degrees_of_freedom(self) -> int:
        """The dimension of the affine hull."""
        return self.dimension - len(self.normals)

    @cached_property
    def basis(self) -> Array:
        """Orthonormal columns that span the directions of the affine hull."""
        if self.is_solid:
            return np.eye(self.dimension)
        return np.ascontiguousarray(null_space(self.normals))

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The corners of a box around the set."""
        axes = np.eye(self.dimension)
        return -self.support(-axes), self.support(axes)

    @property
    def lifted_bounds(self) -> tuple[Array, Array]:
        """`bounds`, followed by those of any auxiliary variables."""
        return self.bounds

    @cached_property
    def real_bounds(self) -> tuple[Array, Array]:
        """`bounds`, but infinite where only a huge number that stands for "no limit" sets them."""
        return without_idle(*self.bounds)

    @cached_property
    def diameter(self) -> float:
        """A proved upper bound on the distance between two members."""
        lower, upper = self.bounds
        widths = np.maximum(upper_sum(upper, -lower), 0.0)
        if np.isinf(widths).any():
            return np.inf
        # Members lie in one orthant at the box's corner, and |x - lower|^2 <= widths'(x - lower).
        corner = max(self.support(widths[None])[0] + upper_dot(widths, -lower), 0.0)
        return min(upper_norm(widths), float(np.sqrt(2.0 * corner)) * (1 + sum_error(0)))

    @cached_property
    def widths(self) -> Array:
        """A typical extent of each entry: positive, and infinite where nothing real limits it.

        An entry that the set fixes has the size of its value, or 1.
        """
        return widths_of(*self.real_bounds)

    @cached_property
    def is_bounded(self) -> bool:
        """Whether the diameter is finite. Compiled code drops the branch that this rules out."""
        return bool(self.diameter < np.inf)

    @cached_property
    def is_costly(self) -> bool:
        """Whether a projection takes a conic solver, or a quadratic program of over 100 entries."""
        return self.route is Route.CONIC or (self.route is Route.DAQP and self.dimension > 100)

    @cached_property
    def is_box(self) -> bool:
        """Whether `project` acts entry by entry, and so is right in any diagonal norm."""
        return self.kind in (Kind.BOX, Kind.SPACE)

    @cached_property
    def radius(self) -> float:
        """A proved upper bound on the distance from the centre to a member."""
        lower, upper = self.bounds
        reach = np.maximum(upper_sum(upper, -self.center), upper_sum(self.center, -lower))
        return min(self.diameter, upper_norm(reach))

    @cached_property
    def inradius(self) -> float:
        """The radius of a ball about the centre, in the affine hull, that lies in the set."""
        directions = np.concatenate([self.basis.T, -self.basis.T])
        length = min(self.radius, _MOST_ROOM * self.size)
        least = _LEAST_ROOM * min(self.size, self.widths.min())
        while length > least and not self.contains(self.center + length * directions).all():
            length *= 0.7
        return length / np.sqrt(max(self.degrees_of_freedom, 1))

    @cached_property
    def size(self) -> float:
        """A typical length: the radius, or else the distance of the centre from the origin."""
        is_idle = self.radius < np.inf and np.isinf(self.widths).any()
        radius = np.inf if is_idle else self.radius
        return next(each for each in (radius, norm(self.center), 1.0) if 0 < each < np.inf)

    @cached_property
    def is_affine(self) -> bool:
        """Whether the set is its own affine hull."""
        return False

    def reach(self, rows: Array) -> Interval:
        """The range over the set of the inner product with each row."""
        flat, outer = rows.reshape(-1, self.dimension), self.enclosure
        shape = rows.shape[:-1]
        return Interval(-outer.support(-flat).reshape(shape), outer.support(flat).reshape(shape))

    @property
    def enclosure(self) -> Domain:
        """A set around this one whose projection and support function are closed forms."""
        return self

    @cached_property
    def whole_space(self) -> Domain:
        """The set of all points of this dimension."""
        from cvxonline.sets.boxes import Box

        return Box.everything(self.dimension)

    @cached_property
    def rows(self) -> Rows | None:
        """The set as linear constraints, if it is a polyhedron with few of them."""
        return None

    @cached_property
    def shell(self) -> Domain | None:
        """For a set with auxiliary variables, the set over those too, if that has `rows`."""
        return None

    @cached_property
    def has_quadratic_route(self) -> bool:
        """Whether `minimise_quadratics` works."""
        return self.rows is not None

    def minimise_quadratics(
        self, hessians: Array, gradients: Array, points: Array, damping: Array
    ) -> tuple[Array, Cut | None]:
        """For each point z, the member with the least g'(x - z) + (x - z)'H(x - z)/2.

        `damping` is added to H where the route needs a definite matrix. A row that fails is NaN.
        """
        return self.programs.minimise(hessians, gradients, points, damping)

    @cached_property
    def programs(self) -> Programs:
        """Membership and quadratic programs, for a set that has `rows`."""
        assert self.rows is not None
        lower, upper = self.real_bounds
        return Programs(self.rows, upper - lower)

    def require_member(self) -> None:
        """Raise if the set is empty. Closed forms know that when they are made."""
        if self.route is not Route.CLOSED_FORM:
            _ = self.center

    def repair(self, lifted: Array) -> Array:
        """A solver's points, which may include auxiliary variables, as members nearby.

        Near is meant in each entry's own unit. A member up to rounding stays where it is.
        """
        points = lifted[:, : self.dimension]
        if self.rows is None:
            return self.project_many(points)
        points, is_outside = points.copy(), ~self.programs.meets(points)
        if is_outside.any():
            repair = self.project_many if self.programs.is_even else self._repair_in_units
            points[is_outside] = repair(points[is_outside])
        return points

    def _repair_in_units(self, points: Array) -> Array:
        return self.programs.repair(points)

    def at(self, position: int) -> Domain:
        """The set of one round, which for a fixed set is the set."""
        return self

    def take(self, rounds: Array) -> Domain:
        """The sets of some rounds, which for a fixed set is the set."""
        return self

    def apart(self) -> Domain:
        """The same, where no set has a bearing on the centre of another."""
        return self

    def stacked_rows(self, count: int) -> Iterator[tuple[Array, Rows]]:
        """Which of `count` rounds share a matrix, and their `rows`, with ends for each or all."""
        assert self.rows is not None
        matrix, lower, upper = self.rows
        yield np.arange(count), Rows(matrix, lower[None], upper[None])

    def intersection(self, solver: str | None) -> Domain:
        """The decisions that are feasible in every round, which for a fixed set is the set."""
        return self

    def without_solver(self) -> Domain:
        """The set's short cut, even if the user named a solver: geometry need not wait for one."""
        return self

    def constraints(self, count: int) -> Block:
        """The constraints in each of `count` rounds, for the general route."""
        return self._plainest_constraints.take(np.zeros(count, dtype=np.intp))

    @cached_property
    def _plainest_constraints(self) -> Block:
        return self.general.block if self.rows is None else linear_constraints(*self.rows)

    def fresh(self) -> Domain:
        """The same set with warm starts of its own, so that one run cannot affect another."""
        return self

    @property
    def projectors(self) -> list[Projector]:
        """Whatever holds this set's warm starts."""
        return []

    @cached_property
    def barrier(self) -> Barrier:
        """A self-concordant barrier for the inequalities that the losses do not guard."""
        return self.general.make_barrier(self)


def project_outsiders(domain: Domain, points: Array) -> Array:
    """`project_many` for a polyhedron whose projection takes one point at a time."""
    is_outside = ~domain.programs.meets(points)
    points = points.copy()
    points[is_outside] = Domain.project_many(domain, points[is_outside])
    return points
