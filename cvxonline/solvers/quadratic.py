"""Quadratic programs over a polyhedron, by DAQP."""

from __future__ import annotations

from typing import Any, NamedTuple

import daqp
import numpy as np
from scipy.optimize import nnls

from cvxonline.core.errors import SolverError
from cvxonline.core.primitives import Array, norm

_FAR = 1e30
_ACTIVE, _AT_LOWER, _EQUALITY = 1, 2, 5
# DAQP's tolerances are absolute, so every problem is scaled to unit size first.
_TOLERANCES = (1e-13, 1e-11, 1e-9)
_SECONDS = 60.0
_EVEN = 1e7


class Cut(NamedTuple):
    """For each row, an inequality normal @ x <= level that holds on the whole feasible set.

    `sizes` has the sizes of the terms that each entry of the normal is the sum of.
    """

    normal: Array
    level: Array
    sizes: Array

    @staticmethod
    def trivial(shape: tuple[int, ...]) -> Cut:
        """0 <= 0, for points of this shape."""
        return Cut(np.zeros(shape), np.zeros(shape[:-1]), np.zeros(shape))


class Rows(NamedTuple):
    """lower <= [x, matrix @ x] <= upper, with rows of unit length."""

    matrix: Array
    lower: Array
    upper: Array

    def activity(self, points: Array) -> Array:
        """[x, matrix @ x]."""
        return np.concatenate([points, points @ self.matrix.T], axis=-1)

    def excess(self, points: Array) -> Array:
        """By how much each point breaks the constraint that it breaks most."""
        activity = self.activity(points)
        return np.maximum(activity - self.upper, self.lower - activity).max(axis=-1)

    def normals(self) -> Array:
        """The matrix that gives `activity`."""
        return np.concatenate([np.eye(self.matrix.shape[1]), self.matrix])

    def kinds(self) -> Array:
        """DAQP's flag for each constraint."""
        return np.where(self.lower == self.upper, _EQUALITY, 0).astype(np.intc)

    def cut(self, multipliers: Array) -> Cut:
        """The combination of the constraints with these signed weights."""
        dimension = self.matrix.shape[1]
        ends = np.where(multipliers > 0, self.upper, np.where(multipliers < 0, self.lower, 0.0))
        normal = multipliers[..., :dimension] + multipliers[..., dimension:] @ self.matrix
        weights = np.abs(multipliers)
        sizes = weights[..., :dimension] + weights[..., dimension:] @ np.abs(self.matrix)
        return Cut(normal, np.vecdot(multipliers, ends), sizes)


def minimise_quadratics(
    rows: Rows, hessians: Array, gradients: Array, points: Array, sizes: Array
) -> tuple[Array, Array]:
    """For each point z, the least of g'(x - z) + (x - z)'H(x - z)/2, and its multipliers.

    `sizes` are typical lengths. Where DAQP fails, both results are NaN.
    """
    entries = np.einsum("...ii->...i", hessians)
    is_even = entries.max(axis=1) <= _EVEN * entries.min(axis=1)
    steps, multipliers = np.empty(points.shape), np.empty((len(points), len(rows.lower)))
    activity = rows.activity(points)
    lower, upper = rows.lower - activity, rows.upper - activity
    if is_even.any():
        own = slice(None) if is_even.all() else is_even
        problems = hessians[own], gradients[own], lower[own], upper[own], sizes[own]
        steps[own], multipliers[own] = _steps(rows.matrix, rows.kinds(), *problems)
    for k in np.flatnonzero(~is_even):
        # Unless it is rescaled, DAQP takes a matrix with such uneven entries for singular.
        stretch = np.sqrt(entries[k].min() / entries[k])
        matrix = rows.matrix * stretch
        lengths = np.append(stretch, norm(matrix))
        scaled = (
            hessians[k] * np.outer(stretch, stretch),
            gradients[k] * stretch,
            lower[k] / lengths,
            upper[k] / lengths,
        )
        size = max(
            norm(points[k] / stretch),
            min(sizes[k] / stretch.min(), norm(scaled[1]) / entries[k].min()),
            sizes[k],
        )
        problem = (*(each[None] for each in scaled), np.array([size]))
        (step,), (found,) = _steps(matrix / lengths[len(stretch) :, None], rows.kinds(), *problem)
        steps[k], multipliers[k] = step * stretch, found / lengths
    return points + steps, multipliers


