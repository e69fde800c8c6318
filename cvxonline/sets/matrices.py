"""Sets of matrices whose eigenvalues, or singular values, lie in a set of vectors."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dgesdd, dsyevd

from cvxonline.core.calls import interpreted
from cvxonline.core.interval import Interval
from cvxonline.core.primitives import Array, diagonal, diagonal_of, join, norm
from cvxonline.core.rounding import finite_part, outer_box, sum_error, upper_dot, without_idle
from cvxonline.core.spectra import divided_differences, kronecker
from cvxonline.core.tolerances import EVEN, MEMBERSHIP, NOISE
from cvxonline.sets.domain import Domain
from cvxonline.solvers.spectral import linearised

# Stands in for a zero on a diagonal, so that scaling by its inverse root stays finite.
_LEAST_ROOM = 1e-150
# Up to this dimension, a dense embedding is the faster.
_LARGEST_DENSE = 100


class SpectralSet(Domain):
    """The x for which embedding @ (x - shift) is a matrix whose spectrum lies in `inner`.

    The sparse `embedding` is an isometry, and `inner` does not depend on the order of its entries.
    """

    _spectra: Callable[[Array], Array]

    def __init__(
        self,
        name: str,
        inner: Domain,
        embedding: sp.csr_array,
        shift: Array,
        shape: tuple[int, int],
    ) -> None:
        self.name, self.inner, self.shift, self.shape = name, inner, shift, shape
        self.embedding = embedding.toarray() if len(shift) <= _LARGEST_DENSE else embedding
        self._back, self.dimension = self.embedding.T, len(shift)
        self._is_shifted = bool(shift.any())
        self._identity = self._back @ np.eye(*shape).ravel()
        # Two members can be as far apart as two spectra in opposite orders, and no farther.
        self.radius, self.inradius, self.diameter = inner.radius, inner.inradius, inner.diameter

    @abstractmethod
    def _factors(self, matrices: Array) -> tuple[Array, Array, Array]:
        """U, s and V' with matrix == U diag(s) V', for one matrix or a stack."""

    @interpreted
    def project(self, y: Array) -> Array:
        if norm(offset := y - self.shift if self._is_shifted else y) < np.inf:
            left, own, right = self._factors(self.embedding.dot(offset).reshape(self.shape))
            if (sizes := sorted(map(abs, values := own.tolist())))[-1] <= EVEN**2 * sizes[0]:
                if (nearest := self.inner.project(own)).tolist() == values:
                    return y
                offset = self._back.dot((left * nearest).dot(right).ravel())
                return self.shift + offset if self._is_shifted else offset
        return self.project_many(y[None])[0] if np.isfinite(y).all() else y

    def project_many(self, rows: Array) -> Array:
        return self.linearised(rows)[0]

    def linearised(self, rows: Array) -> tuple[Array, Callable[[Array], Array]]:
        """As `solvers.spectral.linearised`, from the one decomposition."""
        left, spectra, right = self._decomposed(rows - self.shift)
        sizes = np.abs(spectra)
        # The largest of a spectrum blurs the rest.
        if is_blurred := sizes.max(initial=0.0) > EVEN**2 * sizes.min(initial=np.inf):
            self._refactor(rows - self.shift, left, spectra, right)
        nearest, changes = linearised(self.inner, spectra)
        is_member = (nearest == spectra).all(axis=1)
        if is_blurred:
            moves = np.abs(nearest - spectra).max(axis=1)
            if (is_close := moves + sizes.min(axis=1) < NOISE * sizes.max(axis=1)).any():
                is_member[is_close] = self.holds(rows[is_close])
        points = np.where(is_member[:, None], rows, self._composed(left, nearest, right))
        return points, lambda k: self._turns(left[k], spectra[k], right[k], nearest[k], changes(k))

    def _turns(self, u: Array, s: Array, vt: Array, f: Array, changes: Array) -> Array:
        """The derivative where s goes to f. Between the factors, it only stretches each entry."""
        order, embedding = s.shape[1], self.embedding @ np.eye(self.dimension)
        basis, beyond = kronecker(u.mT, vt) @ embedding, 0.0
        same = join(divided_differences(s, f, changes))[..., None]
        if not isinstance(self, SingularValueSet):
            turned = same * basis
        else:
            # A skew move has other factors, and so has one that the thin factors do not span.
            skew = np.nan_to_num((f[:, None] + f[..., None]) / (s[:, None] + s[..., None]))
            turned = basis.take(np.arange(order**2).reshape(order, order).T.ravel(), axis=1)
            turned *= (same - join(skew)[..., None]) / 2
            turned += (same + join(skew)[..., None]) / 2 * basis
            if (height := self.shape[0]) != (width := self.shape[1]):
                shares = diagonal(diagonal_of(skew))
                wide = kronecker(u @ shares @ u.mT, np.eye(width) - vt.mT @ vt)
                tall = kronecker(np.eye(height) - u @ u.mT, vt.mT @ shares @ vt)
                beyond = embedding.T @ (wide + tall) @ embedding
        turned[:, :: order + 1] = changes @ basis[:, :: order + 1]
        return basis.mT @ turned + beyond

    def _refactor(self, rows: Array, left: Array, spectra: Array, right: Array) -> None:
        """Factor uneven matrices again, large entries first: then LAPACK keeps the small ones."""
        matrices = self._matrices(rows)
        heights, widths = (np.abs(matrices).max(axis=axis) for axis in (2, 1))
        for k in np.flatnonzero(heights.max(axis=1) > EVEN * heights.min(axis=1)):
            down, across = (np.argsort(-each[k], kind="stable") for each in (heights, widths))
            first, spectra[k], second = self._factors(matrices[k][np.ix_(down, across)][None])
            left[k, down], right[k][:, across] = first[0], second[0]

    def support(self, directions: Array) -> Array:
        return next(self._supports(directions, 1.0))

    def reach(self, rows: Array) -> Interval:
        down, up = self._supports(rows, -1.0, 1.0)
        return Interval(-down, up)

    def _supports(self, directions: Array, *signs: float) -> Iterator[Array]:
        """`support` for each sign times the directions, from the one decomposition."""
        flat = directions.reshape(-1, self.dimension)
        spectra = self._spectra(matrices := self._matrices(flat))
        # The spectrum of a diagonal matrix has no error but that of its own entries.
        is_mixed = (matrices * (1 - np.eye(*self.shape))).any(axis=(1, 2))
        errors = 4 * sum_error(max(self.shape)) * norm(flat) * is_mixed
        for sign in signs:
            bound = self._inner_support(sign * spectra, errors)
            bound = bound + sum_error(0) * np.abs(bound) + upper_dot(sign * flat, self.shift)
            yield np.reshape(bound, directions.shape[:-1])

    @abstractmethod
    def _inner_support(self, spectra: Array, errors: Array) -> Array:
        """A bound on `inner.support`, for spectra whose entries may be off by the errors."""

    @interpreted
    def extreme(self, direction: Array) -> Array:
        left, spectra, right = self._decomposed(direction[None])
        return self._composed(left, self.inner.extreme(spectra[0])[None], right)[0]

    @cached_property
    def center(self) -> Array:
        return self.shift + self.inner.center.mean() * self._identity

    @cached_property
    def normals(self) -> Array:
        return self._identity[None][: len(self.inner.normals)] / np.sqrt(self.shape[0])

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        return outer_box(self.center, self.radius * (1 + sum_error(0)))

    def _matrices(self, rows: Array) -> Array:
        return (finite_part(rows) @ self._back).reshape(-1, *self.shape)

    def _decomposed(self, rows: Array) -> tuple[Array, Array, Array]:
        return self._factors(self._matrices(rows))

    def _composed(self, left: Array, spectra: Array, right: Array) -> Array:
        return self.shift + join((left * spectra[:, None, :]) @ right) @ self.embedding


class EigenvalueSet(SpectralSet):
    """Symmetric matrices by their eigenvalues."""

    _spectra = staticmethod(np.linalg.eigvalsh)

    def _factors(self, matrices: Array) -> tuple[Array, Array, Array]:
        # NumPy's checks take longer than one small matrix does.
        is_found = matrices.ndim == 2 and not (found := dsyevd(matrices, 1, 1))[2]
        spectra, vectors = found[:2] if is_found else np.linalg.eigh(matrices)
        return vectors, spectra, vectors.mT

    def _inner_support(self, spectra: Array, errors: Array) -> Array:
        (lower, upper), bounds = self.inner.bounds, []
        # For |e| <= error, s'e is at most error (sum(s) + 2 sum(neg(s))), and likewise with -s.
        for sign, end in ((1.0, -lower), (-1.0, upper)):
            charge = np.where(errors > 0, 2 * np.maximum(end, 0.0).sum(), 0.0) * errors
            bounds.append(self.inner.support(spectra + sign * errors[:, None]) + charge)
        return np.fmin(np.fmin(*bounds), np.inf)

    def holds(self, points: Array) -> Array:
        inner, order, rows = self.inner, self.shape[0], self.inner.rows
        assert rows is not None
        matrices, shifts = self._matrices(points - self.shift), self._matrices(self.shift[None])
        entries = diagonal_of(matrices)
        noise = order * NOISE * (np.abs(entries) + np.abs(shifts).sum(axis=-1))
        lower, upper = without_idle(*inner.bounds)
        slack = noise + MEMBERSHIP * finite_part(upper - lower)
        activity, allowed = entries @ rows.matrix.T, slack @ np.abs(rows.matrix).T
        excess = np.maximum(activity - rows.upper[order:], rows.lower[order:] - activity)
        inside = (excess <= allowed).all(axis=1) & np.isfinite(points).all(axis=1)
        for sign, end in ((1.0, rows.lower[0]), (-1.0, rows.upper[0])):
            if np.isfinite(end):
                # With a unit diagonal, no entry's size hides another's.
                room = sign * matrices + diagonal(slack - sign * end)
                units = np.maximum(np.abs(diagonal_of(room)), _LEAST_ROOM) ** -0.5
                even = room * units[:, :, None] * units[:, None, :]
                inside &= np.linalg.eigvalsh(even)[:, 0] >= -order * NOISE
        return inside


class SingularValueSet(SpectralSet):
    """Matrices by their singular values; `inner` does not depend on signs either."""

    _spectra = staticmethod(np.linalg.svdvals)

    def _factors(self, matrices: Array) -> tuple[Array, Array, Array]:
        is_found = matrices.ndim == 2 and not (found := dgesdd(matrices, 1, 0))[3]
        return found[:3] if is_found else np.linalg.svd(matrices, full_matrices=False)

    def _inner_support(self, spectra: Array, errors: Array) -> Array:
        return np.fmin(self.inner.support(np.abs(spectra) + errors[:, None]), np.inf)

    def holds(self, points: Array) -> Array:
        spectra = self._spectra(self._matrices(points - self.shift))
        least = np.maximum(spectra - NOISE * norm(points)[:, None], 0.0)
        return self.inner.holds(least) & np.isfinite(points).all(axis=1)
