"""A box and one more linear constraint: simplices, capped or not, and halfspaces."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cvxonline.core.primitives import EPSILON, Array, dot, largest, mark_largest, norm
from cvxonline.core.projections import onto_box_slice, onto_simplex
from cvxonline.sets.boxes import Box
from cvxonline.sets.domain import Domain, project_outsiders, weighted_ends
from cvxonline.solvers.quadratic import Rows


class BoxSlice(Domain):
    """The part of a finite box with low <= normal @ x <= high.

    The unit normal has no zero entry, the box has no fixed one, and both ends are finite.
    """

    def __init__(self, lower: Array, upper: Array, normal: Array, low: float, high: float) -> None:
        self.lower, self.upper, self.normal, self.low, self.high = lower, upper, normal, low, high
        self.dimension, self.bounds = len(lower), (lower, upper)
        self.name = "capped simplex" if np.ptp(normal) == 0 else "box cut by one constraint"

    def project(self, y: Array) -> Array:
        x = np.minimum(np.maximum(y, self.lower), self.upper)
        level = dot(self.normal, x)
        if self.low <= level <= self.high:
            return x
        level = min(max(level, self.low), self.high)
        return onto_box_slice(y, self.lower, self.upper, self.normal, level)

    def project_many(self, rows: Array) -> Array:
        return project_outsiders(self, rows, self.size)

    def project_in_diagonal_norm(self, y: Array, weights: Array) -> Array:
        x = np.minimum(np.maximum(y, self.lower), self.upper)
        level = dot(self.normal, x)
        if self.low <= level <= self.high:
            return x
        level, roots = min(max(level, self.low), self.high), np.sqrt(weights)
        box = self.lower * roots, self.upper * roots
        x = onto_box_slice(y * roots, box[0], box[1], self.normal / roots, level) / roots
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def support(self, directions: Array) -> Array:
        # Any multiplier gives a bound; the ratio at which the budget runs out gives the best.
        ratios, (start, spans) = directions / self.normal, self._knapsack
        order = np.argsort(-ratios, axis=-1)
        spent, ranked = (
            start + np.cumsum(spans[order], axis=-1),
            np.take_along_axis(ratios, order, -1),
        )
        bounds = []
        for level, pick in ((self.high, np.maximum), (self.low, np.minimum)):
            last = np.minimum((spent < level).sum(axis=-1, keepdims=True), self.dimension - 1)
            multiplier = pick(np.take_along_axis(ranked, last, -1), 0.0)
            rest = weighted_ends(directions - multiplier * self.normal, self.lower, self.upper)
            bounds.append(rest.sum(axis=-1) + multiplier[..., 0] * level)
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
        return self.normal[None] if self.low == self.high else np.zeros((0, self.dimension))

    @cached_property
    def inradius(self) -> float:
        room = np.minimum(self.upper - self.center, self.center - self.lower)
        if self.is_solid:
            level = self.normal @ self.center
            return float(min(room.min(), self.high - level, level - self.low))
        return float((room / np.sqrt(1.0 - self.normal**2)).min())

    @cached_property
    def rows(self) -> Rows | None:
        return Rows(
            self.normal[None], np.append(self.lower, self.low), np.append(self.upper, self.high)
        )


class Simplex(BoxSlice):
    """x >= lower, with a sum that exceeds theirs by `mass`."""

    def __init__(self, lower: Array, mass: float) -> None:
        count = len(lower)
        level = (lower.sum() + mass) / np.sqrt(count)
        super().__init__(lower, lower + mass, np.full(count, count**-0.5), level, level)
        self.name, self.mass, self.is_shifted = "simplex", mass, bool(lower.any())
        self.center, self.diameter = lower + mass / count, mass * np.sqrt(2.0)
        self.radius = mass * np.sqrt(1.0 - 1.0 / count)

    def project(self, y: Array) -> Array:
        if self.is_shifted:
            return self.lower + onto_simplex(y - self.lower, self.mass)
        return onto_simplex(y, self.mass)

    project_many = project  # type: ignore[assignment]

    def support(self, directions: Array) -> Array:
        return directions @ self.lower + self.mass * largest(directions).reshape(
            directions.shape[:-1]
        )

    def extreme(self, direction: Array) -> Array:
        return self.lower + self.mass * mark_largest(direction)

    @cached_property
    def rows(self) -> Rows | None:
        # The upper bounds follow from the others, and would only make the vertices degenerate.
        upper = np.append(np.full(self.dimension, np.inf), self.high)
        return Rows(self.normal[None], np.append(self.lower, self.low), upper)


class Slab(Domain):
    """low <= normal @ x <= high, for a unit normal; one end may be infinite."""

    def __init__(self, normal: Array, low: float, high: float) -> None:
        self.normal, self.low, self.high, self.dimension = normal, low, high, len(normal)
        self.name = "slab" if np.isfinite(high - low) else "halfspace"
        self.bounds = np.full(self.dimension, -np.inf), np.full(self.dimension, np.inf)

    def project(self, y: Array) -> Array:
        level = dot(self.normal, y)
        return y + (min(max(level, self.low), self.high) - level) * self.normal

    def support(self, directions: Array) -> Array:
        along = directions @ self.normal
        is_parallel = norm(directions - along[..., None] * self.normal) <= 64 * EPSILON * np.abs(
            along
        )
        return np.where(is_parallel, weighted_ends(along, self.low, self.high), np.inf)

    def extreme(self, direction: Array) -> Array:
        return self.normal * (self.high if dot(direction, self.normal) > 0 else self.low)

    @cached_property
    def center(self) -> Array:
        return self.normal * Box(np.array([self.low]), np.array([self.high])).center

    @cached_property
    def rows(self) -> Rows | None:
        lower, upper = self.bounds
        return Rows(self.normal[None], np.append(lower, self.low), np.append(upper, self.high))
