"""AdaGrad: a self-tuned step for each entry of the decision."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxonline.core.guarantee import Guarantee
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, dot, norm
from cvxonline.core.settings import require_positive, scheduled
from cvxonline.learners.stepping import widened_reach
from cvxonline.learners.telescoping import STATIC, inverses, positive_steps

if TYPE_CHECKING:
    from cvxonline.losses.rounds import Loss
    from cvxonline.regret.run import Run

# The sums start at this share of the first gradient's square, so that the norm is definite.
_FLOOR = 1e-18


class State(NamedTuple):
    x: Array
    step: float  # the step just taken, before `scales` and `energies` adapt it to each entry
    floor: float  # what the energies started at; 0 until there has been a gradient
    reach: float  # the distance travelled, if the set is unbounded
    energies: Array  # each entry's sum of squared gradients
    scales: Array
    origin: Array


@dataclass(frozen=True)
class AdaGrad(Learner):
    """Entry i takes the step step_i / sqrt(sum g_i^2), and the projection is in the matching norm.

    By default step_i is D_i / sqrt(2). On a box, D_i is the width along entry i. On another set
    it is in proportion to that width, with the sum of the D_i^2 equal to the squared diameter.
    On an unbounded set the D_i are equal, and the distance travelled stands in for the diameter.

    Args:
        step: One step_i for all entries: a number, an array over rounds, or a function of t.
    """

    step: Any = None

    def __post_init__(self) -> None:
        require_positive(self, "step")

    def init(self, x: Array, context: Context) -> State:
        scales = np.ones_like(x)
        if self.step is None and 0 < context.domain.diameter < math.inf:
            widths = _widths(context.domain)
            # An entry that cannot move may have any scale.
            scales = np.where(widths > 1e-9 * widths.max(), widths, widths.max())
            # On a ball the widths themselves would give steps sqrt(d) times too long.
            scales = scales * (context.domain.diameter / norm(widths))
        return State(x, 0.0, 0.0, 0.0, np.zeros_like(x), scales, x)

    def update(self, state: State, loss: Loss, context: Context) -> State:
        x, step, floor, reach, energies, scales, origin = state
        domain = context.domain
        gradient = domain.tangent(loss.gradient(x))
        if floor == 0.0:
            floor = _FLOOR * dot(gradient, gradient)
            if floor == 0.0:
                return state
            energies = energies + floor
        if self.step is not None:
            step = scheduled(self.step, context.t, 0.0)
        elif domain.is_bounded:
            step = math.sqrt(0.5)
        else:
            reach = widened_reach(reach, x, origin, gradient, loss)
            step = reach / math.sqrt(2.0 * len(x))
        energies = energies + gradient * gradient
        weights = np.sqrt(energies) / scales
        x = domain.project_in_diagonal_norm(x - step * gradient / weights, weights)
        return State(x, step, floor, reach, energies, scales, origin)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """OGD's bound entry by entry: by default on a box, sum_i D_i sqrt(2 sum g_i^2)."""
        steps, state = run.trace["step"], run.state

        def bound() -> Array:
            squares = run.gradients**2
            weights = np.sqrt(state.floor + np.cumsum(squares, axis=0)) / state.scales
            weights *= inverses(steps)[:, None]
            widths, slack = _widths(run.domain), 0.0
            if np.isinf(widths).any():
                widths = np.abs(run.decisions - run.comparator(STATIC).point).max(axis=0)
                slack = run.slack(STATIC)
            growth = np.maximum(np.diff(weights, axis=0, prepend=0.0), 0.0)
            # Each entry's distance to the comparator is bounded, and so is their length together.
            length = min(run.domain.diameter, norm(widths))
            spread = np.cumsum(np.minimum(growth @ widths**2, growth.max(axis=1) * length**2))
            return (spread + np.cumsum(np.vecdot(squares, inverses(weights)))) / 2 + slack

        yield Guarantee("AdaGrad", STATIC, bound, [positive_steps(run, steps)])


def _widths(domain: Any) -> Array:
    lower, upper = domain.bounds
    return np.minimum(upper - lower, domain.diameter)
