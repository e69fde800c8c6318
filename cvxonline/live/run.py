"""A run that is given its rounds one at a time."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Hashable, Mapping
from contextlib import suppress
from os import PathLike
from time import perf_counter
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvxonline.core.errors import DataError, Error
from cvxonline.core.learner import Learner, describe, outside_domain
from cvxonline.core.primitives import Array
from cvxonline.declaration.alignment import Orders
from cvxonline.declaration.labels import latest_date
from cvxonline.declaration.ties import Axis
from cvxonline.declaration.trees import label as name_of
from cvxonline.engine.loop import play
from cvxonline.engine.player import DIVERGED, check_learner, divergence, generator
from cvxonline.live.forms import Data, Form
from cvxonline.live.history import History, Page
from cvxonline.live.intake import Intake, MissingData, differ
from cvxonline.live.opening import Opening, Round, Start, open_round
from cvxonline.live.results import result_of
from cvxonline.losses.rounds import Loss
from cvxonline.model.template import Template
from cvxonline.result import Result
from cvxonline.saving.checkpoints import Checkpoint, read_checkpoint, write_checkpoint

# A quadratic with moderate coefficients cannot overflow at a point of less squared length.
_NEAR = 1e24


class _Arrival(NamedTuple):
    """An observation that has been read, and what the run becomes if it is played."""

    intake: Intake
    opening: Opening
    form: Form | None
    data: Data
    shared: Data
    orders: Orders


class Live:
    """A run in progress, from `problem.start` or `problem.resume`.

    Each round, read `decision`, act on it, and then `observe` the loss. A call that raises leaves
    the run exactly as it was.
    """

    def __init__(self, point: Checkpoint) -> None:
        self._start, self._intake, self._player = point.start, point.intake, point.player
        self._history, self._seconds = point.history, point.seconds
        self._announced, self._is_shown = point.announced, point.is_shown
        self._first, self._limits, self._orders = point.first, point.limits, point.orders
        self._date, self._is_near = point.date, False
        self._page: Page | None = None
        self._opening: Opening | None = None
        with np.errstate(all="ignore"), suppress(MissingData):
            self._opened()

    def __repr__(self) -> str:
        return f"<Live run of {describe(self._start.learner)}, {self.rounds:,} rounds played>"

    @property
    def rounds(self) -> int:
        """How many rounds have been played."""
        return self._player.rounds if self._player else 0

    @property
    def decision(self) -> Any:
        """The point to play in the coming round: an array, or `{variable: array}`."""
        x = (self._opening or self._opened()).player.state.x
        self._is_shown = True
        return self._intake.shaped(x.copy())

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
        intake, data, orders = self._read(values)
        opening = open_round(self._start, self._player, intake, data)
        self._intake, self._opening, self._orders = intake, opening, orders
        self._announced, self._is_shown = data, False

    @np.errstate(all="ignore")
    def observe(self, loss: Any = None, *, label: Any = None) -> None:
        """Pay the coming round's loss at `decision`, and move on to the next round.

        Args:
            loss: `{parameter: value}` for the declared loss, or this round's loss as a CVXPY
                expression. A parameter that is left out has the `.value` it was declared with.
                With no `loss` at all, each parameter has its current `.value`.
            label: The round's entry in the result's index. Dates must not go back.
        """
        began, intake, opening = perf_counter(), self._intake, self._opening
        if label is not None and not isinstance(label, Hashable):
            raise DataError(f"A label is a date, a number or a text, not {type(label).__name__}.")
        date = self._date if label is None else latest_date([label], self._date, self.rounds)
        is_usual = type(loss) is dict and intake.is_steady and not self._announced
        if is_usual and opening and (data := intake.quick(loss)) is not None:
            self._play(intake, opening, None, data, data, label, True)
        else:
            intake, opening, form, data, shared, orders = self._arrival(loss)
            self._play(intake, opening, form, data, shared, label, False)
            if self.rounds == 1:
                self._first = {key: shared[key] for key in intake.shared}
            self._intake, self._limits, self._orders = intake, opening.limits, orders.ended()
            self._announced, self._opening = {}, opening if intake.is_steady else None
        self._is_shown, self._date = False, date
        self._seconds += perf_counter() - began

    @np.errstate(all="ignore")
    def result(self) -> Result:
        """The rounds so far as a `Result`, which later rounds do not change.

        With `history=False` it has the totals, the oracle calls and the state, but no regrets.
        """
        return result_of(self._checkpoint(), self._opening)

    def save(self, path: str | PathLike[str]) -> None:
        """Write all that `problem.resume` needs. A crash leaves an earlier file whole."""
        write_checkpoint(path, self._checkpoint())

    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(
            self._start,
            self._intake,
            self._history.plus(self._page, self._intake),
            self._player,
            self._seconds,
            self._announced,
            self._is_shown,
            self._first,
            self._limits,
            self._orders,
            self._date,
        )

    @np.errstate(all="ignore")
    def _opened(self) -> Opening:
        if self._opening is None:
            self._opening = open_round(self._start, self._player, self._intake, self._announced)
        return self._opening

    def _read(self, values: Mapping[Any, Any]) -> tuple[Intake, Data, Orders]:
        intake, data, orders = self._intake.read(values, self.rounds, self._orders, self._announced)
        if self._player and intake.shared != self._intake.shared:
            # The set or the cost begins to change, which the learner's init may refuse.
            open_round(self._start, None, intake, self._first)
        return intake, self._announced | data, orders

    def _arrival(self, loss: Any) -> _Arrival:
        """Read any observation, without changing the run."""
        position, form = self.rounds, None
        if loss is None:
            loss = self._intake.current_values(self._announced)
        if isinstance(loss, cp.Expression):
            intake, known, orders = self._intake, self._announced, self._orders
            shared = intake.complete(known, intake.shared, position)
            form, data = intake.read_expression(loss, known | shared, position)
        elif isinstance(loss, Mapping):
            intake, known, orders = self._read(loss)
            data = shared = intake.complete(known, intake.kinds, position)
        else:
            raise DataError(
                "observe takes {parameter: value}, or the round's loss as a CVXPY expression, not "
                f"{type(loss).__name__}."
            )
        return _Arrival(intake, self._opening_for(intake, shared), form, data, shared, orders)

    def _opening_for(self, intake: Intake, data: Data) -> Opening:
        """The opening that agrees with a round's data, and with any decision already given out."""
        shown = self._opening
        if shown is None:
            return open_round(self._start, self._player, intake, data)
        limits = intake.defaults | shown.limits
        moved = [key for key in intake.limits if differ(limits[key], data[key])]
        if intake is self._intake and not moved and (self.rounds or not intake.fees):
            return shown
        opening = open_round(self._start, self._player, intake, data)
        if self._is_shown and (moved or differ(shown.player.state.x, opening.player.state.x)):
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
        label: Any,
        is_moderate: bool,
    ) -> None:
        """Play one round, or raise and change nothing. `is_moderate` is known of its data."""
        player, _, sets, switching, dice, notes = opening
        page, history = self._page, self._history
        if page is None or len(page.rows) == page.room:
            if page is not None:
                history = history.plus(page, intake).folded(self._player, intake)  # type: ignore[arg-type]
            page = Page(player, intake)
        row, before, queried = len(page.rows), player.state, page.queried
        reading = form or intake.form
        this = Round(intake, opening, reading, data, shared, label)
        source, is_defined = reading.oracles(data, this)
        if not is_defined:
            this.require_defined()
        is_mild = is_defined and source.is_quadratic
        if switching is None:
            switching = this.instance.switching(0, player.domain)
        context: Any = player.domain, player.rounds + 1, dice, switching
        mark = player.mark()
        notes.clear()
        try:
            state = play(player.learner, before, source, (0, 1), context, page.tape, queried)
            # Nearly every round is far from overflow, and has no need of the slower checks.
            is_near = state.x.dot(state.x) < _NEAR
            is_tame = is_moderate and is_near and self._is_near
            if is_tame and not is_mild:
                is_tame = queried is None and abs(source.value_at(0, before.x)) < _NEAR
            if not is_tame:
                asked = () if queried is None else queried[row]
                _require_finite(player.learner, this, source, before.x, asked, state.x)
            if sets:
                page.tape.iterates[row] = before.x
            page.rows.append((form, data, shared, label))
            player.state, player.rounds = state, player.rounds + 1
            self._player, self._page, self._history = player, page, history
            self._is_near = is_near
        except BaseException:
            player.restore(mark)
            if notes:
                player.rng.bit_generator.state = notes[0]
            del page.rows[row:]
            if queried is not None:
                queried[row] = np.nan
            raise


