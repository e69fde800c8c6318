"""Minimising many smooth problems at once over a set, by projected gradient steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from cvxonline.core.primitives import Array, Numbers, matvec, norm, solve, solve_definite
from cvxonline.core.tolerances import LEAST_DIVISOR
from cvxonline.solvers.cholesky import cholesky
from cvxonline.solvers.descent import ESCAPED, NOISE, SUFFICIENT, line_search
from cvxonline.solvers.objective import Objective
from cvxonline.solvers.secular import WELL_CONDITIONED

_MOST_STEPS = 1000
# Up to these dimensions a quadratic's Hessian is worth forming: for a round, and for their sum.
_EXPANDED, _EXPANDED_SUM = 32, 400
# Newton's steps follow this many gradient steps for each entry, since differences take a projection
# for each. If the set knows its own derivative, they follow one for so many entries.
_BURST = 3
_NEWTON_STEPS = 6
# A difference over this share of a point balances its rounding against the bend of a set.
_NUDGE = 1e-7


class Projecting(Protocol):
    """What gradient steps need of the problems' sets."""

    def take(self, rows: Array, /) -> Projecting: ...
    def project_many(self, rows: Array, /) -> Array: ...


def spectral_gradient(
    objective: Objective,
    domain: Projecting,
    start: Array,
    radii: Array,
    curvature: Numbers = 0.0,
    limit: int | None = None,
    alone: bool = False,
) -> Array:
    """Projected gradient steps of Barzilai and Borwein's length. Arguments are as for `newton`."""
    points, values = start.copy(), objective.value(start)
    is_quadratic = all(part.block.program.is_quadratic for part in objective.parts)
    is_left = np.isfinite(values)
    is_small = objective.dimension <= (_EXPANDED_SUM if objective.pooled else _EXPANDED)
    if is_quadratic and is_small and np.any(curvature):
        gradients, hessians = objective.derivatives(start)
        # The curvature may hold only along the set, and then there is no free minimiser.
        if alone or not all(part.block.program.has_one_hessian for part in objective.parts):
            free = start - cholesky(hessians.copy()).solve(gradients)
        else:
            free = start - solve_definite(hessians := hessians[0], gradients.T, 0.0).T
        steepest = np.abs(hessians).sum(axis=-1).max(axis=-1) * np.ones(len(start))
        is_easy = is_left & (steepest < WELL_CONDITIONED * curvature) & np.isfinite(norm(free))
        if len(rows := np.flatnonzero(is_easy)):
            model = _Expansion(start, gradients, hessians, steepest, curvature + 0 * steepest)
            points[rows] = model.take(rows).least(domain.take(rows), free[rows], radii[rows])
        is_left &= ~is_easy
    if len(rows := np.flatnonzero(is_left)):
        objective, here, radii = objective.take(rows), start[rows], radii[rows]
        gradients = objective.gradient(here)
        first = here, values[rows], gradients, radii / np.maximum(norm(gradients), LEAST_DIVISOR)
        advance = _along_parabola if is_quadratic else _along_line
        steps = min(limit or _MOST_STEPS, _MOST_STEPS)
        points[rows], _ = _descend(advance, objective, domain.take(rows), radii, *first, steps)
    return points


