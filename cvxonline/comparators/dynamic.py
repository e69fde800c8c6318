"""Each round's own minimiser."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from operator import call

import numpy as np

from cvxonline.comparators.stillness import stilled
from cvxonline.core.errors import EmptySetError, NotAttainedError, SolverError, UnboundedError
from cvxonline.core.kinds import Route
from cvxonline.core.primitives import EPSILON, Array, norm
from cvxonline.core.tolerances import TERMS_ROUNDING
from cvxonline.losses.block import Block
from cvxonline.losses.program import Program
from cvxonline.losses.rounding import Terms
from cvxonline.losses.rounds import Pull
from cvxonline.losses.stream import CachedBlock, DataBlock, Losses
from cvxonline.minimise.findings import Minima, Outcome
from cvxonline.minimise.flats import Flat
from cvxonline.minimise.methods import Method, fast_methods
from cvxonline.minimise.nearest import Minimisers
from cvxonline.minimise.outlines import Outline, fitted, outlines
from cvxonline.minimise.rays import may_level_off
from cvxonline.minimise.recourse import response_of
from cvxonline.minimise.search import Search
from cvxonline.minimise.steps import proximal_point
from cvxonline.minimise.uniqueness import is_only_minimiser
from cvxonline.sets.boxes import Box
from cvxonline.sets.domain import Domain
from cvxonline.sets.moving import Sets
from cvxonline.solvers.objective import Objective, Part

# Rounds go out in jobs of so many, which workers can share: on a batched route, and on any other.
_FAST_JOB, _SLOW_JOB = 4096, 256
# How far off a projection may be, relative to the points involved, by its route.
_CLOSED_FORM_ERROR, _DAQP_ERROR = 8 * EPSILON, 1e-13
# A slope is real above this share of the slope at the set's centre, and this share of its terms.
_STEEP, _ABOVE_ROUNDING = 1e-8, 1e-11
# A point is on a round set's boundary within this share of the set's width along the slope.
_ON_BOUNDARY = 1e-9
BOUND_IT = "Bound the feasible set, or add a term such as 1e-3 * cp.sum_squares(x) to the loss."


class DynamicComparator:
    """The minimum of every round, worked out on first use. Points are flat.

    Args:
        losses: The rounds.
        sets: The feasible set, or `MovingSets`.
        solver: The solver that the user named, if any.
    """

    def __init__(self, losses: Losses, sets: Sets, solver: str | None) -> None:
        self.losses, self.sets, self.solver = losses, sets, solver
        self._found: Minima | None = None

    def solve(self, apply: Callable[..., Iterable[Minima]] = map) -> Minima:
        """Work out the minima, once. `apply` stands in for `map`, as an executor's does."""
        if self._found is None:
            count, dimension = len(self.losses), self.sets.dimension
            found = Minima.unknown(np.zeros((count, dimension)))
            chunks = self.losses.long_blocks
            pieces = [(chunk, places) for chunk in chunks for places in self._jobs(chunk)]
            searches = (_search(chunk, places, self.sets, self.solver) for chunk, places in pieces)
            for (chunk, places), part in zip(pieces, apply(call, searches), strict=True):
                rounds = chunk.rounds[places]
                require_minima(part, partial(_loss_name, self.losses, rounds))
                for whole, own in zip(found, part, strict=True):
                    whole[rounds] = own
            self._found = found
        return self._found

    @property
    def values(self) -> Array:
        """Each round's loss at its best point."""
        return self.solve().values

    @property
    def lower(self) -> Array:
        """A proved lower bound on each round's minimum."""
        return self.solve().lower

    @property
    def upper(self) -> Array:
        """A proved upper bound on each round's minimum."""
        return self.solve().upper

    @property
    def rounding(self) -> Array:
        """How much of each end is the allowance for rounding."""
        return self.solve().rounding

    @cached_property
    def points(self) -> Array:
        """Each x*_t: of many, the one nearest the last, and at first nearest the set's centre."""
        points = self._attained().points.copy()
        if self._responds:
            return points
        with np.errstate(all="ignore"):
            for t, minimisers in self._choices():
                points[t] = minimisers.nearest(points[t - 1] if t else self.sets.at(0).center)
            return stilled(points, self.losses, self.sets.without_solver())

    def nearest(self, *targets: Array) -> list[Array]:
        """For each array with a row a round, each round's minimiser nearest its row."""
        projected = [self._attained().points.copy() for _ in targets]
        with np.errstate(all="ignore"):
            for t, minimisers in self._choices():
                for own, target in zip(projected, targets, strict=True):
                    own[t] = minimisers.nearest(target[t])
        return projected

    def errors(self, curvature: Array) -> Array:
        """How far each of `points` can be from the nearest true minimiser.

        The loss must exceed its minimum by curvature distance^2 / 2. With none, it is infinite.
        """
        with np.errstate(all="ignore"):
            excess, step = self._shortfalls
            # A gradient step that hardly moves a point locates it far better than its value.
            by_step = step * (1 + 4 * self.losses.table("smoothness") / curvature)
            errors = np.fmin(np.sqrt(2.0 * excess / curvature), by_step)
        return np.where(curvature > 0, errors, np.inf)

    @cached_property
    def _shortfalls(self) -> tuple[Array, Array]:
        """Bounds on how far each of `points` is above the minimum, and moved by a gradient step."""
        points, sets = self.points, self.sets.without_solver()
        values, value_errors, slope_errors = self.losses.gather(_value_and_errors, points).T
        excess = np.maximum(values + value_errors, self.upper) - self.lower
        smoothness = self.losses.table("smoothness")
        is_smooth = (smoothness > 0) & (smoothness < np.inf)
        if not is_smooth.any() or sets.route is Route.CONIC:
            return excess, np.full(len(points), np.inf)
        pulls = self.losses.gradients(points) / smoothness[:, None]
        targets = points - np.where(is_smooth[:, None], pulls, 0.0)
        projected = sets.project_many(targets)
        rounding = EPSILON * norm(targets) + slope_errors / smoothness
        if not isinstance(sets, Box):
            accuracy = _DAQP_ERROR if sets.route is Route.DAQP else _CLOSED_FORM_ERROR
            is_moved = (projected != targets).any(axis=1)
            rounding += is_moved * accuracy * (norm(targets) + norm(sets.center))
        return excess, np.where(is_smooth, norm(projected - points) + rounding, np.inf)

    @property
    def _responds(self) -> bool:
        """Whether the loss takes a solve. Its minimisers are then those that the search found."""
        return any(response_of(each.program) for each in self.losses.data_blocks)

    def _attained(self) -> Minima:
        found = self.solve()
        if (escaping := np.flatnonzero(found.outcome == Outcome.UNATTAINED)).size:
            raise not_attained(f"The loss of {self.losses.name(escaping[0])}")
        return found

    def _jobs(self, chunk: CachedBlock) -> list[Array]:
        places = np.arange(len(chunk.rounds))
        methods = fast_methods([chunk.whole.program], self.sets, self.solver)
        # A fit is found sooner than a worker could be sent it.
        length = len(places) if Method.FIT in methods else _FAST_JOB if methods else _SLOW_JOB
        return np.split(places, range(length, len(places), length))

    def _choices(self) -> Iterator[tuple[int, Flat | Minimisers]]:
        """In order, each round that may have many minimisers, and those."""
        found, losses, sets = self.solve(), self.losses, self.sets.without_solver()
        is_open = (losses.table("strong_convexity") == 0) & ~found.is_unique
        if not is_open.any() or self._responds:
            return
        found = found._replace(gradients=self._real_slopes)
        if sets.is_round:
            # Any slope presses the minimiser against one point of a round set.
            lowest, highest = -sets.support(-found.gradients), sets.support(found.gradients)
            depth = np.vecdot(found.gradients, found.points) - lowest
            is_open &= ~(depth < _ON_BOUNDARY * (highest - lowest))
        if isinstance(sets, Domain) and sets.rows is not None and sets.programs.is_even:
            for chunk in losses.short_blocks:
                if len(asked := np.flatnonzero(is_open[chunk.rounds])):
                    rounds, block = chunk.rounds[asked], chunk.block().take(asked)
                    answers = found.points[rounds], found.gradients[rounds]
                    is_open[rounds] = ~is_only_minimiser(block, sets.rows, *answers)
        owners, places = losses.located(losses.short_blocks)
        recent: dict[object, tuple[CachedBlock, dict[int, Flat | Outline]]] = {}
        sets = sets.fresh()
        for t in np.flatnonzero(is_open).tolist():
            chunk = losses.short_blocks[owners[t]]
            if recent.get(chunk.whole, (None,))[0] is not chunk:
                asked = np.flatnonzero(is_open[chunk.rounds])
                block, own = chunk.block().take(asked), found.take(chunk.rounds[asked])
                closed = fitted(block, own, sets)
                rest = np.flatnonzero([each is None for each in closed])
                others = iter(outlines(block.take(rest), own.take(rest), sets) if len(rest) else ())
                drawn = (each or next(others) for each in closed)
                recent[chunk.whole] = chunk, dict(zip(asked.tolist(), drawn, strict=True))
            if isinstance(outline := recent[chunk.whole][1][places[t]], Flat):
                yield t, outline
            elif outline.rigid.rank < sets.dimension:
                yield t, Minimisers(found.take(t), outline, losses[t], sets.at(t))

    @cached_property
    def _real_slopes(self) -> Array:
        """The slope at each minimiser, or 0 where it is rounding and says nothing of the rest."""
        found, losses = self.solve(), self.losses
        usual = np.nan_to_num(np.abs(losses.gradients(self.sets.center)), posinf=0.0)
        sizes = losses.gather(lambda block, x: Terms(block, x).gradient, found.points)
        is_real = np.abs(found.gradients) > _STEEP * usual + _ABOVE_ROUNDING * sizes
        # No set holds back a loss that is as low as it can be anywhere.
        is_held = found.values > losses.table("floor", everywhere=True) + 4 * found.rounding
        return found.gradients * (is_held & is_real.any(axis=1))[:, None]


