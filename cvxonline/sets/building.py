"""From a block of constraints to the feasible set of each of its rounds."""

from contextlib import suppress
from functools import partial

import numpy as np
import scipy.sparse as sp

from cvxonline.core.arrays import quietly
from cvxonline.core.errors import DataError, EmptySetError
from cvxonline.core.primitives import Array
from cvxonline.core.tolerances import MEMBERSHIP
from cvxonline.losses.block import Block
from cvxonline.losses.rewriting import intersected
from cvxonline.losses.simple import linear_constraints
from cvxonline.sets.batches import Families, no_rows
from cvxonline.sets.description import Description
from cvxonline.sets.domain import Domain
from cvxonline.sets.general import General
from cvxonline.sets.linear import Linear, forced, linear_set, side_weights
from cvxonline.sets.polyhedra import RoundPolyhedron
from cvxonline.sets.recognition import LARGEST_DENSE, LARGEST_POLYHEDRON, Recogniser
from cvxonline.sets.round_cones import ConeFamily
from cvxonline.sets.turning import is_flat, turning_nodes, turning_rows
from cvxonline.solvers.linear import Rows

# Above this dimension, a box and one moving row are projected on sooner by their formula.
_LARGEST_SLICE = 200
# Rows that turn are held as dense arrays, up to this many times what a round's set holds anyway.
_MOST_TURNING = 4


