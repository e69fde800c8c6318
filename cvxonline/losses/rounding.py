"""Running error bounds: the chain rule on sizes, which sees the cancellation that values hide.

A sum of n terms, in any order, is off by at most n unit roundoffs times the sum of their sizes.
"""

from collections import ChainMap
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from cvxonline.core.primitives import EPSILON, Array, Numbers, largest
from cvxonline.core.sparse import Sparse, entrywise
from cvxonline.losses.affine import Affine
from cvxonline.losses.atoms.spectral import Spectral
from cvxonline.losses.block import Block
from cvxonline.losses.coefficients import Coefficient
from cvxonline.losses.operators import Chain, Scale, applied, pulled_back
from cvxonline.losses.program import Node
from cvxonline.losses.ranges import LARGEST_JACOBIAN
from cvxonline.losses.rules import Setting

UNIT = EPSILON / 2
# What an atom's own formula may add, and a pairwise sum over any number of rounds.
ATOM_ROUNDINGS, SUM_ROUNDINGS = 8, 32


class Sizes:
    """The sizes of the terms that a block's sums are made of."""

    def __init__(self, block: Block) -> None:
        self.block, self.program = block, block.program
        self._known: dict[Coefficient, Array] = dict(block.sizes)

    def __getitem__(self, coefficient: Coefficient) -> Array:
        if coefficient not in self._known:
            value = ChainMap(self.block.values, self.block.links)[coefficient]
            self._known[coefficient] = entrywise(np.abs, value)
        return self._known[coefficient]

    def of(self, affine: Affine, sources: Mapping[Node | None, Array]) -> Array:
        """|A| |x| + |b|, given the size of each source. A source that is not given is zero."""
        total = np.zeros(affine.size) if affine.offset is None else self[affine.offset]
        for source, chain in affine.terms:
            if source in sources:
                total = total + applied(chain, self.__getitem__, sources[source])
        return total

    @cached_property
    def linear(self) -> Array:
        """The sizes of the terms of the weights on the decision itself."""
        if (weights := self.program.weights.get(None)) in self._known:
            return self._known[weights]
        pulled = (pulled_back(chain, self.__getitem__, np.ones(1)) for chain in self.program.linear)
        return sum(pulled, np.zeros(self.program.dimension))

    def backward(self, slope_of: Callable[[Node], Array]) -> dict[Node | None, Array]:
        """`Sweep.backward` on sizes, given the size of each node's slope."""
        weights: dict[Node | None, Array] = {None: self.linear}
        weights |= {source: self[w] for source, w in self.program.weights.items() if source}
        for node in reversed(self.program.nodes):
            pulled = node.rule.flatten(node.rule.weigh(weights[node], slope_of(node)))
            for source, chain in node.argument.terms:
                own = pulled_back(chain, self.__getitem__, pulled)
                weights[source] = weights.get(source, 0.0) + own
        return weights

    def argument_error(self, node: Node) -> float:
        """The share of its terms' sizes by which rounding may move a node's argument."""
        terms = node.argument.terms
        longest = max(self._length(chain, -1) for _, chain in terms)
        return UNIT * (self.block.roundings + longest + len(terms) + 1 + _own_roundings(node))

    @cached_property
    def linear_error(self) -> float:
        """The same for the term that is linear in the decision."""
        chains = self.program.linear
        longest = max((self._length(chain, -2) for chain in chains), default=0)
        return UNIT * (self.block.roundings + longest + len(chains) + self.program.dimension)

    @cached_property
    def gradient_error(self) -> float:
        """The same for the gradient."""
        depths: dict[Node | None, int] = {}
        for node in self.program.nodes:
            terms = node.argument.terms
            longest = max(depths.get(s, 0) + self._length(chain, -2) for s, chain in terms)
            depths[node] = longest + ATOM_ROUNDINGS + _own_roundings(node)
        sums = sum(len(node.argument.terms) for node in self.program.nodes)
        return self.linear_error + UNIT * (max(depths.values(), default=0) + sums)

    def _length(self, chain: Chain, axis: int) -> int:
        """How many terms the sums along a chain have: forwards for axis -1, backwards for -2."""
        return sum(
            1 if isinstance(link, Scale) else _most_terms(self[link.coefficient], axis)
            for link in chain
        )


class Terms:
    """The same at some points. Rounding is a few last digits of these, however much cancels."""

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
                    square = link.adjoint(entrywise(np.square, value), square)
                pulls, squares = pulls + pull, squares + square
        return np.fmax(self.outputs[None], pulls / squares)

    def _turn(self, node: Node) -> Numbers:
        size = node.rule.arrange(self.arguments[node], node.width)
        if node.is_entrywise:
            return np.abs(self.sweep.at(node, "curvature")) * size
        if node.width > LARGEST_JACOBIAN and not node.rule.quadratic:
            return np.inf
        return np.matvec(np.abs(self.sweep.at(node, "curvature")), size)

    def _backward(self, slopes: dict[Node, Array]) -> Array:
        return self.block.by_round(self._sizes.backward(slopes.__getitem__)[None], 1)


def slope_size(node: Node, slope: Array, u: Array, settings: list[Setting]) -> Array:
    """The size that the rounding in each entry of a slope is a share of."""
    if node.rule.quadratic and not node.is_entrywise:
        return node.rule.slope(np.abs(u), *map(np.abs, settings))
    if issubclass(node.rule, Spectral):
        # Eigenvectors mix the entries.
        return np.broadcast_to(largest(np.abs(slope)), slope.shape)
    return np.abs(slope)


def _own_roundings(node: Node) -> int:
    return 0 if node.is_entrywise else node.width


def _most_terms(matrix: Array | Sparse, axis: int) -> int:
    if not isinstance(matrix, Sparse):
        return matrix.shape[axis]
    if len(matrix.starts):
        return int(np.diff(matrix.starts).max(initial=0))
    return int(np.bincount(matrix.rows if axis == -1 else matrix.columns, minlength=1).max())
