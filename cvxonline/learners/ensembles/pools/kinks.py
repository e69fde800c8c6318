"""The latest rounds of a loss with kinks, each kept as its tangents on either side of one.

A quadratic that stands for a kink is right only near the point where it was made. These rounds
are modelled anew at each fit's latest point, as in iteratively reweighted least squares.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxonline.core.primitives import (
    Array,
    as_blocks,
    dot,
    join,
    matmul,
    outer,
    set_row,
    total,
    transpose,
    vecmat,
)
from cvxonline.core.protocols import LossOracle
from cvxonline.learners.curvature import Gauge, Spot
from cvxonline.learners.ensembles.pools.fits import Fits
from cvxonline.learners.metrics import FLAT

# Modelling them is costly, so it is done once a period. The window holds whole periods.
PERIOD, _WINDOW = 4, 120
# The second tangent is taken this many times as far away as the kink.
_BEYOND = 3.0
# A kink is rounded within a share of the mean gap between the tangents, and a step takes a share
# of the curvature of a quadratic that lies above it. Wide rounding steadies a fit, but biases a
# quantile of skewed residuals; narrow rounding converges slowly unless the steps are longer.
_STEADY, _SHARP = (0.5, 0.65), (0.15, 0.35)
# With a smaller discount d a fit would be mostly noise. It is a sharp one at 1 - _FORGET * d.
_LASTING, _FORGET = 0.9, 0.08
# A fit is far from its minimiser if its mean gap is this many times the first fit's.
_ASTRAY = 2.0


class Kinks(NamedTuple):
    """Round t + 1 is row t mod the window. Its model is means @ x + |normals @ x - offsets| / 2."""

    means: Array
    normals: Array
    offsets: Array
    curvature: Array  # the quadratics of the rounds that have left the window, as they last were
    tilt: Array


def first_kinks(dimension: int) -> Kinks:
    """Those of no rounds."""
    rows, matrix = np.zeros((_WINDOW, dimension)), np.zeros((dimension, dimension))
    return Kinks(rows, rows, np.zeros(_WINDOW), matrix, np.zeros(dimension))


def with_kink(
    kinks: Kinks, spot: Spot, gradient: Array, gauge: Gauge, loss: LossOracle
) -> tuple[Kinks, Array]:
    """The kinks with the one that is downhill of the spot, and its normal."""
    means, normals, offsets = kinks.means.copy(), kinks.normals.copy(), kinks.offsets.copy()
    row = int(gauge.rounds - 1.0) % _WINDOW
    if spot.rate > 0.0:
        # Until a fall is known, as on a kink itself, any other point will do.
        beyond = _BEYOND * max(gauge.fall, gauge.typical) if gauge.typical > 0.0 else 1.0
        normal = gradient - loss.gradient(spot.x - beyond * spot.way)
        offset = dot(normal, spot.x) - gauge.fall * dot(normal, spot.way)
    else:
        # Past a hinge nothing is downhill, but a fit must still know where the hinge is.
        other, start = loss.gradient(gauge.origin), gauge.origin
        normal = gradient - other
        offset = loss.value(start) - dot(other, start) - spot.value + dot(gradient, spot.x)
    if not abs(offset) < np.inf:
        normal, offset = np.zeros(len(normal)), 0.0
    set_row(means, row, gradient - 0.5 * normal)
    set_row(normals, row, normal)
    offsets[row] = offset
    older, tilt = kinks.curvature, kinks.tilt
    if gauge.kept < 1.0:
        older, tilt = gauge.kept * older, gauge.kept * tilt
    return Kinks(means, normals, offsets, older, tilt), normal


@dataclass(frozen=True)
class Window:
    """Models the kinks for fits with these discounts."""

    discounts: Array

    @cached_property
    def settings(self) -> Array:
        """Each fit's discount, rounding and relaxation, as columns."""
        own = [
            (d, *_STEADY) if d >= _LASTING else (1 - _FORGET * d, *_SHARP) for d in self.discounts
        ]
        return np.array(own).T[:, :, None].copy()

    @cached_property
    def decays(self) -> Array:
        """For each fit, the weights from the oldest round to the latest, twice over."""
        return np.tile(self.settings[0] ** np.arange(_WINDOW)[::-1], 2)

    @cached_property
    def recalls(self) -> Array:
        """1 for each fit that counts the rounds which have left the window, else 0."""
        return 1.0 * (self.settings[0, :, 0] == 1.0)

    def refitted(
        self, fits: Fits, kinks: Kinks, points: Array, rounds: float, period: int
    ) -> tuple[Fits, Kinks]:
        """The fits with the kinks modelled at their points.

        The kinks that will leave the window within `period` rounds stay as the first fit has them.
        """
        means, normals, offsets, older, tilt = kinks
        row, rounding, relaxed = int(rounds - 1.0) % _WINDOW, self.settings[1], self.settings[2]
        weights = self.decays[:, _WINDOW - 1 - row : 2 * _WINDOW - 1 - row].copy()
        columns = transpose(normals).copy()
        heights = matmul(points, columns)
        gaps = heights - offsets
        sizes = np.abs(gaps)
        usual = total(weights * sizes) / total(weights[:, : int(rounds)]) + FLAT
        # Far from the minimiser, long steps would diverge.
        relaxed = np.maximum(relaxed, 1.0 * (usual > _ASTRAY * usual[0, 0]))
        bends = 0.5 * weights / np.maximum(sizes, rounding * usual)
        pulls, bends = bends * (gaps - relaxed * heights), relaxed * bends
        curvatures = matmul((as_blocks(bends) * columns).reshape(-1, _WINDOW), normals)
        curvatures = curvatures.reshape(len(points), -1) + outer(self.recalls, join(older))
        tilts = matmul(weights, means) + matmul(pulls, normals) + outer(self.recalls, tilt)
        if period > 0 and rounds >= _WINDOW:
            leaving = np.zeros(_WINDOW)
            leaving[(row + 1) % _WINDOW :][:period] = 1.0
            older = older + matmul(leaving * bends[0] * columns, normals)
            tilt = tilt + vecmat(leaving * weights[0], means) + vecmat(leaving * pulls[0], normals)
        fits = Fits(curvatures, tilts, fits.held, fits.multipliers)
        return fits, Kinks(means, normals, offsets, older, tilt)
