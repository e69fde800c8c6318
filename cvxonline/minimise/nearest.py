"""Where a round has many minimisers: the one nearest a given point.

All minimisers agree wherever the loss is curved. In the directions that are left, the set of
minimisers is cut out by tangents of the loss and of the feasible set, added until none is broken.
Whatever comes of that, the answer is a member whose loss has been checked.
"""

from functools import cached_property

import numpy as np
from scipy.optimize import nnls

from cvxonline.core.kinds import Route
from cvxonline.core.primitives import Array, norm
from cvxonline.core.tolerances import CANCELLED, LAST_DIGIT, LAST_DIGITS, TERMS_ROUNDING
from cvxonline.losses.rounds import Loss
from cvxonline.minimise.faces import BALANCED, nearest_on_face
from cvxonline.minimise.findings import Minima
from cvxonline.minimise.moves import AllowedMoves
from cvxonline.minimise.outlines import Outline
from cvxonline.sets.balls import Ball
from cvxonline.sets.domain import Domain

_MOST_CUTS, _MOST_CONIC_CUTS = 200, 50
# A polyhedron of a higher dimension enters by cuts, like any other set.
_LARGEST_LISTED = 500
# The relative rounding of an entry of a point that a conic solver projected.
_CONIC_ROUNDING = 1e-12
# A projection within this many roundings of its argument gives no direction to cut along.
_CLEAR_GAP = 4
_HALVINGS = 40
# This share of a move that the cuts cannot tell from a member's is inside the set.
_SHORT = 1 - 1e3 * CANCELLED
# A point may go these shares of the way back to the anchor, to cost no more than it does.
_INWARD = (0.0, *np.logspace(-12, -6, 7))
# The relative error of a slope or a multiplier that a solver found.
_SLOPE_ERROR = 1e-9
# A push this many times the distances involved stands for an endless one.
_PUSH = 1e5
# One of this many times the set's size costs few digits.
_NUDGE = 30.0


