"""How much each loss differs from the one before, at one point for each such pair."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cvxonline.core.primitives import Array, norm

if TYPE_CHECKING:
    from cvxonline.losses.stream import Losses


def value_changes(losses: Losses, points: Array) -> Array:
    """|f_t - f_(t-1)| for t = 2, 3, ..., each at its own row; 0 where both are infinite."""
    later, earlier = _for_both(points)
    changes = np.abs(losses.values(later)[1:] - losses.values(earlier)[:-1])
    return np.where(np.isnan(changes), 0.0, changes)


def gradient_changes(losses: Losses, points: Array) -> Array:
    """|gradient of f_t - gradient of f_(t-1)|^2 likewise, along the set's affine hull.

    It is 0 where either loss is infinite, and so has no gradient.
    """
    later, earlier = _for_both(points)
    changes = losses.region.tangent(losses.gradients(later)[1:] - losses.gradients(earlier)[:-1])
    is_defined = np.isfinite(losses.values(later)[1:] + losses.values(earlier)[:-1])
    return np.where(is_defined, norm(changes) ** 2, 0.0)


def _for_both(points: Array) -> tuple[Array, Array]:
    """The points with a row a round: for the later round of each pair, then for the earlier."""
    return np.r_[points[:1], points], np.r_[points, points[-1:]]
