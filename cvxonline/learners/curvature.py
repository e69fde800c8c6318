"""What a round shows of the loss's curvature, in terms that no change of units affects."""

import math
from typing import NamedTuple

import numpy as np

from cvxonline.core.primitives import (
    Array,
    dot,
    largest,
    matvec,
    norm,
    outer,
    scale_rows,
)
from cvxonline.core.protocols import ConvexSet, LossOracle
from cvxonline.learners.metrics import FLAT

# Up to this dimension the default is a whole matrix, whose solve costs less than a CVXPY call.
LARGEST_FULL = 128
# A fall of more than this many typical ones is a jump. For squares that is six deviations.
LEASH = 36.0
# What is typical weighs round t by t^(this - 1), so that the start is soon forgotten,
_FADING = 6.0
# but goes by no more than about this many rounds. It counts once it has had half as many.
_MEMORY = 20.0
# The falls that a probe aims for, as multiples of the typical one.
_AIMS = 2.0 ** np.arange(-5.0, 11.0)
_WIDE_AIMS = _AIMS**4
# A fall below this share of the loss is lost in rounding, so no probe aims lower.
_RESOLVED = 1e-11
# A probe that finds no bend is made again from where it ended, up to this many in all.
# They must reach from a fall of rounding's size, after a start on a kink, to beyond the loss's own.
_PROBES = 5
# A Hessian is left as it is if it has at least 1 / this of the curvature that a probe finds.
_TRUST = 2.5
# Near a kink the curvature would be without limit, so a fall counts as at least this share of the
# typical one. Sums count in full until the typical fall has grown this many times.
_NEAR_KINK, _COARSENING = 0.2, 8.0
# A diagonal curvature is at least this share of what the gradient at the start shows.
_UNSURE = 0.3
# It is also at least this share of a round's worth of the sum with the longest memory.
_RECALLED = 0.03
# Steps that prove too short grow by this factor a round.
_STRETCH = 1.3
# A jump after rounds without any noise still counts this much.
_LEAST_WEIGHT = 1e-6


class Gauge(NamedTuple):
    """The losses' falls: how far a tangent drops on the way down to the loss's least value."""

    fall: float  # in the last round
    first: float  # in the first that had one
    typical: float  # in the latest rounds
    weight: float  # of the last round: below 1 after a jump
    finest: float  # the least typical fall that the sums still count in full
    kept: float  # the share of the sums that the last round leaves, besides their discount
    rounds: float
    origin: Array
    energies: Array  # each entry's sum of squared gradients


class Spot(NamedTuple):
    """A round's loss at a point x, and the way down from there, scaled entry by entry."""

    x: Array
    value: float
    slope: Array  # the gradient along the set
    energies: Array  # the gauge's, with this round
    way: Array  # against which the tangent drops by 1, or 0 if it is flat or infinite
    rate: float  # the slope's square in that scale, or likewise 0


def spot_at(gauge: Gauge, x: Array, value: float, slope: Array, domain: ConvexSet) -> Spot:
    """The spot with this value and slope."""
    energies = gauge.energies + slope * slope
    downhill = domain.tangent(slope / energies)
    rate = dot(slope, downhill)
    if not 0.0 < rate < math.inf:
        return Spot(x, value, slope, energies, np.zeros(len(x)), 0.0)
    return Spot(x, value, slope, energies, downhill / rate, rate)


def first_gauge(x: Array) -> Gauge:
    """The gauge of no rounds, for a run that starts at x."""
    return Gauge(0.0, 0.0, 0.0, 1.0, math.inf, 1.0, 0.0, x, np.full(len(x), FLAT))


def curvature_at(
    gauge: Gauge, spot: Spot, loss: LossOracle, domain: ConvexSet, leash: float
) -> tuple[Gauge, Array]:
    """The next gauge, and the curvature of the round's quadratic model at x.

    It is the Hessian, plus as much of g g' as keeps the model from falling much farther than the
    loss does. A kinked loss has only that term.
    """
    x, _, slope, energies, way, rate = spot
    curvature = loss.hessian(x) if loss.has_hessian else np.zeros((len(x), len(x)))
    bend = dot(way, matvec(curvature, way)) if rate > 0.0 else math.inf
    # A model that promises no unusual fall needs no check.
    if bend > 0.0 and (
        loss.is_quadratic or (loss.has_hessian and _TRUST * gauge.typical * bend > 1.0)
    ):
        return _gauged(gauge, 1.0 / bend, math.inf, energies, leash, False), curvature
    gauge = gauged_by_probe(gauge, spot, loss, domain, leash)
    if gauge.typical > 0.0:
        lacking = 1.0 / max(gauge.fall, _NEAR_KINK * gauge.typical) - _TRUST * bend
        if lacking > 0.0:
            curvature = curvature + outer(lacking * slope, slope)
    return gauge, curvature


