"""Online multiple gradient descent: regret when each round halves the distance to minimisers."""

import math
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cache, cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption, Constant, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, norm
from cvxonline.core.protocols import LossOracle
from cvxonline.core.settings import Schedule, given, require_count, require_positive
from cvxonline.learners import bounds
from cvxonline.learners.bounds import DYNAMIC, distance_bound, theorems
from cvxonline.learners.edges import guarded_step, inside
from cvxonline.learners.steps import InverseSmoothness, Scheduled, SelfTuned, StepRule, scheduled_or
from cvxonline.regret.evidence import Evidence
from cvxonline.regret.paths import Path
from cvxonline.regret.run import Run

MOST_INNER_STEPS = 100_000
FEW_INNER_STEPS = 200
_TOO_MANY = (
    "OMGD would need more than 100,000 gradient steps a round, because the loss is badly "
    "conditioned or the step is short. Give inner_steps, scale the features, add a ridge term, or "
    "use OMNU, which conditioning does not affect."
)
# A distance this small beside the points themselves says nothing about a contraction.
_NOISE = 1e-9
_Amount = TypeVar("_Amount", float, Array)


class State(NamedTuple):
    x: Array
    step: float  # the step just taken
    inner_steps: int  # how many times
    energy: float  # these two serve only where the loss is not smooth; see OGD
    reach: float
    origin: Array


@dataclass(frozen=True)
class OMGD(Learner):
    """K projected gradient steps a round: enough to halve the distance to the loss's minimisers.

    The step 1/L and K come from the round's own loss. Where that is not smooth the step is OGD's
    self-tuned one, and where it has no curvature to go by K is 1. A proved curvature that asks
    for more than 100,000 steps is refused; one that is only a guide is then cut to 200 steps.
    Source: Zhang, Yang, Yi, Jin and Zhou (2017).

    Args:
        step: A number, an array, or a function of t = 1, 2, ...
        inner_steps: K.
        smoothness: L, if known for all rounds.
        strong_convexity: lambda, if known for all rounds.
        growth: beta, if known: each loss exceeds its minimum by beta/2 times the squared distance
            to its minimisers.
    """

    step: Schedule | None = None
    inner_steps: int | None = None
    _: KW_ONLY
    smoothness: float | None = None
    strong_convexity: float | None = None
    growth: float | None = None

    def __post_init__(self) -> None:
        require_positive(self, "step", "smoothness", "strong_convexity", "growth")
        require_count(self, "inner_steps")

    @cached_property
    def rule(self) -> StepRule:
        """What chooses the step."""
        if self.smoothness is not None:
            return scheduled_or(self.step, Scheduled(1.0 / self.smoothness))
        return scheduled_or(self.step, InverseSmoothness(otherwise=SelfTuned()))

    @cached_property
    def is_guarded(self) -> bool:
        """Whether the step is the default one, which keeps inside the loss's domain."""
        return self.step is None and self.smoothness is None

    @property
    def shuns_edges(self) -> bool:
        return self.is_guarded

    def init(self, x: Array, context: Context) -> State:
        return State(x, 0.0, 0, 0.0, 0.0, x)

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        x, domain = state.x, context.domain
        gradient, step, energy, reach = self.rule.update(state, x, loss.gradient(x), loss, context)
        count, is_self_tuned = given(self.inner_steps, 1), False
        if self.step is None or self.inner_steps is None:
            smoothness = loss.smoothness if self.smoothness is None else self.smoothness
            is_self_tuned = self.step is None and not 0.0 < smoothness < math.inf
            if self.inner_steps is None and smoothness < math.inf and step > 0.0:
                count = self._enough_steps(step, loss, domain.is_affine)
        for k in range(count):
            gradient = loss.gradient(x) if k else gradient
            if is_self_tuned:
                gradient = domain.tangent(gradient) if k else gradient
                x, step, kept = guarded_step(x, gradient, step, energy, loss, context)
                energy = energy if k else kept
            else:
                x, last = domain.project(x - step * gradient), x
                # At a fixed point the remaining steps would only repeat their solves.
                if domain.is_costly and norm(x - last) == 0.0:
                    break
        if self.is_guarded and loss.has_domain and not is_self_tuned:
            x = inside(x, context)
        return State(x, step, count, energy, reach, state.origin)

    def _enough_steps(self, step: float, loss: LossOracle, is_affine: bool) -> int:
        if self.growth is not None:
            needed = halving_steps(step, self.growth)
        elif self.strong_convexity is not None or loss.strong_convexity > 0.0:
            needed = halving_steps(step, given(self.strong_convexity, loss.strong_convexity)) / 2.0
        elif loss.growth > 0.0:
            needed = halving_steps(step, loss.growth)
            # Only a quadratic's growth on an affine set is proved; else no theorem needs that many.
            if not loss.is_quadratic or (needed > MOST_INNER_STEPS and not is_affine):
                needed = min(needed, FEW_INNER_STEPS)
        else:
            needed = 1.0
        if needed > MOST_INNER_STEPS:
            raise Error(_TOO_MANY)
        return math.ceil(needed)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """Theorem 1 and what follows from it; without strong convexity, Theorem 2."""
        steps, counts = run.trace["step"], run.trace["inner_steps"]
        smooth = run.constant("smoothness", self.smoothness)
        convex = run.constant("strong_convexity", self.strong_convexity)
        halving = _by_curvature(run, smooth, convex, 0.5, run.path)
        if self.is_guarded and self.inner_steps is None and run.state.energy > 0:
            halving.assumptions.insert(0, _not_only_ogd(smooth))
        is_convex, is_smooth = convex.assumption.established, smooth.assumption.established
        yield from _by_path((theorems.PATH, theorems.SQUARED_PATH), run, smooth, halving)
        if is_convex or not is_smooth or self.strong_convexity:
            yield from _consequences(run, smooth, halving)
        if is_convex:
            yield bounds.contraction_guarantee(run, steps, counts, smooth, convex)
        if is_smooth and (self.growth or not (is_convex or self.strong_convexity)):
            found = _semi_strong(run, smooth, self.growth)
            forms = theorems.MEASURED_CONTRACTION if found.is_measured else theorems.SEMI_STRONG
            yield from _by_path(forms, run, smooth, found)
            if found.is_measured:
                yield _inner_descent(run, smooth)
        if (counts == 1).all():
            yield from bounds.descent_guarantees(run, steps)
            yield from bounds.growing_guarantees(run, steps) if run.state.energy > 0 else ()


