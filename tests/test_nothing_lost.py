"""Nothing of the user's is lost, and nothing of the library's leaks."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import pytest
import scs
from numpy.testing import assert_array_equal

import cvxonline as co

x, c = cp.Variable(2), cp.Parameter(2)
CENTRES = np.random.default_rng(0).normal(size=(6, 2))


def tracking(*constraints, **options):
    return co.Problem(cp.sum_squares(x - c), constraints, data={c: 3 * CENTRES}, **options)


def test_a_bare_observe_reads_the_current_values():
    centre, weight = cp.Parameter(2), cp.Parameter(nonneg=True, value=1.0)
    loss, weights = weight * cp.sum_squares(x - centre), [1.0, 1, 2, 2, 1, 3]
    expected = co.Problem(loss, data={centre: CENTRES, weight: weights}).run(co.OGD(0.1))
    live = co.Problem(loss).start(co.OGD(0.1))
    for centre.value, weight.value in zip(CENTRES, weights, strict=True):
        live.observe()
    assert live.result().loss_values == pytest.approx(expected.loss_values, rel=1e-12)


@pytest.mark.parametrize("learner", [co.OGD(), co.OGD(0.1), co.TwoPointBandit(0.1, 0.1)])
@pytest.mark.parametrize(
    ("loss", "bad"),
    [
        (cp.sum_squares(x - c), np.full(2, 1e160)),
        (cp.sum_squares(x - c), [1e160, 0]),
        (cp.sum_squares(x - cp.inv_pos(cp.abs(c))), np.full(2, 1e-160)),
        (c @ x, np.full(2, 1e200)),
        (cp.sum(cp.exp(x + c)), np.full(2, 800.0)),
        (cp.sum_squares(x - cp.exp(c)), np.full(2, 400.0)),
    ],
)
def test_a_round_that_overflows_changes_nothing(learner, loss, bad):
    live, twin = (co.Problem(loss, [cp.abs(x) <= 1]).start(learner) for _ in range(2))
    for centre in CENTRES[:4]:
        with pytest.raises(co.DataError, match=f"round {live.rounds + 1} overflows"):
            live.observe({c: bad})
        live.observe({c: centre})
        twin.observe({c: centre})
    assert_array_equal(live.decision, twin.decision)
    assert live.result().total_loss == twin.result().total_loss
    assert live.result().oracle_calls == twin.result().oracle_calls


def test_ctrl_c_inside_scs_stops_the_run(monkeypatch):
    problem, real, answers = tracking(cp.sum(cp.exp(x)) <= 2, x >= -1), scs.SCS.solve, []
    whole = problem.run(co.OGD(0.5))

    def swallowing(*arguments, **options):
        answers.append(answer := real(*arguments, **options))
        if len(answers) == 3:
            answer["info"].update(status="interrupted", status_val=scs.SIGINT)
        return answer

    monkeypatch.setattr(scs.SCS, "solve", swallowing)
    with pytest.raises(KeyboardInterrupt):
        problem.run(co.OGD(0.5))
    kept = problem.interrupted.decisions
    assert 0 < len(kept) < 6
    assert_array_equal(kept, whole.decisions[: len(kept)])


def test_threads_leave_the_warning_filters_alone():
    def work(k):
        problem = tracking(cp.norm1(x) <= 1 + k, solver=["CLARABEL", "SCS"][k % 2])
        return problem.run(co.OGD()).certificate.verify()

    work(0)
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert warnings.filters == before


@pytest.mark.skipif(os.name != "posix", reason="Windows has no such modes")
def test_saving_keeps_modes_and_links(tmp_path):
    live, path, link = tracking().start(co.OGD()), tmp_path / "run.npz", tmp_path / "link.npz"
    earlier = os.umask(0o027)
    try:
        live.save(path)
        assert path.stat().st_mode & 0o777 == 0o640
        link.symlink_to(path)
        for mode in (0o600, 0o666):
            path.chmod(mode)
            live.save(link)
            assert link.is_symlink() and path.stat().st_mode & 0o777 == mode
    finally:
        os.umask(earlier)


def test_a_run_without_comparators_is_saved(tmp_path):
    result = co.Problem(c @ x, data={c: CENTRES}).run(co.OGD(0.1))
    result.save(tmp_path / "run.npz")
    loaded = co.load(tmp_path / "run.npz")
    assert_array_equal(loaded.decisions, result.decisions)
    with pytest.raises(co.UnboundedError):
        _ = loaded.dynamic_regret


def test_a_run_is_saved_when_a_solver_crashes(tmp_path, monkeypatch):
    def crash(*arguments):
        raise np.linalg.LinAlgError("no convergence")

    result = tracking().run(co.OGD(0.1))
    monkeypatch.setattr("cvxonline.model.instance.Instance.dynamic_comparator", property(crash))
    result.save(tmp_path / "run.npz")
    loaded = co.load(tmp_path / "run.npz")
    assert loaded.total_loss == result.total_loss and "no convergence" in str(loaded)
    with pytest.raises(co.SolverError, match="LinAlgError: no convergence"):
        _ = loaded.dynamic_regret


class Point(NamedTuple):
    x: np.ndarray


@dataclass(frozen=True)
class Guess(co.Learner):
    def init(self, x, context):
        return Point(context.rng.normal(size=2))

    def update(self, state, loss, context):
        return self.init(state.x, context)


@pytest.mark.parametrize("seed", [0, [0], np.random.default_rng(0), np.random.SeedSequence(0)])
def test_a_learner_cannot_foresee_data_from_its_seed(seed):
    problem = tracking()
    guesses = problem.run(Guess(), seed=seed).decisions
    assert not np.isin(guesses, np.random.default_rng(0).normal(size=1000)).any()
    assert_array_equal(problem.start(Guess(), seed=seed).decision, guesses[0])
