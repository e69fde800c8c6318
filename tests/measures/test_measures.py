"""The further measures, against grids, plain CVXPY and closed forms."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from support.certified import circling, distance, free, stream

import cvxonline as co

SETS = {
    "ball": lambda x: [cp.norm(x - 0.2) <= 1],
    "ellipsoid": lambda x: [cp.quad_form(x, np.array([[2, 1], [1, 3.0]])) <= 1],
    "box": lambda x: [x >= -1, x <= np.array([0.5, 1])],
    "l1 ball": lambda x: [cp.norm1(x) <= 1],
    "polytope": lambda x: [x >= -1, x[0] + 2 * x[1] <= 1, x[0] <= 1],
    "simplex": lambda x: [x >= 0, cp.sum(x) == 1],
}
# Each takes c = (p, q, r), and comes with its value and gradient on a grid of points.
LOSSES = {
    "affine change": lambda x, c: c[:2] @ x + c[2] + cp.sum(cp.exp(x)),
    "separable": lambda x, c: cp.square(c[:2]) @ cp.square(x - c[2]),
    "definite change": lambda x, c: (
        cp.square(c[2]) * (cp.sum_squares(x) + cp.square(x[0] + x[1])) + c[:2] @ x
    ),
    "indefinite": lambda x, c: cp.square(c[:2] @ x - c[2]),
    "logistic": lambda x, c: cp.logistic(c[:2] @ x - c[2]),
    "absolute": lambda x, c: cp.abs(c[:2] @ x - c[2]),
}


def on_grid(problem):
    """Each round's largest change of value and of gradient, over a grid moved onto the set."""
    losses, domain = problem._instance.losses, problem._instance.domain
    grid = np.stack(np.meshgrid(*[np.linspace(-1.5, 1.5, 41)] * 2), axis=-1).reshape(-1, 2)
    angles = np.linspace(0, 2 * np.pi, 300)
    points = domain.project_many(np.r_[grid, 9 * np.c_[np.cos(angles), np.sin(angles)]])
    values = np.array([f.values(points) for f in map(losses.__getitem__, range(len(losses)))])
    slopes = np.array([f.gradients(points) for f in map(losses.__getitem__, range(len(losses)))])
    changes = np.linalg.norm(np.diff(slopes, axis=0) @ domain.basis, axis=-1) ** 2
    return np.abs(np.diff(values, axis=0)).max(axis=1), changes.max(axis=1)


@pytest.mark.parametrize("where", SETS)
@pytest.mark.parametrize("name", LOSSES)
def test_variations_bracket_the_maximum_on_a_grid(name, where, rng):
    problem = stream(LOSSES[name], rng.normal(size=(5, 3)), SETS[where])
    result, is_quadratic = problem.run(co.OGD()), name not in ("logistic", "absolute")
    is_exact = name in ("affine change", "definite change") or (name, where) == ("separable", "box")
    is_exact |= is_quadratic and where in ("ball", "ellipsoid", "simplex")
    methods = result.functional_variation, result.gradient_variation
    for method, sampled, exact in zip(
        methods, on_grid(problem), (is_exact, is_quadratic), strict=True
    ):
        found = method(by_round=True)
        assert found.lower[0] == found.upper[0] == 0
        assert (found.upper[1:] >= sampled * (1 - 1e-12)).all()
        assert (found.lower[1:] <= sampled * 1.03).all()
        assert found.lower.sum() >= 0.8 * sampled.sum()
        assert method().upper == pytest.approx(found.upper.sum())
        assert method().width <= (1e-9 if exact else 20) * sampled.sum()


def test_the_hard_case_on_a_ball():
    # The difference x0^2 - x1^2 + x1 has no slope along the direction that curves upward.
    x = cp.Variable(2)
    problem = co.Problem([x[1] ** 2 + 0 * x[0], x[0] ** 2 + x[1] + 1], [cp.norm(x) <= 1])
    found = problem.run(co.OGD()).functional_variation()
    assert [found.lower, found.upper] == pytest.approx([2.125, 2.125], rel=1e-12)


def test_rounds_that_repeat_add_nothing():
    x, a = cp.Variable(3), cp.Parameter(3)
    rows = sp.csr_array(np.array([[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 1, 0.0]]))
    result = co.Problem(cp.pos(1 - a @ x), [cp.abs(x) <= 1], data={a: rows}).run(co.OGD())
    found = result.functional_variation(by_round=True)
    np.testing.assert_allclose([found.lower, found.upper], [[0, 0, 2, 0]] * 2)


def test_variation_on_an_unbounded_set_and_of_one_round():
    result = stream(distance, [[0, 0], [3, 4]], free).run(co.OGD())
    assert result.functional_variation().lower == np.inf
    assert 25 in result.gradient_variation()
    assert stream(distance, [[1, 1]]).run(co.OGD()).functional_variation() == co.Interval(0, 0)


def test_variation_at_the_decisions():
    centres = circling(6, 0.5)
    result = stream(distance, centres).run(co.OGD())
    x = result.decisions[1:]
    changes = (((x - centres[1:]) ** 2 - (x - centres[:-1]) ** 2) / 2).sum(axis=1)
    assert result.functional_variation(at_decisions=True).upper == pytest.approx(abs(changes).sum())
    squares = (np.diff(centres, axis=0) ** 2).sum()
    assert result.gradient_variation(at_decisions=True).upper == pytest.approx(squares)


