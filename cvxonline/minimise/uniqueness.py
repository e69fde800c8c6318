"""Which minimisers of smooth losses on a polyhedron are the only ones, for many rounds at once.

A constraint with a multiplier binds at every minimiser, and along a segment of minimisers the
Hessian vanishes. So there is just one if those constraints and the Hessian leave no direction.
"""

import numpy as np

from cvxonline.core.arrays import quietly
from cvxonline.core.primitives import Array, diagonal_of, norm, outer
from cvxonline.core.tolerances import CANCELLED, LEAST_DIVISOR
from cvxonline.losses.block import Block
from cvxonline.solvers.cholesky import cholesky
from cvxonline.solvers.linear import Rows
from cvxonline.solvers.objective import Objective, Part
from cvxonline.solvers.slicing import in_slices

# A multiplier counts from this share of the slope, and they must balance it to the second.
_PRESSING, _BALANCED = 1e-5, 1e-9
# The least eigenvalue, at a unit diagonal, that rounding cannot have made.
_FIRM = 1e-9
# It keeps dependent constraints solvable, and leaves this share of the slope unbalanced.
_RIDGE = 1e-13
# The matrices are dense, so with more constraints than this each round is better left alone.
_MOST_CONSTRAINTS = 400


@quietly
def is_only_minimiser(block: Block, rows: Rows, points: Array, slopes: Array) -> Array:
    """For each round, at a minimiser and its slope, which is zero where it is only rounding."""
    found = np.zeros(block.count, dtype=bool)
    if block.program.kinks or len(rows.lower) > _MOST_CONSTRAINTS:
        return found
    normals, count = rows.normals(), block.program.dimension
    products = normals @ normals.T
    for some in in_slices(np.arange(block.count), len(normals) ** 2):
        is_held = _held(rows, normals, products, points[some], slopes[some])
        hessians = Objective([Part(block)], block.count, count).take(some).derivatives(points[some])
        sizes = diagonal_of(hessians[1]).max(axis=1)[:, None, None]
        matrices = hessians[1] / np.maximum(sizes, LEAST_DIVISOR)
        diagonal_of(matrices)[...] += is_held[:, :count]
        matrices += (rows.matrix.T * is_held[:, None, count:]) @ rows.matrix
        units = diagonal_of(matrices) ** -0.5
        matrices *= outer(units, units)
        diagonal_of(matrices)[...] -= _FIRM
        found[some] = cholesky(matrices).is_definite
    return found


def _held(rows: Rows, normals: Array, products: Array, points: Array, slopes: Array) -> Array:
    """The equalities, and the inequalities whose multipliers balance the slope."""
    activity, is_equality = rows.activity(points), rows.lower == rows.upper
    if rows.is_affine:
        return np.broadcast_to(is_equality, activity.shape)
    near = CANCELLED * (rows.terms(points) + np.abs(points).max(axis=1, keepdims=True))
    sides = 1.0 * (rows.upper - activity <= near) - (activity - rows.lower <= near)
    is_active = (sides != 0) | is_equality
    matrices = products * outer(is_active, is_active)
    diagonal_of(matrices)[...] += _RIDGE + ~is_active
    weights = cholesky(matrices).solve(-slopes @ normals.T * is_active)
    size = norm(slopes)[:, None]
    is_right = norm(weights @ normals + slopes)[:, None] <= _BALANCED * size
    is_right &= (weights * sides >= -_BALANCED * size).all(axis=1, keepdims=True)
    return is_equality | (is_right & (weights * sides > _PRESSING * size))
