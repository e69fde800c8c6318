"""Nearest points in the simple sets that both feasible sets and atoms' slopes are made of.

Each takes one vector or a stack of rows.
"""

from typing import TypeVar

import numpy as np

from cvxonline.core.primitives import (
    Array,
    descending,
    dot,
    largest,
    matvec,
    norm,
    outer,
    running_total,
    total,
)
from cvxonline.core.tolerances import LAST_DIGITS, LEAST_DIVISOR

# A point this many times farther out than its projection costs that projection three digits.
_FAR = 1e3
# A move this many times the terms of the answer leaves no more rounding than a member may have.
MILD = 32.0
# Each pass gains fifteen digits, so this many span the range of floats.
PASSES = 40
# Far more than the secular equation takes, since its steps converge quadratically.
SECULAR_STEPS = 100
Lengths = TypeVar("Lengths", float, Array)


def onto_simplex(y: Array, mass: float) -> Array:
    """The nearest point with non-negative entries that sum to `mass`."""
    # Shifting first keeps the answer exact when y dwarfs the simplex.
    shifted = y - largest(y)
    counts = np.arange(1.0, y.shape[-1] + 1.0)
    threshold = largest((running_total(descending(shifted)) - mass) / counts)
    return np.maximum(shifted - threshold, 0.0)


def onto_l1_ball(y: Array, radius: float) -> Array:
    """The nearest point with 1-norm at most `radius`."""
    sizes = np.abs(y)
    return np.sign(y) * np.minimum(sizes, onto_simplex(sizes, radius))


def onto_unit_ball(y: Array) -> Array:
    """The nearest point with 2-norm at most 1."""
    return y / np.maximum(np.sqrt(total(y * y)), 1.0)


def secular_step(length: Lengths, radius: float, decay: Lengths) -> Lengths:
    """How far to raise the multiplier m so that x = (H + m)^-1 g nears the length `radius`.

    `decay` is x'(H + m)^-1 x. This is Newton's method on 1 / length, which rises to the root
    without overshooting.
    """
    return (length / radius - 1.0) * length**2 / decay


def onto_weighted_sphere(y: Array, weights: Array) -> Array:
    """The unit vector x with the least sum of weights (x - y)^2, for one y outside the sphere."""
    multiplier, x, length = 0.0, y, norm(y)
    if length > _FAR:
        # No entry of the answer exceeds 1, which skips the weights that are too small to matter.
        multiplier = max(largest((np.abs(y) - 1.0) * weights), 0.0)
        x = y * weights / (weights + multiplier)
        length = norm(x)
    for _ in range(SECULAR_STEPS):
        if not length > 1.0 + LAST_DIGITS:
            break
        multiplier += secular_step(length, 1.0, dot(x, x / (weights + multiplier)))
        x = y * weights / (weights + multiplier)
        length = norm(x)
    return x / length


def onto_box_slice(
    y: Array, lower: Array, upper: Array, normal: Array, level: float, span: float
) -> Array:
    """The nearest point to one vector in a finite box with normal @ x == level; no normal is 0.

    `span` is the least of (upper - lower) / |normal|.
    """
    x = y
    for _ in range(PASSES):
        to_lower, to_upper = (y - lower) / normal, (y - upper) / normal
        corners = descending(np.concatenate((to_lower, to_upper)))[::-1]
        first, last, x = _crossing(y, lower, upper, normal, level, corners)
        reach = max(-first, last) / _FAR
        if reach <= span and reach <= norm(x):
            break
        # The corners are too far apart to interpolate between: solve for the multiplier instead.
        is_free = (np.minimum(to_lower, to_upper) <= first) & (
            last <= np.maximum(to_lower, to_upper)
        )
        held = np.where((np.minimum(to_lower, to_upper) >= last) == (normal > 0), upper, lower)
        excess = dot(normal, np.where(is_free, y, held)) - level
        multiplier = excess / max(dot(normal, normal * is_free), LEAST_DIVISOR)
        # Moving y along the normal changes no answer, and leaves less to cancel in the next pass.
        y = y - min(max(multiplier, first), last) * normal
        x = np.minimum(np.maximum(y, lower), upper)
        if abs(dot(normal, x) - level) <= 2 * LAST_DIGITS * dot(np.abs(normal), np.abs(x)):
            break
    return x


def _crossing(
    y: Array, lower: Array, upper: Array, normal: Array, level: float, corners: Array
) -> tuple[float, float, Array]:
    """The two corners between which the multiplier lies, and the point between theirs."""
    # As the multiplier grows, normal @ x falls piecewise linearly: try many corners at a time.
    left, right = 0, len(corners) - 1
    while True:
        stride = 1 + (right - left) * len(y) // 2048 if len(y) < 512 else (right - left + 1) // 2
        tried = corners[left : right + stride : stride]
        if left + (len(tried) - 1) * stride < right:
            tried = np.append(tried, corners[-1])
        points = np.minimum(np.maximum(y - outer(tried, normal), lower), upper)
        levels = matvec(points, normal)
        k = min(max(int(np.count_nonzero(levels > level)) - 1, 0), len(tried) - 2)
        if stride == 1:
            drop = levels[k] - levels[k + 1]
            share = min(max((levels[k] - level) / drop, 0.0), 1.0) if drop > 0.0 else 0.0
            return tried[k], tried[k + 1], points[k] + share * (points[k + 1] - points[k])
        left, right = left + k * stride, min(left + (k + 1) * stride, len(corners) - 1)
