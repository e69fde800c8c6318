"""Where a round has many minimisers: the one nearest a given point.

All minimisers agree wherever the loss is curved. In the directions that are left, the set of
minimisers is cut out by tangents of the loss and of the feasible set, added until none is broken.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from cvxonline.comparators.outlines import Outline
from cvxonline.comparators.search import Minima
from cvxonline.core.primitives import Array, norm
from cvxonline.losses.rounds import Loss
from cvxonline.sets.balls import Ball
from cvxonline.sets.domain import Domain
from cvxonline.solvers.quadratic import Rows, least_distance, minimise_quadratics

_MOST_CUTS = 200
# A polyhedron of a higher dimension enters by cuts, like any other set.
_LARGEST_LISTED = 500


def nearest_minimiser(
    target: Array, found: Minima, outline: Outline, loss: Loss, domain: Domain
) -> Array:
    """The minimiser nearest `target`. `found` holds one round's minimiser, value and slope."""
    anchor, value, slope = found[:3]
    ceiling, steepness = value + 4 * found.rounding + 1e-14 * abs(value), norm(slope)
    if steepness and domain.route in ("closed form", "DAQP"):
        if _is_pressed_to(anchor, target, slope / steepness, domain):
            return anchor
    elif not steepness and not len(outline.rooms):
        # Often nothing limits the move at all.
        point = anchor + _free_part(target - anchor, outline.rigid)
        if (
            domain.route == "closed form"
            and (domain.project(point) == point).all()
            and loss.value(point) <= ceiling
        ):
            return point
    cuts = _Cuts(anchor, target, outline.rigid, slope, domain)
    cuts.add(outline.normals, outline.rooms)
    length, move = norm(cuts.wanted), cuts.wanted
    blur = 1e-11 if "conic" in domain.route else 1e-13
    for _ in range(_MOST_CUTS):
        if length <= 1e-14 * norm(anchor) or (move := cuts.nearest()) is None:
            return anchor
        if norm(move) <= 1e-11 * length:
            return anchor
        point = anchor + move
        member = domain.project(point)
        if (distance := norm(point - member)) > blur * (length + norm(anchor)):
            normal = (point - member) / distance
            room = normal @ (member - anchor)
        else:
            height, gradient = loss.value(member), loss.gradient(member)
            steepness = norm(gradient)
            excess = (
                height - ceiling - 1e-12 * steepness * (norm(member) + min(length, domain.size))
            )
            if excess <= 0:
                return member
            if excess <= 2 * distance * steepness and not slope.any():
                # A hair towards the anchor often takes back what the projection added.
                return min(member, member + 1e-8 * (anchor - member), key=loss.value)
            if not np.isfinite(height) or steepness == 0:
                break
            normal = gradient / steepness
            room = normal @ (member - anchor) - (height - value) / steepness
        if not cuts.add(normal[None], np.array([room])):
            break
    return _farthest_minimiser(anchor, move, ceiling, loss, domain)


def _is_pressed_to(anchor: Array, target: Array, uphill: Array, domain: Domain) -> bool:
    """Whether the anchor is the nearest point of the face that holds every minimiser."""
    reach = domain.size + norm(target)
    missed = norm(domain.project(target - 1e5 * reach * uphill) - anchor)
    if missed <= 1e-9 * reach or missed > 1e-3 * reach:
        return bool(missed <= 1e-9 * reach)
    # On a curved boundary the miss only shrinks in proportion to the push.
    return bool(norm(domain.project(target - 1e7 * reach * uphill) - anchor) < missed / 50)


