"""Following the leader: the decision that would have been best so far."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from cvxonline.core.calls import interpreted
from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption, Guarantee
from cvxonline.core.learner import Context, Learner
from cvxonline.core.notices import warn
from cvxonline.core.primitives import (
    EPSILON,
    Array,
    diagonal,
    dot,
    matmul,
    matvec,
    norm,
    outer,
    solve_definite,
    total,
)
from cvxonline.core.settings import require_positive, scheduled
from cvxonline.learners import bounds
from cvxonline.learners.metrics import exp_concave_weight, nearest_in_norm, zero_matrix
from cvxonline.learners.telescoping import STATIC, inverses

if TYPE_CHECKING:
    from cvxonline.losses.rounds import Loss
    from cvxonline.regret.run import Run
    from cvxonline.sets.domain import Domain

# A curvature below this share of the diagonal is too faint to solve with in one step.
_FAINT = 1e-9
# How much of a sum of many gradients is put down to rounding.
_NOISE = 1e-12
_MOST_PROXIMAL_STEPS = 200
_NO_LEADER = (
    "FollowTheLeader has no leader to follow: the sum of the losses so far, or of their models, "
    "is unbounded below. Give it a regulariser, or bound the feasible set."
)


class State(NamedTuple):
    x: Array
    regulariser: float  # its weight in the choice of x
    modelled: int  # how many losses were not quadratic
    curvature: Array  # the Hessian of the sum so far
    slope: Array  # its gradient at the origin
    origin: Array  # the first decision


@dataclass(frozen=True)
class FollowTheLeader(Learner):
    """x <- a minimiser of the sum of the losses so far, plus regulariser * |x - x_1|^2 / 2.

    That is exact for linear and quadratic losses. A state of fixed size cannot hold the sum of
    others, so each is replaced by a quadratic that touches it at the decision and lies below it.
    Its curvature is the loss's strong convexity, or else what its exp-concavity gives, or else
    zero. The learner then follows the approximate leader, and warns that it does.

    Args:
        regulariser: A number, an array, or a function of t = 1, 2, ... By default there is none.
        approximate: True accepts the approximate leader without a warning.
    """

    regulariser: Any = None
    _: KW_ONLY
    approximate: bool = False

    schedules: ClassVar[tuple[str, ...]] = ("regulariser",)

    def __post_init__(self) -> None:
        if np.ndim(self.regulariser) or self.regulariser != 0:
            require_positive(self, "regulariser")

    def init(self, x: Array, context: Context) -> State:
        return State(x, 0.0, 0, zero_matrix(self, len(x)), np.zeros_like(x), x)

    def update(self, state: State, loss: Loss, context: Context) -> State:
        x, _, modelled, curvature, slope, origin = state
        domain = context.domain
        gradient = domain.tangent(loss.gradient(x))
        if loss.is_quadratic:
            own = loss.hessian(x)
        else:
            if not (modelled or self.approximate):
                self.warn_of_model(x)
            own, modelled = _curvature_from_below(loss, gradient, domain.diameter), modelled + 1
        curvature, slope = curvature + own, slope + gradient - matvec(own, x - origin)
        weight = 1.0 * scheduled(self.regulariser, context.t, 0.0)
        hessian = curvature + diagonal(np.full(len(x), weight))
        x = _leader(domain, x, hessian, slope, origin)
        return State(x, weight, modelled, curvature, slope, origin)

    @interpreted
    def warn_of_model(self, x: Array) -> Array:
        """Say that the leader is approximate. Compiled code needs a vector back."""
        warn(
            "FollowTheLeader is exact only for linear and quadratic losses. Here it follows the "
            "approximate leader: the minimiser of quadratic models that lie below the losses. "
            "Pass approximate=True to accept that."
        )
        return x

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """Regret is the regulariser's cost, plus what playing each leader a round late costs."""
        weights, is_exact = run.trace["regulariser"], not run.state.modelled
        name = "Follow the leader" if is_exact else "Follow the approximate leader"
        earlier = np.append(weights[0], weights[:-1])
        growing = Assumption.each_round(
            "the regulariser never falls", weights >= earlier, "measured"
        )

        def handicap() -> Any:
            if not weights.any():
                return 0.0
            distance = norm(run.comparator(STATIC).point - run.iterates[0])
            return weights * distance**2 / 2 + run.slack(STATIC)

        def by_stability() -> Array:
            if is_exact:
                return handicap() + np.cumsum(run.loss_values - run.next_values)
            return handicap() - np.cumsum(np.vecdot(run.gradients, np.diff(run.iterates, axis=0)))

        yield Guarantee(f"{name}, stability", STATIC, by_stability, [growing])
        convexity = earlier + np.cumsum(run.losses.table("strong_convexity"))
        curved = Assumption.each_round("the sum so far is strongly convex", convexity > 0)
        yield Guarantee(
            f"{name}, strongly convex sums",
            STATIC,
            lambda: handicap() + np.cumsum(run.gradient_norms**2 * inverses(convexity)) / 2,
            [growing, curved],
            [bounds.largest_gradient(run)],
        )


