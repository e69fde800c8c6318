"""Each learner against its update rule written out by hand, and against published values."""

import json
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq, lsq_linear
from support.regressions import FEATURES, SETS, TARGETS, D, T, close, linear, onto_ball, regression

import cvxonline as co
from cvxonline import scenarios


def gradient(t, x):
    return FEATURES[t] * (FEATURES[t] @ x - TARGETS[t])


def bound(result, theorem):
    (check,) = (check for check in result.certificate.checks if check.theorem == theorem)
    assert check.verdict == "holds"
    return check.bound


def test_eg_follows_the_published_wealth_on_djia(shared_data):
    relatives = pd.read_csv(shared_data / "portfolio" / "djia.csv")
    published = pd.read_csv(shared_data / "portfolio" / "djia_published_wealth.csv")["eg"]
    result = scenarios.portfolio(relatives - 1).run(co.ExponentiatedGradient(step=0.05))
    close(np.exp(-np.cumsum(result.loss_values)), published, 1e-6)


def test_eg_ends_at_the_published_wealth_on_nyse(shared_data):
    relatives = pd.read_csv(shared_data / "portfolio" / "nyse_o.csv")
    result = scenarios.portfolio(relatives - 1).run(co.ExponentiatedGradient(step=0.05))
    close(np.exp(-result.loss_values.sum()), 27.0949, 5e-5)


def test_eg_wins_back_a_weight_that_underflowed():
    costs = np.array([[0.0, 1000.0]] * 2 + [[1000.0, 0.0]] * 3)
    result = linear("simplex", costs).run(co.ExponentiatedGradient(1.0))
    close(result.decisions[2:], [[1, 0], [1, 0], [0.5, 0.5]])
    close(result.next_decision, [0, 1])


def test_eg_tunes_itself_whatever_the_scale_and_offset():
    result = linear("simplex").run(co.ExponentiatedGradient())
    energy = np.cumsum(np.ptp(FEATURES, axis=1) ** 2)
    weights = np.exp(-2 * np.sqrt(np.log(D) / energy)[:, None] * np.cumsum(FEATURES, axis=0))
    close(result.decisions[1:], (weights / weights.sum(axis=1, keepdims=True))[:-1])
    moved = linear("simplex", 1e3 * FEATURES + 1e5).run(co.ExponentiatedGradient())
    close(moved.decisions, result.decisions)
    assert bound(result, "Exponentiated gradient") <= (2 + np.log(D) ** 0.5) * energy[-1] ** 0.5


def test_eg_with_known_constants_meets_the_textbook_bound():
    largest = np.abs(FEATURES).max()
    result = linear("simplex").run(co.ExponentiatedGradient(lipschitz=largest, horizon=T))
    fixed = linear("simplex").run(co.ExponentiatedGradient(np.sqrt(2 * np.log(D) / T) / largest))
    close(result.decisions, fixed.decisions)
    assert bound(result, "Exponentiated gradient") <= largest * np.sqrt(2 * T * np.log(D))


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
def test_ons_worked_case(solver):
    case = json.loads((Path(__file__).parents[1] / "worked_values.json").read_text())["ons_box"]
    given, expected = case["given"], case["expected"]
    x, a, y = cp.Variable(2), cp.Parameter(2), cp.Parameter()
    data = {a: given["a"], y: given["y"]}
    problem = co.Problem(cp.square(a @ x - y) / 2, [cp.abs(x) <= 1], data=data, solver=solver)
    result = problem.run(co.ONS(exp_concavity=1 / 12.25, lipschitz=4), x0=given["x1"])
    close(np.vstack([result.decisions, result.next_decision]), expected["iterates"])
    close(result.static_regret, expected["static_regret"])
    close(result.trace["gamma"], expected["gamma"])
    close(bound(result, "Online Newton step"), case["bounds"]["static_logdet"])
    close(bound(result, "Online Newton step, d log T"), case["bounds"]["static"])


