"""Online multiple gradient descent."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import NamedTuple

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Guarantee
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array
from cvxonline.core.protocols import LossOracle
from cvxonline.core.settings import Schedule, given, require_count, require_positive
from cvxonline.learners.bounds.omgd import halving_steps, multiple_step_guarantees
from cvxonline.learners.steps import InverseSmoothness, Scheduled, SelfTuned, StepRule, scheduled_or
from cvxonline.regret.run import Run

MOST_INNER_STEPS = 100_000
FEW_INNER_STEPS = 200
_TOO_MANY = (
    "OMGD would need more than 100,000 gradient steps a round, because the loss is badly "
    "conditioned or the step is short. Give inner_steps, scale the features, add a ridge term, or "
    "use OMNU, which conditioning does not affect."
)


class State(NamedTuple):
    x: Array
    step: float  # the step just taken
    inner_steps: int  # how many times
    energy: float  # these two serve only where the loss is not smooth; see OGD
    reach: float
    origin: Array


@dataclass(frozen=True)
class OMGD(Learner):
    """K projected gradient steps a round: enough to halve the distance to the loss's minimisers.

    The step 1/L and K come from the round's own loss. Where that is not smooth the step is OGD's
    self-tuned one, and where it has no curvature to go by K is 1. A proved curvature that asks
    for more than 100,000 steps is refused; one that is only a guide is then cut to 200 steps.
    Source: Zhang, Yang, Yi, Jin and Zhou (2017).

    Args:
        step: A number, an array, or a function of t = 1, 2, ...
        inner_steps: K.
        smoothness: L, if known for all rounds.
        strong_convexity: lambda, if known for all rounds.
        growth: beta, if known: each loss exceeds its minimum by beta/2 times the squared distance
            to its minimisers.
    """

    step: Schedule | None = None
    inner_steps: int | None = None
    _: KW_ONLY
    smoothness: float | None = None
    strong_convexity: float | None = None
    growth: float | None = None

    def __post_init__(self) -> None:
        require_positive(self, "step", "smoothness", "strong_convexity", "growth")
        require_count(self, "inner_steps")

    @cached_property
    def rule(self) -> StepRule:
        """What chooses the step."""
        if self.smoothness is not None:
            return scheduled_or(self.step, Scheduled(1.0 / self.smoothness))
        return scheduled_or(self.step, InverseSmoothness(otherwise=SelfTuned()))

    def init(self, x: Array, context: Context) -> State:
        return State(x, 0.0, 0, 0.0, 0.0, x)

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        x, domain = state.x, context.domain
        gradient, step, energy, reach = self.rule.update(state, x, loss.gradient(x), loss, context)
        count, is_self_tuned = given(self.inner_steps, 1), False
        if self.step is None or self.inner_steps is None:
            smoothness = loss.smoothness if self.smoothness is None else self.smoothness
            is_self_tuned = self.step is None and not 0.0 < smoothness < math.inf
            if self.inner_steps is None and smoothness < math.inf and step > 0.0:
                count = self._enough_steps(step, loss, domain.is_affine)
        x = domain.project(x - step * gradient)
        for _ in range(count - 1):
            gradient = loss.gradient(x)
            x = domain.project(x - step * (domain.tangent(gradient) if is_self_tuned else gradient))
        return State(x, step, count, energy, reach, state.origin)

    def _enough_steps(self, step: float, loss: LossOracle, is_affine: bool) -> int:
        if self.growth is not None:
            needed = halving_steps(step, self.growth)
        elif self.strong_convexity is not None or loss.strong_convexity > 0.0:
            needed = halving_steps(step, given(self.strong_convexity, loss.strong_convexity)) / 2.0
        elif loss.growth > 0.0:
            needed = halving_steps(step, loss.growth)
            # Only a quadratic's growth on an affine set is proved; else no theorem needs that many.
            if not loss.is_quadratic or (needed > MOST_INNER_STEPS and not is_affine):
                needed = min(needed, FEW_INNER_STEPS)
        else:
            needed = 1.0
        if needed > MOST_INNER_STEPS:
            raise Error(_TOO_MANY)
        return math.ceil(needed)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """Theorem 1 and what follows from it; without strong convexity, Theorem 2."""
        return multiple_step_guarantees(run, self)
