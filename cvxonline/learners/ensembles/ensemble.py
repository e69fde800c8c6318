"""A learner that plays the weighted mean of a pool of experts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxonline.core.guarantee import Assumption, Constant, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, vecmat
from cvxonline.core.settings import require_count, require_positive
from cvxonline.learners import bounds
from cvxonline.learners.bounds import DYNAMIC, STATIC
from cvxonline.learners.ensembles.grids import first_span
from cvxonline.learners.ensembles.mixers import AdaHedge
from cvxonline.learners.ensembles.moves import FreeMoves, PaidMoves
from cvxonline.learners.ensembles.parts import Mixer, Pool, Turn, require_part
from cvxonline.learners.ensembles.pools.descent import DescentPool

if TYPE_CHECKING:
    from cvxonline.losses.rounds import Loss
    from cvxonline.regret.run import Run


class State(NamedTuple):
    x: Array
    points: Array  # each expert's next decision
    pool: Any
    mixer: Any
    moves: Any  # `PaidMoves` or `FreeMoves`


class Mixture(Learner):
    """What every ensemble does with its `pool` and its `mixer`."""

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
        moves = PaidMoves(x, points, 0.0 * prior) if is_paying else FreeMoves(0.0 * prior)
        return State(x, points, pool, mixer, moves)

    def update(self, state: State, loss: Loss, context: Context) -> State:
        x, points, pool, mixer, moves = state
        if context.sets_move:
            points = context.domain.project_many(points)
        turn = Turn(x, points, moves.toll(context))
        pool, points, scores = self.pool.update(pool, turn, loss, context)
        moves, scores = moves.charge(scores, turn, points, context)
        mixer = self.mixer.update(mixer, scores, context)
        # The mean is feasible but for rounding, which a loss with a domain would not forgive.
        x = context.domain.project(vecmat(mixer.weights, points))
        return State(x, points, pool, mixer, moves)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """The mixer's bound plus an expert's own, for the expert that makes the sum least."""
        state = run.state
        mixing = self.mixer.regrets(state.mixer, run.rounds)
        if mixing is None:
            return

        def regrets(measure: str) -> Array:
            return mixing + state.moves.fees + self.pool.regrets(state.pool, run, measure)

        assumptions = self.pool.assumptions(state.pool, run)
        yield from self.both_regrets("Mixer and best expert", run, regrets, assumptions)

    def both_regrets(
        self,
        theorem: str,
        run: Run,
        regrets: Callable[[str], Any],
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
            exact = float(np.min(regrets(measure)) - own.sum()) + run.slack(measure)
            # The errors of a solver's projections are not added up, so they could excuse any miss.
            return Interval(exact, exact if run.domain.route == "closed form" else np.inf)

        for measure, name in ((STATIC, theorem), (DYNAMIC, f"{theorem}, moving comparator")):
            yield Guarantee(
                name,
                measure,
                lambda m=measure: bound(m),
                assumptions,
                constants,
                allows_switching_cost=self.counts_switching,
            )


@dataclass(frozen=True, kw_only=True)
class BoundedMixture(Mixture):
    """An ensemble that scales its steps to the set's diameter."""

    horizon: int | None = None
    diameter: float | None = None

    def __post_init__(self) -> None:
        require_count(self, "horizon")
        require_positive(self, *(each.name for each in fields(self)))

    def init(self, x: Array, context: Context) -> State:
        # Its parts would refuse an unbounded set too, but under their own names.
        first_span(self, context)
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
    """

    pool: Pool = DescentPool()  # noqa: RUF009
    mixer: Mixer = AdaHedge()  # noqa: RUF009
    _: KW_ONLY
    counts_switching: bool = True

    def __post_init__(self) -> None:
        require_part(self, "pool", Pool, "DescentPool")
        require_part(self, "mixer", Mixer, "AdaHedge")
