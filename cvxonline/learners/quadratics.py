"""Minimising |Ax + b|^2 / 2 + c'x from A itself, since A'A has half of its digits."""

from __future__ import annotations

import math
from typing import NamedTuple, cast

import numpy as np
from scipy.optimize import brentq

from cvxonline.core.elimination import echelons
from cvxonline.core.errors import Error
from cvxonline.core.kinds import Kind
from cvxonline.core.primitives import (
    EPSILON,
    Array,
    diagonal,
    diagonal_of,
    dot,
    matvec,
    norm,
    solve_definite,
    total,
)
from cvxonline.core.tolerances import LAST_DIGITS, LEAST_DIVISOR, NOISE
from cvxonline.learners.metrics import FAINT, is_same, nearest_in_norm
from cvxonline.sets.balls import Ellipsoid, Quadric
from cvxonline.sets.domain import Domain
from cvxonline.solvers.linear import Rows

# Of many minimisers the nearest is taken, but no entry weighs more than this times its curvature.
_HEAVIEST = 1e3
# A Hessian's rounding hides the slope that goes with a curvature of its size: about its root.
_HIDDEN_SLOPE = 1e-6
# The logarithm of a multiplier is searched to this, which is the multiplier to 14 digits.
_LOCATED = 1e-14
_MOST_PROXIMAL_STEPS = 200
# A decision that may miss the least sum by more than this share of its size is not the leader.
_MISSED = 1e-7
# A target 1 / this many diameters outside the set costs its projection four digits.
_LEASH = 1e-4
# The damping starts below this share of the curvature, and falls tenfold a step.
_FIRST_DAMPING = 1e-2
_NO_LEADER = (
    "FollowTheLeader has no leader to follow: the sum of the losses so far, or of their models, "
    "is unbounded below. Give it a regulariser, or bound the feasible set."
)
_UNRESOLVED = (
    "FollowTheLeader cannot resolve the leader in floating point: the data's columns are too "
    "nearly dependent, or too uneven for this set. Centre and scale them, or give it a regulariser."
)


