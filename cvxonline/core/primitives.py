"""Array operations that atoms, sets and learners are written on.

They act on the last axis (or two) and broadcast over leading ones. `compile=True` swaps in
loops of the same meaning, so code that uses them runs in all three modes.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dposv

Array = NDArray[Any]
# One number for all the entries, or one for each.
Numbers = Array | float
EPSILON = float(np.finfo(float).eps)


def dot(a: Array, b: Array) -> Any:
    """Inner product over the last axis."""
    # The method is twice as fast as the broadcasting function on one small vector.
    return a.dot(b) if b.ndim == 1 else np.vecdot(a, b)


def norm(a: Array) -> Any:
    """Euclidean length over the last axis."""
    return math.sqrt(a.dot(a)) if a.ndim == 1 else np.sqrt(np.vecdot(a, a))


def matvec(matrix: Array, vector: Array) -> Array:
    """matrix @ vector."""
    if matrix.ndim > 2:
        return np.matvec(matrix, vector) if vector.ndim > 1 else matmul(matrix, vector)
    return matrix.dot(vector) if vector.ndim == 1 else vector @ matrix.T


def vecmat(vector: Array, matrix: Array) -> Array:
    """vector @ matrix."""
    return vector.dot(matrix) if matrix.ndim == 2 else np.vecmat(vector, matrix)


def matmul(a: Array, b: Array) -> Array:
    """Matrix product over the last two axes."""
    if a.ndim > 2 >= b.ndim and a.size and a.flags.c_contiguous:
        # NumPy would make a call for each matrix of the stack.
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(a.shape[:-1] + b.shape[1:])
    return a.dot(b) if a.ndim == b.ndim == 2 else a @ b


def transpose(matrix: Array) -> Array:
    """Swap the last two axes."""
    return matrix.swapaxes(-1, -2)


def solve(matrix: Array, vector: Array) -> Array:
    """The x with matrix @ x == vector."""
    return np.linalg.solve(matrix, vector[..., None])[..., 0]


def solve_definite(matrix: Array, vector: Array, tolerance: float) -> Array:
    """`solve` for one positive definite matrix.

    It is NaN if a pivot falls to `tolerance` times its diagonal entry.
    """
    factor, solution, failure = dposv(matrix, vector)
    is_definite = not failure and (factor.diagonal() ** 2 > tolerance * matrix.diagonal()).all()
    return solution if is_definite else np.full_like(vector, np.nan)


def set_row(matrix: Array, row: int, vector: Array) -> None:
    """matrix[row] = vector, which as written takes Numba two seconds to compile."""
    matrix[row] = vector


def outer(a: Array, b: Array) -> Array:
    """Outer product of the last axes."""
    return a[..., :, None] * b[..., None, :]


def diagonal(entries: Array) -> Array:
    """The matrix with the last axis on its diagonal."""
    size = entries.shape[-1]
    flat = np.zeros((*entries.shape[:-1], size * size))
    flat[..., :: size + 1] = entries
    return flat.reshape(*entries.shape, size)


def diagonal_of(matrices: Array) -> Array:
    """The diagonal of each matrix. It does not compile."""
    return np.einsum("...ii->...i", matrices)


def scale_rows(factors: Array, matrix: Array) -> Array:
    """diagonal(factors) @ matrix."""
    return factors[..., None] * matrix


def split(vector: Array, width: int) -> Array:
    """Cut the last axis into rows of `width` entries."""
    return vector.reshape(*vector.shape[:-1], vector.shape[-1] // width, width)


def join(rows: Array) -> Array:
    """Undo `split`."""
    return rows.reshape(*rows.shape[:-2], rows.shape[-2] * rows.shape[-1])


def total(rows: Array) -> Any:
    """Each row's sum, shaped to broadcast against the rows."""
    return np.add.reduce(rows, axis=-1, keepdims=rows.ndim > 1)  # type: ignore[call-overload]


def largest(rows: Array) -> Any:
    """Each row's maximum, shaped to broadcast against the rows."""
    # On one small vector, finding the place is three times as fast as reducing.
    if rows.ndim == 1:
        return rows[rows.argmax()]
    if len(rows) > 100 and rows.shape[-1] < 20:
        # Reducing along short rows takes a call for each.
        return np.maximum.reduce(rows.T.copy()).T[..., None]
    return np.maximum.reduce(rows, -1, keepdims=True)


def by_rank(rows: Array, weights: Array) -> Array:
    """The first weight where each row is largest, the second at its next entry, and so on."""
    rows, weights = np.broadcast_arrays(rows, weights)
    placed = np.empty(rows.shape)
    np.put_along_axis(placed, np.argsort(-rows, axis=-1, kind="stable"), weights, axis=-1)
    return placed


def descending(rows: Array) -> Array:
    """Each row sorted from its largest entry down."""
    (ordered := rows.copy()).sort()
    return ordered[..., ::-1]


def running_total(rows: Array) -> Array:
    """Each row's cumulative sums."""
    return np.add.accumulate(rows, axis=-1)


def mark_largest(rows: Array) -> Array:
    """1 at the first largest entry of each row, else 0."""
    return 1.0 * (np.arange(rows.shape[-1]) == rows.argmax(axis=-1)[..., None])


def apply_blocks(blocks: Array, matrix: Array) -> Array:
    """The block-diagonal matrix of `blocks`, shaped (..., count, height, width), times `matrix`."""
    count, height, width = blocks.shape[-3:]
    product = blocks @ matrix.reshape(*matrix.shape[:-2], count, width, matrix.shape[-1])
    return product.reshape(*product.shape[:-3], count * height, matrix.shape[-1])


def as_blocks(rows: Array) -> Array:
    """Each row as a matrix of one row."""
    return rows[..., None, :]
