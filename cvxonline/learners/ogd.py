"""Online gradient descent, and its theorems, each for the steps that a run really took."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption, Constant, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, dot, norm
from cvxonline.core.protocols import LossOracle
from cvxonline.core.settings import Schedule, require_bounded, require_count, require_positive
from cvxonline.core.trail import Untouched
from cvxonline.learners import bounds
from cvxonline.learners.bounds import DYNAMIC, STATIC, theorems
from cvxonline.learners.bounds.noise import despite_noise
from cvxonline.learners.edges import guarded_step
from cvxonline.learners.steps import (
    ByDiameter,
    InverseRoot,
    InverseTime,
    Scheduled,
    SelfTuned,
    StepRule,
)
from cvxonline.regret.run import Run

# Steps from one formula, times its inverse, agree to this share.
_STEADY = 1e-13


class State(NamedTuple):
    x: Array
    step: float  # the step just taken
    energy: float  # the sum of the squared gradient norms, if the step is self-tuned
    reach: float  # D, or sqrt(D^2 + 2 D B) with a path budget
    origin: Array


class GrowingState(NamedTuple):
    x: Array
    step: float
    energy: float
    reach: float  # r, of the step just taken
    origin: Array
    travelled: float  # |x - origin|^2, summed by increments so that a sparse round stays sparse


@dataclass(frozen=True)
class OGD(Learner):
    """x <- project(x - step * gradient).

    With no settings the step is r / sqrt(2 sum |g|^2), where r starts at the loss's own scale and
    grows with the distance travelled, and the decisions stay inside the loss's domain. Of `step`,
    `smoothness`, `strong_convexity` and `lipschitz`, the first that is given sets the step; the
    others serve the certificate.
    Source: Zinkevich (2003); for r, Ivgi, Hinder and Carmon (2023); for D, Orabona and Pal (2018).

    Args:
        step: A number, an array, or a function of t = 1, 2, ...
        path_budget: B, the path length to compete with: D^2 becomes D^2 + 2 D B.
        lipschitz: G, if known: the step is D / (G sqrt(t)).
        horizon: T, if known beside G: the step is the constant D / (G sqrt(T)).
        strong_convexity: lambda, if known: the step is 1 / (lambda t).
        smoothness: L, if known: the step is 1 / L.
        diameter: D, in place of the set's own bound. Alone, it takes the place of r.
    """

    step: Schedule | None = None
    _: KW_ONLY
    path_budget: float | None = None
    lipschitz: float | None = None
    horizon: int | None = None
    strong_convexity: float | None = None
    smoothness: float | None = None
    diameter: float | None = None

    untouched = Untouched.SCALE

    def __post_init__(self) -> None:
        require_positive(self, "step", "lipschitz", "strong_convexity", "smoothness", "diameter")
        require_count(self, "horizon")
        if self.path_budget != 0:
            require_positive(self, "path_budget")
        if self.horizon is not None and self.lipschitz is None:
            raise Error(
                "OGD's horizon sets the step D / (G sqrt(T)), so it needs lipschitz=G too. "
                "The default step needs neither."
            )

    @cached_property
    def rule(self) -> StepRule:
        """What chooses the step."""
        if self.step is not None:
            return Scheduled(self.step)
        if self.smoothness is not None:
            return Scheduled(1.0 / self.smoothness)
        if self.strong_convexity is not None:
            return InverseTime(self.strong_convexity)
        if self.lipschitz is not None:
            return InverseRoot(self.lipschitz, self.horizon)
        if self.diameter is not None or self.path_budget:
            return ByDiameter(follows_set=self.diameter is None)
        return SelfTuned()

    @cached_property
    def is_guarded(self) -> bool:
        """Whether the step is the default one, which keeps inside the loss's domain."""
        return isinstance(self.rule, SelfTuned)

    @property
    def shuns_edges(self) -> bool:
        return self.is_guarded

    def init(self, x: Array, context: Context) -> State | GrowingState:
        if self.is_guarded:
            return GrowingState(x, 0.0, 0.0, 0.0, x, 0.0)
        if self.step is not None or self.smoothness or self.strong_convexity:
            return State(x, 0.0, 0.0, 0.0, x)
        if self.diameter is None:
            require_bounded(self, context.domain.diameter, "give it a diameter or a step")
        span = self.diameter or context.domain.diameter
        return State(x, 0.0, 0.0, math.sqrt(span * (span + 2 * (self.path_budget or 0.0))), x)

    def update(self, state: Any, loss: LossOracle, context: Context) -> State | GrowingState:
        if self.is_guarded:
            return _grown(self.rule, state, loss, context)
        x = state.x
        gradient, step, energy, reach = self.rule.update(state, x, loss.gradient(x), loss, context)
        return State(context.domain.project(x - step * gradient), step, energy, reach, state.origin)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """The bounds for any steps, then those for the shape that the steps really had."""
        steps, t = run.trace["step"], np.arange(1.0, run.rounds + 1)
        is_self_tuned = run.state.energy > 0
        if run.played.hearing.noise is not None:
            claims = bounds.growing_guarantees if self.is_guarded else bounds.descent_guarantees
            yield from despite_noise(run, lambda heard: claims(heard, steps))
            return
        yield from bounds.descent_guarantees(run, steps)
        if self.lipschitz is not None:
            yield _known_gradients(run, steps, self.lipschitz)
        if _is_steady(steps * np.sqrt(t)) and not is_self_tuned:
            yield from _inverse_root(run, steps, t)
        is_inverse = _is_steady(steps * t) and not is_self_tuned and run.rounds > 1
        if self.strong_convexity or is_inverse:
            yield _strongly_convex(run, steps, t, self.strong_convexity)
        if self.path_budget is not None:
            yield _within_budget(run, steps, self.path_budget)
        if _is_steady(steps) and not is_self_tuned:
            smooth = run.constant("smoothness", self.smoothness)
            convex = run.constant("strong_convexity", self.strong_convexity)
            yield bounds.contraction_guarantee(run, steps, np.ones(run.rounds), smooth, convex)
            yield _small_loss(run, steps, None)
            yield _flat_minimisers(run, steps)
        elif self.is_guarded:
            yield from bounds.growing_guarantees(run, steps)
        elif is_self_tuned and self.diameter and not self.path_budget:
            yield _small_loss(run, steps, self.diameter)


