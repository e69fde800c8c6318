"""AutoTuned's dynamic regret over that of the best constant-step OGD, chosen in hindsight.

    python benchmarks/autotuned.py [--streams 12] [--seed 5000] [--data FOLDER] [--cost]

The baseline is written here in plain NumPy, and tries eight steps an octave around the best of a
scan over 50 octaves. FOLDER holds bike_day.csv, bike_hour.csv and trump_approval.csv.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd

import cvxonline as co

# How far the truth moves in a round, relative to its length.
DRIFTS = {"still": 0.0, "slow": 0.003, "fast": 0.1, "alternating": 0.1}
SCALES = (0.01, 1.0, 100.0)
# For a residual or a margin u: the loss in CVXPY, its value, and its slope.
LOSSES = {
    "squares": (cp.square, np.square, lambda u: 2 * u),
    "absolute": (cp.abs, np.abs, np.sign),
    "logistic": (cp.logistic, lambda u: np.logaddexp(0, u), lambda u: (1 + np.tanh(u / 2)) / 2),
}


@dataclass
class Stream:
    """The losses sum(loss(features[t] @ x - targets[t])) + ridge |x|^2, on a set about 0."""

    features: np.ndarray
    targets: np.ndarray
    loss: str = "squares"
    ridge: float = 0.0
    shape: str = "space"
    radius: float = 1.0
    noise: float = 0.0  # in the targets, before scaling

    def problem(self):
        _, rows, dimension = self.features.shape
        x, a, b = cp.Variable(dimension), cp.Parameter((rows, dimension)), cp.Parameter(rows)
        loss = cp.sum(LOSSES[self.loss][0](a @ x - b))
        sets = {"space": [], "ball": [cp.norm(x) <= self.radius], "box": [cp.abs(x) <= self.radius]}
        return co.Problem(
            loss + self.ridge * cp.sum_squares(x) if self.ridge else loss,
            sets[self.shape],
            data={a: self.features, b: self.targets},
        )

    def ogd_totals(self, steps):
        """The total loss of OGD from 0 at each constant step."""
        _, value, slope = LOSSES[self.loss]
        points, totals = np.zeros((len(steps), self.features.shape[2])), np.zeros(len(steps))
        with np.errstate(all="ignore"):
            for a, b in zip(self.features, self.targets, strict=True):
                u = points @ a.T - b
                totals += value(u).sum(axis=1) + self.ridge * (points**2).sum(axis=1)
                points = points - steps[:, None] * (slope(u) @ a + 2 * self.ridge * points)
                if self.shape == "ball":
                    points /= np.maximum(np.linalg.norm(points, axis=1) / self.radius, 1)[:, None]
                elif self.shape == "box":
                    points = np.clip(points, -self.radius, self.radius)
        return np.where(np.isfinite(totals), totals, np.inf)

    def best_ogd(self):
        """The best constant step, and its total loss."""
        steps = 2.0 ** np.arange(-28, 22, 0.5) / np.mean(self.features**2)
        steps = steps[self.ogd_totals(steps).argmin()] * 2.0 ** np.linspace(-1, 1, 17)
        totals = self.ogd_totals(steps)
        return steps[totals.argmin()], totals.min()

    def ratio(self, learner):
        """The learner's dynamic regret over that of the best constant step."""
        result = self.problem().run(learner)
        least = result.loss_values.sum() - result.dynamic_regret
        return result.dynamic_regret / (self.best_ogd()[1] - least)


