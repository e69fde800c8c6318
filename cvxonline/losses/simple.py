"""Blocks of the plain functions that the library itself minimises."""

from functools import cache

import cvxpy as cp
import numpy as np

from cvxonline.core.primitives import Array, Numbers
from cvxonline.declaration.layout import Layout
from cvxonline.losses.block import Block
from cvxonline.losses.cones import read_constraints
from cvxonline.losses.program import Program
from cvxonline.losses.reader import Reader


def quadratic_block(linear: Array, form: Array | None = None, ridge: Numbers = 0.0) -> Block:
    """linear @ x + x' form x + ridge @ x^2, with a row of `linear` for each round."""
    program, keys = _quadratic(linear.shape[1], form is not None, bool(np.any(ridge)))
    forms = None if form is None else np.broadcast_to(form, (len(linear), *form.shape))
    data = linear, forms, np.broadcast_to(ridge, linear.shape)
    return Block.of(program, dict(zip(keys, data, strict=True)), len(linear))


def absolute_block(targets: Array) -> Block:
    """The 1-norm of x less a target, with a row of `targets` for each round."""
    x, target = cp.Variable(targets.shape[1]), cp.Parameter(targets.shape[1])
    data = {id(target): targets}
    program = Reader(Layout((x,)), data, {}).program(cp.norm1(x - target))
    return Block.of(program, data, len(targets))


def length_block(dimension: int, count: int) -> Block:
    """|x|, in each of `count` rounds."""
    x = cp.Variable(dimension)
    return Block.of(Reader(Layout((x,)), {}, {}).program(cp.norm(x, 2)), {}, count)


def linear_constraints(matrix: Array, lower: Array, upper: Array) -> Block:
    """lower <= [x, matrix @ x] <= upper, as one round."""
    dimension = matrix.shape[1]
    x, constraints = cp.Variable(dimension), []
    groups = [(x, slice(dimension))]
    groups += [(matrix @ x, slice(dimension, None))] if len(matrix) else []
    for rows, own in groups:
        low, high = lower[own], upper[own]
        is_equal = low == high
        constraints += [rows[is_equal] == high[is_equal]] if is_equal.any() else []
        constraints.append(rows >= np.where(is_equal, -np.inf, low))
        constraints.append(rows <= np.where(is_equal, np.inf, high))
    return Block.of(read_constraints(Reader(Layout((x,)), {}, {}), constraints), {}, 1)


@cache
def _quadratic(dimension: int, has_form: bool, has_ridge: bool) -> tuple[Program, list[int]]:
    x, linear, ridge = cp.Variable(dimension), cp.Parameter(dimension), cp.Parameter(dimension)
    form = cp.Parameter((dimension, dimension) if has_form else (1, 1), PSD=True)
    expression = linear @ x
    expression += cp.quad_form(x, form) if has_form else 0.0
    expression += ridge @ cp.square(x) if has_ridge else 0.0
    keys = [id(parameter) for parameter in (linear, form, ridge)]
    return Reader(Layout((x,)), dict.fromkeys(keys), {}).program(expression), keys
