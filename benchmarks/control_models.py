"""Control models as their users write them. Each takes a `Round`, and gives its cost and limits."""

import cvxpy as cp
import numpy as np

import cvxonline as co

ROUNDS = 1000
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


@model(12)
def fleet_charging(r):
    plugged = r.series((r.daily(0.2, 1, 0.2, 5) > 0).astype(float), nonneg=True)
    price, used = r.series(r.daily(0.2, 0.08, 0.02)), r.series(r.rng.uniform(0, 3, (ROUNDS, 5)))
    rate, (charge, before) = r.variable(5, nonneg=True), r.state(np.full(5, 40.0))
    cost = price * cp.sum(rate) + 0.002 * cp.square(cp.sum(rate)) + cp.sum(cp.pos(25 - charge))
    return cost, [charge == before + cp.multiply(plugged, rate) - used, rate <= 11, charge <= 60]


@model(10)
def heat_pump(r):
    gain, need = r.series(r.daily(3, 0.7, 0.1)), r.series(r.daily(8, 4, 1))
    price = r.series(r.daily(0.3, 0.1, 0.02))
    power, gas = r.variable(nonneg=True), r.variable(nonneg=True)
    tank, before = r.state(10.0)
    return price * power + 0.12 * gas, [
        tank == 0.98 * before + gain * power + gas - need,
        power <= 4,
        tank >= 0,
        tank <= 30,
    ]


@model(5)
def trading(r):
    alpha, vol = (
        r.series(r.daily(0, 1e-3, 5e-4, 8)),
        r.series(r.daily(0.015, 0.004, 0.001, 8), nonneg=True),
    )
    w, before = r.state(np.zeros(8))
    cost = (
        -alpha @ w
        + 3 * cp.sum_squares(cp.multiply(vol, w))
        + 2e-3 * cp.sum(cp.power(cp.abs(w - before), 1.5))
    )
    return cost, [cp.norm1(w) <= 2, cp.sum(w) == 0]


@model(20)
def pendulum(r):
    A = np.array([[1, 0.05, 0, 0], [0, 0.99, 0.13, 0], [0, 0, 1, 0.05], [0, -0.02, 1.5, 1]])
    B = np.array([0, 0.09, 0, 0.22])
    goal, u = r.series(r.daily(0, 0.3, 0.0)), r.variable()
    x, before = r.state(np.array([0, 0, 0.05, 0]))
    return 10 * (x[0] - goal) ** 2 + cp.sum_squares(x[1:]) + 0.01 * u**2, [
        x == A @ before + B * u,
        cp.abs(u) <= 10,
    ]


@model(6)
def traffic(r):
    arrivals = r.series(r.daily(8, 4, 1, 6).clip(0))
    green, (queue, before) = r.variable(6, nonneg=True), r.state(np.full(6, 5.0), nonneg=True)
    onward = 0.4 * np.eye(6, k=-1) - np.eye(6)
    return cp.max(queue) + 0.1 * cp.sum(queue), [
        queue == before + arrivals + onward @ green,
        green[:3] + green[3:] <= 27,
    ]


@model(8)
def caching(r):
    hits = r.series(r.rng.zipf(2, (ROUNDS, 20)).clip(0, 50).astype(float), nonneg=True)
    kept, before = r.state(np.full(20, 0.25))
    return hits @ (1 - kept) + 3 * cp.sum(cp.pos(kept - before)), [
        kept >= 0,
        kept <= 1,
        cp.sum(kept) <= 5,
    ]


@model(8)
def savings(r):
    income = r.series(r.daily(3000, 500, 300))
    spent, (wealth, before) = r.variable(), r.state(5000.0)
    return -cp.sqrt(spent) - 0.008 * wealth, [
        wealth == 1.003 * before + income - spent,
        wealth >= 0,
    ]


@model(10)
def lander(r):
    wind = r.series(r.daily(0, 0.3, 0.1, 3))
    (p, was), (v, went), f = r.state(np.array([5.0, 5, 20])), r.state(np.zeros(3)), r.variable(3)
    cost = cp.norm(f) + cp.norm(p - [0, 0, 10])
    return cost, [
        p == was + went,
        v == went + f + wind - [0, 0, 1],
        cp.norm(f) <= 3,
        f[2] >= 0.5 * cp.norm(f[:2]),
    ]


