"""A box and one more linear constraint: simplices, capped or not, and halfspaces."""

from functools import cached_property

import numpy as np

from cvxonline.core.kinds import Kind
from cvxonline.core.primitives import EPSILON, Array, dot, largest, mark_largest, norm
from cvxonline.core.projections import MILD, PASSES, onto_box_slice, onto_simplex
from cvxonline.core.rounding import box_support, sum_error, upper_dot, upper_norm, upper_sum
from cvxonline.core.tolerances import LAST_DIGIT
from cvxonline.sets.boxes import Box, span_support
from cvxonline.sets.domain import Domain, project_outsiders
from cvxonline.solvers.linear import Rows


class BoxSlice(Domain):
    """The set of `rows`, which are one row and bounds, within the finite box that they imply.

    The row has no zero entry and the box no fixed one. `low` and `high` are the row's finite ends.
    """

    rows: Rows

    def __init__(self, rows: Rows, lower: Array, upper: Array, low: float, high: float) -> None:
        self.rows, self.lower, self.upper, self.low, self.high = rows, lower, upper, low, high
        self.normal, self.dimension, self.bounds = rows.matrix[0], len(lower), (lower, upper)
        self.name = "capped simplex" if np.ptp(self.normal) == 0 else "box cut by one constraint"
        self._span = float(((upper - lower) / np.abs(self.normal)).min())

    def project(self, y: Array) -> Array:
        x = np.minimum(np.maximum(y, self.lower), self.upper)
        level = dot(self.normal, x)
        if self.low <= level <= self.high:
            return x
        level = min(max(level, self.low), self.high)
        return onto_box_slice(y, self.lower, self.upper, self.normal, level, self._span)

    def project_many(self, rows: Array) -> Array:
        return project_outsiders(self, rows)

    def project_in_diagonal_norm(self, y: Array, weights: Array) -> Array:
        x = np.minimum(np.maximum(y, self.lower), self.upper)
        level = dot(self.normal, x)
        if self.low <= level <= self.high:
            return x
        level, roots = min(max(level, self.low), self.high), np.sqrt(weights)
        lower, upper, span = self.lower * roots, self.upper * roots, self._span * weights.min()
        x = onto_box_slice(y * roots, lower, upper, self.normal / roots, level, span) / roots
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def _repair_in_units(self, points: Array) -> Array:
        return np.array([self.project_in_diagonal_norm(y, self.programs.units**-2) for y in points])

    def support(self, directions: Array) -> Array:
        # Any multiplier gives a bound; the ratio at which the budget runs out gives the best.
        ratios, (start, spans) = directions / self.normal, self._knapsack
        order = np.argsort(-ratios, axis=-1)
        spent = start + np.cumsum(spans[order], axis=-1)
        ranked = np.take_along_axis(ratios, order, -1)
        bounds = []
        for level, pick in ((self.high, np.maximum), (self.low, np.minimum)):
            last = np.minimum((spent < level).sum(axis=-1, keepdims=True), self.dimension - 1)
            multiplier = pick(np.take_along_axis(ranked, last, -1), 0.0)
            pull, paid = multiplier * self.normal, multiplier[..., 0] * level
            errors = LAST_DIGIT * (np.abs(pull) + np.abs(directions))
            rest = box_support(directions - pull, self.lower, self.upper, errors)
            bounds.append(rest + paid + LAST_DIGIT * np.abs(paid))
        return np.minimum(*bounds)

    def extreme(self, direction: Array) -> Array:
        ratios = direction / self.normal
        x = np.where(self.normal > 0, self.lower, self.upper)
        level = dot(self.normal, x)
        for k in np.argsort(-ratios, kind="mergesort"):
            room = (self.high if ratios[k] > 0 else self.low) - level
            spent = min(max(room, 0.0), abs(self.normal[k]) * (self.upper[k] - self.lower[k]))
            x[k] += spent / self.normal[k]
            level += spent
        return x

    @cached_property
    def _knapsack(self) -> tuple[float, Array]:
        least = np.where(self.normal > 0, self.lower, self.upper)
        return float(self.normal @ least), np.abs(self.normal) * (self.upper - self.lower)

    @cached_property
    def center(self) -> Array:
        # On the diagonal along which the level rises, as near its middle as leaves room.
        start, spans = self._knapsack
        margin = (self.high - self.low) / (self.dimension + 1)
        level = np.clip(start + spans.sum() / 2, self.low + margin, self.high - margin)
        share = (level - start) / spans.sum()
        return self.lower + np.where(self.normal > 0, share, 1 - share) * (self.upper - self.lower)

    @cached_property
    def normals(self) -> Array:
        return (self.normal / norm(self.normal))[None][: int(self.low == self.high)]

    @cached_property
    def inradius(self) -> float:
        room = np.minimum(self.upper - self.center, self.center - self.lower)
        length = norm(self.normal)
        if self.is_solid:
            level = self.normal @ self.center
            return float(min(room.min(), min(self.high - level, level - self.low) / length))
        # An entry moves along the plane by at most the share of the normal that the others have.
        squares = (self.normal / length) ** 2
        others = 1.0 - squares
        others[squares.argmax()] = np.delete(squares, squares.argmax()).sum()
        return float((room / np.sqrt(others)).min())