def drifting(seed, drift, scale, rounds=2000, loss="squares"):
    """A regression whose size, conditioning, noise, ridge term and set are drawn from the seed.

    `scale` multiplies the features, the true coefficients or both, again by the seed.
    """
    rng = np.random.default_rng(seed)
    dimension = int(rng.integers(2, 21))
    rows = int(rng.choice([1, dimension // 2 + 1, 2 * dimension]))
    noise, ridge = rng.choice([0.0, 0.03, 0.3, 1.0]), rng.choice([0.0, 0.1])
    shape, radius = rng.choice(["space", "ball", "box"]), rng.choice([0.8, 2.0, 30.0])
    widths = rng.choice([1.0, 3.0, 10.0]) ** -rng.random(dimension)
    wide, long = [(scale, 1.0), (1.0, scale), (scale, scale)][rng.integers(3)]

    speeds = np.full(rounds, DRIFTS[drift])
    if drift == "alternating":
        speeds *= np.arange(rounds) // (rounds // rng.choice([4, 6, 8])) % 2
    truth, here = np.empty((rounds, dimension)), rng.standard_normal(dimension)
    for t, kick in enumerate(rng.standard_normal((rounds, dimension))):
        truth[t] = here = here / np.linalg.norm(here)
        here = here + speeds[t] * kick / np.sqrt(dimension)
    features = rng.standard_normal((rounds, rows, dimension)) * widths
    targets = np.matvec(features, truth) + noise * rng.standard_normal((rounds, rows))
    if loss == "logistic":
        # Margins have no unit, and without a ridge term a round may have no minimiser.
        features, targets = -np.sign(targets)[..., None] * features, 0 * targets
        long, ridge = 1 / wide, ridge or 0.01
    unit = {"squares": wide**2, "absolute": wide / long, "logistic": wide**2}[loss]
    features, targets = wide * features, wide * long * targets
    return Stream(features, targets, loss, ridge * unit, shape, radius * long, noise)


def real_streams(folder):
    """One row a round, with squared error and no constraint."""

    def stream(features, targets):
        return Stream(features.to_numpy(float)[:, None], targets.to_numpy(float)[:, None])

    weather = ["workingday", "temp", "hum", "windspeed"]
    for name, categories in (("day", ["weathersit"]), ("hour", ["weathersit", "hr"])):
        table = pd.read_csv(folder / f"bike_{name}.csv")
        features = pd.get_dummies(table[weather + categories], columns=categories)
        yield f"bike, by the {name}", stream(features.assign(intercept=1), table["cnt"])
    table = pd.read_csv(folder / "trump_approval.csv")
    yield "approval", stream(table.iloc[:, 2:], table["five_thirty_eight"])


def costs():
    """The least CPU time of a round in 10 dimensions, over five runs of 1,000."""
    print("| loss | rows | microseconds |")
    for loss in LOSSES:
        for rows in (1, 20):
            rng = np.random.default_rng(0)
            features = rng.normal(size=(1000, rows, 10))
            truth = rng.normal(size=10) / 3 + np.cumsum(rng.normal(0, 0.003, (1000, 10)), axis=0)
            targets = np.matvec(features, truth) + rng.normal(0, 0.3, (1000, rows))
            if loss == "logistic":
                features, targets = -np.sign(targets)[..., None] * features, 0 * targets
            problem, clock = Stream(features, targets, loss).problem(), [time.process_time()]
            for _ in range(5):
                problem.run(co.AutoTuned())
                clock.append(time.process_time())
            print(f"| {loss} | {rows} | {1e3 * np.diff(clock).min():.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--streams", type=int, default=12, help="for each drift and scale")
    parser.add_argument("--seed", type=int, default=5000, help="of the first stream")
    parser.add_argument("--data", type=Path, help="the folder of the real streams")
    parser.add_argument("--cost", action="store_true", help="time a round instead")
    options = parser.parse_args()
    if options.cost:
        return costs()
    seeds = iter(range(options.seed, 10**9))
    print("| loss | drift | streams | median | worst |")
    print("| --- " * 5 + "|")
    for loss in LOSSES:
        count = options.streams if loss == "squares" else max(options.streams // 3, 1)
        for drift in DRIFTS:
            groups = defaultdict(list)
            for scale in np.repeat(SCALES, count):
                stream, name = drifting(next(seeds), drift, scale, loss=loss), drift
                if drift == "alternating":
                    # Where noise hides the drift, no step does much better in calm than another.
                    name += ", noisy" if stream.noise > DRIFTS[drift] else ", quiet"
                groups[name].append(stream.ratio(co.AutoTuned()))
            for name, ratios in sorted(groups.items()):
                print(
                    f"| {loss} | {name} | {len(ratios)} | {np.median(ratios):.3f} "
                    f"| {max(ratios):.3f} |",
                    flush=True,
                )
    for name, stream in real_streams(options.data) if options.data else ():
        print(f"{name}: {len(stream.targets):,} rounds, {stream.ratio(co.AutoTuned()):.3f}")


if __name__ == "__main__":
    main()
