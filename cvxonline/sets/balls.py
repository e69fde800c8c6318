"""Balls of the 2-norm and the 1-norm, ellipsoids, and the second-order cone."""

from abc import abstractmethod
from contextlib import suppress
from functools import cached_property

import numpy as np

from cvxonline.core.exact import squared_length
from cvxonline.core.kinds import Kind
from cvxonline.core.primitives import (
    EPSILON,
    Array,
    diagonal_of,
    dot,
    mark_largest,
    matvec,
    norm,
    outer,
    scale_rows,
    solve,
    vecmat,
)
from cvxonline.core.projections import (
    SECULAR_STEPS,
    onto_l1_ball,
    onto_simplex,
    onto_weighted_sphere,
    secular_step,
)
from cvxonline.core.rounding import outer_box, sum_error, upper_dot
from cvxonline.core.tolerances import EVEN, LAST_DIGITS, LEAST_DIVISOR, MEMBERSHIP, NOISE, SAME
from cvxonline.sets.domain import Domain
from cvxonline.solvers.linear import Cut

# The share of its diagonal that a Hessian gains, so that rounding leaves it definite.
_RIDGE = 1e-14
# Each gains about fourteen digits.
_REFINEMENTS = 3
# This brings any float down to where its square is finite.
_SHRINK = 1e-160
# Above zero, so that a flat direction with no pull divides to zero.
_LEAST_MULTIPLIER = 1e-280
# Fewer points are projected on an ellipsoid sooner one by one.
_MANY = 20


class Centred(Domain):
    """A ball of some norm about `middle`, which reaches `radius` from it.

    The declared set may be larger by the share `blur`, which rounding in recognition leaves.
    """

    def __init__(self, middle: Array, radius: float, inradius: float, blur: float) -> None:
        self.middle, self.dimension, self.is_shifted = middle, len(middle), bool(middle.any())
        self.radius, self.diameter, self.inradius = radius, 2.0 * radius * (1 + blur), inradius
        self.blur = blur

    @abstractmethod
    def gauge(self, offsets: Array) -> Array:
        """The norm of each offset from the middle, which is 1 on the boundary."""

    @abstractmethod
    def dual(self, directions: Array) -> Array:
        """The support function of the set moved to the origin."""

    def outer_gauge(self, sizes: Array) -> Array:
        """A bound on the gauge of offsets whose entries are at most these sizes."""
        return self.gauge(sizes)

    def holds(self, points: Array) -> Array:
        noise = self.outer_gauge(NOISE * np.abs(points))
        allowed = 1 + MEMBERSHIP + self.blur + noise
        return (self.gauge(points - self.middle) <= allowed) & (noise < np.inf)

    def repair(self, lifted: Array) -> Array:
        points = lifted[:, : self.dimension]
        offsets = points - self.middle
        gauges = np.maximum(self.gauge(offsets), 1.0)[:, None]
        return np.where(gauges > 1 + LAST_DIGITS, self.middle + offsets / gauges, points)

    def support(self, directions: Array) -> Array:
        reach = self.dual(directions) * (1 + self.blur + sum_error(self.dimension))
        return upper_dot(directions, self.middle) + reach if self.is_shifted else reach

    def encloses(self, lower: Array, upper: Array) -> bool:
        """Whether all of a box is known to lie in the set."""
        corner = np.maximum(upper - self.middle, self.middle - lower)
        return bool(self.outer_gauge(corner) < 1 - self.blur - sum_error(self.dimension))

    @property
    def center(self) -> Array:
        return self.middle

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        return outer_box(self.middle, self.radius * (1 + self.blur))


