"""A block in other coordinates: at center + basis @ y, as a function of y."""

from dataclasses import replace
from typing import Any

import numpy as np

from cvxonline.core.primitives import Array, vecmat
from cvxonline.losses.affine import Affine, Term
from cvxonline.losses.block import Block
from cvxonline.losses.coefficients import Coefficient
from cvxonline.losses.operators import Chain, Product, Scale, applied
from cvxonline.losses.program import Node, Program
from cvxonline.losses.rounding import UNIT, Sizes


def framed(block: Block, centers: Array, basis: Array) -> Block:
    """The same function, with its nodes in the same order.

    `centers` and `basis` each have one entry along their first axis, or one for each round. A basis
    is a matrix, or a vector of scales. Offsets are worked out once, so that near the centre the
    new block is free of the noise that cancellation brings.
    """
    return _Framing(block, centers, basis).block()


def without_constant(block: Block) -> Block:
    """The block less its constant, which could hide small changes of value from a solver."""
    constant = block.program.constant
    return replace(block, values=block.values | {constant: 0.0 * block.values[constant]})


class _Framing:
    def __init__(self, block: Block, centers: Array, basis: Array) -> None:
        self.old, self.before, dimension = block, Sizes(block), block.program.dimension
        self.values, self.sizes = dict(block.values), dict(block.sizes)
        self.is_diagonal = basis.ndim == 2
        self.center, self.basis = (
            each[0, :dimension] if len(each) == 1 else each[:, :dimension]
            for each in (centers, basis)
        )
        self.dimension = dimension if self.is_diagonal else basis.shape[-1]
        self.nodes: dict[Node | None, Any] = {None: None}

    def block(self) -> Block:
        old = self.old.program
        for node in old.nodes:
            self.nodes[node] = replace(node, argument=self._argument(node.argument))
        weights = {self.nodes[source]: weight for source, weight in old.weights.items()}
        constant, size = self.values[old.constant], self.before[old.constant]
        if None in weights:
            constant = constant + np.vecdot(self.values[weights[None]], self.center)
            size = size + np.vecdot(self.before.linear, np.abs(self.center))
            times = np.multiply if self.is_diagonal else vecmat
            linear = times(self.values[weights[None]], self.basis)
            weights[None] = self._new(linear, times(self.before.linear, np.abs(self.basis)), 1)
        nodes = tuple(self.nodes[node] for node in old.nodes)
        program = Program(
            self.dimension, nodes, weights, self._new(constant, size, 0), old.is_stated
        )
        values = {each: self.values.get(each, each.value) for each in program.coefficients}
        sizes = {each: size for each, size in self.sizes.items() if each in values}
        errors = [self.before.linear_error, *map(self.before.argument_error, old.nodes)]
        return Block(program, values, self.old.count, {}, sizes, round(max(errors) / UNIT))

    def _argument(self, affine: Affine) -> Affine:
        offset = np.zeros(affine.size) if affine.offset is None else self.values[affine.offset]
        terms = []
        for source, chain in affine.terms:
            if source is None:
                offset = offset + applied(chain, self.values.__getitem__, self.center)
            terms.append(Term(self.nodes[source], chain if source else self._chain(chain)))
        sizes = self.before.of(affine, {None: np.abs(self.center)})
        return Affine(affine.size, tuple(terms), self._new(offset, sizes, 1))

    def _chain(self, chain: Chain) -> Chain:
        """The chain after the basis, which joins the first link where that is no more work."""
        first, basis = chain[0] if chain else None, self.basis
        is_matrix = type(first) is Product and first.columns == 1
        if first is None or not (is_matrix or (self.is_diagonal and type(first) is Scale)):
            coefficient = self._new(basis, np.abs(basis), 2 - self.is_diagonal)
            kind = Scale if self.is_diagonal else Product
            return kind(coefficient, self.old.program.dimension), *chain
        times = np.multiply if self.is_diagonal else np.matmul
        basis = basis[..., None, :] if is_matrix and self.is_diagonal else basis
        value = times(self.values[first.coefficient], basis)
        sizes = times(self.before[first.coefficient], np.abs(basis))
        return replace(first, coefficient=self._new(value, sizes, 1 + is_matrix)), *chain[1:]

    def _new(self, value: Array, sizes: Array, ndim: int) -> Coefficient:
        """A coefficient for a value that has `ndim` axes in one round."""
        value = np.asarray(value)
        coefficient = Coefficient(value.size, None if value.ndim > ndim else value)
        self.values[coefficient] = value
        self.sizes[coefficient] = np.broadcast_to(sizes, value.shape)
        return coefficient
