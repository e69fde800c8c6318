"""Nearest points under a block of constraints over the decision and its auxiliary variables."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from cvxonline.core.errors import SolverError
from cvxonline.core.primitives import Array, norm
from cvxonline.core.tolerances import MEMBERSHIP
from cvxonline.losses.block import Block
from cvxonline.losses.simple import absolute_block, quadratic_block
from cvxonline.sets.description import Description
from cvxonline.sets.epigraph import epigraph_of
from cvxonline.sets.membership import Framed
from cvxonline.solvers.conic import DEFAULT_SOLVERS
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.general import Answer, Posed, polished
from cvxonline.solvers.interior import Finish
from cvxonline.solvers.kinked_parts import suits
from cvxonline.solvers.objective import Objective, Part
from cvxonline.solvers.tangents import Tangents

NO_MEMBER = (
    "No solver found a point that clearly satisfies the constraints: the feasible set may be empty "
    "or nearly so. Loosen the constraints that only just meet."
)
# A solver's point counts as it is if errors of this share of each entry's unit explain its excess.
EXACT = 1e-13
# A solver comes within this share of each entry's size of a point that is a member.
_NEAR_MISS = 1e-4
# An answer is a minimiser if its slope is this small beside the terms that it is the sum of.
_STATIONARY = 1e-5
# A solver sees an entry whose weight is at least this share of the largest.
_SEEN = 1e-6
# A frame serves for targets within this many of its units.
_NEAR = 30.0
_AT_ONCE = 50
# From this many targets on, interior-point steps on all of them beat DAQP on each.
_MANY = 100


class Lifted(Framed):
    """The constraints of one round. Points are in the frame's coordinates, unless said otherwise.

    Args:
        block: The constraints.
        frame: One centre and its scales.
        solver: The solver that the user named, if any.
        description: The constraints' normal form for DAQP.
    """

    def __init__(
        self, block: Block, frame: Frame, solver: str | None, description: Description
    ) -> None:
        super().__init__(block, frame)
        self.solver, self.solvers = solver, (solver,) if solver else DEFAULT_SOLVERS
        self._description, self._offsets = description, description.offsets(block)[0]
        self._tangents: dict[bytes, Tangents | None] = {}

    def tangents(self, stretch: Array) -> Tangents | None:
        """A cold projection in the first coordinates, divided by `stretch`, if DAQP can do it."""
        if self.solver:
            return None
        if (key := stretch.tobytes()) not in self._tangents:
            units = self.scales * np.append(stretch, np.ones(self.dimension - len(stretch)))
            origin = np.append(self.center, self._offsets[self.dimension :])
            graph = epigraph_of(self._description, units, origin)
            made = graph.series(origin[None], len(stretch), np.ones(1)) if graph else ()
            self._tangents[key] = next((series.at(0) for _, series in made), None)
        return (found := self._tangents[key]) and found.fresh()

    def can_complete(self, decisions: Array) -> Array:
        """Whether a solver finds auxiliary variables that make each of these a member."""
        width, sizes = decisions.shape[1], 1 + np.abs(decisions)
        is_member = np.zeros(len(decisions), dtype=bool)
        # Just inside an edge there is room for them. A solver may stall, so it gets two starts.
        for share in (1 - MEMBERSHIP, 1.0):
            if len(rows := np.flatnonzero(~is_member)):
                targets = share * decisions[rows]
                found = self.nearby(targets, is_rough=False)
                is_near = (np.abs(found[:, :width] - targets) <= MEMBERSHIP * sizes[rows]).all(1)
                completed = np.column_stack([decisions[rows], found[:, width:] / share])
                is_member[rows] = is_near | self.meets(completed, MEMBERSHIP)
        if len(rows) > 1:
            # Points that are solved for together stall together.
            for k in rows[(np.abs(found[:, :width] - targets) <= _NEAR_MISS * sizes[rows]).all(1)]:
                is_member[k] = is_member[k] or self.can_complete(decisions[[k]])[0]
        return is_member

    def nearest(self, targets: Array, weights: Array) -> Array:
        """The members nearest targets, in a diagonal metric whose entries may differ hugely.

        A solver sees only the heaviest entries. So those are settled first, and then the others.
        Targets may leave out the auxiliary variables.
        """
        width, is_free = len(weights), np.ones(self.dimension, dtype=bool)
        found = self.nearest_in_norm(targets, weights / weights.max())
        while (is_left := is_free[:width] & (weights < _SEEN * weights.max())).any():
            is_free[:width], weights = is_left, weights * is_left
            distance = _Distance(targets, weights / weights.max())
            found = self._least(distance, found, is_free, self.solvers[:1])
        return found

    def nearest_in_norm(self, targets: Array, metric: Array, is_rough: bool = False) -> Array:
        """The same in a metric whose largest entry is near 1. It is a matrix, or its diagonal."""
        return self._from_scratch(_Distance(targets, metric, is_rough))

    def nearby(self, targets: Array, is_rough: bool) -> Array:
        """The members nearest in the 1-norm, which solvers find to all of their digits."""
        return self._from_scratch(_Distance(targets, None, is_rough))

    def guess(self, targets: Array) -> Array:
        """A solver's nearest points, members or not; the centre where it has none."""
        is_batched = len(targets) >= _MANY and not self.solver and suits(self.block.program)
        found = (
            self._at_once(targets) if is_batched else self._by_tangents(_Distance(targets, None))
        )
        left = np.flatnonzero(np.isnan(found[:, 0]))
        found[left] = 0.0
        for rows in (left[some] for some in batches(len(left))):
            distance = _Distance(targets[rows], np.ones(targets.shape[1]), is_rough=True)
            frame = Frame(found[rows], np.ones((1, self.dimension)))
            answers = (a for solver in self.solvers for a in self._answers(distance, frame, solver))
            found[rows] = next((answer.points for answer in answers), 0.0)
        return found

    def posed(self, block: Block, frame: Frame) -> Posed:
        """Each round of a block of losses, under these constraints."""
        constraints = self.block.take(np.zeros(block.count, dtype=np.intp))
        whole = Objective([Part(block), Part(constraints)], block.count, self.dimension)
        return Posed(whole, frame)

    def _from_scratch(self, distance: _Distance) -> Array:
        found = self._by_tangents(distance)
        if not np.isnan(found).all():
            found, is_member = self.drawn_in(found)
            found[~is_member] = np.nan
        if len(rows := np.flatnonzero(np.isnan(found[:, 0]))):
            is_free = np.ones(self.dimension, dtype=bool)
            found[rows] = self._least(distance.take(rows), found[rows], is_free, self.solvers)
        if np.isnan(found).any():
            raise SolverError(NO_MEMBER)
        return found

    def _at_once(self, targets: Array) -> Array:
        """The nearest points by interior-point steps, or NaN."""
        found = np.full((len(targets), self.dimension), np.nan)
        frame = Frame(np.zeros(found.shape), np.ones((1, self.dimension)))
        distance = _Distance(targets, np.ones(targets.shape[1]))
        if solved := self.posed(distance.block(), frame).by_interior_point():
            answer, finishes = solved
            found[finishes > Finish.LOST] = answer.points[finishes > Finish.LOST]
        return found

    def _by_tangents(self, distance: _Distance) -> Array:
        """The nearest points, or NaN. DAQP finds every digit, so it needs no 1-norm."""
        targets, metric, _ = distance
        found, stretch = np.full((len(targets), self.dimension), np.nan), np.ones(targets.shape[1])
        weights = stretch if metric is None else metric if metric.ndim == 1 else metric.diagonal()
        if weights.min() < _SEEN * weights.max():
            return found
        if metric is not None and metric.ndim == 1:
            stretch, metric = evening(metric), None
        if tangents := self.tangents(stretch):
            for own, target in zip(found, targets / stretch, strict=True):
                if (z := tangents(target, metric)) is not None:
                    own[:] = z[: self.dimension]
            found[:, : len(stretch)] *= stretch
        return found

    def _least(
        self, distance: _Distance, known: Array, is_free: Array, solvers: tuple[str, ...]
    ) -> Array:
        """Members at less distance than those known, which are NaN if there are none."""
        found, width = known.copy(), distance.targets.shape[1]
        least = np.nan_to_num(distance.of(found), nan=np.inf)
        centers = np.where(is_free, 0.0, known)
        far = np.abs(distance.targets * is_free[:width]).max(axis=1, keepdims=True)
        # The answer may be near the centre, or as far out as the target.
        zooms = [far**0] + [np.maximum(far, 1.0)] * bool((far > _NEAR).any())
        is_open = least > 0
        with np.errstate(all="ignore"):
            for solver, zoom in product(solvers, zooms):
                left = np.flatnonzero(is_open)
                for rows in (left[some] for some in batches(len(left))):
                    frame = Frame(centers[rows], zoom[rows] * is_free)
                    for answer in self._answers(distance.take(rows), frame, solver):
                        points, is_member = self.drawn_in(answer.points)
                        values = distance.take(rows).of(points)
                        is_better = is_member & is_open[rows] & (values < least[rows])
                        found[rows[is_better]] = points[is_better]
                        least[rows[is_better]] = values[is_better]
                        is_open[rows] &= ~(is_member & is_stationary(answer, is_free))
                        if not is_open[rows].any():
                            break
        return found

    def _answers(self, distance: _Distance, frame: Frame, solver: str) -> Iterator[Answer]:
        """A solver's answer if it has one, and its polished form, which is first unless rough."""
        posed = self.posed(distance.block(), frame)
        if not isinstance(found := posed.by_conic(solver, bool(self.solver)), Answer):
            return
        rough = posed.restored(found)
        if distance.is_rough:
            yield rough
        # Polishing needs an answer of unit size, wherever in the frame it has turned out to lie.
        far = np.abs(found.points).max(axis=1, keepdims=True)
        zoom = np.where(far > _NEAR, far, 1.0)
        own = frame._replace(basis=zoom * frame.basis)
        near = self.posed(distance.near(rough.points).block(), own)
        *losses, limits = near.local.parts
        if distance.metric is not None:
            limits = list(found.whole.parts)[-1].on(limits.block)
        start = Answer(replace(near.local, parts=[*losses, limits]), found.points / zoom)
        yield near.restored(polished(start))
        if not distance.is_rough:
            yield rough


