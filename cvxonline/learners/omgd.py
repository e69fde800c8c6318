"""Online multiple gradient descent (Zhang, Yang, Yi, Jin and Zhou, arXiv 1608.03933)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Guarantee
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, dot
from cvxonline.core.settings import given, require_count, require_positive, scheduled
from cvxonline.learners.omgd_bounds import halving_steps, multiple_step_guarantees
from cvxonline.learners.stepping import self_tuned_step, unbounded_reach

if TYPE_CHECKING:
    from cvxonline.losses.rounds import Loss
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

    Args:
        step: A number, an array, or a function of t = 1, 2, ...
        inner_steps: K.
        smoothness: L, if known for all rounds.
        strong_convexity: lambda, if known for all rounds.
        growth: beta, if known: each loss exceeds its minimum by beta/2 times the squared distance
            to its minimisers.
    """

    step: Any = None
    inner_steps: int | None = None
    _: KW_ONLY
    smoothness: float | None = None
    strong_convexity: float | None = None
    growth: float | None = None

    def __post_init__(self) -> None:
        require_positive(self, "step", "smoothness", "strong_convexity", "growth")
        require_count(self, "inner_steps")

    def init(self, x: Array, context: Context) -> State:
        return State(x, 0.0, 0, 0.0, 0.0, x)

    def update(self, state: State, loss: Loss, context: Context) -> State:
        x, step, count, energy, reach, origin = state
        domain, gradient = context.domain, loss.gradient(x)
        smoothness, is_self_tuned = 1.0, False
        if self.step is None or self.inner_steps is None:
            smoothness = loss.smoothness if self.smoothness is None else given(self.smoothness, 1.0)
        if self.step is not None:
            step = scheduled(self.step, context.t, 0.0)
        elif 0.0 < smoothness < math.inf:
            step = 1.0 / smoothness
        else:
            # This step may be so long that the gradient's part across the set would swamp x.
            gradient, is_self_tuned = domain.tangent(gradient), True
            energy += dot(gradient, gradient)
            if domain.is_bounded:
                reach = max(reach, domain.diameter)
            else:
                reach = unbounded_reach(reach, energy, x, origin, gradient, loss)
            step = self_tuned_step(reach, energy)
        count = given(self.inner_steps, 1)
        if self.inner_steps is None and smoothness < math.inf and step > 0.0:
            count = self._enough_steps(step, loss, domain.is_affine)
        x = domain.project(x - step * gradient)
        for _ in range(count - 1):
            gradient = loss.gradient(x)
            x = domain.project(x - step * (domain.tangent(gradient) if is_self_tuned else gradient))
        return State(x, step, count, energy, reach, origin)

    def _enough_steps(self, step: float, loss: Loss, is_affine: bool) -> int:
        if self.growth is not None:
            needed = halving_steps(step, given(self.growth, 1.0))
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
