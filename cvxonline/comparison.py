"""Several learners over several seeds, against shared comparators."""

from __future__ import annotations

import numbers
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing, suppress
from itertools import chain, groupby, product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.learner import Learner, describe
from cvxonline.core.notices import warn
from cvxonline.core.primitives import Array
from cvxonline.core.progress import progress
from cvxonline.declaration.model import Declaration
from cvxonline.engine.batch import Batch
from cvxonline.engine.executors import Job, Parcel, as_executor, outcomes, solve_comparator
from cvxonline.engine.feedback import Told, feedback_for
from cvxonline.engine.parts import with_regularisers
from cvxonline.engine.player import Start
from cvxonline.live.duel import Duel
from cvxonline.measures import Rival
from cvxonline.minimise.recourse import naming_round
from cvxonline.model.instance import Instance
from cvxonline.regret import DYNAMIC, VIOLATIONS
from cvxonline.regret.checks import Check, checks_of
from cvxonline.regret.expectation import Expectation, expectations
from cvxonline.regret.played import Played
from cvxonline.regret.run import Run
from cvxonline.report import comparisons
from cvxonline.report.protocols import Failure
from cvxonline.result import Result
from cvxonline.saving.facts import Facts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


class Comparison:
    """What `problem.compare` and `co.compare` give back.

    `against=` takes the name of one of the problem's `comparators`. The regret and the verdicts
    are then against that alone.

    Attributes:
        names: The learners' names, in the order given.
        seeds: The seeds.
        results: The `Result` of each run that finished, by `(name, seed)`.
        failures: The runs that raised. They are left out of every mean.
    """

    def __init__(
        self, names: list[str], seeds: list[int], outcomes: Mapping[tuple[str, int], Any]
    ) -> None:
        self.names, self.seeds = names, seeds
        runs = {key: outcomes[key] for key in product(names, seeds) if key in outcomes}
        self.results = {key: each for key, each in runs.items() if isinstance(each, Result)}
        self.failures = [
            Failure(*key, each) for key, each in runs.items() if key not in self.results
        ]

    def __str__(self) -> str:
        return comparisons.comparison_text(self)

    def __repr__(self) -> str:
        return f"<Comparison of {comparisons.title(self)}>"

    def _repr_html_(self) -> str:
        return comparisons.comparison_html(self)

    def __getitem__(self, key: tuple[str, int]) -> Result:
        """The result of one run, as in `comparison["OGD()", 0]`."""
        for failure in self.failures:
            if failure[:2] == key:
                raise Error(f"That run failed: {failure.error}") from failure.error
        if key not in self.results:
            raise Error(
                f"There is no run {key!r}. Give a name from {self.names} and a seed from "
                f"{self.seeds}, as in comparison[name, seed]."
            )
        return self.results[key]

    def to_frame(self, *, against: Rival = None) -> DataFrame:
        """A pandas table, a row a run: costs, regrets, oracle calls, time, verdict and error."""
        return comparisons.runs_frame(self._against(against))

    def summary(self, *, against: Rival = None) -> DataFrame:
        """A pandas table with a row a learner: the mean and the standard deviation over seeds."""
        return comparisons.summary_frame(self._against(against))

    def to_latex(
        self,
        measures: str | Sequence[str] | None = None,
        *,
        error: str = "se",
        against: Rival = None,
    ) -> str:
        """A `tabular` for booktabs, with a row a learner and each column's least mean in bold.

        Args:
            measures: Columns of `to_frame`; by default, each cost and regret that is defined.
            error: "se" for the standard error over the seeds, or "std" for the standard deviation.
            against: A chosen comparator.
        """
        return comparisons.comparison_latex(self._against(against), measures, error)

    def expectations(
        self, delta: float = 0.01, *, against: Rival = None
    ) -> dict[str, list[Expectation]]:
        """For each learner, a verdict over the seeds on each of its bounds in expectation.

        Args:
            delta: The chance of a wrong "violated", and about that of a wrong "supported". Choose
                it and the seeds beforehand.
            against: A chosen comparator.
        """
        checks: dict[str, list[tuple[Check, ...]]] = {name: [] for name in self.names}
        for (name, _), result in self.results.items():
            checks[name].append(result.certify(against).checks)
        failed = [each.learner for each in self.failures]
        return {name: expectations(own, failed.count(name), delta) for name, own in checks.items()}

    def curves(self, name: str, measure: str = "dynamic_regret", *, against: Rival = None) -> Array:
        """One learner's regret, violation or "cost" up to each round, with a row for each run."""
        if name not in self.names:
            raise Error(f"There is no learner {name!r}. There are: {', '.join(self.names)}.")
        curves = [
            np.cumsum(sum(result.charges.values(), result.loss_values + result.switching_costs))
            if measure == "cost"
            else (result.violation_curve if measure in VIOLATIONS else result.regret_curve)(measure)
            for (own, _), result in self._against(against, measure).results.items()
            if own == name
        ]
        if len(set(map(len, curves))) > 1:
            raise Error("The seeds' problems differ in length, so their curves do not line up.")
        return np.array(curves)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        measure: str = "dynamic_regret",
        band: str = "range",
        against: Rival = None,
    ) -> Axes:
        """Draw each learner's mean curve over the seeds, in a band.

        Args:
            ax: The matplotlib axes to draw on, which are returned. By default, new ones.
            measure: "dynamic_regret", "static_regret", "violation", "signed_violation" or "cost".
            band: "range" is from the least to the largest, "se" one standard error either way,
                and "std" one standard deviation.
            against: A chosen comparator.
        """
        return comparisons.plot_comparison(self._against(against, measure), measure, band, ax)

    def _against(self, rival: Rival, measure: str = DYNAMIC) -> Comparison:
        views = {key: each._against(rival, measure) for key, each in self.results.items()}
        return Comparison(self.names, self.seeds, views | {f[:2]: f.error for f in self.failures})


