"""Minimising many smooth problems at once over a set, by Newton or gradient steps."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from cvxonline.core.primitives import Array, diagonal, diagonal_of, norm, outer, solve
from cvxonline.core.rounding import power_of_two
from cvxonline.core.tolerances import LEAST_DIVISOR
from cvxonline.solvers.linear import Cut
from cvxonline.solvers.objective import Objective

# Armijo's rule: a step must gain this share of what its slope promises.
_SUFFICIENT = 1e-4
# A change of a value or a point by this share is its rounding.
_NOISE = 1e-14
# The share of its diagonal that makes a semidefinite matrix definite in spite of rounding.
_RIDGE = 1e-13
# A zero on a diagonal becomes this share of the largest entry, or the second if all are zero.
_FLAT, _LEAST_DIAGONAL = 1e-30, 1e-200
# Damping lets a step in a flat direction go the inverse of this many radii: at first, and at last.
_FIRST_DAMPING, _LAST_DAMPING = 1e-4, 1e-10
# A Hessian whose trace is within this factor of its least eigenvalue gives accurate steps.
_WELL_CONDITIONED = 1e4
# Newton's method ends on a step of this share of the point. After a pure step the error is its
# square; after any other it is about the step itself.
_LAST_PURE_STEP, _LAST_STEP = 1e-8, 1e-13
# A point this far out is on its way to infinity, and soon its square would overflow.
_ESCAPED = 1e60


class Quadratic(Protocol):
    """What Newton's method needs of the problems' sets. See `sets.domain.Domain`."""

    def take(self, rows: Array, /) -> Quadratic: ...
    def minimise_quadratics(
        self, hessians: Array, gradients: Array, points: Array, damping: Array, /
    ) -> tuple[Array, Cut | None]: ...


class Projecting(Protocol):
    """What gradient steps need of them."""

    def take(self, rows: Array, /) -> Projecting: ...
    def project_many(self, rows: Array, /) -> Array: ...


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
) -> tuple[Array, Cut]:
    """Newton's method, each step the least of the quadratic model over the set.

    `radii` are typical distances to the answers, and `curvature` lower bounds on the Hessians.
    A problem whose start has no finite value stays where it is.
    """
    points, values = start.copy(), objective.value(start)
    cut = Cut.trivial(points.shape)
    noise, previous = _NOISE * np.abs(values), np.full(len(points), np.inf)
    programs = [part.block.program for part in objective.parts]
    is_quadratic = all(program.is_quadratic for program in programs)
    # A slope that is infinite at an edge, as entropy's is, would trap a step that landed on it.
    has_edge = any(n.rule.is_restricted() and not n.rule.barrier for p in programs for n in p.nodes)
    has_edge = has_edge and not isinstance(domain, Unconstrained)
    active = np.flatnonzero(np.isfinite(values))
    if not len(active):
        return points, cut
    objective, domain = objective.take(active), domain.take(active)
    for iteration in range(limit):
        here = points[active]
        gradients, hessians = objective.derivatives(here)
        sizes = np.maximum(norm(here), norm(here - start[active]))
        reach = np.maximum(radii[active], sizes)
        # Damping keeps a model that is flat in some direction solvable, and fades as we go on.
        fading = max(_FIRST_DAMPING * 0.3 ** max(iteration - 3, 0), _LAST_DAMPING)
        damping = np.maximum(fading * norm(gradients) / reach - curvature[active], 0.0)
        targets, found = domain.minimise_quadratics(hessians, gradients, here, damping)
        steps = targets - here
        usable = np.isfinite(steps).all(axis=1)
        steps[~usable] = 0.0
        if found is not None:
            for kept, new in zip(cut, found, strict=True):
                kept[active[usable]] = new[usable]
        slopes, lengths = np.vecdot(gradients, steps), norm(steps)
        floor = noise[active] + _NOISE * (np.abs(values[active]) + norm(gradients) * sizes)
        if is_quadratic:
            points[active] = np.where(usable[:, None], targets, here)
            shares = np.ones(len(active))
        else:
            search = here, steps * (0.99 if has_edge else 1.0), values[active] + floor, slopes
            points[active], values[active], shares = _line_search(objective, *search)
        is_accurate = np.einsum("...ii->...", hessians) <= _WELL_CONDITIONED * curvature[active]
        is_pure = (damping == 0) & (shares == 1) & is_accurate & (not has_edge)
        last = np.where(is_pure, np.inf if is_quadratic else _LAST_PURE_STEP, _LAST_STEP)
        enough = last * (sizes + lengths)
        stalled = (-slopes <= floor) & (lengths > 0.9 * previous[active])
        previous[active] = lengths
        going = np.flatnonzero((lengths > enough) & ~stalled & (shares > 0) & (sizes < _ESCAPED))
        if not len(going):
            break
        active, objective, domain = active[going], objective.take(going), domain.take(going)
    return points, cut


def spectral_gradient(
    objective: Objective, domain: Projecting, start: Array, radii: Array
) -> Array:
    """Projected gradient steps of Barzilai and Borwein's length, which need no Hessian."""
    points, values = start.copy(), objective.value(start)
    active = np.flatnonzero(np.isfinite(values))
    if not len(active):
        return points
    objective, domain = objective.take(active), domain.take(active)
    gradients = objective.gradient(points[active])
    lengths = radii[active] / np.maximum(norm(gradients), LEAST_DIVISOR)
    recent = np.repeat(values[active, None], 10, axis=1)
    for iteration in range(1000):
        here = points[active]
        steps = domain.project_many(here - lengths[:, None] * gradients) - here
        # The value may rise for a while: holding it down would spoil the step lengths.
        ceilings = recent.max(axis=1) + _NOISE * np.abs(recent).max(axis=1)
        search = here, steps, ceilings, np.vecdot(gradients, steps)
        points[active], recent[:, iteration % 10], shares = _line_search(objective, *search)
        moves, before = points[active] - here, gradients
        gradients = objective.gradient(points[active])
        bend = np.vecdot(moves, gradients - before)
        lengths = np.where(bend > 0, np.vecdot(moves, moves) / bend, 10 * lengths)
        lengths = np.minimum(lengths, 1e3 * (radii[active] + norm(here)) / norm(gradients))
        is_moving = (norm(steps) > _NOISE * norm(points[active])) & (shares > 0)
        going = np.flatnonzero(is_moving & np.isfinite(lengths) & (norm(here) < _ESCAPED))
        if not len(going):
            break
        if len(going) < len(active):
            active, objective, domain = active[going], objective.take(going), domain.take(going)
            gradients, lengths, recent = gradients[going], lengths[going], recent[going]
    return points


