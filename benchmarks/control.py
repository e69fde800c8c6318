"""MPC on models as their users write them, beside a loop that re-solves the window with CVXPY."""

from functools import partial

import cvxpy as cp

import cvxonline as co
from benchmarks.control_models import MODELS, ROUNDS, TUNED, Round
from benchmarks.harness import Row, agree, group, timed

SOLVED = 60


def declared(function, seed):
    cost, constraints = function(own := Round(seed))
    data = own.data
    return co.Problem(cost, constraints, data=data, decision=own.variables, known=list(data)), own


def in_cvxpy(function, window, seed):
    """One parametrised problem for the window, its rounds, and each round's cost."""
    rounds, costs, constraints = [], [], []
    for _ in range(window):
        rounds.append(own := Round(seed, rounds[-1].variables if rounds else []))
        cost, limits = function(own)
        costs.append(cost)
        constraints += limits
    return cp.Problem(cp.Minimize(cp.sum(costs)), constraints), rounds


def resolved(problem, rounds, played, times, solver=None):
    """The least cost of some rounds' windows. Each starts where we did, since plans can tie."""
    costs = []
    for t in times:
        for place, start in rounds[0].starts.items():
            start.value = played[place][t - 1]
        for k, own in enumerate(rounds):
            for parameter, values in own.data.items():
                parameter.value = values[t + k]
        costs.append(problem.solve(solver))
    return costs


def race(name, seed=0):
    function, window = MODELS[name]
    problem, own = declared(function, seed)
    ours, result = timed(partial(problem.run, co.MPC(), feedback=co.Lookahead(window)), 3)
    played, (whole, rounds) = [result[x] for x in own.variables], in_cvxpy(function, window, seed)
    loop = partial(resolved, whole, rounds, played, range(1, SOLVED + 1))
    theirs = min(timed(partial(loop, solver), 3)[0] for solver in (None, "CLARABEL"))
    for t in range(1, ROUNDS - window, 97):
        # A plan that begins with our decision must be as cheap as any.
        pins = [x == values[t] for x, values in zip(rounds[0].variables, played, strict=True)]
        both = cp.Problem(whole.objective, whole.constraints + pins), whole
        ours_first, best = (resolved(each, rounds, played, [t], "CLARABEL")[0] for each in both)
        agree(max(ours_first, best), best, 1e-6)
    return Row(f"{name}, a window of {window}", ours / ROUNDS, theirs / SOLVED)


@group
def control(full):
    """MPC on ordinary models, beside a CVXPY loop, a round"""
    return map(race, TUNED)


@group
def new_control(full):
    """The same on models that nothing was tuned on"""
    return (race(name) for name in MODELS if name not in TUNED)
