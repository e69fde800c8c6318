"""Losses that differ only in numbers, read once and then given one round's data at a time."""

from __future__ import annotations

import sys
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
from cvxonline.losses.tracing import Symbol, call, generate
from cvxonline.saving.recipes import Recipe, builder, recipe_of

# Some rounds' values of each leaf that changes, by `id()`, with rounds along axis 0.
Data = dict[int, Any]
# The byte of each float that holds its sign and the top of its exponent.
_LEADING = slice(7 if sys.byteorder == "little" else 0, None, 8)
_MODERATE = bytes(each for each in range(256) if each & 0x7F < 0x48)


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
        self._class: Any = None

    def source(self, data: Data, tables: Any) -> tuple[Source, bool]:
        """One round as learners read it: what `Chunk.source` gives, without a block.

        `tables.require_defined()` is asked to judge any number that looks too large. The flag
        says that the loss is a quadratic whose coefficients are moderate if `data` is.
        """
        if self._class is None:
            self._prepare(data, tables)
        source = object.__new__(self._class)
        source.__dict__, is_defined = self._fields(data, tables, self._known)
        if not is_defined:
            tables.require_defined()
        return source, is_defined and self._is_mild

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
        """Trace how a real `Source` gets its fields from the data, as straight-line code."""
        tables.require_defined()
        program, values = self.program, evaluate(self.program.schedule, data)
        self._known: list[Any] = []
        self._is_mild = program.is_quadratic and all(
            not isinstance(values[each], Sparse)
            and are_moderate(np.asarray(values[each], float).tobytes())
            for each in program.coefficients
        )

        def known(value: Any) -> Symbol:
            self._known.append(value)
            return Symbol(f"known[{len(self._known) - 1}]")

        symbols: dict[Coefficient, Symbol] = {}
        is_defined = Symbol("True")
        for each in program.schedule:
            value = values[each]
            key = next((k for k in data if _is_reshaped(value, data[k])), each.key)
            if not each.varies:
                symbols[each] = known(value)
            elif key is not None:
                column = Symbol("data[{}]", known(key))
                is_same = value.shape == data[key].shape
                symbols[each] = column if is_same else Symbol("{}.reshape({})", column, value.shape)
            else:
                inputs = [symbols[source] for source in each.inputs]
                pattern = "{}(" + ", ".join(["{}"] * len(inputs)) + ")"
                symbols[each] = Symbol(pattern, known(each.function), *inputs)
                if each in program.coefficients and not isinstance(value, Sparse):
                    finite = call(are_moderate, Symbol("{}.tobytes()", symbols[each]))
                    is_defined = Symbol("({} and {})", is_defined, finite)
        made = source_class(Block(program, {c: values[c] for c in program.coefficients}, 1))
        traced = Block(program, {c: symbols[c] for c in program.coefficients}, 1)
        fields = vars(made(traced, Symbol("tables")))  # type: ignore[arg-type]
        pattern = "{{" + ", ".join(f"{name!r}: {{}}" for name in fields) + "}}, {}"
        result = Symbol(pattern, *fields.values(), is_defined)
        self._fields, self._class = generate("fields", "data, tables, known", result), made


def are_moderate(floats: bytes) -> bool:
    """Whether doubles are below 2^129. On a few, this is far faster than NumPy."""
    return not floats[_LEADING].translate(None, _MODERATE)


def make_leaf(leaf: Mapping[str, Any], values: Sequence[Any], layout: Layout) -> Any:
    """The variable or the constant that a leaf of a form's recipe describes."""
    if "variable" in leaf:
        return layout.variables[leaf["variable"]]
    value, shape = values[leaf["slot"]], leaf["shape"]
    if sp.issparse(value) and len(shape) != 2:
        value = value.toarray()
    return cp.Constant(value.reshape(shape) if sp.issparse(value) else np.reshape(value, shape))


def _is_reshaped(value: Any, column: Any) -> bool:
    """Whether a coefficient is a column of the data in another shape, and so checked already."""
    return (
        isinstance(value, np.ndarray)
        and isinstance(column, np.ndarray)
        and value.flags.c_contiguous
        and column.flags.c_contiguous
        and (value.ctypes.data, value.size) == (column.ctypes.data, column.size)
    )
