"""The best sequence of decisions when rounds are linked, as by a cost or a budget of moves."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxonline.comparators.course import Course
from cvxonline.comparators.dynamic import BOUND_IT
from cvxonline.comparators.reach import best_box
from cvxonline.comparators.routes import BANDED, routes
from cvxonline.comparators.static import StaticComparator
from cvxonline.comparators.tethers import first_reach, longest_path, rise_along
from cvxonline.core.errors import SolverError, UnboundedError
from cvxonline.core.primitives import Array, Numbers, norm
from cvxonline.core.progress import progress
from cvxonline.core.tolerances import LEAST_DIVISOR
from cvxonline.losses.rewriting import mixed
from cvxonline.losses.rounding import SUM_ROUNDINGS, UNIT
from cvxonline.losses.simple import quadratic_block
from cvxonline.minimise.brackets import bracket, least_in_box
from cvxonline.minimise.rays import FAR, has_ray
from cvxonline.minimise.search import Search
from cvxonline.solvers.banded import Banded
from cvxonline.solvers.conic import Conic
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.general import LARGEST_NEWTON
from cvxonline.solvers.objective import Minorant, Objective, Part
from cvxonline.solvers.scaling import Scales

_TIGHT, _MOST_SOLVES = 1e-8, 8
# A long sequence whose bracket is this narrow is not worth another solve.
_FAIR = 1e-6


class CoupledComparator:
    """One problem over all rounds, solved on first use. Points are flat.

    Only the sums of `lower` and `upper` are bounds: they bracket the least total cost.
    `solver` is the one that the user named, if any.
    """

    def __init__(self, course: Course, solver: str | None) -> None:
        self.course, self.solver = course, solver
        self.losses, self.sets, self.budget = course.losses, course.sets, course.budget

    points = property(
        lambda self: self._found[0][:, : self.course.decided], doc="The best sequence found."
    )
    values = property(
        lambda self: self._found[1], doc="Its cost in each round, the move's included."
    )
    lower = property(lambda self: self._found[2], doc="Shares of a proved lower bound.")
    rounding = property(lambda self: self._found[3], doc="The allowance for rounding.")
    upper = property(
        lambda self: self.values + self.rounding, doc="Shares of a proved upper bound."
    )

    def solve(self, apply: object = map) -> None:
        """Work out the optimum, once. It is one problem, so `apply` has nothing to share out."""
        _ = self._found

    @cached_property
    def _found(self) -> tuple[Array, ...]:
        best: tuple[Array, ...] | None = None
        before: Numbers = 0.0
        with np.errstate(all="ignore"), progress("best sequence", None, "steps") as tick:
            solvers = tried = routes(self.course.pieces, self.solver)
            centers = self.course.centers
            for _ in range(_MOST_SOLVES):
                model, has_gained = self._model(solvers[0], centers, before), False
                conic, share = model.conic, _FAIR if solvers[0] == BANDED else _TIGHT
                if isinstance(conic, Banded):
                    status = conic.solve(tick)
                else:
                    status = conic.solve(solvers[0], title="best sequence")
                if status == "unbounded":
                    self._raise_if_unbounded(solvers[0], centers)
                if status == "solved":
                    if (found := self._judged(model, share)) is not None:
                        has_gained = best is None or _width(_better(best, found)) < _width(best) / 2
                        best = found if best is None else _better(best, found)
                    # An answer shows where the sequence lies, and gives the next a better frame.
                    centers, before = model.frame.points(conic.points()), model.frame.basis[0]
                del model, conic
                solvers = solvers if has_gained else solvers[1:]
                if not solvers or (
                    best is not None and _is_tight(best[1], best[2], best[3], share)
                ):
                    break
        if best is None and tried == [BANDED]:
            raise SolverError(
                f"The best sequence is too long for a conic solver, and {BANDED} did not find it. "
                "There may be none, if no sequence is feasible or the cost has no least value. "
                "Try fewer rounds."
            )
        if best is None or np.isinf(best[1]).any():
            raise SolverError(
                "No solver found the best sequence of decisions. Name another with solver=."
                + " There may be no feasible one." * (status == "infeasible")
            )
        return best

    def _model(
        self, solver: str, centers: Array, before: Numbers = 0.0, zoom: float = 1.0
    ) -> _Model:
        course, (count, width) = self.course, centers.shape
        frame = Frame(centers, zoom * course.units(centers, before)[None])
        kinds = list(zip(course.framed(frame), course.is_own, course.terms, strict=True))
        paid = (piece for piece, is_own, term in kinds if is_own and not term.is_limit)
        unit = sum(Scales(piece.block).value.sum() for piece in paid) / count or 1.0
        length = unit if self.budget is None else norm(frame.basis[0, : self.sets.dimension])
        *pieces, constraints = (
            piece
            if term.is_limit
            else piece._replace(weights=np.full(piece.block.count, 1 / (unit if own else length)))
            for piece, own, term in kinds
        )
        budget = None if self.budget is None else self.budget / length
        kind = Banded if solver == BANDED else Conic
        return _Model(kind([constraints, *pieces], width, budget), frame, unit, length)

    def _raise_if_unbounded(self, solver: str, centers: Array) -> None:
        """Check a solver's word by the ray through its best sequence within a large box."""
        if self.budget is not None:
            # No ray lengthens the path without end, so it moves every round alike.
            _ = StaticComparator(self.losses, self.sets, self.solver).lower
            return
        conic, frame, *_ = self._model(solver, centers, zoom=FAR)
        assert isinstance(conic, Conic)
        if conic.solve(solver, [conic.variable <= 1, conic.variable >= -1]) != "solved":
            return
        far, width = frame.points(conic.points()), centers.shape[1]
        parts = [Part(mixed(block, mixing, width)) for block, mixing, _ in self.course.pieces]
        whole, scales = Objective(parts, 1, far.size), np.tile(frame.basis[0], len(far))
        is_finite = np.isfinite(self.losses.values(self.sets.repair(far))).all()
        if is_finite and has_ray(whole, far.ravel(), (far - centers).ravel(), scales):
            raise UnboundedError(f"The total cost of a sequence is unbounded below. {BOUND_IT}")

    def _judged(self, model: _Model, share: float) -> tuple[Array, ...] | None:
        """A feasible sequence with its costs, and a lower bound from the prices of its links."""
        conic, frame, unit, length = model
        count = len(self.losses)
        dimension = self.sets.dimension
        charged = len(self.losses.short_blocks)
        lifted = frame.points(conic.points())
        members, price, units = self.sets.repair(lifted), 1.0, [unit] * len(conic.pieces)
        points = self.course.lagged.repaired(members) if self.course.lagged else members
        if points is None:
            return None
        if self.budget is not None:
            middle, path = points.mean(axis=0), norm(np.diff(points, axis=0)).sum()
            points = middle + (points - middle) * min(1.0, self.budget / max(path, LEAST_DIVISOR))
            dual = conic.price if isinstance(conic, Banded) else conic.constraints[-1].dual_value
            price = max(float(dual), LEAST_DIVISOR) * unit / length
            units[-1] = unit / price
        by_round = [np.full(p.block.count, u) for p, u in zip(conic.pieces, units, strict=True)]
        constraints, *others = conic.parts(conic.points(), by_round)
        pairs = zip([*others, constraints], self.course.pieces, strict=True)
        *parts, constraints = (part.on(piece.block) for part, piece in pairs)
        values, lifted[:, :dimension] = self.losses.values(points), points
        lower, rounding = np.zeros((2, count))
        tilt, blur = np.zeros((2, count, dimension))
        for link, part in zip(self.course.links, parts[charged:], strict=True):
            # Each link is above an affine function, which makes the rounds separate again.
            rounds, here, height = link.rounds, link.piece.at(points), link.mixing.shape[0]
            value, slope, error, doubt = (price * each for each in part.minorant(here))
            doubt = doubt + (here.shape[1] + 4) * UNIT * np.abs(slope)
            error = error + np.vecdot(doubt, np.abs(here))
            lower[rounds] += value - np.vecdot(slope, here) - error
            if link.is_limit:
                # What a point gains just outside a constraint is charged twice.
                error = error + 2 * np.maximum(value, 0.0)
            elif self.budget is None:
                values[rounds] += link.block.value(here)
            rounding[rounds] += error
            used = slice(here.shape[1] // link.piece.taps)
            tilt[:, used] += link.mixing.T @ slope.reshape(height, -1)
            blur[:, used] += abs(link.mixing).T @ doubt.reshape(height, -1)
        lower[0] -= price * (self.budget or 0.0)
        least, residuals = np.empty(count), Minorant(*np.zeros((4, count, lifted.shape[1])))
        residuals = residuals._replace(value=np.zeros(count), rounding=np.zeros(count))
        for chunk, part in zip(self.losses.short_blocks, parts, strict=False):
            rounds, here = chunk.rounds, points[chunk.rounds]
            objective = _tilted(part, tilt[rounds], blur[rounds])
            paid, below = objective.value(here), objective.minorant(here)
            limits, sets = constraints.take(rounds).minorant(lifted[rounds]), self.sets.take(rounds)
            found = bracket(
                lifted[rounds], paid, below, limits, sets, chunk.table("strong_convexity")
            )
            least[rounds] = found.lower
            rounding[rounds] += found.upper - paid
            below = replace(objective, dimension=lifted.shape[1]).minorant(here).plus(limits)
            for whole, own in zip(residuals, below, strict=True):
                whole[rounds] = own
        shares = [lower + least, self._floors]
        is_confined = np.isfinite(least).all()
        if not _is_tight(values, shares[0], rounding):
            # The sets may hold far more than a good sequence can reach.
            total = (values + rounding).sum()
            if self.course.lagged or any(piece.taps > 1 for piece in self.course.pieces):
                shares.append(lower + self._boxed(points, total, residuals))
            elif np.isinf(self.sets.widths).any() and not self._is_strongly_convex:
                shares.append(lower + self._tethered(points, frame.basis[0], total, residuals))
                if np.isinf(shares[-1]).any() and lifted.shape[1] == dimension:
                    shares.append(lower + self._boxed(points, total, residuals))
        if is_confined and not _is_tight(values, max(shares, key=np.sum), rounding, share):
            shares.append(lower + np.maximum(least, self._tilted_minima(tilt, blur)))
        return points, values, max(shares, key=np.sum), rounding

    def _boxed(self, points: Array, total: float, residuals: Minorant) -> Array:
        """Shares of the least that the rounds' minorants add up to, on all that can be reached."""
        floors = [self._least_losses[each.rounds].sum() for each in self.losses.short_blocks]
        for each in self.course.costs:
            floors += [
                own.sum() for own in map(each.floors().take, (k.rounds for k in each.links()))
            ]
        costs, limits = self.course.pieces[: len(floors)], self.course.pieces[len(floors) :]
        lower, upper = best_box(costs, floors, limits, self.sets.bounds, points, total)
        fall = least_in_box(residuals.gradient, 2 * residuals.blur, lower - points, upper - points)
        return np.fmax(residuals.value - residuals.rounding + fall, -np.inf)

    def _tethered(self, points: Array, scales: Array, total: float, residuals: Minorant) -> Array:
        """The same where only moves link the rounds, which keeps a sequence near `points`."""
        count, dimension = points.shape
        scales, unknown = scales[:dimension], np.full(count, -np.inf)
        if residuals.blur[:, dimension:].any() or dimension > LARGEST_NEWTON:
            return unknown
        if self.budget is not None:
            path = self.budget * np.eye(dimension)
        else:
            spare = total - self._least_losses.sum()
            path = longest_path([link.block for link in self.course.links], scales, spare)
            total -= sum(each.floors().sum() for each in self.course.costs)
        if not np.isfinite(path + total).all():
            return unknown
        is_free = not self.sets.constraints(1).program.nodes
        reach = first_reach(self.losses, points, scales, 2 * path, total, is_free)
        # The slopes from a round on all act on the move into that round.
        slopes, blur = (np.cumsum(each[::-1, :dimension], axis=0) for each in residuals[1::2])
        fall = rise_along(slopes, 2 * blur, 2 * path).max()
        fall += (np.abs(slopes[-1]) + 2 * blur[-1]) @ reach
        return np.fmax(residuals.value - residuals.rounding - fall / count, -np.inf)

    @property
    def _is_strongly_convex(self) -> bool:
        return bool(self.losses.table("strong_convexity").all())

    @cached_property
    def _least_losses(self) -> Array:
        """A lower bound on each round's loss."""
        least = self.losses.table("floor")
        zero = np.zeros((len(least), self.sets.dimension))
        return least if np.isfinite(least).all() else self._tilted_minima(zero, zero)

    def _tilted_minima(self, tilt: Array, blur: Array) -> Array:
        least = np.full(len(tilt), -np.inf)
        with progress("bounding the best sequence", len(tilt), "rounds") as tick:
            for chunk in self.losses.short_blocks:
                rounds, curvature = chunk.rounds, chunk.table("strong_convexity")
                objective = _tilted(Part(chunk.block()), tilt[rounds], blur[rounds])
                search = Search(objective, self.sets.take(rounds), curvature, self.solver)
                least[rounds] = search().lower
                if np.isinf(least[rounds]).any():
                    break
                if tick:
                    tick(len(rounds))
        return least

    @cached_property
    def _floors(self) -> Array:
        """What the atoms' own ranges prove of each round's cost."""
        return sum((each.floors() for each in self.course.costs), self.losses.table("floor"))


class _Model(NamedTuple):
    """The conic problem, with how much loss its objective's unit is, and how much of the moves."""

    conic: Conic | Banded
    frame: Frame
    unit: float
    length: float


def _tilted(part: Part, tilt: Array, blur: Array) -> Objective:
    """Rounds plus linear functions, whose slopes are known up to `blur`."""
    block = quadratic_block(tilt)
    sizes = {block.program.weights[None]: np.abs(tilt) + blur / (SUM_ROUNDINGS * UNIT)}
    return Objective([part, Part(replace(block, sizes=sizes))], *tilt.shape)


def _is_tight(values: Array, lower: Array, rounding: Array, share: float = _TIGHT) -> bool:
    return bool(values.sum() - lower.sum() <= share * np.abs(values).sum() + 4 * rounding.sum())


def _width(found: tuple[Array, ...]) -> float:
    return float(found[1].sum() - np.nan_to_num(found[2], neginf=0.0).sum())


def _better(first: tuple[Array, ...], second: tuple[Array, ...]) -> tuple[Array, ...]:
    cheaper = min(first, second, key=lambda found: found[1].sum())
    return *cheaper[:2], max(first[2], second[2], key=np.sum), cheaper[3]
