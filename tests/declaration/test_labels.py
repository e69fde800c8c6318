"""Labelled data is lined up, or refused with the cause. Plain arrays say what is right."""

import datetime
from collections import deque

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import xarray as xr
from numpy.testing import assert_array_equal

import cvxonline as co

pytestmark = pytest.mark.oldest

T, NAMES, TURNED = 6, list("abc"), list("cab")
DAYS = pd.date_range("2024-03-08", periods=T)
rng = np.random.default_rng(0)
C, W = (pd.DataFrame(rng.uniform(0.2, 1, (T, 3)), DAYS, NAMES) for _ in range(2))
x, c, w = cp.Variable(3), cp.Parameter(3, name="c"), cp.Parameter(3, name="w")
A, y = cp.Parameter((3, 3), name="A"), cp.Parameter(3, name="y")
WEIGHTED, REGRESSION = cp.sum_squares(cp.multiply(w, x) - c), cp.sum_squares(A @ x - y)
MATRICES, TARGETS = rng.normal(size=(T, 3, 3)), rng.normal(size=(T, 3))
OGD = co.OGD(0.1)


def batch(data, loss=WEIGHTED, **options):
    return co.Problem(loss, data=data).run(OGD, **options)


def live(rounds, loss=WEIGHTED, **options):
    run = co.Problem(loss).start(OGD, **options)
    for each in rounds:
        run.observe(each)
    return run.result()


def same(result, other):
    assert_array_equal(result.decisions, other.decisions)
    assert_array_equal(result.loss_values, other.loss_values)


def rows(frame, shuffle=False):
    return [
        row.sample(frac=1, random_state=k) if shuffle and k else row
        for k, (_, row) in enumerate(frame.iterrows())
    ]


PLAIN, PLAIN_REGRESSION = {c: C.to_numpy(), w: W.to_numpy()}, {A: MATRICES, y: TARGETS}
either = pytest.mark.parametrize("play", [batch, live])


def levels(frame):
    columns = pd.MultiIndex.from_product([NAMES, [1]], names=["site", "meter"])
    return frame.set_axis(columns, axis=1)


@pytest.mark.parametrize(
    ("centres", "weights"),
    [
        (C, W[TURNED]),
        (C, W[TURNED].sample(frac=1, random_state=1)),
        (C[::-1], W),
        (C, rows(W[TURNED], shuffle=True)),
        (rows(C, shuffle=True), W[TURNED]),
        (C, pd.Series(rows(W, shuffle=True), DAYS, dtype=object)[::-1]),
        (C.tz_localize("UTC"), W.tz_localize("UTC").tz_convert("Asia/Tokyo")[::-1]),
        (C, W.set_axis(DAYS.date)[::-1]),
        (C, W.set_axis(DAYS.astype(str))[::-1]),
        (levels(C), levels(W).iloc[:, ::-1].swaplevel(axis=1)),
        (C.set_axis([7, 8, 9], axis=1), W.set_axis(list("789"), axis=1).iloc[:, ::-1]),
        (C, pl.DataFrame(W[TURNED].to_dict("list"))),
        (pl.DataFrame(C.to_dict("list")), xr.DataArray(W[TURNED])),
        (xr.DataArray(C), xr.DataArray(W[TURNED][::-1])),
        (C, pl.DataFrame(W[TURNED].to_dict("list")).to_struct()),
        # These go by position.
        (C.add_prefix("demand_"), W.add_prefix("price_")),
        (C, pd.DataFrame(W.to_numpy(), DAYS)),
        (C.set_axis(list("aab"), axis=1), W.set_axis(list("aab"), axis=1)),
        (C.set_axis(DAYS[:3].repeat(2)), W.set_axis(DAYS[:3].repeat(2))),
        (pl.Series(C.to_numpy()), pl.Series(W.to_numpy().tolist())),
    ],
)
def test_parameters_line_up(centres, weights):
    same(batch({c: centres, w: weights}), batch(PLAIN))


