"""A mixer that forgets how a run began."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array, dot, largest, mark_largest, total
from cvxonline.core.settings import require_positive
from cvxonline.learners.ensembles.parts import TINY, Limits, Mixer, Scores
from cvxonline.regret.run import Run

# A lead is at least this share of its root of V, so that no one lucky round takes all the weight.
_LEAST_LEAD = 0.04
# The second decision is that of the first expert whose hint is within this share of the best.
_NEARLY = 1e-4
# The others keep this share of their prior, in case the mixer is warned of that one.
_TRACE = 1e-12
# However dear a change of weights is, this share of it is made.
_LEAST_CHANGE = 0.2
# The chance that is given to a surprise.
_SURPRISE = 0.01


class State(NamedTuple):
    weights: Array
    stakes: Array  # the weights, before they are scaled to sum to 1
    prior: Array
    leads: Array  # R: each expert's fading sum of regrets r
    energies: Array  # V: the fading sum of their squares
    potential: float  # a bound on the sum of prior * R^2 / V
    forgotten: Array  # what has faded from each lead
    gap: float  # what was paid beyond the weighted mean of the losses


@dataclass(frozen=True)
class FadingWeights(Mixer[State]):
    """Weights in proportion to prior * R / V, where R sums the regrets to an expert and V squares.

    R never falls below 0, so an expert that starts to win gets weight at once. Each has its own V,
    so one that is wild does not slow the choice among the others. Hints choose the second decision.
    Source: designed here, after ML-Poly of Gaillard, Stoltz and van Erven (2014).

    Args:
        fading: In round t, round s counts about (s / t)^fading.
    """

    fading: float = 5.0

    def __post_init__(self) -> None:
        if self.fading != 0:
            require_positive(self, "fading")

    def init(self, start: Array, context: Context) -> State:
        zeros = 0.0 * start
        return State(start, start, start, zeros, zeros + TINY, 0.0, zeros, 0.0)

    def update(self, state: State, scores: Scores, context: Context) -> State:
        weights, stakes, prior, leads, energies, potential, forgotten, gap = state
        level = min(scores.paid, dot(weights, scores.losses))
        regrets, kept = level - scores.losses, context.t / (context.t + self.fading)
        # Fading leaves R^2 / V as it is, and the weights keep its term in r at most 0.
        expected = dot(prior * leads, leads / energies) + 2.0 / kept * dot(stakes, regrets)
        forgotten = forgotten + (1.0 - kept) * _credited(state)
        # A sole leader has no regrets of its own, so at first it must share in those to others.
        common = max(largest(regrets), 0.0) / context.t**2
        energies = kept * kept * energies + regrets * regrets + (common * common + TINY)
        leads = np.maximum(kept * leads + regrets, _LEAST_LEAD * np.sqrt(energies))
        stakes = prior * leads / energies
        potential += max(dot(stakes, leads) - expected, 0.0)
        if len(scores.hints) and context.t == 1:
            best = largest(-scores.hints)
            stakes = mark_largest(np.minimum(-scores.hints, best - _NEARLY * abs(best)))
            stakes = stakes + _TRACE * prior
        gap += scores.paid - level
        weights = stakes / total(stakes)
        return State(weights, stakes, prior, leads, energies, potential, forgotten, gap)

    def slowed(self, state: State, before: Array, fee: float) -> State:
        """It makes as much of the change as the leads, less their deviations, would pay for."""
        weights, stakes, prior, leads, energies, potential, forgotten, gap = state
        change = weights - before
        gain = dot(change, leads - np.sqrt(energies))
        share = max(gain / fee, _LEAST_CHANGE) if fee > 0.0 else 1.0
        weights = before + min(share, 1.0) * change
        stakes = total(stakes) * weights
        return State(weights, stakes, prior, leads, energies, potential, forgotten, gap)

    def warned(self, state: State, risks: Array) -> State:
        """V is at least the square that an expert's risk leads one to expect."""
        _, stakes, prior, leads, before, potential, forgotten, gap = state
        energies = np.maximum(before, _SURPRISE * risks * risks)
        stakes = stakes * (before / energies)
        weights = stakes / total(stakes)
        return State(weights, stakes, prior, leads, energies, potential, forgotten, gap)

    def regrets(self, state: State, rounds: int) -> Array:
        """The regret to an expert is at most its lead, plus all that has faded from it."""
        return state.gap + state.forgotten + _credited(state)

    def audited(self, state: State, run: Run, limits: Limits) -> State:
        return state._replace(gap=min(state.gap, float(limits.extra.sum())))


def _credited(state: State) -> Array:
    """Each lead, as far as the potential allows it. Wrong weights would take it farther."""
    return np.minimum(state.leads, np.sqrt(state.potential * state.energies / state.prior))
