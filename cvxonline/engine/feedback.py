"""What a learner is told of a round."""

from __future__ import annotations

from numbers import Integral
from types import SimpleNamespace

from cvxonline.core.errors import Error
from cvxonline.core.learner import Context, Learner, describe
from cvxonline.core.protocols import Feedback, Listener, LossOracle, Past, State
from cvxonline.losses.rounds import BanditLoss


class Full(Feedback):
    """The whole loss, after the decision."""

    name = "full"

    def tell(
        self, learner: Listener, state: State, loss: LossOracle, context: Context, past: Past
    ) -> State:
        return learner.update(state, loss, context)


class Clairvoyant(Full):
    """The whole loss, before the decision."""

    name, foresees = "clairvoyant", True


class Planning(Feedback):
    """Nothing after a round: `Player.plan` tells the learner, before the next."""

    name = "planning"

    def __init__(self, memory: int) -> None:
        self.memory = memory

    def tell(
        self, learner: Listener, state: State, loss: LossOracle, context: Context, past: Past
    ) -> State:
        return state


class Bandit(Feedback):
    """Values only, and the loss is paid at the points asked about."""

    name = "bandit"

    def __init__(self, queries: int) -> None:
        self.queries = queries

    def tell(
        self, learner: Listener, state: State, loss: LossOracle, context: Context, past: Past
    ) -> State:
        values = BanditLoss(loss, past.queried[context.t - past.first])
        return learner.update(state, values, context)  # type: ignore[arg-type]


class Relayed(Feedback):
    """A run's feedback, which reaches the learner through its own kind and may look back."""

    def __init__(self, given: Feedback, own: Feedback) -> None:
        self.given, self.own, self.name, self.memory = given, own, given.name, given.memory
        self.foresees, self.queries = given.foresees or own.foresees, own.queries or given.queries

    def tell(
        self, learner: Listener, state: State, loss: LossOracle, context: Context, past: Past
    ) -> State:
        past.losses[context.t] = loss
        past.losses.pop(context.t - self.memory - 1, None)
        relay = SimpleNamespace(update=lambda *told: self.own.tell(learner, *told, past))  # type: ignore[call-arg]
        return self.given.tell(relay, state, loss, context, past)


def feedback_for(learner: Learner, given: Feedback | None = None) -> Feedback:
    """How a run with the feedback `given` tells this learner. Both are checked."""
    if isinstance(learner, type):
        raise Error(f"Pass a learner, not its class: {learner.__name__}().")
    if not isinstance(learner, Learner):
        raise Error(
            f"The learner must be a co.Learner, such as co.OGD(), not {type(learner).__name__}."
        )
    memory = getattr(learner, "memory", 1)
    offered = Full(), Bandit(learner.queries), Clairvoyant(), Planning(memory)
    kinds = {each.name: each for each in offered}
    if learner.feedback not in (names := tuple(kinds)):
        raise Error(f"A learner's feedback must be one of {names}, not {learner.feedback!r}.")
    own = kinds[learner.feedback]
    if type(own) is Planning and not (isinstance(memory, Integral) and int(memory) >= 1):
        raise Error(f"A planning learner's memory must be a whole number from 1 up: {memory!r}.")
    if given is None:
        return own
    if isinstance(given, type) or not isinstance(given, Feedback):
        raise Error(
            f"feedback must be an instance of a co.Feedback that has a name, not {given!r}. "
            "Bandit and clairvoyant feedback come with the learner."
        )
    if type(own) is Planning:
        raise Error(
            f"{describe(learner)} plans from the data of the latest rounds, which the feedback "
            f"{given.name!r} cannot hold back or change. Run it without feedback=."
        )
    return given if type(own) is Full and not given.memory else Relayed(given, own)
