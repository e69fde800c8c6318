"""A program that is solved again and again."""

import clarabel
import cvxpy as cp
import numpy as np
import pytest

from cvxonline.solvers.repeated import Limits, Repeated


def test_no_solve_marks_a_later_one():
    ball, hessian = Limits(np.eye(4, 3, -1), [clarabel.SecondOrderConeT(4)]), np.eye(3)
    used = Repeated(hessian, ball)
    targets = np.random.default_rng(0).normal(size=(6, 3)) * np.logspace(3, -1, 6)[:, None]
    for target, radius in zip(targets, [1.0, 2.0, -1.0, 1.0, 0.5, 1.0], strict=True):
        problem = -target, np.array([radius, 0, 0, 0])
        found = used.solve(*problem)
        np.testing.assert_equal(found, Repeated(hessian, ball).solve(*problem))
        if radius < 0:
            assert found is None
        else:
            nearest = target * min(1, radius / np.linalg.norm(target))
            np.testing.assert_allclose(found[0], nearest, atol=1e-5)


@pytest.mark.parametrize("size", [3, 80])
def test_a_linear_program_is_solved_at_its_corner(size):
    box = Limits(np.vstack([np.eye(size), -np.eye(size)]), [clarabel.NonnegativeConeT(2 * size)])
    program, slope = Repeated(np.zeros((size, size)), box), np.linspace(1, 2, size)
    ends = np.repeat([1.0, 7.0], size)
    np.testing.assert_allclose(program.solve(slope, ends).v, -1, rtol=1e-8)
    np.testing.assert_allclose(program.solve(-slope, ends).v, 7, rtol=1e-8)


@pytest.mark.parametrize("fault", ["none", "a repeated equality", "a broken limit"])
def test_many_equalities_give_the_answer_of_plain_cvxpy(fault):
    rng, v = np.random.default_rng(1), cp.Variable(20)
    equal, fit, slope = rng.normal(size=(14, 20)), rng.normal(size=(8, 20)), rng.normal(size=20)
    equal[0] = equal[1] if fault == "a repeated equality" else equal[0]
    # The equalities settle the last row.
    matrix = np.vstack([equal, np.eye(20), -np.eye(20), equal[2] + equal[3]])
    room = np.repeat([0, 0.3, -0.1 if fault == "a broken limit" else 0.1], [14, 40, 1])
    offset = room - matrix @ rng.normal(size=20)
    limits = Limits(matrix, [clarabel.ZeroConeT(14), clarabel.NonnegativeConeT(41)])
    found, rows = Repeated(fit.T @ fit, limits).solve(slope, offset), offset + matrix @ v
    cost = cp.Minimize(cp.sum_squares(fit @ v) / 2 + slope @ v)
    least = cp.Problem(cost, [rows[:14] == 0, rows[14:] >= 0]).solve("CLARABEL")
    if fault == "a broken limit":
        assert found is None and least == np.inf
    else:
        np.testing.assert_allclose(found.v, v.value, atol=1e-6)
        assert found.value == pytest.approx(least, rel=1e-7)
