"""Problems of few rows in many dimensions, restricted to the span that holds their answers.

On a ball, a loss of a few inner products plus a ridge has its minimiser in the span of those rows
and of the gradient at the centre. For any other loss this is a guess, which the bracket judges.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxonline.core.primitives import Array, matvec, vecmat
from cvxonline.losses.operators import Product, Scale
from cvxonline.losses.program import Node, Program
from cvxonline.losses.sweep import Sweep
from cvxonline.solvers.objective import Objective


def has_few_rows(program: Program) -> bool:
    """Whether the loss is a ridge plus atoms of far fewer inner products than entries."""
    rows = sum(node.argument.size for node in _of_rows(program))
    others = (node for node in program.nodes if node not in _of_rows(program))
    is_ridge = all(
        node.rule.quadratic and node.is_entrywise and _is_scaled(node) for node in others
    )
    return is_ridge and 3 * (rows + 1) <= program.dimension


@dataclass(frozen=True)
class Subspace:
    """An objective of one part at center + basis @ y, with a basis for each problem."""

    objective: Objective
    center: Array
    bases: Array

    @staticmethod
    def of(objective: Objective, center: Array) -> Subspace:
        """The span of each problem's rows and of its gradient at `center`."""
        (part,) = objective.parts
        sweep = part.sweep(center[None])
        rows = [part.block.by_round(sweep.jacobians[n], 2) for n in _of_rows(part.block.program)]
        rows.append(np.nan_to_num(objective.gradient(center[None]))[:, None])
        return Subspace(objective, center, np.linalg.qr(np.concatenate(rows, axis=1).mT)[0])

    @property
    def parts(self) -> Any:
        """The objective's parts."""
        return self.objective.parts

    def lifted(self, coordinates: Array) -> Array:
        """The points that coordinates stand for."""
        return self.center + matvec(self.bases, coordinates)

    def take(self, rows: Array) -> Subspace:
        """Some of the problems, by increasing position."""
        if len(rows) == len(self.bases):
            return self
        return Subspace(self.objective.take(rows), self.center, self.bases[rows])

    def value(self, coordinates: Array) -> Array:
        """Each problem's value."""
        return self.objective.value(self.lifted(coordinates))

    def derivatives(self, coordinates: Array) -> tuple[Array, Array]:
        """Each problem's gradient and Hessian by the coordinates."""
        (part,) = self.parts
        sweep = Sweep(part.block.program, part.block.values, self.lifted(coordinates), self.bases)
        gradients = vecmat(part.block.by_round(sweep.gradient(), 1), self.bases)
        hessians = np.zeros((*gradients.shape, gradients.shape[1]))
        for jacobian, bent in sweep.hessian_factors():
            hessians += jacobian.mT @ bent
        return gradients, hessians


def _of_rows(program: Program) -> list[Node]:
    """The nodes whose argument is a dense matrix times the decision."""

    def is_product(source: Node | None, chain: tuple[Any, ...]) -> bool:
        return (
            source is None and bool(chain) and type(chain[0]) is Product and chain[0].columns == 1
        )

    return [n for n in program.nodes if all(is_product(*term) for term in n.argument.terms)]


def _is_scaled(node: Node) -> bool:
    (source, chain), *others = node.argument.terms
    return source is None and not others and all(isinstance(link, Scale) for link in chain)
