"""Typical sizes of a program's arguments and value. Solvers are accurate only at unit scale."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from cvxonline.core.primitives import Array
from cvxonline.losses.block import Block
from cvxonline.losses.program import Node
from cvxonline.solvers.objective import Part


class Frame(NamedTuple):
    """Where each problem's answer is sought: near a row of `centers`, within about its radius."""

    centers: Array
    radii: Array

    def take(self, rows: Array) -> Frame:
        """Some of the problems."""
        return Frame(self.centers[rows], self.radii[rows])


class Scales:
    """Sizes for a block whose rounds lie in `frame`, which has a row for each or one for all.

    Attributes:
        matrices: The sparse matrix by which each node's argument takes each source.
        arguments: For each node, the size of the argument of each output.
        reaches: The same, but only of the part that changes within the frame.
        outputs: For each node, the size of each output.
        value: How much each round's value changes within the frame.
    """

    def __init__(self, block: Block, frame: Frame) -> None:
        program, count = block.program, block.count
        sweep = Part(block).sweep(frame.centers)
        radii = np.broadcast_to(frame.radii, count)[:, None]
        self.matrices = {node: block.explicit(node.argument) for node in program.nodes}
        self.arguments: dict[Node, Array] = {}
        self.reaches: dict[Node, Array] = {}
        self.outputs: dict[Node, Array] = {}
        for node in program.nodes:
            reach: Any = 0.0
            for source, matrix in self.matrices[node].items():
                if source is None:
                    reach = reach + radii * np.sqrt((matrix**2).sum(axis=1)).reshape(count, -1)
                else:
                    reach = reach + (abs(matrix) @ self.outputs[source].ravel()).reshape(count, -1)
            u = np.abs(node.rule.flatten(sweep.arguments[node]))
            sizes = (reach + np.where(np.isfinite(u), u, 0.0), reach)
            self.arguments[node], self.reaches[node] = (
                _positive(each.reshape(count, node.size, node.width).max(axis=-1)) for each in sizes
            )
            self.outputs[node] = self._output(node, sweep)
        value: Any = np.zeros(count)
        for source, coefficient in program.weights.items():
            weights = np.abs(block.values[coefficient])
            if source is None:
                value = value + radii[:, 0] * np.linalg.norm(weights, axis=-1)
            else:
                share = np.minimum(self.reaches[source] / self.arguments[source], 1.0)
                value = value + np.vecdot(weights, self.outputs[source] * share)
        self.value: Array = value

    def _output(self, node: Node, sweep: Any) -> Array:
        size, degree = self.arguments[node], node.rule.degree(*sweep.settings(node))
        if degree is None:
            slope = np.abs(node.rule.flatten(sweep.at(node, "slope")))
            slope = slope.reshape(*size.shape, node.width).max(axis=-1)
            probe = node.rule.arrange(np.repeat(np.minimum(size, 1.0), node.width, -1), node.width)
            near = np.abs(node.rule.flatten(node.rule.value(probe, *sweep.settings(node))))
            found = np.fmax(np.abs(sweep.output(node)) + slope * size, near)
            return np.where(found < 1e100, _positive(found), 1.0)
        if node.rule.quadratic:
            curvature = np.abs(node.rule.flatten(sweep.at(node, "curvature")))
            return size**2 * _positive(curvature.reshape(len(size), -1).max(-1, keepdims=True) / 2)
        return size**degree


def natural_length(blocks: Iterable[Block]) -> float:
    """A typical distance from the origin at which the blocks' arguments change sign, or 1."""
    lengths = []
    for block in blocks:
        for node in block.program.nodes:
            matrices, offset = block.explicit(node.argument), np.abs(block.offset(node.argument))
            if None in matrices:
                lengths.append(offset.ravel() / np.sqrt((matrices[None] ** 2).sum(axis=1)))
            elif node.size == node.argument.size:
                # A level for other atoms, as in sum_squares(x) <= 4.
                source, matrix = next(iter(matrices.items()))
                degree = source and source.rule.degree(*source.settings)
                weights = abs(matrix).max(axis=1).toarray().ravel()
                lengths.append((offset.ravel() / weights) ** (1 / degree if degree else 0))
    found = np.concatenate([[], *lengths])
    found = found[(found > 0) & (found < np.inf)]
    return float(np.median(found)) if len(found) else 1.0


def _positive(sizes: Array) -> Array:
    return np.where((sizes > 0) & (sizes < np.inf), sizes, 1.0)
