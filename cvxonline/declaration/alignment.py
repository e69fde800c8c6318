"""Lining up the labelled axes of a round's values, with each other and with earlier rounds."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from cvxonline.core.errors import DataError
from cvxonline.core.primitives import Array
from cvxonline.declaration.labels import are_counts, have_slid, mismatch, order_of, overlap
from cvxonline.declaration.tables import long_axes
from cvxonline.declaration.ties import Axis, Strand, Ties
from cvxonline.declaration.trees import label

if TYPE_CHECKING:
    from pandas import Index


@dataclass(frozen=True)
class Orders:
    """The labels met so far.

    Attributes:
        seen: The labels that each axis last had, once lined up.
        current: The axes whose labels are of the round in hand, since they were announced.
    """

    seen: dict[Axis, Index] = field(default_factory=dict)
    current: frozenset[Axis] = frozenset()

    def ended(self) -> Orders:
        """As they stand once the round is played."""
        return Orders(self.seen) if self.current else self


class Aligner(NamedTuple):
    """A problem's ties, and by `id()` its parameters that change by the round."""

    ties: Ties
    changing: Mapping[int, Any]

    def line_up(
        self, given: dict[Axis, Index], orders: Orders, present: Collection[int], where: str
    ) -> tuple[dict[Axis, Array | slice], Orders]:
        """The order in which to take each given axis, and the labels that all then have.

        Args:
            given: The labels that came with some values of one round.
            orders: The labels met before.
            present: The parameters that have values in the round, with labels or without.
            where: The round, as a message names it.
        """
        seen, moves = dict(orders.seen), {}
        settled = set(orders.current - given.keys())
        for axis, own in given.items():
            strand, name = self.ties[axis], label(self.changing[axis[0]])
            members = [each for each in strand.parameters if each[0] in self.changing]
            unlabelled = [each for each in members if each not in given and each not in settled]
            is_fixed = self.is_fixed(strand)
            earlier = seen.get(axis)
            wanted = None
            if is_fixed and earlier is not None:
                if (order := order_of(own, earlier)) is not None:
                    wanted = earlier
                elif not have_slid(own, earlier):
                    raise DataError(
                        f"The data for {name} has other labels{where} than before: "
                        f"{mismatch(own, earlier)}"
                    )
            if wanted is None:
                peers = [each for each in members if each in settled]
                wanted = self._among_peers(axis, own, {each: seen[each] for each in peers}, where)
                bare = [key for key, _ in unlabelled if key in present]
                if wanted is None and (is_fixed or not unlabelled):
                    wanted = self.known(strand, own, seen, first=axis, skipped=peers)
                order = slice(None) if wanted is None else order_of(own, wanted)
                if bare and not is_fixed and not isinstance(order, slice):
                    raise DataError(
                        f"The data for {name} has its labels in another order{where} than the "
                        f"data that it goes with, so {label(self.changing[bare[0]])}, which has "
                        "none, could follow either. Give it labels, or put them all in one order."
                    )
            assert order is not None
            moves[axis], seen[axis] = order, own if wanted is None else wanted
            settled.add(axis)
        return moves, Orders(seen, frozenset(settled))

    def is_fixed(self, strand: Strand) -> bool:
        """Whether a place along it means the same in every round, unlike a row of a batch."""
        is_batch = any(axis == 0 and self._is_matrix(key) for key, axis in strand.parameters)
        return bool(strand.variables) or (self._is_placed(strand) and not is_batch)

    def known(
        self,
        strand: Strand,
        own: Index,
        seen: Mapping[Axis, Index],
        first: Axis,
        skipped: Collection[Axis],
    ) -> Index | None:
        """The order in which these very labels were met before, on the strand or one like it."""
        axes = [first, *strand.variables, *strand.parameters, *self.kindred(strand, seen)]
        candidates = (seen[axis] for axis in axes if axis in seen and axis not in skipped)
        return next((each for each in candidates if order_of(own, each) is not None), None)

    def kindred(self, strand: Strand, seen: Mapping[Axis, Index]) -> list[Axis]:
        """Axes off the strand that run over the same things if they have the same labels.

        Slices hide a tie, as between u and v in `u @ x[:3] + v @ x[:3]`.
        """
        keys = {key for key, _ in strand.parameters}

        def may_be_tied(other: Strand, labels: Index) -> bool:
            if keys & {key for key, _ in other.parameters}:
                return False
            if strand.variables and other.variables:
                return False
            return not are_counts(labels) or (self._is_placed(strand) and self._is_placed(other))

        others = ((axis, self.ties[axis]) for axis in seen)
        return [axis for axis, own in others if own is not strand and may_be_tied(own, seen[axis])]

    def _among_peers(
        self, axis: Axis, own: Index, peers: Mapping[Axis, Index], where: str
    ) -> Index | None:
        """The labels of a tied axis of the round, if they are the same as `own`."""
        for labels in peers.values():
            if order_of(own, labels) is not None:
                return labels
        strand = self.ties[axis]
        # Columns such as price_a and demand_a go by position, but the rows of a batch must match.
        are_rows = not self.is_fixed(strand) and any(self._is_matrix(k) for k, _ in [axis, *peers])
        for (key, _), labels in peers.items():
            if are_rows or overlap(own, labels):
                names = " and ".join(dict.fromkeys(label(self.changing[k]) for k in (key, axis[0])))
                raise DataError(
                    f"The data for {names} has labels that cannot be matched{where}: "
                    f"{mismatch(labels, own)}"
                )
        return None

    def _is_placed(self, strand: Strand) -> bool:
        has_constant = any(key not in self.changing for key, _ in strand.parameters)
        return bool(strand.variables) or strand.is_pinned or has_constant

    def _is_matrix(self, key: int) -> bool:
        return key in self.changing and len(long_axes(self.changing[key].shape)) > 1
