"""Sets of kinks and second-order cones, which DAQP projects on without a conic solver."""

from itertools import chain

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.oracles import cvxpy_minimum, cvxpy_projection

import cvxonline as co
from cvxonline.sets.general import General
from cvxonline.sets.moving import MovingSets
from cvxonline.solvers.conic import Conic

pytestmark = pytest.mark.oldest

F = np.random.default_rng(0).normal(size=(5, 8))
SETS = {
    "leverage": lambda x: [cp.sum(x) == 1, cp.norm1(x) <= 1.6],
    "risk": lambda x: [cp.sum(x) == 1, x >= 0, cp.norm(F @ x) <= 0.9],
    "variance": lambda x: [x >= 0, cp.quad_form(x, F.T @ F + np.eye(8)) <= 2],
    "tail": lambda x: [cp.abs(x) <= 1, cp.sum_largest(F @ x, 2) <= 0.3],
    "parabola": lambda x: [cp.sum_squares(x[1:]) <= x[0], x[0] <= 2, cp.sum(x) >= 1],
    "two balls": lambda x: [cp.norm(x - 0.3) <= 1, cp.norm(x + 0.2) <= 1],
    "groups": lambda x: [cp.norm(x[:4]) + cp.norm(x[4:]) + cp.norm_inf(F @ x) <= 2],
    "shortfall": lambda x: [cp.sum(cp.pos(F @ x - 0.1)) + cp.max(x) <= 1, x >= -1],
    "rotated": lambda x: [cp.quad_over_lin(x[2:], x[0]) <= x[1], x[0] + x[1] <= 3, x[0] >= 0.2],
}


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize(("unit", "offset"), [(1.0, 0.0), (1e5, 3e6)])
def test_projections_are_cvxpys_and_take_no_conic_solve(name, unit, offset, rng, monkeypatch):
    x = cp.Variable(8)
    targets = rng.normal(size=(4, 8)) * [[0.3], [1], [3], [30]]
    expected = [cvxpy_projection(x, SETS[name](x), y) for y in targets]
    domain = co.Problem(cp.sum(x), SETS[name]((x - offset) / unit)).domain
    assert domain.route.startswith("DAQP")
    # Newton's method cannot end at a norm's apex, where a group is zero.
    if name != "groups":
        monkeypatch.setattr(Conic, "__init__", None)
    found = [domain.project(offset + unit * y) for y in targets]
    assert_allclose((np.array(found) - offset) / unit, expected, atol=2e-6)
    for y, nearest in zip(offset + unit * targets, found, strict=True):
        # No member lies beyond the plane through the nearest point.
        assert max((y - nearest) @ (other - nearest) for other in found) <= 1e-10 * unit**2
        assert_allclose(domain.project(nearest), nearest, rtol=0, atol=1e-11 * unit)
        assert domain.contains(nearest)


@pytest.mark.parametrize("name", ["leverage", "risk"])
def test_a_resumed_run_repeats_the_warm_starts(name, rng, tmp_path):
    x, gain, gains = cp.Variable(8), cp.Parameter(8), rng.normal(size=(30, 8))
    problem = co.Problem(gain @ x, SETS[name](x), data={gain: gains})
    live = problem.start(co.OGD(step=0.2))
    for row in gains[:13]:
        live.observe({gain: row})
    live.save(tmp_path / "run.npz")
    live = problem.resume(tmp_path / "run.npz", co.OGD(step=0.2))
    for row in gains[13:]:
        live.observe({gain: row})
    assert_array_equal(live.result().decisions, problem.run(co.OGD(step=0.2)).decisions)


@pytest.mark.parametrize("name", ["risk", "two balls", "groups"])
def test_minima_under_norms_take_no_conic_solve(name, rng, monkeypatch):
    x, target, targets = cp.Variable(8), cp.Parameter(8), rng.normal(size=(3, 8))
    expected = [cvxpy_projection(x, SETS[name](x), y) for y in targets]
    problem = co.Problem(cp.sum_squares(x - target), SETS[name](x), data={target: targets})
    # The set's box is another matter, and a side of it may take a conic solve.
    assert problem.domain.diameter < np.inf
    projected = [problem.domain.project(y) for y in targets]
    monkeypatch.setattr(Conic, "__init__", None)
    best = problem.dynamic_comparator
    assert_allclose(best.points, expected, atol=2e-6)
    assert_allclose(best.points, projected, atol=1e-8)
    assert_allclose(best.lower, best.upper, rtol=1e-9)


