"""What the pools with one expert for each step of a grid have in common."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cvxonline.core.guarantee import Assumption
from cvxonline.core.primitives import Array
from cvxonline.learners import bounds
from cvxonline.learners.ensembles.parts import Grid, Pool, require_part

if TYPE_CHECKING:
    from cvxonline.regret.run import Run


@dataclass(frozen=True)
class SteppedPool(Pool):
    """A pool whose steps, and by default whose prior, come from `grid`."""

    grid: Grid

    def __post_init__(self) -> None:
        require_part(self, "grid", Grid, "DoublingSteps")

    @property
    def prior(self) -> Array:
        return self.grid.prior

    def assumptions(self, state: Any, run: Run) -> list[Assumption]:
        return [bounds.bounded(run)]
