"""Small problems that come with their rounds, so that they can be played in batch and live."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

import cvxonline as co

ROUNDS = 16


class Stream(NamedTuple):
    problem: co.Problem
    data: dict[Any, Any]
    early: tuple[Any, ...] = ()  # the parameters that are announced

    def feed(self, live, stop=ROUNDS):
        """Play on up to round `stop`, and give the decisions that were handed out."""
        decisions = []
        for t in range(live.rounds, stop):
            if self.early:
                live.announce({key: self.data[key][t] for key in self.early})
            decisions.append(live.decision)
            live.observe({k: v[t] for k, v in self.data.items() if k not in set(self.early)})
        return decisions


def stream(kind="ball", seed=0):
    """Ridge regression on one of several sets, with CVXPY objects that are new at each call."""
    rng = np.random.default_rng(seed)
    x, A, b = cp.Variable(3), cp.Parameter((4, 3)), cp.Parameter(4)
    cap, fee = cp.Parameter(3), cp.Parameter(nonneg=True)
    loss = cp.sum_squares(A @ x - b) + 0.1 * cp.sum_squares(x)
    data = {A: rng.normal(size=(ROUNDS, 4, 3)), b: 2 * rng.normal(size=(ROUNDS, 4))}
    if kind == "hinge":
        a = cp.Parameter(3)
        data = {a: data[A][:, 0]}
        return Stream(co.Problem(cp.pos(1 - a @ x), data=data), data)
    polytope = [rng.normal(size=(6, 3)) @ x <= 0.4, x >= -1, x <= 1]
    constraints = {
        "simplex": [x >= 0, cp.sum(x) == 1],
        "polytope": polytope,
        "moving": [*polytope, x <= cap],
        "both": [*polytope, x <= cap],
        "general": [cp.norm(x) <= 1, cp.norm(x - 0.5) <= 1],
    }.get(kind, [cp.norm(x) <= 1])
    costs = {"fees": lambda move: 0.3 * cp.sum_squares(move), "both": lambda m: fee * cp.norm1(m)}
    early = {"moving": (cap,), "both": (cap, fee)}.get(kind, ())
    ranges = {cap: rng.uniform(0.02, 0.5, (ROUNDS, 3)), fee: rng.uniform(0.1, 0.5, ROUNDS)}
    data |= {key: ranges[key] for key in early}
    problem = co.Problem(loss, constraints, data=data, switching_cost=costs.get(kind))
    return Stream(problem, data, early)