def _grown(rule: Any, state: GrowingState, loss: LossOracle, context: Context) -> GrowingState:
    """A round of the default step."""
    x, origin, gradient = state.x, state.origin, loss.gradient(state.x)
    before = state.travelled
    if context.sets_move or context.domain.is_narrowed:
        away = x - origin
        before = dot(away, away)
    # A set that moves may have carried x along.
    travelled = before if context.sets_move else state.travelled
    distance = math.sqrt(travelled)
    gradient, step, energy, reach = rule.after(distance, state, x, gradient, loss, context)
    x, step, energy = guarded_step(x, gradient, step, energy, loss, context)
    away = x - origin
    return GrowingState(
        x, step, energy, reach, origin, max(travelled - before, 0.0) + dot(away, away)
    )


def _known_gradients(run: Run, steps: Array, lipschitz: float) -> Guarantee:
    """The bound that could be written down before the run, from the G that set the step."""
    within, limit = bounds.short_gradients(run, lipschitz)
    return theorems.STATED_G(
        STATIC,
        lambda: bounds.descent_bracket(run, STATIC, steps, np.full(run.rounds, lipschitz**2)),
        [bounds.positive_steps(steps, run.gradient_norms), within],
        [*bounds.finite_diameter(run), limit],
    )


def _inverse_root(run: Run, steps: Array, t: Array) -> Iterator[Guarantee]:
    """The closed forms for the step c / sqrt(t)."""
    span, factor, root = run.domain.diameter, steps[0], np.sqrt(t)
    largest = np.maximum.accumulate(run.gradient_norms)

    def bound(measure: str) -> Interval:
        length = np.cumsum(run.moves) if measure == DYNAMIC else 0.0
        spread = bounds.travel(span, length) * root / (2 * factor)
        exact = spread + factor * (root - 0.5) * largest**2 + run.slack(measure)
        return bounds.projection_cost(run, measure, steps) + exact

    constants = [bounds.diameter(run), bounds.largest_gradient(run)]
    return theorems.INVERSE_ROOT.both(bound, [bounds.bounded(run)], constants)