class Simplex(BoxSlice):
    """x >= lower, with a sum that exceeds theirs by `mass`, give or take `error`."""

    kind = Kind.SIMPLEX

    def __init__(self, rows: Rows, mass: float, error: float) -> None:
        lower, level, count = rows.lower[:-1], rows.upper[-1], len(rows.lower) - 1
        self._most, self._error = float(upper_sum(mass, error)), error
        super().__init__(rows, lower, upper_sum(lower, self._most), level, level)
        self.name, self.mass, self.is_shifted = "simplex", mass, bool(lower.any())
        self.center, self.diameter = lower + mass / count, upper_norm(np.full(2, self._most))
        blur = 2 * error + EPSILON * norm(self.center)
        self.radius = (mass * np.sqrt(1.0 - 1.0 / count) + blur) * (1 + sum_error(0))

    def project(self, y: Array) -> Array:
        if self.is_shifted:
            return self.lower + onto_simplex(y - self.lower, self.mass)
        return onto_simplex(y, self.mass)

    project_many = project  # type: ignore[assignment]

    def support(self, directions: Array) -> Array:
        top = largest(directions).reshape(directions.shape[:-1])
        slack = (self._error + sum_error(0) * self.mass) * np.abs(top)
        return upper_dot(directions, self.lower) + self.mass * top + slack

    def extreme(self, direction: Array) -> Array:
        return self.lower + self.mass * mark_largest(direction)


class Slab(Domain):
    """The set of `rows`, which are one row without bounds; one of its ends may be infinite."""

    rows: Rows

    def __init__(self, rows: Rows) -> None:
        self.rows, self.normal, self.dimension = rows, rows.matrix[0], rows.matrix.shape[1]
        self.low, self.high = float(rows.lower[-1]), float(rows.upper[-1])
        self.name = "slab" if np.isfinite(self.high - self.low) else "halfspace"
        self.bounds = rows.lower[:-1], rows.upper[:-1]
        self._step = self.normal / (self.normal @ self.normal)

    def project(self, y: Array) -> Array:
        level = float(dot(self.normal, y))
        if self.low <= level <= self.high:
            return y
        end = min(max(level, self.low), self.high)
        for _ in range(PASSES):
            y = y + (end - level) * self._step
            gap = abs(end - level) / MILD
            if gap <= abs(end) or not gap > dot(np.abs(self.normal), np.abs(y)):
                break
            level = float(dot(self.normal, y))
        return y

    def support(self, directions: Array) -> Array:
        across = directions - (directions @ self.normal)[..., None] * self._step
        return span_support(self.rows, directions, across)

    def extreme(self, direction: Array) -> Array:
        return self._step * (self.high if dot(direction, self.normal) > 0 else self.low)

    @cached_property
    def center(self) -> Array:
        length = norm(self.normal)
        distance = Box(np.array([self.low / length]), np.array([self.high / length])).center
        return self.normal * (distance / length)
