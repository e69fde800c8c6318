"""Losses with an exponential tail, as on separable data, where slopes are too faint to follow."""

from collections.abc import Callable

import numpy as np

from cvxonline.core.kinds import Route
from cvxonline.core.primitives import EPSILON, Array, join, norm
from cvxonline.core.tolerances import SAME
from cvxonline.losses.atoms.exponentials import Exp, Log, Logistic, LogSumExp
from cvxonline.losses.block import Block
from cvxonline.losses.operators import dense
from cvxonline.losses.program import Node, Program
from cvxonline.losses.simple import log_sum_exp_block, quadratic_block
from cvxonline.minimise.findings import TIGHT, Findings, Minima
from cvxonline.sets.domain import Domain
from cvxonline.sets.moving import Sets
from cvxonline.solvers.objective import Objective, Part

Searcher = Callable[[Objective, Sets, Array], Callable[[], Minima]]
_TAILED = (Exp, Logistic, LogSumExp)
# A tail below this is exponential to as many digits as rounding leaves of a softmax's slope.
_FAINT = 1e-7


def may_be_monotone(program: Program) -> bool:
    """Whether it may rise strictly with one inner product, as the logistic loss of one row does."""
    rules = (Exp, Logistic) if None in program.weights else (Exp, Logistic, Log)
    return [(node.rule in rules, node.argument.size) for node in program.nodes] == [(True, 1)]


def _rising_lines(block: Block) -> Array:
    """For each round, a vector whose inner product the loss rises with, or zeros."""
    (node,), values = block.program.nodes, block.values
    weights = {source: block.by_round(values[w], 1) for source, w in block.program.weights.items()}
    jacobian = block.sweep(np.zeros((1, block.program.dimension))).jacobians[node]
    lines, tilts = weights[node] * block.by_round(dense(jacobian), 2)[:, 0], weights.get(None, 0.0)
    # With labels of 0 and 1, logistic(u) - u stands for logistic(-u).
    is_turned = (np.abs(lines + tilts) <= SAME * np.abs(lines)).all(axis=1, keepdims=True)
    is_plain = (tilts == 0 * lines).all(axis=1, keepdims=True)
    return lines * (1.0 * is_plain - (is_turned & (node.rule is Logistic)))


def offer_extremes(found: Findings, rows: Array, search: Searcher) -> None:
    """Such losses have the minimisers of that inner product, which `search` can find."""
    (part,) = found.objective.take(rows).parts
    is_monotone = (lines := _rising_lines(part.block)).any(axis=1)
    if not len(rows := rows[is_monotone]):
        return
    lines, objective, sets = lines[is_monotone], found.objective.take(rows), found.sets.take(rows)
    if isinstance(sets, Domain) and sets.route is Route.CLOSED_FORM:
        found.offer(rows, objective, np.array([*map(sets.extreme, -lines)]))
        found.best.is_unique[rows] = lines.all(axis=1) if sets.is_box else sets.is_round
        return
    least = search(Objective([Part(quadratic_block(lines))], *lines.shape), sets, 0.0 * rows)()
    found.offer(rows, objective, least.points)
    value, slopes, rounding, blur = objective.minorant(least.points)
    rates = 2 * norm(slopes) / norm(lines)
    fall = rates * (least.upper - least.lower) + 2 * norm(blur) * sets.diameter
    found.raise_lower(rows, np.where(np.isfinite(value), value - rounding - fall, -np.inf))
    found.best.is_unique[rows], found.best.is_central[rows] = least.is_unique, least.is_central


def close_faint(found: Findings, rows: Array) -> None:
    """On a bounded set, let be the brackets that no conic solver could tell from 0."""
    if any(node.rule in _TAILED for program in found.programs for node in program.nodes):
        objective = found.objective.take(rows)
        heights = TIGHT * sum(objective.gather(p, _height(p.block)) for p in objective.parts)
        is_faint = np.abs(found.best.upper[rows]) < heights
        if is_faint.any() and found.sets.diameter < np.inf:
            found.raise_lower(rows, found.best.lower[rows], heights * is_faint)


