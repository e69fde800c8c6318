"""The user's cost of a move, as an expression of variables of our own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cvxpy as cp

from cvxonline.core.errors import DeclarationError
from cvxonline.declaration.checks import check_loss
from cvxonline.declaration.layout import Layout
from cvxonline.declaration.previous import copy_of, recalled
from cvxonline.declaration.trees import label, leaves


def applied(function: Callable[..., Any], point: Mapping[Any, Any], name: str) -> Any:
    """A user's function of a point, which is its one entry if there is only one variable."""
    if len(point) == 1:
        return function(*point.values())
    try:
        return function(point)
    except (TypeError, AttributeError) as error:
        raise DeclarationError(
            f"With several variables, {name} is a function of {{variable: expression}}, such as "
            f"lambda point: sum(map(cp.sum_squares, point.values())). It raised: {error}"
        ) from error


def declare_switching(
    cost: Callable[..., cp.Expression], decided: Sequence[Any]
) -> tuple[Any, Layout]:
    """`cost(move)`, where the move is shaped like a point, and the layout of the move."""
    if not callable(cost):
        raise DeclarationError(
            "switching_cost must be a function of the move, such as lambda move: cp.norm1(move)."
        )
    # A difference of two values keeps the variable's pattern, but not its sign or its bounds.
    moves = [copy_of(variable, "move", is_signed=False) for variable in decided]
    expression = applied(cost, dict(zip(decided, moves, strict=True)), "switching_cost")
    check_loss(expression, "The switching cost")
    for variable in leaves([expression], cp.Variable) + recalled([expression]):
        if not any(variable is move for move in moves):
            raise DeclarationError(
                f"The switching cost may depend on the move only, but uses {label(variable)}."
            )
    return expression, Layout(tuple(moves))
