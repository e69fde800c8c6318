"""Minimising a sum of quadratics whose Hessian may be singular, with each entry in its own unit."""

import math
from typing import cast

import numpy as np

from cvxonline.core.errors import Error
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
from cvxonline.core.tolerances import LAST_DIGITS
from cvxonline.learners.faces import (
    HEAVIEST,
    NO_LEADER,
    UNRESOLVED,
    Squares,
    on_polyhedron,
    on_round_set,
)
from cvxonline.learners.metrics import is_same, nearest_in_norm
from cvxonline.sets.balls import Quadric
from cvxonline.sets.domain import Domain

_MOST_PROXIMAL_STEPS = 200
# A projection in a metric resolves the curvatures that are above this share of the largest.
FAINT = 1e-8
# A decision that may miss the least sum by more than this share of its size is not the leader.
_MISSED = 1e-7
# A target 1 / this many diameters outside the set costs its projection four digits.
_LEASH = 1e-4
# The damping starts below this share of the curvature, and falls tenfold a step.
_FIRST_DAMPING = 1e-2


def resolution(terms: int, dimension: int) -> float:
    """The share of its diagonal below which a curvature in a sum of Hessians may be rounding."""
    return EPSILON * (dimension + math.sqrt(terms))


def minimiser(squares: Squares, domain: Domain, x: Array) -> Array:
    """A member at which `squares` is least, near x if there are many, or else an `Error`."""
    found = _descended(squares, domain, x)
    if _is_sharp(squares, found, np.abs(found) + np.abs(x)):
        return found
    # Large entries that cancel leave few digits. Only those that the set forces are excused.
    x = domain.project(0.0 * x)
    found = _descended(squares, domain, x)
    if _is_sharp(squares, found, (np.abs(found) - HEAVIEST * np.abs(x)).clip(0.0)):
        return found
    raise Error(UNRESOLVED)


def _is_sharp(squares: Squares, x: Array, entries: Array) -> bool:
    """Whether rounding in entries of these sizes leaves the value at x about as it is."""
    return (EPSILON * norm(np.abs(squares.matrix) @ entries)) ** 2 <= _MISSED * _size(squares, x)


def _descended(squares: Squares, domain: Domain, x: Array) -> Array:
    if domain.rows is None:
        return _on_curved_set(squares, domain, x)
    if not (domain.is_affine and domain.is_solid):
        return on_polyhedron(squares, domain.rows, x)
    step, is_endless = squares.step(x, domain.basis)
    if is_endless:
        raise Error(NO_LEADER)
    return x + step


def _size(squares: Squares, x: Array) -> float:
    return (
        norm(squares.offset) ** 2 + norm(squares.matrix @ x) ** 2 + np.abs(squares.tilt) @ np.abs(x)
    )


def _on_curved_set(squares: Squares, domain: Domain, x: Array) -> Array:
    moves, _ = squares.directions(domain.normals, np.zeros(len(x), dtype=bool))
    step, is_endless = squares.step(x, moves)
    if not is_endless and is_same(point := domain.project(x + step), x + step):
        return point
    matrix, units = squares.matrix, norm(squares.matrix.T)
    rank = np.count_nonzero(np.linalg.svdvals(matrix / (units + (units == 0))) > 4 * squares.least)
    values = np.linalg.svdvals(matrix)
    is_plain = not rank or values[rank - 1] ** 2 > FAINT * values[0] ** 2
    if not is_plain and domain.is_round and domain.has_quadratic_route:
        return on_round_set(squares, cast("Quadric", domain))
    x, move = _proximal_steps(domain, x, matrix.T @ matrix, *squares.gradient(x), squares.least)
    if is_endless and move.any() and not domain.is_bounded:
        raise Error(NO_LEADER)
    if not is_plain:
        gradient, _ = squares.gradient(x)
        gap = gradient @ x + domain.support(-gradient[None])[0]
        if not is_endless:
            step, _ = squares.step(x, moves)
            gap = min(gap, norm(matrix @ step) ** 2 / 2)
        if not gap <= _MISSED * _size(squares, x):
            raise Error(UNRESOLVED)
    return x


def _proximal_steps(
    domain: Domain, x: Array, hessian: Array, gradient: Array, noise: Array, least: float
) -> tuple[Array, Array]:
    """Proximal steps, until they gain no more than `noise` in the gradient would.

    It also gives the last step if they never stop gaining, and else zeros.
    """
    entries, pull = diagonal_of(hessian), norm(gradient)
    trace = total(entries) if total(entries) > 0.0 else pull / (1.0 + norm(x))
    # Damping all entries alike leads to the minimiser nearest x, but would stall the faintest.
    damping = np.minimum(HEAVIEST * entries + trace * (entries <= 0.0), trace)
    lower, upper = domain.bounds
    widths = upper - lower + (upper <= lower)
    leash = _LEASH * np.minimum(pull / domain.diameter, np.abs(gradient) / widths)
    share, move = _FIRST_DAMPING, 0.0 * x
    for _ in range(_MOST_PROXIMAL_STEPS):
        # Light damping lets rounding move x along the minimisers, so it comes only if needed.
        share = max(share / 10.0, least)
        metric = hessian + diagonal(share * damping + 4.0 * least * entries + leash)
        point = nearest_in_norm(domain, x - solve_definite(metric, gradient, 0.0), metric)
        move = point - x
        change = matvec(hessian, move)
        rounding = dot(noise, np.abs(move)) + LAST_DIGITS * dot(np.abs(gradient), np.abs(x))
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
