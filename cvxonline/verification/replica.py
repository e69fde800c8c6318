"""Private copies of the user's CVXPY objects, with each round's data as constants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.wraps import nonneg_wrap, nonpos_wrap
from cvxpy.atoms.elementwise.power import Power
from cvxpy.constraints.power import PowCone3DApprox

from cvxonline.core.primitives import Array
from cvxonline.declaration.compatibility import fracify, reducible
from cvxonline.declaration.model import Declaration
from cvxonline.declaration.previous import recalled
from cvxonline.declaration.trees import leaves, substituted
from cvxonline.verification.model import Model

_OF_SYMMETRIC_PART = cp.log_det, cp.tr_inv
# These see the symmetric part too, where `symmetric_wrap` keeps CVXPY from imposing symmetry.
_OF_SYMMETRIC = cp.lambda_max, cp.lambda_sum_largest, cp.von_neumann_entr


class Replica:
    """Builds models of any rounds. The user's own objects are only read."""

    def __init__(self, declaration: Declaration) -> None:
        self.declaration, self._layout = declaration, declaration.lifted_layout
        self.decided = declaration.layout.dimension
        lags = [each.lag for each in declaration.recalled]
        self.lag = max([*lags, int(declaration.switching is not None)])
        used = leaves(declaration.constraints, cp.Parameter)
        self._sets_move = any(id(each) in declaration.data.arrays for each in used)
        in_loss = leaves([block.expression for block in declaration.blocks], cp.Variable)
        # Each round has its own response.
        self._sets_move |= any(declaration.layout.position(each) is None for each in in_loss)

    def between(self, start: int, stop: int, path: Array) -> tuple[Model, range]:
        """Some rounds of a path that is held in all the others, and the rounds that it involves."""
        rounds = range(max(start - self.lag, 0), min(stop + self.lag, len(path)))
        is_held = ~np.isin(rounds, range(start, stop))
        held = np.where(is_held[:, None], path[rounds], np.nan)
        return self.model(rounds, True, start - rounds[0], held), rounds

    def model(
        self, rounds: Sequence[int], is_path: bool = False, lead: int = 0, held: Array | None = None
    ) -> Model:
        """The total cost of some rounds, at one decision or, if `is_path`, at one for each.

        The model's variable holds the decisions, then each set's auxiliary variables. The first
        `lead` rounds are only the past of the others. Decisions are `held`, where that is not NaN.
        """
        sets = len(rounds) if is_path or self._sets_move else 1
        size = self.decided * (sets if is_path else 1)
        hidden = self._layout.dimension - self.decided
        flat = cp.Variable(size + sets * hidden)
        columns = [
            np.r_[k * is_path * self.decided + np.arange(self.decided), start : start + hidden]
            for k, start in enumerate(size + hidden * np.arange(sets))
        ]
        points = [self._point(flat, each) for each in columns]
        losses, constraints, fees = [], [], []
        for k, t in enumerate(rounds[lead:], lead):
            point, loss = points[min(k, sets - 1)], self.declaration.loss
            # A past from before these rounds is data.
            given = point | {
                id(each): points[min(k - each.lag, sets - 1)][id(each.variable)]
                for each in self.declaration.recalled
                if k >= each.lag
            }
            losses += self._copies([loss if isinstance(loss, cp.Expression) else loss[t]], t, given)
            if k < sets or k == lead:
                own = self.declaration.constraints
                if held is not None and not np.isnan(held[k, 0]):
                    # What limits a held decision alone would leave a solver no room inside.
                    own = [each for each in own if hidden or recalled([each])]
                constraints += self._copies(own, t, given)
            if k and self.declaration.switching is not None:
                before = points[min(k - 1, sets - 1)]
                fees.append(self._fee(t, [point[key] - before[key] for key in point]))
        return Model(flat, size, losses, constraints, fees, held)

    def move(self, t: int) -> Model:
        """The switching cost at position t, as a function of the move."""
        flat = cp.Variable(self._layout.dimension)
        moves = self._point(flat, np.arange(flat.size), has_signs=False)
        return Model(flat, self.decided, [self._fee(t, list(moves.values()))], [], [])

    def _point(self, flat: cp.Expression, columns: Array, has_signs: bool = True) -> dict[int, Any]:
        """What stands for each of the user's variables, by `id()`."""
        point = {}
        for k, variable in enumerate(self._layout.variables):
            own = self._layout.embedding(k)
            matrix = sp.csr_array(
                (own.data, columns[own.indices], own.indptr), shape=(variable.size, flat.size)
            )
            if not variable.size:
                point[id(variable)] = cp.Constant(np.zeros(variable.shape))
                continue
            entries = (matrix @ flat).reshape(variable.shape, order="C")
            point[id(variable)] = like(variable, entries, has_signs)
        return point

    def _fee(self, t: int, moves: Sequence[Any]) -> cp.Expression:
        assert self.declaration.switching is not None
        cost, layout = self.declaration.switching
        return self._copies([cost], t, dict(zip(map(id, layout.variables), moves, strict=False)))[0]

    def _copies(self, roots: Sequence[Any], t: int, variables: dict[int, Any]) -> list[Any]:
        constants = {id(each): self._constant(each, t) for each in leaves(roots, cp.Parameter)}
        return substituted(roots, constants | variables, _as_solved)

    def _constant(self, parameter: cp.Parameter, t: int) -> cp.Expression:
        arrays, key = self.declaration.data.arrays, id(parameter)
        if key not in arrays:
            value = self.declaration.fixed[key]
        elif sp.issparse(arrays[key]):
            value = arrays[key][[t]].reshape((parameter.shape + (1, 1))[:2])
            value = sp.csc_array(value) if parameter.ndim == 2 else value.toarray()
            value = value.reshape(parameter.shape)
        else:
            value = arrays[key][t]
        # The data was held to these attributes, to a tolerance that CVXPY's own test lacks.
        if parameter.attributes["PSD"]:
            return cp.psd_wrap(cp.Constant((value + value.T) / 2))
        if parameter.attributes["NSD"]:
            return -cp.psd_wrap(cp.Constant(-(value + value.T) / 2))
        return cp.Constant(value)