@pytest.mark.parametrize(
    ("centres", "weights", "message"),
    [
        (C, W.rename(columns={"b": "z"}), "parameter c and the parameter w.*'b' and 'z'"),
        (C.set_axis(list("aab"), axis=1), W.set_axis(list("aba"), axis=1), "'a' is repeated"),
        (C, W.shift(1, freq="D"), "different indexes: 2024-03-08"),
        (C, W.tz_localize("UTC"), "time zone"),
        (C.set_axis([0, 0, 1, 2, 3, 4]), W.set_axis([0, 1, 0, 2, 3, 4]), "0 is repeated"),
        (C, pl.DataFrame(W.to_dict("list")).rename({"a": "z"}), "'a' and 'z'"),
        (C, pl.DataFrame(W.to_dict("list")).lazy(), "LazyFrame"),
        (xr.DataArray(C.values[:3]), xr.DataArray(W.values[:3]).T, "rounds along 'dim_0'"),
        (C, W.to_xarray(), "Dataset"),
        (C, pl.DataFrame({"a": DAYS.to_numpy(), "b": [1] * T, "c": [1] * T}), "column 'a'"),
        (C, W[TURNED].assign(b=np.nan), "missing value.*column 'b'"),
    ],
)
def test_what_cannot_be_matched_is_named(centres, weights, message):
    with pytest.raises(co.DataError, match=message):
        batch({c: centres, w: weights})


def test_an_array_cannot_follow_two_orders():
    scale = cp.Parameter(nonneg=True, name="scale")
    with pytest.raises(co.DataError, match="scale, which has none"):
        batch({c: C, w: W[::-1], scale: np.ones(T)}, scale * WEIGHTED)
    one = {A: pd.DataFrame(MATRICES[0]), y: pd.Series(TARGETS[0])[::-1], w: np.ones(3)}
    with pytest.raises(co.DataError, match="parameter w, which has none"):
        live([one], cp.sum_squares(cp.multiply(w, A @ x - y)))


@either
def test_rounds_line_up(play):
    given = zip(rows(C, shuffle=True), rows(W[TURNED].add_prefix("w"), shuffle=True), strict=True)
    expected = batch({c: C.to_numpy(), w: W[TURNED].to_numpy()})
    same(play([{c: one, w: other} for one, other in given]), expected)


@either
@pytest.mark.parametrize("labels", [list("abz"), list("xyz"), list("aab")])
def test_an_entry_keeps_its_label(play, labels):
    rounds = [{c: C.iloc[0], w: np.ones(3)}, {c: C.iloc[1].set_axis(labels), w: np.ones(3)}]
    with pytest.raises(co.DataError, match="parameter c has other labels in round 2"):
        play(rounds)


@either
@pytest.mark.parametrize("index", [pd.date_range("2024", periods=9), pd.RangeIndex(9)])
def test_a_window_may_slide_along_a_series(play, index):
    series = pd.Series(np.sin(np.arange(9.0)), index)
    windows = [series.iloc[t : t + 3] for t in range(T)]
    expected = batch({c: np.array(windows), w: np.ones((T, 3))})
    same(play([{c: each, w: np.ones(3)} for each in windows]), expected)


@either
@pytest.mark.parametrize(
    "loss",
    [
        REGRESSION,
        cp.sum_squares(x @ A.T - y),
        cp.sum_squares(cp.hstack([A, np.ones((3, 1))]) @ cp.hstack([x, 1]) - y),
        cp.sum_squares(A[:, [2, 0]] @ x[:2] - y),
        cp.sum_squares(cp.sum(cp.multiply(A, x[None]), axis=1) - y),
        cp.sum_squares(A[:2] @ x - y[:2]),
    ],
)
def test_rows_are_told_from_columns_though_both_are_numbered(play, loss):
    frames = [pd.DataFrame(each) for each in MATRICES]
    rounds = [
        {
            A: frame.sample(frac=1, random_state=k).iloc[:, ::-1] if k else frame,
            y: pd.Series(target).sample(frac=1, random_state=k + 10),
        }
        for k, (frame, target) in enumerate(zip(frames, TARGETS, strict=True))
    ]
    expected = batch(PLAIN_REGRESSION, loss).decisions
    assert play(rounds, loss).decisions == pytest.approx(expected, abs=1e-13)


