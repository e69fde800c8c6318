"""Model predictive control."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from cvxonline.core.guarantee import LOOKAHEAD, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, norm
from cvxonline.learners.ahead import Hindsight
from cvxonline.learners.bounds import theorems
from cvxonline.model.ahead import Outset, Window
from cvxonline.regret import DYNAMIC
from cvxonline.regret.run import Run


class State(NamedTuple):
    x: Array
    window: int
    seen: int  # how many rounds the last window had
    shortfall: float  # about how far all its plans together stopped above their minima


@dataclass(frozen=True)
class MPC(Learner):
    """Finds the window's cheapest sequence, with no terminal cost, and plays its first point.

    It takes its window from `co.Lookahead`. Without one, it sees the coming round alone.
    Source: receding horizon control, as in Lin, Liu, Wierman and Andrew (2012).
    """

    feedback: ClassVar[str] = LOOKAHEAD
    forgets: ClassVar[bool] = True

    def init(self, x: Array, context: Outset) -> State:  # type: ignore[override]
        return State(x, context.window, 0, 0.0)

    def update(self, state: State, window: Window, context: Context) -> State:  # type: ignore[override]
        points, shortfall = window.plan()
        x = window.member(points[0], context)
        return State(x, state.window, len(window), state.shortfall + shortfall)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """With curvature, what lies past the window fades by a factor q a round."""
        if not (seen := Hindsight(run)).is_linked:
            return seen.free_moves()
        assumptions, constants = seen.quadratic_moves()
        assumptions.append(seen.full_windows())
        return seen.claims(theorems.RECEDING, lambda: _bound(seen), assumptions, constants)


def _bound(seen: Hindsight) -> Interval:
    run, gamma, curvature, w = seen.run, seen.stiffness, seen.curvature, seen.window
    half = curvature / (2 * gamma)
    q = 1 / (1 + half + np.sqrt(half * (2 + half)))
    b = (1 + q) * q ** (w - 1) / (1 + q ** (2 * w - 1))
    theta = (1 + q) * q**w / ((1 - q) * (1 - q ** (2 * w)))
    best, u = run.comparator(DYNAMIC), run.minimisers
    # The total cost is curved along the points and along the moves, which places the true ones.
    gap = max(best.upper.sum() - best.lower.sum(), 0.0)
    error, blur = np.sqrt(2 * gap / curvature), np.sqrt(2 * gap / (gamma + curvature / 4))
    moves = run.moves[w + seen.starts_free :]
    path, blur, start = norm(moves), blur * bool(len(moves)), 0.0
    if seen.starts_free:
        # From round 2 on it faces the best sequence that starts at x_1, which closes in on u.
        fading = (1 + q) ** 2 * q**w / np.sqrt(1 - q * q) * bool(len(moves))
        path, blur = path + fading * norm(run.decisions[0] - u[0]), blur + fading * error
        start = seen.above_best(np.concatenate([run.decisions[:1], u[1:]]))
    factor = (gamma * b * (1 + 2 * theta)) ** 2 / (2 * (curvature + gamma))
    squares = Interval(max(path - blur, 0.0) ** 2, (path + blur) ** 2)
    return squares * factor + Interval(start, start + 2 * run.state.shortfall)
