"""One learner's progress through a stream of rounds."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.learner import Context, Learner, describe, outside_domain
from cvxonline.core.primitives import Array, norm
from cvxonline.core.protocols import Feedback, Moves, State
from cvxonline.declaration.model import Declaration
from cvxonline.engine import game
from cvxonline.engine.delays import lined_up
from cvxonline.engine.feedback import LatePlanning, Planning, Told, feedback_for, hearing, in_order
from cvxonline.engine.lookahead import Foreseeing, fitted
from cvxonline.engine.noise import WITHHELD, Noisy
from cvxonline.engine.record import leaves, record_class
from cvxonline.engine.veil import veil_of
from cvxonline.learners.edges import bounced
from cvxonline.losses.long_term import size_of
from cvxonline.losses.program import Program
from cvxonline.losses.rounds import ORACLES, Oracles
from cvxonline.model.ahead import Window
from cvxonline.model.prices import fixed_prices
from cvxonline.model.today import Today
from cvxonline.regret.played import Played
from cvxonline.sets.domain import Domain

Seed: TypeAlias = int | Sequence[int] | np.random.Generator | np.random.SeedSequence | None
# The state, the rounds played, the oracle calls, the warm starts and the generator's state.
Mark: TypeAlias = tuple[State, int, list[int], list[Array], Mapping[str, object]]
# Past this size a decision's loss is about to overflow.
DIVERGED = 1e100
# A start that was written down with few digits, or by a solver, is this near the set.
_FEW_DIGITS = 1e-7
# Fixed prices press a start this many of the set's sizes, and it keeps this share of its way from
# the boundary, for the learners that need a point inside.
_PRESSED, _ROOM = 1e3, 1e-6
_BAD_START = "The loss of {} overflows at the first decision. Give x0= a point nearer the data."


class Start(NamedTuple):
    """How a run begins: the learner, its generator, and any feedback and flat x0 of the user's."""

    learner: Learner
    rng: np.random.Generator
    feedback: tuple[Feedback, ...]
    x0: Array | None
    prices: Array | None = None  # see `fixed_prices`
    veil: Any = None  # see `veil_of`

    @property
    def told(self) -> str | None:
        """The names of the feedbacks, if there are any."""
        return ", ".join(each.name for each in self.feedback) or None

    @staticmethod
    def of(
        learner: Learner, seed: Seed, feedback: Told, x0: Array | None, problem: Declaration
    ) -> Start:
        """From the user's arguments, which it checks."""
        feedback_for(learner, feedback)
        if any(isinstance(each, Noisy) and each.value for each in in_order(feedback)):
            learner = getattr(learner, "for_noisy_values", lambda: learner)()
        parts = tuple(lined_up(each, problem.data.labels) for each in in_order(feedback))
        told = fitted(learner, parts, problem)
        return Start(
            learner, generator(seed), told, x0, fixed_prices(problem), veil_of(problem, told)
        )


