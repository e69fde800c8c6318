"""What learners share that minimise a forecast of each round's loss."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from cvxonline.core.guarantee import MOVING_SETS, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array
from cvxonline.core.protocols import Forecast, Today
from cvxonline.learners.bounds import STATIC, theorems
from cvxonline.regret.run import Run


class State(NamedTuple):
    x: Array
    shortfall: float  # a bound on how far all its solves together stopped above their minima


class Planner(Learner):
    """Plays a minimiser of its forecast, over today's set."""

    feedback: ClassVar[str] = "planning"
    memory: ClassVar[int] = 1

    @abstractmethod
    def forecast(self, today: Today) -> Forecast:
        """What it takes today's loss to be."""

    def init(self, x: Array, context: Context) -> State:
        return State(x, 0.0)

    def update(self, state: State, today: Today, context: Context) -> State:  # type: ignore[override]
        x, shortfall = self.forecast(today).minimum()
        return State(x, state.shortfall + shortfall)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """No point of today's set beats x_t on the forecast, so only its errors cause regret."""

        def bound(measure: str) -> Interval:
            best = run.comparator(measure)
            rivals = best.point if measure == STATIC else best.points
            rivals, margins = np.broadcast_to(rivals, run.decisions.shape), np.zeros(run.rounds)
            for t in range(1, run.rounds):
                forecast = self.forecast(run.instance.today(t, self.memory, run.decisions))
                margins[t] = forecast.value(rivals[t]) - forecast.value(run.decisions[t])
            errors = np.cumsum(run.gaps(measure) + margins)
            return Interval.of(errors + run.trace["shortfall"] + run.slack(measure))

        return theorems.FORECAST.both(bound, covers=(MOVING_SETS,))
