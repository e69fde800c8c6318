"""Implicit steps: each minimises the loss itself, and not its tangent, near the decision."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from cvxonline.core.guarantee import Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.kinds import Route
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, dot, norm
from cvxonline.core.protocols import LossOracle
from cvxonline.core.settings import Schedule, given, require_positive, scheduled
from cvxonline.learners import bounds
from cvxonline.learners.bounds import theorems
from cvxonline.learners.lengths import natural_length
from cvxonline.regret.run import Run

# The first gains are taken for this share of D |g|, not for 0. The step is then all but
# infinite, and of many minimisers it picks the nearest.
_FIRST_GAINS = 1e-8


class State(NamedTuple):
    x: Array
    step: float  # the step just taken
    gains: float  # the sum of what the default steps took off their own objectives
    reach: float  # D


@dataclass(frozen=True)
class Implicit(Learner):
    """x <- argmin loss(y) + |y - x|^2 / (2 step) over the set. No step is too long for it.

    By default the step is D^2 over the sum of the earlier steps' gains, each the fall of that
    objective from x. So it stays long while the losses agree, and shortens on noise.
    Source: Campolongo and Orabona (2020).

    Args:
        step: A number, an array, or a function of t = 1, 2, ...
        diameter: D. By default it is the set's, or on an unbounded set the distance over which
            the first gradient changes.
    """

    step: Schedule | None = None
    _: KW_ONLY
    diameter: float | None = None

    def __post_init__(self) -> None:
        require_positive(self, "step", "diameter")

    def init(self, x: Array, context: Context) -> State:
        return State(x, 0.0, 0.0, float(given(self.diameter, context.domain.diameter)))

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        x, _, gains, reach = state
        if self.step is not None:
            step = scheduled(self.step, context.t, 0.0)
            return State(loss.proximal(x, step, context.domain), step, gains, reach)
        if gains == 0.0:
            gradient = context.domain.tangent(loss.gradient(x))
            if reach == 0.0 or norm(gradient) == 0.0:
                return state
            reach = reach if reach < np.inf else natural_length(x, gradient, loss)
            gains = _FIRST_GAINS * reach * norm(gradient)
        if not gains < np.inf:
            # The loss or its gradient is infinite, which the engine reports as for any learner.
            return State(x + np.nan, 0.0, gains, reach)
        step = reach * reach / gains
        y = loss.proximal(x, step, context.domain)
        if loss.is_quadratic and context.domain.is_affine:
            gain = dot(loss.gradient(x), x - y) / 2.0
        else:
            gain = loss.value(x) - loss.value(y) - dot(y - x, y - x) / (2.0 * step)
        return State(y, step, gains + max(float(gain), 0.0), float(reach))

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """At most (1.5 + P / D) times the gains, which are at most D sqrt(2 sum |g|^2)."""
        steps, squares = run.trace["step"], norm(np.diff(run.iterates, axis=0)) ** 2

        def bound(measure: str) -> Interval:
            falls = run.loss_values - run.next_values - bounds.inverses(steps) * squares / 2
            gains = np.cumsum(np.maximum(falls, 0.0))
            exact = bounds.distance_bound(run, measure, steps) + gains + run.slack(measure)
            # A solver's error does not grow with the step, so it counts on the gradient apart.
            errors = run.projection_errors(0.0, Route.CONIC)
            pulls = bounds.span(run, measure) * bounds.inverses(steps) + run.gradient_norms
            return Interval(exact, exact + np.cumsum(errors * pulls))

        assumptions = [bounds.positive_steps(steps, run.gradient_norms)]
        return theorems.IMPLICIT.both(bound, assumptions, bounds.finite_diameter(run))
