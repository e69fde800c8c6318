"""Atoms of two matrices. A row holds the first flattened, then the second."""

import cvxpy as cp
import numpy as np
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.matrix_frac import MatrixFrac

from cvxonline.core.primitives import EPSILON, Array, join, largest, split, total
from cvxonline.core.spectra import as_square, eigen, from_spectrum, kronecker
from cvxonline.core.tolerances import LAST_DIGITS
from cvxonline.losses.affine import Affine, places
from cvxonline.losses.atoms.quadratics import QuadraticForm
from cvxonline.losses.atoms.spectral import VonNeumannEntropy, declared_matrices, definite
from cvxonline.losses.reader import Reader
from cvxonline.losses.rules import HUGE, Rowwise, Setting, interior, on_half_line, rule

# Eigenvalues closer than this share lose more digits in a quotient than its limit is off by.
_APART = 1e-5


@rule(MatrixFrac)
class MatrixFraction(Rowwise):
    """trace(X' inv(P) X). Its one setting is the order of P."""

    homogeneous = True

    @classmethod
    def lower(cls, atom: Atom, read: Reader) -> Affine:
        numerator, denominator = atom.args
        order = denominator.shape[0]
        read.require(denominator, denominator >> 0)
        if not numerator.size:
            return Affine(1)
        if read.has_variables(denominator):
            row = Affine.stack([read(numerator), read.symmetric(denominator)])
            return read.node(cls, row, order, width=row.size)
        columns = read(numerator).gathered(places((order, numerator.size // order)).T)
        inverse = read.symmetric(denominator).constant_part.map(_inverse)
        forms = QuadraticForm.of(read, columns, inverse, order)
        return forms.row_sums(forms.size)

    @staticmethod
    def value(u: Array, order: int) -> Array:
        numerator, denominator = _halves(u, order)
        spectrum, vectors = eigen(denominator)
        squares = total((vectors.mT @ numerator) ** 2)[..., 0]
        blows_up = _is_null(spectrum) & (squares > EPSILON * total(squares))
        kept = np.where(_is_null(spectrum), 0.0 * on_half_line(spectrum), squares / spectrum)
        return total(kept + HUGE * blows_up)

    @staticmethod
    def slope(u: Array, order: int) -> Array:
        numerator, denominator = _halves(u, order)
        solved = _inverse(definite(denominator), strict=False) @ numerator
        return np.concatenate([2.0 * join(solved), -join(solved @ solved.mT)], axis=-1)

    @staticmethod
    def curvature(u: Array, order: int) -> Array:
        # The second differential is 2 trace(R' inv(P) R), with R = dX - dP inv(P) X.
        numerator, denominator = _halves(u, order)
        inverse = _inverse(definite(denominator), strict=False)
        by_denominator = -kronecker(np.eye(order), (inverse @ numerator).mT)
        size = by_denominator.shape[-2]
        by_numerator = np.broadcast_to(np.eye(size), (*u.shape[:-1], size, size))
        residual = np.concatenate([by_numerator, by_denominator], axis=-1)
        return 2.0 * residual.mT @ kronecker(inverse, np.eye(size // order)) @ residual

    @classmethod
    def inside(cls, u: Array, *settings: Setting) -> Array:
        cut = -(settings[0] ** 2)
        return np.concatenate([u[..., :cut], definite(u[..., cut:])], axis=-1)

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> list[cp.Expression]:
        (order,) = settings
        pairs = zip(u[:, : -(order**2)], declared_matrices(u[:, -(order**2) :]), strict=True)
        return [cp.matrix_frac(row.reshape((order, -1), order="C"), below) for row, below in pairs]


def _halves(u: Array, order: int) -> tuple[Array, Array]:
    cut = u.shape[-1] - order**2
    return split(u[..., :cut], cut // order), u[..., cut:]


def _is_null(spectrum: Array) -> Array:
    return spectrum <= spectrum.shape[-1] * EPSILON * largest(spectrum)


def _inverse(rows: Array, strict: bool = True) -> Array:
    """The inverses; if `strict`, NaN for a matrix that is not positive definite."""
    spectrum, vectors = eigen(rows)
    inverted = np.where(strict & _is_null(spectrum), np.nan, 1.0 / interior(spectrum))
    return as_square(from_spectrum(inverted, vectors))


@rule(cp.quantum_rel_entr)
class QuantumRelativeEntropy(Rowwise):
    """trace(X log(X) - X log(Y))."""

    homogeneous = True

    @classmethod
    def lower(cls, atom: Atom, read: Reader) -> Affine:
        for matrix in atom.args:
            read.require(matrix, matrix >> 0)
        row = Affine.stack([read.symmetric(matrix) for matrix in atom.args])
        return read.node(cls, row, width=row.size)

    @staticmethod
    def value(u: Array) -> Array:
        first, second = np.split(u, 2, axis=-1)
        spectrum, vectors = eigen(second)
        mass = np.einsum("...ji,...jk,...ki->...i", vectors, as_square(first), vectors)
        blows_up = _is_null(spectrum) & (mass > 2 * LAST_DIGITS * total(np.abs(mass)))
        cross = mass * np.log(interior(on_half_line(spectrum))) - HUGE * blows_up
        return -VonNeumannEntropy.value(first) - total(cross)

    @staticmethod
    def slope(u: Array) -> Array:
        first, second = np.split(u, 2, axis=-1)
        spectrum, vectors = eigen(second)
        logarithm = from_spectrum(np.log(interior(spectrum)), vectors)
        rotated = vectors.mT @ as_square(first) @ vectors
        quotients = _log_quotient(
            interior(spectrum[..., :, None]), interior(spectrum[..., None, :])
        )
        by_second = -join(vectors @ (quotients * rotated) @ vectors.mT)
        return np.concatenate([-VonNeumannEntropy.slope(first) - logarithm, by_second], axis=-1)

    @staticmethod
    def curvature(u: Array) -> Array:
        first, second = np.split(u, 2, axis=-1)
        spectrum, vectors = eigen(second)
        rotated = vectors.mT @ as_square(first) @ vectors
        weighted = _log_second_quotients(interior(spectrum)) * rotated[..., None]
        identity = np.eye(spectrum.shape[-1])
        # Entry (i, j) of the second derivative of log along X and E, by entry (k, l) of E.
        twice = np.einsum("...ikj,jl->...ijkl", weighted, identity)
        twice = twice + np.einsum("...jli,ik->...ijkl", weighted, identity)
        basis = kronecker(vectors, vectors)
        by_second = -basis @ twice.reshape(basis.shape) @ basis.mT
        mixed = VonNeumannEntropy.curvature(second)
        return np.block([[-VonNeumannEntropy.curvature(first), mixed], [mixed, by_second]])

    @classmethod
    def inside(cls, u: Array, *settings: Setting) -> Array:
        return np.concatenate([definite(half) for half in np.split(u, 2, axis=-1)], axis=-1)

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> list[cp.Expression]:
        half = u.shape[1] // 2
        pairs = zip(declared_matrices(u[:, :half]), declared_matrices(u[:, half:]), strict=True)
        return [cp.quantum_rel_entr(first, second) for first, second in pairs]


def _log_quotient(a: Array, b: Array) -> Array:
    """(log a - log b) / (a - b), without cancellation."""
    low, gap = np.minimum(a, b), np.abs(a - b)
    return np.where(gap > 0, np.log1p(gap / low) / interior(gap), 1.0 / low)


def _log_second_quotients(spectrum: Array) -> Array:
    """The second divided differences of log over every triple of eigenvalues."""
    axes = spectrum[..., :, None, None], spectrum[..., None, :, None], spectrum[..., None, None, :]
    low, middle, high = np.sort(np.broadcast_arrays(*axes), axis=0)
    spread = (_log_quotient(high, middle) - _log_quotient(middle, low)) / interior(high - low)
    return np.where(high - low > _APART * high, spread, -4.5 / (low + middle + high) ** 2)
