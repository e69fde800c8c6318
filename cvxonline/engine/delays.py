"""Losses that reach the learner some rounds after they were paid."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cvxonline.core.errors import DataError, Error
from cvxonline.core.primitives import Array, set_row
from cvxonline.core.protocols import Context, Feedback, Listener, LossOracle, Past, State
from cvxonline.declaration.labels import are_default, mismatch, order_of, overlap
from cvxonline.losses.rounds import Loss, Oracles
from cvxonline.regret.hearing import DELAYED, Hearing

# A delay of this many rounds, or an infinite one, outlasts any run.
NEVER = 2**40
_TOO_FEW = "co.Delayed has fewer delays than there are rounds. Give one for each, or one number."


@dataclass(frozen=True)
class Delayed(Feedback):
    """Round t's loss arrives after round t + d_t. Regret is on the rounds as they were paid.

    Losses that arrive together are told oldest first. To the learner, the k-th is round k.

    Args:
        delays: A whole number from 0 up, or one for each round; `np.inf` is never. A live run
            needs none if it gets the losses when they really come: see `Live.advance`.
    """

    delays: ArrayLike | None = None

    name = DELAYED
    schedules: ClassVar[tuple[str, ...]] = ("delays",)

    def __post_init__(self) -> None:
        delays = np.asarray(0 if self.delays is None else self.delays)
        is_numeric = delays.dtype.kind in "iuf" and delays.ndim < 2 and delays.size
        if not (is_numeric and np.all((delays >= 0) & (delays == np.floor(delays)))):
            raise Error(
                "co.Delayed takes a whole number of rounds from 0 up, or one for each round; "
                f"got {self.delays!r}."
            )

    def tell(
        self, learner: Listener, state: State, loss: LossOracle, context: Context, past: Past
    ) -> State:
        raise Error("Combine co.Delayed with other feedback in a list: feedback=[one, other].")


def lined_up(feedback: Feedback, labels: Any) -> Feedback:
    """A feedback, with any delays that share labels with the rounds in the rounds' order."""
    delays: Any = feedback.delays if isinstance(feedback, Delayed) else None
    if labels is None or not hasattr(delays, "iloc"):
        return feedback
    if are_default(delays.index) or not overlap(delays.index, labels):
        return feedback
    head, values = delays.index[: len(labels)], delays.to_numpy(copy=True)
    if (order := order_of(head, labels)) is None:
        raise DataError(f"The delays are for other rounds: {mismatch(head, labels)}")
    values[: len(labels)] = values[: len(labels)][order]
    return Delayed(values)


def is_open_ended(feedback: tuple[Feedback, ...]) -> bool:
    """Whether a run's feedback is `Delayed()`, whose losses arrive when the user gives them."""
    return bool(feedback) and isinstance(feedback[0], Delayed) and feedback[0].delays is None


def require_delays(feedback: tuple[Feedback, ...]) -> None:
    """Raise if it is, in a run that is not live."""
    if is_open_ended(feedback):
        raise Error("Only a live run takes co.Delayed() with no delays. Give some: co.Delayed(3).")


class Late(NamedTuple):
    """A learner that is about to hear of an earlier round."""

    learner: Any
    decision: Array
    outstanding: int

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        return self.learner.update_late(state, loss, context, self.decision, self.outstanding)


