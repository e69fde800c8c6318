"""The coming rounds, as a learner with a look-ahead sees them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from cvxonline.comparators.links import LinkedCosts
from cvxonline.comparators.plans import Plan, Planner
from cvxonline.core.errors import Error, SolverError
from cvxonline.core.kinds import Route
from cvxonline.core.primitives import Array
from cvxonline.core.protocols import Context
from cvxonline.core.tolerances import LAST_DIGITS
from cvxonline.losses.rounds import Loss, Oracles
from cvxonline.losses.stream import Losses
from cvxonline.minimise.admission import Admission
from cvxonline.model.instance import Instance
from cvxonline.model.memory import Data
from cvxonline.sets.domain import Domain

# The rounds that are prepared together take about this many floats.
_FLOATS = 1_000_000
# Preparing this many rounds takes about twice as long as preparing one.
_FEW = 200
# A position at which no initial value has a part.
_LATE = 2**40


class Outset(Context):
    """The context of a look-ahead learner's `init`.

    Attributes:
        window: How many rounds it will see at a time, at most.
        lag: How many earlier points a round depends on, at least 1.
    """

    window: int
    lag: int


class Window:
    """The coming round and those just after it. `window[k]` is the loss of the k-th, from 0.

    That loss is without the switching cost and the terms that use `previous`, which are its link.

    Attributes:
        length: `len(window)`.
        is_last: Whether the run ends with it.
    """

    __slots__ = ("_calls", "_decisions", "_outlook", "_start", "is_last", "length")

    def __init__(
        self,
        outlook: Outlook,
        start: int,
        length: int,
        is_last: bool,
        decisions: Array,
        calls: list[int],
    ) -> None:
        self._outlook, self._start, self.length, self.is_last = outlook, start, length, is_last
        self._decisions, self._calls = decisions, calls

    def __len__(self) -> int:
        return self.length

    def loss(self, k: int) -> Loss:
        """`window[k]`."""
        oracles, place = self._outlook.oracles[self._row(k)]
        return Loss(oracles, place, self._calls)

    __getitem__ = loss

    @property
    def stiffness(self) -> float:
        """The gamma of a link that is gamma |move|^2 / 2 in every round, and otherwise 0."""
        return self._outlook.stiffness

    @property
    def past(self) -> Array:
        """The latest `lag` decisions, oldest first. Before round 1 they are 0."""
        lag, decisions = self._outlook.lag, self._decisions
        if len(decisions) >= lag:
            return decisions[-lag:]
        return np.concatenate([np.zeros((lag - len(decisions), decisions.shape[1])), decisions])

    def plan(
        self, length: int | None = None, past: Array | None = None, weight: float = 1.0
    ) -> Plan:
        """The cheapest points for its rounds, and about how far above the minimum they may be.

        Where not all the rounds can be met, it plans as many as can, and then stays put.

        Args:
            length: How many rounds to plan, if not all.
            past: In the place of the decisions that were played.
            weight: What the links' costs are multiplied by.
        """
        outlook, start = self._outlook, self._start
        stop = self._row((length or self.length) - 1) + 1
        if not outlook.is_linked or (stop == start + 1 and outlook.is_alone(start)):
            return np.array([self[k].minimiser() for k in range(stop - start)]), 0.0
        past = self.past if past is None else past
        if found := outlook.plan(start, stop, past, weight):
            return found
        shorter = (outlook.plan(start, end, past, weight) for end in range(stop - 1, start, -1))
        points, _ = next(filter(None, shorter), (past[-1:], 0.0))
        return points[np.minimum(np.arange(stop - start), len(points) - 1)], np.inf

    def member(self, x: Array, context: Context) -> Array:
        """A point of a plan as a member of the coming round's set, which a solver may just miss."""
        if (found := self._outlook.admitted(self._start, self.past, x)) is not None:
            return found
        domain: Any = context.domain
        if domain.route is not Route.CONIC:
            # In uneven units, a projection could move it far.
            return domain.repair(x[None])[0]
        return x if domain.contains(x) else domain.project(x)

    def domain(self, k: int) -> Domain:
        """The set of round k, without the constraints that use `previous`."""
        return self._outlook.domains[self._row(k)]

    def link(self, k: int, x: Array, before: Array) -> tuple[Array, Array, float]:
        """The gradients of round k's link in its point and the one before, and its smoothness.

        For the round just past the window, the last one's link stands in.
        """
        outlook = self._outlook
        row = self._row(k - 1 if k == self.length else k)
        if k == self.length and not outlook.positions[row]:
            row = 0
        if (gamma := outlook.stiffness) and outlook.positions[row]:
            return (slope := gamma * (x - before)), -slope, 2 * gamma
        return outlook.link(row, x, before)

    def _row(self, k: int) -> int:
        if not 0 <= k < self.length:
            raise BeyondWindow(f"The window has rounds 0 to {self.length - 1}, and not {k}.")
        return self._start + k