class Quadric(Centred):
    """A ball or an ellipsoid."""

    is_round, has_quadratic_route = True, True

    @abstractmethod
    def _form(self) -> Array:
        """The Q for which the gauge is the root of x'Qx."""

    @abstractmethod
    def _steps(self, hessians: Array, gradients: Array, offsets: Array) -> tuple[Array, Array]:
        """`trust_region` on this set: the steps, and the multipliers of Q."""

    def minimise_quadratics(
        self, hessians: Array, gradients: Array, points: Array, damping: Array
    ) -> tuple[Array, Cut | None]:
        offsets = points - self.middle
        steps, multipliers = self._steps(hessians, gradients, offsets)
        # Eigenvalues are blurred by the largest, and a step from far away cancels.
        entries, form = diagonal_of(hessians), self._form()
        sizes = entries / form.diagonal() + multipliers
        is_hard = (sizes.max(axis=1) > EVEN**2 * sizes.min(axis=1)) | (self.gauge(offsets) > EVEN)
        found = points + steps
        if is_hard.any() and (is_hard := is_hard & (entries > 0).all(axis=1)).any():
            with suppress(np.linalg.LinAlgError):
                problems = hessians[is_hard], gradients[is_hard], offsets[is_hard]
                found[is_hard] = self.repair(self.middle + _by_refinement(*problems, form))
        return found, None

    def _nearest_in_norm(self, y: Array, metric: Array) -> Array:
        if self.gauge(y - self.middle) <= 1.0:
            return y
        found, _ = self.minimise_quadratics(metric[None], 0 * y[None], y[None], np.zeros(1))
        is_member = self.gauge(found[0] - self.middle) <= 1 + NOISE
        return found[0] if is_member else self.repair(found)[0]


class Ball(Quadric):
    """|x - middle| <= radius."""

    name, kind = "ball", Kind.BALL

    def __init__(self, middle: Array, radius: float, blur: float = 0.0) -> None:
        super().__init__(middle, radius, radius, blur)

    def gauge(self, offsets: Array) -> Array:
        return norm(offsets) / self.radius

    def dual(self, directions: Array) -> Array:
        return self.radius * norm(directions)

    def project(self, y: Array) -> Array:
        offset = y - self.middle if self.is_shifted else y
        length = norm(offset)
        if length <= self.radius:
            return y
        if length == np.inf:
            offset = offset * _SHRINK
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
        shares = self.radius / np.maximum(norm(offsets), self.radius)
        if self.is_shifted:
            # Adding the middle back would round a member that is small beside it.
            kept, moved = 1.0 * (shares == 1.0), self.middle + scale_rows(shares, offsets)
            return scale_rows(kept, rows) + scale_rows(1.0 - kept, moved)
        return scale_rows(shares, offsets)

    def extreme(self, direction: Array) -> Array:
        return self.middle + direction * (self.radius / max(norm(direction), LEAST_DIVISOR))

    def _form(self) -> Array:
        return np.eye(self.dimension) / self.radius**2

    def _steps(self, hessians: Array, gradients: Array, offsets: Array) -> tuple[Array, Array]:
        steps, multipliers = trust_region(hessians, gradients, offsets, self.radius)
        return steps, multipliers * self.radius**2


