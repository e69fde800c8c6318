"""The two regrets, and the points that each is measured against."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cvxonline.core.primitives import Array

if TYPE_CHECKING:
    from cvxonline.regret.run import Run

STATIC, DYNAMIC = "static_regret", "dynamic_regret"


def compared_points(run: Run, measure: str) -> Array:
    """The comparator's point in each round."""
    if measure == DYNAMIC:
        return run.minimisers
    return np.broadcast_to(run.comparator(STATIC).point, run.decisions.shape)
