"""Experts that each follow their own gradient, and are scored on the loss itself."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption
from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array, dot, largest, norm, scale_rows, set_row
from cvxonline.learners.bounds import STATIC
from cvxonline.learners.ensembles.ledger import Ledger, descent_regrets, empty_ledger, entered
from cvxonline.learners.ensembles.parts import (
    Grid,
    Reading,
    Scores,
    Turn,
    cap_infinite,
    nothing,
)
from cvxonline.learners.ensembles.pools.stepped import SteppedPool
from cvxonline.learners.ensembles.spanning import SpanningSteps

if TYPE_CHECKING:
    from cvxonline.losses.rounds import Loss
    from cvxonline.regret.run import Run

# An expert has diverged when it is this many times farther out than the run has had reason to go.
_LEASH = 32.0
# An expert whose step made the last loss worse is expected to do this many times as badly on the
# next. It keeps a lucky run of long steps from taking the weight while there is little evidence.
_OVERSHOOT = 8.0
# A step of 1/L is never wild, so those experts start with this many times the weight.
_FAVOUR = 6.0
# A squared gradient past this stands for infinity.
_STEEP = 1e100


class State(NamedTuple):
    grid: Any
    ledger: Ledger
    origin: Array
    farthest: Array  # the square of how far each expert has been from the origin
    leash: float


@dataclass(frozen=True)
class DescentPool(SteppedPool):
    """Online gradient descent for each step of a grid, scored on the true losses.

    An expert that diverges or leaves the loss's domain restarts at the ensemble's decision.

    Args:
        grid: The steps.
        inner_steps: For each number K here, one more expert takes K steps a round. They are 1/L
            long, or where the loss is not smooth, as long as the grid's middle step.
    """

    grid: Grid = SpanningSteps()  # noqa: RUF009
    inner_steps: tuple[int, ...] = ()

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
        self, state: State, turn: Turn, loss: Loss, context: Context
    ) -> tuple[State, Array, Scores]:
        grid, ledger, origin, farthest, leash = state
        domain, x, is_first_move = context.domain, turn.x, leash == 0.0
        losses, paid = loss.values(turn.points), loss.value(x)
        gradient = _tamed(domain.tangent(loss.gradient(x)), 1.0 * is_first_move)
        slope, away = norm(gradient), norm(x - origin)
        grid = self.grid.update(grid, Reading(x, gradient, slope * slope, turn.toll), loss, context)
        steps = self._steps(grid.steps, loss)
        leash = max(leash, _LEASH * away, 4.0 * largest(steps) * slope)

        gradients = domain.tangent(loss.gradients(turn.points))
        squares = dot(gradients, gradients)
        ledger = entered(ledger, steps, squares)
        if not (largest(squares) < _STEEP and largest(losses) < math.inf):
            for k in range(len(steps)):
                set_row(gradients, k, _tamed(gradients[k], slope))
                if not (squares[k] < _STEEP and losses[k] < math.inf):
                    ledger.spent[k] = math.inf
            cap_infinite(losses, paid)
        points = domain.project_many(turn.points - scale_rows(steps, gradients))
        for k in range(len(self.counts)):
            row = len(grid.steps) + k
            set_row(points, row, _descend(points[row], steps[row], self.counts[k], loss, context))

        offsets, rises = points - origin, loss.values(points) - paid
        strays = dot(offsets, offsets)
        if not (largest(strays) <= leash * leash and largest(rises) < math.inf):
            for k in range(len(steps)):
                if not (strays[k] <= leash * leash and rises[k] < math.inf):
                    set_row(points, k, x)
                    strays[k], rises[k], ledger.inverses[k] = away * away, 0.0, 0.0
        # Before any expert has a record, the loss just seen is the only guide.
        hints = np.maximum(_OVERSHOOT * rises, -math.inf if is_first_move else 0.0)
        state = State(grid, ledger, origin, np.maximum(farthest, strays), leash)
        return state, points, Scores(losses, paid, hints, nothing(), 0.0)

    def _steps(self, own: Array, loss: Loss) -> Array:
        smoothness = loss.smoothness
        inner = 1.0 / smoothness if 0.0 < smoothness < math.inf else own[len(own) // 2]
        steps = np.empty(len(own) + len(self.counts))
        for k in range(len(steps)):
            steps[k] = own[k] if k < len(own) else inner
        return steps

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
        return _OVERSHOOT * np.maximum(np.fmin(np.fmin(by_curvature, by_slope), by_value), 0.0)

    def regrets(self, state: State, run: Run, measure: str) -> Array:
        points = run.comparator(measure).point if measure == STATIC else run.minimisers
        away = np.max(norm(points - state.origin))
        span = np.minimum(run.domain.diameter, np.sqrt(state.farthest) + away)
        regrets = descent_regrets(state.ledger, run, measure, span)
        regrets[len(state.grid.steps) :] = np.inf
        return np.where(np.isnan(regrets), np.inf, regrets)


def _descend(x: Array, step: float, count: int, loss: Loss, context: Context) -> Array:
    """The inner steps after the first."""
    for _ in range(count - 1):
        gradient = loss.gradient(x)
        if not dot(gradient, gradient) < _STEEP:
            break
        x = context.domain.project(x - step * gradient)
    return x


def _tamed(gradient: Array, length: float) -> Array:
    """The gradient, or if it is infinite, as on a domain's edge, its direction at this length."""
    if dot(gradient, gradient) < _STEEP:
        return gradient
    size = largest(np.abs(gradient))
    return gradient * (length / size) if size < math.inf else np.zeros(len(gradient))
