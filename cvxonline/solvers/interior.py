"""A primal-dual interior-point method for many small problems at once.

Kinks and constraints act as curvatures, as `kinks` explains, which leaves one linear system in
the decision for each step. The steps are Mehrotra's, with a predictor and a corrector.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

from cvxonline.core.primitives import Array, norm
from cvxonline.losses.atoms.norms import Norm2
from cvxonline.losses.program import Node
from cvxonline.solvers.bands import Bands, Shape
from cvxonline.solvers.cholesky import LARGEST_NEWTON
from cvxonline.solvers.grams import Grams, Rows, Sums
from cvxonline.solvers.hulls import Hull, equalities_of
from cvxonline.solvers.kinked_parts import KinkedPart, direct_rows, kinks_of, taken
from cvxonline.solvers.kinks import Goal, Kink
from cvxonline.solvers.multipliers import loss_scale
from cvxonline.solvers.objective import Objective, Part
from cvxonline.solvers.scaling import Scales
from cvxonline.solvers.slicing import in_slices


class Finish(IntEnum):
    """How far a problem got. Only a CLEAN answer needs no polish, and a LOST one is not central."""

    LOST, NEAR, CLEAN = range(3)


class Aim(IntEnum):
    """What needs all its digits. A STEADY point does not drift with rounding among minimisers."""

    VALUE, POINT, STEADY = range(3)


# The gap to aim for: the rounding of a loss of unit size. And the same while a pair is undecided.
_FINAL, _LEAST = 1e-16, 1e-22
# Where only the values count, this one will do.
_ROUGH = 1e-12
# This curvature keeps a point steady, and slows it along any direction that has less.
_DAMPING = 1e-8
# An answer needs no polish if in every pair one of the two has fallen below this.
_DECIDED = 1e-11
# A problem with the final gap is done once its point moves by less than this.
_LAST_MOVE = 1e-9
# The pull, beside the gap. A strong one holds back a path whose end is many units away.
_PULL = 1e-3
# The share of the way to a boundary that a step goes at first, and at last.
_TO_BOUNDARY, _LONGEST = 0.99, 0.999999
# A problem whose predictor is short after so many steps has left the path, and goes this share.
_LATE, _CAUTIOUS = 20, 0.9
# Finished problems are set aside once they are this share of the rest.
_WORTH_DROPPING = 0.2
# The share of its diagonal that makes a semidefinite matrix definite in spite of rounding.
_RIDGE = 1e-14
# Many pairs make the steps short, and may take three times as many.
_MOST_STEPS, _MOST_HALVINGS = 50, 30
# Equalities are solved beforehand if that leaves this share of the entries, and so many for each
# diagonal of a band.
_FREE, _FREE_IN_BAND = 0.9, 8
_S = TypeVar("_S", bound=Sums)


def interior_point(
    objective: Objective, aim: Aim = Aim.POINT
) -> tuple[Objective, Array, Array] | None:
    """The parts with their slopes, the points, and each one's `Finish`.

    The objective has unit size, and its parts include the constraints. It is None if the systems
    are too large to factor.
    """
    rows, order = [direct_rows(part.block) for part in objective.parts], objective.dimension
    rounds = (part.block.count if objective.pooled else 1 for part in objective.parts)
    shape = Shape.of(
        (
            (node, own.get(node), each)
            for part, own, each in zip(objective.parts, rows, rounds, strict=True)
            for node in part.block.program.nodes
        ),
        order,
    )
    if shape is None and order > LARGEST_NEWTON:
        return None
    free = order - sum(node.size for node in equalities_of(objective))
    most = min(_FREE * order, _FREE_IN_BAND * (shape.width + shape.rank) if shape else order)
    if free <= most and order <= LARGEST_NEWTON and (hull := Hull.of(objective)):
        local = hull.frame.objective(hull.left)
        rows = [direct_rows(part.block) for part in local.parts]
        solved, points, finishes = _solved(local, hull.left, rows, None, aim)
        return *hull.restored(solved, points), finishes
    return _solved(objective, objective, rows, shape, aim)


def _solved(
    objective: Objective,
    written: Objective,
    rows: list[dict[Node, Rows]],
    shape: Shape | None,
    aim: Aim,
) -> tuple[Objective, Array, Array]:
    """Units are those of the objective as `written`, where no row has cancelled to its rounding."""
    count, order, found = objective.count, objective.dimension, []
    floats = order * (order if shape is None else shape.width + shape.rank + 10)
    for some in in_slices(np.arange(count), floats):
        own = rows if len(some) == count else [taken(each, some) for each in rows]
        pairs = zip(written.take(some).parts, objective.parts, strict=True)
        scales = [Scales(part.block).on(twin.block) for part, twin in pairs]
        found.append(_followed(_Path(objective.take(some), scales, own, shape), aim))
    slopes, points, finishes = zip(*found, strict=True)
    parts = [
        replace(part, slopes={n: _in_range(part, n, own) for n in part.block.program.kinks})
        for part, *own in zip(objective.parts, *slopes, strict=True)
    ]
    return replace(objective, parts=parts), np.concatenate(points), np.concatenate(finishes)


def _followed(path: _Path, aim: Aim) -> tuple[list[dict[Node, Array]], Array, Array]:
    objective, count = path.objective, path.objective.count
    points, finishes = np.zeros((count, objective.dimension)), np.full(count, Finish.LOST)
    slopes = [piece.slopes() for piece in path.pieces]
    active, is_going = np.arange(count), np.ones(count, dtype=bool)
    lengths = np.full(count, np.inf)
    for step in range(max(_MOST_STEPS, min(int(path.pairs**0.5), 3 * _MOST_STEPS))):
        before, lengths = lengths, norm(path.step(step >= _LATE, _DAMPING * (aim is Aim.STEADY)))
        is_going &= np.isfinite(lengths)
        is_done = (path.gap < 10 * _FINAL) & (lengths < _LAST_MOVE)
        # Near the end any step may be lost to rounding, so the one before it is kept.
        if len(kept := np.flatnonzero(is_going & ((path.gap < _LAST_MOVE) | (step % 8 == 7)))):
            points[active[kept]] = path.points[kept]
            finishes[active[kept]] = np.where(path.gap[kept] < _LAST_MOVE, Finish.NEAR, Finish.LOST)
            own = slice(None) if objective.pooled else kept
            for whole, piece in zip(slopes, path.pieces, strict=True):
                for node, found in piece.slopes().items():
                    whole[node][own if objective.pooled else active[own]] = found[own]
        is_drifting = (path.gap < 10 * _FINAL) & (lengths > before / 2) & path.is_flat
        if (is_going & (is_done | is_drifting)).any():
            is_clean = (is_done | is_drifting) & path.is_decided()
            finishes[active[is_going & is_clean]] = Finish.CLEAN
            is_done = is_clean | (is_done & (path.gap < 10 * _LEAST))
        # Among many minimisers, only rounding moves the point on.
        is_least = (path.gap > 0) & (path.gap < 10 * _LEAST)
        is_least |= (step >= _LATE) & (lengths < _LAST_MOVE)
        is_done |= (is_least & (lengths > before / 2)) | ((aim is Aim.VALUE) & (path.gap < _ROUGH))
        if not (is_going := is_going & ~is_done).any():
            break
        if is_going.mean() < 1 - _WORTH_DROPPING:
            path.keep(going := np.flatnonzero(is_going))
            active, is_going, lengths = active[going], is_going[going], lengths[going]
    return slopes, points, finishes


class _Path:
    """The problems on their way. `gap` is the mean product, in shares of each problem's loss."""

    def __init__(
        self,
        objective: Objective,
        scales: list[Scales],
        rows: list[dict[Node, Rows]],
        shape: Shape | None,
    ) -> None:
        self.shape = shape
        self.objective, count, order = objective, objective.count, objective.dimension
        parts = list(objective.parts)
        entries = (
            n.argument.size * p.block.count for p in parts for n in kinks_of(p.block.program)
        )
        self.share = loss_scale(objective, scales) / max(sum(entries) / count, 1)
        self.pieces = [
            KinkedPart(*each, self.share) for each in zip(parts, rows, scales, strict=True)
        ]
        self.pairs = max(sum(kink.parts.size for kink in self.kinks()) / count, 1)
        # Here a point that drifts on once every pair is decided does so among minimisers.
        self.is_flat = all(
            (n.rule.kinked and n.rule is not Norm2) or n.rule.quadratic
            for part in parts
            for n in part.block.program.nodes
        )
        self.points, self.gap = np.zeros((count, order)), np.ones(count)
        if shape is None:
            # The curvature that no step changes, and room for each step's whole.
            self.steady, self.room = np.zeros((2, count, order, order))
            self._with_quadratics(Grams(self.steady)).matrices()

    def kinks(self) -> Iterator[Kink]:
        return (kink for piece in self.pieces for kink in piece.kinks.values())

    def keep(self, rows: Array) -> None:
        self.objective = self.objective.take(rows)
        pairs = zip(self.pieces, self.objective.parts, strict=True)
        self.pieces = [piece.take(rows, part) for piece, part in pairs]
        self.points, self.share = self.points[rows], self.share[rows]
        if self.shape is None:
            self.steady, self.room = self.steady[rows], self.room[: len(rows)]

    def is_decided(self) -> Array:
        smaller = [each for piece in self.pieces for each in piece.undecided()]
        return self._reduced(np.maximum, smaller) < _DECIDED

    def step(self, is_late: bool, damping: float) -> Array:
        """One predictor-corrector step, and the move of the points."""
        grams = self._sums()
        gradient = sum(self._gathered(p, p.linearise(self.points, grams)) for p in self.pieces)
        kinks = list(self.kinks())
        gap = self._mean([kink.products() for kink in kinks])
        # A pull that fades with the gap keeps the points near where minimisers run off to infinity.
        pull = np.maximum(_PULL * gap, _FINAL) * self.share
        gradient = gradient + pull * self.points
        factors = grams.factored(pull + damping * self.share, _RIDGE, self.pairs * self.share)

        def direction(goal: Goal | None) -> tuple[Array, Array]:
            pulls = (self._gathered(piece, piece.aim(goal)) for piece in self.pieces)
            move = factors.solve(-sum(pulls, gradient))
            for piece in self.pieces:
                piece.follow(move)
            falls = [kink.falls() for kink in kinks]
            return move, 1.0 / np.abs(self._reduced(np.minimum, falls)[:, None])

        share = np.minimum(direction(None)[1], 1.0)
        bends = [kink.bends() for kink in kinks]
        left = np.nan_to_num(1 - share + share**2 * self._mean(bends) / gap).clip(0.0, 1.0)
        target = np.maximum(left**3 * gap, _LEAST)
        # A short predictor foretells little, and at the end the steps only seek the path.
        foresight = share * (gap > 10 * _LEAST)
        move, longest = direction(Goal(target * self.share, foresight))
        bold = np.clip(1.0 - gap, _TO_BOUNDARY, _LONGEST)
        bold = np.where(is_late & (share < 0.5), _CAUTIOUS, bold)
        share = np.minimum(bold * longest, 1.0)
        if edged := [piece for piece in self.pieces if piece.part.block.program.has_domain]:
            for _ in range(_MOST_HALVINGS):
                ahead = self.points + 1.01 * share * move
                values = sum(self.objective.gather(p.part, p.level(ahead)) for p in edged)
                if not (is_outside := np.isinf(values) & np.isfinite(move[:, 0])).any():
                    break
                share[is_outside] /= 2
        for piece in self.pieces:
            piece.advance(share)
        self.points = self.points + share * move
        self.gap = self._mean([kink.products() for kink in kinks])[:, 0]
        return share * move

    def _sums(self) -> Sums:
        if self.shape is not None:
            return self._with_quadratics(Bands(self.objective.count, self.shape))
        self.room[...] = self.steady
        return Grams(self.room)

    def _with_quadratics(self, sums: _S) -> _S:
        for piece in self.pieces:
            piece.add_quadratics(sums)
        return sums

    def _gathered(self, piece: KinkedPart, vectors: Any) -> Any:
        return self.objective.gather(piece.part, vectors, 1) if np.ndim(vectors) else 0.0

    def _mean(self, products: list[Array]) -> Array:
        return self._reduced(np.add, products)[:, None] / (self.pairs * self.share)

    def _reduced(self, join: np.ufunc, arrays: list[Array]) -> Array:
        """All that these arrays of pairs hold for each problem, joined with 0."""
        found = np.zeros(self.objective.count)
        for array in (each for each in arrays if len(each)):
            rows = (join(*array) if len(array) > 1 else array[0]).reshape(len(found), -1)
            found = join(
                found, np.einsum("ij->i", rows) if join is np.add else join.reduce(rows, 1)
            )
        return found


def _in_range(part: Part, node: Node, slopes: list[dict[Node, Array]]) -> Array:
    return node.rule.nearest_slope(
        np.nan_to_num(np.concatenate([each[node] for each in slopes])), *part.block.settings(node)
    )
