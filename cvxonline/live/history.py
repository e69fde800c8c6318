"""The rounds that a live run has played, kept in full or as totals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxonline.core.primitives import Array
from cvxonline.declaration import data as declared
from cvxonline.declaration.model import Declaration
from cvxonline.declaration.sequences import ExpressionBlock
from cvxonline.engine.player import Played, Player
from cvxonline.live.forms import Data, Form
from cvxonline.live.intake import Intake
from cvxonline.losses.rounds import ORACLES
from cvxonline.losses.stream import DataBlock
from cvxonline.regret.run import Run

# A page holds this many rounds, or as many as fit in this many floats.
PAGE_ROUNDS, _PAGE_FLOATS = 1024, 2**20


class Part(NamedTuple):
    """The rounds of a stretch that share a form; None stands for the declared loss."""

    form: Form | None
    rounds: Array
    data: Data


@dataclass(frozen=True)
class Stretch:
    """Consecutive rounds that were played. Every array has a row a round.

    Attributes:
        parts: The losses.
        shared: The data of the constraints and the switching cost.
        decisions: The decisions.
        queried: A bandit's queries, or None.
        scalars: The state's scalar fields after each round.
        labels: Each round's label, or None where it has none.
    """

    parts: list[Part]
    shared: Data
    decisions: Array
    queried: Array | None
    scalars: Array
    labels: list[Any]

    def __len__(self) -> int:
        return len(self.decisions)

    def last(self) -> Stretch:
        """Its last round."""

        def ends(data: Data) -> Data:
            return {key: values[[-1]] for key, values in data.items()}

        part = next(each for each in self.parts if each.rounds[-1] == len(self) - 1)
        queried = None if self.queried is None else self.queried[[-1]]
        parts, shared = [Part(part.form, np.arange(1), ends(part.data))], ends(self.shared)
        decisions, scalars = self.decisions[[-1]], self.scalars[[-1]]
        return Stretch(parts, shared, decisions, queried, scalars, self.labels[-1:])

    def data_blocks(self, intake: Intake) -> list[DataBlock]:
        """The losses, for an `Instance`."""
        return [
            DataBlock((form or intake.form).program, data, own) for form, own, data in self.parts
        ]

    def played(self, player: Player, seconds: float) -> Played:
        """What the learner did, if the stretch ends with the player's last round."""
        iterates = np.vstack([self.decisions, player.state.x])
        trace = dict(zip(player.tape_class.names, self.scalars.T.copy(), strict=True))
        calls = dict(zip(ORACLES, player.calls, strict=True))
        return Played(iterates, iterates[:-1], self.queried, trace, player.state, calls, seconds)

    def declaration(self, intake: Intake, labels: Any, entries: declared.Entries) -> Declaration:
        """The problem as if these rounds had been declared with it."""
        declaration = intake.template.declaration
        blocks = [
            ExpressionBlock((form or intake.form).template, d, own) for form, own, d in self.parts
        ]
        if [part.form for part in self.parts] == [None]:
            loss, arrays = declaration.loss, self.parts[0].data | self.shared
        else:
            loss, arrays = _Expressions(self, intake), self.shared
        data = declared.Data(arrays, len(self) if arrays else 0, labels, entries)
        return replace(declaration, loss=loss, blocks=blocks, data=data, rounds=len(self))


class _Expressions(Sequence[Any]):
    """Each round's loss as a plain expression. CVXPY is slow to build them, so it is on demand."""

    def __init__(self, stretch: Stretch, intake: Intake) -> None:
        self._makers: list[Callable[[int], Any]] = []
        self._places = np.empty((len(stretch), 2), dtype=int)
        for number, (form, rounds, data) in enumerate(stretch.parts):
            fixed = intake.template.declaration.fixed
            self._makers.append((form or intake.form).expressions(data, fixed))
            self._places[rounds, 0], self._places[rounds, 1] = number, np.arange(len(rounds))

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return [self[each] for each in range(len(self))[position]]
        number, row = self._places[position]
        return self._makers[number](row)


