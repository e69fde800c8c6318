"""Quadratic programs over a polyhedron, by DAQP."""

from __future__ import annotations

from functools import cached_property

import daqp
import numpy as np

from cvxonline.core.primitives import Array, diagonal_of, norm
from cvxonline.core.rounding import power_of_two
from cvxonline.core.tolerances import LAST_DIGIT
from cvxonline.solvers.linear import Rows

# What DAQP takes for infinity.
_FAR = 1e30
_ACTIVE, _AT_LOWER, _EQUALITY = 1, 2, 5
# DAQP's tolerances are absolute, so every problem is scaled to unit size first.
_TOLERANCES = (1e-13, 1e-11, 1e-9)
_SETTINGS = {"time_limit": 60.0, "eq_reduction": -1}
# Unless it is rescaled, DAQP takes a matrix with a more uneven diagonal for singular.
_EVEN = 1e7
# A constraint with less room than this, at unit size, is guessed to be active.
_TOUCHING = 1e-11


def minimise_quadratics(
    rows: Rows, hessians: Array, gradients: Array, points: Array, widths: Array
) -> tuple[Array, Array]:
    """For each point z, the least of g'(x - z) + (x - z)'H(x - z)/2, and its multipliers.

    `widths` are typical extents of the set, for all entries or for each, and may be infinite.
    Where DAQP fails, both results are NaN.
    """
    entries, kinds = diagonal_of(hessians), _kinds(rows)
    is_even = entries.max(axis=1) <= _EVEN * entries.min(axis=1)
    steps, multipliers = np.empty(points.shape), np.empty((len(points), len(rows.lower)))
    ends = np.array(rows[1:])[:, None] - rows.activity(points)
    # Constraints that meet in a point must not be parted by its rounding.
    ends[np.abs(ends) <= LAST_DIGIT * rows.terms(points)] = 0.0
    if is_even.any():
        own = slice(None) if is_even.all() else is_even
        problems = hessians[own], gradients[own], ends[0, own], ends[1, own], widths.max()
        steps[own], multipliers[own] = _steps(rows.matrix, kinds, *problems)
    for k in np.flatnonzero(~is_even):
        stretch = np.sqrt(entries[k].min() / entries[k])
        matrix = rows.matrix * stretch
        lengths = np.append(stretch, norm(matrix))
        scaled = hessians[k, None] * np.outer(stretch, stretch), gradients[k, None] * stretch
        lower, upper = ends[:, k, None] / lengths
        matrix, width = matrix / lengths[len(stretch) :, None], (widths / stretch).max()
        (step,), (found,) = _steps(matrix, kinds, *scaled, lower, upper, width)
        steps[k], multipliers[k] = step * stretch, found / lengths
    return points + steps, multipliers


def _kinds(rows: Rows) -> Array:
    """DAQP's flag for each constraint."""
    return np.where(rows.lower == rows.upper, _EQUALITY, 0).astype(np.intc)


def _steps(
    matrix: Array,
    kinds: Array,
    hessians: Array,
    gradients: Array,
    lower: Array,
    upper: Array,
    width: float,
) -> tuple[Array, Array]:
    """The least of g's + s'Hs/2 with lower <= [s, matrix @ s] <= upper, and the multipliers."""
    dimension = matrix.shape[1]
    curvature = np.einsum("...ii->...", hessians) / dimension
    outside = np.maximum(lower, -upper).max(axis=1)
    sizes = np.maximum(np.minimum(width, norm(gradients) / curvature), outside)
    sizes = np.where(sizes > 0, sizes, 1.0)
    units = (curvature * sizes)[:, None]
    hessians, gradients = hessians / curvature[:, None, None], gradients / units
    lower, upper = (np.clip(end / sizes[:, None], -_FAR, _FAR) for end in (lower, upper))
    if (is_equality := kinds == _EQUALITY).any():
        # Curvature across the equalities changes no answer, and improves the conditioning.
        normals = np.concatenate([np.eye(dimension), matrix])[is_equality]
        hessians = hessians + normals.T @ normals
        gradients = gradients - upper[:, is_equality] @ normals
    # The constraints that a point already touches are the likeliest to be active.
    at_lower = np.where(lower > -_TOUCHING, _ACTIVE | _AT_LOWER, 0)
    touching = np.where(upper < _TOUCHING, _ACTIVE, at_lower)
    guesses = np.maximum(touching, kinds).astype(np.intc)
    steps, multipliers = np.full(gradients.shape, np.nan), np.full(upper.shape, np.nan)
    for k, guess in enumerate(guesses):
        problem = hessians[k], gradients[k], matrix, upper[k], lower[k]
        for start, tolerance in [(guess, _TOLERANCES[0]), *((kinds, each) for each in _TOLERANCES)]:
            step, _, flag, info = daqp.solve(*problem, start, primal_tol=tolerance, **_SETTINGS)
            if flag > 0:
                steps[k], multipliers[k] = step, info["lam"]
                break
    return steps * sizes[:, None], multipliers * units


class Projector:
    """Projects on one polyhedron, starting each solve from the last one's active constraints.

    That start is all of its state, so a copy of `warm_start` repeats a result to the last bit.
    """

    def __init__(self, rows: Rows, size: float) -> None:
        self.rows, self.size = rows, float(power_of_two(size))
        self._kinds = _kinds(rows)
        self._flags = np.array([0, _ACTIVE, _ACTIVE | _AT_LOWER], dtype=np.intc)
        self.warm_start = self._kinds

    def __reduce__(self) -> tuple[object, ...]:
        return Projector, (self.rows, self.size)

    def inherit(self, other: Projector) -> None:
        """Start from another polyhedron's active constraints, if they are of the same kinds."""
        if np.array_equal(self._kinds, other._kinds):
            is_lower = other.warm_start == (_ACTIVE | _AT_LOWER)
            is_there = np.isfinite(np.where(is_lower, self.rows.lower, self.rows.upper))
            self.warm_start = other.warm_start * is_there

    @cached_property
    def _model(self) -> daqp.Model | None:
        """DAQP's workspace, or None if it takes the equalities for contradictory."""
        model, identity = daqp.Model(), np.eye(self.rows.matrix.shape[1])
        model.settings = _SETTINGS | {"primal_tol": _TOLERANCES[0]}
        lower, upper = (np.clip(end / self.size, -_FAR, _FAR) for end in self.rows[1:])
        flag, _ = model.setup(
            identity, 0 * identity[0], self.rows.matrix, upper, lower, self._kinds
        )
        return model if flag >= 0 else None

    def __call__(self, y: Array) -> tuple[Array, Array]:
        """The nearest point and the multipliers, which are NaN where DAQP fails."""
        if self._model is not None:
            self._model.update(f=y / -self.size, sense=self.warm_start)
            x, _, flag, info = self._model.solve()
            if flag > 0 and np.isfinite(info["lam"].sum()):
                self.signs = np.sign(info["lam"])
                return x * self.size, info["lam"] * self.size
        self.warm_start, identity = self._kinds, np.eye(len(y))[None]
        found = minimise_quadratics(self.rows, identity, 0 * y[None], y[None], np.full(1, np.inf))
        return found[0][0], found[1][0]

    @property
    def signs(self) -> Array:
        """The warm start as a sign for each constraint: 1 at its upper end, -1 at its lower."""
        return np.where(self.warm_start & _AT_LOWER, -1, self.warm_start & _ACTIVE)

    @signs.setter
    def signs(self, signs: Array) -> None:
        self.warm_start = np.maximum(self._flags[signs.astype(np.intp)], self._kinds)
