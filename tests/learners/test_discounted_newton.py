"""DiscountedNewton against least squares, and AutoTuned where only Newton steps will do."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.certified import check, distance, stream

import cvxonline as co
from cvxonline.testing import check_learner

LOSSES = {
    "squares": lambda u, y: cp.square(u - y),
    "logistic": lambda u, y: cp.logistic(-y * u),
    "hinge": lambda u, y: cp.pos(1 - y * u),
    "quantile": lambda u, y: cp.maximum(0.9 * (y - u), 0.1 * (u - y)),
}


def regression(features, targets, loss="squares", limits=lambda w: []):
    w, a, y = cp.Variable(features.shape[1]), cp.Parameter(features.shape[1]), cp.Parameter()
    return co.Problem(LOSSES[loss](a @ w, y), limits(w), data={a: features, y: targets})


def drawn(rng, rounds=80, noise=0.5):
    """Standard features with an intercept, and targets."""
    features = np.c_[rng.normal(size=(rounds, 3)), np.ones(rounds)]
    return features, features @ [1, -2, 0.5, 1] + noise * rng.normal(size=rounds)


def raw(features, offset=300.0):
    return (features + offset * np.array([1, -0.1, 3, 0])) * [1e-3, 1, 1e3, 10]


def predictions(learner, features, *rest):
    return np.vecdot(regression(features, *rest).run(learner).decisions, features)


@pytest.mark.parametrize("discount", [1.0, 0.9])
def test_on_squares_it_is_discounted_least_squares(discount, rng):
    features, targets = drawn(rng)
    result = regression(features, targets).run(co.DiscountedNewton(discount))
    for t in (10, 79):
        roots = discount ** (np.arange(t)[::-1] / 2)
        fit = np.linalg.lstsq(features[:t] * roots[:, None], targets[:t] * roots)[0]
        assert_allclose(result.decisions[t], fit, atol=1e-8)
    assert check(result, "Discounted Newton").verdict == "holds"


def test_without_a_discount_the_bound_is_the_regret(rng):
    found = check(regression(*drawn(rng)).run(co.DiscountedNewton(1)), "Discounted Newton")
    assert found.bound == pytest.approx(found.measured, rel=1e-6)


def test_offsets_do_not_matter_once_the_fit_is_determined(rng):
    features, targets = drawn(rng)
    plain, moved = (
        predictions(co.DiscountedNewton(), a, targets) for a in (features, raw(features))
    )
    assert_allclose(moved[10:], plain[10:], atol=1e-3)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_units_do_not_matter(loss, diagonal, rng):
    features, targets = drawn(rng, 30)
    targets = np.sign(targets) if loss in ("logistic", "hinge") else targets
    learner, units = co.DiscountedNewton(diagonal=diagonal), 2.0 ** np.array([-10, 0, 10, 4])
    plain, scaled = (predictions(learner, a, targets, loss) for a in (features, features * units))
    assert_allclose(scaled, plain, atol=1e-6)


def test_dependent_constant_and_empty_columns_change_no_prediction(rng):
    features, targets = drawn(rng, 200)
    spare = np.c_[features @ [1, 1, 0, 0], 7 + 1e-12 * rng.normal(size=200), np.zeros(200)]
    learner = co.DiscountedNewton(0.8)
    plain, padded = (predictions(learner, a, targets) for a in (features, np.c_[features, spare]))
    assert_allclose(padded[20:], plain[20:], atol=1e-5)


@pytest.mark.parametrize("learner", [co.DiscountedNewton(), co.AutoTuned()], ids=repr)
def test_a_jump_after_nearly_constant_rows_costs_about_its_own_size(learner, rng):
    series = 100 + 0.02 * rng.normal(size=90) - 50 * (np.arange(90) >= 60)
    problem = regression(np.c_[np.ones(87), series[2:-1], series[1:-2], series[:-3]], series[3:])
    assert problem.run(learner).loss_values[20:].sum() < 5 * 50**2
    assert problem.run(co.DiscountedNewton(leash=None)).loss_values[20:].sum() > 500 * 50**2


def test_it_projects_in_the_norm_of_the_curvature():
    x, c, mixing = cp.Variable(2), cp.Parameter(2), np.array([[3.0, 2.9], [0.0, 0.5]])
    loss = cp.sum_squares(mixing @ (x - c))
    result = co.Problem(loss, [x >= 0], data={c: [[2.0, -1.0]]}).run(co.DiscountedNewton())
    c.value = [2.0, -1.0]
    cp.Problem(cp.Minimize(loss), [x >= 0]).solve(solver="CLARABEL")
    assert_allclose(result.next_decision, x.value, atol=1e-3)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, c: cp.sum(cp.pos(x - c) + 4 * cp.pos(c - x)),
        lambda x, c: cp.sum(cp.huber(x - c)),
        lambda x, c: cp.norm_inf(x - c),
        lambda x, c: cp.logistic(x[0] - c[0]) + cp.logistic(c[0] - x[0]) + cp.square(x[1] - c[1]),
    ],
    ids=["newsvendor", "huber", "largest", "softened"],
)
def test_it_crosses_a_long_linear_stretch_of_the_whole_space(loss, rng):
    centres = rng.normal([500, 5], [50, 1], (200, 2))
    losses = stream(loss, centres, lambda x: []).run(co.DiscountedNewton()).loss_values
    at_the_mean = [loss(np.array([500.0, 5]), each).value for each in centres[120:]]
    assert losses[120:].mean() < 1.3 * np.mean(at_the_mean)


def test_a_quadratic_may_be_linear_along_a_direction(rng):
    rows = rng.normal(1, [1, 2], (100, 2))
    problem = stream(lambda x, c: cp.square(x[0] - c[0]) + c[1] * x[1], rows, lambda x: [x[1] >= 0])
    result = problem.run(co.DiscountedNewton())
    assert_allclose(result.decisions[50:].mean(axis=0), [1, 0], atol=0.5)


def test_many_dimensions_take_the_diagonal_form(rng):
    problem = stream(distance, 1 + 0.1 * rng.normal(size=(20, 300)), lambda x: [], 300)
    result, mixed = problem.run(co.DiscountedNewton()), problem.run(co.AutoTuned())
    assert result.state.curvature.shape == (1, 300)
    assert max(result.loss_values[-1], mixed.loss_values[-1]) < 0.03 * result.loss_values[0]
    assert check_learner(co.DiscountedNewton(diagonal=True), rounds=8).passed


@pytest.mark.parametrize(
    ("make", "word"),
    [
        (lambda: co.DiscountedNewton(1.5), "discount"),
        (lambda: co.DiscountedNewton(diagonal="yes"), "diagonal"),
        (lambda: co.DiscountedNewton(leash=0), "leash"),
        (lambda: co.NewtonPool([0.9, 0.8]), "fits"),
        (lambda: co.NewtonPool([]), "fits"),
        (lambda: co.NewtonPool([(0.9, -1)]), "ridge"),
        (lambda: co.NewtonPool(diagonals=[2]), "diagonals"),
        (lambda: co.JoinedPool(co.DescentPool(), co.OGD()), "second"),
        (lambda: co.JoinedPool(co.DescentPool(), co.NewtonPool(), 1), "share"),
        (lambda: co.FadingWeights(-1), "fading"),
    ],
)
def test_bad_settings(make, word):
    with pytest.raises(co.Error, match=word):
        make()


@pytest.mark.parametrize("discount", [0.5, 0.95])
def test_a_pool_needs_no_diagonal_experts(discount, rng):
    learner = co.Ensemble(co.NewtonPool([(discount, 0.1)], []), co.FadingWeights())
    losses = regression(*drawn(rng), "quantile").run(learner).loss_values
    assert losses[40:].mean() < losses[:5].mean()


class TestAutoTuned:
    @pytest.mark.parametrize("limits", [lambda w: [], lambda w: [w[1] >= -1]], ids=["free", "held"])
    def test_raw_features_cost_little_more_than_the_best_fit(self, limits, rng):
        features, targets = drawn(rng, 200)
        problem = regression(raw(features, 3.0), targets, limits=limits)
        result = problem.run(co.AutoTuned())
        assert (
            result.loss_values[50:].mean() < 1.2 * (result.total_loss - result.static_regret) / 200
        )

    def test_idle_features_cost_it_far_less_than_they_cost_least_squares(self, rng):
        features, noise = np.c_[rng.normal(size=(150, 25)), np.ones(150)], rng.normal(size=150)
        problem = regression(features * 10 ** rng.uniform(-3, 3, 26), 3 * features[:, 0] + noise)
        own, plain = (
            problem.run(each).loss_values[40:].sum() - noise[40:] @ noise[40:]
            for each in (co.AutoTuned(), co.DiscountedNewton(1.0))
        )
        assert own < 0.6 * plain

    def test_it_classifies_raw_features(self, rng):
        features, targets = drawn(rng, 200)
        guesses = predictions(co.AutoTuned(), raw(features, 10.0), np.sign(targets), "logistic")
        assert np.mean(np.sign(guesses) == np.sign(targets)) > 0.85

    def test_it_finds_a_quantile_of_raw_features(self, rng):
        features, targets = drawn(rng, 300)
        result = regression(raw(features), targets, "quantile").run(co.AutoTuned())
        # At the true quantile the mean loss is the deviation times the normal density there.
        assert result.loss_values[100:].mean() < 1.4 * 0.5 * 0.1755

    def test_it_keeps_up_with_solving_each_entropy(self, rng):
        costs = np.cumsum(0.3 * rng.normal(size=(40, 5)), axis=0)
        problem = stream(lambda x, c: c @ x - cp.sum(cp.entr(x)), costs, lambda x: [sum(x) == 1], 5)
        regrets = [problem.run(each).dynamic_regret for each in (co.AutoTuned(), co.Greedy())]
        assert regrets[0] < 1.05 * regrets[1]

    def test_it_solves_anew_on_a_set_that_has_moved(self):
        x, demand = cp.Variable(2, nonneg=True), cp.Parameter()
        loss, demands = cp.square(x[0]) + 9 * cp.square(x[1]), 2 + np.sin(np.arange(30))
        result = co.Problem(loss, [cp.sum(x) == demand], data={demand: demands}).run(co.AutoTuned())
        assert_allclose(result.decisions[10:], np.outer(demands[10:], [0.9, 0.1]), atol=0.02)

    def test_it_keeps_up_with_solving_each_batch_of_a_logistic_loss(self, rng):
        rows = rng.normal(1, [1, 10, 0.1], (20, 3)) + np.cumsum(rng.normal(0, 0.01, (40, 20, 3)), 0)
        x, a = cp.Variable(3), cp.Parameter((20, 3))
        problem = co.Problem(cp.sum(cp.logistic(a @ x)), data={a: rows * (-1) ** np.c_[:20]})
        own, solved = (
            problem.run(each).gaps()[10:].sum() for each in (co.AutoTuned(), co.Greedy())
        )
        assert own < 1.1 * solved

    @pytest.mark.parametrize("hour", [2, 15])
    def test_it_keeps_up_with_resolving_a_dispatch(self, hour, rng):
        daylight = np.maximum(np.sin(np.pi * np.arange(hour, hour + 40) / 12), 0)
        pumps, demand, solar = cp.Variable(2, nonneg=True), cp.Parameter(), cp.Parameter()
        problem = co.Problem(
            0.2 * pumps[0] + pumps[1] + cp.square(cp.sum(pumps) - demand) / 2,
            [pumps[0] <= solar, pumps[1] <= 110],
            data={demand: 100 + np.cumsum(rng.normal(size=40)), solar: 10 + 70 * daylight},
        )
        own, solved = (
            problem.run(each).gaps()[1:].sum() for each in (co.AutoTuned(), co.Resolve())
        )
        assert own < 1.1 * solved

    def test_a_start_on_a_kink_does_not_blind_it_to_later_scales(self, rng):
        features, targets = drawn(rng, 150)
        targets[:10] = 0
        result = regression(raw(features), targets, "quantile").run(co.AutoTuned())
        assert result.loss_values[100:].mean() < 2 * 0.5 * 0.1755

    def test_a_start_within_rounding_of_a_kink_misses_no_later_kink(self, rng):
        features, targets = drawn(rng, 30)
        targets[:3] = 1e-13, -1e-13, 0
        kinks = (
            regression(features, targets, "quantile").run(co.AutoTuned()).state.pool.second.kinks
        )
        assert_allclose(np.abs(kinks.offsets[3:30]), np.abs(targets[3:]), rtol=1e-6)

    def test_on_kinks_rounding_does_not_grow_along_constant_columns(self):
        for rng in map(np.random.default_rng, range(18, 28)):
            features = np.c_[rng.normal(size=(60, 36)), np.ones((60, 3))]
            problem = regression(features, features[:, 0] + 5 + rng.normal(0, 0.1, 60), "quantile")
            assert np.abs(problem.run(co.AutoTuned()).decisions[25:]).max() < 10

    def test_its_first_steps_on_several_kinks_a_round_are_not_wild(self, rng):
        x, a, b = cp.Variable(7), cp.Parameter((4, 7)), cp.Parameter(4)
        for rows in rng.normal(size=(20, 10, 4, 7)):
            data = {a: rows, b: rows @ rng.normal(size=7)}
            result = co.Problem(cp.norm1(a @ x - b), data=data).run(co.AutoTuned())
            assert result.total_loss < 1.5 * np.abs(data[b]).sum()

    def test_it_learns_a_new_regime_of_a_quiet_stream_at_once(self, rng):
        features, targets = drawn(rng, 120, 1e-2)
        later = 1.0 * (np.arange(120) >= 60)
        result = regression(np.c_[features, later], targets + 50 * later).run(co.AutoTuned())
        assert result.loss_values[20:].sum() < 1.5 * 50**2

    def test_an_idle_entry_does_not_leap_at_a_tiny_feature(self, rng):
        features, targets = drawn(rng)
        features[20:, 0] *= 1e-6
        pool = co.NewtonPool(diagonals=[1.0, 0.6])
        result = regression(features, targets).run(co.Ensemble(pool, co.FadingWeights()))
        assert np.abs(result.state.points[-1]).max() < 100

    def test_the_mixer_forgets_an_early_disaster(self, rng):
        rows = np.r_[[[1e3, 0]], [[0, 0]], 0.01 * rng.normal(size=(98, 2))]
        pool = co.LearnerPool([co.OGD(1.0), co.OGD(1e-4)])
        problem = stream(distance, rows + np.outer(np.arange(100), [0.1, 0]), lambda x: [])
        assert problem.run(co.Ensemble(pool, co.FadingWeights())).loss_values[60:].mean() < 0.02

    def test_on_squares_its_bound_ignores_units_and_can_fail(self, rng):
        @dataclass(frozen=True)
        class Frozen(co.NewtonPool):
            def update(self, state, turn, loss, context):
                state, _, scores = super().update(state, turn, loss, context)
                return state, turn.points, scores

        features, targets = drawn(rng)
        for units in ([1, 1e6, 1e-4, 1], [1e3, 1, 1e-9, 1]):
            problem = regression(features * units, targets)
            found = problem.run(co.AutoTuned()).certificate.checks[0]
            assert found.verdict == "holds" and not found.is_vacuous and found.ratio > 0.1
        broken = co.Ensemble(co.JoinedPool(co.DescentPool(), Frozen()), co.FadingWeights())
        assert problem.run(broken).certificate.verdict == "violated"

    def test_wrong_weights_violate_its_bound(self):
        @dataclass(frozen=True)
        class Stubborn(co.FadingWeights):
            def update(self, state, scores, context):
                return super().update(state, scores, context)._replace(weights=np.array([1.0, 0]))

        pool, problem = (
            co.DescentPool(co.FixedSteps([1e-6, 0.5])),
            stream(distance, [[0.8, 0]] * 99),
        )
        runs = (problem.run(co.Ensemble(pool, each)) for each in (co.FadingWeights(), Stubborn()))
        assert [each.certificate.verdict for each in runs] == ["holds", "violated"]

    @pytest.mark.parametrize("loss", ["logistic", "hinge"])
    def test_a_penalty_does_not_hide_that_an_expert_is_too_sure(self, loss, rng):
        features, labels = raw(drawn(rng, 200)[0], 30.0), np.repeat([1.0, -1, 1, -1], 50)
        w, a = cp.Variable(4), cp.Parameter(4)
        penalised = LOSSES[loss](a @ w, 1.0) + 1e-3 * cp.norm1(w)
        result = co.Problem(penalised, data={a: features * labels[:, None]}).run(co.AutoTuned())
        assert result.loss_values.mean() < 0.5

    @pytest.mark.parametrize("loss", ["logistic", "hinge"])
    def test_a_long_run_of_one_class_does_not_make_it_too_sure(self, loss, rng):
        features, labels = raw(drawn(rng, 200)[0], 30.0), np.repeat([1.0, -1, 1, -1], 50)
        losses = regression(features, labels, loss).run(co.AutoTuned()).loss_values
        assert losses.mean() < 0.5

    def test_it_finds_a_quantile_at_once_where_there_is_little_noise(self, rng):
        result = regression(*drawn(rng, 150, 1e-3), "quantile").run(co.AutoTuned())
        assert result.loss_values[25:].mean() < 1.6 * 1e-3 * 0.1755

    def test_a_variable_may_be_sized_by_a_numpy_integer(self):
        d = np.int64(2)
        x, c = cp.Variable((d, d), symmetric=True), cp.Parameter()
        problem = co.Problem(
            c * cp.trace(x) - cp.log_det(x), [x >> 0.01 * np.eye(d)], data={c: [2] * 9}
        )
        assert_allclose(problem.run(co.AutoTuned()).next_decision, np.eye(2) / 2, atol=1e-2)

    def test_a_column_that_begins_constant_takes_no_share_of_the_intercept(self, rng):
        features, targets = drawn(rng)
        features = np.insert(features, 1, np.arange(80) < 60, axis=1)
        assert regression(features, targets + 100).run(co.AutoTuned()).loss_values[40:].max() < 10


def test_squares_beside_a_kink_do_not_throw_it_ever_farther(rng):
    x, y = cp.Variable(50), cp.Parameter(50)
    loss = cp.sum_squares(y - x) / 2 + 5 * cp.norm1(cp.diff(x, 2))
    problem = co.Problem(loss, data={y: 100 + np.cumsum(rng.normal(size=(200, 50)), axis=1)})
    paid = problem.run(co.DiscountedNewton()).loss_values
    assert paid[-20:].mean() < paid[0] / 5


def test_an_online_lasso_does_not_run_away(rng):
    x, A, b = cp.Variable(30), cp.Parameter((10, 30)), cp.Parameter(10)
    rows = rng.normal(size=(200, 10, 30))
    data = {A: rows, b: rows[..., :3].sum(axis=2) + rng.normal(size=(200, 10))}
    problem = co.Problem(cp.sum_squares(A @ x - b) + cp.norm1(x), data=data)
    result = problem.run(co.DiscountedNewton())
    assert result.total_loss < 2 * problem.run(co.OGD()).total_loss
    assert result.certificate.verdict != "violated"


def test_a_penalty_does_not_lengthen_a_classifiers_steps(rng):
    x, a = cp.Variable(40), cp.Parameter((100, 40))
    rows = rng.normal(size=(200, 100, 40))
    labels = np.sign(rows[..., :12].sum(axis=2) + rng.normal(size=(200, 100)))
    loss = cp.mean(cp.pos(1 - a @ x)) + 0.05 * cp.norm1(x)
    problem = co.Problem(loss, data={a: rows * labels[..., None]})
    own, plain = (problem.run(each).loss_values for each in (co.DiscountedNewton(), co.OGD()))
    assert own[100:].mean() < 1.3 * plain[100:].mean()
