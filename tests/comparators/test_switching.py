"""Switching costs, against the same problem written out by hand in CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.oracles import cvxpy_minimum

import cvxonline as co

COSTS = {
    "l1": lambda move: 0.3 * cp.norm1(move),
    "l2": lambda move: cp.norm(move),
    "squared": lambda move: 2 * cp.sum_squares(move),
    "one-sided": lambda move: cp.sum(cp.pos(move)) + 0.1 * cp.sum_squares(move) + 0.01,
    "huber": lambda move: cp.sum(cp.huber(move, 0.1)),
}
SETS = {
    "free": lambda x: [],
    "ball": lambda x: [cp.norm(x) <= 1],
    "simplex": lambda x: [x >= 0, cp.sum(x) == 1],
    "polytope": lambda x: [cp.abs(x) <= 1, x[0] + x[1] <= 0.5, x[1] - x[2] <= 0.2],
    "general": lambda x: [cp.norm(x) <= 1, x >= -0.2],
}
LOSSES = {
    "squares": lambda x, c: cp.sum_squares(x - c),
    "logistic": lambda x, c: cp.logistic(c @ x) + 0.1 * cp.sum_squares(x),
    "l1": lambda x, c: cp.norm1(x - c),
}


def total_cost(loss, cost, points, centres):
    losses = [loss(point, centre) for point, centre in zip(points, centres, strict=True)]
    return cp.sum(losses) + cp.sum([cost(points[t] - points[t - 1]) for t in range(1, len(points))])


@pytest.mark.parametrize("kind", SETS)
@pytest.mark.parametrize("name", COSTS)
def test_costs_and_optima(name, kind, rng):
    cost, constrain = COSTS[name], SETS[kind]
    loss = list(LOSSES.values())[(list(COSTS).index(name) + list(SETS).index(kind)) % 3]
    x, c, centres = cp.Variable(3), cp.Parameter(3), rng.normal(size=(8, 3))
    problem = co.Problem(loss(x, c), constrain(x), data={c: centres}, switching_cost=cost)
    result = problem.run(co.OGD(0.2))
    paid = total_cost(loss, cost, [cp.Constant(each) for each in result.decisions], centres).value
    assert result.switching_costs[0] == 0
    assert result.loss_values.sum() + result.switching_costs.sum() == pytest.approx(paid, abs=1e-10)

    points = [cp.Variable(3) for _ in centres]
    everywhere = [each for point in points for each in constrain(point)]
    offline = cvxpy_minimum(total_cost(loss, cost, points, centres), everywhere)
    fixed = cvxpy_minimum(total_cost(loss, cost, [x] * 8, centres), constrain(x))
    for measure, best in (("dynamic_regret", offline), ("static_regret", fixed)):
        interval = getattr(result.certificate, measure)
        assert_allclose(
            [getattr(result, measure), interval.lower, interval.upper], paid - best, atol=1e-6
        )
    assert result.competitive_ratio == pytest.approx(paid / offline, rel=1e-6)
    assert result.regret(against=problem.dynamic_comparator.points) == pytest.approx(
        result.dynamic_regret
    )
    assert result.certificate.verdict == "not applicable"
    assert "no switching cost" in result.certificate.checks[0].reason


@pytest.mark.parametrize("kind", SETS)
@pytest.mark.parametrize("name", COSTS)
def test_the_proximal_step(name, kind, rng):
    x = cp.Variable(3)
    instance = co.Problem(cp.sum(x), SETS[kind](x), switching_cost=COSTS[name])._instance
    here, gradient = instance.domain.project(rng.normal(size=3) / 2), np.array([2.0, -3, 0.1])
    step = instance.switching(0, instance.domain).step(here, gradient, 0.5)
    objective = gradient @ x + cp.sum_squares(x - here) + COSTS[name](x - here)
    cp.Problem(cp.Minimize(objective), SETS[kind](x)).solve(cp.SCS, eps_abs=1e-11, eps_rel=1e-11)
    assert_allclose(step, x.value, atol=1e-7)


def test_a_fee_that_changes_by_the_round():
    x, c, fee = cp.Variable(), cp.Parameter(), cp.Parameter(nonneg=True)
    data = {c: [0, 1, 1, 0], fee: [9, 9, 0, 0.5]}
    problem = co.Problem(cp.abs(x - c), data=data, switching_cost=lambda move: fee * cp.abs(move))
    assert problem.dynamic_comparator.upper.sum() == pytest.approx(1.5, abs=1e-7)
    result = problem.run(co.OGD(0.5), x0=0)
    assert_allclose(
        result.switching_costs, np.abs(np.diff(result.decisions, prepend=0)) * [0, 9, 0, 0.5]
    )


def test_several_variables_and_their_signs():
    u, v, c = cp.Variable(2, nonneg=True), cp.Variable(), cp.Parameter()
    cost = lambda move: cp.sum(cp.abs(move[u]) ** 3) + cp.abs(move[v])  # noqa: E731
    problem = co.Problem(
        cp.sum_squares(u - c) + cp.square(v - c), data={c: [2, 0, 0]}, switching_cost=cost
    )
    assert_allclose(problem.run(co.OGD(0.5)).switching_costs, [0, 18, 18])


def test_one_round_has_no_move():
    x = cp.Variable()
    result = co.Problem(cp.square(x - 1) + 1, switching_cost=cp.abs).run(co.OGD())
    assert (result.dynamic_regret, result.competitive_ratio) == pytest.approx((1, 2))


def test_the_ratio_needs_a_positive_optimum():
    x, c = cp.Variable(), cp.Parameter()
    result = co.Problem(c * x, [cp.abs(x) <= 1], data={c: [1, 1]}, switching_cost=cp.abs).run(
        co.OGD()
    )
    with pytest.raises(co.Error, match="not positive"):
        _ = result.competitive_ratio
    assert "switching cost" in str(result)


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        (0.1, "function of the move"),
        (lambda move: -cp.norm(move), "concave"),
        (lambda move: move, "scalar"),
    ],
)
def test_bad_costs(cost, message):
    with pytest.raises(co.Error, match=message):
        co.Problem(cp.norm(cp.Variable(2)), switching_cost=cost)


@pytest.mark.parametrize("kind", ["ball", "simplex"])
def test_a_huge_step_neither_trades_for_nothing_nor_leaves_the_set(kind):
    x = cp.Variable(3)
    instance = co.Problem(cp.sum(x), SETS[kind](x), switching_cost=COSTS["l1"])._instance
    here, moves = np.array([0.2, 0.3, 0.5]), instance.switching(0, instance.domain)
    np.testing.assert_array_equal(moves.step(here, np.array([1e-17, 0, 0]), 1e17), here)
    assert instance.domain.contains(moves.step(here, np.array([3.0, -1, 0.4]), 1e7))


def test_a_penalty_bounds_the_best_sequence_on_the_whole_space(rng):
    w, Z, rows = cp.Variable(20), cp.Parameter((5, 20)), rng.normal(size=(4, 5, 20))

    def loss(Z, w):
        return cp.sum(cp.logistic(-Z @ w)) + 0.5 * cp.norm1(w)

    path = cp.Variable((4, 20))
    total = sum(map(loss, rows, path)) + cp.sum(cp.abs(cp.diff(path, axis=0)))
    least = cp.Problem(cp.Minimize(total)).solve(cp.CLARABEL)
    best = co.Problem(loss(Z, w), data={Z: rows}, switching_cost=cp.norm1).dynamic_comparator
    np.testing.assert_allclose([best.lower.sum(), best.upper.sum()], least, rtol=1e-6)
