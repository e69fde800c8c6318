"""Nearest points in the simple sets that both feasible sets and atoms' slopes are made of.

Each takes one vector or a stack of rows.
"""

import numpy as np

from cvxonline.core.primitives import (
    EPSILON,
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


def onto_weighted_sphere(y: Array, weights: Array) -> Array:
    """The unit vector x with the least sum of weights (x - y)^2, for one y outside the sphere."""
    multiplier, x, length = 0.0, y, norm(y)
    # Newton's method on 1 / length rises to the root without overshooting.
    for _ in range(100):
        if not length > 1.0 + 4 * EPSILON:
            break
        multiplier += (length - 1.0) * length**2 / dot(x, x / (weights + multiplier))
        x = y * weights / (weights + multiplier)
        length = norm(x)
    return x / length


def onto_box_slice(y: Array, lower: Array, upper: Array, normal: Array, level: float) -> Array:
    """The nearest point to one vector in a finite box with normal @ x == level; no normal is 0."""
    # As the multiplier grows, normal @ x falls piecewise linearly: try many corners at a time.
    corners = -descending(np.concatenate(((lower - y) / normal, (upper - y) / normal)))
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
            return points[k] + share * (points[k + 1] - points[k])
        left, right = left + k * stride, min(left + (k + 1) * stride, len(corners) - 1)
