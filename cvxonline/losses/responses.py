"""How a block responds to a move, in exact arithmetic: rounding cannot tell flat from sloping."""

from collections.abc import Callable, Mapping

import numpy as np
import scipy.sparse as sp

from cvxonline.core.exact import Rational
from cvxonline.core.primitives import Array
from cvxonline.losses.atoms.exponentials import LogSumExp
from cvxonline.losses.atoms.extremes import Max
from cvxonline.losses.block import Block
from cvxonline.losses.operators import Chain, block_diagonal
from cvxonline.losses.program import Node
from cvxonline.losses.rounding import Sizes

# Adding a number to every entry of a row adds it to the value.
SHIFTING = (LogSumExp, Max)


def response(
    block: Block, moves: Rational, through: Callable[[Node, Rational], Rational]
) -> Rational:
    """The change in each round's value, for each column of the rounds' stacked moves.

    `through` takes the change in a node's argument to the change in its output.
    """
    program, values = block.program, block.values | block.links

    def along(chain: Chain, change: Rational) -> Rational:
        for link in chain:
            change = change.mapped(link.explicit(values[link.coefficient], block.count))
        return change

    changes: dict[Node | None, Rational] = {None: moves}
    terms = [along(chain, moves) for chain in program.linear]
    for node in program.nodes:
        argument = [along(chain, changes[source]) for source, chain in node.argument.terms]
        changes[node] = through(node, Rational.sum(argument))
        if node in program.weights:
            weights = block.by_round(values[program.weights[node]], 1)
            terms.append(changes[node].mapped(block_diagonal(weights[:, None])))
    return Rational.sum(terms)


def felt_part(block: Block, node: Node, change: Rational) -> Rational:
    """The part of a change of argument that can bend the atom. Along the rest it is affine."""
    shape = block.count * node.size, node.width, node.width
    if node.rule in SHIFTING:
        less_first = np.eye(node.width) - np.eye(node.width)[0]
        return change.mapped(sp.kron(sp.eye_array(shape[0]), sp.csr_array(less_first)))
    if node.rule.quadratic and not node.is_entrywise:
        return change.mapped(block_diagonal(block.settings_by_output(node)[0].reshape(shape)))
    return change


def bending_rows(
    block: Block, moves: Rational, fixed: Mapping[Node, tuple[Array, Array]]
) -> tuple[list[tuple[int, Rational]], Rational]:
    """Matrices whose null space holds moves along which the block is affine, and its slope there.

    Each matrix comes with how many of its rows a round has. `fixed` has, for some kinks, which
    outputs count as linear, and their slopes.
    """
    matrices: list[tuple[int, Rational]] = []

    def flags(node: Node) -> tuple[Array, Array]:
        shape = block.count, node.size, node.width
        is_fixed, slopes = fixed.get(node, (np.zeros(shape[:2], dtype=bool), np.zeros(shape)))
        is_finite = np.isfinite(slopes := slopes.reshape(shape)).all(axis=-1, keepdims=True)
        return is_fixed.reshape(*shape[:2], 1) & is_finite, slopes

    def slope_size(node: Node) -> Array:
        is_fixed, slopes = flags(node)
        sizes = np.where(is_fixed, np.abs(slopes), 1.0)
        return sizes[..., 0] if node.is_entrywise else sizes

    weights = Sizes(block).backward(slope_size)

    def through(node: Node, change: Rational) -> Rational:
        is_fixed, slopes = flags(node)
        is_free = ~is_fixed & (block.by_round(weights[node], 1) > 0)[..., None]
        kept = sp.diags_array(np.broadcast_to(1.0 * is_free, slopes.shape).ravel())
        matrices.append((node.argument.size, felt_part(block, node, change.mapped(kept))))
        first = np.eye(node.width)[0] * (node.rule in SHIFTING)
        slopes = np.where(is_fixed, slopes, first).reshape(-1, 1, node.width)
        return change.mapped(block_diagonal(slopes))

    return matrices, response(block, moves, through)
