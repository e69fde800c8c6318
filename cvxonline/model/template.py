"""A declaration read once into programs, from which any rounds of data make an instance."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxonline.core.errors import EmptySetError
from cvxonline.core.primitives import Array
from cvxonline.declaration.model import Declaration
from cvxonline.declaration.sequences import ExpressionBlock, structure
from cvxonline.declaration.trees import leaves
from cvxonline.losses.block import Block
from cvxonline.losses.cones import NonPositive, read_constraints, sides
from cvxonline.losses.long_term import read_long_term
from cvxonline.losses.program import Program
from cvxonline.losses.ranges import Ranges
from cvxonline.losses.reader import Implied, Reader
from cvxonline.losses.stream import DataBlock, round_name
from cvxonline.losses.symmetry import none_implied, with_symmetry
from cvxonline.minimise.recourse import response_of
from cvxonline.model.hindsight import Hindsight, all_decided
from cvxonline.model.instance import Instance
from cvxonline.model.long_term import Constrained, LongTerm
from cvxonline.model.memory import read_memory, stranding
from cvxonline.model.settling import settled
from cvxonline.sets.building import SetBuilder
from cvxonline.sets.conflicts import naming_conflicts
from cvxonline.sets.domain import Domain
from cvxonline.sets.moving import MovingSets

if TYPE_CHECKING:
    from pandas import Index


class Template:
    """The programs of a declaration.

    Attributes:
        data_blocks: The declared losses with their data, of which there may be no rounds.
        domain: The set of the constraints that have no data, within the domains of the atoms.
        moving: The program of all the constraints, if any of them has data.
        cost: The program of the switching cost, if there is one.
        memory: The programs that `previous` calls for, if it is used.
        long_term: Those of the long-term constraints, if there are any.
    """

    def __init__(self, declaration: Declaration, solver: str | None) -> None:
        declaration = with_symmetry(settled(declaration))
        self.declaration, self.solver = declaration, solver
        data, fixed = declaration.data.arrays, declaration.fixed
        self.data_blocks, implied = zip(*map(self.read, declaration.blocks), strict=True)
        self._builder = SetBuilder(declaration.layout.dimension, solver)
        assert declaration.symmetry is not None
        declared = declaration.constraints + declaration.symmetry.constraints
        steady = [c for c in declared if not any(id(p) in data for p in leaves([c], cp.Parameter))]
        shared = _shared(implied)
        with naming_conflicts(steady, [each.constraint for each in shared], self._build):
            self.domain, needed = self._steady_domain(steady, shared)
        self._limits = declared, needed
        self.moving = None if len(steady) == len(declared) else self._program([*declared, *needed])
        self.cost = self.memory = None
        if declaration.recalled:
            # The gates are kept, since data goes by the ids of its leaves.
            self.memory, self._gates = read_memory(declaration, [*declared, *needed], self.moving)
        if declaration.switching is not None:
            expression, moves = declaration.switching
            self.cost = Reader(moves, data, fixed, none_implied(moves)).program(expression)
        self._hindsight = None
        is_linked = self.cost or self.memory
        if (
            is_linked
            and not isinstance(declaration.loss, list)
            and response_of(self.data_blocks[0].program)
        ):
            # It is kept, since data goes by the ids of its leaves.
            self._whole = whole = Template(all_decided(declaration), solver)
            loss = whole.data_blocks[0].program
            self._hindsight = Hindsight(loss, whole.domain, whole.moving, whole.cost, whole.memory)
        self.long_term = None
        if declaration.long_term:
            program = read_long_term(declaration)
            try:
                self._obeying = own = Template(declaration.as_written.obeyed, solver)
            except EmptySetError as error:
                raise EmptySetError(
                    f"No feasible decision meets the long-term constraints. {error}"
                ) from None
            # Limits that are all infinite leave no entries.
            if program.nodes:
                self.long_term = LongTerm(
                    program, own.domain, own.moving, own.memory, own._hindsight
                )

    def read(self, block: ExpressionBlock) -> tuple[DataBlock, list[Implied]]:
        """A block of losses with its program, and the domains of its atoms."""
        declaration = self.declaration
        reader = Reader(declaration.layout, block.data, declaration.fixed, declaration.symmetry)
        return DataBlock(reader.program(block.expression), block.data, block.rounds), reader.implied

    def instance(
        self,
        data_blocks: Sequence[DataBlock],
        data: Mapping[int, Array],
        moving: MovingSets | None,
        labels: Index | None = None,
        first: int = 0,
    ) -> Instance:
        """The rounds of `data_blocks`, on the sets `moving`, with `data` for the switching cost.

        With no blocks, it is the switching cost of one round.
        """
        count = sum(len(each.rounds) for each in data_blocks) or 1
        kind = partial(Constrained, self.long_term) if self.long_term and data_blocks else Instance
        return kind(
            data_blocks,
            self.domain,
            self.solver,
            moving=moving,
            cost=DataBlock(self.cost, data, np.arange(count)) if self.cost else None,
            charges=self.declaration.charges,
            labels=labels,
            first=first,
            memory=self.memory if data_blocks else None,
            hindsight=self._hindsight if data_blocks else None,
            data=data,
            known={key: data[key] for key in self.declaration.known if key in data},
        )

    def moving_sets(
        self, data: Mapping[int, Array], count: int, labels: Index | None = None, first: int = 0
    ) -> MovingSets | None:
        """The feasible set of each of `count` rounds of data, if sets move."""
        if self.moving is None:
            return None
        block = Block.of(self.moving, data, count)

        def build(position: int, constraints: Sequence[Any]) -> Domain:
            own = Block.of(self._program(constraints), data, count).take(np.array([position]))
            return SetBuilder(self._builder.dimension, self.solver)(own)

        with stranding(self.memory, first):
            return MovingSets.build(
                block,
                self._builder,
                lambda k: round_name(k, labels, first),
                lambda k: naming_conflicts(*self._limits, partial(build, k)),
            )

    def _program(self, constraints: Sequence[Any]) -> Program:
        declaration = self.declaration
        layout, data = declaration.lifted_layout, declaration.data.arrays
        reader = Reader(layout, data, declaration.fixed, declaration.symmetry)
        return read_constraints(reader, [side for each in constraints for side in sides(each)])

    def _build(self, constraints: Sequence[Any]) -> Domain:
        builder = SetBuilder(self.declaration.layout.dimension, self.solver)
        return builder(Block.of(self._program(constraints), {}, 1))

    def _steady_domain(
        self, declared: list[Any], implied: list[Implied]
    ) -> tuple[Domain, list[Any]]:
        """The set, and those of the atoms' domains that the constraints leave anything to say."""
        domain = self._build(declared)
        implied = [each for each in implied if not self._follows(each.constraint, domain)]
        needed = [each.constraint for each in implied]
        if needed:
            domain = self._build(declared + needed)
            unguarded = declared + [each.constraint for each in implied if not each.is_guarded]
            domain.general.unguarded = Block.of(self._program(unguarded), {}, 1)
        domain.require_member()
        return domain, needed

    def _follows(self, constraint: cp.Constraint, domain: Domain) -> bool:
        """Whether ranges show that an inequality holds on all of a set."""
        reader = Reader(self.declaration.layout, {}, self.declaration.fixed)
        program = read_constraints(reader, [constraint])
        top = program.nodes[-1]
        return top.rule is NonPositive and bool(
            (Ranges(Block.of(program, {}, 1), domain).argument(top).upper <= 0).all()
        )


def _shared(implied: Sequence[list[Implied]]) -> list[Implied]:
    """The domains that every block of losses has, once each."""
    keyed = [{_key(each.constraint): each for each in own} for own in implied]
    return [each for key, each in keyed[0].items() if all(key in other for other in keyed)]


def _key(constraint: cp.Constraint) -> Hashable:
    shape, constants = structure(constraint.expr)
    values = (leaf.value.toarray() if sp.issparse(leaf.value) else leaf.value for leaf in constants)
    return type(constraint), shape, *(np.asarray(value, dtype=float).tobytes() for value in values)
