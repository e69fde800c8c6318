"""Sets that are made together, and programs solved in turn, against plain CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.oracles import cvxpy_minimum

import cvxonline as co
from cvxonline.minimise.search import Search
from cvxonline.sets.building import SetBuilder
from cvxonline.sets.linear import forced, side_weights
from cvxonline.sets.polyhedra import Polyhedron, RoundPolyhedron
from cvxonline.solvers.linear import Rows

ROUNDS = 5
ROOT = np.random.default_rng(0).normal(size=(6, 4))
# Each takes a decision of 4 entries, and a vector of entries between 0.5 and 1.
SETS = {
    "box": lambda x, u: [x >= 0, x <= u],
    "simplex": lambda x, u: [x >= 0, cp.sum(x) == u[0]],
    "dynamics": lambda x, u: [x[0] == u[0], x[1] == x[0] / 2 + x[2], cp.abs(x[2:]) <= 1],
    "open": lambda x, u: [x >= 0, cp.cumsum(x) >= cp.cumsum(u)],
    "turning": lambda x, u: [x >= 0, cp.sum(x) == 1, cp.multiply(u, np.arange(4)) @ x >= 1.2],
    "turning equality": lambda x, u: [cp.abs(x) <= 1, u @ x == 0.5, x[0] <= x[1]],
    "bounded by what turns": lambda x, u: [x >= 0, u @ x <= 1, u[::-1] @ x <= 1],
    "dynamics that turn": lambda x, u: [
        *(x[0] == u[0], cp.abs(x[1]) <= 1),
        x[2:] == cp.multiply(u[2:] - 2, x[::2]) + x[1],
    ],
    "margins that turn": lambda x, u: [
        *(x[2:] >= 0, cp.sum(x[2:]) == 1),
        *(x[:2] + u[0] * x[2:] <= 2, x[:2] - u[1] * x[2:] >= 0),
    ],
    "no room": lambda x, u: [x >= 0, x[:2] + x[2:] <= u[:2], cp.sum(x) >= u[0] + u[1]],
}
LOSSES = {
    "linear": lambda x, c: c @ x,
    "definite": lambda x, c: cp.sum_squares(ROOT @ (x - c)),
    "flat on axes": lambda x, c: c @ x + cp.sum_squares(x[:2] - 1),
    "flat": lambda x, c: c @ x + cp.square(ROOT[0] @ x - 1),
}


def declared(kind, loss, rng):
    x, c, u = cp.Variable(4), cp.Parameter(4), cp.Parameter(4)
    data = {c: rng.uniform(0.5, 2, (ROUNDS, 4)), u: rng.integers(32, 64, (ROUNDS, 4)) / 64}
    model = LOSSES[loss](x, c), SETS[kind](x, u)
    return co.Problem(*model, data=data, known=[u]), model, data


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("kind", SETS)
def test_no_round_is_recognised_and_one_pass_closes_every_bracket(kind, loss, rng, monkeypatch):
    def first_only(search):
        yield next(attempts(search))
        pytest.fail("a bracket was left open")

    attempts = Search._attempts
    monkeypatch.setattr(Search, "_attempts", first_only)
    monkeypatch.setattr(SetBuilder, "one", lambda *_: pytest.fail("a round was recognised"))
    problem, model, data = declared(kind, loss, rng)
    best = problem.dynamic_comparator
    for t in (0, ROUNDS - 1):
        for parameter, values in data.items():
            parameter.value = values[t]
        assert_allclose([best.lower[t], best.upper[t]], cvxpy_minimum(*model), atol=1e-7)
        assert problem.domains[t].contains(best.points[t])
    assert_allclose(best.lower, best.upper, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("learner", [co.OGD(), co.Resolve()], ids=str)
@pytest.mark.parametrize(
    "kind", ["dynamics", "turning", "turning equality", "dynamics that turn", "no room"]
)
def test_a_live_run_equals_the_batch_run_across_a_resume(kind, learner, rng, tmp_path):
    problem, model, data = declared(kind, "flat", rng)
    (c, costs), (u, limits) = data.items()
    expected, problem = problem.run(learner).decisions, co.Problem(*model, known=[u])
    live = problem.start(learner)
    for t in range(ROUNDS):
        if t == 3:
            live.save(tmp_path / "run.npz")
            live = problem.resume(tmp_path / "run.npz", learner)
        live.announce({u: limits[t]})
        assert_array_equal(live.decision, expected[t])
        live.observe({c: costs[t]})


@pytest.mark.parametrize("kind", ["open", "turning", "bounded by what turns", "margins that turn"])
def test_the_best_fixed_decision_and_each_box(kind, rng):
    problem, (_, limits), data = declared(kind, "linear", rng)
    (x,), (costs, values) = limits[0].variables(), data.values()
    every = [each for u in values for each in SETS[kind](x, u)]
    best = problem.static_comparator
    assert_allclose([best.lower, best.upper], cvxpy_minimum(costs.sum(0) @ x, every), atol=1e-7)
    if kind != "open":
        lower, upper = problem.domains[1]._domain.bounds
        for entry, own in zip(x, zip(lower, upper, strict=True), strict=True):
            assert own[0] <= cvxpy_minimum(entry, SETS[kind](x, values[1])) + 1e-8
            assert -own[1] <= cvxpy_minimum(-entry, SETS[kind](x, values[1])) + 1e-8


def test_rows_that_turn_and_leave_nothing_are_refused():
    x, returns = cp.Variable(3), cp.Parameter(3)
    limits = [x >= 0, cp.sum(x) == 1, returns @ x >= 1]
    problem = co.Problem(cp.sum_squares(x), limits, data={returns: 1.1 * np.eye(3)})
    with pytest.raises(co.EmptySetError, match="No decision is feasible in every round"):
        _ = problem.static_comparator.point
    with pytest.raises(co.EmptySetError, match="round 2"):
        co.Problem(cp.sum_squares(x), limits, data={returns: [[2, 0, 0], [0.9, 0.9, 0.5]]})


def test_of_many_minimisers_the_nearest_is_taken():
    x, cap = cp.Variable(3), cp.Parameter()
    limits = [x >= 0, x <= 1, x[0] + x[1] >= cap, x[1] + x[2] <= 2]
    problem = co.Problem(x[0] + x[1] + cp.square(x[2]), limits, data={cap: [1.0, 1.2, 0.8]})
    moves = np.diff(problem.dynamic_comparator.points, axis=0)
    assert_allclose(moves, [[0.1, 0.1, 0], [-0.2, -0.2, 0]], atol=1e-9)


def test_entries_that_rows_force_are_fixed_unless_their_terms_are_lost_in_rounding():
    # x0 + x1 >= 2 fixes both at 1, and then x1 + x2 <= 1 fixes x2 at 0.
    matrix = np.array([[1.0, 1, 0, 0], [0, 1, 1, 0], [-1, 0, 0, 1e-20]])
    lower = np.array([[0, 0, 0, -1, level, -np.inf, -np.inf] for level in (2, 1.5)])
    upper = np.tile([1, 1, 1, 1, np.inf, 1, -1], (2, 1))
    _, least, most = forced(Rows(matrix, lower, upper), side_weights(matrix))
    assert_array_equal([least[0, :4], most[0, :4]], [[1, 1, 0, -1], [1, 1, 0, 1]])
    assert_array_equal([least[1], most[1]], [lower[1], upper[1]])


def test_a_theorem_that_does_not_apply_asks_nothing_of_the_set(rng, monkeypatch):
    result = declared("dynamics", "definite", rng)[0].run(co.OGD())
    monkeypatch.setattr(Polyhedron, "diameter", property(lambda _: pytest.fail("not needed")))
    assert result.certificate.verdict == "not applicable"


def test_a_ray_of_minimisers_is_left_to_another_method():
    x, need = cp.Variable(3), cp.Parameter()
    limits = [x >= 0, x[0] + x[1] >= need, x[2] >= x[0]]
    best = co.Problem(x[0] + 2 * x[1], limits, data={need: np.arange(1.0, 13)}).dynamic_comparator
    assert_allclose([best.lower, best.upper], np.tile(np.arange(1.0, 13), (2, 1)), rtol=1e-8)


@pytest.mark.parametrize("is_moving", [False, True])
def test_a_state_that_the_start_fixes_needs_no_fractions(is_moving, rng, monkeypatch):
    monkeypatch.setattr("cvxonline.sets.programs.ExactProgram.minimise", pytest.fail)
    place, speed, push = cp.Variable(31), cp.Variable(31), cp.Variable(30)
    start, track = cp.Parameter(value=0.0), cp.Parameter(30)
    limits = [place[0] == start, speed[0] == 0, cp.abs(push) <= 2, cp.abs(cp.diff(push)) <= 0.5]
    limits += [cp.diff(place) == 0.1 * speed[:-1], speed[1:] == 0.95 * speed[:-1] + 0.1 * push]
    loss = 10 * cp.sum_squares(place[1:] - track) + 0.1 * cp.sum_squares(push)
    data = {track: rng.normal(size=(3, 30))} | ({start: [0.0, 1e-9, 0.3]} if is_moving else {})
    problem = co.Problem(loss, limits, data=data)
    problem.run(co.OGD())
    for t, minimum in enumerate(problem.dynamic_comparator.upper):
        for parameter, values in data.items():
            parameter.value = values[t]
        assert minimum == pytest.approx(cp.Problem(cp.Minimize(loss), limits).solve("CLARABEL"))


def test_the_box_of_long_dynamics_that_turn_is_snug(rng):
    states, push, turn = cp.Variable((2, 31)), cp.Variable(30), cp.Parameter((2, 2))
    moves = turn @ states[:, :-1] + cp.vstack([push, push])
    limits = [states[:, 0] == 1, states[:, 1:] == moves, push >= -1, push <= 2]
    turns = np.linalg.qr(rng.normal(size=(2, 2, 2)))[0]
    loss = cp.sum_squares(states) + cp.sum_squares(push)
    problem = co.Problem(loss, limits, data={turn: turns}, known=[turn])
    domain, turn.value = problem.domains[1], turns[1]
    assert isinstance(domain._domain, RoundPolyhedron)
    lower, upper = (domain._layout.shaped(end)[states][0, -1] for end in domain._domain.bounds)
    least, most = cvxpy_minimum(states[0, -1], limits), -cvxpy_minimum(-states[0, -1], limits)
    assert_allclose([lower, upper], [least, most], rtol=1e-7)
