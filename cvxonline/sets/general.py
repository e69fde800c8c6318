"""Any set that DCP constraints describe: by DAQP where it can, or else a conic solver."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from cvxonline.core.arrays import quietly
from cvxonline.core.calls import interpreted
from cvxonline.core.errors import SolverError
from cvxonline.core.kinds import Kind, Route
from cvxonline.core.primitives import Array, Numbers, norm
from cvxonline.core.rounding import upper_dot, upper_sum
from cvxonline.core.tolerances import MEMBERSHIP, NOISE
from cvxonline.losses.block import Block, require_room_for_hessian
from cvxonline.sets.barrier import Barrier
from cvxonline.sets.boxes import Box
from cvxonline.sets.centring import Centring, local_box, padded
from cvxonline.sets.domain import Domain
from cvxonline.sets.heights import climb, cut_of, proved_heights, tightened_box
from cvxonline.sets.lifted import EXACT, Lifted, evening
from cvxonline.sets.linear import Linear, linear_set, shadow_normals
from cvxonline.sets.proofs import support_from_cut
from cvxonline.sets.recognition import LARGEST_POLYHEDRON, Recogniser
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.nearest import Nearest
from cvxonline.solvers.quadratic import Projector
from cvxonline.solvers.tangents import Tangents

BY_TANGENTS = "DAQP, with a conic solver behind it"
# Above this dimension the set's box is not worked out, since that takes two solves an entry.
_LARGEST_BOXED = 300
# Above this dimension, the box of a bounded outline is not worth tightening.
_LARGEST_TIGHTENED = 30
# Nor is it if two members are this share of the outline's diameter apart, in so many tries.
_SNUG, _TRIES = 0.5, 3
_LARGEST_HULL = 3000
# Units within this factor of each other are near enough for SCS to take them as one.
_EVEN = 1e3
# A solver's nearest point to a member lies within this share of each entry's size from it.
_ROUGHLY = 1e-4
# A polished one lies within this share.
_SAME_POINT = 1e-11
# A point within this share of the frame's extent from the origin is projected in a frame nearer.
_SMALL = 2.0**-14


class General(Domain):
    """The decisions for which some auxiliary variables satisfy a block of constraints.

    Args:
        block: The constraints, over the decision and then the auxiliary variables.
        structure: Their normal form and its linear rows.
        outline: A set with a short cut that holds this one.
        is_exact: The outline is this very set, so that only projections need a solver.
        solver: The solver that the user named, if any.
        is_passing: No learner plays on it, so any box around it and any centre will do.

    Attributes:
        unguarded: The constraints without those that a logarithm in the losses enforces.
    """

    # Twins share all that is worked out, in one `__dict__`, but not this.
    __slots__ = ("_own_tangents",)

    def __init__(
        self,
        block: Block,
        structure: Recogniser,
        outline: Domain,
        is_exact: bool,
        solver: str | None,
        is_passing: bool = False,
    ) -> None:
        self.block, self.description, self.outline = block, structure.description, outline
        self._structure, self.is_passing = structure, is_passing
        self.is_exact, self.solver, self.dimension = is_exact, solver, outline.dimension
        self.name = outline.name if is_exact else "general convex set"
        self.kind, self.route = outline.kind if is_exact else Kind.OTHER, Route.CONIC
        self.has_auxiliary = block.program.dimension > self.dimension
        self.general = self
        self.unguarded = block

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_nearest", "_closer")
        }

    @cached_property
    def method(self) -> str:  # type: ignore[override]
        if self._tangents():
            return BY_TANGENTS
        return f"conic solver ({self.solver or 'SCS, then Clarabel'})"

    def fresh(self) -> General:
        twin = object.__new__(General)
        twin.__dict__ = vars(self)
        return twin

    @property
    def projectors(self) -> list[Projector]:
        return [tangents.projector] if (tangents := self._tangents()) else []

    @interpreted
    def project(self, y: Array) -> Array:
        if self._is_small(y) and self._is_small(x := self._closer.fresh()._project(y)):
            return x
        return self._project(y)

    def _project(self, y: Array) -> Array:
        if not np.isfinite(y).all():
            return y
        if (x := self._by_tangents(y)) is not None:
            return x
        # The constraints that the outline lacks are often idle, as the domain of a logarithm is.
        x = y if self.solver or self.has_auxiliary else self.outline.fresh().project(y)
        if self._is_surely_member(x[None])[0]:
            return x
        return self._projected(y[None], self._nearest(y))[0]

    def project_many(self, rows: Array) -> Array:
        points, is_small = rows.copy(), self._is_small(rows)
        points[is_small] = Domain.project_many(self, rows[is_small])
        is_left = self._is_surely_member(rows) | ~np.isfinite(rows).all(axis=1) | is_small
        if len(outside := np.flatnonzero(~is_left)):
            points[outside] = self._projected(rows[outside], None)
        return points

    def holds(self, points: Array) -> Array:
        if self.is_exact:
            return self.outline.holds(points)
        lifted, is_finite = self.lifted, np.isfinite(points.sum(axis=1))
        local = np.where(is_finite[:, None], lifted.local(points), 0.0)
        if self.has_auxiliary:
            return is_finite & lifted.can_complete(local)
        return is_finite & lifted.meets(local, MEMBERSHIP)

    @interpreted
    def project_in_norm(self, y: Array, metric: Array) -> Array:
        require_room_for_hessian(self.dimension)
        if not np.isfinite(y.sum() + metric.sum()):
            return y + np.nan
        if self._is_small(y) and self._is_small(x := self._closer.fresh()._in_norm(y, metric)):
            return x
        return self._in_norm(y, metric)

    def _in_norm(self, y: Array, metric: Array) -> Array:
        if (x := self._by_tangents(y, metric)) is not None:
            return x
        if (found := self._nearest(y, metric)) is None:
            scales = self.lifted.scales[: self.dimension]
            metric = metric * np.outer(scales, scales)
            found = self.lifted.nearest_in_norm(self.lifted.local(y[None]), metric / metric.max())
        return self._decisions(found)[0]

    def support(self, directions: Array) -> Array:
        if self.is_exact:
            return self.outline.support(directions)
        lifted, rows = self.lifted, np.atleast_2d(directions)
        local, bound = padded(rows, self.block) * lifted.scales, np.full(len(rows), np.inf)
        with np.errstate(all="ignore"):
            for some, answer in climb(lifted, local):
                by_box = support_from_cut(local[some], cut_of(answer), Box(*self._local_bounds))
                bound[some] = proved_heights(answer, by_box)
        bound = upper_sum(bound, upper_dot(rows, lifted.center[: self.dimension]))
        return np.fmin(bound, self.enclosure.support(rows)).reshape(directions.shape[:-1])

    @interpreted
    def extreme(self, direction: Array) -> Array:
        if self.is_exact:
            return self.outline.extreme(direction)
        with np.errstate(all="ignore"):
            local = padded(direction[None], self.block) * self.lifted.scales
            for _, answer in climb(self.lifted, local, is_rough=False):
                return self.repair(self.lifted.frame.points(answer.points))[0]
        raise SolverError("No solver found the farthest member of the feasible set in a direction.")

    def repair(self, lifted: Array) -> Array:
        if self.is_exact:
            return self.outline.repair(lifted)
        local, is_member = self.lifted.drawn_in(before := self.lifted.local(lifted))
        if self.has_auxiliary:
            # What each constraint is excused adds up through the auxiliary variables.
            is_member &= self.lifted.meets(local, MEMBERSHIP / self.lifted.dimension)
        points = np.where(local == before, lifted, self.lifted.frame.points(local))
        points = points[:, : self.dimension]
        if not is_member.all():
            points[~is_member] = self._members_near(points[~is_member], is_rough=True)
        return self.outline.repair(points)

    def without_solver(self) -> Domain:
        return self.outline if self.is_exact else self

    def make_barrier(self, domain: Domain) -> Barrier:
        """The barrier of `domain`, which is this set by whatever route."""
        return Barrier(self.unguarded, domain)

    @cached_property
    def lifted(self) -> Lifted:
        """The constraints in a frame about a point of the set's relative interior."""
        with np.errstate(all="ignore"):
            is_linear = not self.description.shapes and self._shell is not self.outline
            centring = Centring(
                self.block, self.description, self.outline, self.solver, is_rough=self.is_passing
            )
            return centring(self._shell.center, self.is_exact or is_linear)

    def _is_small(self, points: Array) -> Array:
        """Whether far limits made the frame so large that it would blur these points."""
        sizes = np.abs(points).max(axis=-1)
        return (sizes > 0) & (sizes < _SMALL * self._extent)

    @cached_property
    def _extent(self) -> float:
        return float(np.abs(np.array(self.lifted.frame)[..., : self.dimension]).max())

    @cached_property
    @quietly
    def _closer(self) -> General:
        """The same set in a frame near the origin, on which its far limits have no bearing."""
        twin = General(self.block, self._structure, self.outline, self.is_exact, self.solver)
        idle, start = self._extent * _SMALL**0.5, self.outline.fresh().project(0 * self.center)
        centring = Centring(self.block, self.description, self.outline, self.solver, idle)
        with suppress(SolverError):
            twin.lifted = centring(start, is_exact=False)
            return twin if twin._extent <= idle else self
        return self

    @cached_property
    def center(self) -> Array:
        return self.outline.center if self.is_exact else self.lifted.center[: self.dimension]

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        lower, upper = self.outline.bounds
        if self.is_exact:
            return lower, upper
        down, up = (end[: self.dimension] for end in self.lifted_bounds)
        return np.maximum(lower, down), np.minimum(upper, up)

    @cached_property
    def lifted_bounds(self) -> tuple[Array, Array]:
        center, (down, up) = self.lifted.center, self.lifted.scales * np.array(self._local_bounds)
        return -upper_sum(-center, -down), upper_sum(center, up)

    @cached_property
    def enclosure(self) -> Domain:
        box = Box.between(*self.bounds)
        is_smaller = self.outline.diameter <= box.diameter < np.inf
        return self.outline.enclosure if self.is_exact or is_smaller else box

    @cached_property
    def diameter(self) -> float:
        if self.is_passing:
            return self.enclosure.diameter
        known = self.outline.diameter
        return known if self.is_exact or self._is_snug else min(known, super().diameter)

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
        width = self.block.program.dimension
        equalities = self.description.equalities[:, :width]
        if self.is_exact or not equalities.shape[0] or width > _LARGEST_HULL:
            return self.outline.normals
        if not self.has_auxiliary and len(self.outline.normals) >= equalities.shape[0]:
            return self.outline.normals
        rows = np.concatenate([equalities.toarray(), padded(self.outline.normals, self.block)])
        return shadow_normals(rows, self.lifted.scales, self.dimension)

    @cached_property
    def _local_bounds(self) -> tuple[Array, Array]:
        lifted, (lower, upper) = self.lifted, local_box(self._shell.bounds, self.lifted)
        is_open = np.isinf(upper - lower)
        is_closed = np.isfinite(self.outline.widths).all() or (
            self.has_auxiliary and not is_open.any()
        )
        if self.is_passing and (is_closed or not self.description.shapes):
            return lower, upper
        if self.dimension > (_LARGEST_TIGHTENED if is_closed else _LARGEST_BOXED) or self._is_snug:
            return lower, upper
        is_wanted = is_open & (lifted.dimension <= _LARGEST_BOXED)
        return tightened_box(lifted, self.dimension, is_wanted, lower, upper)

    @cached_property
    def shell(self) -> Domain | None:
        is_whole = not self.description.shapes and self._shell is not self.outline
        return self._shell if is_whole and self._shell.rows is not None else None

    @cached_property
    def _shell(self) -> Domain:
        """A set with a short cut around this one, over its auxiliary variables too if it can."""
        width, rows = self.block.program.dimension, self._structure.directions
        if not self.has_auxiliary or self.solver or width > LARGEST_POLYHEDRON:
            return self.outline
        lower, upper = rows.ends(self.description.offsets(self.block))
        lower[: self.dimension], upper[: self.dimension] = self.outline.bounds
        box, sides = (lower[:width], upper[:width]), (lower[width:], upper[width:])
        return linear_set(Linear(*box, rows.matrix.toarray(), *sides))

    @cached_property
    def _is_snug(self) -> bool:
        """Whether a few quick projections show that the outline is not much larger than the set."""
        twin, known = self.fresh(), self.outline.diameter
        if self.has_auxiliary or known == np.inf or not twin._tangents():
            return False
        for direction in np.random.default_rng(0).normal(size=(_TRIES, self.dimension)):
            first, last = (
                twin._by_tangents(self.center + end * direction) for end in (-known, known)
            )
            if first is not None and last is not None and norm(first - last) >= _SNUG * known:
                return True
        return False

    @cached_property
    def _even_frame(self) -> tuple[Array, Array, Array] | None:
        """The centre, the stretch that gives all entries one unit, and that unit."""
        center, scales = (each[0, : self.dimension] for each in self.lifted.frame)
        stretch = evening(scales**2)
        return None if scales.max() > _EVEN * scales.min() else (center, stretch, stretch * scales)

    def _tangents(self) -> Tangents | None:
        if not hasattr(self, "_own_tangents"):
            frame = None if self.solver else self._even_frame
            self._own_tangents = frame and self.lifted.tangents(frame[1])
        return self._own_tangents

    def _by_tangents(self, y: Array, metric: Array | None = None) -> Array | None:
        if not (tangents := self._tangents()) or not (frame := self._even_frame):
            return None
        return nearest_by(tangents, y, frame[0], frame[2], self.outline.bounds, metric)

    @cached_property
    def _nearest(self) -> Callable[..., Array | None]:
        """Nearest points in the frame's coordinates by SCS, or None where that does not serve."""
        lifted, scales = self.lifted, self.lifted.scales[: self.dimension]
        if self.solver not in (None, "SCS") or scales.max() > _EVEN * scales.min():
            return lambda y, metric=None: None
        stretch = np.append(scales.max() / scales, np.ones(lifted.dimension - self.dimension))
        nearest = Nearest(
            Frame(lifted.frame.origin, stretch[None]).block(lifted.block), self.dimension
        )

        def project(y: Array, metric: Array | None = None) -> Array | None:
            found = nearest(lifted.local(y) / stretch[: self.dimension], metric)
            points, is_member = lifted.drawn_in(found[None] * stretch)
            return points if is_member[0] else None

        return project

    def _projected(self, rows: Array, found: Array | None) -> Array:
        if found is None:
            scales = self.lifted.scales[: self.dimension]
            found = self.lifted.nearest(self.lifted.local(rows), (scales / scales.max()) ** 2)
        points = self._decisions(found)
        if not self.has_auxiliary:
            return points
        # A squared distance of nearly nothing places its point badly, which the 1-norm does not.
        is_off = ~self._are_near(rows, points, _SAME_POINT)
        if (is_unsure := is_off & self._are_near(rows, points, _ROUGHLY)).any():
            unsure = rows[is_unsure]
            members = self._members_near(unsure)
            is_near = self._are_near(unsure, members, MEMBERSHIP)[:, None]
            points[is_unsure] = np.where(is_near, members, points[is_unsure])
        return np.where(self._are_near(rows, points, _SAME_POINT)[:, None], rows, points)

    def _members_near(self, points: Array, is_rough: bool = False) -> Array:
        """The nearest members, with each entry in its own unit."""
        local = self.lifted.nearby(self.lifted.local(points), is_rough)
        return self.lifted.frame.points(local)[:, : self.dimension]

    def _are_near(self, points: Array, members: Array, share: float) -> Array:
        center, scales = (each[0, : self.dimension] for each in self.lifted.frame)
        allowed = share * (scales + np.abs(points - center)) + NOISE * np.abs(points)
        return (np.abs(points - members) <= allowed).all(axis=1)

    def _is_surely_member(self, rows: Array) -> Array:
        if self.has_auxiliary:
            return np.zeros(len(rows), dtype=bool)
        return self.lifted.meets(self.lifted.local(rows), EXACT)

    def _decisions(self, local: Array) -> Array:
        return self.outline.fresh().repair(self.lifted.frame.points(local)[:, : self.dimension])


def nearest_by(
    tangents: Tangents | None,
    y: Array,
    center: Array,
    unit: Numbers,
    bounds: tuple[Array, Array],
    metric: Array | None = None,
) -> Array | None:
    """The member nearest y, by tangents whose variables are (x - center) / unit, or None."""
    if not tangents or (z := tangents(target := (y - center) / unit, metric)) is None:
        return None
    x = y if np.abs(z[: len(y)] - target).max() <= EXACT else center + unit * z[: len(y)]
    return np.minimum(np.maximum(x, bounds[0]), bounds[1])
