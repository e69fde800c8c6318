"""Coordinates in which a problem's curvature is the identity, without those that it ignores.

Factoring a Hessian once resolves half of the digits. The next Hessian is formed from Jacobians in
the new coordinates, so each further pass resolves as many again.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtri

from cvxonline.core.exact import Rational, fractions
from cvxonline.core.primitives import Array, outer
from cvxonline.losses.responses import bending_rows
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.objective import Objective

# A pivot below this is left to the next pass. Three passes end at the square of rounding.
_WEAK, _PASSES = 1e-9, 3
# An entry of a flat direction that is this small beside its largest is rounding.
_NEGLIGIBLE = 1e-10
# Exact elimination takes some seconds on this many entries.
_MOST_EXACT = 10_000_000


def whitened(objective: Objective, frame: Frame) -> tuple[Frame, Array]:
    """Such a frame about the same centres, and whether all that it leaves out is proved flat.

    Every kink that has a slope must have a stiffness. Where that is 0, the kink counts as linear.
    A direction that is left out is a column of zeros.
    """
    hessians, width = _hessians(objective, frame), frame.basis.shape[-1]
    entries = np.einsum("...ii->...i", hessians)
    units = np.where(entries > 0, entries, 1.0) ** -0.5
    bases, ranks = _factored(hessians * outer(units, units))
    frame, needed = frame.turned(units[..., None] * bases), ranks.copy()
    if (ranks < width).any():
        sizes = np.abs(bases) * (np.arange(width) >= ranks[:, None, None])
        is_involved = (sizes > _NEGLIGIBLE * sizes.max(axis=1, keepdims=True)).any(axis=2)
        needed = width - _flat_directions(objective, is_involved)
    for _ in range(_PASSES - 1):
        if not len(rows := np.flatnonzero(ranks < needed)):
            break
        bases, ranks[rows] = _factored(_hessians(objective.take(rows), frame.take(rows)))
        frame.basis[rows] = frame.basis[rows] @ bases
    is_kept = np.arange(width) < np.minimum(ranks, needed)[:, None, None]
    return frame._replace(basis=frame.basis * is_kept), ranks >= needed


def _hessians(objective: Objective, frame: Frame) -> Array:
    hessians = frame.objective(objective).derivatives(frame.origin)[1]
    return np.where(np.isfinite(hessians).all(axis=(1, 2), keepdims=True), hessians, 0.0)


def _factored(hessians: Array) -> tuple[Array, Array]:
    """Bases whose first columns whiten each matrix and whose others are magnified; and how many."""
    bases, ranks = np.empty(hessians.shape), np.empty(len(hessians), dtype=np.intp)
    identity = np.eye(hessians.shape[-1])
    is_upper, weak = np.triu(identity + 1) > 0, np.sqrt(_WEAK) * identity
    for k, hessian in enumerate(hessians):
        factor, order, rank, _ = dpstrf(hessian, tol=_WEAK)
        ranks[k] = rank = rank if factor[0, 0] ** 2 > _WEAK else 0
        factor[rank:] = weak[rank:]
        bases[k, order - 1] = dtrtri(factor * is_upper)[0]
    return bases, ranks


def _flat_directions(objective: Objective, is_involved: Array) -> Array:
    """How many independent moves of the coordinates involved leave each value exactly as it is."""
    owners, matrices, slopes, height = [np.arange(objective.count)], [], [], objective.count
    for part in objective.parts:
        block, width = part.block, part.block.program.dimension
        rows = np.flatnonzero(np.broadcast_to(is_involved[:, :width], (block.count, width)))
        moves = Rational(rows, rows % width, fractions(np.ones(len(rows))))
        fixed = {node: (each == 0, part.slopes[node]) for node, each in part.stiffness.items()}
        found, slope = bending_rows(block, moves, fixed)
        problems = np.arange(block.count) * (not objective.pooled)
        slopes.append(Rational.of(problems[slope.rows], *slope[1:]))
        for size, matrix in found:
            matrices.append(matrix._replace(rows=height + matrix.rows))
            owners.append(np.repeat(problems, size))
            height += len(owners[-1])
    whole = Rational.sum([*slopes, *matrices])
    owner = np.concatenate(owners)[whole.rows]
    order, flat = np.argsort(owner, kind="stable"), is_involved.sum(axis=1)
    ends = np.searchsorted(owner[order], np.arange(objective.count + 1))
    for k, (start, stop) in enumerate(pairwise(ends)):
        own = Rational(*(each[order[start:stop]] for each in whole))
        height = len(np.unique(own.rows))
        is_plain = height < 2 or height * flat[k] > _MOST_EXACT
        flat[k] -= min(height, flat[k]) if is_plain else own.compact().rank()
    return flat
