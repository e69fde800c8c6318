"""A primal-dual interior-point method for many small problems at once.

It takes kinks that act entry by entry, constraints among them. Each has an argument u = p - q and
a slope s between two ends, with p (high - s) and q (s - low) driven to zero together. Eliminating
those leaves one linear system in the decision, in which a kink is a curvature.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cvxonline.core.primitives import Array, matvec, norm, solve, vecmat
from cvxonline.losses.atoms.norms import Norm2
from cvxonline.losses.operators import Diagonal, Jacobian
from cvxonline.losses.program import Node, Program
from cvxonline.losses.sweep import Sweep
from cvxonline.solvers.descent import damped
from cvxonline.solvers.multipliers import loss_scale, slope_units
from cvxonline.solvers.objective import Objective, Part
from cvxonline.solvers.scaling import Scales

# No kink gets a curvature above the inverse of this, which keeps the systems solvable.
_SOFTNESS = 1e-9
# The gap that the method aims for, which is the rounding of a loss of unit size.
_FINAL = 1e-16
# A problem with that gap is done once its point moves by less than this.
_LAST_MOVE = 1e-9
# An answer needs no polish if in every pair one of the two has fallen below this.
_COMPLEMENTARY = 1e-11
# Stands in for the rate at which a step nears a boundary, where it nears none.
_LEAST_RATE = 1e-9
# A kink of little weight gets a larger unit, up to this factor, so that its argument stays in view.
_MOST_STRETCH = 1e6
# The share of the way to a boundary that a step goes: at first, and as the gap closes.
_TO_BOUNDARY = (0.99, 0.9999)


def suits(program: Program) -> bool:
    """Whether every kink is entrywise, or a Euclidean norm that is unlikely to end up at zero."""

    def is_smooth_enough(node: Node) -> bool:
        return node.rule is Norm2 and (node in program.feeders or node.width > program.dimension)

    return all(node.is_entrywise or is_smooth_enough(node) for node in program.kinks)


def interior_point(objective: Objective) -> tuple[Objective, Array, Array]:
    """The parts with their slopes, the points, and which answers need no polish.

    The objective has unit size, and its parts include the constraints.
    """
    entries, points = _Entries(objective), np.zeros((objective.count, objective.dimension))
    state = entries.start(objective, points)
    slopes, units, active = state.slopes.copy(), state.slope_units, np.arange(objective.count)
    is_clean, own = np.zeros(objective.count, dtype=bool), objective
    for _ in range(50):
        move, state = _step(own, entries, points[active], state)
        is_lost = ~np.isfinite(move.sum(axis=1))
        points[active] += np.where(is_lost[:, None], 0.0, move)
        slopes[active[~is_lost]] = state.slopes[~is_lost]
        is_done = (state.gap() < 10 * _FINAL) & (norm(move) < _LAST_MOVE)
        undecided = np.minimum(state.parts, state.rooms).max(axis=1, initial=0)
        is_clean[active] = is_done & (undecided < _COMPLEMENTARY)
        going = np.flatnonzero(~(is_done | is_lost))
        if not len(going):
            break
        if len(going) < len(active):
            active, own, state = active[going], own.take(going), state.take(going)
    parts = [
        replace(part, slopes={n: n.rule.nearest_slope(s) for n, s in chosen.items()})
        for part, chosen in zip(objective.parts, entries.split(slopes * units), strict=True)
    ]
    return replace(objective, parts=parts), points, is_clean


class _State(NamedTuple):
    """In each entry's own units. `parts` is every q, then every p; `rooms` pairs with it."""

    slopes: Array
    parts: Array
    rooms: Array
    reaches: Array
    slope_units: Array
    pull: Array

    def gap(self) -> Array:
        return np.vecdot(self.parts, self.rooms) / max(self.parts.shape[1], 1)

    def take(self, rows: Array) -> _State:
        return _State(*(each[rows] for each in self))


