"""FixedShare, MLPoly, CoinBetting and MetaGrad, beside their rules written out plainly."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear
from support.certified import distance, free, stream

import cvxonline as co

COSTS = np.random.default_rng(1).normal(size=(40, 3)) + np.array([0.0, 0.3, 0.6])


def linear(limits, costs=COSTS):
    return stream(lambda x, c: c @ x, costs, limits, costs.shape[1])


def simplex(x):
    return [x >= 0, cp.sum(x) == 1]


def test_fixed_share_follows_its_rule_and_states_its_bound():
    x, energy, mixing, played = np.full(3, 1 / 3), 0.0, 0.0, []
    for t, g in enumerate(COSTS, 1):
        played.append(x)
        energy += np.ptp(g) ** 2
        step = 2 * np.sqrt(np.log(3) / energy)
        mixing += step * np.ptp(g) ** 2 / 8 + (t < 40) * np.log1p(1 / t) / step
        x = x * np.exp(-step * g)
        x = x / x.sum() * t / (t + 1) + 1 / (3 * (t + 1))
    result = linear(simplex).run(co.FixedShare())
    assert_allclose(result.decisions, played, atol=1e-12)
    switches = 0, np.count_nonzero(np.diff(COSTS.argmin(axis=1)))
    for check, m in zip(result.certificate.checks, switches, strict=True):
        closed = ((m + 1) * np.log(120) + np.log(40)) / step + np.sqrt(energy * np.log(3)) / 2
        assert check.bound == pytest.approx((m + 1) * np.log(120) / step + mixing, rel=1e-9)
        assert check.verdict == "holds" and check.bound <= closed


def test_fixed_share_recovers_from_a_switch_that_plain_weights_do_not():
    problem = linear(simplex, np.repeat([[0.0, 1.0], [1.0, 0.0]], 200, axis=0))
    shared = problem.run(co.FixedShare(0.5, share=0.01))
    assert shared.dynamic_regret < 25 < 150 < problem.run(co.ExponentiatedGradient(0.5)).total_loss
    assert [(c.verdict, c.is_vacuous) for c in shared.certificate.checks] == [("holds", False)] * 2
    with pytest.raises(co.Error, match="below 1"):
        problem.run(co.FixedShare(share=1))


def test_mlpoly_follows_its_rule_and_states_its_bound():
    x, leads, squares, most, potential, rates, played = np.full(3, 1 / 3), 0, 0, 0, 0, None, []
    for g in COSTS:
        played.append(x)
        r = g @ x - g
        leads, squares, most = leads + r, squares + r**2, max(most, np.abs(r).max())
        earlier, rates = rates, 1 / (most**2 + squares)
        potential += (rates if earlier is None else earlier) @ r**2
        x = rates * np.maximum(leads, 0)
        x = x / x.sum() if x.any() else np.full(3, 1 / 3)
    result = linear(simplex).run(co.MLPoly())
    assert_allclose(result.decisions, played, atol=1e-12)
    bound = np.sqrt(potential / rates[COSTS.sum(axis=0).argmin()])
    assert result.certificate.checks[0].bound == pytest.approx(bound, rel=1e-9)


def test_the_mixer_weighs_experts_as_mlpoly_weighs_entries():
    problem = linear(lambda x: [cp.abs(x) <= 1])
    experts = [co.OGD(step) for step in (0.01, 0.1, 1.0)]
    losses = np.column_stack([problem.run(each).loss_values for each in experts])
    mixed = problem.run(co.Ensemble(co.LearnerPool(experts), co.PolynomialWeights()))
    assert_allclose(mixed.loss_values, linear(simplex, losses).run(co.MLPoly()).loss_values)
    assert co.testing.check_learner(co.Ensemble(mixer=co.PolynomialWeights()), rounds=8).passed


@pytest.mark.parametrize("learner", [co.FixedShare(), co.MLPoly()], ids=repr)
def test_any_simplex_and_any_start_will_do(learner):
    start, corner = np.array([0.0, 0.0, 1.0]), np.array([1.0, -2.0, 0.0])
    plain = linear(simplex).run(learner, x0=start)
    other = linear(lambda x: [x >= corner, cp.sum(x) == 4], 1e-6 * COSTS + 1e-3)
    moved = other.run(learner, x0=corner + 5 * start)
    assert_allclose(moved.decisions, corner + 5 * plain.decisions, atol=1e-9)
    assert plain.decisions[-1, 0] > 0.4 and moved.certificate.verdict != "violated"
    with pytest.raises(co.Error, match=f"{type(learner).__name__} needs a simplex"):
        linear(lambda x: [cp.norm(x) <= 1]).run(learner)


def test_coin_betting_follows_its_rule_and_states_its_bound():
    targets, limit, wealth = COSTS + 30, 1.0, 0.5
    problem = stream(lambda x, c: cp.norm(x - c) / 2, targets, free, 3)
    result = problem.run(co.CoinBetting(wealth=wealth, lipschitz=limit))
    x = result.decisions
    g = (x - targets) / np.linalg.norm(x - targets, axis=1, keepdims=True) / 2
    for t in range(40):
        expected = -(wealth - np.sum(g[:t] * x[:t]) / limit) * g[:t].sum(axis=0) / (limit * (t + 1))
        assert_allclose(x[t], expected, rtol=1e-9)
    far = np.linalg.norm(problem.static_comparator.point)
    bound = limit * (wealth + far * np.sqrt(40 * np.log1p((80 * far / wealth) ** 2)))
    assert result.certificate.checks[0].bound == pytest.approx(bound, rel=1e-6)


def test_coin_betting_finds_a_far_minimiser_without_being_told_its_scale():
    problem = stream(lambda x, c: cp.norm1(x - c), [[1e6, -1e6]] * 400, free)
    result = problem.run(co.CoinBetting())
    assert np.median(result.loss_values[-100:]) < 2e5 and result.certificate.verdict == "holds"


def test_coin_betting_leaves_a_face_as_soon_as_the_losses_turn():
    costs = np.repeat([[1.0], [-1.0]], 200, axis=0)
    result = linear(lambda x: [cp.abs(x) <= 1], costs).run(co.CoinBetting())
    assert result.decisions[199] == -1 and result.decisions[-1] == 1
    assert result.certificate.verdict == "holds"


def test_metagrad_follows_its_rule_and_states_its_bound():
    span, limit = 2 * np.sqrt(3), 5.0
    costs = COSTS + np.array([1.5, 0, 0])
    rates, prior = 0.5 ** np.arange(4) / (2 * span * limit), 1 / np.array([2, 6, 12, 20]) / 0.8
    points, weights, forms, played = np.zeros((4, 3)), prior, [np.eye(3)] * 4, []
    for g in costs:
        played.append(x := (weights * rates) @ points / (weights @ rates))
        r = rates * ((x - points) @ g)
        weights = weights * np.exp(r - r**2)
        for i, rate in enumerate(rates):
            forms[i] = forms[i] + 2 * (rate * span) ** 2 * np.outer(g, g)
            y = points[i] - span**2 * rate * (1 - 2 * r[i]) * np.linalg.solve(forms[i], g)
            root = np.linalg.cholesky(forms[i]).T
            points[i] = lsq_linear(root, root @ y, (-1, 1), "bvls").x
    result = linear(lambda x: [cp.abs(x) <= 1], costs).run(co.MetaGrad(lipschitz=5, horizon=40))
    assert_allclose(result.decisions, played, atol=1e-9)
    variance = np.square(np.vecdot(costs, played + np.sign(costs.sum(axis=0)))).sum()
    bounds = rates * variance + (0.5 - np.log(prior) + np.linalg.slogdet(forms)[1]) / rates
    assert result.certificate.checks[0].bound == pytest.approx(bounds.min(), rel=1e-9)


@pytest.mark.parametrize(
    "kind", [lambda _: co.CoinBetting(), lambda span: co.MetaGrad(diameter=span)]
)
def test_they_restart_when_gradients_grow_and_ignore_units(kind):
    targets = COSTS * np.geomspace(0.01, 3, 40)[:, None]
    result = stream(distance, targets, size=3).run(kind(2))
    assert 3 < (result.trace["age"] == 0).sum() < 15 and result.certificate.verdict != "violated"
    other = stream(
        lambda x, c: 1e9 * distance(x, c), 1e-4 * targets, lambda x: [cp.norm(x) <= 1e-4], 3
    )
    assert_allclose(1e4 * other.run(kind(2e-4)).decisions, result.decisions, atol=1e-9)


def test_coin_betting_is_not_thrown_by_a_limit_that_never_binds(rng):
    x, aim = cp.Variable(2), cp.Parameter(2)
    loss, data = cp.sum_squares(x - aim), {aim: 3 + rng.normal(size=(30, 2))}
    free, idle = (
        co.Problem(loss, limits, data=data).run(co.CoinBetting())
        for limits in ([], [cp.abs(x) <= 1e6])
    )
    assert idle.total_loss < 2 * free.total_loss
