"""Route after route, until each problem's bracket is as tight as rounding allows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from cvxonline.comparators.brackets import bracket
from cvxonline.comparators.rays import ATTAINED, UNATTAINED, UNBOUNDED, follow_rays
from cvxonline.core.primitives import Array, norm
from cvxonline.losses.constants import Constants
from cvxonline.losses.program import Program
from cvxonline.sets.balls import Ball
from cvxonline.sets.boxes import Box, Space
from cvxonline.solvers.conic import DEFAULT_SOLVERS
from cvxonline.solvers.descent import newton, spectral_gradient
from cvxonline.solvers.general import LARGEST_NEWTON, Answer, Model
from cvxonline.solvers.interior import interior_point, suits
from cvxonline.solvers.multipliers import FROM_COLD, is_isolated
from cvxonline.solvers.objective import Objective, Part
from cvxonline.solvers.quadratic import Cut
from cvxonline.solvers.scaling import Frame, natural_length
from cvxonline.solvers.subspace import Subspace, has_few_rows

GRADIENTS, NEWTON, INTERIOR = "gradient steps", "Newton steps", "interior-point steps"
SUBSPACE = "Newton steps in the span of the rows"
# A bracket this narrow, relative to the terms of the loss, ends the search.
TIGHT = 1e-10
# From this dimension on, gradient steps are tried before Newton's.
_GRADIENTS_FIRST = 60
# One conic problem holds about this many entries of arguments, so that CVXPY's own work is shared.
_CONIC_ENTRIES = 6000


class Minima(NamedTuple):
    """For each problem: the best point found, its value and slope, and the bracket.

    `outcome` is ATTAINED, UNATTAINED or UNBOUNDED; see `comparators.rays`. An interior-point
    method finds a minimiser that `is_central` among all, and can tell whether it `is_unique`.
    """

    points: Array
    values: Array
    gradients: Array
    lower: Array
    upper: Array
    rounding: Array
    outcome: Array
    is_central: Array
    is_unique: Array

    @staticmethod
    def unknown(points: Array) -> Minima:
        """Before anything has been found."""
        count = len(points)
        values, lower, upper, rounding = np.outer([np.inf, -np.inf, np.inf, 0.0], np.ones(count))
        flags = np.full(count, ATTAINED), *np.zeros((2, count), dtype=bool)
        return Minima(points, values, 0 * points, lower, upper, rounding, *flags)


def fast_routes(programs: list[Program], domain: Any, solver: str | None) -> list[str]:
    """The batched routes that apply, in the order in which they are tried."""
    if solver is not None:
        return []
    is_smooth, is_small = not any(p.kinks for p in programs), domain.dimension <= LARGEST_NEWTON
    has_newton = is_smooth and is_small and domain.has_quadratic_route
    is_large = not has_newton or domain.dimension >= _GRADIENTS_FIRST
    is_radial = isinstance(domain, Ball | Space)
    routes = {
        SUBSPACE: is_smooth and is_radial and len(programs) == 1 and has_few_rows(programs[0]),
        GRADIENTS: is_smooth and is_large and domain.route == "closed form",
        NEWTON: has_newton,
        INTERIOR: not has_newton
        and is_small
        and all(map(suits, [*programs, domain.constraints(1).program])),
    }
    return [name for name, applies in routes.items() if applies]


class Search:
    """Minimises each of an objective's problems over its set. It pickles, to run elsewhere.

    Args:
        objective: The problems.
        domain: One set for all of them, or `MovingSets` with one each.
        curvature: A strong convexity constant for each.
        solver: The solver that the user named, which forces the general route.
        alone: Give each problem a conic solve of its own, so that none affects another.
    """

    def __init__(
        self,
        objective: Objective,
        domain: Any,
        curvature: Array,
        solver: str | None,
        alone: bool = False,
    ) -> None:
        self.objective, self.domain, self.curvature = objective, domain, curvature
        self.solver, self.alone = solver, alone

    def __call__(self) -> Minima:
        """Run the search."""
        count, dimension = self.objective.count, self.domain.dimension
        self._start = np.array(np.broadcast_to(self.domain.center, (count, dimension)))
        self._best = Minima.unknown(self._start.copy())
        self._is_open = np.ones(count, dtype=bool)
        with np.errstate(all="ignore"):
            for route in self._routes():
                rows = np.flatnonzero(self._is_open)
                route(rows)
                self._follow_rays(rows)
                if not self._is_open.any():
                    break
        return self._best

    @cached_property
    def _programs(self) -> list[Program]:
        return list(dict.fromkeys(part.block.program for part in self.objective.parts))

    @cached_property
    def _radii(self) -> Array:
        radii = np.broadcast_to(self.domain.size, self.objective.count)
        if np.isinf(self.domain.diameter):
            first = next(iter(self.objective.parts)).block
            # Only a problem's own numbers may shape its answer.
            length = 0.0 if self.alone and first.count > 1 else natural_length([first])
            radii = np.maximum(norm(self._start), length or 1.0)
        return radii

    @cached_property
    def _start_values(self) -> Array:
        return self.objective.value(self._start)

    def _routes(self) -> Iterator[Callable[[Array], None]]:
        names = fast_routes(self._programs, self.domain, self.solver)
        routes = {
            SUBSPACE: self._subspace,
            GRADIENTS: self._gradient_steps,
            NEWTON: self._newton,
            INTERIOR: self._interior,
        }
        yield from (routes[n] for n in names if not (n == SUBSPACE and self.objective.pooled))
        if (
            self.objective.pooled
            and self.solver is None
            and self.domain.dimension <= LARGEST_NEWTON
        ):
            yield self._multipliers
        first, *others = [self.solver] if self.solver else DEFAULT_SOLVERS
        yield partial(self._conic, first, 1.0)
        # A set or a guessed scale far larger than the answer costs digits, so look again closer.
        yield from (partial(self._conic, first, zoom) for zoom in (1e-3, 1e-7, 1e3))
        yield from (partial(self._conic, solver, 1.0) for solver in others)

    def _newton(self, rows: Array) -> None:
        objective, domain = self.objective.take(rows), self.domain.take(rows)
        points, cut = newton(
            objective, domain, self._best.points[rows], self._radii[rows], self.curvature[rows]
        )
        self._offer(rows, objective, domain.project_many(points), cut)

    def _subspace(self, rows: Array) -> None:
        objective, domain = self.objective.take(rows), self.domain
        span: Any = Subspace.of(objective, domain.center)
        origin = np.zeros((len(rows), span.bases.shape[-1]))
        small = (
            Ball(origin[0], domain.radius)
            if isinstance(domain, Ball)
            else Box.everything(origin.shape[1])
        )
        coordinates, _ = newton(span, small, origin, self._radii[rows], self.curvature[rows])
        self._offer(rows, objective, domain.project_many(span.lifted(coordinates)))

    def _gradient_steps(self, rows: Array) -> None:
        objective, domain = self.objective.take(rows), self.domain.take(rows)
        self._offer(
            rows,
            objective,
            spectral_gradient(objective, domain, self._start[rows], self._radii[rows]),
        )

    def _interior(self, rows: Array) -> None:
        objective, constraints, frame = self._lifted(rows, 1.0)
        whole, points, is_clean = interior_point(
            Answer(frame.centers, objective, Part(constraints)).whole, frame
        )
        answer = Answer.of(whole, points)
        self._offer_answer(rows, answer)
        if len(rough := np.flatnonzero(~is_clean | self._is_open[rows])):
            space = Box.everything(objective.dimension)
            self._offer_answer(rows[rough], answer.take(rough).polished(frame.take(rough), space))
        self._note_unique(rows, answer, frame)

    def _note_unique(self, rows: Array, answer: Answer, frame: Frame) -> None:
        is_asked = not self.objective.pooled and not self.curvature[rows].all()
        if is_asked and answer.objective.dimension <= LARGEST_NEWTON:
            is_same = (
                norm(answer.points[:, : self.domain.dimension] - self._best.points[rows])
                < 1e-6 * frame.radii
            )
            self._best.is_central[rows] = is_central = is_same & ~self._is_open[rows]
            self._best.is_unique[rows] = is_central & is_isolated(
                answer.whole, answer.points, frame
            )

    def _multipliers(self, rows: Array) -> None:
        objective, constraints, frame = self._lifted(rows, 1.0)
        start = Answer(frame.centers, objective, Part(constraints))
        self._offer_answer(
            rows, start.polished(frame, Box.everything(objective.dimension), FROM_COLD)
        )

    def _conic(self, solver: str, zoom: float, rows: Array) -> None:
        programs = [*self._programs, self.domain.constraints(1).program]
        entries = sum(node.argument.size for program in programs for node in program.nodes)
        at_once = 1 if self.alone else max(1, _CONIC_ENTRIES // (entries + self.domain.dimension))
        pending = np.split(rows, range(at_once, len(rows), at_once))
        while pending and not (self._best.outcome == UNBOUNDED).any():
            some = pending.pop(0)
            objective, constraints, frame = self._lifted(some, zoom)
            answer = Model(objective, constraints, frame).solve(solver, is_named=bool(self.solver))
            if isinstance(answer, Answer):
                self._offer_answer(
                    some, answer.polished(frame, Box.everything(objective.dimension))
                )
                if self._is_open[some].any():
                    self._offer_answer(some, answer)
                if solver in ("CLARABEL", "ECOS"):
                    self._note_unique(some, answer, frame)
            elif len(some) > 1:
                pending[:0] = np.array_split(some, 2)
            elif (
                answer == "unbounded"
                and np.isinf(self.domain.diameter)
                and not self.curvature[some]
            ):
                self._best.outcome[some], self._is_open[some] = UNBOUNDED, False

    def _lifted(self, rows: Array, zoom: float) -> tuple[Objective, Any, Frame]:
        constraints = self.domain.take(rows).constraints(len(rows))
        dimension = constraints.program.dimension
        centers = self._start[rows] if zoom == 1 else self._best.points[rows]
        frame = Frame(
            np.pad(centers, ((0, 0), (0, dimension - centers.shape[1]))), zoom * self._radii[rows]
        )
        objective = self.objective.take(rows)
        return (
            replace(objective, parts=list(objective.parts), dimension=dimension),
            constraints,
            frame,
        )

    def _offer_answer(self, rows: Array, answer: Answer) -> None:
        dimension = self.domain.dimension
        lifted = np.where(np.isfinite(answer.points), answer.points, 0.0)
        points, objective = (
            self.domain.take(rows).repair(lifted),
            replace(answer.objective, dimension=dimension),
        )
        for share in (1e-12, 1e-8):
            # An answer on the edge of the loss's domain may have been repaired to just beyond it.
            if (is_outside := np.isinf(objective.value(points))).any():
                points = points + share * is_outside[:, None] * (self._best.points[rows] - points)
        self._offer(rows, objective, points, answer.cut(dimension))

    def _offer(
        self, rows: Array, objective: Objective, points: Array, cut: Cut | None = None
    ) -> None:
        """Keep whatever feasible points improve on what is known."""
        best, curvature = self._best, self.curvature[rows]
        values, minorant = objective.value(points), objective.minorant(points)
        if any(part.slopes for part in objective.parts):
            # A slope chosen at a kink may drop the curvature of the atoms inside it.
            curvature = curvature * all(n.rule.kinked for p in self._programs for n in p.feeders)
        if np.isinf(self.domain.diameter):
            at_start = np.nan_to_num(
                norm(self.objective.take(rows).gradient(self._start[rows])), posinf=0.0
            )
            minorant = minorant._replace(steepness=minorant.steepness + np.minimum(at_start, 1e20))
        frame = Frame(points, self._radii[rows])
        found = bracket(values, minorant, frame, self.domain.take(rows), cut, curvature)
        # Values tie to rounding long before points do, so a tie goes to the tighter bracket.
        is_tighter = found.lower >= best.lower[rows]
        better = values < best.values[rows] + np.where(is_tighter, found.rounding, -found.rounding)
        # A slope that the minorant's own shortfall could explain says nothing of the minimisers.
        shortfall = values - minorant.value + found.rounding
        slopes = (
            minorant.gradient * (norm(minorant.gradient) * frame.radii > 1e6 * shortfall)[:, None]
        )
        news = points, values, slopes, found.upper, found.rounding
        for kept, new in zip((*best[:3], best.upper, best.rounding), news, strict=True):
            kept[rows[better]] = new[better]
        best.lower[rows] = np.maximum(best.lower[rows], found.lower)
        scale = np.nan_to_num(minorant.magnitude * better, posinf=0.0)
        if self._close(rows, scale).any():
            best.lower[rows] = np.maximum(best.lower[rows], self._floor[rows])
            # A minimum of zero has no size of its own.
            self._close(rows, scale + 1e-10 * self._drop(rows))

    def _drop(self, rows: Array) -> Array:
        return np.nan_to_num(self._start_values[rows] - self._best.values[rows], posinf=0.0)

    def _close(self, rows: Array, scale: Array) -> Array:
        best = self._best
        width = best.upper[rows] - best.lower[rows]
        self._is_open[rows] &= ~(width <= TIGHT * scale + 4 * best.rounding[rows])
        return self._is_open[rows]

    @cached_property
    def _floor(self) -> Array:
        """What the atoms' own ranges prove, which is all there is where no minimum is attained."""
        objective, space = self.objective, self.domain.whole_space
        return np.sum(
            [
                objective.gather(p, Constants(p.block, space).table("floor"))
                for p in objective.parts
            ],
            axis=0,
        )

    def _follow_rays(self, rows: Array) -> None:
        best = self._best
        rows = rows[
            (self.curvature[rows] == 0)
            & np.isfinite(best.values[rows])
            & (best.outcome[rows] != UNBOUNDED)
        ]
        if np.isinf(self.domain.diameter) and len(rows):
            objective, domain = self.objective.take(rows), self.domain.take(rows)
            best.outcome[rows] = follow_rays(
                objective, domain, self._start[rows], best.points[rows]
            )
            self._close(rows, self._drop(rows) * (best.outcome[rows] == UNATTAINED))
            if (best.outcome == UNBOUNDED).any():
                self._is_open[:] = False
