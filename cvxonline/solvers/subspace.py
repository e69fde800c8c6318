"""Problems of few rows in many dimensions, restricted to the span that holds their answers.

On a ball, a loss of a few inner products plus a ridge has its minimiser in the span of those rows
and of the gradient at the centre. For any other loss this is a guess, which the bracket judges.
"""

from dataclasses import replace
from functools import reduce
from itertools import filterfalse

import numpy as np

from cvxonline.core.primitives import Array, vecmat
from cvxonline.losses.affine import Affine, Term
from cvxonline.losses.atoms.quadratics import QuadraticForm
from cvxonline.losses.block import Block
from cvxonline.losses.coefficients import Coefficient
from cvxonline.losses.operators import Chain, Product, applied, pulled_back
from cvxonline.losses.program import Node, Program
from cvxonline.losses.sweep import Sweep
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.objective import Objective, Part

# With more rows than this, LAPACK is as fast on one problem at a time.
_MOST_SQUARES = 40


def has_few_rows(program: Program) -> bool:
    """Whether the loss is a ridge plus atoms of far fewer inner products than entries."""
    return not program.feeders and 3 * span_of(program) <= program.dimension


def is_small_fit(program: Program) -> bool:
    """Whether the loss is a ridge plus a linear term plus few squares, fewer than its entries."""
    is_squares = program.is_quadratic and all(node.is_entrywise for node in program.nodes)
    return is_squares and 1 < span_of(program) <= min(program.dimension, _MOST_SQUARES)


def span_of(program: Program) -> int:
    """How many vectors span the answer."""
    return 1 + sum(node.argument.size for node in program.nodes if not _is_ridge(node))


def in_span_of_rows(objective: Objective, centers: Array) -> tuple[Frame, Objective]:
    """An orthonormal basis of each problem's rows and of its gradient at its centre.

    The objective in that frame has the rows' few products in place of the decision's many entries.
    """
    (part,) = objective.parts
    block, sweep = part.block, part.sweep(centers)
    program = block.program
    rows = {node: _rows(block, node) for node in program.nodes if not _is_ridge(node)}
    gradients = np.nan_to_num(sweep.gradient() + 0 * centers)
    basis, products = np.linalg.qr(np.concatenate([*rows.values(), gradients[:, None]], 1).mT)
    values, width = dict(block.values), basis.shape[-1]

    def new(value: Array) -> Coefficient:
        values[coefficient := Coefficient(value[0].size)] = value
        return coefficient

    weights: dict[Node | None, Coefficient] = {}
    ends = np.cumsum([node.argument.size for node in rows], dtype=int)
    for node, own in zip(rows, np.split(products.mT, ends, axis=1), strict=False):
        term = Term(None, (Product(new(np.ascontiguousarray(own)), node.argument.size),))
        offset = new(block.by_round(node.rule.flatten(sweep.arguments[node]), 1))
        small = replace(node, argument=Affine(node.argument.size, (term,), offset))
        weights[small] = program.weights[node]
    slope, bend = _ridge_terms(block, sweep)
    form = new(basis.mT @ (bend[..., None] / 2 * basis))
    ridge = Node(QuadraticForm, Affine(width, (Term(None),)), (form,), width, "ridge")
    weights |= {ridge: Coefficient.constant([1.0]), None: new(vecmat(slope + 0 * centers, basis))}
    local = Program(width, tuple(n for n in weights if n), weights, Coefficient.constant(0.0))
    used = {each: values.get(each, each.value) for each in local.coefficients}
    part = Part(Block(local, used, block.count))
    return Frame(centers, basis), Objective([part], block.count, width)


def as_fits(block: Block, center: Array) -> tuple[Array, Array, Array, Array]:
    """A small fit about a centre, for `fits_in_ball`. A ridge that is not even becomes NaN."""
    sweep, rows, levels = block.sweep(center), [], []
    for node in filterfalse(_is_ridge, block.program.nodes):
        roots = np.sqrt(block.values[block.program.weights[node]])
        rows.append(roots[..., None] * _rows(block, node))
        levels.append(block.by_round(-roots * sweep.arguments[node], 1))
    slope, bend = _ridge_terms(block, sweep)
    ridges = np.where(np.ptp(bend, axis=-1) == 0, bend[..., 0] / 2, np.nan)
    stacked = rows[0] if len(rows) == 1 else np.concatenate(rows, axis=1)
    return stacked, np.concatenate(levels, axis=1), ridges, block.by_round(-slope / 2, 1)


def _ridge_terms(block: Block, sweep: Sweep) -> tuple[Array, Array]:
    """The gradient of the ridges and the linear term, and the diagonal of their Hessian."""
    program, values, bend = block.program, block.values, np.zeros(block.program.dimension)
    slope = values[program.weights[None]] if None in program.weights else bend
    for node in filter(_is_ridge, program.nodes):
        scales = applied(node.argument.terms[0].chain, values.__getitem__, values[program.ones])
        weight = values[program.weights[node]] * scales
        slope = slope + weight * sweep.at(node, "slope")
        bend = bend + weight * scales * node.rule.curvature_range[0]
    return slope, bend


def _rows(block: Block, node: Node) -> Array:
    """The Jacobian of an argument row by row, without the square matrix of the chain rule."""

    def of(chain: Chain) -> Array:
        if len(chain) == 1 and type(chain[0]) is Product and chain[0].columns == 1:
            return block.values[chain[0].coefficient]
        units = np.eye(node.argument.size)
        return np.stack([pulled_back(chain, block.values.__getitem__, u) for u in units], axis=-2)

    return block.by_round(reduce(np.add, (of(chain) for _, chain in node.argument.terms)), 2)


def _is_ridge(node: Node) -> bool:
    return node.rule.quadratic and node.is_separable
