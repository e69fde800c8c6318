"""Every way to declare a problem gives what the plainest way does."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from cvxpy.atoms.elementwise.elementwise import Elementwise
from numpy.testing import assert_allclose
from support.oracles import cvxpy_minimum

import cvxonline as co


def assert_same_run(first, second, learner=None):
    one, other = (problem.run(learner or co.OGD()) for problem in (first, second))
    assert_allclose(one.loss_values, other.loss_values, rtol=1e-9, atol=1e-11)
    for measure in ("static_regret", "dynamic_regret", "path_length"):
        assert getattr(one, measure) == pytest.approx(getattr(other, measure), rel=1e-8, abs=1e-9)
    assert one.certificate.verdict == other.certificate.verdict == "holds"


def test_scalar_variable():
    x, c = cp.Variable(), cp.Parameter()
    problem = co.Problem(cp.square(x - c), [x <= 2], data={c: [1, 3, -1]})
    result = problem.run(co.OGD(0.5), x0=0)
    assert_allclose(result.decisions, [0, 1, 2])
    assert_allclose(problem.dynamic_comparator.points, [1, 2, -1])
    assert problem.losses[-1].gradient(0) == 2
    assert list(result.to_frame()["x"]) == [0, 1, 2]


def test_weights_and_a_bias(rng):
    features, targets = rng.normal(size=(20, 3)), rng.normal(size=20)
    w, bias, x, a, y = (
        cp.Variable(3),
        cp.Variable(),
        cp.Variable(4),
        cp.Parameter(3),
        cp.Parameter(),
    )
    data = {a: features, y: targets}
    apart = co.Problem(cp.square(a @ w + bias - y), [cp.norm(w) <= 1, cp.abs(bias) <= 2], data=data)
    joined = co.Problem(
        cp.square(a @ x[:3] + x[3] - y), [cp.norm(x[:3]) <= 1, cp.abs(x[3]) <= 2], data=data
    )
    assert_same_run(apart, joined)
    result = apart.run(co.OGD(), x0={w: [0.1, 0, 0], bias: 1})
    assert result[w].shape == (20, 3)
    assert result.decisions[bias][0] == 1
    assert set(apart.static_comparator.point) == {w, bias}


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"symmetric": True},
        {"PSD": True},
        {"NSD": True},
        {"diag": True},
        {"nonneg": True},
        {"bounds": [-0.2, 0.3]},
        {"sparsity": ([0, 1, 2], [1, 1, 0])},
    ],
)
def test_matrix_variables(attributes, rng):
    X, target, targets = (
        cp.Variable((3, 3), **attributes),
        cp.Parameter((3, 3)),
        rng.normal(size=(4, 3, 3)),
    )
    loss = cp.sum_squares(X - target)
    problem = co.Problem(loss, data={target: targets})
    # One step of 1/2 lands on the minimiser only if distances are Frobenius distances.
    result = problem.run(co.OGD(0.5))
    assert_allclose(result.decisions[1:], problem.dynamic_comparator.points[:-1], atol=1e-9)
    target.value = targets[0]
    assert problem.dynamic_comparator.upper[0] == pytest.approx(cvxpy_minimum(loss), rel=1e-7)


def test_variables_that_only_constraints_use(rng):
    x, t, c = cp.Variable(3), cp.Variable(3), cp.Parameter(3)
    loss, data = cp.sum_squares(x - c), {c: rng.normal(size=(6, 3))}
    lifted = co.Problem(loss, [x <= t, -x <= t, cp.sum(t) <= 1], data=data)
    plain = co.Problem(loss, [cp.norm1(x) <= 1], data=data)
    assert_same_run(lifted, plain, co.OGD(0.2))
    assert lifted.run(co.OGD()).decisions.shape == (6, 3)
    assert 2 <= lifted.domain.diameter < 4


@pytest.mark.parametrize(
    ("atom", "is_restricted"),
    [
        (lambda x: x**3, True),
        (lambda x: x**6, True),
        (cp.inv_pos, True),
        (lambda x: x**-2, True),
        (lambda x: -cp.sqrt(x), True),
        (lambda x: cp.quad_over_lin(1, x), True),
        (lambda x: -0 * cp.log(x), True),
        (lambda x: x**2.0, False),
        (lambda x: x**4.0, False),
        (lambda x: cp.power(x, 6, approx=False), False),
    ],
)
def test_the_domains_that_atoms_imply(atom, is_restricted):
    problem = co.Problem(atom(cp.Variable()))
    assert problem.domain.contains(-2) != is_restricted
    assert np.isinf(problem.losses[0].value(-2)) == is_restricted


def test_an_atom_in_a_constraint_keeps_its_domain():
    x = cp.Variable()
    domain = co.Problem(cp.square(x), [cp.inv_pos(x) <= 2]).domain
    assert not domain.contains(-1)
    assert domain.project(-1) == pytest.approx(0.5, abs=1e-9)


def test_broadcast_arguments_and_fractional_counts():
    x = cp.Variable(2)
    assert_allclose(
        co.Problem(cp.sum(cp.maximum(x, np.zeros((3, 2))))).losses[0].gradient([1, 1]), [3, 3]
    )
    y = cp.Variable(3)
    assert_allclose(co.Problem(cp.sum_largest(y, 1.5)).losses[0].gradient([1, 1, 0.5]), [1, 0.5, 0])


def test_the_exponent_is_the_one_that_solvers_use():
    x = cp.Variable()
    assert co.Problem(x**1.0001).losses[0].value(3) == 3
    assert co.Problem(cp.square(x - 1) + x**2.0001).dynamic_comparator.points[0] == pytest.approx(
        0.5
    )


def test_an_asymmetric_form_is_symmetrised():
    x, form = cp.Variable(2), np.array([[2.0, 1], [0, 2]])
    problem = co.Problem(cp.quad_form(x, cp.psd_wrap(form)) - x[0])
    assert_allclose(problem.dynamic_comparator.points[0], np.linalg.solve(form + form.T, [1, 0]))


def test_parameters_anywhere(rng):
    x, c, form = cp.Variable(3), cp.Parameter(3), cp.Parameter((3, 3), PSD=True)
    threshold, weights, fixed = (
        cp.Parameter(nonneg=True),
        cp.Parameter(2),
        cp.Parameter(nonneg=True, value=0.5),
    )
    roots = rng.normal(size=(4, 3, 2))
    data = {
        c: rng.normal(size=(4, 3)),
        form: 1e6 * roots @ roots.mT,
        threshold: rng.uniform(size=4),
        weights: rng.normal(size=(4, 2)),
    }
    loss = (
        cp.exp(c) @ x
        + 1e-6 * cp.quad_form(x - c, cp.psd_wrap(form))
        + cp.sum(cp.huber(x, threshold))
        + cp.dotsort(x, weights)
        + fixed * cp.norm(c) * cp.sum_squares(x / (1 + threshold))
    )
    problem = co.Problem(loss, data=data)
    for t in range(4):
        for parameter, values in data.items():
            parameter.save_value(values[t])
        x.value = rng.normal(size=3)
        assert problem.losses[t].value(x.value) == pytest.approx(loss.value, rel=1e-12)
        x.value = problem.dynamic_comparator.points[t]
        assert problem.dynamic_comparator.lower[t] == pytest.approx(loss.value, abs=1e-8)


def test_a_sequence_runs_like_its_parameter_form(rng):
    x, a, y = cp.Variable(3), cp.Parameter((2, 3)), cp.Parameter(2)
    features, targets = rng.normal(size=(30, 2, 3)), rng.normal(size=(30, 2))
    loss = lambda a, y: cp.sum(cp.huber(a @ x - y, 0.7)) + 0.1 * cp.sum_squares(x)  # noqa: E731
    listed = co.Problem(map(loss, features, targets), [cp.norm(x) <= 1])
    assert_same_run(
        listed, co.Problem(loss(a, y), [cp.norm(x) <= 1], data={a: features, y: targets}), co.OMGD()
    )
    assert "forms" not in str(listed)


def test_a_sequence_of_mixed_forms_and_batch_sizes(rng):
    x, losses = cp.Variable(3), []
    for t in range(12):
        residual = rng.normal(size=(1 + t % 3, 3)) @ x - rng.normal()
        losses.append(
            [cp.sum_squares(residual), cp.norm1(residual) + x[t % 3], cp.Constant(2.0)][
                t % 2 + (t == 7)
            ]
        )
    constraints = [cp.abs(x) <= 1]
    problem = co.Problem(losses, constraints)
    result = problem.run(co.OGD())
    for t, loss in enumerate(losses):
        x.value = result.decisions[t]
        assert result.loss_values[t] == pytest.approx(loss.value)
        assert problem.dynamic_comparator.upper[t] == pytest.approx(
            cvxpy_minimum(loss, constraints), abs=1e-7
        )
    assert problem.static_comparator.lower == pytest.approx(
        cvxpy_minimum(cp.sum(losses), constraints), abs=1e-7
    )
    assert result.certificate.verdict == "holds"


def test_rounds_that_differ_only_in_a_setting():
    x = cp.Variable(3)
    losses = [
        cp.pnorm(x, 3),
        cp.pnorm(x, 4),
        cp.sum(x**2),
        cp.sum(x**4),
        cp.sum_largest(x, 1),
        cp.sum_largest(x, 2),
        x[0],
        x[1],
        cp.sum(cp.huber(x, 1)),
        cp.sum(cp.huber(x, 2)),
        cp.geo_mean(x, [1, 1, 2]) * -1,
        cp.geo_mean(x) * -1,
        cp.sum(x[[0, 1]]),
        cp.sum(x[[0, 2]]),
    ]
    x.value = np.array([1.0, 2, 3])
    assert_allclose(
        [loss.value(x.value) for loss in co.Problem(losses).losses], [loss.value for loss in losses]
    )


def test_sparse_data_runs_like_dense(rng):
    x, a, rows = cp.Variable(6), cp.Parameter(6), cp.Parameter((2, 6))
    vectors, matrices = (
        rng.normal(size=shape) * (rng.random(shape) < 0.4) for shape in ((15, 6), (15, 2, 6))
    )
    loss, ball = (
        cp.logistic(a @ x) + cp.sum_squares(rows @ x - 1) + 0.1 * cp.sum_squares(x),
        [cp.norm(x) <= 2],
    )
    dense = co.Problem(loss, ball, data={a: vectors, rows: matrices})
    sparse = {a: sp.csr_matrix(vectors), rows: [sp.csc_array(each) for each in matrices]}
    assert_same_run(co.Problem(loss, ball, data=sparse), dense, co.OMGD())
    listed = [
        cp.logistic(v @ x) + cp.sum_squares(sp.csr_array(m) @ x - 1) + 0.1 * cp.sum_squares(x)
        for v, m in zip(vectors, matrices, strict=True)
    ]
    assert_same_run(co.Problem(listed, ball), dense)


@pytest.mark.parametrize("ridge", [0, 0.1])
def test_wide_sparse_data_stays_sparse(ridge, rng):
    x, a, y = cp.Variable(100_000), cp.Parameter(100_000), cp.Parameter()
    features = sp.random_array((8, 100_000), density=2e-4, rng=rng, format="csr")
    loss = cp.square(a @ x - y) + (ridge * cp.sum_squares(x) if ridge else 0)
    problem = co.Problem(loss, [cp.norm(x) <= 10], data={a: features, y: np.ones(8)})
    squares = (features**2).sum(axis=1)
    assert_allclose(problem.dynamic_comparator.upper, ridge / (squares + ridge), atol=1e-9)
    assert problem.losses[0].smoothness == pytest.approx(2 * squares[0] + 2 * ridge)
    assert problem.run(co.OGD()).certificate.verdict == "holds"
    with pytest.raises(co.Error, match="dense 100000 x 100000"):
        problem.run(co.OMNU())


def test_thousands_of_terms_do_not_overflow_the_stack():
    x = cp.Variable(2)
    flat, deep = cp.Constant(0), cp.square(x[0])
    for k in range(1200):
        flat += cp.square(x[k % 2] - k % 3)
        deep = 0.999 * deep + cp.square(x[k % 2] - 1)
    assert_allclose(co.Problem(flat).dynamic_comparator.points[0], [1, 1])
    problem = co.Problem(deep)
    assert problem.run(co.OGD(), x0=[0, 0]).loss_values[0] == pytest.approx(
        (1 - 0.999**1200) / 0.001
    )


class Cosh(Elementwise):
    def numeric(self, values):
        return np.cosh(values[0])

    def sign_from_args(self):
        return True, False

    def is_atom_convex(self):
        return True

    def is_atom_concave(self):
        return False

    def is_incr(self, index):
        return False

    is_decr = is_incr

    def _grad(self, values):
        raise NotImplementedError


def test_an_atom_of_ones_own():
    x, c = cp.Variable(2), cp.Parameter(2)

    def declare():
        return co.Problem(cp.sum(Cosh(x - c)), [cp.abs(x) <= 1], data={c: [[0.5, 2], [-3, 0]]})

    with pytest.raises(co.Error, match="no rule for the atom Cosh"):
        declare()

    @co.atoms.rule(Cosh)
    class CoshRule(co.atoms.Elementwise):
        turning = 0.0
        value = curvature = staticmethod(lambda u: np.cosh(u))
        slope = staticmethod(lambda u: np.sinh(u))

    problem = declare()
    assert_allclose(problem.dynamic_comparator.points, [[0.5, 1], [-1, 0]], atol=1e-9)
    assert problem.losses[1].smoothness == pytest.approx(np.cosh(4))
    assert problem.run(co.OMGD()).certificate.verdict == "holds"


def test_printing_a_problem_tells_what_was_found():
    x, r = cp.Variable(2, nonneg=True, name="weights"), cp.Parameter(2)
    text = str(co.Problem(-cp.log(r @ x), [cp.sum(x) == 1], data={r: [[1, 2], [2, 1]]}))
    for expected in (
        "2 rounds",
        "weights",
        "simplex",
        "closed form",
        "Newton",
        "L = 0.5",
        "alpha = 1",
    ):
        assert expected in text
    assert "no data yet" in str(co.Problem(-cp.log(r @ x), [cp.sum(x) == 1]))
