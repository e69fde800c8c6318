"""Averaging fixed horizon control."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from cvxonline.core.guarantee import LOOKAHEAD, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.kinds import Route
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array
from cvxonline.learners.ahead import Hindsight
from cvxonline.learners.bounds import theorems
from cvxonline.model.ahead import Outset, Window
from cvxonline.regret.run import Run


class State(NamedTuple):
    x: Array
    window: int
    seen: int  # how many rounds the last window had
    paths: Array  # by round and copy: the latest `lag` points, then the rest of the plan


@dataclass(frozen=True)
class AFHC(Learner):
    """Plays the mean of w copies, each of which plans w rounds, follows the plan, and plans again.

    Copy k plans in round 1 and in rounds k, k + w, ..., from its own past. w is the window of
    `co.Lookahead`, or 1 without one. Unlike `MPC`, it has a bound without any curvature.
    Source: Lin, Liu, Wierman and Andrew (2012).
    """

    feedback: ClassVar[str] = LOOKAHEAD
    forgets: ClassVar[bool] = True

    def init(self, x: Array, context: Outset) -> State:  # type: ignore[override]
        w = context.window
        return State(x, w, 0, np.zeros((context.lag + w, w, len(x))))

    def update(self, state: State, window: Window, context: Context) -> State:  # type: ignore[override]
        paths, lag = _followed(state.paths, window, context.t), len(state.paths) - state.window
        x = window.member(paths[lag - 1].sum(axis=0) / state.window, context)
        return State(x, state.window, len(window), paths)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """Each plan is no dearer than joining the comparator from where the last one ended."""
        if not (seen := Hindsight(run)).is_linked:
            return seen.free_moves()

        def bound() -> Interval:
            w, u, paths, copies = seen.window, run.minimisers, 0.0 * run.state.paths, []
            for t, window in enumerate(seen.windows(), 1):
                paths = _followed(paths, window, t)
                copies.append(paths[-w - 1])
            played, rounds = np.array(copies), np.arange(run.rounds)
            ends = played[rounds - 1, rounds % w]
            jumps = seen.links(u, ends) - seen.links(u, np.roll(u, 1, axis=0))
            exact = float(jumps[1:].sum()) / w
            # If a solver stops short, the mean of the copies' costs still bounds the mean's.
            mean = np.mean([seen.above_best(played[:, k]) for k in range(w)])
            # A plan meets the constraints only as well as a solver does, and is then moved in.
            errors = (
                run.projection_errors(0.0, max(run.instance.sets.route, Route.DAQP))
                @ run.gradient_norms
            )
            return Interval(exact, max(exact, float(mean)) + errors)

        return seen.claims(theorems.AVERAGING, bound, [*seen.simple_links(), seen.full_windows()])


def _followed(paths: Array, window: Window, t: int) -> Array:
    """The copies' paths once those that are due have planned round t, and all have played it."""
    w = paths.shape[1]
    lag, due = len(paths) - w, (t - 1) % w
    past, paths = paths[:lag], np.concatenate([paths[1:], paths[-1:]])
    for k in range(w) if t == 1 else (due,):
        points, _ = window.plan(min((k - due) % w or w, len(window)), past[:, k])
        paths[lag - 1 : lag - 1 + len(points), k] = points
        paths[lag - 1 + len(points) :, k] = points[-1]
    return paths
