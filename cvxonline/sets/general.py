"""Any set that DCP constraints describe, through a conic solver."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from cvxonline.core.calls import interpreted
from cvxonline.core.errors import EmptySetError, SolverError
from cvxonline.core.primitives import Array, norm
from cvxonline.core.spectra import eigen
from cvxonline.losses.block import Block, require_room_for_hessian
from cvxonline.losses.cones import CONES, NonPositive, Zero
from cvxonline.losses.simple import quadratic_block
from cvxonline.sets.barrier import Barrier
from cvxonline.sets.boxes import Box
from cvxonline.sets.description import Description
from cvxonline.sets.domain import MEMBERSHIP, Domain
from cvxonline.sets.polyhedra import EMPTY, orthonormal_equalities
from cvxonline.sets.proofs import box_from_cuts, support_from_cut
from cvxonline.solvers.conic import DEFAULT_SOLVERS
from cvxonline.solvers.general import Answer, Model
from cvxonline.solvers.nearest import Nearest
from cvxonline.solvers.objective import Objective, Part
from cvxonline.solvers.quadratic import Cut
from cvxonline.solvers.scaling import Frame, Scales, natural_length

_NEARLY_EMPTY = (
    "No solver found a point that clearly satisfies the constraints: the feasible set is empty or "
    "nearly so. Loosen the constraints that only just meet."
)
_AT_ONCE = 50
# Above this dimension the set's box is not worked out, since that takes two solves an entry.
_LARGEST_BOXED = 300


class General(Domain):
    """The decisions for which some auxiliary variables satisfy a block of constraints.

    Args:
        block: The constraints, over the decision and then the auxiliary variables.
        description: Their normal form.
        outline: A set with a short cut that holds this one.
        is_exact: The outline is this very set, so that only projections need a solver.
        solver: The solver that the user named, if any.

    Attributes:
        unguarded: The constraints without those that a logarithm in the losses enforces.
    """

    def __init__(
        self,
        block: Block,
        description: Description,
        outline: Domain,
        is_exact: bool,
        solver: str | None,
    ) -> None:
        self.block, self.description, self.outline = block, description, outline
        self.is_exact, self.solver, self.dimension = is_exact, solver, outline.dimension
        self.name = outline.name if is_exact else "general convex set"
        self.route = f"conic solver ({solver or 'SCS, then Clarabel'})"
        self.lifted = Box.everything(block.program.dimension)
        self.has_auxiliary = self.lifted.dimension > self.dimension
        self.general = self
        self.unguarded = block

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_nearest"}

    @interpreted
    def project(self, y: Array) -> Array:
        if not np.isfinite(y).all() or (
            not self.has_auxiliary and self._excess(y[None])[0] <= 1e-15
        ):
            return y
        x = self._nearest(y)
        x = self._project_lifted(y[None], self.frame)[0, : self.dimension] if x is None else x
        return y if norm(x - y) <= 1e-11 * self.size and self.has_auxiliary else self._tidy(x)

    def project_many(self, rows: Array) -> Array:
        points = rows.copy()
        outside = np.flatnonzero(self.has_auxiliary | (self._excess(rows) > 1e-13))
        if len(outside):
            points[outside] = self._project_lifted(rows[outside], self.frame)[:, : self.dimension]
        return self.outline.project_many(points) if self.is_exact else points

    def contains(self, points: Array) -> Any:
        if self.is_exact or self.has_auxiliary:
            return self.outline.contains(points) if self.is_exact else super().contains(points)
        inside = self._excess(np.atleast_2d(points)) <= MEMBERSHIP
        return inside if points.ndim > 1 else bool(inside[0])

    @interpreted
    def project_in_norm(self, y: Array, metric: Array) -> Array:
        require_room_for_hessian(self.dimension)
        x = self._nearest(y, metric)
        if x is None:
            x = self._solve(
                quadratic_block(-(metric @ y)[None], metric[None] / 2), self.frame
            ).points[0, : self.dimension]
        return self._tidy(x)

    def support(self, directions: Array) -> Array:
        if self.is_exact:
            return self.outline.support(directions)
        return support_from_cut(directions, self._climb(directions)[1], self.enclosure)

    @interpreted
    def extreme(self, direction: Array) -> Array:
        return (
            self.outline.extreme(direction) if self.is_exact else self._climb(direction[None])[0][0]
        )

    def repair(self, lifted: Array) -> Array:
        points = lifted[:, : self.dimension].copy()
        outside = np.flatnonzero((self._excess(lifted) > 1e-13) & (not self.is_exact))
        if len(outside):
            points[outside] = self._project_lifted(points[outside], self.frame)[:, : self.dimension]
        return self.outline.project_many(points)

    def make_barrier(self, domain: Domain) -> Barrier:
        """The barrier of `domain`, which is this set by whatever route."""
        return Barrier(self.unguarded, domain)

    @cached_property
    def frame(self) -> Frame:
        """Roughly where the set lies, auxiliary variables included."""
        outline, padding = self.outline, (0, self.lifted.dimension - self.dimension)
        is_bounded = 0 < outline.radius < np.inf
        length = outline.radius if is_bounded else natural_length([self.block])
        frame = Frame(np.pad(outline.center, padding)[None], np.array([length]))
        return (
            frame
            if self.is_exact
            else frame._replace(centers=self._project_lifted(outline.center[None], frame))
        )

    @cached_property
    def center(self) -> Array:
        if self.is_exact:
            return self.outline.center
        # The mean of projections from all sides is in the relative interior.
        (anchor,), (length,) = self.frame
        if self.dimension <= _LARGEST_BOXED:
            sides = np.eye(self.dimension)
        else:
            sides = np.linalg.qr(np.random.default_rng(0).normal(size=(self.dimension, 4)))[0].T
        targets = anchor[: self.dimension] + 2 * length * np.concatenate([sides, -sides])
        members = self.project_many(targets)
        center = members.mean(axis=0)
        # Curved constraints that only touch leave a point that rounding blurs, and no multipliers.
        is_blurred = 1e-13 * length < norm(members - center).max() < 1e-6 * length
        if is_blurred and self.contains(center + 1e-5 * length * sides).any():
            raise EmptySetError(_NEARLY_EMPTY)
        return center

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        lower, upper = self.outline.bounds
        is_enough = np.isfinite(self.outline.diameter) and self.dimension > 30
        if self.is_exact or is_enough or self.dimension > _LARGEST_BOXED:
            return lower, upper
        axes = np.concatenate([-np.eye(self.dimension), np.eye(self.dimension)])
        return box_from_cuts(self._climb(axes)[1], lower, upper)

    @cached_property
    def enclosure(self) -> Domain:
        box = Box.between(*self.bounds)
        return (
            self.outline.enclosure
            if self.is_exact or self.outline.diameter <= box.diameter
            else box
        )

    @cached_property
    def diameter(self) -> float:
        return (
            self.outline.diameter if self.is_exact else min(self.outline.diameter, super().diameter)
        )

    @cached_property
    def radius(self) -> float:
        return self.outline.radius if self.is_exact else super().radius

    @cached_property
    def inradius(self) -> float:
        return self.outline.inradius if self.is_exact else super().inradius

    @cached_property
    def is_affine(self) -> bool:
        return self.is_exact and self.outline.is_affine

    @cached_property
    def normals(self) -> Array:
        equalities = self.description.equalities[:, : self.lifted.dimension]
        if self.is_exact or not equalities.shape[0] or self.lifted.dimension > 3000:
            return self.outline.normals
        known = np.pad(self.outline.normals, ((0, 0), (0, self.lifted.dimension - self.dimension)))
        rows = np.concatenate([equalities.toarray(), known])
        rows = rows / np.maximum(norm(rows), 1e-300)[:, None]
        free = orthonormal_equalities(rows, np.zeros(len(rows)))[2][: self.dimension]
        return np.ascontiguousarray(orthonormal_equalities(free.T, np.zeros(free.shape[1]))[2].T)

    @cached_property
    def _nearest(self) -> Nearest:
        return Nearest(self.block, self.dimension, self.frame, self.solver, self.lifted)

    @cached_property
    def _reaches(self) -> dict[Any, Array]:
        return Scales(self.block, self.frame).arguments

    def _tidy(self, x: Array) -> Array:
        return self.outline.fresh().project(x)

    def _excess(self, rows: Array, reaches: Any = None) -> Array:
        """How far each row breaks a constraint, relative to that constraint's size."""
        worst, reaches = np.zeros(len(rows)), reaches or self._reaches
        if rows.shape[1] < self.lifted.dimension:
            return worst
        with np.errstate(all="ignore"):
            sweep = self.block.sweep(rows)
            for node in (node for node in self.block.program.nodes if node.rule in CONES):
                u = sweep.arguments[node]
                excess = (
                    u
                    if node.rule is NonPositive
                    else np.abs(u)
                    if node.rule is Zero
                    else eigen(u)[0][..., -1]
                )
                worst = np.maximum(worst, (excess / reaches[node]).max(axis=-1))
        return np.nan_to_num(worst, nan=np.inf)

    def _project_lifted(self, rows: Array, frame: Frame) -> Array:
        parts = []
        for some in np.split(rows, range(_AT_ONCE, len(rows), _AT_ONCE)):
            parts.append(self._solve(quadratic_block(-some, ridge=0.5), frame).points)
        return np.concatenate(parts)

    def _climb(self, directions: Array) -> tuple[Array, Cut]:
        """For each direction a maximiser and its cut, which is trivial if there is none."""
        try:
            answer = self._solve(quadratic_block(-directions), self.frame)
            return answer.points[:, : self.dimension], answer.cut(self.dimension)
        except _Unbounded:
            if len(directions) == 1:
                return np.full_like(directions, np.inf), Cut.trivial(directions.shape)
        (first, one), (second, other) = map(self._climb, np.array_split(directions, 2))
        return np.concatenate([first, second]), Cut(
            *map(np.concatenate, zip(one, other, strict=True))
        )

    def _solve(self, block: Block, frame: Frame) -> Answer:
        objective = Objective([Part(block)], block.count, self.lifted.dimension)
        reaches, frame = (
            Scales(self.block, frame).arguments,
            frame.take(np.zeros(block.count, dtype=np.intp)),
        )
        statuses = []
        with np.errstate(all="ignore"):
            model = Model(objective, self.constraints(block.count), frame)
            for solver in [self.solver] if self.solver else DEFAULT_SOLVERS:
                answer = model.solve(solver, is_named=bool(self.solver))
                if isinstance(answer, Answer):
                    for each in (answer.polished(frame, self.lifted), answer):
                        if (self._excess(each.points, reaches) <= MEMBERSHIP).all():
                            return each
                elif answer == "unbounded":
                    raise _Unbounded
                statuses.append(answer)
        if "infeasible" in statuses:
            raise EmptySetError(EMPTY)
        if not block.program.nodes:
            raise _Unbounded
        raise EmptySetError(_NEARLY_EMPTY)


class _Unbounded(SolverError):
    """A linear function has no least value on the set that a solver could find."""
