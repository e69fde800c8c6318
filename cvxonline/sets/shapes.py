"""Which closed-form set, if any, a non-linear constraint is."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxonline.core.errors import EmptySetError
from cvxonline.core.primitives import EPSILON, Array, norm
from cvxonline.sets.balls import Ball, Ellipsoid, L1Ball, SecondOrderCone
from cvxonline.sets.boxes import Box
from cvxonline.sets.description import Shape
from cvxonline.sets.domain import Domain
from cvxonline.sets.linear import SAME, Linear, linear_set, ordered
from cvxonline.sets.matrices import EigenvalueSet, SingularValueSet
from cvxonline.sets.polyhedra import EMPTY

_LARGEST_ELLIPSOID = 3000


class Placed:
    """A shape on the `entries` of the decision that it involves."""

    def __init__(self, shape: Shape, entries: Array) -> None:
        self.shape, self.inner = shape, sp.csr_array(shape.inner[:, entries])
        self.tilt = shape.level[:, entries].toarray().ravel()
        self._back = self.inner.T.tocsr()

    @cached_property
    def _gram(self) -> Any:
        return self._back @ self.inner

    @cached_property
    def _squares(self) -> Array | None:
        """The diagonal of inner' inner, if that is all of it."""
        entries = self._gram.diagonal()
        off = abs(self._gram - sp.diags_array(entries)).max()
        return entries if off <= 1e-14 * entries.max() else None

    @cached_property
    def stretch(self) -> float | None:
        """The factor by which `inner` stretches every vector, if there is one."""
        squares = self._squares
        is_uniform = squares is not None and np.ptp(squares) <= 1e-14 * squares.max()
        return float(np.sqrt(squares.mean())) if squares is not None and is_uniform else None

    @cached_property
    def _axes(self) -> tuple[Array, Array | None] | None:
        if self._squares is not None:
            return (self._squares, None) if self._squares.all() else None
        height, width = self.inner.shape
        if height < width or width > _LARGEST_ELLIPSOID:
            return None
        _, values, axes = np.linalg.svd(self.inner.toarray(), full_matrices=False)
        return (values**2, axes) if values[-1] > 1e-7 * values[0] else None

    @cached_property
    def is_symmetric(self) -> bool:
        """Whether `inner` ranges over all symmetric matrices."""
        order, (height, width) = self.shape.height, self.inner.shape
        if height != order**2 or width != order * (order + 1) // 2:
            return False
        mirrored = self.inner[np.arange(height).reshape(order, order).T.ravel()]
        return bool(abs(self.inner - mirrored).max() <= SAME * abs(self.inner).max())

    def numbers(self, offsets: Array) -> tuple[Array, float]:
        """The inner function and the level where x is 0."""
        return self.shape.inner @ offsets, float((self.shape.level @ offsets)[0])

    def alone(self, offsets: Array) -> Domain | None:
        """The set of this constraint, if it has a closed form."""
        kind, (inner, level) = self.shape.kind, self.numbers(offsets)
        if kind == "squares":
            return self._quadric(inner, level)
        if kind == "eigenvalue":
            return eigenvalue_set([self], None, offsets)
        if self.tilt.any() or kind == "other":
            return self._cone(inner, level) if kind == "norm" else None
        if level > 0:
            raise EmptySetError(EMPTY)
        if kind == "norm":
            return self._quadric(inner, -(level**2))
        if not self.stretch:
            return None
        middle, radius = -(self._back @ inner) / self.stretch**2, -level / self.stretch
        height, width = self.inner.shape
        if norm(self.inner @ middle + inner) > SAME * norm(inner):
            return None
        if radius == 0:
            return Box(middle, middle)
        if kind == "l1":
            return L1Ball(middle, radius) if height == width == self.inner.nnz else None
        if height != width and not self.is_symmetric:
            return None
        shape = self.shape.height, height // self.shape.height
        ones = np.ones(min(shape))
        values = (
            L1Ball(0 * ones, radius) if kind == "nuclear" else Box(-radius * ones, radius * ones)
        )
        return SingularValueSet(f"{kind} ball", values, self.inner / self.stretch, middle, shape)

    def _quadric(self, inner: Array, level: float) -> Domain | None:
        if self._axes is None:
            return None
        squares, axes = self._axes
        pull = self._back @ inner + self.tilt / 2
        middle = 0.0 - (pull / squares if axes is None else (axes @ pull / squares) @ axes)
        terms = np.array([norm(self.inner @ middle + inner) ** 2, self.tilt @ middle, level])
        if terms.sum() > SAME * (np.abs(terms).sum() + EPSILON * inner @ inner):
            raise EmptySetError(EMPTY)
        lengths = np.sqrt(max(-terms.sum(), 0.0) / squares)
        if len(middle) == 1 or not lengths.any():
            return Box(middle - lengths, middle + lengths)
        if np.ptp(lengths) <= 1e-14 * lengths.max():
            return Ball(middle, float(lengths[0]))
        return Ellipsoid(middle, lengths, axes)

    def _cone(self, inner: Array, level: float) -> Domain | None:
        if self._squares is None or np.count_nonzero(self.tilt) != 1:
            return None
        is_axis = self.tilt != 0
        across = self._squares[~is_axis]
        if self._squares[is_axis].any() or np.ptp(across) > 1e-14 * across.max():
            return None
        rise = self.tilt[is_axis][0]
        apex = np.where(is_axis, -level / rise, -(self._back @ inner) / across[0])
        if norm(self.inner @ apex + inner) > SAME * norm(inner):
            return None
        return SecondOrderCone(apex, -np.sign(self.tilt), abs(rise) / np.sqrt(across[0]))