class _Expansion(NamedTuple):
    """Well-conditioned quadratics by a Hessian each, or one for all: quicker than by the data."""

    centers: Array
    gradients: Array
    hessians: Array
    steepest: Array
    flattest: Array

    def take(self, rows: Array) -> _Expansion:
        shared = self.hessians if self.hessians.ndim == 2 else None
        return _Expansion(*(each if each is shared else each.take(rows, axis=0) for each in self))

    def gradient(self, points: Array) -> Array:
        return self.gradients + matvec(self.hessians, points - self.centers)

    def least(self, domain: Projecting, free: Array, radii: Array) -> Array:
        """The minimisers: a few gradient steps find a face of the set, and Newton's its least."""
        points, order = domain.project_many(free), free.shape[1]
        model, here, active = self, points, np.arange(len(points))
        burst = max(order // _BURST if hasattr(domain, "linearised") else order * _BURST, _BURST)
        for _ in range(_MOST_STEPS // burst + 1):
            gradients = model.gradient(here)
            # Only differences of values matter, and this is the size of their rounding.
            first = here, norm(gradients) * norm(here), gradients, 1 / model.steepest
            points[active], going = _descend(_along_parabola, model, domain, radii, *first, burst)
            if len(going):
                some = model.take(going), domain.take(going), points[active[going]]
                points[active[going]], is_still = _settled(*some)
                going = going[~is_still]
            if not len(going):
                break
            model, domain, active = model.take(going), domain.take(going), active[going]
            here, radii = points[active], radii[going]
        return points


def _settled(whole: _Expansion, domain: Projecting, here: Array) -> tuple[Array, Array]:
    """Newton's method for the point that a gradient step leaves still, and whether it is found.

    The unknown is where that step ends before its projection, so each pass takes one projection.
    """
    model, gradients, found = whole, whole.gradient(here), here.copy()
    # A long step shows which face is meant, and a very long one loses digits.
    lengths = (whole.steepest**-0.5 * whole.flattest**-0.5)[:, None]
    targets, active = here - lengths * gradients, np.arange(len(here))
    last, is_still = np.full(len(here), np.inf), np.zeros(len(here), dtype=bool)
    for _ in range(_NEWTON_STEPS):
        nearest, turns_at = linearised(domain, targets)
        sizes = norm(misses := targets - nearest + lengths * model.gradient(nearest))
        is_still[active], is_nearer = sizes <= NOISE * norm(nearest), sizes < last
        found[active[is_nearer]] = nearest[is_nearer]
        if not len(going := np.flatnonzero((sizes < last / 2) & ~is_still[active])):
            break
        model, domain, turns = model.take(going), domain.take(going), turns_at(going)
        active, lengths, last = active[going], lengths[going], sizes[going]
        slopes = lengths[..., None] * (model.hessians @ turns) - turns + np.eye(here.shape[1])
        try:
            targets = np.nan_to_num(targets[going] - solve(slopes, misses[going]))
        except np.linalg.LinAlgError:
            break
    change = np.vecdot(gradients + whole.gradient(found), found - here) / 2
    is_kept = is_still | (change <= NOISE * norm(gradients) * norm(here))
    return np.where(is_kept[:, None], found, here), is_still


def linearised(domain: Projecting, rows: Array) -> tuple[Array, Callable[[Array], Array]]:
    """The projections, and what gives their derivatives at some positions: here, differences."""
    if hasattr(domain, "linearised"):
        return domain.linearised(rows)

    def turns_at(some: Array) -> Array:
        own, here, nudges = domain.take(some), rows[some], _NUDGE * norm(rows[some])[:, None]
        moved = [own.project_many(here + nudges * axis) for axis in np.eye(rows.shape[1])]
        return (np.stack(moved, axis=-1) - nearest[some, :, None]) / nudges[..., None]

    return (nearest := domain.project_many(rows)), turns_at


def _descend(
    advance: Callable[..., tuple[Array, Array, Array, Array]],
    function: Objective | _Expansion,
    domain: Projecting,
    radii: Array,
    here: Array,
    values: Array,
    gradients: Array,
    lengths: Array,
    limit: int,
) -> tuple[Array, Array]:
    """The points after at most `limit` steps, and which of them are still moving."""
    points, active = here.copy(), np.arange(len(here))
    recent = np.tile(values, (10, 1))
    for iteration in range(limit):
        steps = domain.project_many(here - lengths[:, None] * gradients) - here
        # The value may rise for a while: holding it down would spoil the step lengths.
        ceilings = recent.max(axis=0) + NOISE * np.abs(recent).max(axis=0)
        before, start = gradients, here
        here, values, gradients, shares = advance(function, here, values, before, steps, ceilings)
        recent[iteration % 10], moves, sizes = values, here - start, norm(here)
        bend = np.vecdot(moves, gradients - before)
        lengths = np.where(bend > 0, np.vecdot(moves, moves) / bend, 10 * lengths)
        lengths = np.minimum(lengths, 1e3 * (radii + sizes) / norm(gradients))
        is_going = (norm(steps) > NOISE * sizes) & (shares > 0)
        is_going &= np.isfinite(lengths) & (sizes < ESCAPED)
        if not is_going.all():
            points[active] = here
            if not len(going := np.flatnonzero(is_going)):
                return points, going
            function, domain, recent = function.take(going), domain.take(going), recent[:, going]
            kept = active, here, values, gradients, lengths, radii
            active, here, values, gradients, lengths, radii = (each.take(going, 0) for each in kept)
    points[active] = here
    return points, active


def _along_line(
    objective: Objective,
    here: Array,
    values: Array,
    gradients: Array,
    steps: Array,
    ceilings: Array,
) -> tuple[Array, Array, Array, Array]:
    """The points reached, their values and gradients, and the share of each step taken."""
    reached, values, shares = line_search(
        objective, here, steps, ceilings, np.vecdot(gradients, steps)
    )
    return reached, values, objective.gradient(reached), shares


def _along_parabola(
    function: Objective | _Expansion,
    here: Array,
    values: Array,
    gradients: Array,
    steps: Array,
    ceilings: Array,
) -> tuple[Array, Array, Array, Array]:
    """The same for quadratics, where one more gradient tells all about the line."""
    reached, slopes = here + steps, np.vecdot(gradients, steps)
    found = function.gradient(reached)
    bends = np.vecdot(found - gradients, steps)
    is_good = values + (1 - SUFFICIENT) * slopes + bends / 2 <= ceilings
    shares = np.where(is_good, 1.0, np.fmin(np.fmax(-slopes / bends, 0.0), 1.0))
    if len(short := np.flatnonzero(~is_good)):
        share = shares[short, None]
        reached[short] = here[short] + np.where(share > 0, share * steps[short], 0.0)
        found[short] = gradients[short] + share * (found[short] - gradients[short])
    return reached, values + shares * (slopes + shares * bends / 2), found, shares
