"""MPC on models as their users write them, beside a loop that re-solves the window with CVXPY.

A model takes a `Round`, and gives that round's cost and constraints.
"""

from functools import partial

import cvxpy as cp
import numpy as np

import cvxonline as co
from benchmarks.harness import Row, agree, group, timed

ROUNDS, SOLVED = 1000, 60
HOURS = np.arange(ROUNDS)
MODELS = {}


def model(window):
    """Register a model."""
    return lambda function: MODELS.setdefault(function.__name__, (function, window))


class Round:
    """Hands out variables and data: for cvxonline, or for one round of a CVXPY window."""

    def __init__(self, seed, before=None):
        self.rng, self.before = np.random.default_rng(seed), before
        self.variables, self.data, self.starts = [], {}, {}

    def variable(self, shape=(), **attributes):
        self.variables.append(cp.Variable(shape, **attributes))
        return self.variables[-1]

    def state(self, initial, **attributes):
        """A variable, and its value in the round before."""
        place, x = len(self.variables), self.variable(np.shape(initial), **attributes)
        if self.before is None:
            return x, co.previous(x, initial=initial)
        if self.before:
            return x, self.before[place]
        return x, self.starts.setdefault(place, cp.Parameter(x.shape, value=initial))

    def series(self, values, **attributes):
        self.data[parameter := cp.Parameter(values.shape[1:], **attributes)] = values
        return parameter

    def daily(self, mean, swing, noise, *shape):
        wave = np.sin(2 * np.pi * HOURS / 24 + self.rng.uniform(0, 6, (*shape, 1))).T
        return mean + swing * wave + noise * self.rng.normal(size=wave.shape)


@model(24)
def battery(r):
    price = r.series(r.daily(0.2, 0.1, 0.03))
    charge, discharge = r.variable(nonneg=True), r.variable(nonneg=True)
    stored, before = r.state(5.0)
    flow = stored == before + 0.95 * charge - discharge / 0.93
    limits = [flow, charge <= 5, discharge <= 5, stored >= 1, stored <= 13.5]
    return price * (charge - discharge) + 0.01 * (charge + discharge), limits


@model(8)
def inventory(r):
    demand = r.series(r.rng.poisson([20, 35, 50, 10], (ROUNDS, 4)).astype(float))
    order, (stock, before) = r.variable(4, nonneg=True), r.state(np.full(4, 30.0))
    cost = [3, 2, 4, 6] @ order + 0.2 * cp.sum(cp.pos(stock)) + 5 * cp.sum(cp.neg(stock))
    return cost, [stock == before + order - demand, cp.sum(order) <= 125]


@model(12)
def thermal(r):
    outside, price = r.series(r.daily(5, 5, 1)), r.series(r.daily(3e-4, 1e-4, 1e-5))
    watts, (rooms, before) = r.variable(3), r.state(np.full(3, 19.0))
    walls = np.array([[0.85, 0.05, 0], [0.05, 0.82, 0.05], [0, 0.05, 0.85]])
    heat = rooms == walls @ before + (1 - walls.sum(axis=1)) * outside + 1e-3 * watts
    cost = price * cp.sum(watts) + 0.3 * cp.sum_squares(rooms - 21)
    return cost, [heat, watts >= 0, watts <= 3000]


@model(5)
def portfolio(r):
    returns = r.series(r.daily(5e-4, 1e-3, 1e-3, 10))
    factors = 0.01 * r.rng.normal(size=(10, 3))
    w, before = r.state(np.full(10, 0.1))
    risk = cp.quad_form(w, factors @ factors.T + 1e-4 * np.eye(10))
    return -returns @ w + 5 * risk + 5e-4 * cp.norm1(w - before), [cp.sum(w) == 1, w >= 0]


