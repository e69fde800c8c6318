"""`co.previous`, against hand-written CVXPY and plain recursions."""

from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import cvxonline as co

ROUNDS = 30
RNG = np.random.default_rng(0)
TARGETS = np.cumsum(0.3 * RNG.normal(size=(ROUNDS, 2)), axis=0)
START = np.array([0.3, -0.2])

# Each gives a round's loss and constraints from x, the round's data, and x at any lag.
MODELS = {
    "ramp": lambda x, a, ago: (cp.sum_squares(x - a), [cp.abs(x - ago(1)) <= 0.1, x <= 1]),
    "ramp and no box": lambda x, a, ago: (a @ x, [cp.abs(x - ago(1)) <= 0.1]),
    "round ramp": lambda x, a, ago: (cp.norm1(x - a), [cp.norm(x - ago(1)) <= 0.1]),
    "squared ramp": lambda x, a, ago: (a @ x, [cp.sum_squares(x - ago(2)) <= 0.01]),
    "storage": lambda x, a, ago: (
        a[0] * x[1],
        [x[0] == 0.95 * ago(1)[0] + x[1], x[0] >= 0, x[0] <= 2, cp.abs(x[1]) <= 0.5],
    ),
    "lag 3 in the loss": lambda x, a, ago: (cp.sum_squares(x - a) + 2 * cp.norm1(x - ago(3)), []),
    "lag 3 in the set": lambda x, a, ago: (
        cp.sum_squares(x - a),
        [x + ago(1) + ago(2) + ago(3) <= 1.5],
    ),
    "jerk": lambda x, a, ago: (
        0.5 * (cp.norm1(x - a) + cp.sum_squares(x - 2 * ago(1) + ago(2))),
        [],
    ),
    "one atom": lambda x, a, ago: (cp.sum_squares(cp.hstack([x - a, x - ago(1)])), []),
    "filter": lambda x, a, ago: (cp.sum(cp.huber(x - 0.5 * ago(1) - a)) + cp.norm1(x), []),
    "idle box": lambda x, a, ago: (a @ x, [cp.abs(x - ago(1)) <= 0.1, cp.abs(x) <= 1e5]),
    "orders that take 3 rounds": lambda x, a, ago: (
        x[1] + 0.1 * cp.pos(x[0] - a[0]) + 3 * cp.pos(a[0] - x[0]),
        [x[0] == ago(1)[0] + ago(3)[1] - 0.01, x[1] >= 0],
    ),
    "slack ramp": lambda x, a, ago: (
        cp.sum_squares(x - a),
        [cp.abs(x - ago(1)) <= (u := cp.Variable(2)), u <= 0.2],
    ),
}


def declared(name, data=TARGETS, **options):
    x, a = cp.Variable(2, name="x"), cp.Parameter(2, name="a")
    model = MODELS[name](x, a, lambda lag: co.previous(x, initial=START, lag=lag))
    return co.Problem(*model, data=None if data is None else {a: data}, **options), a


def by_hand(name, points):
    """The total loss and all the constraints of a list of points."""
    rounds = [
        MODELS[name](x, a, lambda lag, t=t: points[t - lag] if t >= lag else START)
        for t, (x, a) in enumerate(zip(points, TARGETS, strict=True))
    ]
    return [loss for loss, _ in rounds], [each for _, own in rounds for each in own]


