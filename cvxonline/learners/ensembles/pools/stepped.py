"""What the pools with one expert for each step of a grid have in common."""

from dataclasses import dataclass

from cvxonline.core.guarantee import Assumption
from cvxonline.core.primitives import Array
from cvxonline.learners import bounds
from cvxonline.learners.ensembles.parts import Grid, Kept, Pool, require_part
from cvxonline.regret.run import Run


@dataclass(frozen=True)
class SteppedPool(Pool[Kept]):
    """A pool whose steps, and by default whose prior, come from `grid`."""

    grid: Grid

    def __post_init__(self) -> None:
        require_part(self, "grid", Grid, "DoublingSteps")

    @property
    def prior(self) -> Array:
        return self.grid.prior

    def assumptions(self, state: Kept, run: Run) -> list[Assumption]:
        return [bounds.bounded(run)]
