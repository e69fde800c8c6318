"""Blocks of the plain functions that the library itself minimises."""

from functools import cache

import cvxpy as cp
import numpy as np

from cvxonline.core.primitives import Array, Numbers
from cvxonline.declaration.layout import Layout
from cvxonline.losses.affine import Affine, Term
from cvxonline.losses.block import Block
from cvxonline.losses.coefficients import Coefficient
from cvxonline.losses.cones import NonPositive, Zero
from cvxonline.losses.program import Node, Program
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


def log_sum_exp_block(matrices: Array, offsets: Array) -> Block:
    """log_sum_exp(matrix @ x + offset), with a matrix and an offset for each round."""
    x = cp.Variable(matrices.shape[2])
    matrix, offset = cp.Parameter(matrices.shape[1:]), cp.Parameter(offsets.shape[1])
    data = {id(matrix): matrices, id(offset): offsets}
    program = Reader(Layout((x,)), data, {}).program(cp.log_sum_exp(matrix @ x + offset))
    return Block.of(program, data, len(offsets))


def linear_constraints(matrix: Array, lower: Array, upper: Array) -> Block:
    """lower <= [x, matrix @ x] <= upper, as one round."""
    dimension, is_equal, sums = matrix.shape[1], lower == upper, []
    x = Affine(dimension, (Term(None),))
    for rule, sign, ends, is_used in (
        (Zero, 1.0, upper, is_equal),
        (NonPositive, -1.0, lower, ~is_equal & (lower > -np.inf)),
        (NonPositive, 1.0, upper, ~is_equal & (upper < np.inf)),
    ):
        entries, rows = np.flatnonzero(is_used[:dimension]), is_used[dimension:]
        pairs = (
            (x.gathered(entries), ends[entries]),
            (x.mapped(matrix[rows]), ends[dimension:][rows]),
        )
        for values, levels in (pair for pair in pairs if len(pair[1])):
            excess = (values + Affine(len(levels), (), Coefficient.constant(-levels))).times(sign)
            node = Node(rule, excess.finished(), (), 1, "constraint")
            sums.append(Affine(node.size, (Term(node),)).row_sums(node.size))
    return Block.of(Program.of(Affine.sum(sums) if sums else Affine(1), dimension), {}, 1)


@cache
def _quadratic(dimension: int, has_form: bool, has_ridge: bool) -> tuple[Program, list[int]]:
    x, linear, ridge = cp.Variable(dimension), cp.Parameter(dimension), cp.Parameter(dimension)
    form = cp.Parameter((dimension, dimension) if has_form else (1, 1), PSD=True)
    expression = linear @ x
    expression += cp.quad_form(x, form) if has_form else 0.0
    expression += ridge @ cp.square(x) if has_ridge else 0.0
    keys = [id(parameter) for parameter in (linear, form, ridge)]
    return Reader(Layout((x,)), dict.fromkeys(keys), {}).program(expression), keys
