"""A description as linear rows and second-order cones, with variables for its kinks.

Every affine function here is a dense row over those variables, an `origin` and the number 1. The
origin is a point of the decision followed by the offsets, as the description's matrices take it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxonline.core.primitives import Array, norm
from cvxonline.core.rounding import finite_part, power_of_two, without_idle
from cvxonline.losses.atoms.extremes import Abs, Max, Pos, SumLargest
from cvxonline.losses.atoms.norms import Norm2, NormInf
from cvxonline.losses.atoms.quadratics import QuadOverLin
from cvxonline.losses.program import Node
from cvxonline.sets.description import Description, Shape, ShapeKind
from cvxonline.sets.families import Family
from cvxonline.sets.linear import Directions, joined
from cvxonline.solvers.linear import Rows
from cvxonline.solvers.tangents import Series

_KINKS = (Abs, Pos, Max, NormInf, SumLargest, Norm2, QuadOverLin)
_ROUND = (ShapeKind.SQUARES, ShapeKind.NORM)
# DAQP is dense, so a sparse conic solver is quicker on more variables than this.
_MOST_VARIABLES = 600
# The same for the entries of all the rows.
_MOST_ENTRIES = 3_000_000


class Turns(NamedTuple):
    """In each set, the origin's entries at `places` also take a matrix times the variables."""

    places: Array
    matrices: Array
    units: Array


def epigraph_of(description: Description, units: Array, typical: Array) -> Epigraph | None:
    """The epigraph in these units, if cones describe the set. `typical` is an origin."""
    is_round = np.array([shape.kind in _ROUND for shape in description.shapes], dtype=bool)
    if len(is_round) > description.nonlinear.shape[0]:
        return None
    kinked = description.nonlinear[~is_round]
    kinks = description.reached(kinked)[1]
    width = len(units) + sum(n.size + n.argument.size * (n.rule is SumLargest) for n in kinks)
    is_small = width <= _MOST_VARIABLES and len(typical) * (width + len(typical)) <= _MOST_ENTRIES
    if not is_small or not all(node.rule in _KINKS for node in kinks):
        return None
    return Epigraph(_Lifter(description, units, typical, width, kinks), description, kinked)


class Epigraph:
    """The sets of a description, whatever its offsets.

    Attributes:
        is_fixed: For each entry of an origin, whether it has a part that `Turns` cannot take.
    """

    def __init__(self, lifter: _Lifter, description: Description, kinked: sp.csr_array) -> None:
        self._width, rounds = lifter.width, [s for s in description.shapes if s.kind in _ROUND]
        equal, others = lifter.dense(description.equalities), (description.inequalities, kinked)
        limits = np.concatenate([*map(lifter.dense, others), equal, -equal, *lifter.limits])
        self._directions = Directions(sp.csr_array(limits), self._width)
        self._matrix, self._families = self._directions.matrix.toarray(), dict[bytes, Family]()
        cones = [*map(lifter.cone, rounds), *lifter.cones]
        self._cones = np.zeros((len(cones), max(map(len, cones), default=1), limits.shape[1]))
        for own, cone in zip(self._cones, cones, strict=True):
            own[: len(cone)] = cone
        self._roots = np.flatnonzero([lifter.is_ball_of_squares(each) for each in rounds])
        tops = self._cones[self._roots, 0]
        fixed = np.vstack([limits, tops, *lifter.cones])[:, self._width : -1]
        self.is_fixed: Array = np.any(fixed, axis=0)

    def series(
        self, origins: Array, count: int, sizes: Array, turns: Turns | None = None
    ) -> Iterator[tuple[Array, Series]]:
        """Which sets have one shape, and those sets, measured from their origins in their sizes.

        Distances count the first `count` variables. A set that floats cannot tell is left out.
        """
        lower, upper, offsets, slopes, is_met = self._ends(origins, sizes, turns)
        lower, is_crossed = joined(lower, upper)
        is_met &= ~is_crossed.any(axis=1) & ~np.isnan(offsets).any(axis=(1, 2))
        groups = defaultdict(list)
        for k, key in zip(np.flatnonzero(is_met), Family.key(lower, upper)[is_met], strict=True):
            groups[key.tobytes()].append(k)
        for key, own in groups.items():
            rows = Rows(self._matrix, lower[own], upper[own])
            if key not in self._families:
                self._families[key] = Family(rows.at(0))
            if (family := self._families[key]).is_tame:
                shapes = offsets[own], slopes[own] if turns else slopes
                yield np.array(own), Series(rows, family.kept, *shapes, count)

    def sizes(self, origins: Array, turns: Turns | None = None) -> Array:
        """How far from each origin the farthest real limit lies."""
        lower, upper, offsets, *_ = self._ends(origins, np.ones(len(origins)), turns)
        ends = np.hstack([*without_idle(lower, upper), offsets.reshape(len(origins), -1)])
        return np.abs(finite_part(ends)).max(axis=1)

    def _ends(self, origins: Array, sizes: Array, turns: Turns | None) -> tuple[Array, ...]:
        """The rows' two ends, the cones' offsets and slopes, and whether limits on data are met."""
        points = np.pad(origins, [(0, 0), (self._width, 1)])
        points[:, -1], slopes = 1.0, self._cones[..., : self._width]
        if turns:
            (places, matrices, units), count = turns, len(turns.units)
            points[:, self._width + places] += np.matvec(matrices, origins[:, :count])
            slopes = np.tile(slopes, (len(origins), 1, 1, 1))
            slopes[..., :count] += (
                self._cones[..., self._width + places] @ matrices[:, None] * units
            )
        points /= sizes[:, None]
        lower, upper, is_met = self._directions.all_ends(points)
        offsets = np.matvec(self._cones, points[:, None])
        offsets[:, self._roots, 0] = np.sqrt(offsets[:, self._roots, 0] / sizes[:, None])
        lengths = power_of_two(norm(slopes).max(axis=-1))[..., None]
        return lower, upper, offsets / lengths, slopes / lengths[..., None], is_met


