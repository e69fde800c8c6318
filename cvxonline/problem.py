"""The user's way in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import Any

import cvxpy as cp
import numpy as np

from cvxonline.comparison import Comparison, Prepared, Runner, coming_round
from cvxonline.core.arrays import quietly
from cvxonline.core.errors import DataError, EmptySetError, Error
from cvxonline.core.learner import Learner
from cvxonline.core.primitives import Array
from cvxonline.core.protocols import Charge
from cvxonline.core.threads import threads_for
from cvxonline.declaration.alignment import Orders
from cvxonline.declaration.layout import Point
from cvxonline.declaration.model import declare
from cvxonline.declaration.points import Points
from cvxonline.declaration.trees import label
from cvxonline.engine.batch import Batch
from cvxonline.engine.executors import as_executor, solve_comparator
from cvxonline.engine.feedback import Told
from cvxonline.engine.live.history import History
from cvxonline.engine.live.intake import Intake
from cvxonline.engine.parts import with_regularisers
from cvxonline.engine.player import Seed, Start
from cvxonline.engine.replay import replay
from cvxonline.live import Live, playable
from cvxonline.live.duel import Adversary, Duel
from cvxonline.measures.chosen import feasible, read_comparators
from cvxonline.minimise.recourse import naming_round
from cvxonline.model.instance import Instance
from cvxonline.model.template import Template
from cvxonline.regret.run import Run
from cvxonline.report.problem import problem_text
from cvxonline.result import Result
from cvxonline.saving.checkpoints import Checkpoint, read_checkpoint
from cvxonline.saving.facts import Facts
from cvxonline.sets.moving import MovingSets
from cvxonline.solvers.calls import check_solver
from cvxonline.verification.prices import Prices
from cvxonline.views import BestPoint, BestSequence, FeasibleSet, RoundLosses

_DEPENDS = "With co.previous, each round's {} depends on the decisions played before it."


class Problem:
    """A stream of convex losses over a convex set.

    Args:
        loss: One round's loss as a scalar CVXPY expression, or a sequence of them, one a round.
            A `cp.Minimize`, a `cp.Maximize` or a whole `cp.Problem` also serves.
        constraints: CVXPY constraints. One whose parameters have data changes by the round.
        data: For each `cp.Parameter` that changes, its values with rounds along axis 0: an array,
            a list, a Series, a frame or a sparse matrix, lined up by any labels. An iterable with
            a `{parameter: value}` a round also serves. A parameter with a `.value` and no data is
            a constant. A name serves wherever its parameter or variable does.
        decision: The variables that are played; by default, those of the loss and of `long_term`.
            The others are chosen after the round's data, so a decision's loss is the least over
            them.
        known: The parameters whose data is seen before the decision. If neither this nor
            `decision` is given, they are those of the constraints.
        long_term: Constraints that are revealed after the decision, with the loss. A learner may
            break them, which `result.violation` measures. Comparators meet them in every round.
        solver: A CVXPY solver's name. It forces the general route, for projections and minimisers.
        switching_cost: A function from the move x_t - x_(t-1), shaped like a point, to a convex
            CVXPY expression. It is charged from the second round on.
        charges: Further costs of each round, each a `co.Charge`.
        comparators: Feasible sequences to compete with, by name, each in any form that `replay`
            takes. Give the name as `against=` to a result's or a comparison's methods.

    Attributes:
        interrupted: What the last `run` or `compare` had finished when Ctrl-C stopped it, or when
            a run's past left it no feasible decision; else None.
    """

    interrupted: Result | Comparison | None = None

    @quietly
    def __init__(
        self,
        loss: cp.Expression | cp.Minimize | cp.Maximize | cp.Problem | Iterable[cp.Expression],
        constraints: cp.Constraint | Iterable[cp.Constraint] = (),
        *,
        data: object = None,
        decision: Iterable[cp.Variable | str] | None = None,
        known: Iterable[cp.Parameter | str] | None = None,
        long_term: cp.Constraint | Iterable[cp.Constraint] = (),
        solver: str | None = None,
        switching_cost: Callable[..., cp.Expression] | None = None,
        charges: Sequence[Charge] = (),
        comparators: Mapping[str, Point] | None = None,
    ) -> None:
        declaration = declare(
            loss, constraints, data, switching_cost, charges, decision, known, long_term
        )
        if comparators is not None:
            declaration = replace(
                declaration, comparators=read_comparators(comparators, declaration)
            )
        self._layout = declaration.layout
        self._points = Points(declaration.layout, declaration.data)
        with threads_for(self._layout.dimension):
            self._template = Template(declaration, check_solver(solver))
            if self.rounds and not self._has_memory_in_loss:
                self._instance.losses.require_defined()
        # A run without data checks them against the rounds that it comes to have.
        for name, points in declaration.comparators.items() if self.rounds else ():
            feasible(name, points, self._instance)

    @quietly
    def __str__(self) -> str:
        return problem_text(self._template, self._instance if self.rounds else None)

    @property
    def rounds(self) -> int:
        """How many rounds of data there are."""
        declaration = self._template.declaration
        return 0 if declaration.data.arrays and not declaration.data.rounds else declaration.rounds

    @property
    def losses(self) -> RoundLosses:
        """Each round's loss, counted from 0."""
        if self._has_memory_in_loss:
            raise Error(_DEPENDS.format("loss"))
        return RoundLosses(self._instance.losses, self._points)

    @property
    def domain(self) -> FeasibleSet:
        """The feasible set."""
        self._require_own_sets()
        if self._template.moving:
            raise Error("The feasible set changes by the round. Use problem.domains[i].")
        return FeasibleSet(self._template.domain, self._points)

    @property
    def domains(self) -> list[FeasibleSet]:
        """Each round's feasible set, counted from 0."""
        self._require_own_sets()
        return [FeasibleSet(self._instance.sets.at(k), self._points) for k in range(self.rounds)]

    @cached_property
    def dynamic_comparator(self) -> BestSequence:
        """Each round's minimiser, worked out on first use and shared by all runs."""
        prices = Prices(self._template.declaration.as_written.obeyed, self._instance)
        return BestSequence(self._instance.dynamic_comparator, self._layout, prices)

    @cached_property
    def static_comparator(self) -> BestPoint:
        """The best fixed decision, likewise."""
        return BestPoint(self._instance.static_comparator, self._layout)

    @quietly
    def run(
        self,
        learner: Learner,
        *,
        x0: Point = None,
        seed: Seed = 0,
        compile: bool = False,
        executor: object = None,
        feedback: Told = None,
        adversary: Adversary | None = None,
        rounds: int | None = None,
    ) -> Result:
        """Play every round. After Ctrl-C, the rounds played are in `interrupted`.

        Args:
            learner: Such as `co.OGD()`.
            x0: The first decision. By default it is the centre of the set, or on an unbounded set
                the point nearest the origin.
            seed: Seeds the learner's random generator.
            compile: Run the loop under Numba. Rounding then differs, and at a kink that can lead
                to other decisions.
            executor: A `concurrent.futures.Executor` or a Dask client, on which the rounds of the
                dynamic comparator are then solved at once.
            feedback: What the learner is told: `co.Delayed`, `co.Noisy`, `co.Lookahead`, another
                `co.Feedback`, or a list of those.
            adversary: A function of `(t, decision, rng)` that gives round t's
                `{parameter: value}`, in the place of any data for those parameters.
            rounds: How many rounds it plays; by default, as many as there is data for.
        """
        executor = as_executor(executor)
        if adversary is not None or rounds is not None:
            duel = self._duel(adversary, rounds, x0, compile)
            return self._against(duel, self._start(learner, seed, feedback, x0), executor)
        instance, declaration = self._instance, self._template.declaration
        start = self._start(learner, seed, feedback, x0)
        batch = Batch(instance, start, self._template.moving_sets)
        try:
            with naming_round(lambda _: coming_round(batch)):
                run = batch.run(compile, is_watched=True)
            if executor is not None and not run.is_wide:
                # A comparator that does not exist says so when it is asked for.
                with suppress(Error):
                    solve_comparator(instance, executor)
        except (KeyboardInterrupt, EmptySetError) as stop:
            self.interrupted = self._so_far(batch)
            _hand_over(stop, self.interrupted, "problem.interrupted")
            raise
        return Result(Facts.of(run, declaration))

    @quietly
    def replay(self, decisions: Point, *, name: str = "Replayed decisions") -> Result:
        """Score decisions that were made elsewhere. Nothing can check that they did not look ahead.

        A decision outside its set gives a warning, and the certificate "violated".

        Args:
            decisions: An array or a frame with rounds along axis 0, `{variable: array}`, a list of
                a dict a round, or one point for all rounds. Labels are lined up with the data's.
            name: What the result is called.
        """
        run = replay(self._instance, self._points, decisions)
        return Result(Facts.of(run, self._template.declaration, name=str(name)))

    def start(
        self,
        learner: Learner,
        *,
        x0: Point = None,
        seed: Seed = 0,
        history: bool = True,
        feedback: Told = None,
    ) -> Live:
        """Begin a run whose rounds are given one at a time. Any declared data plays no part.

        Args:
            learner: Any learner that is not clairvoyant.
            x0: See `run`.
            seed: See `run`.
            history: Keep every round, which regrets need. Without it, memory stays constant.
            feedback: See `run`.
        """
        start = playable(self._start(learner, seed, feedback, x0))
        intake = Intake(self._template)
        return Live(Checkpoint(start, intake, History(bool(history)), orders=self._orders(x0)))

    def resume(self, path: str | PathLike[str], learner: Learner, *, feedback: Told = None) -> Live:
        """Go on with the live run that `live.save` wrote, exactly as if it had never stopped.

        The problem, the learner and any feedback must be declared as they were.
        """
        start = playable(self._start(learner, 0, feedback, None))
        return Live(read_checkpoint(path, self._template, start))

    @quietly
    def compare(
        self,
        learners: Iterable[Learner] | Mapping[str, Learner],
        *,
        seeds: int | Iterable[int] = 1,
        executor: object = None,
        x0: Point = None,
        compile: bool = False,
        feedback: Told = None,
        adversary: Adversary | None = None,
        rounds: int | None = None,
    ) -> Comparison:
        """Run several learners against one comparator. A run that fails does not stop the others.

        After Ctrl-C, the runs that finished are in `interrupted`.

        Args:
            learners: A list, or `{name: learner}`.
            seeds: The learners' seeds, or how many there are from 0 up.
            executor: A `concurrent.futures.Executor` or a Dask client, to share out the runs and
                the comparator's rounds.
            x0: See `run`.
            compile: See `run`.
            feedback: See `run`.
            adversary: See `run`. Each run then has losses and comparators of its own.
            rounds: See `run`.
        """
        runner = Runner(learners, seeds, executor, compile, feedback)
        try:
            return runner.play([self._prepared(x0, runner.seeds, adversary, rounds, compile)])
        except KeyboardInterrupt as interrupt:
            self.interrupted = runner.comparison
            _hand_over(interrupt, self.interrupted, "problem.interrupted")
            raise

    def _against(self, duel: Duel, start: Start, executor: Executor | None) -> Result:
        now = duel.begun(start)
        try:
            facts = duel.facts(duel.play(now, is_watched=True))
            if executor is not None:
                with suppress(Error):
                    solve_comparator(facts["run"].instance, executor)
            return Result(facts)
        except (KeyboardInterrupt, EmptySetError) as stop:
            self.interrupted = Result(duel.facts(now)) if now.player else None
            _hand_over(stop, self.interrupted, "problem.interrupted")
            raise

    def _duel(
        self, adversary: Adversary | None, rounds: int | None, x0: Point, compile: bool
    ) -> Duel:
        return Duel.of(self._template, adversary, rounds, self._orders(x0), compile)

    def _orders(self, x0: Point) -> Orders:
        """The labels that a live run starts with."""
        labels = {} if x0 is None else self._points.lined_up(x0, "The start x0")[1]
        for earlier in self._template.declaration.recalled:
            labels = self._points.initial(earlier)[1] | labels
        return Orders(labels)

    def _so_far(self, batch: Batch) -> Result | None:
        """The result of the problem cut off after the last round that was finished, if any."""
        played, whole = batch.finished(), self._instance
        if not (count := len(played.decisions)):
            return None
        head, losses = self._template.declaration.head(count), whole.losses.between(0, count)
        sets = whole.sets.take(np.arange(count)) if isinstance(whole.sets, MovingSets) else None
        instance = self._template.instance(
            losses.data_blocks, head.data.arrays, sets, losses.labels
        )
        return Result(Facts.of(Run(instance, batch.player.learner, played), head))

    @property
    def _has_memory_in_loss(self) -> bool:
        return bool(self._template.memory and self._template.memory.in_loss)

    def _require_own_sets(self) -> None:
        if self._template.memory and self._template.memory.in_limits:
            raise Error(_DEPENDS.format("feasible set"))

    def _start(self, learner: Learner, seed: Seed, feedback: Told, x0: Point) -> Start:
        own = self._template
        learner = with_regularisers(learner, own.declaration.layout, own.domain, bool(own.moving))
        return Start.of(learner, seed, feedback, self._flat(x0), own.declaration)

    def _flat(self, x0: Point) -> Array | None:
        return None if x0 is None else self._points.flat(x0, "The start x0")

    def _prepared(
        self,
        x0: Point,
        seeds: list[Any],
        adversary: Adversary | None = None,
        rounds: int | None = None,
        compile: bool = False,
    ) -> Prepared:
        is_duel = adversary is not None or rounds is not None
        game = self._duel(adversary, rounds, x0, compile) if is_duel else self._instance
        return Prepared(game, self._template.declaration, self._flat(x0), seeds)

    @cached_property
    def _instance(self) -> Instance:
        declaration = self._template.declaration
        if not self.rounds:
            names = ", ".join(map(label, declaration.changing))
            if not names:
                raise DataError(
                    "No parameter has data, so there is no number of rounds. Give one some, or "
                    "play live with problem.start."
                )
            raise DataError(
                f"There is no data for {names}. Give it as data={{parameter: values}}, set a "
                "constant's .value before declaring the problem, or play live with problem.start."
            )
        template, data = self._template, declaration.data
        sets = None
        if not (template.memory and template.memory.in_limits):
            sets = template.moving_sets(data.arrays, self.rounds, data.labels)
        return template.instance(template.data_blocks, data.arrays, sets, data.labels)


