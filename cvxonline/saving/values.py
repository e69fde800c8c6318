"""Python values as JSON beside a set of arrays. Reading runs no code that a file chooses."""

from __future__ import annotations

import dataclasses
import datetime
import math
from collections import namedtuple
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxonline.core import errors
from cvxonline.core.guarantee import Assumption, Constant
from cvxonline.core.interval import Interval
from cvxonline.core.primitives import Array
from cvxonline.regret.checks import Check

_RECORDS = {kind.__name__: kind for kind in (Interval, Assumption, Constant, Check)}
_ERRORS = {name: kind for name, kind in vars(errors).items() if isinstance(kind, type)}


def encode(value: object, arrays: dict[str, Any]) -> object:
    """The JSON form of a value, whose arrays are added to `arrays`.

    Whatever JSON has no form for is an object with one key, which says what it is.
    """
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind != "O":
        arrays[name := f"a{len(arrays)}"] = np.asarray(value)
        return {"array" if isinstance(value, np.ndarray) else "scalar": name}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [encode(each, arrays) for each in value]
    if isinstance(value, Mapping):
        return {"dict": {key: encode(each, arrays) for key, each in value.items()}}
    tag, parts = _parts(value)
    return {tag: encode(parts, arrays)}


def decode(saved: object, arrays: Mapping[str, Any]) -> Any:
    """Undo `encode`."""
    if isinstance(saved, list):
        return [decode(each, arrays) for each in saved]
    if not isinstance(saved, dict):
        return saved
    ((tag, inner),) = saved.items()
    if tag == "dict":
        return {key: decode(each, arrays) for key, each in inner.items()}
    if tag in ("array", "scalar"):
        return arrays[inner] if tag == "array" else arrays[inner][()]
    return float(inner) if tag == "float" else _MAKERS[tag](*decode(inner, arrays))


def _parts(value: Any) -> tuple[str, list[Any]]:
    if hasattr(value, "_fields"):
        return "named", [type(value).__name__, value._asdict()]
    if isinstance(value, tuple):
        return "tuple", list(value)
    if isinstance(value, slice):
        return "slice", [value.start, value.stop, value.step]
    if value is Ellipsis:
        return "ellipsis", []
    if isinstance(value, Fraction):
        return "fraction", [value.numerator, value.denominator]
    if isinstance(value, np.ndarray):
        return "objects", [value.tolist()]
    if isinstance(value, datetime.date):
        return "time" if isinstance(value, datetime.datetime) else "date", [value.isoformat()]
    if sp.issparse(value):
        rows = sp.csr_array(value)
        return "sparse", [rows.data, rows.indices, rows.indptr, rows.shape]
    if isinstance(value, errors.Error):
        kind = next(each for each in type(value).__mro__ if each in _ERRORS.values())
        return "error", [kind.__name__, str(value)]
    if type(value) in _RECORDS.values():
        fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        return "record", [type(value).__name__, fields]
    raise errors.Error(f"A {type(value).__name__} cannot be saved; use numbers, text and arrays.")


def _sparse(values: Array, columns: Array, starts: Array, shape: tuple[int, ...]) -> sp.csr_array:
    matrix = sp.csr_array((values, columns, starts), shape=shape)
    matrix.check_format()
    return matrix


_MAKERS: dict[str, Callable[..., Any]] = {
    "named": lambda name, fields: namedtuple(name, fields)(**fields),
    "tuple": lambda *items: items,
    "slice": slice,
    "ellipsis": lambda: ...,
    "fraction": Fraction,
    "objects": lambda items: np.array(items, dtype=object),
    "time": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "sparse": _sparse,
    "error": lambda name, message: _ERRORS[name](message),
    "record": lambda name, fields: _RECORDS[name](**fields),
}
