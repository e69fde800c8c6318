"""The part of a live round that comes before its decision, and the round once it is known."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvxonline.core.learner import Learner
from cvxonline.core.primitives import Array
from cvxonline.engine.player import Player, first_decision
from cvxonline.live.forms import Data, Form
from cvxonline.live.intake import Intake
from cvxonline.losses.stream import DataBlock
from cvxonline.model.instance import Instance
from cvxonline.sets.domain import Domain
from cvxonline.sets.moving import MovingSets


class Start(NamedTuple):
    """How a run begins: the learner, the user's flat first decision if any, and its generator."""

    learner: Learner
    x0: Array | None
    rng: np.random.Generator


class Dice(np.random.Generator):
    """A player's generator, which notes its state before its first use in a round.

    Reading the state takes half as long as a whole round, and most learners never draw.

    Args:
        rng: The generator to draw from.
        notes: The state is appended to this list if it is empty.
    """

    def __init__(self, rng: np.random.Generator, notes: list[Any]) -> None:
        super().__init__(rng.bit_generator)
        vars(self).update(notes=notes)

    def __getattribute__(self, name: str) -> Any:
        own = super().__getattribute__
        if name[0] != "_" and not (notes := own("__dict__")["notes"]):
            notes.append(own("bit_generator").state)
        return own(name)


class Opening(NamedTuple):
    """A player whose decision is ready for the coming round.

    Attributes:
        player: A copy, wherever entering the round changed it.
        limits: The values of the constraints' parameters.
        sets: The round's set, if sets move.
        switching: `context.switching`, if it is the same in every round.
        dice: `context.rng`.
        notes: Where `dice` notes the generator's state.
    """

    player: Player
    limits: Data
    sets: MovingSets | None
    switching: Any
    dice: Dice
    notes: list[Any]


def open_round(start: Start, last: Player | None, intake: Intake, known: Data) -> Opening:
    """Begin the round after `last`'s, or the first, in the way that `Player.play` does."""
    position = last.rounds if last else 0
    limits, template = intake.complete(known, intake.limits, position), intake.template
    sets = template.moving_sets(limits, 1, first=position) if limits else None
    domain = sets.at(0) if sets else template.domain
    if last is None:
        has_domain = any(family.program.has_domain for family in template.data_blocks)
        x0 = first_decision(domain, has_domain, start.x0)
        player = Player(
            start.learner, x0, domain, lambda own: _FirstCost(intake, known, own), start.rng
        )
    else:
        player = copy.copy(last)
    if sets:
        player.enter(domain)
    elif last is not None:
        player.adopt(domain)
    switching = _switching(intake, {}, player.domain) if intake.is_steady else None
    notes: list[Any] = []
    return Opening(player, limits, sets, switching, Dice(player.rng, notes), notes)


class Round:
    """One round. Its constants and its minimiser need an `Instance`, made only if asked for."""

    def __init__(
        self, intake: Intake, opening: Opening, form: Form, data: Data, shared: Data, label: Any
    ) -> None:
        self._parts = intake, form, data, shared, opening.sets, opening.player.rounds, label

    @cached_property
    def instance(self) -> Instance:
        """The round as a problem of its own."""
        intake, form, data, shared, sets, position, label = self._parts
        family, labels = (
            DataBlock(form.program, data, np.arange(1)),
            None if label is None else [label],
        )
        return intake.instance([family], shared, 1, sets, labels, position)

    @property
    def name(self) -> str:
        """How a message names it."""
        return self.instance.losses.name(0)

    @property
    def has_domain(self) -> bool:
        """Whether its loss may be infinite."""
        return self._parts[1].program.has_domain

    def table(self, name: str) -> Array:
        """See `CachedBlock.table`."""
        return self.instance.losses.table(name)

    def minimiser(self, place: int) -> Array:
        """See `CachedBlock.minimiser`."""
        return self.instance.losses.short_blocks[0].minimiser(place)

    def require_defined(self) -> None:
        """Raise if the data leads to a number that is not finite."""
        self.instance.losses.short_blocks[0].block()


class _FirstCost:
    """The first round's switching cost, whose parameters are needed only if `init` looks at it."""

    def __init__(self, intake: Intake, known: Data, domain: Domain) -> None:
        self._parts, self.charged = (intake, known, domain), intake.template.cost is not None

    def __getattr__(self, name: str) -> Any:
        return getattr(_switching(*self._parts), name)


def _switching(intake: Intake, known: Data, domain: Domain) -> Any:
    return intake.instance([], intake.complete(known, intake.fees, 0), 1).switching(0, domain)
