"""The power of t at which a regret grows."""

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.measures.intervals import window
from cvxonline.regret.run import REGRETS, Run

_HORIZONS = 16


def growth_exponent(run: Run, measure: str, first: int) -> float:
    """The least-squares slope of log regret on log t, at horizons evenly spaced in log t."""
    horizons = np.unique(np.geomspace(first, run.rounds, _HORIZONS).round().astype(int))
    if measure == REGRETS[0]:
        # The best point of the whole run is not that of a prefix, so each gets its own.
        regrets = np.array([window(run, 0, stop).regret for stop in horizons])
    else:
        regrets = np.cumsum(run.gaps(measure))[horizons - 1]
    is_usable = (regrets > run.allowance(measure)) & (regrets < np.inf)
    if not is_usable.all():
        last = np.flatnonzero(~is_usable)[-1]
        raise Error(
            f"The {measure.replace('_', ' ')} after {horizons[last]} rounds is "
            f"{regrets[last]:.3g}, but a power of t fits only a regret that is positive and "
            "finite. Give a later first_round, or look at regret_curve()."
        )
    return float(np.polyfit(np.log(horizons), np.log(regrets), 1)[0])
