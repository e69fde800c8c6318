"""A learner that plays the weighted mean of a pool of experts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxonline.core.guarantee import Assumption, Constant, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, norm, vecmat
from cvxonline.core.protocols import ConvexSet, LossOracle
from cvxonline.core.settings import require_count, require_positive
from cvxonline.learners import bounds
from cvxonline.learners.bounds import DYNAMIC, theorems
from cvxonline.learners.curvature import levels_off
from cvxonline.learners.edges import MARGIN, bounced
from cvxonline.learners.ensembles.grids import first_span
from cvxonline.learners.ensembles.mixers import AdaHedge
from cvxonline.learners.ensembles.moves import PaidMoves, UnpaidMoves
from cvxonline.learners.ensembles.parts import (
    TINY,
    Kept,
    Limits,
    Mixer,
    Pool,
    Turn,
    require_part,
    scored,
)
from cvxonline.learners.ensembles.pools.descent import DescentPool
from cvxonline.regret.run import Run

# A decision that misses the mean of the experts by this share of its size is another point.
_ANOTHER_POINT = 1e-6
# After round t, a guarded decision goes this share over t of the way to the set's centre. It is
# less than OGD's, since it may keep an exact solve from its minimiser.
_MARGIN = MARGIN / 100
# An expert's risk is read this many times as far on the other side of the decision.
_AWAY = 4.0
# A cost that needs no surprise to come about counts this many times.
_CERTAIN = 10.0
# For so many first rounds, the experts' records are too short to show which are wild.
_YOUNG = 24
# A risk counts as at most this, so that its square is finite and some weight is left.
_RUINOUS = 1e50


class State(NamedTuple):
    x: Array
    points: Array  # each expert's next decision
    pool: Any
    mixer: Any
    moves: PaidMoves | UnpaidMoves


class Mixture(Learner):
    """What every ensemble does with its `pool` and its `mixer`."""

    is_guarded: bool = False

    if TYPE_CHECKING:

        @property
        def pool(self) -> Pool: ...
        @property
        def mixer(self) -> Mixer: ...
        @property
        def counts_switching(self) -> bool: ...

    def init(self, x: Array, context: Context) -> State:
        prior = self.pool.prior
        points = np.tile(x, (len(prior), 1))
        pool, mixer = self.pool.init(x, context), self.mixer.init(prior, context)
        is_paying = self.counts_switching and context.switching.charged
        moves = PaidMoves(x, points, 0.0 * prior) if is_paying else UnpaidMoves(0.0 * prior)
        return State(x, points, pool, mixer, moves)

    def enter(self, state: State, domain: ConvexSet) -> State:
        x, before, pool, mixer, moves = state
        points = domain.project_many(entered := self.pool.enter(pool, before, domain))
        margin = x - mixer.weights @ before
        if self.is_guarded and domain.has_edges:
            points = np.array([bounced(a, b, domain) for a, b in zip(entered, points, strict=True)])
            inward = domain.center - mixer.weights @ points
            margin = inward * norm(margin) / max(norm(inward), norm(margin), TINY)
        if self.is_guarded:
            mixer = self._warned(mixer, _CERTAIN * self.pool.risks(pool, before, points))
        return State(domain.project(mixer.weights @ points + margin), points, pool, mixer, moves)

    def _warned(self, mixer: Kept, risks: Array) -> Kept:
        return self.mixer.warned(mixer, np.fmin(np.maximum(risks, 0.0), _RUINOUS))

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        x, points, pool, mixer, moves = state
        turn = Turn(x, points, moves.toll(context))
        pool, points, scores = self.pool.update(pool, turn, loss, context)
        moves, scores = moves.charge(scores, turn, points, context)
        mixer = self.mixer.update(mixer, scores, context)
        if self.counts_switching and context.switching.charged and context.t > 1:
            before = state.mixer.weights
            fee = context.switching.value(vecmat(mixer.weights - before, points))
            mixer = self.mixer.slowed(mixer, before, fee)
        if self.is_guarded:
            mixer = self._watched(mixer, Turn(x, points, 0.0), loss, context)
        # The mean is feasible but for rounding, which a loss with a domain would not forgive.
        x = context.domain.project(vecmat(mixer.weights, points))
        if self.is_guarded and loss.has_domain and not context.domain.is_affine:
            x = x + _MARGIN / context.t * (context.domain.center - x)
        return State(x, points, pool, mixer, moves)

    def _watched(self, mixer: Kept, coming: Turn, loss: LossOracle, context: Context) -> Kept:
        """The mixer, warned of what the loss just seen says of the experts' next decisions."""
        x, points, _ = coming
        if (levels_off(loss) or not loss.has_hessian) and not loss.has_domain:
            # Where a loss is nearly flat, an expert that is too sure costs little until a surprise.
            # Moving away from it shows what it would cost then.
            losses, paid = scored(Turn(x, x + _AWAY * (x - points), 0.0), loss)
            mixer = self._warned(mixer, losses - paid)
        if context.t <= _YOUNG and not context.sets_move:
            # A step that made this loss worse may do the same to the next.
            losses, paid = scored(coming, loss)
            mixer = self._warned(mixer, _CERTAIN * (losses - paid))
        return mixer

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """The mixer's bound plus an expert's own, for the expert that makes the sum least."""
        state = run.state
        mixer = cache(lambda: self.mixer.audited(state.mixer, run, self._limits(run)))

        def regrets(measure: str) -> Array:
            mixing = self.mixer.regrets(mixer(), run.rounds)
            return mixing + state.moves.fees + self.pool.regrets(state.pool, run, measure)

        if self.mixer.regrets(state.mixer, run.rounds) is not None:
            assumptions = self.pool.assumptions(state.pool, run)
            yield from self.both_regrets(theorems.MIXER, run, regrets, assumptions)
        yield from self.unmixed(run)

    def _limits(self, run: Run) -> Limits:
        pool, costs = run.state.pool, run.instance.costs
        ranges = np.fmin(run.tangent_ranges, self.pool.spread(pool, run) * run.gradient_norms)
        hints, extra = self.pool.hint_ranges(pool, run), np.zeros(run.rounds)
        hints = np.append(0.0, hints[:-1])
        if run.losses.has_domain:
            # An expert outside the loss's domain is not scored on the loss.
            extra = np.where(run.losses.table("ceiling") < np.inf, 0.0, ranges)
        if costs is not None and self.counts_switching:
            least = costs.table("floor").min()
            extra = extra + np.maximum(run.switching_costs - least, 0.0)
            hints = hints + (costs.table("ceiling").max() - least)
        return Limits(ranges, hints, extra)

    def unmixed(self, run: Run) -> Iterator[Guarantee]:
        """A violated guarantee, if the last decision is not what every theorem here is about."""
        if run.instance.sets_move:
            return
        state, last = run.state, run.iterates[-1]
        mean = run.domain.fresh().project(state.mixer.weights @ state.points)
        sizes = np.abs(state.points).max(axis=0)
        misses = np.abs(last - mean)
        if (misses > _ANOTHER_POINT * sizes + 4 * bounds.misses(run, 0.0).max()).any():
            measure = "distance from the experts' mean"
            yield theorems.MIXTURE(measure, 0.0, measured=norm(misses), allows_switching_cost=True)

    def both_regrets(
        self,
        theorem: theorems.Theorem,
        run: Run,
        regrets: Callable[[str], Array | float],
        assumptions: Sequence[Assumption],
        constants: Sequence[Constant] = (),
    ) -> Iterator[Guarantee]:
        """A static and a dynamic guarantee, from bounds by way of each expert.

        They must hold against any sequence whose own moves are free.
        """

        def bound(measure: str) -> Interval:
            own = run.instance.standing_costs
            if measure == DYNAMIC:
                own = run.instance.switching_costs(run.minimisers)
            least = float(np.nanmin(regrets(measure), initial=np.inf))
            # Errors e in the projections add D sum(e / step), and `least` has D^2 / (2 step).
            errors, span = run.projection_errors(0.0), bounds.span(run, measure)
            inexact = errors @ run.gradient_norms + 2 * abs(least) * errors.sum() / max(span, TINY)
            inexact += (bounds.misses(run, 0.0) - errors)[:-1] @ run.gradient_norms[1:]
            exact = least - own.sum() + run.slack(measure)
            return Interval(exact, exact + inexact if inexact < np.inf else np.inf)

        return theorem.both(
            bound, assumptions, constants, allows_switching_cost=self.counts_switching
        )


