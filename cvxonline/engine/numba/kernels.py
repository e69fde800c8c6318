"""The primitives as loops over one round's vectors and matrices, for Numba."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import extending, types

from cvxonline.core import primitives, settings, sparse
from cvxonline.core.primitives import Array, matmul
from cvxonline.engine.numba.pipeline import INNER_OPTIONS

Loop = Callable[..., Any]
# The kernels check their shapes once, so that their loops can run unchecked and in vectors.
_KERNEL_OPTIONS = INNER_OPTIONS | {"boundscheck": False, "fastmath": {"reassoc", "contract"}}
# From this many entries on, BLAS beats a plain loop.
_LARGE = 4096
_MISMATCH = "shapes do not match"
KERNELS: set[Loop] = set()


def _kernel(primitive: Loop) -> Callable[[Loop], Loop]:
    """Register a function that takes the arguments' types and gives the loop for them."""
    KERNELS.add(primitive)
    return extending.overload(primitive, jit_options=_KERNEL_OPTIONS, strict=False)


def _loop(primitive: Loop) -> Callable[[Loop], Loop]:
    """Register the one loop that serves for all types."""
    return lambda loop: _kernel(primitive)(lambda *kinds: loop)


@_kernel(primitives.dot)
def _dot(a: types.Type, b: types.Type) -> Loop:
    def of_vectors(a: Array, b: Array) -> float:
        if len(a) != len(b):
            raise ValueError(_MISMATCH)
        result = 0.0
        for i in range(len(a)):
            result += a[i] * b[i]
        return result

    def of_rows(a: Array, b: Array) -> Array:
        if len(a) != len(b):
            raise ValueError(_MISMATCH)
        result = np.empty(len(a))
        for i in range(len(a)):
            result[i] = primitives.dot(a[i], b[i])
        return result

    if b.ndim == 1:
        return of_vectors if a.ndim == 1 else lambda a, b: primitives.matvec(a, b)
    return of_rows if a.ndim == 2 else lambda a, b: primitives.matvec(b, a)


@_kernel(primitives.matvec)
def _matvec(matrix: types.Type, vector: types.Type) -> Loop:
    def of_vector(matrix: Array, vector: Array) -> Array:
        if matrix.shape[1] != len(vector):
            raise ValueError(_MISMATCH)
        result = np.empty(matrix.shape[0])
        for i in range(matrix.shape[0]):
            entry = 0.0
            for j in range(matrix.shape[1]):
                entry += matrix[i, j] * vector[j]
            result[i] = entry
        return result

    return of_vector if vector.ndim == 1 else lambda matrix, vector: matmul(vector, matrix.T)


@_kernel(primitives.vecmat)
def _vecmat(vector: types.Type, matrix: types.Type) -> Loop:
    def of_vector(vector: Array, matrix: Array) -> Array:
        if matrix.shape[0] != len(vector):
            raise ValueError(_MISMATCH)
        result = np.empty(matrix.shape[1])
        for j in range(matrix.shape[1]):
            result[j] = 0.0
        for i in range(matrix.shape[0]):
            factor = vector[i]
            for j in range(matrix.shape[1]):
                result[j] += factor * matrix[i, j]
        return result

    return of_vector if vector.ndim == 1 else lambda vector, matrix: matmul(vector, matrix)


@_loop(primitives.matmul)
def _matmul(a: Array, b: Array) -> Array:
    if a.shape[1] != b.shape[0]:
        raise ValueError(_MISMATCH)
    if a.size * b.shape[1] >= _LARGE:
        return np.dot(np.ascontiguousarray(a), np.ascontiguousarray(b))
    result = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                result[i, j] += a[i, k] * b[k, j]
    return result


@_loop(primitives.solve_definite)
def _solve_definite(matrix: Array, vector: Array, tolerance: float) -> Array:
    order = len(vector)
    if matrix.size != order * order:
        raise ValueError(_MISMATCH)
    factor, result = np.zeros((order, order)), vector.copy()
    for i in range(order):
        for j in range(i + 1):
            entry = matrix[i, j]
            for k in range(j):
                entry -= factor[i, k] * factor[j, k]
            if i == j and not entry > tolerance * matrix[i, i]:
                return np.full(order, np.nan)
            factor[i, j] = np.sqrt(entry) if i == j else entry / factor[j, j]
        for k in range(i):
            result[i] -= factor[i, k] * result[k]
        result[i] /= factor[i, i]
    for i in range(order - 1, -1, -1):
        result[i] /= factor[i, i]
        for k in range(i):
            result[k] -= factor[i, k] * result[i]
    return result


@_loop(primitives.set_row)
def _set_row(matrix: Array, row: int, vector: Array) -> None:
    if not 0 <= row < len(matrix) or matrix.shape[1] != len(vector):
        raise ValueError(_MISMATCH)
    for j in range(len(vector)):
        matrix[row, j] = vector[j]


@_kernel(primitives.diagonal)
def _diagonal(entries: types.Type) -> Loop:
    if entries.ndim == 1:
        return lambda entries: np.diag(entries)
    return lambda entries: np.expand_dims(entries, -1) * np.eye(entries.shape[-1])


