"""Minimising many smooth problems at once over a set, by projected gradient steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from cvxonline.core.primitives import Array, Numbers, matvec, norm, solve
from cvxonline.core.tolerances import LEAST_DIVISOR
from cvxonline.solvers.cholesky import cholesky
from cvxonline.solvers.descent import ESCAPED, NOISE, SUFFICIENT, line_search
from cvxonline.solvers.objective import Objective
from cvxonline.solvers.secular import WELL_CONDITIONED

_MOST_STEPS = 1000
# Up to these dimensions a quadratic's Hessian is worth forming: for a round, and for their sum.
_EXPANDED, _EXPANDED_SUM = 32, 400
# A Newton step takes a projection for each entry, so it follows this many gradient steps for each.
_BURST = 3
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
) -> Array:
    """Projected gradient steps of Barzilai and Borwein's length. Arguments are as for `newton`."""
    points, values = start.copy(), objective.value(start)
    is_quadratic = all(part.block.program.is_quadratic for part in objective.parts)
    is_left = np.isfinite(values)
    is_small = objective.dimension <= (_EXPANDED_SUM if objective.pooled else _EXPANDED)
    if is_quadratic and is_small and np.any(curvature):
        gradients, hessians = objective.derivatives(start)
        steepest = np.abs(hessians).sum(axis=-1).max(axis=-1)
        # The curvature may hold only along the set, and Newton's step needs it everywhere.
        is_easy = is_left & (steepest < WELL_CONDITIONED * curvature)
        is_easy &= cholesky(hessians.copy()).is_definite
        if len(rows := np.flatnonzero(is_easy)):
            model = _Expansion(start, gradients, hessians).take(rows)
            points[rows] = model.least(domain.take(rows), 1 / steepest[rows], radii[rows])
        is_left &= ~is_easy
    if len(rows := np.flatnonzero(is_left)):
        objective, here, radii = objective.take(rows), start[rows], radii[rows]
        gradients = objective.gradient(here)
        first = here, values[rows], gradients, radii / np.maximum(norm(gradients), LEAST_DIVISOR)
        advance = _along_parabola if is_quadratic else _along_line
        points[rows], _ = _descend(
            advance, objective, domain.take(rows), radii, *first, limit or _MOST_STEPS
        )
    return points


class _Expansion(NamedTuple):
    """Well-conditioned quadratics by their Hessians, which give a gradient sooner than the data."""

    centers: Array
    gradients: Array
    hessians: Array

    def take(self, rows: Array) -> _Expansion:
        return _Expansion(*(each.take(rows, axis=0) for each in self))

    def gradient(self, points: Array) -> Array:
        return self.gradients + matvec(self.hessians, points - self.centers)

    def least(self, domain: Projecting, lengths: Array, radii: Array) -> Array:
        """The minimisers: a few gradient steps find a face of the set, and Newton's its least."""
        points = domain.project_many(self.centers - solve(self.hessians, self.gradients))
        model, here, active = self, points, np.arange(len(points))
        burst = _BURST * max(points.shape[1], _BURST)
        for _ in range(_MOST_STEPS // burst + 1):
            gradients = model.gradient(here)
            # Only differences of values matter, and this is the size of their rounding.
            first = here, norm(gradients) * norm(here), gradients, lengths
            points[active], going = _descend(_along_parabola, model, domain, radii, *first, burst)
            if not len(going):
                break
            model, domain, active = model.take(going), domain.take(going), active[going]
            lengths, radii = lengths[going], radii[going]
            here = model._settled(domain, points[active], lengths[:, None])
        return points

    def _settled(self, domain: Projecting, here: Array, lengths: Array) -> Array:
        """Newton's method for the point that a gradient step leaves still, where it does better."""
        gradients, identity = self.gradient(here), np.eye(here.shape[1])
        targets = here - lengths * gradients
        nearest, nudges = domain.project_many(targets), _NUDGE * norm(targets)[:, None]
        # The derivative of the projection, by differences.
        columns = [
            (domain.project_many(targets + nudges * axis) - nearest) / nudges for axis in identity
        ]
        turns = np.stack(columns, axis=-1)
        slopes = identity - turns + turns @ (lengths[..., None] * self.hessians)
        try:
            found = here - solve(slopes, here - nearest)
            found -= solve(
                slopes, found - domain.project_many(found - lengths * self.gradient(found))
            )
        except np.linalg.LinAlgError:
            return here
        found = domain.project_many(np.where(np.isfinite(found), found, here))
        change = np.vecdot(gradients + self.gradient(found), found - here) / 2
        return np.where((change <= NOISE * norm(gradients) * norm(here))[:, None], found, here)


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
