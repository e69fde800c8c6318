"""The method of multipliers over kinks and constraints alike.

It takes a conic solver's answer, good to a few digits, to the limit of rounding. Every objective
here has unit size, and its parts include the constraints.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cvxonline.core.primitives import Array, diagonal_of, largest, norm
from cvxonline.core.tolerances import NOISE
from cvxonline.losses.cones import CONES
from cvxonline.losses.operators import dense
from cvxonline.losses.program import Node
from cvxonline.losses.sweep import Sweep
from cvxonline.solvers.cholesky import cholesky
from cvxonline.solvers.descent import Unconstrained, newton, newton_steps
from cvxonline.solvers.objective import Objective, Part, Rounded
from cvxonline.solvers.scaling import Scales

# Stiff passes converge fast but magnify rounding, so the last ones are softer.
POLISH = (1e4, 1e4, 1e5, 1e6, 1e7, 1e5, 1e4, 1e3)
FROM_COLD = (1e1, 1e2, 1e3, *POLISH)
# No pass stiffer than this is the last.
_SOFT = 1e5
# A pass that moves no point and no argument by more than this was the last one needed.
_SETTLED = 1e-13
# A curvature this small beside the largest may be what is left of an interior-point method's gap.
_FLAT = 1e-7
# That needs an atom inside another. Without one, only so small a curvature may be rounding.
_ROUNDED = 1e-11


class Leashed(Unconstrained):
    """No set, but Newton's steps are damped to a length that follows how far the last ones got.

    Without that, a step along a flat direction runs far past the first kink in its way.
    A slope below `noise` takes no such step, which would end on the edge of the minimisers.
    """

    def __init__(
        self, lengths: Array, noise: Array, points: Array, steps: Array | None = None
    ) -> None:
        self.lengths, self.noise, self.points = lengths, noise, points
        self.steps = 0 * lengths if steps is None else steps

    def take(self, rows: Array) -> Leashed:
        """Some of the problems."""
        return Leashed(self.lengths[rows], self.noise[rows], self.points[rows], self.steps[rows])

    def minimise_quadratics(
        self, hessians: Array, gradients: Array, points: Array, damping: Array
    ) -> tuple[Array, None]:
        """Where the steps lead."""
        moved = norm(points - self.points)
        self.lengths = np.where(moved < 0.9 * self.steps, 2 * moved, 4 * self.lengths)
        steps = newton_steps(hessians, gradients, 0 * damping)
        if (is_long := ~(norm(steps) <= self.lengths)).any():
            damping = (slopes := norm(gradients[is_long])) / self.lengths[is_long]
            steps[is_long] = newton_steps(hessians[is_long], gradients[is_long], damping)
            steps[np.flatnonzero(is_long)[slopes < self.noise[is_long]]] = 0.0
        self.points, self.steps = points, norm(steps)
        return points - steps, None


def refine(
    objective: Objective, start: Array, passes: Sequence[float] = POLISH, leash: float = 1e-2
) -> tuple[Objective, Array]:
    """Better slopes and points, which are thought to lie within `leash` of the start."""
    scales = [Scales(part.block) for part in objective.parts]
    parts = list(rounded(objective, start, scales).parts)
    points, active = start.copy(), np.arange(objective.count)
    noise = NOISE * loss_scale(objective, scales)[:, 0]
    for stiffness in passes:
        stiff = [stiffened(part, stiffness) for part in parts]
        current, before = replace(objective, parts=stiff).take(active), points[active]
        ones = np.ones(len(active))
        leashed = Leashed(leash * ones, noise[active], before)
        points[active], _ = newton(current, leashed, before, ones, 0.0 * ones, limit=40)
        change = norm(points[active] - before)
        for part, scale, own in zip(parts, scales, current.parts, strict=True):
            sweep = Rounded(own, own.own_points(points[active]))
            rows = slice(None) if objective.pooled else active
            for node, old in own.slopes.items():
                new = np.where(np.isfinite(sweep.nearest(node)), sweep.nearest(node), old)
                # This is how far the argument is from the kink that its slope says it is on.
                apart = np.abs(new - old) / own.stiffness[node]
                apart = _flat(apart / node.rule.arrange(scale.of_kinks[node][rows], 1)).max(axis=1)
                change = np.maximum(change, apart.max() if objective.pooled else apart)
                part.slopes[node][rows] = new
        active = active[(change > _SETTLED) | (stiffness > _SOFT)]
        if not len(active):
            break
    return replace(
        objective, parts=[replace(part, stiffness={}, is_rounded=False) for part in parts]
    ), points


def rounded(objective: Objective, points: Array, scales: list[Scales]) -> Objective:
    """With a slope at each kink, which a typical change of argument changes by a typical slope."""
    parts = []
    for part, units, scale in zip(
        objective.parts, slope_units(objective, scales), scales, strict=True
    ):
        sweep, reaches = Part(part.block).sweep(points), scale.of_kinks
        slopes = {n: np.array(part.slopes.get(n, _own_slope(n, sweep))) for n in units}
        stiffness = {n: n.rule.arrange(unit / reaches[n], 1) for n, unit in units.items()}
        parts.append(replace(part, slopes=slopes, stiffness=stiffness, is_rounded=True))
    return replace(objective, parts=parts)


def with_multipliers(objective: Objective, points: Array) -> Objective:
    """The last part's equalities, which all problems share, balance the gradients at the points."""
    *losses, last = objective.parts
    jacobians = {node: dense(each) for node, each in last.sweep(points).jacobians.items()}
    inverse = np.linalg.pinv(np.vstack([*jacobians.values()]))
    gradients = objective.gradient(points)
    ends = np.cumsum([node.size for node in jacobians])
    slopes = dict(zip(jacobians, np.split(-gradients @ inverse, ends, axis=1), strict=False))
    return replace(objective, parts=[*losses, replace(last, slopes=slopes)])


