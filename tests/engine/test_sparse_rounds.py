"""Wide sparse data is played on the touched entries, and gives the numbers of dense data."""

import tracemalloc
import weakref
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import cvxonline as co
from cvxonline.losses import stream, touches

D, T = 3050, 60
x, b, W = cp.Variable(D, name="x"), cp.Variable(name="b"), cp.Variable((D, 2), name="W")
a, y, M = cp.Parameter(D), cp.Parameter(), cp.Parameter((2, D))
LOGISTIC, HINGE = cp.logistic(-y * (a @ x)), cp.pos(1 - y * (x @ a))
RIDGE, BOX = 0.02 * cp.sum_squares(x), [x >= -0.05, x <= 0.1]
INTERCEPT = cp.logistic(-y * (a @ x + b)) + RIDGE
START = np.random.default_rng(1).uniform(0, 0.05, D)


def examples(rounds=T, width=D, seed=0):
    """Rows that often share columns, of which the first and the tenth are empty."""
    rng = np.random.default_rng(seed)
    rows, columns = (
        np.repeat(np.arange(rounds), 6),
        rng.integers(50, size=6 * rounds) * (width // 50),
    )
    values = rng.normal(size=6 * rounds) * (rows % 9 != 0)
    features = sp.csr_array((values, (rows, columns)), shape=(rounds, width))
    features.eliminate_zeros()
    return features, rng.choice([-1.0, 1.0], rounds)


def problems(loss, constraints=()):
    """The same problem with sparse and with dense data."""
    features, signs = examples()
    key, sparse, dense = a, features, features.toarray()
    if any(each is M for each in loss.parameters()):
        sparse = [features[[t, t // 2]] for t in range(T)]
        key, dense = M, [each.toarray() for each in sparse]
    return [co.Problem(loss, constraints, data={key: own, y: signs}) for own in (sparse, dense)]


def assert_same(sparse, dense):
    for name, values in dense.named_decisions().items():
        np.testing.assert_allclose(sparse[name], values, rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(sparse.loss_values, dense.loss_values, rtol=1e-10)
    for name, values in dense.trace.items():
        np.testing.assert_allclose(sparse.trace[name], values, rtol=1e-10)
    for ours, theirs in zip(sparse.state, dense.state, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)
    assert sparse.oracle_calls == dense.oracle_calls


def is_sparse(result):
    return result._run.played.trail is not None


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(touches, "_MOST_ROUNDS", 25)


CASES = {
    "constant": (LOGISTIC, [], co.OGD(0.1), None),
    "scheduled": (cp.logistic(a @ x) - y * (a @ x), [], co.OGD(lambda t: 1 / t), None),
    "self-tuned": (LOGISTIC, [], co.OGD(), START),
    "kinked": (HINGE, [], co.OGD(), START),
    "ridge": (LOGISTIC + RIDGE, [], co.OGD(), START),
    "factor zero": (HINGE + RIDGE, [], co.OGD(strong_convexity=0.04), START),
    "factor underflows": (LOGISTIC + RIDGE, [], co.OGD(25 - 1e-5), START),
    "box": (cp.square(a @ x - y), BOX, co.OGD(), None),
    "ridge on a box": (LOGISTIC + RIDGE, BOX, co.OGD(30.0), START),
    "self-tuned ridge on a box": (LOGISTIC + RIDGE, BOX, co.OGD(), START),
    "one overshoot": (LOGISTIC + RIDGE, BOX, co.OGD(lambda t: 70.0 if t == 40 else 0.1), START),
    "ridge on an orthant": (LOGISTIC + RIDGE, [x >= 0, x <= 1], co.OGD(), None),
    "negative factor on an orthant": (LOGISTIC + RIDGE, [x >= 0], co.OGD(40.0), START),
    "fixed entries": (LOGISTIC, [x[:100] == 0.01, x <= 0.1], co.OGD(), None),
    "ball": (cp.huber(a @ x - y), [cp.norm(x) <= 1], co.OGD(0.5), START / 2),
    "intercept": (INTERCEPT, [], co.OGD(), None),
    "scaled rows": (cp.pos(1 - y * a @ x / 2), [], co.OGD(0.1), None),
    "entrywise": (cp.abs(cp.sum(cp.multiply(a, x)) - y), [], co.OGD(0.1), None),
    "softmax": (cp.log_sum_exp(a @ W) - y * (a @ W)[0], [], co.OGD(), None),
    "minibatch": (cp.sum_squares(M @ x - y), [], co.OGD(), None),
    "AdaGrad": (LOGISTIC, [], co.AdaGrad(), START),
    "AdaGrad on a box": (LOGISTIC, BOX, co.AdaGrad(), None),
    "Perceptron": (HINGE, [], co.Perceptron(), None),
    "truncated": (LOGISTIC, BOX, co.TruncatedGradient(0.1, 0.01, threshold=0.04), START),
}


@pytest.mark.parametrize("name", CASES)
def test_sparse_rounds_give_the_dense_numbers(name):
    loss, constraints, learner, x0 = CASES[name]
    sparse, dense = (each.run(learner, x0=x0) for each in problems(loss, constraints))
    assert is_sparse(sparse)
    assert not is_sparse(dense)
    assert_same(sparse, dense)


@dataclass(frozen=True)
class Forgetful(co.OGD):
    def update(self, state, loss, context):
        return super().update(state._replace(x=state.x / 2), loss, context)


@pytest.mark.parametrize(
    ("loss", "constraints", "learner"),
    [
        (LOGISTIC + 0.01 * cp.norm1(x), [], co.OGD(0.1)),
        (LOGISTIC + cp.sum_squares(cp.multiply(START, x)), [], co.OGD(0.1)),
        (LOGISTIC + RIDGE, [], co.AdaGrad(0.1)),
        (LOGISTIC + RIDGE, [x >= 0.01], co.OGD(0.1)),
        (LOGISTIC + RIDGE, BOX, co.OGD(70.0)),
        (LOGISTIC, [], Forgetful(0.1)),
    ],
)
def test_updates_that_move_every_entry_stay_dense(loss, constraints, learner):
    sparse, dense = (each.run(learner) for each in problems(loss, constraints))
    assert not is_sparse(sparse)
    assert_same(sparse, dense)


@pytest.mark.filterwarnings("error")
def test_compiled_sparse_rounds_give_the_dense_numbers():
    pytest.importorskip("numba")
    sparse, dense = problems(INTERCEPT, [cp.abs(x) <= 0.1])
    steps = np.where(np.arange(T) == 40, 70.0, 0.3)
    result = sparse.run(co.OGD(steps), compile=True)
    assert is_sparse(result)
    assert_same(result, dense.run(co.OGD(steps)))


def test_divergence_names_the_same_round():
    messages = []
    for problem in problems(cp.square(a @ x - y)):
        with pytest.raises(co.Error, match="diverge") as caught:
            problem.run(co.OGD(1e9))
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_an_interrupted_run_keeps_its_finished_blocks():
    def step(t):
        if t == 40:
            raise KeyboardInterrupt
        return 0.1

    sparse, dense = problems(LOGISTIC + RIDGE)
    with pytest.raises(KeyboardInterrupt):
        sparse.run(co.OGD(step))
    whole, part = dense.run(co.OGD(0.1)), sparse.interrupted
    assert part.rounds == 25
    np.testing.assert_allclose(part.next_decision, whole.decisions[25], atol=1e-14)
    np.testing.assert_allclose(part.loss_values, whole.loss_values[:25])


def test_a_wide_result_builds_what_is_asked_for(monkeypatch, tmp_path):
    monkeypatch.setattr(stream, "_WIDE_FLOATS", 0)
    sparse, dense = (each.run(co.OGD()) for each in problems(INTERCEPT))
    sparse.save(tmp_path / "wide.npz")
    loaded = co.load(tmp_path / "wide.npz")
    assert str(loaded) == str(sparse)
    for result, key in (sparse, x), (loaded, "x"), (dense, x):
        for positions in [41, 3, 41, 25], -1, slice(20, 30):
            chosen = result.decisions_at(positions)[key]
            np.testing.assert_allclose(chosen, dense[x][positions], atol=1e-12)
        assert_same(result, dense)
    np.testing.assert_allclose(sparse.evaluate(a @ x + b), dense.evaluate(a @ x + b), atol=1e-12)
    assert sparse.regret(dense.next_decision) == pytest.approx(dense.regret(dense.next_decision))
    with pytest.raises(co.Error, match="positions among the 60 rounds"):
        sparse.decisions_at(60)


def test_nothing_has_a_dense_row_a_round_unasked(tmp_path, monkeypatch):
    monkeypatch.undo()
    width, rounds = 100_000, 1000
    w, row, (features, signs) = cp.Variable(width), cp.Parameter(width), examples(rounds, width)
    tracemalloc.start()
    try:
        problem = co.Problem(cp.pos(1 - y * (row @ w)), data={row: features, y: signs})
        result = problem.compare([co.Perceptron()])["Perceptron()", 0]
        texts = str(problem), str(result)
        result.save(tmp_path / "wide.npz")
        frame, (_, peak) = result.to_frame(), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 * width * rounds / 10
    assert "1,000 sparse rounds" in texts[0]
    assert "0.8 GB of dense decisions" in texts[1]
    assert list(frame) == ["loss"]


def test_what_cannot_fit_is_refused_with_the_reason(monkeypatch):
    monkeypatch.setattr("cvxonline.core.room._fits", lambda floats: False)
    width = 50_000
    w, row, (features, signs) = cp.Variable(width), cp.Parameter(width), examples(1100, width)
    problem = co.Problem(cp.square(row @ w - y), data={row: features, y: signs})
    with pytest.raises(co.Error, match=r"0\.4 GB.*may change every entry"):
        problem.run(co.TruncatedGradient())
    with pytest.raises(co.Error, match="A comparator"):
        _ = problem.static_comparator
    with pytest.raises(co.Error, match="decisions_at"):
        _ = problem.run(co.OGD(0.01)).decisions


def test_indices_out_of_range_are_refused():
    features, signs = examples()
    features.indices[5] = D
    with pytest.raises(co.DataError, match="not a valid sparse matrix"):
        co.Problem(LOGISTIC, data={a: features, y: signs})


def test_a_dropped_run_frees_its_data_without_the_collector(monkeypatch):
    monkeypatch.setattr(stream, "_KEPT_FLOATS", 0)
    features = sp.random_array((T, D), density=0.002, rng=0, format="csr")
    problem = co.Problem(LOGISTIC, data={a: features, y: np.ones(T)})
    kept = weakref.ref(problem.run(co.OGD(0.1))._run.losses)
    assert kept() is not None
    del problem
    assert kept() is None
