"""Ways to give each expert its step."""

from __future__ import annotations

import math
import numbers
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array, norm
from cvxonline.core.settings import given, require_bounded, require_count, require_positive
from cvxonline.learners.ensembles.parts import TINY, Grid, Reading
from cvxonline.learners.stepping import self_tuned_step, widened_reach

if TYPE_CHECKING:
    from cvxonline.losses.rounds import Loss

# Sixteen doublings reach the best step for any path in up to 5e8 rounds.
_DOUBLINGS = 16


class Steps(NamedTuple):
    steps: Array


@dataclass(frozen=True)
class FixedSteps(Grid):
    """Constant steps, with equal first weights.

    Args:
        steps: One for each expert.
    """

    steps: Any

    def __post_init__(self) -> None:
        steps = np.asarray(self.steps)
        is_vector = steps.dtype.kind in "iuf" and steps.ndim == 1 and len(steps) > 0
        if not (is_vector and np.all((steps > 0) & (steps < np.inf))):
            raise Error(
                f"FixedSteps needs a sequence of positive, finite numbers; got {self.steps!r}."
            )
        object.__setattr__(self, "steps", steps.astype(float))

    @property
    def prior(self) -> Array:
        return np.full(len(self.steps), 1.0 / len(self.steps))

    def init(self, start: Array, context: Context) -> Steps:
        return Steps(self.steps.copy())

    def update(self, state: Steps, reading: Reading, loss: Loss, context: Context) -> Steps:
        return state


class DoublingState(NamedTuple):
    steps: Array
    energy: float
    span: float  # D


@dataclass(frozen=True)
class DoublingSteps(Grid):
    """OGD's self-tuned step D / sqrt(2 sum |g|^2), times 1, 2, 4, ...

    One of them is within a factor 2 of the best step for any path length. Step i has the prior
    1 / (i (i + 1)), so that short paths cost least. Under a switching cost with Lipschitz
    constant C, |g|^2 counts as |g|^2 + 2 C |g|, and G^2 likewise.

    Args:
        experts: How many steps. By default 16, or as many as the horizon needs.
        horizon: T, if known.
        lipschitz: G, if known: the first step is D / (G sqrt(t)), or with T, D / (G sqrt(T)).
        diameter: D, in place of the set's own bound.
    """

    experts: int | None = None
    _: KW_ONLY
    horizon: int | None = None
    lipschitz: float | None = None
    diameter: float | None = None

    def __post_init__(self) -> None:
        require_positive(self, "lipschitz", "diameter")
        require_count(self, "experts", "horizon")

    @cached_property
    def factors(self) -> Array:
        """Each step over the first."""
        needed = self.horizon and math.ceil(math.log2(2 * self.horizon - 1) / 2) + 1
        return 2.0 ** np.arange(self.experts or needed or _DOUBLINGS)

    @property
    def prior(self) -> Array:
        ranks = np.arange(1.0, len(self.factors) + 1)
        return (1 + 1 / ranks[-1]) / (ranks * (ranks + 1))

    def init(self, start: Array, context: Context) -> DoublingState:
        return DoublingState(0.0 * self.factors, TINY**2, first_span(self, context))

    def update(
        self, state: DoublingState, reading: Reading, loss: Loss, context: Context
    ) -> DoublingState:
        span = widest(state.span, context) if self.diameter is None else state.span
        energy = state.energy + reading.energy + 2.0 * reading.toll * math.sqrt(reading.energy)
        if self.lipschitz is None:
            first = self_tuned_step(span, energy)
        else:
            slope, rounds = given(self.lipschitz, 1.0), given(self.horizon, context.t)
            first = span / math.sqrt(slope * (slope + 2.0 * reading.toll) * rounds)
        return DoublingState(first * self.factors, energy, span)


def first_span(part: Any, context: Context) -> float:
    """D at the start: the part's stated `diameter`, or else that of the set, which must have one."""
    if part.diameter is None:
        require_bounded(part, context.domain, "give it a diameter")
    return max(float(part.diameter or context.domain.diameter), TINY)


def widest(span: float, context: Context) -> float:
    """The largest finite diameter so far, since sets may move."""
    diameter = context.domain.diameter
    return diameter if span < diameter < math.inf else span


class SpanningState(NamedTuple):
    steps: Array
    origin: Array
    unit: float  # the first distance
    distance: float  # how far the run has had to travel
    energy: float
    smoothness: float  # the sum of L over the rounds that have one
    smooth_rounds: float


@dataclass(frozen=True)
class SpanningSteps(Grid):
    """Steps in geometric progression, from one that barely moves to one that overshoots.

    Both ends follow the rounds seen so far: the gradients' size, the losses' smoothness, and the
    distance travelled. They need no bounded set, and change with the data's units as a step must.

    Args:
        experts: How many steps.
        smoothness: L, if known, in place of each round's own.
    """

    experts: int = 20
    _: KW_ONLY
    smoothness: float | None = None

    def __post_init__(self) -> None:
        require_positive(self, "smoothness")
        if not (isinstance(self.experts, numbers.Integral) and self.experts >= 2):
            raise Error(
                "To span the steps, experts must be a whole number, at least 2; "
                f"got {self.experts!r}."
            )

    @cached_property
    def heights(self) -> Array:
        """Where each step lies between the shortest, 0, and the longest, 1, on a log scale."""
        return np.linspace(0.0, 1.0, self.experts)

    @property
    def prior(self) -> Array:
        return np.full(self.experts, 1.0 / self.experts)

    def init(self, start: Array, context: Context) -> SpanningState:
        return SpanningState(np.ones(self.experts) / TINY, start, 0.0, 0.0, 0.0, 0.0, 0.0)

    def update(
        self, state: SpanningState, reading: Reading, loss: Loss, context: Context
    ) -> SpanningState:
        steps, origin, unit, distance, energy, smoothness, smooth_rounds = state
        own = loss.smoothness if self.smoothness is None else given(self.smoothness, 1.0)
        if 0.0 < own < math.inf:
            smoothness, smooth_rounds = smoothness + own, smooth_rounds + 1.0
        # One huge gradient, as near the edge of a loss's domain, must not freeze every step.
        energy += min(reading.energy, 4.0 * energy) if energy > 0.0 else reading.energy
        if energy > 0.0:
            if own == 0.0:
                # A linear loss has no length of its own, and will cross a bounded set.
                distance = max(distance, _plain_length(origin, context))
            else:
                distance = widened_reach(distance, reading.x, origin, reading.gradient, loss)
            unit = unit if unit > 0.0 else distance
            # Longer steps lead farther out, which lengthens them. The cap stops that running away.
            distance = min(distance, unit * float(context.t) ** 3)
            if context.domain.diameter > 0.0:
                distance = min(distance, context.domain.diameter)
            shortest = longest = distance / math.sqrt(energy / context.t)
            if smoothness > 0.0:
                # Where the loss is nearly linear, 1/L is far longer than the set is wide.
                inverse = min(smooth_rounds / smoothness, 1e3 * longest)
                shortest, longest = min(shortest, inverse), max(longest, inverse)
            shortest, longest = shortest / (16.0 * context.t), 4.0 * longest
            steps = shortest * np.exp(math.log(longest / shortest) * self.heights)
        return SpanningState(steps, origin, unit, distance, energy, smoothness, smooth_rounds)


def _plain_length(origin: Array, context: Context) -> float:
    """The set's diameter, or failing that the start's length, or 1."""
    length = widest(0.0, context)
    length = length if length > 0.0 else norm(origin)
    return length if length > 0.0 else 1.0