class _Cuts:
    """Inequalities normal @ move <= room on moves from the anchor, in the directions left free."""

    def __init__(
        self, anchor: Array, target: Array, rigid: Array, slope: Array, domain: Domain
    ) -> None:
        rows = domain.rows if domain.dimension <= _LARGEST_LISTED else None
        self.rigid = rigid if rows is None else _with_face(rigid, anchor, slope, rows)
        self.wanted = _free_part(target - anchor, self.rigid) * (len(self.rigid) < len(anchor))
        self.normals, self.rooms = np.zeros((0, len(anchor))), np.zeros(0)
        self._ball = None
        if rows is not None and self.wanted.any():
            normals, activity = rows.normals(), rows.activity(anchor)
            self.add(
                np.concatenate([normals, -normals]),
                np.append(rows.upper - activity, activity - rows.lower),
            )
        elif isinstance(domain, Ball):
            middle = _free_part(domain.middle - anchor, rigid)
            self._ball = (
                middle,
                max(domain.radius**2 - norm(domain.middle - anchor) ** 2, 0.0) + middle @ middle,
            )
        if slope.any():
            self.add(slope[None] / norm(slope), np.zeros(1))

    def add(self, normals: Array, rooms: Array) -> bool:
        """Whether any of them limits a free direction."""
        if not len(rooms):
            return False
        normals = _free_part(normals, self.rigid)
        lengths = norm(normals)
        kept = (lengths > 1e-9) & np.isfinite(rooms)
        # The anchor is a minimiser, whatever rounding says.
        self.rooms = np.append(self.rooms, np.maximum(rooms[kept], 0.0) / lengths[kept])
        self.normals = np.concatenate([self.normals, normals[kept] / lengths[kept, None]])
        return bool(kept.any())

    def nearest(self) -> Any:
        """The allowed move nearest the wanted one; None if the solver fails."""
        move = self._projected(self.wanted)
        if self._ball is None or move is None or norm(move - self._ball[0]) ** 2 <= self._ball[1]:
            return move
        # The ball's multiplier draws the wanted move towards its middle, and the projection of
        # that is piecewise linear: solve as if it were linear, until it is.
        (middle, squared), low, high = self._ball, 0.0, 1.0
        inner, outer = self._projected(middle), move
        for _ in range(30):
            if inner is None or outer is None:
                return None
            start, span = inner - middle, outer - inner
            along, room = start @ span, max(squared - start @ start, 0.0)
            share = (np.sqrt(along**2 + span @ span * room) - along) / max(span @ span, 1e-300)
            pull = low + min(share, 1.0) * (high - low)
            move = self._projected(middle + pull * (self.wanted - middle))
            if move is None or abs(excess := norm(move - middle) ** 2 - squared) <= 1e-13 * squared:
                break
            (inner, low), (outer, high) = (
                ((inner, low), (move, pull)) if excess > 0 else ((move, pull), (outer, high))
            )
        return move

    def _projected(self, move: Array) -> Any:
        rooms = self.rooms - self.normals @ move
        if not len(rooms) or rooms[worst := rooms.argmin()] >= 0:
            return move
        correction = rooms[worst] * self.normals[worst]
        if (self.normals @ correction - rooms).max() > -1e-14 * rooms[worst]:
            correction = least_distance(self.normals, rooms)
        return None if correction is None else move + correction


def _with_face(rigid: Array, anchor: Array, slope: Array, rows: Rows) -> Array:
    """The rigid directions and the normals of the constraints that hold the minimisers back."""
    is_held = rows.lower == rows.upper
    if slope.any():
        size = np.array([norm(anchor) or 1.0])
        pull = (slope * size / norm(slope))[None]
        identity = np.eye(len(anchor))[None]
        (point,), (multipliers,) = minimise_quadratics(rows, identity, pull, anchor[None], size)
        if norm(point - anchor) <= 1e-7 * size[0]:
            is_held = is_held | (np.abs(multipliers) > 1e-6 * size)
    if not is_held.any():
        return rigid
    _, values, directions = np.linalg.svd(
        np.concatenate([rigid, rows.normals()[is_held]]), full_matrices=False
    )
    return directions[values > 1e-9]


def _free_part(vectors: Array, rigid: Array) -> Array:
    return vectors - (vectors @ rigid.T) @ rigid


def _farthest_minimiser(
    anchor: Array, move: Array, ceiling: float, loss: Loss, domain: Domain
) -> Array:
    """The last minimiser on the way from the anchor along a move that overshoots."""
    best, low, high = anchor, 0.0, 1.0
    for _ in range(30):
        share = (low + high) / 2
        point = domain.project(anchor + share * move)
        if loss.value(point) <= ceiling:
            best, low = point, share
        else:
            high = share
    return best
