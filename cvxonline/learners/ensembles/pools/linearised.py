"""Experts that share the one gradient at the ensemble's decision."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array, dot, matvec, outer
from cvxonline.core.protocols import LossOracle
from cvxonline.learners.ensembles.parts import Reading, Scores, Turn, nothing
from cvxonline.learners.ensembles.pools.stepped import (
    Ledger,
    SteppedPool,
    descent_regrets,
    empty_ledger,
    entered,
)
from cvxonline.regret.run import Run


class State(NamedTuple):
    grid: Any
    ledger: Ledger


@dataclass(frozen=True)
class LinearisedPool(SteppedPool[State]):
    """Gradient descent on the loss's tangent at the ensemble's decision: one gradient a round.

    Args:
        grid: The steps.
    """

    def init(self, start: Array, context: Context) -> State:
        return State(self.grid.init(start, context), empty_ledger(len(self.prior)))

    def update(
        self, state: State, turn: Turn, loss: LossOracle, context: Context
    ) -> tuple[State, Array, Scores]:
        x, points, toll = turn
        gradient = context.domain.tangent(loss.gradient(x))
        square = dot(gradient, gradient)
        reading = Reading(x, gradient, square, toll)
        grid = self.grid.update(state.grid, reading, loss, context)
        scores = Scores(matvec(points, gradient), dot(x, gradient), nothing(), nothing(), 0.0)
        points = context.domain.project_many(points - outer(grid.steps, gradient))
        return State(grid, entered(state.ledger, grid.steps, square)), points, scores

    def hint_ranges(self, state: State, run: Run) -> Array:
        return np.zeros(run.rounds)

    def regrets(self, state: State, run: Run, measure: str) -> Array:
        return descent_regrets(state.ledger, run, measure, run.domain.diameter)
