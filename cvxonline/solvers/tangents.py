"""Projections under linear rows and second-order cones, as a short sequence of quadratic programs.

Each program ties the auxiliary variables loosely to their last values, since DAQP needs a definite
matrix. It replaces the cones by their tangents and adds their curvature, which is Newton's method.
"""

from __future__ import annotations

import numpy as np

from cvxonline.core.primitives import Array, norm
from cvxonline.core.tolerances import LEAST_DIVISOR
from cvxonline.solvers.linear import Rows
from cvxonline.solvers.quadratic import Projector, in_turn, kinds_of, scaled_ends, solve_near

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
# Changes of the ties that shrink by a factor between these are summed as a geometric series.
_SLOW, _SLOWEST = 1e-2, 1 - 1e-4
_MOST_PROGRAMS = 30


class Series:
    """Sets of unit size and of one shape. Distances count the first `count` variables.

    The ends and the `offsets` have a row for each set, and the matrix and the `slopes` may. Of the
    rows, only those `kept` are imposed, and the rest must follow. Each cone is some affine
    functions, of which the first is at least the length of the others.
    """

    def __init__(self, rows: Rows, kept: Array, offsets: Array, slopes: Array, count: int) -> None:
        (matrix, lower, upper), width = rows, rows.matrix.shape[-1]
        self.all_rows, self.offsets, self.count, self._kept = rows, offsets, count, kept
        matrix = matrix[..., kept[width:] - width, :] if len(kept) < lower.shape[1] else matrix
        self.rows = Rows(matrix, lower[:, kept], upper[:, kept])
        self.slopes = np.broadcast_to(slopes, (*offsets.shape, width))
        self.ties = _TIE * (np.arange(width) >= count)
        self.hessian = np.diag(np.where(self.ties, self.ties, 1.0))
        self._ends = scaled_ends(np.hstack(self.rows[1:]), 1.0)
        self._first = Projector(self.rows.at(0), 1.0, self.hessian if count < width else None)

    def at(self, k: int) -> Tangents:
        """One of them, with a cold start of its own."""
        if self.rows.matrix.ndim > 2:
            return Tangents(self, k, Projector(self.rows.at(k), 1.0, self._first.hessian))
        return Tangents(self, k, self._first.moved(self._ends[k], 1.0))

    def within(self, more: Rows, extents: Array) -> Series:
        """The same with further rows, and no bounds, that each set has for itself.

        An auxiliary variable that is in no other row takes its unit from the `extents`.
        """
        matrix, *ends = self.all_rows
        is_new = (self.ties > 0) & ~matrix.any(axis=0) & ~self.slopes.any(axis=(0, 1, 2))
        units = np.where(is_new, extents, 1.0)
        more = more._replace(matrix=more.matrix * units[:, None]).of_unit_length()
        units = np.pad(units, [(0, 0), (0, len(matrix))], constant_values=1.0)
        lower, upper = map(np.hstack, zip(ends / units, more[1:], strict=True))
        matrix = np.hstack([np.broadcast_to(matrix, (len(units), *matrix.shape)), more.matrix])
        kept = np.append(self._kept, np.arange(units.shape[1], lower.shape[1]))
        return Series(Rows(matrix, lower, upper), kept, self.offsets, self.slopes, self.count)

    def narrowed(self, margin: float) -> Series:
        """The same with every inequality tighter by a margin, or by less where two are close."""
        (matrix, lower, upper), offsets = self.all_rows, self.offsets.copy()
        inward = np.clip((upper - lower) * margin**0.5, margin**2, margin) * (lower < upper)
        offsets[..., 0] -= margin
        rows = Rows(matrix, lower + inward, upper - inward)
        return Series(rows, self._kept, offsets, self.slopes, self.count)

    def holds(self, sets: Array, points: Array) -> Array:
        """Whether each point, with all its variables, is in its own of some sets."""
        u = self.offsets[sets] + np.matvec(self.slopes[sets], points[:, None])
        excess = self.all_rows.take(sets).excess(points), norm(u[..., 1:]) - u[..., 0]
        return np.hstack(excess).max(axis=1) <= _MET

    def nearby(self, sets: Array, targets: Array, is_warm: bool, is_exact: bool) -> Array:
        """For some sets, members near the targets, or if `is_exact` the nearest.

        They are NaN where a cone binds. Unless `is_warm`, no answer depends on another.
        """
        pulls, kinds = (
            np.pad(targets, [(0, 0), (0, len(self.ties) - self.count)]),
            kinds_of(self.rows),
        )
        points, left, forces = 0.0 * pulls, np.arange(len(sets)), np.full(len(sets), np.inf)
        held, last = np.zeros((2, *pulls.shape))
        for _ in range(_MOST_PROGRAMS if is_exact else 1):
            ends = self._ends[sets[left]].reshape(len(left), 2, -1)
            matrix = self.rows.take(sets[left]).matrix
            problems = self.hessian, matrix, kinds, -pulls[left] - held[left], ends
            points[left] = in_turn(*problems, is_warm)[0]
            change = self.ties * points[left] - held[left]
            held[left], last[left] = _hastened(held[left], change, last[left])
            before, forces[left] = forces[left], np.abs(change).max(axis=1)
            if not len(left := left[(forces[left] > _SLACK) & (before > _BALANCED)]):
                break
        points[left if is_exact else []] = np.nan
        return np.where(self.holds(sets, points)[:, None], points, np.nan)


class Tangents:
    """Finds nearest points in one set of a series.

    Attributes:
        projector: That of the linear rows, which holds the warm start.
    """

    def __init__(self, series: Series, k: int, projector: Projector) -> None:
        self._series, self._k, self.projector = series, k, projector
        self._offsets, self._slopes = series.offsets[k], series.slopes[k]
        self._count, self._ties, self._hessian = series.count, series.ties, series.hessian

    def fresh(self) -> Tangents:
        """The same with a cold start of its own."""
        return self._series.at(self._k)

    def __call__(self, target: Array, metric: Array | None = None) -> Array | None:
        """All the variables at the point nearest a target, or None if the method fails."""
        for _ in range(2):
            z = self._nearest(target, metric)
            if z is None or self._series.all_rows.at(self._k).excess(z).max() <= _MET:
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
            return self._on_cones(
                hessian, hessian @ pull, pull, np.zeros(self._series.rows.lower.shape[1])
            )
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
        held, last, force = 0.0 * pull, pull, np.inf
        for _ in range(_MOST_PROGRAMS):
            found = self.projector.attempt(pull + held)
            if found is None or self._count == len(pull):
                return found
            before, force = force, np.abs(change := self._ties * found[0] - held).max()
            if force <= _SLACK or before <= _BALANCED:
                return found
            is_slow = force > _SLOW * before
            held, last = _hastened(held, change, last) if is_slow else (held + change, change)
        return None

    def _on_cones(self, hessian: Array, pull: Array, z: Array, multipliers: Array) -> Array | None:
        (matrix, lower, upper), count = self._series.rows.at(self._k), len(self._offsets)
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


def _hastened(held: Array, change: Array, last: Array) -> tuple[Array, Array]:
    """The ties' next pull, and its change unless that was a leap. A shallow edge needs leaps."""
    ratio = (np.vecdot(change, last) / (np.vecdot(last, last) + LEAST_DIVISOR))[..., None]
    is_slow = ratio > _SLOW
    return held + change / (1 - is_slow * np.minimum(ratio, _SLOWEST)), change * ~is_slow
