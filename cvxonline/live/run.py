"""A run that is given its rounds one at a time."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Hashable, Mapping
from contextlib import suppress
from os import PathLike
from time import perf_counter
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from cvxonline.core.errors import DataError, Error
from cvxonline.core.guarantee import FORECASTS, LOOKAHEAD
from cvxonline.core.learner import Learner, describe
from cvxonline.declaration.alignment import Orders
from cvxonline.declaration.labels import latest_date
from cvxonline.declaration.layout import Point
from cvxonline.declaration.trees import label as name_of
from cvxonline.engine.delays import is_open_ended
from cvxonline.engine.feedback import feedback_for
from cvxonline.engine.live.backlog import Awaited
from cvxonline.engine.live.forms import Data, Form
from cvxonline.engine.live.history import ObservedBlock
from cvxonline.engine.live.intake import Intake, MissingData, differ
from cvxonline.engine.live.opening import (
    Arrival,
    Opening,
    foreknown,
    open_round,
    planning,
    recollection,
)
from cvxonline.engine.live.sight import Sight, planned
from cvxonline.engine.player import Start
from cvxonline.live.ahead import read_window
from cvxonline.live.box import Answers, answers, coming_queries, played_blind
from cvxonline.live.late import arrive, require_open_ended
from cvxonline.live.reading import read_round, read_values
from cvxonline.live.results import facts_of
from cvxonline.minimise.replies import Unanswered
from cvxonline.result import Result
from cvxonline.saving.checkpoints import Checkpoint, write_checkpoint


class Live:
    """A run in progress, from `problem.start` or `problem.resume`.

    Each round, read `decision`, act on it, and then `observe` the loss. A call that raises leaves
    the run exactly as it was.
    """

    def __init__(self, point: Checkpoint) -> None:
        self._now = point
        self._opening: Opening | None = None
        # A run whose past leaves it no decision still resumes, for the rounds that it has played.
        later = Error if point.player else MissingData
        with np.errstate(all="ignore"), suppress(later):
            self._opened()

    def __repr__(self) -> str:
        return f"<Live run of {describe(self._now.start.learner)}, {self.rounds:,} rounds played>"

    @property
    def rounds(self) -> int:
        """How many rounds have been played."""
        return self._now.player.rounds if self._now.player else 0

    @property
    def decision(self) -> Point:
        """The point to play in the coming round: an array, or `{variable: array}`."""
        x = (self._opening or self._opened()).player.state.x
        self._now.is_shown = True
        return self._now.intake.shaped(x.copy())

    @property
    @np.errstate(all="ignore")
    def queries(self) -> list[Point]:
        """The points at which a bandit pays the coming round, for `observe(values=)`."""
        points = coming_queries(self._now, self._opened())
        self._now.is_shown = True
        return list(map(self._now.intake.shaped, points))

    @property
    def outstanding(self) -> list[int]:
        """The rounds that `advance` has played, and whose losses have not yet been observed."""
        return list(self._now.backlog.awaited)

    @np.errstate(all="ignore")
    def advance(self, *, label: Hashable = None) -> int:
        """Play `decision` without its loss, and give the round's number for `observe(round=)`.

        The run must have been started with `feedback=co.Delayed()`. For `label`, see `observe`.
        """
        now = self._now
        require_open_ended(now)
        date, opening = self._date(label), self._opened()
        known = now.announced | recollection(now.player, now.intake)
        played_blind(now, opening)
        now.player, now.is_shown, now.date = opening.player, False, date
        now.backlog.awaited[self.rounds] = Awaited(known, label)
        self._end(now.intake, opening, now.intake.defaults | known, now.orders)
        return self.rounds

    @np.errstate(all="ignore")
    def announce(self, values: Mapping[Any, Any]) -> None:
        """Give parameters of the coming round before its decision, as a changing set needs.

        `decision` then lies in that round's set, and `observe` need not repeat the values. A
        second call adds to the first, or corrects it.

        Args:
            values: `{parameter: value}`, with every changing parameter of the constraints.
        """
        if not isinstance(values, Mapping):
            raise DataError(f"announce takes {{parameter: value}}, not {type(values).__name__}.")
        intake, data, orders = read_values(self._now, values, self.rounds, self._now.announced)
        opening = self._open(intake, data)
        self._now.intake, self._opening, self._now.orders = intake, opening, orders
        self._now.announced, self._now.is_shown = data, False

    @np.errstate(all="ignore")
    def foresee(self, values: object, *, last: bool = False) -> None:
        """Show the coming round and those after it, before each decision under `co.Lookahead`.

        The coming round's `known` data is announced. The rest may be forecasts: theorems apply
        only while all that was shown comes true.

        Args:
            values: `{parameter: values}` with rounds along axis 0, or a dict for each round.
            last: The run ends with these rounds. Fewer rounds than the window say the same.
        """
        now = self._now
        intake, sight, orders = read_window(now, values, self.rounds, last)
        known = intake.template.declaration.known
        data = now.announced | {key: rows[:1] for key, rows in sight.data.items() if key in known}
        self._opening = self._open(intake, data, sight)
        now.intake, now.sight, now.orders = intake, sight, orders
        now.announced, now.is_shown = data, False

    @np.errstate(all="ignore")
    def observe(
        self,
        loss: Mapping[cp.Parameter, object] | cp.Expression | None = None,
        *,
        label: Hashable = None,
        values: ArrayLike | None = None,
        round: int | None = None,
    ) -> None:
        """Pay the coming round's loss at `decision`, and move on to the next round.

        Args:
            loss: `{parameter: value}` for the declared loss, or this round's loss as a CVXPY
                expression. A parameter that is left out has the `.value` it was declared with.
                With no `loss` at all, each parameter has its current `.value`.
            label: The round's entry in the result's index. Dates must not go back.
            values: In the place of `loss`, its value at each of `queries`.
            round: The earlier round that this is the loss of, as `advance` numbered it. The
                learner is told at once, and no round is played.
        """
        began, now, opening, box = perf_counter(), self._now, self._opening, None
        if values is not None and loss is not None:
            raise DataError("observe takes a loss or its values, and not both.")
        if round is not None or is_open_ended(now.start.feedback):
            self._arrive(round, loss, values, label)
            now.seconds += perf_counter() - began
            return
        date, intake = self._date(label), now.intake
        if values is not None:
            points = coming_queries(now, opening := self._opened())
            loss = (box := answers(opening.player, self.rounds + 1, points, values)).loss
        is_usual = self._is_steady(intake) and not (now.announced or intake.template.memory)
        if is_usual and opening and type(loss) is dict and (data := intake.quick(loss)) is not None:
            self._play(intake, opening, None, data, data, label, True)
        else:
            known = now.announced | recollection(now.player, intake)
            intake, form, data, shared, orders = read_round(now, loss, self.rounds, known)
            opening = self._opening_for(intake, shared)
            self._play(intake, opening, form, data, shared, label, False, box)
            self._end(intake, opening, shared, orders)
            now.is_opaque |= box is not None
        now.is_shown, now.date = False, date
        now.seconds += perf_counter() - began

    @np.errstate(all="ignore")
    def result(self) -> Result:
        """The rounds so far as a `Result`, which later rounds do not change.

        With `history=False` it has the totals, the oracle calls and the state, but no regrets.
        It ends with the latest round whose loss has arrived, and its `missing` has `outstanding`.
        """
        return Result(facts_of(self._now, self._opening))

    def save(self, path: str | PathLike[str]) -> None:
        """Write all that `problem.resume` needs. A crash leaves an earlier file whole."""
        write_checkpoint(path, self._now)

    def _date(self, label: Hashable) -> Any:
        if label is None:
            return self._now.date
        if not isinstance(label, Hashable):
            raise DataError(f"A label is a date, a number or a text, not {type(label).__name__}.")
        return latest_date([label], self._now.date, self.rounds)

    def _end(self, intake: Intake, opening: Opening, data: Data, orders: Orders) -> None:
        """Note what later rounds need of the one just played."""
        now = self._now
        if now.start.learner.feedback == LOOKAHEAD:
            now.sight.settle(data, intake, opening.player.record.calls)
        if self.rounds == 1:
            now.first = {key: data[key] for key in intake.shared if key in data}
        now.intake, now.limits, now.orders = intake, opening.limits, orders.ended()
        now.announced, self._opening = {}, opening if self._is_steady(intake) else None

    def _arrive(self, t: int | None, loss: object, values: object, label: Hashable) -> None:
        """Take the loss of an earlier round, or else play the coming one and take its loss."""
        now, intake = self._now, self._now.intake
        if t is None:
            opening = self._opened()
            before, mark, t = copy.copy(now), opening.player.mark(), self.rounds + 1
            try:
                arrive(now, self.advance(label=label), loss, values)
            except BaseException:
                now.backlog.awaited.pop(t, None)
                opening.player.restore(mark)
                vars(now).update(vars(before))
                self._opening = opening
                raise
        elif label is not None:
            raise DataError("A round that is observed late gets its label from advance(label=).")
        else:
            arrive(now, t, loss, values)
        if not (self._opening and self._opening.player is now.player and now.intake is intake):
            self._opening = None

    @np.errstate(all="ignore")
    def _opened(self) -> Opening:
        if self._opening is None:
            self._opening = self._open(self._now.intake, self._now.announced)
        return self._opening

    def _open(self, intake: Intake, known: Data, sight: Sight | None = None) -> Opening:
        now = self._now
        opening = open_round(now.start, now.player, intake, known)
        if now.start.learner.feedback == LOOKAHEAD:
            return planned(opening, intake, sight or now.sight, known)
        if now.player and now.player.plans and not self._is_steady(intake):
            opening = opening._replace(limits=foreknown(now.player, intake, known) | opening.limits)
            opening.player.plan(planning(opening, intake, now.history))
        return opening

    def _is_steady(self, intake: Intake) -> bool:
        """Whether a round's opening serves the next: nothing arrives that the decision needs."""
        kind, known = self._now.start.learner.feedback, intake.template.declaration.known
        is_told = kind == LOOKAHEAD or (kind == "planning" and known & intake.kinds.keys())
        return intake.is_steady and not is_told

    def _opening_for(self, intake: Intake, data: Data) -> Opening:
        """The opening that agrees with a round's data, and with any decision already given out."""
        shown = self._opening
        if shown is None:
            return self._open(intake, data)
        limits = intake.defaults | shown.limits
        given = (key for key in dict.fromkeys([*intake.limits, *shown.limits]) if key in data)
        moved = [key for key in given if differ(limits[key], data[key])]
        if intake is self._now.intake and not moved and (self.rounds or not intake.fees):
            return shown
        opening = self._open(intake, data)
        if self._now.is_shown and (moved or differ(shown.player.state.x, opening.player.state.x)):
            names = ", ".join(name_of(intake.parameters[key]) for key in moved or intake.kinds)
            raise DataError(
                f"The decision of round {self.rounds + 1} was made for another value of {names}. "
                "Give that to announce({parameter: value}) before asking for the decision."
            )
        return opening

    def _play(
        self,
        intake: Intake,
        opening: Opening,
        form: Form | None,
        data: Data,
        shared: Data,
        label: Hashable,
        is_moderate: bool,
        box: Answers | None = None,
    ) -> None:
        """Play one round, or raise and change nothing. `is_moderate` is known of its data."""
        now, player = self._now, opening.player
        if now.player:
            now.history = now.history.tidied(now.player, now.intake)
        observed, latest = ObservedBlock([form], {form: data}, shared, [label]), now.history.latest
        count, mark = len(latest), None
        try:
            latest.append(observed)
            arrival = Arrival(intake, opening, observed, is_moderate)
            mark = arrival.play(form or intake.form, data, box)
            if player.plans and self._is_steady(intake):
                player.plan_ahead(planning(opening, intake, now.history))
            now.player = player
        except BaseException as error:
            del latest[count:]
            if mark:
                player.restore(mark)
            if isinstance(error, Unanswered):
                raise error.named(f"round {player.rounds + 1}") from None
            raise


def playable(start: Start) -> Start:
    """The start of a live run, if it can be one."""
    if feedback_for(start.learner, start.feedback).foresees:
        raise Error(
            f"{describe(start.learner)} is clairvoyant: it needs each loss before its decision, so "
            "it cannot run live. Use problem.run."
        )
    if start.told == FORECASTS:
        raise Error("A live run takes its forecasts from foresee. Leave out forecasts=.")
    return start._replace(learner=_detached(start.learner), feedback=_detached(start.feedback))


def _detached(setting: Any) -> Any:
    """A learner with its own copy of every array, so that the user's stay theirs to change."""
    if isinstance(setting, np.ndarray) or hasattr(setting, "iloc"):
        return setting.copy()
    if type(setting) in (list, tuple) and setting:
        return type(setting)(map(_detached, setting))
    if not (isinstance(setting, Learner) or dataclasses.is_dataclass(type(setting))):
        return setting
    twin = copy.copy(setting)
    for name, value in getattr(setting, "__dict__", {}).items():
        vars(twin)[name] = _detached(value)
    return twin
