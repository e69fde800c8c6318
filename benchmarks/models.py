"""Models as CVXPY users write them. Each gives the arguments of `co.Problem`.

`n` takes a usual size to the one that is wanted.
"""

import cvxpy as cp
import numpy as np

T = 500


def long_short(rng, n):
    d = n(30)
    w, mu, F = cp.Variable(d), cp.Parameter(d), 0.01 * rng.normal(size=(d, 5))
    risk = cp.sum_squares(F.T @ w) + 1e-4 * cp.sum_squares(w)
    limits = [cp.sum(w) == 1, cp.norm1(w) <= 1.6]
    return _model(5 * risk - mu @ w, limits, {mu: 0.002 * rng.normal(size=(T, d))})


def risk_cap(rng, n):
    d = n(30)
    w, mu, F = cp.Variable(d), cp.Parameter(d), 0.01 * rng.normal(size=(d, 5))
    limits = [cp.sum(w) == 1, w >= 0, cp.norm(F.T @ w) <= 0.01]
    return _model(-mu @ w, limits, {mu: 0.002 * rng.normal(size=(T, d))})


def cvar_with_slacks(rng, n):
    d, m = n(30), n(40)
    w, level, excess = cp.Variable(d), cp.Variable(bounds=[-1, 1]), cp.Variable(m, nonneg=True)
    R = cp.Parameter((m, d))
    limits = [w >= 0, cp.sum(w) == 1, excess >= -R @ w - level]
    data = {R: 0.02 * rng.normal(size=(T, m, d))}
    return _model(level + cp.sum(excess) / (m / 10), limits, data, decision=[w, level])


def softmax(rng, n):
    d = n(64)
    W, a, target = cp.Variable((d, 10)), cp.Parameter(d), cp.Parameter((d, 10))
    pixels, labels = rng.integers(0, 17, size=(T, d)), np.eye(10)[rng.integers(10, size=T)]
    loss = cp.log_sum_exp(a @ W) - cp.sum(cp.multiply(target, W)) + 0.01 * cp.sum_squares(W)
    return _model(loss, [], {a: pixels, target: pixels[:, :, None] * labels[:, None]})


def precision(rng, n):
    d = n(6)
    K, S = cp.Variable((d, d), symmetric=True), cp.Parameter((d, d))
    Z, limits = rng.normal(size=(T, 2 * d, d)), [K >> 0.05 * np.eye(d), K << 20 * np.eye(d)]
    return _model(cp.trace(S @ K) - cp.log_det(K), limits, {S: Z.mT @ Z / (2 * d)})


def denoising(rng, n):
    u, signal = cp.Variable(n(50)), cp.Parameter(n(50))
    loss = cp.sum_squares(u - signal) + cp.tv(u)
    return _model(loss, [cp.abs(u) <= 3], {signal: rng.normal(size=(T, n(50)))})


def lasso(rng, n):
    m, d = n(30), n(100)
    x, A, b = cp.Variable(d), cp.Parameter((m, d)), cp.Parameter(m)
    data = {A: rng.normal(size=(T, m, d)), b: rng.normal(size=(T, m))}
    return _model(cp.sum_squares(A @ x - b) + cp.norm1(x), [], data)


def newsvendor(rng, n):
    order, demand = cp.Variable(nonneg=True), cp.Parameter()
    return _model(3 * order - 5 * cp.minimum(order, demand), [], {demand: rng.gamma(4, 1000, T)})


