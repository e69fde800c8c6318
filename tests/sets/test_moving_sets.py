"""Constraints with data, against the same problem written out by hand in CVXPY."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support.oracles import cvxpy_minimum, cvxpy_projection

import cvxonline as co


def with_auxiliary(x, u):
    t = cp.Variable(3)
    return [cp.abs(x) <= t, cp.sum(t) <= 1 + u[0]]


# Each takes the decision and a vector of entries between 0 and 1; every set holds the origin.
SETS = {
    "box": lambda x, u: [x >= -1, x <= u],
    "ball": lambda x, u: [cp.norm(x - u / 2) <= 1 + u[0]],
    "capped simplex": lambda x, u: [x >= 0, cp.sum(x) <= 0.2 + u[0]],
    "box cut": lambda x, u: [cp.abs(x) <= 1, u @ x <= 0.2],
    "polyhedron": lambda x, u: [cp.abs(x) <= 1, cp.cumsum(x) <= u],
    "ellipsoid": lambda x, u: [cp.sum_squares(cp.multiply(1 + u, x)) <= 1],
    "general": with_auxiliary,
}


@pytest.mark.parametrize("cost", [None, cp.norm1])
@pytest.mark.parametrize("loss", [cp.sum_squares, cp.norm1])
@pytest.mark.parametrize("kind", SETS)
def test_decisions_and_optima(kind, loss, cost, rng):
    constrain, x, c, u = SETS[kind], cp.Variable(3), cp.Parameter(3), cp.Parameter(3)
    centres, limits = rng.normal(size=(5, 3)) + 0.5, rng.uniform(0.1, 1, size=(5, 3))
    problem = co.Problem(
        loss(x - c), constrain(x, u), data={c: centres, u: limits}, switching_cost=cost
    )
    assert kind in str(problem)
    result = problem.run(co.OGD())
    for t, limit in enumerate(limits):
        for point in (result.decisions[t], problem.dynamic_comparator.points[t]):
            assert_allclose(cvxpy_projection(x, constrain(x, limit), point), point, atol=1e-7)
            assert problem.domains[t].contains(point)

    points = [cp.Variable(3) for _ in centres]
    total = cp.sum([loss(point - centre) for point, centre in zip(points, centres, strict=True)])
    total += cp.sum([cost(points[t] - points[t - 1]) for t in range(1, 5)]) if cost else 0
    offline = cvxpy_minimum(
        total, [each for pair in zip(points, limits, strict=True) for each in constrain(*pair)]
    )
    fixed = cvxpy_minimum(
        cp.sum([loss(x - each) for each in centres]),
        [each for limit in limits for each in constrain(x, limit)],
    )
    best = problem.dynamic_comparator
    assert_allclose([best.lower.sum(), best.upper.sum()], offline, atol=1e-6)
    assert_allclose(
        [problem.static_comparator.lower, problem.static_comparator.upper], fixed, atol=1e-6
    )
    assert result.certificate.verdict == "not applicable"


def test_a_covariance_that_changes(rng):
    x, form, roots = cp.Variable(2), cp.Parameter((2, 2), PSD=True), rng.normal(size=(3, 2, 4))
    problem = co.Problem(cp.sum(x), [cp.quad_form(x, form) <= 1], data={form: roots @ roots.mT})
    expected = [-np.sqrt(np.linalg.inv(each).sum()) for each in roots @ roots.mT]
    assert_allclose(problem.dynamic_comparator.lower, expected)
    fixed = cvxpy_minimum(3 * cp.sum(x), [cp.norm(x @ root) <= 1 for root in roots])
    assert problem.static_comparator.lower == pytest.approx(fixed, abs=1e-7)


def test_bounds_that_are_parameters_and_a_sequence_of_losses():
    cap = cp.Parameter()
    x = cp.Variable(bounds=[0, cap])
    problem = co.Problem([cp.square(x - 2), cp.abs(x - 2), -x], data={cap: [1, 3, 0.5]})
    assert_allclose(problem.dynamic_comparator.points, [1, 2, 0.5], atol=1e-9)
    assert problem.static_comparator.point == pytest.approx(0.5)


@pytest.mark.parametrize("learner", [co.OGD(), co.OMGD(), co.OMNU()])
def test_sets_with_nothing_in_common(learner):
    x, centre = cp.Variable(2), cp.Parameter(2)
    centres = np.arange(8.0).reshape(4, 2) * 2
    problem = co.Problem(cp.sum_squares(x), [cp.abs(x - centre) <= 1], data={centre: centres})
    result = problem.run(learner)
    assert np.abs(result.decisions - centres).max() <= 1
    assert_allclose(problem.dynamic_comparator.points, np.maximum(centres - 1, 0), atol=1e-10)
    with pytest.raises(co.EmptySetError, match="No decision is feasible in every round"):
        _ = result.static_regret
    assert "feasible in every round" in str(result)
    assert "dynamic_regret" in result.to_frame()


def test_an_empty_round_is_named():
    x, cap = cp.Variable(), cp.Parameter()
    caps = pd.Series([1, -1], index=["Monday", "Tuesday"])
    with pytest.raises(co.EmptySetError, match=r"round 2 \(labelled Tuesday\).*empty"):
        co.Problem(cp.square(x), [x >= 0, x <= cap], data={cap: caps})


def test_later_sets_do_not_change_earlier_decisions(rng):
    x, c, u = cp.Variable(3), cp.Parameter(3), cp.Parameter(3)
    centres, limits = rng.normal(size=(9, 3)), rng.uniform(size=(9, 3))

    def decisions(count):
        data = {c: centres[:count], u: limits[:count]}
        return (
            co.Problem(cp.sum_squares(x - c), SETS["polyhedron"](x, u), data=data)
            .run(co.OGD())
            .decisions
        )

    np.testing.assert_array_equal(decisions(9)[:4], decisions(4))