def solved(objective, constraints):
    return cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")


@pytest.mark.parametrize("name", ["indefinite", "absolute"])
def test_interval_regret_against_cvxpy(name, rng):
    rows, x = rng.normal(size=(9, 3)), cp.Variable(2)
    result = stream(LOSSES[name], rows, SETS["box"]).run(co.OGD())
    found = result.interval_regret(2, 7)
    total = sum(LOSSES[name](x, row) for row in rows[2:7])
    least = solved(total, SETS["box"](x))
    assert found.regret == pytest.approx(result.loss_values[2:7].sum() - least, abs=1e-6)
    assert found.regret in found.bracket and found.bracket.width < 1e-8
    x.value = found.point
    assert total.value == pytest.approx(least, abs=1e-6)
    assert result.interval_regret().regret == pytest.approx(result.static_regret)


@pytest.mark.parametrize("length", [1, 4, 7, 21])
@pytest.mark.parametrize("options", [{}, {"switching_cost": cp.norm1}, {"limits": free}])
def test_the_worst_interval_is_the_worst_of_all(length, options, rng):
    centres = 0.3 * rng.normal(size=(21, 2))
    result = stream(distance, centres, **options).run(co.OGD())
    regrets = []
    for start in range(22 - length):
        own = slice(start, start + length)
        least = ((centres[own] - centres[own].mean(axis=0)) ** 2).sum() / 2
        regrets.append(
            result.loss_values[own].sum() + result.switching_costs[own][1:].sum() - least
        )
    worst = result.worst_interval(length)
    assert (worst.start, worst.stop) == (np.argmax(regrets), np.argmax(regrets) + length)
    assert [worst.bracket.lower, worst.regret, worst.bracket.upper] == pytest.approx(
        [max(regrets)] * 3
    )


def test_the_worst_interval_of_losses_with_kinks(rng):
    result = stream(LOSSES["absolute"], rng.normal(size=(14, 3))).run(co.OGD())
    regrets = [result.interval_regret(start, start + 5).regret for start in range(10)]
    assert result.worst_interval(5).regret == pytest.approx(max(regrets))


def test_the_best_sequence_lies_between_the_two_comparators():
    centres = circling(8, 0.7, 1.2)
    result = stream(distance, centres).run(co.OGD())
    u = cp.Variable((8, 2))
    limits = [cp.norm(u, axis=1) <= 1, cp.sum(cp.norm(cp.diff(u), axis=1)) <= 1.5]
    least, found = solved(cp.sum_squares(u - centres) / 2, limits), result.best_sequence(1.5)
    assert found.regret == pytest.approx(result.loss_values.sum() - least, abs=1e-6)
    assert found.regret in found.bracket and found.bracket.width < 1e-6
    assert found.path_length == pytest.approx(1.5) and found.path_length <= 1.5 + 1e-12
    assert result.regret(against=found.points) == pytest.approx(found.regret)
    assert result.best_sequence(0).regret == pytest.approx(result.static_regret)
    assert result.best_sequence(99).regret == pytest.approx(result.dynamic_regret)


@pytest.mark.parametrize("power", [0.5, 1.0, 1.5])
def test_the_growth_exponent_of_a_known_curve(power):
    # A learner that stays at 0 pays c_t, so its regret after t rounds is t^power.
    gaps = np.diff(np.arange(301.0) ** power)
    problem = stream(lambda x, c: -c @ x, gaps[:, None], lambda x: [x >= 0, x <= 1], 1)
    result = problem.run(co.OGD(1e-300), x0=[0])
    assert result.growth_exponent() == pytest.approx(power)
    assert result.growth_exponent("static_regret", first_round=2) == pytest.approx(power)


def test_refusals():
    x, c = cp.Variable(2), cp.Parameter(2)
    moving = co.Problem(cp.sum(x), [cp.abs(x - c) <= 1], data={c: [[0, 0], [1, 0], [9, 0]]})
    moving, plain = moving.run(co.OGD()), stream(distance, [[0, 0]] * 4).run(co.OGD())
    charged = stream(distance, circling(3), switching_cost=cp.norm1).run(co.OGD())
    assert moving.interval_regret(0, 2).regret in moving.interval_regret(0, 2).bracket
    assert moving.functional_variation(at_decisions=True).upper == 0
    for call, message in [
        (moving.functional_variation, "at_decisions=True"),
        (lambda: moving.worst_interval(2), "in every round from round 2 to round 3"),
        (lambda: moving.best_sequence(0), "fixed feasible set"),
        (lambda: charged.best_sequence(1), "no switching cost"),
        (lambda: plain.best_sequence(-1), "at least 0"),
        (lambda: plain.interval_regret(2, 2), "stop must be a whole number from 3 to 4"),
        (lambda: plain.worst_interval(2.5), "length must be a whole number"),
        (plain.growth_exponent, "positive and finite"),
        (lambda: plain.growth_exponent("regret"), "must be one of"),
    ]:
        with pytest.raises(co.Error, match=message):
            call()
