"""The nearest point of a ball that a few linear facts of one scale about the minimisers leave."""

from typing import NamedTuple

import numpy as np

from cvxonline.core.primitives import Array, diagonal, matvec, norm, solve_definite, vecmat
from cvxonline.core.rounding import is_even
from cvxonline.core.tolerances import EVEN
from cvxonline.minimise.findings import Minima
from cvxonline.sets.balls import Ball
from cvxonline.sets.boxes import Space
from cvxonline.sets.moving import Sets

# With more rows, or more guesses at the sides that bind, the general way is as fast.
_MOST_ROWS, _MOST_GUESSES = 60, 8


class Flat(NamedTuple):
    """The anchor plus the moves across orthonormal `rows` that are within `radius` of `middle`.

    They also keep normals @ (move - middle) <= rooms, and the normals are across the rows too.
    """

    anchor: Array
    rows: Array
    middle: Array
    radius: float
    normals: Array
    rooms: Array

    def nearest(self, target: Array) -> Array:
        """The one nearest `target`. With sides, it is NaN unless a few guesses settle it."""
        move = target - self.anchor
        move -= self.rows.dot(move).dot(self.rows)
        length = norm(away := move - self.middle)
        share = self.radius / length if length > self.radius else 1.0
        if len(self.rooms) and (is_held := share * self.normals.dot(away) > self.rooms).any():
            return self.anchor + (self.middle + self._on_sides(away, is_held))
        return self.anchor + (move if share == 1.0 else self.middle + share * away)

    def _on_sides(self, away: Array, is_held: Array) -> Array:
        """On the face of the held sides the answer has a formula, which shows what else to hold."""
        for _ in range(_MOST_GUESSES):
            held, ends = self.normals[is_held], self.rooms[is_held]
            weights = np.array([held.dot(away), ends])
            if len(held):
                weights = solve_definite(held.dot(held.T), weights.T, EVEN**-1).T
            across, foot = weights.dot(held)
            along, room = norm(away - across), max(self.radius**2 - foot.dot(foot), 0.0) ** 0.5
            share = room / along if along > room else 1.0
            found, guess = foot + share * (away - across), is_held
            is_held = self.normals.dot(found) > self.rooms
            is_held[guess] = share * weights[0] > weights[1]
            if room > 0 and is_held.tolist() == guess.tolist():
                return found
        return np.nan * away


def flats(
    rows: Array, normals: Array, rooms: Array, found: Minima, sets: Sets
) -> list[Flat | None]:
    """For each round, the moves with rows @ move == 0 and normals @ move <= rooms, as a `Flat`.

    It is None with a slope, and unless the rows that are not zero are far from dependent.
    """
    if not isinstance(sets, Ball | Space) or rows.shape[1] + normals.shape[1] > _MOST_ROWS:
        return [None] * len(rows)
    lengths, sizes = norm(rows), np.abs(rows).max(axis=1, initial=0.0)
    # A row of zeros gets an entry of its own, so that it takes no direction from the others.
    padded = rows if lengths.all() else np.concatenate([rows, diagonal(1.0 * (lengths == 0))], 2)
    if padded.shape[1] > padded.shape[2]:
        return [None] * len(rows)
    basis, factors = np.linalg.qr(padded.mT)
    is_flat = (EVEN * np.abs(factors.diagonal(0, 1, 2)) > lengths).all(axis=1)
    units = np.maximum(sizes.max(axis=0), np.abs(normals).max(axis=(0, 1), initial=0.0))
    is_flat &= is_even(units[units > 0]) & ~found.gradients.any(axis=1)
    # An entry that no row reads stays exactly where it is.
    basis = basis.mT[..., : sets.dimension] * (sizes > 0)[:, None] * (lengths > 0)[..., None]
    offsets = sets.center - found.points
    middles = offsets - vecmat(matvec(basis, offsets), basis)
    radii = np.sqrt(np.maximum(sets.radius**2 - norm(offsets) ** 2, 0.0) + norm(middles) ** 2)
    across = normals - normals @ basis.mT @ basis
    is_flat &= (EVEN * norm(across) >= norm(normals)).all(axis=1)
    rooms = np.where(normals.any(axis=2), np.maximum(rooms, 0.0) - matvec(across, middles), np.inf)
    each = map(Flat, found.points, basis, middles, radii.tolist(), across, rooms)
    return [own if is_own else None for own, is_own in zip(each, is_flat, strict=True)]