class Ellipsoid(Quadric):
    """The rows of `axes`, scaled by `lengths`, are its semi-axes. None stands for the identity."""

    name, kind = "ellipsoid", Kind.ELLIPSOID

    def __init__(self, middle: Array, lengths: Array, axes: Array | None, blur: float) -> None:
        super().__init__(middle, float(lengths.max()) * (1 + blur), float(lengths.min()), blur)
        self.lengths, self.is_rotated = lengths, axes is not None
        self.axes = np.zeros((0, self.dimension)) if axes is None else np.ascontiguousarray(axes)

    def gauge(self, offsets: Array) -> Array:
        return norm(self.along_axes(offsets) / self.lengths)

    def outer_gauge(self, sizes: Array) -> Array:
        return norm((sizes @ np.abs(self.axes).T if self.is_rotated else sizes) / self.lengths)

    def dual(self, directions: Array) -> Array:
        return norm(self.along_axes(directions) * self.lengths)

    def project(self, y: Array) -> Array:
        offset = self.along_axes(y - self.middle) / self.lengths
        if norm(offset) <= 1.0:
            return y
        unit = onto_weighted_sphere(offset, self.lengths * self.lengths)
        return self.middle + self.from_axes(unit * self.lengths)

    def project_many(self, rows: Array) -> Array:
        if len(rows) < _MANY:
            return super().project_many(rows)
        offsets, points = self.along_axes(rows - self.middle) / self.lengths, rows.copy()
        is_outside, weights = norm(offsets) > 1.0, (self.lengths / self.radius) ** 2
        pulls = offsets[is_outside] * weights
        units = pulls / (weights + _multipliers(weights + 0 * pulls, pulls, 1.0))
        points[is_outside] = self.middle + self.from_axes(
            units / norm(units)[:, None] * self.lengths
        )
        return points

    def extreme(self, direction: Array) -> Array:
        unit = self.along_axes(direction) * self.lengths
        return self.middle + self.from_axes(unit * self.lengths / max(norm(unit), LEAST_DIVISOR))

    def along_axes(self, vectors: Array) -> Array:
        """The coordinates along the axes."""
        return matvec(self.axes, vectors) if self.is_rotated else vectors

    def from_axes(self, coordinates: Array) -> Array:
        """Undo `along_axes`."""
        return vecmat(coordinates, self.axes) if self.is_rotated else coordinates

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        reach = norm(self.axes.T * self.lengths) if self.is_rotated else self.lengths
        return outer_box(self.middle, reach * (1 + self.blur + sum_error(self.dimension)))

    def _form(self) -> Array:
        root = self.from_axes(np.diag(1 / self.lengths))
        return root.T @ root if self.is_rotated else root**2

    def _steps(self, hessians: Array, gradients: Array, offsets: Array) -> tuple[Array, Array]:
        stretch = self.from_axes(np.diag(self.lengths))
        problems = stretch @ hessians @ stretch.T, gradients @ stretch.T
        steps, multipliers = trust_region(*problems, self.along_axes(offsets) / self.lengths, 1.0)
        return steps @ stretch, multipliers


def trust_region(
    hessians: Array, gradients: Array, offsets: Array, radius: float
) -> tuple[Array, Array]:
    """The steps s with |offset + s| <= radius and the least g's + s'Hs/2, and the multipliers."""
    is_finite = np.isfinite(hessians.sum(axis=(1, 2)))
    hessians = np.where(is_finite[:, None, None], hessians, 0.0)
    spectra, vectors = np.linalg.eigh(hessians)
    slopes, starts = vecmat(gradients, vectors), vecmat(offsets, vectors)
    top, rounding = spectra[:, -1:], 4 * spectra.shape[1] * EPSILON
    is_flat = spectra <= rounding * top
    noise = rounding * (norm(slopes) + top[:, 0] * norm(starts))[:, None]
    slopes = np.where(is_flat & (np.abs(slopes) <= noise), 0.0, slopes)
    spectra = np.where(is_flat, 0.0, spectra)
    multipliers = _multipliers(spectra, spectra * starts - slopes, radius)
    steps = np.where(
        is_flat & (slopes == 0), -starts, -(slopes + multipliers * starts) / (spectra + multipliers)
    )
    return np.where(is_finite[:, None], matvec(vectors, steps), np.nan), multipliers


def _multipliers(spectra: Array, pull: Array, radius: float) -> Array:
    """For each row, the least m >= 0 with |pull / (spectrum + m)| <= radius."""
    multipliers = np.maximum(np.abs(pull) / radius - spectra, _LEAST_MULTIPLIER).max(
        axis=1, keepdims=True
    )
    active = np.arange(len(pull))
    for _ in range(SECULAR_STEPS):
        shifted = spectra[active] + multipliers[active]
        reached = pull[active] / shifted
        length = norm(reached)
        going = length > radius * (1 + LAST_DIGITS)
        if not going.any():
            break
        rise = secular_step(length, radius, np.vecdot(reached, reached / shifted))
        active = active[going]
        multipliers[active, 0] += rise[going]
    return multipliers


