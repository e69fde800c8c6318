"""The learners that see only values."""

import cvxpy as cp
import numpy as np
import pytest
from support.regressions import FEATURES, TARGETS, D, T, close, linear, onto_ball, regression

import cvxonline as co
from cvxonline.engine.player import generator


def test_one_point_bandit_with_known_constants_is_the_textbook_method():
    learner = co.OnePointBandit(exploration=0.2, loss_bound=30, horizon=T)
    result, rng, y = regression("ball").run(learner, seed=3), generator(3), np.zeros(D)
    for t in range(T):
        v = rng.standard_normal(D)
        x = y + 0.2 * v / np.linalg.norm(v)
        close(result.decisions[t], x)
        estimate = D * (FEATURES[t] @ x - TARGETS[t]) ** 2 / 2 * v / np.linalg.norm(v) / 0.2
        y = 0.8 * onto_ball((y - 0.2 / (D * 30 * np.sqrt(T)) * estimate) / 0.8)
    assert result.oracle_calls == {"value": T, "gradient": 0, "hessian": 0}


def test_two_point_bandit_is_charged_at_its_queries():
    result = regression("ball").run(co.TwoPointBandit(0.1, 0.2), seed=3)
    rng, y = generator(3), np.zeros(D)
    for t in range(T):
        v = rng.standard_normal(D)
        v /= np.linalg.norm(v)
        values = [(FEATURES[t] @ (y + s * v) - TARGETS[t]) ** 2 / 2 for s in (0.2, -0.2)]
        close(result.decisions[t], y)
        close(result.loss_values[t], np.mean(values))
        y = 0.8 * onto_ball((y - 0.1 * D * (values[0] - values[1]) / 0.4 * v) / 0.8)


@pytest.mark.parametrize("learner", [co.OnePointBandit(), co.TwoPointBandit()])
def test_bandits_learn_on_the_simplex_within_their_expected_regret(learner):
    problem = linear("simplex", np.tile([100.0, 101, 101], (1000, 1)))
    results = [problem.run(learner, seed=seed) for seed in range(3)]
    (check,) = results[0].certificate.checks
    assert check.verdict == "not applicable" and "mean over runs" in check.reason
    # Staying at the centre would cost 667.
    assert np.mean([result.static_regret for result in results]) < min(check.bound, 150)


def test_two_point_bandit_meets_the_textbook_bound():
    steepest = np.linalg.norm(FEATURES, axis=1).max()
    result = linear("ball").run(co.TwoPointBandit(lipschitz=steepest, horizon=T))
    textbook = D * steepest * np.sqrt(T) + 4 * steepest * T / (T + 1)
    assert 0.9 * textbook < result.certificate.checks[0].bound <= textbook


@pytest.mark.parametrize("learner", [co.OnePointBandit(None, 0.5), co.TwoPointBandit(None, 0.5)])
def test_bandits_stay_inside_a_set_that_shrinks(learner):
    x, c, radius = cp.Variable(D), cp.Parameter(D), cp.Parameter(nonneg=True)
    data = {c: FEATURES, radius: np.geomspace(1, 0.1, T)}
    result = co.Problem(c @ x, [cp.norm(x) <= radius], data=data).run(learner)
    assert result.certificate.verdict == "not applicable"
