"""Solving equalities beforehand. Dynamics and balances leave few variables, and no stiffness."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lu, solve_triangular

from cvxonline.core.primitives import Array, norm
from cvxonline.losses.cones import Zero
from cvxonline.losses.program import Node
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.objective import Objective, Part, Tangents

# Equalities stay as they are if solving them magnifies anything by more than this.
_MAGNIFIED = 1e3
# An entry under a kink is solved for as if its column were this share of what it is.
_RELUCTANCE = 1 / 16


def solutions(matrix: Array) -> tuple[Array, Array] | None:
    """(basis, lift) such that offset + matrix @ v == 0 for v = basis @ y + lift @ offset.

    The rows have unit size, and each entry of y is one of v. It is None if they are near dependent.
    """
    count, size = matrix.shape
    if count >= size:
        return None
    places, lower, upper = lu(matrix.T, p_indices=True, check_finite=False)
    if not np.abs(upper.diagonal()).min() > 1 / _MAGNIFIED:
        return None
    square = np.column_stack([lower, np.eye(size, size - count, -count)])
    turn = solve_triangular(square, np.eye(size), lower=True, check_finite=False).T[places]
    basis, lift = turn[:, count:], -solve_triangular(upper, turn[:, :count].T).T
    return (basis, lift) if max(np.abs(basis).max(), np.abs(lift).max()) < _MAGNIFIED else None


def equalities_of(objective: Objective) -> dict[Node, Part]:
    """Those whose matrices all the problems share."""
    parts = (part for part in objective.parts if part.block.count == objective.count)
    return {n: p for p in parts for n in p.block.program.kinks if n.rule is Zero and not n.turns}


class Hull(NamedTuple):
    """The points that satisfy an objective's shared equalities, and what is `left` of it."""

    whole: Objective
    left: Objective
    frame: Frame
    lift: Array

    @staticmethod
    def of(whole: Objective) -> Hull | None:
        """None if they cannot be solved accurately."""
        nodes = equalities_of(whole)
        matrix, is_kinked = _rows(whole, nodes), _rows(whole, _other_kinks(whole)).any(axis=0)
        # The entries under kinks are best left free, since their rows then stay sparse.
        units = np.where(is_kinked, _RELUCTANCE, 1.0)
        sizes = norm(matrix)
        if not (found := solutions(matrix * units / sizes[:, None])):
            return None
        basis, lift = units[:, None] * found[0], units[:, None] * found[1] / sizes
        basis = basis / np.abs(basis).max(axis=0)
        offsets = np.hstack([part.block.offset(node.argument) for node, part in nodes.items()])
        blocks = (part.block for part in whole.parts)
        parts = [Part(b.only(n for n in b.program.nodes if n not in nodes)) for b in blocks]
        left = replace(whole, parts=parts)
        return Hull(whole, left, Frame(offsets @ lift.T, basis[None]), lift)

    def restored(self, solved: Objective, local: Array) -> tuple[Objective, Array]:
        """From an answer in the frame: the whole with all its slopes, and the points."""
        points, nodes = self.frame.points(local), equalities_of(self.whole)
        parts = [
            own.on(part.block) for own, part in zip(solved.parts, self.left.parts, strict=True)
        ]
        sweeps = ((part, Tangents(part, part.own_points(points))) for part in parts)
        gradient = sum(self.left.gather(part, sweep.gradient(), 1) for part, sweep in sweeps)
        ends = np.cumsum([node.size for node in nodes])
        found = dict(zip(nodes, np.split(gradient @ self.lift, ends, axis=1), strict=False))
        found |= {node: slopes for part in parts for node, slopes in part.slopes.items()}
        parts = [
            replace(part, slopes={node: found[node] for node in part.block.program.kinks})
            for part in self.whole.parts
        ]
        return replace(self.whole, parts=parts), points


def _other_kinks(objective: Objective) -> dict[Node, Part]:
    kinks = ((node, part) for part in objective.parts for node in part.block.program.kinks)
    return {node: part for node, part in kinks if node.rule is not Zero and not node.is_nested}


def _rows(objective: Objective, nodes: dict[Node, Part]) -> Array:
    """The nodes' matrices in the first round, one below the other."""
    own = [part.block.take(np.zeros(1, np.intp)).matrices([n])[0] for n, part in nodes.items()]
    wide = (np.pad(each, [(0, 0), (0, objective.dimension - each.shape[1])]) for each in own)
    return np.vstack([np.zeros((0, objective.dimension)), *wide])
