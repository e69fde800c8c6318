"""Online Frank-Wolfe, which never projects."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from cvxonline.core.guarantee import Assumption, Guarantee
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, dot
from cvxonline.core.protocols import LossOracle
from cvxonline.core.settings import (
    Schedule,
    given,
    require_bounded,
    require_count,
    require_positive,
    scheduled,
)
from cvxonline.learners import bounds
from cvxonline.learners.bounds import STATIC, inverses, positive_steps, theorems
from cvxonline.regret.run import Run


class State(NamedTuple):
    x: Array
    step: float  # the step just used
    energy: float  # the sum of the squared gradient norms, if the step is self-tuned
    slope: Array  # the sum of the gradients
    origin: Array


@dataclass(frozen=True)
class OnlineFrankWolfe(Learner):
    """One Frank-Wolfe step a round on step * (sum of gradients)'x + |x - x_1|^2 / 2.

    It asks the set for one extreme point, and moves towards it as far as is best. By default the
    step is D / (t^(1/4) sqrt(sum |g|^2)).
    Source: Hazan and Kale (2012).

    Args:
        step: A number, an array, or a function of t = 1, 2, ...
        lipschitz: G, if known: the step is D / (G t^(3/4)).
        horizon: T, if known: it takes the place of t.
    """

    step: Schedule | None = None
    _: KW_ONLY
    lipschitz: float | None = None
    horizon: int | None = None

    def __post_init__(self) -> None:
        require_positive(self, "step", "lipschitz")
        require_count(self, "horizon")

    def init(self, x: Array, context: Context) -> State:
        require_bounded(self, context.domain.diameter)
        return State(x, 0.0, 0.0, np.zeros_like(x), x)

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        x, step, energy, slope, origin = state
        domain, rounds = context.domain, given(self.horizon, context.t)
        gradient = domain.tangent(loss.gradient(x))
        if self.step is not None:
            step = scheduled(self.step, context.t, 0.0)
        elif self.lipschitz is not None:
            step = domain.diameter / (self.lipschitz * rounds**0.75)
        else:
            energy += dot(gradient, gradient)
            step = domain.diameter / (rounds**0.25 * math.sqrt(energy)) if energy > 0.0 else 0.0
        slope = slope + gradient
        descent = origin - x - step * slope
        chord = domain.extreme(descent) - x
        gain = dot(descent, chord)
        if gain > 0.0:
            x = x + min(gain / dot(chord, chord), 1.0) * chord
        return State(x, step, energy, slope, origin)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """The regularised leader's regret, plus the cost of trailing it: O(T^(3/4)) by default."""
        steps, lengths, span = run.trace["step"], run.gradient_norms, run.domain.diameter
        weights = inverses(steps)
        falling = np.diff(weights, prepend=0.0) >= 0

        def bound() -> Array:
            # The first weight also serves for the rounds before it.
            first = weights[(weights > 0).argmax()]
            later = np.maximum(weights, first)
            earlier = np.append(first, later[:-1])
            leader = np.minimum(lengths * inverses(earlier) / 2, span)
            lags = _lags(earlier, later, lengths, span) if first else 0.0
            return later * span**2 / 2 + np.cumsum(lengths * (leader + lags))

        yield theorems.FRANK_WOLFE(
            STATIC,
            bound,
            [
                positive_steps(steps, run.gradient_norms),
                Assumption.each_round("the steps never grow", falling, "measured"),
            ],
            [bounds.diameter(run), bounds.largest_gradient(run)],
        )


def _lags(earlier: Array, later: Array, lengths: Array, span: float) -> Array:
    """A bound on the distance from each decision to the leader that it aimed for.

    The leader minimises (sum of gradients)'x + weight |x - x_1|^2 / 2. `excess` bounds how far
    the decision is above that minimum. A new round raises it, and the Frank-Wolfe step cuts it.
    """
    excess, excesses = 0.0, []
    pushes = (lengths + (later - earlier) * span) * np.sqrt(2 / later)
    for push, scale in zip(pushes.tolist(), (later * span**2).tolist(), strict=True):
        excesses.append(excess)
        raised = min((push + math.sqrt(push**2 + 4 * excess)) ** 2 / 4, scale)
        excess = raised - raised**2 / (2 * scale) if scale else 0.0
    return np.minimum(np.sqrt(2 * np.array(excesses) / earlier), span)
