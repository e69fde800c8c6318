"""A user's points, lined up with the labels that the data gave to the decision's entries."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from cvxonline.core.errors import DataError
from cvxonline.core.primitives import Array
from cvxonline.declaration.data import Data, fit_shape
from cvxonline.declaration.labels import (
    are_counts,
    are_default,
    mismatch,
    order_of,
    overlap,
    require_forwards,
)
from cvxonline.declaration.layout import Layout, Point
from cvxonline.declaration.previous import Previous
from cvxonline.declaration.tables import read_table, refitted, reordered
from cvxonline.declaration.ties import Axis

if TYPE_CHECKING:
    from pandas import Index


@dataclass(frozen=True)
class Points:
    """Reads points for a layout, with the labels of some data."""

    layout: Layout
    data: Data

    def flat(self, point: Point, name: str = "The point") -> Array:
        """One point as a flat vector."""
        return self.layout.flat(self.lined_up(point, name)[0], name)

    def sequence(self, points: Point, rounds: int) -> Array:
        """A point a round as the rows of a matrix, or one point for all as a flat vector."""
        name, first = "The sequence", self.layout.variables[0]
        points = self._keyed(points)
        part = points.get(first, ()) if isinstance(points, Mapping) else points
        if fit_shape(read_table(part, name).values, first.shape) is not None and rounds > 1:
            return self.flat(points)
        return self.layout.flat(self.lined_up(points, name, rounds)[0], name, rounds)

    def initial(self, earlier: Previous) -> tuple[Array, dict[Axis, Index]]:
        """The initial values of a `previous` in the data's order, and the labels that they have."""
        values, position = earlier.initial, self.layout.position(earlier.variable) or 0
        labels = {}
        for axis, own in earlier.labels.items():
            order = self._order_of_entries(own, (position, axis), f"The initial {earlier.name()}")
            values = reordered(values, axis + 1, order)
            labels[id(earlier.variable), axis] = own[order]
        return values, labels

    def metric(self, matrix: ArrayLike) -> Array:
        """A matrix over the entries of all the variables. For one vector, its labels count."""
        name = "The metric"
        table = read_table(matrix, name).merged(name)
        values, shapes = table.values, [each.shape * 2 for each in self.layout.variables]
        if shapes == [values.shape] and values.ndim == 2:
            for axis, own in table.labels.items():
                values = reordered(values, axis, self._order_of_entries(own, (0, 0), name))
        return values

    def lined_up(
        self, point: Point, name: str, rounds: int | None = None
    ) -> tuple[Any, dict[Axis, Index]]:
        """The point as arrays in the data's order, and the labels of the axes that had any."""
        labels: dict[Axis, Index] = {}

        def part(position: int, value: object) -> Array:
            variable, table = self.layout.variables[position], read_table(value, name).merged(name)
            leading = () if rounds is None else (rounds,)
            values = fit_shape(table.values, leading + variable.shape)
            if values is None:
                return table.values  # the layout says what is wrong with it
            for axis, own in refitted(table.labels, table.values.shape, values.shape).items():
                if axis < len(leading):
                    order = self._order_of_rounds(own, name)
                else:
                    order = self._order_of_entries(own, (position, axis - len(leading)), name)
                    labels[id(variable), axis - len(leading)] = own[order]
                values = reordered(values, axis, order)
            return values

        if not isinstance(point := self._keyed(point), Mapping):
            return part(0, point) if len(self.layout.variables) == 1 else point, labels
        variables = enumerate(self.layout.variables)
        return {v: part(k, point[v]) for k, v in variables if v in point}, labels

    def _keyed(self, point: Point) -> Point:
        if not isinstance(point, Mapping):
            return point
        named = dict(zip(self.layout.names, self.layout.variables, strict=True))
        return {named.get(key, key) if isinstance(key, str) else key: v for key, v in point.items()}

    def _order_of_rounds(self, own: Index, name: str) -> Array | slice:
        index = self.data.labels
        if index is not None and (order := order_of(own, index)) is not None:
            return order
        if index is None or are_default(own) or (are_default(index) and not are_counts(own)):
            require_forwards(own)
            return slice(None)
        raise DataError(f"{name} and the run have different indexes: {mismatch(own, index)}")

    def _order_of_entries(self, own: Index, place: tuple[int, int], name: str) -> Array | slice:
        tied, kindred = self.data.entries.get(place, ((), ()))
        for labels in (*tied, *kindred):
            if (order := order_of(own, labels)) is not None:
                return order
        for labels in tied:
            if overlap(own, labels):
                raise DataError(f"{name} has other labels than the data: {mismatch(own, labels)}")
        return slice(None)
