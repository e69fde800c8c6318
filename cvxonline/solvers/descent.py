"""Minimising many smooth problems at once over a set, by Newton steps."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from cvxonline.core.kinds import Kind
from cvxonline.core.primitives import Array, diagonal, diagonal_of, norm, outer, solve
from cvxonline.core.rounding import power_of_two
from cvxonline.solvers.linear import Cut
from cvxonline.solvers.objective import Objective
from cvxonline.solvers.secular import WELL_CONDITIONED, steps_in_ball

# Armijo's rule: a step must gain this share of what its slope promises.
SUFFICIENT = 1e-4
# A change of a value or a point by this share is its rounding.
NOISE = 1e-14
# The share of its diagonal that makes a semidefinite matrix definite in spite of rounding.
_RIDGE = 1e-13
# A zero on a diagonal becomes this share of the largest entry, or the second if all are zero.
_FLAT, _LEAST_DIAGONAL = 1e-30, 1e-200
# Damping lets a step in a flat direction go the inverse of this many radii: at first, and at last.
_FIRST_DAMPING, _LAST_DAMPING = 1e-4, 1e-10
# Newton's method ends on a step of this share of the point. After a pure step the error is its
# square; after any other it is about the step itself.
_LAST_PURE_STEP, _LAST_STEP = 1e-8, 1e-13
# A step whose fall is exponential to within this share is followed by one so many times as long.
_EXPONENTIAL, _BOLDER = 0.1, 3.0
# A point this far out is on its way to infinity, and soon its square would overflow.
ESCAPED = 1e60
# From this many problems on a ball, `steps_in_ball` is faster than their eigenvalues.
_MANY = 150


class Quadratic(Protocol):
    """What Newton's method needs of the problems' sets. See `sets.domain.Domain`."""

    def take(self, rows: Array, /) -> Quadratic: ...
    def minimise_quadratics(
        self, hessians: Array, gradients: Array, points: Array, damping: Array, /
    ) -> tuple[Array, Cut | None]: ...


class Unconstrained:
    """No set at all."""

    def take(self, rows: Array) -> Unconstrained:
        """Itself."""
        return self

    def minimise_quadratics(
        self, hessians: Array, gradients: Array, points: Array, damping: Array
    ) -> tuple[Array, None]:
        """Where Newton's steps lead."""
        return points - newton_steps(hessians, gradients, damping), None


def newton(
    objective: Objective,
    domain: Quadratic,
    start: Array,
    radii: Array,
    curvature: Array,
    limit: int = 100,
    alone: bool = False,
) -> tuple[Array, Cut]:
    """Newton's method, each step the least of the quadratic model over the set.

    `radii` are typical distances to the answers, and `curvature` lower bounds on the Hessians.
    A problem whose start has no finite value stays where it is. If they are `alone`, not even the
    rounding of one problem depends on the others.
    """
    points, values = start.copy(), objective.value(start)
    cut = Cut.trivial(points.shape)
    noise, previous = NOISE * np.abs(values), np.full(len(points), np.inf)
    programs = [part.block.program for part in objective.parts]
    is_quadratic = all(program.is_quadratic for program in programs)
    # A slope that is infinite at an edge, as entropy's is, would trap a step that landed on it.
    has_edge = any(p.has_edge for p in programs) and not isinstance(domain, Unconstrained)
    active, boldness = np.flatnonzero(np.isfinite(values)), np.ones(len(points))
    is_bounded = getattr(domain, "diameter", np.inf) < np.inf
    if not len(active):
        return points, cut
    objective, domain = objective.take(active), domain.take(active)
    for iteration in range(limit):
        here = points[active]
        (gradients, hessians), before = objective.derivatives(here), values[active]
        if (is_bold := boldness[active] > 1).any():
            hessians = hessians / boldness[active, None, None]
        sizes = np.maximum(norm(here), norm(here - start[active]))
        reach = np.maximum(radii[active], sizes)
        # Damping keeps a model that is flat in some direction solvable, and fades as we go on.
        fading = max(_FIRST_DAMPING * 0.3 ** max(iteration - 3, 0), _LAST_DAMPING)
        damping = np.maximum(fading * norm(gradients) / reach - curvature[active], 0.0)
        traces = np.einsum("...ii->...", hessians)
        if is_bounded:
            # A slope that is all rounding would send the point wandering along flat directions.
            damping += traces * (norm(gradients) * reach < NOISE * np.abs(before))
        is_accurate = traces <= WELL_CONDITIONED * curvature[active]
        is_easy = is_accurate & (curvature[active] > 0) & (not alone)
        targets, found = _model_minima(domain, is_easy, hessians, gradients, here, damping)
        steps = targets - here
        usable = np.isfinite(steps).all(axis=1)
        steps[~usable] = 0.0
        if found is not None:
            for kept, new in zip(cut, found, strict=True):
                kept[active[usable]] = new[usable]
        slopes, lengths = np.vecdot(gradients, steps), norm(steps)
        floor = noise[active] + NOISE * (np.abs(values[active]) + norm(gradients) * sizes)
        if is_quadratic:
            points[active] = np.where(usable[:, None], targets, here)
            shares = np.ones(len(active))
        else:
            search = here, steps * (0.99 if has_edge else 1.0), values[active] + floor, slopes
            points[active], values[active], shares = line_search(objective, *search)
        is_pure = (damping == 0) & (shares == 1) & is_accurate & (not has_edge)
        if is_bounded and not is_quadratic:
            is_pure &= ~is_bold
            # Down an exponential tail each step gains one factor of e, and is no rounding.
            falls = np.log(values[active] / before) / (slopes / before)
            is_tail = (shares == 1) & (-slopes > before / 2) & (np.abs(falls - 1) < _EXPONENTIAL)
            boldness[active] = np.where(is_tail, _BOLDER * boldness[active], 1.0)
            if len(bold := np.flatnonzero(is_tail | is_bold)):
                noise[active[bold]] = objective.take(bold).minorant(points[active[bold]]).rounding
                shares[bold[np.abs(values[active[bold]]) <= noise[active[bold]]]] = 0.0
        last = np.where(is_pure, np.inf if is_quadratic else _LAST_PURE_STEP, _LAST_STEP)
        enough = last * (sizes + lengths)
        stalled = (-slopes <= floor) & (lengths > 0.9 * previous[active])
        previous[active] = lengths
        going = np.flatnonzero((lengths > enough) & ~stalled & (shares > NOISE) & (sizes < ESCAPED))
        if not len(going):
            break
        active, objective, domain = active[going], objective.take(going), domain.take(going)
    return points, cut


