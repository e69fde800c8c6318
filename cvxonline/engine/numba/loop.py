"""`compile=True`: the loop over rounds under Numba, from the same source."""

from __future__ import annotations

import copy
import dataclasses
import gc
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from cvxonline.core.learner import Context, Learner, describe
from cvxonline.core.notices import warn
from cvxonline.core.primitives import Array
from cvxonline.core.protocols import Moves, State
from cvxonline.core.settings import scheduled
from cvxonline.engine.delays import Late, LateValues
from cvxonline.engine.feedback import Relay
from cvxonline.engine.game import play
from cvxonline.engine.lookahead import Glimpse
from cvxonline.engine.noise import NoisyLoss
from cvxonline.engine.numba.entries import Layout, entry, put_together, taken_apart
from cvxonline.engine.numba.export import Exporter, forget_classes
from cvxonline.engine.numba.identity import Identity, forget_assumptions
from cvxonline.engine.numba.members import add_function, forget_compiled
from cvxonline.engine.player import Player
from cvxonline.losses.rounds import BanditLoss, Loss, Oracles

add_function(play)
_TUPLES = [Loss, BanditLoss, NoisyLoss, Relay, Late, LateValues, Glimpse]
_exporters: dict[Any, Exporter] = {}
# By digest. None where compiling failed, so that it is tried, and said, only once.
_entries: dict[str, Callable[..., Any] | None] = {}
# A comparison may run on threads, which share all that is known of the code.
_lock = threading.Lock()


class Compiled:
    """Plays a player's `rounds` rounds in compiled code, or falls back on Python."""

    def __init__(self, player: Player, rounds: int) -> None:
        self._player, self._rounds = player, rounds
        self._loops: dict[type, _Loop | None] = {}
        self._first: Oracles | None = None

    def play(self, oracles: Oracles, places: tuple[int, int], moves: Moves) -> None:
        """See `Player.play`. The first round is uncompiled, which settles the state's types."""
        player, kind = self._player, type(oracles)
        self._first = self._first or oracles
        if player.rounds and kind not in self._loops:
            self._loops[kind] = _Loop(player, self._learner, self._first, moves)
        loop = self._loops.get(kind)
        with _lock:
            is_ready = loop is not None and loop.prepare(oracles, places)
        if not (loop and is_ready):
            player.play(oracles, places, moves)
            return
        try:
            player.play(oracles, places, moves, loop)
        except Exception as error:
            # Compiled code cannot word an error, so play the same rounds again in Python.
            player.play(oracles, places, moves)
            if not loop.export.notice(oracles):
                self._loops[kind], name = None, describe(player.learner)
                warn(f"{name} goes on uncompiled: its compiled code raised {error!r}")

    @cached_property
    def _learner(self) -> Learner:
        return _tabulated(self._player.learner, self._rounds, {})


class _Loop:
    """`game.play` for one run's oracles of one class."""

    def __init__(self, player: Player, learner: Learner, first: Oracles, moves: Moves) -> None:
        self._player, self._learner, self._first, self._moves = player, learner, first, moves
        self._entries: dict[Layout, Callable[..., Any] | None] = {}

    def prepare(self, oracles: Oracles, places: tuple[int, int]) -> bool:
        """Get ready to play these rounds next. False if they cannot be compiled."""
        if not self._entries:
            self._export(oracles)
        elif not any(self._entries.values()):
            return False
        learner, feedback, context, twin = self._steady
        state, opening = (
            self.export(self._player.state),
            context._replace(t=self._player.rounds + 1),
        )
        arguments = learner, feedback, state, self.export(oracles), places, opening, twin
        self._leaves: list[object] = []
        self._layout = layout = taken_apart(arguments, self._leaves)
        if layout not in self._entries:
            identity = Identity((play, _TUPLES, layout), self.export.names)
            if identity.has_changed:
                _forget()
                self._entries.clear()
                return self.prepare(oracles, places)
            if identity.digest not in _entries:
                _entries[identity.digest] = self._compile(identity)
            self._entries[layout] = _entries[identity.digest]
        self._entry: Any = self._entries[layout]
        return self._entry is not None

    def __call__(self, *given: Any) -> State:
        """Play the rounds that were prepared."""
        record, twin, (start, stop) = self._player.record, self._steady[-1], given[4]
        twin.calls[:] = record.calls
        state = put_together(self._state_layout, iter(self._entry(*self._leaves)))
        record.calls[:] = twin.calls.tolist()
        record.write(self._player.rounds + stop - start, state)
        return state

    @property
    def _state_layout(self) -> Layout:
        return self._layout[3]

    def _export(self, oracles: Oracles) -> None:
        player, learner = self._player, self._learner
        opening = Context(player.domain, 1, player.rng, self._moves)
        steady = learner, player.feedback, opening, player.record
        kinds = _kinds((*steady, oracles))
        if kinds not in _exporters:
            _exporters[kinds] = Exporter(play, _TUPLES, (*steady, player.state, oracles))
        self.export = _exporters[kinds].fresh()
        self.export.notice(self._first)
        self._steady = tuple(map(self.export, steady))

    def _compile(self, identity: Identity) -> Callable[..., Any] | None:
        try:
            with _collector_paused():
                return entry(play, self._layout, self._state_layout, self._leaves, identity)
        except Exception as error:
            # Numba does not raise only its own kinds.
            name = describe(self._player.learner)
            warn(f"{name} runs uncompiled on this problem: {_reason(error)}")
            return None


def _forget() -> None:
    """Drop all that was read from code that has changed. Whole loops stay: they go by digest."""
    _exporters.clear()
    forget_classes()
    forget_compiled()
    forget_assumptions()


@contextmanager
def _collector_paused() -> Iterator[None]:
    # Numba makes millions of objects, and collecting among them is a seventh of the wait.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _kinds(value: object) -> object:
    """What compiled code depends on in a value. It is much quicker to find than Numba's types."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim
    if isinstance(value, tuple):
        return type(value), *map(_kinds, value)
    return (
        (type(value), *map(_kinds, vars(value).values()))
        if dataclasses.is_dataclass(value) or hasattr(value, "tell")
        else type(value)
    )


def _tabulated(learner: Any, rounds: int, tables: dict[int, Array]) -> Learner:
    """The learner with each schedule, its parts' too, as an array: Numba cannot call one.

    A learner shares its schedule with its step rule, so `tables` keeps those made, by id.
    """
    twin = copy.copy(learner)
    for name, value in vars(learner).items():
        if name in getattr(learner, "schedules", ()) and (callable(value) or np.ndim(value)):
            if id(value) not in tables:
                steps = (scheduled(value, t, None) for t in range(1, rounds + 1))
                tables[id(value)] = np.array(list(steps) if callable(value) else value, dtype=float)
            vars(twin)[name] = tables[id(value)]
        elif dataclasses.is_dataclass(value):
            vars(twin)[name] = _tabulated(value, rounds, tables)
    return twin


def _reason(error: Exception) -> str:
    """The innermost complaint of Numba's long report, and the function that it is about."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error) or repr(error))
    lines = [line.strip() for line in text.splitlines()]
    complaints = [
        line
        for line in lines
        if re.match(r"Un|Cannot|Invalid|Use of|No impl|The use|Can't|non-precise", line)
    ]
    place = re.search(r'File "(?:[^"]*/)?([^"/]+)", line (\d+)', text)
    where = f" ({place[1]}, line {place[2]})" if place else ""
    return f"Numba cannot compile its code{where}. {(complaints or lines)[-1][:200]}"
