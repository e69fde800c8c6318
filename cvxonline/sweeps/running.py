"""From a grid of settings to its runs: each problem is made once, and each run played once."""

from __future__ import annotations

import inspect
import uuid
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field
from itertools import product
from os import PathLike
from typing import Any, NamedTuple

from cvxonline.comparison import Comparison, Prepared, distinct, listed_seeds, named, played
from cvxonline.core.arrays import quietly
from cvxonline.core.errors import Error
from cvxonline.core.learner import Learner, describe
from cvxonline.core.notices import warn
from cvxonline.core.progress import progress
from cvxonline.declaration.layout import Point
from cvxonline.engine.executors import as_executor
from cvxonline.engine.feedback import Told
from cvxonline.engine.player import Start
from cvxonline.live.duel import Adversary
from cvxonline.problem import Problem, _hand_over
from cvxonline.result import Result
from cvxonline.sweeps.digests import digest, problem_digest
from cvxonline.sweeps.folder import Folder
from cvxonline.sweeps.grid import Sweep

Learners = Iterable[Learner] | Mapping[str, Learner]
Settings = dict[str, Any]
# It begins the key of a run that has no digest.
_UNKNOWN = "?"


@quietly
def sweep(
    make: Callable[..., Problem],
    learners: Learners | Callable[..., Learners],
    *,
    over: Mapping[str, Iterable[Hashable]],
    seeds: int | Iterable[int] = 1,
    folder: str | PathLike[str] | None = None,
    executor: object = None,
    x0: Point | Callable[..., Point] = None,
    compile: bool = False,
    feedback: Told | Callable[..., Told] = None,
    adversary: Adversary | None = None,
    rounds: int | Callable[..., int] | None = None,
) -> Sweep:
    """`co.compare` at each point of a grid of settings.

    `learners`, `x0`, `feedback` and `rounds` may be functions. Like `make`, each is given the
    settings that it names. A first parameter that is no setting is given the problem.
    After Ctrl-C, the runs that finished are in the `KeyboardInterrupt`'s `partial`.

    Args:
        make: `make(seed, **settings)` gives a `Problem`. It is called in this process.
        learners: A list, or `{name: learner}`.
        over: Each setting's values. Every combination is run.
        seeds: The seeds, or how many there are from 0 up. Each also seeds the learners.
        folder: Where each run is saved as it finishes. One that is there already is not played
            again, if its problem, data, learner and code are all the same.
        executor: A `concurrent.futures.Executor` or a Dask client.
        x0: See `Problem.run`.
        compile: See `Problem.run`.
        feedback: See `Problem.run`.
        adversary: See `Problem.run`.
        rounds: See `Problem.run`.
    """
    if not callable(make):
        raise Error("co.sweep takes a function from a seed and the settings to a problem.")
    options = {"learners": learners, "x0": x0, "feedback": feedback, "rounds": rounds}
    grid, pool = _grid(over, [make, *options.values()]), as_executor(executor)
    plan = _Plan(grid, listed_seeds(seeds), compile, None if folder is None else Folder(folder))
    plan.declare(make, options, adversary)
    try:
        plan.play(pool)
    except KeyboardInterrupt as interrupt:
        _hand_over(interrupt, plan.sweep(), "sys.last_value.partial")
        raise
    if failures := (whole := plan.sweep()).failures:
        settings, name, seed, error = failures[0]
        warn(
            f"{len(failures)} runs failed, and are listed in .failures. The first is {name} with "
            f"seed {seed} at {settings}: {error}"
        )
    return whole


class _Run(NamedTuple):
    problem: Prepared
    start: Start
    is_portable: bool


