"""Receding horizon gradient descent."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import LOOKAHEAD, Assumption, Constant, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array
from cvxonline.learners.ahead import Hindsight
from cvxonline.learners.bounds import theorems
from cvxonline.model.ahead import Outset, Window
from cvxonline.regret.run import Run

_NOT_SMOOTH = (
    "RHGD takes gradient steps of length 1/L, but the loss or the cost of moving is not known to "
    "be smooth on the feasible set. Use MPC or AFHC."
)


class State(NamedTuple):
    x: Array
    window: int
    seen: int  # how many rounds the last window had
    is_last: bool  # whether the run was to end with it
    start: Array
    points: Array  # the latest iterate of each coming round
    pulls: Array  # the gradient there of the link into that round
    bends: Array  # that link's smoothness


@dataclass(frozen=True)
class RHGD(Learner):
    """Takes w projected gradient steps on the cost of the whole run, with a window of w rounds.

    A round's first guess is a gradient step from that of the round before. It solves nothing, and
    needs smooth costs that look one round back. w comes from `co.Lookahead`, or is 1 without one.
    Source: Li, Qu and Li (2021).
    """

    feedback: ClassVar[str] = LOOKAHEAD
    solves: ClassVar[bool] = False

    def init(self, x: Array, context: Outset) -> State:  # type: ignore[override]
        w = context.window
        return State(x, w, 0, False, x, np.tile(x, (w, 1)), np.zeros((w, len(x))), np.zeros(w))

    def update(self, state: State, window: Window, context: Context) -> State:  # type: ignore[override]
        w, count = state.window, window.length
        points, pulls, bends = _longer(state.points), _longer(state.pulls), _longer(state.bends)
        for newest in range(0 if context.t == 1 else w - 1, w):
            if context.t == 1:
                pulls[0], _, bends[0] = window.link(0, points[0], window.past[-1])
            for k in range(min(newest, count - 1), -1, -1):
                loss, domain, y = window.loss(k), window.domain(k), points[k]
                gradient, smoothness = loss.gradient(y), loss.smoothness
                slope, bend = gradient + pulls[k], bends[k]
                if k + 1 < count or not window.is_last:
                    if k == newest:
                        points[k + 1] = _guess(window, k, y, gradient)
                    pulls[k + 1], back, bends[k + 1] = window.link(k + 1, points[k + 1], y)
                    slope, bend = slope + back, max(bend, bends[k + 1])
                bend = smoothness + 2 * bend
                if bend == math.inf:
                    raise Error(_NOT_SMOOTH)
                points[k] = domain.project(y - slope / bend) if bend else loss.minimiser()
        x = context.domain.project(points[0]) if context.sets_move else points[0]
        return State(x, w, count, window.is_last, state.start, points[1:], pulls[1:], bends[1:])

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """Each of the w steps shrinks the first guesses' excess by 1 - lambda / (L + 4 gamma)."""
        seen = Hindsight(run)
        ends = run.trace["is_last"] == (np.arange(run.rounds, 0, -1) <= seen.window)
        told = Assumption.each_round("it knew which window was the last", ends, "measured")

        def bound() -> Interval:
            guesses, links = [run.state.start], 0.0
            for window in seen.windows():
                y = guesses[-1]
                guesses.append(_guess(window, 0, y, window[0].gradient(y)))
                links = window.link(1, y, y)[2]
            bends = seen.table("smoothness") + 2 * links
            rate = 1 - np.nan_to_num(seen.table("strong_convexity") / bends).min()
            excess = rate**seen.window * seen.above_best(np.array(guesses[:-1]))
            errors = seen.window * run.projection_errors(0.0) @ run.gradient_norms
            return Interval(excess, excess + errors)

        assumptions = [*seen.simple_links(), seen.steady_links(), seen.full_windows(), told]
        constants = [Constant("lambda", seen.curvature, "derived")]
        return seen.claims(theorems.WINDOW_DESCENT, bound, assumptions, constants, False)


def _longer(rows: Array) -> Array:
    return np.concatenate((rows, rows[-1:]))


def _guess(window: Window, k: int, y: Array, gradient: Array) -> Array:
    """The first guess for the round after k, from y's gradient in round k."""
    smoothness = window.loss(k).smoothness
    return window.domain(k).project(y - gradient / smoothness) if smoothness else y
