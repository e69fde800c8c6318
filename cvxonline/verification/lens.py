"""Coordinates in which a solver can see a model: a unit step changes the loss by about a unit.

A solver stops where the slope is small, and that says nothing in the user's own units. So the
lengths are measured on the loss itself, and directions that it barely feels are stretched.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import lsqr

from cvxonline.core.primitives import EPSILON, Array
from cvxonline.solvers import calls
from cvxonline.verification.model import Model, Values, dense, evaluate

# The entries of an atom's argument are measured one by one up to this many, then in groups.
_PROBES = 64
# A solver finds its way along a direction that the loss feels at least this much.
_VISIBLE = 1e-3
# Least squares stop here, well below the tolerance of any claim that is checked.
_SOLVED = 1e-12
# The square of a step beyond this size, or below its inverse, is about to leave the floats.
_OVERFLOWING = 1e100
# Columns that cancel to within this are dependent: no floating-point point tells them apart.
_DEPENDENT = 32 * EPSILON
# The most entries of a matrix whose singular values are worked out.
_LARGEST_MATRIX = 2e7
# A row whose value is this many times what a step changes it by says nothing about lengths.
_IDLE = 1e9


class Lens:
    """x = centre + basis @ w.

    Args:
        model: The problem.
        decisions: The decisions at the centre, where the losses are finite.
        unit: The change in the objective that a unit step should make.

    Attributes:
        parts: The affine parts of the objective and the constraints.
        jacobian: Their entries, in C order, by the model's variable. Its first row is zero.
        rows: Each part's rows in it, by `id()`.
        steps: The length of a unit step along each entry of the variable.
        is_complete: False if the problem is too large to look for directions to stretch.
    """

    def __init__(self, model: Model, decisions: Array, unit: float) -> None:
        self.model, self.unit, self.is_complete = model, unit, True
        self.centre = np.r_[decisions, np.zeros(model.flat.size - len(decisions))]
        self.parts = model.cut([*model.terms, *model.constraints])[0]
        ends = np.cumsum([1, *(part.size for part in self.parts)])
        self.rows = {
            id(p): np.arange(a, a + p.size) for p, a in zip(self.parts, ends, strict=False)
        }
        self.jacobian = _jacobian(model.flat, self.parts)
        values = model.values(self.centre)
        weights = np.zeros(ends[-1])
        for loss in model.losses:
            for part, sizes in _sizes(model, loss, values, unit / len(model.losses)):
                weights[self.rows[id(part)]] = 1 / sizes
        self._felt = sp.diags_array(weights) @ self.jacobian
        self._felt.eliminate_zeros()
        self.steps = self._spread(1 / abs(self._felt).max(axis=0).toarray(), self._entries(values))
        if model.flat.size > model.decided:
            self._centre_auxiliary(self._entries(values))

    @cached_property
    def basis(self) -> sp.csr_array:
        """The steps, with each combination in which they nearly cancel made longer."""
        felt = sp.csc_array(self._felt @ sp.diags_array(self.steps))
        width = felt.shape[1]
        graph = sp.block_array([[sp.csr_array((width, width)), felt.T], [felt, None]])
        labels = connected_components(graph, directed=False)[1][:width]
        basis = sp.eye_array(width, format="csr")
        for label in np.flatnonzero(np.bincount(labels) > 1):
            block = felt[:, (columns := np.flatnonzero(labels == label))]
            block = block[np.unique(block.indices)]
            if block.shape[0] * block.shape[1] > _LARGEST_MATRIX:
                self.is_complete = False
                continue
            _, feel, vectors = np.linalg.svd(block.toarray(), full_matrices=False)
            feel = feel / feel[0]
            if (is_faint := (feel < _VISIBLE) & (feel > _DEPENDENT)).any():
                placed = (
                    sp.csr_array(vectors[is_faint]) @ sp.eye_array(width, format="csr")[columns]
                )
                basis = basis + placed.T @ sp.diags_array(_VISIBLE / feel[is_faint] - 1) @ placed
        return sp.diags_array(self.steps) @ basis

    def _entries(self, values: Values) -> Array:
        return np.concatenate([[0.0], *(dense(values[id(part)]).ravel() for part in self.parts)])

    def _spread(self, steps: Array, entries: Array) -> Array:
        """Give an entry that no loss feels the step of those in its row, or else its constraint."""
        sizes = abs(self.jacobian)
        # Without its auxiliary variables in place, a row's value does not tell if it is idle.
        entries = np.where(sizes[:, self.model.decided :].sum(axis=1) > 0, 0.0, np.abs(entries))
        while (is_open := np.isinf(steps)).any():
            own = sizes @ np.where(is_open, 0.0, steps)
            for moved in (own, self._by_constraint(own)):
                is_guide = (moved > 0) & (entries <= _IDLE * moved)
                shares = sp.diags_array(np.where(is_guide, 1 / moved, 0.0)) @ sizes
                found = 1 / shares.max(axis=0).toarray()
                if np.isfinite(found[is_open]).any():
                    break
            else:
                found = np.where(self.centre, np.abs(self.centre), 1.0)
            steps = np.where(is_open, found, steps)
        return steps

    def _by_constraint(self, sizes: Array) -> Array:
        """For each row, the largest of the sizes in its constraint."""
        pooled = sizes.copy()
        for constraint in self.model.constraints:
            for rows in (own := [self.rows[id(part)] for part in self.model.cut([constraint])[0]]):
                pooled[rows] = sizes[np.concatenate(own)].max()
        return pooled

    def _centre_auxiliary(self, entries: Array) -> None:
        """Put the auxiliary variables where most of the rows that hold them are small."""
        decided, entries = self.model.decided, np.nan_to_num(entries, posinf=0.0, neginf=0.0)
        scaled = self.jacobian @ sp.diags_array(self.steps)
        moved, own = abs(scaled).sum(axis=1), scaled[:, decided:]
        for _ in range(4):
            sizes = np.maximum(moved, np.abs(entries))
            shrink = sp.diags_array(np.where(sizes > 0, 1 / sizes, 0.0))
            move = -lsqr(shrink @ own, shrink @ entries, atol=_SOLVED, btol=_SOLVED, conlim=0)[0]
            self.centre[decided:] += self.steps[decided:] * move
            entries = entries + own @ move


def _jacobian(flat: cp.Expression, parts: list[Any]) -> sp.csr_array:
    """The matrix that CVXPY would hand to a solver for the parts' entries, after a zero row."""
    # The first row keeps the variable in the problem, and the matrix from being empty.
    rows = [0 * flat[0] == 0, *(cp.Zero(part.flatten(order="C")) for part in parts)]
    data = calls.compiled(calls.problem_of(0, rows), cp.SCS).data
    return sp.csr_array(data["A"])


