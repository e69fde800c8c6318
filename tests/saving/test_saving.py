"""Saved results and live runs: whole, exact, and refused when they are not what was asked for."""

import datetime
import json
import signal
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from fixtures import exponents, version1
from numpy.testing import assert_allclose, assert_array_equal
from support.streams import stream

import cvxonline as co


@pytest.fixture
def path(tmp_path):
    return tmp_path / "work.npz"


def tracking(index=None, constraints=lambda x: [cp.norm(x) <= 1], **options):
    x, c = cp.Variable(2, name="x"), cp.Parameter(2)
    centres = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 2)), index=index)
    return co.Problem(cp.sum_squares(x - c), constraints(x), data={c: centres}, **options)


def rewritten(path, **changes):
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes()) | changes
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


@pytest.mark.parametrize("kind", ["ball", "both"])
def test_a_loaded_result_says_all_that_the_result_did(kind, path):
    result = stream(kind).problem.run(co.OGD())
    result.save(path)
    co.load(path).save(path)
    loaded = co.load(path)
    assert (str(loaded), loaded._repr_html_()) == (str(result), result._repr_html_())
    pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame(), check_exact=True)
    assert loaded.certificate.checks == result.certificate.checks
    assert loaded.certificate.dynamic_regret == result.certificate.dynamic_regret
    for own, other in zip(loaded.certificate.checks, result.certificate.checks, strict=True):
        assert str(own) == str(other)
        assert_array_equal(own.curve, other.curve)
    for name in ("decisions", "next_decision", "trace", "oracle_calls", "seconds", "state"):
        np.testing.assert_equal(getattr(loaded, name), getattr(result, name))
    for figure in ("plot", "plot_gaps", "plot_growth", "plot_decisions", "plot_weights"):
        own, other = (getattr(each, figure)(plt.Figure().subplots()) for each in (loaded, result))
        np.testing.assert_equal(*([line.get_xydata() for line in ax.lines] for ax in (own, other)))
        assert own.get_legend_handles_labels()[1] == other.get_legend_handles_labels()[1]
    for ask in (partial(loaded.regret, np.zeros(3)), loaded.certificate.verify):
        with pytest.raises(co.Error, match="Declare the problem"):
            ask()


def test_what_is_undefined_stays_undefined(path):
    x, g = cp.Variable(2), cp.Parameter(2)
    result = co.Problem(g @ x, data={g: np.eye(2)}).run(co.OGD(step=1.0))
    result.save(path)
    loaded = co.load(path)
    assert str(loaded) == str(result) and "unbounded below" in str(loaded)
    assert list(loaded.to_frame()) == ["loss", "x[0]", "x[1]"]
    with pytest.raises(co.UnboundedError):
        _ = loaded.dynamic_regret


def test_a_result_without_rounds_or_history_can_be_saved(path):
    own = stream("fees")
    live = own.problem.start(co.OGD(), history=False)
    for stop in (0, 3):
        own.feed(live, stop)
        live.result().save(path)
        assert str(co.load(path)) == str(live.result())
        assert_array_equal(co.load(path).next_decision, live.decision)


def test_several_variables_go_by_name(path):
    w, bias, a = cp.Variable((2, 2), name="w"), cp.Variable(name="loss"), cp.Parameter()
    problem = co.Problem(cp.sum_squares(w - a) + cp.square(bias + a), data={a: [1.0, 2.0]})
    result = problem.run(co.OGD(step=0.5))
    result.save(path)
    loaded = co.load(path)
    assert_array_equal(loaded[w], result["w"])
    assert_array_equal(loaded.decisions["loss"], [0, -1])
    assert loaded.next_decision["loss"] == -2
    assert_array_equal(loaded.to_frame()["loss"], result.loss_values)


INDEXES = [
    pd.date_range("2024-03-31", periods=6, freq="h", tz="Europe/Berlin", name="hour"),
    pd.date_range("2024-01-01", periods=6, freq="B", unit="s"),
    pd.DatetimeIndex([f"2024-01-0{day} 09:00+05:30" for day in (1, 2, 4, 5, 8, 9)]),
    pd.period_range("2020Q1", periods=6, freq="Q"),
    pd.timedelta_range(0, periods=6, freq="min"),
    pd.Index([datetime.date(2024, 1, day) for day in range(1, 7)]),
    pd.Index(list("abcdef"), name="site"),
    pd.Index([1, "two", 3.5, None, (5, 6), True]),
    pd.MultiIndex.from_product([["a", "b"], pd.date_range("2024", periods=3)], names=["k", None]),
]


