"""What an atom such as `lambda_max` asks of the variables, as its matrix must be symmetric.

A matrix is affine, so an entry that equals its mirror image at a random point does so everywhere.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from cvxonline.core.errors import DeclarationError
from cvxonline.core.primitives import Array
from cvxonline.declaration.attributes import asymmetric_entries
from cvxonline.declaration.layout import Layout
from cvxonline.declaration.model import Declaration, Symmetry
from cvxonline.declaration.trees import excerpt, leaves, nodes, substituted, symmetric_arguments
from cvxonline.losses.block import Block
from cvxonline.losses.coefficients import evaluate, schedule
from cvxonline.losses.cones import Zero, read_constraints
from cvxonline.losses.reader import Reader

# Rounds made up for a problem that has no data yet: enough to show what changes between them.
_MADE_UP = 2


def with_symmetry(declaration: Declaration) -> Declaration:
    """The declaration with the symmetry that its atoms imply."""
    if declaration.symmetry is not None:
        return declaration
    losses = [_matrices(declaration, [g.expression], g.data) for g in declaration.blocks]
    limits = _matrices(declaration, declaration.constraints, declaration.data.arrays)
    matrices, layout = [*chain(*losses), *limits], declaration.lifted_layout
    # Every entry of the point weighs alike in the matrices, so that none hides another.
    units = np.min(
        [np.full(layout.dimension, np.inf), *(each.units() for each in matrices)], axis=0
    )
    start = _random_point(layout) * np.where(units < np.inf, units, 1.0)
    steady, moving, exempt = [], [], set()
    for matrix in matrices:
        pattern = matrix.asymmetric_at(start)
        if not pattern.any():
            continue
        busiest = int(pattern.reshape(len(pattern), -1).sum(axis=1).argmax())
        constraint = _equal_to_mirror(matrix.in_round(busiest), pattern[busiest])
        left = matrix.asymmetric_at(_solution(declaration, [constraint], start))
        if left[busiest].any():
            continue  # no decision makes it symmetric, which reading it reports
        if not left.any() and (pattern == pattern[busiest]).all():
            steady.append(constraint)
        elif matrix.is_made_up:
            continue  # reading it refuses any round in which it is not symmetric
        elif matrix.data is declaration.data.arrays:
            moving.append(_equal_to_mirror(matrix.expression, pattern.max(axis=0)))
            exempt.add(id(matrix.expression))
        else:
            raise _differs(matrix)
    _require_alike(declaration, losses, limits, start)
    point = _values(layout, _solution(declaration, steady, start))
    symmetry = Symmetry(steady, point, frozenset(exempt))
    return replace(declaration, constraints=declaration.constraints + moving, symmetry=symmetry)


def none_implied(layout: Layout) -> Symmetry:
    """The symmetry of variables that are free, as a move is."""
    return Symmetry([], _values(layout, _random_point(layout)), frozenset())


class _Matrix:
    """A matrix that must be symmetric, with its rounds of data."""

    def __init__(
        self, declaration: Declaration, expression: cp.Expression, data: Mapping[int, Any]
    ) -> None:
        self.declaration, self.expression, self.data = declaration, expression, data
        self._changing = [each for each in nodes([expression]) if id(each) in data]
        self.is_made_up = any(not data[id(each)].shape[0] for each in self._changing)
        if self.is_made_up:
            rng = np.random.default_rng(1)
            self.data = {id(each): _made_up(each.shape, rng) for each in self._changing}

    def asymmetric_at(self, flat: Array) -> Array:
        """For each round, the entries that differ from their mirror images at a point."""
        declaration = self.declaration
        (placed,) = substituted([self.expression], _values(declaration.lifted_layout, flat))
        entries = Reader(declaration.layout, self.data, declaration.fixed).coefficient(placed)
        values = evaluate(schedule([entries]), self.data)[entries]
        return asymmetric_entries(values.reshape(-1, *self.expression.shape))

    def units(self) -> Array:
        """The value at which each entry of the flat vector weighs as much as the offset."""
        reader = Reader(self.declaration.lifted_layout, {}, self.declaration.fixed)
        rows, offset = _linear(reader, [cp.Zero(self.in_round(0))])
        with np.errstate(divide="ignore"):
            return (np.abs(offset).max() or 1.0) / abs(rows).max(axis=0).toarray()

    def in_round(self, position: int) -> cp.Expression:
        """The matrix with one round's data as constants."""
        rows = {id(each): (self.data[id(each)][[position]], each.shape) for each in self._changing}
        constants = {
            key: cp.Constant((row.toarray() if sp.issparse(row) else row).reshape(shape))
            for key, (row, shape) in rows.items()
        }
        return substituted([self.expression], constants)[0]


