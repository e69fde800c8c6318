"""Linear constraints: their units, their dependence, and their deepest point by HiGHS."""

from __future__ import annotations

from typing import NamedTuple

import highspy
import numpy as np
from scipy.linalg import qr, solve_triangular

from cvxonline.core.errors import EmptySetError, SolverError
from cvxonline.core.primitives import EPSILON, Array, Numbers, norm
from cvxonline.core.rounding import box_support, is_even, power_of_two, sum_error
from cvxonline.core.tolerances import LAST_DIGITS, NOISE

EMPTY = "The feasible set is empty: its constraints contradict each other."
_BALANCING_PASSES = 30
# Rows in even units are dependent if a pivot is this small beside the largest.
_DEPENDENT = 1e-11
# HiGHS may put its point on a limit, where this many lengths away leaves it digits enough.
_FARTHEST = 1e6
# The tightest that HiGHS accepts.
FEASIBILITY = 1e-10
# The share of a width by which a sound solve in floats may miss.
SOLVED = 1e-12
# Floats place a point this many times as long as the set's least span to a part in 1e11 of that.
REACH = 1e5
# A multiplier above this share of the largest cost holds every minimiser to its constraint.
HOLDING = 1e-9
_DUAL, _PRIMAL = 1, 4  # HiGHS's simplex methods
_OPTIONS: dict[str, bool | str | float] = {
    "output_flag": False,
    "presolve": "off",
    "small_matrix_value": 1e-12,
    "time_limit": 60.0,
    "primal_feasibility_tolerance": FEASIBILITY,
    "dual_feasibility_tolerance": FEASIBILITY,
}


class Cut(NamedTuple):
    """For each row, an inequality normal @ x <= level that holds on the whole feasible set.

    `sizes` has the sizes of the terms that each entry of the normal is the sum of.
    """

    normal: Array
    level: Array
    sizes: Array

    @staticmethod
    def trivial(shape: tuple[int, ...]) -> Cut:
        """0 <= 0, for points of this shape."""
        return Cut(np.zeros(shape), np.zeros(shape[:-1]), np.zeros(shape))

    def put(self, rows: Array, other: Cut) -> None:
        """Replace some rows, in place."""
        for whole, part in zip(self, other, strict=True):
            whole[rows] = part


class Solved(NamedTuple):
    """For each program: a minimiser or NaN, its multipliers, and whether it is the only one."""

    points: Array
    multipliers: Array
    is_unique: Array


