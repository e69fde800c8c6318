"""PredictionCorrection, and the earlier losses that any learner may recall."""

from dataclasses import dataclass, field
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.certified import circling, distance, free, stream

import cvxonline as co
from cvxonline.engine.live import history
from cvxonline.losses import stream as blocks


def uneven(x, v):
    return cp.quad_form(x - v, np.diag([1.0, 3.0])) / 2


def test_a_worked_case():
    targets = [[0.0, 1.0], [0.5, 1.0], [1.0, 0.75], [1.5, 0.25]]
    learner = co.PredictionCorrection(corrections=1, predictions=2)
    result = stream(uneven, targets, free).run(learner, x0=[0, 0])
    expected = [[0.0, 0.0], [0.0, 1.125], [0.8125, 0.984375], [1.3515625, 0.533203125]]
    assert_allclose(result.decisions, expected, atol=1e-9)
    assert result.dynamic_regret == pytest.approx(1.8797359466552734, abs=1e-9)
    (check,) = result.certificate.checks
    # Each step halves a distance, and the extrapolated gradients are off by 0.5, 0.75 and 0.75.
    distances = [1.0]
    for move, error in zip(np.hypot(0.5, [0, 0.25, 0.5]), [0.5, 0.75, 0.75], strict=True):
        distances.append(distances[-1] / 8 + move / 4 + 0.75 * error)
    assert check.bound == pytest.approx(1.5 * np.square(distances).sum(), abs=1e-9)
    assert check.verdict == "holds"


@pytest.mark.parametrize(
    ("settings", "slope"),
    [({"predictions": 0}, 1), ({"order": 1}, 1), ({"order": 2}, 2), ({"order": 3}, 3)],
)
def test_the_tracking_error_is_of_its_order_in_the_sampling_period(settings, slope):
    def loss(x, v):
        return distance(x, v) + 2 * cp.logistic(x[0] - x[1])

    periods, errors = np.array([0.2, 0.1, 0.05]), []
    for period in periods:
        problem = stream(loss, circling(int(7 / period), period), free)
        result = problem.run(co.PredictionCorrection(**{"predictions": 12} | settings))
        misses = np.linalg.norm(result.decisions - problem.dynamic_comparator.points, axis=1)
        errors.append(misses[10:].max())
    assert np.polyfit(np.log(periods), np.log(errors), 1)[0] == pytest.approx(slope, abs=0.05)
    assert result.certificate.verdict == "holds"


def test_by_default_it_does_not_extrapolate_noise(rng):
    def loss(x, row):
        return cp.square(row[1:] @ x - row[0]) + cp.sum_squares(x) / 10

    problem = stream(loss, rng.normal(size=(100, 6)), free, 5)
    result, plain = (problem.run(co.PredictionCorrection(order=order)) for order in (2, 1))
    assert (result.trace["order"][5:] == 1).mean() > 0.95
    assert result.loss_values[20:].sum() < 1.2 * plain.loss_values[20:].sum()


@pytest.mark.parametrize("form", [cp.square, lambda r: cp.square(r) + cp.abs(r)])
def test_by_default_it_is_stable_on_single_rows_of_uneven_size(form, rng):
    def loss(x, row):
        return form(row[1:] @ x - row[0]) + 1e-4 * cp.sum_squares(x)

    rows = rng.normal(size=(100, 5)) * [1, 100, 1, 1, 1]
    problem = stream(loss, rows, free, 4)
    ours, plain = (problem.run(each()).total_loss for each in (co.PredictionCorrection, co.OGD))
    assert ours < 10 * plain


class Point(NamedTuple):
    x: np.ndarray


@dataclass(frozen=True)
class Spy(co.Learner):
    """Notes the first entry of each gradient that it can reach."""

    seen: list = field(default_factory=list)
    recalls = 2

    def init(self, x, context):
        return Point(x)

    def update(self, state, loss, context):
        self.seen.append([each.gradient(state.x)[0] for each in (loss, *context.earlier)])
        return state


COUNTING = stream(lambda x, c: c @ x, np.outer(np.arange(1, 7), [1, 1]))


def test_a_learner_recalls_only_what_has_arrived():
    for feedback, rounds in ((None, 6), (co.Delayed(2), 4)):
        COUNTING.run(spy := Spy(), feedback=feedback)
        assert spy.seen == [[1], [2, 1], [3, 2, 1], [4, 3, 2], [5, 4, 3], [6, 5, 4]][:rounds]


def test_recalled_losses_are_as_noisy_as_the_latest():
    COUNTING.run(spy := Spy(), feedback=[co.Delayed(1), co.Noisy(gradient=0.01)])
    noise = np.array(spy.seen[2:]) - [[3, 2, 1], [4, 3, 2], [5, 4, 3]]
    assert len(np.unique(noise)) == 9 and noise.all() and np.abs(noise).max() < 0.05


def test_what_could_leak_a_loss_is_refused():
    class Bandit(Spy):
        feedback = "bandit"

    class Halving(co.Feedback):
        name = "halving"

        def tell(self, learner, state, loss, context, past):
            return learner.update(state, loss, context) if context.t % 2 else state

    with pytest.raises(co.Error, match="only full feedback recalls"):
        COUNTING.run(Bandit())
    for feedback in (co.Delayed([3, 0, 0, 0, 0, 0]), co.Delayed(), Halving()):
        with pytest.raises(co.Error, match="may have held back or changed"):
            COUNTING.run(Spy(), feedback=feedback)


@pytest.mark.parametrize("feedback", [None, [co.Delayed(2), co.Noisy(gradient=0.1)]], ids=str)
def test_it_resumes_exactly_without_a_history(feedback, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "PACKED_ROUNDS", 3)
    x, v, targets = cp.Variable(2), cp.Parameter(2), circling(9, 0.3)
    problem, learner = co.Problem(uneven(x, v), data={v: targets}), co.PredictionCorrection(order=3)
    live = problem.start(learner, history=False, feedback=feedback, seed=0)
    for target in targets:
        live.observe({v: target})
        live.save(tmp_path / "run.npz")
        live = problem.resume(tmp_path / "run.npz", learner, feedback=feedback)
    assert_array_equal(live.decision, problem.run(learner, feedback=feedback, seed=0).next_decision)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_it_recalls_across_blocks_when_compiled_and_inside_an_ensemble(monkeypatch):
    learner = co.PredictionCorrection(0.3, order=3)
    whole = stream(uneven, circling(40, 0.3)).run(learner).decisions
    monkeypatch.setattr(blocks, "BLOCK_FLOATS", 100)
    problem = stream(uneven, circling(40, 0.3))
    assert 2 < len(problem._instance.losses.long_blocks) < 12
    assert_allclose(problem.run(learner, compile=True).decisions, whole, atol=1e-12)
    assert_allclose(problem.run(co.Ensemble(co.LearnerPool([learner]))).decisions, whole)
