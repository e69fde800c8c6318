"""Which of the ways to solve many problems at once suit a loss and its sets."""

from __future__ import annotations

from enum import StrEnum

import numpy as np

from cvxonline.core.kinds import Route
from cvxonline.losses.program import Program
from cvxonline.losses.ranges import LARGEST_JACOBIAN
from cvxonline.minimise.polyhedral import is_sparse
from cvxonline.minimise.recourse import response_of
from cvxonline.minimise.tails import may_be_monotone
from cvxonline.sets.balls import Ball
from cvxonline.sets.boxes import Space
from cvxonline.sets.domain import Domain
from cvxonline.sets.general import General
from cvxonline.sets.moving import Sets
from cvxonline.solvers.general import LARGEST_NEWTON
from cvxonline.solvers.kinked_parts import suits
from cvxonline.solvers.subspace import has_few_rows, is_small_fit

# From this dimension on, gradient steps are tried before Newton's.
GRADIENTS_FIRST = 60
# Up to this dimension, active sets beat gradient steps even where a projection is a closed form.
_FEW_ENTRIES = 200


class Method(StrEnum):
    """The ways to solve many problems at once."""

    ACTIVE_SET = "the active-set method"
    SIMPLEX = "the simplex method"
    EXTREME = "the set's extreme points"
    FIT = "one equation for each square"
    SUBSPACE = "Newton steps in the span of the rows"
    RELAXED = "steps on the loss alone"
    GRADIENTS = "gradient steps"
    NEWTON = "Newton steps"
    INTERIOR = "interior-point steps"


def is_cut_out(sets: Sets) -> bool:
    """Whether it is one set that only equalities limit, with one unit for all its entries."""
    if not (isinstance(sets, Domain) and sets.is_affine):
        return False
    is_proper = 0 < sets.degrees_of_freedom < sets.dimension
    return is_proper and sets.rows is not None and sets.programs.is_even


def fast_methods(programs: list[Program], sets: Sets, solver: str | None) -> list[Method]:
    """Those that apply, in the order in which they are tried."""
    if solver is not None or any(map(response_of, programs)):
        return []
    is_smooth, is_small = not any(p.kinks for p in programs), sets.dimension <= LARGEST_NEWTON
    has_newton = is_smooth and is_small and sets.has_quadratic_route
    is_flat = is_cut_out(sets)
    is_large = not has_newton or (sets.dimension >= GRADIENTS_FIRST and not is_flat)
    is_radial = isinstance(sets, Ball | Space) and len(programs) == 1
    is_polyhedral = bool(sets.shell) or (sets.route is Route.DAQP and sets.has_quadratic_route)
    is_linear = not any(p.nodes for p in programs)
    is_coupled = not all(node.is_separable for p in programs for node in p.nodes)
    has_faces = has_newton and sets.at(0).rows is not None
    are_suited, is_set_suited = all(map(suits, programs)), suits(sets.constraints(1).program)
    methods = {
        Method.ACTIVE_SET: (
            is_polyhedral
            or (sets.at(0).is_moving and not is_large)
            or (has_faces and (is_coupled or is_flat) and sets.dimension <= _FEW_ENTRIES)
        )
        and is_small
        and not (is_linear and is_sparse(sets.shell or sets))
        and all(program.has_one_hessian for program in programs),
        Method.SIMPLEX: is_polyhedral and is_linear,
        Method.EXTREME: all(map(may_be_monotone, programs))
        and len(programs) == 1
        and sets.diameter < np.inf,
        Method.FIT: is_radial and is_small_fit(programs[0]),
        Method.SUBSPACE: is_smooth and is_radial and has_few_rows(programs[0]),
        # A loss with a domain is steep at its edge, and often keeps clear of the set's own.
        Method.RELAXED: (is_smooth or (are_suited and not is_set_suited))
        and is_small
        and not has_newton
        and (sets.route is Route.CLOSED_FORM or (not is_set_suited and _has_plain_outline(sets)))
        and all(p.has_domain for p in programs),
        Method.GRADIENTS: is_smooth and is_large and sets.route is Route.CLOSED_FORM,
        Method.NEWTON: has_newton,
        Method.INTERIOR: not has_newton
        and sets.dimension <= LARGEST_JACOBIAN
        and are_suited
        and is_set_suited,
    }
    return [method for method, applies in methods.items() if applies]


def _has_plain_outline(sets: Sets) -> bool:
    return isinstance(sets, General) and not sets.has_auxiliary and sets.outline.rows is not None
