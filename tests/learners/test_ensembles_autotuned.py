"""AutoTuned against the best constant step in hindsight, and on losses that break plain descent."""

import importlib.util
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

import cvxonline as co

_spec = importlib.util.spec_from_file_location(
    "autotuned_benchmark", Path(__file__).parents[2] / "benchmarks" / "autotuned.py"
)
benchmark = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(benchmark)


def test_the_baseline_is_ogd():
    stream = benchmark.drifting(7, "slow", 100.0, rounds=100)
    step, total = stream.best_ogd()
    assert stream.problem().run(co.OGD(step)).loss_values.sum() == pytest.approx(total)


@pytest.mark.parametrize("scale", benchmark.SCALES)
@pytest.mark.parametrize("drift", ["still", "slow", "fast"])
def test_close_to_the_best_constant_step(drift, scale):
    seed = [len(drift), ord(drift[1]), int(100 * scale)]
    assert benchmark.drifting(seed, drift, scale, rounds=600).ratio(co.AutoTuned()) <= 1.05


def test_beats_every_constant_step_when_calm_and_fast_alternate(rng):
    speeds = np.arange(1200) // 200 % 2
    truth = np.cumsum(speeds[:, None] * rng.standard_normal((1200, 3)), axis=0)
    targets = truth + rng.standard_normal((1200, 3))
    stream = benchmark.Stream(np.tile(np.eye(3), (1200, 1, 1)), targets)
    assert stream.ratio(co.AutoTuned()) < 1


def test_real_streams(shared_data):
    for name, stream in benchmark.real_streams(shared_data / "streams"):
        if len(stream.targets) < 2000:
            assert stream.ratio(co.AutoTuned()) <= 1.05, name


def test_inner_steps_pay_on_a_badly_conditioned_loss_without_noise():
    x, c = cp.Variable(2), cp.Parameter(2)
    path = np.outer(np.sin(np.arange(150) / 10), [1.0, 1.0])
    problem = co.Problem(np.array([1.0, 0.05]) @ cp.square(x - c), data={c: path})
    pools = (co.DescentPool(inner_steps=counts) for counts in ((3, 8), ()))
    deep, flat = (problem.run(co.Ensemble(each)).dynamic_regret for each in pools)
    assert deep < 0.7 * flat


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_a_kinked_loss_on_the_whole_space_at_any_scale(scale, rng):
    x, c = cp.Variable(2), cp.Parameter(2)
    centres = scale * (100 + rng.standard_normal((100, 2)))
    result = co.Problem(cp.norm1(x - c), data={c: centres}).run(co.AutoTuned())
    assert result.loss_values[50:].mean() < 2.5 * scale
    assert result.certificate.verdict == "holds"


def test_linear_losses_on_the_whole_space_do_not_run_away(rng):
    x, a = cp.Variable(3), cp.Parameter(3)
    result = co.Problem(a @ x, data={a: rng.standard_normal((400, 3))}).run(co.AutoTuned())
    assert np.abs(result.decisions).max() < 4 * 400


def test_stays_inside_a_domain_that_ogd_leaves(rng):
    x, a = cp.Variable(4), cp.Parameter(4, nonneg=True)
    counts = np.exp(1.5 * rng.standard_normal((200, 4)))
    problem = co.Problem(-a @ cp.log(x), [x >= 0, cp.sum(x) == 1], data={a: counts})
    with pytest.raises(co.Error, match="infinite"):
        problem.run(co.OGD(1.0))
    shares = counts.sum(axis=0) / counts.sum()
    assert problem.run(co.AutoTuned()).loss_values.sum() < -1.1 * np.sum(counts @ np.log(shares))


def test_leaves_an_edge_where_the_gradient_is_infinite():
    x = cp.Variable(2)
    problem = co.Problem([cp.sum(x) - 2 * cp.sum(cp.sqrt(x))] * 100, [x >= 0])
    result = problem.run(co.AutoTuned(), x0=np.array([0.0, 3.0]))
    np.testing.assert_allclose(result.next_decision, 1.0, atol=0.05)


def test_a_domain_that_moves(rng):
    x, wall = cp.Variable(), cp.Parameter()
    walls = 1 + 0.1 * np.sin(np.arange(150) / 5)
    result = co.Problem(-x - 0.3 * cp.log(wall - x), data={wall: walls}).run(co.AutoTuned(), x0=0.0)
    assert result.gaps()[50:].mean() < 0.01
    assert result.certificate.verdict == "holds"
    jumping = co.Problem(-x - 0.3 * cp.log(wall - x), data={wall: np.append(walls, [-5.0, -5.0])})
    with pytest.raises(co.Error, match=r"infinite .* round 151"):
        jumping.run(co.AutoTuned(), x0=0.0)


@pytest.mark.parametrize("loss", [cp.sum_squares, cp.norm], ids=["smooth", "kinked"])
def test_a_start_next_to_the_first_minimiser_does_not_slow_it(loss):
    x, c = cp.Variable(2), cp.Parameter(2)
    centres = np.vstack([[1e-11, 0.0], np.full((59, 2), 5.0)])
    result = co.Problem(loss(x - c), data={c: centres}).run(co.AutoTuned())
    assert result.loss_values[30:].mean() < 0.05 * result.loss_values[1]


def test_on_a_costly_set_neighbours_share_their_steps(rng):
    x, c = cp.Variable(3), cp.Parameter(3)
    limits = [cp.norm(x) <= 1, cp.norm(x - 0.5) <= 1]
    problem = co.Problem(c @ x, limits, data={c: 1 + 0.1 * rng.normal(size=(12, 3))})
    result = problem.run(co.AutoTuned())
    assert len(np.unique(result.state.points[:20], axis=0)) <= 6
    assert result.gaps()[-1] < 0.02 and result.certificate.verdict != "violated"


@pytest.mark.parametrize("box", [100.0, 1e6, np.inf])
@pytest.mark.parametrize(
    "length", [cp.norm1, cp.norm, lambda x: cp.sum(cp.huber(x, 0.1))], ids=["l1", "l2", "huber"]
)
def test_a_moving_set_sends_no_expert_far_along_a_flat_model(length, box, rng):
    x, level, aim = cp.Variable(10), cp.Parameter(3), cp.Parameter(10)
    limits = [rng.normal(size=(3, 10)) @ x == level, cp.abs(x) <= box]
    data = {level: rng.normal(size=(40, 3)), aim: 1 + 0.1 * rng.normal(size=(40, 10))}
    problem = co.Problem(length(x - aim), limits, data=data, known=[level])
    assert problem.run(co.AutoTuned()).total_loss < 1.2 * problem.run(co.OGD()).total_loss


@pytest.mark.parametrize("steep", [0.0, 1.0])
@pytest.mark.parametrize("seed", [1, 4])
def test_late_losses_with_linear_stretches_do_not_throw_it_out(seed, steep):
    rng = np.random.default_rng(seed)
    x, level, aim = cp.Variable(10), cp.Parameter(3), cp.Parameter(10)
    limits = [rng.normal(size=(3, 10)) @ x == level]
    data = {level: rng.normal(size=(40, 3)), aim: 1 + 0.1 * rng.normal(size=(40, 10))}
    loss = cp.sum(cp.huber(x - aim, 0.1)) + (cp.exp(x[0] - aim[0]) if steep else 0.0)
    problem, late = co.Problem(loss, limits, data=data, known=[level]), co.Delayed(1)
    own, plain = (problem.run(each, feedback=late) for each in (co.AutoTuned(), co.OGD()))
    assert own.total_loss < 1.2 * plain.total_loss
