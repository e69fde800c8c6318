"""Boxes, from the whole space to a single point, and affine sets."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cvxonline.core.primitives import EPSILON, Array, matvec, norm, solve, vecmat
from cvxonline.sets.domain import Domain, weighted_ends
from cvxonline.solvers.descent import definite
from cvxonline.solvers.quadratic import Cut, Rows


class Box(Domain):
    """lower <= x <= upper; ends may be infinite."""

    name = "box"

    def __init__(self, lower: Array, upper: Array) -> None:
        self.lower, self.upper, self.dimension = lower, upper, len(lower)

    @staticmethod
    def everything(dimension: int) -> Box:
        """The whole space."""
        return Space(np.full(dimension, -np.inf), np.full(dimension, np.inf))

    @staticmethod
    def between(lower: Array, upper: Array) -> Box:
        """A box, or the whole space if no end is finite."""
        return (Box if np.isfinite(lower).any() or np.isfinite(upper).any() else Space)(
            lower, upper
        )

    def project(self, y: Array) -> Array:
        return np.minimum(np.maximum(y, self.lower), self.upper)

    project_many = project  # type: ignore[assignment]

    def project_in_diagonal_norm(self, y: Array, weights: Array) -> Array:
        return self.project(y)

    def support(self, directions: Array) -> Array:
        if np.isfinite(self.upper - self.lower).all():
            return (
                np.maximum(directions, 0.0) @ self.upper + np.minimum(directions, 0.0) @ self.lower
            )
        return weighted_ends(directions, self.lower, self.upper).sum(axis=-1)

    def extreme(self, direction: Array) -> Array:
        return np.where(direction > 0, self.upper, np.where(direction < 0, self.lower, self.center))

    def tangent(self, vectors: Array) -> Array:
        return vectors if self.is_solid else vectors * (self.lower < self.upper)

    @cached_property
    def center(self) -> Array:
        lower, upper = self.lower, self.upper
        # On a half-line: the origin if it is inside, else as far in as the end is from it, or 1.
        above = np.where(lower < 0, 0.0, np.where(lower > 0, 2 * lower, 1.0))
        below = np.where(upper > 0, 0.0, np.where(upper < 0, 2 * upper, -1.0))
        is_closed = np.isfinite(upper - lower)
        return np.where(is_closed, np.where(is_closed, lower, 0.0) / 2 + upper / 2, above + below)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        return self.lower, self.upper

    @cached_property
    def degrees_of_freedom(self) -> int:
        return int(np.count_nonzero(self.lower < self.upper))

    @cached_property
    def normals(self) -> Array:
        return 1.0 * (
            np.flatnonzero(self.lower == self.upper)[:, None] == np.arange(self.dimension)
        )

    @cached_property
    def inradius(self) -> float:
        room = np.minimum(self.upper - self.center, self.center - self.lower)
        return float(room[self.lower < self.upper].min(initial=np.inf))

    @cached_property
    def is_affine(self) -> bool:
        return bool(
            np.all((self.lower == self.upper) | (np.isinf(self.lower) & np.isinf(self.upper)))
        )

    @cached_property
    def rows(self) -> Rows | None:
        return Rows(np.zeros((0, self.dimension)), self.lower, self.upper)


class Space(Box):
    """No constraint at all."""

    name = "whole space"

    def support(self, directions: Array) -> Array:
        return np.where(directions.any(axis=-1), np.inf, 0.0)

    def project(self, y: Array) -> Array:
        return y

    project_many = project

    def minimise_quadratics(
        self, hessians: Array, gradients: Array, points: Array, damping: Array
    ) -> tuple[Array, Cut | None]:
        return points - _newton_steps(hessians, gradients, damping), None


class AffineSet(Domain):
    """normals @ x == levels, for orthonormal rows."""

    name = "affine set"

    def __init__(self, normals: Array, levels: Array) -> None:
        self.normals, self.levels, self.dimension = normals, levels, normals.shape[1]
        self.is_affine = True
        self.inradius = np.inf

    def project(self, y: Array) -> Array:
        return y - vecmat(matvec(self.normals, y) - self.levels, self.normals)

    project_many = project  # type: ignore[assignment]

    def support(self, directions: Array) -> Array:
        is_normal = norm(self.tangent(directions)) <= 64 * EPSILON * norm(directions)
        return np.where(is_normal, directions @ self.center, np.inf)

    def extreme(self, direction: Array) -> Array:
        return self.center.copy()

    @cached_property
    def center(self) -> Array:
        return self.levels @ self.normals

    @cached_property
    def rows(self) -> Rows | None:
        free = np.full(self.dimension, np.inf)
        return Rows(self.normals, np.append(-free, self.levels), np.append(free, self.levels))

    def minimise_quadratics(
        self, hessians: Array, gradients: Array, points: Array, damping: Array
    ) -> tuple[Array, Cut | None]:
        base, basis = self.project(points), self.basis
        if not self.degrees_of_freedom:
            return base, None
        reduced = (gradients + matvec(hessians, base - points)) @ basis
        return base - _newton_steps(basis.T @ hessians @ basis, reduced, damping) @ basis.T, None


def _newton_steps(hessians: Array, gradients: Array, damping: Array) -> Array:
    is_finite = np.isfinite(hessians.sum(axis=(1, 2)))
    if not is_finite.all():
        hessians = np.where(is_finite[:, None, None], hessians, np.eye(gradients.shape[-1]))
    return solve(definite(hessians, damping), np.where(is_finite[:, None], gradients, np.nan))
