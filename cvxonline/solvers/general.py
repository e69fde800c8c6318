"""Minimising any objective under any constraints, in a frame that gives it unit size."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxonline.core.errors import SolverError
from cvxonline.core.primitives import Array
from cvxonline.core.rounding import finite_part
from cvxonline.losses.framing import without_constant
from cvxonline.solvers.calls import Status
from cvxonline.solvers.cholesky import LARGEST_NEWTON as LARGEST_NEWTON
from cvxonline.solvers.condensing import condensed, with_slopes
from cvxonline.solvers.conic import Conic, Piece
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.interior import Aim, interior_point
from cvxonline.solvers.multipliers import FROM_COLD, is_constraint, refine
from cvxonline.solvers.objective import Objective, Part
from cvxonline.solvers.scaling import Scales


class Answer(NamedTuple):
    """Points with their auxiliary variables, and the slopes that vouch for them.

    The last part of `whole` holds the constraints.
    """

    whole: Objective
    points: Array

    @property
    def objective(self) -> Objective:
        """The losses."""
        return replace(self.whole, parts=list(self.whole.parts)[:-1])

    @property
    def constraints(self) -> Objective:
        """The constraints."""
        return replace(self.whole, parts=list(self.whole.parts)[-1:])

    def take(self, rows: Array) -> Answer:
        """Some of the problems."""
        return Answer(self.whole.take(rows), self.points[rows])


class Posed:
    """An objective whose last part holds the constraints, in a frame. Answers are in the frame."""

    def __init__(self, whole: Objective, frame: Frame) -> None:
        self.whole, self.frame, self._condensed = whole, frame, condensed(whole)
        local = frame.objective(self._condensed)
        parts = [replace(part, block=without_constant(part.block)) for part in local.parts]
        self.local = replace(local, parts=parts)

    def restored(self, answer: Answer, rows: Array | None = None) -> Answer:
        """An answer to all the problems, or to those `rows`, in the original coordinates."""
        rows = np.arange(self.whole.count) if rows is None else rows
        whole = self._condensed.take(rows)
        pairs = zip(answer.whole.parts, whole.parts, strict=True)
        parts = [solved.on(own.block) for solved, own in pairs]
        points = finite_part(answer.points)
        solved = with_slopes(self.whole, replace(whole, parts=parts))
        return Answer(solved, self.frame.take(rows).points(points))

    def by_interior_point(self, aim: Aim = Aim.POINT) -> tuple[Answer, Array] | None:
        """The answer, and each of its problems' `Finish`. None if they are too large."""
        found = interior_point(self.local, aim)
        return found and (Answer(*found[:2]), found[2])

    def by_multipliers(self) -> Answer:
        """The answer from the frame's centres."""
        return Answer(*refine(self.local, self.frame.origin, FROM_COLD, leash=10.0))

    def by_conic(self, solver: str, is_named: bool, is_boxed: bool = False) -> Answer | Status:
        """A solver's answer, or else its status. A solver that the user named must apply.

        If `is_boxed`, no coordinate may exceed 1.
        """
        local = self.local
        losses = [part for part in local.parts if not is_constraint(part)]
        sizes = (local.gather(part, Scales(part.block).value) for part in losses)
        total = sum(sizes, np.zeros(local.count))
        units = [
            np.broadcast_to(np.where(total > 0, total, 1.0), p.block.count) for p in local.parts
        ]
        pieces = [
            Piece(part.block, self._mixing(part), 1.0 / unit if part in losses else None)
            for part, unit in zip(local.parts, units, strict=True)
        ]
        conic = Conic(pieces, local.dimension)
        status = conic.solve(solver, [cp.abs(conic.variable) <= 1] if is_boxed else [])
        if status == "unsuitable" and is_named:
            raise SolverError(
                f"The solver {solver} cannot handle this loss and these constraints. Name a conic "
                'solver such as "CLARABEL", or none.'
            )
        if status != "solved":
            return status
        points = conic.points()
        return Answer(replace(local, parts=conic.parts(points, units)), points)

    def _mixing(self, part: Part) -> sp.csr_array:
        if self.local.pooled:
            return sp.csr_array(np.ones((part.block.count, 1)))
        return sp.eye_array(part.block.count, format="csr")


def polished(answer: Answer) -> Answer:
    """An answer in a frame to the limit of rounding, where the method of multipliers gets there."""
    if answer.whole.dimension > LARGEST_NEWTON:
        return answer
    return Answer(*refine(*answer))
