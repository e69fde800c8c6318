"""An expert that solves each round's problem, for as long as that pays."""

import math

import numpy as np

from cvxonline.core.primitives import Array, solve_definite
from cvxonline.core.protocols import ConvexSet, LossOracle
from cvxonline.learners.edges import short_of_edge
from cvxonline.learners.metrics import DAMPING, FAINT, damped, descended_in_norm

# Solving is tried once in so many rounds, with this credit, and goes on while it has any.
_TRIALS, _FIRST_CREDIT, _MOST_CREDIT = 32, 3.0, 10.0
# A solve ends at a step that gains this share of all before it: the next would gain its square.
_SOLVED, _MOST_STEPS = 1e-2, 40


def credit_after(
    credit: float, excesses: Array, expert: int, rounds: float, x: Array, loss: LossOracle
) -> float:
    """The credit after a round in which the experts lost these amounts more than the decision x.

    It gains 1 if the expert beat the decision or was the nearest to it, and otherwise loses 1.
    """
    if credit > 0.0:
        is_useful = excesses[expert] <= np.abs(excesses).min()
        credit = min(credit + (1.0 if is_useful else -1.0), _MOST_CREDIT)
    if rounds % _TRIALS == 1.0 and _is_solvable(x, loss):
        credit = max(credit, _FIRST_CREDIT)
    return credit


def _is_solvable(x: Array, loss: LossOracle) -> bool:
    """Whether one round is likely to have a minimiser of its own."""
    return loss.has_domain or not math.isnan(solve_definite(loss.hessian(x), x, FAINT)[0])


def solved(x: Array, loss: LossOracle, domain: ConvexSet) -> Array:
    """About a minimiser, by Newton steps that are halved where they do not descend."""
    value, gained, y = loss.value(x), 0.0, x
    gain = math.inf
    for _ in range(_MOST_STEPS):
        if gain > 0.0:
            y, _metric = descended_in_norm(
                x, loss.gradient(x), damped(loss.hessian(x), DAMPING), domain
            )
        y = short_of_edge(x, y if gain > 0.0 else (x + y) / 2.0, loss)
        gain = value - loss.value(y)
        if gain >= 0.0:
            x, value, gained = y, value - gain, gained + gain
            if gain <= _SOLVED * gained:
                break
    return x
