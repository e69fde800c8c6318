"""Linear and quadratic programs over polyhedra, each solved from where the last one ended."""

from dataclasses import replace

import numpy as np

from cvxonline.core.primitives import Array
from cvxonline.core.rounding import finite_part
from cvxonline.core.tolerances import NOISE
from cvxonline.losses.rounding import ATOM_ROUNDINGS, UNIT
from cvxonline.minimise.brackets import as_minorant
from cvxonline.minimise.findings import Findings
from cvxonline.sets.moving import Sets
from cvxonline.solvers.condensing import condensed
from cvxonline.solvers.linear import SOLVED, Cut
from cvxonline.solvers.objective import Objective
from cvxonline.solvers.series import minimise_series
from cvxonline.solvers.simplex import vertices

# The costs lean against each open side of the box by this share. The multipliers then leave a
# slope of the right sign there, beyond rounding, and cost the bracket far less than it may be wide.
_TILT = 2e-12
# DAQP's steps cost the square of the dimension. HiGHS's are the quicker above this dimension, if
# the matrix has fewer entries than this share of that square.
_SMALL, _SPARSE = 100, 0.5


def is_sparse(sets: Sets) -> bool:
    """Whether the simplex method is the quicker on these polyhedra."""
    rows, count = sets.at(0).rows, sets.dimension
    return bool(rows and count > _SMALL and np.count_nonzero(rows.matrix) < _SPARSE * count**2)


def offer_programs(found: Findings, rows: Array, is_warm: bool, by_simplex: bool = False) -> None:
    """Solve some problems that share a Hessian, which is zero for the simplex method.

    Unless `is_warm`, not even the last digit of an answer depends on another problem.
    """
    sets, start = found.sets.take(rows), found.start[rows]
    if is_lifted := sets.shell is not None:
        sets = sets.shell
        start = np.array(np.broadcast_to(sets.center, (len(rows), sets.dimension)))
    objective = replace(found.objective.take(rows), dimension=sets.dimension)
    widths, each = np.broadcast_to(sets.widths, start.shape), np.arange(len(rows))
    # A product of matrices rounds differently from one of vectors.
    groups = [each] if is_warm else each[:, None]
    gradients = np.concatenate([objective.take(own).gradient(start[own]) for own in groups])
    if (is_lifted or not found.curvature[rows].all()) and np.isinf(widths).any():
        down, up = map(np.isinf, sets.bounds)
        gradients = gradients + _TILT * np.abs(gradients).max(1, keepdims=True) * (1.0 * down - up)
    points, cut, is_unique = start.copy(), Cut.trivial(start.shape), np.zeros(len(rows), bool)
    hessian = np.zeros((0, 0)) if by_simplex else _hessian(objective, start)
    is_member, depth = ~is_unique, 0
    for own, limits in sets.stacked_rows(len(rows)):
        # One set has one start and one box.
        places = own[: len(limits.lower)]
        if by_simplex:
            solved = vertices(limits, gradients[own], is_warm)
        else:
            solved = minimise_series(
                limits,
                hessian,
                gradients[own],
                start[places],
                widths[places],
                is_warm,
                found.sets.dimension,
            )
        is_found = np.isfinite(solved.points.sum(axis=1, keepdims=True))
        x = np.clip(solved.points, *(end[:, : sets.dimension] for end in limits[1:]))
        points[own] = x = np.where(is_found, x, start[own])
        depth = max(depth, int(np.count_nonzero(limits.matrix, axis=-2).max(initial=0)) + 1)
        cut.put(own, limits.cut(finite_part(solved.multipliers)))
        allowed = SOLVED * limits.variation(finite_part(widths[places])) + NOISE * limits.terms(x)
        is_member[own] = (limits.excess(x) <= allowed).all(axis=1)
        is_unique[own] = solved.is_unique & is_found[:, 0]
    if len(outside := np.flatnonzero(~is_member)):
        points[outside] = sets.take(outside).repair(points[outside])
    # Zeros add no rounding, which counts where a sparse matrix has many columns.
    blur = (depth + ATOM_ROUNDINGS) * UNIT * cut.sizes
    pushes = as_minorant(cut, points)._replace(blur=blur)
    found.offer(rows, found.objective.take(rows), points, pushes)
    found.best.is_unique[rows] = is_unique & ~found.is_open[rows]
    if is_lifted and not objective.pooled:
        # Choosing among minimisers is slow on such sets, and the next method may tell there is one.
        found.is_open[rows] |= ~is_unique & (found.curvature[rows] == 0)


def _hessian(objective: Objective, points: Array) -> Array:
    if not any(part.block.program.nodes for part in objective.parts):
        return np.zeros((objective.dimension, objective.dimension))
    return condensed(objective).take(np.zeros(1, np.intp)).derivatives(points[:1])[1][0]
