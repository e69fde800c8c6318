"""Telling a minimiser from a point on the way to infinity, on an unbounded set."""

from __future__ import annotations

import numpy as np

from cvxonline.core.errors import SolverError
from cvxonline.core.exact import annulled
from cvxonline.core.primitives import Array, matvec, norm, outer, vecmat
from cvxonline.losses.atoms.powers import Huber
from cvxonline.losses.operators import dense
from cvxonline.losses.program import Node, Program
from cvxonline.losses.recession import Blocked, Recession
from cvxonline.sets.moving import Sets
from cvxonline.solvers.general import LARGEST_NEWTON
from cvxonline.solvers.objective import Objective, Part

# A solver that calls a problem unbounded is asked for its best point within this many units.
FAR = 1e4
# A ray is guessed from a far point. Rates below each of these shares are in turn made exactly 0.
_NEARLY_ZERO = (1e-10, 1e-6, 1e-3)
# Changes of value below this share of the values seen so far may be noise, as may such curvatures.
_FAINT = 1e-7
_MOST_EXACT = 1_000_000


def escapes(
    objective: Objective, domain: Sets, start: Array, points: Array, scales: Array
) -> tuple[Array, Array]:
    """Whether each loss keeps falling beyond its best point, and whether it only levels off.

    Both are guesses, made by going on in the direction that led there.
    """
    values = objective.value(points)
    size = np.abs(values) + np.nan_to_num(np.abs(objective.value(start) - values), posinf=0.0)
    is_falling, is_levelling = np.zeros((2, len(points)), dtype=bool)
    for direction in _directions(objective, points - start, points, scales):
        try:
            near, far = (domain.project_many(points + length * direction) for length in (1.0, 1e3))
        except SolverError:
            continue
        at_near, at_far = objective.value(near), objective.value(far)
        is_falling |= (at_near < values - _FAINT * size) & (at_far < at_near - _FAINT * size)
        is_far = norm((far - points) / scales) > 10 * norm((points - start) / scales)
        if (is_level := is_far & (at_far <= values + _FAINT * np.abs(values))).any():
            # Two minimisers cannot differ in the argument of a strictly convex atom.
            bends = (objective.gather(part, _bends(part, points, far)) for part in objective.parts)
            is_levelling |= is_level & np.greater(sum(bends), 0)
    return is_falling, is_levelling


def may_level_off(program: Program) -> bool:
    """Whether some atom can keep falling without ever reaching its infimum."""
    return any(map(_levels_off, program.nodes))


def has_ray(whole: Objective, far: Array, direction: Array, scales: Array) -> bool:
    """Whether a ray near `direction` stays feasible and takes one problem's loss down without end.

    That is proved, given any member with a finite loss. The objective includes the constraints.
    """
    local = direction / scales
    if not 0 < (length := np.abs(local).max()) < np.inf:
        return False
    rows = _rows(whole, far)
    sizes = np.abs(rows) @ scales
    for share in _NEARLY_ZERO:
        is_zero = (np.abs(rows @ direction) <= share * length * sizes) & (sizes > 0)
        zeros = np.unique(rows[is_zero], axis=0)
        if zeros.size > _MOST_EXACT:
            continue
        ray = annulled(zeros, np.where(np.abs(local) > share * length, direction, 0.0))
        try:
            found = [Recession(part.block, ray) for part in whole.parts]
        except Blocked:
            continue
        rate = sum(each.rate for each in found)
        if rate < 0 or (rate == 0 and any(each.sinks for each in found)):
            return True
    return False


def _rows(whole: Objective, far: Array) -> Array:
    """The linear functions that the atoms' arguments are, out there."""
    found = [np.zeros((0, whole.dimension))]
    for part in whole.parts if whole.dimension <= LARGEST_NEWTON else ():
        sweep = part.block.sweep(part.own_points(far[None]))
        for node, jacobian in sweep.jacobians.items():
            if node.rule.quadratic:
                jacobian = node.rule.bend(sweep.at(node, "curvature"), jacobian)
            rows = dense(jacobian).reshape(-1, part.block.program.dimension)
            found.append(np.pad(rows, ((0, 0), (0, whole.dimension - rows.shape[1]))))
    rows = np.concatenate(found)
    return rows[np.isfinite(rows).all(axis=1)]


def _directions(
    objective: Objective, travelled: Array, points: Array, scales: Array
) -> list[Array]:
    if objective.dimension > LARGEST_NEWTON:
        return [travelled]
    # Some entries may have settled while others run off, along directions with no curvature left.
    hessians = np.nan_to_num(objective.derivatives(points)[1], posinf=0.0, neginf=0.0)
    spectra, vectors = np.linalg.eigh(hessians * outer(scales, scales))
    is_flat = spectra <= _FAINT * spectra[:, -1:]
    return [travelled, scales * matvec(vectors, is_flat * vecmat(travelled / scales, vectors))]


def _bends(part: Part, points: Array, far: Array) -> Array:
    """Whether the argument of a strictly convex atom differs much between two points."""
    first, second = part.sweep(points), part.sweep(far)
    bends = np.zeros(part.block.count, dtype=bool)
    for node in filter(_levels_off, part.block.program.nodes):
        rule = node.rule
        before, after = (rule.flatten(sweep.arguments[node]) for sweep in (first, second))
        rigidity = rule.weigh_curvature(
            1.0 * (first.weights[node] != 0), first.at(node, "rigidity")
        )
        change, size = (
            norm(rule.bend(rigidity, u[..., None])[..., 0]) for u in (after - before, before)
        )
        bends |= change > size + 1.0
    return bends


def _levels_off(node: Node) -> bool:
    """Only an atom that grows more slowly than a power above 1 can do so without a kink."""
    rule = node.rule
    return not rule.kinked and rule is not Huber and (rule.degree(*node.settings) or 0) <= 1
