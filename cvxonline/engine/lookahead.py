"""Showing a learner the coming rounds, exactly or as forecasts."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import FORECASTS, LOOKAHEAD
from cvxonline.core.learner import Learner, describe
from cvxonline.core.notices import warn
from cvxonline.core.primitives import Array, set_row
from cvxonline.core.protocols import Context, Feedback, Listener, LossOracle, Moves, Past, State
from cvxonline.declaration.forecasts import read_forecasts
from cvxonline.declaration.model import Declaration
from cvxonline.losses.rounds import Loss, Oracles
from cvxonline.model.ahead import Foresight, Outset
from cvxonline.model.instance import Instance
from cvxonline.sets.domain import Domain


@dataclass(frozen=True)
class Lookahead(Feedback):
    """Before its decision, round t sees the rounds t to t + window - 1: losses, sets and fees.

    It is for `MPC`, `AFHC`, `RHGD` and `BalancedDescent`. Other learners run as they do without it.

    Args:
        window: How many rounds are seen, the coming one included.
        forecasts: `{parameter: values}`, which are seen in the place of the data. Either they are
            shaped like the data, or `values[t, k]` is what round t takes for round t + k. The other
            parameters are seen exactly, and so is the coming round's `known` data.
    """

    window: int
    forecasts: Mapping[Any, Any] | None = None

    def __post_init__(self) -> None:
        window, forecasts = self.window, self.forecasts
        if isinstance(window, bool) or not (isinstance(window, Integral) and int(window) >= 1):
            raise Error(f"Lookahead's window must be a whole number from 1 up; got {window!r}.")
        if not (forecasts is None or isinstance(forecasts, Mapping)):
            kind = type(forecasts).__name__
            raise Error(f"Lookahead's forecasts must be {{parameter: values}}, not {kind}.")

    @property
    def name(self) -> str:  # type: ignore[override]
        """Theorems cover only what is seen exactly."""
        return FORECASTS if self.forecasts else LOOKAHEAD

    def tell(
        self, learner: Listener, state: State, loss: LossOracle, context: Context, past: Past
    ) -> State:
        return learner.update(state, loss, context)


@dataclass(frozen=True)
class _Fitted(Lookahead):
    """The same for one problem, with checked forecasts by `id()`."""

    lag: int = field(default=1, compare=False)


class _Coming(Context):
    """A round's set and switching cost are made only if they are asked for. Plans need neither."""

    instance: Instance
    decisions: Array
    sight: Foresight

    @cached_property
    def domain(self) -> Domain:
        own = self.instance
        return (own.set_after(self.decisions) if own.sets_move else own.domain).fresh()

    @cached_property
    def switching(self) -> Moves:
        return self.sight.outlook.seen.switching(self.sight.start, self.domain)


class Glimpse(NamedTuple):
    """A `Window` in compiled code, past round 1, where the set is fixed and moves are quadratic."""

    first: Loss
    length: int
    is_last: bool
    past: Array
    stiffness: float
    fixed: Any

    def loss(self, k: int) -> Loss:
        if not 0 <= k < self.length:
            raise IndexError
        return Loss(self.first.oracles, self.first.place + k, self.first.calls)

    def domain(self, k: int) -> Domain:
        return self.fixed

    def link(self, k: int, x: Array, before: Array) -> tuple[Array, Array, float]:
        return self.stiffness * (x - before), self.stiffness * (before - x), 2 * self.stiffness


class Foreseeing(Feedback):
    """A window before each round, and nothing after it. A live run calls `Player.plan` itself."""

    name = LOOKAHEAD
    exported = frozenset(["tell"])

    def __init__(self, learner: Learner, parts: tuple[Feedback, ...]) -> None:
        if others := [each.name for each in parts if not isinstance(each, Lookahead)]:
            raise Error(
                f"{describe(learner)} plans from the data of the coming rounds, which the feedback "
                f"{others[0]!r} cannot hold back or change. Give co.Lookahead forecasts instead."
            )
        if parts[1:]:
            raise Error("A run can take only one co.Lookahead.")
        self.given: Any = parts[0] if parts else Lookahead(1)
        self._foresight: Any = None

    def watch(self, instance: Instance) -> None:
        """Take the windows from rounds that are all known, and each round's context too."""
        origin = getattr(instance, "origin", instance)
        self._foresight = Foresight(origin, int(self.given.window), self.given.forecasts)
        self._changing = None if instance.is_steady else instance

    def outset(self, context: Context) -> Outset:
        """The context of `init`."""
        outset = Outset(*context)
        outset.window, outset.lag = int(self.given.window), self.given.lag
        return outset

    def tell(
        self, learner: Listener, state: State, loss: LossOracle, context: Context, past: Any
    ) -> State:
        if (sight := self._foresight) is None:
            return state
        row = context.t - 1
        window: Any = sight.at(row, decisions := past.iterates[:row], past.calls)
        if self._changing:
            context = _Coming(*context)
            context.instance, context.decisions, context.sight = self._changing, decisions, sight
            if self._changing.sets_move and not getattr(learner, "forgets", False):
                state = learner.enter(state, context.domain)  # type: ignore[attr-defined]
        state = learner.update(state, window, context)
        past.iterates[row] = state.x
        return state

    def tell_compiled(
        self, learner: Any, state: State, loss: Loss, context: Context, past: Any
    ) -> State:
        (count, window, stride), row = self.sizes, context.t - 1
        own, left = Loss(loss.oracles, 1 + loss.place * stride, loss.calls), count - row
        last, length = past.iterates[row - 1 : row], min(left, window)
        seen = Glimpse(own, length, left <= window, last, self.gamma, context.domain)
        state = learner.update(state, seen, context)
        set_row(past.iterates, row, state.x)
        return state

    def play(self, player: Any, compiled: Any, real: Oracles, places: Any, moves: Moves) -> None:
        """`Player.play`, where `compiled` reads the losses as they are seen, and not as paid."""
        sight, shift = self._foresight, places[0] - player.rounds
        while (start := player.rounds) + shift < places[1]:
            (first, stop), seen = sight.prepared(start), sight.outlook
            self.sizes, self.gamma, stop = sight.sizes, seen.stiffness, min(stop, places[1] - shift)
            if seen.course.losses.long_blocks[1:] or (seen.is_linked and not self.gamma):
                warn("The run is not compiled: that takes one form of loss, and squared moves.")
            else:
                with suppress(Error):  # it is worded below, from the real rounds
                    compiled(seen.oracles[0][0], (start - first, stop - first), moves)
            if player.rounds == start:
                player.play(real, (start + shift, stop + shift), moves)


def fitted(
    learner: Learner, parts: tuple[Feedback, ...], declaration: Declaration
) -> tuple[Feedback, ...]:
    """A run's feedbacks, with a look-ahead only if the learner takes one."""
    if learner.feedback != LOOKAHEAD:
        return tuple(each for each in parts if not isinstance(each, Lookahead))
    if declaration.long_term:
        raise Error(
            f"{describe(learner)} sees each round before it plays, so no constraint comes late. "
            "Move those of long_term= among the ordinary constraints."
        )
    given = Foreseeing(learner, parts).given
    forecasts = (
        read_forecasts(given.forecasts, given.window, declaration) if given.forecasts else {}
    )
    lag = max((each.lag for each in declaration.recalled), default=1)
    return (_Fitted(given.window, forecasts, lag),)
