"""The sum of squared distances to a comparator that the proofs of projected methods end in."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cvxonline.core.guarantee import Assumption
from cvxonline.core.primitives import Array, norm

if TYPE_CHECKING:
    from cvxonline.regret.run import Run

STATIC, DYNAMIC = "static_regret", "dynamic_regret"


def compared_points(run: Run, measure: str) -> Array:
    """The comparator's point in each round."""
    if measure == DYNAMIC:
        return run.minimisers
    return np.broadcast_to(run.comparator(STATIC).point, run.decisions.shape)


def inverses(steps: Array) -> Array:
    """1 / step. A round without a step moves nothing, and counts as 0."""
    return np.divide(1.0, steps, out=np.zeros(steps.shape), where=steps > 0)


def rises(weights: Array) -> Array:
    """How much the weights have gone up since the first round, not counting their falls."""
    return np.cumsum(np.maximum(np.diff(weights, axis=0, prepend=weights[:1]), 0.0), axis=0)


def positive_steps(run: Run, steps: Array) -> Assumption:
    """That the learner answered every gradient with a step."""
    is_answered = (steps > 0) | (run.gradient_norms == 0)
    return Assumption.each_round("every step is positive", is_answered, "measured")


def distance_bound(run: Run, measure: str, steps: Array, margin: float = 0.0) -> Array:
    """A bound on every prefix of the sum of (|a_t - u_t|^2 - |a_(t+1) - u_t|^2) / (2 step_t).

    For a constant step it is (|a_1 - u_1|^2 + 2 D P) / (2 step). The points a are the iterates,
    or start with them and stay within `margin`; u is the comparator. On an unbounded set, D is
    the farthest that they stray from it.
    """
    points, weights, span = compared_points(run, measure), inverses(steps), run.domain.diameter
    if np.isinf(span):
        ends = run.iterates[:-1], run.iterates[1:]
        span = max(norm(end - points).max() for end in ends) + margin
    start = weights[0] * norm(run.iterates[0] - points[0]) ** 2
    chase = np.cumsum(np.roll(weights, 1) * run.moves) if measure == DYNAMIC else 0.0
    return (start + span**2 * rises(weights)) / 2 + span * chase
