"""The largest value on a set of quadratics that need be neither convex nor concave."""

from __future__ import annotations

import math
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from cvxonline.core.interval import Interval
from cvxonline.core.primitives import EPSILON, Array, matvec, norm, vecmat
from cvxonline.sets.balls import Ellipsoid, L1Ball
from cvxonline.sets.boxes import Box
from cvxonline.sets.domain import Domain

# Vertices are listed only if there are this few choices of active constraints to try.
_MOST_CHOICES = 20_000
_MOST_CORNERS = 4096
_ASCENT_STEPS = 20
# A bracket this narrow is not worth another route.
_TIGHT = 1e-11


class Quadratics(NamedTuple):
    """value + slope'z + z' form z / 2, a row for each, with z measured from the set's centre."""

    values: Array
    slopes: Array
    forms: Array

    def at(self, moves: Array) -> Array:
        """Each one at its own row of `moves`."""
        return self.values + np.vecdot(self.slopes + matvec(self.forms, moves) / 2, moves)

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

    def __call__(self, quadratics: Quadratics) -> Interval:
        """A bracket on each maximum."""
        upper, moves = self._on_ellipsoid(quadratics)
        moves = self._projected(moves)
        lower = np.maximum(quadratics.values, quadratics.at(moves))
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
        matrix, lower, upper = domain.rows
        matrix, order = np.r_[np.eye(domain.dimension), matrix], domain.degrees_of_freedom
        normals = np.r_[matrix, -matrix] @ domain.basis
        rooms = np.r_[upper - matrix @ self.center, matrix @ self.center - lower]
        is_limit = np.isfinite(rooms) & (norm(normals) > 1e-10)
        normals, rooms = normals[is_limit], rooms[is_limit]
        if math.comb(len(rooms), order) > _MOST_CHOICES or order * len(rooms) > _MOST_CHOICES:
            return None
        active = np.array(list(combinations(range(len(rooms)), order)))
        active = active[np.linalg.matrix_rank(normals[active]) == order]
        corners = np.linalg.solve(normals[active], rooms[active][..., None])[..., 0]
        return corners[(corners @ normals.T <= rooms + 1e-12 * domain.size).all(1)] @ domain.basis.T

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
        rooms, high = floor - spectra, norm(pulls)[:, None] + 1e-250
        low = 1e-20 * high
        for _ in range(60):
            middle = np.sqrt(low) * np.sqrt(high)
            is_outside = norm(pulls / (rooms + middle))[:, None] > 1
            low, high = np.where(is_outside, middle, low), np.where(is_outside, high, middle)
        points = pulls / (rooms + high)
        upper = quadratics.values + ((floor + high)[:, 0] + np.vecdot(pulls, points)) / 2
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
        return Interval(
            quadratics.at(self._projected(moves)), values + gains.max(axis=0).sum(axis=1) + across
        )

    def _by_tangent(self, quadratics: Quadratics, moves: Array) -> Interval:
        """The concave part is below its tangent at the best point; the rest peaks at a vertex."""
        domain, along = self.domain, self.domain.basis
        spectra, vectors = np.linalg.eigh(along.T @ quadratics.forms @ along)
        vectors, top = along @ vectors, np.abs(spectra).max(axis=1)
        concave = vectors * np.minimum(spectra, 0.0)[:, None] @ vectors.mT
        is_concave = spectra[:, -1] <= 16 * domain.dimension * EPSILON * top
        moves = self._climbed(quadratics, moves, top, is_concave)
        pull = matvec(concave, moves)
        level, slopes = quadratics.values - np.vecdot(pull, moves) / 2, quadratics.slopes + pull
        lower, vertices = quadratics.at(moves), self.vertices
        if vertices is None:
            rise = np.maximum(spectra[:, -1], 0.0) * domain.radius**2 / 2
            return Interval(lower, level + domain.support(slopes) - slopes @ self.center + rise)
        convex = zip(level, slopes, quadratics.forms - concave, strict=True)
        upper = [Quadratics(*each).at(vertices).max() for each in convex]
        best = [Quadratics(*each).at(vertices).max() for each in zip(*quadratics, strict=True)]
        return Interval(np.maximum(lower, best), np.array(upper))

    def _climbed(
        self, quadratics: Quadratics, moves: Array, top: Array, is_concave: Array
    ) -> Array:
        """Better points: by projected ascent, and for a concave quadratic by solving."""
        domain, (_, slopes, forms) = self.domain, quadratics
        steps = 1 / (top + 1e-3 * norm(domain.tangent(slopes)) / domain.radius + 1e-250)
        for _ in range(1 if "conic" in domain.route else _ASCENT_STEPS):
            moves = self._projected(moves + steps[:, None] * (slopes + matvec(forms, moves)))
        if domain.has_quadratic_route and (rows := np.flatnonzero(is_concave)).size:
            some, onto = quadratics.take(rows), domain.basis @ domain.basis.T
            bowls = -onto @ some.forms @ onto
            for _ in range(3):
                gradients = -domain.tangent(some.slopes + matvec(some.forms, moves[rows]))
                points, _ = domain.minimise_quadratics(
                    bowls, gradients, self.center + moves[rows], 1e-8 / steps[rows]
                )
                is_solved = np.isfinite(points).all(axis=1)
                moves[rows[is_solved]] = self._projected(points[is_solved] - self.center)
        return moves
