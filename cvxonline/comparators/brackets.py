"""Lower and upper bounds on a minimum, from a point and convexity alone."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cvxonline.core.primitives import EPSILON, Array, norm
from cvxonline.sets.proofs import RESIDUAL
from cvxonline.solvers.objective import Minorant
from cvxonline.solvers.quadratic import Cut

# The allowance for rounding, relative to the terms that a value is the sum of.
ROUNDING = 32 * EPSILON


class Bracket(NamedTuple):
    """lower <= minimum <= upper for each problem, and how much of each end is allowance."""

    lower: Array
    upper: Array
    rounding: Array


def bracket(
    values: Array, minorant: Minorant, points: Array, domain: Any, cut: Cut | None, curvature: Array
) -> Bracket:
    """The bracket that feasible points with these values and minorants give.

    The function exceeds its minorant by at least curvature |x - z|^2 / 2 on the set.
    """
    outer, gradients = domain.enclosure, minorant.gradient
    fall, outside = _least_change(outer, points, gradients, curvature, minorant.steepness), 0.0
    if cut is not None:
        slack = cut.level - np.vecdot(cut.normal, points)
        steepness = minorant.steepness + norm(cut.normal)
        fall = np.fmax(
            fall, _least_change(outer, points, gradients + cut.normal, curvature, steepness) - slack
        )
        # A point that rounding left just outside the set may lie that much below the minimum.
        outside = np.maximum(-slack, 0.0)
    rounding = ROUNDING * (minorant.magnitude + np.vecdot(np.abs(gradients), np.abs(points)))
    rounding = np.where(np.isfinite(rounding), rounding, 0.0)
    lower = np.fmax(np.minimum(minorant.value + fall, values) - rounding, -np.inf)
    return Bracket(lower, values + rounding + 2 * outside, rounding)


def _least_change(
    outer: Any, points: Array, gradients: Array, curvature: Array, steepness: Array
) -> Array:
    """The least of g'(x - z) + curvature |x - z|^2 / 2 over a set with closed forms."""
    least = -outer.support(-gradients) - np.vecdot(gradients, points)
    # The linear bound loses digits in proportion to the set's size, which may dwarf the point's.
    least = least - ROUNDING * np.abs(least)
    if (is_curved := curvature > 0).any():
        pull = np.where(is_curved[:, None], gradients / curvature[:, None], 0.0)
        moves = outer.project_many(points - pull) - points
        curved = np.vecdot(gradients, moves) + curvature * np.vecdot(moves, moves) / 2
        least = np.where(is_curved, np.fmax(least, curved), least)
    if np.isneginf(least).any():
        least = np.fmax(least, _within_rounding(outer, points, gradients, steepness))
    return least


def _within_rounding(outer: Any, points: Array, gradients: Array, steepness: Array) -> Array:
    """The same on an unbounded set, where the slope along it is no more than rounding."""
    reach = norm(points) + 1e-300
    step = (reach / np.maximum(steepness, 1e-300))[:, None]
    moves = outer.project_many(points - step * gradients) - points
    residual = norm(moves / step)
    return np.where(
        residual <= RESIDUAL * steepness,
        np.vecdot(gradients, moves) - 10 * residual * reach,
        -np.inf,
    )
