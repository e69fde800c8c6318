"""Facts about matrices of floats that rounding would blur, worked out in whole numbers."""

import numpy as np
from flint import fmpz_mat

from cvxonline.core.primitives import Array

# Exact elimination takes about a second when rows x columns^2 reaches this.
_MOST_WORK = 5e7


def whole_numbers(matrix: Array) -> fmpz_mat:
    """The matrix with each column multiplied by a power of two that makes its entries whole."""
    fractions, exponents = np.frexp(matrix)
    lowest = np.where(matrix != 0, exponents, exponents.max(initial=0)).min(axis=0, initial=2000)
    digits = np.ldexp(fractions, 53).astype(np.int64).astype(object)
    shifted = digits << np.where(matrix != 0, exponents - lowest, 0).astype(object)
    return fmpz_mat(len(matrix), matrix.shape[1], shifted.ravel().tolist())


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
    whole = whole_numbers(rows)
    return (whole.transpose() * whole if len(rows) > 2 * least else whole).rank()
