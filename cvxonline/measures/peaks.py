"""The largest value on a set of quadratics that need be neither convex nor concave."""

from __future__ import annotations

import math
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from cvxonline.core.interval import Interval
from cvxonline.core.kinds import Route
from cvxonline.core.primitives import Array, matvec, norm, vecmat
from cvxonline.core.projections import onto_weighted_sphere
from cvxonline.core.tolerances import LAST_DIGITS, LEAST_DIVISOR
from cvxonline.sets.balls import Ellipsoid, L1Ball
from cvxonline.sets.boxes import Box
from cvxonline.sets.domain import Domain

# Vertices are listed only if there are this few choices of active constraints to try.
_MOST_CHOICES = 20_000
_MOST_CORNERS = 4096
_ASCENT_STEPS = 20
# A bracket this narrow is not worth another route.
_TIGHT = 1e-11
# A corner this far outside, with each entry in its own width, still counts: one too many is safe.
_NEAR_CORNER = 1e-12
# A normal with no more than this share of its length along the hull limits nothing.
_ACROSS = 1e-13
# A multiplier of this share of the pull adds nothing that rounding would not, and can divide.
_LEAST_MULTIPLIER = 1e-20
# Ascent on a linear function steps as if it had this share of curvature over the set.
_FLAT_BEND = 1e-3
# This share of the largest curvature makes a concave quadratic's program definite.
_DAMPING = 1e-8


class Quadratics(NamedTuple):
    """value + slope'z + z' form z / 2, a row for each, with z measured from the set's centre."""

    values: Array
    slopes: Array
    forms: Array

    def at(self, moves: Array) -> Array:
        """Each one at its own row of `moves`."""
        return self.values + np.vecdot(self.slopes + matvec(self.forms, moves) / 2, moves)

    def sizes(self, moves: Array) -> Array:
        """The sizes of the terms that `at` adds up."""
        return Quadratics(*map(np.abs, self)).at(np.abs(moves))

    def negated(self) -> Quadratics:
        """Their negatives."""
        return Quadratics(-self.values, -self.slopes, -self.forms)

    def take(self, rows: Array) -> Quadratics:
        """Some of them."""
        return Quadratics(self.values[rows], self.slopes[rows], self.forms[rows])