def _by_refinement(hessians: Array, gradients: Array, offsets: Array, form: Array) -> Array:
    """The x with x'Qx <= 1 and the least g'(x - offset) + (x - offset)'H(x - offset)/2.

    Solves with an evened diagonal, each from the last point, keep the digits of small entries.
    """
    multipliers, points = np.zeros((len(offsets), 1)), offsets.copy()
    active = np.arange(len(offsets))
    for _ in range(SECULAR_STEPS):
        own, weights, x = hessians[active], multipliers[active], points[active]
        matrices = own + weights[..., None] * form
        units = diagonal_of(matrices) ** -0.5
        matrices = matrices * outer(units, units) + _RIDGE * np.eye(len(form))
        for _ in range(_REFINEMENTS):
            slopes = gradients[active] + matvec(own, x - offsets[active]) + weights * (x @ form)
            x = x - units * solve(matrices, units * slopes)
        points[active], outward = x, units * (x @ form)
        length = np.sqrt(np.vecdot(x, x @ form))
        rise = secular_step(length, 1.0, np.vecdot(outward, solve(matrices, outward)))
        going = (length > 1 + SAME) & (rise > EPSILON * weights[:, 0])
        if not going.any():
            break
        active = active[going]
        multipliers[active, 0] += rise[going]
    return points


class L1Ball(Centred):
    """The 1-norm of x - middle is at most the radius."""

    name, kind = "l1 ball", Kind.L1_BALL

    def __init__(self, middle: Array, radius: float, blur: float = 0.0) -> None:
        super().__init__(middle, radius, radius / np.sqrt(len(middle)), blur)

    def gauge(self, offsets: Array) -> Array:
        return np.abs(offsets).sum(axis=-1) / self.radius

    def dual(self, directions: Array) -> Array:
        return self.radius * np.abs(directions).max(axis=-1)

    def project(self, y: Array) -> Array:
        offset = y - self.middle if self.is_shifted else y
        signs = np.sign(offset)
        if dot(signs, offset) <= self.radius:
            return y
        offset = signs * onto_simplex(np.abs(offset), self.radius)
        return self.middle + offset if self.is_shifted else offset

    def project_many(self, rows: Array) -> Array:
        if not self.is_shifted:
            return onto_l1_ball(rows, self.radius)
        offsets = rows - self.middle
        nearest = onto_l1_ball(offsets, self.radius)
        return np.where(nearest == offsets, rows, self.middle + nearest)

    def extreme(self, direction: Array) -> Array:
        return self.middle + self.radius * np.sign(direction) * mark_largest(np.abs(direction))


class SecondOrderCone(Domain):
    """With h the height of x - apex along one `axis`, the rest has length at most slope h."""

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
        return self.apex + along * (self.axis + across * (self.slope / max(width, LEAST_DIVISOR)))

    def support(self, directions: Array) -> Array:
        flat = directions.reshape(-1, self.dimension)
        depths, across = -flat @ self.axis, flat * (self.axis == 0)
        widths = self.slope * norm(across)
        is_polar = widths <= depths
        is_close = np.abs(widths - depths) < sum_error(self.dimension) * depths
        for k in np.flatnonzero(is_close):
            squared = squared_length(self.slope) * squared_length(across[k])
            is_polar[k] = squared <= squared_length(depths[k])
        bounds = np.where(is_polar, upper_dot(flat, self.apex), np.inf)
        return bounds.reshape(directions.shape[:-1])

    def holds(self, points: Array) -> Array:
        offsets, is_across = points - self.apex, self.axis == 0
        noise = NOISE * (np.abs(points) + np.abs(offsets))
        across = np.maximum(np.abs(offsets) - noise, 0.0) * is_across
        return norm(across) <= self.slope * (offsets @ self.axis + noise @ np.abs(self.axis))

    def repair(self, lifted: Array) -> Array:
        # The height and the rest have their own units, in which the slope is 1.
        points, units = lifted[:, : self.dimension], np.where(self.axis == 0, self.slope, 1.0)
        even = SecondOrderCone(0 * self.apex, self.axis, 1.0)
        offsets = (points - self.apex) / units
        nearest = even.project_many(offsets)
        return np.where(nearest == offsets, points, self.apex + nearest * units)

    def extreme(self, direction: Array) -> Array:
        return self.apex.copy()

    @cached_property
    def center(self) -> Array:
        return self.apex + (norm(self.apex) or 1.0) * self.axis
