"""Each fast method closes its brackets by itself: a silent fall back on another one fails."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import cvxonline as co
from cvxonline.minimise.methods import Method, fast_methods
from cvxonline.minimise.search import Search


def linear(u, x):
    return cp.sum(u)


def tilted(u, x):
    return cp.sum(u) + cp.sum_squares(cp.diff(x[:3]))


def ridge(u, x):
    return cp.sum_squares(u) + cp.sum_squares(x)


def logistic(u, x):
    return cp.sum(cp.logistic(u)) + cp.sum_squares(x)


def one_row(u, x):
    return cp.logistic(u[0])


def hinge(u, x):
    return cp.sum(cp.pos(u)) + cp.norm1(x) / 10


def softmax(u, x):
    scores = np.arange(20.0) / 20 @ x.reshape((20, 2), order="C")
    return cp.log_sum_exp(u) + cp.log_sum_exp(scores) + cp.sum_squares(x - 1) / 10


def precision(u, x):
    return cp.sum_squares(u) / 10 - cp.log_det(x)


def worst(u, x):
    return cp.norm_inf(u) + cp.sum_largest(cp.abs(x), 2) / 10


def pinball(u, x):
    return cp.sum(cp.maximum(0.9 * u, -0.1 * u))


def groups(u, x):
    return cp.norm(u) + 2 * cp.norm(x[:2]) + cp.abs(x[2]) / 10


def robust(u, x):
    return cp.sum(cp.huber(5 * u, 0.5)) + cp.norm1(x) / 10


def outliers(u, x):
    return cp.sum(cp.huber(5 * u, 0.5)) + cp.sum(cp.huber(x))


SETS = {
    "plane": lambda x: [cp.sum(x) == 1, x[0] == 2 * x[1]],
    "spectrum": lambda x: [x >> 0.1 * np.eye(3), x << 3 * np.eye(3)],
    "short sales": lambda x: [cp.sum(x) == 1, cp.norm1(x) <= 1.2],
    "tail": lambda x: [cp.sum(x) == 1, cp.sum_largest(x, 2) <= 0.6],
    "risk": lambda x: [cp.sum(x) == 1, x >= 0, cp.norm(cp.diff(x)) <= 0.3],
    "space": lambda x: [],
    "ball": lambda x: [cp.norm(x) <= 0.3],
    "l1 ball": lambda x: [cp.norm1(x) <= 0.3],
    "simplex": lambda x: [x >= 0, cp.sum(x) == 1],
    "polytope": lambda x: [cp.abs(x) <= 0.3, cp.sum(x) <= 0.1, x[0] - x[1] <= 0.1],
}
# For each method: losses, sets and dimensions for which the search tries it first.
CASES = {
    Method.ACTIVE_SET: [
        (linear, "polytope", 5),
        *((tilted, k, 5) for k in ("polytope", "simplex")),
    ],
    Method.SIMPLEX: [(linear, "polytope", 101)],
    Method.EXTREME: [(one_row, kind, 5) for kind in ("ball", "simplex", "l1 ball")],
    Method.FIT: [(ridge, "ball", 7), (ridge, "space", 20)],
    Method.SUBSPACE: [(logistic, "ball", 20), (softmax, "space", 40), (logistic, "space", 20)],
    Method.GRADIENTS: [(ridge, "l1 ball", 5), (logistic, "simplex", 70)],
    Method.NEWTON: [
        (ridge, "ball", 4),
        (logistic, "polytope", 5),
        (logistic, "space", 5),
        (outliers, "plane", 5),
    ],
    Method.RELAXED: [(precision, "spectrum", 9)],
    Method.INTERIOR: [
        *((hinge, kind, 5) for kind in ("ball", "polytope", "short sales", "tail", "risk")),
        *((loss, kind, 3) for loss in (worst, pinball, groups) for kind in ("space", "simplex")),
        *((loss, "space", d) for loss, d in ((hinge, 30), (robust, 3), (robust, 8))),
    ],
}


@pytest.mark.parametrize(
    ("method", "loss", "kind", "dimension"),
    [pytest.param(m, *case, id=f"{m.name}-{case[1]}") for m in Method for case in CASES[m]],
)
def test_a_method_closes_its_brackets_alone(method, loss, kind, dimension, rng, monkeypatch):
    x, a, b = cp.Variable(dimension), cp.Parameter((4, dimension)), cp.Parameter(4)
    x = cp.Variable((3, 3), symmetric=True) if kind == "spectrum" else x
    data = {a: rng.normal(size=(3, 4, dimension)), b: rng.normal(size=(3, 4))}
    problem = co.Problem(loss(a @ cp.vec(x, "C") - b, x), SETS[kind](x), data=data)

    def only_this_method(search):
        programs = [part.block.program for part in search.objective.parts]
        assert fast_methods(programs, search.sets, None)[0] is method
        yield next(attempts(search))
        pytest.fail(f"{method} left a bracket open")

    # The polish after interior-point steps is strong enough to hide their failure.
    monkeypatch.setattr("cvxonline.minimise.search.polished", lambda answer: answer)
    attempts = Search._attempts
    monkeypatch.setattr(Search, "_attempts", only_this_method)
    best = problem.dynamic_comparator
    minima = [
        cp.Problem(cp.Minimize(loss(matrix @ cp.vec(x, "C") - shift, x)), SETS[kind](x)).solve(
            cp.CLARABEL
        )
        for matrix, shift in zip(data[a], data[b], strict=True)
    ]
    assert_allclose(best.upper, minima, atol=1e-6)
    assert (np.subtract(best.upper, best.lower) <= 1e-9 * np.abs(best.upper)).all()


@pytest.mark.parametrize("units", [1.0, 1e-7])
def test_vertices_of_a_transport_problem_whose_demands_move(units, rng):
    flows, costs, demands = cp.Variable((3, 4), nonneg=True), cp.Parameter((3, 4)), cp.Parameter(4)
    data = {costs: rng.uniform(1, 9, (6, 3, 4)), demands: units * rng.uniform(1, 2, (6, 4))}
    limits = [cp.sum(flows, 1) <= 3 * units, cp.sum(flows, 0) >= demands]
    best = co.Problem(cp.vdot(costs, flows), limits, data=data).dynamic_comparator
    matrix = np.vstack([np.kron(np.eye(3), np.ones(4)), -np.tile(np.eye(4), 3)])
    for t, (cost, demand) in enumerate(zip(*data.values(), strict=True)):
        expected = linprog(cost.ravel(), matrix, np.append([3.0] * 3, -demand / units))
        assert_allclose(best.points[t].ravel() / units, expected.x, atol=1e-9)
        assert_allclose([best.lower[t], best.upper[t]], units * expected.fun, rtol=1e-10)


@pytest.mark.parametrize("is_kinked", [False, True])
def test_the_nearest_of_many_minimisers_takes_one_program(is_kinked, rng, monkeypatch):
    monkeypatch.setattr("cvxonline.minimise.nearest.Minimisers.by_cuts", pytest.fail)
    charge, base = cp.Variable((3, 5), nonneg=True), cp.Parameter(5)
    limits, total = [charge <= 2, cp.sum(charge, axis=1) == [3, 4, 5]], base + cp.sum(charge, 0)
    loss = cp.norm1(total - 4) if is_kinked else cp.sum_squares(total)
    bases = 2 * rng.normal(size=(4, 5))
    best = co.Problem(loss, limits, data={base: bases}).dynamic_comparator
    for t in range(1, 4):
        base.value, charge.value = bases[t], best.points[t]
        ties = loss <= best.upper[t] + 1e-10 if is_kinked else total == total.value
        distance = cp.sum_squares(charge - best.points[t - 1])
        cp.Problem(cp.Minimize(distance), [*limits, ties]).solve(cp.CLARABEL)
        assert_allclose(best.points[t], charge.value, atol=1e-4)


def test_a_norm_in_a_constraint_places_the_point_to_all_its_digits(rng, monkeypatch):
    monkeypatch.setattr("cvxonline.minimise.search.polished", pytest.fail)
    x, prices, turn = cp.Variable(4), cp.Parameter(4), rng.normal(size=(4, 4))
    limits, costs = [cp.norm(turn @ x) <= 1, cp.norm(x) <= 1e3], rng.normal(size=(5, 4))
    best = co.Problem(prices @ x, limits, data={prices: costs}).dynamic_comparator
    pulls = np.linalg.solve(turn.T, costs.T)
    expected = -np.linalg.solve(turn, pulls / np.linalg.norm(pulls, axis=0)).T
    assert_allclose(best.points, expected, atol=1e-12 * np.abs(expected).max())


@pytest.mark.parametrize("is_round", [False, True])
def test_a_control_problem_whose_states_go_far_takes_few_steps(is_round, rng, monkeypatch):
    monkeypatch.setattr("cvxonline.solvers.interior._MOST_STEPS", 22)
    monkeypatch.setattr("cvxonline.minimise.search.polished", pytest.fail)
    place, speed, push = cp.Variable((16, 2)), cp.Variable((16, 2)), cp.Variable((15, 2))
    goal, goals = cp.Parameter(2), np.array([[40.0, -9.0], [3.0, 4.0], [-20.0, 12.0]])
    limits = [place[0] == 0, speed[0] == 0, cp.norm(push, 2 if is_round else "inf", axis=1) <= 1]
    limits += [cp.diff(place) == speed[:-1] / 2, cp.diff(speed) == push / 2]
    effort = cp.sum_squares(push) if is_round else cp.sum(cp.abs(push))
    loss = cp.sum_squares(place[-1] - goal) + effort / 10
    best = co.Problem(loss, limits, data={goal: goals}).dynamic_comparator
    for goal.value, lower, upper in zip(goals, best.lower, best.upper, strict=True):
        minimum = cp.Problem(cp.Minimize(loss), limits).solve(cp.CLARABEL)
        assert_allclose([lower, upper], minimum, rtol=1e-6)


def test_a_domain_that_the_other_constraints_imply_needs_no_conic_solver(rng, monkeypatch):
    share, cost, tests = cp.Variable(6, nonneg=True), cp.Parameter(6), rng.normal(size=(3, 6))
    loss, costs = cost @ share - cp.log_det(tests @ cp.diag(share) @ tests.T), rng.random((3, 6))
    problem = co.Problem(loss, [cp.sum(share) == 1], data={cost: costs})
    monkeypatch.setattr(Search, "_conic", pytest.fail)
    monkeypatch.setattr("cvxonline.sets.general.General._projected", pytest.fail)
    assert_allclose(problem.domain.project([9.0, 9, 9, 9, 0, 0]), [0.25] * 4 + [0, 0])
    for cost.value, upper in zip(costs, problem.dynamic_comparator.upper, strict=True):
        minimum = cp.Problem(cp.Minimize(loss), [cp.sum(share) == 1]).solve(cp.CLARABEL)
        assert_allclose(upper, minimum, rtol=1e-6)


def test_rounds_far_larger_than_the_rest_do_not_spoil_their_frame(rng, monkeypatch):
    monkeypatch.setattr(Search, "_origin", pytest.fail)
    w, Z, rows = cp.Variable(20), cp.Parameter((30, 20)), rng.normal(size=(20, 30, 20))
    rows[[2, 11]] *= 1e4
    loss = cp.sum(cp.logistic(-Z @ w)) + cp.norm1(w) / 2
    best = co.Problem(loss, data={Z: rows}).dynamic_comparator
    Z.value = rows[0]
    assert_allclose(best.upper[0], cp.Problem(cp.Minimize(loss)).solve(cp.CLARABEL), rtol=1e-7)
    assert_allclose(best.lower, best.upper, rtol=1e-9)


def test_a_flow_that_costs_nothing_needs_no_second_method(rng, monkeypatch):
    monkeypatch.setattr(Search, "_interior", pytest.fail)
    nodes, flow, cost = np.eye(40), cp.Variable(160), cp.Parameter(160)
    arcs = [nodes[i] - nodes[(i + k) % 40] for i in range(40) for k in (1, 3, 7, -5)]
    balance, wanted = np.transpose(arcs), 1e3 * (nodes[0] - nodes[20])
    costs = rng.uniform(5, 50, (8, 160)) * (rng.random((8, 160)) < 0.4)
    limits = [balance @ flow == wanted, flow >= 0, flow <= 1e3]
    best = co.Problem(cost @ flow, limits, data={cost: costs}).dynamic_comparator
    least = [linprog(own, A_eq=balance, b_eq=wanted, bounds=(0, 1e3)).fun for own in costs]
    assert 0 in least
    assert_allclose([best.lower, best.upper], [least, least], rtol=1e-9, atol=1e-12)


def test_equalities_that_leave_one_point():
    X, point = cp.Variable((2, 2)), np.array([[1.0, 2.0], [0.0, -1.0]])
    best = co.Problem([cp.exp(X)[0, 1]] * 2, [point == X]).dynamic_comparator
    assert_allclose([best.lower, best.upper], np.exp(2))


def test_a_huber_loss_with_a_scale_of_its_own_goes_to_a_conic_solver(rng):
    x, scale, aim, aims = cp.Variable(3), cp.Variable(), cp.Parameter(3), rng.normal(size=(2, 3))
    loss, limits = cp.sum(cp.huber(x - aim, t=scale)) + scale, [scale >= 0.1, cp.sum(x) == 5]
    best = co.Problem(loss, limits, data={aim: aims}, solver="CLARABEL").dynamic_comparator
    for aim.value, upper in zip(aims, best.upper, strict=True):
        assert_allclose(upper, cp.Problem(cp.Minimize(loss), limits).solve(cp.CLARABEL), rtol=1e-6)
