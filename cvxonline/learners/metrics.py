"""What the learners that keep a d x d matrix share."""

import math

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.learner import Learner
from cvxonline.core.primitives import (
    EPSILON,
    Array,
    diagonal,
    largest,
    matmul,
    norm,
    solve_definite,
)
from cvxonline.core.protocols import ConvexSet

# One matrix of this order takes 0.2 GB, and a round makes several.
LARGEST_ORDER = 5000
# Stands in for a curvature that is still 0, so that it can divide.
FLAT = 1e-150
# This share of its diagonal keeps a sum of Hessians definite, whatever its rounding.
DAMPING = 1e-13
# A projection in a metric resolves the curvatures that are above this share of the largest.
FAINT = 1e-8
# A step whose end a projection moves by less than this share of its length has stayed in the set.
INSIDE = 1e-6
# A target this many diameters outside the set costs its projection three digits.
_FAR = 1e3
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


def descended_in_norm(
    x: Array, gradient: Array, metric: Array, domain: ConvexSet
) -> tuple[Array, Array]:
    """A Newton step from x and a projection in the same norm, with the metric that it took.

    Where the set stops the step, the metric is damped enough for a solver to resolve it.
    """
    slope = domain.tangent(gradient)
    target = x - solve_definite(along_set(metric, domain), slope, 0.0)
    if norm(target - x) < math.inf:
        nearest = domain.project(target)
        if norm(nearest - target) <= INSIDE * norm(target - x):
            return nearest, metric
    reach = _FAR * min(domain.diameter, _FAR * (domain.size + norm(x)))
    metric = damped(metric, FAINT) + diagonal(np.full(len(x), norm(slope) / max(reach, FLAT)))
    target = x - solve_definite(along_set(metric, domain), slope, 0.0)
    return domain.project_in_norm(target, metric), metric


def is_same(x: Array, y: Array) -> bool:
    """Whether each entry of two points differs by no more than its own rounding."""
    return largest(np.abs(x - y) - _ROUNDING * np.abs(y)) <= 0.0


def exp_concave_weight(exp_concavity: float, lipschitz: float, diameter: float) -> float:
    """A gamma with f(u) >= f(x) + g'(u - x) + gamma (g'(u - x))^2 / 2, if |g| <= `lipschitz`."""
    return min(1.0 / (lipschitz * diameter), exp_concavity) / 2.0


def damped(curvature: Array, share: float) -> Array:
    """A positive definite matrix, with this share more on its diagonal."""
    flat = curvature.flatten()
    entries = flat[:: len(curvature) + 1]
    entries += share * np.abs(entries) + FLAT
    return flat.reshape(curvature.shape)


def along_set(metrics: Array, domain: ConvexSet) -> Array:
    """Metrics that are the same along the set's affine hull, and whose steps stay in it."""
    if domain.is_solid:
        return metrics
    identity = diagonal(np.ones(domain.dimension))
    along = domain.tangent(identity)
    entries = metrics * identity
    across = matmul(identity - along, matmul(entries, identity - along))
    metrics = matmul(along, matmul(metrics, along)) + across
    return metrics + DAMPING * metrics * identity