class Peaks:
    """Brackets the maximum of quadratics over one bounded set.

    It is exact on a ball or an ellipsoid, for a separable quadratic on a box, for a convex one on a
    polytope with few vertices, and for a concave one on any polyhedron.
    """

    def __init__(self, domain: Domain) -> None:
        self.domain, self.center = domain.fresh(), domain.center
        self._rounding = (domain.dimension + 2) * LAST_DIGITS
        lower, upper = domain.bounds
        self.reach = np.maximum(np.maximum(upper - self.center, self.center - lower), 0.0)

    def __call__(self, quadratics: Quadratics) -> Interval:
        """A bracket on each maximum."""
        upper, moves = self._on_ellipsoid(quadratics)
        moves = self._projected(moves)
        lower = np.maximum(quadratics.values, self._least_at(quadratics, moves))
        for route in (self._by_entries, self._by_tangent):
            rows = np.flatnonzero(upper - lower > _TIGHT * np.abs(upper))
            if len(rows):
                found = route(quadratics.take(rows), moves[rows])
                lower[rows] = np.fmax(lower[rows], found.lower)
                upper[rows] = np.fmin(upper[rows], found.upper)
        return Interval(np.minimum(lower, upper), np.maximum(lower, upper))

    @cached_property
    def vertices(self) -> Array | None:
        """Every vertex, from the centre, if the set is a polytope with few."""
        domain = self.domain
        if isinstance(domain, L1Ball):
            return domain.radius * np.r_[np.eye(domain.dimension), -np.eye(domain.dimension)]
        if isinstance(domain, Box) and 2**domain.degrees_of_freedom <= _MOST_CORNERS:
            ends = map(np.unique, np.transpose(domain.bounds))
            return np.array(list(product(*ends))) - self.center
        if domain.rows is None:
            return None
        (matrix, lower, upper), (widths, along) = domain.rows, self._frame
        matrix, order = np.r_[np.eye(domain.dimension), matrix], along.shape[1]
        rooms = np.r_[upper - matrix @ self.center, matrix @ self.center - lower]
        matrix = np.r_[matrix, -matrix] * widths
        normals = matrix @ along
        is_limit = np.isfinite(rooms) & ((lengths := norm(normals)) > _ACROSS * norm(matrix))
        normals, rooms = normals[is_limit] / lengths[is_limit, None], (rooms / lengths)[is_limit]
        # A room is the difference of terms as large as the centre's.
        slack = _NEAR_CORNER + self._rounding * norm(self.center / widths)
        if math.comb(len(rooms), order) > _MOST_CHOICES or order * len(rooms) > _MOST_CHOICES:
            return None
        active = np.array(list(combinations(range(len(rooms)), order)))
        active = active[np.linalg.matrix_rank(normals[active]) == order]
        corners = np.linalg.solve(normals[active], rooms[active][..., None])[..., 0]
        return corners[(corners @ normals.T <= rooms + slack).all(axis=1)] @ along.T * widths

    @cached_property
    def _frame(self) -> tuple[Array, Array]:
        """A unit for each entry, and in those units an orthonormal basis of the hull."""
        widths = np.where(self.reach > 0, self.reach, 1.0)
        if self.domain.is_solid:
            return widths, np.eye(len(widths))
        normals = self.domain.normals * widths
        return widths, null_space(normals / norm(normals)[:, None])

    def _least_at(self, quadratics: Quadratics, moves: Array) -> Array:
        """A lower bound on each value at a member, which rounding has put within a hair of it."""
        slopes = np.abs(quadratics.slopes + matvec(quadratics.forms, moves))
        hair = LAST_DIGITS * (slopes @ np.abs(self.center))
        return quadratics.at(moves) - self._rounding * quadratics.sizes(moves) - hair

    def _projected(self, moves: Array) -> Array:
        return self.domain.project_many(self.center + moves) - self.center

    def _on_ellipsoid(self, quadratics: Quadratics) -> tuple[Array, Array]:
        """The maximum, by duality, and a maximiser, on a ball or an ellipsoid around the set."""
        domain = self.domain
        if isinstance(domain, Ellipsoid):
            axes = domain.from_axes(np.diag(domain.lengths))
        else:
            axes = domain.radius * domain.basis.T
        spectra, vectors = np.linalg.eigh(axes @ quadratics.forms @ axes.T)
        pulls = vecmat(quadratics.slopes @ axes.T, vectors)
        # With the multiplier floor + m, the maximiser is pull / (room + m).
        floor = np.maximum(spectra[:, -1:], 0.0)
        rooms = floor - spectra
        high = np.array([[_multiplier(*each)] for each in zip(pulls, rooms, strict=True)])
        points = pulls / (rooms + high)
        upper = quadratics.values + ((floor + high)[:, 0] + np.vecdot(pulls, points)) / 2
        sizes = quadratics.sizes(norm(axes.T))
        upper = upper + self._rounding * (sizes + np.abs(spectra).max(axis=1))
        # Along a direction that curves upward, any length that is left over is worth using.
        spare = np.maximum(1 - np.vecdot(points[:, :-1], points[:, :-1]), 0.0)
        filled = np.copysign(np.sqrt(spare), pulls[:, -1])
        points[:, -1] = np.where(floor[:, 0] > 0, filled, points[:, -1])
        return upper, matvec(vectors, points) @ axes

    def _by_entries(self, quadratics: Quadratics, _: Array) -> Interval:
        """On the set's box: the diagonal parts the entries, and the rest is bounded crudely."""
        values, slopes, forms = quadratics
        lower, upper = (end - self.center for end in Box.between(*self.domain.bounds).bounds)
        bends = np.einsum("...ii->...i", forms)
        turning = np.clip(np.where(bends < 0, -slopes / bends, 0.0), lower, upper)
        choices = np.stack(np.broadcast_arrays(lower, turning, upper))
        gains = (slopes + bends * choices / 2) * choices
        moves = np.take_along_axis(choices, gains.argmax(axis=0)[None], axis=0)[0]
        reach = np.maximum(-lower, upper)
        across = np.abs(forms) * (1 - np.eye(len(reach))) @ reach @ reach / 2
        upper = values + gains.max(axis=0).sum(axis=1) + across
        upper = upper + self._rounding * (quadratics.sizes(moves) + across)
        return Interval(self._least_at(quadratics, self._projected(moves)), upper)

    def _by_tangent(self, quadratics: Quadratics, moves: Array) -> Interval:
        """The concave part is below its tangent at the best point; the rest peaks at a vertex."""
        domain, (widths, along), vertices = self.domain, self._frame, self.vertices
        axes = widths[:, None] * along
        spectra, vectors = np.linalg.eigh(axes.T @ quadratics.forms @ axes)
        vectors = along / widths[:, None] @ vectors
        concave = vectors * np.minimum(spectra, 0.0)[:, None] @ vectors.mT
        is_concave = spectra[:, -1] <= 4 * self._rounding * np.abs(spectra).max(axis=1)
        moves = self._climbed(quadratics, moves, is_concave)
        pull = matvec(concave, moves)
        level, slopes = quadratics.values - np.vecdot(pull, moves) / 2, quadratics.slopes + pull
        lower = self._least_at(quadratics, moves)
        if vertices is None:
            squared = min(domain.dimension, (domain.radius / widths.min()) ** 2)
            rise = np.maximum(spectra[:, -1], 0.0) * squared / 2
            upper = level + domain.support(slopes) - slopes @ self.center + rise
        else:
            convex = zip(level, slopes, quadratics.forms - concave, strict=True)
            upper = np.array([Quadratics(*each).at(vertices).max() for each in convex])
            best = [
                Quadratics(*each).at(vertices).argmax() for each in zip(*quadratics, strict=True)
            ]
            lower = np.maximum(lower, self._least_at(quadratics, self._projected(vertices[best])))
        sizes = 4 * quadratics.sizes(self.reach) + np.abs(slopes) @ np.abs(self.center)
        return Interval(lower, upper + self._rounding * sizes)

    def _climbed(self, quadratics: Quadratics, moves: Array, is_concave: Array) -> Array:
        """Better points: by projected ascent, and for a concave quadratic by solving."""
        domain, (_, slopes, forms) = self.domain, quadratics
        top = np.abs(np.linalg.eigvalsh(domain.basis.T @ forms @ domain.basis)).max(axis=1)
        steps = 1 / (
            top + _FLAT_BEND * norm(domain.tangent(slopes)) / domain.radius + LEAST_DIVISOR
        )
        for _ in range(1 if domain.route is Route.CONIC else _ASCENT_STEPS):
            moves = self._projected(moves + steps[:, None] * (slopes + matvec(forms, moves)))
        if domain.has_quadratic_route and (rows := np.flatnonzero(is_concave)).size:
            some, onto = quadratics.take(rows), domain.basis @ domain.basis.T
            bowls = -onto @ some.forms @ onto
            for _ in range(3):
                gradients = -domain.tangent(some.slopes + matvec(some.forms, moves[rows]))
                points, _ = domain.minimise_quadratics(
                    bowls, gradients, self.center + moves[rows], _DAMPING / steps[rows]
                )
                is_solved = np.isfinite(points).all(axis=1)
                moves[rows[is_solved]] = self._projected(points[is_solved] - self.center)
        return moves


def _multiplier(pull: Array, rooms: Array) -> float:
    """A positive m, just above the least for which pull / (rooms + m) is in the unit ball."""
    least = _LEAST_MULTIPLIER * norm(pull) + LEAST_DIVISOR
    if norm(free := pull / (rooms + least)) <= 1:
        return least
    point = onto_weighted_sphere(free, rooms + least)
    gain = pull @ point
    return least + max(gain - rooms @ point**2, 0.0) + len(pull) * LAST_DIGITS * gain
