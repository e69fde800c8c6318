"""A feasible set for each round."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np

from cvxonline.core.errors import EmptySetError, Error
from cvxonline.core.kinds import Route
from cvxonline.core.primitives import Array
from cvxonline.losses.block import Block
from cvxonline.losses.rewriting import unrolled
from cvxonline.sets.building import SetBuilder
from cvxonline.sets.domain import Domain
from cvxonline.solvers.linear import Cut


class MovingSets:
    """Stands in for a `Domain` wherever rounds go by rows: row k belongs to set k."""

    is_round = False

    def __init__(self, sets: Sequence[Domain], block: Block) -> None:
        self.sets, self.block, self.dimension = sets, block, sets[0].dimension
        self.whole_space = sets[0].whole_space

    @staticmethod
    def build(
        block: Block,
        builder: SetBuilder,
        name: Callable[[int], str],
        explaining: Callable[[int], AbstractContextManager[None]],
    ) -> MovingSets:
        """The set of each round of a block of constraints.

        `name` names a round, and `explaining` adds to the errors raised about its set.
        """
        sets = []
        for position in range(block.count):
            try:
                with explaining(position):
                    sets.append(builder(block.take(np.array([position]))))
                    sets[-1].is_moving = True
                    sets[-1].require_member()
            except Error as error:
                raise type(error)(f"In {name(position)}: {error}") from None
        return MovingSets(sets, block)

    def at(self, position: int) -> Domain:
        """The set of one round."""
        return self.sets[position]

    def take(self, rounds: Array) -> MovingSets:
        """The sets of some rounds."""
        return MovingSets([self.sets[k] for k in rounds], self.block.take(rounds))

    def intersection(self, solver: str | None) -> Domain:
        """The decisions that are feasible in every round."""
        try:
            domain = SetBuilder(self.dimension, solver)(unrolled(self.block, self.dimension))
            domain.require_member()
        except EmptySetError:
            raise EmptySetError(
                "No decision is feasible in every round, so there is no static comparator and no "
                "static regret. Dynamic regret is still defined."
            ) from None
        return domain

    def fresh(self) -> MovingSets:
        """These sets as they are. Each serves one round, so it is not worth preparing."""
        return self

    without_solver = fresh

    def constraints(self, count: int) -> Block:
        """The constraints of each round."""
        return self.block

    def project_many(self, rows: Array) -> Array:
        """Each row's nearest point in its own set."""
        return self._each(lambda own, row: own.project_many(row), rows)

    def repair(self, lifted: Array) -> Array:
        """See `Domain.repair`."""
        return self._each(lambda own, row: own.repair(row), lifted)

    def support(self, directions: Array) -> Array:
        """Each set's support function at its own row."""
        return self._each(lambda own, row: own.support(row), directions)

    def contains(self, points: Array) -> Array:
        """Whether each row is in its own set."""
        return self._each(lambda own, row: own.contains(row), points)

    def minimise_quadratics(self, *arrays: Array) -> tuple[Array, Cut | None]:
        """See `Domain.minimise_quadratics`."""

        def joined(own: Domain, *rows: Array) -> Array:
            point, cut = own.minimise_quadratics(*rows)
            return np.column_stack([point, *(cut or Cut.trivial(point.shape))])

        ends = np.cumsum([self.dimension, self.dimension, 1])
        points, normals, levels, sizes = np.split(self._each(joined, *arrays), ends, axis=1)
        return points, Cut(normals, levels[:, 0], sizes)

    @cached_property
    def enclosure(self) -> MovingSets:
        """Each set's enclosure."""
        return MovingSets([own.enclosure for own in self.sets], self.block)

    @cached_property
    def center(self) -> Array:
        """Each set's centre."""
        return np.array([own.center for own in self.sets])

    @cached_property
    def size(self) -> Array:
        """Each set's typical length."""
        return np.array([own.size for own in self.sets])

    @cached_property
    def widths(self) -> Array:
        """Each set's typical extents."""
        return np.array([own.widths for own in self.sets])

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The corners of each set's box."""
        lower, upper = np.array([own.bounds for own in self.sets]).swapaxes(0, 1)
        return lower, upper

    @cached_property
    def lifted_bounds(self) -> tuple[Array, Array]:
        """The same with the auxiliary variables."""
        lower, upper = np.array([own.general.lifted_bounds for own in self.sets]).swapaxes(0, 1)
        return lower, upper

    @cached_property
    def diameter(self) -> float:
        """The largest of the diameters."""
        return max(own.diameter for own in self.sets)

    @cached_property
    def has_quadratic_route(self) -> bool:
        """Whether every set has one."""
        return all(own.has_quadratic_route for own in self.sets)

    @cached_property
    def route(self) -> Route:
        """The least exact of the sets' routes."""
        return max(own.route for own in self.sets)

    @cached_property
    def method(self) -> str:
        """The ways in which the sets are projected on."""
        return " and ".join(dict.fromkeys(own.method for own in self.sets))

    @cached_property
    def name(self) -> str:
        """The kinds of set that occur."""
        return " or ".join(dict.fromkeys(own.name for own in self.sets)) + ", changing by the round"

    def _each(self, function: Callable[..., Array], *arrays: Array) -> Array:
        return np.concatenate(
            [function(own, *(a[k : k + 1] for a in arrays)) for k, own in enumerate(self.sets)]
        )


# Whatever takes its rounds by rows takes either, and uses only the members that both have.
Sets = Domain | MovingSets
