"""The main rates of online convex optimisation, measured, in one figure.

Run it as `python examples/regret_rates.py [figure.png]`.
"""

import sys

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import cvxonline as co

HORIZONS = np.array([16, 64, 256, 1024, 4096])
SEEDS = range(16)


def coin_tosses(rounds, seed):
    """The linear loss x or -x on [-1, 1]: every learner's expected regret is of order sqrt(T)."""
    x, sign = cp.Variable(), cp.Parameter()
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], rounds)
    return co.Problem(sign * x, [cp.abs(x) <= 1], data={sign: signs})


def over_seeds(scenario, learner):
    """A list of runs for each horizon."""
    return [[scenario(T, seed=seed).run(learner) for seed in SEEDS] for T in HORIZONS]


def mean(runs, measure):
    return np.array([np.mean([getattr(run, measure) for run in row]) for row in runs])


def bound(result, theorem):
    """A theorem's bound, which the certificate must have confirmed."""
    (check,) = (check for check in result.certificate.checks if check.theorem == theorem)
    assert check.verdict == "holds", check
    return check.bound


def convex_losses(ax):
    runs = over_seeds(coin_tosses, co.OGD())
    ax.loglog(HORIZONS, mean(runs, "static_regret"), "o-", label="OGD")
    bounds = [bound(row[0], "Zinkevich, any steps") for row in runs]
    ax.loglog(HORIZONS, bounds, "C0--", label="its bound")
    ax.loglog(HORIZONS, np.sqrt(HORIZONS), "k:", label=r"$\sqrt{T}$")
    ax.set(title=r"Convex losses: $\sqrt{T}$", xlabel="rounds T", ylabel="mean static regret")


def strongly_convex_losses(ax, runs):
    ax.semilogx(HORIZONS, mean(runs, "static_regret"), "o-", label=r"OGD, step $1/(\lambda t)$")
    bounds = [np.mean([bound(run, "Strongly convex losses") for run in row]) for row in runs]
    ax.semilogx(HORIZONS, bounds, "C0--", label="its bound")
    ax.semilogx(HORIZONS, np.log(HORIZONS), "k:", label=r"$\ln T$")
    title = r"Strongly convex losses: $\log T$"
    ax.set(title=title, xlabel="rounds T", ylabel="mean static regret", ylim=0)


def random_adversary(ax, runs):
    ax.loglog(HORIZONS, mean(runs, "dynamic_regret"), "s-C1", label="dynamic")
    ax.loglog(HORIZONS, mean(runs, "static_regret"), "o-C0", label="static")
    ax.loglog(HORIZONS, HORIZONS, "k:", label="T")
    title = "Random adversary: dynamic regret is linear"
    ax.set(title=title, xlabel="rounds T", ylabel="mean regret of OGD")


def slow_drift(ax):
    runs = [
        tracked(co.scenarios.drifting_minimisers(T, conditioning=4), co.OMGD()) for T in HORIZONS
    ]
    ax.loglog(HORIZONS, [run.path_length for run in runs], "s-C1", label="path length P")
    ax.loglog(HORIZONS, [run.squared_path_length for run in runs], "^-C2", label="squared path S")
    ax.loglog(HORIZONS, [run.dynamic_regret for run in runs], "o-C0", label="OMGD's dynamic regret")
    bounds = [bound(run, "Theorem 1, squared path length") for run in runs]
    ax.loglog(HORIZONS, bounds, "C0--", label="its bound, 2 L S")
    title = r"Drift of $T^{-1/2}$ a round: $P = \sqrt{T}$, $S = 1$"
    ax.set(title=title, xlabel="rounds T", ylim=(0.2, 400))


def tracked(problem, learner):
    """A run from the first minimiser, which leaves only the regret that the drift causes."""
    return problem.run(learner, x0=problem.dynamic_comparator.points[0])


def conditioning(regret_ax, work_ax):
    ratios = np.array([1, 3, 10, 30, 100])
    problems = [
        co.scenarios.drifting_minimisers(2000, alpha=0.75, conditioning=ratio, radius=None)
        for ratio in ratios
    ]
    for name, learner, style in (
        ("OGD, step 1/L", co.OGD(smoothness=1), "s-C1"),
        ("OMGD", co.OMGD(), "o-C0"),
        ("OMNU", co.OMNU(), "^-C2"),
    ):
        runs = [tracked(problem, learner) for problem in problems]
        regret_ax.loglog(ratios, [run.dynamic_regret for run in runs], style, label=name)
        calls = [run.oracle_calls["gradient"] / run.rounds for run in runs]
        work_ax.loglog(ratios, calls, style, label=name)
    xlabel = r"condition number $L / \lambda$"
    regret_ax.set(title="Conditioning costs OGD regret", xlabel=xlabel, ylabel="dynamic regret")
    title = "It costs OMGD work, and OMNU neither"
    work_ax.set(title=title, xlabel=xlabel, ylabel="gradients a round")


def main(path="regret_rates.png"):
    figure, (top, bottom) = plt.subplots(2, 3, figsize=(13, 7.5), layout="constrained")
    against_coin = over_seeds(co.scenarios.random_adversary, co.OGD(strong_convexity=2))
    convex_losses(top[0])
    strongly_convex_losses(top[1], against_coin)
    random_adversary(top[2], against_coin)
    slow_drift(bottom[0])
    conditioning(bottom[1], bottom[2])
    for ax in figure.axes:
        ax.grid(alpha=0.3)
        ax.legend(frameon=False)
    figure.savefig(path, dpi=120)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
