"""One learner's progress through a stream of rounds."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.learner import Context, Learner, describe, outside_domain
from cvxonline.core.primitives import Array, norm
from cvxonline.engine.loop import Tape, leaves, play, tape_class
from cvxonline.losses.rounds import ORACLES, Loss

if TYPE_CHECKING:
    from cvxonline.losses.stream import Losses
    from cvxonline.model.instance import Instance
    from cvxonline.sets.domain import Domain

FEEDBACKS = ("full", "bandit", "clairvoyant")
# Past this size a decision's loss is about to overflow.
DIVERGED = 1e100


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


class Mark(NamedTuple):
    """All of a player that a round changes, besides its random generator."""

    state: Any
    rounds: int
    calls: list[int]
    warm_starts: list[Array]


class Player:
    """A learner with its state, its random generator and its set's warm starts.

    Args:
        learner: The learner.
        start: Its first decision, flat and feasible.
        domain: The set of the first round.
        switching: Gives `context.switching` for a set.
        rng: `context.rng` is a copy of it.

    Attributes:
        rounds: How many rounds have been played.
    """

    def __init__(
        self,
        learner: Learner,
        start: Array,
        domain: Domain,
        switching: Callable[[Domain], Any],
        rng: np.random.Generator,
    ) -> None:
        check_learner(learner)
        self.learner, self.domain, self.rounds = learner, domain.fresh(), 0
        self.rng, self.calls = copy.deepcopy(rng), [0] * len(ORACLES)
        self._projectors = self.domain.projectors
        with np.errstate(all="ignore"):
            self.state = learner.init(
                start.copy(), Context(self.domain, 1, self.rng, switching(self.domain))
            )
        _check_state(learner, self.state, len(start))
        self.tape_class = tape_class(self.state)
        self._witness: Any = None

    def adopt(self, domain: Domain) -> None:
        """Play on `domain` from now on, with the warm starts of the last set."""
        self.domain = domain.fresh()
        earlier, self._projectors = self._projectors, self.domain.projectors
        for old, new in zip(earlier, self._projectors, strict=False):
            new.inherit(old)

    def enter(self, domain: Domain) -> None:
        """Make `domain` the set of the coming round, and move the decision into it."""
        self.adopt(domain)
        self.state = self.state._replace(x=self.domain.project(self.state.x))

    def mark(self) -> tuple[Any, ...]:
        """The fields of a `Mark`, as a plain tuple since every live round takes one."""
        starts = [each.warm_start for each in self._projectors] if self._projectors else []
        return self.state, self.rounds, self.calls[:], starts

    def restore(self, mark: tuple[Any, ...]) -> None:
        """Go back, or forward, to a mark that was taken on this set."""
        self.state, self.rounds, self.calls[:], starts = mark
        for projector, start in zip(self._projectors, starts, strict=True):
            projector.warm_start = start

    def blank(self, count: int) -> tuple[Tape, Array | None]:
        """Room for the next `count` rounds: a tape, and for a bandit the points that it queries."""
        shape = count, self.learner.queries, self.domain.dimension
        queried = np.full(shape, np.nan) if self.learner.feedback == "bandit" else None
        return self.tape_class(self.state, count, self.rounds + 1, self.calls), queried

    def play(
        self,
        instance: Instance,
        loop: Callable[..., Any] = play,
        tick: Callable[[int], Any] | None = None,
    ) -> Played:
        """Play every round of an instance. After Ctrl-C, `played` holds the rounds finished.

        Args:
            instance: The rounds.
            loop: `play`, or the compiled `play`.
            tick: Is told of each further number of rounds played.
        """
        losses, learner, first = instance.losses, self.learner, self.rounds + 1
        tape, queried = self.blank(len(losses))
        self._witness = witness = _Witness(tape, queried, self.state, tick)
        switching, (owners, places) = instance.switching(0, self.domain), losses.locations
        for start, stop in _stretches(instance):
            with np.errstate(all="ignore"):
                if instance.sets_move:
                    self.enter(instance.sets.at(start))
                    if learner.feedback != "clairvoyant":
                        tape.iterates[start] = self.state.x
                if not instance.is_steady:
                    switching = instance.switching(start, self.domain)
                source, place = losses.oracles(owners[start]), int(places[start])
                span = place, place + stop - start
                context = Context(self.domain, first + start, self.rng, switching)
                # Compiled code cannot call back, so it reports a stretch at a time.
                own = witness if loop is play else tape
                try:
                    state = loop(learner, self.state, source, span, context, own, queried)
                except Exception:
                    _require_finite(learner, tape, losses, start, stop)
                    raise
                _require_finite(learner, tape, losses, start, stop)
            self.state, self.rounds = state, first - 1 + stop
            if own is tape:
                witness.write(stop, state)
        return self.played

    @property
    def finished(self) -> int:
        """How many rounds `played` holds."""
        return self._witness.latest[0] if self._witness else 0

    @property
    def played(self) -> Played:
        """The rounds of the latest instance that have been played."""
        witness = self._witness
        tape, queried, (count, state, calls) = witness.tape, witness.queried, witness.latest
        iterates = tape.iterates[: count + 1]
        # An unfinished round may have moved the last one into its own set.
        iterates[-1] = state.x
        return Played(
            iterates,
            iterates[1:] if self.learner.feedback == "clairvoyant" else iterates[:-1],
            None if queried is None else queried[:count],
            {name: values[:count] for name, values in tape.trace.items()},
            state,
            dict(zip(ORACLES, map(int, calls), strict=True)),
            time.perf_counter() - witness.began,
        )


class _Witness:
    """Stands in for a tape, and remembers the last round that was finished."""

    def __init__(
        self, tape: Tape, queried: Array | None, state: Any, tick: Callable[[int], Any] | None
    ) -> None:
        self.tape, self.queried, self.first, self.calls = tape, queried, tape.first, tape.calls
        self.latest, self.began = (0, state, self.calls[:]), time.perf_counter()
        self._write, self._tick = tape.write, tick

    def write(self, row: int, state: Any) -> None:
        self._write(row, state)
        if self._tick is not None:
            self._tick(row - self.latest[0])
        self.latest = row, state, self.calls[:]


def generator(seed: Any) -> np.random.Generator:
    """A random generator of the run's own, independent of `default_rng(seed)`.

    Data is often drawn from that one, and a learner with the same numbers could foresee it.
    """
    try:
        entropy = np.random.default_rng(copy.deepcopy(seed)).bit_generator.random_raw(4)
        return np.random.default_rng(entropy)
    except (TypeError, ValueError):
        raise Error(
            f"A seed must be a whole number from 0 up, or a NumPy generator, not {seed!r}."
        ) from None


def first_decision(domain: Domain, has_domain: bool, given: Array | None) -> Array:
    """The user's start if it is feasible, or by default the centre of the set.

    On an unbounded set the default is the point nearest the origin, unless a loss may be infinite
    there.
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


def divergence(learner: Learner, name: str, loss: Loss | None, decision: Array) -> Error:
    """The error for an update that left the numbers. Give the `loss` if it may be infinite."""
    if loss is not None and np.isinf(loss.value(decision)):
        return outside_domain(learner, name)
    return Error(
        f"The iterates of {describe(learner)} diverge: the update in {name} gave a decision that "
        "is not finite, or beyond 1e100. Take shorter steps, bound the feasible set, or scale the "
        "data."
    )


def _require_finite(learner: Learner, tape: Tape, losses: Losses, start: int, stop: int) -> None:
    sizes = np.abs(tape.iterates[start + 1 : stop + 1])
    if not sizes.max() < DIVERGED:
        position = start + int((sizes < DIVERGED).all(axis=1).argmin())
        loss = losses[position] if losses.has_domain else None
        raise divergence(learner, losses.name(position), loss, tape.iterates[position]) from None


def check_learner(learner: Any) -> None:
    """Raise unless it is a learner."""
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
