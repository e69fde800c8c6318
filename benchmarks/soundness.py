"""Random problems against plain CVXPY: is any bracket wrong, or any correct learner violated?

    python benchmarks/soundness.py [COUNT [FIRST_SEED]]

A problem is drawn at unit scale, where ECOS and SCS are accurate. The library gets it with the
loss multiplied, and the decision stretched and shifted.
"""

from __future__ import annotations

import argparse
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

import cvxonline as co

TIGHT = 1e-7
RESCALED_EVERY = 7
DEFAULTS = co.OGD(), co.OMGD(), co.OMNU()
# What evaluating a loss in other units can change it by, at unit scale.
ROUNDING = 1e-11

# Each takes the decision z, a matrix A with more rows than z has entries, b to match, and c like z.
LOSSES: dict[str, Callable[..., Any]] = {
    "linear": lambda z, A, b, c: c @ z,
    "distance": lambda z, A, b, c: cp.sum_squares(z - c / 2),
    "least squares": lambda z, A, b, c: cp.sum_squares(A @ z - b),
    "rank-deficient least squares": lambda z, A, b, c: cp.square(c @ z - b[0]),
    "ridge": lambda z, A, b, c: cp.sum_squares(A[:2] @ z - b[:2]) + 0.3 * cp.sum_squares(z),
    "logistic": lambda z, A, b, c: cp.sum(cp.logistic(A @ z - b)),
    "logistic, ridge": lambda z, A, b, c: cp.logistic(c @ z) + 0.2 * cp.sum_squares(z),
    "huber": lambda z, A, b, c: cp.sum(cp.huber(A @ z - b, 0.5)),
    "squared hinge": lambda z, A, b, c: cp.sum_squares(cp.pos(A @ z - b)),
    "log-sum-exp": lambda z, A, b, c: cp.log_sum_exp(A @ z - b),
    "exponential": lambda z, A, b, c: cp.sum(cp.exp(A @ z / 3)) - c @ z,
    "quartic": lambda z, A, b, c: cp.sum(cp.power(A @ z - b, 4)) / 10,
    "logarithm": lambda z, A, b, c: cp.exp(c / 3) @ z - 2 * cp.sum(cp.log(z + 2)),
    "log wealth": lambda z, A, b, c: -cp.log(cp.exp(c / 3) @ (z + 2)),
    "entropy": lambda z, A, b, c: c @ z - cp.sum(cp.entr(z + 2)),
    "root": lambda z, A, b, c: cp.exp(c / 3) @ z - 3 * cp.sum(cp.sqrt(z + 2)),
    "inverse": lambda z, A, b, c: cp.exp(c / 3) @ z + 4 * cp.sum(cp.inv_pos(z + 2)),
    "hinge": lambda z, A, b, c: cp.sum(cp.pos(1 - A @ z)),
    "hinge, ridge": lambda z, A, b, c: cp.pos(1 - c @ z) + 0.3 * cp.sum_squares(z),
    "absolute": lambda z, A, b, c: cp.norm1(A @ z - b),
    "lasso": lambda z, A, b, c: cp.sum_squares(A @ z - b) + 0.5 * cp.norm1(z),
    "norm": lambda z, A, b, c: cp.norm(A @ z - b),
    "largest residual": lambda z, A, b, c: cp.norm_inf(A @ z - b),
    "sum of largest": lambda z, A, b, c: cp.sum_largest(A @ z - b, 2),
}
# On an unbounded set these may have no minimiser, so there they get a ridge term.
MAY_ESCAPE = {"linear", "logistic", "log-sum-exp", "exponential", "log wealth", "sum of largest"}


class Shape(NamedTuple):
    """A set: its constraints on z (given a matrix M), and every entry of a point inside it.

    With `has_sum`, the entries of z also add up to 1, and the point inside is the uniform one.
    """

    constraints: Callable[..., list[Any]]
    inside: float = 0.0
    has_sum: bool = False
    is_bounded: bool = True


