"""What the atoms of a loss reveal about its set of minimisers, from one of them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cvxonline.core.primitives import Array, largest, norm, split
from cvxonline.losses.atoms.powers import PosPower
from cvxonline.losses.block import Block
from cvxonline.losses.operators import dense
from cvxonline.losses.program import Node
from cvxonline.losses.ranges import LARGEST_JACOBIAN
from cvxonline.losses.sweep import Sweep


class Outline(NamedTuple):
    """What is known of a round's minimisers, as moves from the one that was found.

    They have no part along the orthonormal `rigid` rows, and keep normals @ move <= rooms.
    """

    rigid: Array
    normals: Array
    rooms: Array


def outlines(block: Block, points: Array, is_central: Array) -> list[Outline]:
    """The outline of each round. A central point is in the relative interior of its minimisers."""
    count, dimension, sweep = block.count, block.program.dimension, block.sweep(points)
    is_wide, none = dimension > LARGEST_JACOBIAN, np.zeros((count, 0, dimension))
    rigid, normals, rooms = [none], [none], [np.zeros((count, 0))]
    for node in block.program.nodes:
        rule, is_used = node.rule, block.by_round(sweep.weights[node] != 0, 1)
        if is_wide and (node.is_nested or count * node.argument.size * dimension > 1e8):
            continue
        jacobian = _wide_jacobian(block, node) if is_wide else sweep.jacobians[node]
        is_plain = not node.is_nested and node not in block.program.feeders
        is_norm = rule.kinked and getattr(rule, "monotone", None) == "magnitude"
        has_sides = rule is PosPower or (rule.kinked and node.is_entrywise)
        if is_plain and (has_sides or is_norm):
            rows, distances = _unit_rows(block.by_round(dense(jacobian), 2), sweep, node, is_used)
            near = 1e-9 * norm(points)[:, None] + 1e-12 * largest(np.abs(distances))
            is_on = np.repeat(split(np.abs(distances) <= near, node.width).all(-1), node.width, 1)
            is_fixed = distances > near if rule is PosPower else is_on & is_central[:, None]
            rigid.append(rows * is_fixed[..., None])
            if has_sides:
                # The loss is affine on its minimisers, so no argument crosses zero among them.
                sides = 1.0 * ~is_fixed if rule is PosPower else -np.sign(distances) * ~is_on
                normals.append(rows * sides[..., None])
                rooms.append(np.abs(distances))
        if not (has_sides and (is_plain or rule.kinked)):
            rigidity = rule.weigh_curvature(1.0 * is_used, sweep.at(node, "rigidity"))
            if rigidity.any():
                rigid.append(
                    _curved_rows(block.by_round(dense(rule.bend(rigidity, jacobian)), 2), node)
                )
    stacked = np.concatenate(rigid, axis=1)
    bases = list(stacked)
    if stacked.shape[1]:
        _, values, directions = np.linalg.svd(stacked, full_matrices=False)
        bases = [
            own[:rank] for own, rank in zip(directions, (values > 1e-11).sum(axis=1), strict=True)
        ]
    return list(map(Outline, bases, np.concatenate(normals, axis=1), np.concatenate(rooms, axis=1)))


def _unit_rows(rows: Array, sweep: Sweep, node: Node, is_used: Array) -> tuple[Array, Array]:
    """An affine argument's rows at unit length, and how far the point is from where each is 0."""
    is_live = np.repeat(is_used, node.width, axis=1) & rows.any(axis=-1)
    lengths = np.where(is_live, norm(rows), np.inf)
    return rows / lengths[..., None], node.rule.flatten(sweep.arguments[node]) / lengths


def _curved_rows(bent: Array, node: Node) -> Array:
    """The rows at unit length, but for those that rounding left in a block of curvature."""
    bent = np.nan_to_num(bent)
    lengths = norm(bent)[..., None]
    is_real = lengths > 1e-13 * lengths.max(axis=1, keepdims=True) * (node.width > 1)
    return np.where(is_real, bent / lengths, 0.0)


def _wide_jacobian(block: Block, node: Node) -> Array:
    """The Jacobian of an affine argument, without the square matrix that the chain rule forms."""
    jacobian = np.zeros((block.count, node.argument.size, block.program.dimension))
    entries = block.explicit(node.argument)[None].tocoo()
    rounds, own = np.divmod(entries.coords[0], node.argument.size)
    jacobian[rounds, own, entries.coords[1] % block.program.dimension] = entries.data
    return jacobian