class _Lifter:
    """Gives the kinks their variables, with `limits` that are at most 0, and `cones`."""

    def __init__(
        self, description: Description, units: Array, typical: Array, width: int, kinks: list[Node]
    ) -> None:
        self._description, self._units, self._typical = description, units, typical
        self.width, self._taken, self._outputs = width, len(units), dict[Node, Array]()
        self.limits, self.cones = list[Array](), list[Array]()
        for node in kinks:
            u = self.dense(description.arguments[node]).reshape(node.size, node.width, -1)
            self._outputs[node] = self._bound(node, u)

    def dense(self, matrix: sp.csr_array) -> Array:
        entries, count, known = matrix.toarray(), len(self._units), len(self._typical)
        found = np.zeros((len(entries), self.width + known + 1))
        found[:, :count] = entries[:, :count] * self._units
        found[:, self.width : -1] = entries[:, :known]
        if entries.shape[1] > known:
            for node, outputs in self._outputs.items():
                found += entries[:, self._description.columns(node)] @ outputs
        return found

    def is_ball_of_squares(self, shape: Shape) -> bool:
        """Whether the top of its cone is the square of the radius."""
        return shape.kind is ShapeKind.SQUARES and not shape.level[:, : len(self._units)].nnz

    def cone(self, shape: Shape) -> Array:
        inner, top = self.dense(shape.inner), -self.dense(shape.level)
        if shape.kind is ShapeKind.NORM or self.is_ball_of_squares(shape):
            return np.concatenate([top, inner])
        # |u|^2 <= t says that |(u, (t - s^2) / 2s)| <= (t + s^2) / 2s, for any s > 0.
        size = np.sqrt(self._sizes(top)[0] or 1.0)
        one = size * np.eye(1, top.shape[1], top.shape[1] - 1)
        return np.concatenate([(top / size + one) / 2, (top / size - one) / 2, inner])

    def _sizes(self, u: Array) -> Array:
        return norm(u[..., : self.width]) + np.abs(u[..., self.width : -1] @ self._typical)

    def _new(self, u: Array) -> Array:
        """A variable for each stack of rows, of their size."""
        found, first = np.zeros((len(u), u.shape[-1])), self._taken
        self._taken += len(u)
        found[:, first : self._taken] = np.diag(power_of_two(self._sizes(u).max(axis=1)))
        return found

    def _above(self, u: Array) -> Array:
        """A variable for each stack of rows, which is at least each of them."""
        tops = self._new(u)
        self.limits.append((u - tops[:, None]).reshape(-1, u.shape[-1]))
        return tops

    def _positive(self, u: Array) -> Array:
        rows = u.reshape(-1, 1, u.shape[-1])
        return self._above(np.concatenate([rows, 0 * rows], axis=1)).reshape(u.shape)

    def _bound(self, node: Node, u: Array) -> Array:
        """Rows that are at least the node's outputs, and can equal them."""
        if node.rule is Norm2:
            tops = self._new(u)
            self.cones += list(np.concatenate([tops[:, None], u], axis=1))
            return tops
        if node.rule is QuadOverLin:
            # |u|^2 <= t v says that |(u, (t - v) / 2)| <= (t + v) / 2.
            tops, below = self._new(u)[:, None], u[:, -1:]
            self.cones += list(
                np.concatenate([(tops + below) / 2, (tops - below) / 2, u[:, :-1]], 1)
            )
            return tops[:, 0]
        if node.rule in (Max, NormInf):
            return self._above(u if node.rule is Max else np.concatenate([u, -u], axis=1))
        if node.rule is SumLargest:
            level, count = self._new(u), self._description.setting(node).sum()
            return count * level + self._positive(u - level[:, None]).sum(axis=1)
        return self._positive(u)[:, 0] if node.rule is Pos else (2 * self._positive(u) - u)[:, 0]
