"""The one function through which CVXPY problems are solved."""

import cvxpy as cp
import daqp
import numpy as np
import pytest

from cvxonline.solvers import calls

pytestmark = [pytest.mark.oldest, pytest.mark.filterwarnings("error")]
x = cp.Variable(2)


def projection():
    return calls.problem_of(cp.sum_squares(x - np.array([2.0, 0])), [cp.sum(x) <= 1, x >= 0])


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS", "ECOS", "OSQP", "HIGHS", "DAQP"])
def test_an_answer_is_left_in_the_variables(solver):
    outcome = calls.solve(projection(), solver)
    assert outcome == ("solved", pytest.approx(1, abs=1e-6), True)
    assert x.value == pytest.approx([1, 0], abs=1e-5)


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
def test_an_empty_set_leaves_a_farkas_vector(solver):
    rows = [cp.sum(x) <= -1, x >= 0]
    assert calls.solve(calls.problem_of(x[0], rows), solver).status == "infeasible"
    assert rows[0].dual_value > 0
    assert rows[1].dual_value == pytest.approx([rows[0].dual_value] * 2, rel=1e-6)


def test_the_other_statuses():
    assert calls.solve(calls.problem_of(x[0], [x <= 1]), "CLARABEL").status == "unbounded"
    assert calls.solve(calls.problem_of(cp.sum(cp.exp(x))), "DAQP").status == "unsuitable"
    assert calls.solve(calls.problem_of(cp.Constant(2.0)), "SCS") == ("solved", 2, True)


def test_nothing_warns():
    scale, cube = cp.Parameter(value=2.0, nonneg=True), cp.Variable((2, 2, 2))
    rounded = scale * cp.sum(cp.power(x - scale, 1.2345)) + cp.sum_squares(cube)
    assert calls.solve(calls.problem_of(rounded), "CLARABEL").status == "solved"
    assert not calls.solve(projection(), "CLARABEL", {"max_iter": 1}).converged
    calls.problem_of(cp.hstack([x[0]] * 6000) @ np.ones(6000))


def test_a_panic_is_a_failure(monkeypatch):
    def panic(*problem):
        raise BaseException("panicked")

    monkeypatch.setattr("clarabel.DefaultSolver", panic)
    assert calls.solve(projection(), "CLARABEL").status == "failed"


def test_daqp_gets_its_time_limit(monkeypatch):
    seen, real = {}, daqp.solve
    monkeypatch.setattr(daqp, "solve", lambda *data, **how: seen.update(how) or real(*data, **how))
    calls.solve(projection(), "DAQP")
    assert seen["time_limit"] == 60
