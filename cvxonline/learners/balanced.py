"""Regularised online balanced descent."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from cvxonline.core.guarantee import LOOKAHEAD, Assumption, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.kinds import Route
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, norm
from cvxonline.learners.ahead import Hindsight
from cvxonline.learners.bounds import theorems
from cvxonline.model.ahead import Window
from cvxonline.regret import DYNAMIC
from cvxonline.regret.run import Run


class State(NamedTuple):
    x: Array
    balance: float  # the theta just used


@dataclass(frozen=True)
class BalancedDescent(Learner):
    """Plays a minimiser of the coming round's loss plus theta times the cost of the move.

    Where a move costs gamma |move|^2 / 2, theta = 2 / (1 + sqrt(1 + 4 gamma / lambda)) for the
    least strong convexity so far, which gives the best competitive ratio that one round of
    look-ahead allows. For another cost, or while no loss has had curvature, theta is 1.
    Source: R-OBD, of Goel, Lin, Sun and Wierman (2019).
    """

    feedback: ClassVar[str] = LOOKAHEAD

    def init(self, x: Array, context: Context) -> State:
        return State(x, 1.0)

    def update(self, state: State, window: Window, context: Context) -> State:  # type: ignore[override]
        gamma, balance = window.stiffness, state.balance
        if gamma and (curvature := float((loss := window.loss(0)).strong_convexity)):
            balance = min(balance, 2.0 / (1.0 + math.sqrt(1.0 + 4.0 * gamma / curvature)))
        if gamma and context.t > 1:
            x = loss.proximal(window.past[-1], 1.0 / (balance * gamma), context.domain)
            return State(x, balance)
        (x,), _ = window.plan(1, weight=balance)
        return State(window.member(x, context), balance)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """The losses, and theta times the moves, cost no more than any sequence does in all."""
        if not (seen := Hindsight(run)).is_linked:
            return seen.free_moves()
        assumptions, constants = seen.quadratic_moves()
        is_paid = seen.stiffness > 0 and seen.losses(run.decisions).sum() >= 0
        assumptions.append(Assumption("the losses add up to at least 0", is_paid, "measured"))

        def bound() -> Interval:
            balances, best = run.trace["balance"], run.comparator(DYNAMIC).values.sum()
            gap = seen.starts_free * norm(run.decisions[0] - run.minimisers[0])
            most = (best + balances[0] * seen.stiffness * gap**2 / 2) / balances[-1] - best
            errors = run.projection_errors(0.0, Route.CONIC) @ run.gradient_norms
            return Interval(most, most + errors / balances[-1])

        return seen.claims(theorems.BALANCED, bound, assumptions, constants)
