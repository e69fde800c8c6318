"""Code that gives a quadratic loss as rows to square, and a Hessian and a slope for the rest."""

import numpy as np

from cvxonline.core.primitives import (
    EPSILON,
    Array,
    apply_blocks,
    outer,
    scale_rows,
    set_row,
    vecmat,
)
from cvxonline.core.tolerances import LEAST_DIVISOR
from cvxonline.losses.operators import Diagonal, dense
from cvxonline.losses.sweep import Sweep
from cvxonline.losses.tracing import Symbol, call


def squares(sweep: Sweep) -> Symbol:
    """See `Loss.squares`. The sweep's point is zero."""
    program, zeros = sweep.program, sweep.outputs[None]
    rows: Symbol | None = None
    hessian: Symbol | None = None
    slope = sweep.values[program.weights[None]] if None in program.weights else zeros
    for node, jacobian in sweep.jacobians.items() if program.is_quadratic else ():
        rule, offset = node.rule, node.rule.flatten(sweep.arguments[node])
        weights = sweep.values[program.weights[node]]
        curvature = rule.weigh_curvature(weights, sweep.at(node, "curvature"))
        if isinstance(jacobian, Diagonal):
            # No entries are mixed, so the Hessian is as precise as the data.
            bent = dense(rule.bend(curvature, jacobian))
            slope = slope + call(vecmat, offset, bent)
            own = call(scale_rows, jacobian.entries, bent)
            hessian = own if hessian is None else hessian + own
            continue
        own = call(_beside, jacobian, offset)
        if node.is_entrywise:
            own = call(scale_rows, call(_roots, curvature), own)
        else:
            own = call(apply_blocks, call(_factors, curvature), own)
        rows = own if rows is None else call(_stacked, rows, own)
    rows = call(_no_rows, zeros) if rows is None else rows
    hessian = call(_no_curvature, zeros) if hessian is None else hessian
    return Symbol("({}, {}, {})", rows, hessian, slope)


def _no_rows(x: Array) -> Array:
    return np.zeros((0, len(x) + 1))


def _no_curvature(x: Array) -> Array:
    return np.zeros((len(x), len(x)))


def _roots(entries: Array) -> Array:
    return np.sqrt(entries)


def _beside(matrix: Array, column: Array) -> Array:
    return np.concatenate((matrix, column.copy().reshape(len(column), 1)), axis=1)


def _stacked(above: Array, below: Array) -> Array:
    return np.concatenate((above, below))


def _factors(forms: Array) -> Array:
    """For each positive semidefinite P an R with R'R == P, by Cholesky's method with pivots."""
    factors, width = np.zeros(forms.shape), forms.shape[-1]
    for k in range(len(forms)):
        rest, sizes = forms[k].copy(), np.maximum(np.diag(forms[k]), LEAST_DIVISOR)
        for row in range(width):
            shares = np.diag(rest) / sizes
            pivot = shares.argmax()
            if shares[pivot] <= 4 * width * EPSILON:
                break
            set_row(factors[k], row, rest[pivot] / np.sqrt(rest[pivot, pivot]))
            rest = rest - outer(factors[k, row], factors[k, row])
    return factors
