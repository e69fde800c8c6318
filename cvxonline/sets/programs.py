"""Membership and quadratic programs on linear constraints, each row and entry by its own size."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from cvxonline.core.errors import EmptySetError, SolverError
from cvxonline.core.primitives import EPSILON, Array, Numbers, matvec
from cvxonline.core.rounding import finite_part, is_even, power_of_two
from cvxonline.core.tolerances import LAST_DIGITS, MEMBERSHIP, NOISE
from cvxonline.solvers.active_set import LARGEST_EXACT, ExactProgram, graded_projection
from cvxonline.solvers.descent import damped
from cvxonline.solvers.linear import SOLVED, Cut, Rows, column_units
from cvxonline.solvers.quadratic import minimise_quadratics

# A move of up to this many widths loses so few digits that it needs no check.
NEAR = 100.0


class Programs:
    """The set of `rows`, whose entries extend over `widths`: 0 if fixed, infinite if unlimited.

    `rooms` are typical distances between its limits, which set the rounding of unlimited entries.
    Floats propose each answer. One that cannot be confirmed is worked out in fractions.
    """

    def __init__(self, rows: Rows, widths: Array, rooms: Numbers = 0.0) -> None:
        self.rows, self.widths, self.dimension = rows, widths, len(widths)
        self.lower, self.upper = rows.lower[: self.dimension], rows.upper[: self.dimension]
        self.spans, self._sizes = np.where(widths < np.inf, widths, rooms), np.abs(rows.matrix)
        self._low, self._high = rows.lower[self.dimension :], rows.upper[self.dimension :]
        self._variation = rows.variation(self.spans)
        self._limited = rows.variation(finite_part(widths))
        self.is_small = min(rows.matrix.shape) <= LARGEST_EXACT

    def __reduce__(self) -> tuple[object, ...]:
        return Programs, (self.rows, self.widths, self.spans)

    @cached_property
    def units(self) -> Array:
        """A power of two for each entry, in which the set is about as long as it is wide."""
        units, is_known = column_units(self.rows.matrix), self.spans > 0
        if is_known.any():
            typical = np.median(self.spans[is_known] / units[is_known])
            units = power_of_two(np.where(is_known, self.spans, typical * units))
        return np.ones(self.dimension) if is_even(units) else units

    @cached_property
    def is_even(self) -> bool:
        """Whether one unit will do for all the entries."""
        return is_even(self.units)

    @cached_property
    def _exact(self) -> ExactProgram:
        return ExactProgram(self.rows)

    def holds(self, points: Array) -> Any:
        """Whether each point is a member."""
        terms, count = self.rows.terms(points), self.dimension
        # A wide box must not excuse a row whose own terms are small.
        shares = np.minimum(self._limited, terms)
        shares[..., :count] = self._limited[:count]
        allowed = MEMBERSHIP * shares + SOLVED * self._variation + 2 * NOISE * terms
        return ((self.rows.excess(points) <= allowed) & (terms < np.inf)).all(axis=-1)

    def meets(self, points: Array) -> Any:
        """Whether each point is a member but for its last digits."""
        return (self.rows.excess(points) <= LAST_DIGITS * self.rows.terms(points)).all(axis=-1)

    def minimise(
        self, hessians: Array, gradients: Array, points: Array, damping: Array
    ) -> tuple[Array, Cut]:
        """See `Domain.minimise_quadratics`."""
        hessians = damped(hessians, damping)
        found, multipliers = self._proposed(hessians, gradients, points)
        if len(self.rows.matrix) and not self.is_even:
            for k, problem in enumerate(zip(points, hessians, gradients, strict=True)):
                found[k], multipliers[k] = self.settled(found[k], multipliers[k], *problem)
        return found, self.rows.cut(multipliers)

    def nearest(self, y: Array, metric: Array) -> Array:
        """The member x with the least (x - y)' metric (x - y), or NaN."""
        hessians = damped(metric[None], np.zeros(1))
        (x,), (multipliers,) = self._proposed(hessians, 0 * y[None], y[None])
        if not len(self.rows.matrix) and np.abs(x - y).max() < NEAR * self.spans.min():
            return x
        return self.settled(x, multipliers, y, hessians[0])[0]

    def repair(self, points: Array) -> Array:
        """The nearest members in the entries' own units."""
        points = np.clip(points, self.lower, self.upper)
        for k in np.flatnonzero(~self.meets(points) & np.isfinite(points).all(axis=1)):
            x = self._even.nearest(points[k] / self.units, np.eye(self.dimension)) * self.units
            points[k] = x if np.isfinite(x).all() else points[k]
        return points

    @cached_property
    def _even(self) -> Programs:
        rows, _ = self.rows.rescaled(np.zeros(self.dimension), self.units)
        return Programs(rows, self.widths / self.units, self.spans / self.units)

    def settled(
        self,
        x: Array,
        multipliers: Array,
        point: Array,
        hessian: Array | None = None,
        gradient: Numbers = 0.0,
        guess: Array | None = None,
    ) -> tuple[Array, Array]:
        """A proposed minimiser and its multipliers if they are right, else the right ones, or NaN.

        `guess` is where to start from in fractions, if not from the multipliers' signs.
        """
        count, problem = self.dimension, (point, hessian, gradient)
        if np.isfinite(x).all():
            x = np.where(multipliers[:count], self.rows.ends(multipliers)[:count], x)
            if self._is_optimal(x, multipliers, *problem):
                return x, multipliers
        if not np.isfinite(np.sum(point + gradient) + (0.0 if hessian is None else hessian.sum())):
            return np.full(count, np.nan), multipliers
        guess = np.sign(np.nan_to_num(multipliers)) if guess is None else guess
        if hessian is None or np.count_nonzero(hessian) == count:
            x, multipliers = self._graded(*problem, guess)
            if np.isfinite(x).all() and self._is_optimal(x, multipliers, *problem):
                return x, multipliers
            guess = multipliers
        elif not self.is_even:
            # The diagonal alone finds most of the active constraints, at a fraction of the cost.
            guess = self._graded(point, hessian, gradient, guess)[1]
        if self.is_small if hessian is None else count <= LARGEST_EXACT:
            with suppress(SolverError, EmptySetError):
                found, multipliers = self._exact.minimise(point, guess, hessian, gradient)
                return np.clip(found, self.lower, self.upper), multipliers
        return x if self.holds(x) else np.full(count, np.nan), multipliers

    def _graded(
        self, point: Array, hessian: Array | None, gradient: Numbers, guess: Array
    ) -> tuple[Array, Array]:
        """A proposal for the minimiser if the Hessian were its diagonal, and the multipliers."""
        units = np.ones(self.dimension) if hessian is None else hessian.diagonal() ** -0.5
        rows, lengths = self.rows.rescaled(0 * point, units)
        x, multipliers = graded_projection(rows, point / units - gradient * units, guess)
        return np.clip(x * units, self.lower, self.upper), multipliers / lengths

    def _proposed(self, hessians: Array, gradients: Array, points: Array) -> tuple[Array, Array]:
        found = minimise_quadratics(self.rows, hessians, gradients, points, self.widths)
        return np.clip(found[0], self.lower, self.upper), found[1]

    def _is_optimal(
        self, x: Array, multipliers: Array, point: Array, hessian: Array | None, gradient: Numbers
    ) -> bool:
        """Whether x is the minimiser for data that differ only in each entry's last digits."""
        count, rows, sizes = self.dimension, self.rows, np.abs(x)
        weights, activity = multipliers[count:], rows.matrix.dot(x)
        allowed = SOLVED * self._variation[count:] + NOISE / 4 * self._sizes.dot(sizes)
        inside = np.minimum(np.maximum(activity, self._low), self._high)
        wanted = np.where(weights, rows.ends(multipliers)[count:], inside)
        if not (np.abs(activity - wanted) <= allowed).all():
            return False
        move = x - point
        blur = SOLVED * (np.abs(move) + self.spans) + LAST_DIGITS * sizes
        if self.is_even:
            blur = np.maximum(blur, NOISE * np.abs(move).max())
        if hessian is not None:
            move, blur = matvec(hessian, move) + gradient, matvec(np.abs(hessian), blur)
        pushes = multipliers[:count]
        missed = np.abs(move + pushes + weights.dot(rows.matrix))
        missed += EPSILON * np.abs(weights).dot(self._sizes)
        return bool((missed <= blur + SOLVED * (np.abs(pushes) + np.abs(gradient))).all())


def widths_of(lower: Array, upper: Array) -> Array:
    """`Domain.widths` for a box."""
    sizes = np.abs(finite_part(upper))
    return np.where(upper - lower > NOISE * sizes, upper - lower, sizes + (sizes == 0))
