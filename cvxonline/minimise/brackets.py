"""Lower and upper bounds on a minimum, from a point, convexity and the set's closed forms."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cvxonline.core.primitives import Array, norm
from cvxonline.losses.rounding import ATOM_ROUNDINGS, UNIT
from cvxonline.sets.boxes import Box
from cvxonline.sets.domain import Domain
from cvxonline.sets.moving import Sets
from cvxonline.solvers.linear import NOISE, Cut
from cvxonline.solvers.objective import Minorant

# A length below this may have lost its digits, since its square is too small for a float.
_VANISHING = 1e-150
# A slope that underflows to zero may hide a fall of this much.
_FLUSHED = 1e-280


class Bracket(NamedTuple):
    """lower <= minimum <= upper for each problem, and how much of each end is allowance."""

    lower: Array
    upper: Array
    rounding: Array


def bracket(
    lifted: Array, values: Array, loss: Minorant, limits: Minorant | None, sets: Sets, bend: Array
) -> Bracket:
    """The bracket that members give, with their values and their minorants of the loss.

    `limits` is nowhere positive on the set. It and the members may include auxiliary variables.
    The loss exceeds its minorant by at least bend |x - z|^2 / 2 on the set.
    """
    points, outer = lifted[:, : sets.dimension], sets.enclosure
    # A member is one up to rounding, and may lie that much below the minimum.
    travelled = np.minimum(np.abs(points), np.abs(points - sets.center))
    slack = ATOM_ROUNDINGS * UNIT * np.abs(points) + NOISE * travelled
    rounding = loss.rounding + np.vecdot(np.abs(loss.gradient), slack)
    # What a point gains just outside the loss's domain, or the set, is charged twice.
    lower, gain = _least(outer, points, loss, bend), np.fmax(loss.value - values, 0.0)
    if limits is not None:
        is_usable = np.isfinite(limits.value + limits.rounding)
        rounding = rounding + np.where(is_usable, limits.rounding, 0.0)
        gain = gain + np.where(is_usable, np.maximum(limits.value, 0.0), 0.0)
        combined = loss.plus(_on_decisions(limits, lifted, sets))
        lower = np.fmax(lower, _least(outer, points, combined, bend))
    # A point where the loss overflows proves nothing.
    is_finite = np.isfinite(values + rounding)
    lower = np.where(is_finite & (lower < np.inf), np.minimum(lower, values), -np.inf)
    lower = lower - _FLUSHED * (lower != 0)
    upper = np.where(is_finite, values + rounding + 2 * gain, np.inf)
    return Bracket(lower, upper, np.where(is_finite, rounding, 0.0))


def _on_decisions(limits: Minorant, lifted: Array, sets: Sets) -> Minorant:
    """The same with the auxiliary variables at their worst."""
    own, others = slice(sets.dimension), slice(sets.dimension, None)
    value, slopes, rounding, blur = limits
    if blur[:, others].any():
        down, up = ((end - lifted)[:, others] for end in sets.lifted_bounds)
        value = value + least_in_box(slopes[:, others], 2 * blur[:, others], down, up)
    return Minorant(value, slopes[:, own], rounding, blur[:, own])


def as_minorant(cut: Cut, points: Array) -> Minorant:
    """normal @ x - level, at these points."""
    share = (2 * points.shape[1] + ATOM_ROUNDINGS) * UNIT
    rounding = share * (np.vecdot(cut.sizes, np.abs(points)) + np.abs(cut.level))
    return Minorant(
        np.vecdot(cut.normal, points) - cut.level, cut.normal, rounding, share * cut.sizes
    )


def _least(outer: Sets, points: Array, minorant: Minorant, bend: Array) -> Array:
    """The least of the minorant plus bend |x - z|^2 / 2 over a set with closed forms."""
    _, slopes, rounding, blur = minorant
    share = (points.shape[1] + ATOM_ROUNDINGS) * UNIT
    down, up = (end - points for end in outer.bounds)
    reach, steep, haze = np.maximum(-down, up), norm(slopes), norm(blur)
    if not (is_bounded := np.isfinite(reach).all()):
        reach = np.where(blur > 0, reach, 0.0)
    # Curvature alone proves a point that nothing holds back, unless its slope's square vanishes.
    pull = (steep + haze) * (1 + share) + _VANISHING
    fall = np.where(bend > 0, -pull * (pull / bend) / 2, -np.inf)
    if not (is_bounded and outer.is_round):
        # It charges no blur where a slope presses on a bound, so a minimum of zero stays exact.
        fall = np.fmax(fall, least_in_box(slopes, blur + share * np.abs(slopes), down, up))
    # An affine set's support function takes fractions, and curvature leaves it nothing to add.
    is_needless = isinstance(outer, Box) or not (is_bounded or np.isfinite(reach).all(1).any())
    if not (is_needless or (isinstance(outer, Domain) and outer.is_affine and bend.all())):
        hidden = np.vecdot(blur, reach)
        if (is_tiny := steep < _VANISHING).any():
            hidden[is_tiny] += np.vecdot(np.abs(slopes), reach)[is_tiny]
        own = -outer.support(-slopes) - np.vecdot(slopes, points) - hidden
        own -= share * (np.abs(own) + np.vecdot(np.abs(slopes), np.abs(points)))
        fall = np.fmax(fall, own)
    # The linear bound loses digits in proportion to the set's size, which may dwarf the point's.
    # The curved one loses them in proportion to slope / bend.
    is_tight = (fall >= -4 * rounding) | (fall * bend >= -share * steep**2)
    if len(rows := np.flatnonzero(~is_tight & (bend > 0))):
        here, slopes, blur, bend = points[rows], slopes[rows], haze[rows], bend[rows]
        targets = here - slopes / bend[:, None]
        moves = outer.take(rows).project_many(targets) - here
        curved = np.vecdot(slopes, moves) + bend * np.vecdot(moves, moves) / 2
        # The projection, and a slope that is off by the blur, may each move the least point.
        blur = blur + share * bend * norm(targets)
        curved -= blur * (norm(moves) + blur / bend) + share * steep[rows] * norm(targets)
        fall[rows] = np.fmax(fall[rows], curved)
    return np.fmax(minorant.value - rounding + fall, -np.inf)


def least_in_box(slopes: Array, blur: Array, down: Array, up: Array) -> Array:
    """The least of slopes @ move for down <= move <= up, whatever the blur hides."""
    # No slope times an infinite room is NaN, which `fmin` passes over.
    falls = np.maximum(slopes + blur, 0.0) * down, np.minimum(slopes - blur, 0.0) * up
    return np.fmin(np.fmin(*falls), 0.0).sum(axis=1)
