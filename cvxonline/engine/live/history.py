"""The rounds that a live run has played, kept in full or as totals."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxonline.core.primitives import Array
from cvxonline.declaration import data as declared
from cvxonline.declaration.model import Declaration
from cvxonline.declaration.sequences import ExpressionBlock
from cvxonline.engine.live.forms import Data, Form
from cvxonline.engine.live.intake import Intake
from cvxonline.engine.player import Player
from cvxonline.losses.stream import DataBlock
from cvxonline.model.instance import Instance
from cvxonline.model.today import Today
from cvxonline.regret.run import Run
from cvxonline.sets.domain import Domain
from cvxonline.sets.moving import MovingSets

if TYPE_CHECKING:
    from pandas import Index

# Rounds are packed this many at a time, or as many as fit in this many floats.
PACKED_ROUNDS, _PACKED_FLOATS = 1024, 2**20


class ObservedBlock(NamedTuple):
    """The data of consecutive rounds, as it was observed.

    Attributes:
        forms: Each round's form; None stands for the declared loss.
        data: For each form, the data of its rounds.
        shared: The data of the constraints and the switching cost.
        labels: Each round's label, or None where it has none.
    """

    forms: list[Form | None]
    data: dict[Form | None, Data]
    shared: Data
    labels: list[Hashable]

    def by_form(self) -> list[tuple[Form | None, Array, Data]]:
        """Each form with the positions of its rounds, and their data."""
        rounds: dict[Form | None, list[int]] = {form: [] for form in self.data}
        for position, form in enumerate(self.forms):
            rounds[form].append(position)
        return [(form, np.array(own), self.data[form]) for form, own in rounds.items()]

    def tail(self, count: int) -> ObservedBlock:
        """Its last rounds."""
        return self.between(max(len(self.forms) - count, 0), len(self.forms))

    def between(self, start: int, stop: int) -> ObservedBlock:
        """Its rounds from position `start` up to `stop`."""

        def cut(data: Data, end: int, length: int) -> Data:
            """`length` rows, with `end` rows after them."""
            return {key: v[v.shape[0] - end - length :][:length].copy() for key, v in data.items()}

        forms, later = self.forms[start:stop], Counter(self.forms[stop:])
        data = {form: cut(self.data[form], later[form], n) for form, n in Counter(forms).items()}
        shared = cut(self.shared, later.total(), len(forms))
        return ObservedBlock(forms, data, shared, self.labels[start:stop])

    def data_blocks(self, intake: Intake) -> list[DataBlock]:
        """The losses, for an `Instance`."""
        return [DataBlock((form or intake.form).program, d, own) for form, own, d in self.by_form()]

    def declaration(
        self, intake: Intake, labels: Index | None, entries: declared.Entries
    ) -> Declaration:
        """The problem as if these rounds had been declared with it."""
        declaration = intake.template.declaration
        blocks = [
            ExpressionBlock((f or intake.form).expression, d, k) for f, k, d in self.by_form()
        ]
        if list(self.data) == [None]:
            loss, arrays = declaration.loss, self.data[None] | self.shared
        else:
            loss, arrays = _Expressions(self, intake), dict(self.shared)
            # In the other rounds those parameters have no value, and least of all the declared one.
            for key, rows in self.data.get(None, {}).items():
                if key not in arrays and not sp.issparse(rows):
                    arrays[key] = np.full((len(self.forms), *rows.shape[1:]), np.nan)
                    arrays[key][[form is None for form in self.forms]] = rows
        count = len(self.forms)
        data = declared.Data(arrays, count if arrays else 0, labels, entries)
        return replace(declaration, loss=loss, blocks=blocks, data=data, rounds=count)


class _Expressions(Sequence[Any]):
    """Each round's loss as a plain expression. CVXPY is slow to build them, so it is on demand."""

    def __init__(self, observed: ObservedBlock, intake: Intake) -> None:
        self._makers: list[Callable[[int], Any]] = []
        self._places = np.empty((len(observed.forms), 2), dtype=int)
        for number, (form, rounds, data) in enumerate(observed.by_form()):
            fixed = intake.template.declaration.fixed
            self._makers.append((form or intake.form).expressions(data, fixed))
            self._places[rounds, 0], self._places[rounds, 1] = number, np.arange(len(rounds))

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, position: int | slice) -> cp.Expression:
        if isinstance(position, slice):
            return [self[each] for each in range(len(self))[position]]
        number, row = self._places[position]
        return self._makers[number](row)