def test_ons_projects_in_the_norm_of_its_matrix():
    relatives = np.exp(0.5 * FEATURES + [0.6, 0.3, 0, -0.6])
    result = scenarios.portfolio(relatives - 1).run(co.ONS())
    curvature, least, z = np.zeros((D, D)), np.inf, cp.Variable(D, nonneg=True)
    for r, x, following in zip(
        relatives[:12], result.decisions, result.decisions[1:], strict=False
    ):
        g = -r / (r @ x)
        gamma = min(1, 1 / (np.linalg.norm(g - g.mean()) * np.sqrt(2))) / 2
        curvature, least = curvature + gamma * np.outer(g, g), min(least, gamma)
        model = g @ z + cp.quad_form(z - x, curvature + np.eye(D) / (2 * least)) / 2
        cp.Problem(cp.Minimize(model), [cp.sum(z) == 1]).solve("DAQP", primal_tol=1e-12)
        close(following, z.value, 1e-8)
    assert result.decisions[:13].min() < 1e-12


def test_restarts_reset_the_step():
    result = regression("ball").run(co.RestartedOGD(period=7))
    x, energy = np.zeros(D), 0.0
    for t in range(T):
        close(result.decisions[t], x)
        g = gradient(t, x)
        energy = g @ g + (energy if t % 7 else 0.0)
        x = onto_ball(x - 2 * g / np.sqrt(2 * energy))


@pytest.mark.parametrize("strong_convexity", [None, 1.0])
def test_restarts_with_known_constants_meet_the_closed_form(strong_convexity):
    rounds, span, steepest = 400, 4, 3
    problem = scenarios.drifting_minimisers(rounds)
    # Two losses in a row differ by (c - c')'x, and |x| <= 2.
    budget = 2 * (rounds - 1) * rounds**-0.5
    result = problem.run(
        co.RestartedOGD(
            budget, strong_convexity=strong_convexity, lipschitz=steepest, horizon=rounds
        )
    )
    if strong_convexity:
        period, log = np.ceil(steepest * np.sqrt(rounds / budget)), np.log(rounds)
        steps = 1 / (np.arange(rounds) % period + 1)
        closed = (1 + log / 2) * steepest * np.sqrt(rounds * budget) + steepest**2 * (1 + log) / 2
    else:
        period = np.ceil((span * steepest * rounds / budget) ** (2 / 3))
        steps = span / (steepest * np.sqrt(period))
        closed = 1.5 * (span * steepest * rounds) ** (2 / 3) * budget ** (1 / 3)
        closed += span * steepest * np.sqrt(rounds)
    close(result.trace["step"], steps)
    assert result.trace["age"].max() == period
    assert bound(result, "Restarts") <= bound(result, "Restarts, within the budget")
    assert bound(result, "Restarts, within the budget") <= closed + budget / 2


def test_restarts_measure_the_variation_at_each_batchs_minimisers():
    problem = regression("ball", ridge=1.0)
    result = problem.run(co.RestartedOGD(1e-3, period=10, strong_convexity=1))
    values = np.array(
        [[f.value(x) for x in problem.dynamic_comparator.points] for f in problem.losses]
    )
    batches = [values[k : k + 10, k : k + 10] for k in range(0, T, 10)]
    variation = sum(np.abs(np.diff(batch, axis=0)).max(axis=1).sum() for batch in batches)
    squares = [np.sum((gradient(t, x) + x) ** 2) for t, x in enumerate(result.decisions)]
    close(bound(result, "Restarts"), result.trace["step"] @ squares / 2 + 5 * variation, 1e-7)
    assert result.certificate.checks[1].verdict == "not applicable"


def test_a_long_batchs_variation_is_sampled_from_below(monkeypatch):
    problem, learner = regression("ball", ridge=1.0), co.RestartedOGD(period=T)
    exact = bound(problem.run(learner), "Restarts")
    monkeypatch.setattr("cvxonline.learners.restarted.MOST_EVALUATIONS", 0)
    (check,) = problem.run(learner).certificate.checks
    assert exact / 2 < check.bound < exact and check.verdict == "holds"


