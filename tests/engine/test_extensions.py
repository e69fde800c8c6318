"""A feedback and a charge from outside the package work in every kind of run."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cvxonline as co
from cvxonline.engine.live import history

x, c = cp.Variable(2), cp.Parameter(2)
CENTRES = np.random.default_rng(0).uniform(-1, 1, size=(20, 2))


@dataclass(frozen=True)
class Late(co.Feedback):
    memory: int
    name = "late"

    def tell(self, learner, state, loss, context, past):
        arrived = context.t - self.memory
        return learner.update(state, past.losses[arrived], context) if arrived > 0 else state


@dataclass(frozen=True)
class Patchy(co.Feedback):
    name = "patchy"

    def tell(self, learner, state, loss, context, past):
        return learner.update(state, loss, context) if context.rng.random() < 0.5 else state


@dataclass(frozen=True)
class Jerk(co.Charge):
    price: float = 0.5
    name, lags = "jerk", 2

    def paid(self, plays):
        jerks = np.square(np.diff(plays.decisions, 2, axis=0)).sum(axis=1)
        return self.price * np.append([0, 0], jerks)[: len(plays.decisions)]


def declare(**options):
    return co.Problem(cp.sum_squares(x - c), [cp.abs(x) <= 5], data={c: CENTRES}, **options)


def live_result(problem, learner, path, history=True, **options):
    live = problem.start(learner, history=history, **options)
    for centre in CENTRES:
        with pytest.raises(co.DataError, match="overflows"):
            live.observe({c: np.full(2, 1e160)})
        live.observe({c: centre})
        live.save(path)
        live = problem.resume(path, learner, **options)
    return live.result()


@pytest.fixture(autouse=True)
def short_packs(monkeypatch):
    monkeypatch.setattr(history, "PACKED_ROUNDS", 7)


def test_a_delay_is_the_hand_written_loop():
    points = [np.zeros(2)]
    for t in range(19):
        points.append(points[t] - 0.2 * (points[t] - CENTRES[t - 3]) * (t >= 3))
    result = declare().run(co.OGD(0.1), feedback=Late(3))
    assert_allclose(result.decisions, points, atol=1e-14)
    assert_allclose(result.loss_values, np.square(points - CENTRES).sum(axis=1))
    assert result.oracle_calls["gradient"] == 17
    assert "late feedback" in str(result)


@pytest.mark.parametrize(
    ("learner", "feedback"),
    [(co.OGD(0.1), Late(3)), (co.OGD(), Patchy()), (co.TwoPointBandit(0.1, 0.1), Patchy())],
)
def test_a_feedback_is_the_same_in_every_run(learner, feedback, tmp_path):
    problem, path = declare(), tmp_path / "run.npz"
    batch = problem.run(learner, feedback=feedback)
    with ThreadPoolExecutor(1) as executor:
        compared = problem.compare({"it": learner}, feedback=feedback, executor=executor)["it", 0]
    for other in (compared, live_result(problem, learner, path, feedback=feedback)):
        assert_array_equal(other.decisions, batch.decisions)
        assert (other.oracle_calls, other.feedback) == (batch.oracle_calls, batch.feedback)
    endless = live_result(problem, learner, path, history=False, feedback=feedback)
    assert_array_equal(endless.next_decision, batch.next_decision)
    assert endless.total_loss == pytest.approx(batch.total_loss, rel=1e-14)
    with pytest.raises(co.FileError, match="other feedback"):
        problem.resume(path, learner)


def test_a_feedback_compiles(recwarn):
    plain, compiled = (
        declare().run(co.OGD(0.1), feedback=Patchy(), compile=each) for each in (False, True)
    )
    assert_allclose(compiled.decisions, plain.decisions, atol=1e-12)
    assert not recwarn.list


def test_a_charge_is_paid_in_every_run(tmp_path):
    problem, path = declare(charges=[Jerk()], switching_cost=cp.norm1), tmp_path / "run.npz"
    batch = problem.run(co.OGD(0.1))
    z = batch.decisions
    jerks = [0, 0, *(0.5 * np.square(z[t] - 2 * z[t - 1] + z[t - 2]).sum() for t in range(2, 20))]
    batch.save(tmp_path / "result.npz")
    for result in (
        batch,
        co.load(tmp_path / "result.npz"),
        live_result(problem, co.OGD(0.1), path),
    ):
        assert_allclose(result.charges["jerk"], jerks, atol=1e-15)
        assert_allclose(result.to_frame()["jerk (charge)"], jerks, atol=1e-15)
    endless = live_result(problem, co.OGD(0.1), path, history=False)
    assert endless.total_charges == {"jerk": pytest.approx(sum(jerks))}
    paid = batch.total_loss + np.abs(np.diff(z, axis=0)).sum() + sum(jerks)
    assert batch.regret([0, 0]) == pytest.approx(paid - np.square(CENTRES).sum())
    with pytest.raises(co.Error, match="No comparator can minimise the charge 'jerk'"):
        _ = batch.static_regret
    assert "jerk" in str(batch) and "jerk" in str(problem)
    assert not problem.compare([co.OGD(), co.AutoTuned()]).failures
    with pytest.raises(co.FileError, match="differs in its charges"):
        declare(charges=[Jerk(2.0)], switching_cost=cp.norm1).resume(path, co.OGD(0.1))


@dataclass(frozen=True)
class Claims(co.OGD):
    covers: tuple = ()

    def guarantees(self, run):
        yield co.Guarantee("Mine", "rounds", 21.0, measured=20.0, covers=self.covers)


def test_a_guarantee_applies_only_in_the_settings_that_it_covers():
    def verdict(*covers):
        result = declare(charges=[Jerk()]).run(replace(Claims(), covers=covers), feedback=Late(1))
        return result.certificate.checks[0].verdict

    assert verdict("late") == verdict("jerk") == "not applicable"
    assert verdict("late", "jerk") == "holds"
    assert declare().run(co.OGD(), feedback=Late(1)).certificate.verdict == "not applicable"


def test_what_is_no_feedback_or_charge_is_refused():
    for bad in ("bandit", Late):
        with pytest.raises(co.Error, match="feedback must be"):
            declare().run(co.OGD(), feedback=bad)
    for bad in (Jerk(), [Jerk], [Jerk(), Jerk()]):
        with pytest.raises(co.DeclarationError, match="charge"):
            declare(charges=bad)
