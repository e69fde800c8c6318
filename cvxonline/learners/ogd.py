"""Online gradient descent."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxonline.core.guarantee import Assumption, Constant, Guarantee
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, dot, norm
from cvxonline.core.settings import (
    given,
    require_bounded,
    require_count,
    require_positive,
    scheduled,
)
from cvxonline.learners import bounds
from cvxonline.learners.stepping import self_tuned_step, widened_reach

if TYPE_CHECKING:
    from cvxonline.losses.rounds import Loss
    from cvxonline.regret.run import Run

STATIC, DYNAMIC = "static_regret", "dynamic_regret"


class State(NamedTuple):
    x: Array
    step: float  # the step just taken
    energy: float  # the sum of the squared gradient norms, if the step is self-tuned
    reach: float  # D, sqrt(D^2 + 2 D B) with a path budget, or the distance travelled
    origin: Array


@dataclass(frozen=True)
class OGD(Learner):
    """x <- project(x - step * gradient).

    With no settings the step is D / sqrt(2 sum |g|^2). On an unbounded set, the distance
    travelled so far takes the place of D.

    Args:
        step: A number, an array, or a function of t = 1, 2, ...
        path_budget: B, the path length to compete with: D^2 becomes D^2 + 2 D B.
        lipschitz: G, if known: the step is D / (G sqrt(t)).
        horizon: T, if known beside G: the step is the constant D / (G sqrt(T)).
        strong_convexity: lambda, if known: the step is 1 / (lambda t).
        smoothness: L, if known: the step is 1 / L.
        diameter: D, in place of the set's own bound.
    """

    step: Any = None
    _: KW_ONLY
    path_budget: float | None = None
    lipschitz: float | None = None
    horizon: int | None = None
    strong_convexity: float | None = None
    smoothness: float | None = None
    diameter: float | None = None

    def __post_init__(self) -> None:
        require_positive(self, "step", "lipschitz", "strong_convexity", "smoothness", "diameter")
        require_count(self, "horizon")
        if self.path_budget != 0:
            require_positive(self, "path_budget")

    def init(self, x: Array, context: Context) -> State:
        if self.step is not None or self.smoothness or self.strong_convexity:
            return State(x, 0.0, 0.0, 0.0, x)
        if self.diameter is None and (self.path_budget or self.lipschitz):
            require_bounded(self, context.domain, "give it a diameter or a step")
        span = self.diameter or context.domain.diameter
        reach = (
            math.sqrt(span**2 + 2 * span * (self.path_budget or 0.0)) if span < math.inf else 0.0
        )
        return State(x, 0.0, 0.0, reach, x)

    def update(self, state: State, loss: Loss, context: Context) -> State:
        x, step, energy, reach, origin = state
        domain, t = context.domain, context.t
        gradient = loss.gradient(x)
        if self.step is not None:
            step = scheduled(self.step, t, 0.0)
        elif self.smoothness is not None:
            step = 1.0 / given(self.smoothness, 1.0)
        elif self.strong_convexity is not None:
            step = 1.0 / (given(self.strong_convexity, 1.0) * t)
        elif self.lipschitz is not None:
            step = reach / (given(self.lipschitz, 1.0) * math.sqrt(given(self.horizon, t)))
        else:
            gradient = domain.tangent(gradient)
            energy += dot(gradient, gradient)
            if self.diameter is None and domain.diameter == math.inf:
                reach = widened_reach(reach, x, origin, gradient, loss)
            step = self_tuned_step(reach, energy)
        return State(domain.project(x - step * gradient), step, energy, reach, origin)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """The bounds for any steps, then those for the shape that the steps really had."""
        steps, squares, t = run.trace["step"], run.gradient_norms**2, np.arange(1.0, run.rounds + 1)
        constants = [bounds.diameter(run), bounds.largest_gradient(run)][
            np.isinf(run.domain.diameter) * 1 :
        ]
        moving = Assumption.each_round(
            "every step is positive", (steps > 0) | (squares == 0), "measured"
        )
        for name, measure in (
            ("Zinkevich, any steps", STATIC),
            ("Zinkevich, any comparator sequence", DYNAMIC),
        ):
            yield Guarantee(
                name,
                measure,
                lambda m=measure: bounds.descent_bound(run, m, steps, squares),
                [moving],
                constants,
            )
        is_self_tuned = run.state.energy > 0
        if _is_steady(steps * np.sqrt(t)) and not is_self_tuned:
            yield from _inverse_root(run, steps[0], t)
        if self.strong_convexity or (
            _is_steady(steps * t) and not is_self_tuned and run.rounds > 1
        ):
            yield self._strongly_convex(run, steps, t)
        if self.path_budget is not None:
            yield self._within_budget(run, steps, squares)
        if _is_steady(steps) and not is_self_tuned:
            yield from self._smooth(run, steps)
        elif (
            is_self_tuned
            and not (self.path_budget or self.diameter)
            and np.isfinite(run.domain.diameter)
        ):
            yield self._small_loss(run, None)

    def _strongly_convex(self, run: Run, steps: Array, t: Array) -> Guarantee:
        curvature, largest = 1.0 / steps[0], np.maximum.accumulate(run.gradient_norms)
        convex = run.constant("strong_convexity", self.strong_convexity or curvature)
        assumptions = [
            convex.assumption,
            Assumption("the step is 1/(lambda t)", _is_steady(steps * t), "measured"),
        ]
        if self.strong_convexity is None and convex.constant.source == "stated":
            # A schedule is no statement about the losses.
            holds = run.losses.table("strong_convexity") >= curvature * (1 - bounds.ROUNDING)
            assumptions[0] = Assumption.each_round(convex.assumption.statement, holds)
        elif self.strong_convexity and not _is_steady(np.array([curvature, self.strong_convexity])):
            assumptions[1] = Assumption(assumptions[1].statement, False, "measured", 1)
        bound = largest**2 * (1 + np.log(t)) / (2 * curvature)
        return Guarantee(
            "Strongly convex losses",
            STATIC,
            bound,
            assumptions,
            [convex.constant, bounds.largest_gradient(run)],
        )

    def _within_budget(self, run: Run, steps: Array, squares: Array) -> Guarantee:
        budget, span = self.path_budget or 0.0, run.domain.diameter
        falling = np.diff(steps[steps > 0], prepend=np.inf) <= 0
        assumptions = [
            bounds.bounded(run),
            Assumption("the steps never grow", bool(falling.all()), "measured"),
        ]
        constants = [bounds.diameter(run), Constant("B", budget, "stated")]
        spread = (span**2 + 2 * span * budget) / (2 * steps[-1]) if squares.any() else 0.0
        bound = spread + steps @ squares / 2
        name = "regret within the path budget"
        return Guarantee(
            "Path budget", name, bound, assumptions, constants, lambda: run.budgeted_regret(budget)
        )

    def _smooth(self, run: Run, steps: Array) -> Iterator[Guarantee]:
        step = steps[0]
        smooth = run.constant("smoothness", self.smoothness)
        convex = run.constant("strong_convexity", self.strong_convexity)

        def mokhtari() -> Any:
            product = min(step * convex.values.min(), 1.0)
            contraction, path = math.sqrt((1 - product) / (1 + product)), run.path(convex.values)
            return bounds.path_bound(run, path, contraction).minimum(
                bounds.squared_path_bound(path, contraction, smooth.values)
            )

        assumptions = [
            smooth.assumption,
            convex.assumption,
            bounds.short_steps(steps, smooth.values),
        ]
        yield Guarantee(
            "Mokhtari",
            DYNAMIC,
            mokhtari,
            assumptions,
            [smooth.constant, convex.constant, bounds.largest_gradient(run)],
        )
        yield self._small_loss(run, step)
        everywhere = run.constant("smoothness everywhere")
        assumptions = [
            bounds.bounded(run),
            everywhere.assumption,
            bounds.short_steps(steps, everywhere.values),
        ]
        if all(each.established for each in assumptions):
            assumptions.append(
                bounds.flat_at_minimisers(run, norm(run.losses.gradients(run.minimisers)))
            )

        def yang() -> Array:
            start = norm(run.decisions[0] - run.minimisers[0])
            return (start**2 + 2 * run.domain.diameter * np.cumsum(run.moves)) / (
                2 * step
            ) + run.slack(DYNAMIC)

        yield Guarantee(
            "Yang", DYNAMIC, yang, assumptions, [everywhere.constant, bounds.diameter(run)]
        )

    def _small_loss(self, run: Run, step: float | None) -> Guarantee:
        smooth, span = run.constant("smoothness everywhere"), run.domain.diameter
        most, assumptions = smooth.constant.value, [bounds.bounded(run), smooth.assumption]
        if smooth.assumption.established:
            floor = run.losses.table("floor everywhere")
            assumptions.append(
                Assumption.each_round("every loss is non-negative on the whole space", floor >= 0)
            )
        if step is not None:
            assumptions.append(
                Assumption("the step is less than 1/L", bool(step * most < 1), "measured")
            )

        def srebro() -> float:
            best = max(float(run.comparator(STATIC).values.sum()), 0.0)
            if step is None:
                return 4 * most * span**2 + 2 * span * math.sqrt(most * best) + run.slack(STATIC)
            return (span**2 / (2 * step) + step * most * best) / (1 - step * most) + run.slack(
                STATIC
            )

        return Guarantee(
            "Srebro", STATIC, srebro, assumptions, [smooth.constant, bounds.diameter(run)]
        )


def _inverse_root(run: Run, factor: float, t: Array) -> Iterator[Guarantee]:
    """The closed forms for the step factor / sqrt(t)."""
    span, largest, root = run.domain.diameter, np.maximum.accumulate(run.gradient_norms), np.sqrt(t)
    static = span**2 * root / (2 * factor) + factor * (root - 0.5) * largest**2
    rest = [bounds.bounded(run)], [bounds.diameter(run), bounds.largest_gradient(run)]
    yield Guarantee("Zinkevich, step c/sqrt(t)", STATIC, static, *rest)

    def dynamic() -> Array:
        return static + span * np.cumsum(run.moves) * root / factor + run.slack(DYNAMIC)

    yield Guarantee("Zinkevich, step c/sqrt(t), moving comparator", DYNAMIC, dynamic, *rest)


def _is_steady(values: Array) -> bool:
    return bool(values[0] > 0 and np.ptp(values) <= 1e-13 * values[0])
