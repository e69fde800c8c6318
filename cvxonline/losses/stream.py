"""Every round's loss, held as a few programs and read in blocks of bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from cvxonline.core.errors import DataError
from cvxonline.core.primitives import Array
from cvxonline.core.room import require_room
from cvxonline.core.sparse import rows_of
from cvxonline.losses.block import Block, Quadratics
from cvxonline.losses.constants import Constants
from cvxonline.losses.long_term import constrained
from cvxonline.losses.program import Program
from cvxonline.losses.ranges import LARGEST_JACOBIAN
from cvxonline.losses.region import Region
from cvxonline.losses.rounds import Loss, Oracles, Pull, oracle_class

if TYPE_CHECKING:
    from pandas import Index

# A block's temporaries take about this many floats, which keeps them near the processor's cache.
BLOCK_FLOATS = 2_000_000
# Until an array of their size has been freed, glibc hands them back to the system after each
# block, and faulting them in again takes a quarter of a run. This one is never touched.
np.empty(2 * BLOCK_FLOATS)
# Coefficients are kept between passes while all of them fit in this many floats.
_KEPT_FLOATS = 16_000_000
# Sparse data is wide once a dense vector for each round comes to this many floats: certifying
# such a run takes about 2 GB.
_WIDE_FLOATS = 20_000_000

Minimise = Callable[["CachedBlock", int, Pull | None], Array]


@dataclass(frozen=True, eq=False)
class DataBlock:
    """All the rounds that share a program, as raw data."""

    program: Program
    data: Mapping[int, Array]
    rounds: Array

    def within(self, places: slice) -> DataBlock:
        """Some of them."""
        data = {key: rows_of(values, places) for key, values in self.data.items()}
        return DataBlock(self.program, data, self.rounds[places])


@dataclass(eq=False)
class CachedBlock:
    """Some rounds of a `DataBlock`, and what has been worked out about them.

    One that joins consecutive `parts` leaves its constants and its minimisers to them.
    """

    whole: DataBlock
    places: slice
    losses: Losses
    parts: Sequence[CachedBlock] = ()
    minimisers: dict[Any, Any] | None = None
    _tables: dict[tuple[str, bool], Array] = field(default_factory=dict)
    _kept: Block | None = None

    @property
    def rounds(self) -> Array:
        """The positions of its rounds in the whole stream."""
        return self.whole.rounds[self.places]

    def name(self, place: int) -> str:
        """How a message names one of its rounds."""
        return self.losses.name(self.rounds[place])

    def block(self) -> Block:
        """The coefficients in these rounds."""
        if self._kept is not None:
            return self._kept
        block = Block.of(self.whole.program, self.whole.within(self.places).data, len(self.rounds))
        self.require_defined(block.first_undefined())
        if self.losses.fits_in_memory:
            self._kept = block
        return block

    def require_defined(self, place: int | None) -> None:
        """Raise if there is a place at which a coefficient is not finite."""
        if place is not None:
            raise DataError(
                f"The loss is undefined in {self.name(place)}: its data "
                "leads to a division by zero, the logarithm or root of a negative number, the "
                "inverse of a singular matrix or an overflow, or it leaves no feasible response."
            )

    def oracles(self) -> Oracles:
        """The rounds in the form that learners read."""
        block, classes = self.block(), self.losses.oracle_classes
        if block.program not in classes:
            classes[block.program] = oracle_class(block)
        return self.losses.constrained(
            classes[block.program](block.values.values(), self), self.rounds
        )

    def quadratics(self) -> Quadratics:
        """Its rounds, which must be quadratic, multiplied out. Only the latest are kept."""
        latest = self.losses.quadratics.get(self.whole)
        if not latest or latest[0] is not self:
            latest = self.losses.quadratics[self.whole] = self, Quadratics.of(self.block())
        return latest[1]

    def table(self, name: str, everywhere: bool = False) -> Array:
        """A constant of each round: on the feasible set, or `everywhere` on the whole space."""
        if self.parts:
            return np.concatenate([part.table(name, everywhere) for part in self.parts])
        region = self.losses.region
        if everywhere and name == "smoothness" and self.whole.program.is_quadratic:
            everywhere = not region.is_solid
        if (name, everywhere) not in self._tables:
            constants = Constants(self.block(), region.whole_space if everywhere else region)
            self._tables[name, everywhere] = constants.table(name)
            for other in constants.known():
                self._tables[other, everywhere] = constants.table(other)
        return self._tables[name, everywhere]

    def minimiser(self, place: int, pull: Pull | None = None) -> Array:
        """A minimiser of one of the rounds, or its proximal step."""
        if not self.parts:
            return self.losses.minimise(self, place, pull)
        number, own = divmod(place, len(self.parts[0].rounds))
        return self.parts[number].minimiser(own, pull)


class Losses:
    """The losses of all rounds, on flat vectors.

    Args:
        data_blocks: Between them, they hold each round once.
        region: A set that holds every decision. The constants are proved on it.
        minimise: Finds a minimiser of one round of a block.
        labels: The data's index, if any.
        first: How many rounds came before these, for messages.

    Attributes:
        long_term: The constraints that are revealed with the losses, if there are any.
    """

    long_term: DataBlock | None = None

    def __init__(
        self,
        data_blocks: Sequence[DataBlock],
        region: Region,
        minimise: Minimise,
        labels: Index | None = None,
        first: int = 0,
    ) -> None:
        self.data_blocks, self.region, self.minimise = data_blocks, region, minimise
        self.labels, self.first = labels, first
        self.oracle_classes: dict[Program, type[Oracles]] = {}
        self.quadratics: dict[DataBlock, tuple[CachedBlock, Quadratics]] = {}
        self._recent: dict[DataBlock, tuple[CachedBlock, Oracles]] = {}

    def __len__(self) -> int:
        return sum(len(each.rounds) for each in self.data_blocks)

    def __getitem__(self, position: int) -> Loss:
        """One round's loss."""
        owners, places = self.locations
        return Loss(self.oracles(int(owners[position])), int(places[position]), [0, 0, 0])

    def name(self, position: int) -> str:
        """How a message names a round."""
        return round_name(position, self.labels, self.first)

    def __getstate__(self) -> dict[str, Any]:
        # Generated classes do not pickle, and are quick to make again.
        return vars(self) | {"oracle_classes": {}, "_recent": {}, "quadratics": {}}

    @cached_property
    def short_blocks(self) -> list[CachedBlock]:
        """The rounds in blocks that leave room for their Hessians."""
        blocks = []
        for each in self.data_blocks:
            program = each.program
            length = max(1, BLOCK_FLOATS // program.floats_per_round)
            if program.dimension <= LARGEST_JACOBIAN:
                # Hessians are seldom formed in many dimensions, so there they may take more room.
                room = BLOCK_FLOATS * (1 if program.dimension < 60 else 20)
                length = max(1, min(length, room // program.floats_per_hessian))
            starts = range(0, len(each.rounds), length)
            blocks += [CachedBlock(each, slice(start, start + length), self) for start in starts]
        return blocks

    @cached_property
    def fits_in_memory(self) -> bool:
        """Whether every round's coefficients may be held at once."""
        floats = (len(each.rounds) * each.program.floats_per_round for each in self.data_blocks)
        return sum(floats) <= _KEPT_FLOATS

    @cached_property
    def long_blocks(self) -> list[CachedBlock]:
        """The same joined into longer ones, for learners, which need no such room."""
        joined = []
        for whole, grouped in groupby(self.short_blocks, key=lambda each: each.whole):
            own = list(grouped)
            floats = len(own[0].rounds) * whole.program.floats_per_round
            length = max(1, 2 * BLOCK_FLOATS // floats)
            for parts in (own[start : start + length] for start in range(0, len(own), length)):
                places = slice(parts[0].places.start, parts[-1].places.stop)
                joined.append(CachedBlock(whole, places, self, parts) if parts[1:] else parts[0])
        return joined

    @cached_property
    def locations(self) -> tuple[Array, Array]:
        """For each round, the number of its long block and its place there."""
        return self.located(self.long_blocks)

    def located(self, blocks: list[CachedBlock]) -> tuple[Array, Array]:
        """For each round, the number of the block that holds it and its place there."""
        owners, places = np.empty((2, len(self)), dtype=np.intp)
        for number, each in enumerate(blocks):
            owners[each.rounds], places[each.rounds] = number, np.arange(len(each.rounds))
        return owners, places

    @property
    def is_wide(self) -> bool:
        """Whether the data is sparse, and too wide to be given a dense vector a round unasked."""
        data = (values for each in self.data_blocks for values in each.data.values())
        return len(self) * self.region.dimension > _WIDE_FLOATS and any(map(sp.issparse, data))

    @property
    def has_domain(self) -> bool:
        """Whether some loss may be infinite somewhere."""
        return any(each.program.has_domain for each in self.data_blocks)

    @property
    def is_quadratic(self) -> bool:
        """Whether every loss is affine or quadratic."""
        return all(each.program.is_quadratic for each in self.data_blocks)

    @property
    def is_stated(self) -> bool:
        """Whether the convexity of some loss, and so its constants, rest on the user's word."""
        return any(each.program.is_stated for each in self.data_blocks)

    def require_defined(self) -> None:
        """Raise now, and not in the middle of a run, if some round's numbers are undefined."""
        for each in self.short_blocks if self.fits_in_memory else ():
            each.block()

    def blocks(self) -> Iterator[tuple[Array, Block]]:
        """Each block's rounds and coefficients."""
        return ((each.rounds, each.block()) for each in self.short_blocks)

    def gather(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """`function(block, *rows)` for every block, put back in the order of the rounds."""
        gathered = None
        with np.errstate(all="ignore"):
            for rounds, block in self.blocks():
                own = slice(rounds[0], rounds[-1] + 1) if (np.diff(rounds) == 1).all() else rounds
                part = function(block, *(array[own] for array in arrays))
                if gathered is None:
                    require_room(len(self) * part[0].size, "An array with a row a round")
                    gathered = np.empty((len(self), *part.shape[1:]), dtype=part.dtype)
                gathered[own] = part
        assert gathered is not None
        return gathered

    def values(self, points: Array) -> Array:
        """Each round's loss at its own row of `points`, or at one point."""
        return self.gather(Block.value, self._by_round(points))

    def gradients(self, points: Array) -> Array:
        """Each round's gradient, likewise."""
        return self.gather(Block.gradient, self._by_round(points))

    def hessians(self, points: Array) -> Array:
        """Each round's Hessian, likewise."""
        return self.gather(Block.hessian, self._by_round(points))

    def table(self, name: str, everywhere: bool = False) -> Array:
        """A constant of every round; see `Constants` and `CachedBlock.table`."""
        table = np.empty(len(self))
        for each in self.short_blocks:
            table[each.rounds] = each.table(name, everywhere)
        return table

    def between(self, start: int, stop: int) -> Losses:
        """The rounds from position `start` up to, but not including, `stop`."""
        cut = (b.within(slice(*np.searchsorted(b.rounds, [start, stop]))) for b in self.data_blocks)
        data_blocks = [
            replace(each, rounds=each.rounds - start) for each in cut if len(each.rounds)
        ]
        labels = None if self.labels is None else self.labels[start:stop]
        own = Losses(data_blocks, self.region, self.minimise, labels, self.first + start)
        own.long_term = self.long_term_in(slice(start, stop))
        return own

    def long_term_in(self, rounds: Array | slice) -> DataBlock | None:
        """`long_term` for some of the rounds, counted anew."""
        if (late := self.long_term) is None:
            return None
        data = {key: values[rounds] for key, values in late.data.items()}
        return DataBlock(late.program, data, np.arange(len(late.rounds[rounds])))

    def constrained(self, oracles: Oracles, rounds: Array) -> Oracles:
        """The oracles of some rounds, with any long-term constraints."""
        if (late := self.long_term_in(rounds)) is None:
            return oracles
        return constrained(oracles, Block.of(late.program, late.data, len(rounds)))

    def _by_round(self, points: Array) -> Array:
        return np.broadcast_to(points, (len(self), points.shape[-1]))

    def oracles(self, number: int) -> Oracles:
        """The oracles of the long block with this number."""
        # Rounds are mostly read in order, so the last of each program is worth keeping.
        recent, wanted = self._recent, self.long_blocks[number]
        if wanted.whole not in recent or recent[wanted.whole][0] is not wanted:
            recent[wanted.whole] = wanted, wanted.oracles()
        return recent[wanted.whole][1]


def round_name(position: int, labels: Index | None, first: int) -> str:
    """How a message names the round at `position`, which `first` other rounds came before."""
    label = "" if labels is None else f" (labelled {labels[position]})"
    return f"round {first + position + 1}{label}"
