"""What keeps experts with wild steps from harming the rest. None changes its arguments."""

import math

import numpy as np

from cvxonline.core.primitives import Array, dot, largest, set_row

# A squared gradient past this stands for infinity.
STEEP = 1e100
# An expert has diverged when it is this many times farther out than the ensemble has been,
_STRAY = 32.0
# and this many times farther than the longest step from the ensemble's decision.
_STRIDES = 4.0
# An expert whose step made the last loss worse is expected to do this many times as badly on the
# next. It keeps a lucky run of long steps from taking the weight while there is little evidence.
OVERSHOOT = 8.0


def tamed(gradient: Array, length: float) -> Array:
    """The gradient, or if it is infinite, as on a domain's edge, its direction at this length."""
    if dot(gradient, gradient) < STEEP:
        return gradient
    size = largest(np.abs(gradient))
    return gradient * (length / size) if size < math.inf else np.zeros(len(gradient))


def tamed_rows(gradients: Array, losses: Array, length: float) -> tuple[Array, Array]:
    """Each expert's gradient `tamed`, and its square: infinite if the expert's bound is lost."""
    squares = dot(gradients, gradients)
    if not (largest(squares) < STEEP and largest(losses) < math.inf):
        gradients = gradients.copy()
        for k in range(len(losses)):
            set_row(gradients, k, tamed(gradients[k], length))
            if not (squares[k] < STEEP and losses[k] < math.inf):
                squares[k] = math.inf
    return gradients, squares


def lengthened(leash: float, travelled: float, longest_stride: float) -> float:
    """How far from the start an expert may go. It never shrinks."""
    return max(leash, _STRAY * travelled, _STRIDES * longest_stride)


def recalled(
    points: Array, rises: Array, x: Array, origin: Array, leash: float
) -> tuple[Array, Array, Array, Array]:
    """Restart at x each expert that is beyond the leash, or whose loss rose without end.

    It gives the points, their rises over the loss at x, their squared distances from the origin,
    and for each expert 0 if it was restarted, else 1.
    """
    offsets = points - origin
    strays, kept = dot(offsets, offsets), np.ones(len(rises))
    if not (largest(strays) <= leash * leash and largest(rises) < math.inf):
        points, rises, home = points.copy(), rises.copy(), x - origin
        for k in range(len(rises)):
            if not (strays[k] <= leash * leash and rises[k] < math.inf):
                set_row(points, k, x)
                strays[k], rises[k], kept[k] = dot(home, home), 0.0, 0.0
    return points, rises, strays, kept


def reined(points: Array, x: Array, rises: Array, most: float) -> Array:
    """The points, drawn towards x until by convexity no finite rise of the loss is over `most`."""
    if largest(rises) > most:
        points = points.copy()
        for k in range(len(points)):
            if most < rises[k] < math.inf:
                set_row(points, k, x + most / rises[k] * (points[k] - x))
    return points


def overshoot_hints(rises: Array, is_first_move: bool) -> Array:
    """A guess at the next losses. Before any expert has a record, a fall counts as well."""
    return np.maximum(OVERSHOOT * rises, -math.inf if is_first_move else 0.0)


def replaced(points: Array, x: Array) -> Array:
    """The points, with x in the place of any that is all but infinite."""
    sizes = dot(points, points)
    if not largest(sizes) < STEEP:
        points = points.copy()
        for k in range(len(points)):
            if not sizes[k] < STEEP:
                set_row(points, k, x)
    return points
