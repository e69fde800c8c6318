"""A proved lower bound on a minimum that no box can confine, from multipliers that are exact.

The minimisers may run off to one side, or sit at a cone's apex, where no curvature gives axes.
Planes below each atom make a linear program. HiGHS picks the planes that matter, and their
multipliers are then solved for in fractions, so that no slope at all is left over.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from cvxonline.core.exact import Rational, as_array, as_floats, as_matrix, fractions
from cvxonline.core.primitives import EPSILON, Array
from cvxonline.core.spectra import as_square
from cvxonline.losses.block import Block
from cvxonline.losses.cones import CONES, NegativeSemidefinite, Zero
from cvxonline.losses.program import Node
from cvxonline.losses.responses import response
from cvxonline.losses.rounding import ATOM_ROUNDINGS, UNIT
from cvxonline.losses.rules import Monotone
from cvxonline.minimise.findings import Findings
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.general import Answer
from cvxonline.solvers.linear import FEASIBILITY
from cvxonline.solvers.objective import Objective, Part
from cvxonline.solvers.pinned import pieces
from cvxonline.solvers.scaling import Scales

# Beyond this many entries and arguments in all, the fractions take seconds.
_LARGEST = 400
# How often planes are added, and how often a multiplier of the wrong sign is left out.
_PASSES, _SWAPS = 25, 8
# The linear program stays within this many units, until the planes bound it by themselves.
_BOX = 100.0
# A slope is moved to its safe side by this share, which is far above its rounding.
_SHADE = 1e-13
# Tangents are first taken this share of an argument's range to each side of it.
_BESIDE = 1e-6
# An eigenvector is rounded to multiples of this, so that products of its entries are exact.
_GRID = 2.0**-24
# A bound within this share of the loss's size from the value is as good as HiGHS can choose.
_CLOSE = 1e-9
# A bracket narrower than this share of its ends is not worth the work.
_WIDE = 1e-7
_OPTIONS = {"primal_feasibility_tolerance": FEASIBILITY, "dual_feasibility_tolerance": FEASIBILITY}


class Planes(NamedTuple):
    """For each, slope @ u + level is below an output of a convex atom, or above a concave one's.

    For a cone it is at most 0.
    """

    outputs: Array
    slopes: Array
    levels: Array


class _Atom:
    """A node in all of a block's rounds, whose argument is `matrix` @ [x, outputs] + `offset`."""

    def __init__(self, block: Block, node: Node, matrix: Rational, start: int) -> None:
        self.node, self.matrix, self.start = node, matrix, start
        self.offset, self.count = block.offset(node.argument).ravel(), block.count * node.size
        self._settings = block.settings_by_output(node)
        self._last = np.ones((self.count, node.width))

    def first_planes(self, u: Array, chosen: Array | None, reach: Array) -> list[Planes]:
        """Those that hold anywhere, and those near a solver's answer."""
        rule, width = self.node.rule, self.node.width
        if rule is NegativeSemidefinite:
            axes = np.broadcast_to(np.eye(round(width**0.5)), as_square(u).shape)
            bases = [np.linalg.eigh(as_square(each))[1] for each in (u, chosen) if each is not None]
            return [self._through(vectors) for vectors in (axes, *bases)]
        if (own := np.ones((1, 1)) if rule in CONES else pieces(self.node)) is not None:
            return [self._all(np.broadcast_to(row, u.shape)) for row in own]
        if self.node.is_entrywise:
            # A convex power is never negative, which no tangent shows of 1 / u.
            flat = [self._all(0 * u)] * bool(rule.convex and rule.degree(*self.node.settings))
            return flat + [self._tangents(u + k * _BESIDE * reach, reach) for k in (-1, 0, 1)]
        found = self.planes(self._last, reach) + self.planes(u, reach, 0.0)
        if chosen is not None and rule.monotone == Monotone.MAGNITUDE:
            found += self.planes(chosen, reach)
        return found

    def planes(self, u: Array, reach: Array, lag: float = 0.1) -> list[Planes]:
        """Those that touch at or near an argument, unless all are there or none can be proved."""
        rule = self.node.rule
        if rule is NegativeSemidefinite:
            return [self._through(np.linalg.eigh(as_square(u))[1][..., -1:])]
        if rule in CONES or pieces(self.node) is not None:
            return []
        if self.node.is_entrywise:
            return [self._tangents(u, reach)]
        settings = [each[:, None] if np.ndim(each) > 1 else each for each in self._settings]
        if rule.kinked and rule.monotone == Monotone.MAGNITUDE:
            slopes = rule.nearest_slope(rule.slope(u[:, None], *settings), *settings)[:, 0]
            return [self._all(slopes * (1 - _SHADE * self.node.width))]
        if not (rule.half_line and rule.homogeneous):
            return []
        # The edge has no tangent, so it is neared by steps.
        u = np.nan_to_num(u.clip(0) / u.max(axis=1, keepdims=True), posinf=0.0).clip(0)
        self._last = u = np.maximum(u + lag * (self._last - u), UNIT)
        slopes = rule.slope(u[:, None], *settings)[:, 0]
        sizes = np.abs(slopes) + np.minimum(np.abs(slopes).max(axis=1, keepdims=True), 1.0)
        # No argument is negative, so a plane through 0 stays valid as its slopes move outwards.
        return [self._all(slopes + (-1 if rule.convex else 1) * _SHADE * u.shape[1] * sizes)]

    def _all(self, slopes: Array) -> Planes:
        return Planes(np.arange(self.count), slopes, np.zeros(self.count))

    def _through(self, vectors: Array) -> Planes:
        """v'Uv <= 0 for the columns v of a matrix for each output."""
        rows = np.round(vectors.mT / _GRID) * _GRID
        slopes = (rows[..., None] * rows[..., None, :]).reshape(-1, self.node.width)
        return Planes(np.repeat(np.arange(self.count), rows.shape[1]), slopes, 0 * slopes[:, 0])

    def _tangents(self, u: Array, reach: Array) -> Planes:
        """A rounded slope is the true one within `reach`, if the slopes at its ends enclose it."""
        rule, settings, reach = self.node.rule, self._settings, reach[:, 0]
        u, sign = rule.inside(u, *settings)[:, 0], 1.0 if rule.convex else -1.0
        value, slope = rule.value(u, *settings), rule.slope(u, *settings)
        blur = _SHADE * np.abs(slope)
        before, after = (sign * (rule.slope(v, *settings) - slope) for v in (u - reach, u + reach))
        level = value - slope * u - sign * (_SHADE * np.abs(value) + blur * (np.abs(u) + reach))
        kept = np.flatnonzero((before <= -2 * blur) & (after >= 2 * blur) & np.isfinite(level))
        return Planes(kept, slope[kept, None], level[kept])