class Player:
    """A learner with its state, its record, its random generator and its set's warm starts.

    It holds no data: a driver enters a round's set, may read the decision `state.x`, and only then
    hands the round to `play`.

    Args:
        start: How it begins.
        domain: The set of the first round.
        has_domain: Whether a loss may be infinite.
        moves: Gives `context.switching` for a set.
        long_term: The program of the long-term constraints, if there are any.
    """

    def __init__(
        self,
        start: Start,
        domain: Domain,
        has_domain: bool,
        moves: Callable[[Domain], Moves],
        long_term: Program | None = None,
    ) -> None:
        self.learner, self.feedback = start.learner, feedback_for(start.learner, start.feedback)
        x, self._start = first_decision(domain, has_domain, start.x0, start.prices), start
        self.domain, self.rng, self.rounds = domain.fresh(), copy.deepcopy(start.rng), 0
        self._projectors, self.plans = self.domain.projectors, isinstance(self.feedback, Planning)
        self.domain.constraint_count = size_of(long_term) if long_term else 0
        self.veil, self._has_domain = start.veil, has_domain
        if self.plans and self.veil:
            self.veil.refuse()  # each forecast holds the cost
        context = Context(self.domain, 1, self.rng, self.veil or moves(self.domain))
        if isinstance(self.feedback, Foreseeing):
            context = self.feedback.outset(context)
        self.state = self.learner.init(x.copy(), context)
        _check_state(self.learner, self.state, len(x))
        self.record = record_class(self.state)(
            self.state, [0] * len(ORACLES), self.feedback.queries, self.feedback.draws
        )

    def enter(self, domain: Domain) -> None:
        """Play on `domain`, with the last set's warm starts."""
        count, self.domain = self.domain.constraint_count, domain.fresh()
        self.domain.constraint_count = count
        earlier, self._projectors = self._projectors, self.domain.projectors
        for old, new in zip(earlier, self._projectors, strict=False):
            new.inherit(old)

    def move_in(self) -> None:
        """Move the decision into the set."""
        self.domain.has_edges = self._has_domain
        before, self.state = self.state.x, self.learner.enter(self.state, self.domain)
        if self.learner.shuns_edges:
            self.state = self.state._replace(x=bounced(before, self.state.x, self.domain))

    @property
    def latest_decisions(self) -> Array:
        """The decisions that the record still holds, up to that of the last round."""
        shift = self.feedback.foresees
        return self.record.iterates[shift : shift + self.rounds + 1 - self.record.first]

    def require_decisions_played(self, has_memory: bool) -> None:
        """Refuse a bandit where later rounds depend on the one point that was played."""
        if has_memory and self.feedback.queries:
            raise Error(
                f"{describe(self.learner)} plays the points that it asks about, so co.previous has "
                "no one decision to look back on. Use full feedback, or switching_cost=."
            )

    def plan(self, today: Today | Window, moves: Moves | None = None) -> None:
        """Have a planning learner choose the coming round's decision."""
        if isinstance(self.feedback, LatePlanning) and isinstance(today, Today):
            if (arrived := self.feedback.arrived(today, self.rounds)) is None:
                return
            today = arrived
        # A live round may be planned again, from a copy of the player that shares the generator.
        rng = copy.deepcopy(self.rng)
        context = Context(self.domain, self.rounds + 1, rng, moves or today.switching)  # type: ignore[union-attr]
        self.state, self.rng = self.learner.update(self.state, today, context), rng  # type: ignore[arg-type]

    def plan_ahead(self, today: Today) -> None:
        """`plan` as the end of the last round, where nothing more will be known."""
        self.plan(today)
        self.record.write(self.rounds + 1 - self.record.first, self.state)

    def mark(self) -> Mark:
        """All that a round changes."""
        starts = [each.warm_start for each in self._projectors] if self._projectors else []
        return self.state, self.rounds, self.record.calls[:], starts, self.rng.bit_generator.state

    def restore(self, mark: Mark) -> None:
        """Go back, or forward, to a mark that was taken on this set."""
        self.state, self.rounds, self.record.calls[:], starts, self.rng.bit_generator.state = mark
        for projector, start in zip(self._projectors, starts, strict=True):
            projector.warm_start = start

    def play(
        self,
        oracles: Oracles,
        places: tuple[int, int],
        moves: Moves,
        loop: Callable[..., State] = game.play,
        vet: Callable[[Oracles, int, float], None] | None = None,
    ) -> Mark:
        """Play some rounds and give the mark from before them, or raise and change nothing.

        Args:
            oracles: The rounds.
            places: Where they start and stop in `oracles`.
            moves: `context.switching`.
            loop: `game.play`, or its compiled form.
            vet: May refuse them, given their first row and the new decisions' sum of squares.
        """
        record, feedback, state, mark = self.record, self.feedback, self.state, self.mark()
        row = self.rounds + 1 - record.first
        last = row + places[1] - places[0]
        if last >= len(record.iterates):
            record.reserve(2 * last)
        if feedback.queries:
            record.queried[row:last] = np.nan
        if not feedback.foresees:
            record.iterates[row] = state.x
        opening = self.domain, self.rounds + 1, self.rng, self.veil or moves
        try:
            try:
                state = loop(self.learner, feedback, state, oracles, places, opening, record)
            except Exception as error:
                # What failed may only have been handed a decision that had diverged.
                self._require_finite(oracles, places[0], row, min(record.latest[0], last - 1))
                if type(error) is Error and any(isinstance(f, Noisy) for f in self._start.feedback):
                    error.args = (f"{error} {WITHHELD}",)
                raise
            new = state.x if last == row + 1 else record.iterates[row + 1 : last + 1].ravel()
            size = new.dot(new)
            if vet:
                vet(oracles, row, size)
            if not size < DIVERGED:
                self._require_finite(oracles, places[0], row, last)
            self.state, self.rounds = state, self.rounds + last - row
        except BaseException:
            self.restore(mark)
            raise
        return mark

    def finished(self, seconds: float) -> Played:
        """The rounds that were played to their end, also after Ctrl-C."""
        self.rounds, self.state, self.record.calls[:] = self.record.latest
        return self.played(self.rounds, seconds)

    def played(self, count: int, seconds: float) -> Played:
        """The last `count` rounds, as views of the record."""
        record, stop = self.record, self.rounds + 1 - self.record.first
        rows, after = slice(stop - count, stop), slice(stop - count + 1, stop + 1)
        # An unfinished round may have moved the last one into its own set.
        record.iterates[stop] = self.state.x
        return Played(
            record.iterates[stop - count : stop + 1],
            record.iterates[after if self.feedback.foresees else rows],
            record.queried[rows] if self.feedback.queries else None,
            dict(zip(record.names, record.scalars[after].T.copy(), strict=True)),
            self.state,
            dict(zip(ORACLES, record.calls, strict=True)),
            seconds,
            self._start.told,
            hearing=hearing(self._start.feedback, self.feedback, count, record.drawn[rows]),
        )

    def _require_finite(self, oracles: Oracles, place: int, row: int, last: int) -> None:
        iterates = self.record.iterates
        is_finite = (np.abs(iterates[row + 1 : last + 1]) < DIVERGED).all(axis=1)
        if is_finite.all():
            return
        k = int(is_finite.argmin())
        name = oracles.origin.name(place + k)
        if oracles.has_domain and np.isinf(oracles.value_at(place + k, iterates[row + k])):
            raise outside_domain(self.learner, name) from None
        if not (self.rounds + k or self.feedback.queries):
            slope = oracles.gradient_at(place, iterates[row])
            if not (oracles.has_domain or slope @ slope < np.inf):
                raise Error(_BAD_START.format(name)) from None
        raise diverged(self.learner, name) from None


