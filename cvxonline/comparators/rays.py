"""Telling a minimiser from a point on the way to infinity, on an unbounded set."""

from __future__ import annotations

from typing import Any

import numpy as np

from cvxonline.core.primitives import Array, matvec, norm, vecmat
from cvxonline.losses.atoms.powers import Huber
from cvxonline.solvers.general import LARGEST_NEWTON
from cvxonline.solvers.objective import Objective, Part

ATTAINED, UNATTAINED, UNBOUNDED = range(3)


def follow_rays(objective: Objective, domain: Any, start: Array, points: Array) -> Array:
    """For each problem, what lies beyond its best point, in the direction that led there."""
    values, outcome = objective.value(points), np.full(len(points), ATTAINED)
    scale = np.abs(values) + np.nan_to_num(np.abs(objective.value(start) - values), posinf=0.0)
    for direction in _directions(objective, start, points):
        near, far = (domain.project_many(points + length * direction) for length in (1.0, 1e3))
        at_near, at_far = objective.value(near), objective.value(far)
        is_falling = (at_near < values - 1e-7 * scale) & (at_far < at_near - 1e-7 * scale)
        is_level = (at_far <= values + 1e-9 * scale) & (
            norm(far - points) > 10 * norm(points - start)
        )
        if is_level.any():
            # Two minimisers cannot differ in the argument of a strictly convex atom.
            bends = sum(
                objective.gather(part, _bends(part, points, far)) for part in objective.parts
            )
            outcome[is_level & np.greater(bends, 0) & (outcome == ATTAINED)] = UNATTAINED
        outcome[is_falling] = UNBOUNDED
    return outcome


def _directions(objective: Objective, start: Array, points: Array) -> list[Array]:
    travelled = points - start
    if objective.dimension > LARGEST_NEWTON:
        return [travelled]
    # Some entries may have settled while others run off, along directions with no curvature left.
    spectra, vectors = np.linalg.eigh(
        np.nan_to_num(objective.derivatives(points)[1], posinf=0.0, neginf=0.0)
    )
    is_flat = spectra <= 1e-7 * spectra[:, -1:]
    return [travelled, matvec(vectors, is_flat * vecmat(travelled, vectors))]


def _bends(part: Part, points: Array, far: Array) -> Array:
    """Whether the argument of a strictly convex atom differs much between two points."""
    first, second = part.sweep(points), part.sweep(far)
    bends = np.zeros(part.block.count, dtype=bool)
    for node in part.block.program.nodes:
        rule = node.rule
        # Only an atom that grows more slowly than a power above 1 can level off without a kink.
        if not rule.kinked and rule is not Huber and (rule.degree(*node.settings) or 0) <= 1:
            before, after = (rule.flatten(sweep.arguments[node]) for sweep in (first, second))
            rigidity = rule.weigh_curvature(
                1.0 * (first.weights[node] != 0), first.at(node, "rigidity")
            )
            change, size = (
                norm(rule.bend(rigidity, u[..., None])[..., 0]) for u in (after - before, before)
            )
            bends |= change > size + 1.0
    return bends
