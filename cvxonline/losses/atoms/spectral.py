"""Functions of a matrix's eigenvalues or singular values, each built from a vector rule."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import cvxpy as cp
import numpy as np
from cvxpy.atoms.atom import Atom

from cvxonline.core.primitives import EPSILON, Array, Numbers, largest, total
from cvxonline.core.spectra import as_square, eigen, from_spectrum, spectral_derivative
from cvxonline.losses.affine import Affine, places
from cvxonline.losses.atoms.entropies import Entropy
from cvxonline.losses.atoms.exponentials import Log
from cvxonline.losses.atoms.extremes import Abs, Max, SumLargest, leading_weights
from cvxonline.losses.atoms.powers import HalfLinePower
from cvxonline.losses.coefficients import Coefficient
from cvxonline.losses.reader import Reader
from cvxonline.losses.rules import TINY, Rowwise, Rule, Setting, rule


class Spectral(Rowwise):
    """`inner` of the eigenvalues, summed if it is elementwise. A row is a symmetric matrix."""

    inner: ClassVar[type[Rule]]
    on_cone: ClassVar[bool] = False

    @classmethod
    def lower(cls, atom: Atom, read: Reader) -> Affine:
        matrix = atom.args[0]
        if cls.on_cone:
            read.require(matrix, matrix >> 0)
        order = matrix.shape[-1]
        return read.node(cls, read.symmetric(matrix), *cls.settings(atom, order), width=order**2)

    @staticmethod
    def settings(atom: Atom, order: int) -> tuple[Coefficient | float, ...]:
        return ()

    @classmethod
    def of_spectrum(
        cls, function: Callable[..., Array], spectrum: Array, settings: Sequence[Setting]
    ) -> Array:
        """One of the inner rule's functions of the eigenvalues."""
        return function(spectrum, *settings)

    @classmethod
    def value(cls, u: Array, *settings: Setting) -> Array:
        return total(cls.of_spectrum(cls.inner.value, eigen(u)[0], settings))

    @classmethod
    def slope(cls, u: Array, *settings: Setting) -> Array:
        spectrum, vectors = eigen(u)
        return from_spectrum(cls.of_spectrum(cls.inner.slope, spectrum, settings), vectors)

    @classmethod
    def curvature(cls, u: Array, *settings: Setting) -> Array:
        return cls._derivative(cls.inner.slope, cls.inner.curvature, u, settings)

    @classmethod
    def nearest_slope(cls, s: Array, *settings: Setting) -> Array:
        spectrum, vectors = eigen(s)
        return from_spectrum(cls.of_spectrum(cls.inner.nearest_slope, spectrum, settings), vectors)

    @classmethod
    def slope_change(cls, s: Array, *settings: Setting) -> Array:
        return cls._derivative(cls.inner.nearest_slope, cls.inner.slope_change, s, settings)

    @classmethod
    def slope_length(cls, width: int, *settings: Setting) -> Numbers:
        # An eigenvalue's slope is at most 1 for every kinked function here.
        return min(cls.inner.slope_length(width, *settings), width**0.25) if cls.kinked else np.inf

    @classmethod
    def is_restricted(cls) -> bool:
        return cls.on_cone

    @classmethod
    def inside(cls, u: Array, *settings: Setting) -> Array:
        return definite(u) if cls.on_cone else u

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> list[cp.Expression]:
        return [cls.atom(matrix) for matrix in declared_matrices(u)]

    @classmethod
    def _derivative(
        cls,
        function: Callable[..., Array],
        change: Callable[..., Array],
        u: Array,
        settings: Sequence[Setting],
    ) -> Array:
        spectrum, vectors = eigen(u)
        image, inner = (cls.of_spectrum(each, spectrum, settings) for each in (function, change))
        return spectral_derivative(spectrum, vectors, image, inner)


