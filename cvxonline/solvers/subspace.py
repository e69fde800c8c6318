"""Problems of few rows in many dimensions, restricted to the span that holds their answers.

On a ball, a loss of a few inner products plus a ridge has its minimiser in the span of those rows
and of the gradient at the centre. For any other loss this is a guess, which the bracket judges.
"""

import numpy as np

from cvxonline.core.primitives import Array
from cvxonline.losses.operators import Chain, Product, Scale, dense
from cvxonline.losses.program import Node, Program
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.objective import Objective


def has_few_rows(program: Program) -> bool:
    """Whether the loss is a ridge plus atoms of far fewer inner products than entries."""
    rows = sum(node.argument.size for node in _of_rows(program))
    others = (node for node in program.nodes if node not in _of_rows(program))
    is_ridge = all(
        node.rule.quadratic and node.is_entrywise and _is_scaled(node) for node in others
    )
    return is_ridge and 3 * (rows + 1) <= program.dimension


def span_of_rows(objective: Objective, centers: Array) -> Frame:
    """An orthonormal basis of each problem's rows and of its gradient at its centre."""
    (part,) = objective.parts
    sweep = part.sweep(centers)
    rows = [part.block.by_round(dense(sweep.jacobians[n]), 2) for n in _of_rows(part.block.program)]
    rows.append(np.nan_to_num(objective.gradient(centers))[:, None])
    return Frame(centers, np.linalg.qr(np.concatenate(rows, axis=1).mT)[0])


def _of_rows(program: Program) -> list[Node]:
    """The nodes whose argument is a dense matrix times the decision."""

    def is_product(source: Node | None, chain: Chain) -> bool:
        return (
            source is None and bool(chain) and type(chain[0]) is Product and chain[0].columns == 1
        )

    return [n for n in program.nodes if all(is_product(*term) for term in n.argument.terms)]


def _is_scaled(node: Node) -> bool:
    (source, chain), *others = node.argument.terms
    return source is None and not others and all(isinstance(link, Scale) for link in chain)
