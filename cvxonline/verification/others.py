"""The values that the variables outside the decision take beside each round's decision."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy.linalg import pinv

from cvxonline.core.arrays import quietly, read_only
from cvxonline.core.errors import SolverError
from cvxonline.core.primitives import Array
from cvxonline.declaration.model import Declaration
from cvxonline.declaration.trees import label, leaves
from cvxonline.losses.block import Block
from cvxonline.losses.cones import read_constraints
from cvxonline.losses.reader import Reader
from cvxonline.verification.lens import Lens
from cvxonline.verification.reading import Reading
from cvxonline.verification.replica import Replica

# Equalities fix an entry if no more than this share of it lies outside the span of their rows.
_FIXED = 1e-10
# Equalities of more entries than this are left to a sparse solver.
_LARGEST_INVERSE = 4e6


class Others(Mapping[str, Array]):
    """By name, with rounds along axis 0. Each is worked out on first use.

    Args:
        declaration: The problem as it was written.
        decisions: The flat decision of each round.
        paid: Each round's loss, which gives a solver its unit.
        name: How a message names a round.
    """

    def __init__(
        self, declaration: Declaration, decisions: Array, paid: Array, name: Callable[[int], str]
    ) -> None:
        self._declaration, self._decisions, self._name = declaration, decisions, name
        self._layout, self._sizes = declaration.lifted_layout, np.abs(paid)

    def __iter__(self) -> Iterator[str]:
        return iter(self.variables)

    def __len__(self) -> int:
        return len(self.variables)

    def __contains__(self, name: object) -> bool:
        return name in self.variables

    @quietly
    def __getitem__(self, name: str) -> Array:
        position = self._layout.position(self.variables[name]) or 0
        if np.isnan(values := self._layout.extract(self._defined, position)).any():
            values = self._layout.extract(self._solved, position)
        return read_only(values)

    @cached_property
    def variables(self) -> dict[str, cp.Variable]:
        """The variables by name. One without a name of its own is aux1, aux2, and so on."""
        taken, others = self._declaration.layout.names, self._declaration.responding
        own = [
            f"aux{k + 1}" if each.name() == f"var{each.id}" else each.name()
            for k, each in enumerate(others)
        ]
        return {
            name if (taken + own).count(name) == 1 else f"{name} ({len(taken) + k + 1})": others[k]
            for k, name in enumerate(own)
        }

    @cached_property
    def _defined(self) -> Array:
        """Lifted points, with NaN for each entry that the equalities leave open."""
        declaration, (count, decided) = self._declaration, self._decisions.shape
        lifted = np.pad(self._decisions, [(0, 0), (0, self._layout.dimension - decided)])
        lifted[:, decided:], data = np.nan, declaration.data.arrays
        equalities = [c for c in declaration.constraints if type(c) in _EQUALITIES and c.size]
        if not 0 < sum(each.size for each in equalities) * lifted.shape[1] <= _LARGEST_INVERSE:
            return lifted
        program = read_constraints(Reader(self._layout, data, declaration.fixed), equalities)
        block, arguments = Block.of(program, data, count), [n.argument for n in program.nodes]
        offsets = np.hstack([block.offset(each) for each in arguments])
        links = (link for each in arguments for term in each.terms for link in term.chain)
        rounds = np.arange(count)
        for rows in rounds[:, None] if any(k.coefficient.varies for k in links) else [rounds]:
            own = block.take(rows[:1])
            matrix = np.vstack([own.explicit(each)[None].toarray() for each in arguments])
            sides = -offsets[rows] - self._decisions[rows] @ matrix[:, :decided].T
            lifted[rows, decided:] = sides @ _inverse(matrix[:, decided:]).T
        return lifted

    @cached_property
    def _solved(self) -> Array:
        """Lifted points at which each loss is least, and the rest as near 0 as it can be."""
        declaration, layout, replica = self._declaration, self._layout, Replica(self._declaration)
        is_decided = np.arange(layout.dimension) < self._decisions.shape[1]
        is_charged = is_decided.copy()
        for variable in leaves([block.expression for block in declaration.blocks], cp.Variable):
            is_charged[layout.embedding(layout.position(variable) or 0).indices] = True
        lifted = []
        for t, decision in enumerate(self._decisions):
            unit = next(s for s in (self._sizes[t], self._sizes.max(), 1.0) if 0 < s < np.inf)
            view = Reading(lens := Lens(replica.model([t]), decision, unit))
            point: Array | None = lens.centre
            if is_charged.sum() > is_decided.sum():
                point = view.completed(lens.centre, is_decided, by_loss=True)
            if point is not None and not is_charged.all():
                point = view.completed(point, is_charged, by_loss=False)
            if point is None:
                names = ", ".join(map(label, declaration.responding))
                raise SolverError(
                    f"No solver found values of {names} that meet the constraints at the decision "
                    f"of {self._name(t)}."
                )
            lifted.append(point)
        return np.array(lifted)


_EQUALITIES = cp.constraints.Equality, cp.Zero


def _inverse(matrix: Array) -> Array:
    """A left inverse, with a row of NaN for each column that the rows do not determine."""
    # Balanced, so that no unit decides the rank.
    rows, columns = np.ones((len(matrix), 1)), np.ones(matrix.shape[1])
    for _ in range(8):
        sizes = np.sqrt(np.abs(rows * matrix * columns))
        rows = rows / np.where(sizes.any(axis=1), sizes.max(axis=1), 1.0)[:, None]
        columns = columns / np.where(sizes.any(axis=0), sizes.max(axis=0), 1.0)
    inverse = pinv(balanced := rows * matrix * columns)
    inverse[np.abs(inverse @ balanced - np.eye(len(columns))).max(axis=1) > _FIXED] = np.nan
    return columns[:, None] * inverse * rows.T
