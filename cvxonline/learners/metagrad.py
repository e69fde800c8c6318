"""MetaGrad: Newton steps at many rates, mixed so that no curvature need be known."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxonline.core.calls import interpreted
from cvxonline.core.guarantee import Constant, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import (
    Array,
    diagonal,
    join,
    largest,
    matvec,
    norm,
    outer,
    scale_rows,
    split,
    total,
    vecmat,
)
from cvxonline.core.protocols import ConvexSet, LossOracle
from cvxonline.core.settings import require_count, require_positive
from cvxonline.learners import bounds
from cvxonline.learners.bounds import STATIC, theorems
from cvxonline.learners.metrics import is_same, zero_matrix
from cvxonline.learners.steps import grown_span
from cvxonline.regret.run import Run
from cvxonline.sets.domain import Domain


class State(NamedTuple):
    x: Array
    age: int  # the rounds since the last restart
    lipschitz: float  # G
    reach: float  # r
    origin: Array
    points: Array  # each expert's z
    scores: Array  # the logarithm of its weight times its rate, up to a constant
    inverses: Array  # the inverses of their B, one below the other
    curvature: Array  # the sum of g g' / G^2


@dataclass(frozen=True, kw_only=True)
class MetaGrad(Learner):
    """Plays a weighted mean of online Newton steps, at the rates eta = 2^-i / (2 r G).

    An expert at z descends s^2 - s, for s = eta * gradient @ (x - z), in the norm of
    B = I + 2 (eta r)^2 sum g g'. Its weight gains the factor exp(s - s^2), and counts eta times.
    A gradient that is longer than G sets G to twice its length, and restarts all from x. r starts
    at the loss's own scale, as in `OGD`. It doubles, with a restart, when x would get farther than
    r from the start or from an expert, and is the set's diameter once it is a quarter of that.
    Source: van Erven and Koolen (2016).

    Args:
        lipschitz: G, if known.
        horizon: T, by default 10,000. It sets the number of experts to 1 + log2(T) / 2, and the
            bound holds for any number of rounds.
        diameter: D, in place of r, for the textbook rates.
    """

    lipschitz: float | None = None
    horizon: int | None = None
    diameter: float | None = None

    def __post_init__(self) -> None:
        require_positive(self, "lipschitz", "diameter")
        require_count(self, "horizon")

    @cached_property
    def rates(self) -> Array:
        """Each expert's eta r G."""
        return 0.5 ** np.arange(1.0, math.ceil(math.log2(self.horizon or 10_000) / 2) + 2)

    @cached_property
    def log_prior(self) -> Array:
        """The logarithms of the first weights, which go as 1 / ((i + 1) (i + 2))."""
        ranks = np.arange(1.0, len(self.rates) + 1)
        return np.log((1 + 1 / ranks[-1]) / (ranks * (ranks + 1)))

    def init(self, x: Array, context: Context) -> State:
        zero_matrix(self, len(x))
        return self.restarted(x, float(self.lipschitz or 0.0), float(self.diameter or 0.0), x)

    def restarted(self, x: Array, limit: float, span: float, origin: Array) -> State:
        """The state that has seen nothing, and knows this G and r."""
        ones, identity = np.ones(len(self.rates)), diagonal(np.ones(len(x)))
        inverses = split(join(outer(ones, join(identity))), len(x))
        scores = self.log_prior + np.log(self.rates)
        return State(x, 0, limit, span, origin, outer(ones, x), scores, inverses, 0.0 * identity)

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        x, age, limit, span, origin, points, scores, inverses, curvature = state
        domain, rates = context.domain, self.rates
        gradient = domain.tangent(loss.gradient(x))
        length = norm(gradient)
        is_steep = not length <= limit
        if self.diameter is None and (is_steep or span == 0.0):
            span = grown_span(span, 0.0, True, x, loss, domain)
        if is_steep or limit * span == 0.0:
            return self.restarted(
                x + 0.0 * gradient, 2.0 * length if is_steep else limit, span, origin
            )
        gradient, stiffness = gradient / limit, 2.0 * rates * rates
        regrets = rates / span * matvec(x - points, gradient)
        scores = scores + regrets * (1.0 - regrets)
        curvature = curvature + outer(gradient, gradient)
        # B's condition is below T, so its inverse can be updated without losing digits.
        before = split(matvec(inverses, gradient), len(x))
        after = scale_rows(1.0 / (1.0 + stiffness * matvec(before, gradient)), before)
        inverses = inverses - outer(scale_rows(stiffness, after), before).reshape(inverses.shape)
        targets = points - scale_rows(span * rates * (1.0 - 2.0 * regrets), after)
        points = domain.project_many(targets)
        if not is_same(join(points), join(targets)):
            points = split(self.projected(targets, points, curvature, domain), len(x))
        weights = np.exp(scores - largest(scores))
        x = domain.project(vecmat(weights / total(weights), points))
        if self.diameter is None and span < domain.diameter:
            spread = max(norm(x - origin), largest(norm(points - x)))
            if spread > span:
                span = grown_span(span, 2.0 * spread, False, x, loss, domain)
                return self.restarted(state.x, limit, span, origin)
        return State(x, age + 1, limit, span, origin, points, scores, inverses, curvature)

    @interpreted
    def projected(
        self, targets: Array, nearest: Array, curvature: Array, domain: ConvexSet
    ) -> Array:
        """Each target's projection in its expert's norm, joined, given the Euclidean ones."""
        assert isinstance(domain, Domain)
        own = np.flatnonzero(~np.ravel(is_same(nearest, targets)))
        metrics = np.eye(len(curvature)) + 2 * self.rates[own, None, None] ** 2 * curvature
        points, outside = nearest.copy(), targets[own]
        points[own] = np.nan
        if domain.has_quadratic_route:
            found, _ = domain.minimise_quadratics(metrics, 0 * outside, outside, np.zeros(len(own)))
            points[own] = domain.repair(found) if np.isfinite(found).all() else np.nan
        for i, metric in zip(own, metrics, strict=True):
            if math.isnan(points[i, 0]):
                points[i] = domain.project_in_norm(targets[i], metric)
        return join(points)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """The least over the experts of eta V + (c + ln(1 / prior) + ln det B) / eta.

        V is the sum of (g'(x - u))^2. It counts between restarts, each of which costs |g| |x - u|.
        c is 1/2 while u is within r of where the experts started.
        """
        ages, limits, spans = run.trace["age"], run.trace["lipschitz"], run.trace["reach"]

        def bound() -> Interval:
            offsets = run.decisions - run.compared_points(STATIC)
            exact = (run.gradient_norms * norm(offsets))[ages == 0].sum() + run.slack(STATIC)
            for last in np.flatnonzero(ages > np.append(ages[1:], 0)):
                own = slice(last + 1 - int(ages[last]), last + 1)
                gradients, rates = run.gradients[own] / limits[last], self.rates
                span = spans[last]
                far = norm(offsets[own.start]) / span
                start = max(0.5, far * min(far / 2, 3.0))
                variance = np.square(np.vecdot(gradients, offsets[own]) / span).sum()
                spectrum = np.linalg.svdvals(gradients) ** 2
                volumes = np.log1p(outer(2 * rates**2, spectrum)).sum(axis=1)
                each = rates * variance + (start - self.log_prior + volumes) / rates
                exact += span * limits[last] * each.min()
            inexact = run.projection_errors(0.0) @ (limits / self.rates[-1])
            return Interval(exact, exact + inexact)

        constants = [
            Constant("r", float(spans[-1]), "measured"),
            Constant("G", float(limits[-1]), "measured"),
        ]
        assumptions = [bounds.within(run, self.diameter)] if self.diameter else []
        yield theorems.METAGRAD(STATIC, bound, assumptions, constants)
