"""Following the leader: the decision that would have been best so far."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, NamedTuple, cast

import numpy as np
from scipy.linalg.lapack import dtpqrt

from cvxonline.core.calls import interpreted
from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import (
    Array,
    diagonal,
    largest,
    matmul,
    matvec,
    norm,
    outer,
    solve_definite,
    total,
    transpose,
)
from cvxonline.core.protocols import ConvexSet, LossOracle
from cvxonline.core.settings import Schedule, require_positive, scheduled
from cvxonline.learners import bounds
from cvxonline.learners.bounds import STATIC, inverses, theorems
from cvxonline.learners.metrics import exp_concave_weight, is_same, zero_matrix
from cvxonline.learners.quadratics import FAINT, Squares, minimiser, resolution
from cvxonline.regret.run import Run
from cvxonline.sets.domain import Domain

# LAPACK reflects this many columns at a time.
_PANEL = 8
# A target more than this many diameters away would cost the projection its digits.
_DISTANT = 1e4
_NOT_QUADRATIC = (
    "FollowTheLeader can follow the true leader only for linear and quadratic losses, since its "
    "state cannot hold a sum of others. Pass approximate=True to follow the leader of quadratic "
    "models that lie below the losses, or use ONS or OGD."
)


class State(NamedTuple):
    x: Array
    regulariser: float  # its weight in the choice of x
    modelled: int  # how many losses were not quadratic
    # The sum so far is |root @ (x, 1)|^2 / 2 + x' curvature x / 2 + tilt @ x, and a constant.
    root: Array  # upper triangular
    curvature: Array
    tilt: Array
    origin: Array  # the first decision


@dataclass(frozen=True)
class FollowTheLeader(Learner):
    """x <- a minimiser of the sum of the losses so far, plus regulariser * |x - x_1|^2 / 2.

    That takes linear or quadratic losses, since a state of fixed size cannot hold the sum of
    others. Any other loss is refused, unless `approximate`.
    Source: Kalai and Vempala (2005); Hazan, Agarwal and Kale (2007).

    Args:
        regulariser: A number, an array, or a function of t = 1, 2, ... By default there is none.
        approximate: Replace any other loss by a quadratic that touches it at the decision and lies
            below it. Its curvature is the loss's strong convexity, or else what its exp-concavity
            gives, or else zero.
    """

    regulariser: Schedule | None = None
    _: KW_ONLY
    approximate: bool = False

    schedules: ClassVar[tuple[str, ...]] = ("regulariser",)

    def __post_init__(self) -> None:
        if not (np.isscalar(self.regulariser) and self.regulariser == 0):
            require_positive(self, "regulariser")

    def init(self, x: Array, context: Context) -> State:
        curvature, root = zero_matrix(self, len(x)), np.zeros((len(x) + 1, len(x) + 1))
        return State(x, 0.0, 0, root, curvature, np.zeros_like(x), x)

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        x, _, modelled, root, curvature, tilt, origin = state
        domain = context.domain
        if loss.is_quadratic:
            rows, own, pull = loss.squares(x)
            if len(rows):
                root = self.with_rows(root, rows)
        elif self.approximate or modelled > 0:  # A saved run that has models in its sum goes on.
            gradient = domain.tangent(loss.gradient(x))
            own, modelled = _curvature_from_below(loss, gradient, domain.diameter), modelled + 1
            pull = gradient - matvec(own, x)
        else:
            raise Error(_NOT_QUADRATIC)
        curvature, tilt = curvature + own, tilt + pull
        weight = 1.0 * scheduled(self.regulariser, context.t, 0.0)
        hessian, slope = curvature, tilt
        if weight > 0.0:
            hessian, slope = curvature + diagonal(np.full(len(x), weight)), tilt - weight * origin
        leader = _plain_leader(domain, x, root, hessian, slope)
        if math.isnan(leader[0]):
            least = resolution(context.t, len(x))
            leader = self.careful_leader(domain, x, root, hessian, slope, least)
        return State(leader, weight, modelled, root, curvature, tilt, origin)

    @interpreted
    def careful_leader(
        self, domain: ConvexSet, x: Array, root: Array, hessian: Array, slope: Array, least: float
    ) -> Array:
        """The leader from the factor itself, whose singular values would be slow to compile."""
        return minimiser(Squares.of(root, hessian, slope, least), cast(Domain, domain), x)

    def with_rows(self, root: Array, rows: Array) -> Array:
        """The triangular factor of `root` and `rows`, one above the other."""
        return np.ascontiguousarray(dtpqrt(0, min(len(root), _PANEL), root, rows)[0])

    def with_rows_compiled(self, root: Array, rows: Array) -> Array:
        root, rows = root.copy(), rows.copy()
        for row in range(len(rows)):
            for k in range(len(root)):
                if rows[row, k] != 0.0:
                    length = math.sqrt(root[k, k] ** 2 + rows[row, k] ** 2)
                    cosine, sine = root[k, k] / length, rows[row, k] / length
                    for j in range(k, len(root)):
                        above, below = root[k, j], rows[row, j]
                        root[k, j] = cosine * above + sine * below
                        rows[row, j] = cosine * below - sine * above
        return root

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """Regret is the regulariser's cost, plus what playing each leader a round late costs."""
        weights, is_exact = run.trace["regulariser"], not run.state.modelled
        stability, curved_sums = theorems.LEADER if is_exact else theorems.APPROXIMATE_LEADER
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
            entries = np.abs(run.state.curvature.diagonal()) + norm(run.state.root.T[:-1]) ** 2
            hidden = Interval(0.0, least * squares @ entries)
            return hidden + (
                weights * (away @ away) / 2 + run.slack(STATIC) if weights.any() else 0.0
            )

        def by_stability() -> Interval:
            if is_exact:
                return handicap() + np.cumsum(run.loss_values - run.next_values)
            return handicap() - np.cumsum(np.vecdot(run.gradients, np.diff(run.iterates, axis=0)))

        yield stability(STATIC, by_stability, [growing])
        convexity = earlier + np.cumsum(run.losses.table("strong_convexity"))
        curved = Assumption.each_round("the sum so far is strongly convex", convexity > 0)
        yield curved_sums(
            STATIC,
            lambda: handicap() + np.cumsum(run.gradient_norms**2 * inverses(convexity)) / 2,
            [growing, curved],
            [bounds.largest_gradient(run)],
        )


