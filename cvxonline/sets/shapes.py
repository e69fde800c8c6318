"""Which closed-form set, if any, a non-linear constraint is."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dgejsv

from cvxonline.core.errors import EmptySetError
from cvxonline.core.exact import fractions, squared_length
from cvxonline.core.kinds import Kind
from cvxonline.core.primitives import Array, norm
from cvxonline.core.rounding import is_even, outer_box, sum_error
from cvxonline.core.tolerances import EVEN, LAST_DIGIT, LAST_DIGITS, NOISE, SAME
from cvxonline.sets.balls import Ball, Ellipsoid, L1Ball, SecondOrderCone
from cvxonline.sets.boxes import Box
from cvxonline.sets.description import Shape, ShapeKind
from cvxonline.sets.domain import Domain
from cvxonline.sets.linear import Linear, linear_set, ordered
from cvxonline.sets.matrices import EigenvalueSet, SingularValueSet
from cvxonline.solvers.linear import EMPTY

_LARGEST_ELLIPSOID = 3000
# A closed form that rounding may have distorted by more than this share is not used.
_MOST_BLUR = 1e-7


class Axes(NamedTuple):
    """inner' inner as axes' diag(squares) axes, up to the share `blur`. None is the identity."""

    squares: Array
    axes: Array | None
    blur: float


class Placed:
    """A shape on the `entries` of the decision that it involves."""

    def __init__(self, shape: Shape, entries: Array) -> None:
        self.shape, self.inner = shape, sp.csr_array(shape.inner[:, entries])
        self.tilt = shape.level[:, entries].toarray().ravel()
        self._back = self.inner.T.tocsr()

    @cached_property
    def _gram(self) -> sp.csr_array:
        return self._back @ self.inner

    @cached_property
    def _squares(self) -> Array | None:
        """The diagonal of inner' inner, if that is all of it."""
        gram, entries = self._gram.tocoo(), self._gram.diagonal()
        sizes = np.sqrt(entries)[gram.row] * np.sqrt(entries)[gram.col]
        is_diagonal = (np.abs(gram.data) <= SAME * sizes) | (gram.row == gram.col)
        return entries if is_diagonal.all() else None

    @cached_property
    def stretch(self) -> float | None:
        """The factor by which `inner` stretches every vector, if there is one."""
        squares = self._squares
        is_uniform = squares is not None and np.ptp(squares) <= 2 * SAME * squares.max()
        return float(np.sqrt(squares.mean())) if squares is not None and is_uniform else None

    @cached_property
    def _is_entrywise(self) -> bool:
        """Whether each row of `inner` has at most one entry."""
        return bool(np.diff(self.inner.indptr).max(initial=0) <= 1)

    @cached_property
    def _blur(self) -> float:
        """The share by which taking inner' inner for diagonal, or for uniform, may be off."""
        if self._is_entrywise and (self._gram.diagonal() == 1).all():
            return 0.0
        return 2 * SAME * (1 if self._is_entrywise else max(self.inner.shape))

    @cached_property
    def _axes(self) -> Axes | None:
        if self._squares is not None:
            return Axes(self._squares, None, self._blur) if self._squares.all() else None
        height, width = self.inner.shape
        if height < width or width > _LARGEST_ELLIPSOID:
            return None
        inner, lengths = self.inner.toarray(), np.sqrt(self._gram.diagonal())
        if is_even(lengths):
            _, values, axes = np.linalg.svd(inner, full_matrices=False)
        else:
            # Jacobi's method is as accurate as if the columns were of one length.
            values, _, vectors, work, _, _ = dgejsv(inner, joba=0, jobu=0, jobv=0, jobr=0, jobp=0)
            values, axes = values * (work[0] / work[1]), vectors.T
        if not values.min() > 0:
            return None
        # The check: `inner` takes the semi-axes to orthonormal vectors, and `axes` undoes them.
        images, terms = inner @ (axes.T / values), np.abs(inner) @ np.abs(axes.T / values)
        checks = images.T @ images, (values[:, None] * axes) @ (axes.T / values)
        blur = sum(np.linalg.norm(each - np.eye(width)) for each in checks)
        condition = np.linalg.norm(terms)
        blur += sum_error(width) * condition ** (1 + self.shape.is_factored)
        return Axes(values**2, axes, float(blur)) if blur <= _MOST_BLUR else None

    @property
    def is_cylinder(self) -> bool:
        """Whether some direction changes neither `inner` nor the level."""
        return self.inner.shape[0] + self.tilt.any() < self.inner.shape[1]

    @cached_property
    def is_symmetric(self) -> bool:
        """Whether `inner` ranges over all symmetric matrices."""
        order, (height, width) = self.shape.height, self.inner.shape
        if height != order**2 or width != order * (order + 1) // 2:
            return False
        mirrored = self.inner[np.arange(height).reshape(order, order).T.ravel()]
        return _is_same(self.inner, mirrored)

    def numbers(self, offsets: Array) -> tuple[Array, float]:
        """The inner function and the level where x is 0."""
        return self.shape.inner @ offsets, float((self.shape.level @ offsets)[0])

    def alone(self, offsets: Array) -> Domain | None:
        """The set of this constraint, if it has a closed form."""
        kind, (inner, level) = self.shape.kind, self.numbers(offsets)
        if kind is ShapeKind.SQUARES:
            return self._quadric(inner, level)
        if kind is ShapeKind.EIGENVALUE:
            return eigenvalue_set([self], None, offsets)
        if self.tilt.any() or kind is ShapeKind.OTHER:
            return self._cone(inner, level) if kind is ShapeKind.NORM else None
        if level > 0:
            raise EmptySetError(EMPTY)
        if kind is ShapeKind.NORM:
            return self._quadric(inner, -(level**2))
        if not self.stretch:
            return None
        middle, radius = -(self._back @ inner) / self.stretch**2, -level / self.stretch
        height, width = self.inner.shape
        if not self._vanishes(middle, inner):
            return None
        if radius == 0:
            return Box(middle, middle)
        if kind is ShapeKind.L1:
            blur = self._blur and self._blur + LAST_DIGIT * np.abs(middle).sum() / radius
            return L1Ball(middle, radius, blur) if height == width == self.inner.nnz else None
        if height != width and not self.is_symmetric:
            return None
        shape = self.shape.height, height // self.shape.height
        ones = np.ones(min(shape))
        placing = self.inner / self.stretch, middle, shape
        if kind is ShapeKind.NUCLEAR:
            return SingularValueSet("nuclear ball", L1Ball(0 * ones, radius), *placing)
        return SingularValueSet("spectral ball", Box(-radius * ones, radius * ones), *placing)

    def _vanishes(self, point: Array, inner: Array) -> bool:
        """Whether the inner function is 0 at a point, each entry up to its own rounding."""
        terms = abs(self.inner) @ np.abs(point) + np.abs(inner)
        return bool((np.abs(self.inner @ point + inner) <= SAME * terms).all())

    def _quadric(self, inner: Array, level: float) -> Domain | None:
        if self._axes is None:
            return None
        squares, axes, blur = self._axes
        middle, missed = np.zeros(len(squares)), inner
        # Each further pass removes what rounding left of the one before.
        for _ in range(1 if self._is_entrywise and not blur else 3):
            pull = self._back @ missed + self.tilt / 2
            step = pull / squares if axes is None else (axes @ pull / squares) @ axes
            middle = middle - step
            missed = self.inner @ middle + inner
        terms = np.array([missed @ missed, self.tilt @ middle, level])
        squared, noise, error = -terms.sum(), 0.0, 0.0
        if blur or terms[:2].any():
            count = np.diff(self.inner.indptr).max()
            noise = norm(sum_error(count) * (abs(self.inner) @ np.abs(middle) + np.abs(inner)))
            sizes = terms[0] + np.abs(self.tilt) @ np.abs(middle) + abs(level)
            error = sum_error(len(inner)) * sizes + noise * (2 * norm(missed) + noise)
        elif self.shape.kind is ShapeKind.SQUARES and squared > 0:
            error = LAST_DIGITS * squared * (squared_length(np.sqrt(squared)) < fractions(squared))
        if squared < -error - blur * np.abs(terms).sum():
            raise EmptySetError(EMPTY)
        if squared <= 0:
            return Box(middle, middle)
        blur += np.sqrt(1 + error / squared) - 1 + noise / np.sqrt(squared)
        lengths = np.sqrt(squared / squares)
        if len(middle) == 1:
            return Box(*outer_box(middle, lengths * (1 + blur)))
        if np.ptp(lengths) <= SAME * lengths.max():
            return Ball(middle, float(lengths[0]), float(blur + np.ptp(lengths) / lengths[0]))
        return Ellipsoid(middle, lengths, axes, float(blur))

    def _cone(self, inner: Array, level: float) -> Domain | None:
        if self._squares is None or np.count_nonzero(self.tilt) != 1:
            return None
        is_axis = self.tilt != 0
        across = self._squares[~is_axis]
        if self._squares[is_axis].any() or np.ptp(across) > SAME * across.max():
            return None
        rise = self.tilt[is_axis][0]
        apex = np.where(is_axis, -level / rise, -(self._back @ inner) / across[0])
        if not (self._is_entrywise and self._vanishes(apex, inner)):
            return None
        return SecondOrderCone(apex, -np.sign(self.tilt), abs(rise) / np.sqrt(across[0]))


