"""What a look-ahead shows, and to whom: in a run, live, after a resume and in a comparison."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import product

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cvxonline as co

LEARNERS = [co.MPC(), co.AFHC(), co.RHGD(), co.BalancedDescent()]
AHEAD = co.Lookahead(3)
each_learner = pytest.mark.parametrize("learner", LEARNERS, ids=lambda each: type(each).__name__)


def tracking(targets, caps=None):
    """With `caps`, it has a ramp and a known limit too."""
    x, a = cp.Variable(2), cp.Parameter(2, name="a")
    limits, data = [cp.abs(x) <= 1], {a: targets}
    if caps is not None:
        data[cap := cp.Parameter(name="cap")] = caps
        limits += [x[0] <= cap, cp.abs(x - co.previous(x, initial=0)) <= 0.7]
    return co.Problem(cp.sum_squares(x - a), limits, data=data, switching_cost=cp.sum_squares)


@each_learner
def test_no_decision_depends_on_a_round_past_its_window(learner, rng):
    targets, caps = rng.normal(size=(9, 2)), rng.uniform(0.4, 1, 9)
    one = tracking(targets, caps).run(learner, feedback=AHEAD).decisions
    targets[6:], caps[6:] = -1e3 * targets[6:], 0.35
    other = tracking(targets, caps).run(learner, feedback=AHEAD).decisions
    assert_array_equal(one[:4], other[:4])
    reach = 6 if isinstance(learner, co.BalancedDescent) else 4
    assert (one[reach] != other[reach]).any()


@pytest.mark.parametrize(
    "peek",
    [
        lambda w: w[3],
        lambda w: w[-1],
        lambda w: w.plan(4),
        lambda w: w.domain(3),
        lambda w: w.link(4, 0, 0),
    ],
)
def test_a_learner_cannot_reach_past_its_window(peek):
    @dataclass(frozen=True)
    class Peeking(co.MPC):
        def update(self, state, window, context):
            assert len(list(window)) == 3
            return peek(window)

    with pytest.raises(co.Error, match="has rounds 0 to 2"):
        tracking(np.ones((9, 2))).run(Peeking(), feedback=AHEAD)


@each_learner
def test_on_forecasts_the_truth_reaches_no_decision(learner, rng):
    guesses, (one, other) = rng.normal(size=(7, 2)), rng.normal(size=(2, 7, 2))
    feedback = co.Lookahead(3, {"a": guesses})
    result = tracking(one).run(learner, feedback=feedback)
    assert_array_equal(result.decisions, tracking(other).run(learner, feedback=feedback).decisions)
    assert_allclose(result.decisions, tracking(guesses).run(learner, feedback=AHEAD).decisions)
    assert_allclose(result.loss_values, ((result.decisions - one) ** 2).sum(axis=1))
    assert (result.feedback, result.certificate.verdict) == ("forecasts", "not applicable")


def test_on_forecasts_the_switching_cost_is_a_forecast_too():
    @dataclass(frozen=True)
    class Reading(co.RHGD):
        def update(self, state, window, context):
            return state._replace(x=np.array([context.switching.value(np.ones(1))]))

    x, fee, guesses = cp.Variable(), cp.Parameter(nonneg=True), np.arange(1.0, 6.0)
    data = {fee: np.full(5, 9.0)}
    problem = co.Problem(cp.square(x - fee), data=data, switching_cost=lambda m: fee * cp.abs(m))
    result = problem.run(Reading(), feedback=co.Lookahead(2, {fee: guesses}))
    assert_array_equal(result.decisions, guesses)


def test_forecasts_are_lined_up_by_their_labels(rng):
    days = pd.date_range("2026-01-01", periods=5)
    truth, guesses = (pd.DataFrame(e, days, ["n", "s"]) for e in rng.normal(size=(2, 5, 2)))
    plain, turned = (
        tracking(truth).run(co.MPC(), feedback=co.Lookahead(2, {"a": each})).decisions
        for each in (guesses.to_numpy(), guesses.iloc[::-1, ::-1])
    )
    assert_array_equal(plain, turned)


@pytest.mark.parametrize(("learner", "is_exact"), [*product(LEARNERS, [True]), (co.AFHC(), False)])
def test_live_equals_batch_and_resumes_exactly(learner, is_exact, rng, tmp_path):
    targets, caps = rng.normal(size=(5, 2)), None if is_exact else rng.uniform(0.4, 1, 5)
    problem, shown = tracking(targets, caps), np.full((5, 3, 2), np.nan)
    live = problem.start(learner, feedback=AHEAD)
    for t in range(5):
        own = shown[t, : 5 - t] = targets[t : t + 3] + (not is_exact) * rng.normal()
        live.foresee({"a": own} | ({} if is_exact else {"cap": caps[t : t + 3]}), last=t >= 2)
        if t == 2:
            live.save(tmp_path / "run")
            decision, live = (
                live.decision,
                problem.resume(tmp_path / "run", learner, feedback=AHEAD),
            )
            assert_array_equal(live.decision, decision)
        live.observe({"a": targets[t]})
    batch = problem.run(learner, feedback=AHEAD if is_exact else co.Lookahead(3, {"a": shown}))
    result = live.result()
    assert_allclose(result.decisions, batch.decisions, atol=1e-10)
    assert (result.feedback, result.oracle_calls) == (batch.feedback, batch.oracle_calls)
    assert result.certificate.verdict == ("holds" if is_exact else "not applicable")


@pytest.mark.parametrize("has_state", [False, True])
def test_conic_plans_are_the_same_live_and_after_a_resume(has_state, rng, tmp_path):
    x, a, targets = cp.Variable(5), cp.Parameter(5, name="a"), rng.normal(size=(5, 5))
    limits = [x[0] == 0.5 * co.previous(x, initial=0)[0] + x[1]] if has_state else [cp.norm(x) <= 1]
    problem = co.Problem(cp.norm(x - a), limits, data={a: targets}, switching_cost=cp.norm1)
    live = problem.start(co.MPC(), feedback=AHEAD)
    for t in range(5):
        if t == 2:
            live.save(tmp_path / "run")
            live = problem.resume(tmp_path / "run", co.MPC(), feedback=AHEAD)
        live.foresee({a: 1e6 * targets[t : t + 3]})
        live.foresee({a: targets[t : t + 3]})
        live.observe({a: targets[t]})
    assert_array_equal(live.result().decisions, problem.run(co.MPC(), feedback=AHEAD).decisions)


def test_a_live_run_needs_each_window_and_is_not_certified_for_part_of_one():
    live = tracking(np.ones((1, 2))).start(co.MPC(), feedback=AHEAD)
    with pytest.raises(co.DataError, match="The window is 3"):
        live.foresee({"a": np.ones((4, 2))})
    live.foresee([{"a": [1, 0]}] * 3)
    live.observe({"a": [1, 0]})
    with pytest.raises(co.DataError, match="Round 2 has no window yet"):
        live.observe({"a": [1, 0]})
    assert "none past the last" in live.result().certificate.checks[0].reason


def test_a_learner_that_stays_put_is_moved_into_each_set():
    @dataclass(frozen=True)
    class Still(co.MPC):
        forgets = False

        def update(self, state, window, context):
            return state

    problem = tracking(np.ones((3, 2)), np.array([0.0, -0.3, -0.6]))
    assert_allclose(problem.run(Still(), x0=np.zeros(2)).decisions[:, 0], [0, -0.3, -0.6])


@pytest.mark.parametrize("has_forecasts", [False, True])
def test_compiled_windows_are_those_in_python(has_forecasts, rng, monkeypatch, recwarn):
    pytest.importorskip("numba")
    monkeypatch.setattr("cvxonline.model.ahead._FLOATS", 200)
    x, a = cp.Variable(2), cp.Parameter(2, name="a")
    data = {a: rng.normal(size=(40, 2))}
    problem = co.Problem(
        cp.sum_squares(x - a),
        data=data,
        switching_cost=cp.sum_squares,
    )
    feedback = co.Lookahead(3, {a: rng.normal(size=(40, 3, 2))}) if has_forecasts else AHEAD
    plain, compiled = (problem.run(co.RHGD(), feedback=feedback, compile=e) for e in (False, True))
    assert not recwarn and compiled.oracle_calls == plain.oracle_calls
    assert_allclose(compiled.decisions, plain.decisions, atol=1e-12)
    assert_array_equal(compiled.trace["seen"], plain.trace["seen"])
    with pytest.warns(RuntimeWarning, match="each round is a solve"):
        problem.run(co.MPC(), feedback=feedback, compile=True)


def test_a_comparison_on_an_executor_leaves_other_learners_as_they_are(rng):
    problem, learners = tracking(rng.normal(size=(6, 2))), [co.AFHC(), co.OGD(), co.Resolve()]
    feedback = co.Lookahead(3, {"a": rng.normal(size=(6, 3, 2))})
    with ProcessPoolExecutor(1) as pool:
        found = problem.compare(learners, feedback=feedback, executor=pool).results.values()
    for result, learner, own in zip(found, learners, [feedback, None, None], strict=True):
        alone = problem.run(learner, feedback=own)
        assert_array_equal(result.decisions, alone.decisions)
        assert result.feedback == alone.feedback


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feedback": [AHEAD, co.Noisy(gradient=1.0)]}, "Give co.Lookahead forecasts instead"),
        ({"feedback": co.Delayed(1)}, "cannot hold back"),
        ({"adversary": lambda *_: {"a": [0, 0]}}, "picks the loss after it"),
        ({"feedback": co.Lookahead(3, {"a": np.ones((4, 2, 2))})}, r"\(4, 2\) or \(4, 3, 2\)"),
        ({"feedback": co.Lookahead(3, {"a": np.full((4, 2), np.nan)})}, "forecasts .* missing"),
    ],
)
def test_what_makes_no_sense_is_refused(options, message):
    with pytest.raises(co.Error, match=message):
        tracking(np.ones((4, 2))).run(co.MPC(), **options)