class _Contraction(NamedTuple):
    """That each round shrinks the distance to its minimisers by `factor`, and why."""

    factor: float
    path: Callable[[], Path]
    assumptions: list[Assumption]
    constants: list[Constant]
    is_measured: bool = False


def halving_steps(step: _Amount, growth: _Amount) -> _Amount:
    """How many steps halve the distance to the minimisers. Strong convexity needs half as many."""
    return (1.0 / step + growth) / growth * math.log(4.0)


def _not_only_ogd(smooth: Evidence) -> Assumption:
    statement = "every loss is smooth and curved; on the others OMGD takes only OGD's one step"
    return Assumption.each_round(statement, (smooth.values > 0) & (smooth.values < np.inf))


def _by_curvature(
    run: Run, smooth: Evidence, curvature: Evidence, share: float, path: Callable[..., Path]
) -> _Contraction:
    """The halving that follows from `share` of `halving_steps`."""
    steps, counts = run.trace["step"], run.trace["inner_steps"]
    assumptions = [
        curvature.assumption,
        smooth.assumption,
        bounds.short_steps(steps, smooth.values),
    ]
    if curvature.assumption.established:
        needed = share * halving_steps(steps, curvature.values) * (1 - bounds.ROUNDING)
        statement = "K is large enough to halve the distance"
        assumptions.append(Assumption.each_round(statement, counts >= needed, "measured"))
    inexact = cache(lambda: bounds.inexact_path(run, path(curvature.values), steps, counts))
    return _Contraction(0.5, inexact, assumptions, [curvature.constant, *_constants(run, smooth)])


