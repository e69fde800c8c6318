"""Minimising any objective under any constraints: a conic solve, then a polish."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxonline.core.errors import SolverError
from cvxonline.core.primitives import Array, norm
from cvxonline.losses.block import Block
from cvxonline.solvers.conic import Conic, Piece
from cvxonline.solvers.multipliers import POLISH, refine
from cvxonline.solvers.objective import Objective, Part
from cvxonline.solvers.quadratic import Cut
from cvxonline.solvers.scaling import Frame, Scales

if TYPE_CHECKING:
    from cvxonline.sets.domain import Domain

# Polishing and Newton's method factor a dense matrix of this order at most.
LARGEST_NEWTON = 1000


class Answer(NamedTuple):
    """Points with their auxiliary variables, and the slopes that vouch for them."""

    points: Array
    objective: Objective
    constraints: Part

    def cut(self, dimension: int) -> Cut:
        """The constraints, combined by their multipliers, on the first `dimension` entries.

        At an exact answer the auxiliary variables drop out; if they do not, there is no cut.
        """
        combined = replace(self.objective, parts=[self.constraints]).minorant(self.points)
        level = np.vecdot(combined.gradient, self.points) - combined.value
        own, rest = combined.gradient[:, :dimension], norm(combined.gradient[:, dimension:])
        is_valid = np.isfinite(level)
        if rest.any():
            is_valid &= rest <= 1e-9 * (norm(own) + self.objective.minorant(self.points).steepness)
            level = level + 10 * rest * norm(self.points)
        normal = np.where(is_valid[:, None], own, 0.0)
        return Cut(normal, np.where(is_valid, level, 0.0), np.abs(normal))

    def polished(self, frame: Frame, space: Domain, passes: tuple[float, ...] = POLISH) -> Answer:
        """The same to the limit of rounding, where the method of multipliers gets there."""
        if space.dimension > LARGEST_NEWTON:
            return self
        return Answer.of(*refine(self.whole, self.points, frame, space, passes))

    def take(self, rows: Array) -> Answer:
        """Some of the problems."""
        return Answer.of(self.whole.take(rows), self.points[rows])

    @property
    def whole(self) -> Objective:
        """The objective with the constraints as its last part."""
        return replace(self.objective, parts=[*self.objective.parts, self.constraints])

    @staticmethod
    def of(whole: Objective, points: Array) -> Answer:
        """Undo `whole`."""
        *parts, constraints = whole.parts
        return Answer(points, replace(whole, parts=parts), constraints)


class Model:
    """An objective and a block of constraints as one conic problem.

    Attributes:
        units: How much loss one unit of the conic objective is, for each problem.
    """

    def __init__(self, objective: Objective, constraints: Block, frame: Frame) -> None:
        self.objective, parts = objective, list(objective.parts)
        units = sum(objective.gather(part, Scales(part.block, frame).value) for part in parts)
        self.units = np.where(np.greater(units, 0), units, 1.0)
        blocks = [part.block for part in parts] + [constraints]
        self._units = [np.broadcast_to(self.units, block.count) for block in blocks]
        pieces = [
            Piece(block, self._mixing(block), None if block is constraints else 1.0 / unit)
            for block, unit in zip(blocks, self._units, strict=True)
        ]
        self.conic = Conic(pieces, frame)

    def solve(self, solver: str, is_named: bool = False) -> Answer | str:
        """The solver's answer, or else its status. A solver that the user named must apply."""
        status = self.conic.solve(solver)
        if status == "unsuitable" and is_named:
            raise SolverError(
                f"The solver {solver} cannot handle this loss and these constraints. Name a conic "
                'solver such as "CLARABEL", or none.'
            )
        if status != "solved":
            return status
        points = self.conic.points()
        *parts, constraints = self.conic.parts(points, self._units)
        return Answer(points, replace(self.objective, parts=parts), constraints)

    def _mixing(self, block: Block) -> sp.csr_array:
        if self.objective.pooled:
            return sp.csr_array(np.ones((block.count, 1)))
        return sp.eye_array(block.count, format="csr")
