"""Affine functions of the decision and of atoms' outputs, on flat vectors in C order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxonline.core.primitives import Array, Numbers
from cvxonline.losses.coefficients import Coefficient
from cvxonline.losses.operators import (
    SMALL_MATRIX,
    ConstantMatrix,
    Operator,
    Product,
    Scale,
    constant_operator,
)

if TYPE_CHECKING:
    from cvxonline.losses.program import Node


class Term(NamedTuple):
    """A chain of linear maps applied to a node's output, or to the decision if `source` is None.

    Until `Affine.finished`, constant links are plain matrices, so that they can merge, and
    the last may be a number, so that scaling a sum of thousands of terms again and again is cheap.
    """

    source: Node | None
    chain: tuple[Any, ...] = ()


@dataclass(frozen=True, eq=False)
class Affine:
    """The sum of `terms` and `offset`, a vector of `size` entries."""

    size: int
    terms: tuple[Term, ...] = ()
    offset: Coefficient | None = None

    @property
    def is_decision(self) -> bool:
        """Whether it is the decision itself."""
        return self.offset is None and self.terms == (Term(None),)

    @property
    def factors(self) -> list[Coefficient]:
        """The coefficients of its linear maps, once it is `finished`."""
        return [link.coefficient for term in self.terms for link in term.chain]

    @staticmethod
    def sum(parts: Sequence[Affine]) -> Affine:
        """The sum of several of one size."""
        terms: list[Term] = []
        constant_terms: dict[tuple[int, ...], int] = {}
        offset = None
        for part in parts:
            offset = part.offset.plus(offset) if part.offset else offset
            for term in part.terms:
                place = len(terms)
                if (start := _start(term)) is not None:
                    place = constant_terms.setdefault((id(term.source), *map(id, start)), place)
                if place == len(terms):
                    terms.append(term)
                else:
                    first, second = (_matrix(each, part.size) for each in (terms[place], term))
                    terms[place] = Term(term.source, (*(start or ()), first + second))
        return Affine(parts[0].size, tuple(terms), offset)

    @staticmethod
    def stack(parts: Sequence[Affine]) -> Affine:
        """One after the other."""
        parts = [part for part in parts if part.size]
        size = sum(part.size for part in parts)
        starts = np.cumsum([0, *(part.size for part in parts)])
        placed, pieces = [], defaultdict[tuple[Any, int], list[tuple[Array, ...]]](list)
        for part, start in zip(parts, starts, strict=False):
            others = []
            for term in part.plain_terms:
                if len(term.chain) == 1 and _is_small(matrix := term.chain[0]):
                    rows, columns = matrix.nonzero()
                    own = pieces[term.source, matrix.shape[1]]
                    own.append((matrix[rows, columns], start + rows, columns))
                else:
                    others.append(term)
            if others:
                spread = _diagonal(np.ones(part.size), size, start)
                placed.append(Affine(size, Affine(part.size, tuple(others))._extended(spread)))
        for (source, width), own in pieces.items():
            link = _link(*map(np.concatenate, zip(*own, strict=True)), shape=(size, width))
            placed.append(Affine(size, (Term(source, (link,)),)))
        terms = Affine.sum(placed).terms if placed else ()
        if all(part.offset is None for part in parts):
            return Affine(size, terms)
        first, *rest = (part.constant_part for part in parts)
        return Affine(size, terms, first.map(_concatenate, *rest, size=size))

    @staticmethod
    def side_by_side(columns: Sequence[Affine]) -> Affine:
        """The matrix with these columns."""
        return Affine.stack(columns).gathered(places((len(columns), columns[0].size)).T)

    @property
    def constant_part(self) -> Coefficient:
        """The offset, with zeros where there is none."""
        return self.offset or Coefficient.constant(np.zeros(self.size))

    @property
    def plain_terms(self) -> list[Term]:
        """The terms, with each number taken into a matrix."""
        return [_plain(term, self.size) for term in self.terms]

    @property
    def sources(self) -> list[Node]:
        """The nodes whose outputs it uses."""
        return [term.source for term in self.terms if term.source is not None]

    @property
    def bare_node(self) -> Node | None:
        """The node whose output this is, unchanged, or None."""
        if len(self.sources) != 1:
            return None
        finished = self.finished()
        (source, chain), *others = finished.terms
        return None if chain or others or finished.offset else source

    def __add__(self, other: Affine) -> Affine:
        return Affine.sum([self, other])

    def __neg__(self) -> Affine:
        return self.times(-1.0)

    def __sub__(self, other: Affine) -> Affine:
        return self + -other

    def shifted(self, number: float) -> Affine:
        """With a number added to every entry."""
        return self + Affine(self.size, (), Coefficient.constant(np.full(self.size, number)))

    def times(self, factors: Coefficient | Numbers) -> Affine:
        """The entrywise product with a coefficient, an array or a number."""
        if not isinstance(factors, Coefficient):
            factors = Coefficient.constant(np.ravel(factors))
        if factors.varies:
            return self.through(Scale(factors, self.size))
        offset = self.offset and self.offset.map(np.multiply, factors)
        if not self.terms:
            return Affine(self.size, (), offset)
        if factors.size == 1:
            number = float(factors.value.item())
            return Affine(self.size, tuple(_scaled(term, number) for term in self.terms), offset)
        link = _diagonal(np.broadcast_to(factors.value, self.size), self.size)
        return Affine(self.size, self._extended(link), offset)

    def through(self, operator: Operator) -> Affine:
        """The image under an operator whose coefficient may vary."""
        offset = self.offset and operator.coefficient.map(
            operator.apply, self.offset, size=operator.size
        )
        terms = tuple(Term(source, (*chain, operator)) for source, chain in self.plain_terms)
        return Affine(operator.size, terms, offset)

    def mapped(self, matrix: ConstantMatrix) -> Affine:
        """The image under a constant matrix, dense or sparse."""
        matrix = sp.csr_array(matrix) if sp.issparse(matrix) else matrix
        size = matrix.shape[0]
        offset = self.offset and self.offset.map(partial(_left_multiply, matrix), size=size)
        return Affine(size, self._extended(matrix), offset)

    def gathered(self, places: Array) -> Affine:
        """The entries at `places`, where -1 stands for a zero."""
        places = np.ravel(places)
        if len(places) == self.size and np.array_equal(places, np.arange(self.size)):
            return self
        offset = self.offset and self.offset.map(partial(_gather, places), size=len(places))
        if not self.terms:
            return Affine(len(places), (), offset)
        kept = np.flatnonzero(places >= 0)
        link = _link(np.ones(len(kept)), kept, places[kept], shape=(len(places), self.size))
        return Affine(len(places), self._extended(link), offset)

    def pooled(self, bins: Array, size: int) -> Affine:
        """Entry k of the result is the sum of the entries whose bin is k."""
        entries = np.ones(self.size), np.ravel(bins), np.arange(self.size)
        link = _link(*entries, shape=(size, self.size))
        # Zeros that are stored would spread an infinite offset to the other bins.
        offset = (
            self.offset and Affine(self.size, (), self.offset).mapped(sp.csr_array(link)).offset
        )
        return Affine(size, self._extended(link), offset)

    def row_sums(self, width: int) -> Affine:
        """The sum of each run of `width` entries."""
        return self.pooled(np.arange(self.size) // width, self.size // width)

    def finished(self) -> Affine:
        """The same function with every link an operator, ready to evaluate."""
        terms = []
        for source, chain in self.plain_terms:
            links = (each if _is_operator(each) else constant_operator(each) for each in chain)
            terms.append(Term(source, tuple(link for link in links if link is not None)))
        offset = None if self.offset is None or self.offset.is_uniformly(0.0) else self.offset
        return Affine(self.size, tuple(terms), offset)

    def _extended(self, matrix: ConstantMatrix) -> tuple[Term, ...]:
        terms = []
        for source, chain in self.plain_terms:
            if chain and not _is_operator(chain[-1]):
                terms.append(Term(source, (*chain[:-1], *_merged(matrix, chain[-1]))))
            else:
                terms.append(Term(source, (*chain, matrix)))
        return tuple(terms)


def places(shape: tuple[int, ...]) -> Array:
    """Each entry's place in the flattened array."""
    return np.arange(int(np.prod(shape))).reshape(shape)


