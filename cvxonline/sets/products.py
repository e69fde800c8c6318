"""Sets that constrain separate entries of the decision separately."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from cvxonline.core.calls import interpreted
from cvxonline.core.primitives import Array
from cvxonline.core.rounding import sum_error, upper_norm
from cvxonline.sets.domain import Domain
from cvxonline.solvers.linear import Rows
from cvxonline.solvers.quadratic import Projector


class ProductSet(Domain):
    """Each of `parts` on its own `entries`, which between them are all the entries."""

    def __init__(self, parts: Sequence[Domain], entries: Sequence[Array]) -> None:
        self.parts, self.entries, self.dimension = list(parts), entries, sum(map(len, entries))
        counts = Counter(part.name for part in parts)
        names = (f"{n} x {name}" if n > 1 else name for name, n in counts.items())
        self.name = "product of " + ", ".join(names)
        self.route = max(part.route for part in parts)
        self.method = " and ".join(dict.fromkeys(part.method for part in parts))

    @interpreted
    def project(self, y: Array) -> Array:
        return self._assembled(lambda part, own: part.project(y[own]))

    def project_many(self, rows: Array) -> Array:
        return self._assembled(lambda part, own: part.project_many(rows[:, own]))

    def support(self, directions: Array) -> Array:
        each = np.array([part.support(directions[..., own]) for part, own in self._pairs])
        return each.sum(axis=0) + sum_error(len(each)) * np.abs(each).sum(axis=0)

    def holds(self, points: Array) -> Array:
        return np.all([part.holds(points[:, own]) for part, own in self._pairs], axis=0)

    def repair(self, lifted: Array) -> Array:
        return self._assembled(lambda part, own: part.repair(lifted[:, own]))

    @interpreted
    def extreme(self, direction: Array) -> Array:
        return self._assembled(lambda part, own: part.extreme(direction[own]))

    @cached_property
    def center(self) -> Array:
        return self._assembled(lambda part, _: part.center)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        lower, upper = self._assembled(lambda part, _: np.array(part.bounds))
        return lower, upper

    @cached_property
    def real_bounds(self) -> tuple[Array, Array]:
        lower, upper = self._assembled(lambda part, _: np.array(part.real_bounds))
        return lower, upper

    @cached_property
    def widths(self) -> Array:
        return self._assembled(lambda part, _: part.widths)

    @cached_property
    def normals(self) -> Array:
        return self._stacked([part.normals for part in self.parts])

    @cached_property
    def diameter(self) -> float:
        return upper_norm(np.array([part.diameter for part in self.parts]))

    @cached_property
    def radius(self) -> float:
        return upper_norm(np.array([part.radius for part in self.parts]))

    @cached_property
    def inradius(self) -> float:
        return min(part.inradius for part in self.parts)

    @cached_property
    def is_affine(self) -> bool:
        return all(part.is_affine for part in self.parts)

    @property
    def enclosure(self) -> Domain:
        return ProductSet([part.enclosure for part in self.parts], self.entries)

    @cached_property
    def rows(self) -> Rows | None:
        each = [part.rows for part in self.parts if part.rows is not None]
        if len(each) < len(self.parts):
            return None
        ends = [np.array(rows[1:]) for rows in each]
        own = self._assembled(lambda part, _: np.array(part.rows[1:])[:, : part.dimension])
        others = (end[:, part.dimension :] for end, part in zip(ends, self.parts, strict=True))
        return Rows(self._stacked([rows.matrix for rows in each]), *np.hstack([own, *others]))

    def require_member(self) -> None:
        for part in self.parts:
            part.require_member()

    def fresh(self) -> Domain:
        twin = copy.copy(self)
        twin.parts = [part.fresh() for part in self.parts]
        return twin

    @property
    def projectors(self) -> list[Projector]:
        return [projector for part in self.parts for projector in part.projectors]

    @property
    def _pairs(self) -> Iterator[tuple[Domain, Array]]:
        return zip(self.parts, self.entries, strict=True)

    def _assembled(self, function: Callable[..., Array]) -> Array:
        pieces = [function(part, own) for part, own in self._pairs]
        whole = np.empty((*pieces[0].shape[:-1], self.dimension))
        for piece, own in zip(pieces, self.entries, strict=True):
            whole[..., own] = piece
        return whole

    def _stacked(self, matrices: Sequence[Array]) -> Array:
        stacked, start = np.zeros((sum(map(len, matrices)), self.dimension)), 0
        for matrix, own in zip(matrices, self.entries, strict=True):
            stacked[start : start + len(matrix), own] = matrix
            start += len(matrix)
        return stacked
