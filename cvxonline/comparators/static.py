"""The best fixed decision."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from cvxonline.comparators.dynamic import not_attained, require_minima
from cvxonline.core.errors import UnboundedError
from cvxonline.core.primitives import Array
from cvxonline.losses.stream import Losses
from cvxonline.minimise.findings import Minima, Outcome
from cvxonline.minimise.methods import GRADIENTS_FIRST
from cvxonline.minimise.search import Search
from cvxonline.sets.moving import MovingSets, Sets
from cvxonline.solvers.general import LARGEST_NEWTON
from cvxonline.solvers.objective import Objective, Part

_NAME = "The sum of the losses"
# Each try takes in so many broken rounds for each that it has.
_GROWTH = 3
# In many dimensions a part may take so many floats, since fewer parts are less work.
_ROOM = 20_000_000


class StaticComparator:
    """The minimum of the sum of the losses, worked out on first use. The point is flat.

    `standing_cost` is what a decision that never moves pays in switching costs.
    """

    def __init__(
        self, losses: Losses, sets: Sets, solver: str | None, standing_cost: float = 0.0
    ) -> None:
        self.losses, self.sets, self.solver = losses, sets, solver
        self.standing_cost = standing_cost

    @cached_property
    def _found(self) -> Minima:
        sets = self.sets
        if not (isinstance(sets, MovingSets) and sets.has_costly_intersection):
            return self._within(sets)
        # Few rounds bind, and a minimiser within those that suits all the others is the answer.
        rounds, lower = np.zeros(1, dtype=np.intp), -np.inf
        while True:
            try:
                found = self._within(sets.take(rounds))
            except UnboundedError:
                return self._within(sets)
            broken, lower = sets.broken_by(found.points[0]), max(lower, found.lower[0])
            if not len(broken := broken[~np.isin(broken, rounds)]):
                return found._replace(lower=np.minimum(lower, found.upper))
            rounds = np.union1d(rounds, broken[: _GROWTH * len(rounds)])

    def _within(self, sets: Sets) -> Minima:
        domain = sets.intersection(self.solver)
        objective = Objective(_Parts(self.losses), 1, domain.dimension, pooled=True)
        curvature = self.losses.table("strong_convexity").sum(keepdims=True)
        found = Search(objective, domain, curvature, self.solver)()
        require_minima(found, lambda _: _NAME)
        return found

    @property
    def point(self) -> Array:
        """A minimiser of the sum."""
        if self._found.outcome[0] == Outcome.UNATTAINED:
            raise not_attained(_NAME)
        return self._found.points[0]

    @cached_property
    def values(self) -> Array:
        """Each round's loss at the best point found."""
        return self.losses.values(self._found.points[0])

    @property
    def lower(self) -> float:
        """A proved lower bound on the minimum."""
        return float(self._found.lower[0]) + self.standing_cost

    @property
    def upper(self) -> float:
        """A proved upper bound on the minimum."""
        return float(self._found.upper[0]) + self.standing_cost

    @property
    def rounding(self) -> float:
        """How much of each end is the allowance for rounding."""
        return float(np.sum(self._found.rounding))


class _Parts:
    """Reads the blocks anew on each pass, so that memory does not grow with the rounds."""

    def __init__(self, losses: Losses) -> None:
        self.losses = losses

    def __iter__(self) -> Iterator[Part]:
        losses, dimension = self.losses, self.losses.region.dimension
        blocks = losses.long_blocks
        largest = max(len(each.rounds) * each.whole.program.floats_per_jacobian for each in blocks)
        if dimension < GRADIENTS_FIRST or (dimension <= LARGEST_NEWTON and largest > _ROOM):
            blocks = losses.short_blocks
        return (Part(each.block()) for each in blocks)
