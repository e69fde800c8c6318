"""The variable-free parts of an expression, evaluated for many rounds at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from cvxonline.core.arrays import DenseOrSparse
from cvxonline.core.graph import postorder
from cvxonline.core.primitives import Array


@dataclass(frozen=True, eq=False)
class Coefficient:
    """A constant, a column of the data, or a function of other coefficients.

    One that varies evaluates with rounds along a leading axis; a constant has no such axis.
    `size` is how many floats a round takes.
    """

    size: int
    value: Any = None
    key: int | None = None
    function: Callable[..., Any] | None = None
    inputs: tuple[Coefficient, ...] = ()

    @staticmethod
    def constant(value: ArrayLike) -> Coefficient:
        """The same array in every round."""
        array = np.asarray(value, dtype=float)
        return Coefficient(array.size, array)

    @property
    def varies(self) -> bool:
        """Whether it depends on the round."""
        return self.value is None

    @property
    def is_plain_data(self) -> bool:
        """Whether it is the user's data as it was checked, at most in another shape."""
        reshapes = getattr(self.function, "func", self.function) in (flat_rounds, _unflatten)
        return self.key is not None or (reshapes and self.inputs[0].is_plain_data)

    def map(self, function: Callable[..., Any], *others: Coefficient, size: int = 0) -> Coefficient:
        """`function(self, *others)`. It must broadcast over a leading axis, and pickle."""
        inputs = (self, *others)
        size = size or max(each.size for each in inputs)
        if any(each.varies for each in inputs):
            return Coefficient(size, function=function, inputs=inputs)
        with np.errstate(all="ignore"):
            return Coefficient(size, function(*(each.value for each in inputs)))

    def shaped(self, *shape: int) -> Coefficient:
        """A flat coefficient in `shape`."""
        return self.map(partial(_unflatten, shape))

    def plus(self, other: Coefficient | None) -> Coefficient:
        """The sum, where None stands for zero."""
        return self if other is None else self.map(np.add, other)

    def is_uniformly(self, number: float) -> bool:
        """Whether every entry is `number` in every round."""
        return not self.varies and all(each == number for each in self._ends)

    @cached_property
    def _ends(self) -> tuple[float, ...]:
        return (np.min(self.value), np.max(self.value)) if np.size(self.value) else ()


def schedule(wanted: Iterable[Coefficient]) -> list[Coefficient]:
    """The coefficients that `wanted` rests on, in an order in which they can be evaluated."""
    return postorder(wanted, lambda coefficient: coefficient.inputs)


def evaluate(ordered: list[Coefficient], data: Mapping[int, Any]) -> dict[Coefficient, Any]:
    """The values of scheduled coefficients on some rounds' data."""
    values: dict[Coefficient, Any] = {}
    for each in ordered:
        if each.function is not None:
            values[each] = each.function(*[values[source] for source in each.inputs])
        else:
            values[each] = each.value if each.key is None else data[each.key]
    return values


def flat_rounds(values: DenseOrSparse) -> Array:
    """Data with each round as a dense row."""
    if sp.issparse(values):
        return values.toarray()
    return values.reshape(len(values), math.prod(values.shape[1:]))


def _unflatten(shape: tuple[int, ...], flat: Array) -> Array:
    return flat.reshape(flat.shape[:-1] + shape)