def least(losses, constraints):
    problem = cp.Problem(cp.Minimize(cp.sum(losses)), constraints)
    return problem.solve("CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-9, tol_feas=1e-9)


@pytest.mark.parametrize("name", MODELS)
def test_optima_agree_with_cvxpy(name):
    problem, _ = declared(name)
    for comparator, points in (
        (problem.dynamic_comparator, [cp.Variable(2) for _ in TARGETS]),
        (problem.static_comparator, [cp.Variable(2)] * ROUNDS),
    ):
        if (best := least(*by_hand(name, points))) == np.inf:
            with pytest.raises(co.EmptySetError, match="no static comparator"):
                _ = comparator.lower
            continue
        ends = [np.sum(comparator.lower), np.sum(comparator.upper)]
        assert ends == pytest.approx([best, best], rel=1e-6, abs=1e-6)
        assert ends[0] <= ends[1]


@pytest.mark.parametrize("name", [name for name in MODELS if name != "slack ramp"])
def test_a_run_pays_for_its_own_past_and_keeps_its_limits(name):
    problem, _ = declared(name)
    result, best = problem.run(co.OGD(0.2)), problem.dynamic_comparator
    for points, paid in ((result.decisions, result.loss_values), (best.points, best.values)):
        losses, constraints = by_hand(name, list(map(cp.Constant, points)))
        np.testing.assert_allclose(paid, [each.value for each in losses], atol=1e-12)
        assert all(np.max(each.violation()) <= 1e-12 for each in constraints)
    assert result.regret(against=best.points) == pytest.approx(result.dynamic_regret)
    losses, _ = by_hand(name, [cp.Constant(fixed := np.array([0.1, 0.7]))] * ROUNDS)
    assert result.total_loss - result.regret(against=fixed) == pytest.approx(cp.sum(losses).value)
    assert result.certificate.verdict == "not applicable"


def test_descent_under_a_ramp_is_the_plain_recursion():
    x, played = START, []
    for target in TARGETS:
        last = played[-1] if played else START
        played.append(x := np.clip(x, last - 0.1, np.minimum(last + 0.1, 1)))
        x = np.clip(x - 0.4 * (x - target), last - 0.1, np.minimum(last + 0.1, 1))
    np.testing.assert_allclose(declared("ramp")[0].run(co.OGD(0.2), x0=START).decisions, played)


@pytest.mark.parametrize("learner", [co.AutoTuned(), co.OMGD(), co.Greedy(), co.AdaGrad()], ids=str)
def test_no_learner_breaks_a_ramp(learner):
    decisions = declared("ramp")[0].run(learner).decisions
    assert np.abs(np.diff([START, *decisions], axis=0)).max() <= 0.1 + 1e-15


def test_a_switching_cost_is_a_loss_with_memory_whose_first_move_is_free():
    x, a, fee = cp.Variable(2), cp.Parameter(2), cp.Parameter(nonneg=True)
    loss, fees = cp.sum_squares(x - a), np.sign(np.arange(ROUNDS))
    short = co.Problem(loss, data={a: TARGETS}, switching_cost=cp.norm1)
    moved = fee * cp.norm1(x - co.previous(x, initial=0))
    long = co.Problem(loss + moved, data={a: TARGETS, fee: fees})
    for name in ("dynamic_comparator", "static_comparator"):
        assert np.sum(getattr(long, name).lower) == pytest.approx(
            np.sum(getattr(short, name).upper)
        )


@pytest.mark.parametrize("name", ["storage", "jerk"])
def test_verify_follows_the_past(name):
    problem, _ = declared(name, switching_cost=cp.norm1)
    assert "agrees" in str(problem.run(co.OGD(0.2)).certificate.verify(rounds=5))


def test_a_defined_variable_with_known_data():
    p, sold, demand, price = cp.Variable(2), cp.Variable(), cp.Parameter(), cp.Parameter()
    loads, prices = 1 + TARGETS[:, 0], TARGETS[:, 1]
    problem = co.Problem(
        cp.sum_squares(p) - price * sold,
        [cp.sum(p) == demand + sold, cp.abs(p - co.previous(p, initial=START)) <= 0.1],
        data={demand: loads, price: prices},
        known=[demand],
    )
    plan = cp.Variable((ROUNDS, 2))
    total = cp.sum_squares(plan) - prices @ (cp.sum(plan, axis=1) - loads)
    best = least([total], [cp.abs(cp.diff(cp.vstack([START[None], plan]))) <= 0.1])
    result = problem.run(co.AutoTuned())
    assert result.certificate.dynamic_regret.upper == pytest.approx(result.total_loss - best)
    np.testing.assert_allclose(result[p].sum(axis=1), loads + result[sold], atol=1e-9)


def test_growth_has_a_tight_bracket_though_nothing_declares_an_upper_bound():
    capital, eaten, weight = cp.Variable(), cp.Variable(), cp.Parameter(nonneg=True)
    weights, stock = 0.9 ** np.arange(10), co.previous(capital, initial=1)
    limits = [capital + eaten <= cp.sqrt(stock), capital >= 0]
    best = co.Problem(-weight * cp.log(eaten), limits, data={weight: weights}).dynamic_comparator
    # With logarithmic utility, a known share of each round's output is saved.
    total, held = 0.0, 1.0
    for t, own in enumerate(weights):
        saved = 1 - 1 / np.sum(0.45 ** np.arange(10 - t))
        total, held = total - own * np.log((1 - saved) * held**0.5), saved * held**0.5
    assert best.lower.sum() <= total <= best.upper.sum() <= best.lower.sum() + 1e-6 * total


def shipping(x, demand, last):
    """Stock that was ordered in this round or the last goes out once the demand is known."""
    flow, short = cp.Variable((2, 2), nonneg=True), cp.Variable(2, nonneg=True)
    cost = cp.sum(x + 4 * short) + cp.sum(cp.multiply(0.7 - 0.5 * np.eye(2), flow))
    sent, received = cp.sum(flow, axis=1), cp.sum(flow, axis=0)
    return cost, [sent <= (x + last) / 2, received + short >= demand, x >= 0, x <= last + 0.3]


def epigraph(x, demand, last):
    move = cp.Variable(2)
    return cp.sum_squares(x - demand) + cp.sum(move), [x - last <= move, last - x <= move]


def idle(x, demand, last):
    return cp.sum_squares(x - demand), [cp.Variable(2) == x - last]


@pytest.mark.parametrize("model", [shipping, epigraph, idle])
def test_variables_that_respond_may_look_back(model):
    def best(points):
        rounds = list(map(model, points, demands, [np.ones(2), *points]))
        return least([cost for cost, _ in rounds], [each for _, own in rounds for each in own])

    x, demand, demands = cp.Variable(2), cp.Parameter(2), 1 + TARGETS[:6] ** 2
    written = model(x, demand, co.previous(x, initial=1))
    problem = co.Problem(*written, data={demand: demands}, decision=[x])
    result = problem.run(co.OGD(0.1))
    assert result.total_loss == pytest.approx(best(list(map(cp.Constant, result.decisions))))
    for comparator, points in (
        (problem.dynamic_comparator, [cp.Variable(2) for _ in demands]),
        (problem.static_comparator, [cp.Variable(2)] * len(demands)),
    ):
        ends = np.sum(comparator.lower), np.sum(comparator.upper)
        assert ends == pytest.approx([best(points)] * 2, rel=1e-6)


def test_initial_values_go_oldest_first_and_by_their_labels():
    x, a = cp.Variable(2), cp.Parameter(2)
    initial = pd.DataFrame([[1.0, 2], [3, 4]], columns=["south", "north"])
    problem = co.Problem(
        a @ x,
        [x == co.previous(x, initial=initial, lag=2)],
        data={a: pd.DataFrame(TARGETS[:4], columns=["north", "south"])},
    )
    np.testing.assert_array_equal(problem.run(co.OGD(0.1)).decisions, [[2, 1], [4, 3]] * 2)
    with pytest.raises(co.EmptySetError, match="no static comparator"):
        _ = problem.static_comparator.point


def test_live_data_follows_the_labels_of_an_initial_value():
    x, a = cp.Variable(2), cp.Parameter(2)
    last = co.previous(x, initial=pd.Series({"south": 1.0, "north": 2.0}))
    live = co.Problem(a @ x, [x == last]).start(co.OGD(0.1))
    live.observe({a: pd.Series({"north": 10.0, "south": 1.0})})
    assert live.result().total_loss == 21


def test_an_unbounded_total_is_called_so():
    x, a = cp.Variable(), cp.Parameter()
    for problem in (
        co.Problem(a * x, [x <= co.previous(x, initial=0) + 1], data={a: np.ones(5)}),
        co.Problem(a * x, data={a: np.ones(5)}, switching_cost=cp.abs),
    ):
        with pytest.raises(co.UnboundedError):
            _ = problem.dynamic_comparator.points


def stranding(demands):
    x, demand = cp.Variable(name="x"), cp.Parameter(name="demand")
    limits = [x >= demand, x <= co.previous(x, initial=0) + 1]
    return co.Problem(cp.square(x), limits, data={demand: demands}), demand


def test_a_past_that_leaves_no_decision_keeps_the_rounds_played():
    problem, _ = stranding([0, 0, 0, 3])
    with pytest.raises(co.EmptySetError, match="round 4, the decisions played") as raised:
        problem.run(co.OGD(0.5), x0=0)
    assert "demand <= x" in str(raised.value)
    assert problem.interrupted is raised.value.partial
    np.testing.assert_array_equal(problem.interrupted.decisions, [0, 0, 0])
    # Foresight does better, with no room to spare.
    np.testing.assert_allclose(problem.dynamic_comparator.points, [0, 1, 2, 3], atol=1e-4)
    with pytest.raises(co.EmptySetError, match="round 1, the initial values"):
        stranding([2, 0])[0].run(co.OGD(0.5))


def test_a_live_run_survives_a_round_with_no_decision():
    problem, demand = stranding([0])
    live = problem.start(co.OGD(0.5), x0=0)
    live.observe({demand: 0})
    with pytest.raises(co.EmptySetError, match="round 2, the decisions played"):
        live.announce({demand: 3})
    live.announce({demand: 1})
    assert (live.rounds, live.decision) == (1, 1)


@pytest.mark.parametrize("learner", [co.OGD(0.2), co.Resolve()], ids=str)
@pytest.mark.parametrize("history", [True, False])
@pytest.mark.parametrize("name", ["storage", "lag 3 in the loss", "lag 3 in the set"])
def test_live_equals_batch_and_resumes_exactly(name, history, learner, tmp_path):
    batch, played = declared(name)[0].run(learner), []
    problem, a = declared(name, None)
    live = problem.start(learner, history=history)
    for t, target in enumerate(TARGETS):
        if t in (0, 1, 2, 10, 11):
            live.save(tmp_path / "run")
            problem, a = declared(name, None)
            live = problem.resume(tmp_path / "run", learner)
        played.append(live.decision)
        live.observe({a: target})
    np.testing.assert_array_equal(played, batch.decisions)
    assert live.result().total_loss == pytest.approx(batch.total_loss, rel=1e-12)
    if history:
        assert live.result().dynamic_regret == pytest.approx(batch.dynamic_regret)


def test_a_file_knows_its_lag_and_its_initial_value(tmp_path):
    def problem(**past):
        x, a = cp.Variable(), cp.Parameter()
        return co.Problem(cp.square(x - a - co.previous(x, **past)))

    problem(initial=0).start(co.OGD(0.1)).save(tmp_path / "run")
    for past in ({"initial": 1}, {"initial": 0, "lag": 2}):
        with pytest.raises(co.FileError, match="differs in its loss"):
            problem(**past).resume(tmp_path / "run", co.OGD(0.1))


def test_compare_gives_each_learner_its_own_past():
    problem, learners = declared("jerk")[0], {"slow": co.OGD(0.05), "fast": co.OGD(0.3)}
    with ThreadPoolExecutor(1) as executor:
        comparison = problem.compare(learners, executor=executor)
    for name, learner in learners.items():
        assert comparison[name, 0].dynamic_regret == problem.run(learner).dynamic_regret


def test_compile_warns_and_goes_on():
    pytest.importorskip("numba")
    problem, _ = declared("jerk")
    with pytest.warns(Warning, match="not compiled"):
        result = problem.run(co.OGD(0.1), compile=True)
    assert result.total_loss == problem.run(co.OGD(0.1)).total_loss


X, Y, A = cp.Variable(2, nonneg=True), cp.Variable(2), cp.Parameter(2)
LAST = co.previous(X, initial=1)
REFUSED = {
    "takes a cp.Variable": lambda: co.previous(X[0], initial=0),
    "whole number": lambda: co.previous(X, initial=0, lag=0),
    "has shape": lambda: co.previous(X, initial=[1, 2, 3]),
    "missing or infinite": lambda: co.previous(X, initial=np.nan),
    "nonneg": lambda: co.previous(X, initial=-1),
    "decisions together": lambda: co.Problem(LAST @ X),
    "earlier decisions": lambda: co.Problem(cp.sum(X), [cp.square(LAST) >= X]),
    "takes no data": lambda: co.Problem(cp.sum(X - LAST), data={LAST: TARGETS**2}),
    "not a sequence": lambda: co.Problem([cp.sum(X - LAST)] * 2),
    "must be played": lambda: co.Problem(cp.sum(Y), [Y == X - LAST], decision=[Y]),
    "depends on the decisions": lambda: declared("ramp")[0].domains,
    "loss depends on": lambda: declared("jerk")[0].losses,
    "no best decision of its own": lambda: declared("jerk")[0].run(co.OGD(0.1)).worst_interval(3),
    "path budget": lambda: declared("jerk")[0].run(co.OGD(0.1)).best_sequence(1.0),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_cause(cause):
    with pytest.raises(co.Error, match=cause):
        REFUSED[cause]()
