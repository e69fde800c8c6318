"""Eigenvalues and singular values of many tiny matrices, by Jacobi's rotations of their rows.

LAPACK takes one matrix at a time. Here the matrices lie along the last axis, so that each operation
serves all of them. Any whose rows do not end up orthogonal is left to LAPACK.
"""

from itertools import combinations

import numpy as np
from scipy.linalg.lapack import dgesdd, dsyevd

from cvxonline.core.primitives import Array, join, norm
from cvxonline.core.tolerances import LAST_DIGITS, LEAST_DIVISOR

# By the number of rows, how many sweeps finish nearly every matrix.
_SWEEPS = {2: 2, 3: 4, 4: 5, 5: 5, 6: 6}
# Rotations are the faster from this many times the squared number of rows, and up to this width.
_MANY, _WIDEST = 40, 12
# A row with a smaller squared length may lose digits in products.
_VANISHING = 1e-100


def eigh(matrices: Array, alone: bool = False) -> tuple[Array, Array]:
    """`np.linalg.eigh`, in any order. If they are `alone`, their number changes no digit."""
    # NumPy's checks take longer than one small matrix does.
    if matrices.ndim == 2 and not (found := dsyevd(matrices, 1, 1))[2]:
        return found[:2]
    if alone or not _suits(matrices):
        return np.linalg.eigh(matrices)
    # The singular vectors of a definite matrix are its eigenvectors.
    shifts = 2 * norm(join(matrices))[:, None, None] * np.eye(order := matrices.shape[1])
    rows, _, is_left = _rotated(matrices + shifts, order)
    spectra, vectors = np.einsum("kij,kij->ki", rows @ matrices, rows), rows.mT
    spectra[is_left], vectors[is_left] = np.linalg.eigh(matrices[is_left])
    return spectra, vectors


def svd(matrices: Array, alone: bool = False) -> tuple[Array, Array, Array]:
    """The thin `np.linalg.svd`, likewise."""
    if matrices.ndim == 2 and not (found := dgesdd(matrices, 1, 0))[3]:
        return found[:3]
    if alone or not _suits(matrices):
        return np.linalg.svd(matrices, full_matrices=False)
    count, height, width = matrices.shape
    if height > width:
        right, spectra, left = svd(matrices.mT)
        return left.mT, spectra, right.mT
    turns = np.broadcast_to(np.eye(height), (count, height, height))
    rows, spectra, is_left = _rotated(np.concatenate([matrices, turns], axis=2), width)
    left, right = rows[..., width:].mT, rows[..., :width]
    left[is_left], spectra[is_left], right[is_left] = np.linalg.svd(matrices[is_left], False)
    return left, spectra, right


def _suits(matrices: Array) -> bool:
    order, width = sorted(matrices.shape[-2:])
    return order in _SWEEPS and width <= _WIDEST and len(matrices) >= _MANY * order**2


@np.errstate(all="ignore")
def _rotated(matrices: Array, width: int) -> tuple[Array, Array, Array]:
    """Rows whose first `width` entries are orthonormal, the lengths that they had, and failures."""
    rows = np.moveaxis(matrices, 0, -1).copy()
    own, pairs = rows[:, :width], list(combinations(range(len(rows)), 2))
    for _ in range(_SWEEPS[len(rows)]):
        squares = np.einsum("iak,iak->ik", own, own)
        for i, j in pairs:
            product, gap = np.einsum("ak,ak->k", own[i], own[j]), (squares[i] - squares[j]) / 2
            root = np.sqrt(gap * gap + product * product + LEAST_DIVISOR)
            tangent = product / (gap + np.copysign(root, gap))
            secant, moved = np.sqrt(1 + tangent * tangent), tangent * rows[j]
            rows[j] -= tangent * rows[i]
            rows[i] += moved
            rows[i : j + 1 : j - i] *= 1 / secant
            squares[i] += (product := product * tangent)
            squares[j] -= product
    squares = np.einsum("iak,iak->ik", own, own)
    own /= (lengths := np.sqrt(squares))[:, None]
    cosines = np.abs([np.einsum("ak,ak->k", own[i], own[j]) for i, j in pairs])
    is_done = (cosines <= LAST_DIGITS).all(0) & ((squares > _VANISHING) & (squares < np.inf)).all(0)
    return np.moveaxis(rows, -1, 0).copy(), lengths.T.copy(), ~is_done
