"""Sparse rounds as a learner reads them: on the touched entries, then `SPARE` for all the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from cvxonline.core.calls import interpreted
from cvxonline.core.primitives import Array, as_blocks, dot
from cvxonline.core.sparse import Sparse, sparse_round
from cvxonline.losses.block import Block
from cvxonline.losses.narrowing import Narrowing
from cvxonline.losses.rounds import has_scalars, slot_names, slots_of
from cvxonline.losses.stream import CachedBlock, Losses
from cvxonline.losses.sweep import Sweep, settle_one
from cvxonline.losses.tracing import Row, Symbol, call, generate

# The untouched parts of a decision and of the first decision span a plane.
SPARE = 2
# A block has about this many touches, or the dimension if that is more: each block takes a few
# passes over whole vectors.
_BLOCK_TOUCHES = 500_000
# Ctrl-C loses a block, so none is longer than about a second of Python.
_MOST_ROUNDS = 50_000


class Touches:
    """The oracles of a block of rounds. `_touches_class` adds the code that reads the coefficients.

    Attributes:
        columns: The entries that the rounds touch, one round after the other.
        starts: Where each round's begin, and the last one's end.
        after: Room for each touched entry's value after its round.
        paid: Room for each round's loss.
        drifts: Room for what each round does to the untouched entries.
        reached: Room for the place of the last round that was begun.
    """

    touched_value: Callable[[int, Array], float]
    touched_gradient: Callable[[int, Array], Array]
    has_domain = False
    exported = frozenset(
        ("value_at", "gradient_at", "smoothness_at", "has_hessian", "is_quadratic", "has_domain",
         "columns", "starts", "after", "paid", "drifts", "reached")
    )  # fmt: skip

    def __init__(
        self, block: Block, starts: Array, columns: Array, ridge: float, origin: CachedBlock
    ) -> None:
        vars(self).update(zip(slot_names(len(block.values)), block.values.values(), strict=True))
        self.starts, self.columns, self.origin = starts, columns, origin
        whole = origin.whole.program
        self.has_hessian, self.is_quadratic = not whole.kinks, whole.is_quadratic
        self.ridge, self.has_ridge = ridge, ridge != 0.0
        self.reached = np.zeros(1, dtype=np.intp)
        self.after, (self.paid, self.drifts) = np.empty(len(columns)), np.empty((2, block.count))

    def value_at(self, place: int, x: Array) -> float:
        """One round's value."""
        value = self.touched_value(place, x[: len(x) - SPARE])
        return value + self.ridge * dot(x, x) if self.has_ridge else value

    def gradient_at(self, place: int, x: Array) -> Array:
        """One round's gradient."""
        gradient = (2.0 * self.ridge) * x
        touched = gradient[: len(x) - SPARE]
        touched += self.touched_gradient(place, x[: len(x) - SPARE])
        return gradient

    def smoothness_at(self, place: int) -> float:
        """One round's L, from whole vectors. A self-tuned step asks in only a few rounds."""
        return self.smoothness_alone(place)[0]

    @interpreted
    def smoothness_alone(self, place: int) -> Array:
        """The table of L for a block of that one round."""
        return self.alone(place).table("smoothness")

    def alone(self, place: int) -> CachedBlock:
        """One round, on whole vectors."""
        origin, position = self.origin, self.origin.places.start + place
        return CachedBlock(origin.whole, slice(position, position + 1), origin.losses)


def touches(losses: Losses, narrowing: Narrowing) -> Iterator[Touches]:
    """All the rounds, block by block."""
    (whole,) = losses.data_blocks
    program = narrowing.program
    floats = narrowing.touched + program.floats_per_round / 3
    length = min(int(max(_BLOCK_TOUCHES, narrowing.dimension) / floats) + 1, _MOST_ROUNDS)
    for start in range(0, len(whole.rounds), length):
        origin = CachedBlock(whole, slice(start, start + length), losses)
        data, count = whole.within(origin.places).data, len(origin.rounds)
        matrices = narrowing.matrices(data, count)
        for each in matrices:
            origin.require_defined(_first_undefined(each, count))
        starts, columns, heads = _localised(matrices, count)
        own = {each.key or 0: head for each, head in zip(narrowing.heads, heads, strict=True)}
        block = Block.of(program, {**data, **own}, count)
        origin.require_defined(block.first_undefined())
        yield _touches_class(block, narrowing)(block, starts, columns, narrowing.ridge, origin)


