"""The coming rounds of a live run, as far as they have been shown."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cvxonline.core.errors import DataError
from cvxonline.declaration.trees import label
from cvxonline.engine.live.forms import Data
from cvxonline.engine.live.intake import Intake, MissingData, differ
from cvxonline.engine.live.opening import Opening
from cvxonline.losses.stream import DataBlock
from cvxonline.model.ahead import Foresight


@dataclass
class Sight:
    """The latest window.

    Attributes:
        data: Its rounds.
        position: That of the first of them.
        is_last: Whether the run ends with it.
        is_exact: Whether all that was ever shown has agreed with what came later.
        calls: How often its plan called each oracle, which counts once the round is played.
        bearings: Those of the last round's plans; see `Planner`.
        found: Those of its own plan, which also count once the round is played.
    """

    data: Data = field(default_factory=dict)
    position: int = -1
    is_last: bool = False
    is_exact: bool = True
    calls: list[int] = field(default_factory=list)
    bearings: dict[str, Any] = field(default_factory=dict)
    found: dict[str, Any] = field(default_factory=dict)

    @property
    def count(self) -> int:
        """How many rounds it has."""
        return max((each.shape[0] for each in self.data.values()), default=0)

    def agrees(self, data: Data, position: int) -> bool:
        """Whether it stays exact, given the data of some rounds from `position` on."""
        first = position - self.position
        for key in self.data.keys() & data.keys():
            shown = self.data[key][first : first + data[key].shape[0]]
            if differ(shown, data[key][: shown.shape[0]]):
                return False
        return self.is_exact

    def settle(self, data: Data, intake: Intake, calls: list[int]) -> None:
        """Note that its first round was played on this data, and add its calls to the run's."""
        self.data = {key: own[[0] * self.count] for key, own in intake.defaults.items()} | self.data
        self.is_exact, self.bearings = self.agrees(data, self.position), self.found
        calls[:] = map(sum, zip(calls, self.calls, strict=True))


def by_round(values: object) -> list[Mapping[Any, Any]]:
    """A `{parameter: value}` for each round, from either form of a problem's data."""
    rounds = values
    if isinstance(values, Mapping):
        try:
            columns = [
                [(v.iloc if hasattr(v, "iloc") else v)[k] for k in range(np.shape(v)[0])]
                for v in values.values()
            ]
            rounds = [dict(zip(values, row, strict=True)) for row in zip(*columns, strict=True)]
        except (IndexError, ValueError):
            raise DataError(
                "foresee needs as many rounds of each parameter, along axis 0."
            ) from None
    if not (
        isinstance(rounds, list | tuple)
        and rounds
        and all(isinstance(r, Mapping) and r for r in rounds)
    ):
        raise DataError(
            "foresee takes {parameter: values}, or a list with a {parameter: value} a round, from "
            "the coming round on."
        )
    return list(rounds)


def planned(opening: Opening, intake: Intake, sight: Sight, given: Data) -> Opening:
    """Have a look-ahead learner decide. Of `given`, it sees only the `known` data."""
    player, template, count = opening.player, intake.template, sight.count
    if sight.position != player.rounds:
        raise MissingData(
            f"Round {player.rounds + 1} has no window yet. Give it and the rounds after it to "
            "foresee({parameter: values}) before the decision."
        )
    data = {key: values[[0] * count] for key, values in intake.defaults.items()} | sight.data
    past = set(map(id, template.declaration.recalled))
    if missing := [
        label(intake.parameters[key]) for key in intake.kinds.keys() - data.keys() - past
    ]:
        raise MissingData(
            f"The window has no values for {', '.join(missing)}. Give them to foresee."
        )
    known = {key: given.get(key, data[key][:1]) for key in data.keys() & template.declaration.known}
    for key, value in known.items():
        data[key] = data[key].copy()
        data[key][:1] = value
    sets = None if template.memory else template.moving_sets(data, count, first=player.rounds)
    block = DataBlock(intake.form.program, data, np.arange(count))
    instance = template.instance([block], data, sets, None, player.rounds)
    sight.calls = [0] * len(player.record.calls)
    foresight = Foresight(instance, count, {}, sight.is_last)
    sight.found = foresight.bearings = dict(sight.bearings)
    window = foresight.at(0, player.latest_decisions, sight.calls)
    player.plan(window, instance.switching(0, player.domain))
    return opening._replace(limits=known | opening.limits)
