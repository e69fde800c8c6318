"""Variables, expressions and replayed decisions, against NumPy."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import cvxonline as co

ROUNDS = 5
RNG = np.random.default_rng(0)
FEATURES, LABELS, F = RNG.normal(size=(ROUNDS, 3)), RNG.normal(size=ROUNDS), RNG.normal(size=(3, 2))


def regression(limits=lambda w: [cp.norm(w) <= 2], features=FEATURES, **options):
    w, a, y = cp.Variable(3, name="w"), cp.Parameter(3), cp.Parameter()
    data = {a: features, y: LABELS}
    return w, a, y, co.Problem(cp.square(a @ w - y), limits(w), data=data, **options)


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_a_variable_that_equalities_define(unit):
    f = cp.Variable(2, name="f")
    w, *_, problem = regression(lambda w: [f == unit * F.T @ w, cp.abs(w) <= 1])
    result = problem.run(co.OGD(0.1))
    assert_allclose(result[f], unit * result[w] @ F, atol=1e-12 * unit)
    assert_array_equal(result["f"], result[f])


def test_equalities_whose_matrix_has_data():
    x, f, M = cp.Variable(3), cp.Variable(), cp.Parameter(3)
    problem = co.Problem(cp.sum_squares(x - 1), [f == M @ x], data={M: FEATURES}, known=[M])
    result = problem.run(co.OGD(0.1))
    assert_allclose(result[f], np.vecdot(FEATURES, result[x]), atol=1e-12)


def test_a_variable_that_is_left_open_is_feasible_and_is_saved(tmp_path):
    t = cp.Variable(3, name="t")
    w, a, _, problem = regression(lambda w: [w <= t, -w <= t, cp.sum(t) <= 0.5])
    result = problem.run(co.OGD(0.1), x0=[0.1, -0.1, 0.2])
    assert (result[t] >= np.abs(result[w]) - 1e-8).all()
    assert (result[t].sum(axis=1) <= 0.5 + 1e-8).all()
    result.save(tmp_path / "run.npz")
    co.load(tmp_path / "run.npz").save(tmp_path / "again.npz")
    loaded = co.load(tmp_path / "again.npz")
    assert_array_equal(loaded["t"], result[t])
    assert_array_equal(loaded.evaluate(t - w), result[t] - result[w])
    with pytest.raises(co.Error, match="not the problem that this needs"):
        loaded.evaluate(a @ w)
    with pytest.raises(co.Error, match=r"There are: w, t\. A loaded result knows"):
        loaded[cp.Variable()]


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_expressions_of_any_curvature_and_shape(container):
    w, a, y, problem = regression(features=container(FEATURES))
    result, rate = problem.run(co.OGD(0.1), x0=[0.1, 0.2, 0.3]), cp.Parameter(value=2.0)
    for expression in [
        a @ w,
        a,
        cp.Constant([1.0, 2]),
        rate * cp.multiply(w, w) / y,
        cp.outer(w, a)[:2] @ w,
        cp.quad_form(w, cp.diag(cp.square(a))) if container is np.asarray else w[0],
        cp.sqrt(cp.norm(w) + cp.exp(y)) - cp.log_sum_exp(cp.vstack([a, w]), axis=0),
        cp.maximum(a, w).reshape((3, 1), order="C"),
        cp.sigma_max(cp.outer(a, w)),
    ]:
        values = result.evaluate(expression)
        assert values.shape == (ROUNDS, *expression.shape)
        for t in range(ROUNDS):
            w.value, a.value, y.value = result[w][t], FEATURES[t], LABELS[t]
            assert_allclose(values[t], expression.value, atol=1e-12)


def test_a_live_result_evaluates_too():
    w, a, y, problem = regression()
    live = problem.start(co.OGD(0.1))
    for features, label in zip(FEATURES, LABELS, strict=True):
        live.observe({a: features, y: label})
    assert_allclose(live.result().evaluate(cp.square(a @ w - y)), live.result().loss_values)


def test_what_cannot_be_read_says_why():
    w, a, _, problem = regression()
    result = problem.run(co.OGD())
    for read, message in [
        (lambda: result[a], "use result.evaluate"),
        (lambda: result["v"], "There are: w."),
        (lambda: result.evaluate(w + cp.Variable(3)), "not a variable of the problem"),
        (lambda: result.evaluate(cp.Parameter(3, name="b") @ w), "no data for the parameter b"),
        (lambda: result.evaluate(w >= 0), "give its .expr"),
    ]:
        with pytest.raises(co.Error, match=message):
            read()


def test_a_replay_scores_as_the_run_did(tmp_path):
    features = pd.DataFrame(FEATURES, pd.date_range("2020", periods=ROUNDS), list("abc"))
    w, *_, problem = regression(features=features, switching_cost=cp.sum_squares)
    result = problem.run(co.OGD(0.3))
    frame = pd.DataFrame(result[w], features.index, features.columns)
    rows = [{w: each} for each in result[w]]
    for given in result[w], {"w": result[w]}, frame.iloc[::-1, ::-1], result.to_frame(), rows:
        again = problem.replay(given, name="theirs")
        assert_array_equal(again.decisions, result.decisions)
        assert again.dynamic_regret == result.dynamic_regret
    again.save(tmp_path / "run.npz")
    assert str(co.load(tmp_path / "run.npz")).startswith("theirs, 5 rounds")
    assert problem.replay(problem.static_comparator.point).static_regret == pytest.approx(0)


def test_a_replay_of_several_variables_from_a_frame():
    X, b, c = cp.Variable((2, 2), symmetric=True, name="X"), cp.Variable(name="b"), cp.Parameter()
    problem = co.Problem(cp.sum_squares(X - c) + cp.square(b + c), data={c: LABELS})
    result = problem.run(co.OGD(0.2))
    assert_allclose(problem.replay(result.to_frame()).loss_values, result.loss_values)
    with pytest.raises(co.DataError, match="symmetry"):
        problem.replay({X: np.triu(result[X]), b: result[b]})


def test_an_infeasible_replay_is_never_fine():
    *_, problem = regression()
    points = np.tile([2 + 1e-8, 0, 0], (ROUNDS, 1))
    assert problem.replay(points).certificate.verdict == "not applicable"
    points[2, 0] = 2.001
    with pytest.warns(RuntimeWarning, match="in 1 of 5 rounds, first in round 3"):
        assert problem.replay(points).certificate.verdict == "violated"
    for bad, message in ((points[1:], "has shape"), (points * np.nan, "missing")):
        with pytest.raises(co.DataError, match=message):
            problem.replay(bad)


def test_earlier_decisions_in_expressions_and_replays():
    w, *_, problem = regression(lambda w: [cp.abs(w - co.previous(w, initial=0)) <= 0.2])
    result = problem.run(co.OGD(1.0))
    older = np.vstack([np.ones((2, 3)), result[w][:-2]])
    assert_array_equal(result.evaluate(w - co.previous(w, initial=1, lag=2)), result[w] - older)
    assert problem.replay(result[w]).dynamic_regret == pytest.approx(result.dynamic_regret)
    assert problem.replay(result[w] * (1 + 1e-8)).certificate.verdict == "not applicable"
    with pytest.warns(RuntimeWarning, match="outside the feasible set"):
        assert problem.replay(2 * result[w]).certificate.verdict == "violated"