def _sizes(
    model: Model, loss: cp.Expression, values: Values, unit: float
) -> Iterator[tuple[Any, Array]]:
    """For each affine part of a loss, how far each entry must move to change the loss by `unit`."""
    parts, atoms = model.cut([loss])
    own = {id(each): values[id(each)] for node in atoms for each in node.args}
    level = np.sum(values[id(loss)])
    for part in parts:
        centre, groups = dense(values[id(part)]), np.arange(part.size) % _PROBES
        sizes, guess = np.empty(part.size), float(np.abs(centre).max()) or 1.0
        for group in range(min(part.size, _PROBES)):
            direction = (groups == group).reshape(centre.shape)

            def change(
                step: float, key: int = id(part), at: Array = centre, by: cp.Expression = direction
            ) -> cp.Expression:
                return np.sum(evaluate(atoms, own | {key: at + step * by})[id(loss)]) - level

            sizes[groups == group] = size = _reach(change, guess, unit)
            guess = size if size < np.inf else guess
        yield part, sizes


def _reach(change: Callable[[float], float], step: float, unit: float) -> float:
    """About the shortest step, either way, that changes a function by `unit`; or infinity."""
    short, long = 0.0, np.inf
    for _ in range(40):
        changes = np.abs([change(step), change(-step)]) / unit
        finite = changes[np.isfinite(changes)]
        # With one way out of the domain, a little change the other way is enough.
        share = finite.max() / (1.0 if len(finite) == 2 else _VISIBLE) if len(finite) else np.inf
        short, long = (step, long) if share < 1 else (short, step)
        if 1 / 8 <= share <= 8 or long <= 4 * short:
            return step
        if short and long < np.inf:
            step = np.sqrt(short * long)
        else:
            step *= np.clip(share ** (-2 / 3), 2.0**-20, 2.0**20)
        if not 1 / _OVERFLOWING < step < _OVERFLOWING:
            break
    return np.inf