def definite(u: Array) -> Array:
    """Each matrix, with its eigenvalues raised to where rounding keeps them positive."""
    spectrum, vectors = eigen(u)
    floor = np.maximum(8 * spectrum.shape[-1] * EPSILON * largest(spectrum), TINY)
    return np.where(
        spectrum[..., :1] < floor, from_spectrum(np.maximum(spectrum, floor), vectors), u
    )


def declared_matrices(u: cp.Expression) -> list[cp.Expression]:
    """Each row of a CVXPY expression as a symmetric matrix."""
    order = round(u.shape[1] ** 0.5)
    squares = [row.reshape((order, order), order="C") for row in u]
    return [cp.symmetric_wrap((square + square.T) / 2) for square in squares]


@rule(cp.lambda_max)
class LambdaMax(Spectral):
    """The largest eigenvalue."""

    inner, kinked, slope_range = Max, True, (-1.0, 1.0)


@rule(cp.lambda_sum_largest)
class LambdaSumLargest(Spectral):
    """The sum of the k largest eigenvalues."""

    inner, kinked, slope_range = SumLargest, True, (-1.0, 1.0)

    @staticmethod
    def settings(atom: Atom, order: int) -> tuple[Coefficient | float, ...]:
        return (leading_weights(atom.k, order),)

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> list[cp.Expression]:
        count = np.asarray(settings[0])[0].sum()
        return [cp.lambda_sum_largest(each, count) for each in declared_matrices(u)]


@rule(cp.log_det)
class LogDet(Spectral):
    """The logarithm of the determinant."""

    inner, convex = Log, False
    on_cone = strict = barrier = True

    @classmethod
    def curvature_between(
        cls, lower: Array, upper: Array, *settings: Setting
    ) -> tuple[Numbers, Numbers]:
        # Weyl's inequality around the box's centre bounds the spectrum.
        spectrum = eigen((lower + upper) / 2)[0]
        reach = as_square(upper - lower).sum(axis=-1).max(axis=-1) / 2
        return (spectrum[..., -1] + reach) ** -2.0, np.maximum(spectrum[..., 0] - reach, 0) ** -2.0


@rule(cp.tr_inv)
class TraceInverse(Spectral):
    """The trace of the inverse."""

    inner = HalfLinePower
    on_cone = strict = True

    @staticmethod
    def settings(atom: Atom, order: int) -> tuple[Coefficient | float, ...]:
        return (-1.0,)

    @classmethod
    def degree(cls, *settings: Setting) -> float | None:
        return -1.0


@rule(cp.von_neumann_entr)
class VonNeumannEntropy(Spectral):
    """The entropy of the eigenvalues."""

    inner, convex = Entropy, False
    on_cone = strict = True


class Singular(Spectral):
    """A function of the singular values of X, through the eigenvalues of [[0, X], [X', 0]].

    Its one setting is the number of rows of X.
    """

    kinked, slope_range = True, (-1.0, 1.0)
    # Each singular value appears with both signs.
    share: ClassVar[float] = 1.0

    @classmethod
    def lower(cls, atom: Atom, read: Reader) -> Affine:
        height, width = atom.args[0].shape
        order = np.full((height + width,) * 2, -1)
        order[:height, height:] = places((height, width))
        dilated = read(atom.args[0]).gathered(np.maximum(order, order.T))
        return read.node(cls, dilated, height, width=order.size).times(cls.share)

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> list[cp.Expression]:
        (height,) = settings
        return [cls.atom(each[:height, height:]) / cls.share for each in declared_matrices(u)]

    @classmethod
    def of_spectrum(
        cls, function: Callable[..., Array], spectrum: Array, settings: Sequence[Setting]
    ) -> Array:
        return function(spectrum)


@rule(cp.sigma_max)
class SigmaMax(Singular):
    """The largest singular value."""

    inner = Max


@rule(cp.normNuc)
class NuclearNorm(Singular):
    """The sum of the singular values."""

    inner, share = Abs, 0.5
