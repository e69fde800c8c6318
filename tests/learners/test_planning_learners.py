"""Resolve and RollingFit against loops in plain CVXPY, in batch, live and resumed."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cvxonline as co
from cvxonline.engine.live import history
from cvxonline.minimise.search import Search

ROUNDS, START = 7, np.array([0.5, 0.5])
KINDS = ["known in the loss", "moving set", "switching cost", "previous"]
LEARNERS = [co.Resolve(), co.RollingFit(3)]


def numbers(seed=0):
    rng = np.random.default_rng(seed)
    return {"seen": rng.uniform(0.8, 1.2, ROUNDS), "late": rng.normal(size=(ROUNDS, 2))}


def model(kind, x, seen, late, last):
    """The loss, the constraints and the cost of the move."""
    loss = cp.sum_squares(seen * x - late) if kind != "moving set" else cp.sum_squares(x - late)
    limits = [cp.abs(x) <= 2] + [cp.sum(x) == seen] * (kind == "moving set")
    if kind == "previous":
        return loss + 0.3 * cp.sum_squares(x - last), [*limits, cp.abs(x - last) <= 0.4], None
    fee = (lambda move: cp.abs(late[0]) * cp.norm1(move)) if kind == "switching cost" else None
    return loss, limits, fee


def declared(kind, data):
    x, seen, late = cp.Variable(2), cp.Parameter(name="seen"), cp.Parameter(2, name="late")
    loss, limits, fee = model(kind, x, seen, late, co.previous(x, initial=START))
    return co.Problem(loss, limits, data=data, known=["seen"], switching_cost=fee)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_each_decision_is_that_of_cvxpy(learner, kind):
    data, x = numbers(), cp.Variable(2)
    result = declared(kind, data).run(learner)
    played, seen, late = result.decisions, data["seen"], data["late"]
    for t in range(1, ROUNDS):
        _, limits, fee = model(kind, x, seen[t], late[t - 1], played[t - 1])
        pairs = [(k, k) for k in range(max(t - 3, 0), t)] if learner.memory > 1 else [(t, t - 1)]
        losses = [model(kind, x, seen[j], late[k], played[t - 1])[0] for j, k in pairs]
        total = sum(losses) / len(losses) + (fee(x - played[t - 1]) if fee else 0)
        cp.Problem(cp.Minimize(total), limits).solve(solver="SCS", eps_abs=1e-11, eps_rel=1e-11)
        assert_allclose(played[t], x.value, atol=1e-6)
    is_covered = kind in KINDS[:2]
    assert result.certificate.verdict in (("holds", "vacuous") if is_covered else "not applicable")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_no_look_ahead_and_live_runs_resume_exactly(learner, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "PACKED_ROUNDS", 2)
    data, other = numbers(), numbers()
    other["late"][4:], other["seen"][5:] = -other["late"][4:], 1.0
    batch, altered = (declared(kind, each).run(learner).decisions for each in (data, other))
    assert_array_equal(batch[:5], altered[:5])
    assert (batch[5:] != altered[5:]).any()
    live = declared(kind, None).start(learner, history=False)
    for t in range(ROUNDS):
        live.announce({"seen": data["seen"][t]})
        if t in (1, 5):
            live.save(tmp_path / "run.npz")
            live = declared(kind, None).resume(tmp_path / "run.npz", learner)
        assert_array_equal(live.decision, batch[t])
        live.observe({"late": data["late"][t]})


def test_a_live_decision_waits_for_the_known_data():
    live = declared(KINDS[0], None).start(co.Resolve())
    live.observe({"seen": 1.0, "late": [1.0, 0.0]})
    with pytest.raises(co.DataError, match="Round 2 has no value for the parameter seen"):
        _ = live.decision
    live.announce({"seen": 2.0})
    assert_allclose(live.decision, [0.5, 0], atol=1e-9)
    with pytest.raises(co.DataError, match="was made for another value"):
        live.observe({"seen": 3.0, "late": [1.0, 0.0]})


def test_with_nothing_known_the_next_decision_is_the_latest_fit():
    x, c, targets = cp.Variable(2), cp.Parameter(2), numbers()["late"]
    problem = co.Problem(cp.sum_squares(x - c), data={c: targets})
    with pytest.warns(RuntimeWarning, match="uncompiled"):
        result = problem.run(co.RollingFit(4), x0=[3, 3], compile=True)
    assert_allclose(result.decisions[0], [3, 3])
    assert_allclose(result.next_decision, targets[-4:].mean(axis=0), atol=1e-9)
    both = problem.compare([co.Resolve(), co.Greedy()]).to_frame()
    assert both["total_loss"].iloc[0] == pytest.approx(both["total_loss"].iloc[1])


def test_a_round_that_leaves_no_plan_is_refused_and_undone():
    x, c = cp.Variable(nonneg=True), cp.Parameter()
    live = co.Problem(c * x).start(co.Resolve())
    with pytest.raises(co.UnboundedError, match="for round 2 is unbounded"):
        live.observe({c: -1.0})
    live.observe({c: 1.0})
    assert (live.rounds, live.decision) == (1, 0)


def test_what_they_cannot_do_is_refused():
    @dataclass(frozen=True)
    class Silent(co.Feedback):
        name = "silent"

        def tell(self, learner, state, loss, context, past):
            return state

    with pytest.raises(co.Error, match="without feedback="):
        declared(KINDS[0], numbers()).run(co.Resolve(), feedback=Silent())
    with pytest.raises(co.Error, match="planning feedback"):
        co.LearnerPool([co.Resolve()])
    for window in (0, 2.5, True):
        with pytest.raises(co.Error, match="whole number"):
            co.RollingFit(window)


def test_a_live_certificate_has_the_known_data_that_the_forecasts_had():
    x, seen, late = cp.Variable(), cp.Parameter(), cp.Parameter()
    data = {seen: [0.0, 5.0, -5.0, 5.0], late: [0.0, 0.1, 0.3, 0.2]}
    problem = co.Problem(cp.square(x - seen - late), data=data, known=[seen])
    live = problem.start(co.Resolve())
    for first, second in zip(*data.values(), strict=True):
        live.announce({seen: first})
        live.observe({late: second})
    batch = problem.run(co.Resolve()).certificate
    for own, other in zip(live.result().certificate.checks, batch.checks, strict=True):
        assert own.bound == pytest.approx(other.bound)
    live.announce({seen: -5.0})
    live.observe(cp.square(x + 5))
    assert live.result().certificate.verdict == "not applicable"


def test_resolve_with_kinks_and_a_ramp_heads_for_the_last_target(rng):
    x, a, targets = cp.Variable(3), cp.Parameter(3), rng.normal(size=(6, 3))
    limits = [cp.abs(x) <= 1, cp.abs(x - co.previous(x, initial=0)) <= 0.4]
    played = co.Problem(cp.norm1(x - a), limits, data={a: targets}).run(co.Resolve()).decisions
    expected = np.clip(targets[:-1], played[:-1] - 0.4, played[:-1] + 0.4).clip(-1, 1)
    np.testing.assert_allclose(played[1:], expected, atol=1e-9)


@pytest.mark.parametrize("top", [None, 400.0])
@pytest.mark.parametrize("learner", [co.Resolve(), co.Greedy()], ids=repr)
def test_one_search_serves_all_rounds_and_breaks_ties_as_a_live_run_does(learner, top, monkeypatch):
    order, demand = cp.Variable(bounds=[0, top]), cp.Parameter(8)
    loss = cp.sum(3 * cp.pos(demand - order) + cp.pos(order - demand))
    demands = np.random.default_rng(0).gamma(9, 10, (6, 8))
    live = co.Problem(loss).start(learner)
    for row in demands:
        live.observe({demand: row})
    searches, search = [], Search.__call__
    monkeypatch.setattr(Search, "__call__", lambda own: searches.append(own) or search(own))
    played = co.Problem(loss, data={demand: demands}).run(learner).decisions
    # Resolve also plans the round after the last.
    assert len(searches) <= 2
    assert_allclose(played, live.result().decisions, rtol=1e-5)
    # Any order between the sixth demand and the seventh is best.
    least, most = np.sort(demands)[:-1, 5:7].T
    assert ((least <= played[1:]) & (played[1:] <= most)).all()


@pytest.mark.parametrize(("learner", "name"), [(co.Resolve(), "round 4"), (co.Greedy(), "round 3")])
def test_a_later_round_without_a_minimum_is_the_one_named(learner, name):
    x, price = cp.Variable(), cp.Parameter()
    problem = co.Problem(cp.abs(x - 1) - price * x, data={price: [0.5, -0.2, 3.0, 0.1]})
    with pytest.raises(co.UnboundedError, match=name):
        problem.run(learner)
