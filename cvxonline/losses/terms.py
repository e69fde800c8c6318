"""How large the terms are that a loss and its gradient are the sums of, at some points.

Rounding is a few units in the last place of these sizes, however much the terms cancel.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from cvxonline.core.primitives import Array
from cvxonline.losses.block import Block
from cvxonline.losses.program import Node
from cvxonline.losses.ranges import LARGEST_JACOBIAN, absolute
from cvxonline.losses.rounding import Sizes


class Terms:
    """The chain rule with every coefficient, slope and entry replaced by its size."""

    def __init__(self, block: Block, points: Array) -> None:
        self.block, self.program, self.sweep = block, block.program, block.sweep(points)
        self._sizes = Sizes(block)
        self.outputs: dict[Node | None, Array] = {None: np.abs(points)}
        self.arguments: dict[Node, Array] = {}
        for node in self.program.nodes:
            rule, size = node.rule, block.by_round(self._sizes.of(node.argument, self.outputs), 1)
            self.arguments[node] = size
            moved = rule.pair(np.abs(self.sweep.slopes[node]), rule.arrange(size, node.width))
            self.outputs[node] = np.abs(self.sweep.output(node)) + rule.flatten(moved)

    @cached_property
    def value(self) -> Array:
        """The size of each round's value."""
        weights = self.program.weights.items()
        parts = (np.vecdot(self._sizes[w], self.outputs[source]) for source, w in weights)
        return self.block.by_round(sum(parts, self._sizes[self.program.constant]))

    @cached_property
    def slopes(self) -> Array:
        """The size of each entry of the gradient, if the arguments were exact."""
        return self._backward({node: np.abs(slope) for node, slope in self.sweep.slopes.items()})

    @cached_property
    def gradient(self) -> Array:
        """The same with the rounding of the arguments, which curvature passes on to the slopes."""
        turns = {node: self._turn(node) for node in self.program.nodes}
        return self._backward({n: np.abs(s) + turns[n] for n, s in self.sweep.slopes.items()})

    @cached_property
    def entries(self) -> Array:
        """The size of each entry of the points, or more where it is added to larger terms."""
        pulls = squares = np.zeros_like(self.outputs[None])
        for node, size in self.arguments.items():
            for chain in (chain for source, chain in node.argument.terms if source is None):
                pull, square = size, np.ones_like(size)
                for link in reversed(chain):
                    value = self._sizes[link.coefficient]
                    pull = link.adjoint(value, pull)
                    square = link.adjoint(absolute(value, 2), square)
                pulls, squares = pulls + pull, squares + square
        return np.fmax(self.outputs[None], pulls / squares)

    def _turn(self, node: Node) -> Any:
        size = node.rule.arrange(self.arguments[node], node.width)
        if node.is_entrywise:
            return np.abs(self.sweep.at(node, "curvature")) * size
        if node.width > LARGEST_JACOBIAN and not node.rule.quadratic:
            return np.inf
        return np.matvec(np.abs(self.sweep.at(node, "curvature")), size)

    def _backward(self, slopes: dict[Node, Array]) -> Array:
        return self.block.by_round(self._sizes.backward(slopes.__getitem__)[None], 1)
