"""Compiled rounds against an adversary: each calls back for its data, once it has a decision."""

import copy
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from cvxonline.core.calls import interpreted
from cvxonline.core.primitives import Array
from cvxonline.core.protocols import Context, Listener, Past, State
from cvxonline.engine.live.history import PACKED_ROUNDS, History, ObservedBlock
from cvxonline.engine.live.opening import Arrival, open_round
from cvxonline.live.reading import read_round
from cvxonline.losses.rounds import Loss, Pull
from cvxonline.saving.checkpoints import Checkpoint


class NewForm(Exception):
    """The adversary's answer is not just new data for the first round's loss."""


class Opposed:
    """The feedback of a run past its first round, and the `Origin` of oracles that it fills in."""

    exported = frozenset(["tell"])

    def __init__(self, now: Checkpoint, pick: Callable[..., Any], rounds: int) -> None:
        (first,), late = now.history.latest, now.intake.template.long_term
        self._now, self._pick, self._rounds, self._labels = now, pick, rounds, [*first.labels]
        self._opening = open_round(now.start, now.player, now.intake, {})
        self._data = {key: each.repeat(rounds, axis=0) for key, each in first.shared.items()}
        self.inner, self._tables, self._rows = self._opening.player.feedback, dict[str, Array](), []
        self._oracles = self._arrival(0).oracles(now.intake.form, first.shared)
        self._oracles.origin, self._failure = self, list[Exception]()
        for is_late, program in enumerate([now.intake.form.program, late and late.program]):
            own = vars(self._oracles.long_term if is_late and late else self._oracles)
            for slot, each in zip(list(own), program.coefficients if program else (), strict=False):
                if each.varies:
                    own[slot] = own[slot].repeat(rounds, axis=0)
                    self._rows.append((is_late, slot, own[slot]))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def play(self, player: Any, compiled: Callable[..., None], tick: Callable[[int], Any]) -> None:
        """Play the other rounds with a copy of the run's player, which `compiled` belongs to.

        If the adversary fails, or brings a `NewForm`, the rounds before that are kept.
        """
        now, play, length, player.feedback = self._now, player.play, self.inner.memory + 1, self
        player.record.reserve(max(self._rounds + 1, len(player.record.iterates)))
        # The first few, in Python, show which constants the learner reads.
        while (start := player.rounds) < (stop := min(start + length, self._rounds)):
            began, mark, late = perf_counter(), player.mark(), dict(player.record.losses)
            try:
                play(self._oracles, (start, stop), self._opening.switching)
            except Exception as error:
                if error not in self._failure:
                    raise
                player.restore(mark)
                self._rounds, player.record.losses = len(self._labels), late
                continue
            now.player, now.history = copy.copy(player), History(True, (self._between(0, stop),))
            now.player.feedback, now.seconds = self.inner, now.seconds + perf_counter() - began
            play, length = compiled, PACKED_ROUNDS
            tick(stop - start)
        if self._failure:
            raise self._failure[0]

    def tell(
        self, learner: Listener, state: State, loss: Loss, context: Context, past: Past
    ) -> State:
        self.reveal(loss.place, state.x)
        return self.inner.tell(learner, state, loss, context, past)

    @interpreted
    def reveal(self, place: int, x: Array) -> Array:
        """Have the adversary pick a round's data, once: Python plays again whatever fails."""
        if place == len(self._labels):
            if self._failure:
                raise self._failure[0]
            try:
                self._labels.append(self._filled(place, x))
            except Exception as error:
                self._failure.append(error)
                raise
        return x

    def _filled(self, place: int, x: Array) -> object:
        now, intake = self._now, self._now.intake
        chosen, label = self._pick(place, intake.shaped(x.copy()))
        if not (data := type(chosen) is dict and intake.quick(chosen)):
            changed, form, data, _, orders = read_round(now, chosen, place, {})
            if form or changed is not intake:
                raise NewForm
            now.orders = orders.ended()
        for key, rows in self._data.items():
            rows[place] = data[key][0]
        oracles = (arrival := self._arrival(place)).oracles(intake.form, data)
        for is_late, slot, rows in self._rows:
            rows[place] = getattr(oracles.long_term if is_late else oracles, slot)[0]
        for name, table in self._tables.items():
            table[place] = arrival.table(name)[0]
        return label

    def table(self, name: str) -> Array:
        known = [self._arrival(k).table(name)[0] for k in range(len(self._labels))]
        return self._tables.setdefault(name, np.pad(known, (0, self._rounds - len(known))))

    def minimiser(self, place: int, pull: Pull | None = None) -> Array:
        return self._arrival(place).minimiser(0, pull)

    def name(self, place: int) -> str:
        return f"round {place + 1}"

    def _between(self, start: int, stop: int) -> ObservedBlock:
        data = {key: rows[start:stop] for key, rows in self._data.items()}
        labels = self._labels[start:stop] or [None]
        return ObservedBlock([None] * (stop - start), {None: data}, data, labels)

    def _arrival(self, place: int) -> Arrival:
        return Arrival(self._now.intake, self._opening, self._between(place, place + 1), False)
