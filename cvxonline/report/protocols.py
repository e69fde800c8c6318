"""What reports read of a result, a certificate and a comparison. Those classes document it.

Each is a frozen dataclass only so that its attributes may be read-only properties.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from cvxonline.core.primitives import Array

if TYPE_CHECKING:
    from pandas import Index


class Failure(NamedTuple):
    """A run that gave no result: the learner's name, the seed, and the exception."""

    learner: str
    seed: int
    error: Exception


@dataclass(frozen=True)
class Certified(Protocol):
    checks: Sequence[Any]
    deciding_check: Any
    verdict: str


@dataclass(frozen=True)
class Reported(Protocol):
    name: str
    feedback: str
    rounds: int
    seconds: float
    index: Index | None
    oracle_calls: Mapping[str, int]
    has_switching_cost: bool
    loss_values: Array
    switching_costs: Array
    charges: Mapping[str, Array]
    total_loss: float
    total_switching_cost: float
    total_charges: Mapping[str, float]
    competitive_ratio: float
    path_length: float
    squared_path_length: float
    certificate: Certified
    gaps: Callable[[str], Array]
    regret_curve: Callable[[str], Array]
    growth_exponent: Callable[[str], float]
    interval_regret: Callable[..., Any]
    named_decisions: Callable[[], dict[str, Array]]
    _facts: Any


@dataclass(frozen=True)
class Compared(Protocol):
    names: list[str]
    seeds: list[int]
    results: Mapping[tuple[str, int], Reported]
    failures: Sequence[Failure]
    curves: Callable[[str, str], Array]
