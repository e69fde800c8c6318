"""What a finished run played and paid, which takes no comparator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import SWITCHING_COST
from cvxonline.core.learner import Learner, outside_domain
from cvxonline.core.primitives import Array, norm
from cvxonline.core.tolerances import TERMS_ROUNDING
from cvxonline.losses.block import Block
from cvxonline.losses.touches import values_at
from cvxonline.minimise.recourse import naming_round, response_of, round_of, value_errors
from cvxonline.model.faced import faced
from cvxonline.model.instance import Instance
from cvxonline.regret.allowances import term_sizes
from cvxonline.regret.played import Played
from cvxonline.regret.violations import Constraints


class Ledger:
    """See `Run`."""

    def __init__(
        self, instance: Instance, learner: Learner, played: Played, missing: Sequence[int] = ()
    ) -> None:
        instance = faced(instance, played.decisions)
        self.instance, self.learner, self.played = instance, learner, played
        self.domain, self.losses = instance.domain, instance.losses
        self.constraints, self.has_long_term = Constraints(self.losses), bool(self.losses.long_term)
        self.rounds, self.missing = len(played.decisions), missing
        self.state, self.trace = played.state, played.trace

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

    @cached_property
    def next_values(self) -> Array:
        """Each round's loss at the iterate that came after it."""
        return self.losses.values(self.iterates[1:])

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
