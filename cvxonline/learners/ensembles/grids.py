"""Constant steps, and steps that double from OGD's own."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array
from cvxonline.core.protocols import LossOracle
from cvxonline.core.settings import given, require_bounded, require_count, require_positive
from cvxonline.learners.ensembles.parts import TINY, Grid, Reading
from cvxonline.learners.steps import self_tuned_step

# Sixteen doublings reach the best step for any path in up to 5e8 rounds.
_DOUBLINGS = 16


class Steps(NamedTuple):
    steps: Array


@dataclass(frozen=True)
class FixedSteps(Grid[Steps]):
    """Constant steps, with equal first weights.

    Args:
        steps: One for each expert.
    """

    steps: Array

    def __post_init__(self) -> None:
        steps = np.asarray(self.steps)
        is_vector = steps.dtype.kind in "iuf" and steps.ndim == 1 and len(steps) > 0
        if not (is_vector and np.all((steps > 0) & (steps < np.inf))):
            raise Error(
                f"FixedSteps needs a sequence of positive, finite numbers; got {self.steps!r}."
            )
        object.__setattr__(self, "steps", steps.astype(float))

    @property
    def prior(self) -> Array:
        return np.full(len(self.steps), 1.0 / len(self.steps))

    def init(self, start: Array, context: Context) -> Steps:
        return Steps(self.steps.copy())

    def update(self, state: Steps, reading: Reading, loss: LossOracle, context: Context) -> Steps:
        return state


class DoublingState(NamedTuple):
    steps: Array
    energy: float
    span: float  # D


@dataclass(frozen=True)
class DoublingSteps(Grid[DoublingState]):
    """OGD's self-tuned step D / sqrt(2 sum |g|^2), times 1, 2, 4, ...

    One of them is within a factor 2 of the best step for any path length. Step i has the prior
    1 / (i (i + 1)), so that short paths cost least. Under a switching cost with Lipschitz
    constant C, |g|^2 counts as |g|^2 + 2 C |g|, and G^2 likewise.

    Args:
        experts: How many steps. By default 16, or as many as the horizon needs.
        horizon: T, if known.
        lipschitz: G, if known: the first step is D / (G sqrt(t)), or with T, D / (G sqrt(T)).
        diameter: D, in place of the set's own bound.
    """

    experts: int | None = None
    _: KW_ONLY
    horizon: int | None = None
    lipschitz: float | None = None
    diameter: float | None = None

    def __post_init__(self) -> None:
        require_positive(self, "lipschitz", "diameter")
        require_count(self, "experts", "horizon")

    @cached_property
    def factors(self) -> Array:
        """Each step over the first."""
        needed = self.horizon and math.ceil(math.log2(2 * self.horizon - 1) / 2) + 1
        return 2.0 ** np.arange(self.experts or needed or _DOUBLINGS)

    @property
    def prior(self) -> Array:
        ranks = np.arange(1.0, len(self.factors) + 1)
        return (1 + 1 / ranks[-1]) / (ranks * (ranks + 1))

    def init(self, start: Array, context: Context) -> DoublingState:
        return DoublingState(0.0 * self.factors, TINY**2, first_span(self, self.diameter, context))

    def update(
        self, state: DoublingState, reading: Reading, loss: LossOracle, context: Context
    ) -> DoublingState:
        span = widest(state.span, context) if self.diameter is None else state.span
        energy = state.energy + reading.energy + 2.0 * reading.toll * math.sqrt(reading.energy)
        if self.lipschitz is None:
            first = self_tuned_step(span, energy)
        else:
            slope, rounds = self.lipschitz, given(self.horizon, context.t)
            first = span / math.sqrt(slope * (slope + 2.0 * reading.toll) * rounds)
        return DoublingState(first * self.factors, energy, span)


def first_span(part: object, diameter: float | None, context: Context) -> float:
    """D at the start: the stated `diameter`, or else the set's. The set must be bounded."""
    require_bounded(part, context.domain.diameter, "use AutoTuned")
    return max(float(diameter or context.domain.diameter), TINY)


def widest(span: float, context: Context) -> float:
    """The largest finite diameter so far, since sets may move."""
    diameter = context.domain.diameter
    return diameter if span < diameter < math.inf else span