def gauged_by_probe(
    gauge: Gauge, spot: Spot, loss: LossOracle, domain: ConvexSet, leash: float
) -> Gauge:
    """The next gauge, from the loss's values on the way down."""
    x, value, slope, energies, way, rate = spot
    fall, unit = 0.0, max(gauge.typical, _RESOLVED * abs(value)) if gauge.typical > 0.0 else 0.0
    if rate > 0.0:
        if unit == 0.0:
            # Until a fall is known, the aims lie wide about the loss's own size.
            size = abs(value) if value != 0.0 else 1.0
            rough = _probed(size * _WIDE_AIMS, x, way, value, loss)
            unit = rough if 0.0 < rough < math.inf else size
        fall = _probed(unit * _AIMS, x, way, value, loss)
        if fall == math.inf:
            # A loss without a bend is limited only by the set, if at all.
            fall = norm(slope) * domain.diameter if domain.is_bounded else unit
    most = math.inf
    if 0.0 < gauge.typical < fall:
        # What the start would not have lost is the steps' own doing, and must not lengthen them.
        most = max(gauge.typical, fall - value + loss.value(gauge.origin))
    return _gauged(gauge, fall, most, energies, leash, not loss.has_hessian)


def _probed(aims: Array, x: Array, way: Array, value: float, loss: LossOracle) -> float:
    """The fall along a direction in which the tangent drops by 1. It is infinite without a bend."""
    for _ in range(_PROBES):
        falls = value - loss.values(x - outer(aims, way))
        if not falls[-2] > 0.75 * aims[-2]:
            return _corner(aims, falls, loss.has_hessian)
        aims = aims[-3] / _AIMS[0] * _AIMS
    return math.inf


def _corner(aims: Array, falls: Array, is_smooth: bool) -> float:
    """Where the tangent meets a secant from just past the bend. For one kink, that is the kink."""
    # This peaks where the slope is down to half, so a loss that only levels off has a bend too.
    gains = 2.0 * falls - aims
    k = min(int(gains.argmax()) + 1, len(aims) - 2)
    rise = (falls[k] - falls[k + 1]) / (aims[k + 1] - aims[k])
    if not -1.0 < rise < math.inf or (is_smooth and largest(gains) <= 0.0):
        return max(largest(gains), 0.0)
    return max((falls[k] + rise * aims[k]) / (1.0 + rise), 0.0)


def _gauged(
    gauge: Gauge, fall: float, most: float, energies: Array, leash: float, is_kinked: bool
) -> Gauge:
    """A jump counts as in Huber's loss. If it lasts, it is typical within a few rounds.

    Towards what is typical, the fall counts as at most `most`.
    """
    typical, weight, rounds = gauge.typical, 1.0, gauge.rounds + 1.0
    if rounds > _MEMORY / 2 and typical > 0.0 and leash * typical < fall:
        weight = max(math.sqrt(leash * typical / fall), _LEAST_WEIGHT)
    share = max(_FADING / (rounds + _FADING - 1.0), 1.0 / _MEMORY) if typical > 0.0 else 1.0
    typical += share * (min(weight * fall, most) - typical)
    finest, kept = gauge.finest, 1.0
    if is_kinked and typical > 0.0:
        if fall == 0.0:
            # A long flat stretch, as past a hinge, does not bring the next kink any nearer.
            typical = max(typical, min(finest, gauge.typical))
        # Rounds that happened to end near their kinks have more curvature than is now of use.
        kept = min(_COARSENING * finest / typical, 1.0)
        finest = min(finest / kept, typical)
    first = gauge.first if gauge.first > 0.0 else fall
    return Gauge(fall, first, typical, weight, finest, kept, rounds, gauge.origin, energies)


def stretched(gauge: Gauge) -> Gauge:
    """The gauge for longer steps, where the nearest kink says little of how far there is to go."""
    fall, first, typical, weight, finest, kept, rounds, origin, energies = gauge
    typical, finest, kept = _STRETCH * typical, _STRETCH * finest, kept / _STRETCH
    fall = max(fall, typical)
    return Gauge(fall, first, typical, weight, finest, kept, rounds, origin, energies)


def levels_off(loss: LossOracle) -> bool:
    """Whether the curvature is bounded and may fade, as a logistic loss's does as it grows sure."""
    return loss.has_hessian and not loss.is_quadratic and loss.smoothness < math.inf


def diagonal_metrics(
    sums: Array, slopes: Array, falls: Array, discounts: Array, gauge: Gauge, loss: LossOracle
) -> tuple[Array, Array]:
    """For each row, the discounted sum of g^2 / fall, and the metric of its step.

    The metric is that sum, raised until the step cannot pass where the loss stops falling.
    """
    bends = 1.0 / np.maximum(falls, FLAT)
    sums = scale_rows(gauge.kept * discounts, sums) + scale_rows(bends, slopes * slopes) + FLAT
    # Otherwise an entry that has long been idle would leap at its next tiny gradient.
    sums = np.maximum(sums, _RECALLED / gauge.rounds * sums[discounts.argmax()])
    if levels_off(loss):
        # An entry's gradient may be tiny because the loss is sure, and not because of its unit.
        unsure = loss.gradient(gauge.origin)
        sums = sums + _UNSURE / gauge.first * unsure * unsure
    return sums, scale_rows(np.maximum(dot(slopes, slopes / sums) * bends, 1.0), sums)
