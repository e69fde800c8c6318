"""The learners with a look-ahead, against worked values and plain CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.certified import broken

import cvxonline as co
from cvxonline.model import ahead

# The decisions, the regret, and the bound on it or, for the last, on the competitive ratio.
WORKED = {
    co.MPC: (
        [-0.04545454545, 0.06611570248, 0.5815176559, 0.38767843727],
        0.07504622142,
        0.58579868196,
    ),
    co.AFHC: (
        [0.06060606061, -0.09090909091, 0.56749311295, 0.37832874197],
        0.06233185121,
        0.39253442678,
    ),
    co.RHGD: (
        [0.1049382716, -0.0987654321, 0.34567901235, 0.32098765432],
        0.11376635462,
        8.46148292542,
    ),
    co.BalancedDescent: ([0.25, -0.375, 0.8125, 0.40625], 1.00154479624, 2.0),
}


@pytest.mark.parametrize("kind", WORKED)
def test_worked_values(kind):
    x, v = cp.Variable(bounds=[-1, 1]), cp.Parameter()
    loss = cp.square(x - v) / 2 + cp.square(x - co.previous(x, initial=0))
    result = co.Problem(loss, data={v: [0.5, -1, 2, 0]}).run(kind(), feedback=co.Lookahead(2))
    (decisions, regret, bound), checks = WORKED[kind], result.certificate.checks
    assert_allclose([*result.decisions, result.dynamic_regret], [*decisions, regret], atol=1e-9)
    assert_allclose(checks[kind is co.BalancedDescent].bound, bound, atol=1e-6)
    assert_allclose([checks[1].measured, result.competitive_ratio], 1 + regret / 2.0409356725146)
    assert [each.verdict for each in checks] == ["holds"] * 2


def box(x, last):
    return [cp.abs(x) <= 1]


def squares(x, a, third):
    return cp.sum_squares(x - a)


# The loss, the constraints, and the cost of a move.
MODELS = {
    "regression": (
        lambda x, a, _: cp.square(a @ x - 1) + cp.sum_squares(x),
        lambda *_: [],
        cp.sum_squares,
    ),
    "fee": (squares, lambda x, _: [cp.norm(x) <= 1], lambda move: 0.3 * cp.norm1(move)),
    "portfolio": (
        lambda x, a, _: -cp.log((5 + a) @ x) + cp.sum_squares(x) / 9,
        lambda x, _: [x >= 0, cp.sum(x) == 1],
        lambda move: cp.sum(cp.huber(move, 0.1)),
    ),
    "storage": (
        lambda x, a, _: a[0] * x[0] + cp.square(x[0]) / 9,
        lambda x, last: [x[1] == 0.9 * last[1] + x[0], x[1] >= 0, cp.abs(x) <= 1],
        None,
    ),
    "turnover": (squares, lambda x, last: [cp.norm1(x - last) <= 0.4, x[0] >= -0.2], None),
    "lag": (lambda x, a, third: cp.norm1(x - third - a) + cp.sum_squares(x), box, None),
    "toll": (lambda x, a, _: cp.sum_squares(x - a), box, cp.norm),
}


def declared(name, targets, units=1.0, factor=1.0):
    (loss, limits, fee), x, a = MODELS[name], cp.Variable(2), cp.Parameter(2)
    earlier = (co.previous(x, initial=0.1 * units, lag=lag) for lag in (1, 3))
    z, last, third = (cp.multiply(1 / units, each) for each in (x, *earlier))
    cost = fee and (lambda move: factor * fee(cp.multiply(1 / units, move)))
    return co.Problem(
        factor * loss(z, a, third), limits(z, last), data={a: targets}, switching_cost=cost
    )


def plan(name, targets, past):
    """The cheapest points after `past`, which starts with three initial values."""
    (loss, limits, fee), x = MODELS[name], [*past, *(cp.Variable(2) for _ in targets)]
    rounds = range(len(past), len(x))
    terms = [loss(x[t], a, x[t - 3]) for t, a in zip(rounds, targets, strict=True)]
    terms += [fee(x[t] - x[t - 1]) for t in rounds if fee and t > 3]
    constraints = [each for t in rounds for each in limits(x[t], x[t - 1])]
    cp.Problem(cp.Minimize(cp.sum(terms)), constraints).solve("SCS", eps=1e-10)
    return [x[t].value for t in rounds]


@pytest.mark.parametrize("name", MODELS)
def test_plans_agree_with_cvxpy_in_any_units(name, rng, monkeypatch):
    monkeypatch.setattr(ahead, "_FLOATS", 0)
    targets, units = rng.normal(size=(5, 2)), np.array([2.0**-20, 2.0**20])
    receding, copies = [np.full(2, 0.1)] * 3, []
    for t in range(5):
        receding.append(plan(name, targets[t : t + 2], receding)[0])
    for cuts in ([2, 4], [1, 3]):
        copies.append(receding[:3])
        for own in np.split(targets, cuts):
            copies[-1] += plan(name, own, copies[-1])
    problem = declared(name, targets, units, 1e-6)
    for learner, path in (co.MPC(), receding), (co.AFHC(), np.mean(copies, axis=0)):
        decisions = problem.run(learner, feedback=co.Lookahead(2)).decisions
        assert_allclose(decisions / units, path[3:], atol=2e-5)


def test_variables_that_respond_are_planned_too(rng):
    x, y, a = cp.Variable(), cp.Variable(2, nonneg=True), cp.Parameter()
    limits = [x + cp.sum(y) >= a, y[0] <= 0.5, cp.abs(x - co.previous(x, initial=0)) <= 0.3]
    data = {a: rng.uniform(0, 2, 4)}
    problem = co.Problem(cp.square(x) + y @ [1, 3], limits, data=data, decision=[x])
    assert abs(problem.run(co.MPC(), feedback=co.Lookahead(4)).dynamic_regret) < 1e-6


def test_rhgd_takes_w_gradient_steps_on_the_whole_cost(rng):
    targets, x, a, scales = (
        rng.normal(size=(6, 2)),
        cp.Variable(2),
        cp.Parameter(2),
        np.array([1, 2]),
    )
    problem = co.Problem(
        cp.sum_squares(x - a),
        box(x, None),
        data={a: targets},
        switching_cost=lambda m: scales @ m**2,
    )
    y = np.clip(np.vstack([[0, 0], targets[:-1]]), -1, 1)
    for _ in range(3):
        pulls = 2 * scales * np.diff(y, axis=0, prepend=y[:1], append=y[-1:])
        y = np.clip(y - (2 * (y - targets) - np.diff(pulls, axis=0)) / (2 + 4 * 4), -1, 1)
    result = problem.run(co.RHGD(), feedback=co.Lookahead(3))
    assert_allclose(result.decisions, y, atol=1e-12)
    assert result.certificate.verdict == "holds"


def test_a_forecast_that_cannot_be_met_shortens_the_plan():
    x, demand = cp.Variable(), cp.Parameter()
    limits = [x >= demand, x <= co.previous(x, initial=0) + 1]
    problem = co.Problem(cp.square(x), limits, data={demand: [0, 0, 0, 3]})
    assert_allclose(
        problem.run(co.MPC(), feedback=co.Lookahead(3)).decisions, [0, 1, 2, 3], atol=1e-9
    )
    wild = co.Lookahead(3, {demand: [0, 0, 9, 3]})
    with pytest.raises(co.EmptySetError, match="round 4"):
        problem.run(co.MPC(), feedback=wild)
    assert_allclose(problem.interrupted.decisions, [0, 0, 0], atol=1e-9)


@pytest.mark.parametrize("kind", WORKED)
def test_a_twin_that_never_moves_is_violated(kind):
    x, a = cp.Variable(2), cp.Parameter(2)
    data = {a: np.tile([0.8, 0.0], (40, 1))}
    problem = co.Problem(
        cp.sum_squares(x - a), box(x, None), data=data, switching_cost=cp.sum_squares
    )
    for own, verdict in (kind, "holds"), (broken(kind, "never moves"), "violated"):
        assert problem.run(own(), feedback=co.Lookahead(3)).certificate.verdict == verdict


def test_a_plan_heeds_limits_in_large_units():
    x, a = cp.Variable(2), cp.Parameter(2)
    limits, data = [cp.sum(x) <= 1e12, x >= 0], {a: np.full((3, 2), 3e12)}
    loss = cp.abs(x[0] - a[0]) + 2 * cp.abs(x[1] - a[1])
    problem = co.Problem(loss, limits, data=data, switching_cost=cp.norm)
    decisions = problem.run(co.MPC(), feedback=co.Lookahead(2)).decisions
    assert_allclose(decisions / 1e12, [[0, 1]] * 3, atol=1e-7)


def test_plans_follow_data_that_changes_its_scale(rng):
    x, a = cp.Variable(2), cp.Parameter(2)
    targets = (sizes := np.repeat([1e-7, 1e5, 1], 4)[:, None]) * rng.normal(size=(12, 2))
    problem = co.Problem(
        cp.norm1(x - a), data={a: targets}, switching_cost=lambda m: cp.norm1(m) / 4
    )
    errors = (problem.run(co.MPC(), feedback=co.Lookahead(2)).decisions - targets) / sizes
    # Two plans span a change of scale, and have the accuracy of the larger.
    assert_allclose(np.delete(errors, [3, 8], axis=0), 0, atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "offset", "gap"),
    [
        (cp.sum_squares, 2.0**20, 1.0),
        (cp.sum_squares, 0.0, 2.0**-26),
        (cp.norm1, 2.0**10, 2.0**-20),
        (lambda r: cp.sum_squares(cp.pos(r)), 2.0**20, 1.0),
    ],
)
def test_a_whole_plan_is_the_best_sequence_in_any_coordinates(loss, offset, gap):
    rng, x = np.random.default_rng(0), cp.Variable(3)
    A, targets = rng.normal(size=(5, 3)), rng.normal(size=(4, 5))
    basis = np.array([[1, 1, 0], [0, gap, 0], [0, 0, 1e-6]])
    start, b = np.linalg.solve(basis, [offset, 0, -offset]), cp.Parameter(5)
    move = basis @ (x - co.previous(x, initial=start))
    cost = loss(A @ (basis @ x - [offset, 0, -offset]) - b) + cp.norm(move)
    result = co.Problem(cost, data={b: targets}).run(co.MPC(), feedback=co.Lookahead(4))
    z = [0, *(cp.Variable(3) for _ in targets)]
    plain = sum(loss(A @ z[t + 1] - targets[t]) + cp.norm(z[t + 1] - z[t]) for t in range(4))
    assert result.total_loss == pytest.approx(cp.Problem(cp.Minimize(plain)).solve(), rel=1e-6)


@pytest.mark.parametrize("size", [cp.norm, lambda u: cp.sum(cp.exp(cp.abs(u))) / 6])
def test_a_plan_under_dynamics_and_a_curved_limit_is_that_of_cvxpy(size, rng):
    x, a, targets = cp.Variable(4), cp.Parameter(2), 2 * rng.normal(size=(6, 2))

    def limits(x, last):
        return [x[:2] == 0.9 * last[:2] + x[2:], size(x[2:]) <= 0.5]

    problem = co.Problem(
        cp.sum_squares(x[:2] - a), limits(x, co.previous(x, initial=0)), data={a: targets}
    )
    result = problem.run(co.MPC(), feedback=co.Lookahead(6))
    path = cp.Variable((7, 4))
    every = [path[0] == 0, *(each for t in range(6) for each in limits(path[t + 1], path[t]))]
    best = cp.Problem(cp.Minimize(cp.sum_squares(path[1:, :2] - targets)), every).solve()
    assert result.total_loss == pytest.approx(best, rel=1e-6)
    assert result.certificate.verdict != "violated"


@pytest.mark.parametrize("size", [1, 6])
def test_plans_under_dynamics_with_data_in_their_matrix_are_those_of_cvxpy(size, rng):
    x, u, gain, a = cp.Variable(size), cp.Variable(size), cp.Parameter(size), cp.Parameter(size)
    gains, targets = rng.choice([0, 0.5, 2], (10, size)), 2 * rng.normal(size=(10, size))

    def own(x, u, last, gain, a):
        cost = cp.norm1(x - a) + cp.sum_squares(u)
        return cost, [x == 0.9 * last + cp.multiply(gain, u), u >= -0.3, u <= 0.5]

    data, last = {gain: gains, a: targets}, co.previous(x, initial=0)
    problem = co.Problem(*own(x, u, last, gain, a), data=data, known=[gain])
    result = problem.run(co.MPC(), feedback=co.Lookahead(8))
    pasts = np.vstack([np.zeros(size), result[x][:-1]])
    assert_allclose(result[x], 0.9 * pasts + gains * result[u], atol=1e-10)
    for t in (0, 1, 5):
        states, inputs = ([cp.Variable(size) for _ in gains[t : t + 8]] for _ in range(2))
        rounds = map(own, states, inputs, [pasts[t], *states], gains[t:], targets[t:])
        costs, limits = zip(*rounds, strict=True)
        whole = cp.Problem(cp.Minimize(sum(costs)), [c for each in limits for c in each])
        whole.solve("SCS", eps=1e-10)
        assert_allclose(result[u][t], inputs[0].value, atol=1e-4)


@pytest.mark.parametrize("size", [cp.norm1, cp.norm, lambda m: cp.lambda_max(cp.diag(m))])
def test_a_point_that_misses_a_curved_limit_on_the_move_is_moved_in(size, rng):
    class Overshooting(co.MPC):
        def update(self, state, window, context):
            (x, *_), _ = window.plan()
            return state._replace(x=window.member(x + 1e-3, context))

    x, a = cp.Variable(2), cp.Parameter(2)
    limits = [size(x - co.previous(x, initial=0, lag=2)) <= 0.4, x[0] <= 0.7]
    problem = co.Problem(cp.sum_squares(x - a), limits, data={a: rng.uniform(2, 3, (6, 2))})
    points = np.vstack([np.zeros((2, 2)), problem.run(Overshooting()).decisions])
    assert_allclose([size(move).value for move in points[2:] - points[:-2]], 0.4, atol=1e-7)
    assert points[:, 0].max() <= 0.7 + 1e-9


@pytest.mark.parametrize("learner", [co.MPC(), co.AFHC()], ids=repr)
@pytest.mark.parametrize("size", [cp.norm1, cp.norm])
def test_a_state_that_comes_to_rest_at_zero_stays_feasible(learner, size, rng):
    place, speed, push, wind = cp.Variable(2), cp.Variable(2), cp.Variable(2), cp.Parameter(2)
    was, went = co.previous(place, initial=5), co.previous(speed, initial=0)
    limits = [place == was + went, speed == went + push + wind, size(push) <= 3]
    data = {wind: 0.2 * rng.normal(size=(14, 2))}
    problem = co.Problem(size(push) + 3 * size(place), limits, data=data, known=[wind])
    result = problem.run(learner, feedback=co.Lookahead(5))
    assert np.abs(result[place][-1]).max() < 1 and result.certificate.verdict == "not applicable"


def test_the_worked_case_of_a_loss_with_memory():
    """c (x_t + x_(t-1)) / 2 with x_0 = x_1, and steps that allow for the memory."""
    x, now, before = cp.Variable(bounds=[-1, 1]), cp.Parameter(), cp.Parameter()
    slopes, shares = np.array([1.0, -0.5, 1.0, 0.5]), np.array([1.0, 0.5, 0.5, 0.5])
    data = {now: shares * slopes, before: (1 - shares) * slopes}
    problem = co.Problem(now * x + before * co.previous(x, initial=0), data=data)
    steps = 2 / np.sqrt(2 * np.cumsum(np.abs(slopes) * (np.abs(slopes) + 1)))
    result = problem.run(co.OGD(steps / shares))
    assert_allclose(result.decisions, [0.0, -1.0, -0.5735985672887791, -1.0], atol=1e-9)
    assert result.static_regret == pytest.approx(1.0698010745334157, abs=1e-9)
