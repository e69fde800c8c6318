"""ProximalOGD, Scream and AutoTuned where moving costs."""

import cvxpy as cp
import numpy as np
import pytest

import cvxonline as co
from cvxonline.testing import check_learner


def tracking(centres, cost, constraints=lambda x: [cp.abs(x) <= 1]):
    x, c = cp.Variable(centres.shape[1]), cp.Parameter(centres.shape[1])
    return co.Problem(cp.sum_squares(x - c), constraints(x), data={c: centres}, switching_cost=cost)


def total(result):
    return result.loss_values.sum() + result.switching_costs.sum()


@pytest.mark.parametrize("carry", [False, True])
def test_proximal_ogd_conforms(carry):
    assert not check_learner(co.ProximalOGD(carry=carry), rounds=12).refused


@pytest.mark.parametrize(
    ("cost", "constraints"),
    [
        (lambda move: 0.5 * cp.norm1(move), lambda x: [x >= 0, cp.sum(x) == 1]),
        (lambda move: 0.5 * cp.norm(move), lambda x: [cp.abs(x) <= 0.4]),
        (lambda move: 2 * cp.sum_squares(move), lambda x: [cp.norm(x) <= 0.5]),
    ],
)
def test_each_step_solves_the_proximal_problem(cost, constraints, rng):
    centres = rng.standard_normal((6, 3))
    decisions = tracking(centres, cost, constraints).run(co.ProximalOGD(0.3)).decisions
    y = cp.Variable(3)
    for x, centre, following in zip(decisions, centres, decisions[1:], strict=False):
        objective = 2 * (x - centre) @ y + cp.sum_squares(y - x) / 0.6 + cost(y - x)
        least = cp.Problem(cp.Minimize(objective), constraints(y)).solve(solver="CLARABEL")
        np.testing.assert_allclose(following, y.value, atol=1e-4)
        y.value = following
        assert objective.value <= least + 1e-7


def test_a_fee_gives_a_no_trade_region(rng):
    centres = 0.3 * rng.standard_normal((100, 3))
    decisions = tracking(centres, lambda move: 0.8 * cp.norm1(move)).run(co.ProximalOGD()).decisions
    is_within = np.abs(2 * (decisions - centres))[:-1] <= 0.8
    np.testing.assert_array_equal(np.diff(decisions, axis=0) == 0, is_within)
    assert 0.3 < is_within.mean() < 0.95


def test_carrying_follows_a_pull_that_is_weaker_than_the_fee():
    x = cp.Variable()
    problem = co.Problem([0.4 * x] * 200, [cp.abs(x) <= 1], switching_cost=cp.abs)
    stuck, carried = (problem.run(co.ProximalOGD(carry=carry)) for carry in (False, True))
    assert not stuck.decisions.any()
    assert carried.decisions[-1] < -0.7
    assert carried.dynamic_regret < stuck.dynamic_regret / 2
    assert stuck.certificate.verdict == carried.certificate.verdict == "holds"


@pytest.mark.parametrize(
    ("learner", "plain"),
    [
        (co.ProximalOGD(), co.OGD()),
        (co.ProximalOGD(carry=True), co.OGD()),
        (co.Scream(), co.Ader()),
    ],
)
def test_without_a_cost_they_are_the_plain_learners(learner, plain, rng):
    problem = tracking(rng.standard_normal((30, 2)), None)
    np.testing.assert_allclose(
        problem.run(learner).decisions, problem.run(plain).decisions, atol=1e-12
    )


def test_counting_the_cost_pays_where_chasing_the_target_does_not():
    # Following the target saves about 0.25 a round in loss, and costs about 0.5 in fees.
    centres = 0.7 * np.sin(np.arange(600) / 4)[:, None]
    problem = tracking(centres, lambda move: 5 * cp.norm1(move))
    auto = co.AutoTuned()
    blind = co.Ensemble(auto.pool, auto.mixer, counts_switching=False)
    assert total(problem.run(auto)) < 1.1 * np.sum(centres**2)
    assert total(problem.run(auto)) < 0.6 * total(problem.run(blind))
    assert total(problem.run(co.Scream())) < total(problem.run(co.Ader()))
    assert problem.run(co.Ader()).certificate.verdict == "not applicable"


def test_experts_pay_for_their_own_moves(rng):
    problem = tracking(rng.standard_normal((20, 2)), lambda move: cp.norm1(move) + 0.1)
    result = problem.run(co.Ensemble(co.LearnerPool([co.OGD(0.1), co.OGD(0.4)])))
    alone = [problem.run(co.OGD(step)).switching_costs.sum() for step in (0.1, 0.4)]
    np.testing.assert_allclose(result.state.moves.fees, alone)


def test_a_cost_that_changes_voids_only_the_bounds_that_need_it_steady(rng):
    x, c, fee = cp.Variable(2), cp.Parameter(2), cp.Parameter(nonneg=True)
    problem = co.Problem(
        cp.sum_squares(x - c),
        [cp.abs(x) <= 1],
        data={c: rng.standard_normal((30, 2)), fee: 10.0 ** rng.uniform(-2, 1, 30)},
        switching_cost=lambda move: fee * cp.norm1(move),
    )
    verdicts = [check.verdict for check in problem.run(co.Scream()).certificate.checks]
    assert verdicts == ["not applicable"] * 2 + ["holds"] * 2
    assert problem.run(co.AutoTuned()).certificate.verdict == "holds"
    assert problem.run(co.ProximalOGD()).certificate.verdict == "not applicable"


def test_a_cost_that_forbids_long_moves():
    problem = tracking(np.full((20, 1), 0.9), lambda move: -cp.sum(cp.log(0.01 - cp.square(move))))
    with pytest.raises(co.Error, match="slope is bounded"):
        problem.run(co.Scream())
    with pytest.raises(co.Error, match="switching cost is infinite"):
        problem.run(co.Ensemble(co.LearnerPool([co.OGD(0.5)])))


def test_bad_settings():
    with pytest.raises(co.Error, match="ProximalOGD's step"):
        co.ProximalOGD(-1.0)
    with pytest.raises(co.Error, match="True or False"):
        co.ProximalOGD(carry="yes")
