"""Minimising a sum of quadratics whose Hessian may be singular, with each entry in its own unit."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from cvxonline.core.primitives import (
    EPSILON,
    Array,
    diagonal,
    dot,
    matvec,
    norm,
    solve_definite,
    total,
)
from cvxonline.learners.metrics import nearest_in_norm

if TYPE_CHECKING:
    from cvxonline.sets.domain import Domain

_MOST_PROXIMAL_STEPS = 200
# Of many minimisers the nearest is taken, but no entry weighs more than this times its curvature.
_HEAVIEST = 1e3


def resolution(terms: int, dimension: int) -> float:
    """The share of its diagonal below which a curvature in a sum of Hessians may be rounding."""
    return EPSILON * (dimension + math.sqrt(terms))


def curved_and_flat(hessian: Array, gradient: Array, least: float) -> Array:
    """Newton's step where the curvature exceeds `least` of the diagonal, then a way down elsewhere.

    The two are joined into one vector.
    """
    entries, step = hessian.diagonal(), np.zeros(len(gradient))
    downhill, used = np.where(entries > 0, 0.0, -gradient), np.flatnonzero(entries > 0)
    units = np.sqrt(entries[used])
    curvatures, vectors = np.linalg.eigh(hessian[np.ix_(used, used)] / np.outer(units, units))
    pulls, is_curved = (gradient[used] / units) @ vectors, curvatures > least
    scaled = -vectors[:, is_curved] @ (pulls[is_curved] / curvatures[is_curved])
    flat = vectors[:, ~is_curved]
    weighted = flat.T * np.minimum(_HEAVIEST, entries.sum() / entries[used])
    step[used] = (scaled - flat @ np.linalg.solve(weighted @ flat, weighted @ scaled)) / units
    if not downhill.any():
        downhill[used] = -flat @ pulls[~is_curved] / units
    return np.append(step, downhill)


def proximal_minimiser(
    domain: Domain, x: Array, hessian: Array, gradient: Array, noise: Array, least: float
) -> tuple[Array, Array]:
    """Proximal steps, until they gain no more than `noise` in the gradient would.

    It also gives the last step if they never stop gaining, and else zeros.
    """
    entries, pull = diagonal_of(hessian), norm(gradient)
    trace = total(entries) if total(entries) > 0.0 else pull / (1.0 + norm(x))
    # Damping all entries alike leads to the minimiser nearest x, but would stall the faintest.
    damping = np.minimum(_HEAVIEST * entries + trace * (entries <= 0.0), trace)
    # No target may be so far outside the set that the projection loses its digits.
    lower, upper = domain.bounds
    widths = upper - lower + (upper <= lower)
    leash = 1e-4 * np.minimum(pull / domain.diameter, np.abs(gradient) / widths)
    share, move = 1e-2, 0.0 * x
    for _ in range(_MOST_PROXIMAL_STEPS):
        # Light damping lets rounding move x along the minimisers, so it comes only if needed.
        share = max(share / 10.0, least)
        metric = hessian + diagonal(share * damping + 4.0 * least * entries + leash)
        point = nearest_in_norm(domain, x - solve_definite(metric, gradient, 0.0), metric)
        move = point - x
        change = matvec(hessian, move)
        rounding = dot(noise, np.abs(move)) + 4 * EPSILON * dot(np.abs(gradient), np.abs(x))
        gain = -dot(gradient + change / 2.0, move)
        if gain > -rounding:
            x, gradient = point, gradient + change
        if not gain > rounding:
            return x, 0.0 * x
    return x, move


def diagonal_of(matrix: Array) -> Array:
    """A matrix's diagonal, in a form that compiles quickly."""
    entries = np.empty(len(matrix))
    for k in range(len(matrix)):
        entries[k] = matrix[k, k]
    return entries
