"""Step rules: values that a learner composes to choose each round's step."""

import math
from dataclasses import dataclass
from typing import ClassVar, Protocol

from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array, dot, norm
from cvxonline.core.protocols import ConvexSet, LossOracle
from cvxonline.core.settings import Schedule, given, scheduled
from cvxonline.learners.lengths import first_reach, short_way

# A gradient with this share of the energy is news, so the reach is measured anew.
_NEWS = 0.3
# A set that is at most this many reaches wide fits the losses, and so gets the textbook step.
_SNUG = 4.0

# The direction to step against, the step, and the new energy and reach.
Stride = tuple[Array, float, float, float]


class Pace(Protocol):
    """The fields of a learner's state that a rule reads. The first two may start at 0.0."""

    @property
    def energy(self) -> float:
        """The sum of the squared gradients."""

    @property
    def reach(self) -> float:
        """The length that a self-tuned step is scaled to."""

    @property
    def origin(self) -> Array:
        """The first decision."""


class StepRule(Protocol):
    """A frozen dataclass of settings. What changes stays in the learner's state."""

    def update(
        self, pace: Pace, x: Array, gradient: Array, loss: LossOracle, context: Context
    ) -> Stride:
        """The step from x, where `loss` has this gradient."""


@dataclass(frozen=True)
class Scheduled:
    """A number, an array with an entry a round, or a function of t."""

    step: Schedule

    schedules: ClassVar[tuple[str, ...]] = ("step",)

    def update(
        self, pace: Pace, x: Array, gradient: Array, loss: LossOracle, context: Context
    ) -> Stride:
        return gradient, scheduled(self.step, context.t, 0.0), pace.energy, pace.reach


@dataclass(frozen=True)
class InverseTime:
    """1 / (lambda t)."""

    strong_convexity: float

    def update(
        self, pace: Pace, x: Array, gradient: Array, loss: LossOracle, context: Context
    ) -> Stride:
        return gradient, 1.0 / (self.strong_convexity * context.t), pace.energy, pace.reach


@dataclass(frozen=True)
class InverseRoot:
    """reach / (G sqrt(t)), or with a horizon, reach / (G sqrt(T))."""

    lipschitz: float
    horizon: int | None = None

    def update(
        self, pace: Pace, x: Array, gradient: Array, loss: LossOracle, context: Context
    ) -> Stride:
        step = pace.reach / (self.lipschitz * math.sqrt(given(self.horizon, context.t)))
        return gradient, step, pace.energy, pace.reach


@dataclass(frozen=True)
class ByDiameter:
    """D / sqrt(2 energy), which needs no bound on the gradients and no horizon.

    D is the reach that the learner began with, or if `follows_set`, any larger diameter since.
    """

    follows_set: bool = False

    def update(
        self, pace: Pace, x: Array, gradient: Array, loss: LossOracle, context: Context
    ) -> Stride:
        # The step may be so long that the gradient's part across the set would swamp x.
        gradient = context.domain.tangent(gradient)
        energy, reach = pace.energy + dot(gradient, gradient), pace.reach
        if self.follows_set and reach < context.domain.diameter < math.inf:
            reach = context.domain.diameter
        return gradient, self_tuned_step(reach, energy), energy, reach


@dataclass(frozen=True)
class SelfTuned:
    """reach / sqrt(2 energy), for a reach that starts at the loss's own scale and grows as needed.

    The reach is the farthest that the run has been from its start, and at least `first_reach` in
    each round whose gradient was a large share of the energy.
    """

    def update(
        self, pace: Pace, x: Array, gradient: Array, loss: LossOracle, context: Context
    ) -> Stride:
        return self.after(norm(x - pace.origin), pace, x, gradient, loss, context)

    def after(
        self,
        distance: float,
        pace: Pace,
        x: Array,
        gradient: Array,
        loss: LossOracle,
        context: Context,
    ) -> Stride:
        """`update`, for an x at this distance from the start."""
        domain = context.domain
        gradient = domain.tangent(gradient)
        square = dot(gradient, gradient)
        energy, reach = pace.energy + square, pace.reach if pace.energy > 0.0 else 0.0
        if is_news(reach, square, energy):
            reach = max(reach, distance, first_reach(x, loss, domain))
            if reach == 0.0:
                # No step leads anywhere, so the round tells nothing of the scale.
                return gradient, short_way(x) / math.sqrt(square), 0.0, 0.0
        reach = max(reach, distance)
        return gradient, self_tuned_step(reach, energy), energy, reach


@dataclass(frozen=True)
class InverseSmoothness:
    """1 / L for each round's own L, and the step of another rule where the loss has none."""

    otherwise: StepRule

    def update(
        self, pace: Pace, x: Array, gradient: Array, loss: LossOracle, context: Context
    ) -> Stride:
        smoothness = loss.smoothness
        if 0.0 < smoothness < math.inf:
            return gradient, 1.0 / smoothness, pace.energy, pace.reach
        return self.otherwise.update(pace, x, gradient, loss, context)


def is_news(reach: float, square: float, energy: float) -> bool:
    """Whether to measure the reach anew, in a round that has added `square` to the energy."""
    # Otherwise a start next to the first minimiser would keep the steps short for long.
    return square > _NEWS * energy or (reach == 0.0 and square > 0.0)


def grown_span(
    span: float, distance: float, news: bool, x: Array, loss: LossOracle, domain: ConvexSet
) -> float:
    """What stands for the set's diameter: the reach of `SelfTuned`, or the diameter if near.

    It is 0 until some step leads anywhere.
    """
    if span >= domain.diameter:
        return span
    span = max(span, distance, first_reach(x, loss, domain) if news else 0.0)
    return span if domain.diameter > _SNUG * span else domain.diameter


def scheduled_or(step: Schedule | None, default: StepRule) -> StepRule:
    """The rule for a learner's `step` setting."""
    return default if step is None else Scheduled(step)


def self_tuned_step(reach: float, energy: float) -> float:
    """reach / sqrt(2 energy), for the sum `energy` of the squared gradients; 0 while that is 0."""
    return reach / math.sqrt(2.0 * energy) if energy > 0.0 else 0.0
