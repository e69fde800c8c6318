"""The two sums that bound the regret of projected gradient steps, kept for each expert."""

from typing import NamedTuple

import numpy as np

from cvxonline.core.primitives import Array
from cvxonline.learners.bounds import path_length, travel
from cvxonline.regret.run import Run


class Ledger(NamedTuple):
    inverses: Array  # 1 / step, as last taken; 0 after a restart
    rise: Array  # the sum of the increases of 1 / step
    spent: Array  # the sum of step * |g|^2


def empty_ledger(experts: int) -> Ledger:
    """The ledger before any step."""
    return Ledger(np.zeros(experts), np.zeros(experts), np.zeros(experts))


def entered(ledger: Ledger, steps: Array, squares: Array | float) -> Ledger:
    """The ledger after steps along vectors with these squared lengths."""
    inverses = 1.0 / steps
    rise = ledger.rise + np.maximum(inverses - ledger.inverses, 0.0)
    return Ledger(inverses, rise, ledger.spent + steps * squares)


def descent_regrets(ledger: Ledger, run: Run, measure: str, span: Array | float) -> Array:
    """(D^2 + 2 D P) rise / 2 + spent / 2, where no expert is farther than D from the comparator."""
    return (travel(span, path_length(run, measure)) * ledger.rise + ledger.spent) / 2
