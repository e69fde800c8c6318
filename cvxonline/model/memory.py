"""A problem that uses `previous`, as its learners and as its comparators see it.

To a learner the past is data. The best sequence chooses it, and a fixed decision repeats itself.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.unary_operators import NegExpression

from cvxonline.comparators.lagged import Lagged, LaggedComparator
from cvxonline.comparators.static import StaticComparator
from cvxonline.core.errors import EmptySetError
from cvxonline.core.primitives import Array
from cvxonline.declaration.layout import Layout
from cvxonline.declaration.model import Declaration
from cvxonline.declaration.points import Points
from cvxonline.declaration.previous import copy_of, recalled
from cvxonline.declaration.trees import substituted
from cvxonline.losses.block import Block
from cvxonline.losses.cones import read_constraints
from cvxonline.losses.program import Program
from cvxonline.losses.reader import Reader
from cvxonline.losses.stream import DataBlock, Losses
from cvxonline.sets.boxes import Box
from cvxonline.sets.building import SetBuilder
from cvxonline.sets.domain import Domain
from cvxonline.sets.moving import MovingSets, Sets

Data = Mapping[int, Any]
_PAST = "the initial values leave", "the decisions played so far leave"


class Recall(NamedTuple):
    """One `previous`, in numbers.

    Attributes:
        key: The key of its data.
        gate: The key of data that is 0 while it has an initial value, and 1 afterwards.
        initial: Its values in the first rounds, as many as its lag.
        embedding: Takes a flat decision to its entries.
    """

    key: int
    gate: int
    initial: Array
    embedding: sp.csr_array

    def of(self, decisions: Array) -> Array:
        """Its variable's values in some flat points."""
        entries = self.embedding @ decisions[:, : self.embedding.shape[1]].T
        return np.ascontiguousarray(entries.T).reshape(len(decisions), *self.initial.shape[1:])


class Model(NamedTuple):
    """The programs of a loss and of constraints."""

    loss: Program
    limits: Program


@dataclass(frozen=True)
class Memory:
    """The programs of a problem with `previous`. It pickles.

    Attributes:
        recalls: Each `previous`.
        in_loss: Whether the loss has one.
        in_limits: Whether a constraint has.
        moving: All the constraints with the past as data, if any of them has data.
        standing: The problem of a decision that is played in every round.
        alone: The terms and constraints that have no `previous`, over all the variables.
        lagged: The others, over all the variables in this round and at each of `lags`.
    """

    recalls: Sequence[Recall]
    in_loss: bool
    in_limits: bool
    moving: Program | None
    standing: Model
    alone: Model
    lagged: Model

    @property
    def lags(self) -> list[int]:
        """The lags that occur, in rising order."""
        return sorted({len(each.initial) for each in self.recalls})

    def after(self, latest: Array, position: int) -> dict[int, Array]:
        """The data of the round at `position`, where `latest` ends with the decision before it."""
        return {
            each.key: each.initial[position : position + 1]
            if position < (lag := len(each.initial))
            else each.of(latest[-lag][None])
            for each in self.recalls
        }

    def along(self, decisions: Array) -> dict[int, Array]:
        """The data of every round of a sequence."""
        return {
            each.key: np.concatenate([each.initial, each.of(decisions)])[: len(decisions)]
            for each in self.recalls
        }

    def best_point(
        self, losses: Losses, domain: Domain, data: Data, solver: str | None, standing_cost: float
    ) -> StaticComparator:
        """The best fixed decision in the rounds of `losses`, from the initial values."""
        count = len(losses)
        data = self._at_start(data, count)
        sets = MovingSets([domain] * count, Block.of(self.standing.limits, data, count))
        own = _rounds(self.standing.loss, data, domain, losses)
        return StaticComparator(own, sets, solver, standing_cost)

    def best_sequence(
        self, losses: Losses, domain: Domain, data: Data, solver: str | None, costs: Losses | None
    ) -> LaggedComparator:
        """The best sequence, likewise. It takes every variable for a decision."""
        count, width, start = (
            len(losses),
            self.alone.loss.dimension,
            self._at_start(data, len(losses)),
        )
        limits, builder = Block.of(self.alone.limits, start, count), SetBuilder(width, solver)
        sets: Sets
        if any(each.varies for each in limits.program.coefficients):
            sets = MovingSets.build(limits, builder, losses.name, lambda _: nullcontext())
        else:
            sets = builder(limits.take(np.zeros(1, dtype=np.intp)))
        region = domain if width == domain.dimension else sets.whole_space
        lagged = Lagged(
            self.lags,
            _rounds(self.lagged.loss, start, Box.everything(self.lagged.loss.dimension), losses)
            if self.in_loss
            else None,
            Block.of(self.lagged.limits, start, count) if self.in_limits else None,
            partial(self._faced, data, SetBuilder(width, solver)),
            domain.dimension,
        )
        return LaggedComparator(
            _rounds(self.alone.loss, start, region, losses), sets, solver, costs, lagged
        )

    def _faced(self, data: Data, builder: SetBuilder, latest: Array, position: int) -> Domain:
        assert self.moving is not None
        own = one_round(data, position) | self.after(latest, position)
        return builder(Block.of(self.moving, own, 1))

    def _at_start(self, data: Data, count: int) -> Data:
        """With only the initial values as the past, and zeros once those have run out."""
        zeros = np.zeros((count, self.recalls[0].embedding.shape[1]))
        gates = {each.gate: 1.0 * (np.arange(count) >= len(each.initial)) for each in self.recalls}
        return {**data, **self.along(zeros), **gates}