class Squares(NamedTuple):
    """|matrix @ x + offset|^2 / 2 + tilt @ x. A share `least` of any column may be rounding."""

    matrix: Array
    offset: Array
    tilt: Array
    least: float

    @staticmethod
    def of(root: Array, hessian: Array, slope: Array, least: float) -> Squares:
        """|root @ (x, 1)|^2 / 2 + x' hessian x / 2 + slope @ x."""
        # Until there are as many rows as columns, the last of the factor are rounding.
        root = root[(np.abs(root) > EPSILON * norm(root.T))[:, :-1].any(axis=1)]
        if len(used := np.flatnonzero(hessian.diagonal() > 0)):
            units = np.sqrt(hessian.diagonal()[used])
            values, vectors = np.linalg.eigh(hessian[np.ix_(used, used)] / np.outer(units, units))
            is_curved, pulls = values > least, (slope[used] / units) @ vectors
            roots, rows = np.sqrt(values[is_curved]), np.zeros((is_curved.sum(), len(slope) + 1))
            rows[:, used] = (vectors[:, is_curved] * roots).T * units
            if not is_curved.all() and norm(pulls[~is_curved]) <= _HIDDEN_SLOPE * norm(pulls):
                rows[:, -1], slope = pulls[is_curved] / roots, slope * (hessian.diagonal() <= 0)
            root = np.concatenate([root, rows])
        return Squares(root[:, :-1], root[:, -1], slope, least)

    def gradient(self, x: Array) -> tuple[Array, Array]:
        """The gradient, and how much of each entry may be rounding."""
        sizes = np.abs(self.matrix)
        terms = (sizes @ np.abs(x) + np.abs(self.offset)) @ sizes + np.abs(self.tilt)
        return (self.matrix @ x + self.offset) @ self.matrix + self.tilt, self.least * terms

    def directions(self, normals: Array, is_fixed: Array) -> tuple[Array, Array]:
        """Rows that span the moves which keep some constraints, and the entries that follow.

        Those are the entries that the function feels least, so that they blur no others.
        """
        moves = np.eye(len(is_fixed))
        if not len(normals):
            return moves[~is_fixed], np.zeros(0, dtype=np.intp)
        units = norm(self.matrix.T)
        units = np.where(units > 0, units, units[units > 0].min(initial=1.0))
        scaled = (normals / units)[None]
        (echelon,) = echelons(scaled, np.abs(scaled), is_fixed[None])
        is_free = ~echelon.is_fixed
        is_free[echelon.pivots] = False
        moves = echelon.completed(moves[is_free]) * units[is_free, None] / units
        return moves, np.append(echelon.pivots, np.flatnonzero(echelon.is_fixed & ~is_fixed))

    def step(self, x: Array, moves: Array) -> tuple[Array, bool]:
        """The step to a minimiser along the rows of `moves`, or else an endless way down (True)."""
        units, tilt = norm(np.abs(moves) @ np.abs(self.matrix.T)), moves @ self.tilt
        noise = 4 * self.least * (np.abs(moves) @ np.abs(self.tilt))
        if (is_falling := (units == 0) & (np.abs(tilt) > noise)).any():
            return -(tilt * is_falling) @ moves, True
        if not (is_used := units > 0).any():
            return 0.0 * x, False
        units = units[is_used]
        moves, tilt = moves[is_used] / units[:, None], tilt[is_used] / units
        left, values, right = np.linalg.svd(self.matrix @ moves.T)
        rank = np.count_nonzero(values > 4 * self.least)
        curved, flat, values = right[:rank], right[rank:], values[:rank]
        pulls = curved @ tilt / values
        if norm(flat @ tilt) > norm(noise[is_used] / units) + 4 * self.least * norm(pulls):
            downhill = -(flat @ tilt) @ flat
            return (downhill * (np.abs(downhill) > NOISE * norm(downhill))) @ moves, True
        step = -(((self.matrix @ x + self.offset) @ left[:, :rank] + pulls) / values) @ curved
        if len(flat):
            weighted = flat * np.minimum(_HEAVIEST, units @ units / units**2)
            step -= np.linalg.solve(weighted @ flat.T, weighted @ step) @ flat
        return step @ moves, False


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
    if _is_sharp(squares, found, (np.abs(found) - _HEAVIEST * np.abs(x)).clip(0.0)):
        return found
    raise Error(_UNRESOLVED)


def _is_sharp(squares: Squares, x: Array, entries: Array) -> bool:
    """Whether rounding in entries of these sizes leaves the value at x about as it is."""
    return (EPSILON * norm(np.abs(squares.matrix) @ entries)) ** 2 <= _MISSED * _size(squares, x)


def _descended(squares: Squares, domain: Domain, x: Array) -> Array:
    if domain.rows is None:
        return _on_curved_set(squares, domain, x)
    if not (domain.is_affine and domain.is_solid):
        return _on_polyhedron(squares, domain.rows, x)
    step, is_endless = squares.step(x, domain.basis)
    if is_endless:
        raise Error(_NO_LEADER)
    return x + step


def _size(squares: Squares, x: Array) -> float:
    return (
        norm(squares.offset) ** 2 + norm(squares.matrix @ x) ** 2 + np.abs(squares.tilt) @ np.abs(x)
    )


