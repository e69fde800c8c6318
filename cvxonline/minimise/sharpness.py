"""A proved lower bound from the room that a minorant's slopes have, at the cost of one factoring.

Rounding leaves a minorant some slope, so by itself it proves nothing far away. But each atom's
slope can give way a little to either side, at a small cost in value. If the atoms that can do so
see every direction, they absorb what is left of the slope, wherever one looks.

Where atoms lie inside one another, those of one level give way at a time, so that no two changes
multiply. The function lies above each level's minorant, and so above their mean.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cvxonline.core.primitives import EPSILON, Array, diagonal_of, join, norm, outer
from cvxonline.losses.atoms.extremes import Max, SumLargest
from cvxonline.losses.atoms.norms import Norm2, NormInf
from cvxonline.losses.cones import Zero
from cvxonline.losses.operators import Diagonal, Jacobian, dense
from cvxonline.losses.program import Node
from cvxonline.losses.ranges import Ranges
from cvxonline.losses.region import Region
from cvxonline.losses.rounding import ATOM_ROUNDINGS, SUM_ROUNDINGS, UNIT, Sizes
from cvxonline.losses.sweep import jacobian_of
from cvxonline.solvers.cholesky import cholesky
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.grams import Grams, Rows
from cvxonline.solvers.objective import Objective, Part, Tangents
from cvxonline.solvers.slicing import CACHE

# The share of its room by which a slope gives way at most. The cost falls with its square.
_GIVE = 1e-5
# The least singular values that it tries to prove in turn, with every column at unit length.
_SHARPNESS = (3e-4, 1e-5)
# A weight that is this share of its terms keeps its sign while each of them changes by half.
_UNCANCELLED = 0.9


class _Give(NamedTuple):
    """On the set, a function exceeds its minorant by t (|weights * (rows @ move)| - cost).

    That holds for every t from 0 to 1, but for two errors, each a share of |weights * (sizes @
    |move|)|: rounding, and t times `bend`.
    """

    rows: Jacobian
    weights: Array
    cost: Array
    sizes: Array | None = None
    bend: float = 0.0


class _Argument(NamedTuple):
    """An atom's Jacobian, the sizes of its terms if they may cancel, and the argument's rounding.

    The atom counts in the minorant with at least these `weights`.
    """

    rows: Jacobian
    sizes: Array | None
    slack: Array
    weights: Array


def sharp_bound(whole: Objective, frame: Frame, space: Region) -> Array:
    """A lower bound from the slopes at the frame's centres, or minus infinity.

    The parts include the constraints, and the frame's basis is a vector of scales.
    """
    count, order, points = whole.count, whole.dimension, frame.centers
    minorant = whole.minorant(points)
    entries = (
        sum(n.size * p.block.count for p in whole.parts for n in p.block.program.nodes) / count
    )
    # About the size of one entry's term in the loss.
    height = minorant.rounding[:, None] / ((SUM_ROUNDINGS + order) * UNIT * max(entries, 1))
    grams, cost, length = Grams(np.zeros((count, order, order))), np.zeros(count), 0.0
    haze, bend = np.zeros((2, count, order))
    for part in whole.parts:
        ranges = Ranges(part.block, space)
        for give in _gives(part, ranges, frame, height):
            grams.add(Rows(give.rows, is_kept=count * order**2 > CACHE / 4), give.weights**2)
            cost, length = cost + whole.gather(part, give.cost), length + give.weights.size / count
            if give.sizes is not None:
                squares = whole.gather(part, Rows(give.sizes**2).combined(give.weights**2), 1)
                haze, bend = haze + ranges.rounding**2 * squares, bend + give.bend**2 * squares
    matrices = grams.matrices()
    units = diagonal_of(matrices) ** -0.5
    matrices *= outer(units, units)
    # Forming and factoring a matrix of unit diagonal moves its eigenvalues by less than this.
    diagonal_of(matrices)[...] -= order * (order + length + 8) * EPSILON
    sharpness = np.zeros(count)
    for wanted in _SHARPNESS:
        shifted = matrices[left := np.flatnonzero(sharpness == 0)]
        diagonal_of(shifted)[...] -= wanted**2
        sharpness[left] = wanted * cholesky(shifted).is_definite
    share = 2 * norm((np.abs(minorant.gradient) + minorant.blur) * units) / sharpness
    error = norm(np.sqrt(haze) * units) + share * norm(np.sqrt(bend) * units)
    is_proved = (share <= 1) & (2 * error < sharpness)
    bound = minorant.value - minorant.rounding - 2 * share * cost
    return np.where(is_proved & np.isfinite(bound), bound, -np.inf)


def _gives(part: Part, ranges: Ranges, frame: Frame, height: Array) -> list[_Give]:
    """Those of the atoms whose slopes are known to have room."""
    block, program, gives = part.block, part.block.program, []
    sweep = Tangents(part, part.own_points(frame.centers))
    for node, (rows, sizes, slack, weights) in _arguments(sweep, ranges).items():
        u, bend = block.by_round(node.rule.flatten(sweep.arguments[node]), 1), 0.0
        if node.is_entrywise and not node.rule.kinked:
            room, apart = _by_curvature(node, u, block.settings(node), height / weights)
        elif node not in part.slopes or (node.is_nested and node.rule is Norm2):
            continue
        elif node.is_entrywise:
            slopes, (low, high) = part.slopes[node], node.rule.slope_range
            room, apart = _GIVE * np.minimum(slopes - low, high - slopes), np.abs(u)
            if node.rule is Zero:
                reach = Rows(np.abs(dense(rows))).times(frame.basis[:, : program.dimension])
                room = _GIVE * np.maximum(np.abs(slopes), height / reach)
        elif node.rule in (Norm2, Max, NormInf, SumLargest):
            rows = block.by_round(dense(rows), 2)
            sizes = np.abs(rows) if sizes is None else block.by_round(sizes, 2)
            # The argument is one more column, so that it is combined as its rows are.
            slack = block.by_round(slack, 1) + ranges.rounding * np.abs(u)
            joined = (
                np.dstack(each).reshape(*part.slopes[node].shape, -1)
                for each in ((rows, u), (sizes, slack))
            )
            turning = _in_ball if node.rule is Norm2 else _on_face
            room, *found = turning(node, part.slopes[node], *joined)
            rows, sizes = (each.reshape(*u.shape, -1) for each in found)
            rows, apart, sizes, slack = (
                rows[..., :-1],
                np.abs(rows[..., -1]),
                sizes[..., :-1],
                sizes[..., -1],
            )
            weights = np.repeat(weights, node.width, axis=1)
            if node.rule is Norm2:
                # A slope that turns along the tangent leaves the sphere by the square of that.
                apart, bend = apart + _GIVE * np.abs(u), _GIVE * np.sqrt(u.size)
        else:
            continue
        if node.is_nested:
            # The weights of the atoms inside must keep their signs.
            room = np.minimum(
                room, np.abs(node.rule.flatten(sweep.slopes[node])) / (2 * node.width)
            )
        weights = np.where(np.isfinite(room + apart) & (room > 0), weights * room, 0.0)
        cost = np.vecdot(weights, np.where(weights > 0, apart + slack, 0.0))
        gives.append(_Give(rows, weights, cost, sizes, bend))
    return gives


def _arguments(sweep: Tangents, ranges: Ranges) -> dict[Node, _Argument]:
    """What the minorant shows each atom."""
    block, program, terms = ranges.block, ranges.program, Sizes(ranges.block)
    levels: dict[Node, int] = {}
    for node in program.nodes:
        levels[node] = 1 + max((levels[source] for source in node.argument.sources), default=0)
    depth, found, is_plain = max(levels.values(), default=1), {}, np.ones((block.count, 1), bool)
    weights = {n: np.abs(block.values[w]) for n, w in program.weights.items() if n}
    if program.feeders:
        sizes = terms.backward(sweep.slope_sizes.__getitem__)
        for node in program.feeders:
            signed = sweep.weights[node] if node.rule.convex else -sweep.weights[node]
            weights[node] = np.maximum(signed - terms.gradient_error * sizes[node], 0.0) / depth
            is_plain &= (signed >= _UNCANCELLED * sizes[node]).all(axis=-1, keepdims=True)
    errors: dict[Node | None, float] = {}
    outputs: dict[Node | None, Array] = {None: np.abs(sweep.output(None))}
    spreads: dict[Node | None, Jacobian] = {None: Diagonal(block.values[program.ones], True)}
    for node in program.nodes:
        size, weight = terms.of(node.argument, outputs), block.by_round(weights[node], 1)
        error = terms.argument_error(node) + sum(errors[s] for s in node.argument.sources)
        if node.is_nested or node in program.feeders:
            spread = jacobian_of(node, terms.__getitem__, spreads, program.dimension)
        if node.is_nested:
            weight = weight * is_plain / (1 if node in program.feeders else depth)
            found[node] = _Argument(
                sweep.jacobians[node], depth * dense(spread), error * size, weight
            )
        else:
            found[node] = _Argument(
                ranges.jacobians[node], ranges.cancelling_sizes(node), error * size, weight
            )
        if node in program.feeders:
            rule, slopes = node.rule, sweep.slope_sizes[node]
            moved = rule.flatten(rule.pair(slopes, rule.arrange(size, node.width)))
            outputs[node], spreads[node] = (
                np.abs(sweep.output(node)) + moved,
                rule.push(slopes, spread),
            )
            errors[node] = error + ATOM_ROUNDINGS * UNIT
    return found


def _by_curvature(
    node: Node, u: Array, settings: list[Array], height: Array
) -> tuple[Array, Array]:
    """How far a smooth atom's slope turns on both sides within a short distance, and that."""
    rule, inside = node.rule, node.rule.inside(u, *settings)
    apart = _GIVE * np.sqrt(height / np.abs(rule.curvature(inside, *settings)))
    apart = np.minimum(apart, inside / 2) if rule.half_line else apart
    below, here, above = (rule.slope(inside + side * apart, *settings) for side in (-1, 0, 1))
    room = np.minimum(np.abs(here - below), np.abs(above - here))
    room -= 4 * ATOM_ROUNDINGS * UNIT * (np.abs(below) + np.abs(above))
    return room, apart + np.abs(inside - u) + EPSILON * np.abs(inside)


def _in_ball(node: Node, slopes: Array, rows: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """A length's slope turns along the sphere, or in any direction if it is well inside."""
    lengths = norm(slopes)[..., None]
    normals = np.where(lengths < 1 - _GIVE, 0.0, slopes / lengths)[..., None]
    rows = rows - normals * (normals.mT @ rows)
    sizes = sizes + abs(normals) * (abs(normals).mT @ sizes)
    return np.full(join(slopes).shape, _GIVE), rows, sizes


def _on_face(node: Node, slopes: Array, rows: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """Slopes with a fixed sum trade with the one of their row that has the most room."""
    rooms = np.minimum(slopes, 1.0 - slopes) if node.rule is SumLargest else np.abs(slopes)
    rows, widest = rows * np.sign(slopes)[..., None], rooms.argmax(axis=-1)[..., None, None]
    rows = rows - np.take_along_axis(rows, widest, 2)
    sizes = sizes + np.take_along_axis(sizes, widest, 2)
    return join(rooms) * min(_GIVE, 1 / node.width), rows, sizes
