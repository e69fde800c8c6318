"""Sums of weighted Gram matrices, for many problems at once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Protocol

import numpy as np
import scipy.sparse as sp
from scipy.linalg.blas import dgemm

from cvxonline.core.primitives import Array, apply_blocks, diagonal_of, join, matvec, outer, vecmat
from cvxonline.losses.operators import SMALL_MATRIX, Diagonal, Jacobian, dense
from cvxonline.losses.program import Node
from cvxonline.losses.sweep import Sweep
from cvxonline.solvers.cholesky import cholesky
from cvxonline.solvers.slicing import CACHE

# A row is sparse if at most this share of its entries, and two more, are not zero.
_SPARSE = 0.1
# A product of fewer rows costs as much as one of this many, so such rows are taken together.
_FEW_ROWS = 16


class Factored(Protocol):
    """Matrices that are ready to solve with."""

    def solve(self, vectors: Array, /) -> Array: ...


class Rows:
    """A Jacobian, for each round or for all of them. One that `is_kept` is worth analysing."""

    def __init__(self, jacobian: Jacobian, is_kept: bool = False) -> None:
        self.jacobian, self._is_kept = jacobian, is_kept
        self._blocks: dict[int, tuple[Array, Array, sp.csr_array] | None] = {}
        self._tables: dict[int, Array] = {}

    def take(self, rounds: Array) -> Rows:
        """Some of the rounds."""
        if isinstance(own := self.jacobian, Diagonal):
            return Rows(Diagonal(own.entries[rounds])) if own.entries.ndim > 1 else self
        return Rows(own[rounds]) if own.ndim > 2 else self

    def times(self, moves: Array) -> Array:
        """How the rows' values change."""
        if isinstance(own := self.jacobian, Diagonal):
            return own.entries * moves
        return matvec(own, moves) if self._matrix is None else (self._matrix @ moves.T).T

    def combined(self, weights: Array) -> Array:
        """The weighted sum of the rows."""
        if isinstance(own := self.jacobian, Diagonal):
            return own.entries * weights
        return vecmat(weights, own) if self._matrix is None else weights @ self._matrix

    @cached_property
    def sparse(self) -> tuple[Array, Array, sp.csr_array, Array] | None:
        """Of shared rows, the sparse ones' outer products: where, and what. Then the other rows."""
        if not self._is_kept or isinstance(own := self.jacobian, Diagonal) or own.ndim > 2:
            return None
        is_full = np.count_nonzero(own, axis=1) > 2 + _SPARSE * own.shape[1]
        if is_full.all():
            return None
        return *_paired(own * ~is_full[:, None], 1), np.flatnonzero(is_full)

    def blocks(self, width: int) -> tuple[Array, Array, sp.csr_array] | None:
        """As `sparse`, for each pair of rows within each group of `width`, if that is less work."""
        if self._is_kept and width not in self._blocks:
            own = dense(self.jacobian)
            self._blocks[width] = _paired(own, width) if _has_few_pairs(own, width) else None
        return self._blocks.get(width)

    def table(self, width: int) -> Array | None:
        """For each group of `width` shared rows, its Gram matrix as one row, if they are few."""
        own = self.jacobian
        if not self._is_kept or isinstance(own, Diagonal) or own.ndim > 2:
            return None
        if width not in self._tables and own.size * own.shape[1] <= width * CACHE:
            groups = own.reshape(-1, width, own.shape[1])
            self._tables[width] = join(groups.mT @ groups)
        return self._tables.get(width)

    def mixed(self, mixes: Array) -> Array:
        """One combination of each group of rows."""
        if mixes.shape[-2] == 1:
            return self.combined(mixes[:, 0])[:, None]
        return apply_blocks(mixes[..., None, :], dense(self.jacobian))

    @cached_property
    def _matrix(self) -> sp.csr_array | None:
        is_large = self.sparse is not None and dense(self.jacobian).size > SMALL_MATRIX
        return sp.csr_array(self.jacobian) if is_large else None


