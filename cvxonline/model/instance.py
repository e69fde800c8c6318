"""A problem in numbers: losses, sets and comparators, with no CVXPY object of the user's.

It pickles, so it is what goes to another process.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from cvxonline.comparators.coupled import CoupledComparator
from cvxonline.comparators.course import Course
from cvxonline.comparators.dynamic import DynamicComparator, round_minimiser
from cvxonline.comparators.links import on_moves
from cvxonline.comparators.static import StaticComparator
from cvxonline.core.arrays import read_only
from cvxonline.core.errors import Error
from cvxonline.core.guarantee import LONG_TERM, MEMORY, MOVING_SETS
from cvxonline.core.primitives import Array
from cvxonline.core.protocols import Charge, Plays
from cvxonline.core.room import require_room
from cvxonline.losses.rounds import Oracles
from cvxonline.losses.stream import DataBlock, Losses
from cvxonline.model.hindsight import Hindsight
from cvxonline.model.memory import Data, Memory, sets_of, taken
from cvxonline.model.switching import ChargedMoves, FreeMoves, SwitchingCost
from cvxonline.model.today import RoundForecast, Today, forecasts
from cvxonline.sets.balls import Ball
from cvxonline.sets.domain import Domain
from cvxonline.sets.moving import MovingSets

if TYPE_CHECKING:
    from pandas import Index

Comparator = DynamicComparator | CoupledComparator | StaticComparator
# About how many arrays with a row a round a comparator holds at once.
_WORKING_COPIES = 10


class Instance:
    """Some rounds of a problem.

    Attributes:
        losses: Each round's loss.
        domain: The feasible set; if sets move, the set of the constraints that do not.
        sets: Each round's set: `domain` itself, or `MovingSets`.
        costs: Each round's switching cost as a function of the move, or None.
        charges: What a round costs besides its loss: any switching cost, then the user's own.
        known: The data that is seen before each decision, by `id()`.
        solver: The solver that the user named, if any.
        memory: What `previous` calls for, if it is used. `losses` and `sets` then depend on the
            decisions, and are those of a run only once `faced`.
        data: The parameters' data by `id()`.
    """

    def __init__(
        self,
        data_blocks: Sequence[DataBlock],
        domain: Domain,
        solver: str | None = None,
        *,
        moving: MovingSets | None = None,
        cost: DataBlock | None = None,
        charges: Sequence[Charge] = (),
        labels: Index | None = None,
        first: int = 0,
        memory: Memory | None = None,
        hindsight: Hindsight | None = None,
        data: Data | None = None,
        known: Mapping[int, Array] | None = None,
    ) -> None:
        self.known = known or {}
        self.domain, self.solver, self.sets = domain, solver, moving or domain
        # A method would close a cycle, and keep the data in memory until a full collection.
        minimise = partial(round_minimiser, self.sets, solver)
        self.losses = Losses(data_blocks, domain, minimise, labels, first)
        self.memory, self._hindsight = memory, hindsight
        self.data = {**data_blocks[0].data, **(data or {})} if memory or hindsight else data or {}
        self.costs: Losses | None = None
        self.charges, self._own_charges = list(charges), charges
        if cost is not None:
            self.costs = Losses([cost], _moves_within(domain), minimise, labels, first)
            self.charges.insert(0, SwitchingCost(self.costs))

    @property
    def settings(self) -> list[str]:
        """The names of all that sets it apart from losses on a fixed set."""
        names = [each.name for each in self.charges] + [LONG_TERM] * bool(self.losses.long_term)
        return names + [MOVING_SETS] * self.sets_move + [MEMORY] * (self.memory is not None)

    @property
    def sets_move(self) -> bool:
        """Whether the feasible set depends on the round."""
        return self.sets is not self.domain

    @property
    def is_plain(self) -> bool:
        """Whether the set is fixed and moving is free, as most theorems assume."""
        return not self.settings

    @property
    def is_steady(self) -> bool:
        """Whether the set and the switching cost are the same in every round, with no memory."""
        varying = self.costs is not None and any(
            c.varies for c in self.costs.data_blocks[0].program.coefficients
        )
        return not (self.sets_move or varying or self.memory)

    def oracles(self, position: int) -> tuple[Oracles, int]:
        """The oracles that hold a round's loss, and its place in them."""
        owners, places = self.losses.locations
        return self.losses.oracles(owners[position]), int(places[position])

    def set_after(self, decisions: Array) -> Domain:
        """The set of the round after some decisions."""
        return self.sets.at(len(decisions))

    def switching(self, position: int, domain: Domain) -> FreeMoves:
        """The cost of moving in one round, for a learner that plays on `domain`."""
        if self.costs is None:
            return FreeMoves(domain)
        number, place = (each[position] for each in self.costs.locations)
        block = self.costs.long_blocks[number].block().take(np.array([place]))
        return ChargedMoves(domain, self.costs[position], block, self.solver)

    def today(self, position: int, memory: int, decisions: Array) -> Today:
        """A round before its decision, with `memory` earlier ones, after those `decisions`."""
        known = {key: values[[position]] for key, values in self.known.items()}
        rounds = max(position - memory, 0), position
        today = self.following(*rounds, known, self.sets.at(position), decisions[position - 1])
        if memory > 1 or not self._forecasts or position == len(self.losses):
            return today
        number = self.losses.first + position
        own = RoundForecast(self._forecasts, position, self.sets, self.solver, number)
        return replace(today, rehearsed=own)

    @cached_property
    def _forecasts(self) -> Losses | None:
        if self.memory or self.costs:
            return None
        return forecasts(self.losses, self.known, self.sets, self.solver)

    def following(
        self, start: int, stop: int, known: Mapping[int, Array], domain: Domain, last: Array
    ) -> Today:
        """The round after those from `start` up to `stop`. See `Today` for the rest."""
        costs = self.costs and self.costs.between(stop - 1, stop)
        latest = self.losses.between(start, stop)
        latest.minimise = partial(round_minimiser, domain, self.solver)
        past = {each.key: known[each.key] for each in self.memory.recalls} if self.memory else {}
        return Today(latest, costs, known, past, domain, last, self.solver)

    def paid(self, decisions: Array, queried: Array | None = None) -> dict[str, Array]:
        """What a sequence pays for each charge, by round."""
        plays, paid = Plays(read_only(decisions), self.losses.first, queried), {}
        for each in self.charges:
            paid[each.name] = own = np.asarray(each.paid(plays), dtype=float)
            if own.shape != (len(decisions),) or np.isnan(own[each.lags :]).any():
                raise Error(f"The charge {each.name!r} must give one number a round, and no NaN.")
        return paid

    def switching_costs(self, points: Array) -> Array:
        """What a sequence pays for its move into each round; the first is free."""
        return self.charges[0].paid(Plays(points)) if self.costs else np.zeros(len(points))

    @cached_property
    def round_minima(self) -> DynamicComparator:
        """Each round's own minimum, whatever moving costs."""
        return DynamicComparator(self.losses, self.sets, self.solver)

    @cached_property
    def dynamic_comparator(self) -> DynamicComparator | CoupledComparator:
        """The best sequence."""
        self._require_comparable()
        if self.memory or (self.costs and len(self.losses) > 1):
            return CoupledComparator(self.course(np.arange(len(self.losses))), self.solver)
        return self.round_minima

    def course(self, positions: Array) -> Course:
        """The rounds as one problem, if they are at these positions of a run."""
        if self._hindsight:
            return self._hindsight.course(self.losses, self.data, positions, self.solver)
        costs = [on_moves(self.costs, positions)] if self.costs else []
        plain = Course(self.losses, self.sets, costs)
        if self.memory:
            return self.memory.course(plain, self.data, positions, self.solver)
        return plain

    def taken(self, rounds: Array, guesses: Data) -> Instance:
        """Some rounds by position, which may repeat, with `guesses` in the place of their data."""
        losses, moving = taken(self.losses, rounds, guesses), None
        data = {key: values[rounds] for key, values in self.data.items()} | dict(guesses)
        if isinstance(sets := self.sets, MovingSets) and not self.memory:
            moving, program = sets.take(rounds), sets.block.program
            if guesses.keys() & {each.key for each in program.schedule}:
                moving = sets_of(program, data, losses, self.domain.dimension, self.solver)  # type: ignore[assignment]
        return Instance(
            losses.data_blocks,
            self.domain,
            self.solver,
            moving=moving,
            cost=taken(self.costs, rounds, guesses).data_blocks[0] if self.costs else None,
            memory=self.memory,
            hindsight=self._hindsight,
            data=data,
        )

    @cached_property
    def standing_costs(self) -> Array:
        """What a decision that never moves pays in each round; mostly nothing."""
        width = self.domain.dimension if self.costs else 0
        return self.switching_costs(np.zeros((len(self.losses), width)))

    @cached_property
    def static_comparator(self) -> StaticComparator:
        """The best fixed decision."""
        self._require_comparable()
        standing = 0.0 if self.costs is None else self.standing_costs.sum()
        if self.memory:
            return self.memory.best_point(
                self.losses, self.domain, self.data, self.solver, standing
            )
        return StaticComparator(self.losses, self.sets, self.solver, standing)

    def interval_comparator(self, start: int, stop: int) -> StaticComparator:
        """The best fixed decision for the losses from position `start` up to `stop`."""
        self._require_comparable()
        if self.memory:
            raise Error("With co.previous, an interval of rounds has no best decision of its own.")
        return StaticComparator(
            self.losses.between(start, stop), self.sets.take(np.arange(start, stop)), self.solver
        )

    def budgeted_comparator(self, budget: float) -> CoupledComparator:
        """The best sequence whose path is no longer than `budget`."""
        self._require_comparable()
        if self.sets_move or self.costs is not None or self.memory:
            raise Error(
                "A path budget needs a fixed feasible set and no switching cost or co.previous."
            )
        return CoupledComparator(Course(self.losses, self.sets, budget=budget), self.solver)

    def _require_comparable(self) -> None:
        if self.losses.is_wide:
            floats = _WORKING_COPIES * len(self.losses) * self.domain.dimension
            advice = "Give one of your own to result.regret(against)."
            require_room(floats, "A comparator, with dense vectors for each round,", advice)
        if self._own_charges:
            raise Error(
                f"No comparator can minimise the charge {self._own_charges[0].name!r}, which is "
                "Python code. Give one of your own to result.regret(against)."
            )


def _moves_within(domain: Domain) -> Domain:
    is_bounded = 0 < domain.diameter < np.inf
    return Ball(np.zeros(domain.dimension), domain.diameter) if is_bounded else domain.whole_space
