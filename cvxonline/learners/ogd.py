"""Online gradient descent."""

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
from cvxonline.core.settings import Schedule, require_bounded, require_count, require_positive
from cvxonline.learners.bounds.ogd import gradient_guarantees
from cvxonline.learners.steps import InverseRoot, InverseTime, Scheduled, SelfTuned, StepRule
from cvxonline.regret.run import Run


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
    travelled so far takes the place of D. Of `step`, `smoothness`, `strong_convexity` and
    `lipschitz`, the first that is given sets the step; the others serve the certificate.
    Source: Zinkevich (2003); for the self-tuned step, Orabona and Pal (2018).

    Args:
        step: A number, an array, or a function of t = 1, 2, ...
        path_budget: B, the path length to compete with: D^2 becomes D^2 + 2 D B.
        lipschitz: G, if known: the step is D / (G sqrt(t)).
        horizon: T, if known beside G: the step is the constant D / (G sqrt(T)).
        strong_convexity: lambda, if known: the step is 1 / (lambda t).
        smoothness: L, if known: the step is 1 / L.
        diameter: D, in place of the set's own bound.
    """

    step: Schedule | None = None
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
        return SelfTuned(self.diameter)

    def init(self, x: Array, context: Context) -> State:
        if self.step is not None or self.smoothness or self.strong_convexity:
            return State(x, 0.0, 0.0, 0.0, x)
        if self.diameter is None and (self.path_budget or self.lipschitz):
            require_bounded(self, context.domain.diameter, "give it a diameter or a step")
        span = self.diameter or context.domain.diameter
        reach = math.sqrt(span * (span + 2 * (self.path_budget or 0.0))) if span < math.inf else 0.0
        return State(x, 0.0, 0.0, reach, x)

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        x = state.x
        gradient, step, energy, reach = self.rule.update(state, x, loss.gradient(x), loss, context)
        return State(context.domain.project(x - step * gradient), step, energy, reach, state.origin)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """The bounds for any steps, then those for the shape that the steps really had."""
        return gradient_guarantees(run, self)
