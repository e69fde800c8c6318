"""The default step: its scale, its bound, and losses that have a domain."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.certified import check, distance, free, stream

import cvxonline as co

GROWING = co.DelayedOGD(), co.MirrorDescent(), co.FTRL(), co.MetaGrad()


def simplex(x):
    return [x >= 0, cp.sum(x) == 1]


@pytest.mark.parametrize("loss", [distance, lambda x, c: cp.norm1(x - c)], ids=["smooth", "kinked"])
@pytest.mark.parametrize(
    "learner", [co.OGD(), co.ProximalOGD(), co.OptimisticOGD(), *GROWING], ids=repr
)
def test_a_limit_that_never_binds_changes_nothing(learner, loss, rng):
    rows = 1 + rng.normal(size=(30, 2))
    plain, boxed = (stream(loss, rows, each) for each in (free, lambda x: [cp.abs(x) <= 1e6]))
    assert_allclose(boxed.run(learner).decisions, plain.run(learner).decisions)


@pytest.mark.parametrize("learner", [*GROWING, co.AdaGrad()], ids=repr)
@pytest.mark.parametrize("unit", [1e-6, 1e3])
def test_a_start_on_the_edge_of_a_wide_set_costs_about_what_it_costs_ogd(learner, unit, rng):
    rows = unit * np.r_[[[-1, -1]] * 3, 2 + rng.normal(size=(97, 2))]
    problem = stream(distance, rows, lambda x: [x >= 0, x <= 1e6])
    own, plain = (problem.run(each, x0=[0, 0]) for each in (learner, co.OGD()))
    assert own.total_loss < 1.5 * plain.total_loss and own.certificate.verdict == "holds"


def test_a_linear_loss_takes_its_scale_from_the_limit_that_it_meets():
    problem = stream(lambda x, c: c * x[0], [1, -1], lambda x: [cp.abs(x) <= [300, 1e9]])
    assert problem.run(co.OGD()).trace["reach"][0] == pytest.approx(300)


def test_a_start_that_the_first_gradient_cannot_improve_still_steps():
    result = stream(lambda x, c: c @ x, [[0, 1]] + [[1, 0]] * 9, simplex).run(co.OGD(), x0=[1, 0])
    assert_allclose(result.next_decision, [0, 1])
    assert (result.trace["step"] > 0).all()


def test_a_diameter_gives_the_textbook_step(rng):
    rows = rng.normal(size=(9, 2))
    result = stream(lambda x, c: c @ x, rows).run(co.OGD(diameter=2))
    assert_allclose(result.trace["step"], 2 / np.sqrt(2 * np.cumsum(np.sum(rows**2, axis=1))))


@pytest.mark.parametrize("seed", range(4))
def test_the_closed_form_bounds_the_check_against_an_adversary(seed):
    rng, x, c = np.random.default_rng(seed), cp.Variable(2), cp.Parameter(2)
    problem = co.Problem(cp.norm1(x - c), [cp.abs(x) <= 100])
    live, targets = problem.start(co.OGD()), []
    for t in range(80):
        # It lures the learner outwards from a tiny scale, and turns on it now and then.
        away = 1e-4 * 1.2**t * (1 if rng.random() < 0.8 else -1) * rng.random(2)
        targets.append(np.clip(live.decision + away, -100, 100))
        live.observe({c: targets[-1]})
    result = live.result()
    reach, found = result.trace["reach"], check(result, "Growing steps, moving comparator")
    away = np.linalg.norm(targets, axis=1).max()
    factor = reach[-1] + away * (3 + 2 * np.log(reach[-1] / reach[0])) + 2 * result.path_length
    assert found.measured <= found.bound <= np.sqrt(2 * result.state.energy) * factor
    assert check(result, "Growing steps").verdict == "holds"


@pytest.mark.parametrize("learner", GROWING, ids=repr)
@pytest.mark.parametrize("seed", range(2))
def test_other_growing_steps_meet_their_closed_forms_against_an_adversary(learner, seed):
    def lure(t, decision, rng):
        return {c: decision + 1e-4 * 1.1**t * (1 if rng.random() < 0.8 else -1) * rng.random(2)}

    x, c = cp.Variable(2), cp.Parameter(2)
    feedback = co.Delayed(3) if isinstance(learner, co.DelayedOGD) else None
    problem = co.Problem(cp.norm1(x - c), [cp.abs(x) <= 1e3])
    result = problem.run(learner, adversary=lure, rounds=80, seed=seed, feedback=feedback)
    assert {each.verdict for each in result.certificate.checks} == {"holds"}
    if "scale" in result.trace:
        reach, away = (
            np.sqrt(2) * result.trace["scale"],
            1e-4 * 1.1**80 + np.linalg.norm(result.decisions, axis=1).max(),
        )
        factor = 5 * reach[-1] + away * (3 + 2 * np.log(reach[-1] / reach[0]))
        assert reach[-1] > 10 * reach[0]
        assert result.static_regret <= np.sqrt(2 * result.state.energy) * factor


@pytest.mark.parametrize("learner", [co.OGD(), co.OMGD()], ids=["OGD", "OMGD"])
class TestDomains:
    def test_a_logarithm(self, learner, rng):
        shares = np.exp(np.cumsum(0.2 * rng.normal(size=(60, 8)), axis=0))
        x, p = cp.Variable(8), cp.Parameter(8, nonneg=True)
        result = co.Problem(-p @ cp.log(x), [cp.sum(x) == 1], data={p: shares}).run(learner)
        assert result.total_loss < np.log(8) * shares.sum()
        assert check(result, "Growing steps").verdict == "holds"

    def test_a_price_that_falls_to_zero(self, learner):
        prices = [[1.2, 1.0]] * 30 + [[0.0, 1.0]] * 30
        result = stream(lambda x, c: -cp.log(c @ x), prices, simplex).run(learner)
        assert result.decisions[30, 0] > 0.99 and result.next_decision[1] > 0.99
        assert np.isfinite(result.total_loss)

    def test_log_det(self, learner):
        precision, spread = cp.Variable((2, 2), symmetric=True), np.array([[9, 1], [1, 1.0]])
        problem = co.Problem([cp.trace(spread @ precision) - cp.log_det(precision)] * 200)
        assert problem.run(learner).loss_values[-1] < 2.05 + np.log(8)


def test_omgd_says_when_it_takes_only_ogds_step():
    note, rows = "only OGD's", [[0.5, 0.1], [0.2, 0.3]]
    assert note in " ".join(str(stream(lambda x, c: cp.norm1(x - c), rows).run(co.OMGD())).split())
    assert note not in " ".join(str(stream(distance, rows).run(co.OMGD())).split())


def test_omnu_takes_the_shortest_step_where_the_hessian_is_singular(rng):
    rows = rng.normal(size=(6, 3)) * [1e-3, 1, 1e3]
    result = stream(lambda x, a: cp.square(a @ x - 1), rows, free, 3).run(co.OMNU())
    x = np.zeros(3)
    for row in rows:
        x = x + row * (1 - row @ x) / (row @ row)
    assert np.linalg.norm(result.next_decision - x) < 1e-6 * np.linalg.norm(x)


def test_omnu_solves_a_control_problem_with_many_minimisers(rng):
    states, inputs, goal = cp.Variable(4), cp.Variable(3), cp.Parameter()
    motion, goals = [states[0] == 0, states[1:] == states[:-1] + inputs], rng.normal(size=5)
    result = co.Problem(cp.square(states[3] - goal), motion, data={goal: goals}).run(co.OMNU())
    assert_allclose(result[states][1:, 3], goals[:-1], atol=1e-6)


@pytest.mark.parametrize("most", [True, False], ids=["bounded", "unbounded"])
def test_the_default_start_sheds_only_the_load_that_it_must(most):
    output, shed = cp.Variable(2, nonneg=True), cp.Variable(nonneg=True)
    load, price = cp.Parameter(), cp.Parameter(2)
    limits = [cp.sum(output) + shed >= load, output <= 100, *([shed <= load] if most else [])]
    for demand in (150, 230):
        data = {load: [demand], price: [[3, 4]]}
        problem = co.Problem(price @ output + 5000 * shed, limits, data=data, known=[load])
        live = problem.start(co.OGD())
        live.announce({load: demand})
        for first in (problem.run(co.OGD())[shed][0], live.decision[shed]):
            assert first == pytest.approx(max(demand - 200, 0), abs=1e-3)


def test_a_price_that_nothing_stops_leaves_the_start_alone():
    x, y, c = cp.Variable(), cp.Variable(), cp.Parameter()
    result = co.Problem(cp.square(x - c) + y, data={c: [1.0]}).run(co.OGD(0.1))
    assert result[y][0] == 0


@pytest.mark.parametrize(
    "learner", [co.AutoTuned(), co.DiscountedNewton(), co.CompositeOGD()], ids=repr
)
@pytest.mark.parametrize("before", [1, 25])
def test_other_defaults_outlive_a_price_that_falls_to_zero(learner, before):
    prices = [[1.2, 1.0]] * before + [[0.0, 1.0]] * 5
    result = stream(lambda x, c: -cp.log(c @ x), prices, simplex).run(learner)
    assert np.isfinite(result.total_loss) and result.certificate.verdict != "violated"


class TestASetThatPushesTheDecisionToAnEdge:
    """Rates on links whose capacity falls: the nearest rates leave the smallest flows nothing."""

    rates, capacity = cp.Variable(4), cp.Parameter(2)
    routes = np.array([[1.0, 1, 1, 0], [0, 0, 1, 1]])
    model = -np.array([5, 0.2, 0.1, 1]) @ cp.log(rates), [routes @ rates <= capacity]
    capacities = np.tile([[10.0, 1], [1, 10]], (10, 1))

    @pytest.mark.parametrize(
        "learner", [co.OGD(), co.OMGD(), co.CompositeOGD(), co.DiscountedNewton()], ids=repr
    )
    def test_default_steps_stay_inside_in_batch_and_live(self, learner):
        played = co.Problem(*self.model, data={self.capacity: self.capacities}).run(learner)
        assert played.decisions.min() > 0
        assert (played.decisions @ self.routes.T <= self.capacities * (1 + 1e-12)).all()
        live = co.Problem(*self.model, known=[self.capacity]).start(learner)
        for capacity, expected in zip(self.capacities, played.decisions, strict=True):
            live.announce({self.capacity: capacity})
            np.testing.assert_allclose(live.decision, expected, rtol=1e-9)
            live.observe({})

    @pytest.mark.parametrize("learner", [co.OGD(step=1.0), co.Implicit()], ids=repr)
    def test_others_are_told_the_cause(self, learner):
        with pytest.raises(co.Error, match="outside the loss's domain"):
            co.Problem(*self.model, data={self.capacity: self.capacities}).run(learner)

    @pytest.mark.parametrize("seed", range(3))
    def test_autotuned_keeps_clear_of_a_pole_that_moves(self, seed):
        rng = np.random.default_rng(seed)
        load, speeds = cp.Variable(6, nonneg=True), cp.Parameter(6)
        problem = co.Problem(
            cp.sum(cp.inv_pos(speeds - load)),
            [cp.sum(load) == 9, load <= speeds],
            data={speeds: rng.uniform(2, 5, (30, 6))},
            known=[speeds],
        )
        assert problem.run(co.AutoTuned()).total_loss < 2 * problem.run(co.OGD()).total_loss

    def test_a_metric_that_is_not_finite_reaches_no_solver(self):
        load, speeds = cp.Variable(3, nonneg=True), cp.Parameter(3)
        data, loss = {speeds: [[9.0, 2, 2], [2, 2, 9]]}, cp.sum(cp.inv_pos(speeds - load))
        problem = co.Problem(loss, [cp.sum(load) == 3], data=data)
        with pytest.raises(co.Error, match="outside the loss's domain"):
            problem.run(co.DiscountedNewton(), x0=[3, 0, 0])
