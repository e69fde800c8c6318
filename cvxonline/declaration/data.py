"""Data as people have it becomes private float arrays with rounds along axis 0.

Sparse data becomes a CSR array with each round's flattened value as a row.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxonline.core.errors import DataError
from cvxonline.core.primitives import Array
from cvxonline.declaration.attributes import broken_attribute
from cvxonline.declaration.trees import label


class Data(NamedTuple):
    """Checked data: an array for each parameter's `id()`, and the pandas index if any."""

    arrays: dict[int, Any]
    rounds: int
    labels: Any


def read_data(data: Any, parameters: Sequence[Any]) -> Data:
    """Check `data` against the problem's parameters."""
    by_parameter = data if isinstance(data, Mapping) else _by_parameter(data)
    check_keys(by_parameter, parameters)
    labels = _shared_index(by_parameter)
    arrays = {id(key): read_rounds(key, values, labels) for key, values in by_parameter.items()}
    lengths = {label(key): arrays[id(key)].shape[0] for key in by_parameter}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{length} for {name}" for name, length in lengths.items())
        raise DataError(f"The data disagrees on the number of rounds: {counts}.")
    return Data(arrays, max(lengths.values(), default=0), labels)


def check_keys(data: Mapping[Any, Any], parameters: Sequence[Any]) -> None:
    """Raise unless every key is one of the problem's parameters."""
    for key in data:
        if not isinstance(key, cp.Parameter):
            raise DataError(
                f"The keys of the data must be cp.Parameter objects, not {type(key).__name__} "
                f"({key})."
            )
        if not any(key is parameter for parameter in parameters):
            raise DataError(f"There is data for {label(key)}, which the problem does not use.")


def read_rounds(parameter: Any, values: Any, labels: Any = None, first: int = 0) -> Any:
    """One parameter's values in many rounds; messages count the rounds from `first + 1`."""
    name = f"The data for {label(parameter)}"
    if isinstance(values, Iterator):
        # A generator may yield one buffer again and again.
        values = [value.copy() if hasattr(value, "copy") else value for value in values]
    if isinstance(values, list | tuple) and any(map(sp.issparse, values)):
        array = sp.vstack([_sparse_row(value, parameter, name) for value in values], format="csr")
    elif sp.issparse(values):
        array = _sparse_rounds(values, parameter, name)
    else:
        array = _dense_rounds(as_floats(values, name), parameter, name)
    if array.shape[0] == 0:
        raise DataError(f"{name} has no rounds.")
    if fault := _not_finite(array, values) or broken_attribute(parameter, array):
        position, what = fault
        where = "" if labels is None else f", labelled {labels[position]}"
        position += first
        raise DataError(f"{name} {what} in round {position + 1} (row {position}{where}).")
    return array


def as_floats(values: Any, name: str) -> Array:
    """A private float copy of a number, a nested list, an array, a Series or a DataFrame."""
    if sp.issparse(values):
        values = values.toarray()
    if hasattr(values, "iloc") and values.ndim == 1 and len(values) and np.ndim(values.iloc[0]):
        values = values.tolist()
    if hasattr(values, "iloc"):
        return _pandas_floats(values, name)
    if isinstance(values, list | tuple) and len(values) and hasattr(values[0], "iloc"):
        _check_same_labels(values, name)
    try:
        array = np.asanyarray(values)
    except ValueError:
        raise DataError(
            f"{name} is ragged: its rows differ in size. For batches of different sizes, give "
            "the loss as a sequence of expressions."
        ) from None
    if array.dtype.kind not in "biufO":
        raise DataError(f"{name} must hold real numbers, not {array.dtype.name}.")
    try:
        return np.array(np.ma.filled(array.astype(float, copy=False), np.nan), order="C")
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must hold real numbers: {error}.") from None


def fit_shape(array: Array, shape: tuple[int, ...]) -> Array | None:
    """The array in `shape` if they differ only by axes of length 1, else None."""
    fits = array.shape == shape or array.squeeze().shape == tuple(n for n in shape if n != 1)
    return array.reshape(shape) if fits else None


