"""`compile=True`: the loop over rounds under Numba, from the same source."""

from __future__ import annotations

import copy
import dataclasses
import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError

from cvxonline.core.learner import Context, describe
from cvxonline.core.notices import warn
from cvxonline.core.settings import scheduled
from cvxonline.engine.loop import play
from cvxonline.engine.numba.export import Freezer
from cvxonline.engine.numba.pipeline import OPTIONS
from cvxonline.losses.rounds import BanditLoss, Loss

_compiled_play = numba.njit(**OPTIONS)(play)
_freezers: dict[Any, Freezer] = {}
# None where compiling failed, so that it is tried, and said, only once.
_entries: dict[Any, Any] = {}


class CompiledLoop:
    """Stands in for `play` in one run of `rounds` rounds, or falls back on it."""

    def __init__(self, rounds: int) -> None:
        self._rounds = rounds
        self._prepared: dict[Any, Any] = {}
        self._learner: Any = None
        self._first: Any = None

    def __call__(
        self,
        learner: Any,
        state: Any,
        source: Any,
        places: tuple[int, int],
        opening: Context,
        tape: Any,
        queried: Any,
    ) -> Any:
        """See `play`. The first round runs uncompiled, which settles the types of the state."""
        rest = source, places, opening, tape, queried
        if opening.t == tape.first:
            self._first = source
            return play(learner, state, *rest)
        if type(source) not in self._prepared:
            self._prepared[type(source)] = self._prepare(learner, state, *rest)
        if self._prepared[type(source)] is None:
            return play(learner, state, *rest)
        entry, freeze, frozen_learner, frozen_opening, frozen_tape = self._prepared[type(source)]
        rng = opening.rng.bit_generator.state
        starts = [projector.warm_start for projector in opening.domain.projectors]
        frozen_tape.calls[:] = tape.calls
        try:
            context = frozen_opening._replace(t=opening.t)
            state = entry(
                frozen_learner, freeze(state), freeze(source), places, context, frozen_tape, queried
            )
        except Exception as error:
            # Compiled code cannot word an error, so play the same rounds again in Python.
            opening.rng.bit_generator.state = rng
            for projector, start in zip(opening.domain.projectors, starts, strict=True):
                projector.warm_start = start
            if queried is not None:
                queried[opening.t - tape.first :] = np.nan
            state = play(learner, state, *rest)
            if not freeze.notice(source):
                self._prepared[type(source)] = None
                warn(f"{describe(learner)} goes on uncompiled: its compiled code raised {error!r}")
            return state
        tape.calls[:] = frozen_tape.calls.tolist()
        return state

    def _prepare(
        self,
        learner: Any,
        state: Any,
        source: Any,
        places: tuple[int, int],
        opening: Context,
        tape: Any,
        queried: Any,
    ) -> Any:
        self._learner = self._learner or _tabulated(learner, self._rounds)
        roots = [self._learner, state, source, opening, tape]
        kinds = _kinds((self._learner, source, opening.domain, opening.switching, tape))
        if kinds not in _freezers:
            _freezers[kinds] = Freezer(play, [Loss, BanditLoss], roots)
        freeze = _freezers[kinds].fresh()
        freeze.notice(self._first)
        arguments = tuple(map(freeze, (*roots[:3], places, *roots[3:], queried)))
        if (key := _kinds(arguments)) not in _entries:
            _entries[key] = _compile(learner, arguments)
        return _entries[key] and (_entries[key], freeze, arguments[0], *arguments[4:6])


def _compile(learner: Any, arguments: tuple[Any, ...]) -> Any:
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


def _kinds(value: Any) -> Any:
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


def _tabulated(learner: Any, rounds: int) -> Any:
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
