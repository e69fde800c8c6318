"""A sequence of plain expressions becomes a few templates with their constants as data."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.expressions.leaf import Leaf

from cvxonline.core.errors import DataError
from cvxonline.core.primitives import Array
from cvxonline.declaration.checks import check_loss
from cvxonline.declaration.trees import children, label, nodes


@dataclass(frozen=True)
class Group:
    """Rounds whose losses differ only in numbers.

    `data` maps the `id()` of each leaf of `template` that changes to its values in `rounds`.
    """

    template: Any
    data: dict[int, Any]
    rounds: Array


def group_rounds(expressions: Sequence[Any]) -> list[Group]:
    """Group the rounds by structure, and lift the constants that change within a group."""
    members: dict[Hashable, list[tuple[int, list[Any]]]] = {}
    for position, expression in enumerate(expressions):
        name = f"The loss of round {position + 1}"
        check_loss(expression, name)
        key, constants = structure(expression)
        members.setdefault(key, []).append((position, constants))
    groups = []
    for rounds in members.values():
        positions = np.array([position for position, _ in rounds])
        data = {}
        for column in zip(*(constants for _, constants in rounds), strict=True):
            values = lift(column, positions)
            if not _all_alike(values):
                data[id(column[0])] = values
        groups.append(Group(expressions[positions[0]], data, positions))
    return groups


def structure(expression: Any) -> tuple[Hashable, list[Any]]:
    """A key that expressions share if they differ only in numbers, and those constant leaves."""
    places: dict[int, int] = {}
    key: list[Any] = []
    constants = []
    for node in nodes([expression]):
        places[id(node)] = len(places)
        if isinstance(node, cp.Variable):
            key.append(id(node))
        elif isinstance(node, Leaf):
            constants.append(node)
            key.append((node.shape, sp.issparse(node.value)))
        else:
            inputs = [places[id(child)] for child in children(node)]
            settings = None if len(inputs) > len(node.args) else _hashable(node.get_data())
            key.append((type(node), node.shape, settings, *inputs))
    return tuple(key), constants


def lift(column: Sequence[Any], positions: Array) -> Any:
    """The values that one constant leaf takes in the rounds at `positions`, as data."""
    values = [constant_value(leaf) for leaf in column]
    if sp.issparse(values[0]):
        flat = [sp.coo_array(value).reshape((1, column[0].size)) for value in values]
        stacked = sp.csr_array(sp.vstack(flat), dtype=float)
        faulty = np.searchsorted(
            stacked.indptr, np.flatnonzero(~np.isfinite(stacked.data)), "right"
        )
        faulty -= 1
    else:
        stacked = np.array(values, dtype=float)
        faulty = np.flatnonzero(~np.isfinite(stacked.reshape(len(values), -1)).all(axis=1))
    if len(faulty):
        raise DataError(
            f"The loss of round {positions[faulty[0]] + 1} has a missing or infinite constant."
        )
    return stacked


def constant_value(leaf: Any) -> Any:
    """The value of a constant, or of a parameter that has no data."""
    value = leaf.value
    if value is None:
        raise DataError(
            f"There is no data for {label(leaf)}. Give it in data={{parameter: values}}, or set "
            "its .value if it is the same in every round."
        )
    return value


def _all_alike(values: Any) -> bool:
    if sp.issparse(values):
        return not (values[1:] != values[:-1]).nnz
    return bool((values == values[0]).all())


def _hashable(setting: Any) -> Hashable:
    if isinstance(setting, list | tuple):
        return tuple(map(_hashable, setting))
    if isinstance(setting, slice):
        return (slice, setting.start, setting.stop, setting.step)
    if isinstance(setting, cp.Expression):
        setting = np.asarray(setting.value) if setting.is_constant() else id(setting)
    if isinstance(setting, np.ndarray):
        return (setting.shape, setting.dtype.str, setting.tobytes())
    # True == 1, but as an index it means something else.
    return (bool, setting) if isinstance(setting, bool) else setting
