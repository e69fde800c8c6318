"""What is known so far of each problem's minimum: its best point, and the proofs about it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxonline.core.errors import SolverError
from cvxonline.core.primitives import EPSILON, Array, norm
from cvxonline.losses.constants import Constants
from cvxonline.losses.program import Program
from cvxonline.losses.ranges import LARGEST_JACOBIAN
from cvxonline.losses.sweep import settle
from cvxonline.minimise.brackets import bracket
from cvxonline.minimise.sharpness import sharp_bound
from cvxonline.sets.moving import Sets
from cvxonline.solvers.enclosing import Enclosure
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.general import LARGEST_NEWTON, Answer
from cvxonline.solvers.objective import Minorant, Objective
from cvxonline.solvers.slicing import in_slices

# A bracket is closed if it is this narrow beside the minimum, or this many roundings wide.
TIGHT, _ROUNDINGS = 1e-10, 8
# Wild multipliers bring wild rounding. It counts only up to this many times the loss's own.
_TAME = 1e4
# Beside the fall from the start to a minimum of zero, this share of it is no width.
_NEGLIGIBLE = 1e-22
# The slopes of a loss that is smaller than this have squares that underflow.
_UNDERFLOW = 1e-140
# A solver places each entry of a point to about this share of it.
_PLACED = 1e-13
# A slope is the minimisers' own if the set and the minorant's shortfall leave this share of it.
_BALANCED = 1e-6
# A point that was repaired to just beyond the loss's domain is drawn back by one of these shares.
_PULLS = (1e-12, 1e-8)


class Outcome(IntEnum):
    """Whether a problem has a minimiser. UNATTAINED means none was found.

    UNBOUNDED is proved, and so is EMPTY: no decision leaves a feasible response.
    """

    ATTAINED, UNATTAINED, UNBOUNDED, EMPTY = range(4)


class Effort(IntEnum):
    """How many ways to prove a bound an answer is worth. Only a final one is solved again."""

    SLIGHT, SOME, FULL = 1, 2, 3


class Minima(NamedTuple):
    """For each problem: the best point found, its value and slope, the bracket and the `Outcome`.

    An interior-point method finds a minimiser that `is_central` among all, and can tell whether it
    `is_unique`.
    """

    points: Array
    values: Array
    gradients: Array
    lower: Array
    upper: Array
    rounding: Array
    outcome: Array
    is_central: Array
    is_unique: Array

    @staticmethod
    def unknown(points: Array) -> Minima:
        """Before anything has been found."""
        count = len(points)
        values, lower, upper, rounding = np.outer([np.inf, -np.inf, np.inf, 0.0], np.ones(count))
        flags = np.full(count, Outcome.ATTAINED), *np.zeros((2, count), dtype=bool)
        return Minima(points, values, 0 * points, lower, upper, rounding, *flags)

    def take(self, rows: Array | slice | int) -> Minima:
        """Some of the problems."""
        return Minima(*(each[rows] for each in self))


class Findings:
    """Judges whatever a solver offers. `rows` are always positions among the problems.

    Attributes:
        start: Each problem's first point.
        best: The best so far.
        is_open: Which brackets are wider than they need be.
        is_confined: Which problems are proved to have a minimiser near their best point.
    """

    def __init__(self, objective: Objective, sets: Sets, curvature: Array) -> None:
        self.objective, self.sets, self.curvature = objective, sets, curvature
        self.start = np.array(np.broadcast_to(sets.center, (objective.count, sets.dimension)))
        self.best, self._noise = Minima.unknown(self.start.copy()), np.zeros(objective.count)
        self.is_open, self.is_confined = np.ones(objective.count, dtype=bool), curvature > 0

    @cached_property
    def programs(self) -> list[Program]:
        """The losses' programs, once each."""
        return list(dict.fromkeys(part.block.program for part in self.objective.parts))

    def lifted(self, rows: Array) -> Array:
        """The best points with their auxiliary variables, as far as those are known."""
        return np.column_stack([self.best.points[rows], self._auxiliary[rows]])

    def offer(
        self, rows: Array, objective: Objective, lifted: Array, limits: Minorant | None = None
    ) -> None:
        """Keep whatever members improve on what is known.

        `objective` is those problems with any slopes chosen. For the rest, see `bracket`.
        """
        best, curvature, points = self.best, self.curvature[rows], lifted[:, : self.sets.dimension]
        minorant, has_slopes = objective.minorant(points), any(p.slopes for p in objective.parts)
        is_tangent = not (has_slopes or any(p.has_domain or p.feeders for p in self.programs))
        values = settle(minorant.value) if is_tangent else objective.value(points)
        if has_slopes:
            # A slope chosen at a kink may drop the curvature of the atoms inside it.
            curvature = curvature * all(n.rule.kinked for p in self.programs for n in p.feeders)
        lower, upper, rounding = bracket(
            lifted, values, minorant, limits, self.sets.take(rows), curvature
        )
        # Values tie to rounding long before points do, so a tie goes to the tighter bracket.
        slack = np.minimum(rounding, best.rounding[rows])
        is_better = upper < best.upper[rows] + np.where(lower >= best.lower[rows], slack, -slack)
        # A point below a proved lower end is no member, however nearly it is one.
        is_better = (is_better | (lower > best.upper[rows])) & (upper >= best.lower[rows])
        slopes, held = minorant.gradient, 0.0 if limits is None else limits.gradient
        left = norm(slopes + np.atleast_2d(held)[:, : points.shape[1]])
        gain = _BALANCED * np.vecdot(np.abs(slopes), np.abs(points - self.start[rows]))
        is_real = (upper - lower <= gain) | (left <= _BALANCED * norm(slopes))
        is_real &= values - minorant.value + rounding <= gain
        noise = rounding + np.vecdot(minorant.blur, np.abs(points))
        noise = np.minimum(noise, _TAME * minorant.rounding)
        news = points, values, slopes * is_real[:, None], upper, rounding, noise
        kept = best.points, best.values, best.gradients, best.upper, best.rounding, self._noise
        is_all = len(rows) == len(best.points) and is_better.all()
        there, here = (slice(None),) * 2 if is_all else (rows[is_better], is_better)
        for old, new in zip(kept, news, strict=True):
            old[there] = new[here]
        if lifted.shape[1] > points.shape[1]:
            self._auxiliary[there] = lifted[here, points.shape[1] :]
        if self.raise_lower(rows, lower).any():
            is_open = self.raise_lower(rows, self._floor[rows])
            # Where the loss is at a floor of zero, no constraint presses, whatever its multiplier.
            left = np.flatnonzero(is_open & is_better & (values <= best.lower[rows]))
            if limits is not None and len(left := left[values[left] == 0]):
                self.offer(rows[left], objective.take(left), lifted[left])

    def offer_answer(
        self, rows: Array, answer: Answer, scales: Array | None, effort: Effort = Effort.FULL
    ) -> None:
        """Offer a solver's answer. With the `scales` that it worked in, also `confine` it."""
        dimension, lifted = self.sets.dimension, answer.points.copy()
        objective = replace(answer.objective, dimension=dimension)
        try:
            points = self.sets.take(rows).repair(lifted)
        except SolverError:
            return
        for share in _PULLS:
            if (is_outside := np.isinf(objective.value(points))).any():
                points = points + share * is_outside[:, None] * (self.best.points[rows] - points)
        lifted[:, :dimension] = points
        self.offer(rows, objective, lifted, answer.constraints.minorant(lifted))
        if scales is not None:
            self.confine(rows, answer.whole, Frame(answer.points, scales), effort)

    def confine(self, rows: Array, whole: Objective, frame: Frame, effort: Effort) -> None:
        """Raise open lower ends, by cheap proofs first."""
        space, best = self.sets.whole_space, self.best
        proofs: list[Callable[[Objective, Frame, Array], Array]] = [
            lambda whole, frame, _: sharp_bound(whole, frame, space),
            lambda whole, frame, own: Enclosure(whole, frame).directly(best.lower[own]),
            lambda whole, frame, own: Enclosure(whole, frame).from_inside(best.lower[own]),
        ]
        if whole.dimension > LARGEST_NEWTON:
            effort = Effort.SLIGHT
        for prove in proofs[: effort if whole.dimension <= LARGEST_JACOBIAN else 0]:
            left = np.flatnonzero(self.is_open[rows])
            if not len(left):
                return
            rows, whole, frame = rows[left], whole.take(left), frame.take(left)
            lower = best.lower[rows]
            for some in in_slices(np.arange(len(rows)), whole.dimension**2):
                lower[some] = prove(whole.take(some), frame.take(some), rows[some])
            self.is_confined[rows] |= lower > -np.inf
            is_closed = ~self.raise_lower(rows, lower)
            if prove is proofs[0]:
                # That one needs the loss to rise in every direction.
                best.is_unique[rows] |= is_closed & (lower > -np.inf)

    def raise_lower(self, rows: Array, lower: Array, slack: Array | float = 0.0) -> Array:
        """Take in proved lower ends, and say which brackets are still wider than `slack` allows."""
        best = self.best
        best.lower[rows] = lower = np.fmax(best.lower[rows], lower)
        refuted = rows[lower > best.upper[rows]]
        best.values[refuted] = best.upper[refuted] = np.inf
        values, widths = np.nan_to_num(best.values[rows], posinf=0.0), best.upper[rows] - lower
        allowed = slack + _UNDERFLOW + TIGHT * np.abs(values) + _ROUNDINGS * self._noise[rows]
        if len(left := np.flatnonzero((widths > allowed) & (widths < np.inf))):
            # A minimum of zero has no size of its own, but its point is found to all its digits.
            own, points = rows[left], best.points[rows[left]]
            moved = (points * (1 + side * _PLACED) for side in (-1, 1))
            nearby = np.fmax(*map(self.objective.take(own).value, moved))
            allowed[left] += np.nan_to_num(nearby - values[left], posinf=0.0).clip(0)
            is_zero = (lower[left] <= 0) & (values[left] == 0)
            if len(left := left[is_zero | (values[left] <= lower[left])]):
                # The value is zero or at its floor, and what is left is the rounding of rounding.
                first = self.objective.take(rows[left]).value(self.start[rows[left]])
                drop = np.nan_to_num(first - values[left], posinf=0.0).clip(0)
                allowed[left] += _NEGLIGIBLE * drop
        self.is_open[rows] = ~(widths <= allowed)
        return self.is_open[rows]

    @cached_property
    def _auxiliary(self) -> Array:
        width = self.sets.constraints(1).program.dimension
        return np.zeros((self.objective.count, width - self.sets.dimension))

    @cached_property
    def _floor(self) -> Array:
        """What the atoms' own ranges prove, which is all there is where no minimum is attained."""
        objective, space = self.objective, self.sets.whole_space
        floors = [Constants(part.block, space).table("floor") for part in objective.parts]
        if not objective.pooled and len(floors) == 1:
            return floors[0]
        terms = np.concatenate(floors)[:, None] if objective.pooled else np.array(floors)
        return terms.sum(axis=0) - len(terms) * EPSILON * np.abs(terms).sum(axis=0)