class _Entries:
    """All kinks' entries side by side: those with two ends, then with one, then equalities."""

    def __init__(self, objective: Objective) -> None:
        parts, self.pooled = list(objective.parts), objective.pooled
        self._scales = [Scales(part.block) for part in parts]
        self._units = slope_units(objective, self._scales)
        nodes = ((k, node) for k, part in enumerate(parts) for node in part.block.program.kinks)
        kinks = [(k, node) for k, node in nodes if node.is_entrywise]
        self.kinks = sorted(kinks, key=lambda pair: np.isinf(pair[1].rule.slope_range).sum())
        sizes = [node.size * (parts[k].block.count if self.pooled else 1) for k, node in self.kinks]
        self._cuts, self._count = np.cumsum([0, *sizes]), len(parts)
        ranges = np.reshape([node.rule.slope_range for _, node in self.kinks], (-1, 2))
        ends = np.repeat(ranges, sizes, axis=0)
        self.low, self.high = (end[np.isfinite(end)] for end in ends.T)

    def join(self, arrays: list[dict[Node, Array]], count: int) -> Array:
        """From an array for each node of each part."""
        columns = [arrays[k][node].reshape(count, -1) for k, node in self.kinks]
        return np.concatenate([np.zeros((count, 0)), *columns], axis=1)

    def split(self, joined: Array) -> list[dict[Node, Array]]:
        """Undo `join`."""
        arrays: list[dict[Node, Array]] = [{} for _ in range(self._count)]
        for (k, node), start, stop in zip(self.kinks, self._cuts, self._cuts[1:], strict=False):
            arrays[k][node] = joined[:, start:stop].reshape(-1, node.size)
        return arrays

    def signed(self, array: Array) -> Array:
        """For each side, the entry's value with the sign that widens that side's room."""
        return np.concatenate([array[:, : len(self.low)], -array[:, : len(self.high)]], axis=1)

    def added(self, sides: Array, sign: float) -> Array:
        """For each entry, its lower side plus `sign` times its upper side."""
        total = np.zeros((len(sides), self._cuts[-1]))
        total[:, : len(self.low)] = sides[:, : len(self.low)]
        total[:, : len(self.high)] += sign * sides[:, len(self.low) :]
        return total

    def start(self, objective: Objective, points: Array) -> _State:
        """Slopes midway, and parts that leave room."""
        count, both = objective.count, len(self.high)
        reaches, units = self._balanced(objective)
        u = self.join([part.sweep(points).arguments for part in objective.parts], count) / reaches
        slopes = np.zeros_like(u)
        slopes[:, :both] = (self.low[:both] + self.high) / 2
        slopes[:, both : len(self.low)] = self.low[both:] + 0.5
        rooms = self.signed(slopes) + np.append(-self.low, self.high)
        parts = np.maximum(-self.signed(np.nan_to_num(u)), 0.0) + 0.3
        pull = loss_scale(objective, self._scales)[:, 0] / max(self._cuts[-1], 1)
        return _State(slopes, parts, rooms, reaches, units, pull)

    def _balanced(self, objective: Objective) -> tuple[Array, Array]:
        """Units of argument and slope in which every product weighs the same in the loss."""
        count, total = objective.count, max(self._cuts[-1], 1)
        reaches = self.join([scale.of_kinks for scale in self._scales], count)
        units, share = self.join(self._units, count), loss_scale(objective, self._scales) / total
        weights = self.join([_top_weights(part) for part in objective.parts], count)
        is_constraint = np.arange(self._cuts[-1]) >= len(self.high)
        balanced = np.minimum(share / weights, _MOST_STRETCH * reaches)
        reaches = np.where(is_constraint | np.isnan(weights), reaches, balanced)
        return reaches, np.where(is_constraint, units / total, units)


class _Linearised(Sweep):
    """Each kink has the slope and the curvature that the method gives it."""

    def __init__(self, part: Part, points: Array, *given: dict[Node, Array]) -> None:
        self._given = dict(zip(("slope", "curvature", "value"), given, strict=True))
        super().__init__(part.block.program, part.block.values, part.own_points(points))

    def at(self, node: Node, function: str) -> Array:
        if node not in self._given[function]:
            return super().at(node, function)
        if function == "value":
            return self._given["slope"][node] * self.arguments[node] + self._given["value"][node]
        return self._given[function][node]


