"""co.Delayed and DelayedOGD, against hand-written loops."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.certified import check, distance, stream

import cvxonline as co
from cvxonline.engine.live import history
from cvxonline.losses import stream as blocks

x, c = cp.Variable(2), cp.Parameter(2)
CENTRES = np.random.default_rng(0).uniform(-1, 1, size=(16, 2))
DELAYS = np.array([2, 0, 5, 0, 1, 1, np.inf, 0, 3, 3, 0, 1, 0, 4, 0, 2])


def declare(centres=CENTRES, **options):
    return co.Problem(cp.sum_squares(x - c), [cp.abs(x) <= 1], data={c: centres}, **options)


def test_the_worked_case():
    problem = stream(lambda x, c: c @ x, [[1], [-0.5], [2], [-1], [0.5]], size=1)
    result = problem.run(co.DelayedOGD(), feedback=co.Delayed([2, 0, 1, 0, 3]))
    played = [0, 0, 0.8164965809277261, 0.08619983758750471, -0.2809494372797496]
    assert_allclose(result.decisions[:, 0], played, atol=1e-9)
    steps = [1.6329931618554523, 0.7302967433402214, 0.34554737023254406]
    assert_allclose(result.trace["step"][1:4], steps, atol=1e-9)
    found = [(each.measured, each.bound) for each in result.certificate.checks]
    worked = [(3.4063186056280728, 15.661903789690601), (6.406318605628073, 50.647615158762406)]
    assert_allclose(found, worked, atol=1e-9)
    assert {each.verdict for each in result.certificate.checks} == {"holds"}


def test_without_delay_it_is_the_step_by_the_diameter():
    problem = declare()
    plain = problem.run(co.OGD(diameter=problem.domain.diameter))
    for feedback in (None, co.Delayed(0)):
        late = problem.run(co.DelayedOGD(diameter=problem.domain.diameter), feedback=feedback)
        assert_allclose(late.decisions, plain.decisions)


@pytest.mark.parametrize("learner", [co.AutoTuned(), co.Greedy(), co.OGD(lambda k: 1 / k)])
def test_another_learner_runs_on_the_losses_as_they_arrive(learner):
    due = np.arange(16) + DELAYS
    prompt = declare(CENTRES[np.argsort(due, kind="stable")]).run(learner)
    late = declare().run(learner, feedback=co.Delayed(pd.Series(DELAYS)))
    assert_allclose(late.decisions, prompt.decisions[[(due < t).sum() for t in range(16)]])
    assert_allclose(late.loss_values, np.square(late.decisions - CENTRES).sum(axis=1))
    assert late.certificate.verdict == "not applicable"


@pytest.mark.parametrize(
    "learner", [co.DelayedOGD(), co.OMNU(), co.TwoPointBandit(), co.OnePointBandit()]
)
def test_no_loss_reaches_a_decision_before_it_is_due(learner):
    whole = declare().run(learner, feedback=co.Delayed(DELAYS)).decisions
    for position, due in ((2, 8), (6, 16), (8, 12)):
        other = declare(CENTRES + 0.3 * (np.arange(16) == position)[:, None])
        changed = other.run(learner, feedback=co.Delayed(DELAYS)).decisions
        assert_array_equal(changed[:due], whole[:due])
        assert due == 16 or isinstance(learner, co.OMNU) or (changed[due] != whole[due]).any()


@pytest.mark.parametrize("delays", [2, DELAYS])
def test_a_planner_fits_the_latest_rounds_that_have_arrived(delays, tmp_path):
    problem, learner, feedback = declare(), co.RollingFit(2), co.Delayed(delays)
    latest = [np.flatnonzero(np.arange(16) + delays < t)[-2:] for t in range(16)]
    means = [CENTRES[own].mean(axis=0) if len(own) else np.zeros(2) for own in latest]
    assert_allclose(problem.run(learner, feedback=feedback).decisions, means, atol=1e-9)
    live = problem.start(learner, feedback=feedback, history=False)
    for t, centre in enumerate(CENTRES):
        assert_allclose(live.decision, means[t], atol=1e-9)
        live.observe({c: centre})
        if t == 9:
            live.save(tmp_path / "run.npz")
            live = problem.resume(tmp_path / "run.npz", learner, feedback=feedback)


@pytest.mark.parametrize("kind", [co.OnePointBandit, co.TwoPointBandit])
def test_a_bandit_with_no_delay_is_itself(kind):
    plain, late = (declare().run(kind(), feedback=each) for each in (None, co.Delayed(0)))
    assert_allclose(late.decisions, plain.decisions, atol=1e-12)
    assert_allclose(late.loss_values, plain.loss_values, atol=1e-12)


def test_a_late_bandit_steps_along_the_direction_that_it_asked_in():
    slopes = np.random.default_rng(1).normal(size=(12, 1))
    problem = stream(lambda x, c: c @ x, slopes, size=1)
    bandit = problem.run(co.TwoPointBandit(0.01, 0.1), feedback=co.Delayed(3))
    assert_allclose(bandit.decisions[4:, 0], -0.01 * np.cumsum(slopes)[:8])


@pytest.mark.parametrize(
    ("learner", "feedback"),
    [
        (co.DelayedOGD(), [co.Noisy(gradient=0.3), co.Delayed(DELAYS)]),
        (co.OnePointBandit(), [co.Delayed(3), co.Noisy(value=0.1)]),
    ],
)
def test_it_is_the_same_in_every_run(learner, feedback, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "PACKED_ROUNDS", 7)
    problem, path = declare(), tmp_path / "run.npz"
    batch = problem.run(learner, feedback=feedback)
    with ThreadPoolExecutor(1) as executor:
        others = [problem.compare({"it": learner}, feedback=feedback, executor=executor)["it", 0]]
    for keeps in (True, False):
        live = problem.start(learner, feedback=feedback, history=keeps)
        for t, centre in enumerate(CENTRES):
            with pytest.raises(co.DataError, match="overflows"):
                live.observe({c: np.full(2, 1e160)})
            live.observe({c: centre})
            if t % 5 == 2:
                live.save(path)
                live = problem.resume(path, learner, feedback=feedback)
        others.append(live.result())
        assert_array_equal(live.decision, batch.next_decision)
    for other in others[:2]:
        assert_array_equal(other.decisions, batch.decisions)
        assert [e.bound for e in other.certificate.checks] == pytest.approx(
            [e.bound for e in batch.certificate.checks]
        )
    with pytest.raises(co.FileError, match="other feedback"):
        problem.resume(path, learner, feedback=co.Delayed(2))


def test_a_resumed_loss_has_its_minimiser_on_its_own_set(tmp_path):
    limit, late = cp.Parameter(), co.Delayed(2)
    limits = np.linspace(0.1, 1, 6)
    problem = co.Problem(
        cp.sum_squares(x - c), [x <= limit], data={c: np.ones((6, 2)), limit: limits}
    )
    live = problem.start(co.Greedy(), feedback=late)
    for each in limits:
        live.observe({c: np.ones(2), limit: each})
        live.save(tmp_path / "run.npz")
        live = problem.resume(tmp_path / "run.npz", co.Greedy(), feedback=late)
    assert_allclose(live.result().decisions[3:, 0], limits[:3])


def test_it_compiles_with_noise_and_across_blocks(monkeypatch, recwarn):
    monkeypatch.setattr(blocks, "BLOCK_FLOATS", 100)
    rng = np.random.default_rng(2)
    problem = declare(rng.normal(size=(200, 2)))
    assert len(problem._instance.losses.long_blocks) > 2
    for delays in (3, rng.integers(0, 6, 200)):
        feedback = [co.Delayed(delays), co.Noisy(gradient=0.2)]
        plain, compiled = (
            problem.run(co.DelayedOGD(), feedback=feedback, compile=each) for each in (False, True)
        )
        assert_allclose(compiled.decisions, plain.decisions, atol=1e-12)
        bounds = [[each.bound for each in own.certificate.checks] for own in (plain, compiled)]
        assert_allclose(*bounds)
    assert not recwarn.list


@pytest.mark.parametrize("settings", [{}, {"step": 0.02}])
def test_a_frozen_twin_is_violated_under_delay(settings):
    @dataclass(frozen=True)
    class Frozen(co.DelayedOGD):
        def update_late(self, state, *told):
            return super().update_late(state, *told)._replace(x=state.x)

    problem = stream(distance, [[0.8, 0]] * 400)
    for kind, verdict in ((co.DelayedOGD, "holds"), (Frozen, "violated")):
        result = problem.run(kind(**settings), x0=[-1, 0], feedback=co.Delayed(3))
        assert check(result, "Delayed descent").verdict == verdict


def test_linear_losses_come_near_the_bounds_and_never_pass_them():
    rng, nearest = np.random.default_rng(3), np.zeros(2)
    for rounds in rng.integers(1, 20, 25):
        slopes = rng.choice([-1, 1, 0.01, -30, 30], rounds).repeat(rng.integers(1, 4))[:rounds]
        problem = stream(lambda x, c: c @ x, slopes[:, None], size=1)
        late = co.Delayed(rng.choice([0, 0, 1, 3, 8, np.inf], rounds))
        for k, learner in enumerate([co.DelayedOGD(), co.DelayedOGD(rng.choice([0.01, 3]))]):
            checks = problem.run(learner, x0=[1], feedback=late).certificate.checks
            assert {each.verdict for each in checks} == {"holds"}
            nearest[k] = max(nearest[k], *(each.ratio or 0 for each in checks))
    assert (nearest > 0.5).all()


def test_a_switching_cost_is_paid_but_not_covered():
    result = declare(switching_cost=cp.norm1).run(co.DelayedOGD(), feedback=co.Delayed(2))
    assert result.total_switching_cost == pytest.approx(
        np.abs(np.diff(result.decisions, axis=0)).sum()
    )
    assert result.certificate.verdict == "not applicable"


def test_what_cannot_be_delayed_is_refused():
    for bad in (-1, 1.5, np.nan, "3", [], [[1]], lambda t: 1):
        with pytest.raises(co.Error, match="whole number of rounds"):
            co.Delayed(bad)

    class Asking(co.OGD):
        feedback = "bandit"

    for learner, feedback, cause in (
        (co.OGD(), co.Delayed([1, 2]), "fewer delays than"),
        (co.OGD(), [co.Delayed(1), co.Delayed(2)], "differ in name"),
        (co.Clairvoyant(), co.Delayed(1), "before its decision"),
        (co.Resolve(), [co.Delayed(1), co.Noisy(value=1)], "exact data"),
        (Asking(), co.Delayed(1), "explore and learn"),
    ):
        with pytest.raises(co.Error, match=cause):
            declare().run(learner, feedback=feedback)


def test_labelled_delays_are_lined_up_with_the_rounds():
    dates = pd.date_range("2024-01-01", periods=16)
    problem, delays = declare(pd.DataFrame(CENTRES, dates)), pd.Series(DELAYS, dates)
    plain, turned = (problem.run(co.OGD(), feedback=co.Delayed(d)) for d in (DELAYS, delays[::-1]))
    assert_array_equal(turned.decisions, plain.decisions)
    with pytest.raises(co.DataError, match="delays are for other rounds"):
        problem.run(co.OGD(), feedback=co.Delayed(delays.shift(1, freq="D")))
