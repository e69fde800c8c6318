"""What `MirrorDescent` and `FTRL` share: a regulariser, and a step that is scaled to it."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption, Constant
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, norm
from cvxonline.core.protocols import ConvexSet, LossOracle
from cvxonline.core.settings import Schedule, require_positive, scheduled
from cvxonline.learners import bounds
from cvxonline.learners.bounds import STATIC
from cvxonline.learners.lengths import first_reach
from cvxonline.learners.steps import is_news
from cvxonline.regret.run import Run

_NO_STEP = "No step can be derived for this regulariser on this set. Give a step or a scale."


class State(NamedTuple):
    x: Array
    step: float  # the step just taken
    energy: float  # the sum of the gradients' squared dual norms
    scale: float  # a
    textbook: float  # where a stops growing
    start: Array
    slope: Array  # the regulariser's gradient there
    pull: Array  # for FTRL, the sum of the gradients, each times its own a over the last


@dataclass(frozen=True)
class Regularised(Learner):
    """By the time of `init`, `regulariser` is a `model.regularisers.Regulariser`."""

    regulariser: Any = "euclidean"
    step: Schedule | None = None
    _: KW_ONLY
    scale: float | None = None
    diameter: float | None = None

    regularisers = ("regulariser",)

    def __post_init__(self) -> None:
        require_positive(self, "step", "scale", "diameter")
        if sum(each is not None for each in (self.step, self.scale, self.diameter)) > 1:
            raise Error(f"{type(self).__name__} takes only one of step, scale and diameter.")

    def first_state(self, x: Array, context: Context, boldness: float) -> State:
        """The textbook scale is boldness * sqrt(sigma * the regulariser's spread)."""
        psi, domain, name = self.regulariser, context.domain, type(self).__name__
        if not psi.values(x[None])[0] < math.inf:
            raise Error(
                f"{name}'s regulariser is infinite at the first decision. Keep the feasible set "
                "inside its domain, as with x >= 0 for the entropy, or start elsewhere."
            )
        if psi.is_at_edge(x):
            # No mirror step leads away from there.
            x = psi.minimiser(0.0 * x, x, domain)
        scale = textbook = float(self.scale or 0.0)
        if self.step is None and self.scale is None and domain.diameter > 0.0:
            span, sigma = self.diameter or domain.diameter, psi.strong_convexity(domain)
            # On a ball a square's spread is sigma D^2 / 8, so each can stand in for the other.
            curve = 8 * psi.spread(x, domain) / domain.diameter**2 if domain.is_bounded else sigma
            product = (sigma or curve) * (curve if curve < math.inf else sigma)
            textbook = boldness * span * math.sqrt(product / 8) if product > 0.0 else math.inf
            scale = textbook if self.diameter else 0.0
        return State(x, 0.0, 0.0, scale, textbook, x, psi.slope(x), np.zeros_like(x))

    def paced(
        self, state: State, gradient: Array, loss: LossOracle, context: Context
    ) -> tuple[float, float, float]:
        """The round's step, energy and scale.

        The scale is OGD's reach over sqrt(2), with lengths measured by the regulariser's gradient.
        """
        x, _, energy, scale, textbook, start, slope, _ = state
        psi, domain = self.regulariser, context.domain
        square = psi.dual_square(gradient, domain)
        energy += square
        if scale < textbook:
            reached = psi.dual_square(psi.travelled(x, start, slope), domain)
            if is_news(scale, square, energy):
                reached = max(reached, self._first_square(x, gradient, loss, domain))
            scale = min(max(math.sqrt(reached / 2.0), scale), textbook)
        if scale == math.inf and energy < math.inf:
            raise Error(_NO_STEP)
        step = scheduled(self.step, context.t, scale / math.sqrt(energy) if energy > 0.0 else 0.0)
        return step, energy, scale

    def _first_square(
        self, x: Array, gradient: Array, loss: LossOracle, domain: ConvexSet
    ) -> float:
        """The square of `first_reach`, as the regulariser's gradient measures it."""
        psi, way, length = self.regulariser, domain.tangent(gradient), first_reach(x, loss, domain)
        if length == 0.0:
            return 0.0
        # Halfway there, since the regulariser may be infinitely steep at the boundary.
        middle = (x + domain.project(x - length / norm(way) * way)) / 2.0
        rise = psi.dual_square(psi.travelled(middle, x, psi.slope(x)), domain)
        # A regulariser that is flat there tells nothing of the scale.
        return 4.0 * rise if rise > 0.0 else math.inf

    def moving(self, run: Run) -> list[Assumption]:
        """That the steps are positive. A self-tuned one is 0 only until it would lead anywhere."""
        steps = run.trace["step"]
        return [] if self.step is None else [bounds.positive_steps(steps, self.dual_squares(run))]

    def dual_squares(self, run: Run) -> Array:
        """The squared dual norm of each round's gradient."""
        return np.ravel(self.regulariser.dual_square(run.gradients, run.domain))

    def curvature(self, run: Run) -> tuple[Assumption, Constant]:
        """That the regulariser is strongly convex, and its sigma."""
        sigma = self.regulariser.strong_convexity(run.domain)
        statement = "the regulariser is strongly convex"
        return Assumption(statement, sigma > 0), Constant("sigma", sigma, "derived")

    def bracket(self, run: Run, exact: Array) -> Interval:
        """A bound on each prefix, with what rounds without a step and inexact steps may add."""
        psi, steps = self.regulariser, run.trace["step"]
        errors = run.projection_errors(0.0, max(psi.route, run.domain.route))
        ends = psi.gradients(run.iterates[1:]), psi.gradients(run.compared_points(STATIC))
        pulls = sum(np.nan_to_num(norm(each), posinf=0.0) for each in ends) * bounds.inverses(steps)
        tangents = np.vecdot(run.gradients, run.decisions - run.compared_points(STATIC))
        idle = np.cumsum(np.where(steps > 0, 0.0, np.maximum(tangents, 0.0)))
        exact = np.where(np.isnan(exact), np.inf, exact) + idle + run.slack(STATIC)
        return Interval(exact, exact + np.cumsum(errors * (run.gradient_norms + pulls)))