@pytest.mark.parametrize("threshold", [None, 0.2])
def test_truncated_gradient(threshold):
    result = regression("space").run(co.TruncatedGradient(0.1, 1.0, threshold))
    x = np.zeros(D)
    for t in range(T):
        close(result.decisions[t], x)
        v = x - 0.1 * gradient(t, x)
        shrunk = np.sign(v) * np.maximum(np.abs(v) - 0.1, 0)
        x = np.where(np.abs(v) <= (threshold or np.inf), shrunk, v)
    assert (result.decisions[1:] == 0).mean() > 0.1
    assert result.certificate.verdict == "holds"


def perceptron_by_hand(examples, labels):
    """Each vector that it held, with the number of rounds for which it lasted."""
    voters = [[np.zeros(examples.shape[1]), 0]]
    for a, y in zip(examples, labels, strict=True):
        if y * (a @ voters[-1][0]) <= 0:
            voters.append([voters[-1][0] + y * a, 0])
        voters[-1][1] += 1
    return voters


@pytest.mark.parametrize(("name", "scale"), [("space", 1), ("space", 1e-12), ("ball", 1)])
def test_perceptron_and_its_vote(name, scale):
    examples, labels = scale * FEATURES, np.sign(FEATURES[:, 0] + 0.3 * TARGETS)
    x, a, y = cp.Variable(D), cp.Parameter(D), cp.Parameter()
    problem = co.Problem(cp.pos(1 - y * (a @ x)), SETS[name](x), data={a: examples, y: labels})
    result, voters = problem.run(co.Perceptron()), perceptron_by_hand(examples, labels)
    assert result.trace["mistakes"][-1] == len(voters) - 1
    close(result.state.weights / scale, voters[-1][0] / scale)
    unseen = np.random.default_rng(1).normal(size=(500, D))
    votes = sum(life * np.sign(unseen @ w) for w, life in voters)
    assert (co.Perceptron.vote(result, unseen) == np.where(votes >= 0, 1, -1)).all()


def test_perceptron_votes_with_an_intercept():
    labels = np.sign(FEATURES[:, 0] - 0.5)
    w, b, a, y = cp.Variable(D), cp.Variable(), cp.Parameter(D), cp.Parameter()
    problem = co.Problem(cp.pos(1 - y * (a @ w + b)), data={a: FEATURES, y: labels})
    result, padded = problem.run(co.Perceptron()), np.column_stack([FEATURES, np.ones(T)])
    votes = sum(life * np.sign(padded @ v) for v, life in perceptron_by_hand(padded, labels))
    voted = co.Perceptron.vote(result, {b: np.ones(T), w: FEATURES})
    assert (voted == np.where(votes >= 0, 1, -1)).all()
    with pytest.raises(co.DataError, match="several variables"):
        co.Perceptron.vote(result, padded)
    with pytest.raises(co.DataError, match="row of shape"):
        co.Perceptron.vote(result, {b: np.ones(T), w: padded})


def test_perceptron_makes_few_mistakes_on_separable_data():
    result = scenarios.hinge_classification(500, margin=0.2, radius=None).run(co.Perceptron())
    assert result.trace["mistakes"][-1] <= 1 / 0.2**2
    assert bound(result, "Perceptron mistake bound") < 50


def test_clairvoyant_steps_before_it_plays():
    result, x = regression("ball").run(co.Clairvoyant()), np.zeros(D)
    for t in range(T):
        x = onto_ball(x - gradient(t, x) / np.max(np.sum(FEATURES[: t + 1] ** 2, axis=1)))
        close(result.decisions[t], x)
    close(linear("ball").run(co.Clairvoyant()).dynamic_regret, 0)


