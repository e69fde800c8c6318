"""Second stages: those without a best response, and the quick route against plain CVXPY."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import cvxonline as co
from cvxonline.minimise import replies

X, Y, Z = cp.Variable(bounds=[1, 2], name="x"), cp.Variable(name="y"), cp.Variable(name="z")
D, S = cp.Parameter(name="d"), cp.Variable((2, 2), PSD=True)
LIMITS = [Y + Z >= D - X, Y >= Z, Z >= 0, Z <= 1]
ENDLESS = {
    "exp": (cp.exp(-Y) + Z, LIMITS),
    "log": (Z - cp.log(Y), LIMITS),
    "ratio": (cp.quad_over_lin(X, Y) + Z**2, LIMITS),
    "faint slope": (Z - 1e-9 * Y, LIMITS),
    "hyperbola": (Z, [cp.geo_mean(cp.hstack([Y, Z])) >= X + D]),
    "matrix": (S[0, 0], [S[0, 1] == X + D]),
}
ATTAINED = {
    "far bound": (cp.exp(-Y) + Z, [*LIMITS, Y <= 300], 0.0),
    "floor": (cp.maximum(cp.exp(-Y), 0.1) + Z, LIMITS, 0.1),
    "idle limit": ((Z - 1) ** 2 + Z, [cp.inv_pos(Y) <= 5, Y + Z >= D - X], 0.75),
    "flat matrix": (S[0, 0] + S[0, 1] ** 2, [cp.trace(S) >= X + D], 0.0),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_a_response_without_a_minimum_is_an_error(name):
    cost, limits = ENDLESS[name]
    problem = co.Problem(X + cost, limits, data={D: [1.0]}, decision=[X])
    with pytest.raises(co.NotAttainedError, match=r"round 1.*Bound the variables"):
        problem.run(co.OGD())


@pytest.mark.parametrize("name", ATTAINED)
def test_a_response_with_many_minimisers_is_none(name):
    cost, limits, least = ATTAINED[name]
    problem = co.Problem(X + cost, limits, data={D: [3.0]}, decision=[X])
    assert problem.losses[0].value(1.5) == pytest.approx(1.5 + least, abs=1e-8)


def test_every_way_to_play_names_the_round(monkeypatch):
    price = cp.Parameter()
    model = X + cp.exp(-Y) + price * Y + Z, [*LIMITS]
    problem = co.Problem(*model, data={D: [1.0] * 3, price: [1.0, 1.0, 0.0]}, decision=[X])
    live = problem.start(co.OGD())
    for _ in range(2):
        live.observe({D: 1.0, price: 1.0})
    for play in (
        lambda: problem.run(co.OGD()),
        lambda: problem.replay([1.0, 1.5, 2.0]),
        lambda: live.observe({D: 1.0, price: 0.0}),
    ):
        with pytest.raises(co.NotAttainedError, match="round 3"):
            play()
    monkeypatch.setattr(replies.Posed, "by_conic", lambda *_: "failed")
    with pytest.raises(co.SolverError, match="round 3"):
        live.observe({D: 2.0, price: 2.0})
    assert live.rounds == 2


def flows(kind, length=1.0, money=1.0):
    rng = np.random.default_rng(0)
    capacity = cp.Variable(2, bounds=[0, 6 * length], name="capacity")
    ship, short = cp.Variable((2, 3), nonneg=True), cp.Variable(3, nonneg=True)
    demand, share = cp.Parameter(3, name="demand"), cp.Parameter(2, nonneg=True, name="share")
    cost = 2 * cp.sum(capacity) + cp.sum(rng.uniform(1, 3, 2) @ ship) + 9 * cp.sum(short)
    cost += {
        "prices": share @ ship[:, 0],
        "yields": cp.sum_squares(ship - length) / length,
        "outages": cp.sum_squares(cp.multiply(share, capacity) - ship[:, 0]) / length,
        "kinks": cp.max(ship) + cp.quad_form(short, np.eye(3) + 1) / length,
    }[kind]
    arrives = share @ ship if kind == "yields" else cp.sum(ship, axis=0)
    available = cp.multiply(share, capacity) if kind == "outages" else capacity
    limits = [cp.sum(ship, axis=1) <= available, arrives + short == demand]
    limits += [cp.abs(ship[0] - ship[1]) <= share[0] * length]
    data = {demand: length * rng.uniform(0.5, 3, (8, 3)), share: rng.uniform(0.5, 1, (8, 2))}
    return cp.Problem(cp.Minimize(money / length * cost), limits), capacity, data


@pytest.mark.parametrize(
    ("kind", "length", "money"),
    [("prices", 1e6, 1e-4), ("yields", 1e-5, 1e7), ("outages", 1e3, 1e-2), ("kinks", 1, 1)],
)
def test_quadratic_stages_need_no_general_solve_in_any_units(kind, length, money, monkeypatch):
    monkeypatch.setattr(replies, "Posed", None)
    written, capacity, data = flows(kind, length, money)
    problem = co.Problem(written, data=data, decision=[capacity])
    result, (plain, capacity, data) = problem.run(co.OGD()), flows(kind)
    pinned = cp.Problem(plain.objective, [*plain.constraints, capacity == (at := cp.Parameter(2))])

    def least(x):
        at.value = x / length
        return money * pinned.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)

    for t, x in enumerate(result.decisions):
        for parameter, values in data.items():
            parameter.value = values[t]
        assert result.loss_values[t] == pytest.approx(least(x), rel=1e-8)
        for z in (0 * x, 0.99 * x, x[::-1]):
            tangent = result.loss_values[t] + problem.losses[t].gradient(x) @ (z - x)
            assert least(z) >= tangent - 1e-7 * money


def test_a_level_that_the_decision_defines_is_played_with_it():
    charge, level = cp.Variable(bounds=[-1, 1], name="charge"), cp.Variable(name="level")
    limits = [level == 0.9 * co.previous(level, initial=1) + charge, level >= 0, level <= 2]
    problem = co.Problem(D * charge, limits, data={D: [1.0, 3.0, 2.0]}, decision=[charge])
    result = problem.run(co.OGD())
    assert result.timing == {"known first": [], "decided": ["charge", "level"], "chosen after": []}
    assert "()" not in str(problem)
    assert result[level] == pytest.approx(0.9 * np.append(1, result[level][:-1]) + result[charge])


@pytest.mark.parametrize("sliver", [1e-5, 1e-8, 1e-12])
def test_a_sliver_of_capacity_needs_no_general_solve(sliver, monkeypatch):
    monkeypatch.setattr(replies, "Posed", None)
    capacity, ship = cp.Variable(2, nonneg=True), cp.Variable((2, 3), nonneg=True)
    short, demand = cp.Variable(3, nonneg=True), cp.Parameter(3)
    cost = cp.sum(cp.multiply(np.array([[2, 3, 4], [1, 1.5, 3]]), ship)) + 9 * cp.sum(short)
    limits = [cp.sum(ship, axis=1) <= capacity, cp.sum(ship, axis=0) + short >= demand]
    problem = co.Problem(cost, limits, data={demand: [[1, 1, 1]]}, decision=[capacity])
    # The sliver saves 1.5 a unit on the second market.
    assert problem.losses[0].value([5, sliver]) == pytest.approx(9 - 1.5 * sliver, abs=2e-14)


def test_a_second_opinion_solves_each_response_again(monkeypatch):
    cost, limits = X + Y**2 + Z**2, [Y + 2 * Z >= D - X, Y >= Z]
    result = co.Problem(cost, limits, data={D: [4.0, 5.0, 6.0]}, decision=[X]).run(co.OGD())
    honest = co.certificate.claims_of

    def claims(run):
        return replace(own := honest(run), losses=own.losses + np.array([0.0, 1e-4, -1e-4]))

    monkeypatch.setattr(co.certificate, "claims_of", claims)
    opinion = result.certificate.verify()
    assert [(each.subject, each.round) for each in opinion.disagreements] == [("loss", 2)]
    assert [(each.subject, each.round) for each in opinion.unconfirmed] == [("loss", 3)]
