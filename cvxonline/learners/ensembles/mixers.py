"""Ways to weigh experts by their losses. None needs to know how large the losses are."""

import math
import numbers
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.learner import Context
from cvxonline.core.primitives import EPSILON, Array, dot, largest, total
from cvxonline.core.settings import require_count, require_positive
from cvxonline.learners.ensembles.grids import first_span
from cvxonline.learners.ensembles.parts import TINY, Limits, Mixer, Scores
from cvxonline.regret.run import Run

# Hedge's self-tuned temperature is this times the root of the sum of the squared ranges.
WARMING = math.sqrt(1 / 8)


def soft_weights(prior: Array, gains: Array, temperature: float) -> tuple[Array, float]:
    """Weights in proportion to prior * exp(gains / temperature), and the gains' soft maximum."""
    most = largest(gains)
    weights = prior * np.exp((gains - most) / temperature)
    mass = total(weights)
    return weights / mass, most + temperature * math.log(mass)


def _uncredited(run: Run, most: Array) -> float:
    """By how much the rounds' shares of the mixer's gap exceed these limits."""
    return float(np.fmax(np.diff(run.trace["mixer.gap"], prepend=0.0) - most, 0.0).sum())


def _temperatures(run: Run) -> Array:
    """That of each round's weights. The first is not on record, and the least will do."""
    return np.append(TINY, run.trace["mixer.temperature"][:-1])


class HedgeState(NamedTuple):
    weights: Array
    prior: Array
    leads: Array  # how much less each expert has lost than the weighted mean
    hints: Array  # those that `weights` count on
    temperature: float
    energy: float  # the sum of the squared ranges of losses - hints
    gap: float


@dataclass(frozen=True)
class Hedge(Mixer[HedgeState]):
    """Weights in proportion to prior * exp(-rate * (past losses + hints)).

    With no settings, 1 / rate is the pool's caution plus sqrt(sum w^2 / 8), where w is the range
    of a round's losses less their hints.
    Source: Freund and Schapire (1997).

    Args:
        rate: A constant rate.
        lipschitz: G, if known.
        horizon: T, if known beside G: the rate is the constant sqrt(8 / T) / (G D).
        diameter: D, in place of the set's own bound.
    """

    rate: float | None = None
    _: KW_ONLY
    lipschitz: float | None = None
    horizon: int | None = None
    diameter: float | None = None

    def __post_init__(self) -> None:
        require_positive(self, "rate", "lipschitz", "diameter")
        require_count(self, "horizon")
        if (self.lipschitz is None) != (self.horizon is None):
            raise Error("Hedge needs lipschitz and horizon together. Give both, or neither.")

    def init(self, start: Array, context: Context) -> HedgeState:
        temperature = 0.0
        if self.rate:
            temperature = 1.0 / self.rate
        elif self.lipschitz and self.horizon:
            temperature = (
                self.lipschitz
                * first_span(self, self.diameter, context)
                * math.sqrt(self.horizon / 8)
            )
        return HedgeState(
            start, start, 0.0 * start, 0.0 * start, max(float(temperature), TINY), 0.0, 0.0
        )

    def update(self, state: HedgeState, scores: Scores, context: Context) -> HedgeState:
        weights, prior, leads, hints, temperature, energy, gap = state
        misses, mean = scores.losses - hints, dot(weights, scores.losses)
        surprise = largest(misses) + largest(-misses)
        gap += scores.paid - mean + surprise * min(1.0, surprise / (8.0 * temperature))
        energy += surprise * surprise
        if self.rate is None and self.horizon is None:
            temperature = max(temperature, scores.caution + WARMING * math.sqrt(energy))
        leads = leads + (mean - scores.losses)
        hints = scores.hints if len(scores.hints) else np.zeros(len(prior))
        weights, _ = soft_weights(prior, leads - hints, temperature)
        return HedgeState(weights, prior, leads, hints, temperature, energy, gap)

    def regrets(self, state: HedgeState, rounds: int) -> Array:
        """The bound of optimistic follow-the-regularised-leader, whose temperature never falls."""
        return state.gap - state.temperature * np.log(state.prior)

    def audited(self, state: HedgeState, run: Run, limits: Limits) -> HedgeState:
        energies = run.trace["mixer.energy"]
        # A difference of sums may have lost a small round to rounding.
        surprises = np.sqrt(np.diff(energies, prepend=0.0) + EPSILON * energies)
        most = limits.extra + np.fmin(surprises, surprises**2 / (8 * _temperatures(run)))
        return state._replace(gap=state.gap - _uncredited(run, most))


class AdaHedgeState(NamedTuple):
    weights: Array
    prior: Array
    leads: Array  # without hints, the weights are prior * exp(leads / temperature)
    temperature: float
    gap: float  # what the ensemble paid beyond the soft minimum of each round's losses


