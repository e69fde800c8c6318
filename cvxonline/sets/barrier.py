"""A self-concordant barrier for a set's inequalities, for learners that do not project."""

from functools import cached_property
from itertools import product
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxonline.core.errors import Error
from cvxonline.core.primitives import Array, norm
from cvxonline.declaration.layout import Layout
from cvxonline.losses.block import Block
from cvxonline.losses.reader import Reader
from cvxonline.losses.rounds import Oracles, oracle_class
from cvxonline.sets.description import Description, Shape, ShapeKind
from cvxonline.sets.domain import Domain

# The ball of a 1-norm has a facet for each pattern of signs.
_LONGEST_L1 = 10
_NO_BARRIER = (
    "Newton steps need a barrier for the feasible set, and there is one only for linear, "
    "quadratic, second-order cone and semidefinite constraints on the decision itself, and for "
    f"the 1-norm of up to {_LONGEST_L1} entries. Use OMGD."
)
# A row with less than this share of its length along the affine hull is constant on it.
_ALONG_HULL = 1e-10


class Barrier:
    """phi, finite exactly on the set's relative interior. It is 0 for an affine set.

    Attributes:
        nu: Its parameter: the number of logarithms in it.
        block: Its program, for many points at once.
    """

    def __init__(self, constraints: Block, domain: Domain) -> None:
        if constraints.program.dimension > domain.dimension:
            raise Error(_NO_BARRIER)
        x, description = cp.Variable(domain.dimension), Description(constraints)
        offsets = description.offsets(constraints)[0]

        def affine(rows: sp.csr_array) -> cp.Expression:
            return rows[:, : domain.dimension] @ x + rows @ offsets

        rows = description.inequalities
        normals = rows[:, : domain.dimension].toarray()
        # A constant row limits nothing, and may leave no room.
        rows = rows[norm(domain.tangent(normals)) > _ALONG_HULL * norm(normals)]
        terms = [(-cp.sum(cp.log(-affine(rows))), rows.shape[0])] if rows.shape[0] else []
        terms += [
            _term(shape, affine(shape.inner), -affine(shape.level)[0], x)
            for shape in description.shapes
        ]
        self.nu = float(sum(count for _, count in terms))
        expression = sum((term for term, _ in terms), 0.0 * x[0])
        self.block = Block.of(Reader(Layout((x,)), {}, {}).program(expression), {}, 1)

    def __getstate__(self) -> dict[str, Any]:
        # A generated class does not pickle, and is quick to make again.
        return {"nu": self.nu, "block": self.block}

    @cached_property
    def oracles(self) -> Oracles:
        """Its code for one point."""
        no_constants: Any = SimpleNamespace(table=lambda name: np.zeros(0))
        return oracle_class(self.block)(self.block.values.values(), no_constants)

    def value(self, x: Array) -> float:
        """phi(x)."""
        return self.oracles.value_at(0, x)

    def gradient(self, x: Array) -> Array:
        """Its gradient."""
        return self.oracles.gradient_at(0, x)

    def hessian(self, x: Array) -> Array:
        """Its Hessian."""
        return self.oracles.hessian_at(0, x)


def _term(
    shape: Shape, inner: cp.Expression, room: cp.Expression, x: cp.Variable
) -> tuple[cp.Expression, int]:
    if shape.kind is ShapeKind.SQUARES:
        return -cp.log(room - cp.sum_squares(inner)), 1
    if shape.kind is ShapeKind.NORM and not shape.level[:, : x.size].nnz:
        x.value = np.zeros(x.size)
        return -cp.log(room.value**2 - cp.sum_squares(inner)), 1
    if shape.kind is ShapeKind.NORM:
        return -cp.log(room) - cp.log(room - cp.quad_over_lin(inner, room)), 2
    if shape.kind is ShapeKind.L1 and inner.size <= _LONGEST_L1:
        signs = np.array(list(product((-1.0, 1.0), repeat=inner.size)))
        return -cp.sum(cp.log(room - signs @ inner)), len(signs)
    if shape.kind not in (ShapeKind.EIGENVALUE, ShapeKind.SPECTRAL):
        raise Error(_NO_BARRIER)
    matrix = inner.reshape((shape.height, inner.size // shape.height), order="C")
    if shape.kind is ShapeKind.SPECTRAL:
        height, width = matrix.shape
        matrix = cp.bmat(
            [[np.zeros((height, height)), matrix], [matrix.T, np.zeros((width, width))]]
        )
    return -cp.log_det(room * np.eye(matrix.shape[0]) - matrix), matrix.shape[0]
