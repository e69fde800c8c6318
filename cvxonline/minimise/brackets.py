"""Lower and upper bounds on a minimum, from a point, convexity and the set's closed forms."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cvxonline.core.primitives import Array, norm
from cvxonline.losses.rounding import ATOM_ROUNDINGS, UNIT
from cvxonline.sets.boxes import Box
from cvxonline.sets.moving import Sets
from cvxonline.solvers.linear import NOISE, Cut
from cvxonline.solvers.objective import Minorant


class Bracket(NamedTuple):
    """lower <= minimum <= upper for each problem, and how much of each end is allowance."""

    lower: Array
    upper: Array
    rounding: Array


def bracket(
    points: Array, values: Array, loss: Minorant, limits: Minorant | None, domain: Sets, bend: Array
) -> Bracket:
    """The bracket that members give, with their values and their minorants of the loss.

    `limits` is nowhere positive on the set; it may have entries for auxiliary variables. The loss
    exceeds its minorant by at least bend |x - z|^2 / 2 on the set.
    """
    dimension, outer = points.shape[1], domain.enclosure
    # A member is one up to rounding, and may lie that much below the minimum.
    rounding = loss.rounding + ATOM_ROUNDINGS * UNIT * np.vecdot(np.abs(loss.gradient), abs(points))
    # Membership allows for more, which a point that runs far off could live on.
    rounding = rounding + NOISE * np.vecdot(np.abs(loss.gradient), np.abs(points - domain.center))
    lower, outside = _least(outer, points, loss, bend), np.zeros(len(points))
    if limits is not None:
        is_usable = np.isfinite(limits.value + limits.rounding)
        rounding = rounding + np.where(is_usable, limits.rounding, 0.0)
        outside = np.where(is_usable, np.maximum(limits.value, 0.0), 0.0)
        own = limits._replace(
            gradient=limits.gradient[:, :dimension], blur=limits.blur[:, :dimension]
        )
        is_usable &= ~limits.blur[:, dimension:].any(axis=1)
        lower = np.fmax(
            lower, np.where(is_usable, _least(outer, points, loss.plus(own), bend), lower)
        )
    # Just outside a domain the minorant exceeds the value, by what the point has gained there.
    # A point where the loss overflows proves nothing.
    is_finite = np.isfinite(values + rounding)
    lower = np.where(is_finite & (lower < np.inf), np.minimum(lower, values), -np.inf)
    upper = np.where(
        is_finite,
        np.fmax(values, loss.value + (loss.value - values)) + rounding + 2 * outside,
        np.inf,
    )
    return Bracket(lower, upper, np.where(is_finite, rounding, 0.0))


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
    if isinstance(outer, Box):
        fall = _least_in_box(slopes, blur + share * np.abs(slopes), down, up)
    else:
        reach = np.where(blur > 0, np.maximum(-down, up), 0.0)
        fall = -outer.support(-slopes) - np.vecdot(slopes, points) - np.vecdot(blur, reach)
        fall -= share * (np.abs(fall) + np.vecdot(np.abs(slopes), np.abs(points)))
    # The linear bound loses digits in proportion to the set's size, which may dwarf the point's.
    if len(rows := np.flatnonzero(~(fall >= -4 * rounding) & (bend > 0))):
        here, slopes, blur, bend = points[rows], slopes[rows], norm(blur[rows]), bend[rows]
        targets = here - slopes / bend[:, None]
        moves = outer.take(rows).project_many(targets) - here
        curved = np.vecdot(slopes, moves) + bend * np.vecdot(moves, moves) / 2
        # The projection, and a slope that is off by the blur, may each move the least point.
        blur = blur + share * bend * norm(targets)
        curved -= blur * (norm(moves) + blur / bend) + share * norm(slopes) * norm(targets)
        fall[rows] = np.fmax(fall[rows], curved)
    return np.fmax(minorant.value - rounding + fall, -np.inf)


def _least_in_box(slopes: Array, blur: Array, down: Array, up: Array) -> Array:
    """The least of slopes @ move for down <= move <= up, whatever the blur hides."""
    steepest, gentlest = slopes + blur, slopes - blur
    falls = np.where(steepest > 0, steepest * down, 0.0), np.where(gentlest < 0, gentlest * up, 0.0)
    return np.minimum(np.minimum(*falls), 0.0).sum(axis=1)