def one_round(data: Data, position: int) -> dict[int, Any]:
    """The data of the round at `position`."""
    return {key: values[position : position + 1] for key, values in data.items()}


@contextmanager
def stranding(memory: Memory | None, position: int) -> Iterator[None]:
    """Add to the error about a round's empty set that the past has a part in it."""
    try:
        yield
    except EmptySetError as error:
        if memory is None or not memory.in_limits:
            raise
        cause = str(error).replace(": ", f", {_PAST[position > 0]} no feasible decision. ", 1)
        raise EmptySetError(cause) from None


def read_memory(
    declaration: Declaration, constraints: Sequence[Any], moving: Program | None
) -> tuple[Memory, list[Any]]:
    """The memory of a declaration with these constraints, and the leaves whose ids it goes by."""
    loss, layout, lifted = declaration.loss, declaration.layout, declaration.lifted_layout
    earlier = recalled([loss, *constraints])
    gates = [cp.Parameter(nonneg=True) for _ in earlier]
    data = declaration.data.arrays | {id(each): np.zeros(0) for each in gates}

    def read(over: Layout, roots: Sequence[Any], limits_over: Layout) -> Model:
        first, second = (Reader(each, data, declaration.fixed) for each in (over, limits_over))
        return Model(first.program(roots[0]), read_constraints(second, roots[1:]))

    repeated = {id(e): e + gate * e.variable for e, gate in zip(earlier, gates, strict=True)}
    standing = read(layout, substituted([loss, *constraints], repeated), lifted)

    terms, nothing = list(_terms(loss)), 0.0 * cp.sum(layout.variables[0])
    (own_terms, own_limits), (lagged_terms, lagged_limits) = (
        [
            [each for each in roots if bool(recalled([each])) == is_lagged]
            for roots in (terms, constraints)
        ]
        for is_lagged in (False, True)
    )
    alone = read(lifted, [_sum(own_terms, nothing), *own_limits], lifted)

    copies = {
        (lag, id(variable)): copy_of(variable, variable.name())
        for lag in sorted({each.lag for each in earlier})
        for variable in lifted.variables
    }
    wide = Layout((*lifted.variables, *copies.values()))
    chosen = {id(each): each + copies[each.lag, id(each.variable)] for each in earlier}
    lagged = read(wide, substituted([_sum(lagged_terms, nothing), *lagged_limits], chosen), wide)

    initial, place = Points(layout, declaration.data).initial, layout.position
    recalls = [
        Recall(id(each), id(gate), initial(each)[0], layout.embedding(place(each.variable) or 0))
        for each, gate in zip(earlier, gates, strict=True)
    ]
    memory = Memory(
        recalls, bool(lagged_terms), bool(lagged_limits), moving, standing, alone, lagged
    )
    return memory, gates


def _terms(loss: cp.Expression) -> Iterator[cp.Expression]:
    """Addends of a scalar, so that those without `previous` keep their curvature in the proofs."""
    kind, args = type(loss), loss.args
    if not recalled([loss]):
        yield loss
    elif kind is AddExpression:
        yield from (term for each in args for term in _terms(each))
    elif kind is NegExpression:
        yield from (-term for term in _terms(args[0]))
    elif kind is DivExpression:
        yield from (term / args[1] for term in _terms(args[0]))
    elif kind is cp.multiply:
        (factor, rest) = args if recalled(args[1:]) else args[::-1]
        yield from (cp.multiply(factor, term) for term in _terms(rest))
    else:
        yield loss


def _sum(terms: list[cp.Expression], nothing: cp.Expression) -> cp.Expression:
    return AddExpression([nothing, *map(cp.sum, terms)])


def _rounds(program: Program, data: Data, region: Domain, like: Losses) -> Losses:
    block = DataBlock(program, data, np.arange(len(like)))
    return Losses([block], region, like.minimise, like.labels)
