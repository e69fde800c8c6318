"""The second opinion agrees with sound runs of every form, and reports each planted fault."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from support.certified import broken, circling, distance, free, stream
from support.oracles import OTHER_SOLVER

import cvxonline as co
from cvxonline.declaration.model import declare
from cvxonline.verification.claims import Claims, Optimum, claims_of
from cvxonline.verification.opinion import other_solvers, second_opinion


def sequence(rng):
    x = cp.Variable(3, nonneg=True)
    losses = [cp.norm1(x - rng.normal(size=3)), cp.sum(cp.power(x, 3)) - x[0], -cp.sum(cp.entr(x))]
    return co.Problem(losses, [x <= 2])


def sparse(rng):
    x, A, a = cp.Variable(4), cp.Parameter((3, 4)), cp.Parameter(4)
    matrices = [sp.random_array((3, 4), density=0.5, rng=rng) for _ in range(3)]
    data = {A: matrices, a: sp.random_array((3, 4), density=0.5, rng=rng)}
    return co.Problem(cp.sum_squares(A @ x - 1) + cp.logistic(a @ x), [cp.norm(x) <= 1], data=data)


def matrices(rng):
    X, D, C = cp.Variable((2, 2), PSD=True), cp.Variable((2, 2), diag=True), cp.Parameter((2, 2))
    S = cp.Variable((2, 2), sparsity=([0, 1], [1, 1]))
    loss = cp.sum_squares(X - C) + cp.lambda_max(X) + cp.sum_squares(D + C) + cp.sum_squares(S - C)
    return co.Problem(loss, [cp.trace(X) <= 1], data={C: rng.normal(size=(3, 2, 2))})


def parameters(rng):
    x, Q = cp.Variable(2, bounds=[-1, 1]), cp.Parameter((2, 2), PSD=True)
    threshold, weight = cp.Parameter(nonneg=True), cp.Parameter(nonneg=True, value=2.0)
    roots = rng.normal(size=(3, 2, 1))
    loss = cp.quad_form(x, Q) + weight * cp.sum(cp.huber(x - 2, threshold))
    problem = co.Problem(loss, data={Q: roots @ roots.mT, threshold: [0.1, 1, 3]})
    weight.value = 99.0
    return problem


def auxiliary(rng):
    y = cp.Variable(3)
    limits = lambda x: [x == np.array([[1, 0, 1], [0, 1, -1.0]]) @ y, cp.norm(y) <= 0.3]  # noqa: E731
    return stream(distance, circling(3, 1.0), limits)


def moving(rng):
    x, c = cp.Variable(2), cp.Parameter(2)
    return co.Problem(cp.sum_squares(x - 3), [cp.norm(x - c) <= 1], data={c: circling(4, 1.0)})


def charged(rng):
    x, y, c, price = cp.Variable(2), cp.Variable(), cp.Parameter(2), cp.Parameter(nonneg=True)
    return co.Problem(
        cp.sum_squares(x - c) + cp.abs(y - c[0]),
        [cp.norm(x) <= 1, cp.abs(y) <= 1],
        data={c: rng.normal(size=(4, 2)), price: [1, 0.2, 0.5, 0.1]},
        switching_cost=lambda move: price * cp.norm(move[x] - 0.1) + cp.square(move[y]),
    )


def tiny(rng):
    limits = lambda x: [cp.norm(x) <= 1e-5]  # noqa: E731
    return stream(lambda x, c: 1e-8 * distance(x, c), circling(3, 1.0, 2e-5), limits)


class Probing(NamedTuple):
    x: np.ndarray


@dataclass(frozen=True)
class Prober(co.Learner):
    feedback = "bandit"

    def init(self, x, context):
        return Probing(x)

    def update(self, state, loss, context):
        probes = [context.domain.project(state.x + step) for step in (0.1, -0.1)]
        return Probing(min(probes, key=loss.value))


@pytest.mark.parametrize("learner", [co.OGD(), Prober()])
@pytest.mark.parametrize(
    "make", [sequence, sparse, matrices, parameters, auxiliary, moving, charged, tiny]
)
def test_a_sound_run_is_confirmed_and_the_users_objects_are_untouched(make, learner, rng):
    result = make(rng).run(learner)
    declaration = result._facts["declaration"]
    leaves = [*declaration.lifted_layout.variables, *declaration.parameters]
    before = [leaf._value for leaf in leaves]
    found = result.certificate.verify()
    assert found.verdict == "agrees", str(found)
    assert found and found.rounds == tuple(range(1, result.rounds + 1))
    assert all(leaf._value is value for leaf, value in zip(leaves, before, strict=True))
    assert all(constraint.dual_value is None for constraint in declaration.constraints)


def test_a_live_run_is_confirmed():
    x, c = cp.Variable(2), cp.Parameter(2)
    live = co.Problem(distance(x, c), [cp.norm(x) <= 1]).start(co.OGD())
    live.observe({c: [1, 2]})
    live.observe(cp.norm1(x - 0.3))
    assert live.result().certificate.verify()


def planted(result, change):
    claims = claims_of(result._run)
    found = second_opinion(result._facts["declaration"], change(claims), [OTHER_SOLVER], None, 1e-6)
    assert found.verdict == "disagrees" and not found
    assert all(str(each)[:30] in str(found) for each in found.disagreements)
    return [(each.subject, each.round) for each in found.disagreements]


def bumped(array, by, position=1):
    return array + by * (np.arange(len(array)) == position).reshape(-1, *[1] * (array.ndim - 1))


def test_each_planted_fault_is_reported_with_its_round():
    result = stream(distance, circling(4, 1.0, 2)).run(co.OGD())
    assert planted(result, lambda c: replace(c, losses=bumped(c.losses, 1e-7))) == [("loss", 2)]

    def too_low(c):
        return replace(c, dynamic=replace(c.dynamic, upper=bumped(c.dynamic.upper, -1e-4)))

    def outside(c):
        return replace(
            c, dynamic=replace(c.dynamic, points=c.dynamic.points * [[1], [1.01], [1], [1]])
        )

    def not_the_least(c):
        # The centre is feasible and its value is right, so only a solver can tell.
        centre = replace(
            c.static, points=np.zeros((1, 2)), lower=np.array([8]), upper=np.array([8])
        )
        return replace(c, static=centre)

    assert planted(result, too_low) == planted(result, outside) == [("dynamic comparator", 2)]
    assert planted(result, not_the_least) == [("static comparator", None)]


def test_a_wrong_switching_cost_is_reported(rng):
    result = charged(rng).run(co.OGD())
    wrong = planted(result, lambda c: replace(c, switching_costs=bumped(c.switching_costs, 1e-4)))
    assert wrong == [("switching cost", 2)]


def test_feasibility_is_checked_both_ways():
    result = stream(distance, circling(3, radius=3)).run(broken(co.OGD, "skips the projection")())
    assert result.certificate.verify().verdict == "agrees"
    flipped = planted(result, lambda c: replace(c, is_feasible=~c.is_feasible))
    assert flipped == [("decision", 1), ("decision", 2), ("decision", 3)]


def test_a_wrong_rule_for_an_atom_is_caught():
    class Softplus(cp.logistic):
        pass

    @co.atoms.rule(Softplus)
    def wrong(atom, read):
        return read(atom.args[0]).times(0.5)

    try:
        result = stream(lambda x, c: Softplus(c @ x), circling(2)).run(co.OGD())
    finally:
        del co.losses.rules.RULES[Softplus]
    found = result.certificate.verify()
    assert {("loss", 1), ("dynamic comparator", 2)} <= {
        (f.subject, f.round) for f in found.disagreements
    }


def test_what_cannot_be_checked_is_not_called_agreement():
    result = stream(lambda x, c: c @ x, [[1, 0], [-1, 0]], free).run(co.OGD())
    found = result.certificate.verify()
    assert found.verdict == "incomplete" and "unbounded below" in str(found)


def test_choosing_rounds_and_solvers():
    certificate = stream(distance, circling(9), solver=OTHER_SOLVER).run(co.OGD()).certificate
    assert certificate.verify(rounds=3).rounds == (1, 5, 9)
    assert certificate.verify(rounds=[4]).solvers == (
        {"ECOS": "SCS", "SCS": "CLARABEL"}[OTHER_SOLVER],
    )
    assert certificate.verify(OTHER_SOLVER.lower(), rounds=1).solvers == (OTHER_SOLVER,)
    for bad in ({"solver": "OSQP"}, {"rounds": [9]}, {"rounds": 0}, {"tolerance": 0}):
        with pytest.raises(co.Error):
            certificate.verify(**bad)


def second_opinion_of(loss, constraints, data, start, point, lower, upper):
    """The findings on a bracket for the best fixed decision, with no help from the library."""
    declaration = declare(loss, constraints, data)
    decisions, unknown = np.tile(start, (declaration.rounds, 1)), np.zeros(declaration.rounds)
    best = Optimum(np.array([point]), np.array([lower]), np.array([upper]))
    claims = Claims(decisions, list(decisions[:, None]), unknown == 0, unknown, unknown, "", best)
    found = second_opinion(
        declaration, claims, other_solvers(None, None), np.zeros(0, dtype=int), 1e-6
    )
    return replace(found, unconfirmed=found.unconfirmed[1:])


@pytest.mark.parametrize("gap", [1, 60, 86400])
@pytest.mark.parametrize(("ridge", "limit"), [(0, 1e20), (1e-30, np.inf)])
def test_a_flat_line_through_unix_times_is_refuted(gap, ridge, limit):
    k = np.arange(20.0)
    y = 5 + 0.1 * k + 0.1 * (-1) ** k
    (slope, level), (least,), *_ = np.polyfit(k, y, 1, full=True)
    x, a, b = cp.Variable(2), cp.Parameter(2), cp.Parameter()
    loss = cp.square(a @ x - b) + ridge * cp.sum_squares(x)
    problem = loss, [x <= limit], {a: np.c_[k * 0 + 1, 1.7e9 + gap * k], b: y}, [1e9, 1e9]
    flat, line = 20 * y.var(), [level - 1.7e9 * slope / gap, slope / gap]
    assert second_opinion_of(*problem, [y.mean(), 0], flat, flat).verdict == "disagrees"
    assert second_opinion_of(*problem, line, 1.001 * least, 1.001 * least).verdict == "disagrees"
    right = second_opinion_of(*problem, line, least, least)
    # Beside 1.7e9, seconds leave hardly enough digits to confirm six.
    assert right or (gap == 1 and not right.disagreements), str(right)


def test_a_cost_that_rounding_blurs_is_not_confirmed():
    x, a, b = cp.Variable(3), cp.Parameter(3), cp.Parameter()
    data = {a: [[1, 1, 0], [1, 1, 0], [1, 0, 1], [1, 0, 1]], b: [0, 1, 2, 4]}
    problem, best = (cp.square(a @ x - b), [], data, [0, 0, 0]), np.array([0, 0.5, 3])
    assert second_opinion_of(*problem, best, 2.5, 2.5)
    far = second_opinion_of(*problem, best + 2.0**46 * np.array([1, -1, -1]), 2.5, 2.5)
    assert far.verdict == "incomplete" and "confirm it only to" in str(far)


@pytest.mark.parametrize("seed", range(12))
def test_a_bracket_is_judged_alike_in_any_units(seed):
    rng = np.random.default_rng(seed)
    units, offsets = 2.0 ** rng.integers(-30, 31, 3), np.round(2.0 ** rng.uniform(0, 20, 3))
    x, u, c = cp.Variable(3), cp.Variable(3), np.array([2, 0.5, -3])
    z, spare = cp.multiply(1 / units, x) - offsets, cp.multiply(units, u)
    loss, least = [
        (cp.sum_squares(z - c), 5),
        (cp.norm1(z - c), 3),
        (cp.sum(cp.huber(z - c)) + cp.exp(z[1] - 0.5) - z[1], 4.5),
    ][seed % 3]
    box = [cp.abs(z) <= 1] if seed % 2 else [z <= spare, -spare <= z, spare <= 1]
    factor, best, near = 2.0 ** rng.integers(-30, 31), np.clip(c, -1, 1), np.array([1, 0.49, -1])
    x.value = (near + offsets) * units
    problem = factor * loss, [*box, cp.sum(x) <= 1e20], None, offsets * units
    right = second_opinion_of(*problem, (best + offsets) * units, *[factor * least] * 2)
    assert right.verdict == "agrees", str(right)
    wrong = second_opinion_of(*problem, x.value, *[factor * loss.value] * 2)
    assert "below the lower end" in str(wrong)
    x.value = (best * [1.01, 1, 1] + offsets) * units
    outside = second_opinion_of(*problem, x.value, -np.inf, factor * loss.value)
    assert not outside