MOVING = {
    "risk": lambda x, p: [cp.sum(x) == 1, x >= 0, cp.norm(F @ x) <= 1 + p[0]],
    "benchmark": lambda x, p: [cp.sum(x) == 1, x >= 0, cp.norm1(x - 0.1 - p / 9) <= 0.6],
    "lens": lambda x, p: [cp.sum_squares(x - p) <= 2, cp.norm(x[:4]) <= 0.5 + p[1]],
    "parabola": lambda x, p: [cp.abs(x) <= 1, cp.sum_squares(x[1:] - p[1:]) <= x[0] + 1],
    "ellipsoid": lambda x, p: [cp.norm(np.vstack([F, F[:, ::-1]]) @ (x - p)) <= 4, x[0] >= x[1]],
    "cylinder": lambda x, p: [cp.norm(F @ x - p[:5]) <= 2],
    "turning": lambda x, p: [cp.sum(x) == 1, x >= 0, cp.norm(F @ cp.multiply(1 + p, x)) <= 1.2],
    "turning squares": lambda x, p: [x >= 0, x <= 1, cp.sum_squares(cp.multiply(1 + p, x)) <= x[0]],
    "turning kinks": lambda x, p: [cp.abs(x) <= 1, cp.norm1(F @ cp.multiply(1 + p, x)) <= 1.2],
    "neutral": lambda x, p: [(1 + p) @ x == 0, cp.abs(x) <= 0.5, cp.norm1(x) <= 2],
    "exposure": lambda x, p: [p @ x <= 0.1, (1 - p) @ x >= -0.2, cp.norm(x) <= 1, x >= -0.5],
    "lines that change": lambda x, p: lines(x, p, cp.Variable(8)),
    "inverters": lambda x, p: [x[:4] <= p[:4], cp.square(x[:4]) + cp.square(x[4:]) <= 0.5],
    "feeder": lambda x, p: feeder(x, p, cp.Variable(8)),
    "network": lambda x, p: network(x, p, cp.Variable(8)),
    "spill": lambda x, p: spill(x, p, cp.Variable(8, nonneg=True)),
}


def network(x, demand, flow):
    inflow = 90 * (flow - flow[np.roll(np.arange(8), 1)])
    return [x + inflow == demand - cp.sum(demand) / 8, cp.abs(flow) <= 5e-3]


def lines(x, p, angle):
    flow = cp.multiply(60 * (1 + p), angle - angle[np.roll(np.arange(8), 1)])
    inflow = flow - flow[np.roll(np.arange(8), -1)]
    return [x + inflow == 0, cp.abs(flow) <= 0.5, angle[0] == 0]


def feeder(losses, load, injected):
    """No linear limit keeps the losses from falling, so only the cones close its box."""
    flow = cp.cumsum(load - injected + 0.05 * losses)
    voltage = 1 - 0.02 * cp.cumsum(flow[::-1])[::-1]
    lines = [cp.quad_over_lin(flow[k], voltage[k]) <= losses[k] for k in range(8)]
    return [cp.abs(injected) <= 0.1, voltage >= 0.2, *lines]


def spill(x, inflow, spilt):
    level = 1 + cp.cumsum(inflow - x - spilt)
    return [x >= 0, level >= 0, level <= 1.2]


def moving(name, rng, rounds):
    x, target, p = cp.Variable(8), cp.Parameter(8), cp.Parameter(8)
    data = {target: rng.normal(size=(rounds, 8)), p: rng.uniform(0, 0.4, (rounds, 8))}
    return x, co.Problem(cp.sum_squares(x - target), MOVING[name](x, p), data=data, known=[p]), data


@pytest.mark.parametrize("name", MOVING)
def test_sets_that_move_agree_with_cvxpy(name, rng, monkeypatch):
    made, make = [], General.__init__
    monkeypatch.setattr(General, "__init__", lambda *given: made.append(make(*given)))
    x, problem, data = moving(name, rng, 6)
    points = problem.dynamic_comparator.points
    assert len(made) <= 2
    targets, shifts = data.values()
    limits = [MOVING[name](x, p) for p in shifts]
    expected = [cvxpy_projection(x, *each) for each in zip(limits, targets, strict=True)]
    assert_allclose(points, expected, atol=2e-6)
    least = cvxpy_minimum(sum(cp.sum_squares(x - y) for y in targets), list(chain(*limits)))
    best = problem.static_comparator
    assert_allclose([best.lower, best.upper], least, rtol=1e-7)
    assert all(own.contains(best.point) for own in problem.domains)
    for own, points in zip(problem.domains, targets, strict=True):
        assert np.linalg.norm(own.project(30 * points) - own.project(-30 * points)) <= own.diameter


