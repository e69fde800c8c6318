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
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import (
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
from cvxonline.learners.metrics import exp_concave_weight, is_same, nearest_in_norm, zero_matrix
from cvxonline.learners.quadratics import (
    curved_and_flat,
    diagonal_of,
    proximal_minimiser,
    resolution,
)
from cvxonline.learners.telescoping import STATIC, inverses

if TYPE_CHECKING:
    from cvxonline.losses.rounds import Loss
    from cvxonline.regret.run import Run
    from cvxonline.sets.domain import Domain

# A curvature below this share of the diagonal is too faint to solve with in one step.
_FAINT = 1e-9
_NOT_QUADRATIC = (
    "FollowTheLeader can follow the true leader only for linear and quadratic losses, since its "
    "state cannot hold a sum of others. Pass approximate=True to follow the leader of quadratic "
    "models that lie below the losses, or use ONS or OGD."
)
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

    That takes linear or quadratic losses, since a state of fixed size cannot hold the sum of
    others. Any other loss is refused, unless `approximate`.

    Args:
        regulariser: A number, an array, or a function of t = 1, 2, ... By default there is none.
        approximate: Replace any other loss by a quadratic that touches it at the decision and lies
            below it. Its curvature is the loss's strong convexity, or else what its exp-concavity
            gives, or else zero.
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
        x, earlier, modelled, curvature, slope, origin = state
        domain = context.domain
        if loss.is_quadratic:
            # Carrying the gradient back from a distant decision would cost it its digits.
            own, pull = loss.hessian(x), domain.tangent(loss.gradient(origin))
        elif self.approximate or modelled > 0:  # A saved run that has models in its sum goes on.
            gradient = domain.tangent(loss.gradient(x))
            own, modelled = _curvature_from_below(loss, gradient, domain.diameter), modelled + 1
            pull = gradient - matvec(own, x - origin)
        else:
            raise Error(_NOT_QUADRATIC)
        curvature, slope = curvature + own, slope + pull
        weight = 1.0 * scheduled(self.regulariser, context.t, 0.0)
        hessian = curvature + diagonal(np.full(len(x), weight))
        least = resolution(context.t, len(x))
        x, downhill = self._leader(domain, x, hessian, slope, origin, least)
        if norm(downhill) > 0.0 and not domain.is_bounded:
            # The earlier sum had a leader. So has this, unless the new loss falls without end.
            hidden = least * dot(diagonal_of(hessian), downhill * downhill)
            if weight < earlier or _falls(loss.value(origin), pull, own, downhill, hidden):
                raise Error(_NO_LEADER)
        return State(x, weight, modelled, curvature, slope, origin)

    def _leader(
        self, domain: Domain, x: Array, hessian: Array, slope: Array, origin: Array, least: float
    ) -> tuple[Array, Array]:
        """A minimiser of the quadratic with this Hessian, and this slope at `origin`.

        Then a direction in which it still falls with no curvature to be seen, or zeros.
        """
        gradient, level = domain.tangent(slope + matvec(hessian, x - origin)), 0.0 * x
        trace = total(diagonal_of(hessian))
        if not domain.is_solid:
            # Only the curvature along the set counts. Any across it leaves the minimisers alone.
            identity = diagonal(np.ones(len(x)))
            along = domain.tangent(identity)
            hessian = matmul(along, matmul(hessian, along)) + (identity - along) * (trace / len(x))
        newton = solve_definite(hessian, gradient, _FAINT)
        # A distant target would cost the projection its digits.
        if norm(newton) < 1e4 * domain.diameter:
            return nearest_in_norm(domain, x - newton, hessian), level
        if norm(gradient) == 0.0 or domain.diameter == 0.0:
            return x, level
        if trace == 0.0 and domain.is_bounded:
            return domain.extreme(-gradient), level
        terms = matvec(np.abs(hessian), np.abs(x) + np.abs(origin))
        noise = 4.0 * least * (np.abs(slope) + np.abs(gradient) + terms)
        both = self.curved_and_flat(hessian, gradient, least)
        target, downhill = x + both[: len(x)], both[len(x) :]
        is_level = -dot(gradient, downhill) <= dot(noise, np.abs(downhill))
        point = domain.project(target)
        if domain.is_affine or (is_level and is_same(point, target)):
            return point, level if is_level else downhill
        return proximal_minimiser(domain, x, hessian, gradient, noise, least)

    @interpreted
    def curved_and_flat(self, hessian: Array, gradient: Array, least: float) -> Array:
        """The function of this name, whose eigenvalues would be slow to compile."""
        return curved_and_flat(hessian, gradient, least)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """Regret is the regulariser's cost, plus what playing each leader a round late costs."""
        weights, is_exact = run.trace["regulariser"], not run.state.modelled
        name = "Follow the leader" if is_exact else "Follow the approximate leader"
        earlier = np.append(weights[0], weights[:-1])
        growing = Assumption.each_round(
            "the regulariser never falls", weights >= earlier, "measured"
        )

        def handicap() -> Interval:
            """The regulariser's cost, up to that of a curvature which rounding may hide."""
            if not (is_exact or weights.any()):
                return Interval.of(0.0)
            origin, least = run.iterates[0], resolution(run.rounds, run.domain.dimension)
            away = run.comparator(STATIC).point - origin
            squares = 2 * np.cumsum((run.iterates[1:] - origin) ** 2, axis=0) + away**2
            hidden = Interval(0.0, least * squares @ np.abs(run.state.curvature.diagonal()))
            return hidden + (
                weights * (away @ away) / 2 + run.slack(STATIC) if weights.any() else 0.0
            )

        def by_stability() -> Interval:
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


def _falls(value: float, gradient: Array, hessian: Array, direction: Array, hidden: float) -> bool:
    """Whether a quadratic falls along a direction too fast for a curvature of `hidden` to stop it.

    One that is bounded below has slope^2 <= 2 curvature (value - minimum). That height is taken to
    be within a few times its value, and what its entries can gain one at a time.
    """
    entries = diagonal_of(hessian)
    gains = gradient * gradient * (entries > 0.0) / (entries + (entries <= 0.0))
    return dot(gradient, direction) ** 2 > 64.0 * hidden * (abs(value) + total(gains))