def rows_along(shape: tuple[int, ...], axis: int | tuple[int, ...] | None) -> Array:
    """The places that each output of a reduction along `axis` draws on, a row an output."""
    if axis is None or not shape:
        return places(shape).reshape(1, -1)
    axes = tuple(np.atleast_1d(axis))
    moved = np.moveaxis(places(shape), axes, range(-len(axes), 0))
    return moved.reshape(-1, int(np.prod([shape[each] for each in axes])))


def _is_operator(link: object) -> bool:
    return isinstance(link, Scale | Product)


def _has_number(term: Term) -> bool:
    return bool(term.chain) and type(term.chain[-1]) is float


def _scaled(term: Term, number: float) -> Term:
    source, chain = term
    return Term(
        source, (*chain[:-1], chain[-1] * number) if _has_number(term) else (*chain, number)
    )


def _plain(term: Term, size: int) -> Term:
    if not _has_number(term):
        return term
    *chain, number = term.chain
    last = chain.pop() if chain and not _is_operator(chain[-1]) else _diagonal(np.ones(size), size)
    return Term(term.source, (*chain, number * last))


def _start(term: Term) -> tuple[Operator, ...] | None:
    """The links with data that a chain begins with, if at most one constant matrix follows."""
    links = term.chain[: len(term.chain) - _has_number(term)]
    start = links[:-1] if links and not _is_operator(links[-1]) else links
    return start if all(map(_is_operator, start)) else None


