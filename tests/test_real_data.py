"""Published values on public data."""

import json

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import cvxonline as co

QPS = [
    "HS21",
    "HS35",
    "HS53",
    "HS76",
    "HS118",
    "HS268",
    "GENHS28",
    "ZECEVIC2",
    "LOTSCHD",
    "DUAL1",
    "DUALC1",
    "DUALC8",
    "PRIMALC1",
    "CVXQP1_S",
    "DPKLO1",
    "QAFIRO",
    "QADLITTL",
    "QPCBLEND",
    "QPCBOEI2",
    "QSCAGR7",
    "QSHARE2B",
    "QRECIPE",
    "QISRAEL",
]


@pytest.fixture(scope="module")
def reference(shared_data):
    return json.loads((shared_data / "reference.json").read_text())


@pytest.mark.parametrize("name", ["nyse_o", "djia"])
def test_best_constant_portfolio(shared_data, reference, name):
    relatives = pd.read_csv(shared_data / "portfolio" / f"{name}.csv")
    weights, r = cp.Variable(relatives.shape[1], nonneg=True), cp.Parameter(relatives.shape[1])
    problem = co.Problem(-cp.log(r @ weights), [cp.sum(weights) == 1], data={r: relatives})
    best, expected = problem.static_comparator, reference["portfolio"][name]["final_wealth"]["bcrp"]
    assert np.prod(relatives @ best.point) == pytest.approx(expected["recomputed"], abs=5e-7)
    assert best.lower <= -expected["log_wealth"] <= best.upper < best.lower + 1e-7
    np.testing.assert_allclose(
        problem.dynamic_comparator.upper, -np.log(relatives.max(axis=1)), atol=1e-10
    )
    assert problem.run(co.OGD()).certificate.verdict == "holds"


def test_bike_demand_coefficients(shared_data, reference):
    expected = reference["streams"]["bike"]["least_squares_2011"]
    hours = (
        pd.read_csv(shared_data / "streams" / "bike_hour.csv").query("yr == 0").assign(intercept=1)
    )
    features = pd.DataFrame({name: hours.eval(name) for name in expected["features"]})
    x, a, y = cp.Variable(features.shape[1]), cp.Parameter(features.shape[1]), cp.Parameter()
    problem = co.Problem(cp.square(a @ x - y), data={a: features, y: hours["cnt"]})
    np.testing.assert_allclose(
        problem.static_comparator.point, expected["published"], rtol=0, atol=5.1e-5
    )
    assert (
        problem.static_comparator.upper - problem.static_comparator.lower
        < 1e-9 * problem.static_comparator.upper
    )


@pytest.mark.parametrize("name", QPS)
def test_maros_meszaros(shared_data, reference, name):
    qp = np.load(shared_data / "qp" / f"{name}.npz")
    x = cp.Variable(len(qp["q"]))
    loss = cp.quad_form(x, cp.psd_wrap(qp["P"])) / 2 + qp["q"] @ x + float(qp["r"])
    problem = co.Problem(loss, [qp["A"] @ x >= qp["l"], qp["A"] @ x <= qp["u"]])
    optimum = 0.0 if name == "HS268" else reference["qp"][name]["recomputed"]
    scale = max(1.0, abs(optimum))
    # The reference is itself a solver's answer; for QISRAEL it is stated to have seven digits.
    doubt = (1e-7 if name == "QISRAEL" else 1e-8) * scale
    for best in (problem.static_comparator, problem.dynamic_comparator):
        assert best.upper == pytest.approx(optimum, abs=1e-6 * scale)
        assert best.lower - doubt <= optimum <= best.upper + doubt
    assert problem.domain.contains(problem.dynamic_comparator.points[0])