@_loop(primitives.split)
def _split(vector: Array, width: int) -> Array:
    return np.ascontiguousarray(vector).reshape(
        vector.shape[:-1] + (vector.shape[-1] // width, width)
    )


@_loop(primitives.join)
def _join(rows: Array) -> Array:
    return np.ascontiguousarray(rows).reshape(rows.shape[:-2] + (rows.shape[-2] * rows.shape[-1],))


def _by_rows(primitive: Loop, keeps_width: bool) -> Callable[[Loop], Loop]:
    """Register a loop over a vector, and with it the loop that applies it to each row."""

    def of_rows(rows: Array) -> Array:
        result = np.empty((len(rows), 1))
        for i in range(len(rows)):
            result[i, 0] = primitive(rows[i])
        return result

    def of_wide_rows(rows: Array) -> Array:
        result = np.empty(rows.shape)
        for i in range(len(rows)):
            primitives.set_row(result, i, primitive(rows[i]))
        return result

    of_matrix = of_wide_rows if keeps_width else of_rows
    return lambda loop: _kernel(primitive)(lambda rows: loop if rows.ndim == 1 else of_matrix)


@_by_rows(primitives.total, keeps_width=False)
def _total(rows: Array) -> float:
    result = 0.0
    for i in range(len(rows)):
        result += rows[i]
    return result


@_by_rows(primitives.largest, keeps_width=False)
def _largest(rows: Array) -> float:
    result = -np.inf
    for i in range(len(rows)):
        if rows[i] > result or rows[i] != rows[i]:
            result = rows[i]
    return result


@_by_rows(primitives.descending, keeps_width=True)
def _descending(rows: Array) -> Array:
    # Shell's sort: Numba's own takes seconds to compile.
    result, gap = rows.copy(), 1
    while 9 * gap < len(result):
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, len(result)):
            entry, j = result[i], i
            while j >= gap and result[j - gap] < entry:
                result[j] = result[j - gap]
                j -= gap
            result[j] = entry
        gap //= 3
    return result


@_by_rows(primitives.running_total, keeps_width=True)
def _running_total(rows: Array) -> Array:
    result = rows.copy()
    for i in range(1, len(result)):
        result[i] += result[i - 1]
    return result


@_by_rows(primitives.mark_largest, keeps_width=True)
def _mark_largest(rows: Array) -> Array:
    result = np.zeros(len(rows))
    result[np.argmax(rows)] = 1.0
    return result


@_loop(primitives.by_rank)
def _by_rank(rows: Array, weights: Array) -> Array:
    if rows.shape[1] != weights.shape[1]:
        raise ValueError(_MISMATCH)
    result = np.empty(rows.shape)
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            rank = 0
            for k in range(rows.shape[1]):
                rank += rows[i, k] > rows[i, j] or (rows[i, k] == rows[i, j] and k < j)
            result[i, j] = weights[i % len(weights), rank]
    return result


@_loop(primitives.apply_blocks)
def _apply_blocks(blocks: Array, matrix: Array) -> Array:
    count, height, width = blocks.shape
    if count * width != len(matrix):
        raise ValueError(_MISMATCH)
    result = np.empty((count * height, matrix.shape[1]))
    for k in range(count):
        product = matmul(blocks[k], matrix[k * width : (k + 1) * width])
        for i in range(height):
            primitives.set_row(result, k * height + i, product[i])
    return result


@_loop(sparse.sparse_matvec)
def _sparse_matvec(matrix: sparse.Sparse, vector: Array) -> Array:
    if matrix.width != len(vector):
        raise ValueError(_MISMATCH)
    result = np.zeros((matrix.height,) + vector.shape[1:])
    for k in range(len(matrix.values)):
        result[matrix.rows[k]] += matrix.values[k] * vector[matrix.columns[k]]
    return result


_loop(primitives.norm)(lambda a: np.sqrt(primitives.dot(a, a)))
_loop(primitives.transpose)(lambda matrix: matrix.T)
_loop(primitives.solve)(lambda matrix, vector: np.linalg.solve(matrix, vector))
_loop(primitives.scale_rows)(lambda factors, matrix: np.expand_dims(factors, -1) * matrix)
_loop(primitives.as_blocks)(lambda rows: np.expand_dims(rows, -2))
_loop(primitives.outer)(lambda a, b: np.expand_dims(a, -1) * np.expand_dims(b, -2))
_loop(sparse.sparse_matmul)(lambda matrix, other: sparse.sparse_matvec(matrix, other))


@_kernel(settings.scheduled)
def _scheduled(schedule: types.Type, t: types.Type, default: types.Type) -> Loop:
    def of_table(schedule: Array, t: int, default: float) -> float:
        if t > len(schedule):
            raise IndexError("the schedule is too short")
        return schedule[t - 1]

    if isinstance(schedule, types.NoneType):
        return lambda schedule, t, default: default
    is_table = isinstance(schedule, types.Array)
    return of_table if is_table else lambda schedule, t, default: 1.0 * schedule
