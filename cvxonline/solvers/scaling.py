"""Typical sizes of a program's arguments and value. Solvers are accurate only at unit scale."""

from copy import copy
from functools import partial
from typing import Self

import numpy as np

from cvxonline.core.primitives import Array, Numbers, diagonal_of
from cvxonline.core.sparse import entrywise
from cvxonline.losses.block import Block
from cvxonline.losses.coefficients import Coefficient
from cvxonline.losses.cones import CONES
from cvxonline.losses.operators import applied
from cvxonline.losses.program import Node
from cvxonline.losses.rules import HUGE, Setting
from cvxonline.losses.sweep import Sweep


class Scales:
    """Sizes for a block whose points are within about 1 of the origin.

    Attributes:
        arguments: For each node, the size of the argument of each output.
        reaches: The same, but only of the part that changes with the point.
        outputs: For each node, the size of each output.
        value: How much each round's value changes.
    """

    def __init__(self, block: Block) -> None:
        program, count = block.program, block.count
        sweep = block.sweep(np.zeros((count, program.dimension)))
        self.arguments: dict[Node, Array] = {}
        self.reaches: dict[Node, Array] = {}
        self.outputs: dict[Node, Array] = {}
        squares, sizes = (partial(_mapped, block, each) for each in (np.square, np.abs))
        for node in program.nodes:
            reach = np.zeros((count, node.argument.size))
            for source, chain in node.argument.terms:
                if source is None:
                    reach = reach + np.sqrt(applied(chain, squares, np.ones(program.dimension)))
                else:
                    reach = reach + applied(chain, sizes, self.outputs[source])
            # An inner atom's value is left out: near the edge of its domain that is not typical.
            u = np.abs(block.offset(node.argument))
            stretch = entry_weights(node, sweep.settings(node))
            self.arguments[node], self.reaches[node] = (
                _positive((each.reshape(count, node.size, node.width) * stretch).max(axis=-1))
                for each in (reach + u, reach)
            )
            self.outputs[node] = self._output(node, sweep)
        value = np.zeros(count)
        for source, coefficient in program.weights.items():
            weights = np.abs(block.values[coefficient])
            if source is None:
                value = value + np.linalg.norm(weights, axis=-1)
            else:
                share = np.minimum(self.reaches[source] / self.arguments[source], 1.0)
                value = value + np.vecdot(weights, self.outputs[source] * share)
        self.value: Array = value

    def on(self, block: Block) -> Self:
        """The same sizes, for this block in other coordinates."""
        twin = copy(self)
        twin.arguments, twin.reaches, twin.outputs = (
            dict(zip(block.program.nodes, sizes.values(), strict=True))
            for sizes in (self.arguments, self.reaches, self.outputs)
        )
        return twin

    @property
    def of_kinks(self) -> dict[Node, Array]:
        """The unit of each argument. A constraint's includes its slack, so an idle one fades."""
        return self.reaches | {n: size for n, size in self.arguments.items() if n.rule in CONES}

    def _output(self, node: Node, sweep: Sweep) -> Array:
        size, degree = self.arguments[node], node.rule.degree(*sweep.settings(node))
        if degree is None:
            slope = np.abs(node.rule.flatten(sweep.at(node, "slope")))
            slope = slope.reshape(*size.shape, node.width).max(axis=-1)
            probe = node.rule.arrange(np.repeat(np.minimum(size, 1.0), node.width, -1), node.width)
            near = np.abs(node.rule.flatten(node.rule.value(probe, *sweep.settings(node))))
            found = np.fmax(np.abs(sweep.output(node)) + slope * size, near)
            return np.where(found < HUGE**0.5, _positive(found), 1.0)
        return size**degree


def entry_weights(node: Node, settings: list[Setting]) -> Numbers:
    """How much each entry of a row counts. Only in a quadratic form do their units differ."""
    if node.is_entrywise or not node.rule.quadratic:
        return 1.0
    curvature = node.rule.curvature(np.zeros((1, node.width)), *settings)
    return np.sqrt(np.abs(diagonal_of(curvature)) / 2)


def _mapped(block: Block, function: np.ufunc, coefficient: Coefficient) -> Array:
    return entrywise(function, block.values[coefficient])


def _positive(sizes: Array) -> Array:
    return np.where((sizes > 0) & (sizes < np.inf), sizes, 1.0)
