"""What a solver minimises: many rounds each by itself, or their sum at one point."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from cvxonline.core.primitives import Array, Numbers
from cvxonline.losses.block import Block
from cvxonline.losses.program import Node
from cvxonline.losses.rounding import ATOM_ROUNDINGS, SUM_ROUNDINGS, UNIT, Sizes, slope_size
from cvxonline.losses.sweep import Sweep, settle
from cvxonline.solvers.grams import Grams, Rows
from cvxonline.solvers.slicing import CACHE

ByNode = Mapping[Node, Array]
# The share of the way from a kink's slope to the middle of its range that a margin takes.
MARGIN = 1e-4


class Minorant(NamedTuple):
    """An affine function that is nowhere above the function, for each point z.

    It is value + gradient @ (x - z), up to `rounding` in the value and `blur` in each entry of the
    gradient. The function's own value at z is also right to within `rounding`.
    """

    value: Array
    gradient: Array
    rounding: Array
    blur: Array

    def plus(self, other: Minorant) -> Minorant:
        """The minorant of a sum."""
        return Minorant(*map(np.add, self, other))

    def take(self, rows: Array) -> Minorant:
        """Some of the problems."""
        return Minorant(*(each[rows] for each in self))


@dataclass(frozen=True, eq=False)
class Part:
    """A block of losses or of constraints, with a slope chosen at each kink.

    If it `is_rounded`, each kink with a `stiffness` is rounded off around its slope, as in an
    augmented Lagrangian. With `middles`, its slopes keep a `MARGIN` from their range's ends.
    Once it `is_centred`, outer atoms see what a minorant shows them, so that slopes stay as chosen.
    """

    block: Block
    slopes: ByNode = field(default_factory=dict)
    stiffness: ByNode = field(default_factory=dict)
    middles: ByNode = field(default_factory=dict)
    is_rounded: bool = False
    is_centred: bool = False

    def take(self, rows: Array) -> Part:
        """Some of the rounds."""
        slopes, stiffness, middles = (
            {node: array[rows] for node, array in own.items()} for own in self._by_node
        )
        return Part(
            self.block.take(rows), slopes, stiffness, middles, self.is_rounded, self.is_centred
        )

    def on(self, block: Block) -> Part:
        """The same choices for this block in other coordinates."""
        twins = dict(zip(self.block.program.nodes, block.program.nodes, strict=True))
        slopes, stiffness, middles = (
            {twins[node]: array for node, array in own.items()} for own in self._by_node
        )
        return Part(block, slopes, stiffness, middles, self.is_rounded, self.is_centred)

    def centred(self, points: Array) -> Part:
        """The part whose rounded kinks have the chosen slopes at these points, not at 0."""
        if not self.stiffness:
            return self
        arguments = Tangents(Part(self.block, self.slopes), self.own_points(points)).arguments
        slopes = {n: self.slopes[n] - each * arguments[n] for n, each in self.stiffness.items()}
        return replace(self, slopes=slopes, is_centred=True)

    def own_points(self, points: Array) -> Array:
        """A point a round, from that or from one for all, without any extra entries."""
        shape = self.block.count, self.block.program.dimension
        return points if points.shape == shape else np.broadcast_to(points[:, : shape[1]], shape)

    def fewest_points(self, points: Array) -> Array:
        """The same, or one vector for all: then what no data reaches is worked out only once."""
        is_shared = len(points) < self.block.count and not self.slopes
        return self.own_points(points)[0 if is_shared else slice(None)]

    def sweep(self, points: Array, fewest: bool = False) -> Sweep:
        """The chain rule at those points."""
        points = self.fewest_points(points) if fewest else self.own_points(points)
        return Rounded(self, points) if self.is_rounded else self.block.sweep(points)

    def minorant(self, points: Array) -> Minorant:
        """The affine minorant that the chosen slopes give, and tangents elsewhere."""
        block, program = self.block, self.block.program
        sweep, sizes = Tangents(self, self.fewest_points(points)), Sizes(block)
        value, gradient, slopes = sweep.value(), sweep.gradient(), sweep.slope_sizes
        outputs = {source: np.abs(sweep.output(source)) for source in (None, *program.nodes)}
        weights = sizes.backward(slopes.__getitem__)
        linear = np.vecdot(sizes.linear, outputs[None]) if sizes.linear.any() else 0.0
        rounding = SUM_ROUNDINGS * UNIT * np.abs(value)
        rounding = rounding + sizes.linear_error * (linear + sizes[program.constant])
        for node in program.nodes:
            rule, error = node.rule, sizes.argument_error(node)
            slack = rule.arrange(error * sizes.of(node.argument, outputs), node.width)
            steepest = np.maximum(slopes[node], sweep.steepest(node, slack))
            own = (node.size + len(program.weights) + ATOM_ROUNDINGS) * UNIT * outputs[node]
            own = own + rule.flatten(rule.pair(steepest, slack))
            rounding = rounding + np.vecdot(weights[node], own)
            if node in program.feeders:
                # A tangent is a minorant only under a weight of the right sign.
                signed = sweep.weights[node] if rule.convex else -sweep.weights[node]
                is_wrong = (signed < -sizes.gradient_error * weights[node]).any(axis=-1)
                value = np.where(is_wrong, -np.inf, value)
        blur = (sizes.gradient_error + SUM_ROUNDINGS * UNIT) * weights[None]
        found = value, gradient, rounding, blur
        return Minorant(*map(block.by_round, found, (0, 1, 0, 1)))

    @property
    def _by_node(self) -> tuple[ByNode, ...]:
        return self.slopes, self.stiffness, self.middles


class Rounded(Sweep):
    """Each kink h(u) = max s'u becomes max s'u - |s - chosen|^2 / (2 stiffness)."""

    def __init__(self, part: Part, points: Array) -> None:
        self._part = part
        self._nearest: dict[Node, Array] = {}
        super().__init__(part.block.program, part.block.values, points)

    def trial(self, node: Node) -> Array:
        """The slope that a rounded kink would have if its range had no end."""
        return self._part.slopes[node] + self._part.stiffness[node] * self.arguments[node]

    def nearest(self, node: Node) -> Array:
        """The slope of a rounded kink, before any margin."""
        if node not in self._nearest:
            self._nearest[node] = node.rule.nearest_slope(self.trial(node), *self.settings(node))
        return self._nearest[node]

    def at(self, node: Node, function: str) -> Array:
        if node not in self._part.stiffness:
            is_bordered = node.is_entrywise and node.rule.half_line
            return self._extended(node, function) if is_bordered else super().at(node, function)
        rule, stiffness = node.rule, self._part.stiffness[node]
        if function == "curvature":
            change = rule.slope_change(self.trial(node), *self.settings(node))
            return rule.weigh_curvature(rule.flatten(stiffness), change)
        slope, share = self.nearest(node), 1.0
        turn = slope - self._part.slopes[node]
        if node in self._part.middles:
            slope, share = slope + MARGIN * (self._part.middles[node] - slope), 1.0 - MARGIN
        if function == "slope":
            return slope
        softening = np.where(stiffness > 0, rule.pair(turn, turn) / (2.0 * stiffness), 0.0)
        return rule.pair(slope, self.arguments[node]) - share * softening * (
            not self._part.is_centred
        )

    def _extended(self, node: Node, function: str) -> Array:
        """Past its domain an atom follows its tangent, since multipliers act from outside."""
        rule, u, settings = node.rule, self.arguments[node], self.settings(node)
        found = getattr(rule, function)(inside := np.maximum(u, 0.0), *settings)
        if function == "value":
            return found + rule.slope(inside, *settings) * (u - inside)
        return found if function == "slope" else found * (u > 0)


class Tangents(Rounded):
    """Each atom becomes an affine function below it, or above it if it is concave."""

    def __init__(self, part: Part, points: Array) -> None:
        self._found: dict[Node, dict[str, Array]] = {}
        super().__init__(part, points)

    def at(self, node: Node, function: str) -> Array:
        if node not in self._found:
            self._found[node] = dict(zip(("value", "slope"), self._tangent(node), strict=True))
        return self._found[node][function]

    @cached_property
    def slope_sizes(self) -> dict[Node, Array]:
        """The size that the rounding in each slope is a share of."""
        pairs = self.slopes.items()
        return {n: slope_size(n, slope, self.arguments[n], self.settings(n)) for n, slope in pairs}

    def steepest(self, node: Node, slack: Array) -> Array | float:
        """The size of the atom's own slope, wherever rounding may have moved its argument."""
        rule, u, settings = node.rule, self.arguments[node], self.settings(node)
        if rule.is_restricted():
            return 0.0
        if rule.quadratic and node.is_entrywise:
            return np.abs(rule.slope(np.abs(u) + slack, *settings))
        return np.maximum(*(np.abs(rule.slope(at, *settings)) for at in (u - slack, u + slack)))

    def _tangent(self, node: Node) -> tuple[Array, Array]:
        rule, u, settings = node.rule, self.arguments[node], self.settings(node)
        if node in self._part.slopes:
            slope = self.nearest(node) if node in self._part.stiffness else self._part.slopes[node]
            return rule.pair(slope, u), slope
        inside = rule.inside(u, *settings)
        value, slope = rule.value(inside, *settings), rule.slope(inside, *settings)
        return value if inside is u else value + rule.pair(slope, u - inside), slope


