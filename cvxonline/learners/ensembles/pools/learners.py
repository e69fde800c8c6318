"""Whole learners as experts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.learner import Context, Learner, describe
from cvxonline.core.primitives import Array, set_row
from cvxonline.core.protocols import LossOracle
from cvxonline.learners.ensembles.parts import Pool, Scores, Turn, capped, nothing


class States(NamedTuple):
    first: Any
    rest: Any  # `States`, or () after the last


@dataclass(frozen=True)
class Chain:
    """Learners as a linked list, since Numba cannot loop over a tuple of different types."""

    first: Learner
    rest: Chain | None

    def init(self, x: Array, context: Context) -> States:
        rest = () if self.rest is None else self.rest.init(x, context)
        return States(self.first.init(x.copy(), context), rest)

    def placed(self, state: object, context: Context) -> object:
        """The state with its decision in the round's set, as the engine gives it to a learner."""
        return self.first.enter(state, context.domain) if context.sets_move else state

    def placed_compiled(self, state: Any, context: Context) -> Any:
        # Numba has no `_replace`, and a run whose sets move is never compiled.
        return state

    def advance(self, states: States, points: Array, loss: LossOracle, context: Context) -> States:
        """Update each learner, and write its next decision into its row of `points`."""
        first = self.first.update(self.placed(states.first, context), loss, context)
        set_row(points, 0, first.x)
        if self.rest is None:
            return States(first, states.rest)
        return States(first, self.rest.advance(states.rest, points[1:], loss, context))


@dataclass(frozen=True)
class LearnerPool(Pool[States]):
    """Any learners with full feedback, each run as it would be alone and scored on the true losses.

    Args:
        learners: A sequence of them.
    """

    learners: tuple[Learner, ...]

    def __post_init__(self) -> None:
        given = self.learners
        if not (
            isinstance(given, tuple | list)
            and given
            and all(isinstance(each, Learner) for each in given)
        ):
            raise Error(
                "LearnerPool needs a list of learners, such as [co.OGD(), co.OMGD()]; "
                f"got {given!r}."
            )
        for learner in given:
            if learner.feedback != "full":
                raise Error(
                    f"{describe(learner)} has {learner.feedback} feedback, but an ensemble shows "
                    "its experts the whole loss, after they have played. Run it on its own."
                )
        object.__setattr__(self, "learners", tuple(given))

    @cached_property
    def chain(self) -> Chain:
        """The learners, linked."""
        first, *rest = self.learners
        return Chain(first, LearnerPool(tuple(rest)).chain if rest else None)

    @property
    def prior(self) -> Array:
        return np.full(len(self.learners), 1.0 / len(self.learners))

    def init(self, start: Array, context: Context) -> States:
        return self.chain.init(start, context)

    def update(
        self, state: States, turn: Turn, loss: LossOracle, context: Context
    ) -> tuple[States, Array, Scores]:
        losses, paid = loss.values(turn.points), loss.value(turn.x)
        points = np.empty(turn.points.shape)
        state = self.chain.advance(state, points, loss, context)
        return state, points, Scores(capped(losses, paid), paid, nothing(), nothing(), 0.0)
