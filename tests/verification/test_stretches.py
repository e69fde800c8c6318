"""A second opinion on a long run, of which CVXPY sees a stretch at a time."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import cvxonline as co
from cvxonline.regret.run import Run
from cvxonline.solvers.calls import installed
from cvxonline.verification import stretches
from cvxonline.verification.claims import Optimum, claims_of
from cvxonline.verification.opinion import second_opinion


@pytest.fixture
def result(monkeypatch, rng):
    monkeypatch.setattr(stretches, "_ROUNDS", 2)
    x, a, spare = cp.Variable(2), cp.Parameter(2), cp.Variable()
    third = co.previous(x, initial=0.1, lag=3)
    return co.Problem(
        cp.sum_squares(x - a) + cp.logistic(cp.sum(x - third)),
        [cp.abs(x - third) <= 0.8, cp.norm(x - spare) <= 0.5, cp.square(spare) <= 1],
        data={a: rng.normal(size=(5, 2))},
        switching_cost=lambda move: 0.3 * cp.norm1(move),
    ).run(co.OGD(0.1))


@pytest.mark.parametrize(
    ("solver", "rounds"), [(s, r) for s in installed("ECOS", "SCS") for r in (3, [2, 4])]
)
def test_stretches_confirm_both_comparators(result, solver, rounds):
    found = result.certificate.verify(solver, rounds=rounds)
    assert found, str(found)


@pytest.mark.parametrize(("name", "rounds"), [("static", 1), ("dynamic", 3), ("dynamic", [2])])
def test_stretches_refute_a_point_that_is_not_the_best(result, name, rounds):
    claims, problem = claims_of(result._run), result._run.instance.origin
    points = 0.9 * getattr(claims, name).points + 0.01
    run = Run(problem, co.OGD(), result._run.played._replace(decisions=points * np.ones((5, 1))))
    claims = replace(claims, **{name: Optimum(points, run.costs, run.costs)})
    found = second_opinion(result._facts["declaration"], claims, ["CLARABEL"], rounds, 1e-6)
    (finding,) = found.disagreements
    assert finding.subject == f"{name} comparator" and "below the lower end" in finding.detail


def test_what_cannot_fit_is_refused_before_any_round_is_checked(result, monkeypatch):
    monkeypatch.setattr(stretches, "_FLOATS_AN_ENTRY", (10**12, 10**12))
    monkeypatch.setattr("cvxonline.verification.opinion._Opinion.check_round", None)
    with pytest.raises(co.Error, match="more memory than is free"):
        result.certificate.verify()
