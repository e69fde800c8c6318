"""A feasible set for each round."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np

from cvxonline.core.arrays import quietly
from cvxonline.core.errors import EmptySetError, Error
from cvxonline.core.kinds import Route
from cvxonline.core.primitives import Array, norm
from cvxonline.core.rounding import finite_part
from cvxonline.core.tolerances import EVEN
from cvxonline.losses.block import Block
from cvxonline.losses.cones import NonPositive
from cvxonline.losses.rewriting import reshaped_by_data
from cvxonline.sets.batches import Polyhedra
from cvxonline.sets.boxes import Box, RoundBoxes
from cvxonline.sets.building import SetBuilder
from cvxonline.sets.domain import Domain
from cvxonline.sets.membership import Framed
from cvxonline.sets.polyhedra import Polyhedron, RoundPolyhedron
from cvxonline.sets.round_cones import Cones, RoundCones
from cvxonline.solvers.descent import damped
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.linear import Cut, Rows
from cvxonline.solvers.quadratic import minimise_quadratics


class MovingSets:
    """Stands in for a `Domain` wherever rounds go by rows: row k belongs to set k.

    Args:
        sets: The sets.
        block: Their constraints.
        builder: What made them, if that knows the constraints' structure.
        is_apart: No set may have a bearing on another's centre.
    """

    is_round = False

    def __init__(
        self,
        sets: Sequence[Domain],
        block: Block,
        builder: SetBuilder | None = None,
        is_apart: bool = False,
    ) -> None:
        self.sets, self.block, self.dimension = sets, block, sets[0].dimension
        self._builder, self._is_apart = builder, is_apart

    @cached_property
    def whole_space(self) -> Domain:
        """The set of all points of this dimension."""
        return Box.everything(self.dimension)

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
        sets = builder.together(block)
        for position in sorted(set(range(block.count)) - sets.keys()):
            try:
                with explaining(position):
                    sets[position] = own = builder.one(block, position)
                    own.is_moving = True
                    own.require_member()
            except Error as error:
                raise type(error)(f"In {name(position)}: {error}") from None
        return MovingSets([sets[k] for k in range(block.count)], block, builder)

    def at(self, position: int) -> Domain:
        """The set of one round."""
        return self.sets[position]

    def take(self, rounds: Array) -> MovingSets:
        """The sets of some rounds."""
        if np.array_equal(rounds, np.arange(len(self.sets))):
            return self
        sets = [self.sets[k] for k in rounds.tolist()]
        return MovingSets(sets, self.block.take(rounds), self._builder, self._is_apart)

    def apart(self) -> MovingSets:
        """See `Domain.apart`."""
        return MovingSets(self.sets, self.block, self._builder, is_apart=True)

    def stacked_rows(self, count: int) -> Iterator[tuple[Array, Rows]]:
        """See `Domain.stacked_rows`."""
        groups, is_left = defaultdict(list), np.ones(count, dtype=bool)
        for many, (positions, rows) in self._batches.items():
            # Sets that were made one at a time may still share their matrix.
            if isinstance(many, Polyhedra) and (len(rows) > 1 or many.turns):
                is_left[positions] = False
                yield positions, many.limits(rows)
        for position in np.flatnonzero(is_left).tolist():
            if limits := self.sets[position].rows:
                key = limits.matrix.tobytes(), (limits.lower == limits.upper).tobytes()
                groups[key].append((position, *limits))
        for group in groups.values():
            places, matrices, lower, upper = zip(*group, strict=True)
            yield np.array(places), Rows(matrices[0], np.array(lower), np.array(upper))

    def intersection(self, solver: str | None) -> Domain:
        """The decisions that are feasible in every round."""
        try:
            domain = (self._builder or SetBuilder(self.dimension, solver)).common(self.block)
            domain.require_member()
        except EmptySetError:
            raise EmptySetError(
                "No decision is feasible in every round, so there is no static comparator and no "
                "static regret. Dynamic regret is still defined."
            ) from None
        return domain

    @cached_property
    def shell(self) -> MovingSets | None:
        """See `Domain.shell`."""
        shells = [own.shell for own in self.sets if own.shell]
        is_whole = len(shells) == len(self.sets)
        return MovingSets(shells, self.block, is_apart=self._is_apart) if is_whole else None

    @cached_property
    def has_costly_intersection(self) -> bool:
        """Whether each round adds cones or auxiliary variables to it."""
        program = self.block.program
        is_growing = program.dimension > self.dimension or bool(reshaped_by_data(program))
        return is_growing and all(own.rows is None for own in self.sets)

    def broken_by(self, point: Array) -> Array:
        """The rounds whose sets do not hold a point, the worst first."""
        points, block = np.tile(point, (self.block.count, 1)), self.block
        if block.program.dimension > self.dimension:
            distances = norm(self.project_many(points) - points)
            return np.argsort(-distances, kind="stable")[: np.count_nonzero(distances)]
        rounds = np.flatnonzero(~self._meet(points))
        sweep = block.sweep(points)
        limits = (n for n in block.program.nodes if n.rule is NonPositive)
        excess = sum(
            (np.maximum(sweep.arguments[n], 0.0).sum(axis=1) for n in limits), 0 * points[:, 0]
        )
        return rounds[np.argsort(-excess[rounds], kind="stable")]

    def _meet(self, lifted: Array) -> Array:
        """Whether each row, with its auxiliary variables, meets its constraints up to rounding."""
        frame = Frame(np.zeros((1, lifted.shape[1])), np.ones((1, lifted.shape[1])))
        return Framed(self.block, frame).meets(lifted, 0.0)

    def fresh(self) -> MovingSets:
        """These sets as they are. Each serves one round, so it is not worth preparing."""
        return self

    without_solver = fresh

    def constraints(self, count: int) -> Block:
        """The constraints of each round."""
        return self.block

    def project_many(self, rows: Array) -> Array:
        """Each row's nearest point in its own set."""
        if all(isinstance(own, Box) for own in self.sets):
            return self.enclosure.project_many(rows)
        return self._projected(lambda own, row: own.project_many(row), rows)

    def _projected(self, alone: Callable[[Domain, Array], Array], rows: Array) -> Array:
        return self._each(alone, rows, at_once="project", is_warm=not self._is_apart)

    def repair(self, lifted: Array) -> Array:
        """See `Domain.repair`."""
        is_whole = lifted.shape[1] == self.block.program.dimension
        has_cones = np.array([isinstance(own, RoundCones) for own in self.sets])
        if not (is_whole and has_cones.any()):
            return self._projected(lambda own, row: own.repair(row), lifted)
        points = np.clip(lifted, *self.lifted_bounds)
        for k in np.flatnonzero(~(has_cones & self._meet(points))).tolist():
            points[k, : self.dimension] = self.sets[k].repair(lifted[k : k + 1])
        return points[:, : self.dimension]

    def support(self, directions: Array) -> Array:
        """Each set's support function at its own row."""
        return self._each(lambda own, row: own.support(row), directions)

    def contains(self, points: Array) -> Array:
        """Whether each row is in its own set."""
        return self._each(lambda own, row: own.contains(row), points, at_once="meets") > 0

    @quietly
    def minimise_quadratics(
        self, hessians: Array, gradients: Array, points: Array, damping: Array
    ) -> tuple[Array, Cut | None]:
        """See `Domain.minimise_quadratics`."""
        found, cut, widths = np.full(points.shape, np.nan), Cut.trivial(points.shape), self.widths
        for own, limits in self.stacked_rows(len(points)):
            problems = damped(hessians[own], damping[own]), gradients[own], points[own], widths[own]
            x, multipliers = minimise_quadratics(limits, *problems)
            found[own] = np.clip(x, *(end[:, : self.dimension] for end in limits[1:]))
            cut.put(own, limits.cut(multipliers))
        is_even = finite_part(widths).max(axis=1) <= EVEN * widths.min(axis=1)
        for k in np.flatnonzero(np.isnan(found[:, 0]) | ~is_even).tolist():
            alone = self.sets[k]
            if not isinstance(alone, RoundPolyhedron) or np.isnan(found[k, 0]):
                problem = (each[k : k + 1] for each in (hessians, gradients, points, damping))
                found[k], new = alone.minimise_quadratics(*problem)
                cut.put(np.array([k]), new or Cut.trivial((1, self.dimension)))
        return found, cut

    @cached_property
    def enclosure(self) -> Sets:
        """Each set's enclosure."""
        if all(isinstance(own, Polyhedron | Box | RoundCones) for own in self.sets):
            return RoundBoxes(*self.bounds)
        return MovingSets([own.enclosure for own in self.sets], self.block)

    @cached_property
    def center(self) -> Array:
        """A point inside each set: the one that showed it not to be empty, where that will do."""
        inside = "centers" if self._is_apart else "members"
        return self._each(lambda own: own.center[None], at_once=inside)

    @cached_property
    def size(self) -> Array:
        """Each set's typical length."""
        return self._each(lambda own: np.array([own.size]), at_once="lengths")

    @cached_property
    def widths(self) -> Array:
        """Each set's typical extents."""
        return self._boxes[:, 2]

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The corners of each set's box."""
        return self._boxes[:, 0], self._boxes[:, 1]

    @cached_property
    def _boxes(self) -> Array:
        return self._each(lambda own: np.array([[*own.bounds, own.widths]]), at_once="boxes")

    @cached_property
    def lifted_bounds(self) -> tuple[Array, Array]:
        """The same with the auxiliary variables."""
        if self.block.program.dimension == self.dimension:
            return self.bounds
        lower, upper = np.array([own.lifted_bounds for own in self.sets]).swapaxes(0, 1)
        return lower, upper

    @cached_property
    def diameter(self) -> float:
        """The largest of the diameters."""
        return float(self._each(lambda own: np.array([own.diameter]), at_once="diameters").max())

    @cached_property
    def has_quadratic_route(self) -> bool:
        """Whether every set has one."""
        return all(isinstance(own, Polyhedron) or own.has_quadratic_route for own in self.sets)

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
        firsts = {
            own.polyhedra if isinstance(own, RoundPolyhedron) else own: own
            for own in reversed(self.sets)
        }
        names = dict.fromkeys(own.name for own in reversed(firsts.values()))
        return " or ".join(names) + ", changing by the round"

    @cached_property
    def _batches(self) -> dict[Polyhedra | Cones, Array]:
        """For the sets that were made together: their positions here, and their rows there."""
        batches = defaultdict[Polyhedra | Cones, list[tuple[int, int]]](list)
        for position, own in enumerate(self.sets):
            if isinstance(own, RoundPolyhedron):
                batches[own.polyhedra].append((position, own.row))
            elif isinstance(own, RoundCones):
                batches[own.cones].append((position, own.row))
        return {many: np.array(pairs).T for many, pairs in batches.items()}

    @quietly
    def _each(
        self, function: Callable[..., Array], *arrays: Array, at_once: str = "", **options: bool
    ) -> Array:
        """A row for each set: by a batch's method `at_once`, or if that is NaN or False, alone."""
        pieces, is_left = [], np.ones(len(self.sets), dtype=bool)
        for many, (positions, rows) in self._batches.items() if at_once else ():
            found = getattr(many, at_once)(rows, *(a[positions] for a in arrays), **options)
            found = np.where(found, 1.0, np.nan) if found.dtype == bool else found
            is_left[positions] = np.isnan(found.reshape(len(rows), -1)).any(axis=1)
            pieces.append((positions, found))
        for k in np.flatnonzero(is_left).tolist():
            pieces.append((np.array([k]), function(self.sets[k], *(a[k : k + 1] for a in arrays))))
        whole = np.empty((len(self.sets), *pieces[0][1].shape[1:]))
        for positions, found in pieces:
            whole[positions] = found
        return whole


# Whatever takes its rounds by rows takes either, and uses only the members that both have.
Sets = Domain | MovingSets