def eigenvalue_set(shapes: list[Placed], linear: Linear | None, offsets: Array) -> Domain | None:
    """Limits on one symmetric matrix's eigenvalues and its trace, if the constraints are that."""
    first, order = shapes[0], shapes[0].shape.height
    if not all(each.stretch and each.is_symmetric and not each.tilt.any() for each in shapes):
        return None
    embedding = first.inner / np.copysign(first.stretch or 1.0, first.inner.data[0])
    identity = embedding.T @ np.eye(order).ravel()
    lower, upper, shift = -np.inf, np.inf, np.zeros(len(identity))
    for each in shapes:
        factor = (each.inner.multiply(embedding)).sum() / len(identity)
        if abs(each.inner - factor * embedding).max() > SAME * abs(factor):
            return None
        inner, level = each.numbers(offsets)
        edge = -(embedding.T @ inner + level * identity) / factor
        end = edge @ identity / order
        shift = edge - end * identity if each is first else shift
        if norm(edge - end * identity - shift) > SAME * norm(edge):
            return None
        lower, upper = (lower, min(upper, end)) if factor > 0 else (max(lower, end), upper)
    matrix, low, high = np.zeros((0, order)), np.zeros(0), np.zeros(0)
    if linear is not None:
        along = linear.matrix @ identity / np.sqrt(order)
        if np.isfinite(linear[:2]).any() or len(along) > 1 or (np.abs(along) < 1 - 1e-14).any():
            return None
        matrix, low, high = (
            np.outer(np.sign(along), np.full(order, order**-0.5)),
            linear.low,
            linear.high,
        )
    lower, upper = ordered(lower, upper)
    values = linear_set(Linear(np.full(order, lower), np.full(order, upper), matrix, low, high))
    if not values.degrees_of_freedom:
        point = shift + values.center[0] * identity
        return Box(point, point)
    is_cone = not len(matrix) and np.isinf(upper - lower)
    name = (
        "PSD cone"
        if is_cone
        else "spectraplex"
        if values.name == "simplex"
        else "eigenvalue limits"
    )
    return EigenvalueSet(name, values, embedding, shift, (order, order))