@either
def test_each_batch_has_rows_of_its_own(play):
    ids = [rng.permutation(5)[:3] for _ in range(T)]
    frames = [pd.DataFrame(m, own, NAMES) for m, own in zip(MATRICES, ids, strict=True)]
    expected = batch(PLAIN_REGRESSION, REGRESSION).decisions
    for labelled in (lambda target, own: pd.Series(target, own)[::-1], lambda target, own: target):
        rounds = [{A: frames[t], y: labelled(TARGETS[t], ids[t])} for t in range(T)]
        assert play(rounds, REGRESSION).decisions == pytest.approx(expected, abs=1e-13)
    with pytest.raises(co.DataError, match="cannot be matched"):
        play([{A: frames[0], y: pd.Series(TARGETS[0], [7, 8, 9])}], REGRESSION)


def test_other_variables_keep_their_own_order():
    z = cp.Variable(3)
    loss = cp.sum_squares(x - c) + cp.sum_squares(z - w)
    result = batch({c: C, w: W[TURNED]}, loss)
    assert_array_equal(result[z], batch({c: C.values, w: W[TURNED].values}, loss)[z])


def test_a_covariance_lines_up_along_both_axes():
    Q = cp.Parameter((3, 3), PSD=True)
    loss, risk = cp.quad_form(x, Q) - c @ x, C.cov()
    expected = batch({c: C.values, Q: [risk.values] * T}, loss)
    same(batch({c: C, Q: [risk.loc[TURNED, NAMES[::-1]]] * T}, loss), expected)


def test_slices_and_switching_costs_hide_no_tie():
    z = cp.Variable(4)
    loss = cp.sum_squares(z[:3] - c) + w @ z[:3]
    same(batch({c: C, w: W[TURNED]}, loss), batch(PLAIN, loss))
    with pytest.raises(co.DataError, match="cannot be matched"):
        data = {c: C, w: W.rename(columns={"a": "z"})}
        co.Problem(cp.norm(x - c), data=data, switching_cost=lambda d: cp.norm1(cp.multiply(w, d)))


def test_points_line_up():
    problem, start = co.Problem(WEIGHTED, data={c: C, w: W}), C.iloc[0]
    result = problem.run(OGD, x0=start[TURNED])
    same(result, batch(PLAIN, x0=start.values))
    assert_array_equal(problem.start(OGD, x0=start[TURNED]).decision, start)
    assert_array_equal(problem.domain.project(start[TURNED]), start)
    assert problem.losses[0].value({x: start[TURNED]}) == result.loss_values[0]
    assert result.regret(against=start[TURNED]) == result.regret(against=start.values)
    for against in (W[TURNED][::-1], rows(W, True), pd.DataFrame(W.values), xr.DataArray(W[::-1])):
        assert result.regret(against=against) == result.regret(against=W.values)
    with pytest.raises(co.DataError, match="different indexes"):
        result.regret(against=W.shift(1, freq="D"))
    with pytest.raises(co.DataError, match="'z' and 'a'"):
        result.regret(against=start.rename({"a": "z"}))


def test_a_live_start_sets_the_order_and_its_result_knows_the_labels():
    run = co.Problem(WEIGHTED).start(OGD, x0=C.iloc[0])
    for day in DAYS:
        run.observe({c: C.loc[day, TURNED], w: W.loc[day, TURNED]}, label=day)
    same(result := run.result(), batch(PLAIN, x0=C.values[0]))
    assert result.regret(against=W[TURNED][::-1]) == result.regret(against=W.values)


