"""The two sums that bound the regret of projected gradient steps, kept for each expert."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxonline.core.primitives import Array
from cvxonline.learners.bounds import STATIC

if TYPE_CHECKING:
    from cvxonline.regret.run import Run


class Ledger(NamedTuple):
    inverses: Array  # 1 / step, as last taken; 0 after a restart
    rise: Array  # the sum of the increases of 1 / step
    spent: Array  # the sum of step * |g|^2


def empty_ledger(experts: int) -> Ledger:
    """The ledger before any step."""
    return Ledger(np.zeros(experts), np.zeros(experts), np.zeros(experts))


def entered(ledger: Ledger, steps: Array, squares: Any) -> Ledger:
    """The ledger after steps along vectors with these squared lengths."""
    inverses = 1.0 / steps
    rise = ledger.rise + np.maximum(inverses - ledger.inverses, 0.0)
    return Ledger(inverses, rise, ledger.spent + steps * squares)


def descent_regrets(ledger: Ledger, run: Run, measure: str, span: Any) -> Array:
    """(D^2 + 2 D P) rise / 2 + spent / 2, where no expert is farther than D from the comparator."""
    return (travel(run, measure, span) * ledger.rise + ledger.spent) / 2


def travel(run: Run, measure: str, span: Any) -> Any:
    """D^2 + 2 D P, for the path length P of a regret's comparator."""
    return span**2 + 2 * span * (0.0 if measure == STATIC else run.moves.sum())
