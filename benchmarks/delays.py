"""DelayedOGD beside a loop written by hand in NumPy."""

from collections import defaultdict

import numpy as np

import cvxonline as co
from benchmarks.cases import case
from benchmarks.harness import Row, agree, group, timed
from benchmarks.learners import first_reach

ROUNDS = 10_000


def delayed_ogd(As, bs, delays):
    x, played, due = np.zeros(As.shape[2]), np.empty((len(As), As.shape[2])), defaultdict(list)
    energy = steepest = told = reach = 0
    for t in range(len(As)):
        played[t] = x
        due[t + delays[t]].append((t, 2 * As[t].T @ (As[t] @ x - bs[t]) + 0.2 * x))
        for s, gradient in due.pop(t, ()):
            length, told = np.linalg.norm(gradient), told + 1
            steepest = max(steepest, length)
            charge = length * (length + 2 * (t + 1 - told) * steepest)
            energy += charge
            if reach < 2:
                reach = max(reach, np.linalg.norm(x))
                if charge > 0.3 * energy:
                    reach = max(reach, first_reach(As[s], bs[s], played[s], gradient))
                reach = reach if reach < 0.5 else 2
            x = x - reach / np.sqrt(2 * energy) * gradient
            length = np.linalg.norm(x)
            if length > 1:
                x /= length
    return played


@group
def delays(full):
    """DelayedOGD beside a hand-written NumPy loop, a round (ridge least squares, 5 x 10, ball)"""
    own = case("ridge least squares", "ball", 5, 10, ROUNDS)
    problem, uneven = own.problem(), np.random.default_rng(0).integers(0, 21, ROUNDS)
    learner = co.DelayedOGD()
    for name, given in (("a delay of 10", 10), ("delays from 0 to 20", uneven)):
        listed = np.broadcast_to(given, ROUNDS).tolist()
        theirs, expected = timed(lambda: delayed_ogd(*own.data.values(), listed), 5)  # noqa: B023
        for compile in (False, True):
            options = {"feedback": co.Delayed(given), "compile": compile}
            ours, result = timed(lambda: problem.run(learner, **options), 5)  # noqa: B023
            agree(result.decisions, expected, 1e-8)
            yield Row(name + ", compiled" * compile, ours / ROUNDS, theirs / ROUNDS)