class _Distance(NamedTuple):
    """To each target: squared in a metric or its diagonal, or else in the 1-norm."""

    targets: Array
    metric: Array | None
    is_rough: bool = False

    def take(self, rows: Array) -> _Distance:
        return self._replace(targets=self.targets[rows])

    def of(self, points: Array) -> Array:
        moves = points[:, : self.targets.shape[1]] - self.targets
        if self.metric is None:
            return np.abs(moves).sum(axis=1)
        return np.vecdot(
            moves, moves * self.metric if self.metric.ndim == 1 else moves @ self.metric
        )

    def block(self) -> Block:
        if self.metric is None:
            return absolute_block(self.targets)
        if self.metric.ndim == 1:
            return quadratic_block(-self.targets * self.metric, ridge=self.metric / 2)
        return quadratic_block(-self.targets @ self.metric, self.metric / 2)

    def near(self, points: Array) -> _Distance:
        """One that polishing can settle from these points, and in which it sees every entry."""
        points = points[:, : self.targets.shape[1]]
        if self.metric is None:
            # At a target next to an edge, the 1-norm's slopes would take endless passes to settle.
            reach = _NEAR_MISS * (1 + np.abs(points))
            targets = np.clip(self.targets, points - reach, points + reach)
            return _Distance(targets, np.ones(points.shape[1]))
        if self.metric.ndim > 1:
            return self
        metric = np.maximum(self.metric, _SEEN)
        return _Distance(
            self.targets + (1 - self.metric / metric) * (points - self.targets), metric
        )


def evening(weights: Array) -> Array:
    """The lengths near 1 that are all equal in a diagonal metric."""
    return np.sqrt(np.sqrt(weights.max() * weights.min()) / weights)


def batches(count: int) -> list[Array]:
    """Positions, in groups that one conic problem holds."""
    return [np.arange(start, min(start + _AT_ONCE, count)) for start in range(0, count, _AT_ONCE)]


def is_stationary(answer: Answer, is_free: Array, share: float = _STATIONARY) -> Array:
    """Whether the slopes of the free entries balance, and the constraints that pull are met."""
    loss, limits = (each.minorant(answer.points) for each in (answer.objective, answer.constraints))
    size = 1 + norm(loss.gradient * is_free) + norm(limits.gradient * is_free)
    is_touching = np.abs(limits.value) <= share * size * (1 + norm(answer.points))
    return is_touching & (norm((loss.gradient + limits.gradient) * is_free) <= share * size)
