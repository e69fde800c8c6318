"""Forecasts as people have them, checked and lined up like the data that they stand for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxonline.core.errors import DataError
from cvxonline.core.primitives import Array
from cvxonline.declaration.alignment import Aligner, Orders
from cvxonline.declaration.data import by_parameters, lined_up, read_rounds
from cvxonline.declaration.labels import mismatch, order_of
from cvxonline.declaration.model import Declaration
from cvxonline.declaration.previous import refuse_values
from cvxonline.declaration.ties import Ties
from cvxonline.declaration.trees import label


def read_forecasts(
    given: Mapping[Any, Any], window: int, declaration: Declaration
) -> dict[int, Array]:
    """By `id()`, what round t takes for the data of round t + k, at [t, k]."""
    data, written = declaration.data, declaration.as_written
    if not data.rounds:
        raise DataError("Forecasts stand for the problem's data, and it has none.")
    refuse_values(given := by_parameters(given, declaration.parameters))
    roots = [block.expression for block in written.blocks] + written.constraints
    variables = declaration.layout.variables
    ties = Ties(roots, variables, declaration.switching)
    seen = {(id(variables[k]), a): own[0] for (k, a), (own, _) in data.entries.items() if own}
    window, found = min(window, data.rounds), {}
    for parameter, values in given.items():
        name, key = f"The forecasts of {label(parameter)}", id(parameter)
        if key not in data.arrays or sp.issparse(data.arrays[key]):
            raise DataError(
                f"{name} need dense data to stand for, and the problem has none for it."
            )
        values, is_by_lead = _in_rows(values, parameter, window, name, declaration)
        try:
            rows = read_rounds(parameter, values)
            array = lined_up([rows], Aligner(ties, {key: parameter}), Orders(seen))[0][key]
        except DataError as error:
            raise DataError(f"{name} are at fault. {error}") from None
        if is_by_lead:
            array = array.reshape(data.rounds, window, *parameter.shape)
        else:
            array = array[
                np.minimum(np.arange(data.rounds)[:, None] + np.arange(window), data.rounds - 1)
            ]
        if key in declaration.known:
            array[:, 0] = data.arrays[key]
        found[key] = array
    return found


def _in_rows(
    values: Any, parameter: cp.Parameter, window: int, name: str, declaration: Declaration
) -> tuple[Any, bool]:
    """A value a row in the order of the rounds, and whether each round has `window` rows."""
    count, labels = declaration.data.rounds, declaration.data.labels
    try:
        shape = np.shape(values)
    except ValueError:
        shape = ()
    is_by_lead = len(shape) == parameter.ndim + 2 and shape[2:] == parameter.shape
    if shape[:1] != (count,) or (is_by_lead and shape[1] < window) or sp.issparse(values):
        needs = f"{(count, *parameter.shape)} or {(count, window, *parameter.shape)}"
        raise DataError(f"{name} have shape {shape}, but need to be dense and of shape {needs}.")
    if hasattr(values, "iloc") and labels is not None:
        if (order := order_of(values.index, labels)) is None:
            raise DataError(f"{name} are for other rounds: {mismatch(values.index, labels)}")
        values = values.iloc[order]
    if not is_by_lead:
        return values, False
    # What lies past the last round is never read, and may well be missing.
    leads = np.minimum(np.arange(window), np.arange(count)[::-1, None])
    own = np.asarray(values)[np.arange(count)[:, None], leads]
    return own.reshape(count * window, *parameter.shape), True