def round_minimiser(
    sets: Sets, solver: str | None, chunk: CachedBlock, place: int, pull: Pull | None
) -> Array:
    """A minimiser of one round that no other round has any bearing on, or its proximal step."""
    if pull is not None:
        return proximal_point(pull, chunk, place)
    name = partial(_loss_name, chunk.losses, chunk.rounds, place)
    return attained(round_minimum(chunk, place, sets, solver), name)


def round_minimum(chunk: CachedBlock, place: int, sets: Sets, solver: str | None) -> Minima:
    """What a search finds for one round by itself. Quick routes do all the chunk's at once."""
    if chunk.minimisers is None:
        chunk.minimisers = {}
        if _is_worth_sharing(chunk, sets, solver):
            count = len(chunk.rounds)
            found = _search(chunk, np.arange(count), sets, solver, alone=True)()
            # A search ends at the first unbounded round, and leaves the others unfinished.
            if Outcome.UNBOUNDED not in found.outcome:
                chunk.minimisers = {k: found.take(slice(k, k + 1)) for k in range(count)}
    if place not in chunk.minimisers:
        chunk.minimisers = {place: _search(chunk, np.array([place]), sets, solver, alone=True)()}
    return chunk.minimisers[place]


def _is_worth_sharing(chunk: CachedBlock, sets: Sets, solver: str | None) -> bool:
    """Not if each round may take a long search for a minimiser that it does not have."""
    program, is_curved = chunk.whole.program, chunk.table("strong_convexity").all()
    if not fast_methods([program], sets, solver):
        return bool(is_curved and program.is_quadratic)
    return bool(is_curved or not may_level_off(program) or np.isfinite(sets.diameter))


