"""The best sequence for a loss that takes a solve, where moves or `previous` link the rounds.

In hindsight all the data is known, so the responses may as well be decided too.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvxonline.comparators.coupled import CoupledComparator
from cvxonline.declaration.layout import Layout
from cvxonline.declaration.model import Declaration
from cvxonline.declaration.previous import Previous, copy_of
from cvxonline.declaration.trees import leaves
from cvxonline.losses.block import Block
from cvxonline.losses.program import Program
from cvxonline.losses.stream import DataBlock, Losses
from cvxonline.model.memory import Memory
from cvxonline.sets.building import SetBuilder
from cvxonline.sets.domain import Domain
from cvxonline.sets.moving import MovingSets, Sets


def all_decided(declaration: Declaration) -> Declaration:
    """A declaration of one loss, with each variable that has no formula after the decision's."""
    assert declaration.written is not None
    ((loss,), limits, _), decided = declaration.written.reduced, declaration.layout
    limits = [each for each in limits if leaves([each], cp.Variable | Previous)]
    others = [v for v in leaves([loss, *limits], cp.Variable) if decided.position(v) is None]
    layout, switching = Layout((*decided.variables, *others)), declaration.switching
    if switching is not None:
        free = (copy_of(each, "move") for each in others)
        switching = switching[0], Layout((*switching[1].variables, *free))
    blocks = [replace(each, expression=loss) for each in declaration.blocks]
    own = replace(declaration, loss=loss, blocks=blocks, constraints=limits, switching=switching)
    own = replace(own, known=frozenset(map(id, own.parameters)), is_timed=True)
    return replace(own, layout=layout, lifted_layout=layout, written=None, symmetry=None)


class Hindsight(NamedTuple):
    """The programs of an `all_decided` problem, as a `Template` has them. It pickles."""

    loss: Program
    domain: Domain
    moving: Program | None
    cost: Program | None
    memory: Memory | None

    def best_sequence(
        self, like: Losses, data: Mapping[int, Any], solver: str | None
    ) -> CoupledComparator:
        """The best decisions in the rounds of `like`."""

        def rounds(program: Program, region: Domain) -> Losses:
            block = DataBlock(program, data, np.arange(len(like)))
            return Losses([block], region, like.minimise, like.labels)

        losses, domain = rounds(self.loss, self.domain), self.domain
        costs = rounds(self.cost, domain.whole_space) if self.cost else None
        if self.memory:
            whole: CoupledComparator = self.memory.best_sequence(
                losses, domain, data, solver, costs
            )
            return _Decisions(whole, like.region.dimension)
        sets: Sets = domain
        if self.moving:
            limits, builder = (
                Block.of(self.moving, data, len(like)),
                SetBuilder(domain.dimension, solver),
            )
            sets = MovingSets.build(limits, builder, like.name, lambda _: nullcontext())
        return _Decisions(CoupledComparator(losses, sets, solver, costs), like.region.dimension)


class _Decisions(CoupledComparator):
    """A best sequence without its responses."""

    def __init__(self, whole: CoupledComparator, decided: int) -> None:
        super().__init__(whole.losses, whole.sets, whole.solver, whole.costs)
        self._whole, self._decided = whole, decided

    @property
    def _found(self) -> tuple[Any, ...]:
        points, *others = self._whole._found
        return points[:, : self._decided], *others