class Rows(NamedTuple):
    """lower <= [x, matrix @ x] <= upper, with rows of about unit length.

    Where points come in rows, the ends may have a row for each too, and the matrix a layer.
    """

    matrix: Array
    lower: Array
    upper: Array

    @property
    def is_affine(self) -> bool:
        """Whether every constraint is an equality, or limits nothing."""
        is_free = np.isinf(self.lower) & np.isinf(self.upper)
        return bool((is_free | (self.lower == self.upper)).all())

    def at(self, k: int) -> Rows:
        """The constraints of one of several points."""
        matrix = self.matrix[k] if self.matrix.ndim > 2 else self.matrix
        return Rows(matrix, *(end[k % len(end)] if end.ndim > 1 else end for end in self[1:]))

    def take(self, rows: Array) -> Rows:
        """The constraints of some of several points, each of which has its ends."""
        matrix = self.matrix[rows] if self.matrix.ndim > 2 else self.matrix
        return Rows(matrix, self.lower[rows], self.upper[rows])

    def of_unit_length(self) -> Rows:
        """For constraints without bounds: the same, each scaled by a power of two."""
        lengths = power_of_two(norm(self.matrix))
        return Rows(self.matrix / lengths[..., None], self.lower / lengths, self.upper / lengths)

    def activity(self, points: Array) -> Array:
        """[x, matrix @ x]."""
        return np.concatenate([points, np.matvec(self.matrix, points)], axis=-1)

    def terms(self, points: Array) -> Array:
        """The sizes of the terms that `activity` is the sum of."""
        sizes = np.abs(points)
        return np.concatenate([sizes, np.matvec(np.abs(self.matrix), sizes)], axis=-1)

    def variation(self, widths: Array) -> Array:
        """How much each constraint can vary over the set, if its entries have these widths."""
        ranges = np.where(self.lower < self.upper, self.upper - self.lower, np.inf)
        return np.minimum(self.terms(widths), ranges)

    def excess(self, points: Array) -> Array:
        """By how much each point breaks each constraint."""
        activity = self.activity(points)
        return np.maximum(activity - self.upper, self.lower - activity)

    def normals(self, chosen: Array | None = None) -> Array:
        """The matrix that gives `activity`, or those of its rows in the ascending `chosen`."""
        *layers, _, count = self.matrix.shape
        chosen = np.arange(self.lower.shape[-1]) if chosen is None else chosen
        axes = 1.0 * (chosen[chosen < count, None] == np.arange(count))
        rows = self.matrix[..., chosen[chosen >= count] - count, :]
        return np.concatenate([np.broadcast_to(axes, (*layers, *axes.shape)), rows], axis=-2)

    def ends(self, multipliers: Array) -> Array:
        """The end of each constraint that a multiplier of this sign belongs to, else 0."""
        return np.where(multipliers > 0, self.upper, np.where(multipliers < 0, self.lower, 0.0))

    def cut(self, multipliers: Array) -> Cut:
        """The combination of the constraints with these signed weights, its level rounded up."""
        dimension, ends = self.matrix.shape[-1], self.ends(multipliers)
        # Row by row: one product of matrices would round a batch differently from a live round.
        normal = multipliers[..., :dimension] + np.vecmat(multipliers[..., dimension:], self.matrix)
        weights = np.abs(multipliers)
        sizes = weights[..., :dimension] + np.vecmat(weights[..., dimension:], np.abs(self.matrix))
        error = EPSILON * np.count_nonzero(weights, axis=-1) * np.vecdot(weights, np.abs(ends))
        return Cut(normal, np.vecdot(multipliers, ends) + error, sizes)

    def cancels(self, multipliers: Array) -> bool:
        """Whether each entry of the combination's normal is zero up to its own rounding."""
        with np.errstate(invalid="ignore"):
            normal, _, sizes = self.cut(multipliers)
        return bool((np.abs(normal) <= NOISE / 8 * sizes).all())

    def rescaled(self, origin: Array, units: Array) -> tuple[Rows, Array]:
        """The constraints on (x - origin) / units, and what each was divided by.

        An end that the origin meets up to rounding is met exactly.
        """
        matrix = self.matrix * units
        lengths = np.append(units, power_of_two(norm(matrix)))
        ends = np.array(self[1:]) - self.activity(origin)
        ends[np.abs(ends) <= LAST_DIGITS * self.terms(origin)] = 0.0
        return Rows(matrix / lengths[len(units) :, None], *(ends / lengths)), lengths


def column_units(matrix: Array) -> Array:
    """Powers of two for the entries of x that even out the columns; ones if those are even."""
    is_there = 1.0 * (matrix != 0)
    logs = np.log2(np.abs(matrix) + (1 - is_there))
    in_row, in_column = (np.maximum(is_there.sum(axis=axis), 1) for axis in (1, 0))
    columns = np.zeros(matrix.shape[1])
    # Least squares on the logarithms, which has the same answer in whatever units it starts.
    for _ in range(_BALANCING_PASSES):
        rows = -(logs.sum(axis=1) + is_there @ columns) / in_row
        columns, before = -(logs.sum(axis=0) + rows @ is_there) / in_column, columns
        if np.abs(columns - before).max(initial=0.0) < 0.1:
            break
    units = np.exp2(np.round(columns))
    return np.ones(len(units)) if is_even(units) else units


def has_one_unit(matrix: Array) -> bool:
    """Whether rows of about unit length suggest one unit for all the entries."""
    # Along a chain of states `column_units` drifts, however plain each link is.
    is_plain = np.abs(matrix[matrix != 0]).min(initial=1.0) * REACH >= 1
    return bool(is_plain or (column_units(matrix) == 1).all())


def independent(matrix: Array) -> tuple[Array, Array]:
    """Some rows that span the others, and an orthonormal basis. Units must be even."""
    turn, triangle, order = qr(matrix.T, mode="economic", pivoting=True)
    pivots = np.abs(triangle.diagonal())
    rank = np.count_nonzero(pivots > _DEPENDENT * pivots.max(initial=0.0))
    return order[:rank], np.ascontiguousarray(turn[:, :rank].T)


