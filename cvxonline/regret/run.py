"""A finished run with everything that a theorem may ask about it, worked out on first use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import SWITCHING_COST
from cvxonline.core.interval import Interval
from cvxonline.core.kinds import Route
from cvxonline.core.learner import Learner, outside_domain
from cvxonline.core.primitives import Array, norm
from cvxonline.core.tolerances import TERMS_ROUNDING
from cvxonline.losses.block import Block
from cvxonline.losses.touches import values_at
from cvxonline.minimise.recourse import naming_round, response_of, round_of, value_errors
from cvxonline.model.faced import faced
from cvxonline.model.instance import Comparator, Instance
from cvxonline.regret import DYNAMIC, STATIC
from cvxonline.regret.allowances import PROJECTION_ACCURACY, term_sizes
from cvxonline.regret.ceilings import regret_ceiling
from cvxonline.regret.evidence import Evidence, evidence
from cvxonline.regret.local_norms import LocalNorms, newton_decrements
from cvxonline.regret.paths import Path
from cvxonline.regret.played import Played
from cvxonline.regret.violations import Constraints
from cvxonline.sets.barrier import Barrier


class Run:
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

    is_against_chosen = False

    def __init__(
        self, instance: Instance, learner: Learner, played: Played, missing: Sequence[int] = ()
    ) -> None:
        instance = faced(instance, played.decisions)
        self.instance, self.learner, self.played = instance, learner, played
        self.domain, self.losses = instance.domain, instance.losses
        self.constraints, self.has_long_term = Constraints(self.losses), bool(self.losses.long_term)
        self.rounds, self.missing = len(played.decisions), missing
        self.state, self.trace = played.state, played.trace
        self._budgeted: dict[float, Any] = {}

    @cached_property
    def iterates(self) -> Array:
        """`state.x` at the start and after each round."""
        self.require_dense()
        trail = self.played.trail
        return self.played.iterates if trail is None else trail.rows(np.arange(self.rounds + 1))

    @cached_property
    def decisions(self) -> Array:
        """The points played."""
        return self.played.decisions if self.played.trail is None else self.iterates[:-1]

    @property
    def is_wide(self) -> bool:
        """Whether it is a sparse run whose dense decisions are built only if they are asked for."""
        return self.played.trail is not None and self.losses.is_wide

    def require_dense(self) -> None:
        """Raise if the run is wide."""
        if self.is_wide:
            size = f"{8 * self.rounds * self.domain.dimension / 1e9:,.1f} GB"
            raise Error(
                f"It needs {size} of dense decisions, which are not built unasked. Use "
                "result.regret(against=point), or problem.replay(result.decisions)."
            )

    @property
    def settings(self) -> list[str]:
        """The names of the settings that a guarantee must cover."""
        return [*self.instance.settings, *self.played.hearing.settings]

    @property
    def is_stated(self) -> bool:
        """Whether convexity and the curvatures rest on the user's word, as with `psd_wrap`."""
        costs = self.instance.costs
        return self.losses.is_stated or (costs is not None and costs.is_stated)

    @cached_property
    def loss_values(self) -> Array:
        """The loss paid in each round: for a bandit, the mean over the points that it queried."""
        if self.played.paid is not None:
            return self.played.paid
        with naming_round(lambda failure: round_of(failure, self.losses, self.decisions)):
            values = self._where_played(self.losses.values)
        if np.isinf(values).any() and not self.learner.recovers:
            raise outside_domain(self.learner, self.losses.name(int(np.isinf(values).argmax())))
        return values

    @cached_property
    def constraint_values(self) -> Array:
        """The same for the long-term constraints, with a row a round."""
        return self._where_played(self.constraints.values)

    def _where_played(self, function: Callable[[Array], Array]) -> Array:
        values, queried = function(self.played.decisions), self.played.queried
        if queried is not None:
            is_used = ~np.isnan(queried[:, :, 0])
            found = np.array([function(points) for points in queried.swapaxes(0, 1)])
            sums = np.where(is_used, found.T, 0.0).sum(axis=-1)
            values = np.where(is_used[:, 0], sums / np.maximum(is_used.sum(axis=1), 1), values.T).T
        if self.missing:
            values[np.isin(self.losses.first + 1 + np.arange(self.rounds), self.missing)] = 0.0
        return values

    @cached_property
    def charges(self) -> dict[str, Array]:
        """What each charge came to, by round."""
        return self.instance.paid(self.played.decisions, self.played.queried)

    @property
    def switching_costs(self) -> Array:
        """The cost of the move into each round."""
        return self.charges.get(SWITCHING_COST, np.zeros(self.rounds))

    @cached_property
    def costs(self) -> Array:
        """The loss and the charges together."""
        if self.played.trail is not None and not self.is_wide:
            # The allowances are for the rounding in these, and not in a sparse run's running sums.
            return self.losses.values(self.decisions)
        return sum(self.charges.values(), self.loss_values)

    def comparator(self, measure: str) -> Any:
        """The comparator of "static_regret" or "dynamic_regret"."""
        self.require_dense()
        instance = self.instance
        return instance.static_comparator if measure == STATIC else instance.dynamic_comparator

    def compared_points(self, measure: str) -> Array:
        """That comparator's point in each round."""
        if measure == DYNAMIC:
            return self.minimisers
        return np.broadcast_to(self.comparator(STATIC).point, self.decisions.shape)

    def gaps(self, measure: str) -> Array:
        """Each round's share of a regret, against the comparator's points."""
        standing = self.instance.standing_costs if measure == STATIC else 0.0
        return self.costs - self.comparator(measure).values - standing

    def regret(self, measure: str) -> Interval:
        """A proved bracket on "static_regret" or "dynamic_regret"."""
        return self._against(self.comparator(measure))

    def regrets_so_far(self, measure: str) -> Interval:
        """A bracket on the regret of each prefix, against the comparator of the whole run."""
        comparator, rounding = self.comparator(measure), np.cumsum(self.cost_roundings)
        if measure == DYNAMIC and comparator is self.instance.round_minima:
            gaps = self.costs - Interval(comparator.lower, comparator.upper)
        else:
            gaps = Interval.of(self.gaps(measure))
        so_far, whole = gaps.increasing(np.cumsum), self.regret(measure)
        below = np.cumsum(self.solve_errors[:, 0])
        lower, upper = so_far.lower + below - rounding, so_far.upper + rounding
        return Interval(np.append(lower[:-1], whole.lower), np.append(upper[:-1], whole.upper))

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

    def budgeted_regret(self, budget: float) -> Interval:
        """A proved bracket on the regret against the best path no longer than `budget`."""
        return self._against(self._within(budget))

    def budgeted_points(self, budget: float) -> Array:
        """That path."""
        comparator = self._within(budget)
        if comparator is self.instance.static_comparator:
            return self.compared_points(STATIC)
        return comparator.points

    def _within(self, budget: float) -> Any:
        self.require_dense()
        if budget not in self._budgeted:
            # This solves nothing yet, but refuses a problem on which a budget has no meaning.
            comparator: Comparator = self.instance.budgeted_comparator(budget)
            if budget == 0 or self.rounds == 1:
                comparator = self.instance.static_comparator
            else:
                with suppress(Error):
                    is_ample = self.moves.sum() <= budget
                    comparator = self.instance.dynamic_comparator if is_ample else comparator
            self._budgeted[budget] = comparator
        return self._budgeted[budget]

    def allowance(self, measure: str) -> float:
        """How much of a difference between a regret and its bound is put down to rounding."""
        return 4 * float(self.cost_roundings.sum() + np.sum(self.comparator(measure).rounding))

    def allowances(self, measure: str) -> Array:
        """The same for each prefix."""
        return 4 * (np.cumsum(self.cost_roundings) + np.cumsum(self.comparator(measure).rounding))

    def slack(self, measure: str) -> float:
        """How much more the true regret can be than that against the comparator's points.

        A bound that holds against any sequence, taken at those points, needs this added.
        """
        upper = self.regret(measure).upper
        if upper == np.inf:
            return np.inf
        return max(upper - float(self.gaps(measure).sum()) - self.allowance(measure), 0.0)

    @cached_property
    def gradients(self) -> Array:
        """The gradient at each decision, along the set's affine hull."""
        tangent = self.domain.tangent
        if any(each.program.kinks for each in self.losses.data_blocks):
            # At a kink rounding chooses the subgradient, so only the learner's own code will do.
            each = (self.losses[t].gradient(x) for t, x in enumerate(self.decisions))
            return np.array([tangent(gradient) for gradient in each])
        return self._swept[:, 1:]

    @cached_property
    def _swept(self) -> Array:
        """The `term_sizes` at each decision, then the gradient along the hull, from one pass."""

        def both(block: Block, x: Array) -> Array:
            gradient = block.by_round((sweep := block.sweep(x)).gradient(), 1)
            return np.column_stack([term_sizes(block, sweep), self.domain.tangent(gradient)])

        return self.losses.gather(both, self.decisions)

    @cached_property
    def gradient_norms(self) -> Array:
        """The length of each of `gradients`."""
        return norm(self.gradients)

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

    @property
    def minimisers(self) -> Array:
        """The dynamic comparator's points."""
        return self.comparator(DYNAMIC).points

    @cached_property
    def moves(self) -> Array:
        """How far `minimisers` move into each round; the first entry is 0."""
        return np.append(0.0, norm(np.diff(self.minimisers, axis=0)))

    @cached_property
    def functional_drift(self) -> Array:
        """f_t(x_t) - f_(t-1)(x_t) for each round; the first entry is 0."""
        return np.append(0.0, self.loss_values[1:] - self.next_values[:-1])

    @cached_property
    def next_values(self) -> Array:
        """Each round's loss at the iterate that came after it."""
        return self.losses.values(self.iterates[1:])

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

    @cached_property
    def is_feasible(self) -> Array:
        """Whether every point played in each round was in the set."""
        sets, queried = self.instance.sets, self.played.queried
        is_inside = sets.contains(self.decisions)
        for points in () if queried is None else queried.swapaxes(0, 1):
            is_inside = is_inside & sets.contains(
                np.where(np.isnan(points), self.decisions, points)
            )
        return is_inside

    @property
    def first_infeasible(self) -> int | None:
        """The position of the first round in which a point played was outside the set."""
        return None if self.is_feasible.all() else int(self.is_feasible.argmin())

    def regret_against(self, points: Array) -> float:
        """The regret against any flat sequence, or one point."""
        return float((self.costs - self.costs_of(points)).sum())

    def costs_of(self, points: Array) -> Array:
        """What those would have paid in each round."""
        point, points = points, np.broadcast_to(points, (self.rounds, points.shape[-1]))
        if self.is_wide and point.ndim == 1:
            values = values_at(self.losses, point)
        else:
            values = faced(self.instance, points).losses.values(points)
        if np.isinf(values).any():
            name = self.losses.name(int(np.isinf(values).argmax()))
            raise Error(f"The loss of {name} is infinite at the point given.")
        return sum(self.instance.paid(points).values(), values)

    @cached_property
    def cost_roundings(self) -> Array:
        """The allowance for rounding in each round's cost."""
        sizes = self._swept[:, 0]
        sizes = np.fmax(np.abs(self.costs), np.where(sizes < np.inf, sizes, 0.0))
        return TERMS_ROUNDING * np.where(sizes < np.inf, sizes, 0.0) + self.solve_errors[:, 1]

    @cached_property
    def solve_errors(self) -> Array:
        """For each loss that took a solve, how far below and above it the true one may be."""
        if not any(response_of(each.program) for each in self.losses.data_blocks):
            return np.zeros((self.rounds, 2))
        queried = () if self.played.queried is None else self.played.queried.swapaxes(0, 1)
        found = np.array([self.losses.gather(value_errors, x) for x in (self.decisions, *queried)])
        return np.column_stack([found[..., 0].min(axis=0), found[..., 1].max(axis=0)])

    def _against(self, comparator: Comparator) -> Interval:
        least = Interval(float(np.sum(comparator.lower)), float(np.sum(comparator.upper)))
        rounding = float(self.cost_roundings.sum())
        below = float(self.solve_errors[:, 0].sum())
        return float(self.costs.sum()) - least + Interval(below - rounding, rounding)

    def _path(self, start: float, moves: Array, errors: Array) -> Path:
        smoothness = self.losses.table("smoothness")
        return Path.of(start, moves, errors, self.minimiser_slopes, smoothness)