def test_clairvoyant_bound_has_no_term_for_the_gradients():
    problem = regression("ball", ridge=1.0)
    result, first = problem.run(co.Clairvoyant(0.05)), problem.dynamic_comparator.points[0]
    expected = (first @ first + 2 * 2 * result.path_length) / (2 * 0.05)
    close(bound(result, "Ideal update, moving comparator"), expected, 1e-7)


def test_greedy_plays_the_last_minimiser():
    result = regression("space", ridge=1.0).run(co.Greedy())
    minimisers = FEATURES * (TARGETS / (1 + np.sum(FEATURES**2, axis=1)))[:, None]
    close(result.decisions[1:], minimisers[:-1])
    assert {check.verdict for check in result.certificate.checks} == {"holds"}


@pytest.mark.parametrize("name", ["box", "ball"])
def test_adagrad(name):
    result, x, energies = regression(name).run(co.AdaGrad()), np.zeros(D), 0.0
    for t in range(T):
        close(result.decisions[t], x)
        g = gradient(t, x)
        energies = energies + g**2
        # The box has widths 2, and the ball's diameter is 2.
        w = np.sqrt(energies / 2) * (1 if name == "box" else np.sqrt(D))
        x = x - g / w
        if name == "box":
            x = np.clip(x, -1, 1)
        elif x @ x > 1:
            x = w * x / (w + brentq(lambda m, w=w, x=x: np.sum((w * x / (w + m)) ** 2) - 1, 0, 1e6))
    assert bound(result, "AdaGrad") <= np.sum(2 * np.sqrt(2 * energies))


@pytest.mark.parametrize("regulariser", [0, 2.0])
def test_the_leader_is_the_least_squares_fit_so_far(regulariser):
    result = regression("space").run(co.FollowTheLeader(regulariser))
    for t in range(1, T):
        rows = np.vstack([FEATURES[:t], np.sqrt(regulariser) * np.eye(D)])
        close(result.decisions[t], np.linalg.lstsq(rows, np.append(TARGETS[:t], np.zeros(D)))[0])


@pytest.mark.parametrize("scales", [1, [1e-2, 1, 1, 1e2]])
def test_the_leader_in_a_box_even_before_it_is_unique(scales):
    features = FEATURES * scales
    result = regression("box", features=features).run(co.FollowTheLeader())
    for t in range(1, T):
        best = lsq_linear(features[:t], TARGETS[:t], (-1, 1), "bvls", tol=1e-14)
        close(np.sum((features[:t] @ result.decisions[t] - TARGETS[:t]) ** 2) / 2, best.cost)


def test_the_leader_on_a_simplex_needs_curvature_only_along_it():
    x, y = cp.Variable(2, nonneg=True), cp.Parameter()
    shares = 0.5 + TARGETS / 20
    result = co.Problem(cp.square(x[0] - y), [cp.sum(x) == 1], data={y: shares}).run(
        co.FollowTheLeader()
    )
    close(result.decisions[1:, 0], (np.cumsum(shares) / np.arange(1, T + 1))[:-1], 1e-14)


def test_the_leader_of_linear_losses_flips_and_a_regulariser_steadies_it():
    costs = np.append(0.5, (-1.0) ** np.arange(1, 100))[:, None]
    result = linear("box", costs).run(co.FollowTheLeader())
    close(result.decisions[1:], -np.sign(np.cumsum(costs, axis=0))[:-1])
    assert result.static_regret > 99
    assert linear("box", costs).run(co.FollowTheLeader(np.sqrt)).static_regret < 15


