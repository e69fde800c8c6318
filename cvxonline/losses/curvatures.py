"""Proved bounds on the eigenvalues of a sum of squares, along a set's affine hull.

The eigenvalues of a Gram matrix serve wherever their rounding is negligible. In other rounds the
bound comes from singular values with each column at unit length, which no unit can disturb.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxonline.core.elimination import echelons
from cvxonline.core.exact import rank_bound
from cvxonline.core.primitives import EPSILON, Array, diagonal, norm, vecmat
from cvxonline.losses.region import Region

# A Gram matrix decides an eigenvalue if its rounding is no more than this share of it.
_DECIDED = 1e-7
# An equality weighs this much more than the rows beside it. The bound loses about the inverse
# square of that, and its rounding grows in proportion.
_STIFF = 1e4


class SumOfSquares(NamedTuple):
    """|root @ x|^2, with a leading axis of rounds on whatever varies.

    Attributes:
        root: The rows as computed.
        rows: Rows with the same null space, free of the rounding that weights bring.
        blur: The true root takes x to within blur @ |x| of where this one does, beyond an
            allowance of a few digits in each entry.
        haze: The true function is within (haze @ |x|)^2 of the square of the true root.
    """

    root: Array
    rows: Array
    blur: Array
    haze: Array


class Curvatures:
    """The eigenvalues of diag(ridge) + the sum of root'root on the hull of `region`, by round."""

    def __init__(self, ridge: Array, parts: list[SumOfSquares], region: Region, count: int) -> None:
        self.ridge, self.parts, self.region, self.count = ridge, parts, region, count
        self._top, self._bottom = ridge.max(axis=-1), ridge.min(axis=-1)
        self._is_uniform = bool(np.all(self._top == self._bottom))
        self._is_diagonal = not parts and (self._is_uniform or region.is_solid)

    @cached_property
    def most(self) -> Array:
        """An upper bound on the largest."""
        if self._is_diagonal or not self.region.degrees_of_freedom:
            return self._top * bool(self.region.degrees_of_freedom)
        spectrum, rounding, shift = self._gram
        # Where the hull leaves only rounding, its inverse would be a ruinous step length.
        is_noise = spectrum[..., -1] < rounding
        return np.where(is_noise, self._trace, spectrum[..., -1]) + rounding + shift

    @cached_property
    def least(self) -> Array:
        """A lower bound on the least."""
        if self._is_diagonal or not self.region.degrees_of_freedom:
            return self._bottom * bool(self.region.degrees_of_freedom)
        if self._is_uniform and self._root.shape[-2] < self.region.degrees_of_freedom:
            return self._bottom
        spectrum, rounding, shift = self._gram
        least = np.maximum(spectrum[..., 0] - rounding + shift, self._bottom)
        is_open = rounding > _DECIDED * least
        return self._refined(least, is_open, lambda rounds: least_eigenvalues(self._own(rounds)))

    @cached_property
    def growth(self) -> Array:
        """A lower bound on the least that is not zero; 0 if there is none."""
        if self._is_diagonal or not self.region.degrees_of_freedom:
            least = np.where(self.ridge > 0, self.ridge, np.inf).min(axis=-1)
            return np.where(self.most > 0, least, 0.0)
        if self.least.all():
            return self.least
        spectrum, rounding, _ = self._gram
        # A matrix of few rows has no more eigenvalues than those of its small side.
        growth = np.where(self.least > 0, self.least, np.maximum(spectrum[..., 0] - rounding, 0.0))
        is_open = (self.least == 0) & (rounding > _DECIDED * growth)
        return self._refined(growth, is_open, self._growth_from_rows)

    @property
    def is_decomposed(self) -> bool:
        """Whether the eigenvalues are at hand."""
        return self._is_diagonal or "_gram" in vars(self)

    def _refined(self, bounds: Array, is_open: Array, better: Callable[[Array], Array]) -> Array:
        if is_open.any():
            rounds, bounds = np.flatnonzero(is_open), np.array(bounds, ndmin=1)
            bounds[rounds] = np.fmax(bounds[rounds], better(rounds))
        return bounds

    @cached_property
    def _root(self) -> Array:
        return _stacked([part.root for part in self.parts] or [0 * self.ridge[..., None, :]])

    @cached_property
    def _trace(self) -> Array:
        added = 0.0 if self._is_uniform else self.ridge.sum(axis=-1)
        return np.einsum("...ij,...ij->...", self._root, self._root) + added

    @cached_property
    def _errors(self) -> tuple[Array, Array]:
        """The blur and the haze of the whole."""
        zero = np.zeros(self.region.dimension)
        return sum((p.blur for p in self.parts), zero), sum((p.haze for p in self.parts), zero)

    @cached_property
    def _gram(self) -> tuple[Array, Array, Array]:
        """Eigenvalues, a bound on their error, and a uniform ridge that they leave out."""
        region, root, ridge = self.region, self._root, self.ridge
        root = root if region.is_solid else root @ region.basis
        if self._is_uniform:
            # The small side has the same non-zero eigenvalues.
            gram = root @ root.mT if root.shape[-2] < root.shape[-1] else root.mT @ root
        elif region.is_solid:
            gram = root.mT @ root + diagonal(ridge)
        else:
            gram = root.mT @ root + (region.basis.T * ridge[..., None, :]) @ region.basis
        spectrum = np.linalg.eigvalsh(gram)
        top, (blur, haze) = np.maximum(spectrum[..., -1], 0.0), map(norm, self._errors)
        rounding = _allowance(root) * top + haze**2
        if not region.is_solid:
            # Taking the part along the hull leaves rounding of the size of the whole.
            blur = blur + 8 * region.dimension * EPSILON * np.sqrt(self._trace)
            rounding = rounding + _allowance(root) * self._top * (not self._is_uniform)
        rounding = rounding + blur * (2 * np.sqrt(top) + blur)
        return spectrum, rounding, self._bottom * self._is_uniform + 0 * rounding

    def _own(self, rounds: Array) -> SumOfSquares:
        """Some rounds, with the ridge and the hull as rows."""

        def take(array: Array, ndim: int) -> Array:
            return np.broadcast_to(array, (self.count, *array.shape[-ndim:]))[rounds]

        ridge = take(self.ridge, 1)
        extra = [diagonal(np.sqrt(ridge))[:, ridge.any(axis=0)]] if ridge.any() else []
        root = _stacked([take(self._root, 2), *extra])
        rows = _stacked([*(take(part.rows, 2) for part in self.parts), *extra, 0 * root[:, :1]])
        squares = SumOfSquares(root, rows, *(take(each, 1) for each in self._errors))
        return squares if self.region.is_solid else _held_to_hull(squares, self.region)

    def _growth_from_rows(self, rounds: Array) -> Array:
        squares, growth = self._own(rounds), np.zeros(len(rounds))
        root, width, (spectrum, rounding, _) = squares.root, squares.root.shape[-1], self._gram
        found = echelons(root, np.abs(root), np.zeros((len(rounds), width), dtype=bool))
        # With no more than r non-zero eigenvalues, the least of them is at least the least
        # curvature in any r dimensions.
        ranks = np.array([each.rank for each in found])
        ties = width - self.region.degrees_of_freedom
        is_proved = [
            ties < rank < width and rank_bound(rows, rank) <= rank
            for rows, rank in zip(squares.rows, ranks.tolist(), strict=True)
        ]
        for rank in np.unique(ranks[is_proved]):
            same = np.flatnonzero((ranks == rank) & is_proved)
            spans = np.array([found[k].span() for k in same]).mT
            some = SumOfSquares(*(each[same] for each in squares))
            growth[same] = least_eigenvalues(some, spans)
            # The Gram matrix loses nothing to the hull, and now it is known where to look in it.
            if (bent := rank - ties) <= spectrum.shape[-1]:
                by_gram = np.broadcast_to(spectrum[..., -bent] - rounding, self.count)
                growth[same] = np.maximum(growth[same], by_gram[rounds[same]])
        return growth


