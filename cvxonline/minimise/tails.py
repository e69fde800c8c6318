"""Losses with an exponential tail, as on separable data, where slopes are too faint to follow."""

from collections.abc import Callable

import numpy as np

from cvxonline.core.kinds import Route
from cvxonline.core.primitives import Array, norm
from cvxonline.core.tolerances import SAME
from cvxonline.losses.atoms.exponentials import Exp, Log, Logistic, LogSumExp
from cvxonline.losses.block import Block
from cvxonline.losses.operators import dense
from cvxonline.losses.program import Program
from cvxonline.losses.simple import quadratic_block
from cvxonline.minimise.findings import TIGHT, Findings, Minima
from cvxonline.sets.domain import Domain
from cvxonline.solvers.objective import Objective, Part

_TAILED = (Exp, Logistic, LogSumExp)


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


def offer_extremes(
    found: Findings, rows: Array, search: Callable[..., Callable[[], Minima]]
) -> None:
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
    if not any(node.rule in _TAILED for program in found.programs for node in program.nodes):
        return
    objective, heights = found.objective.take(rows), np.zeros(len(rows))
    for part in objective.parts:
        for node, weights in part.block.program.weights.items():
            if node is not None and node.rule in _TAILED:
                own = part.block.by_round(np.abs(part.block.values[weights]), 1)
                heights = heights + objective.gather(part, own.sum(axis=1))
    is_faint = np.abs(found.best.upper[rows]) < TIGHT * heights
    if is_faint.any() and found.sets.diameter < np.inf:
        found.raise_lower(rows, found.best.lower[rows], TIGHT * heights * is_faint)
