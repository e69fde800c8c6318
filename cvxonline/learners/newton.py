"""Newton steps in a discounted sum of curvatures: recursive least squares for any loss and set."""

import math
import numbers
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import EPSILON, Array, diagonal, dot, largest, matvec, norm, outer
from cvxonline.core.protocols import ConvexSet, LossOracle
from cvxonline.core.settings import given, require_positive
from cvxonline.learners.bounds import theorems
from cvxonline.learners.curvature import (
    LARGEST_FULL,
    LEASH,
    Gauge,
    Spot,
    curvature_at,
    diagonal_metrics,
    first_gauge,
    gauged_by_probe,
    spot_at,
    stretched,
)
from cvxonline.learners.edges import inside, short_of_edge
from cvxonline.learners.metrics import DAMPING, FAINT, FLAT, damped, descended_in_norm, zero_matrix
from cvxonline.learners.priors import Columns, columns_after, first_columns, ridges_of
from cvxonline.regret.run import Run

# The rounding in a squared norm, as a share of its terms.
_ROUNDING = 4 * EPSILON

# Each round leaves this share of the earlier gradients in the drift.
_RECENT = 0.95
# An entry's drift is no accident at this many gradients, which is 3.5 deviations of pure noise.
_STEADY = 11.0
# A gradient below this share of its usual size has faded, as where a logistic loss is sure.
_FADED = 0.5
# Along entries that lag, the loss falls by half this share of the typical fall, or more.
_FAR = 0.5
# From one of these multiples of a step to the next, a square's rise grows 4x and a kink's 2x.
_STRIDES, _SQUARELY = 2.0 ** np.arange(4.0, 9.0), 3.0


class State(NamedTuple):
    x: Array
    curvature: Array  # the discounted sum, or its diagonal as one row
    gauge: Gauge
    columns: Columns
    drift: Array  # the fading sum of the gradients, less what the set held back
    is_braced: bool  # whether a step has found a direction without curvature
    withheld: float  # how far x is from the projection, so as to stay off the edge of a domain


@dataclass(frozen=True)
class DiscountedNewton(Learner):
    """B <- discount * B + H, then x <- the point of the set nearest x - B^-1 g, in the norm of B.

    H is the Hessian, so on squares this is recursive least squares, whatever the features' units.
    Where that would promise too long a fall, as at a kink, H gains a multiple of g g'.
    Source: after the discounted online Newton step of Yuan and Lamperski (2020).

    Args:
        discount: From 0 to 1. It remembers about 1 / (1 - discount) rounds.
        diagonal: Keep one curvature for each entry, from the gradients alone. By default it does
            so above 128 dimensions, and once a loss turns out to have both kinks and squares.
        leash: A round whose loss could fall this many times farther than is typical counts for
            less, as in Huber's loss. With None, every round counts in full.
    """

    discount: float = 0.99
    _: KW_ONLY
    diagonal: bool | None = None
    leash: float | None = LEASH

    def __post_init__(self) -> None:
        if not (isinstance(self.discount, numbers.Real) and 0 <= self.discount <= 1):
            raise Error(f"DiscountedNewton's discount must be from 0 to 1; got {self.discount!r}.")
        if not isinstance(self.diagonal, bool | None):
            raise Error(
                f"DiscountedNewton's diagonal must be True or False; got {self.diagonal!r}."
            )
        require_positive(self, "leash")

    @property
    def shuns_edges(self) -> bool:
        return True

    def init(self, x: Array, context: Context) -> State:
        return self._first(x)

    def _first(self, x: Array) -> State:
        is_diagonal = len(x) > LARGEST_FULL if self.diagonal is None else self.diagonal
        curvature = np.zeros((1, len(x))) if is_diagonal else zero_matrix(self, len(x))
        columns = first_columns(len(x) * (len(curvature) == len(x)))
        return State(x, curvature, first_gauge(x), columns, 0.0 * x, False, 0.0)

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        stepped, _metric = self._stepped(state, loss, context.domain)
        y, curvature, gauge, columns, drift, is_braced, _ = stepped
        x = short_of_edge(state.x, inside(y, context), loss) if loss.has_domain else y
        return State(x, curvature, gauge, columns, drift, is_braced, norm(x - y))

    def _stepped(self, state: State, loss: LossOracle, domain: ConvexSet) -> tuple[State, Array]:
        """The state after the projected step, and that step's metric, in the sum's shape."""
        x, curvature, gauge, columns, drift, is_braced, _ = state
        slope, leash = domain.tangent(loss.gradient(x)), given(self.leash, math.inf)
        spot = spot_at(gauge, x, loss.value(x), slope, domain)
        y, metric, is_lagging = x, curvature, _is_lagging(drift, spot, gauge, loss)
        if len(curvature) == len(x):
            gauge, own = curvature_at(gauge, spot, loss, domain, leash)
            if is_lagging and (is_braced or not loss.is_quadratic):
                gauge = stretched(gauge)
            curvature = gauge.kept * self.discount * curvature + gauge.weight * own
            prior = 0.0 * own
            if not loss.is_quadratic:
                columns = columns_after(columns, own, gauge, loss)
                prior = ridges_of(columns, gauge, 1.0, loss).prior
            for _ in range(2):
                if is_braced:
                    curvature = curvature + diagonal(slope * slope / max(gauge.typical, FLAT))
                metric = damped((curvature + prior) / gauge.weight, DAMPING)
                y, metric = descended_in_norm(x, slope, metric, domain)
                if is_braced or not _is_wild(y, spot, gauge, loss):
                    break
                is_braced = True
            if self.diagonal is None and len(x) > 1 and _hides_squares(x, y, gauge, loss):
                y, curvature, metric = x, np.zeros((1, len(x))), np.zeros((1, len(x)))
            else:
                drift = _RECENT * drift + matvec(metric, x - y)
        else:
            gauge = gauged_by_probe(gauge, spot, loss, domain, leash)
            gauge = stretched(gauge) if is_lagging else gauge
        fall = gauge.fall if loss.has_hessian else gauge.typical
        if len(curvature) < len(x) and fall > 0.0:
            slopes, discounts = slope.reshape(1, len(x)), np.full(1, 1.0 * self.discount)
            falls = np.full(1, fall)
            curvature, metric = diagonal_metrics(curvature, slopes, falls, discounts, gauge, loss)
            y = domain.project_in_diagonal_norm(x - slope / metric[0], metric[0])
            drift = _RECENT * drift + metric[0] * (x - y)
        return State(y, curvature, gauge, columns, drift, is_braced, 0.0), metric

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """The bound of projected steps in changing norms, which it works out anew from the run."""

        def bound(measure: str) -> Interval:
            points, domain = run.compared_points(measure), run.domain.fresh()
            misses = run.projection_errors(0.0) + run.trace["withheld"]
            state, terms, before = self._first(run.iterates[0]), np.zeros((2, run.rounds)), 0.0
            for t, (x, u, g) in enumerate(zip(run.decisions, points, run.gradients, strict=True)):
                state, metric = self._stepped(state._replace(x=x), run.losses[t], domain)
                y = state.x
                ends = np.array([x - u, run.iterates[t + 1] - u, x - y])
                is_whole = len(metric) == len(x)
                pulls, sizes = (
                    (ends @ metric, metric.diagonal()) if is_whole else (ends * metric, metric[0])
                )
                start, end, step = dot(ends, pulls) / 2
                # How far the loss at u lies above its tangent at x.
                bend = run.losses[t].value(u) - run.loss_values[t] + g @ (x - u)
                gain = abs(g @ (x - u)) if y is x else g @ (x - y) - step
                terms[0, t], before = gain + max(start - before - bend, 0.0), end
                blur = _ROUNDING * len(x) * np.sum((np.abs([*ends, x]) @ np.sqrt(sizes)) ** 2)
                terms[1, t] = blur + misses[t] * (norm(pulls[1]) + norm(pulls[2]) + norm(g))
            exact = np.cumsum(terms[0]) + run.slack(measure)
            return Interval(exact, exact + np.cumsum(terms[1]))

        return theorems.DISCOUNTED.both(bound)


