"""Gradient descent on gradients that arrive late."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from cvxonline.core.guarantee import Constant, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, norm
from cvxonline.core.protocols import LossOracle
from cvxonline.core.settings import Schedule, require_positive, scheduled
from cvxonline.learners import bounds
from cvxonline.learners.bounds import theorems
from cvxonline.learners.bounds.noise import despite_noise
from cvxonline.learners.steps import grown_span, is_news, self_tuned_step
from cvxonline.regret.hearing import DELAYED
from cvxonline.regret.run import Run


class State(NamedTuple):
    x: Array
    step: float  # the step just taken
    energy: float  # Z
    steepest: float  # G, the longest gradient so far
    reach: float  # r
    first: float  # its first positive value
    idle: int  # the arrivals before that
    origin: Array


@dataclass(frozen=True)
class DelayedOGD(Learner):
    """x <- project(x - step * g) as each gradient g arrives, taken at its own round's decision.

    By default the step is r / sqrt(2 Z). Z sums |g| (|g| + 2 o G), where o rounds are still
    awaited and G is the longest gradient so far. So it needs no bound on the delays. r grows as in
    `OGD`, and is the set's diameter from when it has reached a quarter of that.
    Source: Quanrud and Khashabi (2015); Wan, Yao, Song and Zhang (2024); the step is derived here.

    Args:
        step: A number, an array, or a function of k = 1, 2, ..., the count of arrivals.
        diameter: D, in place of r, for the textbook step.
    """

    step: Schedule | None = None
    _: KW_ONLY
    diameter: float | None = None

    def __post_init__(self) -> None:
        require_positive(self, "step", "diameter")

    def init(self, x: Array, context: Context) -> State:
        reach = float(self.diameter or 0.0)
        return State(x, 0.0, 0.0, 0.0, reach, reach, 0, x)

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        return self.update_late(state, loss, context, state.x, 0)

    def update_late(
        self, state: State, loss: LossOracle, context: Context, decision: Array, outstanding: int
    ) -> State:
        x, _, energy, steepest, reach, first, idle, origin = state
        domain = context.domain
        gradient = domain.tangent(loss.gradient(decision))
        if self.step is None:
            length = norm(gradient)
            steepest = max(steepest, length)
            charge = length * (length + 2.0 * outstanding * steepest)
            energy += charge
            if self.diameter is None and reach < domain.diameter:
                news = is_news(reach, charge, energy)
                reach = grown_span(reach, norm(x - origin), news, decision, loss, domain)
                first, idle = first if first > 0.0 else reach, idle + (reach == 0.0)
        step = scheduled(self.step, context.t, self_tuned_step(reach, energy))
        x = domain.project(x - step * gradient)
        return State(x, step, energy, steepest, reach, first, idle, origin)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """At most (D + P') sqrt(2 Z) + D G o if r is D throughout, and else of that order."""
        return despite_noise(run, self._guarantees)

    def _guarantees(self, run: Run) -> Iterator[Guarantee]:
        state, hearing = run.state, run.played.hearing
        span, (order, awaited) = state.reach, hearing.queue(run.rounds)
        is_growing = self.step is None and not self.diameter and state.first < run.domain.diameter
        lengths = run.gradient_norms[order]
        steepest = np.maximum.accumulate(lengths) if self.step is None else lengths.max()
        charges = lengths * (lengths + 2 * awaited * steepest)

        def bound(measure: str) -> Interval:
            points = run.compared_points(measure)
            path = norm(np.diff(points[order], axis=0)).sum()
            if self.step is None:
                steps = state.first * bounds.inverses(np.sqrt(2 * np.cumsum(charges)))
                width, lag = span + path, span * lengths.max() * awaited.max()
                if is_growing:
                    growth = np.log(span / state.first) if span else 0.0
                    width += path + norm(points - state.origin).max() * (3 + 2 * growth)
                    # The rounds that led to no step count in full.
                    told = run.rounds if hearing.arrivals is None else len(hearing.arrivals)
                    unused = np.append(order[: state.idle], order[told:])
                    lag += lag + (run.gradient_norms * norm(run.decisions - points))[unused].sum()
                exact = width * np.sqrt(2 * charges.sum()) + lag
            else:
                steps = np.array([scheduled(self.step, k + 1, 0.0) for k in range(run.rounds)])
                weight = bounds.telescoped(bounds.inverses(steps), 1.0, 1.0)[-1]
                exact = bounds.travel(run.domain.diameter, path) * weight + steps @ charges / 2
                exact = exact if steps.all() else np.inf
            inexact = bounds.projection_cost(run, measure, steps[np.argsort(order)])[-1]
            return inexact + exact + run.slack(measure)

        assumptions = [] if is_growing else [bounds.bounded(run)]
        if self.step is None and self.diameter:
            assumptions.append(bounds.within(run, span))
        constants = [
            Constant("r", span, "measured") if is_growing else bounds.diameter(run),
            bounds.largest_gradient(run),
            Constant("o", int(awaited.max()), "measured"),
        ]
        theorem = theorems.DELAYED_SELF_TUNED if self.step is None else theorems.DELAYED
        theorem = theorems.DELAYED_GROWING if is_growing else theorem
        return theorem.both(bound, assumptions, constants, covers=[DELAYED])
