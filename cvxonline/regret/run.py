"""A finished run with everything that a theorem may ask about it, worked out on first use."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cvxonline.core.interval import Interval
from cvxonline.core.kinds import Route
from cvxonline.core.primitives import Array, norm
from cvxonline.regret import DYNAMIC
from cvxonline.regret.allowances import PROJECTION_ACCURACY
from cvxonline.regret.ceilings import regret_ceiling
from cvxonline.regret.evidence import Evidence, evidence
from cvxonline.regret.local_norms import LocalNorms, newton_decrements
from cvxonline.regret.paths import Path
from cvxonline.regret.regrets import Regrets
from cvxonline.sets.barrier import Barrier


class Run(Regrets):
    """What `Learner.guarantees` is given. Points are flat, and arrays have an entry a round.

    Attributes:
        rounds: T.
        domain: The feasible set.
        losses: Every round's loss; see `Losses`.
        constraints: Every round's long-term constraints, if it `has_long_term`.
        state: The last state.
        trace: Each scalar field of the state after each round, by name.
        missing: The rounds whose losses and long-term constraints never came, and count as 0.
    """

    def ceiling(self, measure: str, bound: float) -> float:
        """A bound on a regret that any decisions at all would meet, such as D sum |g_t|.

        It is only as sharp as it takes to tell whether `bound` is one too.
        """
        return np.inf if self.instance.memory else regret_ceiling(self, measure, bound)

    @cached_property
    def tangent_ends(self) -> Interval:
        """The range over the set of the inner product with each of `gradients`."""
        return self.domain.reach(self.gradients)

    @cached_property
    def tangent_ranges(self) -> Array:
        """How much each round's tangent at its decision varies over the set: at most D |g_t|."""
        by_length = (Interval.of(self.gradient_norms) * self.instance.sets.diameter).upper
        return np.fmin(by_length, self.tangent_ends.width)

    def projection_errors(self, steps: Array | float, route: Route | None = None) -> Array:
        """How far from the true one each projection of a gradient step is allowed to be.

        It comes from the route and not from the iterates, which a faulty learner would inflate.
        """
        lengths = self._lengths + steps * self.gradient_norms
        return PROJECTION_ACCURACY[route or self.instance.sets.route] * lengths

    @cached_property
    def _lengths(self) -> Array:
        return self.domain.size + norm(self.decisions)

    @cached_property
    def minimiser_slopes(self) -> Array:
        """The length of the gradient at each of `minimisers`, along the set's affine hull."""
        return self.losses.gather(
            lambda block, x: norm(self.domain.tangent(block.gradient(x))), self.minimisers
        )

    @cached_property
    def functional_drift(self) -> Array:
        """f_t(x_t) - f_(t-1)(x_t) for each round; the first entry is 0."""
        return np.append(0.0, self.loss_values[1:] - self.next_values[:-1])

    def constant(
        self, name: str, stated: float | None = None, everywhere: bool = False
    ) -> Evidence:
        """A constant of every round, derived from the declaration unless the user stated one.

        `name` and `everywhere` are those of `Losses.table`.
        """
        return evidence(self, name, stated, everywhere)

    def path(self, curvature: Array) -> Path:
        """The minimisers' path, for losses with this strong convexity in each round."""
        errors = self.instance.round_minima.errors(curvature)
        return self._path(norm(self.decisions[0] - self.minimisers[0]), self.moves, errors)

    def solution_path(self, growth: Array) -> Path:
        """The same for sets of minimisers, from chained projections of the decisions."""
        return self._path(*self._chained(), self.instance.round_minima.errors(growth))

    def measured_solution_path(self, noise: Array) -> Path:
        """The same where nothing locates the minimisers: the points found serve as comparators.

        `noise` is how far each round may have fallen short of its contraction.
        """
        start, moves = self._chained()
        path = self._path(start, moves + np.append(0.0, noise[:-1]), np.zeros(self.rounds))
        return path._replace(slack=self.slack(DYNAMIC))

    def _chained(self) -> tuple[float, Array]:
        own, following, onward = self.projections
        return norm(self.decisions[0] - own[0]), np.append(0.0, norm(onward[1:] - following[:-1]))

    @cached_property
    def projections(self) -> tuple[Array, Array, Array]:
        """On each round's minimisers: its decision, the next one, and that of the round before."""
        minima = self.instance.round_minima
        own, following = minima.nearest(self.decisions, self.iterates[1:])
        (onward,) = minima.nearest(np.roll(following, 1, axis=0))
        # The chain needs each decision no farther from its own point than from the onward one.
        is_nearer = norm(self.decisions - onward) < norm(self.decisions - own)
        return np.where(is_nearer[:, None], onward, own), following, onward

    def local_norms(self, scale: float, anchors: Array, barrier: Barrier) -> LocalNorms:
        """The run in the Hessian norms of scale * loss + barrier, near its minimisers `anchors`."""
        return LocalNorms(self.losses, self.domain.basis, scale, anchors, barrier)

    def newton_decrements(self, scales: Array | float, points: Array) -> Array:
        """The decrement of each round's scale * loss + barrier at its row of `points`."""
        basis, barrier = self.domain.basis, self.domain.barrier
        return newton_decrements(self.losses, basis, scales, points, barrier)

    def _path(self, start: float, moves: Array, errors: Array) -> Path:
        smoothness = self.losses.table("smoothness")
        return Path.of(start, moves, errors, self.minimiser_slopes, smoothness)