def _step(
    objective: Objective, entries: _Entries, points: Array, state: _State
) -> tuple[Array, _State]:
    """One predictor-corrector step: the move of the points, and the next state."""
    slopes, parts, rooms, reaches, units, _ = state
    stiffness = 1.0 / (entries.added(parts / rooms, 1.0) + _SOFTNESS)
    gap, count = state.gap(), len(points)
    # A kink's value exceeds s u by its two products.
    given = slopes * units, stiffness * units / reaches, entries.added(parts * rooms, 1.0) * reaches
    pairs = zip(objective.parts, *map(entries.split, given), strict=True)
    sweeps = {part: _Linearised(part, points, *own) for part, *own in pairs}
    gradient, hessian = objective.derivatives(points, sweeps)
    # A pull that fades with the gap keeps the points near where the minimisers run off to infinity.
    pull = gap * state.pull
    gradient, hessian = gradient + pull[:, None] * points, damped(np.nan_to_num(hessian), pull)
    u = entries.join([sweep.arguments for sweep in sweeps.values()], count) / reaches

    def direction(targets: Array) -> tuple[Array, Array, Array, Array, Array]:
        pulled = stiffness * (u + entries.added(targets / rooms, -1.0))
        total = gradient
        for (part, sweep), own in zip(sweeps.items(), entries.split(pulled * units), strict=True):
            for node, change in own.items():
                back = _pulled(sweep.jacobians[node], sweep.weights[node] * change)
                total = total + objective.gather(part, back, 1)
        move = -solve(hessian, total)
        changes = [_pushed(sweep, part.own_points(move)) for part, sweep in sweeps.items()]
        turn = pulled + stiffness * entries.join(changes, count) / reaches
        widening = entries.signed(turn)
        growth = (targets - parts * widening) / rooms - parts
        rate = np.maximum(-growth / parts, -widening / rooms).max(axis=1, initial=_LEAST_RATE)
        return move, turn, growth, widening, 1.0 / rate[:, None]

    move, _, growth, widening, longest = direction(0.0 * parts)
    share = np.minimum(longest, 1.0)
    predicted = state._replace(parts=parts + share * growth, rooms=rooms + share * widening).gap()
    target = np.maximum(np.nan_to_num(predicted / gap) ** 3 * gap, _FINAL)
    move, turn, growth, widening, longest = direction(target[:, None] - share * growth * widening)
    share = np.minimum(np.clip(1.0 - gap[:, None], *_TO_BOUNDARY) * longest, 1.0)
    if any(part.block.program.has_domain for part in sweeps):
        for _ in range(30):
            if not (is_outside := np.isinf(objective.value(points + 1.01 * share * move))).any():
                break
            share[is_outside] /= 2
    moved = (slopes + share * turn, parts + share * growth, rooms + share * widening)
    return share * move, _State(*moved, reaches, units, state.pull)


def _top_weights(part: Part) -> dict[Node, Array]:
    """The size of each kink's weight in the loss; NaN if it is inside another atom."""
    block, program = part.block, part.block.program
    sizes = {node: np.abs(block.values[weights]) for node, weights in program.weights.items()}
    sizes |= {node: np.full(node.size, np.nan) for node in program.feeders}
    return {node: block.by_round(sizes[node], 1) for node in program.kinks}


def _pulled(jacobian: Jacobian, change: Array) -> Array:
    return jacobian.entries * change if isinstance(jacobian, Diagonal) else vecmat(change, jacobian)


def _pushed(sweep: Sweep, move: Array) -> dict[Node, Array]:
    """How each kink's argument changes with a move."""
    jacobians = ((node, sweep.jacobians[node]) for node in sweep.program.kinks)
    return {
        n: j.entries * move if isinstance(j, Diagonal) else matvec(j, move) for n, j in jacobians
    }
