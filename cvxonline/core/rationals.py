"""Sparse matrices of exact fractions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from flint import fmpq, fmpq_mat

from cvxonline.core.primitives import Array


def fractions(numbers: Array) -> Array:
    """Finite floats as the fractions that they are."""
    distinct, places = np.unique(np.asarray(numbers, dtype=float), return_inverse=True)
    exact = [fmpq(*each.as_integer_ratio()) for each in distinct.tolist()]
    return np.array(exact, dtype=object)[places]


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
        return fmpq_mat(len(dense), dense.shape[1], dense.ravel().tolist())


def annulled(rows: Array, vector: Array) -> Array:
    """Fractions that the rows take exactly to zero. They are `vector`'s wherever they are free."""
    exact = fractions(vector)
    reduced, rank = fmpq_mat(len(rows), len(vector), fractions(rows.ravel()).tolist()).rref()
    for row in np.array(reduced.tolist(), dtype=object)[:rank]:
        pivot = np.flatnonzero(row)[0]
        exact[pivot] -= row @ exact
    return exact