def _strongly_convex(run: Run, steps: Array, t: Array, stated: float | None) -> Guarantee:
    if stated is None:
        # A schedule is no statement about the losses, so its lambda must be derived.
        curvature = 1.0 / steps[0]
        source = "stated" if run.is_stated else "derived"
        convex = Assumption.each_round(
            f"every loss is strongly convex, with lambda = {curvature:.6g}",
            run.losses.table("strong_convexity") >= curvature * (1 - bounds.ROUNDING),
            source,
        )
        constant = Constant("lambda", curvature, source)
    else:
        curvature, (_, convex, constant) = stated, run.constant("strong_convexity", stated)
    is_right = np.abs(steps * t * curvature - 1) <= bounds.ROUNDING

    def bound() -> Interval:
        exact = np.maximum.accumulate(run.gradient_norms) ** 2 * (1 + np.log(t)) / (2 * curvature)
        return bounds.projection_cost(run, STATIC, steps) + exact

    return theorems.STRONGLY_CONVEX(
        STATIC,
        bound,
        [convex, Assumption.each_round("the step is 1/(lambda t)", is_right, "measured")],
        [constant, bounds.largest_gradient(run)],
    )


def _within_budget(run: Run, steps: Array, budget: float) -> Guarantee:
    span, squares = run.domain.diameter, run.gradient_norms**2
    lowest = np.minimum.accumulate(np.where(steps > 0, steps, np.inf))
    falling = Assumption.each_round("the steps never grow", steps <= lowest, "measured")

    def bound() -> Interval:
        exact = bounds.travel(span, budget) / (2 * lowest[-1]) + steps @ squares / 2
        return bounds.projection_cost(run, STATIC, steps)[-1] + exact

    return theorems.PATH_BUDGET(
        "regret within the path budget",
        bound,
        [bounds.bounded(run), bounds.positive_steps(steps, run.gradient_norms), falling],
        [bounds.diameter(run)],
        lambda: run.budgeted_regret(budget),
        ceiling=lambda: run.tangent_ranges.sum(),
    )


def _flat_minimisers(run: Run, steps: Array) -> Guarantee:
    smooth = run.constant("smoothness", everywhere=True)
    assumptions = [smooth.assumption, bounds.short_steps(steps, smooth.values)]
    if bounds.is_worth_checking(run, assumptions):
        assumptions.append(bounds.flat_minimisers(run))

    def bound() -> Interval:
        start = norm(run.decisions[0] - run.minimisers[0])
        spread = start**2 + 2 * bounds.span(run, DYNAMIC) * np.cumsum(run.moves)
        exact = spread / (2 * steps[0]) + run.slack(DYNAMIC)
        # A slope that passed for rounding may not be.
        tilted = Interval(0.0, np.cumsum(steps * run.minimiser_slopes * run.gradient_norms))
        return bounds.projection_cost(run, DYNAMIC, steps) + tilted + exact

    constants = [smooth.constant, *bounds.finite_diameter(run)]
    return theorems.FLAT_MINIMISERS(DYNAMIC, bound, assumptions, constants)


def _small_loss(run: Run, steps: Array, diameter: float | None) -> Guarantee:
    """For the self-tuned step with this `diameter`, or else for a constant step."""
    smooth = run.constant("smoothness", everywhere=True)
    most, assumptions = smooth.constant.value, [smooth.assumption]
    if smooth.assumption.established:
        is_positive = run.losses.table("floor", everywhere=True) >= 0
        statement = "every loss is non-negative on the whole space"
        assumptions.append(Assumption.each_round(statement, is_positive))
    if diameter:
        assumptions.insert(0, bounds.within(run, diameter))
    else:
        is_short = steps * smooth.values < 1 - bounds.ROUNDING
        assumptions.append(Assumption.each_round("the step is less than 1/L", is_short, "measured"))

    def bound() -> Interval:
        span, inexact = bounds.span(run, STATIC), bounds.projection_cost(run, STATIC, steps)
        best = np.maximum(np.cumsum(run.comparator(STATIC).values), 0.0)
        if diameter:
            root = (inexact + best).increasing(np.sqrt)
            total = root * (2 * diameter * math.sqrt(most)) + inexact + 4 * most * diameter**2
        else:
            step = steps[0]
            total = (inexact + span**2 / (2 * step) + step * most * best) / (1 - step * most)
        return total + run.slack(STATIC)

    constants = [smooth.constant, *bounds.finite_diameter(run)]
    theorem = theorems.SMALL_LOSS_SELF_TUNED if diameter else theorems.SMALL_LOSS
    return theorem(STATIC, bound, assumptions, constants)


def _is_steady(values: Array) -> bool:
    return bool(values[0] > 0 and np.ptp(values) <= _STEADY * values[0])