def _curvature_from_below(loss: Loss, gradient: Array, diameter: float) -> Array:
    """The Hessian of a quadratic that has this gradient, and lies below the loss on the set."""
    length = norm(gradient)
    if loss.strong_convexity > 0.0 or not 0.0 < length * diameter < math.inf:
        return diagonal(np.full(len(gradient), loss.strong_convexity))
    return outer(exp_concave_weight(loss.exp_concavity, length, diameter) * gradient, gradient)


def _leader(domain: Domain, x: Array, hessian: Array, slope: Array, origin: Array) -> Array:
    """A minimiser over the set of the quadratic with this Hessian, and this slope at `origin`."""
    gradient = domain.tangent(slope + matvec(hessian, x - origin))
    trace = total(_diagonal_of(hessian))
    if not domain.is_solid:
        # Only the curvature along the set counts. Any across it leaves the minimisers alone.
        identity = diagonal(np.ones(len(x)))
        along = domain.tangent(identity)
        hessian = matmul(along, matmul(hessian, along)) + (identity - along) * (trace / len(x))
    newton = solve_definite(hessian, gradient, _FAINT)
    # A distant target would cost the projection its digits.
    if norm(newton) < 1e4 * domain.diameter:
        return nearest_in_norm(domain, x - newton, hessian)
    if norm(gradient) == 0.0 or domain.diameter == 0.0:
        return x
    if trace == 0.0 and domain.is_bounded:
        return domain.extreme(-gradient)
    sizes = np.abs(slope) + np.abs(gradient) + matvec(np.abs(hessian), np.abs(x) + np.abs(origin))
    return _proximal_leader(domain, x, hessian, gradient, _NOISE * sizes)


def _proximal_leader(
    domain: Domain, x: Array, hessian: Array, gradient: Array, noise: Array
) -> Array:
    """The same for a singular Hessian: proximal steps, until they gain no more than noise would."""
    entries, pull = _diagonal_of(hessian), norm(gradient)
    trace = total(entries) if total(entries) > 0.0 else pull / (1.0 + norm(x))
    # Damping all entries alike leads to the minimiser nearest x, but would stall the faintest.
    damping, share = np.minimum(1e3 * entries + trace * (entries <= 0.0), trace), 1e-2
    for _ in range(_MOST_PROXIMAL_STEPS):
        # Light damping lets rounding move x along the minimisers, so it comes only if needed.
        share = max(share / 10.0, _FAINT)
        metric = hessian + diagonal(share * damping + 1e-4 * pull / domain.diameter)
        point = nearest_in_norm(domain, x - solve_definite(metric, gradient, 0.0), metric)
        move = point - x
        change = matvec(hessian, move)
        rounding = dot(noise, np.abs(move)) + 4 * EPSILON * dot(np.abs(gradient), np.abs(x))
        gain = -dot(gradient + change / 2.0, move)
        if not gain > rounding:
            return point if gain > -rounding else x
        x, gradient = point, gradient + change
    if not domain.is_bounded:
        raise Error(_NO_LEADER)
    return x


def _diagonal_of(matrix: Array) -> Array:
    entries = np.empty(len(matrix))
    for k in range(len(matrix)):
        entries[k] = matrix[k, k]
    return entries
