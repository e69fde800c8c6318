"""The checked form of everything that the user declared."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from cvxonline.core.errors import DataError, DeclarationError
from cvxonline.declaration.checks import check_constraints, check_distinct, check_loss
from cvxonline.declaration.data import Data, read_data
from cvxonline.declaration.layout import Layout, hidden_constraints
from cvxonline.declaration.sequences import ExpressionBlock, expression_blocks
from cvxonline.declaration.switching import declare_switching
from cvxonline.declaration.ties import Ties
from cvxonline.declaration.trees import leaves


@dataclass(frozen=True)
class Symmetry:
    """The symmetry that atoms imply.

    Attributes:
        constraints: What it asks of the variables in every round.
        point: A random point that meets them, as a constant for each variable's `id()`.
        moving: The `id()` of each matrix whose symmetry is a constraint that has data.
    """

    constraints: list[Any]
    point: dict[int, Any]
    moving: frozenset[int]


@dataclass(frozen=True)
class Declaration:
    """A problem as declared.

    Attributes:
        loss: The loss as the user gave it: one expression, or a list with one a round.
        blocks: The losses. A loss over parameters is one block; before any data it has no rounds.
        constraints: The user's constraints, then those that attributes stand for.
        layout: The decision, which is every variable of a loss.
        lifted_layout: The decision, then the variables that only constraints use.
        data: The parameters' data. Without any, a parameter that has no value has zero rounds.
        parameters: Every parameter that the losses and the constraints use.
        fixed: The value that each other parameter had at declaration, by `id()`.
        switching: The cost of a move, and the layout of the move's own variables, if any.
        rounds: How many rounds there are.
        symmetry: The symmetry that atoms imply, once the expressions have been read.
    """

    loss: Any
    blocks: list[ExpressionBlock]
    constraints: list[Any]
    layout: Layout
    lifted_layout: Layout
    data: Data
    parameters: list[Any]
    fixed: dict[int, Any]
    switching: tuple[Any, Layout] | None
    rounds: int
    symmetry: Symmetry | None = None


def declare(loss: Any, constraints: Any, data: Any, switching_cost: Any = None) -> Declaration:
    """Check a loss, or a sequence of them, with its constraints and data."""
    constraints = check_constraints(constraints)
    single = isinstance(loss, cp.Expression | str | Mapping) or not isinstance(loss, Iterable)
    if single:
        check_loss(loss)
        templates = [loss]
    else:
        loss = list(loss)
        blocks = expression_blocks(loss)
        if not blocks:
            raise DeclarationError("The sequence of losses is empty.")
        templates = [block.expression for block in blocks]

    # In order of creation, so that rewriting the loss does not reorder the flat vector.
    decided = sorted(leaves(templates, cp.Variable), key=lambda variable: variable.id)
    if not any(variable.size for variable in decided):
        raise DeclarationError("The loss has no variable, so there is nothing to decide.")
    known = set(map(id, decided))
    auxiliary = [v for v in leaves(constraints, cp.Variable) if id(v) not in known]
    check_distinct(decided, auxiliary)
    constraints += check_constraints(hidden_constraints(decided + auxiliary))

    switching = None if switching_cost is None else declare_switching(switching_cost, decided)
    parameters = leaves(templates + constraints + list(switching or ())[:1], cp.Parameter)
    checked = _read(data, parameters, Ties(templates + constraints, decided, switching))
    if single:
        rounds = checked.rounds if checked.arrays else 1
        blocks = [ExpressionBlock(loss, checked.arrays, np.arange(rounds))]
    else:
        rounds = sum(len(block.rounds) for block in blocks)
        _check_beside_sequence(checked, rounds, templates)
    fixed = {id(p): copy.copy(p.value) for p in parameters if _has_value(p, checked)}
    layouts = Layout(tuple(decided)), Layout(tuple(decided + auxiliary))
    return Declaration(
        loss, blocks, constraints, *layouts, checked, parameters, fixed, switching, rounds
    )


def _has_value(parameter: Any, data: Data) -> bool:
    return id(parameter) not in data.arrays and parameter.value is not None


def _read(data: Any, parameters: list[Any], ties: Ties) -> Data:
    if data is not None:
        return read_data(data, parameters, ties)
    return Data({id(p): np.zeros((0, *p.shape)) for p in parameters if p.value is None}, 0, None)


def _check_beside_sequence(data: Data, rounds: int, templates: list[Any]) -> None:
    if any(id(parameter) in data.arrays for parameter in leaves(templates, cp.Parameter)):
        raise DataError(
            "A sequence of losses holds its own numbers, so its parameters take no data. Give "
            "one loss with data, or plain expressions."
        )
    if data.rounds not in (0, rounds):
        raise DataError(f"There are {rounds} losses, but the data has {data.rounds} rounds.")
