"""Route after route, until each problem's bracket is as tight as rounding allows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from cvxonline.comparators.brackets import as_minorant, bracket
from cvxonline.comparators.rays import (
    ATTAINED,
    FAR,
    UNATTAINED,
    UNBOUNDED,
    escapes,
    has_ray,
    may_level_off,
)
from cvxonline.core.errors import SolverError
from cvxonline.core.kinds import Route
from cvxonline.core.primitives import EPSILON, Array, norm
from cvxonline.losses.cones import moving_domains
from cvxonline.losses.constants import Constants
from cvxonline.losses.program import Program
from cvxonline.sets.balls import Ball
from cvxonline.sets.boxes import Box, Space
from cvxonline.solvers.conic import DEFAULT_SOLVERS
from cvxonline.solvers.descent import newton, spectral_gradient
from cvxonline.solvers.enclosing import Enclosure
from cvxonline.solvers.equilibration import equilibrated
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.general import LARGEST_NEWTON, Answer, Posed, polished
from cvxonline.solvers.interior import suits
from cvxonline.solvers.linear import IDLE
from cvxonline.solvers.multipliers import is_isolated
from cvxonline.solvers.objective import Minorant, Objective, Part
from cvxonline.solvers.subspace import Subspace, has_few_rows

GRADIENTS, NEWTON, INTERIOR = "gradient steps", "Newton steps", "interior-point steps"
SUBSPACE = "Newton steps in the span of the rows"
# A bracket ends the search if it is this narrow beside the minimum, or a few roundings wide.
TIGHT, _ROUNDINGS = 1e-10, 8
# A point is placed to about this share of the way that led to it.
_PLACED = 1e-13
# A problem is left as it is once this many solvers' answers in a row have brought nothing.
_PATIENCE = 4
# From this dimension on, gradient steps are tried before Newton's.
_GRADIENTS_FIRST = 60
# A slope is the minimisers' own if the set's multipliers leave no more than this share of it.
_BALANCED = 1e-6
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
        GRADIENTS: is_smooth and is_large and domain.route is Route.CLOSED_FORM,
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
        self._is_open, self._is_confined = np.ones(count, dtype=bool), self.curvature > 0
        self._stalls, self._noise = np.zeros(count, dtype=int), np.zeros(count)
        self._last_scales: Array | float = 0.0
        with np.errstate(all="ignore"):
            for route in self._routes():
                rows = np.flatnonzero(self._is_open & (self._stalls < _PATIENCE))
                if not len(rows):
                    break
                route(rows)
                self._follow_rays(rows)
                if UNBOUNDED in self._best.outcome:
                    return self._best
            is_left = self._is_open & ~self._is_confined & np.isfinite(self._best.values)
            if np.isinf(self.domain.diameter) and len(rows := np.flatnonzero(is_left)):
                self._best.outcome[rows[np.logical_or(*self._escapes(rows))]] = UNATTAINED
        return self._best

    @cached_property
    def _programs(self) -> list[Program]:
        return list(dict.fromkeys(part.block.program for part in self.objective.parts))

    @cached_property
    def _scales(self) -> Array:
        """A unit for each coordinate, from the losses alone."""
        return equilibrated((part.block for part in self.objective.parts), self._start)

    @cached_property
    def _radii(self) -> Array:
        if np.isfinite(self.domain.diameter):
            return np.broadcast_to(self.domain.size, self.objective.count)
        # Only a problem's own numbers may shape its answer.
        is_shared = self.alone and self.objective.count > 1
        return np.maximum(norm(self._start), 1.0 if is_shared else norm(self._scales))

    @cached_property
    def _lifted_best(self) -> Array:
        """The best points with their auxiliary variables, as far as those are known."""
        width = self.domain.constraints(1).program.dimension
        return np.pad(self._start, ((0, 0), (0, width - self.domain.dimension)))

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
        is_small = self._lifted_best.shape[1] <= LARGEST_NEWTON
        limits = self.domain.constraints(1).program
        if NEWTON in names and limits.nodes and is_small and suits(limits):
            # Its multipliers prove what Newton's steps cannot on an unbounded set.
            yield partial(self._each, self._interior)
        if self.solver is None and is_small and (names or self.objective.pooled):
            yield partial(self._each, self._multipliers)
        first, *others = [self.solver] if self.solver else DEFAULT_SOLVERS
        conic = partial(self._conic, first)
        yield partial(conic, partial(self._posed, at_start=True))
        yield partial(conic, self._posed)
        if is_small:
            yield partial(conic, self._whitened)
        # A limit so far off that it seemed idle may bind after all.
        yield partial(conic, partial(self._posed, idle=np.inf))
        # A guessed scale far from that of the answer costs digits.
        yield from (partial(conic, partial(self._posed, zoom=zoom)) for zoom in (1e3, 1e-3))
        yield from (partial(self._conic, solver, self._posed) for solver in others)

    def _each(self, route: Callable[[Array], None], rows: Array) -> None:
        """A route whose frame the problems would share, for each by itself if they must be."""
        for some in rows[:, None] if self.alone else [rows]:
            route(some)

    def _newton(self, rows: Array) -> None:
        objective, domain = self.objective.take(rows), self.domain.take(rows)
        points, cut = newton(
            objective, domain, self._best.points[rows], self._radii[rows], self.curvature[rows]
        )
        points = domain.project_many(points)
        self._offer_smooth(rows, points, as_minorant(cut, points) if cut.sizes.any() else None)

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
        self._offer_smooth(rows, domain.project_many(span.lifted(coordinates)))

    def _gradient_steps(self, rows: Array) -> None:
        objective, domain = self.objective.take(rows), self.domain.take(rows)
        points = spectral_gradient(objective, domain, self._start[rows], self._radii[rows])
        self._offer(rows, objective, points)

    def _interior(self, rows: Array) -> None:
        if self.alone and len(rows) > 1:
            scales = np.broadcast_to(self._radii[rows, None], self._lifted_best[rows].shape)
            posed = Posed(self._whole(rows), Frame(self._lifted_best[rows], scales))
        else:
            posed = self._posed(rows, at_start=True)
        answer, is_clean = posed.by_interior_point()
        self._offer_answer(rows, posed.restored(answer), posed.frame, is_final=False)
        if len(rough := np.flatnonzero(~is_clean | self._is_open[rows])):
            finer = posed.restored(polished(answer.take(rough)), rough)
            self._offer_answer(rows[rough], finer, posed.frame.take(rough))
        self._note_unique(rows, posed, answer)

    def _multipliers(self, rows: Array) -> None:
        posed = self._whitened(rows)
        frame = Frame(posed.frame.centers, np.atleast_2d(self._last_scales))
        self._offer_answer(rows, posed.restored(posed.by_multipliers()), frame)

    def _conic(self, solver: str, pose: Callable[[Array], Posed], rows: Array) -> None:
        programs = [*self._programs, self.domain.constraints(1).program]
        entries = sum(node.argument.size for program in programs for node in program.nodes)
        at_once = 1 if self.alone else max(1, _CONIC_ENTRIES // (entries + self.domain.dimension))
        pending = np.split(rows, range(at_once, len(rows), at_once))
        while pending and not (self._best.outcome == UNBOUNDED).any():
            posed = pose(some := pending.pop(0))
            answer = posed.by_conic(solver, bool(self.solver))
            if isinstance(answer, Answer):
                before = self._best.upper[some] - self._best.lower[some], self._best.upper[some]
                frame = Frame(posed.frame.centers, np.atleast_2d(self._last_scales))
                self._offer_answer(some, posed.restored(polished(answer)), frame)
                if len(left := np.flatnonzero(self._is_open[some])):
                    rough = posed.restored(answer.take(left), left)
                    self._offer_answer(some[left], rough, frame.take(left), is_final=False)
                if solver in ("CLARABEL", "ECOS"):
                    self._note_unique(some, posed, answer)
                self._note_stalls(some, *before)
            elif len(some) > 1:
                pending[:0] = np.array_split(some, 2)
            elif answer == "unbounded":
                self._look_far(some, solver, posed)

    def _look_far(self, rows: Array, solver: str, posed: Posed) -> None:
        """Find the far point that a ray can be guessed from."""
        posed = Posed(posed.whole, posed.frame._replace(basis=FAR * posed.frame.basis))
        answer = posed.by_conic(solver, bool(self.solver), is_boxed=True)
        if isinstance(answer, Answer):
            self._offer_answer(rows, posed.restored(answer), None)
            self._prove_unbounded(rows[0])

    def _whole(self, rows: Array) -> Objective:
        objective, constraints = self.objective.take(rows), self.domain.take(rows).constraints
        parts = list(objective.parts)
        edges = [edge for part in parts if (edge := moving_domains(part.block))]
        parts += map(Part, [*edges, constraints(len(rows))])
        return replace(objective, parts=parts, dimension=self._lifted_best.shape[1])

    def _posed(
        self, rows: Array, at_start: bool = False, zoom: float = 1.0, idle: float = IDLE
    ) -> Posed:
        whole, centers = self._whole(rows), self._lifted_best[rows]
        centers[:, : self.domain.dimension] = (self._start if at_start else self._best.points)[rows]
        centers[:, self.domain.dimension :] *= not at_start
        before = 0.0 if at_start else self._last_scales
        self._last_scales = scales = equilibrated(
            (p.block for p in whole.parts), centers, before, idle
        )
        return Posed(whole, Frame(centers, zoom * scales[None]))

    def _whitened(self, rows: Array) -> Posed:
        scaled = self._posed(rows)
        return Posed(scaled.whole, Enclosure(scaled.whole, scaled.frame).structure()[0])

    def _note_stalls(self, rows: Array, widths: Array, uppers: Array) -> None:
        best = self._best
        is_lower = best.upper[rows] < uppers - TIGHT * np.abs(best.upper[rows])
        has_gained = is_lower | (best.upper[rows] - best.lower[rows] < widths / 2)
        self._stalls[rows] = np.where(has_gained, 0, self._stalls[rows] + 1)

    def _note_unique(self, rows: Array, posed: Posed, answer: Answer) -> None:
        is_asked = not self.objective.pooled and not self.curvature[rows].all()
        if is_asked and answer.whole.dimension <= LARGEST_NEWTON and posed.frame.basis.ndim == 2:
            apart = (
                posed.frame.points(answer.points) - self._lifted_best[rows]
            ) / posed.frame.basis
            is_same = norm(apart[:, : self.domain.dimension]) < 1e-6
            self._best.is_central[rows] = is_central = is_same & ~self._is_open[rows]
            self._best.is_unique[rows] = is_central & is_isolated(*answer)

    def _offer_smooth(self, rows: Array, points: Array, limits: Minorant | None = None) -> None:
        objective = self.objective.take(rows)
        self._offer(rows, objective, points, limits)
        if isinstance(self.domain, Space) and objective.dimension <= LARGEST_NEWTON:
            self._confine(rows, objective, Frame(points, np.ones((1, points.shape[1]))))

    def _offer_answer(
        self, rows: Array, answer: Answer, frame: Frame | None, is_final: bool = True
    ) -> None:
        """Offer a solver's answer. `frame` has the scales for a proof that needs no bounded set."""
        dimension, lifted = self.domain.dimension, answer.points.copy()
        objective = replace(answer.objective, dimension=dimension)
        try:
            points = self.domain.take(rows).repair(lifted)
        except SolverError:
            return
        for share in (1e-12, 1e-8):
            # An answer on the edge of the loss's domain may have been repaired to just beyond it.
            if (is_outside := np.isinf(objective.value(points))).any():
                points = points + share * is_outside[:, None] * (self._best.points[rows] - points)
        lifted[:, :dimension] = points
        is_better = self._offer(rows, objective, points, answer.constraints.minorant(lifted))
        self._lifted_best[rows[is_better]] = lifted[is_better]
        if frame is not None and answer.whole.dimension <= LARGEST_NEWTON:
            self._confine(rows, answer.whole, frame._replace(centers=answer.points), is_final)

    def _offer(
        self, rows: Array, objective: Objective, points: Array, limits: Minorant | None = None
    ) -> Array:
        """Keep whatever members improve on what is known, and say which those are."""
        best, curvature = self._best, self.curvature[rows]
        values, minorant = objective.value(points), objective.minorant(points)
        if any(part.slopes for part in objective.parts):
            # A slope chosen at a kink may drop the curvature of the atoms inside it.
            curvature = curvature * all(n.rule.kinked for p in self._programs for n in p.feeders)
        found = bracket(points, values, minorant, limits, self.domain.take(rows), curvature)
        # Values tie to rounding long before points do, so a tie goes to the tighter bracket.
        is_tighter = found.lower >= best.lower[rows]
        slack = np.minimum(found.rounding, best.rounding[rows])
        is_better = found.upper < best.upper[rows] + np.where(is_tighter, slack, -slack)
        # A point below a proved lower end is no member, however nearly it is one.
        is_better = (is_better | (found.lower > best.upper[rows])) & (
            found.upper >= best.lower[rows]
        )
        # A slope that the minorant's own shortfall could explain says nothing of the minimisers.
        shortfall = values - minorant.value + found.rounding
        is_steep = norm(minorant.gradient) * self._radii[rows] > 1e6 * shortfall
        # Nor does one that the set does not hold in balance.
        left = minorant.gradient + (
            0.0 if limits is None else limits.gradient[:, : points.shape[1]]
        )
        is_steep &= (
            found.upper - found.lower
            <= _BALANCED * np.vecdot(np.abs(minorant.gradient), np.abs(points - self._start[rows]))
            + _ROUNDINGS * found.rounding
        ) | (norm(left) <= _BALANCED * norm(minorant.gradient))
        news = points, values, minorant.gradient * is_steep[:, None], found.upper, found.rounding
        kept = best.points, best.values, best.gradients, best.upper, best.rounding
        for old, new in zip(kept, news, strict=True):
            old[rows[is_better]] = new[is_better]
        # Wild multipliers bring wild rounding, which is no reason to stop.
        self._noise[rows[is_better]] = np.minimum(found.rounding, 1e4 * minorant.rounding)[
            is_better
        ]
        if self._raise(rows, found.lower).any():
            self._raise(rows, self._floor[rows])
        return is_better

    def _confine(self, rows: Array, whole: Objective, frame: Frame, is_final: bool = False) -> None:
        """Raise the lower ends that are still open by confining the minimisers."""
        for prove in (Enclosure.directly, Enclosure.from_inside)[: 1 + is_final]:
            if not len(left := np.flatnonzero(self._is_open[rows])):
                return
            rows, whole, frame = rows[left], whole.take(left), frame.take(left)
            lower = prove(Enclosure(whole, frame), self._best.lower[rows])
            self._is_confined[rows] |= lower > -np.inf
            self._raise(rows, lower)

    def _raise(self, rows: Array, lower: Array, slack: Any = 0.0) -> Array:
        """Take in proved lower ends, and say which of the problems are still open."""
        best = self._best
        best.lower[rows] = lower = np.fmax(best.lower[rows], lower)
        is_refuted = rows[lower > best.upper[rows]]
        best.values[is_refuted] = best.upper[is_refuted] = np.inf
        values = np.nan_to_num(best.values[rows], posinf=0.0)
        slack = slack + TIGHT * np.abs(values) + _ROUNDINGS * self._noise[rows]
        self._is_open[rows] = ~(best.upper[rows] - lower <= slack)
        if len(left := np.flatnonzero(self._is_open[rows] & (lower > -np.inf))):
            # A minimum of zero has no size of its own, but its point is found to all its digits.
            own, points = rows[left], best.points[rows[left]]
            nearby = self.objective.take(own).value(points + _PLACED * (self._start[own] - points))
            slack = slack[left] + np.nan_to_num(
                nearby - best.values[own], posinf=0.0, neginf=0.0
            ).clip(0)
            self._is_open[own] = ~(best.upper[own] - lower[left] <= slack)
        return self._is_open[rows]

    def _drop(self, rows: Array) -> Array:
        drop = self._start_values[rows] - self._best.values[rows]
        return np.nan_to_num(drop, posinf=0.0, neginf=0.0)

    @cached_property
    def _floor(self) -> Array:
        """What the atoms' own ranges prove, which is all there is where no minimum is attained."""
        objective, space = self.objective, self.domain.whole_space
        floors = [Constants(part.block, space).table("floor") for part in objective.parts]
        if not objective.pooled and len(floors) == 1:
            return floors[0]
        terms = np.concatenate(floors)[:, None] if objective.pooled else np.array(floors)
        return terms.sum(axis=0) - len(terms) * EPSILON * np.abs(terms).sum(axis=0)

    def _follow_rays(self, rows: Array) -> None:
        """Settle the problems whose best points are on their way to infinity."""
        best = self._best
        rows = rows[~self._is_confined[rows] & np.isfinite(best.values[rows])]
        if np.isfinite(self.domain.diameter) or not len(rows):
            return
        for row in rows[best.lower[rows] == -np.inf][:_PATIENCE]:
            self._prove_unbounded(row)
        # An infimum is neared no better than the way there allows.
        slack = TIGHT * self._drop(rows)
        is_near = ~self._is_open[rows] | (best.upper[rows] - best.lower[rows] <= slack)
        if (
            any(map(may_level_off, self._programs))
            and is_near.any()
            and UNBOUNDED not in best.outcome
        ):
            rows, slack = rows[is_near], slack[is_near]
            is_levelling = self._escapes(rows)[1]
            best.outcome[rows[is_levelling]] = UNATTAINED
            self._raise(rows, best.lower[rows], slack * is_levelling)

    def _escapes(self, rows: Array) -> tuple[Array, Array]:
        objective, domain = self.objective.take(rows), self.domain.take(rows)
        return escapes(objective, domain, self._start[rows], self._best.points[rows], self._scales)

    def _prove_unbounded(self, row: int) -> None:
        """End the whole search if a ray from the start through a best point is a witness."""
        rows, dimension = np.array([row]), self.domain.dimension
        if np.isinf(self._best.values[row]) or UNBOUNDED in self._best.outcome:
            return
        whole, frame = (posed := self._posed(rows, at_start=True)).whole, posed.frame
        far, (start,), (scales,) = self._lifted_best[row].copy(), *frame
        far[:dimension] = self._best.points[row]
        is_proved = has_ray(whole, far, far - start, scales)
        if not is_proved and (reach := np.abs((far - start) / scales).max()) > FAR / 10:
            # Rounding puts a ray along a curved edge outside, so lean it towards the inside.
            sides = reach * np.diag(scales[:dimension])[:LARGEST_NEWTON]
            targets = start[:dimension] + np.concatenate([sides, -sides])
            with suppress(SolverError):
                inward = self.domain.at(row).project_many(targets).mean(axis=0) - start[:dimension]
                far[:dimension] += inward / 100
                is_proved = has_ray(whole, far, far - start, scales)
        if is_proved:
            self._best.outcome[row] = UNBOUNDED
