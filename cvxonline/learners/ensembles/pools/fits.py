"""Discounted sums of quadratic models, one a row, and their minimisers under a ridge."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxonline.core.primitives import (
    Array,
    diagonal,
    dot,
    join,
    largest,
    matmul,
    matvec,
    norm,
    outer,
    scale_rows,
    set_row,
    solve,
    solve_definite,
    split,
    total,
)
from cvxonline.core.protocols import ConvexSet
from cvxonline.learners.curvature import Gauge
from cvxonline.learners.ensembles.parts import Turn
from cvxonline.learners.ensembles.pools.safeguards import replaced
from cvxonline.learners.metrics import DAMPING, FLAT, INSIDE, along_set, damped
from cvxonline.learners.priors import Ridges

# The penalty that draws a fit to the set, as a share of its curvature.
_STIFFNESS = 0.3
# The least squared t-statistic that a selective ridge goes by.
_DOUBT = 0.01


class Fits(NamedTuple):
    curvatures: Array  # each matrix as a row
    tilts: Array  # the gradients at 0
    held: Array  # 1 where the set stopped the last step, else 0
    multipliers: Array  # of the set


@dataclass(frozen=True)
class Fitter:
    """Fits with these discounts and ridges. The ridge is on centred and scaled columns.

    It draws a fit with a discount to the first fit, and any other to the start. Of those, all but
    the first are selective: the ridge spares the entries that the first fit shows to matter.
    """

    discounts: Array
    ridges: Array

    @cached_property
    def followers(self) -> Array:
        """1 for each fit that is drawn to the first, else 0."""
        return 1.0 * (self.discounts < 1.0)

    @cached_property
    def selective(self) -> Array:
        """1 for each selective fit, else 0."""
        return np.append(0.0, 1.0 - self.followers[1:])

    @cached_property
    def plain(self) -> Array:
        """The opposite, as a column."""
        return 1.0 - self.selective[:, None]

    def init(self, dimension: int) -> Fits:
        """The sums of no rounds."""
        count = len(self.discounts)
        tilts = np.zeros((count, dimension))
        return Fits(np.zeros((count, dimension**2)), tilts, np.zeros(count), tilts)

    def added(self, fits: Fits, x: Array, gradient: Array, curvature: Array, gauge: Gauge) -> Fits:
        """The sums with one more model, which has this gradient and curvature at x."""
        own, discounts = damped(gauge.weight * curvature, DAMPING), gauge.kept * self.discounts
        return Fits(
            scale_rows(discounts, fits.curvatures) + join(own),
            scale_rows(discounts, fits.tilts) + (gauge.weight * gradient - matvec(own, x)),
            fits.held,
            fits.multipliers,
        )

    def minimisers(
        self, fits: Fits, scales: Ridges, origin: Array, turn: Turn, gauge: Gauge, domain: ConvexSet
    ) -> tuple[Fits, Array]:
        """Each fit's next point, under its own ridge and the common prior."""
        x, points, order = turn.x, turn.points[: len(self.ridges)], len(origin)
        learnt, curvatures = points[0] - origin, fits.curvatures
        # Each entry's squared t-statistic, over the rounds.
        evidence = learnt * learnt * scales.spreads / (gauge.typical + FLAT) + _DOUBT / gauge.rounds
        ridges = outer(self.ridges, scales.spreads) / (outer(self.selective, evidence) + self.plain)
        pulls = (x - origin) - outer(self.followers, learnt)
        bent = matvec(curvatures.reshape(len(points) * order, order), x).reshape(points.shape)
        slopes = fits.tilts + bent + ridges * pulls
        if scales.prior[0, 0] > 0.0:
            curvatures = curvatures + join(scales.prior)
            slopes = slopes + matmul(pulls, scales.prior)
        if domain.is_affine:
            steps = self.steps(curvatures, ridges, slopes, domain)
            return fits, domain.project_many(replaced(x - steps, x))
        stiffness = shifts = np.zeros(points.shape)
        if largest(fits.held) > 0.0:
            # A projection in each fit's norm would take a solver. The fits change slowly, so one
            # step a round of the alternating direction method keeps up with them.
            own = _stiffness(curvatures, ridges, slopes, domain)
            stiffness, shifts = scale_rows(fits.held, own), fits.multipliers / own
            slopes = slopes + fits.multipliers + stiffness * (x - points)
        steps = self.steps(curvatures, ridges + stiffness, slopes, domain)
        aims = replaced(x - steps + shifts, x)
        points = domain.project_many(aims)
        misses = aims - points
        held = 1.0 * (dot(misses, misses) > INSIDE**2 * dot(steps, steps))
        return Fits(fits.curvatures, fits.tilts, held, stiffness * misses), points

    def steps(self, curvatures: Array, ridges: Array, slopes: Array, domain: ConvexSet) -> Array:
        """Each row's Newton step, along the set's affine hull."""
        matrices = split(curvatures, domain.dimension) + diagonal(ridges)
        try:
            return solve(along_set(matrices, domain), domain.tangent(slopes))
        except np.linalg.LinAlgError:
            # One at a time, a matrix that rounding has made singular gives only its own NaN.
            return self.steps_compiled(curvatures, ridges, slopes, domain)

    def steps_compiled(
        self, curvatures: Array, ridges: Array, slopes: Array, domain: ConvexSet
    ) -> Array:
        steps = np.empty(slopes.shape)
        for k in range(len(steps)):
            matrix = along_set(split(curvatures[k], domain.dimension) + diagonal(ridges[k]), domain)
            set_row(steps, k, solve_definite(matrix, domain.tangent(slopes[k]), 0.0))
        return steps


def _stiffness(curvatures: Array, ridges: Array, slopes: Array, domain: ConvexSet) -> Array:
    """The penalty of each fit and entry. Only on a box may it differ between entries."""
    entries = curvatures[:, :: domain.dimension + 1] + ridges
    if not domain.is_box:
        entries = np.exp(total(np.log(entries)) / domain.dimension) + 0.0 * entries
    # Without curvature, a step should about cross the set.
    least = norm(domain.tangent(slopes)) / max(domain.diameter, FLAT)
    return _STIFFNESS * entries + outer(least, np.ones(domain.dimension))
