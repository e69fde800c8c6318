"""Gradient steps on the rest of a loss, and proximal steps on its 1-norms."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cvxonline.core.guarantee import Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.kinds import Route
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, dot, norm
from cvxonline.core.protocols import ConvexSet, LossOracle
from cvxonline.core.settings import Schedule, require_positive
from cvxonline.learners import bounds
from cvxonline.learners.bounds import theorems
from cvxonline.learners.edges import ROOM, inside
from cvxonline.learners.lengths import first_reach, short_way
from cvxonline.learners.ogd import State
from cvxonline.learners.steps import SelfTuned, StepRule, scheduled_or
from cvxonline.regret.run import Run

# The threshold and the projection take turns until they agree to this share of the point.
_AGREED, _MOST_TURNS = 1e-13, 2000
# What the projection then leaves in the zeros is rounding, if it is below this share.
_LOST = 1e-11
_HALVINGS = 40


@dataclass(frozen=True)
class CompositeOGD(Learner):
    """x <- argmin g @ y + r(y) + |y - x|^2 / (2 step) over the set, so entries can be exactly 0.

    r is the loss's terms in `norm1`, `abs`, `pos` and `neg` of entries of the decision, with any
    weights, and g is the gradient of all the rest. Without such terms this is gradient descent.
    Source: Duchi, Shalev-Shwartz, Singer and Tewari (2010).

    Args:
        step: A number, an array, or a function of t = 1, 2, ... By default it is OGD's, from g.
    """

    step: Schedule | None = None

    def __post_init__(self) -> None:
        require_positive(self, "step")

    @cached_property
    def rule(self) -> StepRule:
        """What chooses the step."""
        return scheduled_or(self.step, SelfTuned())

    @cached_property
    def is_guarded(self) -> bool:
        """Whether the step is the default one, which keeps inside the loss's domain."""
        return self.step is None

    @property
    def shuns_edges(self) -> bool:
        return self.is_guarded

    def init(self, x: Array, context: Context) -> State:
        return State(x, 0.0, 0.0, 0.0, x)

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        x, ones = state.x, np.ones(len(state.x))
        pull = loss.penalty_slope(x)
        rest = loss.gradient(x) - pull
        rest, step, energy, reach = self.rule.update(state, x, rest, loss, context)
        if step == 0.0 and norm(pull) > 0.0:
            # Only r has had a slope so far, so it sets the scale.
            step = max(first_reach(x, loss, context.domain), short_way(x)) / norm(pull)
        low, high = loss.penalty_slope(-ones), loss.penalty_slope(ones)
        x = _shrunk(x - step * rest, step * low, step * high, context.domain)
        if self.is_guarded and loss.has_domain:
            for _ in range(_HALVINGS):
                if loss.value(x + ROOM * (x - state.x)) < math.inf:
                    break
                step /= 2.0
                x = _shrunk(state.x - step * rest, step * low, step * high, context.domain)
            # Its rounding alone must not spoil the zeros.
            y = inside(x, context)
            x = y if norm(y - x) > _LOST * (norm(x) + context.domain.size) else x
        return State(x, step, energy, reach, state.origin)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """OGD's bound for the gradients g alone, plus each round's fall in its own r."""
        steps = run.trace["step"]

        def bound(measure: str) -> Interval:
            here, there = (
                np.array([run.losses[t].penalty_slope(x) for t, x in enumerate(points)])
                for points in (run.decisions, run.iterates[1:])
            )
            rest = run.gradients - run.domain.tangent(here)
            falls = np.cumsum(dot(here, run.decisions) - dot(there, run.iterates[1:]))
            inexact = bounds.projection_cost(run, measure, steps, Route.DAQP)
            return bounds.travel_bracket(run, steps, dot(rest, rest), measure) + inexact + falls

        return theorems.COMPOSITE.both(bound, [bounds.positive_steps(steps, run.gradient_norms)])


def _shrunk(aim: Array, low: Array, high: Array, domain: ConvexSet) -> Array:
    """The proximal step within the set, by Dykstra's method, which on a box takes two turns."""
    normal, nearest = 0.0 * aim, aim
    for _ in range(_MOST_TURNS):
        free = aim - normal
        free = free - np.minimum(np.maximum(free, low), high)
        nearest = domain.project(free + normal)
        if not norm(nearest - free) > _AGREED * (norm(free) + norm(normal)):
            is_lost = norm(nearest * (free == 0.0)) <= _LOST * norm(nearest)
            return nearest * (free != 0.0) if is_lost else nearest
        normal = normal + free - nearest
    return nearest