@quietly
def compare(
    problems: Callable[[int], Problem],
    learners: Iterable[Learner] | Mapping[str, Learner],
    *,
    seeds: int | Iterable[int] = 1,
    executor: object = None,
    x0: Point = None,
    compile: bool = False,
    feedback: Told = None,
    adversary: Adversary | None = None,
    rounds: int | None = None,
) -> Comparison:
    """`Problem.compare`, with a problem of its own for each seed.

    After Ctrl-C, the runs that finished are in the `KeyboardInterrupt`'s `partial`.

    Args:
        problems: A function from a seed to a `Problem`. It is called in this process.
        learners: A list, or `{name: learner}`.
        seeds: The seeds, or how many there are from 0 up. Each also seeds the learners.
        executor: A `concurrent.futures.Executor` or a Dask client.
        x0: See `Problem.run`.
        compile: See `Problem.run`.
        feedback: See `Problem.run`.
        adversary: See `Problem.run`. It can name each problem's parameters by their names.
        rounds: See `Problem.run`.
    """
    if not callable(problems):
        raise Error(
            "co.compare takes a function from a seed to a problem. For one problem, use "
            "problem.compare(learners)."
        )
    runner, prepared = Runner(learners, seeds, executor, compile, feedback), []
    try:
        for seed in runner.seeds:
            try:
                if not isinstance(problem := problems(seed), Problem):
                    raise Error(f"The function gave {type(problem).__name__}, not a co.Problem.")
                prepared.append(problem._prepared(x0, [seed], adversary, rounds, compile))
            except Exception as error:
                if seed == runner.seeds[-1] and not prepared:
                    raise
                runner.fail(seed, error)
        return runner.play(prepared)
    except KeyboardInterrupt as interrupt:
        _hand_over(interrupt, runner.comparison, "sys.last_value.partial")
        raise


def _hand_over(interrupt: BaseException, partial: object, place: str) -> None:
    """Let Ctrl-C or an error stop the program as usual, but with the work done so far attached."""
    interrupt.partial = partial  # type: ignore[attr-defined]
    if partial is not None:
        interrupt.add_note(f"The work done so far is in {place}.")
