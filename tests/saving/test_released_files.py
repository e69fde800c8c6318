"""What release 0.1.0 saved, of every learner, opens whole and goes on as it did there."""

import shutil

import cvxpy as cp
import numpy as np
import pytest
from fixtures.every_learner import ARCHIVE, CASES, ROUNDS, SAVED_AT, declared
from numpy.testing import assert_allclose, assert_array_equal

import cvxonline as co
from cvxonline.saving.upgrades import upgraded

pytestmark = pytest.mark.oldest

LIVE = [name for name, (_, learner) in CASES.items() if not isinstance(learner, co.Clairvoyant)]
# Their self-tuned step is now OGD's, so they play otherwise after the decision that was saved.
RETUNED = {"OptimisticOGD", "TruncatedGradient"}
# It has other experts now, which start at the saved decision.
REBUILT = {name for name in CASES if name.startswith("AutoTuned")}
# Another machine's BLAS may round differently from the one that wrote the files.
ROUNDING = {"rtol": 1e-9, "atol": 1e-12}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(ARCHIVE, path)
    return path


@pytest.mark.parametrize("name", CASES)
def test_a_released_result_loads(name, folder):
    loaded = co.load(folder / f"{name}.result.npz")
    assert loaded.decisions.shape == (ROUNDS, 2) and len(loaded.to_frame()) == ROUNDS
    assert loaded.total_loss == pytest.approx(loaded.loss_values.sum())
    assert name.partition("-")[0] in str(loaded) and loaded.state


@pytest.mark.parametrize("name", LIVE)
def test_a_released_live_run_resumes(name, folder):
    kind, learner = CASES[name]
    problem, feed = declared(kind)
    released = co.load(folder / f"{name}.result.npz")
    live = problem.resume(folder / f"{name}.live.npz", learner)
    assert live.rounds == SAVED_AT
    feed(live, ROUNDS)
    result = live.result()
    assert_array_equal(result.decisions[:SAVED_AT], released.decisions[:SAVED_AT])
    assert_array_equal(result.loss_values[:SAVED_AT], released.loss_values[:SAVED_AT])
    assert np.isfinite(result.decisions).all() and result.certificate.verdict != "violated"
    alike = SAVED_AT + 1 if name in RETUNED | REBUILT else ROUNDS
    assert_allclose(result.decisions[:alike], released.decisions[:alike], **ROUNDING)
    for field, values in () if name in REBUILT else released.trace.items():
        assert_allclose(result.trace[field][:SAVED_AT], values[:SAVED_AT], **ROUNDING)
    if name not in RETUNED | REBUILT:
        assert_allclose(result.next_decision, released.next_decision, **ROUNDING)
        assert_allclose(result.switching_costs, released.switching_costs, **ROUNDING)


@pytest.mark.parametrize("name", sorted(REBUILT))
def test_a_rebuilt_learner_claims_no_bound_and_then_resumes_exactly(name, folder, tmp_path):
    (problem, feed), learner = declared(CASES[name][0]), CASES[name][1]
    live = problem.resume(folder / f"{name}.live.npz", learner)
    assert live.result().certificate.verdict == "not applicable"
    feed(live, SAVED_AT + 1)
    live.save(tmp_path / "again.npz")
    again = problem.resume(tmp_path / "again.npz", learner)
    for each in (live, again):
        feed(each, ROUNDS)
    assert_array_equal(again.result().decisions, live.result().decisions)


def test_the_released_autotuned_is_still_an_ensemble(folder):
    learner = co.Ensemble(co.DescentPool(inner_steps=(1, 3, 8)), co.AdaHedge(share=0.1))
    released = co.load(folder / "AutoTuned.result.npz")
    assert_allclose(declared("ball")[0].run(learner).decisions, released.decisions, **ROUNDING)


def test_a_released_adagrad_keeps_the_step_of_a_wide_set():
    x, c = cp.Variable(2), cp.Parameter(2)
    problem = co.Problem(cp.sum_squares(x - c), [cp.abs(x) <= 1e3], data={c: np.ones((3, 2))})
    fresh = problem.run(co.AdaGrad()).state._asdict()
    saved = {name: value for name, value in fresh.items() if name != "span"}
    assert fresh["span"] < 10 and upgraded(saved, fresh)["span"] >= problem.domain.diameter
