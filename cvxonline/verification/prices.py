"""The multipliers of the constraints as the user wrote them, at the dynamic comparator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from cvxonline.core.arrays import quietly
from cvxonline.core.errors import Error, SolverError
from cvxonline.core.primitives import Array
from cvxonline.core.progress import watched
from cvxonline.declaration.model import Declaration
from cvxonline.declaration.trees import excerpt
from cvxonline.model.instance import Instance
from cvxonline.verification.multipliers import multipliers
from cvxonline.verification.replica import Replica
from cvxonline.verification.stretches import Stretches, Views

# Multipliers count if their solver's minimum is within this share of a unit of the proved bracket.
_CONFIRMED = 1e-7


class Prices:
    """One solve a round, or one in all where rounds are joined, made on first use."""

    def __init__(self, declaration: Declaration, instance: Instance) -> None:
        self._declaration, self._instance = declaration, instance

    @quietly
    def __call__(self, constraint: cp.Constraint) -> Array | list[Array]:
        """See `BestSequence.dual`."""
        if not isinstance(constraint, cp.Constraint):
            raise Error(f"dual takes one CVXPY constraint, not {type(constraint).__name__}.")
        own = {id(getattr(c, "stands_for", c)): c for c in self._declaration.constraints}
        if id(constraint) not in own:
            raise Error(
                f"{excerpt(constraint)} is not one of the problem's constraints. Keep the object "
                "that the problem was declared with: writing a constraint again makes another."
            )
        if not constraint.size:
            return np.zeros((len(self._instance.losses), *constraint.shape))
        listed = [each for each in self._declaration.constraints if each.size]
        places = [k for k, each in enumerate(listed) if each is own[id(constraint)]]
        # A constraint that was listed twice shares its multiplier between the two.
        copies = [map(np.array, zip(*self._all[k :: len(listed)], strict=True)) for k in places]
        parts = [np.sum(each, axis=0) for each in zip(*copies, strict=True)]
        return parts if len(parts) > 1 else parts[0]

    @cached_property
    def _all(self) -> list[list[Array]]:
        """For each constraint of each round in turn, its multipliers."""
        instance, declaration = self._instance, self._declaration
        if instance.memory:
            past = instance.memory.along(instance.dynamic_comparator.points)
            declaration = declaration.with_data(declaration.data.arrays | past)
        replica, rounds = Replica(declaration), range(len(instance.losses))
        if instance.dynamic_comparator is not instance.round_minima:
            whole = Stretches.of(replica, len(rounds), is_path=True)
            return self._solved(whole, rounds, "the best sequence")
        return [
            each
            for t in watched(rounds, "multipliers", "rounds")
            for each in self._solved(Stretches([replica.model([t])]), [t], instance.losses.name(t))
        ]

    def _solved(self, whole: Stretches, rounds: Sequence[int], name: str) -> list[Any]:
        best, rows = self._instance.dynamic_comparator, list(rounds)
        lower, upper, sizes = best.lower[rows].sum(), best.upper[rows].sum(), np.abs(best.values)
        # A minimum of zero has no size, so another round's stands in.
        for unit in filter(None, dict.fromkeys([sizes[rows].mean(), sizes.max(), 1.0])):
            slack = _CONFIRMED * unit * len(rows)
            views = Views(whole, best.points[rows].ravel(), unit * len(rows))
            for value, found in multipliers(views):
                if lower - slack <= value <= upper + slack:
                    return found
        raise SolverError(
            f"No solver found multipliers for {name}. There may be none, as where no point is "
            "strictly inside a curved constraint."
        )