class BeyondWindow(Error, IndexError):
    """A learner asked for a round that it cannot see."""


class Foresight:
    """Cuts an instance's rounds into windows.

    Args:
        instance: The rounds.
        window: How many a window has, at most.
        forecasts: By `id()`, what round t takes for the data of round t + k, at [t, k].
        ends: Whether the run ends with the instance.
    """

    def __init__(
        self, instance: Instance, window: int, forecasts: Mapping[int, Array], ends: bool = True
    ) -> None:
        self._instance, self._forecasts, self._ends = instance, forecasts, ends
        self.bearings: dict[str, Any] = {}  # see `Planner`
        count, self._first, self._stop = len(instance.losses), 0, 0
        # The rounds, the window, and its stride: with forecasts, each has rounds of its own.
        self.sizes = count, min(window, count), min(window, count) if forecasts else 1

    def at(self, position: int, decisions: Array, calls: list[int]) -> Window:
        """The window that begins at `position`, after those `decisions`."""
        if not self._first <= position < self._stop:
            self.prepared(position)
        (count, length, stride), outlook, is_last = self.sizes, self.outlook, False
        self.start = start = outlook.lag + (position - self._first) * stride
        if position + length >= count:
            length, is_last = count - position, self._ends
        return Window(outlook, start, length, is_last, decisions, calls)

    def prepared(self, first: int) -> tuple[int, int]:
        """Where the windows in `outlook` start and stop, once it has the one at `first`."""
        if self._first <= first < self._stop:
            return self._first, self._stop
        instance, (count, window, stride) = self._instance, self.sizes
        floats = max(each.program.floats_per_hessian for each in instance.losses.data_blocks)
        stop = min(first + _FLOATS // (floats * stride) + window // stride, count)
        if not first and stop > _FEW:
            # A learner may plan its first round alone, and should not pay for the others.
            stop = 1
        rounds, guesses = np.arange(first, min(stop + window - 1, count)), {}
        if self._forecasts:
            rounds = np.minimum(np.arange(first, stop)[:, None] + np.arange(window), count - 1)
            own = {key: each[first:stop, :window] for key, each in self._forecasts.items()}
            guesses = {key: each.reshape(-1, *each.shape[2:]) for key, each in own.items()}
        self.outlook = Outlook(instance, rounds.ravel(), guesses, self.bearings)
        self._first, self._stop = first, stop
        return first, stop


class Outlook:
    """Some rounds as one course. They come after `lag` copies of the first, which hold the past."""

    def __init__(
        self, instance: Instance, rounds: Array, guesses: Data, bearings: dict[str, Any]
    ) -> None:
        self.lag = instance.memory.lags[-1] if instance.memory else 1
        rows = np.append(np.zeros(self.lag, dtype=np.intp), np.arange(len(rounds)))
        positions = np.append([_LATE] * self.lag, instance.losses.first + rounds)
        own = {key: values[rows] for key, values in guesses.items()}
        self.seen = instance.taken(rounds[rows], own)
        self.course = self.seen.course(positions)
        self._instance, self._decided = instance, instance.domain.dimension
        self.positions, unplayed = positions.tolist(), max(self.lag - positions[self.lag], 0)
        self.planner = Planner(self.course, self.lag, unplayed, bearings)
        self.is_linked = bool(self.course.costs or self.course.lagged)
        moves = self.course.lagged or not isinstance(self.course.sets, Domain)
        self._enclosure = instance.domain.enclosure if moves else None
        self.is_lifted = self.course.sets.dimension > self._decided

    @cached_property
    def oracles(self) -> list[tuple[Oracles, int]]:
        """Each round's own loss."""
        self._require_decided()
        return _located(self.course.losses)

    @cached_property
    def domains(self) -> list[Domain]:
        """Each round's own set."""
        self._require_decided()
        sets, count = self.course.sets, len(self.positions)
        if isinstance(sets, Domain):
            return [sets.fresh()] * count
        return [sets.at(k).fresh() for k in range(count)]

    @cached_property
    def is_steady(self) -> bool:
        """Whether the links' costs have no data but the past."""
        memory, costs = self._instance.memory, self.course.costs
        keys = {c.key for each in costs for c in each.costs.data_blocks[0].program.schedule}
        return keys <= {None, *(each.key for each in (memory.recalls if memory else ()))}

    @cached_property
    def has_one_lag(self) -> bool:
        """Whether the links' costs are functions of a decision and the one before."""
        lags = {lag for each in self.course.costs for tap in each.taps for lag in tap}
        return lags <= {0, 1} and not self.is_lifted

    @cached_property
    def stiffness(self) -> float:
        """See `Window`."""
        if len(self.course.costs) != 1 or not (self.is_steady and self.has_one_lag):
            return 0.0
        ((costs, taps, _),) = self.course.costs
        ((_, block),), zero = costs.between(0, 1).blocks(), np.zeros(len(taps) * self._decided)
        if block.program.is_quadratic and not (
            block.value(zero).any() or block.gradient(zero).any()
        ):
            # A Hessian too large to form shows nothing.
            with suppress(Error):
                hessian, signs = block.hessian(zero)[0], [1, -1][: len(taps)]
                moves = hessian[0, 0] * np.kron(np.outer(signs, signs), np.eye(self._decided))
                if (np.abs(hessian - moves) <= LAST_DIGITS * np.abs(moves)).all():
                    return float(hessian[0, 0])
        return 0.0

    def admitted(self, row: int, past: Array, x: Array) -> Array | None:
        """Where sets move, see `Admission.member`. Making a set takes far longer."""
        if not (self._enclosure and self._admission):
            return None
        return self._admission.member(row, past, x, self.planner.units, self._enclosure.project)

    @cached_property
    def _admission(self) -> Admission | None:
        limits = [each.piece for each in self.course.terms if each.is_limit]
        is_suited = all(Admission.suits(each, self._decided) for each in limits)
        return Admission(limits) if is_suited else None

    def is_alone(self, row: int) -> bool:
        """Whether a round owes nothing to the past, as when the first move is free."""
        course = self.course
        return not (self.is_lifted or course.lagged or any(c.charged[row] for c in course.costs))

    def link(self, row: int, x: Array, before: Array) -> tuple[Array, Array, float]:
        """See `Window`."""
        pair, slopes, smoothness = np.array([x, before]), np.zeros((2, len(x))), 0.0
        for costs, weights, norm, located in self._links:
            if costs.charged[row]:
                oracles, place = located[row]
                gradient = oracles.gradient_at(place, (weights @ pair).ravel())
                slopes += weights.T @ gradient.reshape(len(weights), -1)
                smoothness += norm * oracles.smoothness_at(place)
        return slopes[0], slopes[1], smoothness

    def plan(self, start: int, stop: int, past: Array, weight: float) -> Plan | None:
        """See `Planner.plan`."""
        try:
            return self.planner.plan(start, stop, past, weight)
        except SolverError as error:
            name = self._instance.losses.name(self.positions[start] - self._instance.losses.first)
            raise SolverError(f"There is no plan for {name}: {error}") from None

    @cached_property
    def _links(self) -> list[tuple[LinkedCosts, Array, float, list[tuple[Oracles, int]]]]:
        self._require_decided()
        if not self.has_one_lag:
            raise Error(
                "A link that looks more than one round back has no such gradients. Use MPC."
            )
        pairs = ((each, each.weights) for each in self.course.costs)
        return [(c, w, np.linalg.norm(w, 2) ** 2, _located(c.costs)) for c, w in pairs]

    def _require_decided(self) -> None:
        if self.is_lifted:
            raise Error(
                "These rounds are linked and have variables outside the decision, so they can only "
                "be planned together. Use MPC or AFHC, or add the variables to decision=."
            )


def _located(losses: Losses) -> list[tuple[Oracles, int]]:
    own = list(map(losses.oracles, range(len(losses.long_blocks))))
    numbers, places = (each.tolist() for each in losses.locations)
    return list(zip(map(own.__getitem__, numbers), places, strict=True))
