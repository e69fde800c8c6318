"""Solving today's problem, with yesterday's values for whatever is not yet known."""

from dataclasses import dataclass

from cvxonline.core.protocols import Forecast, Today
from cvxonline.learners.planning import Planner


@dataclass(frozen=True)
class Resolve(Planner):
    """Plays a minimiser of today's problem, with the known data and the last values of the rest.

    Today's problem includes the cost of today's move. In round 1 there are no last values, so it
    plays the start. Where nothing is known and moving is free, it is `Greedy`.
    Source: derived here, as the usual practice of dispatch and control.
    """

    def forecast(self, today: Today) -> Forecast:
        return today.forecast(with_known=True)
