"""The loop over rounds. The same source runs in Python and under Numba."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array, set_row
from cvxonline.losses.rounds import BanditLoss, Loss


def play(
    learner: Any,
    state: Any,
    source: Any,
    places: tuple[int, int],
    opening: Context,
    tape: Any,
    queried: Any,
) -> Any:
    """Play the rounds of a source between two places, the first in the context `opening`."""
    domain, first, rng, switching = opening
    calls, row = tape.calls, first - tape.first
    for k in range(places[1] - places[0]):
        context = Context(domain, first + k, rng, switching)
        if queried is None:
            state = learner.update(state, Loss(source, places[0] + k, calls), context)
        else:
            state = learner.update(
                state, BanditLoss(Loss(source, places[0] + k, calls), queried[row + k]), context
            )
        tape.write(row + k + 1, state)
    return state


class Tape:
    """Where the states' decisions and scalar fields go: row k is the state after k rounds.

    Attributes:
        first: The number t of the first round.
        calls: How often each oracle has been called.
    """

    names: tuple[str, ...]
    write: Any

    def __init__(self, state: Any, count: int, first: int, calls: Any) -> None:
        self.first, self.calls = first, calls
        self.iterates = np.zeros((count + 1, len(state.x)))
        self.scalars = np.zeros((len(self.names), count + 1))
        self.write(0, state)

    @property
    def trace(self) -> dict[str, Array]:
        """Each scalar field after each round."""
        return dict(zip(self.names, self.scalars[:, 1:], strict=True))


def tape_class(state: Any) -> type[Tape]:
    """The `Tape` for states of this layout."""
    return _tape_class(tuple(name for name, leaf in leaves(state) if np.ndim(leaf) == 0))


def leaves(state: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The arrays and scalars of nested NamedTuples, each with its path, such as `mixer.rate`."""
    is_named = hasattr(state, "_fields")
    for k, value in enumerate(state):
        path = f"{prefix}.{state._fields[k]}".lstrip(".") if is_named else f"{prefix}[{k}]"
        if isinstance(value, tuple):
            yield from leaves(value, path)
        else:
            yield path, value


@lru_cache
def _tape_class(names: tuple[str, ...]) -> type[Tape]:
    # Straight-line code, since Numba cannot loop over a tuple's fields. The names are identifiers.
    lines = ["def write(self, row, state):", "    set_row(self.iterates, row, state.x)"]
    lines += [f"    self.scalars[{k}, row] = state.{name}" for k, name in enumerate(names)]
    namespace: dict[str, Any] = {"__name__": __name__, "set_row": set_row}
    exec("\n".join(lines), namespace)
    return type("Tape", (Tape,), {"names": names, "write": namespace["write"]})
