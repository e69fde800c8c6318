"""A problem in numbers: losses, sets and comparators, with no CVXPY object of the user's.

It pickles, so it is what goes to another process.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from cvxonline.comparators.coupled import CoupledComparator
from cvxonline.comparators.dynamic import DynamicComparator, round_minimiser
from cvxonline.comparators.static import StaticComparator
from cvxonline.core.errors import Error
from cvxonline.core.primitives import Array
from cvxonline.losses.stream import CachedBlock, DataBlock, Losses
from cvxonline.model.switching import ChargedMoves, FreeMoves
from cvxonline.sets.balls import Ball
from cvxonline.sets.domain import Domain
from cvxonline.sets.moving import MovingSets


class Instance:
    """Some rounds of a problem.

    Attributes:
        losses: Each round's loss.
        domain: The feasible set; if sets move, the set of the constraints that do not.
        sets: Each round's set: `domain` itself, or `MovingSets`.
        costs: Each round's switching cost as a function of the move, or None.
        solver: The solver that the user named, if any.
    """

    def __init__(
        self,
        data_blocks: Sequence[DataBlock],
        domain: Domain,
        solver: str | None = None,
        *,
        moving: MovingSets | None = None,
        cost: DataBlock | None = None,
        labels: Any = None,
        first: int = 0,
    ) -> None:
        self.domain, self.solver, self.sets = domain, solver, moving or domain
        self.losses = Losses(data_blocks, domain, self._minimiser, labels, first)
        self.costs: Losses | None = None
        if cost is not None:
            self.costs = Losses([cost], _moves_within(domain), self._minimiser, labels, first)

    @property
    def sets_move(self) -> bool:
        """Whether the feasible set depends on the round."""
        return self.sets is not self.domain

    @property
    def is_plain(self) -> bool:
        """Whether the set is fixed and moving is free, as most theorems assume."""
        return self.costs is None and not self.sets_move

    @property
    def is_steady(self) -> bool:
        """Whether the set and the switching cost are the same in every round."""
        varying = self.costs is not None and any(
            c.varies for c in self.costs.data_blocks[0].program.coefficients
        )
        return not (self.sets_move or varying)

    def switching(self, position: int, domain: Domain) -> FreeMoves:
        """The cost of moving in one round, for a learner that plays on `domain`."""
        if self.costs is None:
            return FreeMoves(domain)
        number, place = (each[position] for each in self.costs.locations)
        block = self.costs.long_blocks[number].block().take(np.array([place]))
        return ChargedMoves(domain, self.costs[position], block, self.solver)

    def switching_costs(self, points: Array) -> Array:
        """What a sequence pays for its move into each round; the first is free."""
        if self.costs is None:
            return np.zeros(len(points))
        return np.append(0.0, self.costs.values(np.diff(points, axis=0, prepend=points[:1]))[1:])

    @cached_property
    def round_minima(self) -> DynamicComparator:
        """Each round's own minimum, whatever moving costs."""
        return DynamicComparator(self.losses, self.sets, self.solver)

    @cached_property
    def dynamic_comparator(self) -> DynamicComparator | CoupledComparator:
        """The best sequence."""
        if self.costs is None or len(self.losses) == 1:
            return self.round_minima
        return CoupledComparator(self.losses, self.sets, self.solver, self.costs)

    @cached_property
    def standing_costs(self) -> Array:
        """What a decision that never moves pays in each round; mostly nothing."""
        return self.switching_costs(np.zeros((len(self.losses), self.domain.dimension)))

    @cached_property
    def static_comparator(self) -> StaticComparator:
        """The best fixed decision."""
        standing = 0.0 if self.costs is None else self.standing_costs.sum()
        return StaticComparator(self.losses, self.sets, self.solver, standing)

    def interval_comparator(self, start: int, stop: int) -> StaticComparator:
        """The best fixed decision for the losses from position `start` up to `stop`."""
        return StaticComparator(
            self.losses.between(start, stop), self.sets.take(np.arange(start, stop)), self.solver
        )

    def budgeted_comparator(self, budget: float) -> CoupledComparator:
        """The best sequence whose path is no longer than `budget`."""
        if self.sets_move or self.costs is not None:
            raise Error("A path budget needs a fixed feasible set and no switching cost.")
        return CoupledComparator(self.losses, self.sets, self.solver, None, budget)

    def _minimiser(self, chunk: CachedBlock, place: int) -> Array:
        return round_minimiser(chunk, place, self.sets, self.solver)


def _moves_within(domain: Domain) -> Domain:
    is_bounded = 0 < domain.diameter < np.inf
    return Ball(np.zeros(domain.dimension), domain.diameter) if is_bounded else domain.whole_space
