"""A learner against an adversary, which picks each round's data once it has seen the decision."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from cvxonline.core.arrays import DenseOrSparse
from cvxonline.core.errors import DataError, Error
from cvxonline.core.guarantee import LOOKAHEAD
from cvxonline.core.learner import describe
from cvxonline.core.notices import warn
from cvxonline.core.progress import progress
from cvxonline.declaration.alignment import Orders
from cvxonline.declaration.layout import Point
from cvxonline.declaration.names import keyed, original
from cvxonline.declaration.shipping import Shipped
from cvxonline.declaration.trees import label
from cvxonline.engine.batch import compiled_play
from cvxonline.engine.delays import require_delays
from cvxonline.engine.executors import Job, Parcel
from cvxonline.engine.feedback import feedback_for
from cvxonline.engine.live.history import History
from cvxonline.engine.live.intake import Intake
from cvxonline.engine.player import Start
from cvxonline.live.opposed import NewForm, Opposed
from cvxonline.live.results import facts_of
from cvxonline.live.run import Live
from cvxonline.model.template import Template
from cvxonline.regret import REGRETS
from cvxonline.saving.checkpoints import Checkpoint, checkpoint_content, restored_checkpoint
from cvxonline.saving.facts import Facts, value_or_error

# From the round, counted from 1, its decision and a generator, to what `Live.observe` takes.
Adversary: TypeAlias = Callable[[int, Point, np.random.Generator], Any]
# What takes solves, so that a worker works it out.
_SOLVED = ("checks", *REGRETS, "static_gaps", "dynamic_gaps")


@dataclass(frozen=True)
class Duel:
    """A problem, its adversary, how many rounds they last, and the labels known beforehand."""

    template: Template
    adversary: Adversary
    rounds: int
    orders: Orders
    compile: bool

    @staticmethod
    def of(
        template: Template,
        adversary: Adversary | None,
        rounds: int | None,
        orders: Orders,
        compile: bool,
    ) -> Duel:
        """From the user's arguments, which it checks."""
        declaration = template.declaration
        if adversary is None:
            raise Error("rounds= goes with adversary=. Without one, the data sets the rounds.")
        if not callable(adversary):
            raise Error(
                "adversary must be a function of (t, decision, rng) that gives the round's "
                f"{{parameter: value}}, not {type(adversary).__name__}."
            )
        most = declaration.data.rounds
        rounds = (most or None) if rounds is None else rounds
        if not (isinstance(rounds, Integral) and int(rounds) >= 1):
            raise Error(f"An adversary needs rounds=, a whole number from 1 up; got {rounds!r}.")
        for each in declaration.changing if int(rounds) > most else ():
            if id(each) in declaration.known:
                raise DataError(
                    f"{label(each)} is known before the decision, so it needs data for all "
                    f"{rounds} rounds: an adversary picks only what comes after."
                )
        variables = declaration.layout.variables
        declared = {
            (id(variables[position]), axis): tied[0]
            for (position, axis), (tied, _) in declaration.data.entries.items()
            if tied
        }
        return Duel(template, adversary, int(rounds), Orders(orders.seen | declared), compile)

    domain = property(lambda self: self.template.domain)
    sets_move = property(lambda self: self.template.moving is not None)

    def begun(self, start: Start) -> Checkpoint:
        """The run before its first round."""
        own = feedback_for(start.learner, start.feedback)
        if own.foresees or own.name == LOOKAHEAD:
            raise Error(
                f"{describe(start.learner)} would see a loss before its decision, but an adversary "
                "picks the loss after it."
            )
        require_delays(start.feedback)
        return Checkpoint(start, Intake(self.template), History(True), orders=self.orders)

    def play(self, now: Checkpoint, is_watched: bool = False) -> Checkpoint:
        """Play every round. After an error, `now` has those that were finished."""
        live, declaration = Live(now), self.template.declaration
        (rng,), data = copy.deepcopy(now.start.rng).spawn(1), declaration.data
        is_covered = data.rounds >= self.rounds
        declared, labels = (declaration.changing, data.labels) if is_covered else ([], None)
        latest: dict[int, object] = {}

        def pick(k: int, decision: Point = None) -> tuple[Any, Any]:
            """What round k + 1 observes, and its label. A compiled round brings its decision."""
            row = {each: _row(data.arrays[id(each)], k, each.shape) for each in declared}
            is_told = decision is None
            if known := {p: row.pop(p) for p in declared if is_told and id(p) in declaration.known}:
                live.announce(known)
            if k not in latest:  # else compiled code has asked, and left the round to Python
                latest.clear()
                latest[k] = self.adversary(k + 1, live.decision if is_told else decision, rng)
            chosen = self._checked(latest[k], k + 1, row)
            if row and is_told and not isinstance(chosen, Mapping):
                live.announce(row)
            return chosen, None if labels is None else labels[k]

        bar = progress(type(now.start.learner).__name__, self.rounds, "rounds")
        with bar if is_watched else nullcontext() as watcher:
            tick = watcher or (lambda _: None)
            while (k := live.rounds) < self.rounds:
                chosen, label = pick(k)
                live.observe(chosen, label=label)
                tick(1)
                if self.compile and not k:
                    self._play_compiled(now, pick, tick)
                    live = Live(now)
        return now

    def facts(self, now: Checkpoint) -> Facts:
        """Those of the rounds played."""
        return facts_of(now, None, is_reactive=not getattr(self.adversary, "is_oblivious", False))

    def jobs(self, starts: list[Start], is_remote: bool) -> Iterator[Job]:
        """The runs of a comparison, whose values go to `collected`."""
        if not is_remote:
            return ((self._here, start) for start in starts)
        template, function = self.template, getattr(self.adversary, "func", self.adversary)
        shipped = Shipped(template.declaration.as_written), self.adversary, self.orders
        # Imported afresh, the adversary's module would have other parameters than the problem's.
        parcel = Parcel(shipped, by_value=inspect.getmodule(function))
        return ((_afar, parcel, template.solver, self.rounds, self.compile, s) for s in starts)

    def collected(self, outcome: Facts | tuple[Any, Any], start: Start) -> Facts:
        """The facts of a run, from the value of its job."""
        if isinstance(outcome, Facts):
            return outcome
        content, solved = outcome
        now = restored_checkpoint("A worker's run", content, self.template, start)
        return Facts(self.facts(now).known | solved)

    def _play_compiled(
        self, now: Checkpoint, pick: Callable[..., tuple[Any, Any]], tick: Callable[[int], Any]
    ) -> None:
        intake, twin = now.intake, copy.copy(now.player)
        if any(now.history.latest[0].forms) or any(intake.kinds.values()):
            warn("The run is not compiled: the adversary gives expressions or sparse data.")
        elif play := compiled_play(twin, self.rounds, intake.template.memory, intake.is_steady):  # type: ignore[arg-type]
            try:
                Opposed(now, pick, self.rounds).play(twin, play, tick)
            except NewForm:
                warn("The run goes on uncompiled: the adversary's loss has changed its form.")

    def _here(self, start: Start) -> Facts:
        facts = self.facts(self.play(self.begun(start)))
        _ = facts["checks"]
        return facts

    def _checked(self, chosen: object, t: int, declared: dict[Any, Any]) -> object:
        declaration = self.template.declaration
        if chosen is None or isinstance(chosen, np.ndarray | float | int | list | tuple):
            raise DataError(
                "The adversary must give {parameter: value}, or the loss as a CVXPY expression, "
                f"but in round {t} it gave {type(chosen).__name__}."
            )
        if not isinstance(chosen, Mapping):
            return chosen
        parameters = declaration.parameters
        chosen = keyed(
            {original(key, parameters): each for key, each in chosen.items()}, parameters
        )
        if early := [label(each) for each in chosen if id(each) in declaration.known]:
            raise DataError(
                f"{early[0]} is known before the decision, so the adversary cannot pick it. A "
                "constraint that is revealed after the decision belongs in long_term=."
            )
        chosen = declared | chosen
        for each in declaration.changing:
            if not (each in chosen or id(each) in declaration.known):
                raise DataError(
                    f"In round {t} the adversary gives no value for {label(each)}, which has data "
                    f"for {declaration.data.rounds} of the {self.rounds} rounds."
                )
        return chosen


def _row(values: DenseOrSparse, position: int, shape: tuple[int, ...]) -> DenseOrSparse:
    if not sp.issparse(values):
        return values[position, ...]
    return values[[position]].reshape(shape) if len(shape) == 2 else values[[position]]


def _afar(
    shipped: tuple[Shipped, Adversary, Orders],
    solver: str | None,
    rounds: int,
    compile: bool,
    start: Start,
) -> tuple[Any, Any]:
    """Play in a worker, and give the run as a file would hold it, with what takes solves."""
    problem, adversary, orders = shipped
    declaration, ids = problem.arrived()
    orders = replace(orders, seen={(ids[key], axis): v for (key, axis), v in orders.seen.items()})
    duel = Duel(Template(declaration, solver), adversary, rounds, orders, compile)
    facts = duel.facts(now := duel.play(duel.begun(start)))
    _ = facts["checks"]
    return checkpoint_content(now), {name: value_or_error(facts, name) for name in _SOLVED}
