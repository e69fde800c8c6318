"""Every derived constant against its own definition, on samples of the set."""

import cvxpy as cp
import numpy as np
import pytest
from support.catalogue import ATOMS, atom_case

import cvxonline as co

SLACK = 1e-7


def assert_constants_hold(problem, rng):
    losses, domain = problem._instance.losses, problem._instance.domain
    tables = {name: losses.table(name) for name in ("floor", "ceiling")}
    far = domain.center + domain.size * rng.normal(size=(24, domain.dimension)) * 3
    ends = domain.project_many(far)
    points = np.r_[
        ends[:12], domain.center + rng.uniform(size=(12, 1)) * (ends[12:] - domain.center)
    ]
    for t in range(len(losses)):
        f = losses[t]
        for x, y in zip(points, rng.permutation(points), strict=True):
            with np.errstate(all="ignore"):
                value, rise, gradient = f.value(x), f.value(y) - f.value(x), f.gradient(x)
            noise = SLACK * (1 + abs(value))
            assert value <= tables["ceiling"][t] + noise
            if not np.isfinite(rise):
                assert f.smoothness == f.lipschitz == np.inf
                continue
            along, squared = gradient @ (y - x), (y - x) @ (y - x)
            assert value >= tables["floor"][t] - noise
            assert np.linalg.norm(domain.tangent(gradient)) <= f.lipschitz * (1 + SLACK) + noise
            assert rise - along >= f.strong_convexity * squared / 2 - noise
            assert f.smoothness == np.inf or rise - along <= f.smoothness * squared / 2 + noise
            assert np.expm1(-f.exp_concavity * rise) <= f.exp_concavity * (noise - along)
            if f.has_hessian:
                assert_curvature_holds(f, x, y - x, domain.basis)


def assert_curvature_holds(f, x, move, basis):
    spectrum = np.linalg.eigvalsh(basis.T @ f.hessian(x) @ basis)
    assert spectrum[0] >= f.strong_convexity - SLACK * (1 + spectrum[-1])
    assert spectrum[-1] <= f.smoothness * (1 + SLACK) + SLACK
    if f.self_concordance < np.inf and move.any() and spectrum[-1] < 1e6:
        second, later = (move @ f.hessian(at) @ move for at in (x, x + 1e-7 * move))
        assert abs(later - second) / 1e-7 <= 2.02 * np.sqrt(f.self_concordance * second**3) + 1e-6


def around(variable, point, kind):
    offset = (variable - point).flatten(order="C")
    return {
        "box": [cp.abs(offset) <= 0.15],
        "ball": [cp.norm(offset) <= 0.2],
        "slice": [cp.abs(offset) <= 0.15, cp.sum(offset) == 0],
    }[kind]


@pytest.mark.parametrize("name", ATOMS)
def test_each_atom(name, rng):
    variable, loss, draw = atom_case(name, rng)
    kind = ("box", "ball", "slice")[len(name) % 3]
    assert_constants_hold(co.Problem(loss, around(variable, draw(), kind)), rng)


STREAMS = {
    "log wealth": lambda x, a: -cp.log(cp.exp(a) @ x + 5),
    "moving domain": lambda x, a: cp.power(a @ x + 0.5, 3),
    "logistic, ridge": lambda x, a: cp.logistic(3 * a @ x) + 0.1 * cp.sum_squares(x),
    "exponential, ridge": lambda x, a: cp.exp(a @ x) + cp.sum_squares(x),
    "shielded entropy": lambda x, a: a @ x - cp.sum(cp.entr(x + 1.1) + 0.3 * cp.log(x + 1.1)),
    "log of a quadratic": lambda x, a: -0.5 * cp.log(9 - cp.sum_squares(x - a / 9)),
    "nested": lambda x, a: cp.exp(cp.huber(a @ x)) + cp.square(cp.logistic(x[0])),
    "square": lambda x, a: cp.square(a @ x - 1),
    "weighted squares": lambda x, a: cp.exp(a) @ cp.square(x),
    "fourth power": lambda x, a: cp.sum(cp.power(x - a, 4)),
}


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.parametrize("where", ["ball", "simplex"])
def test_each_round_of_a_stream(name, where, rng):
    x, a = cp.Variable(3), cp.Parameter(3)
    limits = [cp.norm(x) <= 1] if where == "ball" else [x >= 0, cp.sum(x) == 1]
    data = {a: rng.uniform(-0.7, 0.7, size=(3, 3))}
    assert_constants_hold(co.Problem(STREAMS[name](x, a), limits, data=data), rng)


def test_a_power_that_is_flat_somewhere_is_not_strongly_convex():
    x = cp.Variable()
    assert co.Problem(x**4, [cp.abs(x) <= 1]).losses[0].strong_convexity == 0
    assert co.Problem(x**4, [x >= 1, x <= 2]).losses[0].strong_convexity == pytest.approx(12)


def test_growth_is_taken_along_the_equalities():
    x = cp.Variable(3)
    loss = co.Problem(cp.square(x[0]) + 0 * cp.sum(x), [x[0] == 0.01 * x[1]]).losses[0]
    assert loss.growth == pytest.approx(2e-4 / (1 + 1e-4))


def test_a_loss_that_is_constant_along_the_equalities_has_no_curvature():
    x = cp.Variable(2)
    loss = co.Problem(cp.square(cp.sum(x)), [cp.sum(x) == 1]).losses[0]
    assert loss.strong_convexity == loss.growth == 0


def test_log_wealth_is_smooth_on_the_simplex_because_its_argument_is_bounded():
    w, returns = cp.Variable(2), np.array([0.5, 2.0])
    loss = co.Problem(-cp.log(returns @ w), [w >= 0, cp.sum(w) == 1]).losses[0]
    assert loss.smoothness == pytest.approx(1.5**2 / 2 / 0.5**2)
    assert (loss.exp_concavity, loss.self_concordance) == (1, 1)
