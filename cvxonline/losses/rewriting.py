"""Rewriting a block as a function of other variables."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from cvxonline.core.primitives import Array
from cvxonline.losses.affine import Affine, Term
from cvxonline.losses.atoms.powers import Square
from cvxonline.losses.atoms.quadratics import QuadraticForm, form_roots
from cvxonline.losses.block import Block
from cvxonline.losses.coefficients import Coefficient
from cvxonline.losses.cones import CONES, NonPositive
from cvxonline.losses.program import Node, Program
from cvxonline.losses.rules import Rule, Setting


def intersected(limits: Block, shared: int) -> Block:
    """All the rounds' constraints. They share the first `shared` entries; each has its own others.

    Without others, those that data only loosens or tightens are written once.
    """
    count, own = limits.count, limits.program.dimension - shared
    others = shared + np.arange(count * own).reshape(count, own)
    columns = np.column_stack([np.tile(np.arange(shared), (count, 1)), others])
    if own:
        return joined([(limits, columns)], shared + count * own)
    reshaped = reshaped_by_data(limits.program)
    plain = limits.only(n for n in limits.program.nodes if n.rule in CONES and n not in reshaped)
    tightest = {c: v.max(axis=0, keepdims=True) if c.varies else v for c, v in plain.values.items()}
    once = Block(plain.program, tightest, 1), columns[:1]
    return joined([once, (limits.only(reshaped), columns)], shared)


def reshaped_by_data(limits: Program) -> list[Node]:
    """The constraints in which data has any part but the level of an inequality."""
    found: list[Node] = []
    for node in limits.nodes:
        offset, sources = node.argument.offset, node.argument.sources
        is_shifted = offset is not None and offset.varies and node.rule is not NonPositive
        if node.turns or is_shifted or any(source in found for source in sources):
            found.append(node)
    return [node for node in found if node.rule in CONES]


def mixed(block: Block, mixing: sp.sparray, width: int) -> Block:
    """All the rounds at once, at points that `mixing` combines from stacked rows of this width."""
    own = block.program.dimension * block.count // mixing.shape[0]
    matrix = sp.kron(mixing, sp.eye_array(own, width), "csr")
    dimension = matrix.shape[1]
    return _substituted(block, Affine(dimension, (Term(None),)).mapped(matrix), dimension)


def shifted(block: Block, shift: Array) -> Block:
    """A block of one round at x + shift."""
    points = Affine(len(shift), (Term(None),), Coefficient.constant(shift))
    return _substituted(block, points, len(shift))


def joined(placed: Sequence[tuple[Block, Array]], dimension: int) -> Block:
    """The sum of several blocks as one round. Each has a row of columns for each of its rounds."""
    every = Affine(dimension, (Term(None),))
    total = Affine.sum([_total(block, every.gathered(columns)) for block, columns in placed])
    is_stated = any(block.program.is_stated for block, _ in placed)
    return Block.of(Program.of(total, dimension, is_stated), {}, 1)


def _substituted(block: Block, points: Affine, dimension: int) -> Block:
    return Block.of(Program.of(_total(block, points), dimension, block.program.is_stated), {}, 1)


def _total(block: Block, points: Affine) -> Affine:
    """The sum of the rounds, with `points` in place of their stacked decisions."""
    outputs: dict[Node | None, Affine] = {None: points}
    for node in block.program.nodes:
        offset = Coefficient.constant(block.offset(node.argument).ravel())
        parts = [outputs[s].mapped(matrix) for s, matrix in block.explicit(node.argument).items()]
        argument = Affine.sum([*parts, Affine(offset.size, (), offset)])
        settings = block.settings_by_output(node)
        if node.rule is QuadraticForm:
            squares = _output(Square, argument.mapped(form_roots(settings[0])), [], 1, node.name)
            outputs[node] = squares.row_sums(node.width)
        else:
            outputs[node] = _output(node.rule, argument, settings, node.width, node.name)
    constant = block.by_round(block.values[block.program.constant]).sum(keepdims=True)
    terms = [Affine(1, (), Coefficient.constant(constant))]
    for source, weights in block.program.weights.items():
        row = block.by_round(block.values[weights], 1).reshape(1, -1)
        terms.append(outputs[source].mapped(row))
    return Affine.sum(terms)


def _output(
    rule: type[Rule], argument: Affine, settings: list[Setting], width: int, name: str
) -> Affine:
    fixed = tuple(Coefficient.constant(s) if isinstance(s, np.ndarray) else s for s in settings)
    node = Node(rule, argument.finished(), fixed, width, name)
    return Affine(node.size, (Term(node),))
