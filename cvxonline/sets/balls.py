"""Balls of the 2-norm and the 1-norm, ellipsoids, and the second-order cone."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cvxonline.core.primitives import (
    EPSILON,
    Array,
    dot,
    mark_largest,
    matvec,
    norm,
    scale_rows,
    vecmat,
)
from cvxonline.core.projections import onto_l1_ball, onto_weighted_sphere
from cvxonline.sets.domain import Domain
from cvxonline.solvers.quadratic import Cut


class Centred(Domain):
    """A set that is symmetric about `middle`, and reaches `radius` from it."""

    def __init__(self, middle: Array, radius: float, inradius: float) -> None:
        self.middle, self.dimension, self.is_shifted = middle, len(middle), bool(middle.any())
        self.radius, self.diameter, self.inradius = radius, 2.0 * radius, inradius

    @property
    def center(self) -> Array:
        return self.middle

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        return self.middle - self.radius, self.middle + self.radius


class Ball(Centred):
    """|x - middle| <= radius."""

    name, is_round = "ball", True

    def __init__(self, middle: Array, radius: float) -> None:
        super().__init__(middle, radius, radius)
        self.has_quadratic_route = True

    def project(self, y: Array) -> Array:
        offset = y - self.middle if self.is_shifted else y
        length = norm(offset)
        if length <= self.radius:
            return y
        if length == np.inf:
            offset = offset * 1e-160
            length = norm(offset)
        offset = offset * (self.radius / length)
        return self.middle + offset if self.is_shifted else offset

    def project_in_diagonal_norm(self, y: Array, weights: Array) -> Array:
        offset = (y - self.middle) / self.radius
        if norm(offset) <= 1.0:
            return y
        return self.middle + self.radius * onto_weighted_sphere(offset, weights)

    def project_many(self, rows: Array) -> Array:
        offsets = rows - self.middle if self.is_shifted else rows
        offsets = scale_rows(self.radius / np.maximum(norm(offsets), self.radius), offsets)
        return self.middle + offsets if self.is_shifted else offsets

    def support(self, directions: Array) -> Array:
        return directions @ self.middle + self.radius * norm(directions)

    def extreme(self, direction: Array) -> Array:
        return self.middle + direction * (self.radius / max(norm(direction), 1e-300))

    def minimise_quadratics(
        self, hessians: Array, gradients: Array, points: Array, damping: Array
    ) -> tuple[Array, Cut | None]:
        return points + trust_region(hessians, gradients, points - self.middle, self.radius), None


class Ellipsoid(Centred):
    """The rows of `axes`, scaled by `lengths`, are its semi-axes. None stands for the identity."""

    name, is_round = "ellipsoid", True

    def __init__(self, middle: Array, lengths: Array, axes: Array | None) -> None:
        super().__init__(middle, float(lengths.max()), float(lengths.min()))
        self.lengths, self.is_rotated = lengths, axes is not None
        self.axes = np.zeros((0, self.dimension)) if axes is None else np.ascontiguousarray(axes)
        self.has_quadratic_route = True

    def project(self, y: Array) -> Array:
        offset = self.along_axes(y - self.middle) / self.lengths
        if norm(offset) <= 1.0:
            return y
        unit = onto_weighted_sphere(offset, self.lengths * self.lengths)
        return self.middle + self.from_axes(unit * self.lengths)

    def support(self, directions: Array) -> Array:
        return directions @ self.middle + norm(self.along_axes(directions) * self.lengths)

    def extreme(self, direction: Array) -> Array:
        unit = self.along_axes(direction) * self.lengths
        return self.middle + self.from_axes(unit * self.lengths / max(norm(unit), 1e-300))

    def along_axes(self, vectors: Array) -> Array:
        """The coordinates along the axes."""
        return matvec(self.axes, vectors) if self.is_rotated else vectors

    def from_axes(self, coordinates: Array) -> Array:
        """Undo `along_axes`."""
        return vecmat(coordinates, self.axes) if self.is_rotated else coordinates

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        reach = norm(self.axes.T * self.lengths) if self.is_rotated else self.lengths
        return self.middle - reach, self.middle + reach

    def minimise_quadratics(
        self, hessians: Array, gradients: Array, points: Array, damping: Array
    ) -> tuple[Array, Cut | None]:
        stretch = self.from_axes(np.diag(self.lengths))
        offsets = self.along_axes(points - self.middle) / self.lengths
        steps = trust_region(stretch @ hessians @ stretch.T, gradients @ stretch.T, offsets, 1.0)
        return points + steps @ stretch, None


def trust_region(hessians: Array, gradients: Array, offsets: Array, radius: float) -> Array:
    """The steps s with |offset + s| <= radius for which g's + s'Hs/2 is least."""
    is_finite = np.isfinite(hessians.sum(axis=(1, 2)))
    spectra, vectors = np.linalg.eigh(np.where(is_finite[:, None, None], hessians, 0.0))
    slopes, starts = vecmat(gradients, vectors), vecmat(offsets, vectors)
    top, rounding = spectra[:, -1:], 4 * spectra.shape[1] * EPSILON
    is_flat = spectra <= rounding * top
    noise = rounding * (norm(slopes) + top[:, 0] * norm(starts))[:, None]
    slopes = np.where(is_flat & (np.abs(slopes) <= noise), 0.0, slopes)
    spectra = np.where(is_flat, 0.0, spectra)
    # With the multiplier m, the point reached is pull / (spectrum + m).
    pull = spectra * starts - slopes
    multipliers = np.maximum(np.abs(pull) / radius - spectra, 1e-280).max(axis=1, keepdims=True)
    active = np.arange(len(pull))
    for _ in range(100):
        shifted = spectra[active] + multipliers[active]
        reached = pull[active] / shifted
        length = norm(reached)
        going = length > radius * (1 + 4 * EPSILON)
        if not going.any():
            break
        rise = (length / radius - 1.0) * length**2 / np.vecdot(reached, reached / shifted)
        active = active[going]
        multipliers[active, 0] += rise[going]
    steps = np.where(
        is_flat & (slopes == 0), -starts, -(slopes + multipliers * starts) / (spectra + multipliers)
    )
    return np.where(is_finite[:, None], matvec(vectors, steps), np.nan)


class L1Ball(Centred):
    """The 1-norm of x - middle is at most the radius."""

    name = "l1 ball"

    def __init__(self, middle: Array, radius: float) -> None:
        super().__init__(middle, radius, radius / np.sqrt(len(middle)))

    def project(self, y: Array) -> Array:
        if np.abs(y - self.middle).sum() <= self.radius:
            return y
        return self.middle + onto_l1_ball(y - self.middle, self.radius)

    def project_many(self, rows: Array) -> Array:
        return self.middle + onto_l1_ball(rows - self.middle, self.radius)

    def support(self, directions: Array) -> Array:
        return directions @ self.middle + self.radius * np.abs(directions).max(axis=-1)

    def extreme(self, direction: Array) -> Array:
        return self.middle + self.radius * np.sign(direction) * mark_largest(np.abs(direction))


class SecondOrderCone(Domain):
    """With h the height of x - apex along the unit `axis`, the rest has length at most slope h."""

    name = "second-order cone"

    def __init__(self, apex: Array, axis: Array, slope: float) -> None:
        self.apex, self.axis, self.slope, self.dimension = apex, axis, slope, len(apex)

    def project(self, y: Array) -> Array:
        height = dot(self.axis, y - self.apex)
        across = y - self.apex - height * self.axis
        width = norm(across)
        if width <= self.slope * height:
            return y
        along = max(height + self.slope * width, 0.0) / (1.0 + self.slope**2)
        return self.apex + along * (self.axis + across * (self.slope / max(width, 1e-300)))

    def support(self, directions: Array) -> Array:
        heights = directions @ self.axis
        is_polar = heights + self.slope * norm(directions - heights[..., None] * self.axis) <= 0
        return np.where(is_polar, directions @ self.apex, np.inf)

    def extreme(self, direction: Array) -> Array:
        return self.apex.copy()

    @cached_property
    def center(self) -> Array:
        return self.apex + (norm(self.apex) or 1.0) * self.axis
