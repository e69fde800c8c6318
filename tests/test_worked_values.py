"""Small cases worked out in 50-digit arithmetic."""

import json
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

import cvxonline as co

pytestmark = pytest.mark.oldest

CASES = json.loads((Path(__file__).parent / "worked_values.json").read_text())


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9)


def declare(given, solver=None):
    x = cp.Variable(len(given["x1"]))
    constraints = {"[-1,1]^2": [cp.abs(x) <= 1], "|x|<=1": [cp.norm(x) <= 1]}.get(given["set"], [])
    c, y = cp.Parameter(x.size), cp.Parameter()
    if "a" in given:
        loss, data = cp.square(c @ x - y) / 2, {c: given["a"], y: given["y"]}
    elif "H" in given:
        loss, data = cp.quad_form(x - c, np.array(given["H"])) / 2, {c: given["c"]}
    elif "T" in given:
        loss, data = cp.sum_squares(x - c) / 2, {c: np.zeros(given["T"])}
    else:
        loss, data = c @ x - (cp.sum(cp.log(x)) if "ln" in given["loss"] else 0), {c: given["c"]}
    return co.Problem(loss, constraints, data=data, solver=solver)


def play(name, learner, solver=None):
    given, expected = CASES[name]["given"], CASES[name]["expected"]
    problem = declare(given, solver)
    result = problem.run(learner, x0=given["x1"])
    close(np.vstack([result.decisions, result.next_decision]), expected["iterates"])
    close(result.loss_values, expected["losses"])
    close(problem.dynamic_comparator.lower, expected["min_values"])
    close(problem.dynamic_comparator.upper, expected["min_values"])
    close(problem.static_comparator.point, expected["static_minimiser"])
    close(result.static_regret, expected["static_regret"])
    close(result.dynamic_regret, expected["dynamic_regret"])
    # A few rounds may be too few for a bound to say anything.
    assert result.certificate.verdict in ("holds", "vacuous")
    constants = {c.name: c.value for check in result.certificate.checks for c in check.constants}
    for symbol in {"G", "D"} & set(expected):
        close(constants[symbol], expected[symbol])
    if "F" in expected:
        variation = result.functional_variation()
        close([variation.lower, variation.upper], expected["F"])
    return problem, result, expected, CASES[name]["bounds"]


def bound(result, theorem):
    (check,) = (check for check in result.certificate.checks if check.theorem == theorem)
    assert check.verdict == "holds"
    return check.bound


def check_path(problem, result, expected):
    close(problem.dynamic_comparator.points, expected["minimisers"])
    close([result.path_length, result.squared_path_length], [expected["P"], expected["S"]])


def check_brackets(path, expected):
    found = {"P": path.length[-1], "S": path.squared_length[-1], "W": path.pull[-1]}
    for symbol, bracket in (found | {"e1": path.start}).items():
        close([bracket.lower, bracket.upper], expected[symbol])


@pytest.mark.parametrize("solver", [None, "CLARABEL", "ECOS", "SCS"])
@pytest.mark.parametrize(
    ("name", "learner"),
    [
        ("ogd_inv_sqrt_box", co.OGD(lambda t: 1 / np.sqrt(t))),
        ("ogd_inv_sqrt_box", co.OGD(np.arange(1, 5) ** -0.5)),
        ("ogd_tuned_ball", co.OGD(lipschitz=5)),
    ],
)
def test_ogd_with_inverse_root_steps(name, learner, solver):
    problem, result, expected, bounds = play(name, learner, solver)
    check_path(problem, result, expected)
    close(bound(result, "Zinkevich, step c/sqrt(t)"), bounds["static"])
    close(bound(result, "Zinkevich, step c/sqrt(t), moving comparator"), bounds["dynamic"])


@pytest.mark.parametrize("learner", [co.OGD(strong_convexity=2), co.OGD(lambda t: 1 / (2 * t))])
def test_ogd_on_strongly_convex_losses(learner):
    problem, result, expected, bounds = play("ogd_strongly_convex_box", learner)
    check_path(problem, result, expected)
    close(bound(result, "Strongly convex losses"), bounds["static"])


@pytest.mark.parametrize("learner", [co.OMGD(), co.OMGD(0.25), co.OMGD(0.25, 3)])
def test_omgd_on_a_box(learner):
    problem, result, expected, bounds = play("omgd_box", learner)
    check_path(problem, result, expected)
    assert set(result.trace["inner_steps"]) == {expected["K"]}
    close(bound(result, "Theorem 1, path length"), bounds["dynamic_path"])
    close(bound(result, "Theorem 1, squared path length"), bounds["dynamic_squared"])
    close(bound(result, "Variation bound"), bounds["dynamic_variation"])
    path = result._run.path(np.full(result.rounds, 2.0))
    check_brackets(path, expected)
    close(result._run.functional_drift.sum(), expected["Fx"])
    squares = 2 * path.squared_length.lower[-1] + path.start.lower**2
    close(np.sqrt(path.pull.lower[-1] / (2 * squares)), expected["alpha"])


@pytest.mark.parametrize("learner", [co.OMGD(0.5, 5), co.OMGD(smoothness=2, growth=1)])
def test_omgd_on_semi_strongly_convex_losses(learner):
    _, result, expected, bounds = play("omgd_semi_strong", learner)
    path = result._run.solution_path(np.ones(result.rounds))
    check_brackets(path, expected)
    close(np.diff(path.length.lower), expected["q"])
    close(result._run.projections[0], expected["minimisers"])
    assert set(result.trace["inner_steps"]) == {expected["K"]}
    close(bound(result, "Theorem 2, path length"), bounds["dynamic_path"])
    close(bound(result, "Theorem 2, squared path length"), bounds["dynamic_squared"])


@pytest.mark.parametrize("name", ["omnu_log", "omnu_counterexample"])
def test_omnu(name):
    problem, result, expected, bounds = play(name, co.OMNU(mu=CASES[name]["given"]["mu"]))
    close(problem.dynamic_comparator.points, expected["minimisers"])
    assert result.trace["inner_steps"][:2].tolist() == [expected["K1"], expected["K"]]
    close(bound(result, "Theorem 3, sharper form"), bounds["dynamic"])
    close(bound(result, "Theorem 3, published form"), bounds["dynamic_published"])
    close(result.gaps()[0], expected["gap1"])
    run = result._run
    local = run.local_norms(1.0, run.minimisers, run.domain.barrier)
    close([local.moves.lower[1:], local.moves.upper[1:]], [expected["p_local"]] * 2)
    close(local.ratios[1:], expected["mu_t"])
    constants = {each.name: each.value for each in result.certificate.checks[0].constants}
    close(
        [constants[k] for k in ("P", "S", "mu")],
        [expected["P"], expected["S"], max(expected["mu_t"])],
    )


def test_theorem_3_is_false_with_its_constant_inside_the_minimum():
    _, result, expected, _ = play("omnu_counterexample", co.OMNU(mu=1))
    false_form = expected["gap1"] + min(
        result.path_length / 6, 4 * result.squared_path_length + 1 / 36
    )
    assert result.certificate.dynamic_regret.lower > false_form + 2e-3