@dataclass(frozen=True)
class AdaHedge(Mixer[AdaHedgeState]):
    """Exponential weights that follow the leader until that has proved costly.

    The temperature, 1 / rate, sums what the ensemble has paid beyond the soft minimum of each
    round's losses, over ln(1 + N). Because it counts what was really paid, curved losses keep it
    low and switching costs raise it.
    Source: de Rooij et al. (2014); for the share, Herbster and Warmuth (1998).

    Args:
        share: After round t, share / (t + 1) of the weight goes back to the prior, so that an
            expert with a bad past can take over. From 0 to 1.
    """

    share: float = 0.0

    def __post_init__(self) -> None:
        if not (isinstance(self.share, numbers.Real) and 0 <= self.share <= 1):
            raise Error(f"AdaHedge's share must be a number from 0 to 1; got {self.share!r}.")

    @cached_property
    def is_sharing(self) -> bool:
        """A flag, so that the other branch is not compiled."""
        return bool(self.share > 0)

    def init(self, start: Array, context: Context) -> AdaHedgeState:
        return AdaHedgeState(start, start, 0.0 * start, TINY, 0.0)

    def update(self, state: AdaHedgeState, scores: Scores, context: Context) -> AdaHedgeState:
        _, prior, leads, temperature, gap = state
        leads = leads + (scores.paid - scores.losses)
        weights, level = soft_weights(prior, leads, temperature)
        if level > 0.0:
            gap += level
            temperature = max(gap / math.log(1.0 + len(prior)), TINY)
            weights, level = soft_weights(prior, leads, temperature)
        if self.is_sharing:
            returned = self.share / (context.t + 1.0)
            weights = (1.0 - returned) * weights + returned * prior
            leads = temperature * np.log(weights / prior)
        else:
            leads = leads - level
        if len(scores.hints):
            weights, _ = soft_weights(prior, leads - scores.hints, temperature)
        return AdaHedgeState(weights, prior, leads, temperature, gap)

    def regrets(self, state: AdaHedgeState, rounds: int) -> Array:
        """The gap, less the temperature times the log of the weight that an expert must keep."""
        kept = np.log1p(-self.share / np.arange(2.0, rounds + 1)).sum()
        return state.gap - state.temperature * (np.log(state.prior) + kept)

    def audited(self, state: AdaHedgeState, run: Run, limits: Limits) -> AdaHedgeState:
        # Hoeffding's lemma, and hints of range h shift at most h / (4 temperature) of the weight.
        ranges, hints, extra = limits
        soft = ranges * (ranges + 2 * hints) / (8 * _temperatures(run))
        gap = state.gap - _uncredited(run, extra + np.fmin(ranges, soft))
        return state._replace(gap=gap, temperature=max(gap / math.log(1 + len(state.prior)), TINY))

    @staticmethod
    def from_gap(prior: Array, gap: float) -> Array:
        """`regrets` without sharing, from a bound on the gap in every round."""
        return gap * (1 - np.log(prior) / math.log(1 + len(prior)))


class ProdState(NamedTuple):
    weights: Array
    births: Array  # the first round of each expert's life
    credits: Array  # the log of its wealth, over its rate
    energies: Array  # the sum of its squared regrets
    rates: Array
    scale: float  # the largest regret of any one round


@dataclass(frozen=True)
class SleepingProd(Mixer[ProdState]):
    """Multiplicative weights with a rate for each expert, and a clean record after each restart.

    An expert born in round b starts with a wealth of 1 and a prior of 1 / sqrt(b), and bets on its
    own advantage over the ensemble. Hints and the pool's prior are not used.
    Source: after Gaillard, Stoltz and van Erven (2014).
    """

    def init(self, start: Array, context: Context) -> ProdState:
        births, zeros = np.ones(len(start)), 0.0 * start
        return ProdState(
            births / len(start), births, zeros, zeros, _rates(births, zeros, TINY), TINY
        )

    def update(self, state: ProdState, scores: Scores, context: Context) -> ProdState:
        weights, births, credits, energies, rates, earlier = state
        regrets = dot(weights, scores.losses) - scores.losses
        scale = max(earlier, largest(np.abs(regrets)))
        # The bets were placed for the earlier scale. Clipping costs the last scale, once in all.
        regrets = regrets * (earlier / scale)
        credits = credits + np.log1p(rates * regrets) / rates
        energies = energies + regrets * regrets
        if len(scores.restarted):
            lives_on = 1.0 - scores.restarted
            credits, energies = lives_on * credits, lives_on * energies
            births = np.maximum(births, scores.restarted * (context.t + 1.0))
        rates = _rates(births, energies, scale)
        stakes = rates * np.exp(rates * credits) / np.sqrt(births)
        return ProdState(stakes / total(stakes), births, credits, energies, rates, scale)

    @staticmethod
    def life_regret(experts: int, birth: int, end: int, energy: float, scale: float) -> float:
        """A bound on the clipped regret to one expert, from its birth up to the round `end`.

        `energy` and `scale` bound the sum of its squared regrets and any one regret so far.
        """
        # Each expert adds at most 1 to the prior-weighted wealth by a birth, and 1 by a new rate.
        wealth = math.log(2 * experts * (end + 1) * math.sqrt(birth))
        boldness = math.log((1 + experts) * birth)
        return (wealth + 2 * boldness) * math.sqrt(energy / boldness + 4 * scale**2)


def _rates(births: Array, energies: Array, scale: float) -> Array:
    return 1.0 / np.sqrt(energies / np.log((1.0 + len(births)) * births) + 4.0 * scale * scale)
