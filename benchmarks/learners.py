"""Learners alone, beside loops written by hand in NumPy."""

import numpy as np

import cvxonline as co
from benchmarks.cases import case
from benchmarks.harness import Row, agree, group, timed


def onto_ball(y):
    length = np.linalg.norm(y)
    return y / length if length > 1 else y


def ridge_gradient(A, b, x):
    return 2 * A.T @ (A @ x - b) + 0.2 * x


def first_reach(A, b, x, gradient, project=onto_ball):
    """How far a projected step gets towards the least of the loss along it."""
    reached, stride = 0.0, (1 + np.linalg.norm(x)) / np.linalg.norm(gradient)
    while True:
        move = project(x - stride * gradient) - x
        before, reached, fall = reached, np.linalg.norm(move), -gradient @ move
        share = fall / (move @ ridge_gradient(A, 0 * b, move))
        if share <= 2:
            return np.linalg.norm(project(x + share * move) - x)
        if reached < 2 * before:
            return reached
        stride *= 16


# Each loop takes the matrices and the vectors, and gives the decisions.
def ogd(As, bs):
    x, played = np.zeros(As.shape[2]), np.empty((len(As), As.shape[2]))
    energy = reach = length = 0.0
    for t in range(len(As)):
        played[t] = x
        gradient = 2 * As[t].T @ (As[t] @ x - bs[t]) + 0.2 * x
        square = gradient @ gradient
        energy, reach = energy + square, max(reach, min(length, 1.0))
        if square > 0.3 * energy:
            reach = max(reach, first_reach(As[t], bs[t], x, gradient))
        x = x - reach / np.sqrt(2 * energy) * gradient
        length = np.linalg.norm(x)
        if length > 1:
            x /= length
    return played


def looped(update, start):
    def loop(As, bs):
        state, played = start(As.shape[2]), np.empty((len(As), As.shape[2]))
        for t in range(len(As)):
            played[t] = state[0]
            state = update(As[t], bs[t], *state)
        return played

    return loop


def constant_step(A, b, x):
    return (onto_ball(x - 0.01 * ridge_gradient(A, b, x)),)


def three_steps(A, b, x):
    for _ in range(3):
        x = onto_ball(x - 0.01 * ridge_gradient(A, b, x))
    return (x,)


def optimistic(A, b, x, y):
    gradient = ridge_gradient(A, b, x)
    y = onto_ball(y - 0.01 * gradient)
    return onto_ball(y - 0.01 * gradient), y


def exponentiated(A, b, x):
    x = x * np.exp(-0.01 * ridge_gradient(A, b, x))
    return (x / x.sum(),)


def logistic_step(A, b, x):
    return (onto_ball(x - 0.01 * A[0] / (1 + np.exp(b[0] - A[0] @ x))),)


def perceptron(As):
    x, played = np.zeros(As.shape[2]), np.empty((len(As), As.shape[2]))
    for t in range(len(As)):
        played[t] = x
        if As[t, 0] @ x <= 0:
            x = x + As[t, 0]
    return played


def origin(dimension):
    return (np.zeros(dimension),)


RIDGE = "ridge least squares"
BY_HAND = [
    (co.OGD(), (RIDGE, "ball", 5), ogd),
    (co.OGD(0.01), (RIDGE, "ball", 5), looped(constant_step, origin)),
    (co.OGD(0.01), ("logistic", "ball", 1), looped(logistic_step, origin)),
    (co.Perceptron(), ("hinge", "whole space", 1), perceptron),
    (co.OMGD(0.01, 3), (RIDGE, "ball", 5), looped(three_steps, origin)),
    (co.OptimisticOGD(0.01), (RIDGE, "ball", 5), looped(optimistic, lambda d: origin(d) * 2)),
    (
        co.ExponentiatedGradient(0.01),
        (RIDGE, "simplex", 5),
        looped(exponentiated, lambda d: (np.full(d, 1 / d),)),
    ),
]


def beside_hand(learner, shape, loop, dimension, rounds, compiles=True):
    own = case(*shape, dimension, rounds)
    problem = own.problem()
    theirs, expected = timed(lambda: loop(*own.data.values()), 3)
    for compile in (False, True)[: 1 + compiles]:
        ours, result = timed(lambda: problem.run(learner, compile=compile), 3 + compile)  # noqa: B023
        agree(result.decisions, expected, 1e-8)
        name = (
            f"{result.name}, {shape[0]} ({shape[2]} x {dimension}), {shape[1]}"
            + ", compiled" * compile
        )
        yield Row(name, ours / rounds, theirs / rounds)


@group
def by_hand(full):
    """A learner alone beside a hand-written NumPy loop, a round"""
    for learner, shape, loop in BY_HAND:
        yield from beside_hand(learner, shape, loop, 10, 10_000)
    for dimension, rounds in ((2, 10_000), (20, 10_000), (200, 5000), (2000, 1000)):
        yield from beside_hand(*BY_HAND[0], dimension, rounds)


# Each takes seconds to compile.
SOME = "OGD", "OMGD", "ONS", "AdaGrad", "ExponentiatedGradient", "Ader", "AutoTuned"
SETTINGS = {"RestartedOGD": {"variation_budget": 100}}
MEANT_FOR = {
    **dict.fromkeys(("ExponentiatedGradient", "FixedShare", "MLPoly"), (RIDGE, "simplex", 20)),
    "Perceptron": ("hinge", "whole space", 1),
    "TruncatedGradient": (RIDGE, "whole space", 20),
    "OMNU": ("ridge logistic", "whole space", 20),
}


def chosen(full):
    """The names of some learners that compile, or of all."""
    every = [
        name
        for name in co.__all__
        if isinstance(kind := getattr(co, name), type) and issubclass(kind, co.Learner)
        if name not in ("Learner", "Ensemble") and kind.feedback not in ("planning", "lookahead")
    ]
    return every if full else SOME


def suited(name, rounds):
    """The learner of this name, and a problem that it is meant for."""
    own = case(*MEANT_FOR.get(name, (RIDGE, "ball", 20)), 10, rounds)
    return getattr(co, name)(**SETTINGS.get(name, {})), own.problem()


@group
def learners(full):
    """Learners with their defaults, compiled beside uncompiled, a round (20 x 10)"""
    for name in chosen(full):
        learner, problem = suited(name, 2000)
        theirs, plain = timed(lambda: problem.run(learner))  # noqa: B023
        problem.run(learner, compile=True)
        ours, compiled = timed(lambda: problem.run(learner, compile=True), 2)  # noqa: B023
        agree(compiled.decisions[:5], plain.decisions[:5], 1e-6)
        yield Row(name, ours / 2000, theirs / 2000)