def like(original: cp.Expression, entries: cp.Expression, has_signs: bool = True) -> cp.Expression:
    """An expression with the symmetry and the sign of another, on which convexity may rest."""
    if has_signs and (original.is_nonneg() or original.is_nonpos()):
        entries = (nonneg_wrap if original.is_nonneg() else nonpos_wrap)(entries)
    if original.ndim != 2 or original.shape[0] != original.shape[1] or not original.is_hermitian():
        return entries
    return (cp.symmetric_wrap if original.is_symmetric() else cp.hermitian_wrap)(entries)


def _as_solved(
    node: cp.Expression | cp.Constraint, twin: cp.Expression | cp.Constraint
) -> cp.Expression | cp.Constraint:
    """A node whose value is the one that CVXPY's solvers give it, where its `.value` is not."""
    if type(twin) is PowCone3DApprox:
        rounded = np.vectorize(lambda alpha: float(fracify([alpha, 1 - alpha])[0][0]))
        return cp.PowCone3D(*twin.args, rounded(twin.alpha.value))
    if isinstance(twin, cp.Constraint):
        return twin
    if not twin.size:
        return cp.Constant(np.zeros(twin.shape))
    if twin.is_constant():
        if all(each.size for each in twin.args):
            return twin
        return cp.Constant(twin.numeric([each.value for each in twin.args]))
    if type(twin) in (cp.real, cp.conj, cp.imag):
        return twin.args[0] * float(type(twin) is not cp.imag)
    if type(twin) is cp.quad_over_lin and not twin.args[0].size:
        return cp.quad_over_lin(np.zeros(1), twin.args[1]) * np.ones(twin.shape)
    if type(twin) in _OF_SYMMETRIC_PART or (
        type(twin) in _OF_SYMMETRIC and twin.args[0].is_symmetric()
    ):
        matrix = twin.args[0]
        return twin.copy([cp.symmetric_wrap((matrix + cp.swapaxes(matrix, -1, -2)) / 2)])
    if isinstance(twin, Power):
        (base,), p = twin.args, float(twin.p_used)
        if p > 1 and not (base.is_concave() or base.is_nonneg()):
            twin = twin.copy([cp.pos(base)])
        twin.p = cp.Constant(p)
    return reducible(twin)
