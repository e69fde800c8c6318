"""How much regret any decisions at all could have had. A bound that is no lower says nothing."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from cvxonline.core.primitives import Array, norm
from cvxonline.learners.telescoping import STATIC, compared_points

if TYPE_CHECKING:
    from cvxonline.regret.run import Run


def regret_ceiling(run: Run, measure: str) -> float:
    """See `Run.ceiling`."""
    instance, best = run.instance, run.comparator(measure).values
    if np.isfinite(instance.sets.diameter):
        by_values = run.losses.table("ceiling").sum() - best.sum()
        by_slopes = run.tangent_ranges.sum()
        fees = 0.0 if instance.costs is None else instance.costs.table("ceiling")[1:].sum()
    else:
        by_values, by_slopes, fees = np.inf, _far_tangents(run, measure).sum(), np.inf
    if instance.costs is None:
        return float(np.fmin(by_values, by_slopes))
    fees = fees if np.isfinite(fees) else run.switching_costs.sum()
    if measure == STATIC:
        return float(np.fmin(by_values, by_slopes) + fees - instance.standing_costs.sum())
    # The best sequence's values include its own moves.
    own = instance.switching_costs(run.minimisers).sum()
    return float(np.fmin(by_values, by_slopes - own) + fees)


def _far_tangents(run: Run, measure: str) -> Array:
    """What convexity allows each round to cost on an unbounded set, whatever was played.

    In the place of D is the extent of the comparator's points, or how far from them the first
    sqrt(T) decisions are, which a run that diverges cannot stretch. A round that is farther out
    costs at most what its tangent does.
    """
    points = compared_points(run, measure)
    offsets = run.decisions - points
    distances, count = norm(offsets), math.isqrt(run.rounds)
    early = distances[:count].max()
    # A run that has closed in could have played on a ball of that radius.
    has_closed_in = distances[-count:].max() < early / 2
    extent = max(norm(np.ptp(points, axis=0)), 2 * early if has_closed_in else early)
    return np.fmax(extent * run.gradient_norms, np.vecdot(run.gradients, offsets))
