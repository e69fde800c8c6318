"""Bounds that follow from valid inequalities, whatever solver proposed those."""

from __future__ import annotations

import numpy as np

from cvxonline.core.primitives import Array, norm
from cvxonline.sets.domain import Domain, weighted_ends
from cvxonline.solvers.quadratic import Cut

# Along an unbounded direction, a slope this small beside the terms that it is the sum of is
# taken for rounding.
RESIDUAL = 1e-11


def support_from_cut(directions: Array, cut: Cut, enclosure: Domain) -> Array:
    """An upper bound on the support function, from a cut whose normal is near each direction."""
    rest = directions - cut.normal
    bound = enclosure.support(rest)
    if np.isinf(bound).any():
        by_box = weighted_ends(_without_rounding(rest, norm(directions)), *enclosure.bounds).sum(
            axis=-1
        )
        bound = np.minimum(bound, by_box)
    return np.fmin(cut.level + bound, enclosure.support(directions))


def box_from_cuts(cuts: Cut, lower: Array, upper: Array) -> tuple[Array, Array]:
    """A box around the set, from a known box and cuts along each axis: first down, then up."""
    dimension = len(lower)
    rest = np.abs(np.concatenate([-np.eye(dimension), np.eye(dimension)]) - cuts.normal)
    is_close = rest.sum(axis=1) < 1e-3
    ends = np.minimum(np.where(is_close, cuts.level, np.inf), np.append(-lower, upper))
    extents = np.maximum(np.abs(ends[:dimension]), np.abs(ends[dimension:]))
    # Each cut is within 1e-3 of its axis, so no bounded entry can exceed this.
    reach = np.where(
        np.isfinite(extents), 1.002 * extents[np.isfinite(extents)].max(initial=0.0), np.inf
    )
    rest = np.where(np.isinf(reach), _without_rounding(rest, np.ones(len(rest))), rest)
    proved = np.where(is_close, cuts.level + weighted_ends(rest, reach, reach).sum(axis=1), np.inf)
    return np.maximum(lower, -proved[:dimension]), np.minimum(upper, proved[dimension:])


def _without_rounding(rest: Array, lengths: Array) -> Array:
    return np.where(np.abs(rest) <= RESIDUAL * lengths[..., None], 0.0, rest)
