"""Quadratic forms, alone and over a variable denominator."""

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.quad_form import QuadForm

from cvxonline.core.primitives import Array, diagonal, matmul, outer, scale_rows, total
from cvxonline.core.spectra import factored
from cvxonline.declaration.compatibility import decomp_quad
from cvxonline.losses.affine import Affine, places
from cvxonline.losses.atoms.powers import Square, magnitude_power
from cvxonline.losses.coefficients import Coefficient
from cvxonline.losses.operators import block_diagonal
from cvxonline.losses.reader import Reader
from cvxonline.losses.rules import HUGE, Rowwise, Setting, interior, on_half_line, rule

# A sparse matrix of a higher order is factored, so that it is never made dense.
_LARGEST_DENSE_FORM = 500


@rule(QuadForm)
class QuadraticForm(Rowwise):
    """u' P u."""

    quadratic = True

    @classmethod
    def lower(cls, atom: Atom, read: Reader) -> Affine:
        vector, matrix = atom.args
        width = vector.size
        if not read.has_variables(vector):
            entries = read.coefficient(vector).map(_self_outer, size=width**2)
            return read(matrix).times(entries).row_sums(width**2)
        sign = 1.0 if atom.is_atom_convex() else -1.0
        if sp.issparse(constant := read.constant(matrix)) and width > _LARGEST_DENSE_FORM:
            return _sparse_form(read, read(vector), sign * (constant + constant.T) / 2).times(sign)
        form = read(matrix).times(sign).constant_part.shaped(width, width)
        return cls.of(read, read(vector), form, width).times(sign)

    @classmethod
    def of(cls, read: Reader, rows: Affine, form: Coefficient, width: int) -> Affine:
        """The form on each row, for a positive semidefinite matrix."""
        return read.node(cls, rows, form.map(_symmetric_part), width=width)

    @staticmethod
    def value(u: Array, form: Array) -> Array:
        return total(matmul(u, form) * u)

    @staticmethod
    def slope(u: Array, form: Array) -> Array:
        return matmul(u + u, form)

    @staticmethod
    def curvature(u: Array, form: Array) -> Array:
        return scale_rows(np.full_like(u, 2.0), form[..., None, :, :])

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> cp.Expression:
        squares = cp.square(form_roots(np.asarray(settings[0])) @ u.flatten(order="C"))
        return sp.kron(sp.eye_array(u.shape[0]), np.ones((1, u.shape[1])), "csr") @ squares


def form_roots(forms: Array) -> sp.csr_array:
    """For each positive semidefinite P, an R with R'R == P, along the diagonal of one matrix."""
    return block_diagonal(factored(forms)[0])


def _self_outer(vectors: Array) -> Array:
    return outer(vectors, vectors).reshape(*vectors.shape[:-1], -1)


def _symmetric_part(matrices: Array) -> Array:
    return (matrices + matrices.mT) / 2


def _sparse_form(read: Reader, vector: Affine, form: sp.sparray) -> Affine:
    if form.count_nonzero() == np.count_nonzero(form.diagonal()):
        return read.node(Square, vector).times(form.diagonal()).row_sums(vector.size)
    # CVXPY drops pivots that are small beside the largest, so the diagonal is scaled to about 1.
    units = np.ldexp(1.0, np.frexp(form.diagonal())[1] // 2)
    scale, root, _ = decomp_quad(sp.diags_array(1 / units) @ form @ sp.diags_array(1 / units))
    squares = read.node(Square, vector.times(units).mapped(sp.csr_array(root.T)))
    return squares.row_sums(squares.size).times(scale)


def last_entry(u: Array) -> Array:
    """1 at the end of a row of `u`, else 0."""
    return 1.0 * (np.arange(u.shape[-1]) == u.shape[-1] - 1)


@rule(cp.quad_over_lin)
class QuadOverLin(Rowwise):
    """The sum of squares over a denominator; `sum_squares` has the denominator 1."""

    homogeneous = True

    @classmethod
    def lower(cls, atom: Atom, read: Reader) -> Affine:
        (rows, width), denominator = read.along_axis(atom), atom.args[1]
        if not read.has_variables(denominator):
            inverse = read.coefficient(denominator).map(_positive_inverse)
            return magnitude_power(read, rows, 2.0).row_sums(width).times(inverse)
        read.require_nonnegative(denominator)
        order = np.column_stack([places((atom.size, width)), np.full(atom.size, rows.size)])
        joined = Affine.stack([rows, read(denominator)]).gathered(order)
        return read.node(cls, joined, width=width + 1)

    @staticmethod
    def value(u: Array) -> Array:
        squares, below = total(u[..., :-1] ** 2), on_half_line(u[..., -1:])
        return np.where((below == 0.0) & (squares > 0.0), HUGE, squares / interior(below))

    @staticmethod
    def slope(u: Array) -> Array:
        last = last_entry(u)
        ratios = u * (1.0 - last) / interior(u[..., -1:])
        return 2.0 * ratios - total(ratios * ratios) * last

    @staticmethod
    def curvature(u: Array) -> Array:
        last, below = last_entry(u), interior(u[..., -1:])
        ratios, corner = u * (1.0 - last) / below, 2.0 * last / below
        square = 2.0 * (1.0 - last) / below + total(ratios * ratios) * corner
        return diagonal(square) - outer(ratios, corner) - outer(corner, ratios)

    @classmethod
    def inside(cls, u: Array, *settings: Setting) -> Array:
        return np.where(last_entry(u) > 0, interior(u), u)

    @classmethod
    def declare(cls, u: cp.Expression, *settings: Setting) -> list[cp.Expression]:
        return [cp.quad_over_lin(row[:-1], row[-1]) for row in u]


def _positive_inverse(values: Array) -> Array:
    return np.where(values > 0, 1.0 / values, np.nan)