@dataclass(frozen=True, eq=False)
class Objective:
    """`count` separate problems, each the sum of one round from every part.

    If `pooled`, there is one problem: the sum of all the rounds of all the parts. Points are rows
    of `dimension` entries. `parts` may read its blocks anew on each pass, to save memory.
    """

    parts: Iterable[Part]
    count: int
    dimension: int
    pooled: bool = False

    def take(self, rows: Array) -> Objective:
        """Some of the problems, by increasing position."""
        if len(rows) == self.count:
            return self
        return replace(self, parts=[part.take(rows) for part in self.parts], count=len(rows))

    def gather(self, part: Part, array: Numbers, ndim: int = 0) -> Array:
        """A part's number, vector or matrix a round, as one for each problem."""
        array = part.block.by_round(array, ndim)
        if self.pooled:
            # NumPy sums pairwise only along the last axis.
            array = np.ascontiguousarray(np.moveaxis(array, 0, -1)).sum(axis=-1)[None]
        return self._padded(array, ndim)

    def value(self, points: Array) -> Array:
        """Each problem's value."""
        return _add(self.gather(p, settle(p.sweep(points, True).value())) for p in self.parts)

    def gradient(self, points: Array) -> Array:
        """Each problem's gradient."""
        return _add(self.gather(p, p.sweep(points, True).gradient(), 1) for p in self.parts)

    def derivatives(self, points: Array) -> tuple[Array, Array]:
        """Each problem's gradient and Hessian."""
        if (
            not self.pooled
            and len(parts := list(self.parts)) == 1
            and parts[0].block.program.is_quadratic
        ):
            # Where no data reaches it, all the problems share one matrix.
            sweep = parts[0].sweep(points)
            return self.gather(parts[0], sweep.gradient(), 1), self.gather(
                parts[0], sweep.hessian(), 2
            )
        gradients, order = [], self.dimension
        grams = Grams(np.zeros((self.count, order, order)))
        for part in self.parts:
            gradients.append(self.gather(part, (sweep := part.sweep(points, True)).gradient(), 1))
            for node, jacobian in sweep.jacobians.items():
                rows = Rows(jacobian, is_kept=self.count * order**2 > CACHE / 4)
                grams.add_curvature(sweep, node, rows, part.block.count)
        return _add(gradients), grams.matrices()

    def minorant(self, points: Array) -> Minorant:
        """Each problem's minorant."""
        own = (self._gathered(part, part.minorant(points)) for part in self.parts)
        return reduce(Minorant.plus, own)

    def minorants(self, points: Array) -> list[Minorant]:
        """`minorant` for each of some arrays of points, from one pass over copies of the rounds."""
        if len(points) == 1:
            return [self.minorant(points[0])]
        by_part = []
        for part in self.parts:
            count = part.block.count
            copies = part.take(np.tile(np.arange(count), len(points)))
            found = copies.minorant(np.concatenate([part.own_points(each) for each in points]))
            by_point = zip(*(np.split(each, len(points)) for each in found), strict=True)
            by_part.append([self._gathered(part, Minorant(*each)) for each in by_point])
        return [reduce(Minorant.plus, each) for each in zip(*by_part, strict=True)]

    def _gathered(self, part: Part, minorant: Minorant) -> Minorant:
        return Minorant(*(self.gather(part, each, each.ndim - 1) for each in minorant))

    def _padded(self, array: Array, ndim: int) -> Array:
        missing = self.dimension - array.shape[-1] if ndim else 0
        return np.pad(array, [(0, 0)] + [(0, missing)] * ndim) if missing else array


def _add(arrays: Iterable[Array]) -> Array:
    first, *rest = arrays
    return sum(rest, first)