def _matrices(
    declaration: Declaration, roots: list[cp.Expression], data: Mapping[int, Any]
) -> list[_Matrix]:
    found = (each for node in nodes(roots) for each in symmetric_arguments(node))
    return [_Matrix(declaration, each, data) for each in found if leaves([each], cp.Variable)]


def _made_up(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Rounds that are symmetric where they are square, as such data mostly is."""
    values = rng.uniform(1, 2, (_MADE_UP, *shape))
    return values + values.mT if len(shape) > 1 and shape[-1] == shape[-2] else values


def _equal_to_mirror(matrix: cp.Expression, entries: Array) -> cp.Constraint:
    *batch, rows, columns = np.nonzero(np.triu(entries))
    return matrix[(*batch, rows, columns)] == matrix[(*batch, columns, rows)]


def _solution(declaration: Declaration, equalities: Sequence[cp.Constraint], start: Array) -> Array:
    """The point nearest `start` that meets some equalities, if any does."""
    if not equalities:
        return start
    rows, offset = _linear(Reader(declaration.lifted_layout, {}, declaration.fixed), equalities)
    misses, rows = rows @ start + offset, rows @ sp.diags_array(start)
    sizes = abs(rows).sum(axis=1)
    shrink = sp.diags_array(1 / np.where(sizes > 0, sizes, 1.0))
    return start * (1 - lsqr(shrink @ rows, shrink @ misses, atol=0, btol=0, conlim=0)[0])


def _linear(reader: Reader, equalities: Sequence[cp.Constraint]) -> tuple[sp.csr_array, Array]:
    """Equalities without data, as `rows @ x + offset == 0`."""
    block = Block.of(read_constraints(reader, equalities), {}, 1)
    sides = [node.argument for node in block.program.nodes if node.rule is Zero]
    rows = sp.vstack([block.explicit(each)[None] for each in sides], format="csr")
    return rows, np.concatenate([block.offset(each)[0] for each in sides])


def _random_point(layout: Layout) -> Array:
    return np.random.default_rng(0).uniform(1, 2, layout.dimension)


def _values(layout: Layout, flat: Array) -> dict[int, cp.Constant]:
    return {id(v): cp.Constant(layout.extract(flat, k)) for k, v in enumerate(layout.variables)}


def _require_alike(
    declaration: Declaration, losses: list[list[_Matrix]], limits: list[_Matrix], start: Array
) -> None:
    """Refuse a sequence in which only some losses ask for a symmetry: the set is one for all."""
    asking = [[each for each in own if each.asymmetric_at(start).any()] for own in losses]
    for own in asking if len(losses) > 1 and any(asking) else ():
        pairs = ((each.in_round(0), each.asymmetric_at(start)[0]) for each in own + limits)
        equalities = [_equal_to_mirror(matrix, entries) for matrix, entries in pairs]
        point = _solution(declaration, equalities, start)
        for other in (each for others in asking for each in others):
            if other.asymmetric_at(point).any():
                raise _differs(other)


def _differs(matrix: _Matrix) -> DeclarationError:
    return DeclarationError(
        f"{excerpt(matrix.expression)} must be symmetric where it stands, which asks something of "
        "the variables that other rounds do not. Declare the matrix variable with symmetric=True."
    )
