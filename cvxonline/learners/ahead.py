"""What learners with a look-ahead share."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property

import numpy as np

from cvxonline.core.guarantee import (
    LOOKAHEAD,
    MEMORY,
    MOVING_SETS,
    SWITCHING_COST,
    Assumption,
    Constant,
    Guarantee,
)
from cvxonline.core.interval import Interval
from cvxonline.core.primitives import Array
from cvxonline.core.progress import watched
from cvxonline.learners.bounds import solver_shortfalls, theorems
from cvxonline.learners.bounds.theorems import Theorem
from cvxonline.model.ahead import Foresight, Outlook, Window
from cvxonline.regret import DYNAMIC
from cvxonline.regret.run import Run

RATIO = "competitive_ratio"


class Hindsight:
    """A run of such a learner. The state has the `window`, and how many rounds were `seen`."""

    def __init__(self, run: Run) -> None:
        self.run, self.window = run, int(run.trace.get("window", [1])[0])
        self._instance = getattr(run.instance, "origin", run.instance)
        self._outlook = Outlook(self._instance, np.arange(run.rounds), {}, {})
        self.course, self.stiffness = self._outlook.course, self._outlook.stiffness
        self.starts_free, self.is_linked = run.instance.costs is not None, self._outlook.is_linked

    def table(self, name: str) -> Array:
        """A constant of each round's loss, without its link."""
        return self.course.losses.table(name)[self._outlook.lag :]

    def losses(self, points: Array) -> Array:
        """Each round's loss without its link."""
        return self.course.losses.values(self._padded(points))[self._outlook.lag :]

    def links(self, points: Array, before: Array) -> Array:
        """Each round's link, from its row of `before` to its row of `points`."""
        pairs = np.stack([self._padded(points), self._padded(before)], axis=1)
        paid = (each.between(pairs) for each in self.course.costs)
        return sum(paid, np.zeros(len(pairs)))[self._outlook.lag :]

    def above_best(self, points: Array) -> float:
        """How much more a sequence costs than the comparator's."""
        return float(self.run.gaps(DYNAMIC).sum()) - self.run.regret_against(points)

    def windows(self) -> Iterator[Window]:
        """What each round saw."""
        sight, decisions = Foresight(self._instance, self.window, {}), self.run.decisions
        rounds = watched(range(self.run.rounds), "certifying", "rounds")
        return (sight.at(t, decisions[:t], [0, 0, 0]) for t in rounds)

    def full_windows(self) -> Assumption:
        """It fails for a live run that has seen past its last round, or was shown too little."""
        left = np.minimum(np.arange(self.run.rounds, 0, -1), self.window)
        statement = "each window had all its rounds, and none past the last"
        return Assumption.each_round(statement, self.run.trace["seen"] == left, "measured")

    def simple_links(self) -> list[Assumption]:
        """Rounds are linked only by the cost of going from one decision to the next."""
        return [
            Assumption("no constraint uses an earlier decision", not self.course.lagged),
            Assumption("a round looks back on one decision alone", self._outlook.has_one_lag),
        ]

    def steady_links(self) -> Assumption:
        """The link of a round that cannot be seen is known all the same."""
        return Assumption("moving costs the same in every round", self._outlook.is_steady)

    @cached_property
    def curvature(self) -> float:
        """The least strong convexity."""
        return float(self.table("strong_convexity").min())

    def quadratic_moves(self) -> tuple[list[Assumption], list[Constant]]:
        """Strongly convex losses, and moves that cost gamma |move|^2 / 2."""
        assumptions = [
            Assumption("a move costs gamma |move|^2 / 2", self.stiffness > 0),
            Assumption("every loss is strongly convex", self.curvature > 0),
        ]
        values = {"gamma": self.stiffness, "lambda": self.curvature}
        return [*self.simple_links(), *assumptions], [
            Constant(*e, "derived") for e in values.items()
        ]

    def free_moves(self) -> Iterator[Guarantee]:
        """Where nothing links the rounds, a plan is each one's minimiser."""
        run = self.run

        def bound() -> Interval:
            return Interval(0.0, float(solver_shortfalls(run, run.loss_values).sum()))

        return self.claims(theorems.FREE_MOVES, bound, [])

    def claims(
        self,
        theorem: Theorem,
        bound: Callable[[], Interval],
        assumptions: Sequence[Assumption],
        constants: Sequence[Constant] = (),
        sets_may_move: bool = True,
    ) -> Iterator[Guarantee]:
        """A bound on the cost above the comparator's, as one on the regret and one on the ratio."""
        run, covers = self.run, (LOOKAHEAD, MEMORY, SWITCHING_COST, *[MOVING_SETS] * sets_may_move)
        regret = cache(lambda: bound() + run.slack(DYNAMIC))
        yield theorem(DYNAMIC, regret, assumptions, constants, covers=covers)
        best = run.comparator(DYNAMIC)
        formula = f"1 + B / J*, for B = {theorem.formula}"
        least, most = float(best.lower.sum()), float(best.upper.sum())
        yield Theorem(f"{theorem.name}, competitive ratio", theorem.source, formula)(
            RATIO,
            lambda: (regret() + run.allowance(DYNAMIC)) * (1 / least) + 1.0,
            [
                *assumptions,
                Assumption("the best sequence has a positive cost", least > 0, "measured"),
            ],
            constants,
            measured=lambda: run.regret(DYNAMIC) * Interval(1 / most, 1 / least) + 1.0,
            ceiling=lambda: 1 + run.ceiling(DYNAMIC, float(regret().lower)) / least,
            covers=covers,
        )

    def _padded(self, points: Array) -> Array:
        return np.concatenate([points[[0] * self._outlook.lag], points])