def leaders_excess(features, targets, limits=np.inf):
    """By what share of the targets' squares the decisions miss each prefix's least squares."""
    x, a, b = cp.Variable(features.shape[1]), cp.Parameter(features.shape[1]), cp.Parameter()
    box = [x >= -limits, x <= limits] if np.isfinite(limits).all() else []
    problem = co.Problem(cp.square(a @ x - b), box, data={a: features, b: targets})
    decisions, units = problem.run(co.FollowTheLeader()).decisions, np.abs(features).max(axis=0)
    ends, excess = (-limits * units, limits * units), []
    for t in range(1, len(targets)):
        best = lsq_linear(features[:t] / units, targets[:t], ends, "bvls", tol=1e-15)
        paid = np.sum((features[:t] @ decisions[t] - targets[:t]) ** 2)
        excess.append((paid - 2 * best.cost) / np.sum(targets[:t] ** 2))
    return np.array(excess)


@pytest.mark.parametrize("limit", [np.inf, 0.7])
@pytest.mark.parametrize("unit", [1e3, 1e6, 1e9])
def test_the_leader_in_uneven_units(unit, limit, rng):
    z, units = rng.normal(size=(30, 4)), np.array([unit, 1, 1 / unit])
    assert leaders_excess(z[:, :3] * units, z @ [1, 1, 0.5, 0.1], limit / units).max() < 1e-12


@pytest.mark.parametrize("limit", [np.inf, 1e20])
def test_the_leader_on_nearly_collinear_columns(limit, rng):
    z, k, limits = rng.normal(size=(30, 3)), np.arange(30.0), np.full(2, limit)
    close_pair = np.c_[z[:, 0], z[:, 0] + 1e-5 * z[:, 1]]
    assert leaders_excess(close_pair, z @ [1, 1, 0.1], limits).max() < 1e-8
    days = np.c_[np.ones(30), 1.7e9 + 86400 * k]
    assert leaders_excess(days, 5 + 0.1 * k + z[:, 0], limits).max() < 1e-12


@pytest.mark.parametrize("gap", [1e-7, 1e-9, 1e-11])
@pytest.mark.parametrize("is_signed", [False, True])
def test_squares_always_have_a_leader_but_a_tilt_takes_it_away(gap, is_signed, rng):
    z = rng.normal(size=(20, 3))
    x, a, b = cp.Variable(3), cp.Parameter(3), cp.Parameter()
    data = {a: np.c_[z[:, 0], gap * z[:, 1] - z[:, 0], np.ones(20)], b: z @ [1, 1, 0.1]}
    loss, limits = cp.square(a @ x - b), [x >= 0] * is_signed
    assert np.isfinite(co.Problem(loss, limits, data=data).run(co.FollowTheLeader()).total_loss)
    with pytest.raises(co.Error, match="no leader"):
        co.Problem(loss - 1e-3 * x[0], limits, data=data).run(co.FollowTheLeader())


def test_a_run_that_0_1_0_saved_with_the_approximation_goes_on():
    x, a = cp.Variable(2), cp.Parameter(2)
    rows = np.array([[1, 2], [-1, 0.5], [0.3, -2], [2, 1]])
    problem = co.Problem(cp.logistic(a @ x) + cp.sum_squares(x), data={a: rows})
    saved = Path(__file__).parents[1] / "fixtures" / "leader-v1.npz"
    live = problem.resume(saved, co.FollowTheLeader())
    for row in rows[live.rounds :]:
        live.observe({a: row})
    close(live.decision, problem.run(co.FollowTheLeader(approximate=True)).next_decision)


def test_the_leader_is_approximate_only_if_asked():
    problem = scenarios.drifting_logistic(10)
    with pytest.raises(co.Error, match="approximate=True"):
        problem.run(co.FollowTheLeader())
    result = problem.run(co.FollowTheLeader(approximate=True))
    assert all("approximate" in check.theorem for check in result.certificate.checks)
    slopes = [f.gradient(x) for f, x in zip(problem.losses, result.decisions, strict=True)]
    convexity = np.array([f.strong_convexity for f in problem.losses])
    free = (convexity @ result.decisions - np.sum(slopes, axis=0)) / convexity.sum()
    close(result.next_decision, 2 * onto_ball(free / 2))


