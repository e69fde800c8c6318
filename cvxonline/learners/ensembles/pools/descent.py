"""Experts that each follow their own gradient, and are scored on the loss itself."""

import math
import numbers
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption
from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array, dot, largest, norm, scale_rows, set_row
from cvxonline.core.protocols import LossOracle
from cvxonline.learners.ensembles.parts import Grid, Reading, Scores, Turn, capped, nothing, scored
from cvxonline.learners.ensembles.pools import safeguards
from cvxonline.learners.ensembles.pools.stepped import (
    Ledger,
    SteppedPool,
    descent_regrets,
    empty_ledger,
    entered,
)
from cvxonline.learners.ensembles.spanning import SpanningSteps
from cvxonline.regret.run import Run

# A step of 1/L is never wild, so those experts start with this many times the weight.
_FAVOUR = 6.0


class State(NamedTuple):
    grid: Any
    ledger: Ledger
    origin: Array
    farthest: Array  # the square of how far each expert has been from the origin
    leash: float


@dataclass(frozen=True)
class DescentPool(SteppedPool[State]):
    """Online gradient descent for each step of a grid, scored on the true losses.

    An expert that diverges or leaves the loss's domain restarts at the ensemble's decision.

    Args:
        grid: The steps.
        inner_steps: For each number K here, one more expert takes K steps a round. They are 1/L
            long, or where the loss is not smooth, as long as the grid's middle step.
        hints: Whether it tells the mixer which steps overshot in every round, or just the first.
    """

    grid: Grid = SpanningSteps()  # noqa: RUF009
    inner_steps: tuple[int, ...] = ()
    _: KW_ONLY
    hints: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        counts = self.inner_steps
        if not isinstance(counts, tuple | list) or not all(
            isinstance(count, numbers.Integral) and count >= 1 for count in counts
        ):
            raise Error(
                "inner_steps must be whole numbers from 1 up, such as (3, 10) or (); "
                f"got {counts!r}."
            )

    @cached_property
    def counts(self) -> Array:
        """`inner_steps` in a form that compiles when it is empty."""
        return np.array(self.inner_steps, dtype=int)

    @property
    def prior(self) -> Array:
        own = self.grid.prior
        weights = np.append(own, np.full(len(self.counts), _FAVOUR * own.mean()))
        return weights / weights.sum()

    def init(self, start: Array, context: Context) -> State:
        experts = len(self.prior)
        grid = self.grid.init(start, context)
        return State(grid, empty_ledger(experts), start, np.zeros(experts), 0.0)

    def update(
        self, state: State, turn: Turn, loss: LossOracle, context: Context
    ) -> tuple[State, Array, Scores]:
        grid, ledger, origin, farthest, leash = state
        domain, x, is_first_move = context.domain, turn.x, leash == 0.0
        losses, paid = scored(turn, loss)
        gradient = safeguards.tamed(domain.tangent(loss.gradient(x)), 1.0 * is_first_move)
        slope = norm(gradient)
        grid = self.grid.update(grid, Reading(x, gradient, slope * slope, turn.toll), loss, context)
        steps = self._steps(grid.steps, loss)

        gradients = domain.tangent(loss.gradients(turn.points))
        gradients, squares = safeguards.tamed_rows(gradients, losses, slope)
        points = self._descended(turn.points, steps, gradients, loss, context)

        leash = safeguards.lengthened(leash, norm(x - origin), largest(steps) * slope)
        is_hinting = self.hints or is_first_move or loss.has_domain
        rises = loss.values(points) - paid if is_hinting else np.zeros(len(points))
        points, rises, strays, kept = safeguards.recalled(points, rises, x, origin, leash)
        inverses, rise, spent = entered(ledger, steps, squares)
        ledger, farthest = Ledger(inverses * kept, rise, spent), np.maximum(farthest, strays)

        hints = safeguards.overshoot_hints(rises, is_first_move) if is_hinting else nothing()
        scores = Scores(capped(losses, paid), paid, hints, nothing(), 0.0)
        return State(grid, ledger, origin, farthest, leash), points, scores

    def _descended(
        self, points: Array, steps: Array, gradients: Array, loss: LossOracle, context: Context
    ) -> Array:
        """Every expert's step, and the further ones of the last rows."""
        points = points - scale_rows(steps, gradients)
        if context.domain.is_costly:
            moves = points[1:] - points[:-1]
            is_new = np.append(True, dot(moves, moves) != 0.0)
            points = context.domain.project_many(points[is_new])[np.cumsum(is_new) - 1]
        else:
            points = context.domain.project_many(points)
        for k in range(len(self.counts)):
            row = len(steps) - len(self.counts) + k
            x = points[row]
            for _ in range(self.counts[k] - 1):
                gradient = loss.gradient(x)
                if not dot(gradient, gradient) < safeguards.STEEP:
                    break
                x = context.domain.project(x - steps[row] * gradient)
            set_row(points, row, x)
        return points

    def _steps(self, own: Array, loss: LossOracle) -> Array:
        smoothness = loss.smoothness
        inner = 1.0 / smoothness if 0.0 < smoothness < math.inf else own[len(own) // 2]
        return np.concatenate((own, np.zeros(len(self.counts)) + inner))

    def assumptions(self, state: State, run: Run) -> list[Assumption]:
        is_bounded = np.isfinite(state.ledger.spent[: len(state.grid.steps)]).any()
        return [
            Assumption(
                "some expert's losses and gradients are all finite", bool(is_bounded), "measured"
            )
        ]

    def spread(self, state: State, run: Run) -> float:
        return min(run.domain.diameter, 2.0 * math.sqrt(state.farthest.max()))

    def hint_ranges(self, state: State, run: Run) -> Array:
        table, apart = run.losses.table, self.spread(state, run)
        by_curvature = apart * (run.gradient_norms + table("smoothness") * apart / 2)
        by_slope, by_value = table("lipschitz") * apart, table("ceiling") - run.loss_values
        return safeguards.OVERSHOOT * np.maximum(
            np.fmin(np.fmin(by_curvature, by_slope), by_value), 0.0
        )

    def regrets(self, state: State, run: Run, measure: str) -> Array:
        away = np.max(norm(run.compared_points(measure) - state.origin))
        span = np.minimum(run.domain.diameter, np.sqrt(state.farthest) + away)
        regrets = descent_regrets(state.ledger, run, measure, span)
        regrets[len(state.grid.steps) :] = np.inf
        return np.where(np.isnan(regrets), np.inf, regrets)