class Sums(ABC):
    """Adds up rows' outer products in a matrix for each problem. One problem takes all rounds."""

    count: int
    can_subtract = False

    def add(self, rows: Rows, weights: Array) -> None:
        """Each row's outer product, times its weight in each round."""
        if isinstance(own := rows.jacobian, Diagonal):
            return self._add_diagonal(self._summed(weights * own.entries**2))
        if rows.sparse is None:
            return self._add_whole(rows, weights)
        (left, right, products, full), weights = rows.sparse, self._summed(weights)
        self._add_entries(left, right, (products @ weights.T).T)
        if len(full):
            self._add_rows(own[full], weights[:, full])

    def add_blocks(self, rows: Rows, blocks: Array) -> bool:
        """For each group of sparse rows R, R' block R. Says whether they were sparse."""
        if (found := rows.blocks(blocks.shape[-1])) is not None:
            left, right, products = found
            entries = self._summed(blocks.reshape(len(blocks), -1))
            self._add_entries(left, right, (products @ entries.T).T)
        return found is not None

    def add_flattened(self, rows: Rows, weights: Array, axes: Array, kept: Array) -> None:
        """For each group of rows, with a weight: along a unit axis, only a share is `kept`."""
        width, lost = axes.shape[-1], weights * (1 - kept)
        if rows.blocks(width) is not None:
            blocks = outer(-lost[..., None] * axes, axes)
            diagonal_of(blocks)[...] += weights[..., None]
            self.add_blocks(rows, blocks)
            return
        if self.can_subtract:
            self._add_whole(rows, weights, width)
            self.add_mixed(rows, axes, -lost)
        else:
            back = apply_blocks(
                (1 - np.sqrt(kept))[..., None, None] * axes[..., None], rows.mixed(axes)
            )
            self._add_rows(dense(rows.jacobian) - back, np.repeat(weights, width, 1))

    def add_mixed(self, rows: Rows, mixes: Array, weights: Array) -> None:
        """`add` for one combination of each group of rows."""
        self._add_rows(rows.mixed(mixes), weights)

    def add_curvature(self, sweep: Sweep, node: Node, rows: Rows, count: int) -> None:
        """A node's share of the Hessians of `count` rounds."""
        program = sweep.program
        weights = (
            sweep.weights[node] if node in program.feeders else sweep.values[program.weights[node]]
        )
        curvature = node.rule.weigh_curvature(weights, sweep.at(node, "curvature"))
        if node.is_entrywise:
            self.add(rows, np.broadcast_to(curvature, (count, node.size)))
        elif not self.add_blocks(rows, np.broadcast_to(curvature, (count, *curvature.shape[-3:]))):
            bent = node.rule.bend(curvature, rows.jacobian)
            self._add_bent(dense(rows.jacobian), np.broadcast_to(bent, (count, *bent.shape[-2:])))

    @abstractmethod
    def factored(self, added: Array, ridge: float, unit: Array) -> Factored:
        """With `added` on the diagonal, and a share `ridge` of it. Curvature has `unit`."""

    @abstractmethod
    def _add_diagonal(self, entries: Array) -> None: ...

    @abstractmethod
    def _add_entries(self, left: Array, right: Array, entries: Array) -> None: ...

    @abstractmethod
    def _add_rows(self, rows: Array, weights: Array) -> None: ...

    def _add_whole(self, rows: Rows, weights: Array, width: int = 1) -> None:
        """With a weight for each group of `width` rows."""
        own = dense(rows.jacobian)
        weights = self._summed(weights) if own.ndim == 2 else weights
        self._add_rows(own, np.repeat(weights, width, axis=1) if width > 1 else weights)

    def _add_bent(self, rows: Array, bent: Array) -> None:
        raise NotImplementedError

    def _summed(self, array: Array) -> Array:
        return array.sum(axis=0, keepdims=True) if self.count == 1 else array

    def _by_problem(self, rows: Array) -> Array:
        return rows.reshape(1, -1, rows.shape[-1]) if self.count == 1 else rows


