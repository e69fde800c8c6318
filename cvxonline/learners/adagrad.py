"""AdaGrad: a self-tuned step for each entry of the decision."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cvxonline.core.guarantee import Guarantee
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, dot, norm, total
from cvxonline.core.protocols import ConvexSet, LossOracle
from cvxonline.core.settings import Schedule, require_positive, scheduled
from cvxonline.core.trail import Untouched
from cvxonline.learners.bounds import STATIC, inverses, positive_steps, theorems
from cvxonline.learners.steps import SelfTuned, grown_span, is_news
from cvxonline.regret.run import Run

# The sums start at this share of the first gradient's square, so that the norm is definite.
_FLOOR = 1e-18
# An entry whose width is below this share of the largest is pinned, but for rounding.
_PINNED = 1e-9


class State(NamedTuple):
    x: Array
    step: float  # the step just taken, before `scales` and `energies` adapt it to each entry
    floor: float  # what the energies started at; 0 until there has been a gradient
    reach: float  # that of OGD's step, if the set is unbounded or moves
    energies: Array  # each entry's sum of squared gradients
    scales: Array
    origin: Array
    span: float  # on any other set, what stands for its diameter


class Totals(NamedTuple):
    energy: float
    reach: float
    origin: Array


@dataclass(frozen=True)
class AdaGrad(Learner):
    """Entry i takes the step step_i / sqrt(sum g_i^2), and the projection is in the matching norm.

    By default step_i is D_i / sqrt(2). On a box, D_i is the width along entry i. On another set
    it is in proportion to that width, with the sum of the D_i^2 equal to the squared diameter.
    Until OGD's reach r is a quarter of that diameter, no D_i is more than r / sqrt(d).
    Source: Duchi, Hazan and Singer (2011).

    Args:
        step: One step_i for all entries: a number, an array over rounds, or a function of t.
    """

    step: Schedule | None = None

    rule = SelfTuned()
    untouched = Untouched.STAY

    def __post_init__(self) -> None:
        require_positive(self, "step")

    def init(self, x: Array, context: Context) -> State:
        scales = np.ones_like(x)
        if self.step is None and 0 < context.domain.diameter < math.inf:
            widths = _widths(context.domain)
            # An entry that cannot move may have any scale.
            scales = np.where(widths > _PINNED * widths.max(), widths, widths.max())
            # On a ball the widths themselves would give steps sqrt(d) times too long.
            scales = scales * (context.domain.diameter / norm(widths))
        return State(x, 0.0, 0.0, 0.0, np.zeros_like(x), scales, x, 0.0)

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        x, step, floor, reach, energies, scales, origin, span = state
        domain = context.domain
        gradient = domain.tangent(loss.gradient(x))
        if floor == 0.0:
            floor = _FLOOR * dot(gradient, gradient)
            if floor == 0.0:
                return state
        energies, lengths = np.maximum(energies, floor), scales
        if self.step is not None:
            step = scheduled(self.step, context.t, 0.0)
        elif domain.is_bounded and not context.sets_move:
            step = math.sqrt(0.5)
            if span < domain.diameter:
                square = dot(gradient, gradient)
                news = is_news(span, square, total(energies) + square)
                span = grown_span(span, norm(x - origin), news, x, loss, domain)
                if 0.0 < span < domain.diameter:
                    lengths = np.minimum(scales, span / math.sqrt(domain.dimension))
        else:
            totals = Totals(total(energies), reach, origin)
            _, _, _, reach = self.rule.update(totals, x, gradient, loss, context)
            # The scales add up to the first set's diameter, so this follows a set that grows.
            length = norm(scales) if context.sets_move else math.sqrt(domain.dimension)
            step = math.sqrt(0.5) * reach / length
        energies = energies + gradient * gradient
        weights = np.sqrt(energies) / lengths
        x = domain.project_in_diagonal_norm(x - step * gradient / weights, weights)
        return State(x, step, floor, reach, energies, scales, origin, span)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """OGD's bound entry by entry: by default on a box, sum_i D_i sqrt(2 sum g_i^2)."""
        steps, state = run.trace["step"], run.state

        def bound() -> Array:
            squares = run.gradients**2
            span = run.trace["span"][:, None]
            short = np.minimum(state.scales, span / math.sqrt(len(state.scales)))
            lengths = np.where((span > 0) & (span < run.domain.diameter), short, state.scales)
            weights = np.sqrt(state.floor + np.cumsum(squares, axis=0)) / lengths
            weights *= inverses(steps)[:, None]
            widths, slack = _widths(run.domain), 0.0
            if (lengths < state.scales).any() or np.isinf(widths).any():
                widths = np.abs(run.decisions - run.comparator(STATIC).point).max(axis=0)
                slack = run.slack(STATIC)
            growth = np.maximum(np.diff(weights, axis=0, prepend=0.0), 0.0)
            # Each entry's distance to the comparator is bounded, and so is their length together.
            length = min(run.domain.diameter, norm(widths))
            spread = np.cumsum(np.minimum(growth @ widths**2, growth.max(axis=1) * length**2))
            return (spread + np.cumsum(np.vecdot(squares, inverses(weights)))) / 2 + slack

        yield theorems.ADAGRAD(STATIC, bound, [positive_steps(steps, run.gradient_norms)])


def _widths(domain: ConvexSet) -> Array:
    lower, upper = domain.bounds
    return np.minimum(upper - lower, domain.diameter)
