"""MirrorDescent, FTRL and Implicit beside plain CVXPY, and the steps that they are built on."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import cloudpickle
import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import expm
from scipy.special import softmax
from support.certified import distance, free, stream

import cvxonline as co
from cvxonline.minimise import canonical

COSTS = np.random.default_rng(2).normal(size=(30, 3)) + np.array([0.0, 0.3, 0.6])
FORM = np.array([[2.0, 1, 0], [1, 2, 0], [0, 0, 9]])
SETS = {
    "ball": lambda x: [cp.norm(x - 1.5) <= 1],
    "simplex": lambda x: [x >= 0, cp.sum(x) == 1],
    "capped": lambda x: [x >= 0, x <= 0.45, cp.sum(x) == 1],
    "lens": lambda x: [cp.norm(x - 1) <= 0.9, cp.norm(x - 1.2) <= 0.9],
}


def entropy(x):
    return -cp.sum(cp.entr(x))


def linear(name, costs=COSTS):
    return stream(lambda x, c: c @ x, costs, SETS[name], 3)


def solved(objective, limits):
    y = cp.Variable(3)
    cp.Problem(cp.Minimize(objective(y)), limits(y)).solve("SCS", eps=1e-10)
    return y.value


@pytest.mark.parametrize(
    ("psi", "slope", "name"),
    [
        (entropy, lambda x: np.log(x) + 1, "capped"),
        (entropy, lambda x: np.log(x) + 1, "lens"),
        (lambda x: -cp.sum(cp.sqrt(x)), lambda x: -0.5 / np.sqrt(x), "simplex"),
        (lambda x: cp.quad_form(x, FORM), lambda x: 2 * FORM @ x, "ball"),
        (lambda x: 3 * cp.sum_squares(x - 1), lambda x: 6 * (x - 1), "capped"),
        (
            lambda x: 2 * cp.sum(cp.rel_entr(x, FORM[0] + 1)),
            lambda x: 2 * np.log(x / (FORM[0] + 1)),
            "simplex",
        ),
        (
            lambda x: cp.pnorm(x, 1.5) ** 2,
            lambda x: 2 * np.sqrt(x * np.linalg.norm(x, 1.5)),
            "ball",
        ),
    ],
)
def test_steps_with_any_regulariser_are_those_of_plain_cvxpy(psi, slope, name):
    problem = linear(name, COSTS[:4])
    mirror, leader = problem.run(co.MirrorDescent(psi, 0.7)), problem.run(co.FTRL(psi, scale=0.6))
    tilts = (
        0.7 * COSTS[3] - slope(mirror.decisions[3]),
        leader.trace["step"][3] * COSTS[:4].sum(axis=0),
    )
    for result, tilt in zip((mirror, leader), tilts, strict=True):
        expected = solved(lambda y: tilt @ y + psi(y), SETS[name])  # noqa: B023
        assert_allclose(result.next_decision, expected, atol=1e-6)
        assert result.certificate.checks[1].verdict == "holds"


def test_the_closed_forms_are_gradient_descent_and_exponential_weights():
    ball, simplex, sums = linear("ball"), linear("simplex"), np.cumsum(COSTS, axis=0)
    assert_allclose(
        ball.run(co.MirrorDescent(diameter=2)).decisions, ball.run(co.OGD(diameter=2)).decisions
    )
    for psi in ("entropy", entropy):
        for kind in (co.MirrorDescent, co.FTRL):
            result = simplex.run(kind(psi, 0.3))
            assert_allclose(result.decisions[1:], softmax(-0.3 * sums[:-1], axis=1), atol=1e-14)


def test_the_textbook_steps_meet_their_closed_bounds():
    energy, spread = np.cumsum(np.ptp(COSTS, axis=1) ** 2 / 4), np.log(3)
    result = linear("simplex").run(co.FTRL("entropy", diameter=np.sqrt(2)))
    assert_allclose(result.trace["step"], np.sqrt(spread / energy))
    assert result.certificate.checks[0].bound <= 2 * (np.sqrt(spread) + 2) * np.sqrt(energy[-1])
    problem = linear("ball")
    result = problem.run(co.MirrorDescent(scale=0.5))
    most = np.square(result.decisions - problem.static_comparator.point).sum(axis=1).max() / 2
    assert result.certificate.checks[0].bound <= (most / 0.5 + 0.5) * np.linalg.norm(COSTS)
    assert [check.verdict for check in result.certificate.checks] == ["holds"] * 2


@pytest.mark.parametrize(
    ("learner", "top"),
    [
        (co.MirrorDescent("entropy"), np.inf),
        (co.FTRL("entropy"), np.inf),
        (co.FTRL(lambda x: -cp.sum(cp.sqrt(x))), 3.0),
    ],
)
def test_the_default_step_suits_a_regulariser_with_an_edge(learner, top, rng):
    rows = rng.normal(size=(60, 4))
    rows[:, 0] = rows[:, 1:] @ [2, 0.5, -1] + rows[:, 0]

    def limits(x):
        return [x >= 0, x <= top][: 1 + (top < np.inf)]

    problem = stream(lambda x, row: cp.square(row[1:] @ x - row[0]), rows, limits, 3)
    result = problem.run(learner)
    assert result.decisions.min() > 0 and result.certificate.verdict != "violated"
    assert result.loss_values[30:].sum() < 2 * problem.run(co.OGD()).loss_values[30:].sum()


def test_a_kink_suits_the_leader_but_not_the_theorems_of_mirror_descent():
    def net(x):
        return cp.sum_squares(x) / 2 + cp.norm1(x)

    problem, pull = stream(lambda x, c: c @ x, COSTS, lambda x: [cp.abs(x) <= 9], 3), COSTS.sum(0)
    leader = problem.run(co.FTRL(net, 0.08))
    expected = -np.sign(pull) * np.maximum(0.08 * np.abs(pull) - 1, 0)
    assert_allclose(leader.next_decision, expected, atol=1e-8)
    assert expected.any() and not expected.all() and leader.certificate.checks[0].verdict == "holds"
    assert problem.run(co.MirrorDescent(net)).certificate.verdict == "not applicable"


def test_a_regulariser_sees_several_variables_and_matrices_as_they_were_declared():
    X, b, c = cp.Variable((2, 2), symmetric=True), cp.Variable(), cp.Parameter(3)
    problem = co.Problem(c[0] * X[0, 1] + c[1] * X[1, 1] + c[2] * b, data={c: COSTS})
    learner = co.FTRL(lambda point: cp.sum_squares(point[X]) + 1e6 * point[b.name()] ** 2, 1.0)
    found, (p, q, r) = problem.run(learner).next_decision, COSTS.sum(axis=0)
    assert_allclose(found[X], [[0, -p / 4], [-p / 4, -q / 2]], atol=1e-12)
    assert found[b] == pytest.approx(-r / 2e6)


def test_the_entropy_of_a_matrix_gives_matrix_exponential_weights():
    X, M = cp.Variable((3, 3), PSD=True), cp.Parameter((3, 3))
    costs = COSTS[:6].reshape(2, 3, 3)
    problem = co.Problem(cp.sum(cp.multiply(M, X)), [cp.trace(X) == 1], data={M: costs})
    result = problem.run(co.FTRL(lambda X: -cp.von_neumann_entr(X)))
    weights = expm(-result.trace["step"][-1] * (costs + costs.mT).sum(axis=0) / 2)
    assert_allclose(result.next_decision, weights / np.trace(weights), atol=1e-6)


def test_it_resumes_only_with_the_same_regulariser_and_runs_elsewhere(tmp_path):
    x, c = cp.Variable(3), cp.Parameter(3)
    problem = co.Problem(c @ x, SETS["capped"](x), data={c: COSTS[:6]})
    learner = co.MirrorDescent(lambda x: entropy(x))
    batch, live = problem.run(learner), problem.start(learner)
    for cost in COSTS[:6]:
        live.save(tmp_path / "run.npz")
        live = problem.resume(tmp_path / "run.npz", learner)
        live.observe({c: cost})
    assert_array_equal(live.result().decisions, batch.decisions)
    with pytest.raises(co.FileError, match="another learner"):
        problem.resume(tmp_path / "run.npz", co.MirrorDescent(lambda x: 2 * entropy(x)))

    class Pickling(ThreadPoolExecutor):
        def submit(self, *job):
            return super().submit(*pickle.loads(cloudpickle.dumps(job)))

    with Pickling(1) as executor:
        table = problem.compare([learner], executor=executor).to_frame()
    assert table["static_regret"].item() == pytest.approx(batch.static_regret)
    pool = co.Ensemble(co.LearnerPool([learner]))
    assert_allclose(problem.run(pool).decisions, batch.decisions, atol=1e-9)


@pytest.mark.parametrize(
    ("learner", "cause"),
    [
        (co.FTRL("l2"), "must be .euclidean., .entropy., or a function"),
        (co.FTRL(cp.sum_squares(cp.Variable(3))), "a function of the decision"),
        (co.FTRL(lambda x: cp.sum(cp.entr(x))), "regulariser is concave"),
        (co.FTRL(cp.square), "must be a scalar"),
        (co.FTRL(lambda x: cp.sum_squares(x - cp.Variable(name="y"))), "argument only.* y"),
        (co.MirrorDescent(lambda x: entropy(x - 1), 1.0), "infinite at the first decision"),
        (co.MirrorDescent(cp.sum), "No step can be derived"),
        (co.FTRL(cp.norm1, 9.0), "grows too slowly"),
    ],
)
def test_bad_regularisers_are_refused_with_the_cause(learner, cause):
    with pytest.raises(co.Error, match=cause):
        stream(distance, COSTS, free, 3).run(learner)


@pytest.mark.parametrize(
    ("loss", "name"),
    [
        (lambda x, c: cp.pos(1 - c @ x), "ball"),
        (lambda x, c: cp.norm1(x - c) + cp.quad_form(x, FORM), "capped"),
        (lambda x, c: cp.norm(x - c), "lens"),
        (lambda x, c: cp.square(cp.pos(c @ x + cp.norm(x))), "ball"),
        (lambda x, c: -cp.log(cp.exp(c) @ x), "simplex"),
        (lambda x, c: cp.logistic(c @ x), "ball"),
    ],
)
def test_an_implicit_step_is_that_of_plain_cvxpy(loss, name):
    result = stream(loss, COSTS[:3], SETS[name], 3).run(co.Implicit(0.5))
    for t in (0, 1):
        x, c = result.decisions[t], cp.Constant(COSTS[t])
        expected = solved(lambda y: loss(y, c) + cp.sum_squares(y - x), SETS[name])  # noqa: B023
        assert_allclose(result.decisions[t + 1], expected, atol=1e-6)


def test_cones_are_canonicalised_once_and_units_do_not_matter(monkeypatch):
    def run(unit):
        limits = lambda x: [cp.norm(x) <= unit]  # noqa: E731
        problem = stream(lambda x, c: cp.norm_inf(x / unit - c) / unit, COSTS[:8] / 3, limits, 3)
        return problem.run(co.Implicit(unit**3)).decisions / unit

    plain = run(1.0)
    monkeypatch.setattr(canonical, "compiled", None)
    for unit in (1e-7, 1e7):
        assert_allclose(run(unit), plain, atol=1e-6)


def test_implicit_tunes_its_step_by_its_gains():
    x, gains, played = np.zeros(3), 0.0, []
    for c in COSTS:
        played.append(x)
        pull = gains / 20**2
        y = (c + pull * x) / (1 + pull)
        gains += (np.sum((x - c) ** 2) - np.sum((y - c) ** 2) - pull * np.sum((y - x) ** 2)) / 2
        x = y
    result = stream(distance, COSTS, lambda x: [cp.norm(x) <= 10], 3).run(co.Implicit())
    assert_allclose(result.decisions, played, atol=1e-6)
    static, moving = result.certificate.checks
    assert static.bound <= 1.5 * gains <= 1.5 * 20 * np.sqrt(2) * np.linalg.norm(played - COSTS)
    assert moving.bound <= (1.5 + result.path_length / 20) * gains


def test_a_loss_with_a_slack_has_a_proximal_step_too():
    x, slack, c = cp.Variable(3), cp.Variable(2, nonneg=True), cp.Parameter(3)
    limits = [c @ x >= 1 - slack[0] - slack[1] / 2, slack[0] <= 0.3]
    problem = co.Problem(cp.sum(slack), limits, data={c: COSTS[:1]}, decision=[x])
    expected = COSTS[0] / (COSTS[0] @ COSTS[0])
    assert_allclose(problem.run(co.Implicit(1e3)).next_decision, expected, atol=1e-6)


class Point(NamedTuple):
    x: np.ndarray


def test_a_bandit_gets_no_proximal_step():
    @dataclass(frozen=True)
    class Peeking(co.Learner):
        feedback = "bandit"

        def init(self, x, context):
            return Point(x)

        def update(self, state, loss, context):
            return Point(loss.proximal(state.x, 1.0, context.domain))

    with pytest.raises(co.Error, match="values only, not the proximal"):
        linear("ball").run(Peeking())


@pytest.mark.parametrize("learner", [co.Implicit(), co.Implicit(0.1)], ids=repr)
def test_noise_refuses_the_proximal_step(learner):
    with pytest.raises(co.Error, match="proximal"):
        linear("ball").run(learner, feedback=co.Noisy(gradient=0.1))


def test_a_function_of_one_variable_is_refused_where_there_are_several():
    x, y = cp.Variable(2), cp.Variable()
    losses = [cp.sum_squares(x - 1) + cp.square(y)]
    with pytest.raises(co.DeclarationError, match="a regulariser is a function of"):
        co.Problem(losses).run(co.FTRL(cp.sum_squares))
    with pytest.raises(co.DeclarationError, match="switching_cost is a function of"):
        co.Problem(losses, switching_cost=cp.norm1)
