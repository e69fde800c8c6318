"""A round's problem before its decision, as far as the latest rounds and the known data show it."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from cvxonline.comparators.dynamic import attained, round_minimum
from cvxonline.core.primitives import Array
from cvxonline.losses.rewriting import shifted
from cvxonline.losses.rounds import Loss
from cvxonline.losses.stream import DataBlock, Losses
from cvxonline.minimise.methods import fast_methods
from cvxonline.minimise.search import Search
from cvxonline.minimise.steps import by_cones
from cvxonline.model.switching import ChargedMoves, FreeMoves
from cvxonline.sets.domain import Domain
from cvxonline.sets.moving import Sets
from cvxonline.solvers.objective import Objective, Part

# A cost too small to be resolved in the set's own units is tried in this share of them.
_CLOSER = 1e-3


@dataclass(frozen=True)
class Today:
    """What a planning learner is given. It holds no unknown data of its own round.

    Attributes:
        latest: The losses of the rounds just before, at least one.
        costs: The switching cost of the last of them, if there is one.
        known: One round of each parameter that is known before the decision, by `id()`.
        past: Those of them that stand for earlier decisions.
        domain: The round's set.
        last: The decision of the round before.
        solver: The solver that the user named, if any.
        rehearsed: `forecast(with_known=True)`, if it is worked out with those of other rounds.
    """

    latest: Losses
    costs: Losses | None
    known: Mapping[int, Array]
    past: Mapping[int, Array]
    domain: Domain
    last: Array
    solver: str | None
    rehearsed: RoundForecast | None = None

    @property
    def losses(self) -> Sequence[Loss]:
        """The latest losses, the oldest first. Their minimisers are over today's set."""
        return [self.latest[k] for k in range(len(self.latest))]

    @cached_property
    def switching(self) -> FreeMoves:
        """The cost of today's move, with the known data and the last values of the rest."""
        if self.cost is None:
            return FreeMoves(self.domain.fresh())
        ((_, block),) = self.cost.blocks()
        return ChargedMoves(self.domain.fresh(), self.cost[0], block, self.solver)

    @cached_property
    def cost(self) -> Losses | None:
        """The same as a function of the move."""
        return self.costs and _with(self.costs, self.known)

    def forecast(self, *, with_known: bool) -> Forecast | RoundForecast:
        """The mean of the latest losses, plus the cost of today's move.

        `with_known` puts today's known data in the place of theirs. `previous` is always today's.
        """
        if with_known and self.rehearsed:
            return self.rehearsed
        losses = _with(self.latest, self.known if with_known else self.past)
        if len(losses) == 1 and (losses.is_quadratic or not self.past) and self.costs is None:
            return RoundForecast(losses, 0, self.domain, self.solver, losses.first + 1)
        return Forecast(self, losses)


class RoundForecast(NamedTuple):
    """A forecast for the round at `position` that is the one at `place` among some `losses`."""

    losses: Losses
    place: int
    sets: Sets
    solver: str | None
    position: int

    def value(self, x: Array) -> float:
        """Its value at a flat point."""
        return self.losses[self.place].value(x)

    def minimum(self) -> tuple[Array, float]:
        """See `Forecast.minimum`."""
        number, place = (int(each[self.place]) for each in self.losses.locations)
        found = round_minimum(self.losses.long_blocks[number], place, self.sets, self.solver)
        point = attained(found, partial(_name, self.position))
        return point, float(found.upper[0] - found.lower[0])


def forecasts(
    losses: Losses, known: Container[int], sets: Sets, solver: str | None
) -> Losses | None:
    """Each round's loss with the last round's unknown data, if those can be solved together."""
    block, *others = losses.data_blocks
    if others or not fast_methods([block.program], sets, solver):
        return None
    before = np.arange(-1, len(losses) - 1).clip(0)
    data = {key: own if key in known else own[before] for key, own in block.data.items()}
    blocks = [replace(block, data=data)]
    return Losses(blocks, losses.region, losses.minimise, losses.labels, losses.first)


class Forecast:
    """A guess at a round's cost."""

    def __init__(self, today: Today, losses: Losses) -> None:
        self._today, self._losses, self._count = today, losses, len(losses)
        parts = [Part(block) for _, block in losses.blocks()]
        if today.cost is not None:
            ((_, cost),) = today.cost.blocks()
            parts.append(Part(shifted(cost, -today.last).take(np.zeros(self._count, np.intp))))
        self._total = Objective(parts, 1, today.domain.dimension, pooled=True)

    def value(self, x: Array) -> float:
        """Its value at a flat point."""
        return float(self._total.value(x[None])[0]) / self._count

    def minimum(self) -> tuple[Array, float]:
        """A minimiser over today's set, and a bound on how far it is above the minimum.

        The bound is proved unless rounds are linked, where no theorem has a use for it.
        """
        today, domain = self._today, self._today.domain.fresh()
        is_small = self._count == 1 and np.isfinite(domain.widths).all()
        if is_small and (today.past or today.cost) and not today.solver:
            blocks, x = [part.block for part in self._total.parts], domain.project(today.last)
            for own in domain.widths, np.minimum(domain.widths, _CLOSER * domain.size):
                if quick := by_cones(blocks, self.value, x, domain, (0.0 * x, 0.0), own):
                    return quick
        curvature = self._losses.table("strong_convexity").sum(keepdims=True)
        found = Search(self._total, domain, curvature, today.solver)()
        point = attained(found, partial(_name, self._losses.first + self._count))
        return point, float(found.upper[0] - found.lower[0]) / self._count


def _name(position: int) -> str:
    return f"The forecast for round {position + 1}"


def _with(losses: Losses, known: Mapping[int, Array]) -> Losses:
    def placed(block: DataBlock) -> DataBlock:
        rows = np.zeros(len(block.rounds), np.intp)
        own = {key: known[key][rows] for key in block.data.keys() & known.keys()}
        return replace(block, data={**block.data, **own})

    blocks = list(map(placed, losses.data_blocks))
    return Losses(blocks, losses.region, losses.minimise, losses.labels, losses.first)
