"""The best points for one window of a course after another, in coordinates that suit them."""

from __future__ import annotations

from typing import Any

import numpy as np

from cvxonline.comparators.course import Course
from cvxonline.core.errors import SolverError
from cvxonline.core.primitives import Array
from cvxonline.minimise.windows import Windows
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.repeated import Answer

# The decisions, and about how far above its minimum they may leave the cost.
Plan = tuple[Array, float]
# Coordinates are looked at again once a plan's size changes by the first factor, and are replaced
# if they are off by the second.
_CHANGED, _MISFIT = 256.0, 8.0
_MOST_ZOOMS = 6
# Until the doubt in a plan's cost is this share of it, the units shrink by this, up to so often.
_RESOLVED, _SHRINK, _MOST_SHRINKS = 1e-4, 2.0**-6, 4


class Planner:
    """Its coordinates come from windows that were asked for, so no later round bears on a plan.

    Args:
        course: All the rounds. The first `lag` only hold the past.
        lag: How far back a round looks.
        unplayed: How many of those first rounds lie before the run, where the past is 0.
        bearings: The coordinates' `center` and `basis`, and the `reach` and the `shortfall` of the
            last plan that they were checked on. It is kept up to date, for the next planner.
    """

    def __init__(self, course: Course, lag: int, unplayed: int, bearings: dict[str, Any]) -> None:
        self._course, self._lag, self._unplayed, self._bearings = course, lag, unplayed, bearings
        self._framed: _Framed | None = None

    def plan(self, start: int, stop: int, past: Array, weight: float) -> Plan | None:
        """See `Windows.plan`."""
        window, known, found = (start, stop, past, weight), self._bearings, None
        if known:
            framed = self._framed = self._framed or self._in(known["center"], known["basis"])
            if (found := framed.plan(*window)) and self._is_usual(found):
                return framed.restored(found)
        seen = self._course.within(start, stop)
        if not found or found.failure:
            center = np.zeros(seen.terms[-1].block.program.dimension)
            center[: seen.sets.dimension] = seen.sets.at(start).center
            framed = self._in(center, self._basis(seen, center, start, past))
            if (found := framed.plan(*window)) is None:
                return None
        for _ in range(_MOST_ZOOMS):
            # An answer shows where the points lie, which may be far from the last centre.
            if not np.isfinite(center := framed.points(found.v[0])).all():
                break
            basis = self._basis(seen, center, start, past, framed.basis)
            if not found.failure and framed.suits(basis) and np.abs(found.v[0]).max() < _MISFIT:
                break
            closer = self._in(center, basis)
            if not (better := closer.plan(*window)) or (better.failure and not found.failure):
                break
            is_drift = abs(better.value - found.value) < found.doubt < better.doubt * _MISFIT
            if is_drift and np.abs(found.v).max() < _CHANGED:
                break
            framed, found = closer, better
        if found.failure:
            raise SolverError(found.failure)
        for _ in range(_MOST_SHRINKS):
            # Terms that are 0 at the answer may have set the units.
            if self._is_resolved(found):
                break
            closer = self._in(framed.points(found.v[0]), _SHRINK * framed.basis)
            if not ((better := closer.plan(*window)) and better.doubt < found.doubt):
                break
            framed, found = closer, better
        self._framed, known["vanishes"] = (
            framed,
            not self._is_resolved(found) or known.get("vanishes", False),
        )
        known.update(center=framed.center, basis=framed.basis, doubt=found.doubt)
        known["reach"] = float(np.abs(found.v).max(initial=1.0))
        return framed.restored(found)

    def nearest(self, start: int, past: Array, x: Array) -> Array | None:
        """See `Windows.nearest`. It is near in the units of the last plan."""
        return self._framed.nearest(start, past, x) if self._framed else None

    def _is_usual(self, found: Answer) -> bool:
        known = self._bearings
        is_near = np.abs(found.v).max() < _CHANGED * known["reach"]
        is_like = known["doubt"] / _CHANGED < found.doubt < known["doubt"] * _CHANGED
        return is_near and is_like and self._is_resolved(found, _CHANGED)

    def _is_resolved(self, found: Answer, slack: float = 1.0) -> bool:
        """Whether the cost is known to some digits, or has once been 0 in any units."""
        is_known = found.doubt < slack * _RESOLVED * abs(found.value)
        return is_known or self._bearings.get("vanishes", False)

    def _in(self, center: Array, basis: Array) -> _Framed:
        centers = np.tile(center, (len(self._course.losses), 1))
        centers[: self._unplayed] = 0.0
        return _Framed(self._course, centers, basis, self._lag)

    def _basis(
        self, seen: Course, center: Array, start: int, past: Array, before: Array | None = None
    ) -> Array:
        centers = np.tile(center, (len(seen.losses), 1))
        centers[start - self._lag : start, : past.shape[1]] = past
        noise = 0.0 if before is None else np.abs(before).reshape(len(center), -1).max(axis=1)
        return seen.stretched(centers, seen.units(centers, noise))


class _Framed:
    """The windows in the coordinates y of center + basis @ y, which its plans are in too."""

    def __init__(self, course: Course, centers: Array, basis: Array, lag: int) -> None:
        pairs = zip(course.terms, course.framed(Frame(centers, basis[None])), strict=True)
        self._decided = own = slice(course.decided or course.sets.dimension)
        self._windows = Windows([(k.rounds, piece, k.is_limit) for k, piece in pairs], lag, own)
        self.center, self.basis, self._centers = centers[-1], basis, centers[:, own]
        self._inverse = 1 / basis[own] if basis.ndim == 1 else np.linalg.inv(basis[own, own]).T

    def suits(self, basis: Array) -> bool:
        if basis.ndim == self.basis.ndim == 1:
            ratios = basis / self.basis
        else:
            old, new = (e if e.ndim == 2 else np.diag(e) for e in (self.basis, basis))
            sizes = np.abs(old).max(axis=1, keepdims=True)
            ratios = np.linalg.svdvals(np.linalg.solve(old / sizes, new / sizes))
        return bool(ratios.min() > 1 / _MISFIT and ratios.max() < _MISFIT)

    def plan(self, start: int, stop: int, past: Array, weight: float) -> Answer | None:
        return self._windows.plan(start, stop, self._local(past, start), weight)

    def nearest(self, start: int, past: Array, x: Array) -> Array | None:
        (point,), past = self._local(x[None], start + 1), self._local(past, start)
        found = self._windows.nearest(start, past, point)
        return None if found is None else self.points(found)

    def points(self, local: Array) -> Array:
        return self.center + (local * self.basis if self.basis.ndim == 1 else local @ self.basis.T)

    def restored(self, found: Answer) -> Plan:
        return self.points(found.v)[:, self._decided], found.doubt

    def _local(self, decisions: Array, stop: int) -> Array:
        moves, inverse = decisions - self._centers[stop - len(decisions) : stop], self._inverse
        return moves * inverse if inverse.ndim == 1 else moves @ inverse
