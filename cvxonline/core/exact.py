"""Exact arithmetic, for facts about floats that rounding would blur."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from flint import fmpq, fmpq_mat
from numpy.typing import ArrayLike

from cvxonline.core.primitives import Array

# Exact elimination takes about a second when rows x columns^2 reaches this.
_MOST_WORK = 5e7
_fraction = np.frompyfunc(lambda value: fmpq(*float(value).as_integer_ratio()), 1, 1)


def fractions(numbers: ArrayLike) -> Array:
    """Finite floats as the fractions that they are."""
    distinct, places = np.unique(np.asarray(numbers, dtype=float), return_inverse=True)
    return _fraction(distinct)[places.reshape(np.shape(numbers))]


def squared_length(numbers: ArrayLike) -> fmpq:
    """The sum of the squares of finite floats."""
    distinct, counts = np.unique(numbers, return_counts=True)
    return _fraction(distinct) ** 2 @ counts.astype(object)


def as_floats(entries: Array) -> Array:
    """The floats nearest a vector of fractions. Floats stay as they are."""
    if entries.dtype != object:
        return entries
    return np.array([int(each.p) / int(each.q) for each in entries], dtype=float)


def as_matrix(entries: Array) -> fmpq_mat:
    """An array of fractions as FLINT's matrix."""
    return fmpq_mat(len(entries), entries.shape[1], entries.ravel().tolist())


def as_array(matrix: fmpq_mat) -> Array:
    """Undo `as_matrix`."""
    return np.array(matrix.entries(), dtype=object).reshape(matrix.nrows(), matrix.ncols())


def reduced_rows(matrix: Array) -> list[tuple[int, Array]]:
    """Each pivot of the reduced echelon form of a matrix of floats, with its row of fractions."""
    reduced, rank = as_matrix(fractions(matrix)).rref()
    return [(np.flatnonzero(row)[0], row) for row in as_array(reduced)[:rank]]


class Rational(NamedTuple):
    """The entries of a matrix that are not zero, in order of their rows."""

    rows: Array
    columns: Array
    values: Array

    @staticmethod
    def of(rows: Array, columns: Array, values: Array) -> Rational:
        """From entries in any order. Those in one place are added up."""
        if not len(values):
            return Rational(rows, columns, values)
        order = np.lexsort((columns, rows))
        rows, columns = rows[order], columns[order]
        firsts = np.flatnonzero(np.diff(rows, prepend=-1) | np.diff(columns, prepend=-1))
        sums = np.add.reduceat(values[order], firsts)
        kept = np.flatnonzero(sums)
        return Rational(rows[firsts[kept]], columns[firsts[kept]], sums[kept])

    @staticmethod
    def sum(parts: Sequence[Rational]) -> Rational:
        """The sum of any number of matrices."""
        nothing = [np.zeros(0, dtype=kind) for kind in (np.intp, np.intp, object)]
        if len(parts) == 1:
            return parts[0]
        return Rational.of(*map(np.concatenate, zip(nothing, *parts, strict=True)))

    def mapped(self, matrix: sp.sparray) -> Rational:
        """matrix @ self, for a sparse matrix of floats."""
        entries = sp.coo_array(sp.csc_array(matrix)[:, self.rows])
        rows, own = entries.coords
        products = fractions(entries.data) * self.values[own]
        return Rational.of(rows.astype(np.intp), self.columns[own], products)

    def vector(self, length: int) -> Array:
        """A matrix of one column, with its zeros."""
        vector = np.full(length, fmpq(0), dtype=object)
        vector[self.rows] = self.values
        return vector

    def compact(self) -> fmpq_mat:
        """As a dense matrix, without its rows and columns of zeros."""
        rows, columns = (np.unique(each, return_inverse=True)[1] for each in self[:2])
        dense = np.zeros((rows.max(initial=-1) + 1, columns.max(initial=-1) + 1), dtype=object)
        dense[rows, columns] = self.values
        return as_matrix(dense)


def annulled(rows: Array, vector: Array) -> Array:
    """Fractions that the rows take exactly to zero. They are `vector`'s wherever they are free."""
    exact = fractions(vector)
    for pivot, row in reduced_rows(rows):
        exact[pivot] -= row @ exact
    return exact


def rank_bound(matrix: Array, wanted: int = 0) -> int:
    """A proved upper bound on the rank: the rank itself, unless that takes too long.

    If counting rows or columns already shows the rank to be at most `wanted`, that is the answer.
    """
    rows = matrix[matrix.any(axis=1)][:, matrix.any(axis=0)]
    if min(rows.shape) > wanted:
        leading = np.take_along_axis(rows, (rows != 0).argmax(axis=1)[:, None], axis=1)
        rows = np.unique(rows * np.sign(leading) + 0.0, axis=0)
    least = min(rows.shape)
    if least <= wanted or rows.size * least > _MOST_WORK:
        return least
    exact = as_matrix(fractions(rows))
    return (exact.transpose() * exact if len(rows) > 2 * least else exact).rank()
