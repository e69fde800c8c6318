"""What a check puts down to rounding, and to inexact projections."""

from __future__ import annotations

import numpy as np

from cvxonline.core.kinds import Route
from cvxonline.core.primitives import EPSILON, Array, Numbers
from cvxonline.core.tolerances import TERMS_ROUNDING
from cvxonline.losses.block import Block
from cvxonline.losses.sweep import Sweep, settle

# How far a projection may miss, relative to the set and the point, by the set's route.
# A conic solver that gets the squared distance right to 1e-10 places the point only to its root.
PROJECTION_ACCURACY = {Route.CLOSED_FORM: 64 * EPSILON, Route.DAQP: 1e-9, Route.CONIC: 1e-5}
# Rounding is put down to a slope only up to this multiple of the terms.
_STEEPEST = 1e6


def rounding_of(terms: Array) -> float:
    """The allowance for rounding in a sum of these terms."""
    return float(TERMS_ROUNDING * np.abs(terms[np.isfinite(terms)]).sum())


def by_prefix(paid: Array, best: Numbers) -> Array:
    """The allowance for each prefix's regret, from the rounding in the two sides' costs."""
    return 4 * (np.cumsum(paid) + np.cumsum(best))


def term_sizes(block: Block, sweep: Sweep) -> Array:
    """What rounding in each loss is relative to: its terms, and its slope times the point."""
    terms = block.by_round(sum(map(np.abs, addends := sweep.addends())))
    by_point = np.vecdot(np.abs(sweep.gradient()), np.abs(sweep.output(None)))
    if block.program.has_domain:
        # At the edge of a domain the slope is all but infinite, and says nothing about rounding.
        by_point = np.fmin(by_point, _STEEPEST * terms)
    return np.where(np.isfinite(settle(sum(addends))), terms + by_point, 0.0)