def _is_same(first: sp.csr_array, second: sp.csr_array) -> bool:
    """Whether two sparse matrices agree in each entry, up to its rounding."""
    return bool((abs(first - second) - 4 * SAME * abs(first)).max() <= 0)


def eigenvalue_set(shapes: list[Placed], linear: Linear | None, offsets: Array) -> Domain | None:
    """Limits on one symmetric matrix's eigenvalues and its trace, if the constraints are that."""
    first, order = shapes[0], shapes[0].shape.height
    if not all(each.stretch and each.is_symmetric and not each.tilt.any() for each in shapes):
        return None
    embedding = first.inner / np.copysign(first.stretch or 1.0, first.inner.data[0])
    identity = embedding.T @ np.eye(order).ravel()
    limits = []
    for each in shapes:
        factor = (each.inner.multiply(embedding)).sum() / len(identity)
        if not _is_same(each.inner, factor * embedding):
            return None
        inner, level = each.numbers(offsets)
        limits.append((-(embedding.T @ inner + level * identity) / factor, factor))
    # Each limit is a multiple of the identity away from the shift, which the smallest sets.
    edge = min((edge for edge, _ in limits), key=norm)
    least = EVEN * np.abs(edge[identity != 0]).min()
    base = np.clip(edge @ identity / order, -least, least)
    lower, upper, shift = -np.inf, np.inf, edge - base * identity
    for own, factor in limits:
        end = base + (own - edge) @ identity / order
        terms = np.abs(own) + np.abs(edge) + abs(end) * np.abs(identity)
        if (np.abs(own - end * identity - shift) > NOISE * terms).any():
            return None
        lower, upper = (lower, min(upper, end)) if factor > 0 else (max(lower, end), upper)
    matrix, low, high = np.zeros((0, order)), np.zeros(0), np.zeros(0)
    if linear is not None:
        along = linear.matrix @ identity / order
        is_trace = np.allclose(linear.matrix, np.outer(along, identity), rtol=4 * SAME, atol=0)
        if np.isfinite(linear[:2]).any() or len(along) > 1 or not is_trace:
            return None
        matrix = np.outer(along, np.ones(order))
        low, high = linear.low - linear.matrix @ shift, linear.high - linear.matrix @ shift
    ends = ordered(np.full(order, lower), np.full(order, upper))
    values = linear_set(Linear(*ends, matrix, low, high))
    if not values.degrees_of_freedom:
        point = shift + values.center[0] * identity
        return Box(point, point)
    name = "spectraplex" if values.kind is Kind.SIMPLEX else "eigenvalue limits"
    if not len(matrix) and np.isinf(upper - lower):
        name = "PSD cone"
    return EigenvalueSet(name, values, embedding, shift, (order, order))
