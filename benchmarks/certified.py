"""A certified run beside the plain CVXPY loop."""

import warnings

import cvxpy as cp
import numpy as np

import cvxonline as co
from benchmarks.cases import LOSSES, SETS, case, matrix_case
from benchmarks.harness import Row, agree, group, timed

KINKED = ("hinge and l1", "hinge", "absolute errors", "distance", "largest error")


def certified_run(case, compile=False):
    """Declaration, learner, both comparators, path length and certificate."""
    problem = case.problem()
    result = problem.run(co.OGD(), compile=compile)
    assert result.certificate.verdict in ("holds", "vacuous")
    assert np.isfinite([result.static_regret, result.dynamic_regret, result.path_length]).all()
    return problem, result


def plain_loop(case, rounds, start, steps):
    """OGD with `.grad`, a DPP projection and a DPP minimiser. It has no static comparator."""
    x, target = case.x, cp.Parameter(case.x.shape)
    project = cp.Problem(cp.Minimize(cp.sum_squares(x - target)), case.constraints)
    minimise = cp.Problem(cp.Minimize(case.loss), case.constraints)
    point, losses, minima = start, [], []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for t in range(rounds):
            for parameter, values in case.data.items():
                parameter.value = values[t]
            x.value = point
            losses.append(case.loss.value)
            gradient = case.loss.grad[x].toarray().reshape(x.shape, order="F")
            target.value = point - steps[t] * gradient
            project.solve(cp.CLARABEL)
            point = x.value
            minima.append(minimise.solve(cp.CLARABEL))
    return np.array(losses), np.array(minima)


def row(name, case, sample=60, compile=False):
    """Times a round. Unless it plays them all, the baseline is not charged for canonicalising."""
    repeats = 4 if compile else 1 + (case.rounds <= 1000)
    ours, (problem, result) = timed(lambda: certified_run(case, compile), repeats)
    played = lambda rounds: plain_loop(case, rounds, result.decisions[0], result.trace["step"])  # noqa: E731
    theirs, (losses, minima) = timed(lambda: played(sample))
    if sample < case.rounds:
        theirs, sample = theirs - timed(lambda: played(1))[0], sample - 1
    agree(problem.dynamic_comparator.upper[: len(minima)], minima, 1e-5)
    # Long early steps magnify the error of the baseline's projections from round to round.
    agree(result.loss_values[:3], losses[:3], 1e-2)
    return Row(name, ours / case.rounds, theirs / sample)


def drawn(loss, domain, height, dimension, rounds, sample=60, seed=0):
    name = f"{loss} ({height} x {dimension}), {domain}, T = {rounds:,}"
    return row(name, case(loss, domain, height, dimension, rounds, seed), sample)


@group
def headline(full):
    """A certified run beside the plain CVXPY loop, a round"""
    sample = 10_000 if full else 300
    yield drawn("ridge least squares", "ball", 5, 10, 10_000, sample)
    yield drawn("ridge logistic", "polytope", 20, 20, 10_000, sample)
    yield row(
        "the first, compiled", case("ridge least squares", "ball", 5, 10, 10_000), sample, True
    )
    yield row(
        "the first at T = 100, set-up included",
        case("ridge least squares", "ball", 5, 10, 100),
        100,
    )


@group
def sets(full):
    """The same on each family of sets"""
    for domain in list(SETS)[2:]:
        yield drawn("ridge least squares", domain, 5, 10, 5000)
    for domain in ("spectraplex", "nuclear ball"):
        yield row(f"weighted squares (4 x 4), {domain}, T = 2,000", matrix_case(domain, 4, 2000))


@group
def losses(full):
    """The same on each family of atoms"""
    for loss in list(LOSSES)[1:-5]:
        yield drawn(loss, "simplex" if loss == "log wealth" else "ball", 5, 10, 5000)
    yield drawn("hinge and l1", "polytope", 20, 20, 1000)
    for loss in KINKED[1:]:
        yield drawn(loss, "ball", 5, 10, 1000)


@group
def sizes(full):
    """The same in other dimensions"""
    for dimension, rounds, sample in (
        (2, 10_000, 60),
        (20, 10_000, 60),
        (200, 1000, 20),
        (2000, 100, 5),
    ):
        yield drawn("ridge least squares", "ball", 5, dimension, rounds, sample)


@group
def untuned(full):
    """The same on problems drawn from a seed"""
    rng = np.random.default_rng(2027)
    for seed in range(8):
        loss, domain = (
            rng.choice([name for name in names if name not in ("log wealth", "whole space")])
            for names in (LOSSES, SETS)
        )
        yield drawn(
            str(loss),
            str(domain),
            int(rng.integers(1, 30)),
            int(rng.integers(3, 30)),
            1000,
            seed=seed,
        )