def stiffened(part: Part, factor: float) -> Part:
    """With every stiffness multiplied."""
    return replace(part, stiffness={node: factor * each for node, each in part.stiffness.items()})


def is_isolated(objective: Objective, points: Array, dimension: int) -> Array:
    """Whether curvature and the kinks that an answer rests on pin its first entries down.

    The slopes must be an interior-point method's, which avoid the ends of their ranges if they can.
    """
    scales = [Scales(part.block) for part in objective.parts]
    hessians = rounded(objective, points, scales).derivatives(points)[1]
    share = _FLAT if any(part.block.program.feeders for part in objective.parts) else _ROUNDED
    flat = share * np.maximum(largest(diagonal_of(hessians)), loss_scale(objective, scales))
    diagonal_of(hessians)[...] -= flat
    is_pinned = cholesky(
        hessians.copy() if dimension < objective.dimension else hessians
    ).is_definite
    if dimension < objective.dimension:
        spectra, vectors = np.linalg.eigh(
            np.nan_to_num(hessians[~is_pinned], posinf=0.0, neginf=0.0)
        )
        shares = (vectors[:, :dimension] ** 2).sum(axis=1)
        is_pinned[~is_pinned] = np.vecdot(shares, spectra <= 0) <= _FLAT**2
    return is_pinned


def loss_scale(objective: Objective, scales: list[Scales]) -> Array:
    """How much each problem's loss changes, as a column."""
    pairs = zip(objective.parts, scales, strict=True)
    values = (objective.gather(p, s.value) for p, s in pairs if not is_constraint(p))
    value = sum(values, np.zeros(objective.count))
    return np.where(value > 0, value, 1.0)[:, None]


def slope_units(objective: Objective, scales: list[Scales]) -> list[dict[Node, Array]]:
    """For each kink, the size of a typical slope: 1, but for a constraint's multipliers."""
    pairs, value = zip(objective.parts, scales, strict=True), loss_scale(objective, scales)
    return [
        {
            node: value / scale.arguments[node]
            if node.rule in CONES
            else np.ones_like(scale.arguments[node])
            for node in part.block.program.kinks
            if node.rule.slope_change is not None
        }
        for part, scale in pairs
    ]


def is_constraint(part: Part) -> bool:
    """Whether a part holds constraints, and not losses."""
    return any(node.rule in CONES for node in part.block.program.nodes)


def _own_slope(node: Node, sweep: Sweep) -> Array:
    return node.rule.nearest_slope(np.nan_to_num(sweep.at(node, "slope")), *sweep.settings(node))


def _flat(array: Array) -> Array:
    return array.reshape(len(array), -1)
