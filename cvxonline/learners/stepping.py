"""The step that needs no bound on the gradients and no horizon."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from cvxonline.core.primitives import Array, norm

if TYPE_CHECKING:
    from cvxonline.losses.rounds import Loss


def self_tuned_step(reach: float, energy: float) -> float:
    """reach / sqrt(2 energy), for the sum `energy` of the squared gradients; 0 while that is 0."""
    return reach / math.sqrt(2.0 * energy) if energy > 0.0 else 0.0


def widened_reach(reach: float, x: Array, origin: Array, gradient: Array, loss: Loss) -> float:
    """What stands in for the diameter of an unbounded set: how far the run has come from its start.

    It is at least the length of a step of 1/L, or of a short step if the loss is not smooth.
    """
    smoothness = loss.smoothness
    if 0.0 < smoothness < math.inf:
        least = norm(gradient) / smoothness if reach == 0.0 else 0.0
    else:
        least = 1e-2 * (1.0 + norm(origin))
    return max(reach, least, norm(x - origin))
