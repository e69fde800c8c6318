"""Adversaries that see the decision, and the ready-made ones' lower bounds."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import cvxonline as co

w, bias = cp.Variable(2), cp.Variable(name="bias")
a, y = cp.Parameter(2), cp.Parameter(value=1.0)
FEATURES = pd.DataFrame(
    np.random.default_rng(0).normal(size=(10, 2)), pd.date_range("2030", periods=10), ["p", "q"]
)
LOSS, LIMITS = cp.logistic(-y * (a @ w + bias)), [cp.norm(w) <= 1, cp.abs(bias) <= 1]


def flipping(t, decision, rng):
    score = FEATURES.to_numpy()[t - 1] @ decision[w] + decision[bias] + 0.01 * rng.normal()
    return {y: -1.0 if score > 0 else 1.0}


def test_it_picks_what_the_data_leaves_open_after_seeing_the_decision():
    problem = co.Problem(LOSS, LIMITS, data={a: FEATURES}, known=[a])
    result = problem.run(co.OGD(), adversary=flipping)
    assert result.index.equals(FEATURES.index) and result.certificate.verdict == "holds"
    assert (result.evaluate(y * (a @ w + bias)) < 0.05).all()
    fixed = co.Problem(LOSS, LIMITS, data={a: FEATURES, y: result.evaluate(y)}).run(co.OGD())
    assert_allclose(fixed[w], result[w])
    assert result.static_regret == pytest.approx(fixed.static_regret)


def test_an_executor_gives_the_serial_runs():
    problem, feedback = co.Problem(LOSS, LIMITS, data={a: FEATURES}), co.Delayed(1)
    options = {"adversary": flipping, "rounds": 6, "feedback": feedback}
    with ThreadPoolExecutor(1) as pool:
        shared = problem.compare({"it": co.DelayedOGD()}, seeds=[3], executor=pool, **options)
    serial = co.compare(lambda seed: problem, {"it": co.DelayedOGD()}, seeds=[3], **options)
    alone = problem.run(co.DelayedOGD(), seed=3, **options)
    for result in (shared["it", 3], serial["it", 3]):
        assert_array_equal(result[w], alone[w])
        assert_array_equal(result.evaluate(y), alone.evaluate(y))
        assert result.static_regret == pytest.approx(alone.static_regret)
        assert result.certificate.verdict == alone.certificate.verdict


def test_an_adversary_that_is_an_object_outlives_a_pool_of_threads():
    class Flipping:
        def __call__(self, t, decision, rng):
            assert decision["bias"] is decision[bias]
            return {y: -1.0 if decision[bias] > 0 else 1.0}

    problem, adversary = co.Problem(LOSS, LIMITS, data={a: FEATURES}), Flipping()
    with ThreadPoolExecutor(2) as pool:
        shared = problem.compare([co.OGD()], seeds=3, adversary=adversary, executor=pool)
    assert_array_equal(shared["OGD()", 2][w], problem.run(co.OGD(), adversary=adversary)[w])


def test_its_values_are_lined_up_with_the_data_and_may_be_expressions():
    v, b = cp.Variable(2), cp.Parameter(2)
    problem = co.Problem(a @ v + b @ v, [cp.abs(v) <= 1], data={a: FEATURES, b: FEATURES})
    swapped = pd.Series({"q": 2.0, "p": 1.0})
    result = problem.run(co.OGD(), adversary=lambda *_: {b: swapped}, rounds=2)
    assert_array_equal(result.evaluate(b), [[1, 2]] * 2)
    rows = sp.csr_array(FEATURES.to_numpy())
    sparse = co.Problem(a @ v + y * cp.sum(v), [cp.abs(v) <= 1], data={a: rows})
    assert_allclose(sparse.run(co.OGD(), adversary=lambda *_: {y: 0.0}).evaluate(a), FEATURES)
    far = problem.run(co.OGD(), adversary=lambda t, z, rng: cp.norm1(v - z - 1), rounds=2)
    assert_allclose(far.loss_values, 2)
    own = problem.run(co.OGD(), adversary=lambda t, z, rng: a @ (v - z + 1))
    assert_allclose(own.loss_values, FEATURES.sum(axis=1))


def test_a_learner_cannot_foresee_its_random_numbers_or_claim_an_expectation():
    game, drawn = co.scenarios.linear_game(), []

    class Drawing(co.OGD):
        def update(self, state, loss, context):
            drawn.append(context.rng.random())
            return state

    def random(t, decision, rng):
        drawn.append(rng.random())
        return {"slope": [1.0, 0.0]}

    game.problem.run(Drawing(), adversary=random, rounds=5)
    assert len(set(drawn)) == 10
    for verdict in ("not applicable", "supported"):
        comparison = game.problem.compare(
            {"it": co.TwoPointBandit()}, seeds=3, adversary=random, rounds=9
        )
        assert comparison.expectations()["it"][0].verdict == verdict
        random.is_oblivious = True


@pytest.mark.parametrize("learner", [co.OGD(), co.AutoTuned(), co.Greedy(), co.TwoPointBandit()])
def test_no_learner_beats_a_lower_bound(learner):
    games = co.scenarios.linear_game(3, radius=2, lipschitz=0.5), co.scenarios.tracking_game()
    if not isinstance(learner, co.TwoPointBandit):
        games += (co.scenarios.quadratic_game(strong_convexity=2),)
    for k, (problem, adversary, lower_bound) in enumerate(games):
        result = problem.run(learner, adversary=adversary, rounds=25)
        regret = result.dynamic_regret if k == 1 else result.static_regret
        assert regret >= lower_bound(25) * (1 - 1e-12)
        assert result.certificate.verdict != "violated"


def test_the_lower_bounds_are_attained():
    problem, adversary, lower_bound = co.scenarios.quadratic_game(strong_convexity=2, lipschitz=3)
    best = problem.run(co.OGD(strong_convexity=2), adversary=adversary, rounds=4)
    assert best.static_regret == pytest.approx(lower_bound(4)) == 9 / 4 * 25 / 12
    # Whoever stays at the centre pays nothing, so the regret is the comparator's gain.
    for delay, expected in ((0, 10**0.5), (3, 6.0)):
        problem, adversary, lower_bound = co.scenarios.linear_game(delay=delay)
        idle = problem.run(co.OGD(), adversary=adversary, rounds=10, feedback=co.Delayed(99))
        assert idle.static_regret == pytest.approx(expected) == lower_bound(10)


def test_what_cannot_be_played_is_refused():
    game, limit = co.scenarios.tracking_game(), cp.Parameter()
    capped = cp.square(bias - y), [bias <= limit]
    data = co.Problem(*capped, data={limit: [1, 2]})
    for problem, options, cause in (
        (game.problem, {"rounds": 3}, "goes with adversary"),
        (game.problem, {"adversary": game.adversary}, "needs rounds="),
        (game.problem, {"adversary": game, "rounds": 3}, "must be a function"),
        (game.problem, {"adversary": lambda *_: None, "rounds": 3}, "round 1 it gave NoneType"),
        (data, {"adversary": lambda *_: {y: 0.0}, "rounds": 3}, "data for all 3 rounds"),
        (game.problem, {"adversary": lambda *_: {}, "rounds": 3}, "no value for the param"),
        (data, {"adversary": lambda *_: {limit: 0.0}}, "cannot pick it"),
        (co.Problem(*capped), {"adversary": lambda *_: {}, "rounds": 3}, "so it needs data"),
    ):
        with pytest.raises(co.Error, match=cause):
            problem.run(co.OGD(), **options)
    with pytest.raises(co.Error, match="picks the loss after"):
        game.problem.run(co.Clairvoyant(), adversary=game.adversary, rounds=3)


def test_ctrl_c_keeps_the_rounds_played():
    def impatient(t, decision, rng):
        if t == 4:
            raise KeyboardInterrupt
        return {"centre": 1.0}

    problem = co.scenarios.tracking_game().problem
    with pytest.raises(KeyboardInterrupt):
        problem.run(co.OGD(), adversary=impatient, rounds=9)
    assert problem.interrupted.rounds == 3


def test_compiled_rounds_are_those_in_python(monkeypatch, recwarn):
    pytest.importorskip("numba")
    monkeypatch.setattr("cvxonline.engine.live.history.PACKED_ROUNDS", 7)
    v, b, asked = cp.Variable(2), cp.Parameter(2, value=[0, 0]), []
    loss, data = cp.sum_squares(cp.multiply(a, v) - y), {a: pd.concat([FEATURES] * 3).to_numpy()}
    problem = co.Problem(loss, [cp.norm(v) <= 1], long_term=[b @ v <= 0.1], data=data, known=[a])

    def reactive(t, decision, rng):
        asked.append(decision)
        return {y: decision.sum() + rng.normal(), b: [1, t % 2]}

    class State(NamedTuple):
        x: np.ndarray

    class Smooth(co.Learner):
        def init(self, x, context):
            return State(x)

        def update(self, state, loss, context):
            slope = loss.gradient(state.x) + loss.constraints(state.x)[1][0]
            return State(context.domain.project(state.x - slope / loss.smoothness))

    options = {"adversary": reactive, "feedback": co.Delayed(2)}
    plain, compiled = (problem.run(Smooth(), compile=each, **options) for each in (False, True))
    assert not recwarn and compiled.oracle_calls == plain.oracle_calls
    assert_array_equal(asked[30:], compiled.decisions)
    assert_allclose(compiled.decisions, plain.decisions, atol=1e-12)
    assert compiled.violation == pytest.approx(plain.violation)


@pytest.mark.parametrize(("first", "reason"), [(1, "gives expressions"), (9, "changed its form")])
def test_an_adversary_that_turns_to_expressions_goes_on_uncompiled(first, reason):
    pytest.importorskip("numba")
    problem, asked = co.Problem(cp.square(bias - y)), []

    def turning(t, decision, rng):
        asked.append(t)
        return cp.abs(bias - rng.normal()) if t >= first else {y: rng.normal()}

    options = {"adversary": turning, "rounds": 12, "feedback": co.Delayed(2)}
    with pytest.warns(RuntimeWarning, match=reason):
        result = problem.run(co.OGD(0.1), compile=True, **options)
    assert asked == list(range(1, 13))
    assert_allclose(result[bias], problem.run(co.OGD(0.1), **options)[bias], atol=1e-12)


def test_an_error_in_a_compiled_run_is_raised_as_it_is_and_no_round_is_picked_twice(recwarn):
    pytest.importorskip("numba")
    problem, asked = co.Problem(cp.square(bias - y)), []

    def failing(t, decision, rng):
        asked.append(t)
        return {y: 1 / (7 - t)}

    with pytest.raises(ZeroDivisionError):
        problem.run(co.OGD(0.1), adversary=failing, rounds=12, feedback=co.Delayed(2), compile=True)
    assert asked == list(range(1, 8)) and not recwarn
