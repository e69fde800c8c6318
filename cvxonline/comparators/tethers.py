"""How far a best sequence can lie from a good one, where the set does not say.

Moves cost something, so they add up to a bounded length. The sum of the losses rises in every
direction, so the first point is bounded too.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.primitives import Array, norm
from cvxonline.core.rounding import power_of_two
from cvxonline.losses.block import Block
from cvxonline.losses.rounding import UNIT
from cvxonline.losses.stream import Losses
from cvxonline.sets.polyhedra import Polyhedron
from cvxonline.solvers.enclosing import Enclosure
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.linear import Rows
from cvxonline.solvers.objective import Objective, Part


def longest_path(costs: Sequence[Block], scales: Array, spare: float) -> Array:
    """Axes along which the largest entries of moves that cost `spare` add up to at most 1."""
    moves, count, least_rise = np.r_[np.diag(scales), -np.diag(scales)], len(scales), np.inf
    # A cost may mix the entries, so moves are measured along axes that its slopes tell apart.
    first = costs[0].take(np.zeros(2 * count, dtype=np.intp)).gradient(moves) * scales
    axes = scales[:, None] * np.linalg.pinv(np.nan_to_num(first[:count] - first[count:]))
    for block in costs:
        deficits = np.zeros(block.count)
        for k, move in enumerate(moves):
            value, slopes, rounding, blur = Part(block).minorant(move[None])
            along = slopes @ axes[:, k % count] * (1 if k < count else -1)
            rise = along + np.abs(along) - rise_along(slopes, blur, axes)
            least_rise = min(least_rise, np.nan_to_num(rise).min())
            deficits = np.maximum(deficits, slopes @ move + blur @ scales + rounding - value)
        spare += deficits.sum()
    return axes * (spare / least_rise if least_rise > 0 else np.inf)


def rise_along(slopes: Array, blur: Array, axes: Array) -> Array:
    """The most that each slope gains on a move of at most 1 along each of the axes."""
    blur = blur + (len(axes) + 2) * UNIT * np.abs(slopes)
    return (np.abs(slopes @ axes) + blur @ np.abs(axes)).sum(axis=-1)


def first_reach(
    losses: Losses, points: Array, scales: Array, path: Array, total: float, is_free: bool
) -> Array:
    """How far from the first of `points` a best sequence starts, entry by entry.

    Its losses add up to at most `total`, and its offsets from `points` change by at most 1 along
    the axes of `path`. If it `is_free` of constraints, directions that no loss feels need no bound.
    """
    parts, unknown = [Part(block) for _, block in losses.blocks()], np.full(len(scales), np.inf)
    pooled = Objective(parts, 1, len(scales), pooled=True)
    frame = Frame(points.mean(axis=0, keepdims=True), scales[None])
    frame, is_whole = Enclosure(pooled, frame).structure()
    basis = frame.basis[0][:, frame.basis[0].any(axis=0)]
    if not (basis.shape[1] == len(scales) or (is_whole[0] and is_free)):
        return unknown
    inverse = np.linalg.pinv(np.c_[path / scales[:, None], np.eye(len(scales))])
    size = np.abs(inverse @ (basis / scales[:, None])).max(axis=0)
    moves = np.concatenate([basis.T, -basis.T]) / np.tile(size, 2)[:, None]
    levels, normals, blurs = np.full(len(moves), total), 0.0 * moves, 0.0 * moves
    for part, (rounds, _) in zip(parts, losses.blocks(), strict=True):
        for k, move in enumerate(moves):
            value, slopes, rounding, blur = part.minorant(points[rounds] + move)
            levels[k] += (rounding - value + rise_along(slopes, blur, np.c_[path, move])).sum()
            normals[k], blurs[k] = normals[k] + slopes.sum(axis=0), blurs[k] + blur.sum(axis=0)
    rows, free = normals @ basis, np.full(basis.shape[1], np.inf)
    lengths = power_of_two(norm(rows))
    if not np.isfinite(rows).all() or not (levels > 0).all():
        return unknown
    try:
        # Doubling the levels makes room for the blur, which is checked afterwards.
        ends = np.append(-free, -np.inf * levels), np.append(free, 2 * levels / lengths)
        lower, upper = Polyhedron(Rows(rows / lengths[:, None], *ends)).bounds
    except Error:
        return unknown
    reach = np.abs(basis) @ np.maximum(-lower, upper)
    return reach if (4 * blurs @ reach <= levels).all() else unknown