def least_eigenvalues(squares: SumOfSquares, spans: Array | None = None) -> Array:
    """A lower bound on |root @ x|^2 / |x|^2 for all x, or for all in the span of some columns."""
    root, _, blur, haze = squares
    blur = blur + _allowance(root) * norm(root.mT)
    if spans is not None:
        root, blur, haze = root @ spans, vecmat(blur, np.abs(spans)), vecmat(haze, np.abs(spans))
    if root.shape[-2] < root.shape[-1]:
        return np.zeros(len(root))
    lengths = np.where((lengths := norm(root.mT)) > 0, lengths, np.inf)
    _, values, directions = np.linalg.svd(root / lengths[:, None, :], full_matrices=False)
    blur, haze = (norm(each / lengths) / values[:, -1] for each in (blur, haze))
    kept = np.maximum(1 - blur, 0.0) ** 2 - haze**2
    is_proved = (kept > 0) & (lengths < np.inf).all(axis=1)
    # The largest singular value of the inverse has all its digits, as the least of root has not.
    inverse = directions.mT / values[:, None, :] / lengths[:, :, None]
    inverse = np.where(is_proved[:, None, None], inverse if spans is None else spans @ inverse, 0.0)
    return np.where(is_proved, kept / np.linalg.matrix_norm(inverse, ord=2) ** 2, 0.0)


def _held_to_hull(squares: SumOfSquares, region: Region) -> SumOfSquares:
    """Without the entries that the hull fixes, and with its other equalities as heavy rows.

    Those rows add nothing on the hull, so a bound for the whole space holds there. A basis of the
    hull would mix entries of different units.
    """
    declared = region.declared_normals()
    ties = region.normals if declared is None else declared
    is_single = np.count_nonzero(ties, axis=1) == 1
    is_kept = ~ties[is_single].any(axis=0)
    root, rows, blur, haze = (each[..., is_kept] for each in squares)
    ties, lengths = ties[~is_single][:, is_kept], norm(root.mT)
    # Each equality is weighed against the column through which it is cheapest to meet.
    shares = np.abs(ties) / np.where(lengths > 0, lengths, np.inf)[:, None]
    shares = shares.max(axis=-1)
    weights = _STIFF / np.where(shares > 0, shares, norm(ties) / norm(lengths)[:, None])
    if declared is None:
        blur = blur + 8 * region.dimension * EPSILON * norm(weights)[:, None] * ties.any(axis=0)
    return SumOfSquares(
        _stacked([root, weights[..., None] * ties]), _stacked([rows, ties]), blur, haze
    )


def _allowance(root: Array) -> float:
    """The relative backward error of a factorisation, and of the few products before it."""
    return 4 * (max(root.shape[-2:]) + 1) * EPSILON


def _stacked(matrices: list[Array]) -> Array:
    if len(matrices) == 1:
        return matrices[0]
    leading = np.broadcast_shapes(*(each.shape[:-2] for each in matrices))
    return np.concatenate([np.broadcast_to(m, leading + m.shape[-2:]) for m in matrices], axis=-2)
