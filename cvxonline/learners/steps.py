"""Step rules: values that a learner composes to choose each round's step."""

import math
from dataclasses import dataclass
from typing import ClassVar, Protocol

from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array, dot, norm
from cvxonline.core.protocols import LossOracle
from cvxonline.core.settings import Schedule, given, scheduled

# A gradient with this share of the energy dwarfs the rest, so the reach is estimated anew.
_DWARFING = 0.99
# The search for a bend spans this many doublings either way, and halves that span so often.
_OCTAVES, _HALVINGS = 40.0, 8
# A loss that shows no bend starts with a reach of this share of the point's size.
_SHORT_WAY = 1e-2

# The direction to step against, the step, and the new energy and reach.
Stride = tuple[Array, float, float, float]


class Pace(Protocol):
    """The fields of a learner's state that a rule reads. The first two may start at 0.0."""

    @property
    def energy(self) -> float:
        """The sum of the squared gradients."""

    @property
    def reach(self) -> float:
        """D, or on an unbounded set the distance travelled."""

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
class SelfTuned:
    """reach / sqrt(2 energy), which needs no bound on the gradients and no horizon.

    The reach is `diameter`, or else the set's largest diameter so far. On an unbounded set it is
    the distance travelled, and at least `natural_length` where the gradients first were large.
    """

    diameter: float | None = None

    def update(
        self, pace: Pace, x: Array, gradient: Array, loss: LossOracle, context: Context
    ) -> Stride:
        # The step may be so long that the gradient's part across the set would swamp x.
        gradient = context.domain.tangent(gradient)
        square = dot(gradient, gradient)
        energy, reach = pace.energy + square, pace.reach
        if self.diameter is not None:
            reach = max(reach, self.diameter)
        elif context.domain.is_bounded:
            reach = context.domain.diameter if context.domain.diameter > reach else reach
        else:
            # Otherwise a start next to the first minimiser would keep the steps short for long.
            if reach == 0.0 or square > _DWARFING * energy:
                reach = max(reach, natural_length(x, gradient, loss))
            reach = max(reach, norm(x - pace.origin))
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


def scheduled_or(step: Schedule | None, default: StepRule) -> StepRule:
    """The rule for a learner's `step` setting."""
    return default if step is None else Scheduled(step)


def self_tuned_step(reach: float, energy: float) -> float:
    """reach / sqrt(2 energy), for the sum `energy` of the squared gradients; 0 while that is 0."""
    return reach / math.sqrt(2.0 * energy) if energy > 0.0 else 0.0


def natural_length(x: Array, gradient: Array, loss: LossOracle) -> float:
    """The distance over which a gradient changes: in the decision's units, not the loss's."""
    steepness = norm(gradient)
    if not steepness > 0.0:
        return 0.0
    if 0.0 < loss.smoothness < math.inf:
        return steepness / loss.smoothness
    return _bend(x, gradient / steepness, loss)


def _bend(x: Array, uphill: Array, loss: LossOracle) -> float:
    """About how far downhill from x the slope is down to half; a short way if it never is."""
    half, unit = dot(loss.gradient(x), uphill) / 2.0, 1.0 + norm(x)
    low, high = -_OCTAVES, _OCTAVES
    # By convexity the slope only falls, so bisect on the distance's binary logarithm.
    for _ in range(_HALVINGS):
        middle = (low + high) / 2.0
        if dot(loss.gradient(x - unit * 2.0**middle * uphill), uphill) > half:
            low = middle
        else:
            high = middle
    return unit * (2.0**high if low > -_OCTAVES and high < _OCTAVES else _SHORT_WAY)
