"""Numbers in any container become a private float array, beside the labels of its axes."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxonline.core.errors import DataError
from cvxonline.core.primitives import Array
from cvxonline.declaration.labels import mismatch, order_of

if TYPE_CHECKING:
    from pandas import Index, Series

_BARE = {float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_, np.ndarray}


class Table(NamedTuple):
    """Floats, with NaN for whatever was missing or masked, and the labels of some axes.

    Attributes:
        values: The floats.
        labels: The labels by axis.
        rows: The entries along axis 0, if they came as tables with labels of their own. `values`
            then stacks them as they came, and `merged` lines them up.
        dims: The names of the axes, if they have any.
    """

    values: Array
    labels: dict[int, Index]
    rows: tuple[Table, ...] = ()
    dims: tuple[Any, ...] = ()

    def merged(self, name: str) -> Table:
        """With the rows in the order of the first that has labels."""
        if not self.rows:
            return self
        labels, values = dict[int, "Index"](), []
        for number, row in enumerate(self.rows):
            entries = row.values
            for axis, own in row.labels.items():
                first = labels.setdefault(axis + 1, own)
                if (order := order_of(own, first)) is None:
                    raise DataError(
                        f"{name} has other labels in row {number} than before: "
                        f"{mismatch(own, first)}"
                    )
                entries = reordered(entries, axis, order)
            values.append(entries)
        return Table(np.array(values), self.labels | labels)


def read_table(values: Any, name: str) -> Table:
    """Read a number, or any nesting of lists, arrays, Series and frames."""
    if sp.issparse(values):
        values = values.toarray()
    if isinstance(values, np.ndarray | np.generic | float | int):
        return _from_array(np.asanyarray(values), name)
    if isinstance(values, Sequence) and not isinstance(values, str | bytes):
        if _is_bare(values) and (array := _stacked(values, name)).dtype.kind != "O":
            return _from_array(array, name)
        return _from_rows(values, name)
    return _from_library(values, name)


def reordered(array: Array, axis: int, order: Array | slice) -> Array:
    """The array with one axis in an order that `order_of` gave."""
    return array if isinstance(order, slice) else array.take(order, axis)


def long_axes(shape: tuple[int, ...]) -> list[int]:
    """The axes with several entries. The others come and go as data is fitted to a shape."""
    return [axis for axis, length in enumerate(shape) if length != 1]


def refitted(
    labels: dict[int, Index], shape: tuple[int, ...], fitted: tuple[int, ...]
) -> dict[int, Index]:
    """The labels by axis of `fitted`, which differs from `shape` only by axes of length 1."""
    pairs = zip(long_axes(shape), long_axes(fitted), strict=True)
    return {new: labels[old] for old, new in pairs if old in labels}


def _is_bare(values: Any) -> bool:
    """Whether nested lists hold nothing that NumPy would strip of a mask or of labels."""
    while (kinds := set(map(type, values))) and kinds <= {list, tuple}:
        values = list(chain.from_iterable(values))
    return kinds <= _BARE


def _stacked(values: object, name: str) -> Array:
    try:
        return np.asanyarray(values)
    except ValueError:
        raise DataError(
            f"{name} is ragged: its rows differ in size. For batches of different sizes, give "
            "the loss as a sequence of expressions."
        ) from None


def _from_array(array: Array, name: str) -> Table:
    if array.dtype.kind == "O":
        import pandas as pd

        array = np.where(np.ma.getmaskarray(array) | pd.isna(array), np.nan, array)
        if not all(map(np.isscalar, array.flat)) and array.ndim:
            return _from_rows(array, name)
    elif array.dtype.kind not in "biuf":
        raise DataError(f"{name} must hold real numbers, not {array.dtype.name}.")
    try:
        return Table(np.array(np.ma.filled(array.astype(float, copy=False), np.nan), order="C"), {})
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{name} must hold real numbers: {error}.") from None


def _from_rows(rows: Iterable[object], name: str) -> Table:
    tables = tuple(read_table(row, name).merged(name) for row in rows)
    values = _stacked([table.values for table in tables], name)
    return Table(values, {}, tables if any(table.labels for table in tables) else ())


def _from_library(values: object, name: str) -> Table:
    import pandas as pd

    if isinstance(values, pd.Series):
        return _from_column(values, name)._replace(labels={0: values.index})
    if isinstance(values, pd.DataFrame):
        labels = dict(enumerate(values.axes))
        if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in set(values.dtypes)):
            return Table(np.array(values.to_numpy(float), order="C"), labels)
        return _from_columns(list(values.items()), len(values), labels, name)
    if (xarray := sys.modules.get("xarray")) and isinstance(values, xarray.DataArray):
        indexes = values.indexes
        labels = {axis: indexes[dim] for axis, dim in enumerate(values.dims) if dim in indexes}
        return _from_array(values.to_numpy(), name)._replace(labels=labels, dims=values.dims)

    import narwhals as nw

    table = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(table, nw.Series | nw.DataFrame):
        index = nw.maybe_get_index(table)
        labels = {} if index is None else {0: pd.Index(index)}
        if isinstance(table, nw.DataFrame):
            columns = [(title, table[title]) for title in table.columns]
        elif isinstance(kind := table.dtype, nw.Struct):
            columns = [(each.name, table.struct.field(each.name)) for each in kind.fields]
        else:
            return _from_column(table, name)._replace(labels=labels)
        titles = pd.Index([title for title, _ in columns])
        return _from_columns(columns, len(table), labels | {1: titles}, name)
    if isinstance(table, nw.LazyFrame) or hasattr(values, "columns") or hasattr(values, "dims"):
        raise DataError(
            f"{name} is a {type(values).__name__}, whose labels cannot be read. Give a frame in "
            "memory, a DataArray or an array."
        )
    return _from_array(_stacked(values, name), name)


def _from_column(column: Series, name: str) -> Table:
    return _from_array(column.to_numpy(), name)


def _from_columns(
    columns: list[tuple[Any, Any]], length: int, labels: dict[int, Index], name: str
) -> Table:
    values = np.empty((length, len(columns)))
    for place, (title, column) in enumerate(columns):
        where = f"{name}, in column {title!r},"
        if (entries := _from_column(column, where).values).ndim != 1:
            raise DataError(f"{where} must hold one number a row.")
        values[:, place] = entries
    return Table(values, labels)