def follow_tails(found: Findings, rows: Array, search: Searcher) -> None:
    """On a bounded set, move the points at which only a faint tail is left to the end of it.

    There the loss is a sum of exponentials, whose logarithm has the same minimisers and no tail.
    """
    objective, best, (program, *others) = found.objective, found.best, found.programs
    is_plain = all(
        node.rule in _TAILED and not node.is_nested and (node.is_entrywise or node.width > 1)
        for node in program.nodes
    )
    if objective.pooled or others or not (is_plain and program.nodes) or may_be_monotone(program):
        return
    (part,) = objective.take(rows).parts
    faint, *exponents = _exponents(part.block, best.points[rows])
    if not len(rows := rows[faint]) or found.sets.diameter == np.inf:
        return
    logarithm = Objective([Part(log_sum_exp_block(*exponents))], len(rows), objective.dimension)
    least = search(logarithm, found.sets.take(rows), 0.0 * rows)()
    is_lower = least.values <= logarithm.value(best.points[rows]) + least.rounding
    if len(rows := rows[is_lower]):
        least = least.take(is_lower)
        # The loss itself cannot tell the two points apart.
        best.upper[rows] = np.inf
        found.offer(rows, objective.take(rows), least.points)
        is_pressed = found.sets.is_round & least.gradients.any(axis=1)
        best.is_unique[rows], best.is_central[rows] = least.is_unique | is_pressed, least.is_central


def _height(block: Block) -> Array:
    weights = block.program.weights.items()
    own = (block.values[each] for node, each in weights if node and node.rule in _TAILED)
    return block.by_round(sum(np.abs(each).sum(axis=-1) for each in own))


def _exponents(block: Block, points: Array) -> tuple[Array, Array, Array]:
    """The rounds whose loss is a constant and faint exponentials, and those terms' exponents.

    Each atom is its largest exponent plus a tail, and the linear term must cancel the largest.
    """
    sweep, dimension, sources = block.sweep(points), points.shape[1], block.program.weights
    weights = {source: block.by_round(block.values[each], 1) for source, each in sources.items()}
    ranked = {node: _ranked(node, sweep.arguments[node]) for node in block.program.nodes}
    is_loud = [
        (gaps[..., -1] > np.log(_FAINT)) & (weights[n] > 0) for n, (_, gaps) in ranked.items()
    ]
    if not len(own := np.flatnonzero(~np.hstack(is_loud).any(axis=1))):
        return own, points[:0, None], points[:0]
    block, points, matrices, levels = block.take(own), points[own], [], []
    linear = weights[None][own] if None in weights else 0.0 * points
    sizes = np.abs(linear)
    for node, jacobian in block.sweep(points).jacobians.items():
        order, gaps, weight = (each[own] for each in (*ranked[node], weights[node][..., None]))
        rows = np.zeros((*order.shape, dimension))
        rows[:, :, : node.width] = dense(jacobian).reshape(-1, node.size, node.width, dimension)
        rows = np.take_along_axis(rows, order[..., None], axis=2)
        tops = weight * rows[:, :, -1]
        linear, sizes = linear + tops.sum(axis=1), sizes + np.abs(tops).sum(axis=1)
        matrices.append((rows[:, :, :-1] - rows[:, :, -1:]).reshape(len(own), -1, dimension))
        levels.append(join(np.log(weight) + gaps))
    matrix, level = np.concatenate(matrices, axis=1), np.concatenate(levels, axis=1)
    # A term without weight becomes a vanishing copy of the largest.
    top, is_used = (np.arange(len(own)), level.argmax(axis=1)), level > -np.inf
    matrix = np.where(is_used[..., None], matrix, matrix[top][:, None])
    level = np.where(is_used, level, level[top][:, None] + np.log(EPSILON))
    is_kept = (np.abs(linear) <= SAME * sizes).all(axis=1) & is_used.any(axis=1)
    return own[is_kept], matrix[is_kept], (level - np.matvec(matrix, points))[is_kept]


def _ranked(node: Node, u: Array) -> tuple[Array, Array]:
    """The rising order of each output's exponents, and how far the others are above the last."""
    u = u.reshape(len(u), node.size, -1)
    if node.is_entrywise:
        u = np.concatenate([u, np.zeros_like(u)], axis=2)
    order = np.indices(u.shape)[2] if node.rule is Exp else np.argsort(u, axis=2)
    u = np.take_along_axis(u, order, axis=2)
    return order, u[..., :-1] - u[..., -1:]
