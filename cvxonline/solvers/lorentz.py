"""The interior-point method's kink for a Euclidean norm, in the scaling of Nesterov and Todd.

The epigraph's point (t, v) and the slopes' (1, -s) both lie in the second-order cone. Near the end
t^2 - |v|^2 and 1 - |s|^2 are far below the rounding of their terms, so they are kept apart, as the
product of the two parts and of the two rooms. The vectors here have an axis for the cones.

That scaling places v only to the root of the gap, and the cone's bend keeps its steps short. So
once v is clear of the apex the norm `is_smooth`: each step starts on the path, and is Newton's own.
"""

from __future__ import annotations

import numpy as np

from cvxonline.core.primitives import Array, Numbers, join, split
from cvxonline.losses.program import Node
from cvxonline.losses.rules import TINY
from cvxonline.solvers.grams import Rows, Sums
from cvxonline.solvers.kinks import SPARE, Goal, Kink

# v is clear of the apex if the last move's square and the determinants are so small a share.
_CLEAR = 0.1


class Length(Kink):
    """The parts are (t + |v|) / 2 and (t - |v|) / 2, and the rooms are 1 - |s| and 1 + |s|."""

    kept = (*Kink.kept, "inner", "angle", "is_smooth")
    # In the scaled space, each with a head and a tail: what `aim` asks for, and the two steps.
    aims: tuple[Numbers, Numbers]
    steps: tuple[tuple[Array, Array], tuple[Array, Array]]
    top: Numbers

    def __init__(self, node: Node, u: Array, reach: Array, unit: Array) -> None:
        super().__init__(node, reach, unit)
        v = split(u, self.width)
        size = np.sqrt(_dot(v, v))
        top = size + 2 * SPARE * reach
        self.is_smooth = np.zeros(size.shape, dtype=bool)
        self._keep(v, top**2 - size**2, _times(0.5 / top, v), 1 - (0.5 * size / top) ** 2)

    def linearise(self, u: Array, weight: Array, slack: Numbers) -> None:
        self.u, self.weight = split(u, self.width), weight
        v, s, top = split(self.inner, self.width), split(self.slopes, self.width), sum(self.parts)
        primal, dual = 2 * np.sqrt(self.parts.prod(axis=0)), np.sqrt(self.rooms.prod(axis=0))
        # The scaling takes both points to `size` times the middle one, (mean, lean).
        self.size, self.ratio = np.sqrt(primal * dual), primal / dual
        self.mean = mean = np.sqrt((1 + self._inner_product() / (primal * dual)) / 2)
        v, s, top, one = _times(1 / primal, v), _times(1 / dual, s), top / primal, 1 / dual
        total = top + one + 2 * mean
        self.lean = _times((mean + one) / total, v) - _times((mean + top) / total, s)
        self.axis, self.height = _times(0.5 / mean, v + s), (top + one) / (2 * mean)
        self.squares, self.soft = _dot(self.axis, self.axis), self.ratio + self.softness
        self.divisor = self.soft + 2 * self.ratio * self.squares
        self.passed = _times(2 * self.ratio * self.height / self.divisor, self.axis)

    def bend(self, sums: Sums, rows: Rows, weight: Array) -> None:
        axes = _times(1 / np.sqrt(self.squares + TINY), self.axis)
        sums.add_flattened(rows, weight / self.soft, axes, self.soft / self.divisor)

    def passing(self) -> tuple[Array, Array]:
        give = self.ratio * (self.soft + 2 * self.squares * self.softness) / self.divisor
        return join(self.passed), give

    def aim(self, goal: Goal | None, lead: Numbers) -> Array:
        self.aims, self.top = (0.0, 0.0), 0.0
        self.whole = self.excess = split(join(self.u) + lead, self.width)
        if goal is not None:
            ((x, xs), (z, zs)), share = self.steps, goal.foresight
            first = 2 * goal.product / (self.weight * self.size**2) - share * (x * z + _dot(xs, zs))
            rest = -_times(share * x, zs) - _times(share * z, xs)
            head = self.mean * first - _dot(self.lean, rest)
            tail = _times(1 / self.mean, rest - _times(head, self.lean))
            along, unit = _dot(self.axis, tail), self.size * np.sqrt(self.ratio)
            self.aims, self.top = (head, tail), unit * (self.height * head + along)
            wanted = tail + _times(head + along / (1 + self.height), self.axis)
            self.excess = self.whole - _times(unit, wanted)
        return join(self._turned(self.excess))

    def output(self) -> Array:
        return self.top + _dot(self.passed, self.excess)

    def follow(self, change: Array, swell: Array | None) -> None:
        excess, grows = self.excess + split(change, self.width), 0.0 if swell is None else swell
        turn = self._turned(excess)
        if swell is not None:
            turn += _times(swell, self.passed)
        self.turn = join(turn)
        self.move = join(self.whole - _times(self.softness, turn)) + change - self.inner
        unit = np.sqrt(self.ratio) / self.size
        z = (self.height * grows * self.soft - _dot(self.axis, excess)) / self.divisor
        zs = _times(unit * (grows + z) / (1 + self.height), self.axis) - _times(unit, turn)
        dual = unit * z, zs
        self.steps = (self.aims[0] - self.mean - dual[0], self.aims[1] - self.lean - zs), dual
        if self.is_smooth.any():
            self.steps = (self._lengthwise(*self.steps[0]), self._lengthwise(*dual))
        self.rates = [self._eigenvalues(*step) for step in self.steps]

    def falls(self) -> Array:
        return np.minimum(*self.rates)

    def bends(self) -> Array:
        (x, xs), (z, zs) = self.steps
        return (self.weight * self.size**2 * (x * z + _dot(xs, zs)))[None]

    def products(self) -> Array:
        return (self.weight * self._inner_product())[None]

    def advance(self, share: Array, swell: Array | None) -> None:
        primal, dual = ((1 + share * rates).prod(axis=0) for rates in self.rates)
        grown = np.ones_like(dual) if swell is None else 1 + share * swell
        self.weight = self.weight * grown
        move, primal = split(share * self.move, self.width), 4 * self.parts.prod(axis=0) * primal
        v, dual = split(self.inner, self.width) + move, self.rooms.prod(axis=0) * dual / grown**2
        squares = _dot(v, v)
        tops, is_thin = primal + squares, (primal < _CLEAR * squares) & (dual < 1)
        # The slope of an idle constraint's norm is a ratio of two numbers that vanish.
        is_clear = is_thin & (dual < np.minimum(_CLEAR, np.sqrt(tops) / self.reach))
        is_ready = self.is_smooth | is_clear | (grown < _CLEAR)
        was_smooth, self.is_smooth = self.is_smooth, is_ready & (_dot(move, move) < _CLEAR * tops)
        # A smooth step may take s out of its ball. On the path it is v / t, with equal products.
        is_placed = was_smooth | self.is_smooth
        mean = (dual + primal / tops) / 2
        primal = np.where(is_placed & is_thin, squares * mean / (1 - mean), primal)
        dual = np.where(is_placed, primal / (primal + squares), dual)
        along = is_placed / np.sqrt(primal + squares)
        s = split(self.slopes + share * self.turn, self.width)
        self._keep(v, primal, _times(~is_placed / grown, s) + _times(along, v), dual)

    def _keep(self, v: Array, primal: Array, s: Array, dual: Array) -> None:
        """The state with these two vectors and determinants."""
        size, steep = np.sqrt(_dot(v, v)), np.sqrt(_dot(s, s))
        self.inner, self.slopes = join(v), join(s)
        larger = np.sqrt(primal + size**2) + size
        self.parts = np.array([larger, primal / larger]) / 2
        self.rooms = np.array([dual / (1 + steep), 1 + steep])
        apart = _times(1 / (size + TINY), v) - _times(1 / (steep + TINY), s)
        self.angle = size * steep * _dot(apart, apart) / 2

    def _inner_product(self) -> Array:
        return (self.parts * self.rooms).sum(axis=0) + self.angle

    def _turned(self, excess: Array) -> Array:
        along = 2 * self.ratio * _dot(self.axis, excess) / self.divisor
        return _times(1 / self.soft, excess - _times(along, self.axis))

    def _lengthwise(self, head: Array, tail: Array) -> tuple[Array, Array]:
        """A scaled step, less its part across v where the norm is smooth."""
        v = split(self.inner, self.width)
        along = np.where(self.is_smooth, _dot(v, tail) / (_dot(v, v) + TINY), 0.0)
        return head, _times(~self.is_smooth, tail) + _times(along, v)

    def _eigenvalues(self, head: Array, tail: Array) -> Array:
        """Those of a scaled step, relative to the middle point."""
        middle = self.mean * head - _dot(self.lean, tail)
        rest = tail - _times((middle + head) / (1 + self.mean), self.lean)
        spread = np.sqrt(_dot(rest, rest))
        return np.array([middle - spread, middle + spread])


def _dot(first: Array, second: Array) -> Array:
    return np.einsum("ijk,ijk->ij", first, second)


def _times(numbers: Array, vectors: Array) -> Array:
    return numbers[..., None] * vectors