def test_labels_and_dates_survive_saving(tmp_path):
    problem = co.Problem(REGRESSION)
    run = problem.start(OGD, history=False)
    for t in range(T):
        frame = pd.DataFrame(MATRICES[t], DAYS[:3].shift(t), NAMES)
        run.announce({A: frame[TURNED] if t else frame})
        run.save(tmp_path / "run.npz")
        run = problem.resume(tmp_path / "run.npz", OGD)
        if t:
            with pytest.raises(co.DataError, match="backwards"):
                run.observe({y: TARGETS[t]}, label="2020-01-01")
        run.observe({y: pd.Series(TARGETS[t], frame.index)[::-1]}, label=DAYS[t])
    assert_array_equal(run.decision, batch(PLAIN_REGRESSION, REGRESSION).next_decision)


BACKWARDS = DAYS[[0, 1, 3, 2, 4, 5]]


@pytest.mark.parametrize(
    "index",
    [
        BACKWARDS,
        BACKWARDS.tz_localize("America/New_York"),
        BACKWARDS.to_period("D"),
        pd.Index(BACKWARDS.date),
        BACKWARDS.astype(str),
        pd.MultiIndex.from_arrays([BACKWARDS, range(T)]),
    ],
)
def test_dates_that_run_backwards(index):
    with pytest.raises(co.DataError, match="backwards: round 4 is dated 2024-03-10"):
        batch({c: C.set_axis(index), w: W.values})
    run = co.Problem(WEIGHTED).start(OGD)
    with pytest.raises(co.DataError, match="backwards: round 4 is dated 2024-03-10"):
        for label in index:
            run.observe({c: np.ones(3), w: np.ones(3)}, label=label)
    assert run.rounds == 3


def test_instants_count_and_not_clocks():
    autumn = pd.date_range("2024-11-03 05:00", periods=T, freq="30min", tz="UTC")
    local = autumn.tz_convert("America/New_York")
    for index in (local, local.astype(str), DAYS.insert(2, pd.NaT)[:T], range(T, 0, -1)):
        same(batch({c: C.set_axis(index), w: W.values}), batch(PLAIN))
    run = co.Problem(cp.norm(x)).start(OGD)
    run.observe(label=local[0])
    with pytest.raises(co.DataError, match="time zone"):
        run.observe(label=datetime.date(2030, 1, 1))


MASKED = np.ma.masked_equal([[1.0, 2, 3], [4, -999, 6]], -999)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values",
    [
        list(MASKED),
        tuple(MASKED),
        deque(MASKED),
        [list(row) for row in MASKED],
        MASKED.astype(object),
        np.array([list(row) for row in MASKED], dtype=object),
        np.fromiter(MASKED, dtype=object),
        pd.Series(list(MASKED)),
        [sp.coo_array(np.ones(3)), MASKED[1]],
        [[1, 2, 3], [4, pd.NA, 6]],
        pd.DataFrame(MASKED.tolist(), dtype="Int64"),
        pd.DataFrame([[1, 2, 3], [4, pd.NA, 6]]),
        pl.DataFrame(MASKED.tolist(), orient="row"),
        [pl.Series(row) for row in MASKED.tolist()],
        xr.DataArray(MASKED),
    ],
)
def test_a_masked_entry_is_missing_in_any_container(values):
    with pytest.raises(co.DataError, match=r"missing value.*round 2"):
        co.Problem(cp.norm(x - c), data={c: values})


def test_a_masked_entry_in_a_round_or_a_point():
    problem = co.Problem(cp.norm(x - c))
    for refused in (
        lambda: co.Problem(cp.norm(x - c), data=({c: row} for row in MASKED)),
        lambda: problem.start(OGD).observe({c: MASKED[1]}),
        lambda: problem.start(OGD, x0={x: list(MASKED[1])}),
        lambda: batch({c: MASKED.data}, cp.norm(x - c)).regret(against=list(MASKED)),
    ):
        with pytest.raises(co.DataError, match="missing"):
            refused()
