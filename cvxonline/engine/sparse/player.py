"""Whether a run can be sparse, and the player of one that is."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cvxonline.core.learner import Context, outside_domain
from cvxonline.core.protocols import Moves, State
from cvxonline.core.settings import given
from cvxonline.core.trail import Leg, Trail, Untouched
from cvxonline.engine import game
from cvxonline.engine.player import DIVERGED, Player, Start, diverged
from cvxonline.engine.sparse.feedback import TouchedBox, Touching
from cvxonline.engine.sparse.store import store_class, vector_paths
from cvxonline.losses.narrowing import LEAST_DIMENSION, Narrowing, NotSparseError
from cvxonline.losses.rounds import ORACLES, Loss
from cvxonline.losses.touches import Touches, touches
from cvxonline.minimise.recourse import response_of
from cvxonline.model.instance import Instance
from cvxonline.regret.played import Played
from cvxonline.sets.balls import Ball
from cvxonline.sets.boxes import Box, Space

# A self-tuned step looks far ahead in a few early rounds. Past this many, the run is dense.
_MOST_WHOLE_ROUNDS = 50


def narrowed(instance: Instance, start: Start) -> Narrowing:
    """The loss on the touched entries. It raises `NotSparseError` if a run has no use for that."""
    whole, *others = instance.losses.data_blocks
    if instance.domain.dimension < LEAST_DIMENSION:
        raise NotSparseError(f"the dimension is below {LEAST_DIMENSION:,}")
    if others:
        raise NotSparseError("the losses have several forms")
    if response_of(whole.program):
        raise NotSparseError("each round's loss takes a solve")
    if settings := instance.settings + ([start.told] if start.told else []):
        raise NotSparseError(f"the run has the setting {settings[0]!r}")
    # A subclass may update in another way, so it must say so itself.
    if "untouched" not in vars(type(start.learner)) or start.learner.untouched is None:  # type: ignore[attr-defined]
        raise NotSparseError("its update may change every entry")
    return Narrowing(whole)


class SparsePlayer(Player):
    """A player whose `state` has the last round's short vectors, and whose record is a `Store`.

    It raises `NotSparseError` where the untouched entries would not all move alike.
    """

    record: Any

    def __init__(self, start: Start, instance: Instance) -> None:
        self.narrowing = narrowed(instance, start)
        domain, learner = instance.domain, start.learner
        is_boxed, is_round = type(domain) is Box, type(domain) is Ball and not domain.is_shifted
        if not (is_boxed or is_round or type(domain) is Space):
            raise NotSparseError(f"a projection on this set ({domain.name}) may change every entry")
        super().__init__(start, domain, False, lambda own: instance.switching(0, own))
        untouched, scales = learner.untouched, is_round or self.narrowing.ridge != 0.0  # type: ignore[attr-defined]
        if scales and (untouched != Untouched.SCALE or vector_paths(self.state)[2:]):
            cause = "a ball" if is_round else "a ridge term"
            raise NotSparseError(f"with {cause}, its update changes each entry in its own way")
        gravity = threshold = None
        if untouched == Untouched.SHRINK:
            gravity, threshold = float(learner.gravity), float(given(learner.threshold, math.inf))  # type: ignore[attr-defined]
        if isinstance(domain, Box) and is_boxed:
            if (scales or gravity) and not domain.contains(np.zeros(domain.dimension)):
                raise NotSparseError("the entries are drawn towards 0, which is outside the box")
            self.domain = TouchedBox(domain, ~self.narrowing.is_steady if scales else None)
        self.domain = copy.copy(self.domain)
        self.domain.is_narrowed = True
        self.feedback = Touching(is_boxed, scales, gravity)
        store = store_class(self.state)
        self.record = store(self.state, len(instance.losses), scales, threshold)
        self._first, self._paid = self.state.x, np.empty(len(instance.losses))
        self._legs: list[Leg] = []
        self._instance, self._whole_rounds = instance, 0

    def stretches(self, play: Callable[..., object]) -> Iterator[int]:
        """Play every round by `play` or its compiled form, and give the length of each stretch."""
        moves = self._instance.switching(0, self.domain)
        for oracles in touches(self._instance.losses, self.narrowing):
            start = 0
            while start < len(oracles.paid):
                # Compiled code needs the run's first round to be played alone.
                stop = len(oracles.paid) if self.rounds else 1
                try:
                    play(oracles, (start, stop), moves)
                except NotSparseError:
                    if self._whole_rounds == _MOST_WHOLE_ROUNDS:
                        raise
                    stop = int(oracles.reached[0]) + 1
                    if start < stop - 1:
                        play(oracles, (start, stop - 1), moves)
                    self._play_whole(oracles, stop - 1)
                yield stop - start
                start = stop

    def play(  # type: ignore[override]
        self,
        oracles: Touches,
        places: tuple[int, int],
        moves: Moves,
        loop: Callable[..., State] = game.play,
    ) -> None:
        """Play some rounds, or raise and change nothing."""
        store, state, rounds, legs = self.record, self.state, self.rounds, len(self._legs)
        changing = store.vectors, store.totals, store.stamps, store.calls
        saved, opening = (
            [each.copy() for each in changing],
            (self.domain, rounds + 1, self.rng, moves),
        )
        try:
            self.state = loop(self.learner, self.feedback, state, oracles, places, opening, store)
            store.settle()
            self._keep(oracles, *places)
        except BaseException:
            self.state, self.rounds, self._legs = state, rounds, self._legs[:legs]
            for each, before in zip(changing, saved, strict=True):
                each[:] = before
            raise

    def finished(self, seconds: float) -> Played:
        """The rounds of each call of `play` that came to its end."""
        store, count = self.record, self.rounds
        state = store.opened(self.state, store.vectors)
        return Played(
            state.x[None],
            np.zeros((count, 0)),
            None,
            dict(zip(store.names, store.scalars[1 : count + 1].T.copy(), strict=True)),
            state,
            dict(zip(ORACLES, store.calls, strict=True)),
            seconds,
            None,
            Trail(self._first, self._legs, store.threshold),
            self._paid[:count],
        )

    def _play_whole(self, oracles: Touches, place: int) -> None:
        """One round on whole vectors, since the box treats its untouched entries unequally."""
        store, domain = self.record, self._instance.domain
        state = store.opened(self.state, store.vectors.copy())
        loss = Loss(oracles.alone(place).oracles(), 0, store.calls)
        context = Context(domain, self.rounds + 1, self.rng, self._instance.switching(0, domain))
        self._paid[self.rounds] = loss.oracles.value_at(0, state.x)
        self.state = state = self.learner.update(state, loss, context)
        store.close(state, store.vectors)
        store.write(self.rounds + 1, state)
        store.settle()
        columns = np.arange(len(state.x), dtype=oracles.columns.dtype)
        self._legs.append(Leg(np.array([0, len(columns)]), columns, state.x, np.ones(1)))
        self.rounds, self._whole_rounds = self.rounds + 1, self._whole_rounds + 1

    def _keep(self, oracles: Touches, start: int, stop: int) -> None:
        starts = oracles.starts[start : stop + 1]
        own, paid = slice(starts[0], starts[-1]), oracles.paid[start:stop]
        leg = Leg(
            starts - starts[0], oracles.columns[own], oracles.after[own], oracles.drifts[start:stop]
        )
        x = self.record.vectors[0]
        if not leg.values.dot(leg.values) + x.dot(x) < DIVERGED:
            wrong = np.flatnonzero(~(np.abs(leg.values) < DIVERGED))
            if len(wrong) or not (np.abs(x) < DIVERGED).all():
                place = np.searchsorted(leg.starts, wrong[0], "right") if len(wrong) else len(paid)
                raise diverged(self.learner, oracles.origin.name(start + int(place) - 1))
        if np.isinf(paid).any():
            raise outside_domain(self.learner, oracles.origin.name(start + int(paid.argmax())))
        self._paid[self.rounds : self.rounds + len(paid)] = paid
        self._legs.append(leg)
        self.rounds += len(paid)