def _model_minima(domain: Any, is_easy: Array, *models: Array) -> tuple[Array, Cut | None]:
    """`domain.minimise_quadratics`, by a short cut for many well-conditioned models on a ball."""
    if getattr(domain, "kind", None) is not Kind.BALL or is_easy.sum() < _MANY:
        return domain.minimise_quadratics(*models)
    hessians, gradients, points = (each if is_easy.all() else each[is_easy] for each in models[:3])
    targets = np.full_like(models[2], np.nan)
    targets[is_easy] = points + steps_in_ball(
        hessians, gradients, points - domain.middle, domain.radius
    )
    if (is_left := ~np.isfinite(targets.sum(axis=1))).any():
        targets[is_left], _ = domain.minimise_quadratics(*(each[is_left] for each in models))
    return targets, None


def newton_steps(hessians: Array, gradients: Array, damping: Array) -> Array:
    """The solutions of (H + damping) s == g; NaN where H is not finite."""
    is_finite = np.isfinite(hessians.sum(axis=(1, 2)))
    if not is_finite.all():
        hessians = np.where(is_finite[:, None, None], hessians, np.eye(gradients.shape[-1]))
    hessians = damped(hessians, damping)
    units = 1 / power_of_two(np.sqrt(diagonal_of(hessians)))
    gradients = np.where(is_finite[:, None], gradients, np.nan)
    try:
        return units * solve(hessians := hessians * outer(units, units), units * gradients)
    except np.linalg.LinAlgError:
        # A curvature that is a difference, as a softmax's is, may be all rounding.
        return units * np.matvec(np.linalg.pinv(hessians), units * gradients)


def damped(hessians: Array, damping: Array) -> Array:
    """The matrices plus `damping`, and just enough more to outweigh each entry's rounding."""
    entries = np.abs(diagonal_of(hessians))
    floor = (entries == 0) * (_FLAT * entries.max(axis=-1, keepdims=True)) + _LEAST_DIAGONAL
    return hessians + diagonal(damping[:, None] + _RIDGE * entries + floor)


def line_search(
    objective: Objective, points: Array, steps: Array, ceilings: Array, slopes: Array
) -> tuple[Array, Array, Array]:
    """The points reached, their values, and the share of each step taken, 0 if none would do."""
    reached, values, shares = points.copy(), ceilings.copy(), np.ones(len(points))
    pending = np.arange(len(points))
    for _ in range(40):
        share, slope = shares[pending], slopes[pending]
        trial = points[pending] + share[:, None] * steps[pending]
        found = objective.value(trial)
        excess = found - ceilings[pending] - share * slope
        good = excess <= -(1 - SUFFICIENT) * share * slope
        reached[pending[good]], values[pending[good]] = trial[good], found[good]
        # The least of the parabola through what is known, kept within sensible limits.
        shrink = np.clip(np.nan_to_num(-0.5 * share * slope / excess), 0.05, 0.5)
        shares[pending] = np.where(good, share, share * np.where(found < np.inf, shrink, 0.5))
        if good.all():
            return reached, values, shares
        pending, objective = pending[~good], objective.take(np.flatnonzero(~good))
    shares[pending] = 0.0
    return reached, values, shares
