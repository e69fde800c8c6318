"""Projections under linear rows and second-order cones, as a short sequence of quadratic programs.

Each program ties the auxiliary variables loosely to their last values, since DAQP needs a definite
matrix. It replaces the cones by their tangents and adds their curvature, which is Newton's method.
"""

from __future__ import annotations

from copy import copy

import numpy as np

from cvxonline.core.primitives import Array, norm
from cvxonline.solvers.linear import Rows
from cvxonline.solvers.quadratic import Projector, solve_near

# The curvature that ties an auxiliary variable. Each program leaves about this share of the error.
_TIE = 1e-5
# An answer is done once the forces that are out of balance are this small.
_BALANCED = 1e-13
# Ties that pull more than this draw a member visibly off its place, so one more program follows.
_SLACK = 1e-15
# It may break a constraint by this much, which is a few times what DAQP allows.
_MET = 4e-13
# Near a cone's apex its curvature is capped, as if the point were this far from it.
_APEX = 1e-4
_MOST_PROGRAMS = 30


class Tangents:
    """Finds nearest points in the first `count` variables, for a problem of unit size.

    Of the rows, only those `kept` are imposed, and the rest must follow. Each cone is some affine
    functions, of which the first is at least the length of the others.

    Attributes:
        projector: That of the linear rows, which holds the warm start.
    """

    def __init__(self, rows: Rows, kept: Array, offsets: Array, slopes: Array, count: int) -> None:
        self._all_rows, (matrix, lower, upper), width = rows, rows, rows.matrix.shape[1]
        if len(kept) < len(lower):
            rows = Rows(matrix[kept[width:] - width], lower[kept], upper[kept])
        self._rows, self._offsets, self._slopes, self._count = rows, offsets, slopes, count
        self._ties = _TIE * (np.arange(width) >= count)
        self._hessian = np.diag(np.where(self._ties, self._ties, 1.0))
        self._is_tied = bool(self._ties.any())
        self.projector = Projector(rows, 1.0, self._hessian if self._is_tied else None)

    @property
    def equalities(self) -> int:
        """How many independent ones it imposes."""
        return int(np.count_nonzero(self._rows.lower == self._rows.upper))

    def fresh(self) -> Tangents:
        """The same with a cold start of its own."""
        twin, own = copy(self), self.projector
        twin.projector = own.moved(own.ends, own.size)
        return twin

    def narrowed(self, margin: float) -> Tangents:
        """The same with every inequality tighter by a margin."""
        (matrix, lower, upper), offsets = self._rows, self._offsets.copy()
        inward, offsets[:, 0] = margin * (lower < upper), offsets[:, 0] - margin
        rows = Rows(matrix, lower + inward, upper - inward)
        return Tangents(rows, np.arange(len(lower)), offsets, self._slopes, self._count)

    def __call__(self, target: Array, metric: Array | None = None) -> Array | None:
        """All the variables at the point nearest a target, or None if the method fails."""
        for _ in range(2):
            z = self._nearest(target, metric)
            if z is None or self._all_rows.excess(z).max() <= _MET:
                return z
            # A far target leaves its rounding in the answer.
            target = z[: self._count]
        return None

    def _nearest(self, target: Array, metric: Array | None) -> Array | None:
        pull, hessian = np.zeros(len(self._ties)), self._hessian
        pull[: self._count] = target
        if metric is not None:
            metric, hessian = metric * (len(target) / np.trace(metric)), hessian.copy()
            hessian[: self._count, : self._count] = metric
            return self._on_cones(hessian, hessian @ pull, pull, np.zeros(len(self._rows.lower)))
        if (found := self._on_rows(pull)) is None:
            return None
        return self._on_cones(hessian, pull, *found) if self._excess(found[0]) > 0 else found[0]

    def _excess(self, z: Array) -> float:
        if not len(self._offsets):
            return 0.0
        u = self._offsets + self._slopes @ z
        return (norm(u[:, 1:]) - u[:, 0]).max()

    def _on_rows(self, pull: Array) -> tuple[Array, Array] | None:
        """The answer without the cones, and its multipliers."""
        held, force = 0.0, np.inf
        for _ in range(_MOST_PROGRAMS):
            found = self.projector.attempt(pull + held)
            if found is None or not self._is_tied:
                return found
            before, held = held, self._ties * found[0]
            was_balanced, force = force <= _BALANCED, np.abs(held - before).max()
            if force <= _SLACK or was_balanced:
                return found
        return None

    def _on_cones(self, hessian: Array, pull: Array, z: Array, multipliers: Array) -> Array | None:
        (matrix, lower, upper), count = self._rows, len(self._offsets)
        first, none = len(lower), np.zeros(count)
        matrix = np.concatenate([matrix, self._slopes[:, 0]])
        rows = Rows(matrix, np.append(lower, none - np.inf), np.append(upper, none))
        multipliers, inner = np.append(multipliers, none), self._slopes[:, 1:]
        for _ in range(_MOST_PROGRAMS):
            u = self._offsets[:, 1:] + inner @ z
            lengths = norm(u)
            along = u / np.where(lengths > 0, lengths, 1.0)[:, None]
            normals, weights = np.vecmat(along, inner), multipliers[first:]
            matrix[len(matrix) - count :] = normals - self._slopes[:, 0]
            rows.upper[first:] = self._offsets[:, 0] - np.vecdot(along, self._offsets[:, 1:])
            roots = np.sqrt(weights / np.maximum(lengths, _APEX))[:, None, None]
            across = (roots * (inner - along[..., None] * normals[:, None])).reshape(-1, len(z))
            bend = across.T @ across
            found = solve_near(rows, hessian + bend, -pull - bend @ z - self._ties * z, multipliers)
            if found is None:
                return None
            move, (z, multipliers) = found[0] - z, found
            # Newton's error is of the second order, in the turn of each tangent and in its force.
            turns = norm(inner @ move) / np.maximum(lengths, _APEX)
            errors = turns * (turns * weights + np.abs(multipliers[first:] - weights))
            error = max(errors.max(initial=0.0), np.abs(self._ties * move).max())
            if error <= _BALANCED * (1 + norm(pull)) and self._excess(z) <= _MET:
                return z
        return None