def diverged(learner: Learner, name: str) -> Error:
    """The error for iterates that pass `DIVERGED` in the round of this name."""
    return Error(
        f"The iterates of {describe(learner)} diverge: the update in {name} gave a "
        "decision that is not finite, or beyond 1e100. Take shorter steps, bound the feasible "
        "set, or scale the data."
    )


def generator(seed: Seed) -> np.random.Generator:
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


def first_decision(
    domain: Domain, has_domain: bool, given: Array | None, prices: Array | None
) -> Array:
    """The user's start if it is feasible, or by default the centre of the set.

    On an unbounded set the default is the point nearest the origin, unless a loss may be infinite
    there. From either, what has one of the fixed `prices` goes as cheap as the set allows.
    """
    domain = domain.fresh()
    if given is None:
        is_free = np.isinf(domain.diameter) and not has_domain
        x = domain.project(np.zeros(domain.dimension)) if is_free else domain.center.copy()
        if prices is None or has_domain:
            return x
        length = _PRESSED * (domain.size + norm(x))
        move = domain.project(x - length / norm(prices) * prices) - x
        is_stopped = domain.is_bounded or domain.support(-prices[None])[0] < np.inf
        return x + (1 - _ROOM) * move if is_stopped else x
    if domain.contains(given):
        return given
    nearest = domain.project(given)
    if norm(nearest - given) > _FEW_DIGITS * (domain.size + norm(given)):
        raise Error(
            f"The start x0 is outside the feasible set, by {norm(nearest - given):.3g}. "
            "Pass problem.domain.project(x0), or leave x0 out."
        )
    return nearest


def _check_state(learner: Learner, state: State, dimension: int) -> None:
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