SETS = {
    "ball": Shape(lambda z, M: [cp.norm(z) <= 1]),
    "box": Shape(lambda z, M: [z >= -1, z <= np.linspace(0.5, 1.5, z.size)]),
    "simplex": Shape(lambda z, M: [z >= 0], has_sum=True),
    "capped simplex": Shape(lambda z, M: [z >= 0, z <= 0.7], has_sum=True),
    "l1 ball": Shape(lambda z, M: [cp.norm1(z) <= 1]),
    "ellipsoid": Shape(lambda z, M: [cp.quad_form(z, M.T @ M + np.eye(z.size)) <= 1]),
    "polytope": Shape(lambda z, M: [M @ z <= 0.5, cp.abs(z) <= 1]),
    "ball and box": Shape(lambda z, M: [cp.norm(z) <= 1, z <= 0.5]),
    "ball and plane": Shape(lambda z, M: [cp.norm(z) <= 1], has_sum=True),
    "spectral ball": Shape(lambda z, M: [cp.sigma_max(z.reshape((2, 2), order="C")) <= 1]),
    "whole space": Shape(lambda z, M: [], is_bounded=False),
    "plane": Shape(lambda z, M: [], has_sum=True, is_bounded=False),
    "orthant": Shape(lambda z, M: [z >= 0], inside=1.0, is_bounded=False),
    "half-spaces": Shape(lambda z, M: [M[:2] @ z <= 0.5], is_bounded=False),
}


class Draw:
    """The random problem of one seed. The seed runs through the losses; the rest is drawn."""

    def __init__(self, seed: int, factor: float | None = None) -> None:
        self.seed, self.rng = seed, (rng := np.random.default_rng(seed))
        self.family, self.set = list(LOSSES)[seed % len(LOSSES)], str(rng.choice(list(SETS)))
        self.shape = SETS[self.set]
        self.size = size = 4 if self.set == "spectral ball" else int(rng.integers(2, 6))
        self.rounds, drift = int(rng.choice([1, 2, 4, 6, 10])), rng.choice([0, 0.01, 0.3, 1])
        self.data = [
            rng.normal(size=shape) + drift * rng.normal(size=(self.rounds, *shape))
            for shape in ((size + 2, size), (size + 2,), (size,))
        ]
        self.matrix = rng.normal(size=(size + 2, size))
        drawn, self.length = 10.0 ** rng.choice([-8, -3, 0, 3, 8]), 10.0 ** rng.choice([-4, 0, 4])
        self.factor = factor or drawn
        self.shift = self.length * rng.choice([0, 3]) * rng.normal(size=size)
        self.is_sequence = rng.random() < 0.2

    def __str__(self) -> str:
        scales = f"loss x {self.factor:g}, decision x {self.length:g}"
        return f"seed {self.seed} ({self.family} on {self.set}, {scales})"

    def loss(self, z: Any, *data: Any) -> Any:
        """One round's loss at unit scale."""
        has_ridge = self.family in MAY_ESCAPE and not self.shape.is_bounded
        loss = LOSSES[self.family](z, *data)
        return loss + 0.1 * cp.sum_squares(z) if has_ridge else loss

    def losses(self, z: Any) -> list[Any]:
        """Every round's."""
        return [self.loss(z, *row) for row in zip(*self.data, strict=True)]

    def constraints(self, z: Any) -> list[Any]:
        """The set at unit scale."""
        return self.shape.constraints(z, self.matrix) + [cp.sum(z) == 1] * self.shape.has_sum

    @cached_property
    def problem(self) -> co.Problem:
        """The problem as the library gets it."""
        z = (cp.Variable(self.size) - self.shift) / self.length
        if self.is_sequence:
            return co.Problem([self.factor * f for f in self.losses(z)], self.constraints(z))
        data = {cp.Parameter(values.shape[1:]): values for values in self.data}
        loss = self.factor * self.loss(z, *data)
        return co.Problem(loss, self.constraints(z), data={p: data[p] for p in loss.parameters()})

    def learners(self) -> Iterator[co.Learner]:
        """The three defaults, and two of the tuned forms that suit the problem's constants."""
        yield from DEFAULTS
        losses, unit = self.problem.losses, self.length**2 / self.factor
        most, least = max(f.smoothness for f in losses), min(f.strong_convexity for f in losses)
        tuned = [co.OMNU(mu=2), co.OMNU(inner_steps=2), co.OMGD(inner_steps=2)]
        if self.shape.is_bounded:
            known = self.problem.losses[0].lipschitz
            tuned += [co.OGD(lambda t: 0.3 * unit / np.sqrt(t)), co.OGD(path_budget=self.length)]
            tuned += [co.OGD(lipschitz=known, horizon=self.rounds)] if 0 < known < np.inf else []
        tuned += [co.OGD(smoothness=most), co.OGD(0.5 / most)] if 0 < most < np.inf else []
        tuned += [co.OGD(strong_convexity=least)] * 2 if least > 0 and self.shape.is_bounded else []
        yield from (tuned[k] for k in self.rng.choice(len(tuned), 2, replace=False))


