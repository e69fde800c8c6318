"""Losses with an exponential tail, as on separable data, where slopes are too faint to follow."""

from collections.abc import Callable

import numpy as np

from cvxonline.core.kinds import Route
from cvxonline.core.primitives import Array, norm
from cvxonline.core.tolerances import LEAST_DIVISOR
from cvxonline.losses.atoms.exponentials import Exp, Log, Logistic, LogSumExp
from cvxonline.losses.operators import dense
from cvxonline.losses.program import Program
from cvxonline.losses.simple import quadratic_block
from cvxonline.minimise.findings import TIGHT, Findings, Minima
from cvxonline.sets.domain import Domain
from cvxonline.sets.moving import Sets
from cvxonline.solvers.objective import Objective, Part


def is_monotone_along_a_line(program: Program) -> bool:
    """Whether it rises strictly with one inner product, as the logistic loss of one row does."""
    if len(program.nodes) != 1 or None in program.weights:
        return False
    (node,) = program.nodes
    return node.argument.size == 1 and node.rule in (Exp, Log, Logistic)


def offer_extremes(
    found: Findings, rows: Array, search: Callable[[Objective, Sets], Minima]
) -> None:
    """Such losses have the minimisers of that inner product, which `search` can find."""
    (part,), sets = (objective := found.objective.take(rows)).parts, found.sets.take(rows)
    (node,), block = part.block.program.nodes, part.block
    lines = block.by_round(dense(part.sweep(found.start[rows]).jacobians[node]), 2)[:, 0]
    lines = np.sign(block.values[block.program.weights[node]]) * lines
    if isinstance(sets, Domain) and sets.route is Route.CLOSED_FORM:
        found.offer(rows, objective, np.array([*map(sets.extreme, -lines)]))
        found.best.is_unique[rows] = lines.all(1) if sets.is_box else lines.any(1) & sets.is_round
        return
    least = search(Objective([Part(quadratic_block(lines))], *lines.shape), sets)
    found.offer(rows, objective, least.points)
    value, slopes, rounding, blur = objective.minorant(least.points)
    rates = 2 * norm(slopes) / np.maximum(norm(lines), LEAST_DIVISOR)
    fall = rates * (least.upper - least.lower) + 2 * norm(blur) * sets.diameter
    found.raise_lower(rows, np.where(np.isfinite(value), value - rounding - fall, -np.inf))
    found.best.is_unique[rows], found.best.is_central[rows] = least.is_unique, least.is_central


def close_faint(found: Findings, rows: Array) -> None:
    """On a bounded set, let be the brackets that no conic solver could tell from 0."""
    objective, heights = found.objective.take(rows), np.zeros(len(rows))
    for part in objective.parts:
        for node, weights in part.block.program.weights.items():
            if node is not None and node.rule in (Exp, Logistic, LogSumExp):
                own = part.block.by_round(np.abs(part.block.values[weights]), 1)
                heights = heights + objective.gather(part, own.sum(axis=1))
    is_faint = np.abs(found.best.upper[rows]) < TIGHT * heights
    if is_faint.any() and found.sets.diameter < np.inf:
        found.raise_lower(rows, found.best.lower[rows], TIGHT * heights * is_faint)
