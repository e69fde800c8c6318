"""A small conic program of unit size, solved from cold for one set of vectors after another."""

from __future__ import annotations

from functools import cache, cached_property
from typing import Any, NamedTuple

import clarabel
import numpy as np
import scipy.sparse as sp
from clarabel import SolverStatus

from cvxonline.core.primitives import Array
from cvxonline.losses.operators import ConstantMatrix
from cvxonline.solvers.calls import ANSWERED, OPTIONS, clarabel_settings
from cvxonline.solvers.dense import Flattened, Polyhedron, may_suit, polyhedron

# DAQP's dense factors are quicker than Clarabel's sparse ones up to about so many variables.
MOST_DENSE = 300
# The gap that a solver aims at, at how many times that it may stall, and an error that is no use.
_GAP, _STALLED, _USELESS = 1e-10, 1e3, 3e-4
# Clarabel's settings, in turn. The first are quick.
_ATTEMPTS: tuple[dict[str, Any], ...] = (
    # On exponential and power cones it changes its scaling once steps are short, and not tiny.
    {
        "iterative_refinement_enable": False,
        "max_step_fraction": 0.99,
        "min_switch_step_length": 0.5,
    },
    {"max_step_fraction": 0.9},  # longer steps stall on a curved cone in every third solve
    {"max_step_fraction": 0.8, "tol_gap_abs": 1e-8, "tol_gap_rel": 1e-8, "tol_feas": 1e-8},
    {"max_step_fraction": 0.5, "static_regularization_constant": 1e-6},  # the most cautious
)
# Without curved cones, the first attempt's steps go this share of the way to the edge.
_LONGEST_STRAIGHT = 0.9999
_EMPTY = SolverStatus.PrimalInfeasible, SolverStatus.AlmostPrimalInfeasible
_UNBOUNDED = SolverStatus.DualInfeasible, SolverStatus.AlmostDualInfeasible
_LINEAR = clarabel.ZeroConeT, clarabel.NonnegativeConeT


class Cones(NamedTuple):
    """offset + matrix @ v lies in Clarabel's cones `kinds`; for many rounds, in each of them."""

    matrix: ConstantMatrix
    offset: Array
    kinds: list[Any]


class Answer(NamedTuple):
    """A minimiser, its value, and about how far that may be from the minimum; or a `failure`."""

    v: Array
    value: float
    doubt: float
    failure: str = ""


class Limits:
    """`Cones` without their offset. The matrix is dense if it has at most `MOST_DENSE` columns."""

    def __init__(self, matrix: ConstantMatrix, kinds: list[Any]) -> None:
        self.matrix, self.kinds = matrix, kinds
        self.is_linear = all(isinstance(each, _LINEAR) for each in kinds)

    @cached_property
    def is_equal(self) -> Array:
        """Which rows are equalities, if all are linear."""
        is_zero = np.array([isinstance(each, clarabel.ZeroConeT) for each in self.kinds])
        return is_zero.repeat([each.dim for each in self.kinds])

    @cached_property
    def rows(self) -> Polyhedron | Flattened:
        """Linear rows with a dense matrix, as DAQP takes them."""
        return polyhedron(self.matrix, self.is_equal)

    @cached_property
    def negated(self) -> sp.csc_array:
        """The matrix as Clarabel takes it."""
        return _by_columns(-self.matrix)


