"""Some rounds with all that links them, as one problem for a solver."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
import scipy.sparse as sp

from cvxonline.comparators.lagged import Lagged
from cvxonline.comparators.links import MOVE, Link, LinkedCosts
from cvxonline.core.primitives import Array
from cvxonline.losses.block import Block
from cvxonline.losses.simple import length_block
from cvxonline.losses.stream import Losses
from cvxonline.sets.moving import Sets
from cvxonline.solvers.conic import Piece
from cvxonline.solvers.equilibration import equilibrated, stretched
from cvxonline.solvers.frames import Frame


@dataclass(frozen=True)
class Course:
    """The problem of a whole sequence. Points are flat.

    Attributes:
        losses: What each round costs by itself.
        sets: The feasible set, or `MovingSets`, as far as the past has no part in them.
        costs: What rounds cost together: a switching cost, and the terms that use `previous`.
        lagged: The constraints that use `previous`, if any do.
        decided: How many of a point's entries are the decision, if not all.
        budget: In place of those two, the longest path allowed. The set must be fixed.
    """

    losses: Losses
    sets: Sets
    costs: Sequence[LinkedCosts] = ()
    lagged: Lagged | None = None
    decided: int | None = None
    budget: float | None = None

    @cached_property
    def links(self) -> list[Link]:
        """All that keeps the rounds from being solved one by one: costs, then any limit."""
        count, links = len(self.losses), [k for each in self.costs for k in each.links()]
        if self.budget is not None:
            lengths = length_block(self.sets.dimension, count - 1)
            links.append(Link.of(np.arange(1, count), lengths, MOVE, count))
        return links + ([self.lagged.link] if self.lagged else [])

    @cached_property
    def terms(self) -> list[Link]:
        """The losses, then the links, then the constraints of each round alone."""
        count = len(self.losses)
        identity = sp.eye_array(count, format="csr")
        losses = [Link(rounds, block, identity[rounds]) for rounds, block in self.losses.blocks()]
        limits = Link(np.arange(count), self.sets.constraints(count), identity, is_limit=True)
        return [*losses, *self.links, limits]

    @cached_property
    def pieces(self) -> list[Piece]:
        """The same for a solver."""
        return [term.piece for term in self.terms]

    @property
    def centers(self) -> Array:
        """A point in each round's set, with any auxiliary variables at 0."""
        centers = np.zeros((len(self.losses), self.terms[-1].block.program.dimension))
        centers[:, : self.sets.dimension] = self.sets.center
        return centers

    @cached_property
    def is_own(self) -> list[bool]:
        """Whether each piece is one of a round's own point, which sets the units, or of a move."""
        return [piece.taps > 1 or piece.mixing.min() >= 0 for piece in self.pieces]

    def units(self, centers: Array, before: Array | float = 0.0) -> Array:
        """See `equilibrated`."""
        own = compress(self.framed(Frame(centers, np.ones_like(centers[:1]))), self.is_own)
        blocks = [_of_own_point(piece, centers.shape[1]) for piece in own]
        return equilibrated(blocks, 0.0 * centers[:1], before)

    def basis(self, centers: Array, units: Array) -> Array:
        """Some `units`, or a matrix that is longer along mixtures of entries that barely show."""
        blocks = [_of_own_point(p, len(units)) for p in self.framed(Frame(centers, units[None]))]
        return stretched(blocks, units, self.decided or self.sets.dimension)

    def within(self, start: int, stop: int) -> Course:
        """The same with the `terms` of some rounds alone."""
        twin, terms = replace(self), []
        for rounds, block, mixing, is_limit in self.terms:
            if len(kept := np.flatnonzero((start <= rounds) & (rounds < stop))):
                rows = np.arange(mixing.shape[0]).reshape(len(rounds), -1)[kept].ravel()
                terms.append(Link(rounds[kept], block.take(kept), mixing[rows], is_limit))
        vars(twin)["terms"] = terms
        return twin

    def framed(self, frame: Frame) -> list[Piece]:
        """The pieces in other coordinates, with one basis for all the rounds."""
        frames = (Frame(p.at(frame.centers), _tiled(frame.basis, p)) for p in self.pieces)
        pairs = zip(self.pieces, frames, strict=True)
        return [piece._replace(block=own.block(piece.block)) for piece, own in pairs]


def _tiled(basis: Array, piece: Piece) -> Array:
    if basis.ndim == 2:
        return np.tile(basis, piece.taps)
    own = slice(piece.block.program.dimension // piece.taps)
    return np.kron(np.eye(piece.taps), basis[:, own, own])


def _of_own_point(piece: Piece, width: int) -> Block:
    """A piece as a function of its round's point, with the earlier ones at 0."""
    if piece.taps == 1:
        return piece.block
    basis = np.eye(piece.block.program.dimension, width)[None]
    return Frame(np.zeros((1, basis.shape[1])), basis).block(piece.block)
