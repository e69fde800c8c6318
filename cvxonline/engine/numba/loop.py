"""`compile=True`: the loop over rounds under Numba, from the same source."""

from __future__ import annotations

import copy
import dataclasses
import gc
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError

from cvxonline.core.learner import Context, Learner, describe
from cvxonline.core.notices import warn
from cvxonline.core.protocols import Moves, State
from cvxonline.core.settings import scheduled
from cvxonline.engine.game import play
from cvxonline.engine.numba.export import Exporter
from cvxonline.engine.numba.pipeline import OPTIONS
from cvxonline.engine.player import Player
from cvxonline.losses.rounds import BanditLoss, Loss, Oracles

_compiled_play = numba.njit(**OPTIONS)(play)
_exporters: dict[Any, Exporter] = {}
# None where compiling failed, so that it is tried, and said, only once.
_entries: dict[Any, Any] = {}


class Compiled:
    """Plays a player's `rounds` rounds in compiled code, or falls back on Python."""

    def __init__(self, player: Player, rounds: int) -> None:
        self._player, self._rounds = player, rounds
        self._loops: dict[type, tuple[Callable[..., State], Exporter] | None] = {}

    def play(self, oracles: Oracles, places: tuple[int, int], moves: Moves) -> None:
        """See `Player.play`. The first round is uncompiled, which settles the state's types."""
        player, kind = self._player, type(oracles)
        if not player.rounds:
            self._first = oracles
        elif kind not in self._loops:
            self._loops[kind] = self._prepare(oracles, moves)
        if (ready := self._loops.get(kind)) is None:
            player.play(oracles, places, moves)
            return
        try:
            player.play(oracles, places, moves, ready[0])
        except Exception as error:
            # Compiled code cannot word an error, so play the same rounds again in Python.
            player.play(oracles, places, moves)
            if not ready[1].notice(oracles):
                self._loops[kind], name = None, describe(player.learner)
                warn(f"{name} goes on uncompiled: its compiled code raised {error!r}")

    @cached_property
    def _learner(self) -> Learner:
        return _tabulated(self._player.learner, self._rounds)

    def _prepare(
        self, oracles: Oracles, moves: Moves
    ) -> tuple[Callable[..., State], Exporter] | None:
        player, record = self._player, self._player.record
        opening = Context(player.domain, 1, player.rng, moves)
        roots = self._learner, player.feedback, player.state, oracles, (0, 0), opening, record
        kinds = _kinds((*roots[:2], oracles, player.domain, moves, record))
        if kinds not in _exporters:
            _exporters[kinds] = Exporter(play, [Loss, BanditLoss], roots)
        export = _exporters[kinds].fresh()
        export.notice(self._first)
        arguments = learner, feedback, _, _, _, context, twin = tuple(map(export, roots))
        if (key := _kinds(arguments)) not in _entries:
            _entries[key] = _compile(player.learner, arguments)

        def loop(*given: object) -> State:
            state, oracles, places = map(export, given[2:5])
            twin.calls[:], opening = record.calls, context._replace(t=player.rounds + 1)
            state = _entries[key](learner, feedback, state, oracles, places, opening, twin)
            record.calls[:] = twin.calls.tolist()
            record.write(player.rounds + places[1] - places[0], state)
            return state

        return _entries[key] and (loop, export)


def _compile(learner: Learner, arguments: tuple[Any, ...]) -> Callable[..., Any] | None:
    try:
        with _collector_paused():
            return _compiled_play.compile(tuple(map(numba.typeof, arguments)))
    except (NumbaError, numba.core.errors.UnsupportedBytecodeError) as error:
        warn(f"{describe(learner)} runs uncompiled on this problem: {_reason(error)}")
        return None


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
        if dataclasses.is_dataclass(value)
        else type(value)
    )


def _tabulated(learner: Any, rounds: int) -> Learner:
    """The learner with each schedule, its parts' too, as an array: Numba cannot call one."""
    twin = copy.copy(learner)
    for name, value in vars(learner).items():
        if name in getattr(learner, "schedules", ()) and (callable(value) or np.ndim(value)):
            table = (
                [scheduled(value, t, None) for t in range(1, rounds + 1)]
                if callable(value)
                else value
            )
            vars(twin)[name] = np.array(table, dtype=float)
        elif dataclasses.is_dataclass(value):
            vars(twin)[name] = _tabulated(value, rounds)
    return twin


def _reason(error: Exception) -> str:
    """The innermost complaint of Numba's long report, and the function that it is about."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    lines = [line.strip() for line in text.splitlines()]
    complaints = [
        line
        for line in lines
        if re.match(r"Un|Cannot|Invalid|Use of|No impl|The use|Can't|non-precise", line)
    ]
    place = re.search(r'File "(?:[^"]*/)?([^"/]+)", line (\d+)', text)
    where = f" ({place[1]}, line {place[2]})" if place else ""
    return f"Numba cannot compile its code{where}. {(complaints or lines)[-1][:200]}"
