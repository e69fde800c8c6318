"""Experts that take discounted Newton steps, and share one Hessian a round."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array, dot, norm, outer, set_row, split
from cvxonline.core.protocols import ConvexSet, LossOracle
from cvxonline.learners.curvature import (
    LARGEST_FULL,
    LEASH,
    Gauge,
    Spot,
    curvature_at,
    diagonal_metrics,
    first_gauge,
    gauged_by_probe,
    levels_off,
    spot_at,
)
from cvxonline.learners.edges import ROOM, bounced, short_of_edge
from cvxonline.learners.ensembles.parts import Pool, Scores, Turn, capped, nothing, scored
from cvxonline.learners.ensembles.pools.fits import Fits, Fitter
from cvxonline.learners.ensembles.pools.kinks import PERIOD, Kinks, Window, first_kinks, with_kink
from cvxonline.learners.ensembles.pools.safeguards import STEEP, overshoot_hints, reined, replaced
from cvxonline.learners.ensembles.pools.solving import credit_after, solved
from cvxonline.learners.metrics import DAMPING, FLAT, descended_in_norm
from cvxonline.learners.priors import Columns, Ridges, columns_after, first_columns, ridges_of
from cvxonline.regret import STATIC
from cvxonline.regret.run import Run

_FITS = (
    (1.0, 0.003), (1.0, 3.0), (0.99, 0.01), (0.93, 1e-4), (0.92, 3.0), (0.8, 0.01), (0.6, 0.1),
    (0.0, 1e-6),
)  # fmt: skip
# The first fit is the best where nothing drifts, and the one with the least discount where there is
# no noise. They start with this many times the weight.
_FAVOUR = 4.0
# So many first rounds are each a whole period.
_EAGER = 24
# A round is news to the fits if its scaled gradient has this many times the usual square.
# An entry that had no gradient before gives a square of 1, and is news in any case.
_NEWS, _FRESH = 3.0, 0.9
# A model that is not exact is trusted for this many times the distance that a set's move forces.
_TRUSTED = 3.0
# The leader's bound takes as long as the run, and gains only if curvatures differ by this factor.
_UNEVEN = 100.0


class State(NamedTuple):
    gauge: Gauge
    columns: Columns
    ridges: Ridges
    fits: Fits
    kinks: Kinks
    sums: Array  # a diagonal expert's curvatures, as a row
    credit: float  # of the expert that solves
    is_exact: bool  # the model of the last loss is that loss


@dataclass(frozen=True)
class NewtonPool(Pool[State]):
    """`DiscountedNewton` at several discounts, on the curvature at the ensemble's decision.

    The fit with the least discount stands in for `Resolve`. It is minimised anew over a set that
    has moved, and while that pays on a smooth loss it takes Newton steps until they gain no more.
    On a loss that has kinks or levels off, the fits are minimised every few rounds and upon news.
    Above 128 dimensions every expert is diagonal.

    Args:
        fits: A discount and a ridge for each expert that keeps a whole matrix. A ridge counts in
            rounds' worth of the features' variances. It draws a fit with a discount below 1 to
            the first fit, and any other to the start. The further fits with a discount of 1 are
            selective: their ridge spares the entries that the first shows to matter.
        diagonals: A discount for each expert whose steps are scaled entry by entry.
    """

    fits: tuple[tuple[float, float], ...] = _FITS
    diagonals: tuple[float, ...] = (1.0, 0.99, 0.9, 0.6)

    def __post_init__(self) -> None:
        try:
            discounts, ridges = np.append(self.fitter.discounts, self.diagonals), self.fitter.ridges
            is_sound = ((discounts >= 0) & (discounts <= 1)).all() and ridges.ndim == 1
            is_sound &= ((ridges >= 0) & (ridges < math.inf)).all()
        except (TypeError, ValueError):
            is_sound = False
        if not is_sound:
            raise Error(
                "NewtonPool needs fits such as [(0.99, 0.1)], each a discount from 0 to 1 and a "
                f"ridge from 0 up, and diagonals such as [0.9] or []; got {self!r}."
            )

    @cached_property
    def discounts(self) -> Array:
        """Each expert's, where it is diagonal. A diagonal from a single round would be wild."""
        return np.array([*np.maximum(self.fitter.discounts, 0.5), *self.diagonals], float)

    @cached_property
    def fitter(self) -> Fitter:
        """What keeps the whole matrices."""
        return Fitter(*np.array(self.fits, float).T.copy())

    @cached_property
    def window(self) -> Window:
        """What keeps the latest kinks for them."""
        return Window(self.fitter.discounts)

    @cached_property
    def solver(self) -> int:
        """Which fit stands in for `Resolve`."""
        return int(self.fitter.discounts.argmin())

    @property
    def prior(self) -> Array:
        weights = np.ones(len(self.discounts))
        weights[0] = weights[self.solver] = _FAVOUR
        return weights / weights.sum()

    def init(self, start: Array, context: Context) -> State:
        is_full = len(start) <= LARGEST_FULL
        sums = np.zeros((len(self.diagonals if is_full else self.discounts), len(start)))
        order = len(start) if is_full else 0
        return State(
            first_gauge(start),
            first_columns(order),
            Ridges(np.zeros(order), np.zeros((order, order))),
            self.fitter.init(order),
            first_kinks(order),
            sums,
            0.0,
            False,
        )

    def enter(self, state: State, points: Array, domain: ConvexSet) -> Array:
        if not _has_model(state):
            return points
        k = self.solver
        x, curvature = domain.project(points[k]), split(state.fits.curvatures[k], domain.dimension)
        slope, pushed = state.fits.tilts[k] + curvature @ x, norm(x - points[k])
        if not state.is_exact:
            if not pushed > 0.0:
                return points
            stiffness = norm(domain.tangent(slope)) / (_TRUSTED * pushed)
            curvature = curvature + stiffness * np.eye(len(x))
        # Its model does not know that the loss may be infinite on the boundary.
        y = bounced(points[k], descended_in_norm(x, slope, curvature, domain)[0], domain)
        return np.where((np.arange(len(points)) == k)[:, None], y, points)

    def risks(self, state: State, before: Array, after: Array) -> Array:
        """How far each falls behind the best on the model of the last loss."""
        if not _has_model(state):
            return np.zeros(len(after))
        tilt, points = state.fits.tilts[self.solver], np.array([before, after])
        curvature = split(state.fits.curvatures[self.solver], len(tilt))
        values = dot(points, tilt + points @ curvature / 2)
        old, new = values - values.min(axis=1, keepdims=True)
        # An old gap is on the expert's record, once there is one.
        return new - old * (state.gauge.rounds > 1)

    def update(
        self, state: State, turn: Turn, loss: LossOracle, context: Context
    ) -> tuple[State, Array, Scores]:
        gradient, points, hints = loss.gradient(turn.x), turn.points, nothing()
        losses, paid = scored(turn, loss)
        losses, domain = capped(losses, paid), context.domain
        square = dot(gradient, gradient)
        # A linear loss has no curvature to go by, which saves these experts' projections.
        if square < STEEP and (loss.smoothness > 0.0 or square == 0.0):
            spot = spot_at(state.gauge, turn.x, paid, domain.tangent(gradient), domain)
            state, points = self._stepped(state, turn, spot, gradient, losses, loss, domain)
        if context.t == 1:
            hints = overshoot_hints(capped(loss.values(points), paid) - paid, True)
        return state, points, Scores(losses, paid, hints, nothing(), 0.0)

    def _stepped(
        self,
        state: State,
        turn: Turn,
        spot: Spot,
        gradient: Array,
        losses: Array,
        loss: LossOracle,
        domain: ConvexSet,
    ) -> tuple[State, Array]:
        """The next state and points. `losses` are those of the experts."""
        gauge, columns, ridges, fits, kinks, sums, credit, _ = state
        x, count = turn.x, len(self.discounts) - len(sums)
        whole, own = turn.points[:count], turn.points[count:]
        if count and loss.has_hessian:
            gauge, curvature = curvature_at(gauge, spot, loss, domain, LEASH)
            fits = self.fitter.added(fits, x, gradient, curvature, gauge)
            columns = columns_after(columns, curvature, gauge, loss)
        else:
            gauge = gauged_by_probe(gauge, spot, loss, domain, LEASH)
            if count:
                kinks, normal = with_kink(kinks, spot, gradient, gauge, loss)
                # The gradients stand for the curvatures, in a unit that is applied later.
                row = spot.slope if spot.rate > 0.0 else normal
                columns = Columns(columns.moments + outer(row, row), columns.sizes + np.abs(row))

        period = 1 if gauge.rounds <= _EAGER else PERIOD * (gauge.rounds % PERIOD == 0)
        is_due = period > 0 or spot.rate > min(_NEWS * len(x) / gauge.rounds, _FRESH)
        anchor = gauge.origin
        if count and is_due:
            unit = 1.0
            if not loss.has_hessian:
                # The ridges grow as the kinks get nearer, so they must draw less far.
                nearness = math.sqrt(min(gauge.typical / (gauge.first + FLAT), 1.0))
                anchor = whole[0] + nearness * (anchor - whole[0])
                fits, kinks = self.window.refitted(fits, kinks, whole, gauge.rounds, period)
                unit = 1.0 / (gauge.typical + FLAT)
            ridges = ridges_of(columns, gauge, unit, loss)
        if count and (is_due or (loss.has_hessian and not levels_off(loss))):
            fits, whole = self.fitter.minimisers(fits, ridges, anchor, turn, gauge, domain)
            if domain.is_moving and loss.has_hessian and not loss.is_quadratic:
                # Here the mixer goes by the model, which sees no end to a linear stretch.
                most = max(gauge.first, gauge.typical)
                whole = reined(whole, x, loss.values(whole) - spot.value, most)

        if len(own) and (gauge.fall if loss.has_hessian else gauge.typical) > 0.0:
            slopes = domain.tangent(loss.gradients(own))
            falls = _falls(gauge, spot, slopes, losses[count:], loss)
            sums, metrics = diagonal_metrics(
                sums, slopes, falls, self.discounts[count:], gauge, loss
            )
            own = replaced(own - slopes / metrics, x)

        points = np.concatenate((whole, domain.project_many(own)))
        if loss.has_domain:
            points = _off_edges(points, x, loss)
        if count and loss.has_hessian and not loss.is_quadratic:
            credit = credit_after(credit, losses - spot.value, self.solver, gauge.rounds, x, loss)
            if credit > 0.0:
                set_row(points, self.solver, solved(x, loss, domain))
        return State(gauge, columns, ridges, fits, kinks, sums, credit, loss.is_quadratic), points

    def regrets(self, state: State, run: Run, measure: str) -> Array:
        """On squares the first fit follows the leader, whose bound no change of units affects."""
        regrets, sizes = self.prior + np.inf, state.columns.moments.diagonal()
        is_leader = self.discounts[0] == 1.0 and state.gauge.rounds == run.rounds and len(sizes)
        is_wanted = is_leader and measure == STATIC and sizes.max() > _UNEVEN * sizes.min()
        if is_wanted and run.losses.is_quadratic and (run.losses.table("floor", True) >= 0).all():
            u = run.compared_points(STATIC)[0]
            damping = DAMPING * sizes @ np.max((run.decisions - u) ** 2, axis=0)
            regrets[0] = self._leaders_regret(run, u) + damping
        return regrets

    def _leaders_regret(self, run: Run, u: Array) -> float:
        """The first fit's stability, plus what its ridge and jumps add, from playing it anew."""
        start, domain = run.iterates[0], run.domain.fresh()
        context = Context(domain, 2, np.random.default_rng(0), run.instance.switching(0, domain))
        state, points = self.init(start, context), np.tile(start, (len(self.discounts), 1))
        bound = ridge = 0.0
        for t, x in enumerate(run.decisions):
            loss, before, earlier = run.losses[t], points[0], ridge
            state, points, _ = self.update(state, Turn(x, points, 0.0), loss, context)
            if state.fits.held[0]:
                return math.inf
            ridge = self.fitter.ridges[0] * state.ridges.spreads
            played, ahead, best = loss.values(np.array([before, points[0], u]))
            bound += played - ahead + (1.0 - state.gauge.weight) * (ahead - best)
            bound += (ridge - earlier) @ ((u - start) ** 2 - (points[0] - start) ** 2) / 2
        return bound


def _has_model(state: State) -> bool:
    """Whether the last loss has a quadratic model of its own, which one with kinks has not."""
    return bool(state.fits.curvatures.any() and not state.kinks.normals.any())


def _off_edges(points: Array, x: Array, loss: LossOracle) -> Array:
    """The points, each moved towards x until it is clear of the edge of the loss's domain."""
    beyond = loss.values(points + ROOM * (points - x))
    for row in range(len(points)):
        if not beyond[row] < math.inf:
            set_row(points, row, short_of_edge(x, points[row], loss))
    return points


def _falls(gauge: Gauge, spot: Spot, slopes: Array, losses: Array, loss: LossOracle) -> Array:
    """How far the loss can fall from each expert's point, going by the ensemble's decision."""
    if not loss.has_hessian:
        return np.zeros(len(slopes)) + gauge.typical
    as_quadratic = gauge.fall / dot(spot.slope, spot.slope) * dot(slopes, slopes)
    return np.minimum(as_quadratic, 2.0 * np.maximum(losses - spot.value, 0.0) + gauge.fall)
