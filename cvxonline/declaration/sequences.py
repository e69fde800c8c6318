"""A sequence of plain expressions becomes a few templates with their constants as data."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.elementwise.power import Power, PowerApprox
from cvxpy.atoms.quad_form import QuadForm

from cvxonline.core.arrays import DenseOrSparse
from cvxonline.core.errors import DataError, DeclarationError
from cvxonline.core.primitives import Array
from cvxonline.declaration.checks import check_loss
from cvxonline.declaration.compatibility import settings_of
from cvxonline.declaration.previous import NEEDS_ONE_LOSS, Previous
from cvxonline.declaration.trees import children, label, nodes


@dataclass(frozen=True)
class ExpressionBlock:
    """Rounds whose losses differ only in numbers.

    `data` maps the `id()` of each leaf of `expression` that changes to its values in `rounds`.
    """

    expression: cp.Expression
    data: dict[int, Any]
    rounds: Array


def expression_blocks(expressions: Sequence[Any]) -> list[ExpressionBlock]:
    """Group the rounds by structure, and lift the constants that change within a block."""
    members: dict[Hashable, list[tuple[int, list[Any]]]] = {}
    for position, expression in enumerate(expressions):
        if not isinstance(expression, cp.Expression):
            _check(expressions, position)
        key, constants = structure(expression)
        members.setdefault(key, []).append((position, constants))
    blocks = []
    for rounds in members.values():
        positions = np.array([position for position, _ in rounds])
        _check(expressions, positions[0])
        data = {}
        for column in zip(*(constants for _, constants in rounds), strict=True):
            values = lift(column, positions)
            if not _all_alike(values):
                data[id(column[0])] = values
        # The DCP rules look at nothing but the structure and the constants' signs.
        signs = np.column_stack([np.zeros(len(positions)), *map(_signs, data.values())])
        for first in np.sort(np.unique(signs, axis=0, return_index=True)[1])[1:]:
            _check(expressions, positions[first])
        blocks.append(ExpressionBlock(expressions[positions[0]], data, positions))
    return blocks


def structure(expression: cp.Expression) -> tuple[Hashable, list[Any]]:
    """A key that expressions share if they differ only in numbers, and those constant leaves."""
    places: dict[int, int] = {}
    key: list[Any] = []
    constants = []
    for node in nodes([expression]):
        places[id(node)] = len(places)
        kind = type(node)
        if arguments := children(node):
            inputs = [places[id(child)] for child in arguments]
            settings = settings_of(node)[len(inputs) - len(node.args) :]
            key.append((kind, node.shape, _hashable(settings) if settings else None, *inputs))
            # The rules for these two depend on more than structure.
            if kind is QuadForm:
                key.append((node.is_atom_convex(), node.is_atom_concave()))
            elif kind in (Power, PowerApprox) and node.p_used != 2:
                key.append(node.args[0].is_nonneg())
        elif issubclass(kind, cp.Constant | cp.Parameter) and kind is not cp.CallbackParam:
            constants.append(node)
            value = node.value
            key.append((node.shape, sp.issparse(value), np.iscomplexobj(value)))
        else:
            key.append(id(node))
    return tuple(key), constants


def lift(column: Sequence[Any], positions: Array) -> DenseOrSparse:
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
        faulty = np.flatnonzero(
            ~np.isfinite(stacked.reshape(len(values), column[0].size)).all(axis=1)
        )
    if len(faulty):
        raise DataError(
            f"The loss of round {positions[faulty[0]] + 1} has a missing or infinite constant."
        )
    return stacked


def constant_value(leaf: cp.Expression) -> DenseOrSparse:
    """The value of a constant, or of a parameter that has no data."""
    value = leaf.value
    if isinstance(leaf, Previous):
        raise DeclarationError(NEEDS_ONE_LOSS)
    if value is None:
        raise DataError(
            f"There is no data for {label(leaf)}. Give it in data={{parameter: values}}, or set "
            "its .value if it is the same in every round."
        )
    return value


def _check(expressions: Sequence[Any], position: int) -> None:
    check_loss(expressions[position], f"The loss of round {position + 1}")


def _signs(values: DenseOrSparse) -> Array:
    """For each round: 1 if its constant has a positive entry, plus 2 if it has a negative one."""
    rows = values if sp.issparse(values) else values.reshape(len(values), -1)
    return 1.0 * ((rows > 0).sum(axis=1) > 0) + 2.0 * ((rows < 0).sum(axis=1) > 0)


def _all_alike(values: DenseOrSparse) -> bool:
    if sp.issparse(values):
        return not (values[1:] != values[:-1]).nnz
    return bool((values == values[0]).all())


def _hashable(setting: object) -> Hashable:
    if isinstance(setting, list | tuple):
        return tuple(map(_hashable, setting))
    if isinstance(setting, dict):
        return _hashable(sorted(setting.items()))
    if isinstance(setting, slice):
        return (slice, setting.start, setting.stop, setting.step)
    if isinstance(setting, cp.Expression):
        setting = np.asarray(setting.value) if setting.is_constant() else id(setting)
    if isinstance(setting, np.ndarray):
        return (setting.shape, setting.dtype.str, setting.tobytes())
    # True == 1, but as an index it means something else.
    return (bool, setting) if isinstance(setting, bool) else setting
