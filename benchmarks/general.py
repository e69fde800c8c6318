"""The general learners beside loops written by hand, and their solved steps beside CVXPY's."""

import math

import cvxpy as cp
import numpy as np

import cvxonline as co
from benchmarks.cases import case
from benchmarks.harness import Row, agree, group, timed
from benchmarks.learners import RIDGE, beside_hand, first_reach, looped, onto_ball, ridge_gradient


def onto_simplex(y):
    return np.maximum(y - ((np.sort(y)[::-1].cumsum() - 1) / np.arange(1, len(y) + 1)).max(), 0)


def mirror(A, b, x, energy, scale):
    g = ridge_gradient(A, b, x)
    square = (g.max() - g.min()) ** 2 / 4
    energy, reach = energy + square, math.log(x.max() / x.min()) / 2
    if square > 0.3 * energy:
        way = g - g.mean()
        way *= first_reach(A, b, x, way, onto_simplex) / np.linalg.norm(way)
        reach = max(reach, np.ptp(np.log(1 + onto_simplex(x - way) / x)))
    scale = min(max(scale, reach / math.sqrt(2)), 2 * math.sqrt(math.log(len(x))))
    x = x * np.exp(-scale / math.sqrt(energy) * g)
    return x / x.sum(), energy, scale


def leader(A, b, x, pull, energy, scale):
    g = ridge_gradient(A, b, x)
    square, reach = g @ g, math.sqrt(x @ x)
    energy += square
    if square > 0.3 * energy:
        way = first_reach(A, b, x, g) / math.sqrt(square) * g
        reach = max(reach, np.linalg.norm(onto_ball(x - way) - x))
    if (grown := min(reach, 1) / math.sqrt(2)) > scale:
        pull, scale = scale / grown * pull, grown
    pull = pull + g
    return onto_ball(-scale / math.sqrt(energy) * pull), pull, energy, scale


def fixed_share(A, b, x, energy, t):
    g = ridge_gradient(A, b, x)
    energy += (g.max() - g.min()) ** 2
    x = x * np.exp(-2 * math.sqrt(math.log(len(x)) / energy) * g)
    return x * (t / (t + 1) / x.sum()) + 1 / (len(x) * (t + 1)), energy, t + 1


def mlpoly(A, b, x, leads, energies, scale):
    g = ridge_gradient(A, b, x)
    r = g @ x - g
    squares = r * r
    leads, energies, scale = leads + r, energies + squares, max(scale, squares.max())
    stakes = np.maximum(leads, 0) / (scale + energies)
    whole = stakes.sum()
    return stakes / whole if whole else np.full(len(x), 1 / len(x)), leads, energies, scale


def betting(A, b, x, wealth, pull, limit, t):
    g = ridge_gradient(A, b, x)
    if (length := math.sqrt(g @ g)) > limit:
        return 0 * x, 1.0, 0 * x, 2 * length, 1
    wealth, pull = wealth - g @ x / limit, pull + g
    return -wealth / (limit * (t + 1)) * pull, wealth, pull, limit, t + 1


def onto_ball_in_norm(y, inverse):
    """Newton's method on the multiplier, in the eigenvectors of the norm."""
    values, vectors = np.linalg.eigh(inverse)
    y, multiplier = y @ vectors, 0.0
    while True:
        shrink = 1 / (1 + multiplier * values)
        z = y * shrink
        if (length := math.sqrt(z @ z)) < 1 + 1e-14:
            return vectors @ z
        multiplier += (length - 1) * length**2 / (z @ (z * shrink * values))


RATES = 0.5 ** np.arange(1, 9)
STAKES = RATES / (np.arange(1, 9) * np.arange(2, 10))


def restarted(x, limit, span):
    span = span if span < 0.5 else 2
    return x, limit, span, np.tile(x, (8, 1)), STAKES, np.tile(np.eye(len(x)), (8, 1, 1))


def metagrad(A, b, x, limit, span, points, stakes, inverses):
    g = ridge_gradient(A, b, x)
    if (length := math.sqrt(g @ g)) > limit:
        return restarted(x, 2 * length, max(span, first_reach(A, b, x, g)))
    g = g / limit
    r = RATES / span * ((x - points) @ g)
    stakes, before = stakes * np.exp(r - r * r), inverses @ g
    after = before / (1 + 2 * RATES**2 * (before @ g))[:, None]
    inverses = inverses - (2 * RATES[:, None] ** 2 * after)[:, :, None] * before[:, None, :]
    points = points - (span * RATES * (1 - 2 * r))[:, None] * after
    for i in np.flatnonzero(np.vecdot(points, points) > 1):
        points[i] = onto_ball_in_norm(points[i], inverses[i])
    stakes = stakes / stakes.sum()
    y = stakes @ points
    if span < 2 and (far := np.linalg.norm([y, *(points - y)], axis=1).max()) > span:
        return restarted(x, limit, 2 * far)
    return y, limit, span, points, stakes, inverses


