"""Experts that forget everything at regular intervals."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array, dot, matvec, outer, set_row
from cvxonline.core.protocols import LossOracle
from cvxonline.core.settings import given, require_count, require_positive
from cvxonline.learners.ensembles.grids import first_span, widest
from cvxonline.learners.ensembles.parts import TINY, Pool, Scores, Turn, nothing

# The longest life is then eight million rounds.
_LEVELS = 24


class State(NamedTuple):
    energies: Array  # each expert's sum of |g|^2 since its restart
    span: float


@dataclass(frozen=True)
class RestartingPool(Pool[State]):
    """Self-tuned OGD on one shared gradient. Expert k restarts at the decision every 2^k rounds.

    Any interval of n rounds is then covered by at most 1 + log2(n) lives.

    Args:
        horizon: T, if known, so that no expert is kept for lives longer than the run.
        lipschitz: G, if known: no gradient counts as shorter.
        diameter: D, in place of the set's own bound.
    """

    _: KW_ONLY
    horizon: int | None = None
    lipschitz: float | None = None
    diameter: float | None = None

    def __post_init__(self) -> None:
        require_positive(self, "lipschitz", "diameter")
        require_count(self, "horizon")

    @cached_property
    def levels(self) -> int:
        """How many experts there are."""
        return math.ceil(math.log2(self.horizon)) + 1 if self.horizon else _LEVELS

    @property
    def prior(self) -> Array:
        return np.full(self.levels, 1.0 / self.levels)

    def init(self, start: Array, context: Context) -> State:
        return State(np.full(self.levels, TINY**2), first_span(self, self.diameter, context))

    def update(
        self, state: State, turn: Turn, loss: LossOracle, context: Context
    ) -> tuple[State, Array, Scores]:
        x, points, _ = turn
        span = widest(state.span, context) if self.diameter is None else state.span
        gradient = context.domain.tangent(loss.gradient(x))
        losses, paid = matvec(points, gradient), dot(x, gradient)
        energies = state.energies + max(dot(gradient, gradient), given(self.lipschitz, 0.0) ** 2)
        steps = span / np.sqrt(2.0 * energies)
        points = context.domain.project_many(points - outer(steps, gradient))
        restarted, level = np.zeros(self.levels), 0
        while level < self.levels and context.t % (1 << level) == 0:
            set_row(points, level, x)
            restarted[level], energies[level] = 1.0, TINY**2
            level += 1
        return State(energies, span), points, Scores(losses, paid, nothing(), restarted, 0.0)

    def lives(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Cut the positions from `start` up to `stop` into pieces that each begin a life."""
        while start < stop:
            level = max(k for k in range(self.levels) if start % (1 << k) == 0)
            yield start, min(start + (1 << level), stop)
            start += 1 << level