class Minimisers:
    """One round's minimisers. `found` holds one of them, the anchor, with its value and slope."""

    def __init__(self, found: Minima, outline: Outline, loss: Loss, domain: Domain) -> None:
        self.anchor, self.value, self.slope = found[:3]
        self.outline, self.loss, self.domain = outline, loss, domain
        self.floor, self.ceiling = self.value - 4 * found.rounding, self.value + found.rounding
        self._rounding = _CONIC_ROUNDING if domain.route is Route.CONIC else TERMS_ROUNDING
        self._is_steep, self._is_central = bool(self.slope.any()), bool(found.is_central)

    def nearest(self, target: Array) -> Array:
        """The one nearest `target`."""
        if self.loss.value(target) < self.floor and self._is_member(target):
            # The solver stopped short of it, and its error must not show as a move.
            return target
        is_flat = (flat := self.outline.flat) and norm(point := flat.nearest(target)) < np.inf
        if is_flat and self.includes(point := self.domain.project(point)):
            # It is exact to rounding, so a longer way back could only help by chance.
            return self._inward(point, target, _INWARD[:4])
        is_free = not (self._is_steep or len(self.outline.rooms))
        if is_free and self.domain.route is Route.CLOSED_FORM:
            # Often nothing limits the move at all.
            point = self.anchor + self.outline.rigid.project(target - self.anchor)
            if (self.domain.project(point) == point).all() and self.includes(point):
                return point
        if (member := self._on_face(target)) is not None:
            return member
        # A central anchor that is not the only minimiser is hardly ever the nearest.
        is_worth_trying = self.domain.route is not Route.CONIC and not self._is_central
        if self._is_steep and is_worth_trying and self.is_pressed(target):
            return self.anchor
        return self.by_cuts(target)

    def includes(self, member: Array) -> bool:
        """Whether the loss at a member is the minimum, up to its rounding there."""
        blur = LAST_DIGITS * np.abs(member) + CANCELLED * np.abs(member - self.anchor)
        return self._is_below(self.ceiling, member, blur)

    def _on_face(self, target: Array) -> Array | None:
        """The nearest minimiser in a polyhedron, if one solve in floats finds it."""
        domain, rows = self.domain, self.domain.rows
        if rows is None or not domain.programs.is_even:
            return None
        member = None
        if domain.dimension <= _LARGEST_LISTED:
            slope = None if self._is_central else self.slope
            member = nearest_on_face(rows, self.outline, self.anchor, slope, target)
        elif self._is_steep and domain.is_bounded and not self.outline.rigid.rank:
            # A mild push downhill often takes the target there, and the projection is warm.
            push = self.slope * (_NUDGE * domain.size / np.abs(self.slope).max())
            member = domain.project(target - push)
        if member is None or not (self.includes(member) and domain.programs.holds(member)):
            return None
        # The solve leaves its rounding, which must not show as a move.
        blur = _NUDGE * LAST_DIGITS * norm(target - self.anchor)
        for point in (target, self.anchor):
            is_same = np.abs(member - point).max() <= blur
            if is_same and self.includes(point) and self._is_member(point):
                return point
        return self._inward(member, target)

    def is_pressed(self, target: Array) -> bool:
        """Whether a push downhill takes the target to the anchor, which is then the nearest."""
        domain, apart = self.domain, np.abs(target - self.anchor)
        is_curved = domain.rows is None
        reach = norm(apart) + (domain.size if is_curved else 0.0)
        push = self.slope * (_PUSH * reach / norm(self.slope))
        missed = np.abs(domain.project(target - push) - self.anchor)
        is_off = missed > _SLOPE_ERROR * apart + TERMS_ROUNDING * np.abs(self.anchor)
        if not is_off.any() or not is_curved or norm(missed) > 100 * reach / _PUSH:
            return not is_off.any()
        # On a curved boundary the miss only shrinks in proportion to the push.
        later = np.abs(domain.project(target - 100 * push) - self.anchor)
        return bool(norm(later) < norm(missed) / 50 and (later < missed / 2)[is_off].all())

    def by_cuts(self, target: Array) -> Array:
        """The nearest move that known inequalities allow, with more added until it is right."""
        anchor, domain, moves = self.anchor, self.domain, self.known_moves(target)
        wanted, point = moves.rigid.project(target - anchor), anchor
        for _ in range(_MOST_CONIC_CUTS if domain.route is Route.CONIC else _MOST_CUTS):
            ball = self._ball
            move = moves.nearest_in_ball(wanted, *ball) if ball else moves.nearest(wanted)
            if not np.isfinite(move).all():
                break
            if ((point := anchor + move) == anchor).all():
                return anchor
            member = domain.project(point)
            gap, lengths = point - member, np.abs(move) + np.abs(wanted)
            blur = _CLEAR_GAP * self._rounding * (np.abs(point) + lengths) + CANCELLED * lengths
            # A gap counts if it is clear in some entry's own units.
            cuts = [(gap, gap @ (member - anchor))] if (np.abs(gap) > blur).any() else []
            if norm(gap) <= norm(blur[gap != 0]):
                if self.includes(member):
                    return self._inward(member, target)
                cuts.append(self._tangent(member))
            if not sum(moves.cut_off(move, lengths, *cut) for cut in cuts):
                break
        # Projecting a point that is barely outside would take it off the minimisers.
        return self.last_towards(domain.project(anchor + _SHORT * (point - anchor)))

    def known_moves(self, target: Array) -> AllowedMoves:
        """What the atoms, the slope and the set's listed inequalities say about moves."""
        outline, rigid, anchor = self.outline, self.outline.rigid, self.anchor
        normals, rooms, is_held = self._listed
        if len(rooms) and (self._is_central or self._is_steep):
            lengths = np.max(np.abs([anchor, target, self.domain.center]), axis=0)
            if self._is_central:
                # What binds in the middle of the minimisers binds at all of them.
                is_held = is_held | (rooms <= CANCELLED * (np.abs(normals) @ lengths))
            else:
                is_held = is_held | holding(normals, rooms, self.slope, outline, lengths)
        if is_held.any():
            rigid = rigid.narrowed(normals[is_held], np.abs(normals[is_held]))
        moves = AllowedMoves(rigid)
        if rigid.rank < len(anchor):
            moves.limit(normals[~is_held], rooms[~is_held])
            moves.limit(outline.normals, outline.rooms)
            if self._is_steep:
                sizes = np.maximum(np.abs(self.slope), outline.slopes) * (_SLOPE_ERROR / CANCELLED)
                moves.limit(self.slope[None], np.zeros(1), sizes[None])
        return moves

    def last_towards(self, member: Array) -> Array:
        """The last minimiser on the way from the anchor to a member."""
        if self.includes(member):
            return member
        best, low, high = self.anchor, 0.0, 1.0
        for _ in range(_HALVINGS):
            share = (low + high) / 2
            point = self.anchor + share * (member - self.anchor)
            # Halving uses up whatever is allowed, so only the point's last digit is.
            if self._is_below(self.value, point, LAST_DIGIT * np.abs(point)):
                best, low = point, share
            else:
                high = share
        return best

    def _inward(self, member: Array, target: Array, shares: tuple = _INWARD) -> Array:
        """A far anchor blurs the minimisers' edge, but a point that moves can keep inside."""
        if (np.abs(member - target) <= CANCELLED * np.abs(target)).all():
            return member
        points = (member + share * (self.anchor - member) for share in shares)
        return next((each for each in points if self.loss.value(each) <= self.ceiling), member)

    def _is_below(self, level: Array, point: Array, blur: Array) -> bool:
        """Whether the loss is at most a level, but for errors of `blur` in the point."""
        if (excess := self.loss.value(point) - level) <= 0 or not excess < np.inf:
            return bool(excess <= 0)
        slopes = np.maximum(np.abs(self.loss.gradient(point)), self.outline.slopes)
        return bool(excess <= slopes @ blur)

    def _is_member(self, point: Array) -> bool:
        return bool(
            (np.abs(self.domain.project(point) - point) <= TERMS_ROUNDING * np.abs(point)).all()
        )

    def _tangent(self, member: Array) -> tuple[Array, float]:
        """The inequality on moves that the loss's tangent at a member gives."""
        gradient = self.loss.gradient(member)
        room = gradient @ (member - self.anchor) - (self.loss.value(member) - self.value)
        return gradient, room

    @cached_property
    def _listed(self) -> tuple[Array, Array, Array]:
        """A polyhedron as normals @ move <= rooms, and which of those are equalities."""
        rows = self.domain.rows if self.domain.dimension <= _LARGEST_LISTED else None
        if rows is None:
            return np.zeros((0, len(self.anchor))), np.zeros(0), np.zeros(0, dtype=bool)
        normals, activity = rows.normals(), rows.activity(self.anchor)
        rooms = np.append(rows.upper - activity, activity - rows.lower)
        kept, is_equality = rooms < np.inf, np.tile(rows.lower == rows.upper, 2)
        return np.concatenate([normals, -normals])[kept], rooms[kept], is_equality[kept]

    @cached_property
    def _ball(self) -> tuple[Array, float] | None:
        """The middle and the squared radius of the moves that stay in a ball."""
        if not isinstance(domain := self.domain, Ball):
            return None
        offset = domain.middle - self.anchor
        middle = self.outline.rigid.project(offset)
        return middle, max(domain.radius**2 - offset @ offset, 0.0) + middle @ middle


def holding(normals: Array, rooms: Array, slope: Array, outline: Outline, lengths: Array) -> Array:
    """The inequalities whose multipliers balance the slope, and which so bind at every minimiser.

    Each entry is weighed by its own slope, or by its length if the loss does not depend on it.
    """
    sizes = np.maximum(np.abs(slope), outline.slopes)
    if not (height := outline.height or sizes @ lengths) > 0:
        return np.zeros(len(rooms), dtype=bool)
    sizes = np.where(sizes > 0, sizes, height / np.where(lengths > 0, lengths, 1.0))
    # The last row asks that only inequalities without room have a multiplier.
    matrix = np.vstack([(normals / sizes).T, np.maximum(rooms, 0.0) / height])
    try:
        weights, residual = nnls(matrix / norm(matrix.T), np.append(-slope / sizes, 0.0))
    except (RuntimeError, ValueError):
        return np.zeros(len(rooms), dtype=bool)
    least = BALANCED * norm(slope / sizes)
    return (weights > least) & (residual <= least)