def start(
    template: Template,
    learner: Learner,
    x0: Array | None,
    labels: dict[Axis, Any],
    seed: Any,
    keep: bool,
) -> Live:
    """A live run with no rounds played. Any `labels` of `x0` set the order of the decision."""
    beginning = Start(_playable(learner), x0, generator(seed))
    return Live(Checkpoint(beginning, Intake(template), History(bool(keep)), orders=Orders(labels)))


def resume(template: Template, path: str | PathLike[str], learner: Learner) -> Live:
    """The live run in a file."""
    return Live(read_checkpoint(path, template, _playable(learner)))


def _playable(learner: Learner) -> Learner:
    check_learner(learner)
    if learner.feedback == "clairvoyant":
        raise Error(
            f"{describe(learner)} is clairvoyant: it needs each loss before its decision, so it "
            "cannot run live. Use problem.run."
        )
    return _detached(learner)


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


def _require_finite(
    learner: Learner, this: Round, source: Any, decision: Array, asked: Any, following: Array
) -> None:
    """The checks that a batch run makes afterwards, for one round, and those for overflow."""
    loss, has_domain = Loss(source, 0, [0, 0, 0]), this.has_domain
    paid = [point for point in asked if not np.isnan(point[0])] or [decision]
    if all(math.isfinite(loss.value(point)) for point in paid):
        slope = loss.gradient(decision)
        # At the edge of a domain, an infinite slope is no overflow.
        overflows = not math.isfinite(slope @ slope) and (
            not has_domain or bool(np.isfinite(slope).all())
        )
    elif has_domain and not learner.recovers:
        raise outside_domain(learner, this.name)
    else:
        overflows = not has_domain
    if overflows:
        raise DataError(
            f"The loss of {this.name} overflows at the decision, or its squared gradient does. "
            "Check the round's data, or use smaller units."
        )
    if not np.abs(following).max() < DIVERGED:
        raise divergence(learner, this.name, loss if has_domain else None, decision)
