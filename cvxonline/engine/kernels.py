"""The primitives as loops over one round's vectors and matrices, for Numba."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import extending, types

from cvxonline.core import primitives, settings, sparse

OPTIONS = {"error_model": "numpy", "boundscheck": True}
# The kernels check their shapes once, so that their loops can run unchecked and in vectors.
_KERNEL_OPTIONS = {"error_model": "numpy", "boundscheck": False, "fastmath": {"reassoc", "contract"}}
# From this many entries on, BLAS beats a plain loop.
_LARGE = 4096
KERNELS: set[Any] = set()


def _kernel(primitive: Any) -> Callable[[Any], Any]:
    """Register a function that takes the arguments' types and gives the loop for them."""
    KERNELS.add(primitive)
    return extending.overload(primitive, jit_options=_KERNEL_OPTIONS, strict=False)


def _loop(primitive: Any) -> Callable[[Any], Any]:
    """Register the one loop that serves for all types."""
    return lambda loop: _kernel(primitive)(lambda *kinds: loop)


@extending.register_jitable(inline="always")
def _same(first: int, second: int) -> None:
    if first != second:
        raise ValueError("shapes do not match")


@_kernel(primitives.dot)
def _dot(a: Any, b: Any) -> Any:
    def of_vectors(a: Any, b: Any) -> Any:
        _same(len(a), len(b))
        result = 0.0
        for i in range(len(a)):
            result += a[i] * b[i]
        return result

    def of_rows(a: Any, b: Any) -> Any:
        _same(len(a), len(b))
        result = np.empty(len(a))
        for i in range(len(a)):
            result[i] = primitives.dot(a[i], b[i])
        return result

    if b.ndim == 1:
        return of_vectors if a.ndim == 1 else lambda a, b: primitives.matvec(a, b)
    return of_rows if a.ndim == 2 else lambda a, b: primitives.matvec(b, a)


@_loop(primitives.norm)
def _norm(a: Any) -> Any:
    return np.sqrt(primitives.dot(a, a))


@_kernel(primitives.matvec)
def _matvec(matrix: Any, vector: Any) -> Any:
    def of_vector(matrix: Any, vector: Any) -> Any:
        _same(matrix.shape[1], len(vector))
        result = np.empty(matrix.shape[0])
        for i in range(matrix.shape[0]):
            entry = 0.0
            for j in range(matrix.shape[1]):
                entry += matrix[i, j] * vector[j]
            result[i] = entry
        return result

    return of_vector if vector.ndim == 1 else lambda matrix, vector: primitives.matmul(vector, matrix.T)


@_kernel(primitives.vecmat)
def _vecmat(vector: Any, matrix: Any) -> Any:
    def of_vector(vector: Any, matrix: Any) -> Any:
        _same(matrix.shape[0], len(vector))
        result = np.empty(matrix.shape[1])
        for j in range(matrix.shape[1]):
            result[j] = 0.0
        for i in range(matrix.shape[0]):
            factor = vector[i]
            for j in range(matrix.shape[1]):
                result[j] += factor * matrix[i, j]
        return result

    return of_vector if vector.ndim == 1 else lambda vector, matrix: primitives.matmul(vector, matrix)


@_loop(primitives.matmul)
def _matmul(a: Any, b: Any) -> Any:
    _same(a.shape[1], b.shape[0])
    if a.size * b.shape[1] >= _LARGE:
        return np.dot(np.ascontiguousarray(a), np.ascontiguousarray(b))
    result = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                result[i, j] += a[i, k] * b[k, j]
    return result


@_loop(primitives.transpose)
def _transpose(matrix: Any) -> Any:
    return matrix.T


@_loop(primitives.solve)
def _solve(matrix: Any, vector: Any) -> Any:
    return np.linalg.solve(matrix, vector)


@_loop(primitives.solve_definite)
def _solve_definite(matrix: Any, vector: Any, tolerance: Any) -> Any:
    order = len(vector)
    _same(matrix.size, order * order)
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


@_kernel(primitives.outer)
def _outer(a: Any, b: Any) -> Any:
    return lambda a, b: np.expand_dims(a, -1) * np.expand_dims(b, -2)


