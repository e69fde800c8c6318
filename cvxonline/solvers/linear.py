"""The deepest point of a polyhedron, by HiGHS."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from cvxonline.core.errors import SolverError
from cvxonline.core.primitives import Array

_OPTIONS = {
    "time_limit": 60.0,
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
}


class Depth(NamedTuple):
    """The centre and radius of a largest ball, and the constraints that limit it."""

    point: Array
    radius: float
    limiting: Array


def deepest_point(matrix: Array, upper: Array, size: float) -> Depth:
    """The largest ball, up to radius `size`, in matrix @ x <= upper; rows have unit length.

    The radius is negative if there is no such x.
    """
    height, width = matrix.shape
    answer = linprog(
        np.append(np.zeros(width), -1.0),
        np.column_stack([matrix, np.ones(height)]),
        upper / size,
        bounds=[(None, None)] * width + [(None, 1.0)],
        options=_OPTIONS,
    )
    if not answer.success:
        raise SolverError(f"HiGHS found no point inside the feasible set: {answer.message}")
    return Depth(answer.x[:-1] * size, answer.x[-1] * size, answer.ineqlin.marginals < -1e-9)
