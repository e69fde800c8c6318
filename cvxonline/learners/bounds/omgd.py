"""Theorems 1 and 2: regret when every round halves the distance to its minimisers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption, Constant, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.primitives import Array, norm
from cvxonline.learners import bounds
from cvxonline.learners.bounds import DYNAMIC, distance_bound, theorems
from cvxonline.regret.evidence import Evidence
from cvxonline.regret.run import Path, Run

if TYPE_CHECKING:
    from cvxonline.learners.omgd import OMGD

# A distance this small beside the points themselves says nothing about a contraction.
_NOISE = 1e-9
_Amount = TypeVar("_Amount", float, Array)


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


def multiple_step_guarantees(run: Run, learner: OMGD) -> Iterator[Guarantee]:
    """Theorem 1 and what follows from it; without strong convexity, Theorem 2."""
    steps, counts = run.trace["step"], run.trace["inner_steps"]
    smooth = run.constant("smoothness", learner.smoothness)
    convex = run.constant("strong_convexity", learner.strong_convexity)
    halving = _by_curvature(run, smooth, convex, 0.5, run.path)
    is_convex, is_smooth = convex.assumption.established, smooth.assumption.established
    yield from _by_path((theorems.PATH, theorems.SQUARED_PATH), run, smooth, halving)
    if is_convex or not is_smooth or learner.strong_convexity:
        yield from _consequences(run, smooth, halving)
    if is_convex and not halving.assumptions[-1].established:
        yield bounds.contraction_guarantee(run, steps, counts, smooth, convex)
    if is_smooth and (learner.growth or not (is_convex or learner.strong_convexity)):
        found = _semi_strong(run, smooth, learner.growth)
        forms = theorems.MEASURED_CONTRACTION if found.is_measured else theorems.SEMI_STRONG
        yield from _by_path(forms, run, smooth, found)
        if found.is_measured:
            yield _inner_descent(run, smooth)
    if (counts == 1).all():
        yield from bounds.descent_guarantees(run, steps)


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
        missed = np.cumsum(counts * run.projection_errors(steps) * slopes)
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
