"""A small conic program of unit size, solved from cold for one set of vectors after another."""

from __future__ import annotations

from functools import cache, cached_property
from typing import Any, NamedTuple

import clarabel
import daqp
import numpy as np
import scipy.sparse as sp
from clarabel import SolverStatus

from cvxonline.core.primitives import Array
from cvxonline.losses.operators import ConstantMatrix
from cvxonline.solvers.calls import ANSWERED, OPTIONS, clarabel_settings
from cvxonline.solvers.quadratic import EQUALITY, FAR

# DAQP's dense factors are quicker than Clarabel's sparse ones up to about so many variables: with
# curvature in every direction, and without.
MOST_DENSE, _MOST_FLAT = 300, 64
_DAQP = {"primal_tol": 1e-12, "eps_prox": 0.0, "eq_reduction": -1}
# Where curvature is missing, so many proximal steps of this stiffness may bring the slope to this.
_PROXIMAL_STEPS, _STIFFNESS, _LEVEL = 8, 1e-5, 1e-13
# DAQP starts from the minimiser without limits, and loses as many digits as that is far away.
_FARTHEST = 1e7
# The gap that a solver aims at, at how many times that it may stall, and an error that is no use.
_GAP, _STALLED, _USELESS = 1e-10, 1e3, 3e-4
# Clarabel's settings, in turn. The first are quick.
_ATTEMPTS: tuple[dict[str, Any], ...] = (
    {"iterative_refinement_enable": False, "max_step_fraction": 0.99},
    {"max_step_fraction": 0.9},  # longer steps stall on a curved cone in every third solve
    {"max_step_fraction": 0.8, "tol_gap_abs": 1e-8, "tol_gap_rel": 1e-8, "tol_feas": 1e-8},
    {"max_step_fraction": 0.5, "static_regularization_constant": 1e-6},  # the most cautious
)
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
        is_linear = all(isinstance(each, _LINEAR) for each in kinds)
        self.rows = _Rows(matrix, kinds) if is_linear and not sp.issparse(matrix) else None

    @cached_property
    def negated(self) -> sp.csc_array:
        """The matrix as Clarabel takes it."""
        return _by_columns(-self.matrix)


class _Rows:
    """Linear limits for DAQP: bounds on the variables, which cost it little, and then rows."""

    def __init__(self, matrix: Array, kinds: list[Any]) -> None:
        is_zero = np.array([isinstance(each, clarabel.ZeroConeT) for each in kinds])
        is_equal, size = is_zero.repeat([each.dim for each in kinds]), matrix.shape[1]
        is_bound = ((matrix != 0).sum(axis=1) == 1) & ~is_equal
        columns, entries = np.abs(matrix).argmax(axis=1), matrix.sum(axis=1)
        self.matrix, equal = matrix[~is_bound], is_equal.nonzero()[0]
        count = size + len(self.matrix)
        # Each row caps an upper end or a negated lower end, and an equality both.
        places = np.where(is_bound, columns, size - 1 + (~is_bound).cumsum())
        lower = places + count * ~(is_bound & (entries < 0))
        self.flags = np.zeros(count, np.intc)
        self.flags[places[equal]] = EQUALITY
        self._sources = np.concatenate([np.arange(len(matrix)), equal])
        self._places = np.concatenate([lower, places[equal]])
        factors = 1 / np.where(is_bound, np.abs(entries), 1)
        self._factors = np.concatenate([factors, -factors[equal]])
        self._far = np.full(2 * count, FAR)

    def ends(self, offset: Array) -> tuple[Array, Array]:
        """The upper ends and the lower."""
        ends, count = self._far.copy(), len(self.flags)
        np.minimum.at(ends, self._places, offset[self._sources] * self._factors)
        return ends[:count], -ends[count:]


class Repeated:
    """Minimise v'Hv/2 + slope @ v within some limits, aiming at a `gap`."""

    def __init__(self, hessian: ConstantMatrix, limits: Limits, gap: float = _GAP) -> None:
        self._limits, self._gap, self._curvature = limits, gap, float(abs(hessian).max())
        self._hessian, self._stiffness = hessian / (self._curvature or 1.0), 0.0
        self._model = self._factored(limits.rows) if limits.rows else None
        self._solver: clarabel.DefaultSolver | None = None

    def solve(self, slope: Array, offset: Array) -> Answer | None:
        """None if nothing is feasible."""
        if found := self.exactly(slope, offset):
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

    def _factored(self, rows: _Rows) -> daqp.Model | None:
        """DAQP's answers are exact, but it needs curvature in every direction."""
        hessian, is_small = self._hessian, len(self._hessian) <= _MOST_FLAT
        ends = rows.ends(np.zeros(len(self._limits.matrix)))
        for stiffness in [0.0] * bool(hessian.diagonal().all()) + [_STIFFNESS] * is_small:
            model, stiff = daqp.Model(), hessian + stiffness * np.eye(len(hessian))
            model.settings, self._stiffness = _DAQP, stiffness
            if model.setup(stiff, 0.0 * stiff[0], rows.matrix, *ends, rows.flags)[0] >= 0:
                return model
        return None

    def exactly(self, slope: Array, offset: Array) -> Answer | None:
        """DAQP's answer, if it has one."""
        model, rows, stiffness = self._model, self._limits.rows, self._stiffness
        if not (model and rows):
            return None
        unit = self._curvature or np.abs(slope).max() or 1.0
        pull, last = slope / unit, 0.0
        if np.abs(pull).max() > _FARTHEST * (stiffness or 1.0):
            return None
        flag = model.update(None, pull, None, *rows.ends(offset), rows.flags)
        for _ in range(_PROXIMAL_STEPS):
            if flag < 0 or (found := model.solve())[2] <= 0:
                break
            v, value = found[:2]
            if not stiffness or stiffness * np.abs(v - last).max() < _LEVEL:
                value += stiffness * v.dot(v) / 2
                return Answer(v, unit * value, unit * _STALLED * self._gap * (1 + abs(value)))
            flag, last = model.update(None, pull - stiffness * v), v
        return None

    def _answer(
        self, share: float, slope: Array, offset: Array, attempt: int
    ) -> clarabel.DefaultSolution:
        """The first attempt reuses a solver that was set up on zeros, so no solve marks another."""
        limits = self._limits

        def posed(hessian: sp.csc_array, slope: Array, offset: Array) -> clarabel.DefaultSolver:
            problem = hessian, slope.tolist(), limits.negated, offset.tolist(), limits.kinds
            return clarabel.DefaultSolver(*problem, _settings(attempt, self._gap))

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
def _settings(attempt: int, gap: float) -> clarabel.DefaultSettings:
    own = OPTIONS["CLARABEL"] | {"tol_gap_abs": gap, "tol_gap_rel": gap} | _ATTEMPTS[attempt]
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
