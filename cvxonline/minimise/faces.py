"""The nearest point of the polyhedron that linear facts about a round's minimisers leave."""

import numpy as np

from cvxonline.core.primitives import Array, norm
from cvxonline.core.tolerances import CANCELLED
from cvxonline.minimise.outlines import Outline
from cvxonline.solvers.linear import Rows
from cvxonline.solvers.quadratic import solve_near

# Constraints hold the minimisers if they balance the slope to this share, with weights above it.
BALANCED = 1e-6


def nearest_on_face(
    rows: Rows, outline: Outline, anchor: Array, slope: Array | None, target: Array
) -> Array | None:
    """By DAQP, for a set with one unit for all its entries. None if that fails.

    A minimiser is the `anchor`. Without its `slope` it is central, so what binds there binds at
    all the minimisers.
    """
    count, rigid, is_side = len(anchor), outline.rigid, outline.normals.any(axis=1)
    ends = np.array(rows[1:]) - rows.activity(anchor)
    near = CANCELLED * rows.terms(np.maximum(np.abs(anchor), np.abs(target)))
    ends[(ends * [[-1.0], [1.0]] <= near)] = 0.0
    if slope is None:
        ends[:, ~ends.all(axis=0)] = 0.0
    ends[:, :count][:, rigid.is_fixed] = 0.0
    sides = np.maximum(outline.rooms[is_side], 0.0) + np.array([[-np.inf], [0.0]])
    ends = np.concatenate([ends, np.zeros((2, len(rigid.rows))), sides], axis=1)
    matrix = np.concatenate([rows.matrix, rigid.rows, outline.normals[is_side]])
    if slope is not None and slope.any():
        # No move goes downhill, so the multipliers that stop a step there balance the slope.
        cone = np.where(ends == 0, 0.0, [[-np.inf], [np.inf]])
        found = _nearest(matrix, cone, slope / -norm(slope))
        if found is None or norm(found[0]) > CANCELLED:
            return None
        ends[:, np.abs(found[1]) > BALANCED] = 0.0
    size = norm(target - anchor) or 1.0
    if (found := _nearest(matrix, ends / size, (target - anchor) / size)) is None:
        return None
    pushes = found[1][: len(near)]
    point = np.where(pushes[:count], rows.ends(pushes)[:count], anchor + size * found[0])
    return np.clip(point, rows.lower[:count], rows.upper[:count])


def _nearest(matrix: Array, ends: Array, wanted: Array) -> tuple[Array, Array] | None:
    """The move nearest a wanted one and its multipliers, leaving out the entries that are fixed."""
    move, multipliers, count = np.zeros(len(wanted)), np.zeros(ends.shape[1]), len(wanted)
    if len(free := np.flatnonzero(ends[:, :count].any(axis=0))):
        matrix = matrix[:, free]
        is_used = matrix.any(axis=1) & (np.isfinite(ends[:, count:])).any(axis=0)
        used, lengths = np.append(free, count + np.flatnonzero(is_used)), norm(matrix[is_used])
        ends = ends[:, used] / np.append(np.ones(len(free)), lengths)
        own = Rows(matrix[is_used] / lengths[:, None], *ends)
        if (found := solve_near(own, np.eye(len(free)), -wanted[free], multipliers[used])) is None:
            return None
        move[free], multipliers[used] = found
    return move, multipliers
