"""Making a plan's first point feasible to its last digits, without making the round's set."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.primitives import Array, Numbers, norm
from cvxonline.core.tolerances import LAST_DIGITS, LEAST_DIVISOR, NOISE
from cvxonline.losses.cones import NegativeSemidefinite
from cvxonline.losses.long_term import constraint_oracles
from cvxonline.solvers.conic import Piece
from cvxonline.solvers.linear import Rows
from cvxonline.solvers.quadratic import least_quadratic
from cvxonline.solvers.repeated import MOST_DENSE

# A point is moved on to the constraints' tangents at most so often.
_MOVES = 2
# A move uses this share of what rounding allows, so that limits which only just meet still do.
_USED = 0.25


class Admission:
    """Every round's constraints as they were declared, in pieces that it `suits`."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._gates = [_Gate(each) for each in pieces if each.block.program.nodes]

    @staticmethod
    def suits(piece: Piece, width: int) -> bool:
        """Whether a piece is over points of this width alone, and has a small Jacobian."""
        program = piece.block.program
        has_matrix = any(node.rule is NegativeSemidefinite for node in program.nodes)
        return program.dimension == piece.taps * width and width <= MOST_DENSE and not has_matrix

    def member(
        self, place: int, past: Array, x: Array, units: Numbers, clip: Callable[[Array], Array]
    ) -> Array | None:
        """x or a point near it in these units, if a set is sure to take that for a member."""
        for left in range(_MOVES, -1, -1):
            points = np.concatenate([past, (x := clip(x))[None]])
            try:
                found = [each.at(place, points) for each in self._gates]
            except Error:  # it is at the edge of an atom's domain
                return None
            if all((values - allowed).max() <= 0 for values, allowed, _ in found):
                return x
            values, allowed, slopes = map(np.concatenate, zip(*found, strict=True))
            excess = values - _USED * np.maximum(allowed, 0.0)
            if not left or (move := _shortest(excess, slopes * units)) is None:
                break
            x = x + units * move
        return None


class _Gate:
    def __init__(self, piece: Piece) -> None:
        self._oracles, last = constraint_oracles(piece.block), piece.mixing.indices[-piece.taps :]
        self._taps, self._width = last - last[0] - 1, piece.block.program.dimension // piece.taps
        # A set allows for rounding in the point's own terms, and adds up the past's in its own way.
        self._shares = np.where(self._taps == -1, NOISE, -LAST_DIGITS).repeat(self._width)

    def at(self, place: int, points: Array) -> tuple[Array, Array, Array]:
        """For the last of some points: each row's value, the most allowed, and its slope."""
        x = points[self._taps].ravel()
        values, slopes = self._oracles.constraints_at(place, x)
        return values, np.abs(slopes).dot(self._shares * np.abs(x)), slopes[:, : self._width]


def _shortest(excess: Array, slopes: Array) -> Array | None:
    """The shortest move with excess + slopes @ move <= 0, if one is needed and found."""
    lengths, width = np.maximum(norm(slopes), LEAST_DIVISOR), slopes.shape[1]
    rooms = np.append(np.full(width, np.inf), -excess / lengths)
    rows = Rows(slopes / lengths[:, None], np.full(len(rooms), -np.inf), rooms)
    return least_quadratic(np.eye(width), np.zeros(width), rows, 1.0, -float(rooms.min()))