@dataclass
class _Plan:
    """The runs by their digests, and which of them each point, seed and learner stands for."""

    grid: dict[str, list[Any]]
    seeds: list[int]
    compile: bool
    folder: Folder | None
    runs: dict[str, _Run] = field(default_factory=dict)
    outcomes: dict[str, Result | Exception] = field(default_factory=dict)
    # By the point's position and the seed: each learner's run, or why there is no problem.
    cells: dict[tuple[int, int], dict[str | int, str] | Exception] = field(default_factory=dict)
    # A learner from a function's list is known by its position, since its settings may vary.
    listed: dict[str | int, list[Learner]] = field(default_factory=lambda: defaultdict(list))
    reused: int = 0

    @property
    def points(self) -> list[Settings]:
        return [dict(zip(self.grid, each, strict=True)) for each in product(*self.grid.values())]

    def declare(self, make: Callable[..., Problem], options: Settings, adversary: object) -> None:
        """Make every problem and learner, so that a mistake shows before any long run."""
        made: dict[tuple[Any, ...], tuple[str, Problem] | Exception] = {}
        equal: dict[str, Problem] = {}
        if not callable(options["learners"]):
            options = options | {"learners": named(options["learners"], None)}
        for (position, point), seed in product(enumerate(self.points), self.seeds):
            own = _taken(make, point)
            if (call := (seed, *own.values())) not in made:
                try:
                    key, problem = _made(make, seed, own)
                    made[call] = key, equal.setdefault(key, problem)
                except Exception as error:
                    made[call] = error
            if not isinstance(cell := made[call], Exception):
                given = {name: _at(each, point, cell[1]) for name, each in options.items()}
                self.cells[position, seed] = self._runs(*cell, seed, adversary, **given)
            else:
                self.cells[position, seed] = cell
        if not equal:
            raise next(each for each in made.values() if isinstance(each, Exception))
        if self.folder and (lost := [each for each in self.runs.values() if not each.is_portable]):
            warn(
                f"{len(lost)} runs are not kept in the folder, since their problem or learner "
                "refers to something that cannot be pickled, so a change in it would go unseen. "
                f"The first is of {describe(lost[0].start.learner)}."
            )

    def play(self, executor: Executor | None) -> None:
        """A point at a time, together with the points that have the same problems."""
        for key, run in self.runs.items():
            if self.folder and run.is_portable and (saved := self.folder.read(key)):
                self.outcomes[key], self.reused = saved, self.reused + 1
        waves: dict[frozenset[int], dict[int, dict[str, None]]] = {}
        for position in range(len(self.points)):
            keys = [key for seed in self.seeds for key in self._keys(position, seed).values()]
            problems = [id(self.runs[key].problem.declaration) for key in keys]
            wave = waves.setdefault(frozenset(problems), defaultdict(dict))
            for key, problem in zip(keys, problems, strict=True):
                wave[problem][key] = None
        with progress("sweep", len(self.runs) - self.reused, "runs") as tick:
            for wave in waves.values():
                keys = [key for own in wave.values() for key in own if key not in self.outcomes]
                entries = [self.runs[key][:2] for key in keys]
                with closing(played(entries, executor, self.compile)) as finished:
                    for position, outcome in finished:
                        self._keep(keys[position], outcome)
                        if tick:
                            tick(1)

    def sweep(self) -> Sweep:
        """The runs that have finished or failed."""
        titles = [_title(label, learners) for label, learners in self.listed.items()]
        names, comparisons = dict(zip(self.listed, distinct(titles), strict=True)), []
        for position in range(len(self.points)):
            found: dict[tuple[str, int], Result | Exception] = {}
            for seed in self.seeds:
                if isinstance(cell := self.cells[position, seed], Exception):
                    found |= {(name, seed): cell for name in names.values()}
                for label, key in self._keys(position, seed).items():
                    if key in self.outcomes:
                        found[names[label], seed] = self.outcomes[key]
            comparisons.append(Comparison(list(names.values()), self.seeds, found))
        return Sweep(self.grid, self.points, comparisons, self.reused)

    def _keys(self, position: int, seed: int) -> dict[str | int, str]:
        return {} if isinstance(cell := self.cells[position, seed], Exception) else cell

    def _keep(self, key: str, outcome: Result | Exception) -> None:
        self.outcomes[key] = outcome
        if self.folder and self.runs[key].is_portable and isinstance(outcome, Result):
            self.folder.write(key, outcome)

    def _runs(
        self,
        identity: str,
        problem: Problem,
        seed: int,
        adversary: Any,
        *,
        learners: Learners,
        x0: Point,
        feedback: Told,
        rounds: int | None,
    ) -> dict[str | int, str]:
        prepared, keys = problem._prepared(x0, [seed], adversary, rounds, self.compile), {}
        shared = identity, seed, prepared.start, self.compile, feedback, adversary, rounds
        for k, (name, learner) in enumerate(named(learners, feedback).items()):
            label = name if isinstance(learners, Mapping) else k
            keys[label] = key = _identity(digest, [shared, learner], prepared.declaration)
            self.listed[label].append(learner)
            if key not in self.runs:
                is_portable = not any(each.startswith(_UNKNOWN) for each in (identity, key))
                start = problem._start(learner, seed, feedback, x0)
                self.runs[key] = _Run(prepared, start, is_portable)
        return keys


