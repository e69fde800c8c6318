"""Ridges that follow the features' units and offsets, from the curvatures seen so far."""

import math
from typing import NamedTuple

import numpy as np

from cvxonline.core.primitives import Array, diagonal, outer
from cvxonline.core.protocols import LossOracle
from cvxonline.learners.curvature import Gauge, levels_off
from cvxonline.learners.metrics import DAMPING, FLAT, damped

# A few rows show little spread, so it counts as at least this, to the power t, of a column's size.
# On squares that floor lasts, since there is no other prior, but it sinks with the noise once the
# typical fall is below 1 / _QUIET of the first.
_FIRST_SPREAD, _FIRST_SPREAD_OF_MODELS, _QUIET = 0.8, 0.3, 30.0
# A column whose spread is below this share of its size has not varied.
_CONSTANT = 1e-12
# The prior in rounds' worth: for a logistic loss about 1 on standard features, and less at a kink.
_LEVELLING, _KINKED = 3.0, 0.03


class Columns(NamedTuple):
    moments: Array  # the plain sum of the curvatures
    sizes: Array  # the sum of the roots of their diagonals


class Ridges(NamedTuple):
    """A spread is an entry's mean curvature, less the part that the steadiest entry explains.

    In a regression that entry is the intercept's, and the spreads are the features' variances.
    """

    spreads: Array
    prior: Array  # keeps steps tame where Newton's model misleads: at kinks, or if it levels off


def first_columns(dimension: int) -> Columns:
    """Those of no rounds."""
    return Columns(np.zeros((dimension, dimension)), np.zeros(dimension))


def columns_after(columns: Columns, curvature: Array, gauge: Gauge, loss: LossOracle) -> Columns:
    """The columns after one more round."""
    if levels_off(loss):
        # Its curvature fades as it grows sure, which is just when a ridge is needed.
        curvature = curvature + loss.hessian(gauge.origin)
    moments, sizes = columns
    if gauge.kept < 1.0:
        moments, sizes = gauge.kept * moments, math.sqrt(gauge.kept) * sizes
    return Columns(moments + curvature, sizes + np.sqrt(np.abs(np.diag(curvature))))


def ridges_of(columns: Columns, gauge: Gauge, unit: float, loss: LossOracle) -> Ridges:
    """Those for the columns of the gauge's rounds, in this unit of curvature."""
    (moments, sizes), rounds = columns, gauge.rounds
    entries = (np.diag(moments) + FLAT) / rounds
    k = (sizes * sizes / entries).argmax()
    means = moments[k] / (rounds * math.sqrt(entries[k]))
    least = _FIRST_SPREAD_OF_MODELS**rounds
    if loss.is_quadratic:
        least = _FIRST_SPREAD**rounds * min(_QUIET * gauge.typical / (gauge.first + FLAT), 1.0)
    spreads = entries - means * means
    floors = np.full(len(entries), least)
    is_constant = spreads <= _CONSTANT * entries
    if is_constant[0] or is_constant[-1]:
        # An intercept comes first or last. A share of it would go astray when another such varies.
        floors[1:-1] += is_constant[1:-1]
    spreads = np.maximum(spreads, floors * entries)
    if levels_off(loss):
        prior = damped(outer(means, means), DAMPING) + diagonal(_LEVELLING * spreads)
    elif loss.has_hessian:
        prior = np.zeros(moments.shape)
    else:
        # Without the damping, rounding would grow along dependent columns.
        prior = diagonal(_KINKED * spreads + (least + DAMPING) * rounds * entries)
    return Ridges(unit * spreads, unit * prior)
