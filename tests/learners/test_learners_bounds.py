"""Attempts to break each guarantee on random problems, with settings both apt and careless."""

import cvxpy as cp
import numpy as np
import pytest

import cvxonline as co

SETS = {
    "ball": lambda x, s, rng: [cp.norm(x) <= s],
    "shifted ball": lambda x, s, rng: [cp.norm(x - s * rng.normal(size=x.size)) <= s],
    "l1 ball": lambda x, s, rng: [cp.norm1(x) <= s],
    "box": lambda x, s, rng: [x >= -s * rng.random(x.size), x <= s * 10 ** rng.normal(size=x.size)],
    "simplex": lambda x, s, rng: [x >= 0, cp.sum(x) == s],
    "shifted simplex": lambda x, s, rng: [x >= -s, cp.sum(x) == s],
    "polytope": lambda x, s, rng: [cp.abs(x) <= s, rng.normal(size=(3, x.size)) @ x <= s / 2],
    "orthant": lambda x, s, rng: [x >= 0],
    "whole space": lambda x, s, rng: [],
}
LOSSES = {
    "linear": lambda x, a, y: a @ x + y,
    "square": lambda x, a, y: cp.square(a @ x - y),
    "ridge": lambda x, a, y: cp.square(a @ x - y) + cp.sum_squares(x - a),
    "distance": lambda x, a, y: cp.sum_squares(x - y * a),
    "absolute": lambda x, a, y: cp.abs(a @ x - y),
    "logistic": lambda x, a, y: cp.logistic(-y * (a @ x)),
    "logistic ridge": lambda x, a, y: cp.logistic(-y * (a @ x)) + cp.sum_squares(x) / 10,
    "hinge": lambda x, a, y: cp.pos(1 - y * (a @ x)),
}


def random_vectors(rng, rounds, dimension):
    noise = rng.normal(size=(rounds, dimension))
    t = np.arange(rounds)[:, None]
    streams = [
        noise,
        noise[0] + 0.05 * np.cumsum(noise, axis=0),
        noise[0] * (-1.0) ** t,
        noise[0] + 0 * noise,
        noise * 10 ** rng.normal(size=(rounds, 1)),
        noise * (rng.random(noise.shape) < 0.4),
        np.round(noise) * (t >= rounds // 3),
    ]
    return streams[rng.integers(len(streams))]


def random_problem(rng, sets=tuple(SETS), losses=tuple(LOSSES)):
    rounds, dimension = rng.choice([1, 2, 3, 8, 40]), rng.integers(2, 5)
    x, a, y = cp.Variable(dimension), cp.Parameter(dimension), cp.Parameter()
    size, scale = 10 ** rng.uniform(-1, 1, 2)
    data = {a: scale * random_vectors(rng, rounds, dimension), y: rng.choice([-1, 1], rounds)}
    loss, constraints = LOSSES[rng.choice(losses)](x, a, y), SETS[rng.choice(sets)](x, size, rng)
    return co.Problem(loss, constraints, data=data), dimension


def sometimes(rng, value):
    return value if rng.random() < 0.4 else None


def number(rng):
    return float(10 ** rng.uniform(-2, 1.5))


def step(rng):
    c = number(rng)
    return [None, None, c, lambda t: c / np.sqrt(t), c * (0.1 + rng.random(40))][rng.integers(5)]


def constants(rng, *names):
    return {
        name: sometimes(rng, int(rng.integers(1, 50)) if name == "horizon" else number(rng))
        for name in names
    }


BOUNDED = tuple(SETS)[:-2]
SMOOTH = ("linear", "square", "ridge", "distance", "logistic ridge")
# For each learner: a random one, and the sets and losses that it is tried on.
LEARNERS = {
    "RestartedOGD": lambda rng, d: co.RestartedOGD(
        10 * number(rng), **constants(rng, "lipschitz", "horizon", "strong_convexity")
    ),
    "ONS": lambda rng, d: co.ONS(**constants(rng, "lipschitz", "exp_concavity")),
    "TruncatedGradient": lambda rng, d: co.TruncatedGradient(
        step(rng), number(rng), sometimes(rng, number(rng))
    ),
    "Perceptron": lambda rng, d: co.Perceptron(),
    "Clairvoyant": lambda rng, d: co.Clairvoyant(sometimes(rng, step(rng))),
    "Greedy": lambda rng, d: co.Greedy(),
    "ExponentiatedGradient": lambda rng, d: co.ExponentiatedGradient(
        sometimes(rng, number(rng)), **constants(rng, "lipschitz", "horizon")
    ),
    "AdaGrad": lambda rng, d: co.AdaGrad(step(rng)),
    "FollowTheLeader": lambda rng, d: co.FollowTheLeader(
        [None, number(rng), np.sqrt][rng.integers(3)], approximate=True
    ),
    "OnlineFrankWolfe": lambda rng, d: co.OnlineFrankWolfe(
        step(rng), **constants(rng, "lipschitz", "horizon")
    ),
    "OptimisticOGD": lambda rng, d: co.OptimisticOGD(
        step(rng), sometimes(rng, number(rng) * rng.normal(size=(40, d)))
    ),
}
SUITED = {
    "ONS": {"sets": BOUNDED, "losses": (*SMOOTH[1:], "logistic")},
    "TruncatedGradient": {"sets": ("ball", "l1 ball", "box", "orthant", "whole space")},
    "Perceptron": {"sets": ("ball", "whole space"), "losses": ("hinge",)},
    "Clairvoyant": {"losses": SMOOTH},
    "ExponentiatedGradient": {"sets": ("simplex", "shifted simplex")},
    "OnlineFrankWolfe": {"sets": BOUNDED},
    "Greedy": {"losses": SMOOTH},
}


def attempt(name, seed):
    """A random run of the named learner, or the error with which it was refused."""
    rng = np.random.default_rng(seed)
    problem, dimension = random_problem(rng, **SUITED.get(name, {}))
    start = None
    if name != "Perceptron" and rng.random() < 0.5:
        far = problem.domain.project(10 * rng.normal(size=dimension))
        start = far + rng.choice([0.0, 0.1]) * (problem.domain.center - far)
    try:
        return problem.run(LEARNERS[name](rng, dimension), x0=start)
    except co.Error as error:
        return error


@pytest.mark.parametrize("name", LEARNERS)
def test_no_random_problem_violates_a_guarantee(name):
    results = {seed: attempt(name, seed) for seed in range(40)}
    verdicts = {
        seed: {check.verdict for check in result.certificate.checks}
        for seed, result in results.items()
        if isinstance(result, co.Result)
    }
    assert [seed for seed, own in verdicts.items() if "violated" in own] == []
    assert sum("holds" in own for own in verdicts.values()) >= 15
