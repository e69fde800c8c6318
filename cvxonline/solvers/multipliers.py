"""The method of multipliers over kinks and constraints alike.

It takes a conic solver's answer, good to a few digits, to the limit of rounding.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from cvxonline.core.primitives import Array, norm
from cvxonline.losses.cones import CONES
from cvxonline.losses.program import Node
from cvxonline.losses.sweep import Sweep
from cvxonline.solvers.descent import newton
from cvxonline.solvers.objective import Objective, Part
from cvxonline.solvers.scaling import Frame, Scales

if TYPE_CHECKING:
    from cvxonline.sets.domain import Domain

# Stiff passes converge fast but magnify rounding, so the last ones are softer.
POLISH = (1e4, 1e4, 1e5, 1e6, 1e7, 1e5, 1e4, 1e3)
FROM_COLD = (1e1, 1e2, 1e3, *POLISH)


def refine(
    objective: Objective,
    start: Array,
    frame: Frame,
    space: Domain,
    passes: Sequence[float] = POLISH,
) -> tuple[Objective, Array]:
    """Better slopes and points. The objective's parts include the constraints; `space` has none."""
    parts = list(objective.parts)
    scales = [Scales(part.block, frame) for part in parts]
    units = _unit_stiffness(objective, scales)
    points, active = start.copy(), np.arange(objective.count)
    parts = [_with_slopes(part, unit, points) for part, unit in zip(parts, units, strict=True)]
    for stiffness in passes:
        stiff = [
            replace(part, stiffness={node: stiffness * each for node, each in unit.items()})
            for part, unit in zip(parts, units, strict=True)
        ]
        rounded, before = replace(objective, parts=stiff).take(active), points[active]
        radii = frame.radii[active]
        points[active], _ = newton(rounded, space, before, radii, 0.0 * radii, limit=40)
        change = norm(points[active] - before) / radii
        for part, scale, current in zip(parts, scales, rounded.parts, strict=True):
            sweep, rows = current.sweep(points[active]), slice(None) if objective.pooled else active
            for node, old in current.slopes.items():
                new = sweep.at(node, "slope")
                part.slopes[node][rows] = new = np.where(np.isfinite(new), new, old)
                # This is how far the argument is from the kink that its slope says it is on.
                apart = np.abs(new - old) / current.stiffness[node]
                apart = _flat(apart / node.rule.arrange(scale.reaches[node][rows], 1)).max(axis=1)
                change = np.maximum(change, apart.max() if objective.pooled else apart)
        active = active[(change > 1e-13) | (stiffness > 1e5)]
        if not len(active):
            break
    return replace(objective, parts=parts), points


def is_isolated(objective: Objective, points: Array, frame: Frame) -> Array:
    """Whether each answer is the only one: curvature and the kinks that it rests on pin it down.

    The slopes must be an interior-point method's, which avoid the ends of their ranges if they can.
    """
    scales = [Scales(part.block, frame) for part in objective.parts]
    units = _unit_stiffness(objective, scales)
    parts = [
        replace(_with_slopes(part, unit, points), stiffness=unit)
        for part, unit in zip(objective.parts, units, strict=True)
    ]
    hessians = np.nan_to_num(replace(objective, parts=parts).derivatives(points)[1], posinf=0.0)
    spectra = np.linalg.eigvalsh(hessians)
    usual = loss_scale(objective, scales)[:, 0] / frame.radii**2
    return spectra[:, 0] > 1e-7 * np.maximum(spectra[:, -1], usual)


def loss_scale(objective: Objective, scales: list[Scales]) -> Array:
    """How much each problem's loss changes within its frame, as a column."""
    pairs = zip(objective.parts, scales, strict=True)
    value = sum(objective.gather(p, s.value) for p, s in pairs if not _is_constraint(p))
    return np.where(np.greater(value, 0), value, 1.0)[:, None]


def slope_units(objective: Objective, scales: list[Scales]) -> list[dict[Node, Array]]:
    """For each kink, the size of a typical slope: 1, but for a constraint's multipliers."""
    pairs, value = zip(objective.parts, scales, strict=True), loss_scale(objective, scales)
    return [
        {
            node: value / scale.reaches[node]
            if node.rule in CONES
            else np.ones_like(scale.reaches[node])
            for node in part.block.program.kinks
            if node.rule.slope_change is not None
        }
        for part, scale in pairs
    ]


def _unit_stiffness(objective: Objective, scales: list[Scales]) -> list[dict[Node, Array]]:
    """For each kink, the stiffness at which a typical change of argument is a typical slope."""
    return [
        {node: node.rule.arrange(unit / scale.reaches[node], 1) for node, unit in units.items()}
        for units, scale in zip(slope_units(objective, scales), scales, strict=True)
    ]


def _with_slopes(part: Part, unit: dict[Node, Array], points: Array) -> Part:
    sweep = part.sweep(points)
    slopes = {n: part.slopes[n] if n in part.slopes else _own_slope(n, sweep) for n in unit}
    return replace(part, slopes={node: np.array(slope) for node, slope in slopes.items()})


def _own_slope(node: Node, sweep: Sweep) -> Array:
    return node.rule.nearest_slope(np.nan_to_num(sweep.at(node, "slope")), *sweep.settings(node))


def _is_constraint(part: Part) -> bool:
    return any(node.rule in CONES for node in part.block.program.nodes)


def _flat(array: Array) -> Array:
    return array.reshape(len(array), -1)