class _Relaxation:
    """One problem over [x, the atoms' outputs], as rows @ that + levels <= 0."""

    def __init__(self, whole: Objective, frame: Frame) -> None:
        self.atoms: list[_Atom] = []
        self.width, self.constant = whole.dimension, fractions(np.zeros(1))[0]
        centers, units, chosen, costs = [frame.centers[0]], [frame.basis[0]], [], []
        for part in whole.parts:
            block, first = part.block, len(self.atoms)
            costs.append(self._read(part))
            self.constant += fractions(block.by_round(block.values[block.program.constant])).sum()
            sweep, scales = Part(block).sweep(frame.centers), Scales(frame.block(block))
            for atom, twin in zip(self.atoms[first:], scales.outputs, strict=True):
                chosen.append(part.slopes.get(atom.node))
                if atom.node.rule not in CONES:
                    value = block.by_round(sweep.output(atom.node), 1).ravel()
                    units.append(scales.outputs[twin].ravel())
                    centers.append(np.where(np.abs(value) < 1 / UNIT * units[-1], value, 0.0))
        total = Rational.sum(costs)
        self.cost = Rational.of(total.columns, 0 * total.rows, total.values).vector(self.width)
        self.center, self.units = np.concatenate(centers), np.concatenate(units)
        self.rows, self.levels = np.zeros((0, self.width)), np.zeros(0)
        self._sources: list[tuple[_Atom, int, Array, float]] = []
        self._matrices = [self._dense(atom) for atom in self.atoms]
        for atom, matrix, slopes in zip(self.atoms, self._matrices, chosen, strict=True):
            u, reach = self._argument(atom, matrix, self.center)
            own = None if slopes is None else np.nan_to_num(slopes).reshape(u.shape)
            self._add(atom, matrix, atom.first_planes(u, own, reach))

    def refine(self, point: Array) -> bool:
        """Add the planes at a point, and say whether there were any."""
        before = len(self.levels)
        for atom, matrix in zip(self.atoms, self._matrices, strict=True):
            self._add(atom, matrix, atom.planes(*self._argument(atom, matrix, point)))
        return len(self.levels) > before

    def solve(self) -> tuple[Array, Array, bool] | None:
        """HiGHS's point, its multipliers, and whether the box has some too."""
        rows, cost = self.rows * self.units, as_floats(self.cost) * self.units
        lengths, size = np.abs(rows).max(axis=1, initial=0.0), np.abs(cost).max() or 1.0
        lengths[lengths == 0] = 1.0
        rows, rooms = rows / lengths[:, None], -(self.rows @ self.center + self.levels) / lengths
        free = self._is_free
        problem = cost / size, rows[~free], rooms[~free], rows[free], rooms[free], (-_BOX, _BOX)
        if not (answer := linprog(*problem, options=_OPTIONS)).success:
            return None
        found = np.zeros(len(rows))
        found[~free], found[free] = (-answer.ineqlin.marginals).clip(0), -answer.eqlin.marginals
        pushes = np.abs(answer.lower.marginals + answer.upper.marginals).max()
        # The largest multipliers have the most room to give way, and then the tightest rows.
        self._order = np.lexsort((rooms - rows @ answer.x, -np.abs(found), ~free))
        return self.center + self.units * answer.x, found * size / lengths, pushes > FEASIBILITY

    def bound(self, multipliers: Array) -> float:
        """What multipliers near these prove, that balance the cost exactly."""
        order = self._order[: np.count_nonzero(multipliers) + 2 * self.width]
        rows = np.array([self._exact(k) for k in order])
        start, is_signed = fractions(multipliers[order]), ~self._is_free[order]
        kept = np.arange(len(order))
        for _ in range(_SWAPS):
            left = -(self.cost + start[kept] @ rows[kept, :-1])
            reduced, rank = as_matrix(np.column_stack([rows[kept, :-1].T, left])).rref()
            steps, found = as_array(reduced)[:rank], start[kept]
            pivots = np.array([np.flatnonzero(row)[0] for row in steps], dtype=int)
            if len(kept) in pivots:
                break
            found[pivots] += steps[:, -1]
            if not (is_wrong := is_signed[kept] & (found < 0)).any():
                terms = as_floats(np.append(found * rows[kept, -1], self.constant))
                # The offsets were worked out from the data, and so were rounded.
                return terms.sum() - (len(terms) + ATOM_ROUNDINGS) * UNIT * np.abs(terms).sum()
            kept = kept[~is_wrong]
        return -np.inf

    @property
    def _is_free(self) -> Array:
        return np.array([atom.node.rule is Zero for atom, *_ in self._sources], dtype=bool)

    def _read(self, part: Part) -> Rational:
        """Note a part's atoms, and give its rounds' costs."""
        block, size = part.block, part.block.count * part.block.program.dimension

        def columns(places: Array) -> Rational:
            return Rational(np.arange(len(places)), places, fractions(np.ones(len(places))))

        def through(node: Node, matrix: Rational) -> Rational:
            self.atoms.append(atom := _Atom(block, node, matrix, self.width))
            self.width += atom.count * (node.rule not in CONES)
            return columns(np.arange(atom.start, self.width))

        return response(block, columns(np.arange(size) % block.program.dimension), through)

    def _dense(self, atom: _Atom) -> Array:
        rows, columns, values = atom.matrix
        shape = len(atom.offset), self.width
        matrix = sp.coo_array((as_floats(values), (rows, columns)), shape=shape).toarray()
        return matrix.reshape(atom.count, atom.node.width, self.width)

    def _argument(self, atom: _Atom, matrix: Array, point: Array) -> tuple[Array, Array]:
        """An atom's argument at a point, and how far a unit's move takes it."""
        return matrix @ point + atom.offset.reshape(atom.count, -1), np.abs(matrix) @ self.units

    def _add(self, atom: _Atom, matrix: Array, groups: list[Planes]) -> None:
        for group in groups:
            outputs, slopes, levels = (
                each[np.isfinite(group.slopes).all(axis=1)] for each in group
            )
            rows, sign = np.vecmat(slopes, matrix[outputs]), 1.0 if atom.node.rule.convex else -1.0
            if atom.node.rule not in CONES:
                rows[np.arange(len(rows)), atom.start + outputs] -= 1.0
            offsets = np.vecdot(slopes, atom.offset.reshape(atom.count, -1)[outputs])
            self.rows = np.vstack([self.rows, sign * rows])
            self.levels = np.append(self.levels, sign * (offsets + levels))
            self._sources += [(atom, *each) for each in zip(outputs, slopes, levels, strict=True)]

    def _exact(self, row: int) -> Array:
        """A row with its level, in fractions."""
        atom, output, slopes, level = self._sources[row]
        first, (rows, columns, values) = output * len(slopes), atom.matrix
        own = slice(*np.searchsorted(rows, [first, first + len(slopes)]))
        numbers = fractions(np.r_[slopes, atom.offset[first : first + len(slopes)], level, 0.0])
        slopes, offsets = numbers[:-2].reshape(2, -1)
        exact = np.full(self.width + 1, numbers[-1])
        np.add.at(exact, columns[own], slopes[rows[own] - first] * values[own])
        exact[-1] = slopes @ offsets + numbers[-2]
        if atom.node.rule not in CONES:
            exact[atom.start + output] -= 1
        return exact if atom.node.rule.convex else -exact