def _is_lagging(drift: Array, spot: Spot, gauge: Gauge, loss: LossOracle) -> bool:
    """Whether some entries' gradients keep their sign and size, so the steps are too short."""
    x, value, slope, energies, way, _ = spot
    usual, sizes = np.sqrt(energies / (gauge.rounds + 1.0)), np.abs(slope)
    excess = np.sign(slope) * drift - _STEADY * np.maximum(usual, _FADED * sizes)
    lagging = way * (np.minimum(excess, sizes - _FADED * usual) > 0.0)
    drop, aim = dot(slope, lagging), _FAR * gauge.typical
    # A penalty's gradient keeps its sign too, but the loss has no long way to fall along it.
    return drop > 0.0 and (
        loss.has_hessian or value - loss.value(x - aim / drop * lagging) > aim / 2
    )


def _is_wild(y: Array, spot: Spot, gauge: Gauge, loss: LossOracle) -> bool:
    """Whether only the damping limited a step, or the loss rose where its model saw no bend."""
    fall, drop = max(gauge.fall, gauge.typical), dot(spot.slope, spot.x - y)
    if not FAINT * drop <= fall:
        return True
    if loss.has_hessian:
        return not loss.is_quadratic and fall < loss.value(y) - spot.value < math.inf
    # A single kink gives the same loss wherever the tangent has dropped as far.
    return max(fall, gauge.first) < loss.value(y) - loss.value(spot.x - drop * spot.way) < math.inf


def _hides_squares(x: Array, y: Array, gauge: Gauge, loss: LossOracle) -> bool:
    """Whether a loss with kinks rises steeply and like a square along a step, as a lasso does.

    Gradients show that curvature in only one direction a round, and the others would run away.
    """
    if loss.has_hessian:
        return False
    values = loss.values(x + outer(_STRIDES, y - x))
    rises = values[1:] - values[:-1]
    is_steep = rises[0] > _STRIDES[0] * max(gauge.fall, gauge.typical)
    return is_steep and largest(_SQUARELY * rises[:-1] - rises[1:]) < 0.0
