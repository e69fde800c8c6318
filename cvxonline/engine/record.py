"""The one store of what a learner did, round by round."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from cvxonline.core.primitives import Array, set_row
from cvxonline.core.protocols import LossOracle, State
from cvxonline.core.room import zeros_if_room


class Record:
    """The states' decisions and scalar fields: row k is the state before round `first` + k.

    Rows past the player's last round mean nothing, so a round that fails needs no erasing.

    Attributes:
        calls: How often each oracle has been called.
        queried: The points that a bandit asked about in each round; those unused are NaN.
        drawn: The vector that a feedback keeps for each round, if it `draws`.
        losses: The latest rounds' losses by t, for a feedback that has a memory.
        latest: The row, the state and the calls that were written last.
    """

    names: tuple[str, ...]
    write: Callable[[int, State], None]
    latest: tuple[int, State, list[int]]
    exported = frozenset(("write", "first", "calls", "queried", "drawn"))

    def __init__(self, state: State, calls: list[int], queries: int, draws: bool) -> None:
        self.first, self.calls = 1, calls
        self.losses: dict[int, LossOracle] = {}
        self.iterates, self.scalars = np.zeros((1, len(state.x))), np.zeros((1, len(self.names)))
        self.queried = np.zeros((1, queries, len(state.x)))
        self.drawn = np.zeros((1, draws * len(state.x)))
        self.write(0, state)

    def reserve(self, rows: int, advice: str = "") -> None:
        """Make room for this many rows, or raise with the `advice`."""
        arrays = self._tables
        what = f"The record of {rows - 1:,} decisions of {self.iterates.shape[1]:,} entries"
        grown = [zeros_if_room((rows, *each.shape[1:]), what, advice) for each in arrays]
        for new, old in zip(grown, arrays, strict=True):
            new[: len(old)] = old
        self.queried, self.drawn, self.scalars, self.iterates = grown

    def forget_before(self, t: int) -> None:
        """Drop the rounds before round t."""
        kept, self.first = [each[t - self.first :] for each in self._tables], t
        self.queried, self.drawn, self.scalars, self.iterates = kept

    @property
    def _tables(self) -> tuple[Array, ...]:
        return self.queried, self.drawn, self.scalars, self.iterates


def record_class(state: State) -> type[Record]:
    """The `Record` for states of this layout."""
    code = """
def write(self, row, state):
    self.iterates[row] = state.x{scalars}
    self.latest = row, state, self.calls[:]
def write_compiled(self, row, state):
    set_row(self.iterates, row, state.x){scalars}"""
    return with_code(Record, state, code)


def with_code(base: type, state: State, code: str, *kinds: type) -> type:
    """A subclass with these methods, and the `names` of the state's scalar fields.

    The code is straight-line, since Numba cannot loop over a tuple's fields. In it, {scalars}
    writes those to a row of `scalars`, and State0, State1 and so on are the `kinds`.
    """
    names = tuple(name for name, leaf in leaves(state) if np.ndim(leaf) == 0)
    return _subclass(base, names, code, *kinds)


def leaves(state: State, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The arrays and scalars of nested NamedTuples, each with its path, such as `mixer.rate`."""
    is_named = hasattr(state, "_fields")
    for k, value in enumerate(state):
        path = f"{prefix}.{state._fields[k]}".lstrip(".") if is_named else f"{prefix}[{k}]"
        if isinstance(value, tuple):
            yield from leaves(value, path)
        else:
            yield path, value


@lru_cache
def _subclass(base: type, names: tuple[str, ...], code: str, *kinds: type) -> type:
    # The names are identifiers.
    scalars = "".join(f"; self.scalars[row, {k}] = state.{name}" for k, name in enumerate(names))
    scope = {f"State{k}": kind for k, kind in enumerate(kinds)}
    members: dict[str, Any] = {"names": names}
    exec(code.format(scalars=scalars), {"__name__": __name__, "set_row": set_row, **scope}, members)
    return type(base.__name__, (base,), members)