@dataclass(frozen=True, kw_only=True)
class BoundedMixture(Mixture):
    """An ensemble that scales its steps to the set's diameter."""

    horizon: int | None = None
    diameter: float | None = None

    counts_switching = False

    def __post_init__(self) -> None:
        require_count(self, "horizon")
        require_positive(self, *(each.name for each in fields(self)))

    def init(self, x: Array, context: Context) -> State:
        # Its parts would refuse an unbounded set too, but under their own names.
        first_span(self, self.diameter, context)
        return super().init(x, context)

    def on_own_diameter(self, run: Run) -> list[Assumption]:
        """That the set is bounded, and that the steps were scaled to its proved diameter."""
        is_own = self.diameter in (None, run.domain.diameter)
        return [bounds.bounded(run), Assumption("D is the set's own bound", is_own)]


@dataclass(frozen=True)
class Ensemble(Mixture):
    """Plays the mean of a pool's experts, weighted by a mixer. Any pool goes with any mixer.

    Args:
        pool: The experts.
        mixer: What weighs them.
        counts_switching: Whether an expert's loss includes its switching cost.
        is_guarded: Whether to stay just off the set's boundary if a loss may be infinite there,
            and to warn the mixer of experts whose next decisions look risky.
    """

    pool: Pool = DescentPool()  # noqa: RUF009
    mixer: Mixer = AdaHedge()  # noqa: RUF009
    _: KW_ONLY
    counts_switching: bool = True
    is_guarded: bool = False

    def __post_init__(self) -> None:
        require_part(self, "pool", Pool, "DescentPool")
        require_part(self, "mixer", Mixer, "AdaHedge")
