"""Arithmetic that rounds the safe way, and scales that cost no digit."""

import math

import numpy as np

from cvxonline.core.exact import squared_length
from cvxonline.core.primitives import EPSILON, Array, Numbers, norm
from cvxonline.core.tolerances import EVEN, IDLE

# A huge limit is real if the set is itself about that far out: within this factor.
_FAR_OUT = 1e6
# Up to this many distinct entries, a length is checked in fractions.
_FEW = 4


def sum_error(count: int) -> float:
    """A bound on the error of a sum of `count` rounded products, relative to their sizes."""
    return (count + 4) * EPSILON


def upper_dot(directions: Array, point: Array) -> Array:
    """An upper bound on the inner product of each row with a point."""
    return directions @ point + sum_error(len(point)) * (np.abs(directions) @ np.abs(point))


def upper_sum(first: Numbers, second: Numbers) -> Array:
    """The sum, rounded up where it is not exact."""
    total = first + second
    with np.errstate(invalid="ignore"):
        part = total - first
        lost = (first - (total - part)) + (second - part)
    return np.where(lost > 0, np.nextafter(total, np.inf), total)


def outer_box(middle: Array, reach: Array | float) -> tuple[Array, Array]:
    """middle - reach and middle + reach, rounded outwards."""
    return -upper_sum(-middle, reach), upper_sum(middle, reach)


def upper_ratio(numerators: Array, denominators: Array) -> Array:
    """The quotients by positive numbers, rounded up where they are not exact."""
    ratios = numerators / denominators
    with np.errstate(invalid="ignore", over="ignore"):
        # Dekker's product: halves of 26 bits multiply without rounding.
        (a, b), (c, d), product = _halves(ratios), _halves(denominators), ratios * denominators
        excess = (product - numerators) + (((a * c - product) + a * d + b * c) + b * d)
    return np.where(excess < 0, np.nextafter(ratios, np.inf), ratios)


def _halves(values: Array) -> tuple[Array, Array]:
    spread = values * (2.0**27 + 1)
    high = spread - (spread - values)
    return high, values - high


def upper_norm(vector: Array) -> float:
    """An upper bound on the length, and for plain vectors the length itself if that is a float."""
    length = norm(vector)
    is_plain = len(np.unique(vector)) <= _FEW and math.isfinite(length)
    if is_plain and squared_length(length) >= squared_length(vector):
        return length
    return length * (1 + sum_error(len(vector)))


def without_idle(lower: Array, upper: Array) -> tuple[Array, Array]:
    """The ends of intervals, with those that stand for "no limit" made infinite."""
    far = np.maximum(IDLE, _FAR_OUT * np.maximum(lower, -upper))
    return np.where(lower <= -far, -np.inf, lower), np.where(upper >= far, np.inf, upper)


def finite_part(values: Numbers) -> Array:
    """Zero in place of whatever is not finite."""
    return np.where(np.isfinite(values), values, 0.0)


def weighted_ends(directions: Array, lower: Array, upper: Array) -> Array:
    """Each entry times the end that makes it largest, where zero times infinity is zero."""
    if np.isfinite(lower).all() and np.isfinite(upper).all():
        return np.maximum(directions * lower, directions * upper)
    return directions * np.where(directions > 0, upper, np.where(directions < 0, lower, 0.0))


def box_support(
    directions: Array, lower: Array, upper: Array, errors: Array | None = None
) -> Array:
    """An upper bound on the inner product with a point of a box, for rows known up to `errors`."""
    if errors is None:
        terms = weighted_ends(directions, lower, upper)
    else:
        least, most = (weighted_ends(directions + e, lower, upper) for e in (-errors, errors))
        terms = np.maximum(least, most)
    return terms.sum(axis=-1) + sum_error(terms.shape[-1]) * np.abs(terms).sum(axis=-1)


def power_of_two(sizes: Numbers) -> Array:
    """A power of two near each size, or 1 for 0. Scaling by it changes no digit."""
    return np.where(sizes > 0, np.ldexp(1.0, np.frexp(sizes * 0.75)[1]), 1.0)


def is_even(sizes: Array) -> bool:
    """Whether one unit will do for all of these sizes."""
    return bool(sizes.max(initial=0.0) <= EVEN * sizes.min(initial=np.inf))