class Prepared(NamedTuple):
    """One problem or `Duel`, any flat first decision, and the seeds to play it with."""

    instance: Any
    declaration: Declaration
    start: Array | None
    seeds: list[int]


class Runner:
    """The learners and the seeds of a comparison, and the outcomes of its runs so far."""

    def __init__(
        self,
        learners: Iterable[Learner] | Mapping[str, Learner],
        seeds: int | Iterable[int],
        executor: object,
        compile: bool,
        feedback: Told,
    ) -> None:
        self.learners, self.seeds = named(learners, feedback), listed_seeds(seeds)
        self._executor, self._compile, self._feedback = as_executor(executor), compile, feedback
        self._outcomes: dict[tuple[str, int], Result | Exception] = {}

    @property
    def comparison(self) -> Comparison:
        """The runs that have finished or failed."""
        return Comparison(list(self.learners), self.seeds, self._outcomes)

    def fail(self, seed: int, error: Exception) -> None:
        """Note that a seed's problem cannot be played."""
        self._outcomes |= {(name, seed): error for name in self.learners}

    def play(self, problems: list[Prepared]) -> Comparison:
        """Solve each problem's comparators once, then play every run."""
        keys = [key for each in problems for key in product(self.learners, each.seeds)]
        entries = [(each, start) for each in problems for start in self._starts(each)]
        with closing(played(entries, self._executor, self._compile)) as finished:
            for position, outcome in finished:
                self._outcomes[keys[position]] = outcome
        comparison = self.comparison
        if failures := comparison.failures:
            name, seed, error = failures[0]
            warn(
                f"{len(failures)} of {len(self._outcomes)} runs failed, and are listed in "
                f".failures. The first is {name} with seed {seed}: {error}"
            )
        return comparison

    def _starts(self, problem: Prepared) -> list[Start]:
        """Each learner with each seed."""
        game, layout = problem.instance, problem.declaration.layout
        learners = with_regularisers([*self.learners.values()], layout, game.domain, game.sets_move)
        pairs = product(learners, problem.seeds)
        rest = self._feedback, problem.start, problem.declaration
        return [Start.of(own, seed, *rest) for own, seed in pairs]