@pytest.mark.parametrize("index", INDEXES)
def test_the_index_survives(index, path):
    tracking(index).run(co.OGD()).save(path)
    loaded = co.load(path).to_frame().index
    pd.testing.assert_index_equal(loaded, index, exact=True)
    assert getattr(loaded, "freq", None) == getattr(index, "freq", None)


@pytest.mark.parametrize("index", [INDEXES[0], *INDEXES[3:7]])
def test_labels_survive_a_restart(index, path):
    x = cp.Variable()
    problem = co.Problem(cp.square(x - 1))
    live = problem.start(co.OGD())
    for label in index:
        live.save(path)
        live = problem.resume(path, co.OGD())
        live.observe(label=label)
    assert list(live.result().index) == list(index)
    assert live.result().index.dtype == index.dtype


def test_a_run_saved_after_its_set_was_announced(path):
    own, again = stream("both"), stream("both")
    live = own.problem.start(co.OGD())
    for stop in (0, 5):
        own.feed(live, stop)
        live.announce({key: own.data[key][stop] for key in own.early})
        live.save(path)
        assert_array_equal(again.problem.resume(path, co.OGD()).decision, live.decision)


CHILD = """
import os, signal, sys
import cvxpy as cp, numpy as np, cvxonline as co
from support.streams import stream

clutter = [cp.Variable() for _ in range(17)]
own = stream("polytope")
live = own.problem.resume(sys.argv[1], co.TwoPointBandit(lambda t: 0.01 / t, 0.01))
own.feed(live)
live.save(sys.argv[1])

def die_half_way(file, **arrays):
    file.write(b"PK" * 1000)
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)

np.savez = die_half_way
live.save(sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGKILL")
def test_a_new_process_goes_on_exactly_and_is_killed_while_saving(path):
    own, learner = stream("polytope"), co.TwoPointBandit(lambda t: 0.01 / t, 0.01)
    seed = np.random.Generator(np.random.MT19937(5))
    live = own.problem.start(learner, seed=seed)
    own.feed(live, 7)
    live.save(path)
    child = subprocess.run([sys.executable, "-c", CHILD, path], cwd=Path(__file__).parents[1])
    assert child.returncode == -signal.SIGKILL
    result, batch = own.problem.resume(path, learner).result(), own.problem.run(learner, seed=seed)
    assert_array_equal(result.decisions, batch.decisions)
    assert_array_equal(result.loss_values, batch.loss_values)
    assert result.oracle_calls == batch.oracle_calls


def test_a_save_that_fails_leaves_nothing_behind(tmp_path):
    live = tracking().start(co.OGD())
    (tmp_path / "folder").mkdir()
    for target in (tmp_path / "folder", tmp_path / "missing" / "run.npz"):
        with pytest.raises(co.FileError, match="Cannot write"):
            live.save(target)
    assert [each.name for each in tmp_path.iterdir()] == ["folder"]


def declared(weight=0.1, radius=1.0, size=2, atom=cp.sum_squares, level=1.0, name=None, **options):
    x, c, scale = (
        cp.Variable(size, name=name),
        cp.Parameter(size),
        cp.Parameter(nonneg=True, value=level),
    )
    loss = scale * atom(x - c) + weight * cp.sum_squares(x)
    return c, co.Problem(loss, [cp.norm(x) <= radius], **options)


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"weight": 0.2}, "loss"),
        ({"atom": cp.norm1}, "loss"),
        ({"level": 2.0}, "loss"),
        ({"radius": 2.0}, "constraints"),
        ({"size": 3}, "variables"),
        ({"switching_cost": cp.norm1}, "switching cost"),
        ({"solver": "SCS"}, "solver"),
    ],
)
def test_another_problem_is_refused(change, part, path):
    declared()[1].start(co.OGD()).save(path)
    assert declared(name="renamed")[1].resume(path, co.OGD()).rounds == 0
    with pytest.raises(co.FileError, match=f"another problem, which differs in its {part}"):
        declared(**change)[1].resume(path, co.OGD())


@dataclass(frozen=True)
class Cousin(co.OGD):
    pass


def decaying(rate):
    return co.OGD(lambda t: rate / t)


@pytest.mark.parametrize(
    ("saved", "same", "other"),
    [
        (co.OGD(), co.OGD(), Cousin()),
        (co.OGD(1), co.OGD(1.0), co.OGD(1 + 1e-12)),
        (decaying(0.5), co.OGD(lambda t: 0.5 * t**-1), decaying(0.4)),
        (co.OGD([0.1, 0.2]), co.OGD(np.array([0.1, 0.2, 0.3])), co.OGD([0.1, 0.3])),
        (co.AutoTuned(experts=3), co.AutoTuned(experts=3), co.AutoTuned(experts=4)),
    ],
)
def test_another_learner_is_refused(saved, same, other, path):
    c, problem = declared()
    live = problem.start(saved)
    for _ in range(2):
        live.observe({c: [1, 2]})
    live.save(path)
    assert problem.resume(path, same).rounds == 2
    with pytest.raises(co.FileError, match="another learner"):
        problem.resume(path, other)


def test_files_that_cannot_be_read(path):
    with pytest.raises(co.FileError, match="No such file"):
        co.load(path)
    tracking().start(co.OGD()).save(path)
    with pytest.raises(co.FileError, match=r"holds a live run.*problem\.resume"):
        co.load(path)
    tracking().run(co.OGD()).save(path)
    with pytest.raises(co.FileError, match=r"holds a result.*co\.load"):
        tracking().resume(path, co.OGD())
    whole = path.read_bytes()
    middle = whole.index(b'"content"')
    for damaged in (b"", whole[:3], whole[:-1], whole[: len(whole) // 2], b"a,b\n1,2\n"):
        path.write_bytes(damaged)
        with pytest.raises(co.FileError, match="truncated or damaged"):
            co.load(path)
    path.write_bytes(whole[:middle] + b"?" + whole[middle + 1 :])
    with pytest.raises(co.FileError, match=r"truncated or damaged.*CRC"):
        co.load(path)
    path.write_bytes(whole)
    rewritten(path, version=3)
    with pytest.raises(co.FileError, match="version 3, which is newer"):
        co.load(path)
    np.savez(path, x=np.ones(3))
    with pytest.raises(co.FileError, match="not saved by cvxonline"):
        co.load(path)
    np.savez(path, header=np.array([{}], dtype=object))
    with pytest.raises(co.FileError, match="pickle"):
        co.load(path)


def test_version_1_results_still_load():
    loaded = co.load(version1.FOLDER / "result-v1.npz")
    result = version1.played(version1.ROUNDS)[1].result()
    pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame(), rtol=1e-6, check_freq=False)
    (check,) = loaded.certificate.checks
    assert check.verdict == "holds" and check.assumptions[0].established and len(check.curve) == 8
    assert "Jitter(step=0.2), 8 rounds" in str(loaded)
    assert loaded.plot_decisions(plt.Figure().subplots()).patches


def test_version_1_live_runs_still_resume():
    problem, whole, feed = version1.played(version1.ROUNDS)
    live = problem.resume(version1.FOLDER / "live-v1.npz", version1.LEARNER)
    assert live.rounds == version1.SAVED_AT
    feed(live, version1.ROUNDS)
    # Another machine's BLAS may round differently from the one that wrote the file.
    assert_allclose(live.result().decisions, whole.result().decisions, rtol=1e-12)
    assert live.result().index.equals(whole.result().index)


def test_version_1_live_runs_keep_their_labels_and_dates():
    problem, rounds = version1.labelled()
    path = version1.FOLDER / "labelled-v1.npz"
    live, twin = (problem.resume(path, version1.LEARNER) for _ in range(2))
    with pytest.raises(co.DataError, match="backwards"):
        live.observe(rounds[0], label="2024-03-01")
    for values in rounds[version1.SAVED_AT :]:
        live.observe({key: series[::-1] for key, series in values.items()})
        twin.observe({key: series.to_numpy() for key, series in values.items()})
    assert_array_equal(live.decision, twin.decision)


def test_a_version_1_run_with_fixed_exponents_resumes():
    problem, centre = exponents.declare()
    live = problem.resume(exponents.PATH, co.OGD(0.2))
    assert live.rounds == 3
    stepped = live.decision - 0.4 * (live.decision - 1.5**2 * np.array([3.0, -1.5, 3.0]))
    live.observe({centre: [3.0, -1.5, 3.0]})
    assert live.decision == pytest.approx(problem.domain.project(stepped), abs=1e-5)
    with pytest.raises(co.FileError, match="constraints"):
        exponents.declare(share=0.4)[0].resume(exponents.PATH, co.OGD(0.2))
