"""What differs between the supported versions of CVXPY makes no difference to a user."""

import cvxpy as cp
import numpy as np
import pytest

import cvxonline as co
from cvxonline.solvers import calls

pytestmark = pytest.mark.oldest


@pytest.mark.parametrize(("atom", "order"), [(cp.norm1, 1), (cp.norm_inf, np.inf)])
def test_a_norm_keeps_its_dimensions(atom, order, rng, tmp_path):
    X, weights = cp.Variable((2, 2)), np.array([[1.0, 2], [3, 5]])
    problem, targets = co.Problem(cp.sum_squares(X), [cp.abs(X) <= 1]), rng.normal(size=(4, 2, 2))
    live, expected = problem.start(co.OGD()), []
    for target, keepdims in zip(targets, [True, False] * 2, strict=True):
        live.save(tmp_path / "run.npz")
        live = problem.resume(tmp_path / "run.npz", co.OGD())
        norms = np.linalg.norm(live.decision - target, order, axis=1, keepdims=keepdims)
        expected.append((weights * norms).sum())
        live.observe(cp.sum(cp.multiply(weights, atom(X - target, axis=1, keepdims=keepdims))))
    assert live.result().loss_values == pytest.approx(expected)
    found = live.result().certificate.verify()
    assert found.verdict == "agrees", str(found)


def test_a_problem_can_be_solved_twice():
    x = cp.Variable(3)
    problem = calls.problem_of(cp.sum_largest(x, 1.5), [cp.sum(x) == 3])
    for solver in ("CLARABEL", "SCS"):
        assert calls.solve(problem, solver).value == pytest.approx(1.5)


@pytest.mark.parametrize("solver", [None, "CLARABEL", "ECOS", "SCS"])
def test_a_second_opinion_comes_from_another_installed_solver(solver, rng):
    x, c = cp.Variable(3), cp.Parameter(3)
    problem = co.Problem(
        cp.sum(cp.huber(x - c)),
        [cp.norm(x) <= 1, x >= 0],
        data={c: rng.normal(size=(4, 3))},
        switching_cost=cp.norm1,
        solver=solver,
    )
    found = problem.run(co.OGD()).certificate.verify()
    assert found.verdict == "agrees" and found.solvers and solver not in found.solvers