def test_limits_that_only_tighten_are_written_once_for_the_static_comparator(rng):
    _, problem, _ = moving("inverters", rng, 40)
    common = problem._instance.sets.intersection(None).general
    assert len(common.description.shapes) == 4


def test_sets_made_together_and_alone_repair_points_with_auxiliary_variables(rng):
    sets = moving("spill", rng, 2)[1]._instance.sets
    mixed = MovingSets([sets.at(0), sets.at(1).general], sets.block)
    assert mixed.contains(mixed.repair(rng.normal(size=(2, 16)))).all()


@pytest.mark.parametrize(
    "name", ["risk", "cylinder", "turning", "neutral", "lines that change", "network", "spill"]
)
def test_a_live_run_on_them_resumes_to_the_last_bit(name, rng, tmp_path):
    (_, problem, data), learner = moving(name, rng, 8), co.OGD(step=0.3)
    (target, targets), (p, shifts) = data.items()
    live = problem.start(learner)
    for t in range(8):
        if t == 3:
            live.save(tmp_path / "run.npz")
            live = problem.resume(tmp_path / "run.npz", learner)
        live.announce({p: shifts[t]})
        live.observe({target: targets[t]})
    assert_array_equal(live.result().decisions, problem.run(learner).decisions)


@pytest.mark.parametrize("far", [1e6, 1e8, 1e9])
@pytest.mark.parametrize("length", [cp.norm, cp.sum_squares, cp.norm1])
@pytest.mark.parametrize("moves", [False, True])
def test_a_box_that_never_binds_costs_a_projection_no_digits(far, length, moves, rng):
    x, target, p = cp.Variable(8), cp.Parameter(8), cp.Parameter(7)
    targets, p.value = rng.normal(size=(2, 8)), rng.normal(size=7)
    cone, data = length(x[1:] - p) <= x[0], {p: np.tile(p.value, (2, 1))} if moves else {}
    expected = [cvxpy_projection(x, [cone], y) for y in targets]
    problem = co.Problem(
        cp.sum_squares(x - target), [cone, cp.abs(x) <= far], data=data | {target: targets}
    )
    found = [own.project(y) for own, y in zip(problem.domains, targets, strict=True)]
    assert_allclose(found, expected, atol=1e-7)


def test_a_ball_inside_moving_walls_seldom_needs_a_set_of_its_own(rng, monkeypatch):
    centre, radius, walls = cp.Variable(10), cp.Variable(), cp.Parameter(40)
    A, places = rng.normal(size=(40, 10)), rng.uniform(2, 6, (100, 40))
    limits = [A @ centre + radius * np.linalg.norm(A, axis=1) <= walls]
    problem = co.Problem(-radius, limits, data={walls: places}, known=[walls])
    largest = [-cvxpy_minimum(-radius, limits) for walls.value in places[:10]]
    made, make = [], General.__init__
    monkeypatch.setattr(General, "__init__", lambda *given: made.append(make(*given)))
    points = problem.dynamic_comparator.points
    assert_allclose(points[:10], largest, atol=1e-7)
    assert all(own.contains(point) for own, point in zip(problem.domains, points, strict=True))
    assert len(made) <= 5


def test_only_the_round_that_binds_joins_the_static_comparator(rng, monkeypatch):
    centre, radius, walls = cp.Variable(10), cp.Variable(), cp.Parameter(40)
    A, places = rng.normal(size=(40, 10)), rng.uniform(2, 6, (60, 40))
    limits = [A @ centre + radius * np.linalg.norm(A, axis=1) <= walls]
    problem = co.Problem(-radius, limits, data={walls: places}, known=[walls])
    counts, meet = [], MovingSets.intersection
    monkeypatch.setattr(
        MovingSets, "intersection", lambda *given: counts.append(len(given[0].sets)) or meet(*given)
    )
    least = max(cvxpy_minimum(-radius, limits) for walls.value in places)
    best = problem.static_comparator
    assert_allclose([best.lower, best.upper], 60 * least, rtol=1e-7)
    assert max(counts) <= 4
