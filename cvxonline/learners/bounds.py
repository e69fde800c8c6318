"""The two arguments that most regret bounds come from."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cvxonline.core.guarantee import Assumption, Constant
from cvxonline.core.interval import Interval
from cvxonline.core.primitives import Array, norm

if TYPE_CHECKING:
    from cvxonline.regret.run import Path, Run

# A step that was worked out from L in another way may exceed 1/L by this much.
ROUNDING = 1e-9


def bounded(run: Run) -> Assumption:
    """That the feasible set has a finite diameter."""
    return Assumption("the feasible set is bounded", bool(np.isfinite(run.domain.diameter)))


def diameter(run: Run) -> Constant:
    """D, derived."""
    return Constant("D", run.domain.diameter, "derived")


def largest_gradient(run: Run) -> Constant:
    """G, measured at the decisions."""
    return Constant("G", float(run.gradient_norms.max()), "measured")


def short_steps(steps: Array, smoothness: Array) -> Assumption:
    """That each step is positive and at most 1/L."""
    is_short = (steps > 0) & (steps * smoothness <= 1 + ROUNDING)
    return Assumption.each_round("every step is at most 1/L", is_short, "measured")


def descent_bound(run: Run, measure: str, steps: Array, squares: Array) -> Array:
    """The regret of projected steps along vectors with these squared lengths, on every prefix.

    For steps that never grow it is (D^2 + 2 D P) / (2 eta_T) + sum(eta |g|^2) / 2. On an
    unbounded set D is the farthest that the run strays from the comparator.
    """
    is_static = measure == "static_regret"
    span = run.domain.diameter
    if np.isinf(span):
        points = run.comparator(measure).point if is_static else run.minimisers
        span = max(norm(run.iterates[:-1] - points).max(), norm(run.iterates[1:] - points).max())
    # A round with neither a step nor a gradient costs nothing, and may count as any other.
    inverse = np.where((steps == 0) & (squares == 0), 0.0, 1.0 / steps)
    rise = np.cumsum(np.maximum(np.diff(inverse, prepend=0.0), 0.0))
    length = 0.0 if is_static else np.cumsum(run.moves)
    spread = (Interval.of(span**2 + 2 * span * length) * rise).upper
    return spread / 2 + np.cumsum(steps * squares) / 2 + run.slack(measure)


def path_bound(run: Run, path: Path, contraction: float) -> Interval:
    """G (e_1 + P) / (1 - rho), if each round shrinks the distance to its minimiser by rho."""
    return (path.start + path.length) * (
        np.maximum.accumulate(run.gradient_norms) / (1 - contraction)
    )


def squared_path_bound(path: Path, contraction: float, smoothness: Array) -> Interval:
    """L Z / 2 + sqrt(W Z), with Z = e_1^2 / (1 - rho) + S / (1 - rho)^2, under the same condition."""
    distances = (
        path.start * path.start / (1 - contraction) + path.squared_length / (1 - contraction) ** 2
    )
    pulled = distances * path.pull
    return distances * (np.maximum.accumulate(smoothness) / 2) + pulled.increasing(np.sqrt)


def flat_at_minimisers(run: Run, slopes: Array) -> Assumption:
    """That the gradient vanishes at every minimiser, up to rounding."""
    smoothness = run.losses.table("smoothness")
    scale = run.gradient_norms.max() + np.where(np.isfinite(smoothness), smoothness, 0.0) * norm(
        run.minimisers
    )
    return Assumption.each_round(
        "the gradient vanishes at every minimiser", slopes <= 1e-11 * scale, "measured"
    )
