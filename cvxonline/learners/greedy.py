"""Playing the last round's minimiser."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cvxonline.core.guarantee import Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, norm
from cvxonline.core.protocols import LossOracle
from cvxonline.learners import bounds
from cvxonline.learners.bounds import DYNAMIC, theorems
from cvxonline.regret.run import Run


class State(NamedTuple):
    x: Array


@dataclass(frozen=True)
class Greedy(Learner):
    """x <- a minimiser of the loss just paid. It is what OMGD tends to as its steps multiply.

    Source: derived here, as the limit of Zhang, Yang, Yi, Jin and Zhou (2017).
    """

    def init(self, x: Array, context: Context) -> State:
        return State(x)

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        return State(loss.minimiser())

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """G (e_1 + P), and L Z / 2 + sqrt(W Z) with Z = e_1^2 + S, along its own minimisers."""
        moves, smooth = norm(np.diff(run.iterates, axis=0)), run.constant("smoothness")

        def bracket(bound: Array) -> Interval:
            shortfall = bounds.solver_shortfalls(run, run.next_values)
            return bound + run.slack(DYNAMIC) + Interval(0.0, np.cumsum(shortfall))

        def by_length() -> Interval:
            return bracket(np.maximum.accumulate(run.gradient_norms) * np.cumsum(moves))

        def by_squares() -> Interval:
            slopes = norm(run.domain.tangent(run.losses.gradients(run.iterates[1:])))
            squares, most = np.cumsum(moves**2), np.maximum.accumulate(smooth.values)
            return bracket(most * squares / 2 + np.sqrt(np.cumsum(slopes**2) * squares))

        yield theorems.GREEDY_PATH(DYNAMIC, by_length, (), [bounds.largest_gradient(run)])
        yield theorems.GREEDY_SQUARES(DYNAMIC, by_squares, [smooth.assumption], [smooth.constant])
