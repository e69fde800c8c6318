"""What the interior-point method keeps for a kink, and the curvature that stands in for it.

A kink is the largest s'u over a set of slopes. Each face of that set leaves s some room, and
claims a part of u. The method drives weight * part * room to zero for every face. Linearised, that
makes the change of s an affine function of the change of u, as if the kink were a quadratic.

A kink inside another has a weight that changes too, by the share `swell`. Changes of slope and
room are those of their products with the weight, over the weight. Arrays are flat, a row a round.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from cvxonline.core.primitives import Array, Numbers, apply_blocks, join, mark_largest, split
from cvxonline.losses.atoms.norms import NormInf
from cvxonline.losses.atoms.powers import AbsPower, PosPower
from cvxonline.losses.operators import dense
from cvxonline.losses.program import Node
from cvxonline.losses.rules import TINY
from cvxonline.solvers.grams import Rows, Sums

# No kink gets a curvature above the inverse of this, which keeps the systems solvable.
_SOFTNESS = 1e-9
# At the start every part has this much to spare, in the unit of its argument.
SPARE = 0.3


class Goal(NamedTuple):
    """Each problem's wanted product, and the share of the last step's `bends` to allow for."""

    product: Array
    foresight: Array


class Kink(ABC):
    """One node's kinks. `reach` and `unit` are the sizes of each output's argument and slope.

    Attributes:
        slopes: The current ones.
        parts: For each kind of face, along the first axis, its part of the argument.
        rooms: Likewise, the room that it leaves the slopes.
        turn: The step's change of the slopes.
        weight: How much each product counts.
    """

    slopes: Array
    parts: Array
    rooms: Array
    weight: Array
    turn: Array
    kept: tuple[str, ...] = ("reach", "unit", "softness", "slopes", "parts", "rooms")

    def __init__(self, node: Node, reach: Array, unit: Array) -> None:
        self.width, self.reach, self.unit = node.width, reach, unit
        self.softness = _SOFTNESS * reach / unit

    @abstractmethod
    def linearise(self, u: Array, weight: Array, slack: Numbers) -> None:
        """Begin a step. The argument gives way by `slack` times the change of slope."""

    @abstractmethod
    def bend(self, sums: Sums, rows: Rows, weight: Array) -> None:
        """Add the curvature, with a weight for each output."""

    @abstractmethod
    def passing(self) -> tuple[Array, Array]:
        """How the output rises with the argument, and how it falls with the swell."""

    @abstractmethod
    def aim(self, goal: Goal | None, lead: Numbers) -> Array:
        """Head for a goal, or for zero. Gives the change of slope if the argument gains `lead`."""

    @abstractmethod
    def output(self) -> Array:
        """The output that `aim` leads to."""

    @abstractmethod
    def follow(self, change: Array, swell: Array | None) -> None:
        """Work out the step for a further change of the argument."""

    @abstractmethod
    def falls(self) -> Array:
        """The least relative change of a part or a room in that step, for each pair."""

    @abstractmethod
    def bends(self) -> Array:
        """The second-order change of each product in that step."""

    def products(self) -> Array:
        """What the method drives to zero."""
        return self.weight * self.parts * self.rooms

    @abstractmethod
    def advance(self, share: Array, swell: Array | None) -> None:
        """Go a share of the way."""

    def own_slopes(self, slopes: Array) -> Array:
        """Slopes, or changes of them, for the node's own argument."""
        return slopes

    def take(self, rows: Array) -> Self:
        """Some of the rounds, between two steps."""
        twin = copy(self)
        for name in self.kept:
            setattr(twin, name, getattr(self, name)[..., rows, :])
        return twin


