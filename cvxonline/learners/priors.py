"""Ridges that follow the features' units and offsets, from the curvatures seen so far."""

import math
from typing import NamedTuple

import numpy as np

from cvxonline.core.primitives import Array, diagonal, outer
from cvxonline.core.protocols import LossOracle
from cvxonline.learners.curvature import Gauge, levels_off
from cvxonline.learners.metrics import DAMPING, FLAT, damped

# A few rows show little spread, so it counts as at least this, to the power t, of a column's size.
# That keeps an early fit from leaning on a column that has barely varied. Other losses than
# squares have a prior besides, which a lasting floor would make too strong.
_FIRST_SPREAD, _FIRST_SPREAD_OF_MODELS = 0.8, 0.3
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


def ridges_of(columns: Columns, rounds: float, unit: float, loss: LossOracle) -> Ridges:
    """Those for the columns of so many rounds, in this unit of curvature."""
    moments, sizes = columns
    entries = (np.diag(moments) + FLAT) / rounds
    k = (sizes * sizes / entries).argmax()
    means = moments[k] / (rounds * math.sqrt(entries[k]))
    least = (_FIRST_SPREAD if loss.is_quadratic else _FIRST_SPREAD_OF_MODELS) ** rounds
    spreads = np.maximum(entries - means * means, least * entries)
    if levels_off(loss):
        prior = damped(outer(means, means), DAMPING) + diagonal(_LEVELLING * spreads)
    elif loss.has_hessian:
        prior = np.zeros(moments.shape)
    else:
        # Without the damping, rounding would grow along dependent columns.
        prior = diagonal(_KINKED * spreads + (least + DAMPING) * rounds * entries)
    return Ridges(unit * spreads, unit * prior)