class Page:
    """Room for the next rounds of a player, so that a round costs no more than an append.

    Attributes:
        rows: For each round, its form, the loss's data, the parameters' data and its label.
    """

    def __init__(self, player: Player, intake: Intake) -> None:
        floats = max(each.program.floats_per_round for each in intake.template.data_blocks)
        length = min(max(_PAGE_FLOATS // floats, 1), PAGE_ROUNDS)
        # Pages end at the same rounds whether or not the run was resumed, and so do the sums.
        self.room = length - player.rounds % length
        self.tape, self.queried = player.blank(self.room)
        self.rows: list[tuple[Form | None, Data, Data, Any]] = []

    def stretch(self, intake: Intake) -> Stretch:
        """The rounds on it."""
        forms, rows, shared, labels = zip(*self.rows, strict=True)
        count, members = len(rows), dict[Form | None, list[int]]()
        for position, form in enumerate(forms):
            members.setdefault(form, []).append(position)
        parts = [
            Part(form, np.array(own), _joined([rows[k] for k in own], _keys(form, intake), intake))
            for form, own in members.items()
        ]
        return Stretch(
            parts,
            _joined(shared, intake.shared, intake),
            self.tape.iterates[:count].copy(),
            None if self.queried is None else self.queried[:count].copy(),
            self.tape.scalars[:, 1 : count + 1].T.copy(),
            list(labels),
        )


@dataclass(frozen=True)
class History:
    """The rounds before the current page.

    Attributes:
        keeps: Whether all of them are kept. If not, only the last is, since the next move starts
            there.
        stretches: The rounds that are kept.
        totals: The loss and the switching cost of the rounds that were folded away.
        counted: How many of the kept rounds are in `totals` too.
    """

    keeps: bool
    stretches: tuple[Stretch, ...] = ()
    totals: tuple[float, float] = (0.0, 0.0)
    counted: int = 0

    def plus(self, page: Page | None, intake: Intake) -> History:
        """With the rounds on a page."""
        if page is None or not page.rows:
            return self
        return replace(self, stretches=(*self.stretches, page.stretch(intake)))

    def folded(self, player: Player, intake: Intake) -> History:
        """With every round added to the totals, if rounds are not to be kept."""
        if self.keeps:
            return self
        whole = self.whole(intake)
        first = player.rounds - len(whole)
        instance = intake.instance(whole.data_blocks(intake), whole.shared, len(whole), first=first)
        run = Run(instance, player.learner, whole.played(player, 0.0))
        loss, moving = (
            total + float(values[self.counted :].sum())
            for total, values in zip(
                self.totals, (run.loss_values, run.switching_costs), strict=True
            )
        )
        return History(False, (whole.last(),), (loss, moving), 1)

    def whole(self, intake: Intake) -> Stretch:
        """The rounds that are kept, as one stretch."""
        stretches, members, start = self.stretches, dict[Form | None, list[Part]](), 0
        for stretch in stretches:
            for part in stretch.parts:
                members.setdefault(part.form, []).append(part._replace(rounds=part.rounds + start))
            start += len(stretch)
        parts = []
        for form, own in members.items():
            counts = [len(part.rounds) for part in own]
            data = _joined([part.data for part in own], _keys(form, intake), intake, counts)
            parts.append(Part(form, np.concatenate([part.rounds for part in own]), data))
        counts = list(map(len, stretches))
        queried = [each.queried for each in stretches if each.queried is not None]
        return Stretch(
            parts,
            _joined([each.shared for each in stretches], intake.shared, intake, counts),
            np.concatenate([each.decisions for each in stretches]),
            np.concatenate(queried) if queried else None,
            np.concatenate([each.scalars for each in stretches]),
            [label for each in stretches for label in each.labels],
        )


def _keys(form: Form | None, intake: Intake) -> list[int]:
    return form.keys if form else [key for key in intake.form.keys if key in intake.kinds]


def _joined(
    pieces: Sequence[Data], keys: list[int], intake: Intake, counts: list[int] | None = None
) -> Data:
    """Pieces of data, one after another. Until a parameter is observed, it has its value."""
    joined = {}
    for key in keys:
        arrays = [
            data[key] if key in data else intake.defaults[key][[0] * (counts[k] if counts else 1)]
            for k, data in enumerate(pieces)
        ]
        is_sparse = sp.issparse(arrays[0])
        joined[key] = sp.vstack(arrays, format="csr") if is_sparse else np.concatenate(arrays)
    return joined