class Entrywise(Kink):
    """Each slope has a lower end and perhaps an upper one. An equality's has neither."""

    # The step's changes of the parts and of the rooms, as shares of them. So are the `aims`.
    growth: Array
    widening: Array

    def __init__(
        self, node: Node, u: Array, reach: Array, unit: Array, ends: tuple[float, float]
    ) -> None:
        super().__init__(node, reach, unit)
        finite = [end for end in ends if np.isfinite(end)]
        self.ends = np.reshape(finite, (-1, 1, 1))
        self.signs = np.reshape([1.0, -1.0][: len(finite)], (-1, 1, 1))
        self.slopes = unit * (0.0, 0.5, sum(finite) / 2)[len(finite)]
        self.rooms = self.signs * (self.slopes - self.ends)
        self.parts = np.maximum(-self.signs * u, 0.0) + SPARE * reach

    def linearise(self, u: Array, weight: Array, slack: Numbers) -> None:
        self.u, self.weight, self.inverses = u, weight, self.signs / self.rooms
        self.ratios, self.pairs = self.parts / self.rooms, self.products()
        self.stiffness = 1.0 / sum(self.ratios, self.softness + slack)

    def bend(self, sums: Sums, rows: Rows, weight: Array) -> None:
        sums.add(rows, self.stiffness * weight)

    def passing(self) -> tuple[Array, Array]:
        self.passed = self.slopes + self.stiffness * sum(self.ratios * (self.ends - self.slopes))
        return self.passed, (self.ratios * (self.ends - self.passed) ** 2).sum(axis=0)

    def aim(self, goal: Goal | None, lead: Numbers) -> Array:
        self.aims, self.excess = None, self.u + lead
        if goal is not None:
            self.aims = goal.product / self.pairs - goal.foresight * (self.growth * self.widening)
            for shift, add in zip(self.aims * self.parts, (np.add, np.subtract), strict=False):
                add(self.excess, shift, out=self.excess)
        self.pulled = self._turned(self.excess)
        return self.pulled

    def output(self) -> Array:
        shifts = () if self.aims is None else self.signs * self.ends * self.aims * self.parts
        return self.passed * self.excess - sum(shifts)

    def follow(self, change: Array, swell: Array | None) -> None:
        self.turn = moved = self.pulled + self._turned(change)
        if swell is not None:
            self.turn = self.turn + self.passed * swell
            moved = self.turn - self.ends * swell
        self.widening = self.inverses * moved
        self.growth = (-1.0 if self.aims is None else self.aims - 1.0) - self.widening

    def falls(self) -> Array:
        return np.minimum(self.growth, self.widening)

    def bends(self) -> Array:
        return self.pairs * self.growth * self.widening

    def advance(self, share: Array, swell: Array | None) -> None:
        self.slopes = self.slopes + share * self.turn
        for sizes, changes in ((self.parts, self.growth), (self.rooms, self.widening)):
            changes *= share
            changes += 1.0
            sizes *= changes
        if swell is not None:
            grown = np.repeat(1.0 + share * swell, self.slopes.shape[1] // swell.shape[1], axis=1)
            self.slopes /= grown
            self.rooms /= grown
            self.weight = self.weight * grown
        if len(self.ends) and not self.ends[0]:
            # A slope near 0 weighs the kinks inside, and a sum would have lost its digits.
            self.slopes = self.rooms[0].copy()

    def _turned(self, change: Array) -> Array:
        return self.stiffness * change


class Blunt(Entrywise):
    """Huber's function, the largest s u - s^2 / 4 for |s| <= 2 M. Slopes are shares of 2 M."""

    kept = (*Kink.kept, "threshold")

    def __init__(self, node: Node, u: Array, reach: Array, unit: Array, threshold: Numbers) -> None:
        self.threshold = np.broadcast_to(threshold, u.shape)
        super().__init__(node, 2 * self.threshold * u, reach, unit, (-1.0, 1.0))

    def linearise(self, u: Array, weight: Array, slack: Numbers) -> None:
        steepest = 2 * self.threshold
        u = steepest * (u - self.threshold * self.slopes)
        super().linearise(u, weight, steepest * self.threshold)

    def bend(self, sums: Sums, rows: Rows, weight: Array) -> None:
        super().bend(sums, rows, weight * (2 * self.threshold) ** 2)

    def follow(self, change: Array, swell: Array | None) -> None:
        super().follow(2 * self.threshold * change, swell)

    def own_slopes(self, slopes: Array) -> Array:
        return 2 * self.threshold * slopes


class Steep(Entrywise):
    """|u|^p or max(u, 0)^p for p < 2. The curvature has no end at 0, but u is smooth in s."""

    kept = (*Kink.kept, "has_shrunk")

    def __init__(self, node: Node, u: Array, reach: Array, power: float) -> None:
        is_one_sided = node.rule is PosPower
        super().__init__(
            node, u, reach, reach ** (power - 1), (0 if is_one_sided else -np.inf, np.inf)
        )
        self.slopes = self.slopes if is_one_sided else AbsPower.slope(u, power)
        self.power, self.has_shrunk = power, np.zeros(u.shape, dtype=bool)
        self.least: Numbers = SPARE * reach

    def linearise(self, u: Array, weight: Array, slack: Numbers) -> None:
        p, own = self.power, AbsPower.slope(u, self.power)
        # Towards 0 a step only halves s, so there it follows u.
        is_behind = self.has_shrunk & (np.abs(own) < np.abs(self.slopes))
        self.slopes = np.where(is_behind, own, self.slopes)
        sizes = (np.abs(self.slopes) / p) ** (1 / (p - 1))
        # From 0 itself, the first step would hold u still.
        give, self.least = np.maximum(sizes, self.least) ** (2 - p) / (p * (p - 1)), 0.0
        super().linearise(u - np.sign(self.slopes) * sizes, weight, give)

    def advance(self, share: Array, swell: Array | None) -> None:
        before = np.abs(self.slopes)
        super().advance(share, swell)
        self.has_shrunk = (np.abs(self.slopes) < before) & (not len(self.ends))


class Largest(Entrywise):
    """The slopes of each row also add up to `level`, as those of its largest entries do."""

    def __init__(self, node: Node, u: Array, reach: Array, unit: Array, level: float) -> None:
        self.copies, self.level = 1 + (node.rule is NormInf), level
        self.width, width = node.width, self.copies * node.width
        rows = split(self._both_signs(u), width)
        # The largest entries start above the threshold from which the parts are measured.
        threshold = np.sort(rows, axis=-1)[..., -int(np.ceil(level)), None]
        reach, unit = (np.repeat(each, width, axis=1) for each in (width * reach, unit / width))
        ends = 0.0, 1.0 if level > 1 else np.inf
        super().__init__(node, join(rows - threshold), reach, unit, ends)
        self.slopes = np.full_like(self.reach, level / width)
        self.rooms = self.signs * (self.slopes - self.ends)
        self.ones = np.ones(width)

    def linearise(self, u: Array, weight: Array, slack: Numbers) -> None:
        slack = self._both_signs(slack, 1.0) if isinstance(slack, np.ndarray) else slack
        super().linearise(u := self._both_signs(u), self._spread(weight), slack)
        self.firmness = self._sums(self.stiffness)
        self.shares = self.stiffness / self._spread(self.firmness)
        # Only differences count, and tiny ones must not be lost beside what the entries share.
        self.threshold = self._sums(self.shares * u)
        self.u = u - self._spread(self.threshold)

    def bend(self, sums: Sums, rows: Rows, weight: Array) -> None:
        own, width = dense(rows.jacobian), len(self.ones)
        if self.copies * self.width == 2:
            # Two entries only trade with each other.
            apart = 2 * own if self.copies == 2 else own[..., ::2, :] - own[..., 1::2, :]
            return sums.add(Rows(apart), self.stiffness[:, ::2] * self.shares[:, 1::2] * weight)
        if not sums.can_subtract:
            own = self._both_signs(own.mT).mT
            means = apply_blocks(split(self.shares, width)[..., None, :], own)
            apart = own - np.repeat(means, width, axis=-2)
            return sums.add(Rows(apart), self.stiffness * self._spread(weight))
        # The stiffest entry would drown the others, so it only trades with their mean.
        is_top = join(mark_largest(split(self.stiffness, width)))
        others = self.stiffness * (1 - is_top)
        firm = self._sums(others)
        mean, weights = others / self._spread(firm + TINY), self._spread(weight) * others
        sums.add(rows, self._folded(weights, 1.0))
        for mix, share in ((mean, -1.0), (mean - is_top, self._sums(self.shares * is_top))):
            sums.add_mixed(rows, split(self.own_slopes(mix), self.width), share * firm * weight)

    def passing(self) -> tuple[Array, Array]:
        passed, give = super().passing()
        surplus = self._sums(passed) - self.level
        self.passed = passed - self.shares * self._spread(surplus)
        return self.passed, self._sums(give) + surplus**2 / self.firmness

    def aim(self, goal: Goal | None, lead: Numbers) -> Array:
        return super().aim(goal, self._both_signs(lead) if np.ndim(lead) else lead)

    def output(self) -> Array:
        return self._sums(super().output()) + self.level * self.threshold

    def follow(self, change: Array, swell: Array | None) -> None:
        super().follow(self._both_signs(change), None if swell is None else self._spread(swell))

    def own_slopes(self, slopes: Array) -> Array:
        return self._folded(slopes, -1.0)

    def _folded(self, entries: Array, sign: float) -> Array:
        if self.copies == 1:
            return entries
        rows = split(entries, 2 * self.width)
        return join(rows[..., : self.width] + sign * rows[..., self.width :])

    def _turned(self, change: Array) -> Array:
        return self.stiffness * (change - self._spread(self._sums(self.shares * change)))

    def _both_signs(self, u: Numbers, sign: float = -1.0) -> Array:
        if self.copies == 1:
            return np.asarray(u)
        rows = split(np.asarray(u), self.width)
        return join(np.concatenate([rows, sign * rows], axis=-1))

    def _sums(self, entries: Array) -> Array:
        return (entries.reshape(-1, len(self.ones)) @ self.ones).reshape(len(entries), -1)

    def _spread(self, outputs: Array) -> Array:
        return np.repeat(outputs, len(self.ones), axis=1)
