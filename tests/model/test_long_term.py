"""Constraints that are revealed after the decision: what is shown, measured and compared with."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cvxonline as co

LEARNERS = [co.ViolationPotential(), co.DriftPlusPenalty()]
ROUNDS = 12
x, price = cp.Variable(3, name="x"), cp.Parameter(3, name="price")
use, stock = cp.Parameter((2, 3), name="use"), cp.Parameter(2, name="stock")
BOX, BUDGET = [x >= 0, x <= 1], use @ x <= stock


def rounds_of(seed=0):
    rng = np.random.default_rng(seed)
    shapes = {price: (0.5, 2), use: (0, 1), stock: (0.3, 1)}
    return {each: rng.uniform(*ends, (ROUNDS, *each.shape)) for each, ends in shapes.items()}


DATA = rounds_of()


def budgeted(data=DATA, **options):
    return co.Problem(-price @ x, BOX, long_term=[BUDGET], data=data, **options)


PROBLEM = budgeted()


def round_of(t, data=DATA):
    return {each: values[t] for each, values in data.items()}


def least(terms, points):
    """The least total by plain CVXPY, with each round's budget on its point."""
    limits = [DATA[use][t] @ z <= DATA[stock][t] for t, z in enumerate(points)]
    loss = sum(-DATA[price][t] @ z for t, z in enumerate(points)) + sum(terms)
    return cp.Problem(cp.Minimize(loss), limits).solve("CLARABEL")


def test_violations_and_comparators_are_those_of_their_definitions():
    result = PROBLEM.run(co.OGD())
    values = np.matvec(DATA[use], result.decisions) - DATA[stock]
    assert_allclose(result.constraint_values, values)
    assert result.violation == pytest.approx(np.maximum(values.max(axis=1), 0).sum())
    assert result.signed_violation == pytest.approx(np.hypot(*np.maximum(values.sum(axis=0), 0)))
    points = [cp.Variable(3, bounds=[0, 1]) for _ in range(ROUNDS)]
    assert result.total_loss - result.dynamic_regret == pytest.approx(least([], points))
    assert result.total_loss - result.static_regret == pytest.approx(least([], points[:1] * ROUNDS))
    assert result.interval_regret().regret == pytest.approx(result.static_regret)
    assert result.certificate.verdict == "not applicable"
    assert result.certificate.verify(rounds=2)
    # By duality, each round's minimum follows from the budget's prices.
    prices = PROBLEM.dynamic_comparator.dual(BUDGET)
    gains = np.maximum(DATA[price] - np.vecmat(prices, DATA[use]), 0).sum(axis=1)
    assert_allclose(
        -PROBLEM.dynamic_comparator.values, gains + np.vecdot(prices, DATA[stock]), 1e-6
    )


@pytest.mark.parametrize("by_previous", [False, True])
def test_the_best_sequence_meets_them_where_moves_cost(by_previous):
    points = [cp.Variable(3, bounds=[0, 1]) for _ in range(ROUNDS)]
    path = [np.zeros(3)] * by_previous + points
    fees = [cp.sum_squares(b - a) for a, b in pairwise(path)]
    problem = budgeted(switching_cost=cp.sum_squares)
    if by_previous:
        loss = cp.sum_squares(x - co.previous(x, initial=np.zeros(3))) - price @ x
        problem = co.Problem(loss, BOX, long_term=[BUDGET], data=DATA)
    result = problem.run(co.DriftPlusPenalty())
    paid = result.total_loss + result.total_switching_cost
    assert paid - result.dynamic_regret == pytest.approx(least(fees, points))
    assert result.violation > 0 and result.state.queues.any()
    assert result.certificate.verdict == "not applicable"


class State(NamedTuple):
    x: np.ndarray
    values: np.ndarray
    jacobian: np.ndarray


@dataclass(frozen=True)
class Reading(co.Learner):
    """Stays where it is, and keeps what it was told last."""

    def init(self, x, context):
        count = context.constraint_count
        return State(x, np.zeros(count), np.zeros((count, len(x))))

    def update(self, state, loss, context):
        for part in loss.constraints(state.x):
            part[...] = 0.0  # which must not reach the data
        found = State(state.x, *loss.constraints(state.x))
        assert found.jacobian.shape == state.jacobian.shape
        return found


