"""CVXPY problems that are reduced one at a time, and solved as one.

CVXPY's memory grows faster than a problem's expressions do. A solver's arrays are far smaller.
"""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy, deepcopy
from functools import reduce
from operator import add
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxonline.core.primitives import Array
from cvxonline.declaration.compatibility import compiled, first_column
from cvxonline.solvers.calls import OPTIONS, Outcome, stop_if_interrupted
from cvxonline.solvers.watched import watched_data

# CVXPY's names for the cones, in the order of their rows.
_CONES = "zero", "nonneg", "soc", "psd", "exp", "p3d", "pnd"
# For each solver, how to read its point and its status.
_ANSWERS = {
    "ECOS": lambda answer: (answer["x"], answer["info"]["exitFlag"]),
    "SCS": lambda answer: (answer["x"], answer["info"]["status_val"]),
    "CLARABEL": lambda answer: (np.array(answer.x), str(answer.status)),
}


class Stack:
    """The sum of some objectives under all their constraints, for ECOS, SCS or Clarabel."""

    def __init__(self, solver: str, options: Mapping[str, Any]) -> None:
        self._solver, self._options = solver, deepcopy(OPTIONS[solver] | dict(options))
        self._parts: list[dict[str, Any]] = []
        self._columns: list[Array] = []
        self._width, self._constant = 0, 0.0

    def add(self, problem: cp.Problem, variable: cp.Variable) -> None:
        """Keep a problem's arrays. Raises CVXPY's `SolverError` if the solver does not take it."""
        data, chain, inverse = compiled(problem, self._solver, self._options)
        self._interface, width = chain.solver, len(data["c"])
        self._columns.append(self._width + first_column(data, variable) + np.arange(variable.size))
        self._width += width
        self._constant += float(inverse[-1][cp.settings.OFFSET])
        # Only ECOS keeps its equalities apart.
        rows = [(data[a], data[b]) for a, b in ("Ab", "Gh") if data.get(a) is not None]
        matrices, offsets = zip(*rows, strict=True)
        part = {"A": sp.vstack(matrices, "csr"), "b": np.concatenate(offsets), "c": data["c"]}
        self._parts.append(
            part | {"P": data.get("P", sp.csc_array((width, width))), "dims": data["dims"]}
        )

    def solve(self, ties: sp.csr_array) -> tuple[Array, Outcome] | None:
        """The variables end to end, given `ties` @ them = 0, if the solver found any."""
        columns = np.concatenate(self._columns)
        data = self._joined(ties @ sp.eye_array(self._width, format="csr")[columns])
        if self._solver == cp.CLARABEL:
            settings = self._interface.parse_solver_opts(False, self._options)
            answer = watched_data("all the rounds", data, settings)
            self._left = np.array(answer.x), np.array(answer.z)[data["rows"][ties.shape[0] :]]
        else:
            answer = self._interface.solve_via_data(data, False, False, self._options)
        stop_if_interrupted(self._solver, answer)
        point, code = _ANSWERS[self._solver](answer)
        status = self._interface.STATUS_MAP.get(code)
        if status not in cp.settings.SOLUTION_PRESENT or not np.isfinite(point).all():
            return None
        value = self._constant + point @ (data["c"] + data["P"] @ point / 2)
        return point[columns], Outcome("solved", float(value), status != cp.USER_LIMIT)

    def unpack(self, problem: cp.Problem) -> None:
        """Give Clarabel's answer to each problem in turn, made anew since none has been kept."""
        data, chain, inverse = compiled(problem, self._solver, self._options)
        (x, z), (height, width) = self._left, data["A"].shape
        own = SimpleNamespace(status="Solved", solve_time=0.0, iterations=0, obj_val=0.0)
        own.x, own.z, self._left = x[:width], z[:height], (x[width:], z[height:])
        problem.unpack(chain.invert(own, inverse))

    def _joined(self, ties: sp.csr_array) -> dict[str, Any]:
        own = {key: [part.pop(key) for part in self._parts] for key in list(self._parts[0])}
        dims, count = copy(own["dims"][0]), ties.shape[0]
        for cone in _CONES:
            setattr(dims, cone, reduce(add, (getattr(each, cone) for each in own["dims"])))
        dims.zero += count
        order = np.concatenate([np.zeros(count), *map(_cone_by_row, own["dims"])])
        order = np.argsort(order, kind="stable")
        matrix = sp.vstack([ties, sp.block_diag(own["A"], "csr")], "csr")[order]
        offset = np.concatenate([np.zeros(count), *own["b"]])[order]
        data = {"c": np.concatenate(own["c"]), "P": sp.block_diag(own["P"], "csc"), "dims": dims}
        cut = dims.zero if self._solver == "ECOS" else len(offset)
        data |= {"A": matrix[:cut].tocsc(), "b": offset[:cut], "rows": np.argsort(order)}
        return data | {"G": matrix[cut:].tocsc(), "h": offset[cut:]}


def _cone_by_row(dims: Any) -> Array:
    triangles = sum(order * (order + 1) // 2 for order in dims.psd)
    counts = dims.zero, dims.nonneg, sum(dims.soc), triangles, 3 * dims.exp, 3 * len(dims.p3d)
    return np.repeat(np.arange(len(_CONES)), [*counts, sum(len(each) + 1 for each in dims.pnd)])