def values_at(losses: Losses, point: Array) -> Array:
    """Each round's loss at one whole vector."""
    narrowing = Narrowing(losses.data_blocks[0])
    values = (
        each.touched_value(place, point[each.columns[start:stop]])
        for each in touches(losses, narrowing)
        for place, (start, stop) in enumerate(pairwise(each.starts))
    )
    return np.fromiter(values, float) + narrowing.ridge * dot(point, point)


def _first_undefined(matrix: sp.csr_array, count: int) -> int | None:
    if (is_finite := np.isfinite(matrix.data)).all():
        return None
    row = np.searchsorted(matrix.indptr, is_finite.argmin(), "right") - 1
    return int(row) // (matrix.shape[0] // count)


def _localised(matrices: list[sp.csr_array], count: int) -> tuple[Array, Array, list[object]]:
    """The rounds' `starts` and `columns`, and each head over those columns.

    A head of one row is an array in line with `columns`, and any other is `Sparse`.
    """
    first, dimension = matrices[0], matrices[0].shape[1]
    kind = np.min_scalar_type(max(dimension, 2**16))
    if len(matrices) == 1 and first.shape[0] == count:
        # No index is negative, so the data's own serve without a copy.
        columns = first.indices.view(f"u{first.indices.itemsize}").astype(kind, copy=False)
        return first.indptr.astype(np.intp), columns, [first.data]
    ends = [each.indptr[:: each.shape[0] // count].astype(np.intp) for each in matrices]
    owners = [np.repeat(np.arange(count), np.diff(each)) for each in ends]
    entries = np.concatenate([each.indices for each in matrices])
    keys = np.concatenate(owners) * dimension + entries
    # Unlike np.unique's, this sort merely merges what is in order already.
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    is_new = np.diff(keys, prepend=-1) > 0
    places = np.empty_like(order)
    places[order] = np.cumsum(is_new) - 1
    starts = np.searchsorted(keys[is_new], np.arange(count + 1) * dimension)
    heads: list[object] = []
    pieces = np.split(places, np.cumsum([each.nnz for each in matrices[:-1]], dtype=int))
    for matrix, own, owner, end in zip(matrices, pieces, owners, ends, strict=True):
        if (height := matrix.shape[0] // count) == 1:
            heads.append(np.bincount(own, matrix.data, starts[-1]).astype(float, copy=False))
        else:
            rows = np.repeat(np.tile(np.arange(height), count), np.diff(matrix.indptr))
            heads.append(Sparse(matrix.data, rows, own - starts[owner], end, height, 0))
    return starts, entries[order[is_new]].astype(kind), heads


def _touches_class(block: Block, narrowing: Narrowing) -> type[Touches]:
    program = block.program
    as_scalars = has_scalars(program) and all(node.size == 1 for node in program.nodes)
    slots = slots_of(block, as_scalars)
    names = dict(zip(block.values, slot_names(len(block.values)), strict=True))
    for each, height in narrowing.heads.items():
        row = Row(f"self.{names[each]}[self.starts[place] : self.starts[place + 1]]")
        if height > 1:
            slots[each] = call(_round, Symbol(f"self.{names[each]}"), Symbol("place"), Symbol("x"))
        else:
            slots[each] = row if as_scalars else call(as_blocks, row)
    sweep = Sweep(program, slots, Symbol("x"))
    value = sweep.value()
    if as_scalars:
        terms = (slots[weight] * sweep.output(node) for node, weight in program.weights.items())
        value = sum(terms, slots[program.constant])
    return _subclass(
        generate("touched_value", "self, place, x", call(settle_one, Symbol("float({})", value))),
        generate("touched_gradient", "self, place, x", sweep.gradient()),
    )


def _round(stack: Sparse, place: int, x: Array) -> Sparse:
    own = sparse_round(stack, place)
    return Sparse(own.values, own.rows, own.columns, own.starts, own.height, len(x))


@lru_cache(maxsize=1024)
def _subclass(*code: Callable[..., Array]) -> type[Touches]:
    return type("Touches", (Touches,), {function.__name__: function for function in code})
