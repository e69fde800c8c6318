"""DAQP's exact answers to a small quadratic program of unit size, whose matrices stay the same."""

from __future__ import annotations

from typing import NamedTuple

import daqp
import numpy as np

from cvxonline.core.primitives import Array
from cvxonline.solvers.hulls import solutions
from cvxonline.solvers.quadratic import EQUALITY, FAR

_FEASIBLE = 1e-12
_DAQP = {"primal_tol": _FEASIBLE, "eps_prox": 0.0, "eq_reduction": -1}
# Where curvature is missing, so many proximal steps of this stiffness may bring the slope to this.
_PROXIMAL_STEPS, _STIFFNESS, _LEVEL = 8, 1e-5, 1e-13
# With more variables than this, those steps take longer than an interior-point method.
_MOST_FLAT = 40
# DAQP starts from the minimiser without limits, and loses as many digits as that is far away.
_FARTHEST = 1e7
# So many equalities are solved beforehand. What that leaves of an entry is rounding below this.
_MANY, _ROUNDING = 12, 1e-13
# A minimiser and its value.
Found = tuple[Array, float]


class Polyhedron:
    """offset + matrix @ v >= 0, as bounds on the variables, which cost DAQP little, and rows."""

    def __init__(self, matrix: Array, is_equal: Array) -> None:
        self.height, size = matrix.shape
        is_bound = ((matrix != 0).sum(axis=1) == 1) & ~is_equal
        columns, entries = np.abs(matrix).argmax(axis=1), matrix.sum(axis=1)
        self.matrix, equal = matrix[~is_bound], is_equal.nonzero()[0]
        count = size + len(self.matrix)
        # Each row caps an upper end or a negated lower end, and an equality both.
        places = np.where(is_bound, columns, size - 1 + (~is_bound).cumsum())
        lower = places + count * ~(is_bound & (entries < 0))
        self.flags = np.zeros(count, np.intc)
        self.flags[places[equal]] = EQUALITY
        self._sources = np.concatenate([np.arange(len(matrix)), equal])
        self._places = np.concatenate([lower, places[equal]])
        factors = 1 / np.where(is_bound, np.abs(entries), 1)
        self._factors = np.concatenate([factors, -factors[equal]])
        self._far = np.full(2 * count, FAR)

    def ends(self, offset: Array) -> tuple[Array, Array]:
        """The upper ends and the lower."""
        ends, count = self._far.copy(), len(self.flags)
        np.minimum.at(ends, self._places, offset[self._sources] * self._factors)
        return ends[:count], -ends[count:]

    def factored(self, hessian: Array) -> Factored | None:
        """The program with this Hessian, if DAQP suits it."""
        is_small = len(hessian) <= _MOST_FLAT
        for stiffness in [0.0] * bool(hessian.diagonal().all()) + [_STIFFNESS] * is_small:
            model, stiff = daqp.Model(), hessian + stiffness * np.eye(len(hessian))
            model.settings, ends = _DAQP, self.ends(np.zeros(self.height))
            if model.setup(stiff, 0.0 * stiff[0], self.matrix, *ends, self.flags)[0] >= 0:
                return Factored(model, self, stiffness)
        return None


class Factored(NamedTuple):
    """A program on a `Polyhedron`. Its model has `stiffness` more curvature in every direction."""

    model: daqp.Model
    rows: Polyhedron
    stiffness: float

    def solve(self, slope: Array, offset: Array) -> Found | None:
        """The answer from a cold start, if there is one."""
        (model, rows, stiffness), last = self, 0.0
        if np.abs(slope).max() > _FARTHEST * (stiffness or 1.0):
            return None
        flag = model.update(None, slope, None, *rows.ends(offset), rows.flags)
        for _ in range(_PROXIMAL_STEPS):
            if flag < 0 or (found := model.solve())[2] <= 0:
                break
            v, value = found[:2]
            if not stiffness:
                return v, value
            if stiffness * np.abs(v - last).max() < _LEVEL:
                return v, value + stiffness * v.dot(v) / 2
            flag, last = model.update(None, slope - stiffness * v), v
        return None


class Flattened:
    """A polyhedron whose equalities hold for v = basis @ y + lift @ offset[equal].

    In a plan they are mostly dynamics, which leave few variables, and curvature along all of them.
    """

    def __init__(self, matrix: Array, is_equal: Array, basis: Array, lift: Array) -> None:
        self.matrix, self.equal, self.basis, self.lift = matrix, is_equal.nonzero()[0], basis, lift
        rows = _cleaned(matrix @ basis, np.abs(matrix).max(axis=1, keepdims=True))
        # The equalities may leave a row nothing to choose.
        is_live = rows.any(axis=1) & ~is_equal
        self.live, self.settled = is_live.nonzero()[0], (~is_live & ~is_equal).nonzero()[0]
        self.inner = Polyhedron(rows[is_live], is_equal[is_live])

    def factored(self, hessian: Array) -> Condensed | None:
        """See `Polyhedron`."""
        inner = self.inner.factored(_cleaned(self.basis.T @ hessian @ self.basis, 1.0))
        return inner and Condensed(inner, self, hessian)


class Condensed(NamedTuple):
    """A program on a `Flattened` polyhedron, and the `inner` one for y."""

    inner: Factored
    rows: Flattened
    hessian: Array

    def solve(self, slope: Array, offset: Array) -> Found | None:
        """See `Factored`."""
        inner, rows, hessian = self
        start = rows.lift.dot(offset[rows.equal])
        room, tilt = offset + rows.matrix.dot(start), slope + hessian.dot(start)
        if len(rows.settled) and room[rows.settled].min() < -_FEASIBLE:
            return None
        found = inner.solve(tilt.dot(rows.basis), room[rows.live])
        return found and (start + rows.basis.dot(found[0]), found[1] + start.dot(slope + tilt) / 2)


def may_suit(hessian: Array, equalities: int) -> bool:
    """False if DAQP is sure not to take the program, which is quicker to see than to try."""
    curved = int(np.count_nonzero(hessian.diagonal()))
    return len(hessian) - equalities <= max(_MOST_FLAT, curved)


def polyhedron(matrix: Array, is_equal: Array) -> Polyhedron | Flattened:
    """offset + matrix @ v >= 0, with equality in some rows, in the form that is quickest."""
    if is_equal.sum() >= _MANY and (found := solutions(matrix[is_equal])):
        return Flattened(matrix, is_equal, *found)
    return Polyhedron(matrix, is_equal)


def _cleaned(entries: Array, sizes: Array | float) -> Array:
    return entries * (np.abs(entries) > _ROUNDING * sizes)
