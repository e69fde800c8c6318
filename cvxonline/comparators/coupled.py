"""The best sequence of decisions when moving costs something, or is rationed."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxonline.comparators.brackets import ROUNDING, bracket
from cvxonline.comparators.dynamic import BOUND_IT
from cvxonline.comparators.rays import ATTAINED
from cvxonline.comparators.search import Search
from cvxonline.core.errors import SolverError, UnboundedError
from cvxonline.core.primitives import Array, norm
from cvxonline.losses.block import Block
from cvxonline.losses.simple import length_block, quadratic_block
from cvxonline.losses.stream import Losses
from cvxonline.solvers.conic import DEFAULT_SOLVERS, Conic, Piece, local_frame
from cvxonline.solvers.general import Answer
from cvxonline.solvers.objective import Objective, Part
from cvxonline.solvers.scaling import Frame, Scales, natural_length

_TIGHT = 1e-8


class CoupledComparator:
    """One sparse conic problem over all rounds, solved on first use. Points are flat.

    Only the sums of `lower` and `upper` are bounds: they bracket the least total cost.

    Args:
        losses: The rounds; there are at least two.
        sets: The feasible set, or `MovingSets`.
        solver: The solver that the user named, if any.
        costs: The cost of the move into each round, of which the first is not charged.
        budget: In place of `costs`, the longest path allowed. The set must be fixed.
    """

    def __init__(
        self,
        losses: Losses,
        sets: Any,
        solver: str | None,
        costs: Losses | None,
        budget: float | None = None,
    ) -> None:
        self.losses, self.sets, self.solver, self.costs, self.budget = (
            losses,
            sets,
            solver,
            costs,
            budget,
        )

    points = property(lambda self: self._found[0], doc="The best sequence found.")
    values = property(
        lambda self: self._found[1], doc="Its cost in each round, the move's included."
    )
    lower = property(lambda self: self._found[2], doc="Shares of a proved lower bound.")
    rounding = property(lambda self: self._found[3], doc="The allowance for rounding.")
    upper = property(
        lambda self: self.values + self.rounding, doc="Shares of a proved upper bound."
    )

    def solve(self, apply: Any = map) -> None:
        """Work out the optimum, once. It is one problem, so `apply` has nothing to share out."""
        _ = self._found

    @cached_property
    def _found(self) -> tuple[Array, ...]:
        best: Any = None
        with np.errstate(all="ignore"):
            conic, unit = self._model()
            for solver in [self.solver] if self.solver else DEFAULT_SOLVERS[::2]:
                status = conic.solve(solver)
                if status == "unbounded":
                    raise UnboundedError(
                        f"The total cost of a sequence is unbounded below. {BOUND_IT}"
                    )
                if status == "solved":
                    found = self._judged(conic, unit)
                    best = found if best is None else _better(best, found)
                    if _is_tight(best[1], best[2], best[3]):
                        break
        if best is None or np.isinf(best[1]).any():
            raise SolverError(
                "No solver found the best sequence of decisions. Name another with solver=."
            )
        return best

    @cached_property
    def _move_blocks(self) -> list[tuple[Array, Block]]:
        """The rounds that are moved into, and the cost of those moves."""
        count = len(self.losses)
        if self.costs is None:
            return [(np.arange(1, count), length_block(self.sets.dimension, count - 1))]
        return [(rounds + 1, block) for rounds, block in self.costs.between(1, count).blocks()]

    def _model(self) -> tuple[Conic, float]:
        count, sets = len(self.losses), self.sets
        constraints, identity = sets.constraints(count), sp.eye_array(count, format="csr")
        pieces = [Piece(block, identity[rounds]) for rounds, block in self.losses.blocks()]
        length = natural_length([pieces[0].block]) if np.isinf(sets.diameter) else sets.size
        centers = np.zeros((count, constraints.program.dimension))
        centers[:, : sets.dimension] = sets.center
        frame = Frame(centers, np.broadcast_to(length, count).copy())
        unit = (
            sum(Scales(piece.block, local_frame(piece, frame)).value.sum() for piece in pieces)
            / count
            or 1.0
        )
        pieces = [piece._replace(weights=np.full(piece.block.count, 1 / unit)) for piece in pieces]
        pieces.append(Piece(constraints, identity))
        weight = 1 / (unit if self.budget is None else frame.radii[0])
        for rounds, block in self._move_blocks:
            pieces.append(
                Piece(block, identity[rounds] - identity[rounds - 1], np.full(len(rounds), weight))
            )
        return Conic(pieces, frame, None if self.budget is None else self.budget * weight), unit

    def _judged(self, conic: Conic, unit: float) -> tuple[Array, ...]:
        """A feasible sequence with its costs, and a lower bound from the prices of its moves."""
        lifted, count, dimension = conic.points(), len(self.losses), self.sets.dimension
        points, price, units = self.sets.repair(lifted), 1.0, [unit] * len(conic.pieces)
        if self.budget is not None:
            middle, length = points.mean(axis=0), norm(np.diff(points, axis=0)).sum()
            points = middle + (points - middle) * min(1.0, self.budget / max(length, 1e-300))
            price = (
                max(float(conic.constraints[-1].dual_value), 1e-300) * unit / conic.frame.radii[0]
            )
            units[-1] = unit / price
        parts = conic.parts(
            lifted, [np.full(p.block.count, u) for p, u in zip(conic.pieces, units, strict=True)]
        )
        own, (constraints, *moving) = (
            parts[: len(self.losses.chunks)],
            parts[len(self.losses.chunks) :],
        )
        losses = self.losses.values(points)
        values, lower, tilt = losses.copy(), np.zeros(count), np.zeros_like(points)
        for (rounds, block), part in zip(self._move_blocks, moving, strict=True):
            # Each move's cost is above an affine function, which parts the rounds again.
            moves = points[rounds] - points[rounds - 1]
            below = part.minorant(moves)
            values[rounds] += block.value(moves) * (self.budget is None)
            lower[rounds] = price * (below.value - np.vecdot(below.gradient, moves))
            tilt[rounds] += price * below.gradient
            tilt[rounds - 1] -= price * below.gradient
        lower[0] -= price * (self.budget or 0.0)
        rounding, least = ROUNDING * np.abs(values), np.empty(count)
        for chunk, part in zip(self.losses.chunks, own, strict=True):
            rounds = chunk.rounds
            objective = Objective(
                [part, Part(quadratic_block(tilt[rounds]))], len(rounds), dimension
            )
            answer = Answer(
                lifted[rounds],
                replace(objective, dimension=lifted.shape[1]),
                constraints.take(rounds),
            )
            below = objective.minorant(points[rounds])
            sets, here = self.sets.take(rounds), points[rounds]
            found = bracket(
                objective.value(here),
                below,
                Frame(here, conic.frame.radii[rounds]),
                sets,
                answer.cut(dimension),
                chunk["strong_convexity"],
            )
            least[rounds], rounding[rounds] = found.lower, rounding[rounds] + found.rounding
        if not _is_tight(values, lower + least, rounding):
            least = np.maximum(least, self._tilted_minima(tilt))
        return points, values, lower + least, rounding

    def _tilted_minima(self, tilt: Array) -> Array:
        least = np.empty(len(tilt))
        for chunk in self.losses.chunks:
            rounds = chunk.rounds
            parts = [Part(chunk.block()), Part(quadratic_block(tilt[rounds]))]
            objective = Objective(parts, len(rounds), self.sets.dimension)
            found = Search(
                objective, self.sets.take(rounds), chunk["strong_convexity"], self.solver
            )()
            least[rounds] = np.where(found.outcome == ATTAINED, found.lower, -np.inf)
        return least


def _is_tight(values: Array, lower: Array, rounding: Array) -> bool:
    return bool(values.sum() - lower.sum() <= _TIGHT * np.abs(values).sum() + 4 * rounding.sum())


def _better(first: tuple[Array, ...], second: tuple[Array, ...]) -> tuple[Array, ...]:
    cheaper = min(first, second, key=lambda found: found[1].sum())
    return *cheaper[:2], max(first[2], second[2], key=np.sum), cheaper[3]