def test_frank_wolfe_adds_one_vertex_a_round():
    result = regression("simplex").run(co.OnlineFrankWolfe(0.3), x0=np.eye(D)[0])
    x, slope = np.eye(D)[0], 0.0
    for t in range(T):
        close(result.decisions[t], x)
        slope = slope + gradient(t, x)
        ascent = 0.3 * slope + x - np.eye(D)[0]
        chord = np.eye(D)[ascent.argmin()] - x
        x = x + np.clip(-(ascent @ chord) / max(chord @ chord, 1e-300), 0, 1) * chord


def test_frank_wolfe_bound_grows_as_the_three_quarters_power():
    problems = (linear("ball", np.tile(FEATURES, (k, 1))) for k in (16, 256))
    short, long = (
        bound(each.run(co.OnlineFrankWolfe()), "Online Frank-Wolfe") for each in problems
    )
    assert 16**0.7 < long / short < 16**0.82


def test_optimism_takes_the_last_gradient_as_its_hint():
    result, y, g = regression("ball").run(co.OptimisticOGD(0.1)), np.zeros(D), np.zeros(D)
    for t in range(T):
        x = onto_ball(y - 0.1 * g)
        close(result.decisions[t], x)
        g = gradient(t, x)
        y = onto_ball(y - 0.1 * g)


@pytest.mark.parametrize("hints", [FEATURES, pd.DataFrame(FEATURES), lambda t: FEATURES[t % T - 1]])
def test_perfect_hints_leave_only_the_first_rounds_regret(hints):
    result = linear("ball").run(co.OptimisticOGD(hints=hints))
    close(result.trace["miss"][1:], 0)
    assert bound(result, "Optimism") <= 3 * 2 * np.linalg.norm(FEATURES[0])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: co.RestartedOGD(), "variation_budget"),
        (lambda: co.RestartedOGD(-1), "positive"),
        (lambda: co.TruncatedGradient(gravity=None), "gravity"),
        (lambda: co.FollowTheLeader(-1), "positive"),
        (lambda: regression("space").run(co.RestartedOGD(1)), "or give it strong_convexity"),
        (lambda: regression("space").run(co.ONS()), "bounded"),
        (lambda: linear("ball").run(co.ONS()), "exp-concave"),
        (lambda: regression("simplex").run(co.TruncatedGradient()), "undo the truncation"),
        (lambda: regression("box").run(co.Perceptron()), "change its predictions"),
        (lambda: regression("space").run(co.Perceptron()), "hinge loss"),
        (lambda: co.Perceptron.vote(linear("ball").run(co.OGD()), FEATURES), "of a Perceptron"),
        (lambda: regression("ball").run(co.ExponentiatedGradient()), "needs a simplex"),
        (lambda: linear("simplex").run(co.ExponentiatedGradient(), x0=np.eye(D)[0]), "at zero"),
        (lambda: regression("space").run(co.OnlineFrankWolfe()), "bounded"),
        (lambda: regression("space").run(co.TwoPointBandit()), "step and an exploration"),
        (lambda: regression("ball").run(co.OnePointBandit(exploration=1)), "less than 1"),
        (lambda: scenarios.hinge_classification(3).run(co.Clairvoyant()), "smooth"),
        (lambda: linear("space").run(co.FollowTheLeader()), "no leader"),
        (lambda: linear("space").run(co.Greedy()), "unbounded below"),
        (lambda: linear("ball").run(co.OptimisticOGD(hints=FEATURES[:-1])), "run out"),
        (lambda: linear("ball").run(co.OptimisticOGD(hints=FEATURES[:, :2])), "4 entries"),
        (lambda: linear("ball").run(co.OptimisticOGD(hints=lambda t: [np.nan] * D)), "finite"),
        (lambda: linear("ball", np.ones((2, 6000))).run(co.FollowTheLeader()), "6000 x 6000"),
    ],
)
def test_refusals_give_the_reason(attempt, message):
    with pytest.raises(co.Error, match=message):
        attempt()
