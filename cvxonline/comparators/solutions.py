"""Where a round has many minimisers: the one nearest a given point.

All minimisers agree wherever the loss is curved. In the directions that are left, the set of
minimisers is cut out by tangents of the loss and of the feasible set, added until none is broken.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from cvxonline.comparators.search import Minima
from cvxonline.core.primitives import Array, norm
from cvxonline.losses.block import Block
from cvxonline.losses.operators import dense
from cvxonline.losses.ranges import LARGEST_JACOBIAN
from cvxonline.losses.rounds import Loss
from cvxonline.sets.domain import Domain
from cvxonline.solvers.quadratic import least_distance

_MOST_CUTS = 200


def rigid_directions(block: Block, points: Array) -> list[Array]:
    """For each round, orthonormal rows along which no minimiser differs from the given one."""
    dimension, sweep = block.program.dimension, block.sweep(points)
    is_wide = dimension > LARGEST_JACOBIAN
    rows = [np.zeros((block.count, 0, dimension))]
    for node in block.program.nodes:
        rule = node.rule
        is_too_large = is_wide and (node.is_nested or node.argument.size * dimension > 2e7)
        if is_too_large or (rule.kinked and node.width == 1):
            continue
        rigidity = rule.weigh_curvature(
            1.0 * (sweep.weights[node] != 0), sweep.at(node, "rigidity")
        )
        if rigidity.any():
            jacobian = _wide_jacobian(block, node) if is_wide else sweep.jacobians[node]
            bent = block.by_round(np.nan_to_num(dense(rule.bend(rigidity, jacobian))), 2)
            lengths = norm(bent)[..., None]
            is_real = lengths > 1e-13 * lengths.max(axis=1, keepdims=True) * (node.width > 1)
            rows.append(np.where(is_real, bent / lengths, 0.0))
    stacked = np.concatenate(rows, axis=1)
    if not stacked.shape[1]:
        return list(stacked)
    _, values, directions = np.linalg.svd(stacked, full_matrices=False)
    ranks = (values > 1e-11 * values[:, :1]).sum(axis=1)
    return [own[:rank] for own, rank in zip(directions, ranks, strict=True)]


def _wide_jacobian(block: Block, node: Any) -> Array:
    """The Jacobian of an affine argument, without the square matrix that the chain rule forms."""
    jacobian = np.zeros((block.count, node.argument.size, block.program.dimension))
    entries = block.explicit(node.argument)[None].tocoo()
    rounds, own = np.divmod(entries.coords[0], node.argument.size)
    jacobian[rounds, own, entries.coords[1] % block.program.dimension] = entries.data
    return jacobian


def nearest_minimiser(
    target: Array, found: Minima, rigid: Array, loss: Loss, domain: Domain
) -> Array:
    """The minimiser nearest `target`. `found` holds one round's minimiser, value and bracket."""
    anchor, value, slope = found[:3]
    wanted = _free_part(target - anchor, rigid)
    length = norm(wanted)
    if length <= 1e-14 * norm(anchor) or len(rigid) == len(anchor):
        return anchor
    tolerance = 4 * found.rounding + 1e-14 * abs(value)
    cuts = _Cuts(rigid, wanted)
    if domain.rows is not None and domain.dimension <= 200 and not domain.is_affine:
        normals = np.concatenate([np.eye(len(anchor)), domain.rows.matrix])
        activity = normals @ anchor
        cuts.add(normals, domain.rows.upper - activity)
        cuts.add(-normals, activity - domain.rows.lower)
    if (steepness := norm(slope)) * length > tolerance:
        cuts.add(slope[None] / steepness, np.zeros(1))
    move = wanted
    for _ in range(_MOST_CUTS):
        move = cuts.nearest() if len(cuts.rooms) else move
        if move is None or norm(move) <= 1e-12 * length:
            return anchor
        point = anchor + move
        member = domain.project(point)
        if (distance := norm(point - member)) > 1e-12 * (length + norm(anchor)):
            normal, room = (
                (point - member) / distance,
                (point - member) @ (member - anchor) / distance,
            )
        else:
            excess, gradient = loss.value(member) - value, loss.gradient(member)
            steepness = norm(gradient)
            if excess <= tolerance + 1e-13 * steepness * (length + norm(anchor)):
                return member
            if not np.isfinite(excess) or steepness == 0:
                break
            normal, room = gradient / steepness, (gradient @ (member - anchor) - excess) / steepness
        if not cuts.add(normal[None], np.array([room])):
            break
    return _farthest_minimiser(anchor, move, value + tolerance, loss, domain)


class _Cuts:
    """Inequalities normal @ move <= room, on moves from the anchor in the free directions."""

    def __init__(self, rigid: Array, wanted: Array) -> None:
        self.rigid, self.wanted = rigid, wanted
        self.normals, self.rooms = np.zeros((0, len(wanted))), np.zeros(0)

    def add(self, normals: Array, rooms: Array) -> bool:
        normals = _free_part(normals, self.rigid)
        lengths = norm(normals)
        kept = (lengths > 1e-9) & np.isfinite(rooms)
        # The anchor is a minimiser, whatever rounding says.
        self.rooms = np.append(self.rooms, np.maximum(rooms[kept], 0.0) / lengths[kept])
        self.normals = np.concatenate([self.normals, normals[kept] / lengths[kept, None]])
        return bool(kept.any())

    def nearest(self) -> Any:
        rooms = self.rooms - self.normals @ self.wanted
        if rooms.min() >= 0:
            return self.wanted
        correction = least_distance(self.normals, rooms)
        return None if correction is None else self.wanted + correction


def _free_part(vectors: Array, rigid: Array) -> Array:
    return vectors - (vectors @ rigid.T) @ rigid


def _farthest_minimiser(
    anchor: Array, move: Array, ceiling: float, loss: Loss, domain: Domain
) -> Array:
    """The last minimiser on the way from the anchor along a move that overshoots."""
    best, low, high = anchor, 0.0, 1.0
    for _ in range(30):
        share = (low + high) / 2
        point = domain.project(anchor + share * move)
        if loss.value(point) <= ceiling:
            best, low = point, share
        else:
            high = share
    return best