def _identity(digest_of: Callable[..., str], *parts: object) -> str:
    """A digest, or for what has none a name that nothing else shares."""
    try:
        return digest_of(*parts)
    except Exception:
        return _UNKNOWN + uuid.uuid4().hex


def _made(make: Callable[..., Problem], seed: int, settings: Settings) -> tuple[str, Problem]:
    signature = inspect.signature(make)
    own = signature.parameters.get("seed")
    by_name = own is not None and own.kind != own.POSITIONAL_ONLY
    try:
        call = (
            signature.bind(seed=seed, **settings) if by_name else signature.bind(seed, **settings)
        )
    except TypeError as error:
        raise Error(
            f"make must take a seed and then settings from over=, but is make{signature}: {error}."
        ) from None
    problem = make(*call.args, **call.kwargs)
    if not isinstance(problem, Problem):
        raise Error(f"The function gave {type(problem).__name__}, not a co.Problem.")
    template = problem._template
    return _identity(problem_digest, template.declaration, template.solver), problem


def _taken(function: Callable[..., object], point: Settings) -> Settings:
    """The settings that a function names."""
    parameters = inspect.signature(function).parameters
    takes_all = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    return {name: value for name, value in point.items() if takes_all or name in parameters}


def _at(option: Any, point: Settings, problem: Problem) -> Any:
    """An option's value at a point."""
    if not callable(option) or isinstance(option, type):
        return option
    first = next(iter(inspect.signature(option).parameters.values()), None)
    is_free = first and first.name not in point and first.kind <= first.POSITIONAL_OR_KEYWORD
    wants_problem = bool(is_free and first and first.default is first.empty)
    return option(*[problem] * wants_problem, **_taken(option, point))


def _title(label: str | int, learners: list[Learner]) -> str:
    if isinstance(label, str):
        return label
    if len(set(map(type, learners))) > 1:
        return " or ".join(dict.fromkeys(type(each).__name__ for each in learners))
    is_constant = len(set(map(describe, learners))) == 1
    return describe(learners[0]) if is_constant else type(learners[0]).__name__


def _grid(over: object, options: list[Any]) -> dict[str, list[Any]]:
    if not (isinstance(over, Mapping) and over and all(isinstance(key, str) for key in over)):
        raise Error(f'over must be {{name: values}}, such as {{"T": [100, 1000]}}, not {over!r}.')
    grid = {}
    for name, given in over.items():
        if name in ("seed", "learner"):
            raise Error(f"{name!r} cannot be a setting. Give {name}s= to co.sweep.")
        given = given.tolist() if hasattr(given, "tolist") else given
        values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
        is_hashable = all(isinstance(each, Hashable) for each in values)
        if not (values and is_hashable and len(set(values)) == len(values)):
            raise Error(f"{name} needs a list of distinct numbers or names, not {given!r}.")
        if not any(callable(each) and _taken(each, {name: None}) for each in options):
            raise Error(
                f"No function takes the setting {name!r}. Name it in make(seed, {name}), or give "
                f"the learners as lambda {name}: [...]."
            )
        grid[name] = values
    return grid