def raise_by_planes(found: Findings, rows: Array, answer: Answer, scales: Array) -> None:
    """Raise the lower ends of those problems whose brackets are wide, until one gains nothing."""
    lower, upper = found.best.lower[rows], found.best.upper[rows]
    for k in np.flatnonzero((upper - lower > _WIDE * np.abs(upper)) & (upper < np.inf)):
        whole, points = answer.take(own := np.array([k]))
        if not (bound := relaxed_lower(whole, Frame(points, scales), upper[k])) > lower[k]:
            break
        # A cone's apex is neared for ever, so the way there gives a minimum of zero its size.
        drop = found.objective.take(rows[own]).value(found.start[rows[own]]) - upper[k]
        slack = EPSILON * np.nan_to_num(drop, posinf=0.0).clip(0) * (bound == 0)
        found.raise_lower(rows[own], np.array([bound]), slack)


@np.errstate(all="ignore")
def relaxed_lower(whole: Objective, frame: Frame, value: float) -> float:
    """The bound for one problem, whose minimum is thought to be `value` near the frame's centre.

    The parts include the constraints, in the coordinates that they were written in.
    """
    blocks = [part.block for part in whole.parts]
    entries = sum(b.count * node.argument.size for b in blocks for node in b.program.nodes)
    if not entries or entries + whole.dimension > _LARGEST or any(b.roundings for b in blocks):
        return -np.inf
    relaxation = _Relaxation(whole, frame)
    cost, best, point = as_floats(relaxation.cost), None, relaxation.center
    close = _CLOSE * (np.abs(cost) @ relaxation.units)
    for _ in range(_PASSES):
        if not (found := relaxation.solve()):
            break
        before, (point, best, is_boxed) = point, found
        is_close = value - (cost @ point + float(relaxation.constant)) <= close
        # Balancing the slope may call on an idle limit, which costs all the digits.
        if is_close and not is_boxed and (lower := relaxation.bound(best)) >= value - 2 * close:
            return lower
        if (is_boxed and np.array_equal(point, before)) or not relaxation.refine(point):
            break
    return -np.inf if best is None or not len(best) else relaxation.bound(best)
