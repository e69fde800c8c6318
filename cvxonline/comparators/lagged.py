"""The best sequence when losses or constraints look back at earlier decisions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxonline.comparators.coupled import CoupledComparator, Link
from cvxonline.comparators.reach import bounded_by, cost_rows, limit_rows, tangent_rows
from cvxonline.core.errors import EmptySetError, SolverError
from cvxonline.core.primitives import Array
from cvxonline.core.tolerances import MEMBERSHIP, NOISE
from cvxonline.losses.block import Block
from cvxonline.losses.cones import CONES, NegativeSemidefinite, Zero
from cvxonline.losses.rounding import Terms
from cvxonline.losses.stream import Losses
from cvxonline.minimise.brackets import least_in_box
from cvxonline.sets.domain import Domain
from cvxonline.sets.moving import Sets
from cvxonline.solvers.objective import Minorant


class Lagged(NamedTuple):
    """What ties rounds together, over a round's point followed by those `lags` rounds before it.

    Before the first round those points are 0, and the blocks themselves add the initial values.

    Attributes:
        lags: In rising order.
        costs: The terms of the loss that look back, if any do.
        limits: The constraints that do.
        faced: The whole set of a round, given the points before it and its position.
        decided: How many of a point's entries are the decision.
    """

    lags: Sequence[int]
    costs: Losses | None
    limits: Block | None
    faced: Callable[[Array, int], Domain]
    decided: int


class LaggedComparator(CoupledComparator):
    """A `CoupledComparator` with further links. `losses` and `sets` do not look back."""

    def __init__(
        self, losses: Losses, sets: Sets, solver: str | None, costs: Losses | None, lagged: Lagged
    ) -> None:
        super().__init__(losses, sets, solver, costs)
        self.lagged = lagged

    points = property(lambda self: self._found[0][:, : self.lagged.decided])

    _may_be_vast = True

    @cached_property
    def _links(self) -> list[Link]:
        costs, limits = self.lagged.costs, self.lagged.limits
        links = self._moves() + [
            Link(rounds, block, self._mixing(rounds))
            for rounds, block in (costs.blocks() if costs else ())
        ]
        rounds = np.arange(len(self.losses))
        return [*links, Link(rounds, limits, self._mixing(rounds), True)] if limits else links

    def _mixing(self, rounds: Array) -> sp.csr_array:
        sources = (rounds[:, None] - np.array([0, *self.lagged.lags])).ravel()
        rows = np.flatnonzero(sources >= 0)
        shape = len(sources), len(self.losses)
        return sp.csr_array((np.ones(len(rows)), (rows, sources[rows])), shape=shape)

    def _repaired(self, lifted: Array) -> Array | None:
        """Each point in turn moves into the set that the points before it leave."""
        points = self.sets.repair(lifted).copy()
        if self.lagged.limits is None:
            return points
        link, longest = self._links[-1], self.lagged.lags[-1]
        is_open = ~_meets(link, points, NOISE)
        for t in range(len(points)):
            if is_open[t]:
                # Where the set is a single point, rounding may empty it. The test below decides.
                with suppress(EmptySetError, SolverError):
                    (point,) = self.lagged.faced(points[:t], t).repair(points[t : t + 1])
                    is_open[t : t + longest + 1] |= (point != points[t]).any()
                    points[t] = point
        return points if _meets(link, points, MEMBERSHIP).all() else None

    def _tethered(self, points: Array, scales: Array, total: float, residuals: Minorant) -> Array:
        """Shares of the least that the rounds' minorants add up to, on all that can be reached."""
        lower, upper = self._box(points, total)
        fall = least_in_box(residuals.gradient, 2 * residuals.blur, lower - points, upper - points)
        return np.fmax(residuals.value - residuals.rounding + fall, -np.inf)

    def _box(self, points: Array, total: float) -> tuple[Array, Array]:
        """A box around every feasible sequence that costs at most `total`, as `points` does."""
        limits = [link.piece for link in self._links if link.is_limit] + self._pieces[-1:]
        rows = [each for piece in limits for each in limit_rows(piece, self.sets.dimension)]
        rows += [each for piece in limits for each in tangent_rows(piece, points)]
        box = bounded_by(rows, *(np.broadcast_to(end, points.shape) for end in self.sets.bounds))
        floors = [self._least_losses[each.rounds].sum() for each in self.losses.short_blocks]
        for costs in (self.costs and self.costs.between(1, len(self.losses)), self.lagged.costs):
            floors += [each.table("floor").sum() for each in costs.short_blocks] if costs else []
        for k, piece in enumerate(self._pieces[: len(floors)]):
            others = np.delete(floors, k)
            most = total - others.sum() + MEMBERSHIP * np.abs(others).sum()
            rows += cost_rows(piece, most, *box)
        return bounded_by(rows, *box)

    @cached_property
    def _floors(self) -> Array:
        floors = self.losses.table("floor")
        if self.costs is not None:
            floors[1:] += self.costs.table("floor")[1:]
        return floors + (self.lagged.costs.table("floor") if self.lagged.costs else 0.0)


def _meets(link: Link, points: Array, share: float) -> Array:
    """Whether each round's constraints hold, up to a share of the sizes that their terms reach."""
    block = link.block
    terms, is_met = Terms(block, link.piece.at(points)), np.ones(block.count, dtype=bool)
    sizes = Terms(block, np.abs(link.piece.at(points)).max(axis=0)).arguments
    for node in (each for each in block.program.nodes if each.rule in CONES):
        excess, size = terms.sweep.arguments[node], np.fmax(sizes[node], terms.arguments[node])
        if node.rule is NegativeSemidefinite:
            order = round(node.width**0.5)
            excess = np.linalg.eigvalsh(excess.reshape(block.count, -1, order, order))[..., -1]
            size = size.reshape(block.count, node.size, -1).max(axis=-1)
        excess = np.abs(excess) if node.rule is Zero else excess
        is_met &= (excess <= share * size).all(axis=-1)
    return is_met
