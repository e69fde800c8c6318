"""Switching costs in the experts' scores. Each case is a class, so that only one is compiled."""

from __future__ import annotations

import math
from typing import NamedTuple

from cvxonline.core.errors import Error
from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array
from cvxonline.learners.ensembles.parts import Scores, Turn, capped

_TOO_FAR = (
    "The ensemble made a move whose switching cost is infinite: a change of weights can move it "
    "farther than any one expert. Use a cost that is finite for every move, or ProximalOGD."
)


class PaidMoves(NamedTuple):
    """The last round's decisions, and each expert's switching costs so far."""

    x: Array
    points: Array
    fees: Array

    def toll(self, context: Context) -> float:
        """See `Turn`."""
        toll = context.switching.lipschitz
        return toll if toll < math.inf else 0.0

    def charge(
        self, scores: Scores, turn: Turn, coming: Array, context: Context
    ) -> tuple[PaidMoves, Scores]:
        """Add the moves into this round to the losses, and those to `coming` to any hints."""
        losses, paid, hints, restarted, caution = scores
        cost, spent = context.switching, self.fees
        if context.t > 1:
            fees = cost.values(turn.points - self.points)
            losses, spent, paid = losses + fees, spent + fees, paid + cost.value(turn.x - self.x)
            if paid == math.inf and scores.paid < math.inf:
                raise Error(_TOO_FAR)
            losses = capped(losses, paid)
        if len(hints):
            hints = capped(hints + cost.values(coming - turn.points), 0.0)
        scores = Scores(losses, paid, hints, restarted, caution)
        return PaidMoves(turn.x, turn.points, spent), scores


class UnpaidMoves(NamedTuple):
    """The same where moving is free, or is taken to be."""

    fees: Array

    def toll(self, context: Context) -> float:
        """See `Turn`."""
        return 0.0

    def charge(
        self, scores: Scores, turn: Turn, coming: Array, context: Context
    ) -> tuple[UnpaidMoves, Scores]:
        """Leave the scores as they are."""
        return self, scores
