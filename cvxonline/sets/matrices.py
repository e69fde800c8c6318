"""Sets of matrices whose eigenvalues, or singular values, lie in a set of vectors."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from cvxonline.core.calls import interpreted
from cvxonline.core.primitives import Array, join
from cvxonline.sets.domain import Domain


class SpectralSet(Domain):
    """The x for which embedding @ (x - shift) is a matrix whose spectrum lies in `inner`.

    The sparse `embedding` is an isometry, and `inner` does not depend on the order of its entries.
    """

    def __init__(
        self, name: str, inner: Domain, embedding: Any, shift: Array, shape: tuple[int, int]
    ) -> None:
        self.name, self.inner, self.shift, self.shape = name, inner, shift, shape
        self.embedding = embedding.toarray() if len(shift) <= 100 else embedding
        self._back, self.dimension = self.embedding.T, len(shift)

    @abstractmethod
    def _factors(self, matrices: Array) -> tuple[Array, Array, Array]:
        """U, s and V' with matrix == U diag(s) V'."""

    @interpreted
    def project(self, y: Array) -> Array:
        return self.project_many(y[None])[0] if np.isfinite(y).all() else y

    def project_many(self, rows: Array) -> Array:
        left, spectra, right = self._decomposed(rows - self.shift)
        nearest = self.inner.project_many(spectra)
        is_member = (nearest == spectra).all(axis=1, keepdims=True)
        return np.where(is_member, rows, self._composed(left, nearest, right))

    def support(self, directions: Array) -> Array:
        return directions @ self.shift + self.inner.support(self._decomposed(directions)[1])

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
    def radius(self) -> float:
        return self.inner.radius

    @cached_property
    def inradius(self) -> float:
        return self.inner.inradius

    @cached_property
    def diameter(self) -> float:
        # Two members can be as far apart as two spectra in opposite orders, and no farther.
        return self.inner.diameter

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        return self.center - self.radius, self.center + self.radius

    @cached_property
    def _identity(self) -> Array:
        return self._back @ np.eye(*self.shape).ravel()

    def _decomposed(self, rows: Array) -> tuple[Array, Array, Array]:
        return self._factors(
            (self.embedding @ np.where(np.isfinite(rows), rows, 0.0).T).T.reshape(-1, *self.shape)
        )

    def _composed(self, left: Array, spectra: Array, right: Array) -> Array:
        return self.shift + (self._back @ join((left * spectra[:, None, :]) @ right).T).T


class EigenvalueSet(SpectralSet):
    """Symmetric matrices by their eigenvalues."""

    def _factors(self, matrices: Array) -> tuple[Array, Array, Array]:
        spectra, vectors = np.linalg.eigh(matrices)
        return vectors, spectra, vectors.mT


class SingularValueSet(SpectralSet):
    """Matrices by their singular values; `inner` does not depend on signs either."""

    def _factors(self, matrices: Array) -> tuple[Array, Array, Array]:
        return np.linalg.svd(matrices, full_matrices=False)
