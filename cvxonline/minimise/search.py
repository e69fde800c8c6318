"""Method after method, until each problem's bracket is as tight as rounding allows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from cvxonline.core.errors import SolverError
from cvxonline.core.kinds import Route
from cvxonline.core.primitives import Array, norm
from cvxonline.core.rounding import finite_part
from cvxonline.core.threads import threads_for
from cvxonline.core.tolerances import IDLE
from cvxonline.losses.cones import moving_domains
from cvxonline.losses.constants import Constants
from cvxonline.minimise.brackets import as_minorant
from cvxonline.minimise.findings import TIGHT, Effort, Findings, Minima, Outcome
from cvxonline.minimise.methods import GRADIENTS_FIRST, Method, fast_methods, is_cut_out
from cvxonline.minimise.polyhedral import offer_programs
from cvxonline.minimise.rays import FAR, escapes, has_ray, may_level_off
from cvxonline.minimise.recourse import response_of
from cvxonline.minimise.relaxation import raise_by_planes
from cvxonline.minimise.stages import staged_minima
from cvxonline.minimise.tails import close_faint, follow_tails, offer_extremes
from cvxonline.sets.balls import Ball
from cvxonline.sets.boxes import Space
from cvxonline.sets.general import General
from cvxonline.sets.moving import Sets
from cvxonline.solvers.condensing import condensed
from cvxonline.solvers.conic import DEFAULT_SOLVERS
from cvxonline.solvers.descent import Unconstrained, newton
from cvxonline.solvers.enclosing import Enclosure
from cvxonline.solvers.equilibration import equilibrated
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.general import LARGEST_NEWTON, Answer, Posed, polished
from cvxonline.solvers.interior import Aim, Finish
from cvxonline.solvers.kinked_parts import is_steep, suits
from cvxonline.solvers.krylov import truncated_newton
from cvxonline.solvers.linear import Cut
from cvxonline.solvers.multipliers import is_isolated, with_multipliers
from cvxonline.solvers.objective import Minorant, Objective, Part
from cvxonline.solvers.secular import fits_in_ball
from cvxonline.solvers.slicing import in_slices
from cvxonline.solvers.spectral import spectral_gradient
from cvxonline.solvers.subspace import as_fits, in_span_of_rows, span_of

# A problem is left as it is once this many solvers' answers in a row have brought nothing.
_PATIENCE = 4
# A loss that has no minimiser without its set is not followed for longer than this.
_RELAXED_STEPS = 30
# The interior-point method takes as long as about so many gradient steps for each entry.
_STEPS_AN_ENTRY = 10
# An interior-point step costs so many problems about twice what it costs one.
_WORTH_SHARING = 30
# One conic problem holds about this many entries of arguments, so that CVXPY's own work is shared.
_CONIC_ENTRIES = 6000
# Problems whose Hessians are formed together take about this many floats.
_SLICE_FLOATS = 20_000_000
# A guessed scale far from that of the answer costs digits, so these multiples of it are tried too.
_ZOOMS = (1e3, 1e-3)
# Problems share a frame if their losses differ by less than this factor.
_ONE_SIZE = 1e3
# A solver's answer is the best point if it lies within this many of its units from it.
_SAME_POINT = 1e-6


class Search:
    """Minimises each of an objective's problems over its set. It pickles, to run elsewhere.

    Args:
        objective: The problems.
        sets: One set for all of them, or one each.
        curvature: A strong convexity constant for each.
        solver: The solver that the user named, which forces the general route.
        alone: Let no problem's numbers affect the answer to another.
    """

    def __init__(
        self,
        objective: Objective,
        sets: Sets,
        curvature: Array,
        solver: str | None,
        alone: bool = False,
    ) -> None:
        self.objective, self.sets, self.curvature = objective, sets, curvature
        self.solver, self.alone = solver, alone

    def __call__(self) -> Minima:
        """Run the search."""
        self._found = found = Findings(self.objective, self.sets, self.curvature)
        if any(map(response_of, found.programs)):
            return staged_minima(self.objective, self.sets, self.solver, self._joint, self.alone)
        self._stalls = np.zeros(self.objective.count, dtype=int)
        self._last_scales = np.zeros((1, 1))
        with np.errstate(all="ignore"), threads_for(self.sets.dimension):
            for attempt in self._attempts():
                attempt(rows := np.flatnonzero(found.is_open & (self._stalls < _PATIENCE)))
                follow_tails(found, rows, self._another)
                close_faint(found, rows)
                self._follow_rays(rows)
                if self._is_unbounded:
                    return found.best
                if not (found.is_open & (self._stalls < _PATIENCE)).any():
                    break
            if len(rows := self._unconfined(np.flatnonzero(found.is_open))):
                found.best.outcome[rows[np.logical_or(*self._escapes(rows))]] = Outcome.UNATTAINED
        return found.best

    def _another(self, objective: Objective, sets: Sets, curvature: Array) -> Search:
        return Search(objective, sets, curvature, None, self.alone)

    def _joint(self, objective: Objective, domain: Sets) -> Minima:
        (part,) = objective.parts
        curvature = Constants(part.block, domain.whole_space).table("strong_convexity")
        return Search(objective, domain, curvature, self.solver)()

    def _attempts(self) -> Iterator[Callable[[Array], None]]:
        methods = fast_methods(self._found.programs, self.sets, self.solver)
        in_turn = partial(offer_programs, self._found, is_warm=not self.alone)
        attempts: dict[Method, Callable[[Array], None]] = {
            Method.ACTIVE_SET: in_turn,
            Method.SIMPLEX: partial(in_turn, by_simplex=True),
            Method.EXTREME: self._extreme,
            Method.FIT: self._fit,
            Method.SUBSPACE: self._conjugate_gradients if self.objective.pooled else self._subspace,
            Method.RELAXED: partial(self._in_slices, self._relaxed),
            Method.GRADIENTS: partial(self._gradient_steps, methods),
            Method.NEWTON: partial(self._in_slices, self._newton),
            Method.INTERIOR: partial(self._by_scale, self._interior),
        }
        limits = self.sets.constraints(1).program
        is_small = limits.dimension <= LARGEST_NEWTON
        has_kinks = limits.nodes or self._is_steep
        has_interior = Method.NEWTON in methods and has_kinks and is_small and suits(limits)
        for method in methods:
            if method is Method.NEWTON and has_interior and self._is_hard_for_newton:
                yield attempts[Method.INTERIOR]
            yield attempts[method]
        if methods or self.sets.route is not Route.CONIC:
            yield self._origin
        if has_interior or (Method.INTERIOR in methods and self.alone):
            yield partial(self._each, partial(self._interior, in_units=True))
        if Method.INTERIOR in methods and not self.alone:
            yield partial(self._in_slices, partial(self._interior, at_start=False))
        if self.solver is None and is_small:
            yield partial(self._each, self._multipliers)
        first, *others = [self.solver] if self.solver else DEFAULT_SOLVERS
        conic = partial(self._conic, first)
        yield partial(conic, partial(self._posed, at_start=True))
        yield partial(conic, self._posed)
        if is_small:
            yield partial(conic, self._whitened)
        # A limit so far off that it seemed idle may bind after all.
        yield partial(conic, partial(self._posed, idle=np.inf))
        yield from (partial(conic, partial(self._posed, zoom=zoom)) for zoom in _ZOOMS)
        yield from (partial(self._conic, solver, self._posed) for solver in others)

    def _in_slices(self, attempt: Callable[[Array], None], rows: Array) -> None:
        """An attempt that forms Hessians, for as many problems at a time as leave room for them."""
        each = max(program.floats_per_hessian for program in self._found.programs)
        for some in in_slices(rows, each, _SLICE_FLOATS):
            attempt(some)

    def _by_scale(self, attempt: Callable[[Array], None], rows: Array) -> None:
        """An attempt whose frame the problems share, for those of one size at a time."""
        groups = np.zeros(len(rows))
        if len(rows) > 1 and not self.alone:
            objective, start = self.objective.take(rows), self._found.start[rows]
            sizes = np.array([np.abs(objective.value(start)), norm(objective.gradient(start))])
            ratios = np.fmax(*(sizes / np.median(sizes, axis=1, keepdims=True)))
            groups = np.round(finite_part(np.log(ratios)) / np.log(_ONE_SIZE))
        for group in np.unique(groups):
            self._in_slices(attempt, rows[groups == group])

    def _each(self, attempt: Callable[[Array], None], rows: Array) -> None:
        """An attempt whose frame the problems would share, for each by itself if they must be."""
        for some in rows[:, None] if self.alone else [rows]:
            self._in_slices(attempt, some)

    def _origin(self, rows: Array) -> None:
        """A minimum of zero there has no size that a solver's answer could be judged by."""
        points = self.sets.take(rows).project_many(0.0 * self._found.start[rows])
        self._found.offer(rows, self.objective.take(rows), points)

    def _newton(self, rows: Array) -> None:
        sets, start = self.sets.take(rows), self._found.best.points[rows]
        if is_cut_out(sets):
            return self._offer_smooth(rows, self._in_hull(rows, start))
        points, cut = self._newton_steps(rows)(condensed(self.objective.take(rows)), sets, start)
        points = sets.project_many(points)
        self._offer_smooth(rows, points, as_minorant(cut, points) if cut.sizes.any() else None)

    def _relaxed(self, rows: Array) -> None:
        if isinstance(self.sets, General):
            return self._interior(rows, self.sets.outline)
        if any(program.kinks for program in self._found.programs):
            return self._interior(rows, self.sets.whole_space)
        self._offer_smooth(rows, self._in_hull(rows, self._found.start[rows], limit=_RELAXED_STEPS))
        if len(left := rows[self._found.is_open[rows]]):
            self._each(self._multipliers, left)

    def _in_hull(self, rows: Array, start: Array, **settings: int) -> Array:
        """The members nearest to where Newton's steps lead within the set's affine hull."""
        frame = Frame(start, (sets := self.sets.take(rows)).at(0).basis[None])
        local = frame.objective(condensed(self.objective.take(rows)))
        points, _ = self._newton_steps(rows)(local, Unconstrained(), frame.origin, **settings)
        return sets.project_many(frame.points(points))

    def _extreme(self, rows: Array) -> None:
        if not self.objective.pooled:
            offer_extremes(self._found, rows, self._another)

    def _fit(self, rows: Array) -> None:
        if self.objective.pooled or self.alone:
            return
        (part,), sets = self.objective.parts, self.sets.at(0)
        for some in in_slices(rows, sets.dimension * span_of(part.block.program)):
            (part,) = self.objective.take(some).parts
            moves = fits_in_ball(*as_fits(part.block, sets.center), sets.radius)
            if (is_found := np.isfinite(norm(moves))).any():
                self._offer_smooth(some[is_found], sets.project_many(sets.center + moves[is_found]))

    def _subspace(self, rows: Array) -> None:
        (program,), sets, found = self._found.programs, self.sets, []
        for some in in_slices(rows, program.dimension * span_of(program)):
            frame, local = in_span_of_rows(self.objective.take(some), self._found.start[some])
            ball = Ball(frame.origin[0], sets.radius) if isinstance(sets, Ball) else Unconstrained()
            found.append(frame.points(self._newton_steps(some)(local, ball, frame.origin)[0]))
        self._offer_smooth(rows, sets.project_many(np.concatenate(found)))

    def _newton_steps(self, rows: Array) -> partial[tuple[Array, Cut]]:
        return partial(
            newton, radii=self._radii[rows], curvature=self.curvature[rows], alone=self.alone
        )

    def _conjugate_gradients(self, rows: Array) -> None:
        if isinstance(self.sets, Space) and self.sets.dimension >= GRADIENTS_FIRST:
            self._offer_smooth(rows, truncated_newton(condensed(self.objective), self._found.start))

    def _gradient_steps(self, methods: list[Method], rows: Array) -> None:
        """For about as long as it takes to give the last of the methods a start, or to run it."""
        order = self.sets.dimension
        limits = {Method.NEWTON: order // 2, Method.INTERIOR: _STEPS_AN_ENTRY * order}
        objective, start = self.objective.take(rows), self._found.start[rows]
        points = spectral_gradient(
            condensed(objective),
            self.sets.take(rows),
            start,
            self._radii[rows],
            self.curvature[rows],
            limits.get(methods[-1]),
            self.alone,
        )
        self._found.offer(rows, objective, points)

    def _offer_smooth(self, rows: Array, points: Array, limits: Minorant | None = None) -> None:
        self._found.offer(rows, objective := self.objective.take(rows), points, limits)
        if is_cut_out(self.sets) and self._found.is_open[rows].any():
            objective = with_multipliers(self._whole(rows), points)
        elif not isinstance(self.sets, Space):
            return
        self._found.confine(rows, objective, Frame(points, np.ones_like(points[:1])), Effort.SOME)

    def _interior(
        self, rows: Array, within: Sets | None = None, at_start: bool = True, in_units: bool = False
    ) -> None:
        """Problems that must be alone get no units from their numbers, unless `in_units`."""
        found = self._found
        if self.alone and not in_units:
            centers = found.lifted(rows)
            posed = Posed(
                self._whole(rows, within), Frame(centers, 0 * centers + self._radii[rows, None])
            )
        else:
            posed = self._posed(rows, at_start, within=within)
        if (solved := posed.by_interior_point(Aim.STEADY if self.alone else Aim.POINT)) is None:
            return
        answer, finishes = solved
        # On a bounded set an open bracket wants a better answer, and not a costly proof.
        effort = Effort.SOME if np.isinf(self.sets.widths).any() else Effort.SLIGHT
        found.offer_answer(rows, posed.restored(answer), posed.frame.basis, effort)
        # An answer on a larger set is not worth polishing unless it is a member.
        is_open, is_rough = found.is_open[rows], finishes < Finish.CLEAN
        if len(rough := np.flatnonzero(is_rough & ~is_open if within else is_rough | is_open)):
            finer = posed.restored(polished(answer.take(rough)), rough)
            found.offer_answer(rows[rough], finer, posed.frame.take(rough).basis)
        self._note_unique(rows, posed, answer)
        lost = rows[finishes == Finish.LOST]
        found.best.is_central[lost] = found.best.is_unique[lost] = False

    def _multipliers(self, rows: Array) -> None:
        posed = self._whitened(rows)
        self._found.offer_answer(rows, posed.restored(posed.by_multipliers()), self._last_scales)

    def _conic(self, solver: str, pose: Callable[[Array], Posed], rows: Array) -> None:
        programs = [*self._found.programs, self.sets.constraints(1).program]
        entries = sum(node.argument.size for program in programs for node in program.nodes)
        at_once = 1 if self.alone else max(1, _CONIC_ENTRIES // (entries + self.sets.dimension))
        pending = np.split(rows, range(at_once, len(rows), at_once))
        while pending and not self._is_unbounded:
            posed = pose(some := pending.pop(0))
            answer = posed.by_conic(solver, bool(self.solver))
            if isinstance(answer, Answer):
                self._offer_conic(some, posed, answer)
                if solver in ("CLARABEL", "ECOS"):
                    self._note_unique(some, posed, answer)
            elif len(some) > 1:
                pending[:0] = np.array_split(some, 2)
            elif answer == "unbounded":
                posed = Posed(posed.whole, posed.frame._replace(basis=FAR * posed.frame.basis))
                if isinstance(far := posed.by_conic(solver, False, is_boxed=True), Answer):
                    self._found.offer_answer(some, posed.restored(far), None)
                    self._prove_unbounded(some[0], is_claimed=True)

    def _offer_conic(self, rows: Array, posed: Posed, answer: Answer) -> None:
        found, best = self._found, self._found.best
        widths, uppers = best.upper[rows] - best.lower[rows], best.upper[rows]
        found.offer_answer(rows, posed.restored(polished(answer)), self._last_scales)
        if len(left := np.flatnonzero(found.is_open[rows])):
            rough = posed.restored(answer.take(left), left)
            found.offer_answer(rows[left], rough, self._last_scales, Effort.SOME)
            if not self._stalls[rows].all():
                raise_by_planes(found, rows[left], rough, self._last_scales)
        is_lower = best.upper[rows] < uppers - TIGHT * np.abs(best.upper[rows])
        has_gained = is_lower | (best.upper[rows] - best.lower[rows] < widths / 2)
        self._stalls[rows] = np.where(has_gained, 0, self._stalls[rows] + 1)

    def _note_unique(self, rows: Array, posed: Posed, answer: Answer) -> None:
        found, frame = self._found, posed.frame
        is_asked = not self.objective.pooled and not self.curvature[rows].all()
        if is_asked and answer.whole.dimension <= LARGEST_NEWTON and frame.basis.ndim == 2:
            apart = (frame.points(answer.points) - found.lifted(rows)) / frame.basis
            is_same = norm(apart[:, : self.sets.dimension]) < _SAME_POINT
            found.best.is_central[rows] = is_central = is_same & ~found.is_open[rows]
            asked = np.flatnonzero(is_central & ~found.best.is_unique[rows])
            for some in in_slices(asked, answer.whole.dimension**2) if len(asked) else ():
                is_alone = is_isolated(*answer.take(some), self.sets.dimension)
                found.best.is_unique[rows[some]] = is_alone

    def _whole(self, rows: Array, within: Sets | None = None) -> Objective:
        """Some problems with their constraints or a larger set's, over any auxiliaries too."""
        objective = self.objective.take(rows)
        constraints = (within or self.sets).take(rows).constraints(len(rows))
        parts = list(objective.parts)
        edges = [edge for part in parts if (edge := moving_domains(part.block))]
        parts += map(Part, [*edges, constraints])
        return replace(objective, parts=parts, dimension=constraints.program.dimension)

    def _posed(
        self,
        rows: Array,
        at_start: bool = False,
        zoom: float = 1.0,
        idle: float = IDLE,
        within: Sets | None = None,
    ) -> Posed:
        whole = self._whole(rows, within)
        centers, before = self._found.lifted(rows), self._last_scales[0]
        if at_start:
            centers, before = 0.0 * centers, 0.0 * before
            centers[:, : self.sets.dimension] = self._found.start[rows]
        blocks = (part.block for part in whole.parts)
        self._last_scales = equilibrated(blocks, centers, before, idle)[None]
        return Posed(whole, Frame(centers, zoom * self._last_scales))

    def _whitened(self, rows: Array) -> Posed:
        scaled = self._posed(rows)
        return Posed(scaled.whole, Enclosure(scaled.whole, scaled.frame).structure()[0])

    @cached_property
    def _scales(self) -> Array:
        """A unit for each coordinate, from the losses alone."""
        return equilibrated((part.block for part in self.objective.parts), self._found.start)

    @cached_property
    def _radii(self) -> Array:
        if np.isfinite(self.sets.diameter):
            return np.broadcast_to(self.sets.size, self.objective.count)
        return np.maximum(norm(self._found.start), 1.0 if self.alone else norm(self._scales))

    @property
    def _is_hard_for_newton(self) -> bool:
        """Whether its steps, which each solve a program, would be held back or prove nothing."""
        programs, sets = self._found.programs, self.sets
        if not self.curvature.any():
            is_quadratic = all(program.is_quadratic for program in programs)
            is_open = np.isinf(sets.diameter) and not is_cut_out(sets)
            if is_open or (is_quadratic and sets.route is Route.DAQP):
                return True
        is_shared = self.objective.count >= _WORTH_SHARING and not self.alone
        return is_shared and (self._is_steep or any(program.has_edge for program in programs))

    @property
    def _is_steep(self) -> bool:
        return any(is_steep(node) for program in self._found.programs for node in program.nodes)

    @property
    def _is_unbounded(self) -> bool:
        return Outcome.UNBOUNDED in self._found.best.outcome

    def _unconfined(self, rows: Array) -> Array:
        """Those whose best points may be on their way to infinity."""
        found, is_unbounded = self._found, np.isinf(self.sets.diameter)
        return rows[is_unbounded & ~found.is_confined[rows] & np.isfinite(found.best.values[rows])]

    def _escapes(self, rows: Array) -> tuple[Array, Array]:
        start, points = self._found.start[rows], self._found.best.points[rows]
        return escapes(self.objective.take(rows), self.sets.take(rows), start, points, self._scales)

    def _follow_rays(self, rows: Array) -> None:
        found, best, rows = self._found, self._found.best, self._unconfined(rows)
        for row in rows[best.lower[rows] == -np.inf][:_PATIENCE]:
            self._prove_unbounded(row)
        if not len(rows) or self._is_unbounded or not any(map(may_level_off, found.programs)):
            return
        # An infimum is neared no better than the way there allows.
        drop = self.objective.take(rows).value(found.start[rows]) - best.values[rows]
        slack = TIGHT * np.nan_to_num(drop, posinf=0.0)
        is_near = ~found.is_open[rows] | (best.upper[rows] - best.lower[rows] <= slack)
        if len(rows := rows[is_near]):
            is_levelling = self._escapes(rows)[1]
            best.outcome[rows[is_levelling]] = Outcome.UNATTAINED
            found.raise_lower(rows, best.lower[rows], slack[is_near] * is_levelling)

    def _prove_unbounded(self, row: int, is_claimed: bool = False) -> None:
        """Note it if the ray from the start through a best point is a witness.

        If that `is_claimed` by a solver, look harder.
        """
        rows, dimension = np.array([row]), self.sets.dimension
        if np.isinf(self._found.best.values[row]) or self._is_unbounded:
            return
        posed, (far,) = self._posed(rows, at_start=True), self._found.lifted(rows)
        (start,), (scales,) = posed.frame
        is_proved = has_ray(posed.whole, far, far - start, scales)
        if is_claimed and not is_proved:
            # Rounding puts a ray along a curved edge outside, so lean it towards the inside.
            sides = FAR * np.diag(scales[:dimension])[:LARGEST_NEWTON]
            targets = start[:dimension] + np.concatenate([sides, -sides])
            with suppress(SolverError):
                inward = self.sets.at(row).project_many(targets).mean(axis=0) - start[:dimension]
                far[:dimension] += inward / 100
                is_proved = has_ray(posed.whole, far, far - start, scales)
        if is_proved:
            self._found.best.outcome[row] = Outcome.UNBOUNDED
