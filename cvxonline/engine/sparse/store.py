"""The whole vectors of a learner's state, of which a round reads and writes a few entries."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cvxonline.core.primitives import Array, dot, set_row, total
from cvxonline.core.protocols import State
from cvxonline.core.trail import truncated
from cvxonline.engine.record import leaves, with_code
from cvxonline.losses.touches import SPARE

# The rows of `vectors`. Any others follow.
_X, _ORIGIN, _OTHERS = range(3)
# The entries of `totals`: the drift that is owed, |x - origin|^2, (x - origin)'origin, |origin|^2,
# and then the sum of each other vector.
_OWED, _TRAVEL, _ALONG, _START, _SUMS = range(5)
# A factor that is owed stays this far from underflow and overflow.
_LEAST_FACTOR = 1e-100
# The last spare entry is at least the root of this share of |x|^2, which changes no sum, so that
# the round's factor can be read off it.
_PROBE = 1e-40


class Store:
    """Takes the place of the `Record`. `store_class` adds the code for one layout of state.

    A round's short vectors end in two spare entries that stand for all the untouched ones. For `x`
    and `origin` they are coordinates in the plane of the two, so that lengths, distances and inner
    products are those of the whole vectors. For any other vector they keep the sum.

    What the rounds do to untouched entries of `x` is owed until they are read: a common factor, or
    a pull towards 0 since the entry's stamp.

    Args:
        state: The first state.
        rounds: How many there will be.
        scales: Whether rounds multiply the untouched entries.
        threshold: That of the truncation, if rounds pull them.
    """

    names: tuple[str, ...]
    write: Callable[[int, State], None]
    opened: Callable[[State, Array], State]
    close: Callable[[State, Array], None]
    exported = frozenset(("write", "first", "calls", "gather", "scatter", "opened", "close"))

    def __init__(self, state: State, rounds: int, scales: bool, threshold: float | None) -> None:
        self.first, self.calls, paths = 1, [0, 0, 0], vector_paths(state)
        self.scalars, own = np.zeros((rounds + 1, len(self.names))), dict(leaves(state))
        self.vectors = np.array([own[p] if p else 0.0 * state.x for p in paths], dtype=float)
        self.threshold, self.scales = threshold, scales
        self.is_centred = not self.vectors[_ORIGIN].any()
        self.stamps = np.zeros(0 if threshold is None else len(state.x))
        self.totals = np.zeros(_SUMS + len(paths) - _OTHERS)
        self.totals[_OWED] = threshold is None
        self.settle()

    def gather(self, columns: Array) -> Array:
        """The short vectors, a row each."""
        entries, totals, count = self.take(columns), self.totals, len(columns)
        x, origin = entries[_X], entries[_ORIGIN]
        if self.threshold is not None:
            touched = x[:count]
            pulled = truncated(touched, totals[_OWED] - self.stamps[columns], self.threshold)
            touched *= 0.0
            touched += pulled
        elif self.scales:
            x *= totals[_OWED]
        travel, along, start = self.products(x, origin)
        travel, start = max(totals[_TRAVEL] - travel, 0.0), max(totals[_START] - start, 0.0)
        origin[count], most = math.sqrt(start), math.sqrt(travel)
        along = min(max((totals[_ALONG] - along) / origin[count], -most), most) if start else 0.0
        least = _PROBE * (totals[_TRAVEL] + totals[_START]) * self.scales
        x[count], x[count + 1] = origin[count] + along, math.sqrt(max(travel - along**2, least))
        for row in range(_OTHERS, len(entries)):
            rest = totals[_SUMS + row - _OTHERS] - total(entries[row])
            entries[row, count] = entries[row, count + 1] = rest / SPARE
        return entries

    def scatter(
        self, columns: Array, entries: Array, spare: tuple[float, float], drift: float, kept: Array
    ) -> None:
        """Write the short vectors back, and the touched entries of x to `kept` too.

        `spare` is how x ended before the round, and `drift` the round's factor or pull.
        """
        totals, x, count = self.totals, entries[_X], len(columns)
        factor = drift if self.scales else 1.0
        x[count], x[count + 1] = factor * spare[0], factor * spare[1]
        totals[_TRAVEL], totals[_ALONG], _ = self.products(x, entries[_ORIGIN])
        for row in range(_OTHERS, len(entries)):
            totals[_SUMS + row - _OTHERS] = total(entries[row])
        if self.threshold is not None:
            totals[_OWED] += drift
            self.stamps[columns] = totals[_OWED]
        elif self.scales:
            totals[_OWED] *= drift
            if not _LEAST_FACTOR < abs(totals[_OWED]) < 1 / _LEAST_FACTOR:
                self.pay()
        self.put(columns, entries, 1.0 / totals[_OWED] if self.scales else 1.0, kept)

    def settle(self) -> None:
        """Make `vectors` the true ones, and rid `totals` of the rounding that they gathered."""
        if self.scales or self.threshold is not None:
            self.pay()
        totals, vectors = self.totals, self.vectors
        totals[_TRAVEL : _START + 1] = self.products(vectors[_X], vectors[_ORIGIN])
        totals[_SUMS:] = vectors[_OTHERS:].sum(axis=1)

    def pay(self) -> None:
        """Apply the drift that is owed to all of x."""
        x, owed = self.vectors[_X], self.totals[_OWED]
        if self.threshold is not None:
            set_row(self.vectors, _X, truncated(x, owed - self.stamps, self.threshold))
            self.stamps.fill(0.0)
            self.totals[_OWED] = 0.0
        else:
            x *= owed
            self.totals[_OWED] = 1.0

    def products(self, x: Array, origin: Array) -> tuple[float, float, float]:
        """|x - origin|^2, (x - origin)'origin and |origin|^2."""
        if self.is_centred:
            return dot(x, x), 0.0, 0.0
        travel = x - origin
        return dot(travel, travel), dot(travel, origin), dot(origin, origin)

    def take(self, columns: Array) -> Array:
        """Some columns of `vectors`, and the spare ones as zeros."""
        entries = np.zeros((len(self.vectors), len(columns) + SPARE))
        entries[:, :-SPARE] = self.vectors.take(columns, axis=1)
        return entries

    def take_compiled(self, columns: Array) -> Array:
        vectors = self.vectors
        entries = np.zeros((len(vectors), len(columns) + SPARE))
        for row in range(len(vectors)):
            for k in range(0 if row == _ORIGIN and self.is_centred else len(columns)):
                entries[row, k] = vectors[row, columns[k]]
        return entries

    def put(self, columns: Array, entries: Array, factor: float, kept: Array) -> None:
        """Undo `take`, with x times `factor`. x itself goes to `kept`."""
        kept[:] = entries[_X, :-SPARE]
        self.vectors[_X].put(columns, factor * kept)
        for row in range(_OTHERS, len(entries)):
            self.vectors[row].put(columns, entries[row])

    def put_compiled(self, columns: Array, entries: Array, factor: float, kept: Array) -> None:
        vectors = self.vectors
        for k in range(len(columns)):
            kept[k] = entries[_X, k]
            vectors[_X, columns[k]] = factor * kept[k]
        for row in range(_OTHERS, len(entries)):
            for k in range(len(columns)):
                vectors[row, columns[k]] = entries[row, k]


