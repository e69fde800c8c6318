"""Any expression, convex or not, at the values that its leaves took in many rounds."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from cvxonline.core.primitives import Array
from cvxonline.declaration.layout import Layout
from cvxonline.declaration.trees import leaves, substituted
from cvxonline.losses.coefficients import evaluate, schedule
from cvxonline.losses.reader import Reader
from cvxonline.losses.stream import BLOCK_FLOATS


def by_round(
    expression: cp.Expression, data: Mapping[int, Any], fixed: Mapping[int, Any], rounds: int
) -> Array:
    """The expression with rounds along axis 0. `data` has each variable's values too, by `id()`."""
    stand_ins = {
        id(each): cp.Parameter(each.shape, symmetric=each.ndim == 2 and each.is_symmetric())
        for each in leaves([expression], cp.Variable)
    }
    (placed,) = substituted([expression], stand_ins)
    data = {id(stand_ins[key]) if key in stand_ins else key: own for key, own in data.items()}
    values = np.empty((rounds, expression.size))
    with np.errstate(all="ignore"):
        wanted = Reader(Layout(()), data, fixed).coefficient(placed)
        steps = schedule([wanted])
        length = max(1, BLOCK_FLOATS // (1 + sum(each.size for each in steps if each.varies)))
        for rows in (slice(start, start + length) for start in range(0, rounds, length)):
            values[rows] = evaluate(steps, {key: own[rows] for key, own in data.items()})[wanted]
    return values.reshape(rounds, *expression.shape)
