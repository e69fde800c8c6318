"""What a pool, a step grid and a mixer must provide, and what passes between them."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption
from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array, as_blocks, largest
from cvxonline.core.protocols import ConvexSet, LossOracle
from cvxonline.regret.run import Run

# Stands in for a length, a sum of squares or a temperature that is still 0, so that it can divide.
TINY = 1e-150
# The NamedTuple in which a part keeps what changes.
Kept = TypeVar("Kept")


def nothing() -> Array:
    """An empty field of `Scores`. Numba would type a global array as read-only."""
    return np.zeros(0)


class Turn(NamedTuple):
    """What was played in a round.

    Attributes:
        x: The ensemble's decision.
        points: Each expert's decision, as a row.
        toll: The switching cost's Lipschitz constant, or 0 if it has none or is ignored.
    """

    x: Array
    points: Array
    toll: float


class Scores(NamedTuple):
    """What a pool tells the mixer after a round.

    Attributes:
        losses: Each expert's loss, which must be finite.
        paid: The ensemble's own loss, measured in the same way.
        hints: A guess at each expert's next loss. It may be empty.
        restarted: 1 for each expert that starts a new life next round, else 0. It may be empty.
        caution: The least temperature, 1 / rate, that the pool's analysis needs, or 0.
    """

    losses: Array
    paid: float
    hints: Array
    restarted: Array
    caution: float


class Reading(NamedTuple):
    """What a pool tells its step grid after a round.

    Attributes:
        x: The ensemble's decision.
        gradient: The gradient there, along the set's affine hull.
        energy: The squared length of the vector that the steps should be scaled to.
        toll: See `Turn`.
    """

    x: Array
    gradient: Array
    energy: float
    toll: float


class Limits(NamedTuple):
    """What is proved of each round's `Scores` if the ensemble plays the mean of its experts.

    Attributes:
        ranges: How much the loss's tangent at the decision differs between two experts.
        hints: How much the hints that the round's weights counted on differ.
        extra: How much more than the tangents allow the ensemble can pay beyond an expert.
    """

    ranges: Array
    hints: Array
    extra: Array


class Component(ABC, Generic[Kept]):
    """A frozen dataclass of settings. Like a learner, it keeps what changes in a NamedTuple."""

    schedules: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def init(self, start: Array, context: Context) -> Kept:
        """The first state: from the first decision, or for a mixer from the pool's prior."""


class Grid(Component[Kept]):
    """A step for each expert, in the field `steps` of its state."""

    @property
    @abstractmethod
    def prior(self) -> Array:
        """Each step's first weight. They sum to 1."""

    @abstractmethod
    def update(self, state: Kept, reading: Reading, loss: LossOracle, context: Context) -> Kept:
        """The state whose steps are to be taken on this round's loss."""


class Pool(Component[Kept]):
    """Experts, who all start at the ensemble's first decision."""

    @property
    @abstractmethod
    def prior(self) -> Array:
        """Each expert's first weight. They sum to 1."""

    @abstractmethod
    def update(
        self, state: Kept, turn: Turn, loss: LossOracle, context: Context
    ) -> tuple[Kept, Array, Scores]:
        """The next state, the experts' next decisions, and the scores of the round just played."""

    def enter(self, state: Kept, points: Array, domain: ConvexSet) -> Array:
        """The experts' decisions once they know the round's set. The ensemble projects them."""
        return points

    def risks(self, state: Kept, before: Array, after: Array) -> Array:
        """What it expects each of these moves into a new set to cost, whoever made them."""
        return np.zeros(len(after))

    def assumptions(self, state: Kept, run: Run) -> list[Assumption]:
        """What `regrets` rests on."""
        return [Assumption("the pool bounds its experts' regrets", False)]

    def regrets(self, state: Kept, run: Run, measure: str) -> Array:
        """A bound on each expert's regret as it was scored, without switching costs."""
        raise NotImplementedError

    def spread(self, state: Kept, run: Run) -> float:
        """A bound on the distance between two experts, in any rounds."""
        return run.domain.diameter

    def hint_ranges(self, state: Kept, run: Run) -> Array:
        """A bound on how much the hints that each round gives differ between experts."""
        return np.full(run.rounds, np.inf)


class Mixer(Component[Kept]):
    """A weight for each expert, in the field `weights` of its state."""

    @abstractmethod
    def update(self, state: Kept, scores: Scores, context: Context) -> Kept:
        """The state whose weights are to be played next."""

    def slowed(self, state: Kept, before: Array, fee: float) -> Kept:
        """The state, given the switching cost of going from the weights `before` to its own."""
        return state

    def warned(self, state: Kept, risks: Array) -> Kept:
        """The state, given how much each expert's next decision could cost in a surprise."""
        return state

    def regrets(self, state: Kept, rounds: int) -> Array | None:
        """A bound on what the ensemble paid beyond each expert's losses, if there is one."""
        return None

    def audited(self, state: Kept, run: Run, limits: Limits) -> Kept:
        """The last state, crediting no round with more than a mean of the experts can pay.

        Otherwise `regrets` would grow with whatever was paid, and no run could exceed it.
        """
        return state


def scored(turn: Turn, loss: LossOracle) -> tuple[Array, float]:
    """Each expert's loss and the ensemble's, from one call."""
    values = loss.values(np.concatenate((turn.points, as_blocks(turn.x))))
    return values[:-1], values[-1]


def capped(losses: Array, paid: float) -> Array:
    """The losses, with an expert outside the loss's domain scored as the worst one inside it."""
    if largest(losses) < math.inf:
        return losses
    worst = paid
    for k in range(len(losses)):
        worst = losses[k] if worst < losses[k] < math.inf else worst
    return np.minimum(losses, worst)


def require_part(owner: object, field: str, kind: type, example: str) -> None:
    """Raise unless a field holds a part of this kind."""
    value = getattr(owner, field)
    if not isinstance(value, kind):
        raise Error(
            f"{type(owner).__name__}'s {field} must be a co.{kind.__name__}, such as "
            f"co.{example}(); got {value!r}."
        )
