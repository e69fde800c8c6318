"""The best points for one window of a course after another, in coordinates that suit them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from cvxonline.comparators.course import Course
from cvxonline.comparators.dynamic import DynamicComparator
from cvxonline.core.errors import Error, SolverError
from cvxonline.core.primitives import Array, Numbers
from cvxonline.minimise.windows import Windows
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.repeated import Answer

# The decisions, and about how far above its minimum they may leave the cost.
Plan = tuple[Array, float]
# Coordinates are looked at again once a plan's size changes by the first factor, and are replaced,
# up to so often, if they are off by the second.
_CHANGED, _MISFIT, _MOST_ZOOMS = 256.0, 8.0, 8
# Until the doubt in a plan's cost is this share of it, the units shrink by this.
_RESOLVED, _SHRINK = 1e-4, 2.0**-6


class Planner:
    """Its coordinates come from windows that were asked for, so no later round bears on a plan.

    Args:
        course: All the rounds. The first `lag` only hold the past.
        lag: How far back a round looks.
        unplayed: How many of those first rounds lie before the run, where the past is 0.
        bearings: The coordinates, and the sizes of the last plan that they were checked on. It is
            kept up to date, so that the next planner can go on from it.
    """

    def __init__(self, course: Course, lag: int, unplayed: int, bearings: dict[str, Any]) -> None:
        self._course, self._bearings = course, bearings
        self._in = partial(_Framed, course, lag, unplayed)
        self._framed: _Framed | None = None

    def plan(self, start: int, stop: int, past: Array, weight: float) -> Plan | None:
        """See `Windows.plan`."""
        window, known, found = (start, stop, past, weight), self._bearings, None
        if known:
            framed = self._framed = self._framed or self._in(known["center"], known["basis"])
            if (found := framed.plan(*window)) and self._is_usual(found):
                return framed.restored(found)
        seen = self._course.within(start, stop)

        def around(center: Array) -> Array:
            centers = np.tile(center, (len(seen.losses), 1))
            centers[start - len(past) : start, : past.shape[1]] = past
            return centers

        def first_frames() -> Iterator[_Framed]:
            for center in _guesses(seen, start):
                # Mixing entries costs digits, so if it can it waits until the points are placed.
                yield self._in(center, units := seen.units(around(center)))
                yield self._in(center, seen.basis(around(center), units))

        for framed in () if found and not found.failure else first_frames():
            if not ((found := framed.plan(*window)) and found.failure):
                break
        if found is None:
            return None
        if found.failure:
            raise SolverError(found.failure)
        most: Numbers = np.inf
        shrinks = 0
        for _ in range(_MOST_ZOOMS):
            # An answer shows where the points lie, which may be far from the last centre.
            nearest = found.v[np.abs(found.v).max(axis=1).argmin()]
            centers = around(center := framed.points(nearest))
            units = np.minimum(seen.units(centers, _lengths(framed.basis)), most)
            basis = seen.basis(centers, units)
            if framed.suits(basis) and np.abs(nearest).max() < _MISFIT:
                if self._is_resolved(found):
                    break
                # Terms that are 0 at the answer may have set the units.
                basis = seen.basis(centers, most := _SHRINK * units)
                shrinks += 1
            better = (closer := self._in(center, basis)).plan(*window)
            if better and _is_better(better, found):
                framed, found = closer, better
            elif better and _agree(better, found) and (self._is_resolved(found) or shrinks > 1):
                break  # among many minimisers a solver drifts, which is not worth following
            else:
                most = _SHRINK * np.minimum(units, _lengths(framed.basis))
                shrinks += 1
        self._framed, reach = framed, max(_reach(found), 1.0)
        known["vanishes"] = known.get("vanishes", 0.0) if self._is_resolved(found) else found.doubt
        known.update(center=framed.center, basis=framed.basis, doubt=found.doubt, reach=reach)
        return framed.restored(found)

    @property
    def units(self) -> Numbers:
        """A typical length of each entry, as far as the plans have shown."""
        return _lengths(self._bearings["basis"]) if self._bearings else 1.0

    def _is_usual(self, found: Answer) -> bool:
        is_near = _reach(found) < _CHANGED * self._bearings["reach"]
        is_like = 1 / _CHANGED < found.doubt / self._bearings["doubt"] < _CHANGED
        is_clear = self._bearings["vanishes"] or self._is_resolved(found, _CHANGED * _RESOLVED)
        return is_near and is_like and bool(is_clear)

    def _is_resolved(self, found: Answer, share: float = _RESOLVED) -> bool:
        """Whether the cost is known to that share, or as well as one that was 0 in all units."""
        least = _CHANGED * self._bearings.get("vanishes", 0.0)
        return found.doubt < max(share * abs(found.value), least)


def _reach(found: Answer) -> float:
    return float(np.abs(found.v).sum(axis=1).max())


def _is_better(new: Answer, old: Answer) -> bool:
    """Surer, or surely cheaper. A solver meets the limits only to a share of its answer's size."""
    blur, before = (each.doubt * max(_reach(each), _MISFIT) / _MISFIT for each in (new, old))
    return blur < before or new.value + blur < old.value


def _agree(new: Answer, old: Answer) -> bool:
    return abs(new.value - old.value) <= new.doubt + old.doubt


def _guesses(course: Course, start: int) -> Iterator[Array]:
    """Where a window's points may lie: at its first set's centre, or that round's own minimiser."""
    sets, width = course.sets.take(np.array([start])), course.terms[-1].block.program.dimension
    yield np.pad(sets.at(0).center, (0, width - sets.dimension))
    with suppress(Error):
        found = DynamicComparator(course.losses.between(start, start + 1), sets, None).solve()
        yield np.pad(found.points[0], (0, width - sets.dimension))


class _Framed:
    """The windows in the coordinates y of center + basis @ y. A basis may be a vector of scales."""

    def __init__(
        self, course: Course, lag: int, unplayed: int, center: Array, basis: Array
    ) -> None:
        centers = np.outer(np.arange(len(course.losses)) >= unplayed, center)
        pairs = zip(course.terms, course.framed(Frame(centers, basis[None])), strict=True)
        self._decided = own = slice(course.decided or course.sets.dimension)
        self._windows = Windows([(k.rounds, piece, k.is_limit) for k, piece in pairs], lag, own)
        self.center, self.basis, self._centers = center, basis, centers[:, own]
        self._inverse = 1 / basis[own] if basis.ndim == 1 else np.linalg.inv(basis[own, own])

    def suits(self, basis: Array) -> bool:
        return bool(np.abs(np.log(_lengths(basis) / _lengths(self.basis))).max() < np.log(_MISFIT))

    def plan(self, start: int, stop: int, past: Array, weight: float) -> Answer | None:
        return self._windows.plan(start, stop, self._local(past, start), weight)

    def points(self, local: Array) -> Array:
        return self.center + _times(self.basis, local)

    def restored(self, found: Answer) -> Plan:
        return self.points(found.v)[:, self._decided], found.doubt

    def _local(self, decisions: Array, stop: int) -> Array:
        return _times(self._inverse, decisions - self._centers[stop - len(decisions) : stop])


def _lengths(basis: Array) -> Array:
    return basis if basis.ndim == 1 else np.abs(basis).max(axis=1)


def _times(basis: Array, rows: Array) -> Array:
    return rows * basis if basis.ndim == 1 else rows @ basis.T