def attained(found: Minima, name: Callable[[], str]) -> Array:
    """The minimiser of one problem, or an error that names it."""
    require_minima(found, lambda _: name())
    if found.outcome[0] == Outcome.UNATTAINED:
        raise not_attained(name())
    return found.points[0].copy()


def require_minima(found: Minima, name: Callable[[int], str]) -> None:
    """Raise if a problem has no finite infimum, or no point with a finite value was found."""
    if (unbounded := np.flatnonzero(found.outcome == Outcome.UNBOUNDED)).size:
        raise UnboundedError(
            f"{name(unbounded[0])} is unbounded below on the feasible set. {BOUND_IT}"
        )
    if (empty := np.flatnonzero(found.outcome == Outcome.EMPTY)).size:
        raise EmptySetError(
            f"{name(empty[0])} is infinite on the feasible set: no decision leaves a feasible "
            "response."
        )
    if (failed := np.flatnonzero(np.isinf(found.values))).size:
        raise SolverError(
            f"{name(failed[0])} is infinite at every feasible point that any solver tried: its "
            "domain may not meet the feasible set."
        )


def not_attained(name: str) -> NotAttainedError:
    """The error for a loss whose infimum lies at infinity."""
    return NotAttainedError(
        f"{name} has no minimiser: it keeps falling as far as the decision can be followed, so "
        f"there are no points and no path. {BOUND_IT}"
    )


def _loss_name(losses: Losses, rounds: Array, position: int) -> str:
    return f"The loss of {losses.name(rounds[position])}"


def _search(
    chunk: CachedBlock, places: Array, sets: Sets, solver: str | None, alone: bool = False
) -> Search:
    block = chunk.block().take(places) if len(places) < len(chunk.rounds) else chunk.block()
    if alone and len(places) > 1 and is_exact_alone(block.program, sets, solver):
        block = _round_by_round(block, chunk.whole.within(chunk.places))
    objective = Objective([Part(block)], len(places), sets.dimension)
    curvature = chunk.table("strong_convexity")[places]
    sets = sets.take(chunk.rounds[places])
    return Search(objective, sets.apart() if alone else sets, curvature, solver, alone)


def is_exact_alone(program: Program, sets: Sets, solver: str | None) -> bool:
    """Whether `round_minimum` finds the same for many rounds as for each, to the last digit."""
    return fast_methods([program], sets, solver)[:1] in ([Method.ACTIVE_SET], [Method.SIMPLEX])


def _round_by_round(block: Block, rounds: DataBlock) -> Block:
    """The same with its coefficients rounded as a live run rounds them."""
    derived = [
        each
        for each, value in block.values.items()
        if each.varies and not each.is_plain_data and isinstance(value, np.ndarray)
    ]
    data = (rounds.within(slice(k, k + 1)).data for k in range(block.count if derived else 0))
    own = [Block.of(block.program, each, 1).values for each in data]
    values = {each: np.concatenate([one[each] for one in own]) for each in derived}
    return replace(block, values=block.values | values)


def _value_and_errors(block: Block, points: Array) -> Array:
    """Each round's value, its rounding, and the length of the rounding of its gradient."""
    terms = Terms(block, points)
    errors = TERMS_ROUNDING * terms.value, TERMS_ROUNDING * norm(terms.gradient)
    return np.column_stack([block.value(points), *errors])
