"""A problem with `previous` as one learner faces it: with its own decisions as the past."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np

from cvxonline.comparators.dynamic import round_minimiser
from cvxonline.core.errors import EmptySetError
from cvxonline.core.primitives import Array
from cvxonline.losses.block import Block
from cvxonline.losses.rounds import Oracles, Pull
from cvxonline.losses.stream import CachedBlock, Losses
from cvxonline.model.instance import Instance
from cvxonline.model.memory import Memory, one_round, stranding
from cvxonline.sets.building import SetBuilder
from cvxonline.sets.domain import Domain
from cvxonline.sets.moving import MovingSets, Sets

Explain = Callable[..., object]


def faced(instance: Instance, decisions: Array) -> Instance:
    """The losses and sets that a sequence meets. Rounds cut from a live run have their past."""
    if instance.memory is None or instance.losses.first:
        return instance
    if isinstance(instance, Faced) and instance.decisions is decisions:
        return instance
    return Faced(instance, decisions)


class Faced(Instance):
    """The rounds of `origin`, whose comparators it shares, given some decisions."""

    memory: Memory

    def __init__(
        self, origin: Instance, decisions: Array, built: list[Domain] | None = None
    ) -> None:
        self.origin: Instance = getattr(origin, "origin", origin)
        derived = ("sets", "round_minima", "dynamic_comparator", "static_comparator")
        vars(self).update((k, v) for k, v in vars(self.origin).items() if k not in derived)
        self.decisions, self._built = decisions, built or []
        self.data = {**origin.data, **self.memory.along(decisions)}
        self.known = {key: self.data[key] for key in self.known}
        blocks = [replace(each, data=self.data) for each in origin.losses.data_blocks]
        self.losses = Losses(blocks, self.domain, self._minimiser, origin.losses.labels)
        self.losses.long_term = origin.losses.long_term
        self._builder = SetBuilder(self.domain.dimension, self.solver)

    dynamic_comparator = property(lambda self: self.origin.dynamic_comparator)
    static_comparator = property(lambda self: self.origin.static_comparator)

    @property
    def sets_move(self) -> bool:
        return self.memory.moving is not None

    @cached_property
    def sets(self) -> Sets:  # type: ignore[override]
        """Each round's set."""
        if self.memory.moving is None:
            return self.domain
        count = len(self.losses)
        built = [*self._built, *map(self._set, range(len(self._built), count))]
        return MovingSets(built, Block.of(self.memory.moving, self.data, count))

    def _set(self, position: int) -> Domain:
        assert self.memory.moving is not None
        block = Block.of(self.memory.moving, one_round(self.data, position), 1)
        name = self.losses.name(position)
        with stranding(self.memory, position):
            return MovingSets.build(
                block, self._builder, lambda _: name, lambda _: nullcontext()
            ).at(0)

    def _minimiser(self, block: CachedBlock, place: int, pull: Pull | None) -> Array:
        return round_minimiser(self.sets, self.solver, block, place, pull)


class Unfolding(Faced):
    """The same while it is played. Only the rounds that have been opened may be read.

    `explain` is `Template.moving_sets`, which can name the constraints that make a set empty.
    """

    def __init__(self, origin: Instance, explain: Explain | None = None) -> None:
        self._explain = explain
        super().__init__(origin, np.zeros((len(origin.losses), origin.domain.dimension)))
        if self.memory.moving is not None:
            self._built = [self._set(0)]
            self.sets = MovingSets(self._built, self._built[0].general.block)

    def open(self, decisions: Array) -> None:
        """Begin the round after these decisions."""
        own = self.set_after(decisions)
        if self.sets_move and len(decisions):
            self._built.append(own)

    def set_after(self, decisions: Array) -> Domain:
        position = len(decisions)
        for key, row in self.memory.after(decisions, position).items():
            self.data[key][position] = row[0]
        return self._set(position) if self.sets_move and position else self.sets.at(0)

    def oracles(self, position: int) -> tuple[Oracles, int]:
        if not self.memory.in_loss:
            return super().oracles(position)
        own = self.losses.between(position, position + 1)
        own.oracle_classes = self.losses.oracle_classes
        return own.oracles(0), 0

    def finished(self, decisions: Array) -> Faced:
        """The whole, once every round has been played."""
        return Faced(self.origin, decisions, self._built)

    def _set(self, position: int) -> Domain:
        try:
            return super()._set(position)
        except EmptySetError as error:
            plain = error
        if self._explain:
            labels = self.losses.between(position, position + 1).labels
            self._explain(one_round(self.data, position), 1, labels, position)
        raise plain

    def _minimiser(self, block: CachedBlock, place: int, pull: Pull | None) -> Array:
        position = block.losses.first + int(block.rounds[place])
        (own,) = self.losses.between(position, position + 1).short_blocks
        return round_minimiser(self.sets.at(position), self.solver, own, 0, pull)