def cheapest_flow(rng, n):
    m = n(40)
    arcs = [(i, (i + 1) % m) for i in range(m)]
    arcs += [rng.choice(m, 2, replace=False) for _ in range(3 * m)]
    nodes, flow, cost = np.eye(m), cp.Variable(4 * m), cp.Parameter(4 * m)
    incidence = np.array([nodes[i] - nodes[j] for i, j in arcs]).T
    limits = [incidence @ flow == 1e3 * (nodes[0] - nodes[m // 2]), flow >= 0, flow <= 1e3]
    costs = rng.uniform(5, 50, 4 * m) * np.exp(np.cumsum(0.05 * rng.normal(size=(T, 4 * m)), 0))
    return _model(cost @ flow, limits, {cost: costs})


def dispatch(rng, n):
    d = n(20)
    output, demand = cp.Variable(d), cp.Parameter()
    loss = rng.uniform(0.01, 0.1, d) @ cp.square(output) + rng.uniform(10, 40, d) @ output
    limits = [output >= 0, output <= 200, cp.sum(output) == demand]
    return _model(loss, limits, {demand: d * (100 + 40 * np.sin(np.arange(T) / 4))})


def power_flow(rng, n):
    m = n(30)
    lines = [(i, (i + 1) % m) for i in range(m)] + [(i, (i + 7) % m) for i in range(0, m, 3)]
    buses = np.eye(m)
    A, plants = np.array([buses[i] - buses[j] for i, j in lines]), buses[:, ::5]
    p, angle, flow = cp.Variable(plants.shape[1]), cp.Variable(m), cp.Variable(len(lines))
    shed, load = cp.Variable(m, nonneg=True), cp.Parameter(m)
    day = m * (30 + 10 * np.sin(np.arange(T) * np.pi / 12))
    limits = [flow == cp.multiply(100 / rng.uniform(0.05, 0.3, flow.size), A @ angle)]
    limits += [angle[0] == 0, plants @ p + shed - load == A.T @ flow, cp.abs(flow) <= 130]
    limits += [p >= 50, p <= 300, shed <= load]
    loss = 0.008 * cp.sum_squares(p) + rng.uniform(7, 12, p.size) @ p + 5000 * cp.sum(shed)
    loads = day[:, None] * rng.dirichlet(5 * np.ones(m)) * rng.normal(1, 0.03, (T, m))
    return _model(loss, limits, {load: loads}, known=[load])


def predictive_control(rng, n):
    steps = n(10)
    states, inputs, start = cp.Variable((4, steps + 1)), cp.Variable((2, steps)), cp.Parameter(4)
    A, B = np.eye(4) + 0.1 * rng.normal(size=(4, 4)), rng.normal(size=(4, 2))
    motion = [states[:, t + 1] == A @ states[:, t] + B @ inputs[:, t] for t in range(steps)]
    limits = [states[:, 0] == start, cp.abs(inputs) <= 1, *motion]
    loss = cp.sum_squares(states) + cp.sum_squares(inputs)
    return _model(loss, limits, {start: rng.normal(size=(T, 4))}, known=[start])


def least_effort(rng, n):
    steps = n(30)
    place, speed = cp.Variable((2, steps + 1)), cp.Variable((2, steps + 1))
    push, wind = cp.Variable((2, steps)), cp.Parameter((2, steps))
    motion = [place[:, 0] == 0, speed[:, 0] == 0, place[:, steps] == 10, speed[:, steps] == 0]
    for t in range(steps):
        motion += [place[:, t + 1] == place[:, t] + 0.1 * speed[:, t]]
        motion += [speed[:, t + 1] == speed[:, t] + 0.1 * push[:, t]]
    return _model(cp.sum_squares(push - wind), motion, {wind: rng.normal(size=(T, 2, steps))})


def inpainting(rng, n):
    side = round(n(64) ** 0.5)
    picture, seen = cp.Variable((side, side)), cp.Parameter((side, side))
    misfit = cp.multiply(1.0 * (rng.random((side, side)) < 0.7), picture - seen)
    loss = cp.sum_squares(misfit) + 0.2 * cp.tv(picture)
    return _model(loss, [picture >= 0, picture <= 1], {seen: rng.random((T, side, side))})


def channel_capacity(rng, n):
    d, m = n(8), n(12)
    p, channel, noise = cp.Variable(d), cp.Parameter((m, d), nonneg=True), cp.Parameter(d)
    channels = rng.dirichlet(np.ones(m), (T, d)).mT
    data = {channel: channels, noise: -(channels * np.log(channels)).sum(axis=1)}
    return _model(noise @ p - cp.sum(cp.entr(channel @ p)), [p >= 0, cp.sum(p) == 1], data)


def advertising(rng, n):
    ads, slots = 5, n(12)
    shown, clicks = cp.Variable((ads, slots), nonneg=True), cp.Parameter((ads, slots), nonneg=True)
    earned = cp.minimum(cp.sum(cp.multiply(clicks, shown), axis=1), slots * rng.uniform(5, 20, ads))
    limits = [cp.sum(shown, axis=0) <= rng.uniform(500, 2000, slots), cp.sum(shown, axis=1) >= 100]
    return _model(-cp.sum(earned), limits, {clicks: rng.uniform(0, 0.08, (T, ads, slots))})


def deconvolution(rng, n):
    d, kernel = n(40), np.exp(-(np.linspace(-2, 2, 9) ** 2))
    x, heard = cp.Variable(d, nonneg=True), cp.Parameter(d + 8)
    spikes = rng.exponential(size=(T, d)) * (rng.random((T, d)) < 0.1)
    sounds = np.array([np.convolve(kernel, each) for each in spikes])
    data = {heard: sounds + 0.1 * rng.normal(size=sounds.shape)}
    return _model(cp.norm(cp.convolve(kernel, x) - heard), [], data)


def kelly_betting(rng, n):
    d, m = n(15), n(40)
    bets, returns = cp.Variable(d, nonneg=True), cp.Parameter((m, d), nonneg=True)
    data = {returns: np.dstack([rng.uniform(0.6, 1.45, (T, m, d - 1)), np.ones((T, m))])}
    return _model(-cp.sum(cp.log(returns @ bets)) / m, [cp.sum(bets) == 1], data)


def robust_smoothing(rng, n):
    steps = n(20)
    states, force, seen = cp.Variable((2, steps + 1)), cp.Variable(steps), cp.Parameter(steps)
    place, speed = states[0], states[1]
    motion = [place[1:] == place[:-1] + 0.1 * speed[:-1], speed[1:] == 0.95 * speed[:-1] + force]
    loss = cp.sum_squares(force) + 2 * cp.sum(cp.huber(place[:-1] - seen))
    tracks = np.cumsum(0.2 * rng.normal(size=(T, steps)), 1) + rng.standard_t(2, (T, steps))
    return _model(loss, motion, {seen: tracks})


def sparse_precision(rng, n):
    d = n(5)
    K, S = cp.Variable((d, d), symmetric=True), cp.Parameter((d, d))
    Z, loss = rng.normal(size=(T, 3 * d, d)), cp.trace(S @ K) - cp.log_det(K)
    limits = [K >> 0.01 * np.eye(d)]
    return _model(loss + 0.1 * cp.sum(cp.abs(K)), limits, {S: Z.mT @ Z / (3 * d)})


def power_and_bandwidth(rng, n):
    d = n(10)
    power, width, gain = cp.Variable(d), cp.Variable(d), cp.Parameter(d, nonneg=True)
    signal = cp.multiply(gain, power)
    loss = cp.sum(cp.kl_div(width, width + signal) - signal)
    limits = [power >= 0, width >= 1e-3, cp.sum(power) == 0.5, cp.sum(width) == 1]
    return _model(loss, limits, {gain: rng.uniform(1, 20, (T, d))})


def fault_detection(rng, n):
    d, m = n(50), n(20)
    faults, reading, A = cp.Variable(d), cp.Parameter(m), rng.normal(size=(m, d))
    readings = (rng.random((T, d)) < 0.05) @ A.T + 0.3 * rng.normal(size=(T, m))
    loss = cp.sum_squares(A @ faults - reading) + 0.5 * cp.sum(faults)
    return _model(loss, [faults >= 0, faults <= 1], {reading: readings})


def isotonic_fit(rng, n):
    d = n(40)
    curve, seen = cp.Variable(d), cp.Parameter(d)
    data = {seen: 100 * np.linspace(0, 1, d) ** 2 + 10 * rng.normal(size=(T, d))}
    return _model(cp.sum_squares(curve - seen), [cp.diff(curve) >= 0], data)


def logistic_regression(rng, n):
    d, m = n(20), n(60)
    weights, intercept = cp.Variable(d), cp.Variable()
    signed, labels = cp.Parameter((m, d)), cp.Parameter(m)
    X = rng.normal(size=(T, m, d))
    y = np.sign(X @ rng.normal(size=d) + 3 * rng.normal(size=(T, m)))
    loss = cp.sum(cp.logistic(-signed @ weights - labels * intercept)) + cp.sum_squares(weights)
    return _model(loss, [], {signed: X * y[..., None], labels: y})


def queueing(rng, n):
    d = n(15)
    spare, arrivals = cp.Variable(d), cp.Parameter(d, nonneg=True)
    limits = [spare >= 0.1, rng.uniform(1, 3, d) @ spare <= 4 * d]
    return _model(arrivals @ cp.inv_pos(spare), limits, {arrivals: rng.gamma(3, 2, (T, d))})


def trade_execution(rng, n):
    d = n(25)
    trades, thinness = cp.Variable(d, nonneg=True), cp.Parameter(d, nonneg=True)
    loss = thinness @ cp.power(trades, 1.5) + 1e-4 * cp.sum_squares(1e3 - cp.cumsum(trades))
    return _model(loss, [cp.sum(trades) == 1e3], {thinness: 0.05 * rng.lognormal(size=(T, d))})


def sparse_solution(rng, n):
    d, m = n(25), n(50)
    x, limit, A = cp.Variable(d), cp.Parameter(m), rng.normal(size=(m, d))
    limits = A @ rng.normal(size=d) + rng.uniform(0.5, 2, (T, m))
    return _model(cp.norm1(x), [A @ x <= limit], {limit: limits}, known=[limit])


def poisson_regression(rng, n):
    d, m = n(10), n(50)
    weights, counts, X = cp.Variable(d), cp.Parameter(m), 0.3 * rng.normal(size=(m, d))
    rates = np.exp(np.cumsum(0.05 * rng.normal(size=(T, d)), axis=0) @ X.T)
    loss = cp.sum(cp.exp(X @ weights)) - counts @ (X @ weights)
    return _model(loss, [cp.norm_inf(weights) <= 5], {counts: rng.poisson(rates)})


def meshed_grid(rng, n):
    m = n(20)
    lines = [(i, (i + 1) % m) for i in range(m)] + [(i, (i + 5) % m) for i in range(0, m, 3)]
    buses = np.eye(m)
    A, plants = np.array([buses[i] - buses[j] for i, j in lines]).T, buses[:, ::3]
    p, flow, load = cp.Variable(plants.shape[1]), cp.Variable(len(lines)), cp.Parameter(m)
    limits = [plants @ p - load == A @ flow, cp.abs(flow) <= 80, p >= 0, p <= 250]
    loads = (30 + 10 * np.sin(np.arange(T) / 4))[:, None] * rng.uniform(0.8, 1.2, (T, m))
    loss = 0.01 * cp.sum_squares(p) + rng.uniform(10, 30, p.size) @ p
    return _model(loss, limits, {load: loads}, known=[load])


def changing_risk(rng, n):
    d = n(15)
    w, mu, F = cp.Variable(d), cp.Parameter(d), cp.Parameter((3, d))
    factors = 0.01 * rng.normal(size=(3, d)) + 0.001 * rng.normal(size=(T, 3, d))
    data = {mu: 0.002 * rng.normal(size=(T, d)), F: factors}
    return _model(-mu @ w, [cp.sum(w) == 1, w >= 0, cp.norm(F @ w) <= 0.015], data, known=[F])


def vehicle_charging(rng, n):
    cars, hours = n(6), 12
    rates, base = cp.Variable((cars, hours), nonneg=True), cp.Parameter(hours)
    limits = [rates <= 7, cp.sum(rates, axis=1) == rng.uniform(10, 40, cars)]
    loads = cars * (8 + 3 * np.sin(np.arange(hours) / 2) + rng.normal(size=(T, hours)))
    return _model(cp.sum_squares(cp.sum(rates, axis=0) + base), limits, {base: loads})


def nearest_correlation(rng, n):
    d = round(n(36) ** 0.5)
    X, guess = cp.Variable((d, d), PSD=True), cp.Parameter((d, d))
    Z = rng.uniform(-1, 1, (T, d, d))
    return _model(cp.sum_squares(X - guess), [cp.diag(X) == 1], {guess: (Z + Z.mT) / 2})


def chebyshev_centre(rng, n):
    d = n(10)
    centre, radius, walls = cp.Variable(d), cp.Variable(), cp.Parameter(4 * d)
    A = rng.normal(size=(4 * d, d))
    limits = [A @ centre + radius * np.linalg.norm(A, axis=1) <= walls]
    return _model(-radius, limits, {walls: rng.uniform(2, 6, (T, 4 * d))}, known=[walls])


def filter_design(rng, n):
    d = n(12)
    taps, wanted, angles = cp.Variable(d), cp.Parameter(5 * d), np.linspace(0, np.pi, 5 * d)
    responses = 1 / (1 + np.exp(8 * (angles - rng.uniform(0.8, 2, (T, 1)))))
    errors = np.cos(np.outer(angles, np.arange(d))) @ taps - wanted
    return _model(cp.max(cp.abs(errors)), [], {wanted: responses})


def censored_fit(rng, n):
    d, m = n(10), n(30)
    weights, seen = cp.Variable(d), cp.Parameter(m)
    X, censored = rng.normal(size=(m, d)), rng.normal(size=(m // 2, d)) + 0.5
    values = (1 + 0.3 * rng.normal(size=(T, d))) @ X.T + rng.normal(size=(T, m))
    return _model(cp.sum_squares(X @ weights - seen), [censored @ weights >= 2], {seen: values})


def sparse_classifier(rng, n):
    d, m = n(20), n(50)
    weights, offset = cp.Variable(d), cp.Variable()
    signed, labels, X = cp.Parameter((m, d)), cp.Parameter(m), rng.normal(size=(T, m, d))
    y = np.sign(X @ (rng.normal(size=d) * (rng.random(d) < 0.3)) + rng.normal(size=(T, m)))
    loss = cp.sum(cp.pos(1 - signed @ weights + labels * offset)) / m + 0.05 * cp.norm1(weights)
    return _model(loss, [], {signed: X * y[..., None], labels: y})


def hanging_chain(rng, n):
    d = n(15)
    joints, masses = cp.Variable((d + 1, 2)), cp.Parameter(d + 1, nonneg=True)
    limits = [joints[0] == 0, joints[d] == [1, 0], cp.norm(cp.diff(joints), axis=1) <= 1.5 / d]
    return _model(masses @ joints[:, 1], limits, {masses: rng.uniform(0.5, 2, (T, d + 1))})


def guard_placement(rng, n):
    d, m = n(30), n(40)
    guards, sight = cp.Variable(d), cp.Parameter((m, d), nonneg=True)
    views = rng.random((T, m, d)) * (rng.random((m, d)) < 0.3)
    limits = [guards >= 0, guards <= 1, cp.sum(guards) == d / 3]
    return _model(-cp.min(sight @ guards), limits, {sight: views})


def chance_dispatch(rng, n):
    d = n(10)
    power, share = cp.Variable(d), cp.Variable(d, nonneg=True)
    demand, spread, most = cp.Parameter(), cp.Parameter(nonneg=True), rng.uniform(50, 150, d)
    loss = rng.uniform(10, 40, d) @ power + cp.sum_squares(power) / 50 + cp.sum_squares(10 * share)
    limits = [cp.sum(power) == demand, cp.sum(share) == 1]
    limits += [power + 2 * spread * share <= most, power - 2 * spread * share >= 0]
    data = {demand: most.sum() * rng.uniform(0.4, 0.7, T), spread: rng.uniform(5, 15, T)}
    return _model(loss, limits, data, known=list(data))


def changing_dynamics(rng, n):
    states, pushes = cp.Variable((4, n(10) + 1)), cp.Variable((2, n(10)))
    start, A, B = cp.Parameter(4), cp.Parameter((4, 4)), rng.normal(size=(4, 2))
    motion = [states[:, 0] == start, states[:, 1:] == A @ states[:, :-1] + B @ pushes]
    usual = np.eye(4) + 0.1 * rng.normal(size=(4, 4))
    data = {start: rng.normal(size=(T, 4)), A: usual + 0.02 * rng.normal(size=(T, 4, 4))}
    loss = cp.sum_squares(states) + 0.1 * cp.sum_squares(pushes)
    return _model(loss, [*motion, cp.abs(pushes) <= 1], data, known=list(data))


def market_neutral(rng, n):
    d = n(40)
    w, mu, beta = cp.Variable(d), cp.Parameter(d), cp.Parameter(d)
    sectors = 1.0 * (np.arange(d) % 4 == np.arange(4)[:, None])
    limits = [sectors @ w == 0, beta @ w == 0, cp.norm1(w) <= 2, cp.abs(w) <= 0.1]
    data = {beta: 1 + 0.3 * rng.normal(size=(T, d)), mu: 0.01 * rng.normal(size=(T, d))}
    return _model(0.05 * cp.sum_squares(w) - mu @ w, limits, data)


def sampled_newsvendor(rng, n):
    order, demands = cp.Variable(nonneg=True), cp.Parameter(m := n(20))
    loss = cp.sum(3 * cp.pos(demands - order) + cp.pos(order - demands)) / m
    return _model(loss, [], {demands: rng.gamma(9, 10, (T, m))})


def entropy_floor(rng, n):
    w, mu = cp.Variable(d := n(20)), cp.Parameter(d)
    limits = [cp.sum(w) == 1, cp.sum(cp.entr(w)) >= 0.8 * np.log(d)]
    return _model(-mu @ w, limits, {mu: 0.01 * rng.normal(size=(T, d))})


def trend_filter(rng, n):
    trend, prices = cp.Variable(d := n(60)), cp.Parameter(d)
    loss = cp.sum_squares(prices - trend) / 2 + 0.5 * cp.norm1(cp.diff(trend, 2))
    walks = 7 + np.cumsum(0.05 * rng.normal(size=T + d))
    return _model(loss, [], {prices: np.lib.stride_tricks.sliding_window_view(walks, d)[:T]})


def network_utility(rng, n):
    flows, links = n(20), n(12)
    rates, capacity = cp.Variable(flows), cp.Parameter(links)
    routes = 1.0 * (rng.random((links, flows)) < 0.25)
    routes[rng.integers(links, size=flows), np.arange(flows)] = 1.0
    loss = -rng.uniform(0.5, 2, flows) @ cp.log(rates)
    return _model(loss, [routes @ rates <= capacity], {capacity: rng.uniform(5, 15, (T, links))})


def largest_entropy(rng, n):
    d, m = n(30), n(5)
    chances, moments, features = cp.Variable(d), cp.Parameter(m), rng.normal(size=(m, d))
    limits = [cp.sum(chances) == 1, features @ chances == moments]
    seen = rng.dirichlet(np.ones(d), T) @ features.T
    return _model(-cp.sum(cp.entr(chances)), limits, {moments: seen})


def quantile_curve(rng, n):
    d, m = n(8), n(60)
    weights, demand, hours = cp.Variable(d), cp.Parameter(m), np.linspace(0, np.pi, m)
    errors = demand - np.cos(np.outer(hours, np.arange(d))) @ weights
    loads = 500 + 200 * np.sin(hours) + 40 * rng.normal(size=(T, m))
    return _model(cp.sum(cp.abs(errors) / 2 + 0.4 * errors), [], {demand: loads})


def interdiction(rng, n):
    width, depth = n(4), 4
    effort, odds = (kind((depth, width)) for kind in (cp.Variable, cp.Parameter))
    # The log of the best chance of reaching each place unseen; a step may shift by one lane.
    chances, lanes = odds - effort, np.arange(width)
    best = chances[0]
    for layer in range(1, depth):
        beside = (best[np.clip(lanes + shift, 0, width - 1)] for shift in (-1, 0, 1))
        best = cp.maximum(*beside) + chances[layer]
    limits = [effort >= 0, effort <= 1, cp.sum(effort) <= width]
    return _model(cp.max(best), limits, {odds: np.log(rng.uniform(0.3, 1, (T, depth, width)))})


def _model(loss, constraints, data, **timing):
    return {"loss": loss, "constraints": constraints, "data": data, **timing}


GALLERY = [
    long_short, risk_cap, cvar_with_slacks, softmax, precision, denoising, lasso, newsvendor,
    cheapest_flow, dispatch, power_flow, predictive_control, least_effort,
]  # fmt: skip
FURTHER = [
    inpainting, channel_capacity, advertising, deconvolution, kelly_betting,
    robust_smoothing, sparse_precision, power_and_bandwidth, fault_detection, isotonic_fit,
    logistic_regression, queueing, trade_execution, sparse_solution, poisson_regression,
    meshed_grid, changing_risk, vehicle_charging, nearest_correlation, chebyshev_centre,
    filter_design, censored_fit, sparse_classifier, hanging_chain, guard_placement,
    chance_dispatch, changing_dynamics, market_neutral, sampled_newsvendor, entropy_floor,
]  # fmt: skip
# No solver was changed after a look at these. The topics are from CVXPY's examples.
UNTUNED = [trend_filter, network_utility, largest_entropy, quantile_curve, interdiction]
