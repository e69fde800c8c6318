"""Solving a model through a lens with plain CVXPY."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm

from cvxonline.core.primitives import Array
from cvxonline.core.rounding import finite_part
from cvxonline.declaration.trees import nodes, substituted
from cvxonline.solvers import calls
from cvxonline.verification.lens import Lens
from cvxonline.verification.model import dense, directions
from cvxonline.verification.replica import like

SOLVERS: dict[str, dict[str, Any]] = {
    "ECOS": {"abstol": 1e-10, "reltol": 1e-10, "feastol": 1e-10, "max_iters": 200},
    "SCS": {"eps_abs": 1e-10, "eps_rel": 1e-10, "max_iters": 50_000, "time_limit_secs": 60},
    "CLARABEL": {},
}
# How many steps from the centre a solver looks. By convexity, what is better farther off shows
# within this too, and a limit beyond it can be left out.
_REACH = 1e4
# The share of a step over which a node's sensitivity is measured.
_NUDGE = 1e-3


class Answer(NamedTuple):
    """A solver's point, the objective as it saw it, and whether it met its own accuracy."""

    solver: str
    point: Array
    value: float
    converged: bool


class View:
    """A model in the coordinates of a lens, with every row and every power of about size 1."""

    def __init__(self, lens: Lens) -> None:
        self.lens, model, basis = lens, lens.model, lens.basis
        self.w = cp.Variable(model.flat.size)
        self._values = model.values(lens.centre)
        nudges = (basis @ directions(self.w.size).T).T * _NUDGE
        self._nudged = [model.values(lens.centre + nudge) for nudge in nudges]
        self.kept = [(each, rows) for each in model.constraints if (rows := self._rows(each)).size]
        self._roots = [*model.terms, *(each for kept, _ in self.kept for each in kept.args)]
        stand_ins, images = {}, lens.jacobian @ basis
        # An infinite number is in a row that is left out.
        for node in nodes(self._roots):
            if id(node) in lens.rows:
                offset = finite_part(dense(self._values[id(node)]).ravel())
                entries = images[lens.rows[id(node)]] @ self.w + offset
                stand_ins[id(node)] = like(node, entries.reshape(node.shape, order="C"))
            elif isinstance(node, cp.Constant) and np.isinf(abs(node.value).sum()):
                stand_ins[id(node)] = cp.Constant(finite_part(dense(node.value)))
        copies = substituted(self._roots, stand_ins, self._balanced)
        self._copies = dict(zip(map(id, self._roots), copies, strict=True))

    def minima(self, solvers: Sequence[str], margin: float = 0.0) -> Iterator[Answer]:
        """Each solver's minimum, with `margin` to spare in all but the equalities."""
        return self._answers(self.problem(margin), self.lens.unit, solvers)

    def problem(
        self, margin: float, goal: cp.Expression | None = None, is_near: bool = True
    ) -> cp.Problem:
        """The problem of that minimum in the lens's unit, or of another `goal`; within reach."""
        if goal is None:
            terms = [self._copies[id(each)].flatten(order="C") for each in self.lens.model.terms]
            goal = cp.sum(cp.hstack(terms)) / self.lens.unit
        limits = [self._scaled(each, rows, margin) for each, rows in self.kept]
        limits += [self.w / _REACH <= 1, self.w / _REACH >= -1] * is_near
        return calls.problem_of(goal, limits)

    def distances(self, solvers: Sequence[str]) -> Iterator[Answer]:
        """Each solver's least number of steps from the centre's decisions to feasible ones."""
        steps = cp.norm_inf(self.w[: self.lens.model.decided])
        return self._answers(self.problem(0.0, steps), 1.0, solvers)

    def _answers(
        self, problem: cp.Problem, unit: float, solvers: Sequence[str]
    ) -> Iterator[Answer]:
        for solver in solvers:
            try:
                outcome = calls.solve(problem, solver, SOLVERS[solver])
            except (ValueError, NotImplementedError):  # CVXPY evaluates more than it can solve
                return
            if outcome.status == "solved":
                move, centre = self.lens.basis @ self.w.value, self.lens.centre
                move[self.lens.model.held] = 0.0
                yield Answer(solver, centre + move, outcome.value * unit, outcome.converged)

    def _change(self, node: cp.Expression | cp.Constraint) -> Array:
        """About how much a step changes each entry of a node."""
        own = dense(self._values[id(node)])
        changes = np.abs([dense(each[id(node)]) - own for each in self._nudged]) / _NUDGE
        return finite_part(changes).max(axis=0).reshape(node.shape)

    def _size(self, node: cp.Expression | cp.Constraint) -> Array:
        own = np.abs(dense(self._values[id(node)])).reshape(node.shape)
        return np.maximum(finite_part(own), self._change(node))

    def _rows(self, constraint: cp.Constraint) -> Array:
        """The entries of a constraint that could bind within reach."""
        first = constraint.args[0]
        if not isinstance(constraint, cp.NonNeg):
            return np.arange(first.size)
        slack, change = dense(self._values[id(first)]).ravel(), self._change(first).ravel()
        return np.flatnonzero(~((slack > 100 * _REACH * change) & (change > 0) | (slack == np.inf)))

    def sizes(self, constraint: cp.Constraint, rows: Array) -> Array:
        """What those rows of a comparison are divided by, or the whole of a cone."""
        if isinstance(constraint, cp.NonNeg | cp.Zero):
            return _positive(self._size(constraint.args[0]).ravel()[rows])
        return _positive(max(self._size(each).max() for each in constraint.args))

    def _scaled(self, constraint: cp.Constraint, rows: Array, margin: float) -> cp.Constraint:
        own, size = [self._copies[id(e)] for e in constraint.args], self.sizes(constraint, rows)
        if isinstance(constraint, cp.NonNeg | cp.Zero):
            scaled = cp.multiply(1 / size, own[0].flatten(order="C")[rows])
            return scaled == 0 if isinstance(constraint, cp.Zero) else scaled >= margin
        first, *rest = (each / size for each in own)
        # The way into a cone, for its first argument.
        inward: cp.Expression | float = -1.0 if isinstance(constraint, cp.ExpCone) else 1.0
        inward = np.eye(first.shape[-1]) if isinstance(constraint, cp.PSD) else inward
        return type(constraint)(first - margin * inward, *rest, *constraint.get_data()[:-1])

    def _balanced(
        self, node: cp.Expression | cp.Constraint, twin: cp.Expression | cp.Constraint
    ) -> cp.Expression | cp.Constraint:
        """A homogeneous atom of an argument of size 1. CVXPY's cones compare it with 1."""
        if twin.is_constant() or not isinstance(node, Power | Pnorm | QuadForm | cp.quad_over_lin):
            return twin
        (first, *rest), sizes = twin.args, _positive(self._size(node.args[0]))
        if isinstance(node, Power):
            scaled = twin.copy([cp.multiply(1 / sizes, first)])
            return cp.multiply(sizes ** float(node.p_used), scaled)
        if isinstance(node, QuadForm):
            sign, stretch = 1.0 if node.is_atom_convex() else -1.0, sp.diags_array(sizes.ravel())
            form = sign * stretch @ self._values[id(node.args[1])] @ stretch
            peak = _positive(abs(form).max())
            form, first = (form + form.T) / (2 * peak), cp.multiply(1 / sizes, first)
            if sp.issparse(form):
                return sign * peak * QuadForm(first, cp.psd_wrap(cp.Constant(form)))
            # CVXPY's own factor drops small eigenvalues, and refuses negative rounding.
            spectrum, vectors = np.linalg.eigh(form)
            root = np.sqrt(np.maximum(spectrum, 0.0))[:, None] * vectors.T
            return sign * peak * cp.sum_squares(root @ first.flatten(order="C"))
        size = _positive(self._size(node.args[0]).max())
        if isinstance(node, Pnorm):
            return size * twin.copy([first / size])
        below = _positive(self._size(node.args[1]).max())
        return size**2 / below * twin.copy([first / size, rest[0] / below])


def _positive(sizes: Array) -> Array:
    return np.where(sizes > 0, sizes, 1.0)[()]
