"""Online mirror descent: gradient steps in the geometry of any regulariser."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cvxonline.core.guarantee import Assumption, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array
from cvxonline.core.protocols import LossOracle
from cvxonline.learners import bounds
from cvxonline.learners.bounds import STATIC, theorems
from cvxonline.learners.regularised import Regularised, State
from cvxonline.regret.run import Run


@dataclass(frozen=True)
class MirrorDescent(Regularised):
    """x <- argmin step * gradient @ y + B(y, x) over the set, for a Bregman divergence B.

    Source: Beck and Teboulle (2003).

    Args:
        regulariser: psi, whose divergence that is: "euclidean", "entropy", or a CVXPY function
            of the decision, such as `lambda x: cp.pnorm(x, 1.5) ** 2`.
        step: A number, an array, or a function of t = 1, 2, ...
        scale: a, for the step a / sqrt(sum |g|^2), in the dual norm. By default it starts at the
            loss's own scale and grows with the distance travelled, up to the textbook's.
        diameter: The set's D, for the textbook's a from the start: 2 sqrt(sigma Psi), where psi is
            sigma-strongly convex and varies by Psi on the set.
    """

    def init(self, x: Array, context: Context) -> State:
        return self.first_state(x, context, 2.0)

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        x, _, _, _, textbook, start, slope, pull = state
        gradient = loss.gradient(x)
        step, energy, scale = self.paced(state, gradient, loss, context)
        x = self.regulariser.mirror_step(x, gradient, step, context.domain)
        return State(x, step, energy, scale, textbook, start, slope, pull)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """At most (max B(u, x_t) / a + a / sigma) sqrt(sum |g|^2), for a constant scale."""
        psi, steps, squares = self.regulariser, run.trace["step"], self.dual_squares(run)
        x = run.iterates[:-1]
        inverses = bounds.inverses(steps)
        curved, sigma = self.curvature(run)
        assumptions = [
            Assumption("the regulariser has no kink", psi.is_differentiable),
            *self.moving(run),
        ]

        def bound(terms: Array) -> Interval:
            rises = np.diff(inverses, prepend=0.0)
            gaps = np.where(
                rises != 0, rises * psi.divergences(run.compared_points(STATIC), x), 0.0
            )
            gaps = np.where(np.isfinite(gaps), gaps, np.inf)
            return self.bracket(run, np.cumsum(gaps + terms))

        def by_moves() -> Interval:
            gains = np.vecdot(run.gradients, x - run.iterates[1:])
            return bound(gains - inverses * psi.divergences(run.iterates[1:], x))

        by_norms, by_stability = theorems.MIRROR
        yield by_norms(
            STATIC,
            lambda: bound(steps * squares / (2 * sigma.value)),
            [curved, *assumptions],
            [sigma],
        )
        yield by_stability(STATIC, by_moves, assumptions)
