"""What the pools with one expert for each step of a grid have in common."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cvxonline.core.guarantee import Assumption
from cvxonline.core.primitives import Array
from cvxonline.learners import bounds
from cvxonline.learners.ensembles.grids import DoublingSteps
from cvxonline.learners.ensembles.parts import Grid, Kept, Pool, require_part
from cvxonline.regret.run import Run


class Ledger(NamedTuple):
    """The two sums that bound the regret of projected gradient steps, kept for each expert."""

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
    return (bounds.travel(span, bounds.path_length(run, measure)) * ledger.rise + ledger.spent) / 2


@dataclass(frozen=True)
class SteppedPool(Pool[Kept]):
    """A pool whose steps, and by default whose prior, come from `grid`."""

    grid: Grid = DoublingSteps()  # noqa: RUF009

    def __post_init__(self) -> None:
        require_part(self, "grid", Grid, "DoublingSteps")

    @property
    def prior(self) -> Array:
        return self.grid.prior

    def assumptions(self, state: Kept, run: Run) -> list[Assumption]:
        return [bounds.bounded(run)]
