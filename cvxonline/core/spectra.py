"""Eigenvalues and square roots of symmetric matrices."""

from functools import lru_cache

import numpy as np

from cvxonline.core.arrays import read_only
from cvxonline.core.primitives import (
    EPSILON,
    Array,
    diagonal_of,
    join,
    largest,
    outer,
    scale_rows,
    split,
)

# Eigenvalues this close, relative to the largest, count as equal in a divided difference.
_TIE = 1e-8
# A form with a unit diagonal and an eigenvalue below minus this has entries that are all rounding.
_INDEFINITE = 1e-9


def as_square(rows: Array) -> Array:
    """Each row as a square matrix."""
    return split(rows, round(rows.shape[-1] ** 0.5))


def eigen(rows: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues and vectors of flat matrices; NaN for one that is not finite."""
    return _eigen(np.asarray(rows, dtype=float).tobytes(), rows.shape)


# A value, a slope and a curvature are mostly asked for at one point, one after the other.
@lru_cache(maxsize=1)
def _eigen(entries: bytes, shape: tuple[int, ...]) -> tuple[Array, Array]:
    rows = np.frombuffer(entries).reshape(shape)
    finite = np.isfinite(rows).all(axis=-1, keepdims=True)
    squares = as_square(np.where(finite, rows, 0.0))
    spectrum, vectors = np.linalg.eigh((squares + squares.mT) / 2)
    return read_only(np.where(finite, spectrum, np.nan)), read_only(vectors)


def from_spectrum(spectrum: Array, vectors: Array) -> Array:
    """Undo `eigen`."""
    return join((vectors * spectrum[..., None, :]) @ vectors.mT)


def factored(forms: Array) -> tuple[Array, Array]:
    """For each positive semidefinite P, an R and an h with |x'Px - |Rx|^2| <= |h * x|^2.

    The diagonal is scaled to 1 first, so that a small entry keeps its digits beside a large one.
    """
    entries = np.abs(diagonal_of(forms))
    units = np.sqrt(np.where(entries > 0, entries, largest(entries)))
    spectra, vectors = _scaled_eigen(forms, units)
    if (is_noisy := spectra[..., :1] < -_INDEFINITE).any():
        # Small entries that are the rounding of large ones must not be magnified.
        units = np.where(is_noisy, largest(units), units)
        spectra, vectors = _scaled_eigen(forms, units)
    units = units * forms.any(axis=-1)
    rounding = 2 * spectra.shape[-1] * EPSILON * np.abs(spectra[..., -1:])
    # An eigenvalue at the level of rounding would have a root far above that level.
    kept = spectra * (spectra > rounding)
    error = rounding + np.abs(spectra - kept).max(axis=-1, keepdims=True)
    return scale_rows(np.sqrt(kept), vectors.mT) * units[..., None, :], np.sqrt(error) * units


def _scaled_eigen(forms: Array, units: Array) -> tuple[Array, Array]:
    units = np.where(units > 0, units, 1.0)
    return np.linalg.eigh(forms / outer(units, units))


def kronecker(a: Array, b: Array) -> Array:
    """The Kronecker product over the last two axes."""
    # Whole rows are multiplied, since NumPy is slow along a short axis.
    product = np.repeat(a, b.shape[-1], -1)[..., None, :] * np.tile(b, a.shape[-1])[..., None, :, :]
    return product.reshape(*product.shape[:-3], a.shape[-2] * b.shape[-2], -1)


def spectral_derivative(spectrum: Array, vectors: Array, image: Array, change: Array) -> Array:
    """The derivative of a map that keeps the eigenvectors and takes `spectrum` to `image`.

    `change` is the derivative of the image by the spectrum, or only its diagonal if that is all.
    """
    basis, turns = kronecker(vectors, vectors), divided_differences(spectrum, image, change)
    turning = (basis * join(turns)[..., None, :]) @ basis.mT
    stretches = basis[..., :: spectrum.shape[-1] + 1]
    return turning + stretches @ change @ stretches.mT if change.ndim > spectrum.ndim else turning


def divided_differences(spectrum: Array, image: Array, change: Array) -> Array:
    """By how much such a map stretches each entry off the diagonal, in the eigenvectors' basis."""
    gaps = spectrum[..., :, None] - spectrum[..., None, :]
    tied = np.abs(gaps) <= _TIE * largest(np.abs(spectrum))[..., None]
    rises = image[..., :, None] - image[..., None, :]
    is_full = change.ndim > spectrum.ndim
    limits = diagonal_of(change)[..., None] - change if is_full else change[..., None]
    return np.where(tied, limits, rises / np.where(tied, 1.0, gaps))
