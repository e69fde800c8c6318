"""The best points for a few consecutive rounds, again and again, given the points before them.

All the rounds are made canonical together, and a window's arrays are slices of theirs.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp

from cvxonline.core.primitives import Array
from cvxonline.minimise.canonical import DISTANT, ONE_ROW, Canonical, plain_rows
from cvxonline.solvers.conic import Piece
from cvxonline.solvers.repeated import MOST_DENSE, Answer, Cones, Limits, Repeated

# So many windows' matrices are kept, with their factors.
_KEPT = 8
_Kept = TypeVar("_Kept")


class Entries(NamedTuple):
    """Those of a sparse matrix, in order of their rounds. Round t has those from `starts[t]` on."""

    rows: Array
    columns: Array
    values: Array
    is_linked: Array
    starts: list[int]

    @staticmethod
    def of(parts: Sequence[tuple[Array, ...]], count: int) -> Entries:
        """From parts that have each entry's round, and then its first four fields."""
        rounds, *fields = map(np.concatenate, zip(*parts, strict=True))
        order = np.flatnonzero(fields[2])
        order = order[np.argsort(rounds[order], kind="stable")]
        starts = np.searchsorted(rounds[order], np.arange(count + 1)).tolist()
        return Entries._make([*(each[order] for each in fields), starts])

    def within(self, start: int, stop: int, weight: float) -> tuple[Array, Array, Array]:
        """Rows, columns and values in some rounds, with `weight` on those that link rounds."""
        own = slice(self.starts[start], self.starts[stop])
        values = self.values[own]
        if weight != 1:
            values = np.where(self.is_linked[own], weight * values, values)
        return self.rows[own], self.columns[own], values


