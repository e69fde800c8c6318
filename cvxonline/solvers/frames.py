"""Coordinates in which a problem has unit size. Solvers are accurate only there."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cvxonline.core.primitives import Array, matvec
from cvxonline.losses.block import Block
from cvxonline.losses.framing import framed
from cvxonline.solvers.objective import Objective


class Frame(NamedTuple):
    """Each problem's points as center + basis @ y.

    A basis is a matrix, or a vector of scales. There is one for each problem, or one for all.
    """

    centers: Array
    basis: Array

    def take(self, rows: Array) -> Frame:
        """Some of the problems."""
        return Frame(self.centers[rows], self.basis[rows] if len(self.basis) > 1 else self.basis)

    def points(self, local: Array) -> Array:
        """The points that have these coordinates."""
        moves = local * self.basis if self.basis.ndim == 2 else matvec(self.basis, local)
        return self.centers + moves

    def turned(self, matrices: Array) -> Frame:
        """The frame whose basis has these coordinates in this one."""
        is_diagonal = self.basis.ndim == 2
        basis = self.basis[..., None] * matrices if is_diagonal else self.basis @ matrices
        return self._replace(basis=basis)

    def block(self, block: Block) -> Block:
        """A block as a function of the coordinates."""
        return framed(block, *self)

    def objective(self, objective: Objective) -> Objective:
        """An objective as a function of the coordinates."""
        parts = [part.on(self.block(part.block)) for part in objective.parts]
        return replace(objective, parts=parts, dimension=self.basis.shape[-1])

    @property
    def origin(self) -> Array:
        """The coordinates of the centres."""
        return np.zeros((len(self.centers), self.basis.shape[-1]))
