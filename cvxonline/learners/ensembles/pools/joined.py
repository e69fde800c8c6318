"""Two pools as one."""

import numbers
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption
from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array
from cvxonline.core.protocols import ConvexSet, LossOracle
from cvxonline.learners.ensembles.parts import Pool, Scores, Turn, nothing, require_part
from cvxonline.learners.ensembles.pools.newton import NewtonPool
from cvxonline.regret.run import Run


class State(NamedTuple):
    first: Any
    second: Any


@dataclass(frozen=True)
class JoinedPool(Pool[State]):
    """The experts of two pools, under the first's assumptions. It passes on no restarts.

    Args:
        first: A pool.
        second: Another, which scores its experts in the same way: on the loss, or on its tangent.
        share: How much of the prior the first has.
    """

    first: Pool
    second: Pool
    share: float = 0.5

    def __post_init__(self) -> None:
        require_part(self, "first", Pool, "DescentPool")
        require_part(self, "second", Pool, "NewtonPool")
        if not (isinstance(self.share, numbers.Real) and 0 < self.share < 1):
            raise Error(f"JoinedPool's share must be between 0 and 1; got {self.share!r}.")

    @cached_property
    def count(self) -> int:
        """How many experts the first has."""
        return len(self.first.prior)

    @property
    def prior(self) -> Array:
        return np.append(self.share * self.first.prior, (1 - self.share) * self.second.prior)

    def init(self, start: Array, context: Context) -> State:
        return State(self.first.init(start, context), self.second.init(start, context))

    def enter(self, state: State, points: Array, domain: ConvexSet) -> Array:
        above = self.first.enter(state.first, points[: self.count], domain)
        return np.concatenate(
            (above, self.second.enter(state.second, points[self.count :], domain))
        )

    def risks(self, state: State, before: Array, after: Array) -> Array:
        own = self.first.risks(state.first, before, after)
        return np.maximum(own, self.second.risks(state.second, before, after))

    def update(
        self, state: State, turn: Turn, loss: LossOracle, context: Context
    ) -> tuple[State, Array, Scores]:
        x, points, toll = turn
        first, above, own = self.first.update(
            state.first, Turn(x, points[: self.count], toll), loss, context
        )
        second, below, other = self.second.update(
            state.second, Turn(x, points[self.count :], toll), loss, context
        )
        # A pool that scores on a tangent has another zero.
        losses = np.concatenate((own.losses, other.losses + (own.paid - other.paid)))
        is_hinted = len(own.hints) > 0 and len(other.hints) > 0
        hints = np.concatenate((own.hints, other.hints)) if is_hinted else nothing()
        scores = Scores(losses, own.paid, hints, nothing(), max(own.caution, other.caution))
        return State(first, second), np.concatenate((above, below)), scores

    def assumptions(self, state: State, run: Run) -> list[Assumption]:
        return self.first.assumptions(state.first, run)

    def regrets(self, state: State, run: Run, measure: str) -> Array:
        other = self.second.prior + np.inf
        if isinstance(self.second, NewtonPool):
            other = self.second.regrets(state.second, run, measure)
        return np.append(self.first.regrets(state.first, run, measure), other)