def vector_paths(state: State) -> tuple[str | None, ...]:
    """The path of each row of `Store.vectors`. The origin's is None if the state has none."""
    paths = [path for path, leaf in leaves(state) if np.ndim(leaf) and path != "x"]
    origin = next((path for path in paths if path.split(".")[-1] == "origin"), None)
    return "x", origin, *(path for path in paths if path != origin)


def store_class(state: State) -> type[Store]:
    """The `Store` for states of this layout."""
    paths, kinds = vector_paths(state), list[type]()

    def rebuilt(value: Any, path: str) -> str:
        if not isinstance(value, tuple):
            return f"entries[{paths.index(path[1:])}]" if np.ndim(value) else f"state{path}"
        kinds.append(type(value))
        name, fields = f"State{len(kinds) - 1}", value._asdict().items()  # type: ignore[attr-defined]
        return f"{name}({', '.join(rebuilt(each, f'{path}.{field}') for field, each in fields)})"

    rows = (f"set_row(entries, {k}, state.{path})" for k, path in enumerate(paths) if k != _ORIGIN)
    code = f"""
def write(self, row, state): pass{{scalars}}
def opened(self, state, entries): return {rebuilt(state, "")}
def close(self, state, entries): {"; ".join(rows)}"""
    return with_code(Store, state, code, *kinds)
