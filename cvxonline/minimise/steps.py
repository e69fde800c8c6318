"""A learner's own small problem: one function, tilted and pulled towards a point, over a set.

It comes every round and needs no proof, so quick methods go first and the general search is last.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy.linalg.lapack import dposv

from cvxonline.core.errors import Error, UnboundedError
from cvxonline.core.kinds import Route
from cvxonline.core.primitives import Array, Numbers, norm
from cvxonline.core.rounding import finite_part
from cvxonline.core.tolerances import EVEN
from cvxonline.losses.block import Block, Quadratics
from cvxonline.losses.rewriting import shifted
from cvxonline.losses.rounding import Terms
from cvxonline.losses.rounds import Oracles, Pull
from cvxonline.losses.simple import quadratic_block
from cvxonline.losses.stream import CachedBlock
from cvxonline.minimise.canonical import Canonical
from cvxonline.minimise.findings import Outcome
from cvxonline.minimise.recourse import response_of
from cvxonline.minimise.search import Search
from cvxonline.sets.domain import Domain
from cvxonline.solvers.descent import NOISE, SUFFICIENT
from cvxonline.solvers.general import LARGEST_NEWTON
from cvxonline.solvers.objective import Objective, Part
from cvxonline.solvers.quadratic import even_step, least_quadratic

_NEWTON_STEPS, _HALVINGS = 50, 40
# Newton's method ends within this share of the whole move, or this share of the set's size.
_LAST_STEP, _SOLVED = 1e-8, 1e-12
# At the edge of a domain the curvature is infinite, and would trap a step that went all the way.
_SHORT_OF_EDGE = 0.99
# Huge curvature makes every step short, so the projected gradient must be down to this share too.
_STATIONARY = 1e-6
# A conic answer is kept if its gap is within this share of the values at stake.
_GAP = 1e-6
# A solver misses the slopes that lead to an answer this many of its units away.
_UNSEEN = 1e5
# On an open set, the way down is followed in strides that grow by this factor, up to this length.
_STRIDE, _ENDLESS = 4.0, 1e100
# Near a curved edge a point is known only to about the root of the gap, so that aims at rounding.
_AIM = 1e-13
_identity = lru_cache(maxsize=4)(np.eye)


@dataclass(slots=True)
class Step:
    """The y in `domain` with the least f(y) + linear @ y + ridge |y - x|^2 / 2.

    f is the round `place` of `oracles`, and `block` gives the same as a block of one round.
    Without a ridge, `units` gives lengths along the axes over which f changes alike.
    """

    oracles: Oracles
    place: int
    block: Callable[[], Block]
    x: Array
    linear: Array
    ridge: float
    domain: Domain
    units: Callable[[], Numbers] = lambda: 1.0

    def __call__(self) -> Array:
        """Solve it."""
        if not math.isfinite(self.x.dot(self.linear)):
            return self.x + np.nan
        gradient = self.oracles.gradient_at(self.place, self.x) + self.linear
        if self.oracles.has_hessian:
            y = self._by_newton(gradient)
        else:
            y = self._on_one_piece(gradient) if self.ridge else None
        if y is not None:
            return y
        pull, found = (self.linear, self.ridge), None
        if (own := self._lengths(gradient)) is not None:
            found = by_cones([self.block()], self._value, self.x, self.domain, pull, own)
        return found[0] if found else self._by_search()

    def _lengths(self, gradient: Array) -> Array | None:
        """About how far each entry of the answer may be from x, unless that is out of sight."""
        x, widths = self.x, self.domain.widths
        is_open = widths == np.inf
        if self.ridge:
            usual, reach = self.domain.size + norm(x), norm(gradient) / self.ridge
            own = np.fmin(np.where(is_open, usual, widths), reach or np.inf)
            return None if is_open.any() and reach > _UNSEEN * usual else own
        if not is_open.any():
            return widths
        units = self.units() * (self.domain.size + norm(x / self.units()))
        way, least = -units * units * gradient / (norm(units * gradient) or 1.0), self._value(x)
        while (value := self._value(self.domain.project(x + way))) < least:
            way, units, least = _STRIDE * way, _STRIDE * units, value
            if not norm(way) < _ENDLESS:
                return None
        return np.where(is_open, units, widths)

    def _value(self, y: Array) -> float:
        move = y - self.x
        return self.oracles.value_at(self.place, y) + move.dot(self.linear + self.ridge / 2 * move)

    def _gradient(self, y: Array) -> Array:
        return self.oracles.gradient_at(self.place, y) + self.linear + self.ridge * (y - self.x)

    def _on_one_piece(self, gradient: Array) -> Array | None:
        """A gradient step, which is the answer if the slope is the same where it ends."""
        if self.domain.route is Route.CONIC or not np.isfinite(gradient).all():
            return None
        y = self.domain.project(self.x - gradient / self.ridge)
        before, after = (self.oracles.gradient_at(self.place, each) for each in (self.x, y))
        return y if np.array_equal(before, after) else None

    def _by_newton(self, gradient: Array) -> Array | None:
        y, domain, has_domain = self.x, self.domain, self.oracles.has_domain
        if len(y) > LARGEST_NEWTON or domain.route is Route.CONIC:
            return None
        ridge = _ridged(len(y), self.ridge)
        if self.oracles.is_quadratic:
            z = self._model_minimum(y, gradient, self.oracles.hessian_at(self.place, y) + ridge)
            if z is None or domain.is_affine or domain.rows is None:
                return z
            # Only a minimiser without limits that lies far outside the set costs digits.
            is_near = (steepness := norm(gradient)) <= EVEN * self.ridge * domain.size
            return z if is_near or self._is_stationary(z, self._gradient(z), steepness) else None
        value, steepness, before = self._value(y), norm(gradient), 0.0
        for _ in range(_NEWTON_STEPS):
            hessian = self.oracles.hessian_at(self.place, y) + ridge
            if (target := self._model_minimum(y, gradient, hessian)) is None:
                return None
            step = target - y
            if has_domain:
                foreseen = hessian.dot(step)
                if not norm(self._gradient(target) - gradient - foreseen) < norm(foreseen):
                    step = _SHORT_OF_EDGE * step
            # The next step will be shorter than this by at least as much as this was.
            length = norm(step)
            left, before = length * length / max(before, length) if length else 0.0, length
            enough = _LAST_STEP * norm(target - self.x) + _SOLVED * domain.size + NOISE * norm(y)
            ceiling = value + NOISE * (abs(value) + steepness * (norm(y) + domain.size))
            for _ in range(_HALVINGS):
                if (value := self._value(y + step)) <= ceiling + SUFFICIENT * gradient.dot(step):
                    break
                step = step / 2
            else:
                return None
            y = y + step
            gradient = self._gradient(y)
            if left <= enough and self._is_stationary(y, gradient, steepness):
                return y
        return None

    def _model_minimum(self, y: Array, gradient: Array, hessian: Array) -> Array | None:
        domain, (factor, step, failure) = self.domain, dposv(hessian, gradient)
        if not failure and math.isfinite(step.dot(step)):
            free, is_open = y - step, domain.is_solid
            if is_open and (domain.is_affine or not np.count_nonzero(domain.project(free) - free)):
                return free
            if (rows := domain.rows) and (domain.is_box or domain.programs.is_even):
                step = even_step(hessian, factor, gradient, rows, y, max(domain.widths.tolist()))
                if step is not None:
                    return domain.repair((y + step)[None])[0]
        if not (domain.has_quadratic_route and np.isfinite(hessian.sum() + gradient.sum())):
            return None
        (found,), _ = domain.minimise_quadratics(
            hessian[None], gradient[None], y[None], np.zeros(1)
        )
        return domain.repair(found[None])[0] if np.isfinite(found).all() else None

    def _is_stationary(self, y: Array, gradient: Array, steepness: float) -> bool:
        size, unit = self.domain.size, steepness + norm(gradient) + norm(self.linear)
        share = norm(self.domain.project(y - size / (unit or 1.0) * gradient) - y) / size
        # From a start that is the answer, all the slopes are rounding.
        return share <= _STATIONARY or share * unit <= norm(
            self._gradient(y + NOISE * y) - gradient
        )

    def _by_search(self) -> Array:
        # In terms of the move, so that a large entry of x does not swamp the values.
        near = shifted(quadratic_block(self.linear[None], ridge=self.ridge / 2), -self.x)
        objective = Objective([Part(self.block()), Part(near)], 1, len(self.x))
        found = Search(objective, self.domain.fresh(), np.array([self.ridge]), None)()
        if found.outcome[0] in (Outcome.UNBOUNDED, Outcome.UNATTAINED):
            raise UnboundedError(
                "A step has no minimiser: the regulariser grows too slowly for this set. Bound "
                "the set, or add a term such as cp.sum_squares(x) to the regulariser."
            )
        return found.points[0]


def by_cones(
    blocks: list[Block],
    value: Callable[[Array], float],
    x: Array,
    domain: Domain,
    pull: tuple[Array, float],
    own: Array,
) -> tuple[Array, float] | None:
    """A member near x with the least `value`, and about how far above the minimum it is; or None.

    The value is that of some blocks, with the linear term and the ridge of a `Step` in `pull`.
    `own` has about how far each entry of the answer can be.
    """
    if any(response_of(each.program) for each in blocks):
        return None
    limits, centre, units = domain.constraints(1), x, own
    if limits.program.dimension > len(x):
        lower, upper = (finite_part(end[len(x) :]) for end in domain.lifted_bounds)
        centre = np.append(x, (lower + upper) / 2)
        units = np.append(own, np.where(upper > lower, upper - lower, domain.size))
    form = Canonical([*blocks, limits], (centre, units))
    if not (found := form.solve(pull[0] * own, pull[1] * own * own, _AIM)) or found.failure:
        return None
    y = domain.repair((centre + units * found.v[: len(units)])[None])[0]
    if any(each.program.has_domain for each in blocks):
        # The slope at an edge is infinite, and the next step will ask for it.
        y = y + _SOLVED * (x - y)
    # Units that were guessed badly leave a gap that is large beside the values at stake.
    before, after = value(x), value(y)
    stakes = max(abs(before), abs(after)) + np.abs(pull[0]).dot(own)
    gap = abs(after - found.value) + found.doubt
    noise = (_SOLVED * Terms(each, y[None]).value[0] for each in blocks)
    return (y, gap) if stakes < np.inf and (gap <= _GAP * stakes or gap <= sum(noise)) else None


def proximal_point(pull: Pull, chunk: CachedBlock, own: int) -> Array:
    """See `Loss.proximal`. The round has the place `own` in `chunk`."""
    oracles, place, x, step, _ = pull
    domain: Any = pull.domain
    if not 0.0 <= step < math.inf:
        raise Error(f"A proximal step must be finite and not negative; got {step}.")
    if step == 0.0:
        return domain.project(x)
    ridge = 1.0 / float(step)
    if oracles.is_quadratic and domain.is_box and len(x) <= LARGEST_NEWTON:
        y = _within_box(chunk.quadratics(), own, x, ridge, domain)
        if y is not None:
            return y
    block = partial(_round_of, chunk, own)
    return Step(oracles, place, block, x, np.zeros(len(x)), ridge, domain)()


def _within_box(own: Quadratics, place: int, x: Array, ridge: float, box: Any) -> Array | None:
    """None where that would cost digits: for a weak ridge, or a pull from far outside the box."""
    if not (curvature := own.curvatures[place] + ridge) < EVEN * ridge:
        return None
    pull = _ridged(len(x), ridge)
    hessian, slope = own.hessians[place] + pull, own.slopes[place] - pull.dot(x)
    if box.is_affine and box.is_solid:
        return -dposv(hessian, slope)[1]
    if not (steepness := norm(slope)) < EVEN * ridge * box.size:
        return None
    y = least_quadratic(hessian, slope, box.rows, curvature, steepness / curvature)
    return None if y is None else box.project(y)


def _round_of(chunk: CachedBlock, place: int) -> Block:
    return chunk.block().take(np.array([place]))


@lru_cache(maxsize=1)
def _ridged(size: int, ridge: float) -> Array:
    return ridge * _identity(size)
