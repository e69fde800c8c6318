"""Fitting the latest rounds."""

import numbers
from dataclasses import dataclass

from cvxonline.core.errors import Error
from cvxonline.core.protocols import Forecast, Today
from cvxonline.learners.planning import Planner


@dataclass(frozen=True)
class RollingFit(Planner):
    """Plays a minimiser, over today's set, of the sum of the latest losses.

    Each of them keeps its own round's data, and is charged for today's move. In round 1 it plays
    the start.
    Source: derived here, as the leader of Kalai and Vempala (2005) on a window.

    Args:
        window: How many losses, at most.
    """

    window: int = 20

    def __post_init__(self) -> None:
        window = self.window
        if isinstance(window, bool) or not (isinstance(window, numbers.Integral) and window >= 1):
            raise Error(f"RollingFit's window must be a whole number from 1 up; got {window!r}.")

    @property
    def memory(self) -> int:  # type: ignore[override]
        """The window."""
        return int(self.window)

    def forecast(self, today: Today) -> Forecast:
        return today.forecast(with_known=False)
