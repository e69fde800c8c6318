"""Attempts to break each bound: on mixers alone, where they are tight, and on random problems."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest

import cvxonline as co
from cvxonline.learners.ensembles.parts import Scores

NONE = np.zeros(0)


def hostile_losses(rng, weights, style, t):
    """Losses chosen after seeing the weights, or with sudden changes of scale."""
    if style == 0:
        return 1.0 * (weights == weights.max())
    if style == 1:
        return 1.0 * (np.arange(len(weights)) != weights.argmin())
    if style == 2:
        return rng.standard_normal(len(weights)) * 10.0 ** rng.integers(-3, 4)
    if style == 3:
        return 1.3**t * (np.arange(len(weights)) != len(weights) - 1)
    return rng.random(len(weights)) + 0.2 * (np.arange(len(weights)) != t // 20 % len(weights))


@pytest.mark.parametrize(
    "mixer", [co.AdaHedge(), co.AdaHedge(share=1.0), co.Hedge(), co.Hedge(0.3)], ids=repr
)
def test_mixers_keep_their_bounds_in_every_round(mixer):
    closest = 0.0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        prior = rng.dirichlet(np.ones(rng.integers(2, 7)))
        state, regrets, ranges = mixer.init(prior, None), 0 * prior, 0.0
        for t in range(1, 60):
            losses = hostile_losses(rng, state.weights, seed % 5, t)
            hints = losses * rng.normal(size=len(prior)) if seed % 2 else NONE
            paid = state.weights @ losses
            regrets, ranges = regrets + paid - losses, ranges + np.ptp(losses) ** 2
            state = mixer.update(
                state, Scores(losses, paid, hints, NONE, 0.0), SimpleNamespace(t=t)
            )
            assert state.weights.sum() == pytest.approx(1) and state.weights.min() >= 0
            bound = mixer.regrets(state, t)
            assert np.all(regrets <= bound * (1 + 1e-12) + 1e-12)
            closest = max(closest, np.max(regrets / np.maximum(bound, 1e-9)))
            if mixer == co.AdaHedge() and not len(hints):
                assert state.gap**2 <= (1 + np.log(1 + len(prior)) / 4) * ranges + 1e-12
    assert closest > 0.5, "the losses are too gentle to test the bound"


@pytest.mark.parametrize("seed", range(10))
def test_sleeping_prod_keeps_its_bound_in_every_life(seed):
    rng, mixer, experts = np.random.default_rng(seed), co.SleepingProd(), 4
    state, scale = mixer.init(np.ones(experts) / experts, None), 0.0
    births, regrets, energies = np.ones(experts), np.zeros(experts), np.zeros(experts)
    for t in range(1, 400):
        losses = hostile_losses(rng, state.weights, seed % 5, t % 100)
        own = state.weights @ losses - losses
        regrets, energies, scale = regrets + own, energies + own**2, max(scale, np.abs(own).max())
        for birth, regret, energy in zip(births, regrets, energies, strict=True):
            assert regret <= mixer.life_regret(experts, birth, t, energy, scale) + scale
        restarted = 1.0 * (rng.random(experts) < [0, 0.01, 0.1, 0.5])
        state = mixer.update(state, Scores(losses, 0.0, NONE, restarted, 0.0), SimpleNamespace(t=t))
        births[restarted > 0], regrets[restarted > 0], energies[restarted > 0] = t + 1, 0, 0
        # The proof's invariant: the prior-weighted wealth grows by at most 2 an expert a round.
        wealth = np.exp(state.rates * state.credits) / np.sqrt(births)
        assert wealth.sum() <= 2 * experts * (t + 1)


def random_problem(seed, has_cost):
    """Smooth or not, with idle rounds, jumps of scale, and vectors that flip or drift."""
    rng = np.random.default_rng(seed)
    size, rounds = rng.integers(1, 5), rng.choice([1, 2, 5, 40, 120])
    x, a, gain = cp.Variable(size), cp.Parameter(size), cp.Parameter(nonneg=True)
    unit, noise = 10.0 ** rng.integers(-2, 3), rng.standard_normal((rounds, size))
    flips = (-1) ** (np.arange(rounds) // rng.choice([1, 3, 20]))
    vectors = [noise, flips[:, None] * noise[0], noise[0] + 0.1 * noise.cumsum(0)][rng.integers(3)]
    gains = [
        np.ones(rounds),
        1.0 * (np.arange(rounds) % 7 > 1),
        10.0 ** rng.integers(-2, 3, rounds),
        1.05 ** np.arange(rounds),
    ][rng.integers(4)]
    y = x / unit
    loss = [a @ y, cp.sum_squares(y - a), cp.logistic(a @ y), cp.norm1(y - a)][rng.integers(4)]
    constraints = [
        [cp.norm(x) <= unit],
        [x >= -unit, x <= 3 * unit],
        [x >= 0, cp.sum(x) == unit] if size > 1 else [x >= 0, x <= unit],
        [x >= -unit, cp.sum(x) <= unit, x[0] - 2 * x[-1] <= unit],
    ][rng.integers(4)]
    fee = 10.0 ** rng.integers(-2, 2)
    costs = [
        lambda move: fee * cp.norm1(move / unit),
        lambda move: fee * cp.sum_squares(move / unit),
        lambda move: fee * cp.sum(cp.pos(move / unit)),
        lambda move: fee * cp.sum_squares(move / unit - 0.3) - 1,
    ]
    cost = costs[rng.integers(4)] if has_cost else None
    return co.Problem(gain * loss, constraints, data={a: vectors, gain: gains}, switching_cost=cost)


def learners_for(problem, has_cost):
    if has_cost:
        return [
            co.Scream(),
            co.Scream(lipschitz=1.0, horizon=9),
            co.AutoTuned(),
            co.ProximalOGD(),
            co.ProximalOGD(carry=True),
            co.ProximalOGD(lambda t: 0.5 + t % 3),
            co.ProximalOGD(lambda t: 0.5 + t % 3, carry=True),
        ]
    slope = max(loss.lipschitz for loss in problem.losses) or 1.0
    learners = [
        co.Ader(),
        co.Ader(horizon=problem.rounds, lipschitz=slope),
        co.Scream(horizon=4),
        co.StronglyAdaptive(),
        co.StronglyAdaptive(horizon=4, lipschitz=1.0),
        co.AutoTuned(),
        co.Ensemble(co.LinearisedPool(co.FixedSteps([0.1, 10])), co.Hedge()),
    ]
    if max(loss.smoothness for loss in problem.losses) < np.inf:
        learners += [co.SwordPP(), co.Ensemble(co.OptimisticPool(), co.AdaHedge(share=0.5))]
    return learners


@pytest.mark.parametrize("has_cost", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_every_guarantee_holds_on_random_problems(seed, has_cost):
    problem = random_problem(seed, has_cost)
    for learner in learners_for(problem, has_cost):
        checks = problem.run(learner).certificate.checks
        assert checks
        assert all(check.verdict == "holds" for check in checks), (learner, checks)