class Oracle:
    """Plain CVXPY on the problem at unit scale."""

    def __init__(self, draw: Draw) -> None:
        self.draw, self.z = draw, cp.Variable(draw.size)
        self.losses, self.constraints = draw.losses(self.z), draw.constraints(self.z)

    def value(self, loss: Any, z: Any, slack: float) -> float:
        """The loss at a point, or infinity if that breaks a constraint by more than `slack`."""
        self.z.value = z
        if any(np.max(each.violation()) > slack for each in self.constraints):
            return np.inf
        is_defined = self.draw.family != "inverse" or z.min() > -2
        return float(np.nan_to_num(loss.value, nan=np.inf)) if is_defined else np.inf

    def least(self, loss: Any) -> float:
        """The loss at a solver's minimiser, once that is moved into the set."""
        shape, size = self.draw.shape, self.draw.size
        inside = np.full(size, 1 / size if shape.has_sum else shape.inside)
        problem = cp.Problem(cp.Minimize(loss), self.constraints)
        solvers = {"ECOS": {"abstol": 1e-10, "reltol": 1e-10}, "SCS": {"eps": 1e-10}}
        for solver, options in solvers.items():
            try:
                problem.solve(solver=solver, **options)
            except cp.SolverError:
                continue
            if (z := self.z.value) is not None and problem.status in cp.settings.SOLUTION_PRESENT:
                z = z + shape.has_sum * (1 - z.sum()) / size
                for share in 10.0 ** np.arange(-14, -3):
                    if (value := self.value(loss, z + share * (inside - z), 1e-15)) < np.inf:
                        return value
        return np.inf


