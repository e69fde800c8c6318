"""Constraints that *turn*: data has a part in their matrix, and not only in their offset."""

import numpy as np

from cvxonline.losses.block import Block
from cvxonline.losses.cones import NonPositive, Zero
from cvxonline.losses.program import Node
from cvxonline.sets.batches import no_rows
from cvxonline.solvers.linear import Rows


def turning_nodes(block: Block) -> list[Node]:
    """The nodes that turn, and those that take them."""
    found: list[Node] = []
    for node in block.program.nodes:
        if node.turns or any(source in found for source in node.argument.sources):
            found.append(node)
    return found


def is_flat(node: Node) -> bool:
    """Whether it is a linear constraint."""
    return not node.is_nested and node.rule in (NonPositive, Zero)


def turning_rows(block: Block) -> Rows:
    """The linear rows that turn, without bounds: a matrix for each round, and their ends."""
    if not (nodes := list(filter(is_flat, turning_nodes(block)))):
        return no_rows(block.count, block.program.dimension)
    levels = np.hstack([-block.offset(node.argument) for node in nodes])
    is_equality = np.array([n.rule is Zero for n in nodes for _ in range(n.size)], dtype=bool)
    lower = np.where(is_equality, levels, -np.inf)
    return Rows(block.matrices(nodes), lower, levels).of_unit_length()
