"""Follow the regularised leader, on the losses' tangents."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from cvxonline.core.guarantee import Assumption, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array, norm
from cvxonline.core.protocols import LossOracle
from cvxonline.learners import bounds
from cvxonline.learners.bounds import STATIC, theorems
from cvxonline.learners.regularised import Regularised, State
from cvxonline.regret.run import Run


@dataclass(frozen=True)
class FTRL(Regularised):
    """x <- argmin step * (the sum of the gradients) @ y + psi(y) over the set: dual averaging.

    It stays at the start until there is a step. If the scale grows, each gradient keeps the scale
    of its own round. For the losses themselves in the place of their tangents, see
    `FollowTheLeader`.
    Source: Orabona and Pal (2018).

    Args:
        regulariser: psi: "euclidean", which is about the first decision, "entropy", or a CVXPY
            function of the decision, such as `lambda x: cp.sum_squares(x) + cp.norm1(x)`.
        step: A number, an array, or a function of t = 1, 2, ...
        scale: a, for the step a / sqrt(sum |g|^2), in the dual norm. By default it starts at the
            loss's own scale and grows with the distance travelled, up to the textbook's.
        diameter: The set's D, for the textbook's a from the start: sqrt(sigma Psi), where psi is
            sigma-strongly convex and varies by Psi on the set.
    """

    @cached_property
    def is_centred(self) -> bool:
        """Whether the regulariser is the squared distance from the start."""
        return bool(self.regulariser.declared == "euclidean")

    def init(self, x: Array, context: Context) -> State:
        state = self.first_state(x, context, 1.0)
        if self.is_centred:
            return state
        # The gradients must outweigh the regulariser's slope only to hold the start.
        held = math.sqrt(self.regulariser.dual_square(state.slope, context.domain) / 2.0)
        return state._replace(scale=max(state.scale, min(held, state.textbook)))

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        x, _, _, before, textbook, start, slope, pull = state
        gradient = loss.gradient(x)
        step, energy, scale = self.paced(state, gradient, loss, context)
        pull = (before / scale * pull if before < scale else pull) + gradient
        if step != 0.0:
            tilt = step * pull - slope if self.is_centred else step * pull
            x = self.regulariser.minimiser(tilt, x, context.domain)
        return State(x, step, energy, scale, textbook, start, slope, pull)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """At most 2 (sqrt(Psi / sigma) + D) sqrt(sum |g|^2), for the textbook scale."""
        psi, steps, squares = self.regulariser, run.trace["step"], self.dual_squares(run)
        scales = run.trace["scale"] if self.step is None else np.ones(run.rounds)
        # The last step, as it would have been with this round's scale.
        used = scales * np.append(0.0, (steps * bounds.inverses(scales))[:-1])
        rises, (curved, sigma) = bounds.inverses(steps) - bounds.inverses(used), self.curvature(run)
        gains = np.vecdot(run.gradients, run.iterates[:-1] - run.iterates[1:])
        is_falling = rises >= -bounds.ROUNDING * bounds.inverses(steps)
        assumptions = [
            *self.moving(run),
            Assumption.each_round("the step grows only with its scale", is_falling, "measured"),
        ]

        @cache
        def height() -> float:
            best, start = run.compared_points(STATIC)[:1], run.iterates[0]
            if self.is_centred:
                return float(norm(best[0] - start) ** 2 / 2)
            return max(psi.values(best)[0] - psi.least(start, run.domain), 0.0)

        def bound(terms: Array) -> Interval:
            return self.bracket(run, np.cumsum(height() * rises + terms))

        def by_norms() -> Interval:
            later = np.fmin(used * squares / (2 * sigma.value), run.tangent_ranges)
            return bound(np.where(used > 0, later, gains))

        by_curvature, by_stability = theorems.REGULARISED_LEADER
        yield by_curvature(STATIC, by_norms, [curved, *assumptions], [sigma])
        yield by_stability(STATIC, lambda: bound(gains), assumptions)
