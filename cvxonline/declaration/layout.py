"""Where each variable lies in the one flat vector that a learner sees."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxonline.core.errors import DataError
from cvxonline.core.primitives import Array
from cvxonline.declaration.data import as_floats, fit_shape
from cvxonline.declaration.names import ByVariable
from cvxonline.declaration.trees import label

# An array, or `{variable: array}`. Which of them depends on the problem, so no type can say.
Point: TypeAlias = Any
# A point that flattening changes by less than this share had only rounding off its structure.
_SAME_POINT = 1e-9


@dataclass(frozen=True)
class Layout:
    """The variables in order, each in C order.

    A symmetric variable keeps its upper triangle with the off-diagonal entries times sqrt 2, so
    that flat distances are Frobenius distances and every flat vector is a symmetric matrix.
    """

    variables: tuple[Any, ...]

    @cached_property
    def _bases(self) -> list[Any]:
        return [_basis(variable) for variable in self.variables]

    @cached_property
    def _starts(self) -> list[int]:
        return np.cumsum([0, *(basis.shape[1] for basis in self._bases)]).tolist()

    @property
    def dimension(self) -> int:
        """The length of the flat vector."""
        return self._starts[-1]

    def position(self, variable: cp.Variable) -> int | None:
        """The variable's place among the variables, or None if it is not one of them."""
        return next((k for k, own in enumerate(self.variables) if own is variable), None)

    def embedding(self, position: int) -> sp.csr_array:
        """The sparse matrix that takes the flat vector to one variable's entries."""
        basis = self._bases[position].tocoo()
        where = (basis.coords[0], basis.coords[1] + self._starts[position])
        return sp.csr_array((basis.data, where), shape=(basis.shape[0], self.dimension))

    def extract(self, flat: Array, position: int) -> Array:
        """One variable's value from flat points; leading axes stay."""
        basis, shape = self._bases[position], self.variables[position].shape
        entries = flat[..., self._starts[position] : self._starts[position + 1]]
        if basis.shape[0] != basis.shape[1]:
            entries = entries.reshape(-1, basis.shape[1]) @ basis.T
        return entries.reshape(flat.shape[:-1] + shape)

    def shaped(self, flat: Array) -> Point:
        """Flat points as the user knows them: an array, or `{variable: array}`."""
        if len(self.variables) == 1:
            return self.extract(flat, 0)
        return ByVariable({each: self.extract(flat, k) for k, each in enumerate(self.variables)})

    def flat(self, point: Point, name: str = "The point", rounds: int | None = None) -> Array:
        """A user's point as a flat vector, or `rounds` points as the rows of a matrix."""
        leading = () if rounds is None else (rounds,)
        parts = []
        for variable, basis in zip(self.variables, self._bases, strict=True):
            value = as_floats(self._part(point, variable, name), name)
            fitted = fit_shape(value, leading + variable.shape)
            if fitted is None:
                raise DataError(
                    f"{name} has shape {value.shape}, but {label(variable)} needs "
                    f"{leading + variable.shape}."
                )
            if not np.isfinite(fitted).all():
                raise DataError(f"{name} has missing or infinite entries.")
            entries = fitted.reshape(*leading, variable.size)
            parts.append(entries if basis.shape[0] == basis.shape[1] else entries @ basis)
        return np.concatenate(parts, axis=-1)

    def keeps(self, point: Point, flat: Array) -> bool:
        """Whether a point had the symmetry and the zeros of its variables, which `flat` imposes."""
        given = np.concatenate(
            [as_floats(self._part(point, v, ""), "").ravel() for v in self.variables]
        )
        return bool(
            np.linalg.norm(self._entries @ flat - given) <= _SAME_POINT * np.linalg.norm(given)
        )

    def over_entries(self, matrix: Array) -> Array:
        """A quadratic form of the flat vector as one of all the variables' entries."""
        return self._entries @ (self._entries @ matrix).T

    def over_flat(self, matrix: Array) -> Array:
        """Undo `over_entries`."""
        order = self._entries.shape[0]
        if (fitted := fit_shape(matrix, (order, order))) is None:
            raise DataError(f"The matrix has shape {matrix.shape}, but needs {(order, order)}.")
        return self._entries.T @ (self._entries.T @ fitted.T).T

    @cached_property
    def names(self) -> list[str]:
        """A distinct name for each variable, the same in every process."""
        unnamed = (
            ["x"] if len(self.variables) == 1 else [f"x{k + 1}" for k in range(len(self.variables))]
        )
        own = [
            u if v.name() == f"var{v.id}" else v.name()
            for v, u in zip(self.variables, unnamed, strict=True)
        ]
        return [name if own.count(name) == 1 else f"{name} ({k + 1})" for k, name in enumerate(own)]

    @cached_property
    def _entries(self) -> sp.csr_array:
        return sp.block_diag(self._bases, format="csr")

    def _part(self, point: Point, variable: cp.Variable, name: str) -> Point:
        if isinstance(point, Mapping):
            if variable not in point:
                raise DataError(f"{name} has no value for {label(variable)}.")
            return point[variable]
        if len(self.variables) > 1:
            raise DataError(f"{name} must be {{variable: value}}: there are several variables.")
        return point


def hidden_constraints(variables: Sequence[Any]) -> list[Any]:
    """The constraints that the variables' attributes stand for."""
    constraints = []
    for variable in variables:
        has = variable.attributes
        if has["nonneg"] or has["pos"]:
            constraints.append(variable >= 0)
        if has["nonpos"] or has["neg"]:
            constraints.append(variable <= 0)
        if has["PSD"]:
            constraints.append(variable >> 0)
        if has["NSD"]:
            constraints.append(variable << 0)
        if has["bounds"] is not None:
            lower, upper = (_bound(end) for end in variable.bounds)
            constraints += [variable >= lower, variable <= upper]
    return constraints


def _bound(end: cp.Expression) -> cp.Expression | Array:
    return end if isinstance(end, cp.Expression) or sp.issparse(end) else np.asarray(end, float)


def _basis(variable: cp.Variable) -> sp.csr_array | None:
    """Orthonormal columns that span the values that the variable can take."""
    has, size = variable.attributes, variable.size
    if variable.ndim < 2 and has["sparsity"] is False:
        return sp.eye_array(size, format="csr")
    places = np.arange(size).reshape(variable.shape)
    free = np.ones(variable.shape, dtype=bool)
    if has["diag"]:
        free = np.eye(len(places), dtype=bool)
    elif has["sparsity"] is not False:
        free = np.zeros_like(free)
        free[tuple(variable.sparse_idx)] = True
    mirror = places
    if has["symmetric"] or has["PSD"] or has["NSD"]:
        mirror = places.swapaxes(-1, -2)
        free = free & free.swapaxes(-1, -2) & (places <= mirror)
    own, opposite = places[free], mirror[free]
    halves = np.tile(np.where(own == opposite, 0.5, np.sqrt(0.5)), 2)
    where = (np.concatenate([own, opposite]), np.tile(np.arange(len(own)), 2))
    return sp.csr_array((halves, where), shape=(size, len(own)))
