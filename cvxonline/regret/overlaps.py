"""Reading the rounds in blocks, for what compares each round with the one before."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cvxonline.losses.stream import Losses

# About this many floats are held at a time.
_FLOATS = 2_000_000


def overlapping_blocks(losses: Losses, floats_per_round: int) -> Iterator[tuple[slice, Losses]]:
    """Blocks of rounds that overlap by one, so that each pair of neighbours is in one of them."""
    count, length = len(losses), max(1, _FLOATS // floats_per_round)
    for start in range(0, max(count - 1, 1), length):
        stop = min(start + length + 1, count)
        yield slice(start, stop), losses if stop - start == count else losses.between(start, stop)
