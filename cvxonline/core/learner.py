"""The protocol that every learner follows, built in or not."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Guarantee
from cvxonline.core.primitives import Array
from cvxonline.core.protocols import Context, ConvexSet, LossOracle, State


class Learner(ABC):
    """An online algorithm. Subclass it as a frozen dataclass whose fields are its settings.

    Its state is a NamedTuple, nested if need be, of scalars and arrays of fixed shape. The field
    `x` is the decision to play next, as one flat vector.

    Attributes:
        feedback: "full", "bandit" (values only, charged at the points queried), "clairvoyant"
            (`update` sees a round's loss before the round is played) or "planning" (before each
            round but the first, `update` is given a `Today` in the place of a loss). A planning
            learner's `memory`, by default 1, is how many of the latest rounds that holds. With
            "lookahead", it is given a `Window` before each round, and `init` an `Outset`.
        queries: The most values that a bandit learner asks for in a round.
        recalls: How many earlier losses it needs in `context.earlier`. It takes full feedback.
        recovers: It goes on after a decision at which the loss is infinite. Otherwise that is an
            error.
        schedules: The fields that may be a number, an array or a function of t. Read them with
            `scheduled`.
        regularisers: The fields that hold a CVXPY function of the decision. In `init` and after,
            each is a `model.regularisers.Regulariser`, which takes mirror steps.
    """

    feedback: ClassVar[str] = "full"
    queries: ClassVar[int] = 2
    recalls: ClassVar[int] = 0
    recovers: ClassVar[bool] = False
    schedules: ClassVar[tuple[str, ...]] = ("step",)
    regularisers: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def init(self, x: Array, context: Context) -> State:
        """Check the settings against the problem, and give the state that plays `x` first."""

    @abstractmethod
    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        """The next state, after paying `loss` at `state.x`. It must not change `state`."""

    def update_late(
        self, state: State, loss: LossOracle, context: Context, decision: Array, outstanding: int
    ) -> State:
        """`update` under `co.Delayed`, for a loss that was paid at `decision`.

        `outstanding` more rounds have been played and not yet told. `context.t` counts arrivals.
        """
        return self.update(state, loss, context)

    def enter(self, state: State, domain: ConvexSet) -> State:
        """Where sets move, the state whose `x` is played in this one: by default, the nearest."""
        return state._replace(x=domain.project(state.x))

    @property
    def shuns_edges(self) -> bool:
        """Whether a set that moves must not leave it on the boundary, if a loss may be infinite."""
        return False

    def guarantees(self, run: Any) -> Iterable[Guarantee]:
        """The bounds that theory gives for a finished `regret.run.Run`."""
        return ()


def describe(learner: object) -> str:
    """A learner as one would write it, without the settings left at their defaults."""
    settings = []
    for field in dataclasses.fields(learner) if dataclasses.is_dataclass(learner) else ():
        value = getattr(learner, field.name)
        value = getattr(value, "declared", value)
        if type(value) is not type(field.default) or value != field.default:
            settings.append(f"{field.name}={_setting(value)}")
    return f"{type(learner).__name__}({', '.join(settings)})"


def outside_domain(learner: Learner, name: str) -> Error:
    """The error for a decision whose loss is infinite."""
    return Error(
        f"The loss is infinite at the decision of {describe(learner)} in {name}: the decision is "
        "outside the loss's domain or on its edge, it leaves no feasible response, or the loss "
        "overflows. Keep the feasible set inside the domain, as with x >= 1e-6 for log(x), start "
        "inside it, or use OMNU. Give a response that may fall short a slack with a price."
    )


def _setting(value: Any) -> str:
    if dataclasses.is_dataclass(value):
        return describe(value)
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, tuple) and all(map(dataclasses.is_dataclass, value)):
        return f"({', '.join(map(describe, value))})"
    if isinstance(value, list | tuple) or (not callable(value) and np.ndim(value)):
        return f"<{len(value)} values>"
    return getattr(value, "__name__", str(value))
