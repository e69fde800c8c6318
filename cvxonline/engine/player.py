"""One learner's progress through a stream of rounds."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.learner import Context, Learner, describe, outside_domain
from cvxonline.core.primitives import Array, norm
from cvxonline.engine.loop import Tape, leaves, play, tape_class
from cvxonline.losses.rounds import ORACLES

if TYPE_CHECKING:
    from cvxonline.instance import Instance
    from cvxonline.sets.domain import Domain

FEEDBACKS = ("full", "bandit", "clairvoyant")
# Past this size a decision's loss is about to overflow.
_DIVERGED = 1e100


@dataclass(frozen=True)
class Played:
    """What a learner did in T rounds.

    Attributes:
        iterates: `state.x` at the start and after each round: T + 1 rows.
        decisions: The point played in each round.
        queried: For a bandit, the points asked about in each round; those unused are NaN.
        trace: Each scalar field of the state after each round.
        state: The last state.
        calls: How often the learner called each oracle.
        seconds: How long playing took.
    """

    iterates: Array
    decisions: Array
    queried: Array | None
    trace: dict[str, Array]
    state: Any
    calls: dict[str, int]
    seconds: float


class Player:
    """A learner with its state, its random generator and its set's warm starts.

    Args:
        learner: The learner.
        start: Its first decision, flat and feasible.
        domain: The set of the first round.
        switching: Gives `context.switching` for a set.
        seed: Seeds `context.rng`.

    Attributes:
        rounds: How many rounds have been played.
    """

    def __init__(
        self,
        learner: Learner,
        start: Array,
        domain: Domain,
        switching: Callable[[Domain], Any],
        seed: Any,
    ) -> None:
        _check_learner(learner)
        self.learner, self.domain, self.rounds = learner, domain.fresh(), 0
        self.rng, self.calls = np.random.default_rng(seed), [0] * len(ORACLES)
        with np.errstate(all="ignore"):
            self.state = learner.init(
                start.copy(), Context(self.domain, 1, self.rng, switching(self.domain))
            )
        _check_state(learner, self.state, len(start))
        self.tape_class = tape_class(self.state)

    def enter(self, domain: Domain) -> None:
        """Make `domain` the set of the coming round, and move the decision into it."""
        earlier, self.domain = self.domain.projectors, domain.fresh()
        for old, new in zip(earlier, self.domain.projectors, strict=False):
            new.inherit(old)
        self.state = self.state._replace(x=self.domain.project(self.state.x))

    def play(self, instance: Instance, loop: Callable[..., Any] = play) -> Played:
        """Play every round of an instance; `loop` may be the compiled `play`."""
        for _ in self.steps(instance, loop):
            pass
        return self.played

    def steps(self, instance: Instance, loop: Callable[..., Any] = play) -> Iterator[int]:
        """`play`, pausing now and then with the number of rounds played, which `played` then holds."""
        losses, learner = instance.losses, self.learner
        count, first, began = len(losses), self.rounds + 1, time.perf_counter()
        tape = self.tape_class(self.state, count, first, self.calls)
        shape = count, learner.queries, self.domain.dimension
        queried = np.full(shape, np.nan) if learner.feedback == "bandit" else None
        switching, (owners, places) = instance.switching(0, self.domain), losses.locations
        self._progress = tape, queried, 0, 0.0
        for start, stop in _stretches(instance):
            with np.errstate(all="ignore"):
                if instance.sets_move:
                    self.enter(instance.sets.at(start))
                    if learner.feedback != "clairvoyant":
                        tape.iterates[start] = self.state.x
                if not instance.is_steady:
                    switching = instance.switching(start, self.domain)
                span = int(places[start]), int(places[start]) + stop - start
                context = Context(self.domain, first + start, self.rng, switching)
                try:
                    state = loop(
                        learner,
                        self.state,
                        losses.source(owners[start]),
                        span,
                        context,
                        tape,
                        queried,
                    )
                except Exception:
                    _require_finite(learner, tape, instance, start, stop)
                    raise
                _require_finite(learner, tape, instance, start, stop)
            self.state, self.rounds = state, first - 1 + stop
            self._progress = tape, queried, stop, time.perf_counter() - began
            yield stop

    @property
    def played(self) -> Played:
        """The rounds of the latest instance that have been played."""
        tape, queried, count, seconds = self._progress
        iterates = tape.iterates[: count + 1]
        decisions = iterates[1:] if self.learner.feedback == "clairvoyant" else iterates[:-1]
        trace = {name: values[:count] for name, values in tape.trace.items()}
        calls = dict(zip(ORACLES, map(int, self.calls), strict=True))
        queried = None if queried is None else queried[:count]
        return Played(iterates, decisions, queried, trace, self.state, calls, seconds)


def first_decision(domain: Domain, has_domain: bool, given: Array | None) -> Array:
    """The user's start if it is feasible, or by default the centre of the set.

    On an unbounded set the default is the point nearest the origin, unless a loss may be infinite there.
    """
    domain = domain.fresh()
    if given is None:
        is_free = np.isinf(domain.diameter) and not has_domain
        return domain.project(np.zeros(domain.dimension)) if is_free else domain.center.copy()
    if domain.contains(given):
        return given
    nearest = domain.project(given)
    # A start that was written down with few digits, or by a solver, counts as feasible.
    if norm(nearest - given) > 1e-7 * (domain.size + norm(given)):
        raise Error(
            f"The start x0 is outside the feasible set, by {norm(nearest - given):.3g}. "
            "Pass problem.domain.project(x0), or leave x0 out."
        )
    return nearest


def _stretches(instance: Instance) -> Iterator[tuple[int, int]]:
    """Runs of rounds that share a source and a context. The first round stands alone."""
    owners, _ = instance.losses.locations
    if not instance.is_steady:
        return pairwise(range(len(owners) + 1))
    changes = np.flatnonzero(np.diff(owners)) + 1
    return pairwise(sorted({0, 1, *changes.tolist(), len(owners)}))


def _require_finite(
    learner: Learner, tape: Tape, instance: Instance, start: int, stop: int
) -> None:
    sizes = np.abs(tape.iterates[start + 1 : stop + 1])
    if sizes.max() < _DIVERGED:
        return
    position = start + int((sizes < _DIVERGED).all(axis=1).argmin())
    name = instance.losses.name(position)
    if instance.losses.has_domain and np.isinf(
        instance.losses[position].value(tape.iterates[position])
    ):
        raise outside_domain(learner, name) from None
    raise Error(
        f"The iterates of {describe(learner)} diverge: the update in {name} gave a decision that is "
        "not finite, or beyond 1e100. Take shorter steps, bound the feasible set, or scale the data."
    ) from None


def _check_learner(learner: Any) -> None:
    if isinstance(learner, type):
        raise Error(f"Pass a learner, not its class: {learner.__name__}().")
    if not isinstance(learner, Learner):
        raise Error(
            f"The learner must be a co.Learner, such as co.OGD(), not {type(learner).__name__}."
        )
    if learner.feedback not in FEEDBACKS:
        raise Error(f"A learner's feedback must be one of {FEEDBACKS}, not {learner.feedback!r}.")


def _check_state(learner: Learner, state: Any, dimension: int) -> None:
    name = f"{type(learner).__name__}.init"
    if "x" not in getattr(state, "_fields", ()) or np.shape(state.x) != (dimension,):
        raise Error(
            f"{name} must return a NamedTuple whose field x is a vector of {dimension} entries."
        )
    for path, leaf in leaves(state):
        if not isinstance(leaf, np.ndarray | np.generic | float | int):
            raise Error(
                f"The state from {name} may hold only numbers, arrays and NamedTuples of those, "
                f"but {path} is {type(leaf).__name__}."
            )