def _semi_strong(run: Run, smooth: Evidence, stated: float | None) -> _Contraction:
    growth = run.constant("growth", stated)
    derived = _by_curvature(run, smooth, growth, 1.0, run.solution_path)
    if growth.assumption.established or stated is not None or not run.instance.is_plain:
        return derived
    statement = "every round moves closer to its minimisers, by a factor rho"
    try:
        own, following, _ = run.projections
    except Error as error:
        return derived._replace(assumptions=[Assumption.undefined(statement, error)])
    before, after = norm(run.decisions - own), norm(run.iterates[1:] - following)
    noise = _NOISE * (norm(run.decisions) + before.max())
    ratios = np.where(after > noise, (after - noise) / before, 0.0)
    factor = max(float(ratios.max()), 0.5)
    return _Contraction(
        factor,
        cache(lambda: run.measured_solution_path(noise)),
        [smooth.assumption, Assumption.each_round(statement, ratios < 1, "measured")],
        [Constant("rho", factor, "measured"), *_constants(run, smooth)],
        is_measured=True,
    )


def _inner_descent(run: Run, smooth: Evidence) -> Guarantee:
    """Without curvature, K short steps do as well on the loss just paid as one of K times that."""
    steps, counts = run.trace["step"], run.trace["inner_steps"]

    def bound() -> Interval:
        exact = distance_bound(run, DYNAMIC, steps * counts) + run.slack(DYNAMIC)
        inexact = bounds.projection_cost(run, DYNAMIC, steps) * float(counts.max())
        return bounds.drift_bound(run) + inexact + exact

    assumptions = [smooth.assumption, bounds.short_steps(steps, smooth.values)]
    return theorems.VARIATION_UNCURVED(DYNAMIC, bound, assumptions, _constants(run, smooth))


def _constants(run: Run, smooth: Evidence) -> list[Constant]:
    most = Constant("K", float(run.trace["inner_steps"].max()), "measured")
    return [smooth.constant, bounds.largest_gradient(run), most]


def _by_path(
    forms: tuple[theorems.Theorem, ...], run: Run, smooth: Evidence, found: _Contraction
) -> Iterator[Guarantee]:
    factor, path, assumptions, constants, is_measured = found

    def by_length() -> Interval:
        return bounds.path_bound(run, path(), factor) + path().slack

    def by_squares() -> Interval:
        return bounds.squared_path_bound(path(), factor, smooth.values) + path().slack

    for theorem, bound in zip(forms, (by_length, by_squares), strict=True):
        # With a contraction that is read off the run, the bound is true of any decisions.
        ceiling = bounds.true_of_any(bound) if is_measured else None
        yield theorem(DYNAMIC, bound, assumptions, constants, ceiling=ceiling)


def _consequences(run: Run, smooth: Evidence, halving: _Contraction) -> Iterator[Guarantee]:
    factor, path, assumptions, constants, _ = halving

    def variation() -> Interval:
        # An inexact projection raises a loss by at most its error times the slope nearby.
        steps, counts = run.trace["step"], run.trace["inner_steps"]
        slopes = run.gradient_norms + smooth.values * norm(np.diff(run.iterates, axis=0))
        missed = np.cumsum(counts * bounds.misses(run, steps) * slopes)
        return (bounds.drift_bound(run) + Interval(0.0, missed)) * 2.0

    def corollary() -> Interval:
        flat = path()._replace(pull=Interval(0.0, path().pull.upper))
        by_squares = bounds.squared_path_bound(flat, factor, smooth.values)
        return by_squares.minimum(bounds.path_bound(run, path(), factor))

    inside = list(assumptions)
    if bounds.is_worth_checking(run, assumptions):
        inside.append(bounds.flat_minimisers(run))
    yield theorems.INTERIOR(DYNAMIC, corollary, inside, constants)
    yield theorems.VARIATION(DYNAMIC, variation, assumptions, constants[:2])
