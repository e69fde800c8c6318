"""What the learners that keep a d x d matrix share."""

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.learner import Learner
from cvxonline.core.primitives import EPSILON, Array, largest
from cvxonline.core.protocols import ConvexSet

# One matrix of this order takes 0.2 GB, and a round makes several.
LARGEST_ORDER = 5000
# How far a closed-form projection may move a member, relative to each entry.
_ROUNDING = 64 * EPSILON


def zero_matrix(learner: Learner, order: int) -> Array:
    """The matrix that a learner's state starts with, if there is room for it."""
    if order > LARGEST_ORDER:
        raise Error(
            f"{type(learner).__name__} keeps a {order} x {order} matrix, and its limit is "
            f"dimension {LARGEST_ORDER}. Use a first-order learner such as OGD or AdaGrad."
        )
    return np.zeros((order, order))


def nearest_in_norm(domain: ConvexSet, y: Array, metric: Array) -> Array:
    """`domain.project_in_norm`, without the quadratic program where `y` is in the set already."""
    nearest = domain.project(y)
    return nearest if is_same(nearest, y) else domain.project_in_norm(y, metric)


def is_same(x: Array, y: Array) -> bool:
    """Whether each entry of two points differs by no more than its own rounding."""
    return largest(np.abs(x - y) - _ROUNDING * np.abs(y)) <= 0.0


def exp_concave_weight(exp_concavity: float, lipschitz: float, diameter: float) -> float:
    """A gamma with f(u) >= f(x) + g'(u - x) + gamma (g'(u - x))^2 / 2, if |g| <= `lipschitz`."""
    return min(1.0 / (lipschitz * diameter), exp_concavity) / 2.0
