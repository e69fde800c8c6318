"""Losses that differ only in numbers, read once and then given one round's data at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxonline.core.sparse import Sparse
from cvxonline.declaration.layout import Layout
from cvxonline.losses.block import Block
from cvxonline.losses.coefficients import Coefficient, evaluate
from cvxonline.losses.program import Program
from cvxonline.losses.rounds import Source, source_class
from cvxonline.saving.recipes import Recipe, builder, recipe_of

# Some rounds' values of each leaf that changes, by `id()`, with rounds along axis 0.
Data = dict[int, Any]


class Form:
    """A program whose data comes a round at a time.

    Args:
        program: The program of `template`.
        template: One of the expressions.
        slots: The template's leaves that the data stands in for.
        layout: The variables.

    Attributes:
        keys: The `id()` of each slot.
    """

    def __init__(
        self, program: Program, template: Any, slots: Sequence[Any], layout: Layout
    ) -> None:
        self.program, self.template, self.slots, self._layout = program, template, slots, layout
        self.keys = [id(slot) for slot in slots]
        self.recipe: Recipe = recipe_of([template], self._describe)
        varying = [each for each in program.schedule if each.varies]
        needed = {source for each in varying for source in each.inputs}.union(varying)
        self._schedule = [each for each in program.schedule if each in needed]
        self._class: Any = None

    def source(self, data: Data, tables: Any) -> Source:
        """One round as learners read it: what `Chunk.source` gives, without a block.

        `tables.require_defined()` is asked to judge any number that looks too large.
        """
        if self._class is None:
            self._prepare(data, tables)
        values = evaluate(self._schedule, data)
        source = object.__new__(self._class)
        source.__dict__ = fields = self._fields.copy()
        fields[self._tables] = tables
        for name, coefficient, is_derived in self._varying:
            fields[name] = value = values[coefficient]
            if is_derived and not math.isfinite((flat := value.ravel()).dot(flat)):
                tables.require_defined()
        return source

    def expressions(self, data: Data, fixed: Mapping[int, Any]) -> Callable[[int], Any]:
        """A function from a row of `data` to that round's loss as a plain CVXPY expression."""
        build = builder(self.recipe)

        def at(row: int) -> Any:
            values = [
                data[key][[row]] if key in data else fixed.get(key, slot.value)
                for key, slot in zip(self.keys, self.slots, strict=True)
            ]
            return build(lambda leaf: make_leaf(leaf, values, self._layout))

        return at

    def _describe(self, leaf: Any) -> dict[str, Any]:
        if isinstance(leaf, cp.Variable):
            return {"variable": self._layout.position(leaf)}
        return {"slot": self.keys.index(id(leaf)), "shape": leaf.shape}

    def _prepare(self, data: Data, tables: Any) -> None:
        """Find out, from a real `Source`, which of its fields change with the round."""
        tables.require_defined()
        block = Block.of(self.program, data, 1)
        made = source_class(block)
        markers = {each: each if each.varies else value for each, value in block.values.items()}
        self._fields = vars(made(Block(self.program, markers, 1), tables))
        (self._tables,) = (name for name, value in self._fields.items() if value is tables)
        self._fields[self._tables] = None
        self._varying = [
            (name, each, _is_derived(block.values[each], data))
            for name, each in self._fields.items()
            if isinstance(each, Coefficient)
        ]
        self._class = made


def make_leaf(leaf: Mapping[str, Any], values: Sequence[Any], layout: Layout) -> Any:
    """The variable or the constant that a leaf of a form's recipe describes."""
    if "variable" in leaf:
        return layout.variables[leaf["variable"]]
    value, shape = values[leaf["slot"]], leaf["shape"]
    if sp.issparse(value) and len(shape) != 2:
        value = value.toarray()
    return cp.Constant(value.reshape(shape) if sp.issparse(value) else np.reshape(value, shape))


def _is_derived(value: Any, data: Data) -> bool:
    """Whether a coefficient is more than a view of the data, which has been checked already."""
    dense = (array for array in data.values() if not sp.issparse(array))
    return not isinstance(value, Sparse) and not any(np.shares_memory(value, a) for a in dense)