class Waiting(Feedback):
    """`Delayed` at work: each loss that is due goes on to the feedback `inner`.

    Attributes:
        delay: That of every round, or -1 if each has its own.
        due: Then the round after which each loss arrives,
        order: the rounds in the order of their arrival,
        counts: and how many have arrived after 0, 1, ... rounds.
    """

    name = DELAYED

    def __init__(self, delayed: Delayed, inner: Feedback) -> None:
        given = NEVER if delayed.delays is None else delayed.delays
        delays = np.minimum(np.asarray(given, dtype=float), NEVER).astype(np.int64)
        self.inner, self.draws = inner, inner.draws
        self.delay = -1 if delays.ndim else int(delays)
        self.due = np.arange(1, delays.size + 1) + delays
        self.order = np.argsort(self.due, kind="stable") + 1
        self.counts = np.searchsorted(np.sort(self.due), np.arange(delays.size + 1), "right")
        self.memory = int(delays[delays < NEVER].max(initial=0))

    def tell(
        self, learner: Listener, state: State, loss: LossOracle, context: Context, past: Past
    ) -> State:
        t = context.t
        self.keep(loss, t, past)
        if self.delay >= 0:
            s = t - self.delay
            if s < 1:
                return state
            return self.deliver(learner, state, self.kept(loss, t, s, past), s, s, context, past)
        if t >= len(self.counts):
            raise Error(_TOO_FEW)
        for k in range(self.counts[t - 1], self.counts[t]):
            s = self.order[k]
            own = self.kept(loss, t, s, past)
            state = self.deliver(learner, state, own, s, k + 1, context, past)
        return state

    def deliver(
        self,
        learner: Listener,
        state: State,
        loss: LossOracle,
        s: int,
        k: int,
        context: Context,
        past: Past,
    ) -> State:
        """Tell the loss of round s, the k-th to arrive, after the round of `context`."""
        late = Late(learner, past.iterates[s - past.first], context.t - k)
        own = Context(context.domain, k, context.rng, context.switching)
        return self.inner.tell(late, state, loss, own, past)

    def keep(self, loss: LossOracle, t: int, past: Past) -> None:
        """Hold round t's loss until it is due."""
        past.losses[t] = loss
        past.losses.pop(t - self.memory - 1, None)

    def keep_compiled(self, loss: Loss, t: int, past: Past) -> None:
        pass

    def kept(self, loss: LossOracle, t: int, s: int, past: Past) -> LossOracle:
        """Round s's loss, in round t, whose own is `loss`."""
        return past.losses[s]

    def kept_compiled(self, loss: Loss, t: int, s: int, past: Past) -> LossOracle:
        return Loss(loss.oracles, loss.place - (t - s), loss.calls)

    def due_after(self, rounds: Array) -> Array:
        """The round after which the loss of each of these arrives."""
        if self.delay >= 0:
            return rounds + self.delay
        if rounds.max(initial=0) > len(self.due):
            raise Error(_TOO_FEW)
        return self.due[rounds - 1]

    def out_of_reach(self, first: int, count: int) -> Array:
        """Which of `count` rounds from round `first` on need a loss from before them."""
        due = self.due_after(np.arange(max(first - self.memory, 1), first)) - first
        is_far = np.isin(np.arange(count), due)
        # An arrival may bring the losses before it along.
        is_far[: self.memory * (self.inner.memory > 0)] = True
        # Compiled code takes its types from a state that has been updated.
        is_far[: max(self.due.min() + 1 - first, 0)] = True
        return is_far & (first > 1)

    def heard(self, hearing: Hearing, rounds: int) -> Hearing:
        """A run's `hearing`, with the losses that arrived in its first rounds."""
        due = self.due_after(np.arange(1, rounds + 1))
        order = np.argsort(due, kind="stable")[: np.count_nonzero(due <= rounds)]
        return hearing._replace(arrivals=np.column_stack([order + 1, due[order]]))


class LateValues(NamedTuple):
    """A bandit that is about to hear the values at an earlier round's queries."""

    learner: Any
    queried: Array
    direction: Array
    told: int

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        values = np.empty(len(self.queried))
        for k in range(len(values)):
            values[k] = loss.value(self.queried[k])
        return self.learner.learn(state, values, self.direction, self.told, context)


class WaitingBandit(Waiting):
    """The same for a bandit, which plays its queries at once and gets their values late."""

    def __init__(self, delayed: Delayed, inner: Feedback, queries: int) -> None:
        super().__init__(delayed, inner)
        self.queries, self.draws = queries, True

    def tell(
        self, learner: Any, state: State, loss: LossOracle, context: Context, past: Past
    ) -> State:
        row = context.t - past.first
        state, points, direction = learner.explore(state, context)
        for k in range(len(points)):
            set_row(past.queried[row], k, points[k])
        set_row(past.drawn, row, direction)
        return _tell(self, learner, state, loss, context, past)

    def deliver(
        self,
        learner: Listener,
        state: State,
        loss: LossOracle,
        s: int,
        k: int,
        context: Context,
        past: Past,
    ) -> State:
        late = LateValues(learner, past.queried[s - past.first], past.drawn[s - past.first], k - 1)
        return self.inner.tell(late, state, loss, context, past)


# Numba has no `super()`.
_tell = Waiting.tell


def within_reach(player: Any, compiled: Callable[..., object]) -> Callable[..., None]:
    """`compiled`, but for the rounds that tell a loss from outside its oracles, or the first."""
    waiting: Waiting = player.feedback

    def play(oracles: Oracles, places: tuple[int, int], moves: object) -> None:
        first, count = player.rounds + 1, places[1] - places[0]
        is_plain = waiting.out_of_reach(first, count)
        cuts = [0, *(np.flatnonzero(np.diff(is_plain)) + 1).tolist(), count]
        for start, stop in pairwise(cuts):
            own = player.play if is_plain[start] else compiled
            own(oracles, (places[0] + start, places[0] + stop), moves)
            for k in range(max(start, stop - waiting.memory), stop):
                player.record.losses[first + k] = Loss(oracles, places[0] + k, player.record.calls)
            for t in [t for t in player.record.losses if t < first + stop - waiting.memory]:
                del player.record.losses[t]

    return play
