"""Data as people have it, and input that must be refused with its cause."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import cvxonline as co

x, a, y = cp.Variable(2, name="x"), cp.Parameter(2, name="a"), cp.Parameter(name="y")
LOSS, BALL = cp.square(a @ x - y), [cp.norm(x) <= 1]
FEATURES, TARGETS = np.array([[1.0, 0], [1, 1], [0, 1]]), np.array([1.0, 0, 1])
DAYS = pd.date_range("2020-01-01", periods=3)


def run(data, learner=None, **options):
    return co.Problem(LOSS, BALL, data=data).run(learner or co.OGD(), **options)


@pytest.mark.parametrize(
    "data",
    [
        lambda: {a: FEATURES.tolist(), y: tuple(TARGETS)},
        lambda: {a: FEATURES.astype(int), y: TARGETS.astype(bool)},
        lambda: {a: FEATURES.astype(np.float32), y: TARGETS.astype(np.uint8)[:, None]},
        lambda: {a: np.asfortranarray(FEATURES), y: TARGETS.astype(object)},
        lambda: {a: pd.DataFrame(FEATURES, DAYS), y: pd.Series(TARGETS, DAYS)},
        lambda: {a: pd.DataFrame(FEATURES).astype({0: "Int64", 1: bool}), y: pd.DataFrame(TARGETS)},
        lambda: {a: pd.Series(list(FEATURES)), y: pd.Series(TARGETS, dtype="category")},
        lambda: {a: (row for row in FEATURES), y: iter(TARGETS)},
        lambda: ({a: row, y: target} for row, target in zip(FEATURES, TARGETS, strict=True)),
        lambda: [
            {a: row, y: [target]}
            for (_, row), target in zip(pd.DataFrame(FEATURES).iterrows(), TARGETS, strict=True)
        ],
    ],
)
def test_forms_of_data(data):
    assert_array_equal(run(data()).loss_values, run({a: FEATURES, y: TARGETS}).loss_values)


def test_nested_lists_are_rows_first():
    matrix = cp.Parameter((2, 2))
    problem = co.Problem(cp.sum(matrix @ x), data={matrix: [[[1, 2], [3, 4]]]})
    assert_array_equal(problem.losses[0].gradient([0, 0]), [4, 6])


def test_the_index_is_kept():
    frame = run({a: pd.DataFrame(FEATURES, DAYS), y: TARGETS}).to_frame()
    assert frame.index.equals(DAYS)


def test_nothing_of_the_users_is_changed_or_shared():
    z, c, weight = cp.Variable(2), cp.Parameter(2), cp.Parameter(nonneg=True, value=2.0)
    centres, start, shift = FEATURES.copy(), np.zeros(2), np.ones(2)
    z.value = [7, 7]

    def declare():
        return co.Problem(
            weight * cp.norm1(z - c + shift), [cp.pnorm(z, 3) <= 1], data={c: centres}
        )

    expected, result = declare().run(co.OGD(), x0=start), declare().run(co.OGD(), x0=start)
    text = str(expected)
    assert_array_equal(z.value, [7, 7])
    assert c.value is None
    assert_array_equal(centres, FEATURES)
    centres[:], start[:], shift[:], weight.value = 9, 9, 9, 5.0
    assert str(result) == text


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: co.Problem(x @ x), "not convex by the DCP rules.*sum_squares"),
        (lambda: co.Problem(cp.log(1 + cp.exp(x[0]))), "logistic"),
        (lambda: co.Problem(y * cp.norm(x), data={y: TARGETS}), "nonneg=True"),
        (lambda: co.Problem(cp.log(x[0])), "concave"),
        (lambda: co.Problem(cp.square(x)), r"scalar, but has shape \(2,\)"),
        (lambda: co.Problem(cp.Maximize(cp.norm(x))), "needs a concave"),
        (lambda: co.Problem(lambda z: z @ z), "CVXPY expression, not function"),
        (lambda: co.Problem([cp.norm(x), -cp.norm(x)]), "round 2 is concave"),
        (
            lambda: co.Problem([cp.norm(x), cp.norm(x - np.inf)]),
            "round 2 has a missing or infinite",
        ),
        (lambda: co.Problem([c * cp.norm(x) for c in (1, 2, -1, 3)]), "round 3 is concave"),
        (
            lambda: co.Problem([cp.quad_form(x, np.diag([1, c])) for c in (1, -1)]),
            "round 2 is not convex",
        ),
        (lambda: co.Problem([cp.norm(x - c) for c in (1, 1j)]), "round 2 is complex"),
        (lambda: co.Problem([cp.norm(x), 0.5]), "round 2 must be a CVXPY expression"),
        (lambda: co.Problem([]), "empty"),
        (lambda: co.Problem(cp.Constant(1)), "no variable"),
        (
            lambda: co.Problem(cp.norm(x), [cp.norm(x) >= 1]),
            r"constraints\[0\] does not describe a convex set",
        ),
        (lambda: co.Problem(cp.norm(x), [True]), "CVXPY constraint, not bool"),
        (lambda: co.Problem(cp.norm(x), {a: FEATURES}), "data="),
        (lambda: co.Problem(cp.norm(x), [cp.FiniteSet(x, [0, 1])]), "FiniteSet"),
        (lambda: co.Problem(cp.norm(cp.Variable(2, integer=True))), "integer"),
        (lambda: co.Problem(cp.norm(cp.Variable(2, boolean=True))), "boolean"),
        (lambda: co.Problem(cp.norm(cp.Variable(2, complex=True))), "complex"),
        (lambda: co.Problem(-cp.transforms.indicator(BALL)), "is concave"),
        (lambda: co.Problem(cp.norm(x), solver="NONESUCH"), "not installed"),
        (lambda: co.Problem(cp.norm(x), [x >= 1e-6, x <= 0]), "empty"),
        (lambda: co.Problem(cp.norm(x), [x >= 0, cp.sum(x) <= -1e-9]), "empty"),
        (lambda: co.Problem(cp.norm(x), [cp.norm(x) <= -1]), "empty"),
        (
            lambda: co.Problem(
                cp.norm(x), [x[0] + x[1] >= 1 + 1e-6, x[0] - x[1] <= 0, x[1] <= 0.5]
            ),
            "empty",
        ),
        (lambda: co.Problem(cp.norm(x), [cp.norm(x) <= 1, x[0] + x[1] >= 2]), "empty"),
        (lambda: co.Problem(cp.norm(x), [cp.norm(x) <= 1, x[0] >= 1 + 1e-7]), "empty"),
        (lambda: co.Problem(cp.norm(x), [cp.norm(x) <= 1, x[0] >= 1]), "empty or nearly so"),
        (lambda: co.Problem(-cp.log(x[0]), [x <= -1]), "empty"),
        (lambda: co.Problem(LOSS, data={a: FEATURES}), "no data for the parameter y"),
        (lambda: co.Problem(LOSS).run(co.OGD()), "no data for the parameter a"),
        (lambda: co.Problem(LOSS, data={0: FEATURES}), "cp.Parameter objects"),
        (lambda: co.Problem(LOSS, data=FEATURES), "parameter: values"),
        (
            lambda: co.Problem(cp.norm(x), data={y: TARGETS}),
            "parameter y, which the problem does not use",
        ),
        (lambda: run({a: FEATURES.T, y: TARGETS}), "parameter a has shape.*first axis"),
        (
            lambda: run({a: FEATURES, y: TARGETS[:2]}),
            "3 for the parameter a, 2 for the parameter y",
        ),
        (lambda: run({a: [[1, 2], [1]], y: [1, 2]}), "ragged"),
        (lambda: run({a: [], y: []}), "no rounds"),
        (lambda: run({a: FEATURES, y: ["1", "b", "c"]}), "real numbers"),
        (lambda: run({a: FEATURES, y: TARGETS + 1j}), "real numbers"),
        (lambda: run({a: pd.DataFrame({"day": DAYS, "u": TARGETS}), y: TARGETS}), "column 'day'"),
        (
            lambda: run({a: pd.DataFrame(FEATURES, DAYS), y: pd.Series(TARGETS, DAYS.shift(1))}),
            "different indexes",
        ),
        (
            lambda: run({a: FEATURES, y: pd.Series([1, None, 2], DAYS)}),
            "y has a missing value.*round 2.*2020-01-02",
        ),
        (lambda: run({a: FEATURES, y: [1, 2, np.inf]}), "y has an infinite value in round 3"),
        (lambda: run({a: FEATURES, y: np.ma.masked_equal(TARGETS, 0)}), "missing value.*round 2"),
        (lambda: co.Problem(x[0] / y, data={y: TARGETS}), "undefined in round 2"),
        (
            lambda: co.Problem((w := cp.Parameter(nonneg=True)) * cp.norm(x), data={w: [1, -1]}),
            "`nonneg` attribute in round 2",
        ),
        (
            lambda: co.Problem(
                cp.quad_form(x, Q := cp.Parameter((2, 2), PSD=True)),
                data={Q: [np.eye(2), np.diag([1e-9, -1e-9])]},
            ),
            "`PSD` attribute in round 2",
        ),
        (lambda: run({a: FEATURES, y: TARGETS}, x0=[2, 0]), "outside the feasible set, by 1"),
        (lambda: run({a: FEATURES, y: TARGETS}, x0=[0, 0, 0]), r"x0 has shape \(3,\)"),
        (lambda: run({a: FEATURES, y: TARGETS}, x0=[np.nan, 0]), "x0 has missing"),
        (lambda: run({a: FEATURES, y: TARGETS}, co.OGD), r"not its class: OGD\(\)"),
        (
            lambda: run({a: FEATURES, y: TARGETS}, co.OGD([0.1, 0.1])),
            "2 entries, so none for round 3",
        ),
        (lambda: run({a: FEATURES, y: TARGETS}, co.OGD(lambda t: 2 - t)), "gives -1 at t = 3"),
        (lambda: co.OGD(-1), "step must be a positive"),
        (lambda: co.OMGD(inner_steps=1.5), "whole number"),
        (
            lambda: co.Problem(cp.square(x[0] - y), data={y: np.ones(400)}).run(co.OGD(5)),
            "diverge.*round 105",
        ),
        (lambda: co.Problem(cp.norm1(x)).run(co.OMNU()), "no Hessian"),
        (
            lambda: co.Problem(cp.square(x[0] - 1) + 1e-9 * cp.square(x[1])).run(co.OMGD()),
            "100,000.*inner_steps",
        ),
        (
            lambda: co.Problem(-cp.log(x[0] - y), [x <= 9], data={y: [-9, 99]}).run(co.OGD()),
            "infinite at the decision.*round 2",
        ),
        (
            lambda: co.Problem(cp.sum(cp.exp(x)), [x >= 0], solver="DAQP").static_comparator.point,
            "DAQP cannot handle",
        ),
    ],
)
def test_bad_input_names_its_cause(declare, message):
    with pytest.raises(co.Error, match=message):
        declare()


def test_a_parameter_with_no_entries_takes_data():
    x, empty, c = cp.Variable(2), cp.Parameter(0), cp.Parameter(2)
    loss = cp.sum_squares(x - c) + cp.sum(empty)
    problem = co.Problem(loss, data={empty: np.zeros((3, 0)), c: np.ones((3, 2))})
    assert problem.run(co.OGD(0.5)).loss_values.tolist() == [2, 0, 0]
