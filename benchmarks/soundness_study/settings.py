"""The same problems, for more rounds, under delay and noise and against an adversary."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from soundness_study.draws import Draw, pick
from soundness_study.long_term import QUICK
from soundness_study.study import VIOLATED, Study

import cvxonline as co

# A bound under delay says something only after many times as many rounds as are awaited.
ROUNDS, QUICK_ROUNDS, SEEDS = 30, 400, 3
DELAYS = {0: 0.5, 1: 0.25, 2: 0.15, 7: 0.075, 20: 0.02, np.inf: 0.005}


class Frozen(co.DelayedOGD):
    """Claims the bound and never moves. Where it is caught, the check was able to fail."""

    def update_late(self, state: Any, *told: Any) -> Any:
        return super().update_late(state, *told)._replace(x=state.x)


@dataclass
class Choosing:
    """An adversary that plays a draw's rounds: in turn, or the one with the most regret."""

    draw: Draw
    is_oblivious: bool

    def __call__(self, t: int, decision: Any, rng: np.random.Generator) -> Any:
        problem = self.draw.problem
        if self.is_oblivious:
            return self.draw.observations[t // 4 % problem.rounds]
        values = [loss.value(decision) for loss in problem.losses]
        return self.draw.observations[np.argmax(values - problem.dynamic_comparator.upper)]


class SettingsStudy(Study):
    """Only verdicts are counted, for each run and over the seeds."""

    def add(self, draw: Draw) -> None:
        """Play one problem in a setting of its own."""
        # No theorem for these settings covers a moving set or a switching cost.
        draw.cuts = draw.switching = None
        self.counts["problems"] += 1
        with warnings.catch_warnings(), np.errstate(all="ignore"), self._guard(draw, "settings"):
            warnings.simplefilter("ignore")
            self._play(draw, np.random.default_rng([draw.seed, 1]))
        vars(draw).pop("problem", None)

    def _play(self, draw: Draw, rng: np.random.Generator) -> None:
        problem, is_reactive = draw.problem, rng.random() < 0.5
        step = 0.1 * draw.coordinates.units.min() ** 2 / draw.factor
        learners = [co.DelayedOGD(), co.DelayedOGD(), co.DelayedOGD(step)] * draw.shape.is_bounded
        rounds, odds = (QUICK_ROUNDS, 3) if draw.set in (*QUICK, "l1 ball") else (ROUNDS, 0.2)
        kind = pick(rng, {"delay": 2 * odds, "delay and noise": odds, "noise": 1, "neither": 1})
        if not learners:
            kind = kind.removeprefix("delay and ").replace("delay", "neither")
        feedback = []
        if "delay" in kind:
            uneven = rng.choice(list(DELAYS), rounds, p=list(DELAYS.values()))
            feedback.append(co.Delayed(uneven if rng.random() < 0.6 else rng.choice([1, 1, 2, 8])))
        else:
            learners += [co.OGD(), co.OGD(step), *[co.TwoPointBandit()] * draw.shape.is_bounded]
        if "noise" in kind:
            share = rng.choice([0.01, 0.3, 1, 10]) * draw.factor
            feedback.append(co.Noisy(gradient=share / draw.coordinates.units.min(), value=share))
        game = {
            "feedback": feedback,
            "adversary": Choosing(draw, not is_reactive),
            "rounds": rounds,
        }
        learner = learners[rng.integers(len(learners))]
        comparison = problem.compare([learner], seeds=1 if kind == "delay" else SEEDS, **game)
        if "delay" in kind:
            twin = problem.run(Frozen(learner.step), **game)
            self.counts[f"frozen twins under delay: {twin.certificate.verdict}"] += 1
        kind += ", reactive" * is_reactive
        for name, _, error in comparison.failures:
            with self._guard(draw, f"{name}, {kind}"):
                self._refused(draw, name.partition("(")[0], error)
        for result in comparison.results.values():
            self.counts[f"runs, {kind}: {result.certificate.verdict}"] += 1
            self._say(result)
            self._count(draw, "checks", f"{result.name}, {kind}", result.certificate.checks)
        for name, found in comparison.expectations().items():
            self._count(draw, "over the seeds", f"{name}, {kind}", found)

    def _count(self, draw: Draw, title: str, name: str, checks: Any) -> None:
        for check in checks:
            self.counts[f"{title}: {check.verdict}"] += 1
            if check.verdict == "violated":
                self.note(VIOLATED, draw, f"{name}, {check.theorem}: {check.reason}")
