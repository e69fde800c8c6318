"""Experts that expect the last gradient to come again."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array, dot, matvec, outer
from cvxonline.core.protocols import LossOracle
from cvxonline.core.settings import require_positive
from cvxonline.learners.ensembles.grids import first_span, widest
from cvxonline.learners.ensembles.parts import TINY, Reading, Scores, Turn, nothing
from cvxonline.learners.ensembles.pools.stepped import (
    Ledger,
    SteppedPool,
    descent_regrets,
    empty_ledger,
    entered,
)
from cvxonline.regret.run import Run

_NOT_SMOOTH = (
    "SwordPP and OptimisticPool need losses that are smooth on the feasible set, and no smoothness "
    "constant could be derived for this one. State it with smoothness=L, or use Ader or AutoTuned."
)


class State(NamedTuple):
    grid: Any
    ledger: Ledger
    anchors: Array  # each expert's point without the guess at the coming gradient
    gradient: Array  # the last one
    steps: Array  # those that led from the anchors to the experts' decisions
    penalties: Array  # what each expert is charged for that move
    penalised: Array  # their sum over the rounds played
    variation: float  # the sum of |g_t - g_(t-1)|^2
    smoothness: float  # the largest L so far
    span: float


@dataclass(frozen=True)
class OptimisticPool(SteppedPool[State]):
    """Optimistic gradient descent on one shared gradient, with steps of at most 1 / (4 L).

    The grid scales its steps to the changes of the gradient. An expert's loss includes L times its
    squared move, which keeps the mixture, and with it the gradient, steady.

    Args:
        grid: The steps.
        smoothness: L, if known. By default it is the largest of the rounds seen.
        diameter: D, in place of the set's own bound, for the mixer's caution L D^2.
    """

    _: KW_ONLY
    smoothness: float | None = None
    diameter: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "smoothness", "diameter")

    def init(self, start: Array, context: Context) -> State:
        grid, zeros = self.grid.init(start, context), 0.0 * self.prior
        span = first_span(self, self.diameter, context)
        anchors, ledger = np.tile(start, (len(zeros), 1)), empty_ledger(len(zeros))
        return State(grid, ledger, anchors, 0.0 * start, zeros, zeros, zeros, 0.0, 0.0, span)

    def update(
        self, state: State, turn: Turn, loss: LossOracle, context: Context
    ) -> tuple[State, Array, Scores]:
        grid, ledger, anchors, earlier, taken, penalties, penalised, variation, most, span = state
        domain = context.domain
        own = loss.smoothness if self.smoothness is None else float(self.smoothness)
        if own == math.inf:
            raise Error(_NOT_SMOOTH)
        most, span = max(most, own), widest(span, context) if self.diameter is None else span
        gradient = domain.tangent(loss.gradient(turn.x))
        surprise = gradient - earlier
        square = dot(surprise, surprise)
        grid = self.grid.update(grid, Reading(turn.x, gradient, square, turn.toll), loss, context)
        steps = np.minimum(grid.steps, 0.25 / max(most, TINY))
        # Until a gradient has been seen, no decision rests on a step, so it can still be chosen.
        taken = taken if variation > 0.0 else steps
        losses, paid = matvec(turn.points, gradient) + penalties, dot(turn.x, gradient)
        ledger, penalised = entered(ledger, taken, square), penalised + penalties

        anchors = domain.project_many(anchors - outer(taken, gradient))
        points = domain.project_many(anchors - outer(steps, gradient))
        moves = points - turn.points
        penalties = most * dot(moves, moves)
        hints = matvec(points, gradient) + penalties
        variation += square
        state = State(
            grid, ledger, anchors, gradient, steps, penalties, penalised, variation, most, span
        )
        return state, points, Scores(losses, paid, hints, nothing(), most * span * span)

    def hint_ranges(self, state: State, run: Run) -> Array:
        return run.tangent_ranges + state.smoothness * run.domain.diameter**2

    def regrets(self, state: State, run: Run, measure: str) -> Array:
        return descent_regrets(state.ledger, run, measure, run.domain.diameter) + state.penalised