@_kernel(primitives.diagonal)
def _diagonal(entries: Any) -> Any:
    if entries.ndim == 1:
        return lambda entries: np.diag(entries)
    return lambda entries: np.expand_dims(entries, -1) * np.eye(entries.shape[-1])


@_loop(primitives.scale_rows)
def _scale_rows(factors: Any, matrix: Any) -> Any:
    return np.expand_dims(factors, -1) * matrix


@_loop(primitives.split)
def _split(vector: Any, width: Any) -> Any:
    return np.ascontiguousarray(vector).reshape(vector.shape[:-1] + (vector.shape[-1] // width, width))  # noqa: RUF005


@_loop(primitives.join)
def _join(rows: Any) -> Any:
    return np.ascontiguousarray(rows).reshape(rows.shape[:-2] + (rows.shape[-2] * rows.shape[-1],))  # noqa: RUF005


def _by_rows(primitive: Any, keeps_width: bool) -> Callable[[Any], Any]:
    """Register a loop over a vector, and with it the loop that applies it to each row."""

    def of_rows(rows: Any) -> Any:
        result = np.empty((len(rows), rows.shape[1] if keeps_width else 1))
        for i in range(len(rows)):
            result[i] = primitive(rows[i])
        return result

    return lambda loop: _kernel(primitive)(lambda rows: loop if rows.ndim == 1 else of_rows)


@_by_rows(primitives.total, keeps_width=False)
def _total(rows: Any) -> Any:
    result = 0.0
    for i in range(len(rows)):
        result += rows[i]
    return result


@_by_rows(primitives.largest, keeps_width=False)
def _largest(rows: Any) -> Any:
    result = -np.inf
    for i in range(len(rows)):
        if rows[i] > result or rows[i] != rows[i]:
            result = rows[i]
    return result


@_by_rows(primitives.descending, keeps_width=True)
def _descending(rows: Any) -> Any:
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
def _running_total(rows: Any) -> Any:
    result = rows.copy()
    for i in range(1, len(result)):
        result[i] += result[i - 1]
    return result


@_by_rows(primitives.mark_largest, keeps_width=True)
def _mark_largest(rows: Any) -> Any:
    result = np.zeros(len(rows))
    result[np.argmax(rows)] = 1.0
    return result


@_loop(primitives.by_rank)
def _by_rank(rows: Any, weights: Any) -> Any:
    _same(rows.shape[1], weights.shape[1])
    result = np.empty(rows.shape)
    for i in range(len(rows)):
        result[i][np.argsort(-rows[i], kind="mergesort")] = weights[i % len(weights)]
    return result


@_loop(primitives.apply_blocks)
def _apply_blocks(blocks: Any, matrix: Any) -> Any:
    count, height, width = blocks.shape
    _same(count * width, len(matrix))
    result = np.empty((count * height, matrix.shape[1]))
    for k in range(count):
        result[k * height : (k + 1) * height] = primitives.matmul(blocks[k], matrix[k * width : (k + 1) * width])
    return result


@_loop(primitives.as_blocks)
def _as_blocks(rows: Any) -> Any:
    return np.expand_dims(rows, -2)


@_loop(sparse.sparse_matvec)
def _sparse_matvec(matrix: Any, vector: Any) -> Any:
    _same(matrix.width, len(vector))
    result = np.zeros((matrix.height,) + vector.shape[1:])  # noqa: RUF005
    for k in range(len(matrix.values)):
        result[matrix.rows[k]] += matrix.values[k] * vector[matrix.columns[k]]
    return result


_loop(sparse.sparse_matmul)(lambda matrix, other: sparse.sparse_matvec(matrix, other))


@_kernel(settings.scheduled)
def _scheduled(schedule: Any, t: Any, default: Any) -> Any:
    def of_table(schedule: Any, t: Any, default: Any) -> Any:
        if t > len(schedule):
            raise IndexError("the schedule is too short")
        return schedule[t - 1]

    if isinstance(schedule, types.NoneType):
        return lambda schedule, t, default: default
    return of_table if isinstance(schedule, types.Array) else lambda schedule, t, default: 1.0 * schedule
