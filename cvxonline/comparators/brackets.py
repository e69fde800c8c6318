"""Lower and upper bounds on a minimum, from a point and convexity alone."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cvxonline.core.primitives import EPSILON, Array, norm
from cvxonline.sets.proofs import RESIDUAL
from cvxonline.solvers.objective import Minorant
from cvxonline.solvers.quadratic import Cut
from cvxonline.solvers.scaling import Frame

# The allowance for rounding, relative to the terms that a value is the sum of.
ROUNDING = 32 * EPSILON


class Bracket(NamedTuple):
    """lower <= minimum <= upper for each problem, and how much of each end is allowance."""

    lower: Array
    upper: Array
    rounding: Array


def bracket(
    values: Array,
    minorant: Minorant,
    frame: Frame,
    domain: Any,
    cut: Cut | None,
    curvature: Array,
) -> Bracket:
    """The bracket that feasible points, the frame's centres, give with these values and minorants.

    The function exceeds its minorant by at least curvature |x - z|^2 / 2 on the set.
    """
    outer, gradients, points = domain.enclosure, minorant.gradient, frame.centers
    fall, outside = _least_change(outer, frame, gradients, curvature, minorant.steepness), 0.0
    if cut is not None:
        slack = cut.level - np.vecdot(cut.normal, points)
        steepness = minorant.steepness + norm(cut.normal)
        with_cut = _least_change(outer, frame, gradients + cut.normal, curvature, steepness)
        fall = np.fmax(fall, with_cut - slack)
        # A point that rounding left just outside the set may lie that much below the minimum.
        outside = np.maximum(-slack, 0.0)
    rounding = ROUNDING * (minorant.magnitude + np.vecdot(np.abs(gradients), np.abs(points)))
    rounding = np.where(np.isfinite(rounding), rounding, 0.0)
    lower = np.minimum(minorant.value + fall, values) - rounding
    # A point where the loss overflows proves nothing.
    lower = np.where(np.isfinite(lower + values + minorant.magnitude), lower, -np.inf)
    return Bracket(lower, values + rounding + 2 * outside, rounding)


def _least_change(
    outer: Any, frame: Frame, gradients: Array, curvature: Array, steepness: Array
) -> Array:
    """The least of g'(x - z) + curvature |x - z|^2 / 2 over a set with closed forms."""
    points = frame.centers
    least = -outer.support(-gradients) - np.vecdot(gradients, points)
    # The linear bound loses digits in proportion to the set's size, which may dwarf the point's.
    least = least - ROUNDING * np.abs(least)
    is_loose = ~(least >= -ROUNDING * steepness * norm(points))
    if len(rows := np.flatnonzero(is_loose & (curvature > 0))):
        here, slopes, bend = points[rows], gradients[rows], curvature[rows]
        moves = outer.take(rows).project_many(here - slopes / bend[:, None]) - here
        curved = np.vecdot(slopes, moves) + bend * np.vecdot(moves, moves) / 2
        least[rows] = np.fmax(least[rows], curved)
    if np.isneginf(least).any():
        least = np.fmax(least, _within_rounding(outer, frame, gradients, steepness))
    return least


def _within_rounding(outer: Any, frame: Frame, gradients: Array, steepness: Array) -> Array:
    """The same on an unbounded set, where the slope along it is no more than rounding."""
    points = frame.centers
    reach = norm(points) + frame.radii
    step = reach / np.maximum(norm(gradients), 1e-200)
    moves = outer.project_many(points - step[:, None] * gradients) - points
    residual = norm(moves) / step
    fall = np.vecdot(gradients, moves) - 10 * residual * reach
    return np.where(residual <= RESIDUAL * steepness, fall, -np.inf)
