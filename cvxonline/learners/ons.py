"""The online Newton step, for exp-concave losses."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Constant, Guarantee
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, diagonal, norm, outer, solve_definite
from cvxonline.core.protocols import LossOracle
from cvxonline.core.settings import given, require_bounded, require_positive
from cvxonline.learners import bounds
from cvxonline.learners.bounds import STATIC, theorems
from cvxonline.learners.metrics import exp_concave_weight, nearest_in_norm, zero_matrix
from cvxonline.regret.run import Run

_NOT_EXP_CONCAVE = (
    "ONS needs exp-concave losses, such as squares, logistic losses and -log of a return, and "
    "this one is not known to be. Give exp_concavity if you know it, add a ridge term, or use "
    "OGD or AdaGrad."
)


class State(NamedTuple):
    x: Array
    curvature: Array  # the sum of gamma_t g g'
    gamma: float  # the least gamma_t so far; infinite until there has been a gradient


@dataclass(frozen=True, kw_only=True)
class ONS(Learner):
    """x <- the point of the set that is nearest x - H^-1 g, in the norm of H.

    H is I / (gamma D^2) plus the sum of gamma_t g g', where gamma_t = min(alpha, 1 / (G D)) / 2
    and gamma is the least of those so far. By default alpha and G are the round's own
    exp-concavity and gradient norm.
    Source: Hazan, Agarwal and Kale (2007).

    Args:
        exp_concavity: alpha, if known for all rounds.
        lipschitz: G, if known for all rounds.
    """

    exp_concavity: float | None = None
    lipschitz: float | None = None

    def __post_init__(self) -> None:
        require_positive(self, "exp_concavity", "lipschitz")

    def init(self, x: Array, context: Context) -> State:
        require_bounded(self, context.domain.diameter)
        return State(x, zero_matrix(self, len(x)), math.inf)

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        x, curvature, gamma = state
        domain = context.domain
        gradient = domain.tangent(loss.gradient(x))
        length = norm(gradient)
        if length * domain.diameter == 0.0:
            return state
        alpha = loss.exp_concavity if self.exp_concavity is None else self.exp_concavity
        if not alpha > 0.0:
            raise Error(_NOT_EXP_CONCAVE)
        # A gradient beyond the stated G is taken at its real length.
        own = exp_concave_weight(alpha, max(length, given(self.lipschitz, 0.0)), domain.diameter)
        curvature, gamma = curvature + outer(own * gradient, gradient), min(gamma, own)
        metric = curvature + diagonal(np.full(len(x), 1.0 / (gamma * domain.diameter**2)))
        target = x - solve_definite(metric, gradient, 0.0)
        return State(nearest_in_norm(domain, target, metric), curvature, gamma)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """Static regret is at most (1 + ln det(H_T / H_0)) / (2 gamma), which is O(d log T)."""
        concave, span = run.constant("exp_concavity", self.exp_concavity), run.domain.diameter
        gammas = run.trace["gamma"][np.isfinite(run.trace["gamma"])]
        if not len(gammas):
            yield theorems.NEWTON_STEP(STATIC, 0.0)
            return
        gamma, order = float(gammas[-1]), run.domain.degrees_of_freedom
        constants = [concave.constant, Constant("gamma", gamma, "measured"), bounds.diameter(run)]
        spectrum = np.maximum(np.linalg.eigvalsh(run.state.curvature), 0.0) * gamma * span**2
        # H_0 has the first round's gamma.
        widening = order * math.log(gammas[0] / gamma)
        bound = (1 + np.log1p(spectrum).sum() + widening) / (2 * gamma)
        yield theorems.NEWTON_STEP(STATIC, bound, [concave.assumption], constants)
        if self.lipschitz is not None and self.exp_concavity is not None:
            steepest = max(self.lipschitz, float(run.gradient_norms.max()))
            mean = run.rounds * (gamma * steepest * span) ** 2 / order
            yield theorems.NEWTON_STEP_LOG(
                STATIC,
                (1 + order * math.log1p(mean) + widening) / (2 * gamma),
                [concave.assumption],
                [*constants, Constant("G", steepest, "measured")],
            )