class SetBuilder:
    """Makes sets from blocks of one program, whose structure it reads once.

    Args:
        dimension: How many of the program's entries are the decision.
        solver: The solver that the user named, which forces the general route.
    """

    def __init__(self, dimension: int, solver: str | None) -> None:
        self.dimension, self.solver = dimension, solver
        self._recogniser: Recogniser | None = None
        self._first: Recogniser | None = None
        self._families = Families()

    def __call__(self, block: Block, is_passing: bool = False) -> Domain:
        """The set of a block of one round. `General` explains `is_passing`."""
        if block.first_undefined() is not None:
            raise DataError("A constraint has a number that is undefined or infinite.")
        is_new = bool(turning_nodes(block))
        recogniser = Recogniser(Description(block), self.dimension) if is_new else self._rest(block)
        description = recogniser.description
        with np.errstate(invalid="ignore"):
            outline, is_exact = recogniser.recognise(description.offsets(block)[0])
        outline.general = General(block, recogniser, outline, is_exact, self.solver, is_passing)
        return outline if is_exact and self.solver is None else outline.general

    def one(self, block: Block, position: int) -> Domain:
        """The set of one round of a block."""
        return self(block.take(np.array([position])))

    @quietly
    def common(self, block: Block) -> Domain:
        """The decisions that are feasible in every round of a block."""
        builder = SetBuilder(self.dimension, self.solver)
        if block.first_undefined() is not None or not self._is_linear(block):
            whole = builder(intersected(block, self.dimension), is_passing=True)
            if self.solver or (outline := whole.general.outline).degrees_of_freedom:
                return whole
            # Equalities that turn soon leave one point, which has no size to give a frame.
            whole.require_member()
            return outline
        rest, turning = self._rest(block), turning_rows(block)
        matrix = np.vstack([rest.directions.matrix.toarray(), *turning.matrix])
        ends = rest.directions.ends(rest.description.offsets(block))
        lower, upper = map(np.append, ends, turning[1:])
        alone = partial(_recognised, builder, Rows(matrix, lower, upper))
        limits, is_met = Rows(matrix, lower[None], upper[None]), np.array([not self.solver])
        none = no_rows(1, self.dimension)
        domain = builder._made(limits, side_weights(matrix), none, is_met, rest).get(0)
        if domain is None:
            return alone()
        domain.alone = alone
        return domain

    @quietly
    def together(self, block: Block) -> dict[int, Domain]:
        """By position, those of a block's sets that are made at once. None of them is empty."""
        if self.solver or block.first_undefined() == 0:
            return {}
        if not self._is_linear(block):
            cones = self._cone_family(block)
            return cones.sets(block, partial(self.one, block)) if cones else {}
        rest, turning = self._rest(block), turning_rows(block)
        limits, is_met = rest.directions.limits(rest.description.offsets(block))
        is_met &= np.isfinite(turning.matrix.sum(axis=(1, 2)) + turning.upper.sum(axis=1))
        sets = self._made(limits, rest.directions.weights, turning, is_met, rest)
        for position, own in sets.items():
            own.is_moving, own.alone = True, partial(self.one, block, position)
        return sets

    def _made(
        self, limits: Rows, weights: sp.csr_array, turning: Rows, is_wanted: Array, rest: Recogniser
    ) -> dict[int, Domain]:
        """Those of the wanted sets that have a formula, or in which floats find a member."""
        (matrix, lower, upper), count, sets = limits, self.dimension, dict[int, Domain]()
        has_formula = _has_formula(limits) & (not turning.upper.size)
        for k in np.flatnonzero(is_wanted & has_formula).tolist():
            box, row = (lower[k, :count], upper[k, :count]), (lower[k, count:], upper[k, count:])
            with suppress(EmptySetError):
                sets[k] = linear_set(Linear(*box, matrix, *row))
        is_simple = all(len(each.rows) < 2 for each in rest.components)
        is_simple &= turning.upper.shape[1] < 2
        is_left = is_wanted & ~has_formula
        if is_left.any() and count <= (_LARGEST_SLICE if is_simple else LARGEST_POLYHEDRON):
            for rounds, many in self._families(forced(limits, weights), is_left, turning):
                rows = np.flatnonzero(many.found[1]).tolist()
                sets.update((rounds[row], RoundPolyhedron(many, row)) for row in rows)
        return sets

    def _cone_family(self, block: Block) -> ConeFamily | None:
        """None if the sets have a closed form."""
        if not hasattr(self, "_cones"):
            is_tangled = self._whole(block).is_tangled
            self._cones = ConeFamily(self._rest(block), block) if is_tangled else None
        return self._cones

    def _whole(self, block: Block) -> Recogniser:
        """The structure of all the constraints, in the first round that was seen."""
        if self._first is None and turning_nodes(block):
            self._first = Recogniser(Description(block), self.dimension)
        return self._first or self._rest(block)

    def _rest(self, block: Block) -> Recogniser:
        """The structure of the constraints that do not turn."""
        if self._recogniser is None:
            self._recogniser = Recogniser(Description(block, turning_nodes(block)), self.dimension)
        return self._recogniser

    def _is_linear(self, block: Block) -> bool:
        """Whether the sets are polyhedra in the decision alone, with rows that can be dense."""
        turning, count = turning_nodes(block), self.dimension
        if block.program.dimension > count or not all(map(is_flat, turning)):
            return False
        rest = self._rest(block)
        is_small = rest.directions.matrix.shape[0] * count <= LARGEST_DENSE**2
        entries = sum(node.size for node in turning) * count
        if not is_small or rest.description.shapes:
            return False
        if entries <= _MOST_TURNING * block.program.floats_per_round:
            return True
        held = sum(len(each.rows) * len(each.entries) for each in self._whole(block).components)
        return entries <= _MOST_TURNING * held


def _recognised(builder: SetBuilder, rows: Rows) -> Domain:
    return builder(linear_constraints(*rows))


def _has_formula(limits: Rows) -> Array:
    """Which are boxes or simplices. Their formulas are quick, and some learners need them."""
    matrix, lower, upper = limits
    if len(matrix) != 1 or np.ptp(matrix) > 0:
        return np.full(len(lower), not len(matrix))
    mass = upper[:, -1] / matrix[0, 0] - lower[:, :-1].sum(axis=1)
    narrowest = (upper - lower)[:, :-1].min(axis=1)
    is_uncapped = (narrowest >= (1 - MEMBERSHIP) * mass) & (narrowest > 0) & (mass < np.inf)
    return is_uncapped & (lower[:, -1] == upper[:, -1])