def _steps(
    matrix: Array,
    kinds: Array,
    hessians: Array,
    gradients: Array,
    lower: Array,
    upper: Array,
    sizes: Array,
) -> tuple[Array, Array]:
    """The least of g's + s'Hs/2 with lower <= [s, matrix @ s] <= upper, and the multipliers."""
    dimension = matrix.shape[1]
    curvature = np.einsum("...ii->...", hessians) / dimension
    units = (curvature * sizes)[:, None]
    hessians, gradients = hessians / curvature[:, None, None], gradients / units
    lower, upper = (np.clip(end / sizes[:, None], -_FAR, _FAR) for end in (lower, upper))
    if (is_equality := kinds == _EQUALITY).any():
        # Curvature across the equalities changes no answer, and improves the conditioning.
        normals = np.concatenate([np.eye(dimension), matrix])[is_equality]
        hessians, gradients = (
            hessians + normals.T @ normals,
            gradients - upper[:, is_equality] @ normals,
        )
    # The constraints that a point already touches are the likeliest to be active.
    touching = np.where(upper < 1e-11, _ACTIVE, np.where(lower > -1e-11, _ACTIVE | _AT_LOWER, 0))
    guesses = np.maximum(touching, kinds).astype(np.intc)
    steps, multipliers = np.full(gradients.shape, np.nan), np.full(upper.shape, np.nan)
    model = _model(matrix, upper[0], lower[0], kinds) if len(sizes) > 1 else None
    for k in range(len(sizes)):
        flag = 0
        if model is not None:
            model.update(
                H=hessians[k], f=gradients[k], bupper=upper[k], blower=lower[k], sense=guesses[k]
            )
            step, _, flag, info = model.solve()
        for tolerance in _TOLERANCES:
            if flag > 0:
                break
            problem = hessians[k], gradients[k], matrix, upper[k], lower[k], kinds
            step, _, flag, info = daqp.solve(*problem, primal_tol=tolerance, time_limit=_SECONDS)
        if flag > 0:
            steps[k], multipliers[k] = step, info["lam"]
    return steps * sizes[:, None], multipliers * units


def least_distance(matrix: Array, upper: Array) -> Array | None:
    """The shortest w with matrix @ w <= upper, for rows of unit length; None if none is found.

    This is Lawson and Hanson's reduction to non-negative least squares, which does not mind
    constraints that are degenerate, as those of a set of minimisers are.
    """
    size = -upper.min()
    stacked = np.vstack([matrix.T, upper / size + 1e-14])
    try:
        weights, _ = nnls(stacked, np.append(np.zeros(matrix.shape[1]), -1.0))
    except RuntimeError:
        return None
    residual = stacked @ weights
    return -size * residual[:-1] / (residual[-1] + 1.0) if residual[-1] + 1.0 > 1e-12 else None


class Projector:
    """Projects on one polyhedron, starting each solve from the last one's active constraints.

    That start is all of its state, so a copy of `warm_start` repeats a result to the last bit.
    """

    def __init__(self, rows: Rows, size: float) -> None:
        self.rows, self.size = rows, size
        self._kinds = rows.kinds()
        self._flags = np.array([0, _ACTIVE, _ACTIVE | _AT_LOWER], dtype=np.intc)
        self.warm_start = self._kinds
        self._model: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Projector, (self.rows, self.size)

    def inherit(self, other: Projector) -> None:
        """Start from another polyhedron's active constraints, if they are of the same kinds."""
        if np.array_equal(self._kinds, other._kinds):
            is_lower = other.warm_start == (_ACTIVE | _AT_LOWER)
            is_there = np.isfinite(np.where(is_lower, self.rows.lower, self.rows.upper))
            self.warm_start = other.warm_start * is_there

    def __call__(self, y: Array) -> tuple[Array, Array]:
        """The nearest point, and the multipliers."""
        if self._model is None:
            lower, upper = (np.clip(end / self.size, -_FAR, _FAR) for end in self.rows[1:])
            self._model = _model(self.rows.matrix, upper, lower, self._kinds)
        self._model.update(f=y / -self.size, sense=self.warm_start)
        x, _, flag, info = self._model.solve()
        multipliers = info["lam"]
        if flag > 0:
            x, multipliers = x * self.size, multipliers * self.size
        else:
            x, multipliers = self._from_cold(y)
        signs = np.sign(multipliers).astype(np.intp)
        self.warm_start = np.maximum(self._flags[signs], self._kinds)
        return x, multipliers

    def _from_cold(self, y: Array) -> tuple[Array, Array]:
        if not np.isfinite(y).all():
            return np.full_like(y, np.nan), np.zeros(len(self._kinds))
        size, identity = np.array([max(self.size, norm(y))]), np.eye(len(y))[None]
        (x,), (multipliers,) = minimise_quadratics(self.rows, identity, 0 * y[None], y[None], size)
        if np.isnan(x).any():
            raise SolverError(
                "DAQP could not project on the feasible set, which may be empty or nearly so. "
                'Check the constraints, or name a solver, as in solver="CLARABEL".'
            )
        return x, multipliers


def _model(matrix: Array, upper: Array, lower: Array, kinds: Array) -> Any:
    """A DAQP workspace for projecting the origin; `update` makes it any other problem."""
    model, dimension = daqp.Model(), matrix.shape[1]
    model.settings = {"primal_tol": _TOLERANCES[0], "time_limit": _SECONDS, "eq_reduction": -1}
    model.setup(np.eye(dimension), np.zeros(dimension), matrix, upper, lower, kinds)
    return model
