"""A whole certified run beside merely re-solving each round with CVXPY, on ordinary models.

python -m benchmarks.gallery [model ...] [--seed S] [--sizes 1 0.33 3] [--learner AutoTuned]
"""

import argparse
import os

# CPU time is comparable only on one thread.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import cvxpy as cp
import numpy as np

import cvxonline as co
from benchmarks.harness import duration, timed
from benchmarks.models import FURTHER, GALLERY, UNTUNED

# CVXPY solves so many rounds, and is not charged for canonicalising.
_ROUNDS = 30


def race(model, learner, repeats):
    """Seconds a round for CVXPY and for a certified run, and the declaration in first solves."""
    plain = cp.Problem(cp.Minimize(model["loss"]), model["constraints"])

    def solve(t):
        for parameter, values in model["data"].items():
            parameter.value = values[t]
        return plain.solve(solver="CLARABEL")

    def certified():
        str((problem := co.Problem(**model)).run(learner))
        return problem

    first, _ = timed(lambda: solve(0))
    pairs = []
    # In turn, so that a machine whose speed drifts slows both sides alike.
    for _ in range(repeats):
        theirs, minima = timed(lambda: [solve(t) for t in range(_ROUNDS)])
        ours, problem = timed(certified)
        pairs.append((theirs / ours, theirs, ours))
    _, theirs, ours = sorted(pairs)[(repeats - 1) // 2]
    declaring, _ = timed(lambda: co.Problem(**model), repeats)
    for end in (problem.dynamic_comparator.lower, problem.dynamic_comparator.upper):
        np.testing.assert_allclose(end[:_ROUNDS], minima, rtol=1e-5, atol=1e-6)
    return theirs / _ROUNDS, ours / problem.rounds, declaring / first


def table(models, options):
    """Print the times at the first size, and the ratios at each."""
    sizes, ratios = " | ".join(f"size x{size:g}" for size in options.sizes), []
    print(f"\n| model | CVXPY | cvxonline | declaring | {sizes} |")
    print("|---" + "|--:" * (3 + len(options.sizes)) + "|")
    for make in models:
        found = [
            race(
                make(np.random.default_rng(options.seed), lambda n, k=k: max(round(n * k), 2)),
                getattr(co, options.learner)(),
                options.repeats if k <= 1 else 1,
            )
            for k in options.sizes
        ]
        ratios.append([theirs / ours for theirs, ours, _ in found])
        times = *map(duration, found[0][:2]), f"{found[0][2]:.1f}"
        _row(make.__name__.replace("_", " "), times, ratios[-1])
    _row("geometric mean", ("",) * 3, np.exp(np.log(ratios).mean(axis=0)))


def _row(name, times, ratios):
    print("|", " | ".join([name, *times, *(f"{ratio:.1f}x" for ratio in ratios)]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="names in benchmarks/models.py; all by default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sizes", type=float, nargs="+", default=[1.0])
    parser.add_argument("--learner", default="OGD")
    parser.add_argument(
        "--repeats", type=int, default=5, help="at sizes up to 1; the median counts"
    )
    options = parser.parse_args()
    for group in (GALLERY, FURTHER, UNTUNED):
        if models := [m for m in group if m.__name__ in options.models or not options.models]:
            table(models, options)


if __name__ == "__main__":
    main()
