"""Prediction-correction: descend the loss just paid, and then a guess at the next one."""

import math
import numbers
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array, dot, norm
from cvxonline.core.protocols import LossOracle
from cvxonline.core.settings import Schedule, require_positive
from cvxonline.learners import bounds
from cvxonline.learners.bounds import DYNAMIC, theorems
from cvxonline.learners.edges import inside, short_of_edge
from cvxonline.learners.steps import InverseSmoothness, SelfTuned, StepRule, scheduled_or
from cvxonline.regret.run import Run

# The extrapolation's record fades by this factor a round.
_FADING = 0.9
# A step of 2 / L would bounce for ever along the stiffest direction, so this is the longest. It
# grows by at most the second factor a round, or one nearly flat loss would throw it far.
_LONGEST, _GROWTH = 1.5, 1.5


class State(NamedTuple):
    x: Array
    step: float  # the step just taken
    order: int  # that of the extrapolation just descended
    excess: float  # its squared errors less those of f_t alone, if the step is the default
    energy: float  # these three serve only if the step is self-tuned; see OGD
    reach: float
    origin: Array


@dataclass(frozen=True)
class PredictionCorrection(Learner):
    """Projected gradient steps on f_t, and then on its extrapolation, such as 2 f_t - f_(t-1).

    If the losses sample a smooth change every h, and there are enough predictions, its distance
    from the minimiser is of order h^order. Extrapolation amplifies noise, and diverges if the
    curvature jumps. So with the default step, f_t takes its place while that has lately been the
    better guess at the next gradient.
    Source: after Simonetto et al. (2016).

    Args:
        step: A number, an array, or a function of t = 1, 2, ... By default it is
            2 / (L + lambda), but at most 1.5 / L, and slow to grow. Without an L, all the steps
            of a round share OGD's self-tuned one.
        order: How many losses the extrapolation goes through.
        corrections: The steps on f_t.
        predictions: The steps on the extrapolation, which may be 0.
    """

    step: Schedule | None = None
    _: KW_ONLY
    order: int = 2
    corrections: int = 3
    predictions: int = 3

    def __post_init__(self) -> None:
        require_positive(self, "step")
        for name, least in (("order", 1), ("corrections", 1), ("predictions", 0)):
            value = getattr(self, name)
            if not (isinstance(value, numbers.Integral) and int(value) >= least):
                raise Error(
                    f"PredictionCorrection's {name} must be a whole number, at least {least}; "
                    f"got {value!r}."
                )

    @property
    def recalls(self) -> int:  # type: ignore[override]
        """The losses that the extrapolation needs besides the latest, and one to judge it by."""
        return self.order - (self.step is not None)

    @cached_property
    def rule(self) -> StepRule:
        """What chooses the step."""
        return scheduled_or(self.step, InverseSmoothness(SelfTuned()))

    @cached_property
    def weights(self) -> Array:
        """Row k weighs the latest k + 1 losses in the extrapolation through them."""
        ranks = range(self.order)
        return np.array([[(-1.0) ** i * math.comb(k + 1, i + 1) for i in ranks] for k in ranks])

    def init(self, x: Array, context: Context) -> State:
        return State(x, 0.0, 0, 0.0, 0.0, 0.0, x)

    def update(self, state: State, loss: LossOracle, context: Context) -> State:
        x, domain, earlier = state.x, context.domain, context.earlier
        gradient, step, energy, reach = self.rule.update(state, x, loss.gradient(x), loss, context)
        is_guarded = False
        if self.step is None and 0.0 < loss.smoothness < math.inf:
            step *= min(2.0 / (1.0 + step * loss.strong_convexity), _LONGEST)
            step = min(step, _GROWTH * state.step) if state.step > 0.0 else step
        elif self.step is None:
            step, is_guarded = step / (self.corrections + self.predictions), loss.has_domain
        # NumPy multiplies by an array without axes in half the time that a number takes.
        length = np.asarray(step)
        for k in range(self.corrections):
            y = domain.project(x - length * (loss.gradient(x) if k else gradient))
            x = short_of_edge(x, inside(y, context), loss) if is_guarded else y
        excess = _FADING * state.excess
        if self.step is None and self.predictions > 0 and min(len(earlier), self.order) > 1:
            excess += self.excess_error(x, loss, context)
        count = 0 if excess > 0.0 else min(len(earlier), self.order - 1)
        shares = step * self.weights[count]
        for _ in range(self.predictions):
            y = x - shares[0, ...] * loss.gradient(x)
            for k in range(count):
                y -= shares[k + 1, ...] * earlier[k].gradient(x)
            y = domain.project(y)
            x = short_of_edge(x, inside(y, context), loss) if is_guarded else y
        return State(x, float(step), count + 1, excess, energy, reach, state.origin)

    def excess_error(self, x: Array, loss: LossOracle, context: Context) -> float:
        """How much worse the extrapolation foresaw this gradient than the loss before it did."""
        earlier, count = context.earlier, min(len(context.earlier), self.order)
        gradient, last = loss.gradient(x), earlier[0].gradient(x)
        guess = self.weights[count - 1, 0] * last
        for k in range(1, count):
            guess = guess + self.weights[count - 1, k] * earlier[k].gradient(x)
        return dot(context.domain.tangent(guess - last), guess + last - 2.0 * gradient)

    def guarantees(self, run: Run) -> Iterator[Guarantee]:
        """The contraction bound, for e_t <= rho e_(t-1) + b_t; b_t is what was not foreseen."""
        smooth, convex = run.constant("smoothness"), run.constant("strong_convexity")
        steps, counts = run.trace["step"], self.corrections + self.predictions
        # A round is reached by corrections on the loss before it, and predictions of its own.
        correcting, predicting = (
            np.maximum(np.abs(1 - each * convex.values), np.abs(1 - each * smooth.values))
            for each in (steps, np.append(steps[0], steps[:-1]))
        )
        rates = np.append(0.0, correcting[:-1] ** self.corrections) * predicting**self.predictions

        def bound() -> Interval:
            path, errors = run.path(convex.values), run.instance.round_minima.errors(convex.values)
            blur, kept = np.append(0.0, errors[1:] + errors[:-1]), predicting**self.predictions
            carried = sum(predicting**k for k in range(self.predictions))
            missed = kept * run.moves + carried * np.roll(steps, 1) * self.model_errors(run)
            inexact = np.append(0.0, counts * bounds.misses(run, steps)[:-1]) * np.fmax(kept, 1.0)
            moves = Interval(np.maximum(missed - kept * blur, 0.0), missed + kept * blur + inexact)
            return bounds.contraction_bound(run, path, rates[1:], moves[1:], smooth)

        contracts = Assumption.each_round("each round's steps contract", rates < 1, "measured")
        assumptions = [smooth.assumption, convex.assumption, contracts]
        yield theorems.PREDICTION(DYNAMIC, bound, assumptions, [smooth.constant, convex.constant])

    def model_errors(self, run: Run) -> Array:
        """How far each round's gradient was from its extrapolation, where that was descended."""
        domain, steps, x = run.domain.fresh(), run.trace["step"][:, None], run.decisions
        weights, errors = self.weights[run.trace["order"].astype(int) - 1], 0.0

        def gradients(lag: int) -> Array:
            return np.roll(run.losses.gradients(np.roll(x, -lag, axis=0)), lag, axis=0)

        for _ in range(self.corrections):
            x = domain.project_many(x - steps * gradients(0))
        for _ in range(self.predictions):
            model = sum(weights[:, [lag]] * gradients(lag) for lag in range(self.order))
            errors = np.maximum(errors, norm(domain.tangent(model - gradients(-1))))
            x = domain.project_many(x - steps * model)
        return np.append(0.0, np.broadcast_to(errors, run.rounds)[:-1])
