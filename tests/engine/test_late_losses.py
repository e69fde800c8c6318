"""Live losses that really arrive late, and black boxes."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cvxonline as co
from cvxonline.engine.live import history

x, c, limit = cp.Variable(2), cp.Parameter(2), cp.Parameter()
CENTRES = np.random.default_rng(0).uniform(-1, 1, size=(14, 2))
DELAYS = np.array([2, 0, 5, 0, 1, 1, 3, 0, 3, 3, 0, 1, 0, 0])
DUE, DAYS = np.arange(1, 15) + DELAYS, pd.date_range("2030-01-01", periods=14)
BOX = co.Problem(cp.Minimize(0), [cp.abs(x) <= 1], decision=[x])


def declare(**options):
    return co.Problem(cp.sum_squares(x - c), [cp.abs(x) <= 1], data={c: CENTRES}, **options)


def height(point, t):
    return np.square(point - CENTRES[t - 1]).sum()


@pytest.fixture(autouse=True)
def short_packs(monkeypatch):
    monkeypatch.setattr(history, "PACKED_ROUNDS", 4)


@pytest.mark.parametrize("keeps", [True, False])
def test_losses_out_of_order_give_the_batch_run_through_any_resume(keeps, tmp_path):
    problem, learner, path = declare(), co.DelayedOGD(), tmp_path / "run.npz"
    noise = co.Noisy(gradient=0.1)
    batch = problem.run(learner, feedback=[co.Delayed(DELAYS), noise])
    feedback = [co.Delayed(), noise]
    live = problem.start(learner, feedback=feedback, history=keeps)
    for t in range(1, 15):
        assert_array_equal(live.decision, batch.decisions[t - 1])
        assert live.advance(label=DAYS[t - 1]) == t
        for s in np.flatnonzero(t == DUE) + 1:
            with pytest.raises(co.DataError, match=f"round {s} .*overflows"):
                live.observe({c: np.full(2, 1e160)}, round=s)
            live.observe({c: CENTRES[s - 1]}, round=s)
        if t % 2:
            live.save(path)
            live = problem.resume(path, learner, feedback=feedback)
        assert live.outstanding == [s for s in range(1, t + 1) if DUE[s - 1] > t]
        result = live.result()
        assert result.rounds == max(np.flatnonzero(t >= DUE) + 1, default=0)
        assert result.missing == live.outstanding
        assert result.total_loss == pytest.approx(batch.loss_values[t >= DUE].sum())
    if keeps:
        assert result.index.equals(DAYS)
        bounds = ([each.bound for each in own.certificate.checks] for own in (result, batch))
        assert_allclose(*bounds)


def test_the_result_so_far_is_that_of_the_run_cut_short():
    live = declare().start(co.DelayedOGD(), feedback=co.Delayed())
    for t in range(1, 11):
        live.advance()
        for s in np.flatnonzero(t == DUE) + 1:
            live.observe(cp.sum_squares(x - CENTRES[s - 1]), round=s)
    short = co.Problem(cp.sum_squares(x - c), [cp.abs(x) <= 1], data={c: CENTRES[:8]})
    batch, result = short.run(co.DelayedOGD(), feedback=co.Delayed(DELAYS)), live.result()
    assert_allclose(result.decisions, batch.decisions, atol=1e-14)
    assert result.certificate.checks[0].bound == pytest.approx(batch.certificate.checks[0].bound)
    assert_array_equal(result.next_decision, live.decision)


def with_lost_rounds(problem, learner, data, lost=(1, 6), **options):
    live = problem.start(learner, feedback=co.Delayed(), **options)
    for t in range(1, 15):
        if live.advance() not in lost:
            live.observe({key: values[t - 1] for key, values in data.items()}, round=t)
    return live.result()


def test_lost_losses_are_named_and_the_others_have_their_regret(tmp_path):
    result, came = with_lost_rounds(declare(), co.DelayedOGD(), {c: CENTRES}), np.ones(14, bool)
    came[[0, 5]] = False
    batch = declare().run(co.DelayedOGD(), feedback=co.Delayed(np.where(came, 0, np.inf)))
    result.save(tmp_path / "result.npz")
    assert_array_equal(result.evaluate(c), np.where(came[:, None], CENTRES, np.nan))
    paid = batch.loss_values[came].sum()
    for own in (result, co.load(tmp_path / "result.npz")):
        assert own.missing == [1, 6]
        assert "2 of the losses, left out: t = 1, 6" in str(own)
        assert_array_equal(own.decisions, batch.decisions)
        assert own.dynamic_regret == pytest.approx(paid)
        assert own.static_regret == pytest.approx(paid - 12 * CENTRES[came].var(axis=0).sum())
        assert {check.verdict for check in own.certificate.checks} == {"holds"}


@pytest.mark.parametrize("keeps", [True, False])
@pytest.mark.parametrize("looks_back", [True, False])
def test_a_lost_round_adds_no_loss_and_no_violation(looks_back, keeps):
    loss = cp.sum_squares(x - c) + (cp.norm1(x - co.previous(x, initial=0)) if looks_back else 0)
    data = {c: CENTRES, limit: np.linspace(-0.9, -0.5, 14)}
    problem = co.Problem(loss, [cp.abs(x) <= 1], data=data, long_term=[x[0] <= limit])
    came = ~np.isin(np.arange(1, 15), (1, 6))
    batch = problem.run(co.OGD(), feedback=co.Delayed(np.where(came, 0, np.inf)))
    result = with_lost_rounds(problem, co.OGD(), data, history=keeps)
    assert result.total_loss == pytest.approx(batch.loss_values[came].sum())
    excess = batch.decisions[:, 0] - data[limit]
    assert result.violation == pytest.approx(excess[came].clip(0).sum())
    if looks_back and keeps:
        with pytest.raises(co.Error, match="the loss of every round"):
            _ = result.dynamic_regret


def test_a_late_loss_comes_with_the_latest_switching_cost():
    fee, fees = cp.Parameter(nonneg=True), np.linspace(0.0, 3.0, 14)
    loss, cost, data = cp.sum_squares(x - c), lambda move: fee * cp.norm1(move), {c: CENTRES}
    problem = co.Problem(loss, [cp.abs(x) <= 1], data=data | {fee: fees}, switching_cost=cost)
    live = problem.start(co.ProximalOGD(0.3), feedback=co.Delayed())
    for t in range(1, 15):
        live.announce({fee: fees[t - 1]})
        live.advance()
        for s in np.flatnonzero(t == DUE) + 1:
            live.observe({c: CENTRES[s - 1]}, round=s)
    batch = problem.run(co.ProximalOGD(0.3), feedback=co.Delayed(DELAYS))
    assert_allclose(live.result().decisions, batch.decisions)


@pytest.mark.parametrize("feedback", [co.Delayed(2), co.Noisy(gradient=1.0, value=1.0)])
def test_a_switching_cost_does_not_give_the_loss_away(feedback):
    price = cp.Parameter(2, nonneg=True, name="price")
    given = {"data": {price: np.abs(CENTRES)}, "switching_cost": lambda move: price @ cp.abs(move)}
    problem = co.Problem(price @ x, [cp.abs(x) <= 1], **given)
    assert problem.run(co.OGD(), feedback=feedback).total_switching_cost > 0
    with pytest.raises(co.Error, match="would give away the parameter price"):
        problem.run(co.ProximalOGD(), feedback=feedback)
    with pytest.raises(co.Error, match="would give away the parameter price"):
        problem.run(co.Resolve(), feedback=co.Delayed(2))
    seen = co.Problem(price @ x, [cp.abs(x) <= 1], known=[price], **given)
    assert seen.run(co.ProximalOGD(), feedback=feedback).rounds == 14


def test_a_late_loss_belongs_to_its_own_rounds_set_and_past(tmp_path):
    loss = cp.sum_squares(x - c) + cp.sum_squares(x - co.previous(x, initial=0))
    limits = np.linspace(0.5, -0.5, 14)
    problem = co.Problem(loss, [x <= limit], data={c: CENTRES, limit: limits})
    live = problem.start(co.Greedy(), feedback=co.Delayed())
    for t in range(1, 15):
        live.announce({limit: limits[t - 1]})
        live.advance()
        if t == 6:
            live.save(tmp_path / "run.npz")
            live = problem.resume(tmp_path / "run.npz", co.Greedy(), feedback=co.Delayed())
            with pytest.raises(co.DataError, match="played with another value"):
                live.observe({c: CENTRES[0], limit: 9.0}, round=6)
        for s in np.flatnonzero(t == DUE) + 1:
            live.observe({c: CENTRES[s - 1]}, round=s)
    batch = problem.run(co.Greedy(), feedback=co.Delayed(DELAYS))
    assert_allclose(live.result().loss_values, batch.loss_values)


def test_a_call_that_makes_no_sense_changes_nothing():
    problem = declare()
    live = problem.start(co.DelayedOGD(), feedback=co.Delayed())
    with pytest.raises(co.DataError):
        live.observe({c: [1.0, np.nan]})
    assert (live.rounds, live.outstanding) == (0, [])
    live.observe({c: CENTRES[0]})
    live.advance()
    for t in (1, 3, "2", 2.5):
        with pytest.raises(co.DataError, match="not awaited"):
            live.observe({c: CENTRES[0]}, round=t)
    shown = live.decision
    with pytest.raises(co.Error, match="has been given out"):
        live.observe({c: CENTRES[1]}, round=2)
    assert_array_equal(shown, problem.run(co.DelayedOGD()).decisions[1])
    with pytest.raises(co.Error, match=r"feedback=co\.Delayed\(\)"):
        problem.start(co.OGD()).advance()
    with pytest.raises(co.Error, match="Only a live run"):
        problem.run(co.OGD(), feedback=co.Delayed())


@pytest.mark.parametrize("kind", [co.OnePointBandit, co.TwoPointBandit])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_black_box_gives_the_run_on_the_whole_losses(kind, is_late, tmp_path):
    feedback, path = co.Delayed() if is_late else None, tmp_path / "run.npz"
    batch = declare().run(kind(), feedback=co.Delayed(DELAYS) if is_late else None)
    live, values = BOX.start(kind(), feedback=feedback), {}
    for t in range(1, 15):
        assert_array_equal(live.queries, live.queries)
        values[t] = [height(point, t) for point in live.queries]
        if is_late:
            live.advance()
        for s in np.flatnonzero(t == DUE) + 1 if is_late else [None]:
            live.observe(values=values[s or t], round=s)
        if t % 5 == 0:
            live.save(path)
            live = BOX.resume(path, kind(), feedback=feedback)
    live.result().save(tmp_path / "result.npz")
    for result in (live.result(), co.load(tmp_path / "result.npz")):
        assert_allclose(result.decisions, batch.decisions, atol=1e-10)
        assert_allclose(result.loss_values, batch.loss_values, atol=1e-10)
        assert "total loss" in str(result)
        with pytest.raises(co.Error, match="black box"):
            _ = result.static_regret


def test_a_black_box_takes_only_its_queries_values():
    live = BOX.start(co.TwoPointBandit())
    asked = live.queries
    for values, cause in (([1.0], "which is 2, not 1"), ([1.0, np.nan], "finite")):
        with pytest.raises(co.DataError, match=cause):
            live.observe(values=values)
    assert_array_equal(live.queries, asked)
    with pytest.raises(co.Error, match="needs the whole loss"):
        BOX.start(co.OGD()).observe(values=[1.0])
    with pytest.raises(co.Error, match="holds whole losses back"):
        BOX.start(co.TwoPointBandit(), feedback=co.Delayed(2)).observe(values=[1.0, 2.0])

    class Searching(co.TwoPointBandit):
        def update(self, state, loss, context):
            loss.value(state.x + loss.value(state.x) / 10)
            return state

    with pytest.raises(co.Error, match="chose a query from a value"):
        BOX.start(Searching()).observe(values=[1.0, 2.0])