def _by_parameter(rounds: Any) -> dict[Any, list[Any]]:
    expected = "data must be {parameter: values}, or an iterable with {parameter: value} a round"
    if not isinstance(rounds, Iterable) or hasattr(rounds, "shape"):
        raise DataError(f"{expected}, not {type(rounds).__name__}.")
    columns: dict[Any, list[Any]] = {}
    for position, row in enumerate(rounds):
        if not isinstance(row, Mapping):
            raise DataError(f"{expected}, but round {position + 1} is {type(row).__name__}.")
        if position and set(map(id, row)) != set(map(id, columns)):
            raise DataError(f"Round {position + 1} has other parameters than round 1.")
        for key, value in row.items():
            columns.setdefault(key, []).append(value.copy() if hasattr(value, "copy") else value)
    if not columns:
        raise DataError("The data has no rounds.")
    return columns


def _shared_index(data: Mapping[Any, Any]) -> Any:
    indexed = [(key, values.index) for key, values in data.items() if hasattr(values, "iloc")]
    for key, index in indexed[1:]:
        other, first = indexed[0]
        if len(index) == len(first) and not index.equals(first):
            row = next((k for k in range(len(first)) if first[k] != index[k]), 0)
            raise DataError(
                f"The data for {label(other)} and {label(key)} have different indexes (row {row} "
                f"is {first[row]} in one and {index[row]} in the other). Align them, or pass "
                ".to_numpy() to pair the rows by position."
            )
    lengths = {len(index) for _, index in indexed}
    return indexed[0][1] if len(lengths) == 1 else None


def _check_same_labels(rounds: Sequence[Any], name: str) -> None:
    first = rounds[0].axes[-1]
    for position, value in enumerate(rounds):
        own = value.axes[-1] if hasattr(value, "iloc") else first
        if not own.equals(first) and set(own) == set(first):
            raise DataError(
                f"{name} has its columns in another order in round {position + 1} than in round 1."
            )


def _pandas_floats(values: Any, name: str) -> Array:
    frame = values.to_frame() if values.ndim == 1 else values
    columns = []
    for title, column in frame.items():
        try:
            if column.dtype.kind in "mMc":
                raise TypeError(f"it holds {column.dtype}")
            columns.append(column.to_numpy(dtype=float, na_value=np.nan))
        except (TypeError, ValueError) as error:
            raise DataError(
                f"{name} must hold real numbers, but column {title!r} does not: {error}."
            ) from None
    return np.array(np.transpose(columns).reshape(values.shape), order="C")


def _dense_rounds(array: Array, parameter: Any, name: str) -> Array:
    if array.size == 0:
        return np.zeros((0, *parameter.shape))
    fitted = fit_shape(array, (len(array), *parameter.shape)) if array.ndim else None
    if fitted is None:
        needed = ", ".join(map(str, ("rounds", *parameter.shape)))
        hint = ""
        if array.shape == parameter.shape:
            hint = " For one value in every round, set the parameter's .value and give no data."
        elif array.shape[:-1] == parameter.shape:
            hint = " Rounds go along the first axis, not the last."
        raise DataError(f"{name} has shape {array.shape}, but needs ({needed}).{hint}")
    return fitted


def _sparse_rounds(matrix: Any, parameter: Any, name: str) -> Any:
    if [n for n in matrix.shape[1:] if n != 1] != [n for n in parameter.shape if n != 1]:
        raise DataError(
            f"{name} has shape {matrix.shape}, but each round needs {parameter.shape}. For a "
            "matrix, give a list with one sparse matrix a round."
        )
    if matrix.dtype.kind == "c":
        raise DataError(f"{name} must hold real numbers, not {matrix.dtype.name}.")
    flat = sp.coo_array(matrix).reshape((matrix.shape[0], parameter.size))
    return sp.csr_array(flat, dtype=float, copy=True)


def _sparse_row(value: Any, parameter: Any, name: str) -> Any:
    entries = sp.coo_array(value)
    return _sparse_rounds(entries.reshape((1, *entries.shape)), parameter, name)


def _not_finite(array: Any, source: Any) -> tuple[int, str] | None:
    entries = array.data if sp.issparse(array) else array.reshape(-1)
    finite = np.isfinite(entries)
    if finite.all():
        return None
    entry = int(finite.argmin())
    what = "has a missing value (NaN)" if np.isnan(entries[entry]) else "has an infinite value"
    if sp.issparse(array):
        return int(np.searchsorted(array.indptr, entry, side="right")) - 1, what
    position, column = divmod(entry, array[0].size)
    if hasattr(source, "columns"):
        what += f" in column {source.columns[column]!r}"
    return position, what
