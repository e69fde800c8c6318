"""A learner of one's own, with a guarantee that each run is held against."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import cvxonline as co


class State(NamedTuple):
    x: np.ndarray  # the decision to play next
    total: np.ndarray  # the first decision, less the step times the gradients so far


@dataclass(frozen=True)
class LazyDescent(co.Learner):
    """Add up the steps without projecting, and play the projection of the sum."""

    step: float = 0.05

    def init(self, x, context):
        return State(x, x)

    def update(self, state, loss, context):
        total = state.total - self.step * loss.gradient(state.x)
        return State(context.domain.project(total), total)

    def guarantees(self, run):
        """It follows the leader with the regulariser |x - x_1|^2 / (2 step)."""
        squares = np.cumsum(run.gradient_norms**2)
        bound = run.domain.diameter**2 / (2 * self.step) + self.step * squares
        yield co.Guarantee("Lazy projection", "static_regret", bound)


# The targets lie outside the set, where the lazy sum piles up and is slow to turn round.
problem = co.scenarios.abrupt_switches(500, radius=0.5)
print(problem.run(LazyDescent()))
comparison = problem.compare([LazyDescent(), co.OGD(step=0.05)])
print(comparison)
comparison.plot().figure.savefig("own_learner.png")