def newton_steps(hessians: Array, gradients: Array, damping: Array) -> Array:
    """The solutions of (H + damping) s == g; NaN where H is not finite."""
    is_finite = np.isfinite(hessians.sum(axis=(1, 2)))
    if not is_finite.all():
        hessians = np.where(is_finite[:, None, None], hessians, np.eye(gradients.shape[-1]))
    hessians = damped(hessians, damping)
    units = 1 / power_of_two(np.sqrt(diagonal_of(hessians)))
    gradients = np.where(is_finite[:, None], gradients, np.nan)
    return units * solve(hessians * outer(units, units), units * gradients)


def damped(hessians: Array, damping: Array) -> Array:
    """The matrices plus `damping`, and just enough more to outweigh each entry's rounding."""
    entries = np.abs(diagonal_of(hessians))
    floor = (entries == 0) * (_FLAT * entries.max(axis=-1, keepdims=True)) + _LEAST_DIAGONAL
    return hessians + diagonal(damping[:, None] + _RIDGE * entries + floor)


def _line_search(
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
        good = excess <= -(1 - _SUFFICIENT) * share * slope
        reached[pending[good]], values[pending[good]] = trial[good], found[good]
        # The least of the parabola through what is known, kept within sensible limits.
        shrink = np.clip(np.nan_to_num(-0.5 * share * slope / excess), 0.05, 0.5)
        shares[pending] = np.where(good, share, share * np.where(found < np.inf, shrink, 0.5))
        if good.all():
            return reached, values, shares
        pending, objective = pending[~good], objective.take(np.flatnonzero(~good))
    shares[pending] = 0.0
    return reached, values, shares
