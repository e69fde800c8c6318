"""The step that needs no bound on the gradients and no horizon."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from cvxonline.core.primitives import Array, dot, norm

if TYPE_CHECKING:
    from cvxonline.losses.rounds import Loss


def self_tuned_step(reach: float, energy: float) -> float:
    """reach / sqrt(2 energy), for the sum `energy` of the squared gradients; 0 while that is 0."""
    return reach / math.sqrt(2.0 * energy) if energy > 0.0 else 0.0


def unbounded_reach(
    reach: float, energy: float, x: Array, origin: Array, gradient: Array, loss: Loss
) -> float:
    """`widened_reach`, begun anew by a gradient that dwarfs the rest of `energy`.

    Otherwise a start next to the first minimiser would keep the steps short for a long time.
    """
    is_new = dot(gradient, gradient) > 0.99 * energy
    return max(reach, widened_reach(0.0 if is_new else reach, x, origin, gradient, loss))


def widened_reach(reach: float, x: Array, origin: Array, gradient: Array, loss: Loss) -> float:
    """What stands in for the diameter of an unbounded set: how far the run has come from its start.

    It begins as the distance over which the first gradient that is not zero changes, so that it
    follows the units of the decision and not those of the loss.
    """
    steepness = norm(gradient) if reach == 0.0 else 0.0
    if steepness > 0.0:
        is_smooth = 0.0 < loss.smoothness < math.inf
        reach = steepness / loss.smoothness if is_smooth else _bend(x, gradient / steepness, loss)
    return max(reach, norm(x - origin))


def _bend(x: Array, uphill: Array, loss: Loss) -> float:
    """About how far downhill from x the slope is down to half; a short way if it never is."""
    half, unit = dot(loss.gradient(x), uphill) / 2.0, 1.0 + norm(x)
    low, high = -40.0, 40.0
    # By convexity the slope only falls, so bisect on the distance's binary logarithm.
    for _ in range(8):
        middle = (low + high) / 2.0
        if dot(loss.gradient(x - unit * 2.0**middle * uphill), uphill) > half:
            low = middle
        else:
            high = middle
    return unit * (2.0**high if low > -40.0 and high < 40.0 else 1e-2)