def independent_rows(matrix: Array, levels: Array, sizes: Array) -> Array:
    """Which of the equations matrix @ x == levels to keep, so that the others follow from them.

    `sizes` are those of the levels' terms. An equation that contradicts the others is an error.
    """
    scaled = matrix * column_units(matrix)
    lengths = power_of_two(norm(scaled))
    scaled, levels, sizes = scaled / lengths[:, None], levels / lengths, sizes / lengths
    triangle, order = qr(scaled.T, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) > NOISE * len(matrix) ** 0.5)
    kept, others = order[:rank], order[rank:]
    weights = solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:]).T
    weights[np.abs(weights) <= NOISE] = 0.0
    missed = np.abs(scaled[others] - weights @ scaled[kept])
    follows = (missed <= NOISE * np.abs(weights) @ np.abs(scaled[kept])).all(axis=1)
    if follows.any():
        nearest = np.linalg.lstsq(scaled[kept], levels[kept])[0]
        sizes = sizes + np.abs(scaled) @ np.abs(nearest)
        gaps = np.abs(levels[others] - weights @ levels[kept])
        allowed = NOISE * (sizes[others] + np.abs(weights) @ sizes[kept])
        # The weights are as inexact as the kept rows are close to dependent.
        condition = abs(triangle[0, 0] / triangle[rank - 1, rank - 1]) if rank else 1.0
        if (follows & (gaps > condition * allowed)).any():
            raise EmptySetError(EMPTY)
        follows &= gaps <= allowed
    return np.sort(np.append(kept, others[~follows]))


def highs(rows: Rows) -> highspy.Highs:
    """HiGHS with these constraints, which are of about unit size, and no costs yet."""
    (matrix, lower, upper), solver = rows, highspy.Highs()
    for name, value in _OPTIONS.items():
        solver.setOptionValue(name, value)
    (height, width), (owners, columns) = matrix.shape, np.nonzero(matrix)
    entries = np.searchsorted(owners, np.arange(height)), columns, matrix[owners, columns]
    solver.addVars(width, lower[:width], upper[:width])
    solver.addRows(height, lower[width:], upper[width:], len(owners), *entries)
    return solver


class Depth(NamedTuple):
    """The centre and radius of a largest ball, and the weights of the constraints that limit it."""

    point: Array
    radius: float
    weights: Array


def deepest_point(matrix: Array, upper: Array, size: float, lengths: Numbers = 1.0) -> Depth:
    """The largest radius, up to `size`, with matrix @ x + radius * lengths <= upper.

    The radius is negative if there is no such x. A row whose length is 0 is an equality.
    """
    height, width = matrix.shape
    lengths, high = lengths + np.zeros(height), np.minimum(upper / size, _FARTHEST)
    whole, free = np.column_stack([matrix, lengths]), np.full(width + 1, np.inf)
    lower = np.append(-free, np.where(lengths > 0, -np.inf, high))
    solver = highs(Rows(whole, lower, np.concatenate([free[1:], [1.0], high])))
    solver.changeColCost(width, -1.0)
    # The radius is capped, but where rows are nearly parallel the dual method may see no end.
    for strategy in _DUAL, _PRIMAL:
        solver.setOptionValue("simplex_strategy", strategy)
        solver.run()
        if (status := solver.getModelStatus()) == highspy.HighsModelStatus.kOptimal:
            break
        solver.clearSolver()
    else:
        reason = solver.modelStatusToString(status)
        raise SolverError(f"HiGHS found no point inside the feasible set: {reason}")
    answer = solver.getSolution()
    found = np.array(answer.col_value) * size
    return Depth(found[:-1], found[-1], -np.array(answer.row_dual) * lengths)


def refuse_if_empty(rows: Rows, size: float, box: tuple[Array, Array] | None = None) -> None:
    """Raise if HiGHS finds a Farkas vector, and that holds beyond rounding.

    A `box` around any members lets it prove that even if its combination does not cancel.
    """
    normals, ends = rows.normals(), np.append(rows.upper, -rows.lower)
    is_limit, weights = ends < np.inf, np.zeros(len(ends))
    try:
        depth = deepest_point(np.concatenate([normals, -normals])[is_limit], ends[is_limit], size)
    except SolverError:
        return
    weights[is_limit] = np.where(depth.weights > NOISE, depth.weights, 0.0)
    farkas = np.subtract(*weights.reshape(2, -1))
    cut = rows.cut(farkas)
    left: Numbers = 0.0 if rows.cancels(farkas) else np.inf
    if box and left:
        left = box_support(-cut.normal, *box, sum_error(len(farkas)) * cut.sizes)
    if cut.level + left < -NOISE * cut.sizes @ np.abs(depth.point):
        raise EmptySetError(EMPTY)