def played(
    entries: Sequence[tuple[Prepared, Start]], executor: Executor | None, compile: bool
) -> Generator[tuple[int, Result | Exception], None, None]:
    """Each run's position and outcome, as they finish. Each problem's comparators are solved once.

    A problem is packed once for the runs of it that stand together.
    """
    games = _with_comparators({id(each.instance): each.instance for each, _ in entries}, executor)
    jobs = chain.from_iterable(
        _jobs(games[key], [start for _, start in own], executor is not None, compile)
        for key, own in groupby(entries, lambda entry: id(entry[0].instance))
    )
    with closing(_watched(executor, jobs, len(entries), "comparison", "runs")) as finished:
        for position, outcome in finished:
            problem, start = entries[position]
            game = games[id(problem.instance)]
            if isinstance(outcome, Exception):
                yield position, outcome
            elif isinstance(game, Duel):
                yield position, Result(game.collected(outcome, start))
            else:
                run = Run(game, start.learner, outcome[0])
                yield position, Result(Facts.of(run, problem.declaration, checks=outcome[1]))


def _with_comparators(games: dict[int, Any], executor: Executor | None) -> dict[int, Any]:
    if any(isinstance(each, Duel) or each.losses.is_wide for each in games.values()):
        return games
    if len(games) == 1:
        ((key, instance),) = games.items()
        with suppress(Error):
            solve_comparator(instance, executor)
        return {key: _solved(instance)}
    keys, jobs = list(games), ((_solved, each) for each in games.values())
    found = _watched(executor, jobs, len(games), "comparators", "problems")
    # If a problem could not be prepared, each of its runs will say why.
    return games | {keys[k]: solved for k, solved in found if isinstance(solved, Instance)}


def _watched(
    executor: Executor | None, jobs: Iterable[Job], count: int, title: str, unit: str
) -> Generator[tuple[int, Any], None, None]:
    with progress(title, count, unit) as tick, closing(outcomes(executor, jobs)) as done:
        for outcome in done:
            yield outcome
            if tick:
                tick(1)


def _jobs(
    game: Instance | Duel, starts: list[Start], is_remote: bool, compile: bool
) -> Iterator[Job]:
    if isinstance(game, Duel):
        return game.jobs(starts, is_remote)
    packed = Parcel(game) if is_remote else game
    return ((_run, packed, start, compile) for start in starts)


def _solved(instance: Instance) -> Instance:
    """The instance with all that its runs share worked out. What is undefined stays so."""
    with suppress(Error):
        _ = instance.dynamic_comparator.points
    with suppress(Error):
        _ = instance.static_comparator.values
    return instance


def coming_round(batch: Batch) -> str:
    """The name of the round in which a run stopped."""
    losses = batch.instance.losses
    return losses.name(min(batch.player.record.latest[0], len(losses) - 1))


def _run(instance: Instance, start: Start, compile: bool) -> tuple[Played, tuple[Check, ...]]:
    batch = Batch(instance, start)
    with naming_round(lambda _: coming_round(batch)):
        run = batch.run(compile, is_watched=False)
    _ = run.loss_values
    return run.played, checks_of(run)


def named(
    learners: Iterable[Learner] | Mapping[str, Learner], feedback: Told
) -> dict[str, Learner]:
    """The user's learners, checked, each under a name of its own."""
    if not isinstance(learners, Iterable) or isinstance(learners, str):
        learners = [learners]
    listed = list(learners.values() if isinstance(learners, Mapping) else learners)
    if not listed:
        raise Error("There are no learners to compare. Give a list, or {name: learner}.")
    for learner in listed:
        feedback_for(learner, feedback)
    names = list(map(str, learners) if isinstance(learners, Mapping) else map(describe, listed))
    return dict(zip(distinct(names), listed, strict=True))


def distinct(names: list[str]) -> list[str]:
    """The names, with those that repeat numbered."""
    return [
        name if names.count(name) == 1 else f"{name} #{names[: k + 1].count(name)}"
        for k, name in enumerate(names)
    ]


def listed_seeds(seeds: int | Iterable[int]) -> list[int]:
    """The user's seeds, checked."""
    seeds = range(seeds) if isinstance(seeds, numbers.Integral) else seeds
    listed = list(seeds) if isinstance(seeds, Iterable) else []
    is_valid = all(isinstance(seed, numbers.Integral) and seed >= 0 for seed in listed)
    if not (listed and is_valid and len(set(listed)) == len(listed)):
        raise Error(
            f"seeds must be a count such as 5, or distinct whole numbers from 0 up, not {seeds!r}."
        )
    return list(map(int, listed))
