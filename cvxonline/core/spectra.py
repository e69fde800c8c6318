"""Eigenvalues of symmetric matrices that are stored as flat rows."""

import numpy as np

from cvxonline.core.primitives import Array, join, largest, split

# Eigenvalues this close, relative to the largest, count as equal in a divided difference.
_TIE = 1e-8


def as_square(rows: Array) -> Array:
    """Each row as a square matrix."""
    return split(rows, round(rows.shape[-1] ** 0.5))


def eigen(rows: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues and their vectors; NaN for a matrix that is not finite."""
    finite = np.isfinite(rows).all(axis=-1, keepdims=True)
    squares = as_square(np.where(finite, rows, 0.0))
    spectrum, vectors = np.linalg.eigh((squares + squares.mT) / 2)
    return np.where(finite, spectrum, np.nan), vectors


def from_spectrum(spectrum: Array, vectors: Array) -> Array:
    """Undo `eigen`."""
    return join((vectors * spectrum[..., None, :]) @ vectors.mT)


def kronecker(a: Array, b: Array) -> Array:
    """The Kronecker product over the last two axes."""
    product = a[..., :, None, :, None] * b[..., None, :, None, :]
    return product.reshape(*product.shape[:-4], a.shape[-2] * b.shape[-2], -1)


def spectral_derivative(spectrum: Array, vectors: Array, image: Array, change: Array) -> Array:
    """The derivative of a map that keeps the eigenvectors and takes `spectrum` to `image`.

    `change` is the derivative of the image by the spectrum.
    """
    order = spectrum.shape[-1]
    gaps = spectrum[..., :, None] - spectrum[..., None, :]
    tied = np.abs(gaps) <= _TIE * largest(np.abs(spectrum))[..., None]
    rises = image[..., :, None] - image[..., None, :]
    own = np.einsum("...ii->...i", change)[..., None]
    rotation = np.where(tied, own - change, rises / np.where(tied, 1.0, gaps))
    basis = kronecker(vectors, vectors)
    stretches = basis[..., :: order + 1]
    return (basis * join(rotation)[..., None, :]) @ basis.mT + stretches @ change @ stretches.mT
