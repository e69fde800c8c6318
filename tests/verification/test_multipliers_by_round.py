"""The dynamic comparator's multipliers against those of hand-written CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxonline as co

EXACT = {"solver": "SCS", "eps_abs": 1e-11, "eps_rel": 1e-11, "warm_start": False}


def assert_as_cvxpy(objective, constraints, data, settings=EXACT, **timing):
    best = co.Problem(objective, constraints, data=data, **timing).dynamic_comparator
    plain = cp.Problem(objective, constraints)
    for t in range(len(best.values)):
        for parameter, values in data.items():
            parameter.value = values[t]
        plain.solve(**settings)
        for constraint in constraints:
            ours, theirs = best.dual(constraint), constraint.dual_value
            assert isinstance(ours, list) == isinstance(theirs, list)
            for own, other in zip(ours, theirs) if isinstance(ours, list) else [(ours, theirs)]:  # noqa: B905
                assert own[t].shape == np.shape(other)
                assert_allclose(own[t], other, rtol=1e-6, atol=1e-6)
    return best


def test_the_prices_of_a_power_flow():
    rng, buses = np.random.default_rng(0), np.eye(12)
    lines = [(i, (i + 1) % 12) for i in range(12)] + [(i, (i + 5) % 12) for i in range(0, 12, 3)]
    A, plants = np.array([buses[i] - buses[j] for i, j in lines]), buses[:, ::4]
    p, angle, flow, shed = cp.Variable(3), cp.Variable(12), cp.Variable(16), cp.Variable(12)
    load = cp.Parameter(12)
    constraints = [
        balance := plants @ p + shed - load == A.T @ flow,
        flow == cp.multiply(100 / rng.uniform(0.05, 0.3, 16), A @ angle),
        *(angle[0] == 0, cp.abs(flow) <= 75, p >= 50, p <= 300, shed >= 0, shed <= load),
    ]
    cost = 0.008 * cp.sum_squares(p) + np.array([7, 12, 9]) @ p + 5000 * cp.sum(shed)
    data = {load: np.outer([300, 420, 520], rng.dirichlet(5 * np.ones(12)))}
    tight = {"solver": "CLARABEL", "tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}
    best = assert_as_cvxpy(cp.Minimize(cost), constraints, data, tight, known=[load])
    assert np.ptp(best.dual(balance), axis=1).max() > 1  # a line is congested


@pytest.mark.parametrize(
    "limits",
    [
        lambda x: [cp.norm(x) <= 1, cp.Zero(x[0] - x[1]), cp.NonNeg(x[2] + 0.1)],
        lambda x: [cp.SOC(1 - x[0], x[1:]), x[0] >= 0],
        lambda x: [cp.SOC(np.ones(2), x.reshape((2, 2), order="C"), axis=1)],
        lambda x: [cp.ExpCone(x[0], x[1], x[2]), x[1] >= 0.2, x <= 1e9],
        lambda x: [cp.PowCone3D(x[0] + 3, x[1] + 3, 5 * x[2], 0.3)],
        lambda x: [cp.bmat([[x[0], x[1]], [x[1], x[2]]]) >> 0, cp.sum(x) == 1],
        lambda x: [x.reshape((2, 2), order="F") <= np.array([[0, 1], [-1, 0.5]])],
    ],
)
def test_cones(limits):
    x, target = cp.Variable(4), cp.Parameter(4)
    data = {target: np.array([[2.0, -1, 1.5, 3], [0.5, 2, -2, 1]])}
    settings = EXACT if "Exp" not in str(limits(x)) else EXACT | {"normalize": False}
    assert_as_cvxpy(cp.Maximize(-cp.sum_squares(x - target)), limits(x), data, settings)


@pytest.mark.parametrize(("unit", "money"), [(1, 1), (1e6, 1e-6), (1e-6, 1e8)])
def test_units_do_not_matter(unit, money):
    x, demand = cp.Variable(2), cp.Parameter()
    balance, cap = cp.sum(x) == demand, x <= unit
    loss = money * (cp.square(x[0] / unit) + 3 * cp.square(x[1] / unit))
    best = co.Problem(loss, [balance, cap], data={demand: [unit, 1.8 * unit]}).dynamic_comparator
    assert_allclose(best.dual(balance) * unit / money, [-1.5, -4.8], rtol=1e-7)
    assert_allclose(best.dual(cap) * unit / money, [[0, 0], [2.8, 0]], atol=1e-7)


def test_a_minimum_of_zero_has_no_price():
    x, c = cp.Variable(2), cp.Parameter(2)
    cap = cp.norm(x) <= 1
    best = co.Problem(cp.sum_squares(x - c), cap, data={c: [[0.1, 0.3], [3, 0]]}).dynamic_comparator
    assert_allclose(best.dual(cap), [0, 4], atol=1e-7)


def test_the_best_sequence_with_a_switching_cost():
    targets = 2 * np.random.default_rng(0).normal(size=(8, 2))
    x, c, path = cp.Variable(2), cp.Parameter(2), cp.Variable((8, 2))
    cap, caps = cp.norm(x) <= 1, cp.norm(path, axis=1) <= 1
    problem = co.Problem(
        cp.sum_squares(x - c), [cap], data={c: targets}, switching_cost=cp.sum_squares
    )
    total = cp.sum_squares(path - targets) + cp.sum_squares(cp.diff(path, axis=0))
    cp.Problem(cp.Minimize(total), [caps]).solve(**EXACT)
    assert_allclose(problem.dynamic_comparator.dual(cap), caps.dual_value, atol=1e-6)


def test_only_the_problems_own_constraints_have_any():
    x = cp.Variable()
    floor = x >= 1
    best = co.Problem(cp.square(x), [floor, floor]).dynamic_comparator
    assert_allclose(best.dual(floor), [2])
    with pytest.raises(co.Error, match="not one of the problem's constraints"):
        best.dual(x >= 1)
    with pytest.raises(co.Error, match="one CVXPY constraint, not list"):
        best.dual([floor])


@pytest.mark.parametrize("stretch", [3, 50])
def test_the_best_sequence_with_ramps_and_a_lag(stretch, monkeypatch):
    monkeypatch.setattr("cvxonline.verification.stretches._ROUNDS", stretch)
    targets, start = 2 * np.random.default_rng(0).normal(size=(8, 2)), np.array([[0.1, 0], [1, 0]])
    x, c, path = cp.Variable(2), cp.Parameter(2), cp.Variable((8, 2))
    ramp = cp.norm(x - co.previous(x, initial=start[1])) <= 0.5
    older = x - co.previous(x, initial=start, lag=2)
    problem = co.Problem(cp.sum_squares(x - c) + cp.sum_squares(older), [ramp], data={c: targets})
    whole = cp.vstack([start, path])
    ramps = cp.norm(path - whole[1:-1], axis=1) <= 0.5
    total = cp.sum_squares(path - targets) + cp.sum_squares(path - whole[:-2])
    cp.Problem(cp.Minimize(total), [ramps]).solve(**EXACT)
    assert ramps.dual_value.max() > 1
    assert_allclose(problem.dynamic_comparator.dual(ramp), ramps.dual_value, atol=1e-6)


@pytest.mark.parametrize("penalty", [cp.sum, lambda s: cp.sum_squares(s + s[::-1] + 1)])
def test_constraints_on_variables_that_respond(penalty):
    x, short, demand = cp.Variable(2), cp.Variable(2), cp.Parameter(2)
    constraints = [x + short >= demand, short >= 0, cp.sum(x) <= 3]
    objective = cp.Minimize(cp.sum_squares(x) + 3 * penalty(short))
    assert_as_cvxpy(
        objective, constraints, {demand: np.array([[1, 4.0], [2.5, 0.3]])}, decision=[x]
    )


def test_a_constraint_whose_atom_holds_a_problem():
    x, y, c = cp.Variable(2), cp.Variable(2), cp.Parameter(2)
    cap = cp.suppfunc(y, [cp.norm(y) <= 1])(x) <= 1
    best = co.Problem(cp.sum_squares(x - c), [cap], data={c: [[3, 0], [0, 0.5]]}).dynamic_comparator
    assert_allclose(best.dual(cap), [4, 0], atol=1e-6)