class Repeated:
    """Minimise v'Hv/2 + slope @ v within some limits, aiming at a `gap`."""

    def __init__(self, hessian: ConstantMatrix, limits: Limits, gap: float = _GAP) -> None:
        self._limits, self._gap, self._curvature = limits, gap, float(abs(hessian).max())
        self._hessian = hessian / (self._curvature or 1.0)
        self._dense, is_dense = None, limits.is_linear and not sp.issparse(limits.matrix)
        if is_dense and may_suit(self._hessian, int(limits.is_equal.sum())):
            self._dense = limits.rows.factored(self._hessian)
        self._solver: clarabel.DefaultSolver | None = None

    def solve(self, slope: Array, offset: Array) -> Answer | None:
        """None if nothing is feasible."""
        if self._dense and (found := self._exactly(slope, offset)):
            return found
        try:
            return self._conically(slope, offset)
        except (KeyboardInterrupt, SystemExit, Exception):
            raise
        except BaseException as error:  # a panic in Clarabel is no Exception
            return Answer(np.nan * slope, np.inf, np.inf, f"Clarabel failed: {error}")

    def _conically(self, slope: Array, offset: Array) -> Answer | None:
        unit, answers = max(self._curvature, np.abs(slope).max()) or 1.0, []
        share, accuracy = self._curvature / unit, _STALLED * self._gap
        for attempt in range(len(_ATTEMPTS)):
            answers.append(last := self._answer(share, slope / unit, offset, attempt))
            status = last.status
            is_sure = status == SolverStatus.Solved or (attempt and status == _EMPTY[0])
            if is_sure or _error(last) < accuracy:
                break
        error = _error(best := min(answers, key=_error) if attempt else last)
        v, value = np.array(best.x), best.obj_val
        if error < _USELESS:
            return Answer(v, unit * value, unit * (error + accuracy) * (1 + abs(value)))
        hint = " The cost may be unbounded below: bound the set." * (status in _UNBOUNDED)
        failure = f"Clarabel stopped with the status {status}.{hint}"
        return None if status in _EMPTY else Answer(v, np.inf, np.inf, failure)

    def _exactly(self, slope: Array, offset: Array) -> Answer | None:
        """DAQP's answer, if it has one."""
        unit = self._curvature or np.abs(slope).max() or 1.0
        if not (found := self._dense and self._dense.solve(slope / unit, offset)):
            return None
        v, value = found
        return Answer(v, unit * value, unit * _STALLED * self._gap * (1 + abs(value)))

    def _answer(
        self, share: float, slope: Array, offset: Array, attempt: int
    ) -> clarabel.DefaultSolution:
        """The first attempt reuses a solver that was set up on zeros, so no solve marks another."""
        limits = self._limits

        def posed(hessian: sp.csc_array, slope: Array, offset: Array) -> clarabel.DefaultSolver:
            problem = hessian, slope.tolist(), limits.negated, offset.tolist(), limits.kinds
            return clarabel.DefaultSolver(*problem, _settings(attempt, self._gap, limits.is_linear))

        if not attempt:
            solver = self._solver or posed(self._triangle, 0 * slope, 0 * offset)
            self._solver = None
            if solver.is_data_update_allowed():
                entries = (share * self._triangle.data).tolist()
                solver.update(P=entries, q=slope.tolist(), b=offset.tolist())
                found = solver.solve()
                # A failure may leave NaN in its workspace.
                self._solver = solver if found.status in ANSWERED else None
                return found
        return posed(share * self._triangle, slope, offset).solve()

    @cached_property
    def _triangle(self) -> sp.csc_array:
        return _by_columns(self._hessian, is_upper=True)


@cache
def _settings(attempt: int, gap: float, is_linear: bool) -> clarabel.DefaultSettings:
    own = OPTIONS["CLARABEL"] | {"tol_gap_abs": gap, "tol_gap_rel": gap} | _ATTEMPTS[attempt]
    if is_linear and not attempt:
        own["max_step_fraction"] = _LONGEST_STRAIGHT
    # The longest steps leave the point less accurate than its gap.
    own["max_step_fraction"] = min(own["max_step_fraction"], 1.0 if gap >= _GAP else 0.95)
    return clarabel_settings(**own)


def _error(answer: clarabel.DefaultSolution) -> float:
    gap = abs(answer.obj_val - answer.obj_val_dual) / (1 + abs(answer.obj_val))
    error = gap + answer.r_prim + answer.r_dual
    return error if error < np.inf else np.inf


def _by_columns(matrix: ConstantMatrix, is_upper: bool = False) -> sp.csc_array:
    """SciPy's own route from a dense matrix takes as long as the solve."""
    if sp.issparse(matrix):
        return sp.csc_array(sp.triu(matrix) if is_upper else matrix)
    columns, rows = (matrix.T != 0).nonzero()
    if is_upper:
        columns, rows = columns[rows <= columns], rows[rows <= columns]
    starts = columns.searchsorted(np.arange(matrix.shape[1] + 1))
    return sp.csc_array((matrix[rows, columns], rows, starts), shape=matrix.shape)