@model(12)
def dispatch(r):
    demand = r.series(r.daily(900, 250, 15))
    most = np.array([500.0, 400, 300, 200, 150, 100])
    (p, before), shed = r.state(0.55 * most), r.variable(nonneg=True)
    cost = r.rng.uniform(0.002, 0.02, 6) @ cp.square(p) + np.linspace(15, 60, 6) @ p + 1000 * shed
    limits = [p >= 0.1 * most, p <= most, cp.abs(p - before) <= 0.25 * most]
    return cost, [*limits, cp.sum(p) + shed >= demand]


@model(10)
def vehicle(r):
    path = r.series(r.daily(0, 5, 0.1, 2))
    (place, was), (speed, went) = r.state(np.zeros(2)), r.state(np.zeros(2))
    thrust = r.variable(2)
    motion = [place == was + 0.5 * went + 0.125 * thrust, speed == went + 0.5 * thrust]
    cost = cp.sum_squares(place - path) + 0.1 * cp.sum_squares(thrust)
    return cost, [*motion, cp.norm(thrust) <= 1.5]


@model(15)
def regulator(r):
    A, B = r.rng.normal(size=(8, 8)), r.rng.normal(size=(8, 3))
    A *= 0.95 / np.abs(np.linalg.eigvals(A)).max()
    wind, u = r.series(r.daily(0, 0.3, 0.3, 8)), r.variable(3)
    x, before = r.state(np.ones(8))
    cost = cp.sum_squares(x) + 0.1 * cp.sum_squares(u)
    return cost, [x == A @ before + B @ u + wind, cp.norm(u, "inf") <= 0.3]


@model(6)
def servers(r):
    load = r.series(r.daily(400, 200, 20, 3))
    on, before = r.state(np.full(3, 500.0))
    cost = [1, 1.2, 0.9] @ on + 6 * cp.sum(cp.pos(on - before)) + 20 * cp.sum(cp.pos(load - on))
    return cost, [on >= 0, on <= 800]


@model(12)
def reservoirs(r):
    rain, need = r.series(r.daily(40, 10, 3, 2)), r.series(r.daily(70, 30, 2))
    release, spill = r.variable(2, nonneg=True), r.variable(2, nonneg=True)
    volume, before = r.state(np.array([2000.0, 1000]))
    downhill = np.array([[-1.0, 0], [1, -1]])
    water = volume == before + rain + downhill @ (release + spill)
    cost = cp.huber((release[1] - need) / 10) + cp.sum_squares((volume - [2000, 1000]) / 100)
    return cost + 0.01 * cp.sum(spill), [water, release <= 120, volume >= 0, volume <= 2500]


@model(24)
def microgrid(r):
    load, sun = r.series(r.daily(60, 25, 4)), r.series(np.maximum(r.daily(10, 50, 5), 0))
    price = r.series(r.daily(0.25, 0.1, 0.01), nonneg=True)
    bought, power = r.variable(), r.variable()
    (diesel, ran), (stored, before) = r.state(20.0), r.state(100.0)
    cost = price * cp.pos(bought) + 0.002 * diesel**2 + 0.15 * diesel + 0.02 * cp.abs(power)
    limits = [diesel >= 0, diesel <= 50, cp.abs(diesel - ran) <= 10, cp.abs(power) <= 40]
    limits += [stored == 0.999 * before - power, stored >= 20, stored <= 200]
    return cost, [*limits, bought + diesel + power + sun == load]


@model(8)
def transmitter(r):
    noise = r.series(r.rng.uniform(0.2, 2, (ROUNDS, 4)))
    harvest = r.series(r.rng.uniform(0, 4, ROUNDS))
    power, (stored, before) = r.variable(4, nonneg=True), r.state(5.0)
    limits = [stored <= before + harvest - cp.sum(power), stored >= 0, stored <= 10]
    return -cp.sum(cp.log(noise + power)) - 0.05 * stored, limits


@model(5)
def facility(r):
    customers = r.series(r.daily(0, 10, 2, 2, 3).reshape(ROUNDS, 3, 2))
    x, before = r.state(np.zeros(2))
    return sum(cp.norm(x - customers[k]) for k in range(3)) + 2 * cp.norm(x - before), []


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
    return map(race, MODELS)
