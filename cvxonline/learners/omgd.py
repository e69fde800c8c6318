"""Online multiple gradient descent (Zhang, Yang, Yi, Jin and Zhou, arXiv 1608.03933)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption, Constant, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, dot, norm
from cvxonline.core.settings import given, require_count, require_positive, scheduled
from cvxonline.learners import bounds
from cvxonline.learners.stepping import self_tuned_step, widened_reach

if TYPE_CHECKING:
    from cvxonline.losses.rounds import Loss
    from cvxonline.regret.evidence import Evidence
    from cvxonline.regret.run import Run

DYNAMIC = "dynamic_regret"
MOST_INNER_STEPS = 100_000
_TOO_MANY = (
    "OMGD would need more than 100,000 gradient steps a round, because the loss is badly "
    "conditioned or the step is short. Give inner_steps, scale the features, add a ridge term, or "
    "use OMNU, which conditioning does not affect."
)


class State(NamedTuple):
    x: Array
    step: float  # the step just taken
    inner_steps: int  # how many times
    energy: float  # these two serve only where the loss is not smooth; see OGD
    reach: float
    origin: Array


@dataclass(frozen=True)
class OMGD(Learner):
    """K projected gradient steps on each round's loss: enough to halve the distance to its minimisers.

    The step 1/L and K come from the round's own loss. Where that is not smooth the step is OGD's
    self-tuned one, and where it has no curvature to go by K is 1.

    Args:
        step: A number, an array, or a function of t = 1, 2, ...
        inner_steps: K.
        smoothness: L, if known for all rounds.
        strong_convexity: lambda, if known for all rounds.
        growth: beta, if known: each loss exceeds its minimum by beta/2 times the squared distance
            to its minimisers.
    """

    step: Any = None
    inner_steps: int | None = None
    _: KW_ONLY
    smoothness: float | None = None
    strong_convexity: float | None = None
    growth: float | None = None

    def __post_init__(self) -> None:
        require_positive(self, "step", "smoothness", "strong_convexity", "growth")
        require_count(self, "inner_steps")

    def init(self, x: Array, context: Context) -> State:
        return State(x, 0.0, 0, 0.0, 0.0, x)

    def update(self, state: State, loss: Loss, context: Context) -> State:
        x, step, count, energy, reach, origin = state
        domain, gradient = context.domain, loss.gradient(x)
        smoothness = 1.0
        if self.step is None or self.inner_steps is None:
            smoothness = loss.smoothness if self.smoothness is None else given(self.smoothness, 1.0)
        if self.step is not None:
            step = scheduled(self.step, context.t, 0.0)
        elif 0.0 < smoothness < math.inf:
            step = 1.0 / smoothness
        else:
            along = domain.tangent(gradient)
            energy += dot(along, along)
            reach = (
                domain.diameter
                if domain.diameter < math.inf
                else widened_reach(reach, x, origin, along, loss)
            )
            step = self_tuned_step(reach, energy)
        count = given(self.inner_steps, 1)
        if self.inner_steps is None and smoothness < math.inf and step > 0.0:
            count = self._enough_steps(step, loss)
        x = domain.project(x - step * gradient)
        for _ in range(count - 1):
            x = domain.project(x - step * loss.gradient(x))
        return State(x, step, count, energy, reach, origin)

    def _enough_steps(self, step: float, loss: Loss) -> int:
        if self.growth is not None:
            needed = halving_steps(step, given(self.growth, 1.0))
        elif self.strong_convexity is not None or loss.strong_convexity > 0.0:
            needed = halving_steps(step, given(self.strong_convexity, loss.strong_convexity)) / 2.0
        else:
            needed = halving_steps(step, loss.growth) if loss.growth > 0.0 else 1.0
        if needed > MOST_INNER_STEPS:
            raise Error(_TOO_MANY)
        return math.ceil(needed)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """Theorem 1 and what follows from it; without strong convexity, Theorem 2 as well."""
        steps, counts = run.trace["step"], run.trace["inner_steps"]
        smooth = run.constant("smoothness", self.smoothness)
        convex = run.constant("strong_convexity", self.strong_convexity)
        shared = [smooth.assumption, bounds.short_steps(steps, smooth.values)]
        assumptions = [convex.assumption, *shared]
        if convex.assumption.established:
            assumptions.append(_enough(counts, halving_steps(steps, convex.values) / 2))
        path = cache(lambda: run.path(convex.values))
        constants = [
            convex.constant,
            smooth.constant,
            bounds.largest_gradient(run),
            Constant("K", counts.max(), "measured"),
        ]
        if (
            convex.assumption.established
            or not smooth.assumption.established
            or self.strong_convexity
        ):
            yield from _halving("Theorem 1", run, path, smooth, assumptions, constants)
            yield from _consequences(run, path, smooth, assumptions, constants)
        else:
            yield Guarantee("Theorem 1", DYNAMIC, None, assumptions)
            yield from self._semi_strong(run, smooth, shared, constants[1:])
        if (counts == 1).all():
            moving = Assumption.each_round(
                "every step is positive", (steps > 0) | (run.gradient_norms == 0), "measured"
            )
            squares = run.gradient_norms**2
            yield Guarantee(
                "Zinkevich, any steps",
                "static_regret",
                lambda: bounds.descent_bound(run, "static_regret", steps, squares),
                [moving],
            )

    def _semi_strong(
        self, run: Run, smooth: Evidence, shared: list[Assumption], constants: list[Constant]
    ) -> Iterator[Guarantee]:
        growth, contraction = run.constant("growth", self.growth), 0.5
        if growth.assumption.established or self.growth is not None or not run.instance.is_plain:
            enough = _enough(
                run.trace["inner_steps"], halving_steps(run.trace["step"], growth.values)
            )
            assumptions, constants = (
                [growth.assumption, *shared, enough],
                [growth.constant, *constants],
            )
            path = cache(lambda: run.solution_path(growth.values))
        else:
            before, after = (
                norm(x - own)
                for x, own in zip((run.decisions, run.iterates[1:]), run.projections, strict=False)
            )
            noise = 1e-9 * (norm(run.decisions) + before.max())
            ratios = np.where(after > noise, (after - noise) / before, 0.0)
            contraction = max(float(ratios.max()), 0.5)
            closer = Assumption.each_round(
                "every round moves closer to its minimisers, by a factor rho",
                ratios < 1,
                "measured",
            )
            assumptions, constants = (
                [smooth.assumption, closer],
                [Constant("rho", contraction, "measured"), *constants],
            )
            path = cache(lambda: run.measured_solution_path(noise))
        yield from _halving("Theorem 2", run, path, smooth, assumptions, constants, contraction)


def halving_steps(step: Any, growth: Any) -> Any:
    """How many steps halve the distance to the minimisers. Strong convexity needs half as many."""
    return (1.0 / step + growth) / growth * math.log(4.0)


def _enough(counts: Array, needed: Array) -> Assumption:
    return Assumption.each_round(
        "K is large enough to halve the distance",
        counts >= needed * (1 - bounds.ROUNDING),
        "measured",
    )


def _halving(
    name: str,
    run: Run,
    path: Any,
    smooth: Evidence,
    assumptions: Any,
    constants: Any,
    contraction: float = 0.5,
) -> Iterator[Guarantee]:
    def by_length() -> Interval:
        return bounds.path_bound(run, path(), contraction) + path().slack

    def by_squares() -> Interval:
        return bounds.squared_path_bound(path(), contraction, smooth.values) + path().slack

    yield Guarantee(f"{name}, path length", DYNAMIC, by_length, assumptions, constants)
    yield Guarantee(f"{name}, squared path length", DYNAMIC, by_squares, assumptions, constants)


def _consequences(
    run: Run, path: Any, smooth: Evidence, assumptions: list[Assumption], constants: Any
) -> Iterator[Guarantee]:
    def variation() -> Interval:
        bound = 2 * (np.cumsum(run.functional_drift) + run.loss_values[0] - run.next_values)
        # It is a difference of losses, and as rounded as the regret is.
        return Interval(bound, bound + run.allowance(DYNAMIC))

    def corollary() -> Interval:
        full = bounds.squared_path_bound(path(), 0.5, smooth.values)
        plain = bounds.squared_path_bound(
            path()._replace(pull=Interval.of(0.0)), 0.5, smooth.values
        )
        return Interval(plain.lower, full.upper).minimum(bounds.path_bound(run, path(), 0.5))

    inside = list(assumptions)
    if all(each.established for each in assumptions) and run.instance.is_plain:
        inside.append(bounds.flat_at_minimisers(run, path().slopes.lower))
    yield Guarantee("Corollary 1", DYNAMIC, corollary, inside, constants)
    yield Guarantee("Variation bound", DYNAMIC, variation, assumptions, constants[:2])
