"""Affine atoms. Each becomes a linear map of its arguments."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine import wraps
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.diag import diag_mat, diag_vec
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.trace import Trace
from cvxpy.atoms.affine.transpose import transpose
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.atom import Atom

from cvxonline.core.primitives import Array
from cvxonline.losses.affine import Affine, places, rows_along
from cvxonline.losses.operators import Product, SparseProduct
from cvxonline.losses.reader import Reader
from cvxonline.losses.rules import rule


@rule(index, special_index, cp.reshape, transpose, Promote, cp.broadcast_to)
@rule(Hstack, Vstack, Concatenate, diag_vec, diag_mat, cp.upper_tri)
def rearrange(atom: Atom, read: Reader) -> Affine:
    """Moves entries about."""
    # CVXPY's own evaluation, on the entries' numbers, tells where each one goes.
    starts = np.cumsum([1, *(argument.size for argument in atom.args)])
    numbers = [np.asarray(places(a.shape) + s) for a, s in zip(atom.args, starts, strict=False)]
    moved = atom.numeric(numbers)
    moved = moved.toarray() if sp.issparse(moved) else np.asarray(moved)
    parts = [read(argument) for argument in atom.args]
    return (parts[0] if len(parts) == 1 else Affine.stack(parts)).gathered(moved.astype(int) - 1)


@rule(cp.real, cp.conj, wraps.nonneg_wrap, wraps.nonpos_wrap, wraps.psd_wrap, wraps.nsd_wrap)
@rule(wraps.symmetric_wrap, wraps.hermitian_wrap, wraps.skew_symmetric_wrap)
def unwrap(atom: Atom, read: Reader) -> Affine:
    """Leaves real entries as they are."""
    return read(atom.args[0])


@rule(cp.imag)
def vanish(atom: Atom, read: Reader) -> Affine:
    """Zero, for real entries."""
    return read(atom.args[0]).times(0.0)


@rule(AddExpression)
def add(atom: Atom, read: Reader) -> Affine:
    """A sum with broadcasting."""
    return Affine.sum([read.broadcast(argument, atom.shape) for argument in atom.args])


@rule(NegExpression)
def negate(atom: Atom, read: Reader) -> Affine:
    """The negative."""
    return -read(atom.args[0])


@rule(Sum)
def add_up(atom: Atom, read: Reader) -> Affine:
    """Sums along axes."""
    rows, width = read.along_axis(atom)
    return rows.row_sums(width)


@rule(Trace)
def trace(atom: Atom, read: Reader) -> Affine:
    """The sum of the diagonal."""
    entries = places(atom.args[0].shape).diagonal(axis1=-2, axis2=-1)
    return read(atom.args[0]).gathered(entries).row_sums(entries.shape[-1])


@rule(cp.cumsum)
def accumulate(atom: Atom, read: Reader) -> Affine:
    """Running sums along an axis."""
    order = rows_along(atom.args[0].shape, atom.axis)
    running = sp.kron(sp.eye_array(len(order)), sp.csr_array(np.tri(order.shape[1])))
    return read(atom.args[0]).gathered(order).mapped(running).gathered(np.argsort(order.ravel()))


@rule(cp.multiply)
def multiply(atom: Atom, read: Reader) -> Affine:
    """An entrywise product with a factor that holds no variable."""
    factor, other = atom.args[::-1] if read.has_variables(atom.args[0]) else atom.args
    return read.broadcast(other, atom.shape).times(read.coefficient(factor, atom.shape))


@rule(DivExpression)
def divide(atom: Atom, read: Reader) -> Affine:
    """An entrywise quotient by a divisor that holds no variable."""
    inverse = read.coefficient(atom.args[1], atom.shape).map(np.reciprocal)
    return read.broadcast(atom.args[0], atom.shape).times(inverse)


@rule(MulExpression)
def matrix_product(atom: Atom, read: Reader) -> Affine:
    """A matrix product with a factor that holds no variable."""
    left, right = atom.args
    if not left.shape or not right.shape:
        return multiply(atom, read)
    left_shape = left.shape if left.ndim > 1 else (1, left.size)
    right_shape = right.shape if right.ndim > 1 else (right.size, 1)
    if max(left.ndim, right.ndim) > 2:
        pairs = places(left_shape)[..., None, :], places(right_shape).mT[..., None, :, :]
        return _entry_products(atom, read, *pairs).row_sums(left_shape[-1])
    if not read.has_variables(left):
        return _left_product(read, left, left_shape, False, read(right), right_shape[1])
    # X @ B is the transpose of B.T @ X.T.
    operand = read(left).gathered(places(left_shape).T)
    product = _left_product(read, right, right_shape, True, operand, left_shape[0])
    return product.gathered(places((right_shape[1], left_shape[0])).T)


@rule(cp.kron)
def kronecker(atom: Atom, read: Reader) -> Affine:
    """The Kronecker product with a factor that holds no variable."""
    left, right = (places(argument.shape) for argument in atom.args)
    pairs = np.kron(left, np.ones_like(right)), np.kron(np.ones_like(left), right)
    return _entry_products(atom, read, *pairs)


@rule(cp.convolve, cp.conv)
def convolve(atom: Atom, read: Reader) -> Affine:
    """The convolution with a kernel that holds no variable."""
    left, right = np.indices([argument.size for argument in atom.args])
    return _entry_products(atom, read, left, right).pooled(left + right, atom.size)


def _entry_products(atom: Atom, read: Reader, *entries: Array) -> Affine:
    """The products of the two arguments' entries at broadcast places."""
    pair = zip(atom.args, np.broadcast_arrays(*entries), strict=True)
    factor, other = sorted(
        (read(argument).gathered(where) for argument, where in pair), key=lambda a: len(a.terms)
    )
    return other.times(factor.constant_part)


def _left_product(
    read: Reader,
    factor: cp.Expression,
    shape: Sequence[int],
    flipped: bool,
    operand: Affine,
    columns: int,
) -> Affine:
    """`factor` in `shape`, transposed if `flipped`, times a matrix of `columns` columns."""
    size = shape[flipped] * columns
    if (constant := read.constant(factor)) is not None:
        matrix = constant.reshape(shape).T if flipped else constant.reshape(shape)
        return operand.mapped(sp.kron(matrix, sp.eye_array(columns)) if columns > 1 else matrix)
    if (stack := read.sparse_rounds(factor, shape, flipped)) is not None:
        return operand.through(SparseProduct(stack, size, columns))
    matrices = read.coefficient(factor).shaped(*shape)
    return operand.through(Product(matrices.map(_flip) if flipped else matrices, size, columns))


def _flip(matrices: Array) -> Array:
    return np.ascontiguousarray(matrices.mT)