@dataclass(frozen=True)
class History:
    """The data of the rounds played. What the learner did in them is in its player's record.

    Attributes:
        keeps: Whether all rounds are kept. If not, only those are that later rounds look back on.
        joined: The rounds that are kept, but for the latest.
        latest: Those, a block each, so that a round costs no more than an append.
        totals: The loss, the switching cost and each other charge of the rounds folded away;
            then, with long-term constraints, the violation and the sum of each entry.
        counted: How many of the kept rounds are in `totals` too.
    """

    keeps: bool
    joined: tuple[ObservedBlock, ...] = ()
    latest: list[ObservedBlock] = field(default_factory=list)
    totals: tuple[float, ...] = (0.0, 0.0)
    counted: int = 0

    def whole(self, intake: Intake, *more: ObservedBlock) -> ObservedBlock:
        """The rounds that are kept, and any `more`, as one block."""
        return _join([*self.joined, *self.latest, *more], intake)

    def tidied(self, player: Player, intake: Intake) -> History:
        """`packed`, if that is due. A resumed run packs after the same rounds, so sums agree."""
        if player.rounds % (min(_PACKED_FLOATS // intake.floats_per_round, PACKED_ROUNDS) or 1):
            return self
        packed = self.packed(player, intake)
        if not self.keeps:
            player.record.forget_before(player.rounds + 1 - packed.counted)
        return packed

    def today(self, player: Player, intake: Intake, limits: Data, domain: Domain) -> Today:
        """The round after the player's last, whose known data is `limits`."""
        memory, blocks = player.feedback.memory, list[ObservedBlock]()
        for each in chain(reversed(self.latest), reversed(self.joined)):
            blocks.insert(0, each.tail(memory))
            if (memory := memory - len(each.forms)) <= 0:
                break
        recent, last = _join(blocks, intake), player.latest_decisions[-1]
        # A loss that came as an expression holds its own numbers.
        for form in filter(None, recent.data):
            limits = {key: values for key, values in limits.items() if key not in form.keys}
        instance = self.instance(recent, player, intake)
        return instance.following(0, len(recent.forms), limits, domain, last)

    def packed(self, player: Player, intake: Intake, missing: Sequence[int] = ()) -> History:
        """With the latest rounds joined, or added to the totals if rounds are not to be kept."""
        if self.keeps:
            last = [_join(self.latest, intake)] if self.latest else []
            return replace(self, joined=(*self.joined, *last), latest=[])
        whole, charges = self.whole(intake), intake.template.declaration.charges
        count = len(whole.forms)
        instance = self.instance(whole, player, intake)
        run = Run(instance, player.learner, player.played(count, 0.0), missing)
        paid = run.loss_values, run.switching_costs, *(run.charges[each.name] for each in charges)
        if run.has_long_term:
            paid += run.constraint_values.max(axis=1, initial=0.0), *run.constraint_values.T
        sums = (float(values[self.counted :].sum()) for values in paid)
        totals = tuple(map(sum, zip_longest(self.totals, sums, fillvalue=0.0)))
        lags = [each.lags for each in charges] + [
            e.lag for e in intake.template.declaration.recalled
        ]
        kept = min(count, max(1, player.feedback.memory, *lags))
        return History(False, (whole.tail(kept),), [], totals, kept)

    @staticmethod
    def instance(
        block: ObservedBlock, player: Player, intake: Intake, sets: MovingSets | None = None
    ) -> Instance:
        """The losses and charges of a block that ends with the player's last round."""
        first = player.rounds - len(block.forms)
        return intake.template.instance(block.data_blocks(intake), block.shared, sets, None, first)


def _join(blocks: Sequence[ObservedBlock], intake: Intake) -> ObservedBlock:
    def stacked(own: Sequence[ObservedBlock], key: int, form: Form | None, shared: bool) -> Array:
        arrays = []
        for each in own:
            values = (each.shared if shared else each.data[form]).get(key)
            if values is None:
                # Until a parameter is observed, it has its declared value.
                values = intake.defaults[key][[0 for f in each.forms if shared or f is form]]
            arrays.append(values)
        return sp.vstack(arrays, format="csr") if sp.issparse(arrays[0]) else np.concatenate(arrays)

    members: dict[Form | None, list[ObservedBlock]] = defaultdict(list)
    for each in blocks:
        for form in each.data:
            members[form].append(each)
    data = {}
    for form, own in members.items():
        keys = form.keys if form else [key for key in intake.form.keys if key in intake.kinds]
        data[form] = {key: stacked(own, key, form, False) for key in keys}
    return ObservedBlock(
        [form for each in blocks for form in each.forms],
        data,
        {key: stacked(blocks, key, None, True) for key in intake.shared if blocks},
        [label for each in blocks for label in each.labels],
    )