@dataclass
class Study:
    """What was counted, and a line for each thing that went wrong or is worth a look."""

    counts: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, draw: Draw) -> None:
        """Check one problem's brackets, then each learner on it."""
        self.counts["problems"] += 1
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                self._brackets(draw)
                for learner in draw.learners():
                    self._run(draw, learner)
                if draw.seed % RESCALED_EVERY == 0:
                    self._rescaled(draw.seed)
            except Exception as error:
                self._fault("problems that failed", f"{draw}: {error!r}")

    def _fault(self, kind: str, line: str) -> None:
        self.counts[kind] += 1
        self.faults.append(f"{kind}: {line}")

    def _brackets(self, draw: Draw) -> None:
        oracle, each, fixed = (
            Oracle(draw),
            draw.problem.dynamic_comparator,
            draw.problem.static_comparator,
        )
        rows = [*zip(oracle.losses, each.points, each.lower, each.upper, strict=True)]
        rows.append((cp.sum(oracle.losses), fixed.point, fixed.lower, fixed.upper))
        for t, (loss, point, *ends) in enumerate(rows):
            lower, upper = np.divide(ends, draw.factor)
            where = f"{draw}, {f'round {t + 1}' if t < draw.rounds else 'the sum'}"
            where += f": [{lower:.15g}, {upper:.15g}]"
            z = (point - draw.shift) / draw.length
            ours, theirs, unit = oracle.value(loss, z, 1e-9), oracle.least(loss), 1 + abs(upper)
            self.counts["brackets"] += 1
            self.counts["brackets that the solver came within 1e-6 of"] += (
                theirs <= upper + 1e-6 * unit
            )
            if lower > theirs + ROUNDING * unit or min(ours, theirs) > upper + ROUNDING * unit:
                self._fault("wrong brackets", f"{where}, solver {theirs:.15g}, point {ours:.15g}")
            if ours > upper + ROUNDING * (unit + np.abs(z).max()):
                self._fault("points that are no minimisers", f"{where}, point {ours:.15g}")
            if t < draw.rounds:
                self._width(draw, lower, upper, where)

    def _width(self, draw: Draw, lower: float, upper: float, where: str) -> None:
        # No width is small beside a minimum of 0, so those rounds are counted on their own.
        is_zero = max(abs(lower), abs(upper)) <= ROUNDING
        kind = f"rounds on {'bounded' if draw.shape.is_bounded else 'unbounded'} sets"
        is_tight = upper - lower <= TIGHT * min(abs(lower), abs(upper))
        self.counts[kind] += 1
        outcome = "within 1e-7 relative" if is_tight else "0 to 1e-11" if is_zero else "wider"
        self.counts[f"{kind}: {outcome}"] += 1
        if outcome == "wider":
            self.notes.append(f"wide bracket: {where}")

    def _run(self, draw: Draw, learner: co.Learner) -> None:
        try:
            result = draw.problem.run(learner)
        except co.Error as error:
            name, cause = type(learner).__name__, _cause(error)
            self.counts[f"runs refused: {name}, {cause}"] += 1
            # Only inequalities give the barrier whose Hessian is sure to be definite.
            has_barrier = draw.shape.is_bounded or draw.set == "orthant"
            if cause in ("diverge", "other") or (cause == "singular" and has_barrier):
                self.notes.append(f"refused: {draw}, {name}: {str(error)[:90]}")
            return
        self.counts["runs"] += 1
        self.counts[f"runs: {result.certificate.verdict}"] += 1
        for check in result.certificate.checks:
            where = f"{draw}, {result.name}, {check.theorem}: {check.reason}"
            self.counts[f"checks: {check.verdict}"] += 1
            self.counts[f"holds: {check.theorem}"] += check.verdict == "holds"
            if check.verdict == "violated":
                self._fault("violations", where)
            elif check.verdict == "inconclusive":
                self.notes.append(f"inconclusive: {where}")
            elif check.verdict == "holds" and check.curve is not None:
                excess = result.regret_curve(check.measure) - check.curve
                if (excess > check.allowance + 1e-9 * np.abs(check.curve)).any():
                    self._fault("curves that regret crosses", where)

    def _rescaled(self, seed: int) -> None:
        """The default learners on the same problem, with the loss times 1, 1e-8 and 1e8."""
        draws = [Draw(seed, factor) for factor in (1.0, 1e-8, 1e8)]
        for learner in DEFAULTS:
            (verdicts, ends), *others = (_outcome(draw, learner) for draw in draws)
            for draw, (own, scaled) in zip(draws[1:], others, strict=True):
                where = f"{draw}, {type(learner).__name__}"
                self.counts["rescaled runs"] += 1
                if own != verdicts:
                    self.counts["rescaled runs: a verdict changed"] += 1
                    self.notes.append(f"rescaled: {where}: {set(own) ^ set(verdicts)}")
                elif not np.allclose(scaled, ends, rtol=1e-6, atol=1e-6):
                    self.counts["rescaled runs: a regret moved by more than 1e-6"] += 1
                    self.notes.append(f"rescaled: {where}: {scaled} against {ends}")


def _outcome(draw: Draw, learner: co.Learner) -> tuple[list[Any], Any]:
    """A run's verdicts, and the ends of its two regrets at unit scale."""
    try:
        found = draw.problem.run(learner).certificate
    except co.Error as error:
        return [_cause(error)], 0.0
    ends = [(each.lower, each.upper) for each in (found.static_regret, found.dynamic_regret)]
    return [(check.theorem, check.verdict) for check in found.checks], np.ravel(ends) / draw.factor


def _cause(error: co.Error) -> str:
    causes = (
        "no Hessian",
        "singular",
        "outside the loss's domain",
        "barrier pushes",
        "100,000",
        "diverge",
    )
    return next((each for each in causes if each in str(error)), "other")


def study(seeds: range) -> Study:
    """The study of some seeds."""
    found = Study()
    for seed in seeds:
        found.add(Draw(seed))
    return found


def main() -> int:
    """Print the notes, the faults and the counts. The exit status is 1 if there is a fault."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("count", type=int, nargs="?", default=2000)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    arguments = parser.parse_args()
    found = study(range(arguments.first_seed, arguments.first_seed + arguments.count))
    counts = (f"{count:8,}  {name}" for name, count in sorted(found.counts.items()))
    print(*found.notes, *found.faults, *counts, sep="\n")
    print(f"{len(found.faults)} faults in {time.process_time():.0f} s of CPU")
    return int(bool(found.faults))


if __name__ == "__main__":
    raise SystemExit(main())
