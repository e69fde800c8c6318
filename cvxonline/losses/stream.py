"""Every round's loss, held as a few programs and read in chunks of bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxonline.core.errors import DataError
from cvxonline.core.primitives import Array
from cvxonline.losses.block import Block
from cvxonline.losses.constants import Constants
from cvxonline.losses.program import Program
from cvxonline.losses.ranges import LARGEST_JACOBIAN
from cvxonline.losses.rounds import Loss, Source, source_class

if TYPE_CHECKING:
    from cvxonline.sets.domain import Domain

# A chunk's temporaries take about this many floats, which keeps them near the processor's cache.
CHUNK_FLOATS = 2_000_000
# Coefficients are kept between passes while all of them fit in this many floats.
_KEPT_FLOATS = 16_000_000

Minimise = Callable[["Chunk", int], Array]


@dataclass(frozen=True, eq=False)
class Family:
    """The rounds that share a program, with their data."""

    program: Program
    data: Mapping[int, Any]
    rounds: Array


@dataclass(eq=False)
class Chunk:
    """Some rounds of one family, and what has been worked out about them."""

    family: Family
    span: slice
    losses: Losses
    _tables: dict[str, Array] = field(default_factory=dict)
    _kept: Block | None = None
    minimisers: Any = None

    @property
    def rounds(self) -> Array:
        """The positions of its rounds in the whole stream."""
        return self.family.rounds[self.span]

    def block(self) -> Block:
        """The coefficients in these rounds."""
        if self._kept is not None:
            return self._kept
        data = {key: values[self.span] for key, values in self.family.data.items()}
        block = Block.of(self.family.program, data, len(self.rounds))
        if (position := block.first_undefined()) is not None:
            raise DataError(
                f"The loss is undefined in {self.losses.name(self.rounds[position])}: its data "
                "leads to a division by zero, the logarithm or root of a negative number, the "
                "inverse of a singular matrix, or an overflow."
            )
        if self.losses.fits_in_memory:
            self._kept = block
        return block

    def source(self) -> Source:
        """The rounds in the form that learners read."""
        block = self.block()
        classes = self.losses.source_classes
        if block.program not in classes:
            classes[block.program] = source_class(block)
        return classes[block.program](block, self)

    def __getitem__(self, name: str) -> Array:
        """A constant of each round. A name that ends in " everywhere" is for the whole space."""
        if name not in self._tables:
            own, everywhere, _ = name.partition(" everywhere")
            region = self.losses.region
            if (
                own == "smoothness"
                and everywhere
                and self.family.program.is_quadratic
                and region.is_solid
            ):
                return self[own]
            constants = Constants(self.block(), region.whole_space if everywhere else region)
            self._tables[name] = constants.table(own)
            for other in constants.known():
                self._tables[other + everywhere] = constants.table(other)
        return self._tables[name]

    def minimiser(self, place: int) -> Array:
        """A minimiser of one of the rounds."""
        return self.losses.minimise(self, place)


class Span(Chunk):
    """Consecutive chunks as one, for a learner, which needs no room for Hessians."""

    parts: list[Chunk]

    @staticmethod
    def of(parts: list[Chunk]) -> Chunk:
        """The rounds of some chunks of one family."""
        first, last = parts[0], parts[-1]
        joined = Span(first.family, slice(first.span.start, last.span.stop), first.losses)
        joined.parts = parts
        return joined if len(parts) > 1 else first

    def __getitem__(self, name: str) -> Array:
        return np.concatenate([part[name] for part in self.parts])

    def minimiser(self, place: int) -> Array:
        number, own = divmod(place, len(self.parts[0].rounds))
        return self.parts[number].minimiser(own)


class Losses:
    """The losses of all rounds, on flat vectors.

    Args:
        families: Between them, they hold each round once.
        region: A set that holds every decision. The constants are proved on it.
        minimise: Finds a minimiser of one round of a chunk.
        labels: The data's index, if any.
        first: How many rounds came before these, for messages.
    """

    def __init__(
        self,
        families: Sequence[Family],
        region: Domain,
        minimise: Minimise,
        labels: Any = None,
        first: int = 0,
    ) -> None:
        self.families, self.region, self.minimise = families, region, minimise
        self.labels, self.first = labels, first
        self.source_classes: dict[Program, type[Source]] = {}
        self._recent: dict[Family, Any] = {}

    def __len__(self) -> int:
        return sum(len(family.rounds) for family in self.families)

    def __getitem__(self, position: int) -> Loss:
        """One round's loss."""
        owners, places = self.locations
        return Loss(self.source(int(owners[position])), int(places[position]), [0, 0, 0])

    def name(self, position: int) -> str:
        """How a message names a round."""
        return round_name(position, self.labels, self.first)

    def __getstate__(self) -> dict[str, Any]:
        # Generated classes do not pickle, and are quick to make again.
        return vars(self) | {"source_classes": {}, "_recent": {}}

    @cached_property
    def chunks(self) -> list[Chunk]:
        """The pieces in which the rounds are read."""
        chunks = []
        for family in self.families:
            program = family.program
            length = max(1, CHUNK_FLOATS // program.floats_per_round)
            if program.dimension <= LARGEST_JACOBIAN:
                # Hessians are seldom formed in many dimensions, so there they may take more room.
                room = CHUNK_FLOATS * (1 if program.dimension < 60 else 20)
                length = max(1, min(length, room // program.floats_per_hessian))
            starts = range(0, len(family.rounds), length)
            chunks += [Chunk(family, slice(start, start + length), self) for start in starts]
        return chunks

    @cached_property
    def fits_in_memory(self) -> bool:
        """Whether every round's coefficients may be held at once."""
        floats = (len(each.rounds) * each.program.floats_per_round for each in self.families)
        return sum(floats) <= _KEPT_FLOATS

    @cached_property
    def spans(self) -> list[Chunk]:
        """The pieces in which learners read the rounds."""
        spans = []
        for family, grouped in groupby(self.chunks, key=lambda chunk: chunk.family):
            own = list(grouped)
            floats = len(own[0].rounds) * family.program.floats_per_round
            length = max(1, 2 * CHUNK_FLOATS // floats)
            spans += [Span.of(own[start : start + length]) for start in range(0, len(own), length)]
        return spans

    @cached_property
    def locations(self) -> tuple[Array, Array]:
        """For each round, the number of its span and its place there."""
        return self.located(self.spans)

    def located(self, pieces: list[Chunk]) -> tuple[Array, Array]:
        """For each round, the number of the piece that holds it and its place there."""
        owners, places = np.empty((2, len(self)), dtype=np.intp)
        for number, piece in enumerate(pieces):
            owners[piece.rounds], places[piece.rounds] = number, np.arange(len(piece.rounds))
        return owners, places

    @property
    def has_domain(self) -> bool:
        """Whether some loss may be infinite somewhere."""
        return any(family.program.has_domain for family in self.families)

    @property
    def is_quadratic(self) -> bool:
        """Whether every loss is affine or quadratic."""
        return all(family.program.is_quadratic for family in self.families)

    @property
    def is_stated(self) -> bool:
        """Whether the convexity of some loss, and so its constants, rest on the user's word."""
        return any(family.program.is_stated for family in self.families)

    def require_defined(self) -> None:
        """Raise now, and not in the middle of a run, if some round's numbers are undefined."""
        for chunk in self.chunks if self.fits_in_memory else ():
            chunk.block()

    def blocks(self) -> Iterator[tuple[Array, Block]]:
        """Each chunk's rounds and coefficients."""
        return ((chunk.rounds, chunk.block()) for chunk in self.chunks)

    def gather(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """`function(block, *rows)` for every chunk, put back in the order of the rounds."""
        gathered = None
        with np.errstate(all="ignore"):
            for rounds, block in self.blocks():
                part = function(block, *(array[rounds] for array in arrays))
                if gathered is None:
                    gathered = np.empty((len(self), *part.shape[1:]), dtype=part.dtype)
                gathered[rounds] = part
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

    def table(self, name: str) -> Array:
        """A constant of every round; see `Constants` and `Chunk`."""
        table = np.empty(len(self))
        for chunk in self.chunks:
            table[chunk.rounds] = chunk[name]
        return table

    def between(self, start: int, stop: int) -> Losses:
        """The rounds from position `start` up to, but not including, `stop`."""
        families = []
        for family in self.families:
            span = slice(*np.searchsorted(family.rounds, [start, stop]))
            if span.start < span.stop:
                data = {key: values[span] for key, values in family.data.items()}
                families.append(Family(family.program, data, family.rounds[span] - start))
        labels = None if self.labels is None else self.labels[start:stop]
        return Losses(families, self.region, self.minimise, labels, self.first + start)

    def _by_round(self, points: Array) -> Array:
        return np.broadcast_to(points, (len(self), points.shape[-1]))

    def source(self, number: int) -> Source:
        """The source of the span with this number."""
        # Rounds are mostly read in order, so the last source of each family is worth keeping.
        recent, chunk = self._recent, self.spans[number]
        if recent.get(chunk.family, (None,))[0] is not chunk:
            recent[chunk.family] = chunk, chunk.source()
        return recent[chunk.family][1]


def round_name(position: int, labels: Any, first: int) -> str:
    """How a message names the round at `position`, which `first` other rounds came before."""
    label = "" if labels is None else f" (labelled {labels[position]})"
    return f"round {first + position + 1}{label}"