class Grams(Sums):
    """The sums as full matrices, added to those that it is given."""

    can_subtract = True

    def __init__(self, matrices: Array) -> None:
        self.count, self._matrices = len(matrices), matrices
        self._few: list[tuple[Array, Array]] = []

    def matrices(self) -> Array:
        """The sums."""
        for width in {rows.shape[-1] for rows, _ in self._few}:
            alike = zip(*(each for each in self._few if each[0].shape[-1] == width), strict=True)
            self._add_product(*(np.concatenate(each, axis=1) for each in alike))
        self._few = []
        return self._matrices

    def factored(self, added: Array, ridge: float, unit: Array) -> Factored:
        entries = diagonal_of(matrices := self.matrices())
        entries += added + ridge * entries
        return cholesky(matrices)

    def _add_diagonal(self, entries: Array) -> None:
        diagonal_of(self._matrices)[:, : entries.shape[-1]] += entries

    def _add_entries(self, left: Array, right: Array, entries: Array) -> None:
        self._matrices[:, left, right] += entries

    def _add_whole(self, rows: Rows, weights: Array, width: int = 1) -> None:
        if self.count < _FEW_ROWS or (table := rows.table(width)) is None:
            return super()._add_whole(rows, weights, width)
        order = dense(rows.jacobian).shape[1]
        if order == self._matrices.shape[1]:
            # In place, since a product as large as the matrices would push them out of the cache.
            dgemm(1.0, table.T, weights.T, 1.0, join(self._matrices).T, overwrite_c=True)
        else:
            self._matrices[:, :order, :order] += (weights @ table).reshape(-1, order, order)

    def _add_rows(self, rows: Array, weights: Array) -> None:
        if self.count == 1 and rows.ndim > 2 and weights.min() == weights.max():
            # A matrix times itself takes half the work.
            flat, width = rows.reshape(-1, rows.shape[-1]), rows.shape[-1]
            self._matrices[0, :width, :width] += weights.flat[0] * (flat.T @ flat)
        else:
            self._add_bent(rows, weights[..., None] * rows)

    def _add_bent(self, rows: Array, bent: Array) -> None:
        rows, bent = map(self._by_problem, (np.broadcast_to(rows, bent.shape), bent))
        if rows.shape[1] < _FEW_ROWS:
            self._few.append((rows, bent))
        else:
            self._add_product(rows, bent)

    def _add_product(self, rows: Array, bent: Array) -> None:
        _, height, width = rows.shape
        product = np.einsum("nki,nkj->nij", rows, bent) if height == 1 else rows.mT @ bent
        self._matrices[:, :width, :width] += product


def _has_few_pairs(jacobian: Array, width: int) -> bool:
    """Whether the rounds share the rows, and pairing their entries is less work than a product."""
    if jacobian.ndim > 2:
        return False
    counts = np.count_nonzero(jacobian, axis=1).reshape(-1, width).sum(axis=1)
    return bool((counts**2).sum() <= _SPARSE * jacobian.size * jacobian.shape[1])


def _paired(jacobian: Array, width: int) -> tuple[Array, Array, sp.csr_array]:
    """The products of each two entries within a group of `width` rows: where they go, and what."""
    entries, order = sp.coo_array(jacobian), jacobian.shape[1]
    (rows, columns), count = entries.coords, entries.nnz
    groups = sp.csr_array(
        (np.ones(count), (np.arange(count), rows // width)), (count, len(jacobian))
    )
    first, second = sp.coo_array(groups @ groups.T).coords
    places, which = np.unique(columns[first] * order + columns[second], return_inverse=True)
    where = which, rows[first] * width + rows[second] % width
    shape = len(places), len(jacobian) * width
    products = sp.csr_array((entries.data[first] * entries.data[second], where), shape)
    return *np.divmod(places, order), products
