"""Streams on which no online learner has sublinear dynamic regret."""

import cvxpy as cp
import numpy as np

from cvxonline.core.learner import Learner
from cvxonline.problem import Problem
from cvxonline.scenarios.parts import Seed, require_counts


def random_adversary(rounds: int = 1000, *, seed: Seed = 0) -> Problem:
    """(x - 1)^2 or (x + 1)^2 on [-1, 1], by the toss of a fair coin.

    A round's expected loss is x^2 + 1 and its minimum is 0, so every online learner's expected
    dynamic regret is at least `rounds`.
    """
    require_counts(rounds=rounds)
    loss, constraints, centre = _game()
    centres = np.random.default_rng(seed).choice([-1.0, 1.0], rounds)
    return Problem(loss, constraints, data={centre: centres})


def reactive_adversary(learner: Learner, rounds: int = 1000, *, seed: Seed = 0) -> Problem:
    """The same two losses, but the one that is worse for the decision which `learner` has made.

    The game is played live, and its rounds are returned. `run(learner, seed=seed)` on them
    repeats it, with a dynamic regret of at least `rounds`.
    """
    require_counts(rounds=rounds)
    loss, constraints, centre = _game()
    live = Problem(loss, constraints).start(learner, seed=seed, history=False)
    centres = []
    for _ in range(rounds):
        centres.append(-1.0 if live.decision >= 0 else 1.0)
        live.observe({centre: centres[-1]})
    return Problem(loss, constraints, data={centre: centres})


def _game() -> tuple[cp.Expression, list[cp.Constraint], cp.Parameter]:
    x, centre = cp.Variable(name="x"), cp.Parameter(name="centre")
    return cp.square(x - centre), [x >= -1, x <= 1], centre
