"""What a solver minimises: many rounds each by itself, or their sum at one point."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from cvxonline.core.primitives import Array, norm
from cvxonline.losses.block import Block
from cvxonline.losses.program import Node
from cvxonline.losses.sweep import Sweep, settle

ByNode = Mapping[Node, Array]


class Minorant(NamedTuple):
    """value + gradient @ (x - z), which is nowhere above the function, for each point z.

    `magnitude` and `steepness` are the sizes of the terms that were added up to get the two.
    """

    value: Array
    gradient: Array
    magnitude: Array
    steepness: Array


@dataclass(frozen=True, eq=False)
class Part:
    """A block of losses or of constraints, with a slope chosen at each kink.

    With `stiffness`, each kink is rounded off around its slope, as in an augmented Lagrangian.
    """

    block: Block
    slopes: ByNode = field(default_factory=dict)
    stiffness: ByNode = field(default_factory=dict)

    def take(self, rows: Array) -> Part:
        """Some of the rounds."""
        slopes, stiffness = (
            {n: a[rows] for n, a in d.items()} for d in (self.slopes, self.stiffness)
        )
        return Part(self.block.take(rows), slopes, stiffness)

    def own_points(self, points: Array) -> Array:
        """A point a round, from that or from one for all, without any extra entries."""
        shape = self.block.count, self.block.program.dimension
        return points if points.shape == shape else np.broadcast_to(points[:, : shape[1]], shape)

    def sweep(self, points: Array) -> Sweep:
        """The chain rule at those points."""
        points = self.own_points(points)
        return _Rounded(self, points) if self.stiffness else self.block.sweep(points)

    def minorant(self, points: Array) -> Minorant:
        """The affine minorant that the chosen slopes give, and tangents elsewhere."""
        block, sweep = self.block, Part(self.block).sweep(points)
        addends = sweep.addends()
        sums = {"value": sum(addends), "magnitude": sum(map(np.abs, addends)), "faulty": False}

        def slope_of(node: Node, weight: Array) -> Array:
            rule, u, settings = node.rule, sweep.arguments[node], sweep.settings(node)
            if node in self.slopes:
                slope = self.slopes[node]
                touch = rule.pair(slope, u)
            elif (inside := rule.inside(u, *settings)) is u:
                slope, touch = sweep.at(node, "slope"), None
            else:
                slope = rule.slope(inside, *settings)
                touch = rule.value(inside, *settings) + rule.pair(slope, u - inside)
            if touch is not None:
                shortfall = np.where(weight == 0, 0.0, sweep.output(node) - rule.flatten(touch))
                sums["value"] = sums["value"] - np.vecdot(weight, shortfall)
            # Rounding in the argument moves the value at the atom's own slope, whichever is chosen.
            steepest = np.abs(sweep.at(node, "slope") if node in self.slopes else 0.0)
            steepest = np.maximum(steepest, np.abs(slope))
            offset = np.abs(rule.arrange(block.offset(node.argument), node.width))
            reach = rule.flatten(rule.pair(steepest, np.abs(u) + offset))
            sums["magnitude"] = sums["magnitude"] + np.vecdot(np.abs(weight), reach)
            if node in block.program.feeders:
                # A tangent is a minorant only under a weight of the right sign.
                signed = weight if rule.convex else -weight
                sums["faulty"] |= signed.min(axis=-1) < -1e-13 * np.abs(signed).max(axis=-1)
            return slope

        gradient = block.by_round(sweep.backward(slope_of).get(None, 0.0 * sweep.outputs[None]), 1)
        value = np.where(sums["faulty"], -np.inf, sums["value"])
        return Minorant(
            block.by_round(value), gradient, block.by_round(sums["magnitude"]), norm(gradient)
        )


class _Rounded(Sweep):
    """Each kink h(u) = max s'u becomes max s'u - |s - chosen|^2 / (2 stiffness)."""

    def __init__(self, part: Part, points: Array) -> None:
        self._part = part
        self._nearest: dict[Node, Array] = {}
        super().__init__(part.block.program, part.block.values, points)

    def at(self, node: Node, function: str) -> Any:
        if node not in self._part.stiffness:
            return super().at(node, function)
        rule, u, settings = node.rule, self.arguments[node], self.settings(node)
        chosen, stiffness = self._part.slopes[node], self._part.stiffness[node]
        if function == "curvature":
            change = rule.slope_change(chosen + stiffness * u, *settings)
            return rule.weigh_curvature(rule.flatten(stiffness), change)
        if node not in self._nearest:
            self._nearest[node] = rule.nearest_slope(chosen + stiffness * u, *settings)
        slope = self._nearest[node]
        if function == "slope":
            return slope
        return rule.pair(slope, u) - rule.pair(slope - chosen, slope - chosen) / (2.0 * stiffness)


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

    def gather(self, part: Part, array: Any, ndim: int = 0) -> Array:
        """A part's number, vector or matrix a round, as one for each problem."""
        array = part.block.by_round(array, ndim)
        return self._padded(array.sum(axis=0, keepdims=True) if self.pooled else array, ndim)

    def value(self, points: Array) -> Array:
        """Each problem's value."""
        return _add(self.gather(part, settle(part.sweep(points).value())) for part in self.parts)

    def gradient(self, points: Array) -> Array:
        """Each problem's gradient."""
        return _add(self.gather(part, part.sweep(points).gradient(), 1) for part in self.parts)

    def derivatives(
        self, points: Array, sweeps: Mapping[Part, Sweep] | None = None
    ) -> tuple[Array, Array]:
        """Each problem's gradient and Hessian, by the parts' own sweeps or by those given."""
        gradient: Any = 0.0
        hessian: Any = 0.0
        for part in self.parts:
            sweep = sweeps[part] if sweeps else part.sweep(points)
            gradient = gradient + self.gather(part, sweep.gradient(), 1)
            if self.pooled:
                hessian = hessian + self._padded(part.block.total_hessian(sweep)[None], 2)
            else:
                hessian = hessian + self.gather(part, sweep.hessian(), 2)
        return gradient, hessian

    def minorant(self, points: Array) -> Minorant:
        """Each problem's minorant."""
        totals: list[Any] = [0.0] * 4
        for part in self.parts:
            for k, array in enumerate(part.minorant(points)):
                totals[k] = totals[k] + self.gather(part, array, array.ndim - 1)
        return Minorant(*totals)

    def _padded(self, array: Array, ndim: int) -> Array:
        missing = self.dimension - array.shape[-1] if ndim else 0
        return np.pad(array, [(0, 0)] + [(0, missing)] * ndim) if missing else array


def _add(arrays: Iterable[Array]) -> Array:
    first, *rest = arrays
    return sum(rest, first)