def test_every_kind_of_constraint_gives_its_values_and_their_jacobian():
    rng = np.random.default_rng(0)
    X, v = cp.Variable((2, 2), name="X"), cp.Variable(2, name="v")
    C, level = cp.Parameter((2, 2)), cp.Parameter()
    late = [
        cp.multiply(C, X) <= level,
        1e6 * cp.sum(v) == level,
        cp.sum(cp.log(v + 3)) >= cp.sum_squares(X),
        cp.SOC(level + v[0], C @ v),
        X + C >> 0,
        v <= [np.inf, 0.5],
    ]
    data = {C: rng.normal(size=(1, 2, 2)), level: [0.7]}
    # Only the long-term constraints hold v, which is played all the same.
    problem = co.Problem(cp.sum(X), [cp.abs(X) <= 1, cp.abs(v) <= 1], long_term=late, data=data)

    def h(flat):
        M, z, c = flat[:4].reshape(2, 2), flat[4:], data[C][0]
        gap, whole = 1e6 * z.sum() - 0.7, M + c
        others = (M**2).sum() - np.log(z + 3).sum(), np.linalg.norm(c @ z) - 0.7 - z[0]
        lowest = np.linalg.eigvalsh(whole + whole.T)[0] / 2
        return np.r_[(c * M).ravel() - 0.7, gap, -gap, *others, -lowest, z[1] - 0.5]

    start = {X: rng.uniform(-1, 1, (2, 2)), v: rng.uniform(-1, 1, 2)}
    result = problem.run(Reading(), x0=start)
    flat, values, jacobian = result.state
    assert_allclose([values, result.constraint_values[0]], [h(flat)] * 2)
    slopes = [(h(flat + 1e-6 * e) - h(flat - 1e-6 * e)) / 2e-6 for e in np.eye(6)]
    assert_allclose(jacobian, np.transpose(slopes), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("learner", [*LEARNERS, co.Resolve()], ids=repr)
def test_no_learner_can_reach_a_constraint_before_its_decision(learner):
    other = {each: np.r_[DATA[each][:5], rounds_of(1)[each][5:]] for each in (use, stock)}
    ours, theirs = PROBLEM.run(learner), budgeted(DATA | other).run(learner)
    assert_array_equal(ours.decisions[:6], theirs.decisions[:6])
    assert (ours.decisions != theirs.decisions).any() == (learner in LEARNERS)
    # Live, the decision is given out while the round's constraint does not exist yet.
    live = budgeted(None).start(learner)
    for t in range(ROUNDS):
        assert_allclose(live.decision, ours.decisions[t], atol=1e-9)
        live.observe(round_of(t))


@pytest.mark.parametrize("history", [True, False])
@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_a_resumed_live_run_is_the_batch_run(learner, history, tmp_path, monkeypatch):
    monkeypatch.setattr("cvxonline.engine.live.history.PACKED_ROUNDS", 4)
    whole, live = PROBLEM.run(learner), budgeted(None).start(learner, history=history)
    for t in range(ROUNDS):
        if t == 7:
            live.save(tmp_path / "live")
            live = budgeted(None).resume(tmp_path / "live", learner)
            with pytest.raises(co.DataError, match=r"no value for .*stock.* observe"):
                live.observe({price: DATA[price][t], use: DATA[use][t]})
        live.observe(round_of(t))
    result = live.result()
    assert_array_equal(result.next_decision, whole.next_decision)
    for measure in ("violation", "signed_violation", *["static_regret"] * history):
        assert getattr(result, measure) == pytest.approx(getattr(whole, measure))
    other = co.Problem(-price @ x, BOX, long_term=[use @ x <= 2 * stock])
    with pytest.raises(co.FileError, match="differs in its long-term constraints"):
        other.resume(tmp_path / "live", learner)


def test_they_stand_beside_a_sequence_of_losses_and_follow_labels():
    names, days = ["a", "b", "c"], pd.date_range("2020-01-01", periods=ROUNDS)
    row, cap = cp.Parameter(3), cp.Parameter()
    rows, caps = DATA[use][:, 0], DATA[stock][:, 0]
    # Two forms take turns, so neither has consecutive rounds.
    losses = [-c @ x if t % 2 else cp.sum(cp.multiply(-c, x)) for t, c in enumerate(DATA[price])]
    plain = co.Problem(losses, BOX, long_term=row @ x <= cap, data={row: rows, cap: caps})
    frames = {
        price: pd.DataFrame(DATA[price], days, names),
        row: pd.DataFrame(rows, days, names)[names[::-1]],
        cap: pd.Series(caps, days),
    }
    labelled = co.Problem(-price @ x, BOX, long_term=row @ x <= cap, data=frames)
    ours, theirs = (each.run(co.DriftPlusPenalty()) for each in (plain, labelled))
    assert ours.violation > 0
    assert_allclose(ours.decisions, theirs.decisions)


def test_violation_is_in_printouts_tables_figures_comparisons_and_files(tmp_path):
    with ThreadPoolExecutor(2) as executor:
        comparison = PROBLEM.compare(LEARNERS, executor=executor)
    results = [PROBLEM.run(each) for each in LEARNERS]
    assert_allclose(comparison.summary()["violation"], [each.violation for each in results])
    assert "signed violation" in str(comparison)
    lines = comparison.plot(measure="signed_violation").lines
    assert lines[1].get_ydata()[-1] == pytest.approx(results[1].signed_violation)
    results[0].save(tmp_path / "result")
    loaded = co.load(tmp_path / "result")
    assert str(loaded) == str(results[0]) and f"{loaded.violation:.6g}" in str(loaded)
    assert loaded.to_frame()["violation"].iloc[-1] == pytest.approx(results[0].violation)
    for ax in loaded.plot(), loaded.plot_violation():
        (line,) = (each for each in ax.lines if each.get_label().split(" (")[0] == "violation")
        assert_array_equal(line.get_ydata(), results[0].violation_curve())
    plt.close("all")


def test_a_delay_holds_them_back():
    state = PROBLEM.run(Reading(), feedback=co.Delayed(3)).state
    assert_array_equal(state.jacobian, DATA[use][-4])

    @dataclass(frozen=True)
    class Planning(Reading):
        feedback = "planning"

        def update(self, state, today, context):
            return super().update(state, today.losses[-1], context)

    assert_array_equal(
        PROBLEM.run(Planning(), feedback=co.Delayed(3)).state.jacobian, state.jacobian
    )


def test_late_and_noisy_they_are_the_same_in_every_run_and_not_known_early(tmp_path):
    y, limit, path = cp.Variable(), cp.Parameter(), tmp_path / "run.npz"
    limits, learner = np.linspace(-0.9, 0.0, 9), co.ViolationPotential()
    feedback = [co.Delayed([0, 1, 3, 0, 0, 2, 0, 0, 0]), co.Noisy(gradient=0.1, value=0.1)]
    problem, other = (
        co.Problem(-y, [cp.abs(y) <= 1], long_term=[y <= limit], data={limit: each})
        for each in (limits, limits - (np.arange(9) == 2))
    )
    batch, live = problem.run(learner, feedback=feedback), problem.start(learner, feedback=feedback)
    for each in limits:
        live.observe({limit: each})
        live.save(path)
        live = problem.resume(path, learner, feedback=feedback)
    with ThreadPoolExecutor(1) as executor:
        compared = problem.compare({"it": learner}, feedback=feedback, executor=executor)
    for result in (live.result(), compared["it", 0]):
        assert np.array_equal(result.decisions, batch.decisions)
        assert result.violation == pytest.approx((batch.decisions - limits).clip(0).sum())
    # The constraint of round 3 arrives after round 6.
    changed = other.run(learner, feedback=feedback).decisions != batch.decisions
    assert np.flatnonzero(changed)[0] == 6


def test_a_bandit_is_measured_at_its_queries_and_shown_no_constraint():
    @dataclass(frozen=True)
    class Asking(Reading):
        feedback = "bandit"

        def update(self, state, loss, context):
            loss.value(np.ones(3)), loss.value(np.full(3, 0.5))
            with pytest.raises(co.Error, match="values only"):
                loss.constraints(state.x)
            return state

    values = PROBLEM.run(Asking()).constraint_values
    assert_allclose(values, 0.75 * DATA[use].sum(axis=2) - DATA[stock])


def test_without_a_feasible_comparator_only_the_violation_is_defined():
    y, level = cp.Variable(), cp.Parameter()

    def run(levels, learner):
        data = {level: levels}
        return co.Problem(y, [cp.abs(y) <= 1], long_term=[y == level], data=data).run(learner)

    for learner in LEARNERS:
        apart, outside = run([0.5, -0.5], learner), run([0.5, 2], learner)
        with pytest.raises(co.EmptySetError, match="feasible in every round"):
            _ = apart.static_regret
        assert apart.dynamic_regret == pytest.approx(apart.total_loss)
        applying = (c for c in apart.certificate.checks if c.verdict != "not applicable")
        assert {c.theorem.endswith("moving comparator") for c in applying} == {True}
        with pytest.raises(co.EmptySetError, match=r"long-term constraints.*round 2"):
            _ = outside.dynamic_regret
        assert outside.violation >= 1.5 and outside.certificate.verdict == "not applicable"


def test_bad_declarations_are_refused_with_the_reason():
    slack, data = cp.Variable(name="slack"), {price: DATA[price]}
    refused = {
        "leaves out .*slack": {"long_term": [x <= slack], "decision": [x]},
        "co.previous": {"long_term": [x <= co.previous(x, initial=np.zeros(3))]},
        r"long_term\[0\] must be a CVXPY constraint": {"long_term": [x[0] - 1]},
        r"long_term\[0\] does not describe a convex set": {"long_term": [cp.norm(x) >= 1]},
        "No feasible decision meets the long-term": {"long_term": [x >= 2]},
        "undefined in round 1": {"long_term": [x <= cp.log(price - 5)]},
    }
    for message, options in refused.items():
        with pytest.raises(co.Error, match=message):
            co.Problem(price @ x, BOX, data=data, **options)
    for atom in cp.log, cp.sqrt:
        edge = co.Problem(price @ x, BOX, long_term=[atom(x) >= -1], data=data)
        with pytest.raises(co.Error, match="infinite at the decision"):
            edge.run(co.ViolationPotential(), x0=np.zeros(3))
    # Unclear timing points here.
    for options, limit in (({}, price @ x <= slack), ({"known": []}, price @ x <= 1)):
        with pytest.raises(co.DeclarationError, match=r"long_term=\[\.\.\.\]"):
            co.Problem(cp.sum(x), [limit], data=data, **options)