def _on_polyhedron(squares: Squares, rows: Rows, x: Array) -> Array:
    """A minimiser, by going from face to face, starting on the one that x is on."""
    count, activity, slack = len(x), rows.activity(x), NOISE * rows.terms(x)
    # 1 for a constraint that is held at its upper end, and -1 at its lower.
    signs = np.where(rows.upper - activity <= slack, 1, -1 * (activity - rows.lower <= slack))
    is_equality, released = rows.lower == rows.upper, -1
    signs[is_equality], is_needed = 1, is_equality.copy()
    for _ in range(20 * len(signs) + 100):
        normals = rows.matrix[signs[count:] != 0]
        moves, pivots = squares.directions(normals, signs[:count] != 0)
        step, is_endless = squares.step(x, moves)
        rates = rows.activity(step)
        ends = np.where(rates > 0, rows.upper, rows.lower)
        nearing = np.flatnonzero((signs == 0) & (np.abs(rates) > NOISE * rows.terms(step)))
        lengths = np.maximum((ends - rows.activity(x))[nearing] / rates[nearing], 0.0)
        length = lengths.min(initial=np.inf if is_endless else 1.0)
        if length == np.inf:
            raise Error(_NO_LEADER)
        before, x = x, np.clip(x + length * step, rows.lower[:count], rows.upper[:count])
        gradient, noise = squares.gradient(x)
        blur = squares.least * norm(np.abs(squares.matrix) @ np.abs(x) + np.abs(squares.offset))
        if norm(squares.matrix @ (x - before)) > blur or (is_endless and length > 0):
            is_needed = is_equality.copy()
        if is_endless or length < 1.0:
            new = nearing[lengths.argmin()]
            signs[new], is_needed[new] = np.sign(rates[new]), is_needed[new] or new == released
            x = np.where(np.arange(count) == new, ends[new], x)
            continue
        # A multiplier that is lost in rounding has no sign: only letting go of it can tell.
        weights = doubts = np.zeros(len(normals))
        if len(pivots):
            sizes = norm(normals[:, pivots].T)
            inverse = np.linalg.pinv(normals[:, pivots] / sizes) / sizes[:, None]
            weights, doubts = gradient[pivots] @ inverse, noise[pivots] @ np.abs(inverse)
        pulls, doubt = np.zeros((2, len(signs)))
        held = count + np.flatnonzero(signs[count:])
        pulls[:count], pulls[held] = gradient - weights @ normals, weights
        doubt[:count], doubt[held] = noise + doubts @ np.abs(normals), doubts
        if not len(loose := np.flatnonzero((signs != 0) & ~is_needed & (signs * pulls > -doubt))):
            return x
        released = loose[
            ((signs * pulls)[loose] / np.maximum(doubt[loose], LEAST_DIVISOR)).argmax()
        ]
        signs[released] = 0
    raise Error(_UNRESOLVED)


def _on_round_set(squares: Squares, ball: Quadric) -> Array:
    """A minimiser on a ball or an ellipsoid, by a search for its constraint's multiplier."""
    matrix, offset, tilt, least = squares
    axes = np.eye(len(tilt))
    gauge = axes / ball.radius
    if ball.kind is Kind.ELLIPSOID:
        ellipsoid = cast("Ellipsoid", ball)
        gauge = (ellipsoid.along_axes(axes) / ellipsoid.lengths).T
    offset = np.append(matrix @ ball.middle + offset, 0.0 * tilt)

    def away(logarithm: float) -> Array:
        pulled = Squares(np.concatenate([matrix, np.exp(logarithm) * gauge]), offset, tilt, least)
        return pulled.step(0.0 * tilt, axes)[0]

    def excess(logarithm: float) -> float:
        return 1.0 - 1.0 / max(float(ball.gauge(away(logarithm))), EPSILON)

    pull = sum(norm(each) for each in squares.gradient(ball.middle)) * ball.radius
    high = np.log(4 * pull + LEAST_DIVISOR) / 2
    # A multiplier this small gains less than the rounding of the residuals.
    low = min(high, np.log(norm(offset) + np.sqrt(ball.dual(tilt)) + LEAST_DIVISOR**0.5)) - 16.0
    found = low if excess(low) <= 0 else brentq(excess, low, high, xtol=_LOCATED)
    return ball.project(ball.middle + away(found))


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
        return _on_round_set(squares, cast("Quadric", domain))
    x, move = _proximal_steps(domain, x, matrix.T @ matrix, *squares.gradient(x), squares.least)
    if is_endless and move.any() and not domain.is_bounded:
        raise Error(_NO_LEADER)
    if not is_plain:
        gradient, _ = squares.gradient(x)
        gap = gradient @ x + domain.support(-gradient[None])[0]
        if not is_endless:
            step, _ = squares.step(x, moves)
            gap = min(gap, norm(matrix @ step) ** 2 / 2)
        if not gap <= _MISSED * _size(squares, x):
            raise Error(_UNRESOLVED)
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
    damping = np.minimum(_HEAVIEST * entries + trace * (entries <= 0.0), trace)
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