class Windows:
    """Pieces of unit size, of which the last holds each round's own constraints.

    Args:
        terms: Each piece, after the positions of its rounds and before whether it is a limit.
        lag: How far back a round looks. No window starts before that round.
        decided: Those of a point's entries that are the decision. No round looks back on the rest.
    """

    def __init__(
        self, terms: Sequence[tuple[Array, Piece, bool]], lag: int, decided: slice
    ) -> None:
        rounds, pieces, _ = zip(*terms, strict=True)
        self._lag, count = lag, len(rounds[-1])
        width = pieces[-1].block.program.dimension
        # The past may bring a distant limit near.
        plain = [k and plain_rows(p.block, np.inf if p.taps > 1 else DISTANT) for _, p, k in terms]
        forms = [own or Canonical([p.block]) for own, p in zip(plain, pieces, strict=True)]
        # Each round's point is followed by the variables of its atoms.
        owners = [own[form.rounds] for own, form in zip(rounds, forms, strict=True)]
        sizes = [piece.block.count * piece.block.program.dimension for piece in pieces]
        extras = [own[size:] for own, size in zip(owners, sizes, strict=True)]
        places, self._columns = _in_order([np.repeat(np.arange(count), width), *extras], count)
        self._points, total = places[0].reshape(count, width), self._columns[-1]
        self._decisions = self._points[:, decided]
        every = sp.eye_array(total, format="csr")
        cones = [(k, cone) for k, form in enumerate(forms) for cone in form.cones]
        if not forms[-1].cones:
            # So that no window is without rows.
            cones += [(-1, Cones(0 * every[:count, : sizes[-1]], np.ones(count), ONE_ROW))]
        heights = [np.repeat(rounds[k], len(c.offset) // len(rounds[k])) for k, c in cones]
        lines, self._rows = _in_order(heights, count)
        hessian, slope, constant, matrix, maps = [], [], [], [], []
        for (at, piece, _), own, form, extra in zip(terms, owners, forms, places[1:], strict=True):
            taps = sp.eye_array(piece.block.program.dimension // piece.taps, width)
            by_points = sp.kron(piece.mixing, taps, "csr") @ every[places[0]]
            maps.append(to := sp.vstack([by_points, every[extra]], "csr"))
            is_linked = piece.taps > 1 or piece.mixing.min() < 0
            constant.append((at, at, at, form.constants, np.full(len(at), is_linked)))
            i, j, values = _listed(form.hessian @ to)
            n, rows, weights = _listed(to[i])
            hessian.append((own[i[n]], rows, j[n], weights * values[n], np.full(len(n), is_linked)))
            i, j, values = _listed(to)
            slope.append((own[i], j, j, values * form.slope[i], np.full(len(j), is_linked)))
        self._offset = np.zeros(self._rows[-1])
        self._kinds: list[list[Any]] = [[] for _ in range(count)]
        for (k, cone), height, line in zip(cones, heights, lines, strict=True):
            i, j, values = _listed(cone.matrix @ maps[k])
            matrix.append((height[i], line[i], j, values, np.zeros(len(i), dtype=bool)))
            self._offset[line] = cone.offset
            for t in rounds[k].tolist():
                self._kinds[t] += cone.kinds
        self._hessian, self._slope, self._constant, self._matrix = (
            Entries.of(each, count) for each in (hessian, slope, constant, matrix)
        )
        self._shapes = [
            _alike(self._hessian, self._columns, self._columns, self._kinds),
            _alike(self._matrix, self._rows, self._columns, self._kinds),
        ]
        self._limits: dict[Hashable, tuple[Limits, Any]] = {}
        self._programs: dict[Hashable, tuple[Any, ...]] = {}

    def plan(self, start: int, stop: int, past: Array, weight: float) -> Answer | None:
        """The best points and their cost, or None if no points are feasible.

        `past` has the `lag` points before. Costs that link rounds count `weight` times.
        """
        of_limits = tuple(self._shapes[1][start:stop])
        key = weight, of_limits, *self._shapes[0][start:stop]
        if (posed := self._programs.get(key)) is None:
            posed = _kept(self._programs, key, self._posed(start, stop, weight, of_limits))
        (program, pulls, shift, of_past), given = posed, past.ravel()
        base, first, last = (self._columns[t] for t in (start - self._lag, start, stop))
        _, columns, values = self._slope.within(start, stop, weight)
        slope = np.bincount(columns - base, values, last - base)
        pull, offset = pulls @ given, self._offset[self._rows[start] : self._rows[stop]]
        found = program.solve(slope[first - base :] + pull[: last - first], offset + shift @ given)
        if found is None:
            return None
        value = found.value + sum(self._constant.within(start, stop, weight)[2].tolist())
        value += given.dot(slope[of_past] + pull[last - first :] / 2)
        return Answer(found.v[self._points[start:stop] - first], value, *found[2:])

    def _posed(self, start: int, stop: int, weight: float, of_limits: Hashable) -> tuple[Any, ...]:
        if (limits := self._limits.get(of_limits)) is None:
            matrix, shift = self._split(start, stop)
            kinds = list(chain.from_iterable(self._kinds[start:stop]))
            limits = _kept(self._limits, of_limits, (Limits(matrix, kinds), shift))
        hessian, pulls = self._split(start, stop, weight)
        past = self._decisions[start - self._lag : start].ravel() - self._columns[start - self._lag]
        return Repeated(hessian[: hessian.shape[1]], limits[0]), pulls, limits[1], past

    def _split(self, start: int, stop: int, weight: float | None = None) -> tuple[Any, Any]:
        """The columns for a window's variables, and for the past's decisions; dense if few.

        They are those of the cones' matrix, or with a `weight` those of the Hessian.
        """
        base, first, last = (self._columns[t] for t in (start - self._lag, start, stop))
        size, past = last - first, self._decisions[start - self._lag : start].ravel()
        places, width = np.arange(base - first, size), size + len(past)
        places[past - base] = np.arange(size, width)
        if weight is None:
            i, j, values = self._matrix.within(start, stop, 1.0)
            i, height = i - self._rows[start], self._rows[stop] - self._rows[start]
        else:
            i, j, values = self._hessian.within(start, stop, weight)
            i, height = places[i - base], width
        if size > MOST_DENSE:
            whole = sp.csc_array((values, (i, places[j - base])), shape=(height, width))
        else:
            whole = np.bincount(i * width + places[j - base], values, height * width)
            whole = whole.reshape(height, width)
        return whole[:, :size].astype(float), whole[:, size:].astype(float)


def _listed(matrix: sp.csr_array) -> tuple[Array, Array, Array]:
    entries = matrix.tocoo()
    return entries.row, entries.col, entries.data


def _kept(store: dict[Hashable, _Kept], key: Hashable, value: _Kept) -> _Kept:
    if len(store) == _KEPT:
        store.clear()
    return store.setdefault(key, value)


def _alike(
    entries: Entries, tops: list[int], lefts: list[int], kinds: list[list[Any]]
) -> list[int]:
    """A number for each round, which it shares with those that have the same entries and cones."""
    rounds = np.repeat(np.arange(len(kinds)), np.diff(entries.starts))
    rows, columns = entries.rows - np.array(tops)[rounds], entries.columns - np.array(lefts)[rounds]
    table = np.column_stack([rows, columns, entries.values, entries.is_linked])
    pairs, numbers = zip(pairwise(entries.starts), kinds, strict=True), dict[Hashable, int]()
    keys = ((table[start:stop].tobytes(), *map(id, own)) for (start, stop), own in pairs)
    return [numbers.setdefault(key, len(numbers)) for key in keys]


def _in_order(rounds: list[Array], count: int) -> tuple[list[Array], list[int]]:
    """Where some arrays' items go if all are sorted by round, and where each round starts."""
    joined = np.concatenate(rounds)
    places = np.argsort(np.argsort(joined, kind="stable"))
    starts = np.cumsum([0, *np.bincount(joined, minlength=count)]).tolist()
    return np.split(places, np.cumsum([len(each) for each in rounds]))[:-1], starts
