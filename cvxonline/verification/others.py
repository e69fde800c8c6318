"""The values that the variables outside the decision take beside each round's decision."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property

import cvxpy as cp

from cvxonline.core.arrays import quietly, read_only
from cvxonline.core.primitives import Array
from cvxonline.declaration.model import Declaration
from cvxonline.declaration.names import plain_name
from cvxonline.model.completion import responses


class Others(Mapping[str, Array]):
    """By name, with rounds along axis 0. Each is worked out on first use.

    Args:
        declaration: The problem.
        decisions: The flat decision of each round.
    """

    def __init__(self, declaration: Declaration, decisions: Array) -> None:
        self._declaration, self._decisions = declaration, decisions

    def __iter__(self) -> Iterator[str]:
        return iter(self.variables)

    def __len__(self) -> int:
        return len(self.variables)

    def __contains__(self, name: object) -> bool:
        return name in self.variables

    @quietly
    def __getitem__(self, name: str) -> Array:
        return read_only(self._values[id(self.variables[name])])

    @cached_property
    def variables(self) -> dict[str, cp.Variable]:
        """The variables by name. One without a name of its own is aux1, aux2, and so on."""
        taken, others = self._declaration.layout.names, self._declaration.as_written.responding
        own = [plain_name(each, "aux", k) for k, each in enumerate(others)]
        return {
            name if (taken + own).count(name) == 1 else f"{name} ({len(taken) + k + 1})": others[k]
            for k, name in enumerate(own)
        }

    @cached_property
    def _values(self) -> dict[int, Array]:
        return responses(self._declaration, self._decisions)
