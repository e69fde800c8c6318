"""How much regret any decisions at all could have had. A bound that is no lower says nothing."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from cvxonline.core.primitives import Array, norm
from cvxonline.regret import STATIC

if TYPE_CHECKING:
    from cvxonline.regret.run import Run

# On linear losses that climb is exact, so a bound may equal it but for rounding.
_NEAR = 1e-6


def regret_ceiling(run: Run, measure: str, bound: float) -> float:
    """See `Run.ceiling`."""
    instance, paid = run.instance, float(run.gaps(measure).sum())
    is_bounded = np.isfinite(instance.sets.diameter)
    ceiling = (run.tangent_ranges if is_bounded else _far_tangents(run, measure)).sum()
    fees = 0.0
    if instance.costs is not None:
        fees = instance.costs.table("ceiling")[1:].sum()
        fees = fees if is_bounded and np.isfinite(fees) else run.switching_costs.sum()
        ceiling += fees - instance.switching_costs(run.compared_points(measure)).sum()
    # Bounding the losses is slow, and cannot help if going up the tangents passes the bound.
    if is_bounded and paid + _climb(run) <= bound + abs(bound) * _NEAR and bound < ceiling:
        best = run.comparator(measure).values.sum()
        best += instance.standing_costs.sum() if measure == STATIC else 0.0
        ceiling = min(ceiling, run.losses.table("ceiling").sum() + fees - best)
    # A bandit is charged at other points than those whose gradients are known.
    return float(np.fmin(np.maximum(ceiling, paid), np.inf))


def _climb(run: Run) -> float:
    """How much more the losses' tangents are at their worst points than at the decisions."""
    if run.instance.sets_move:
        return 0.0
    return float(np.sum(run.tangent_ends.upper - np.vecdot(run.gradients, run.decisions)))


def _far_tangents(run: Run, measure: str) -> Array:
    """What convexity allows each round to cost on an unbounded set, whatever was played.

    In the place of D is the extent of the comparator's points, or how far from them the first
    sqrt(T) decisions are, which a run that diverges cannot stretch. A round that is farther out
    costs at most what its tangent does.
    """
    points = run.compared_points(measure)
    offsets = run.decisions - points
    distances, count = norm(offsets), math.isqrt(run.rounds)
    early = distances[:count].max()
    # A run that has closed in could have played on a ball of that radius.
    has_closed_in = distances[-count:].max() < early / 2
    extent = max(norm(np.ptp(points, axis=0)), 2 * early if has_closed_in else early)
    return np.fmax(extent * run.gradient_norms, np.vecdot(run.gradients, offsets))
