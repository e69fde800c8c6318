"""Losses that differ only in numbers, read once and then given one round's data at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxonline.core.primitives import Array
from cvxonline.core.sparse import Sparse
from cvxonline.declaration.layout import Layout
from cvxonline.declaration.recipes import Recipe, builder, recipe_of
from cvxonline.losses.block import Block
from cvxonline.losses.coefficients import evaluate
from cvxonline.losses.program import Program
from cvxonline.losses.rounds import Oracles, Origin, oracle_class

# Some rounds' values of each leaf that changes, by `id()`, with rounds along axis 0.
Data = dict[int, Any]
# Data of less squared length than this cannot make a quadratic overflow near the origin.
_MODERATE = 1e76


class Form:
    """A program whose data comes a round at a time.

    Args:
        program: The program of `expression`.
        expression: One of the expressions.
        slots: The expression's leaves that the data stands in for.
        layout: The variables.

    Attributes:
        keys: The `id()` of each slot.
    """

    def __init__(
        self, program: Program, expression: cp.Expression, slots: Sequence[Any], layout: Layout
    ) -> None:
        self.program, self.expression, self.slots, self._layout = program, expression, slots, layout
        self.keys = [id(slot) for slot in slots]
        self.recipe: Recipe = recipe_of([expression], self._describe)
        self._class: type[Oracles] | None = None

    def oracles(self, data: Data, origin: Origin) -> tuple[Oracles, bool]:
        """One round as learners read it, and whether what is derived from `data` is moderate."""
        kind = self._class or self._prepare(data)
        values, moderate = self._constants.copy(), self._is_moderate
        for each, key, shape in self._reshaped:
            values[each] = data[key].reshape(shape)
        for each, function, is_read in self._derived:
            values[each] = value = (
                function(*map(values.get, each.inputs)) if function else data[each.key or 0]
            )
            moderate = moderate and (not is_read or is_moderate(value))
        return kind(map(values.__getitem__, self.program.coefficients), origin), moderate

    def _prepare(self, data: Data) -> type[Oracles]:
        """Sort the coefficients once, since most are constants or the data in another shape."""
        program, values = self.program, evaluate(self.program.schedule, data)
        self._constants = {each: values[each] for each in program.schedule if not each.varies}
        self._is_moderate = all(is_moderate(c.value) for c in program.coefficients if not c.varies)
        self._reshaped, self._derived = [], []
        for each in (each for each in program.schedule if each.varies):
            column = each
            while column.inputs:
                column = column.inputs[0]
            if each.is_plain_data and isinstance(values[column], np.ndarray):
                self._reshaped.append((each, column.key or 0, values[each].shape))
            else:
                is_read = each in program.coefficients and not each.is_plain_data
                self._derived.append((each, each.function, is_read))
        needed = {*program.coefficients, *(c for each, _, _ in self._derived for c in each.inputs)}
        self._reshaped = [entry for entry in self._reshaped if entry[0] in needed]
        self._class = oracle_class(Block.of(program, data, 1))
        return self._class

    def expressions(self, data: Data, fixed: Mapping[int, Any]) -> Callable[[int], Any]:
        """A function from a row of `data` to that round's loss as a plain CVXPY expression."""
        build = builder(self.recipe)

        def at(row: int) -> cp.Expression:
            values = [
                data[key][[row]] if key in data else fixed.get(key, slot.value)
                for key, slot in zip(self.keys, self.slots, strict=True)
            ]
            return build(lambda leaf: make_leaf(leaf, values, self._layout))

        return at

    def _describe(self, leaf: cp.Expression) -> dict[str, Any]:
        if isinstance(leaf, cp.Variable):
            return {"variable": self._layout.position(leaf)}
        return {"slot": self.keys.index(id(leaf)), "shape": leaf.shape}


def is_moderate(value: Array | Sparse) -> bool:
    """Whether some numbers are finite, and far from overflow."""
    entries = (value.values if isinstance(value, Sparse) else value).ravel()
    return entries.dot(entries) < _MODERATE


def make_leaf(leaf: Mapping[str, Any], values: Sequence[Any], layout: Layout) -> cp.Expression:
    """The variable or the constant that a leaf of a form's recipe describes."""
    if "variable" in leaf:
        return layout.variables[leaf["variable"]]
    value, shape = values[leaf["slot"]], leaf["shape"]
    if sp.issparse(value) and len(shape) != 2:
        value = value.toarray()
    return cp.Constant(value.reshape(shape) if sp.issparse(value) else np.reshape(value, shape))
