"""Minimising |Ax + b|^2 / 2 + c'x from A itself, since A'A has half of its digits."""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np
from scipy.optimize import brentq

from cvxonline.core.elimination import echelons
from cvxonline.core.errors import Error
from cvxonline.core.kinds import Kind
from cvxonline.core.primitives import EPSILON, Array, norm
from cvxonline.core.tolerances import LEAST_DIVISOR, NOISE
from cvxonline.sets.balls import Ellipsoid, Quadric
from cvxonline.solvers.linear import Rows

# Of many minimisers the nearest is taken, but no entry weighs more than this times its curvature.
HEAVIEST = 1e3
# A Hessian's rounding hides the slope that goes with a curvature of its size: about its root.
_HIDDEN_SLOPE = 1e-6
# The logarithm of a multiplier is searched to this, which is the multiplier to 14 digits.
_LOCATED = 1e-14
NO_LEADER = (
    "FollowTheLeader has no leader to follow: the sum of the losses so far, or of their models, "
    "is unbounded below. Give it a regulariser, or bound the feasible set."
)
UNRESOLVED = (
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
            weighted = flat * np.minimum(HEAVIEST, units @ units / units**2)
            step -= np.linalg.solve(weighted @ flat.T, weighted @ step) @ flat
        return step @ moves, False


def on_polyhedron(squares: Squares, rows: Rows, x: Array) -> Array:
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
            raise Error(NO_LEADER)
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
    raise Error(UNRESOLVED)


def on_round_set(squares: Squares, ball: Quadric) -> Array:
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
    low = (
        min(high, np.log(norm(offset) + np.sqrt(norm(tilt) * ball.radius) + LEAST_DIVISOR**0.5))
        - 16.0
    )
    found = low if excess(low) <= 0 else brentq(excess, low, high, xtol=_LOCATED)
    return ball.project(ball.middle + away(found))