def _matrix(term: Term, size: int) -> ConstantMatrix:
    """The constant matrix that a chain ends with."""
    *_, last = None, *_plain(term, size).chain
    return _diagonal(np.ones(size), size) if last is None or _is_operator(last) else last


def _link(values: Array, *where: Array, shape: tuple[int, int]) -> ConstantMatrix:
    """A matrix from its entries. A small one is dense, since SciPy's checks outweigh its sums."""
    if shape[0] * shape[1] > SMALL_MATRIX:
        return sp.csr_array((values, where), shape=shape)
    matrix = np.zeros(shape)
    matrix[where] = values
    return matrix


def _diagonal(values: Array, height: int, start: int = 0) -> ConstantMatrix:
    columns = np.arange(len(values))
    return _link(values, start + columns, columns, shape=(height, len(values)))


def _is_small(link: object) -> bool:
    return isinstance(link, np.ndarray) and link.size <= SMALL_MATRIX


def _merged(left: Any, right: Any) -> tuple[ConstantMatrix, ...]:
    """Two links in a chain's order, or their product if it is no larger, as for x - mean(x)."""
    entries = left.shape[0] * right.shape[1]
    if entries <= SMALL_MATRIX:
        product = left @ right
        return (product.toarray() if sp.issparse(product) else product,)
    first, second = (sp.csr_array(each) if _is_small(each) else each for each in (left, right))
    if sp.issparse(first) and sp.issparse(second):
        entries = min(entries, int(np.diff(second.tocsr().indptr)[first.indices].sum()))
    is_no_larger = entries <= max(SMALL_MATRIX, 2 * (first.size + second.size))
    return (first @ second,) if is_no_larger else (right, left)


def _left_multiply(matrix: ConstantMatrix, vectors: Array) -> Array:
    return (matrix @ vectors.T).T


def _gather(places: Array, vectors: Array) -> Array:
    taken = vectors.take(places, axis=-1)
    return taken if places.min() >= 0 else np.where(places >= 0, taken, 0.0)


def _concatenate(*parts: Array) -> Array:
    leading = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
    return np.concatenate([np.broadcast_to(p, leading + p.shape[-1:]) for p in parts], axis=-1)