def implicit(A, b, x):
    hessian = 2 * A.T @ A + (0.2 + 1 / 0.01) * np.eye(len(x))
    return (x - np.linalg.solve(hessian, ridge_gradient(A, b, x)),)


def implicit_by_gains(A, b, x, gains, reach):
    g = ridge_gradient(A, b, x)
    if not gains:
        reach = np.linalg.norm(g) / (2 * np.linalg.norm(A, 2) ** 2 + 0.2)
        gains = 1e-8 * reach * np.linalg.norm(g)
    move = np.linalg.solve(2 * A.T @ A + (0.2 + gains / reach**2) * np.eye(len(x)), g)
    return x - move, gains + g @ move / 2, reach


def predicting(A, b, x, last):
    for _ in range(3):
        x = onto_ball(x - 0.01 * ridge_gradient(A, b, x))
    for _ in range(3):
        g = ridge_gradient(A, b, x)
        x = onto_ball(x - 0.01 * (2 * g - ridge_gradient(*last, x) if last else g))
    return x, (A, b)


def from_centre(update, *rest):
    return looped(update, lambda d: (np.full(d, 1 / d), *rest))


def from_origin(update, *rest):
    return looped(update, lambda d: (np.zeros(d), *rest))


BY_HAND = [
    (co.MirrorDescent("entropy"), "simplex", from_centre(mirror, 0.0, 0.0)),
    (co.FTRL(), "ball", from_origin(leader, 0.0, 0.0, 0.0)),
    (co.FixedShare(), "simplex", from_centre(fixed_share, 0.0, 1)),
    (co.MLPoly(), "simplex", from_centre(mlpoly, 0.0, 0.0, 0.0)),
    (co.CoinBetting(wealth=1.0), "whole space", from_origin(betting, 1.0, 0.0, 0.0, 1)),
    (co.MetaGrad(), "ball", from_origin(metagrad, 0.0, 0.0, None, None, None)),
    (co.Implicit(0.01), "whole space", from_origin(implicit)),
    (co.Implicit(), "whole space", from_origin(implicit_by_gains, 0.0, 0.0)),
    (co.PredictionCorrection(0.01), "ball", from_origin(predicting, None)),
]


@group
def general(full):
    """The general learners beside hand-written NumPy loops, a round"""
    for learner, domain, loop in BY_HAND:
        yield from beside_hand(learner, (RIDGE, domain, 5), loop, 10, 3000, compiles=full)


def implicit_in_cvxpy(own, step):
    near, played = cp.Parameter(own.x.shape), [own.problem().domain.center]
    pull = (cp.sum_squares(own.x) - 2 * near @ own.x) / (2 * step)
    problem = cp.Problem(cp.Minimize(own.loss + pull), own.constraints)
    for t in range(own.rounds - 1):
        near.value = played[-1]
        for parameter, values in own.data.items():
            parameter.value = values[t]
        problem.solve("CLARABEL")
        played.append(own.x.value)
    return played


def leader_in_cvxpy(own, psi, step):
    tilt, played = cp.Parameter(own.x.shape), [own.problem().domain.center]
    problem = cp.Problem(cp.Minimize(tilt @ own.x + psi(own.x)), own.constraints)
    tilt.value = np.zeros(own.x.shape)
    for A, b in zip(*own.data.values(), strict=True):
        tilt.value = tilt.value + step * ridge_gradient(A, b, played[-1])
        problem.solve("CLARABEL")
        played.append(own.x.value)
    return played[:-1]


def beside_cvxpy(name, own, learner, loop, *settings):
    ours, result = timed(lambda: own.problem().run(learner), 3)
    theirs, expected = timed(lambda: loop(own, *settings), 3)
    # At its default tolerances, Clarabel gets a point to about four digits.
    agree(result.decisions, expected, 1e-3)
    return Row(name, ours / own.rounds, theirs / own.rounds)


@group
def steps(full):
    """Steps that take a solve, beside a plain CVXPY loop, a round (5 x 10)"""
    losses = "least squares", "logistic", "absolute errors", "hinge and l1", "distance"
    for loss, domain in zip(losses, ("ball", "polytope", "l1 ball", "box", "ball"), strict=True):
        own, name = case(loss, domain, 5, 10, 200), f"Implicit, {loss}, {domain}"
        yield beside_cvxpy(name, own, co.Implicit(0.1), implicit_in_cvxpy, 0.1)
    for title, domain, psi in (
        ("entropy", "capped simplex", lambda x: -cp.sum(cp.entr(x))),
        ("squared 1.5-norm", "ball", lambda x: cp.pnorm(x, 1.5) ** 2),
        ("elastic net", "box", lambda x: cp.sum_squares(x) + 0.1 * cp.norm1(x)),
    ):
        own, name = case(RIDGE, domain, 5, 10, 200), f"FTRL, {title}, {domain}"
        yield beside_cvxpy(name, own, co.FTRL(psi, 0.01), leader_in_cvxpy, psi, 0.01)
