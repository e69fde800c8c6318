"""The interfaces between the layers: what a learner is given, is told and is charged."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np

from cvxonline.core.kinds import Kind
from cvxonline.core.primitives import Array

# A learner's NamedTuple with a field `x`. Each learner has its own, so no one type describes it.
State: TypeAlias = Any


class LossOracle(Protocol):
    """One round's loss, on flat vectors. `losses.rounds.Loss` documents each member."""

    def value(self, x: Array) -> float: ...
    def gradient(self, x: Array) -> Array: ...
    def hessian(self, x: Array) -> Array: ...
    def squares(self, x: Array) -> tuple[Array, Array, Array]: ...
    def penalty_slope(self, x: Array) -> Array: ...
    def values(self, rows: Array) -> Array: ...
    def gradients(self, rows: Array) -> Array: ...
    def minimiser(self) -> Array: ...
    def proximal(self, x: Array, step: float, domain: ConvexSet) -> Array: ...
    def constraints(self, x: Array) -> tuple[Array, Array]: ...
    @property
    def smoothness(self) -> float: ...
    @property
    def strong_convexity(self) -> float: ...
    @property
    def growth(self) -> float: ...
    @property
    def lipschitz(self) -> float: ...
    @property
    def exp_concavity(self) -> float: ...
    @property
    def self_concordance(self) -> float: ...
    @property
    def has_hessian(self) -> bool: ...
    @property
    def is_quadratic(self) -> bool: ...
    @property
    def has_domain(self) -> bool: ...


class SetBarrier(Protocol):
    """A self-concordant barrier. `sets.barrier.Barrier` documents each member."""

    nu: float

    def value(self, x: Array) -> float: ...
    def gradient(self, x: Array) -> Array: ...
    def hessian(self, x: Array) -> Array: ...


class ConvexSet(Protocol):
    """A feasible set as a learner uses it. `sets.domain.Domain` documents each member."""

    dimension: int
    name: str
    kind: Kind
    is_moving: bool
    is_narrowed: bool
    has_edges: bool
    constraint_count: int

    def project(self, y: Array) -> Array: ...
    def project_many(self, rows: Array) -> Array: ...
    def project_in_norm(self, y: Array, metric: Array) -> Array: ...
    def project_in_diagonal_norm(self, y: Array, weights: Array) -> Array: ...
    def tangent(self, vectors: Array) -> Array: ...
    def extreme(self, direction: Array) -> Array: ...
    def support(self, directions: Array) -> Array: ...
    @property
    def center(self) -> Array: ...
    @property
    def basis(self) -> Array: ...
    @property
    def bounds(self) -> tuple[Array, Array]: ...
    @property
    def diameter(self) -> float: ...
    @property
    def radius(self) -> float: ...
    @property
    def inradius(self) -> float: ...
    @property
    def size(self) -> float: ...
    @property
    def degrees_of_freedom(self) -> int: ...
    @property
    def is_bounded(self) -> bool: ...
    @property
    def is_affine(self) -> bool: ...
    @property
    def is_box(self) -> bool: ...
    @property
    def is_costly(self) -> bool: ...
    @property
    def barrier(self) -> SetBarrier: ...
    @property
    def is_solid(self) -> bool: ...


class Moves(Protocol):
    """The cost of moving, as `context.switching`. `model.switching` documents each member."""

    charged: bool

    def value(self, move: Array) -> float: ...
    def values(self, moves: Array) -> Array: ...
    def gradient(self, move: Array) -> Array: ...
    def step(self, x: Array, gradient: Array, length: float) -> Array: ...
    @property
    def lipschitz(self) -> float: ...


class Forecast(Protocol):
    """A guess at a round's cost. `model.today.Forecast` documents each member."""

    def value(self, x: Array) -> float: ...
    def minimum(self) -> tuple[Array, float]: ...


class Today(Protocol):
    """A round before its decision. `model.today.Today` documents each member."""

    def forecast(self, *, with_known: bool) -> Forecast: ...
    @property
    def losses(self) -> Sequence[LossOracle]: ...


class Context(NamedTuple):
    """What a learner may know besides the loss.

    Attributes:
        domain: The round's feasible set.
        t: The round, counted from 1.
        rng: The run's random generator.
        switching: The cost of moving, with `value(move)`, `values(moves)`, `gradient(move)`
            and the proximal `step(x, gradient, length)`. With no cost, `charged` is False.
        earlier: The losses before this round's, the latest first, if the learner `recalls` any.
    """

    domain: ConvexSet
    t: int
    rng: np.random.Generator
    switching: Moves
    earlier: Sequence[LossOracle] = ()

    @property
    def sets_move(self) -> bool:
        """Whether the next round may have another feasible set."""
        return self.domain.is_moving

    @property
    def constraint_count(self) -> int:
        """How many values `loss.constraints` gives: 0 without long-term constraints."""
        return self.domain.constraint_count


class Listener(Protocol):
    """A learner, as a feedback sees it."""

    def update(self, state: State, loss: LossOracle, context: Context) -> State: ...


class Past(Protocol):
    """The record of a run, as a feedback sees it.

    Attributes:
        losses: By t, the loss of this round and of the `memory` rounds before it.
        iterates: `state.x` before each round, from round `first` on.
        queried: Room for the `queries` of each of those rounds.
        drawn: Likewise for a vector a round, if the feedback `draws`.
    """

    losses: dict[int, LossOracle]
    iterates: Array
    queried: Array
    drawn: Array
    first: int


@runtime_checkable
class Feedback(Protocol):
    """What a learner is told of a round. Subclass it as a frozen dataclass, with no state.

    Attributes:
        name: The setting that a `Guarantee` must cover.
        memory: How many earlier rounds' losses it reads.
        foresees: A round's decision is the one after `tell`, and not the one before.
        queries: At how many points a round is paid in place of its decision, at most.
        draws: Whether it keeps a vector for each round in `past.drawn`.
    """

    name: str
    memory: int = 0
    foresees: bool = False
    queries: int = 0
    draws: bool = False

    @abstractmethod
    def tell(
        self, learner: Listener, state: State, loss: LossOracle, context: Context, past: Past
    ) -> State:
        """The state after a round, from any number of calls of `learner.update`."""


class Plays(NamedTuple):
    """Consecutive rounds' flat decisions, how many rounds came before, and any bandit's queries."""

    decisions: Array
    first: int = 0
    queried: Array | None = None


@runtime_checkable
class Charge(Protocol):
    """What a round costs besides its loss. Subclass it as a frozen dataclass, with no state.

    Attributes:
        name: The setting that a `Guarantee` must cover, and its key in `result.charges`.
        lags: How many earlier decisions a round's charge depends on.
    """

    name: str
    lags: int = 0

    @abstractmethod
    def paid(self, plays: Plays) -> Array:
        """The charge in each round. Where `plays.first` > 0, the first `lags` are not used."""