@model(4)
def smoothing(r):
    y = r.series(r.daily(0, 1, 0.5, 6))
    x, before = r.state(np.zeros(6))
    return cp.sum(cp.huber(x - y, 0.5)) + cp.norm(x - before, "inf"), []


@model(6)
def bidding(r):
    slope = r.series(r.rng.uniform(0.5, 2, (ROUNDS, 5)), nonneg=True)
    spend, before = r.state(np.ones(5))
    return cp.sum(cp.exp(-cp.multiply(slope, spend))) + 0.1 * cp.sum_squares(spend - before), [
        spend >= 0,
        cp.sum(spend) <= 6,
    ]


# Nothing was tuned on the models below.
TUNED = list(MODELS)


@model(12)
def water_tower(r):
    use, tariff = r.series(r.daily(300, 120, 20)), r.series(r.daily(0.15, 0.05, 0.0), nonneg=True)
    pumps, (volume, before) = r.variable(2, nonneg=True), r.state(2500.0)
    cost = tariff * ([0.4, 0.55] @ pumps + 5e-4 * cp.sum_squares(pumps))
    return cost, [
        volume == before + cp.sum(pumps) - use,
        pumps <= 280,
        volume >= 800,
        volume <= 4000,
    ]


@model(6)
def workforce(r):
    work = r.series(r.daily(100, 25, 8, 3))
    overtime, (staff, before) = r.variable(3, nonneg=True), r.state(np.full(3, 100.0))
    changes = 8 * cp.pos(staff - before) + 12 * cp.neg(staff - before)
    return cp.sum(4 * staff + 9 * overtime + changes), [staff + overtime >= work, staff >= 0]


@model(15)
def cruise(r):
    lead = r.series(r.daily(25, 3, 0.1))
    (gap, was), (speed, went), (push, last) = r.state(40.0), r.state(25.0), r.state(0.0)
    cost = 0.1 * (gap - 1.5 * speed) ** 2 + push**2 + 5 * (push - last) ** 2
    motion = [gap == was + 0.5 * (lead - went), speed == went + 0.5 * push]
    return cost, [*motion, push >= -3, push <= 1.5, gap >= 10]


@model(8)
def supply_chain(r):
    demand = r.series(r.rng.gamma(9, 5, (ROUNDS, 3)))
    made, shipped = r.variable(nonneg=True), r.variable(3, nonneg=True)
    (depot, held), (shops, had) = r.state(100.0), r.state(np.full(3, 40.0))
    cost = 0.01 * made**2 + 0.1 * depot + [1, 1.5, 2] @ shipped
    flows = [depot == held + made - cp.sum(shipped), shops == had + shipped - demand]
    return cost + cp.sum(cp.maximum(0.3 * shops, -6 * shops)), [*flows, depot >= 0, made <= 160]


@model(10)
def camera(r):
    face = r.series(r.daily(960, 400, 30, 2))
    (centre, was), (pan, panned) = r.state(np.full(2, 960.0)), r.state(np.zeros(2))
    cost = cp.sum(cp.pos(cp.abs(centre - face) - 150)) + cp.norm1(pan) + 4 * cp.norm1(pan - panned)
    return cost, [centre == was + pan]


@model(12)
def inverter(r):
    sun, sag = r.series(r.daily(2, 3, 0.3).clip(0)), r.series(r.daily(0, 2, 0.3))
    power, (stored, before) = r.variable(2), r.state(4.0)
    cost = cp.square(power[1] - sag) + 0.2 * cp.square(power[0] - 2)
    return cost, [stored <= before + sun - power[0], stored >= 0, stored <= 8, cp.norm(power) <= 3]


@model(6)
def fishery(r):
    growth = r.series(r.daily(1.2, 0.1, 0.02, 2), nonneg=True)
    catch, (stock, before) = r.variable(2), r.state(np.array([900.0, 400]))
    limits = [stock == cp.multiply(growth, before) - catch, stock >= 100, stock <= 2000]
    return -cp.sum(cp.log(catch)) - 0.004 * cp.sum(stock), limits


@model(4)
def index_fund(r):
    index = r.series(r.rng.dirichlet(np.full(25, 40.0), ROUNDS))
    w, before = r.state(np.full(25, 0.04))
    error = cp.sum_squares(r.rng.normal(size=(5, 25)) @ (w - index)) + cp.sum_squares(w - index)
    return error, [cp.sum(w) == 1, w >= 0, cp.norm1(w - before) <= 0.05]