def _curvature_from_below(loss: LossOracle, gradient: Array, diameter: float) -> Array:
    """The Hessian of a quadratic that has this gradient, and lies below the loss on the set."""
    length = norm(gradient)
    if loss.strong_convexity > 0.0 or not 0.0 < length * diameter < math.inf:
        return diagonal(np.full(len(gradient), loss.strong_convexity))
    return outer(exp_concave_weight(loss.exp_concavity, length, diameter) * gradient, gradient)


def _plain_leader(domain: ConvexSet, x: Array, root: Array, curvature: Array, tilt: Array) -> Array:
    """The leader by one step of Newton's method, or NaN where the Hessian is too coarse for it."""
    count, hessian, gradient = len(x), curvature, tilt
    if root.any():
        product = matmul(transpose(root), root)
        hessian, gradient = curvature + product[:count, :count], tilt + product[count, :count]
    # A step from a distant decision would cost the leader its digits.
    start, entries = 0.0 * x, np.diag(hessian)
    if not domain.is_solid:
        # Only the curvature along the set counts. Any across it leaves the minimisers alone.
        start, gradient = x, domain.tangent(gradient + matvec(hessian, x))
        identity = diagonal(np.ones(count))
        along = domain.tangent(identity)
        hessian = matmul(along, matmul(hessian, along)) + (identity - along) * (
            total(entries) / count
        )
    target = start - solve_definite(hessian, gradient, FAINT)
    if norm(target - x) < _DISTANT * domain.diameter:
        nearest = domain.project(target)
        if domain.is_solid and is_same(nearest, target):
            return nearest
        if largest(-entries) < -FAINT * largest(entries):
            return nearest if is_same(nearest, target) else domain.project_in_norm(target, hessian)
    elif domain.diameter == 0.0:
        return x
    elif total(entries) == 0.0 and domain.is_bounded:
        return domain.extreme(-gradient) if norm(gradient) > 0.0 else x
    return np.full(count, np.nan)
