"""A minimisation in plain CVXPY, evaluated by CVXPY's own atoms, and what rounding does to it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy import constraints as cones
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.elementwise.power import Power
from scipy.special import rel_entr

from cvxonline.core.arrays import DenseOrSparse
from cvxonline.core.graph import postorder
from cvxonline.core.primitives import EPSILON, Array
from cvxonline.declaration.compatibility import RSOC, own_domain

# The value of each node of an expression, by `id()`.
Values = dict[int, Any]

# Moving each number by this share of itself shows what rounding does to a result.
_JITTER = 2 * EPSILON
# A few samples show less than the worst that rounding can do.
_MARGIN = 4.0
# A matrix this near its transpose, beside its largest entry, is symmetric to a solver.
_SYMMETRIC = 1e-7


class Cost(NamedTuple):
    """The objective at a point, how far rounding may have moved it, and its terms' total size."""

    value: float
    noise: float
    size: float


class Model:
    """Minimise the losses and the fees under the constraints, over one flat variable.

    Attributes:
        decided: How many of the variable's entries are decisions; the others are auxiliary.
        constraints: With every comparison written as `NonNeg` or `Zero`.
        domain: What the objective's atoms impose; their `.value` can be finite outside it.
        feasible: The constraints and their own atoms' domains.
        limits: Both of those.
        held: The entries of the variable that keep their values: those given that are not NaN.
    """

    def __init__(
        self,
        flat: cp.Expression,
        decided: int,
        losses: list[Any],
        constraints: list[Any],
        fees: list[Any],
        held: Array | None = None,
    ) -> None:
        self.flat, self.decided, self.losses, self.terms = flat, decided, losses, losses + fees
        self.size, values = flat.size, np.ravel([] if held is None else held)
        self.held = np.flatnonzero(~np.isnan(values))
        if len(self.held):
            constraints = [*constraints, flat[self.held] == values[self.held]]
        self.constraints = [_normal(each) for each in constraints if each.size]
        self.domain = _domain_of(self.terms)
        self.feasible = self.constraints + _domain_of(self.constraints)
        self.limits = self.feasible + self.domain
        everything = _nodes([*self.terms, *(a for each in self.limits for a in each.args)])
        self._varying, self._linear, self._order = {id(flat)}, {id(flat)}, []
        self.constants: Values = {}
        for node in everything:
            if varying := [id(each) for each in node.args if id(each) in self._varying]:
                self._varying.add(id(node))
                self._order.append(node)
                # CVXPY solves cumsum through a variable of its own.
                is_map = isinstance(node, AffAtom) and type(node) is not cp.cumsum
                if is_map and self._linear.issuperset(varying):
                    self._linear.add(id(node))
            elif node is not flat:
                self.constants[id(node)] = _value(node, self.constants) if node.args else node.value

    @property
    def entries(self) -> int:
        """How many entries the atoms that vary have between them."""
        return sum(node.size for node in self._order)

    def cut(self, roots: Iterable[Any]) -> tuple[list[Any], list[Any]]:
        """The largest affine parts of some expressions, and the atoms above them in order."""
        inner = postorder(roots, lambda n: () if self._is_simple(n) else n.args)
        parts = [node for node in inner if id(node) in self._linear]
        return parts, [node for node in inner if not self._is_simple(node)]

    def values(self, x: Array) -> Values:
        """Every node at a point."""
        return evaluate(self._order, self.constants | {id(self.flat): x})

    def cost(self, x: Array, leeway: Array) -> Cost:
        """The objective. A point within `leeway` of the edge of its domain counts as on it."""
        if not np.isfinite(self.total(here := self.values(x))):
            here = min(self._nearby(x, leeway), key=self.total)
        if not (np.isfinite(value := self.total(here)) and self.meets(self.domain, x, leeway)):
            return Cost(np.inf, 0.0, 0.0)
        changes = np.abs([self.total(each) - value for each in self._nearby(x, 0.0)])
        size = sum(abs(np.sum(here[id(term)])) for term in self.terms)
        noise = _MARGIN * changes[np.isfinite(changes)].max(initial=EPSILON * size)
        return Cost(value, float(noise), float(size))

    def total(self, values: Values) -> float:
        """The objective as CVXPY's atoms give it; infinite where they give no number."""
        total = float(sum(np.sum(values[id(term)]) for term in self.terms))
        return total if np.isfinite(total) else np.inf

    def meets(
        self, constraints: Sequence[Any], x: Array, leeway: Array | float | None = None
    ) -> bool:
        """Whether each row holds, or would if every entry of x moved by its own `leeway`."""
        if not constraints or ((own := _excesses(constraints, self.values(x))) <= 0).all():
            return True
        if leeway is None:
            return False
        samples = np.array(
            [own, *(_excesses(constraints, each) for each in self._nearby(x, leeway))]
        )
        least = np.fmin.reduce(samples)
        most = np.where(np.isfinite(samples), samples, -np.inf).max(axis=0)
        return bool(((least <= 0) | (least <= most - least)).all())

    def _nearby(self, x: Array, leeway: Array | float) -> Iterator[Values]:
        """Every node, where x is off by `leeway`, and each entry and each result by rounding."""
        errors = 1 + _JITTER * directions(len(self._order))
        for direction, own in zip(directions(len(x)), errors, strict=True):
            values = self.constants | {id(self.flat): x + direction * (_JITTER * abs(x) + leeway)}
            for atom, error in zip(self._order, own, strict=True):
                values[id(atom)] = _value(atom, values) * error
            yield values

    def _is_simple(self, node: cp.Expression | cp.Constraint) -> bool:
        return id(node) in self._linear or id(node) in self.constants


def evaluate(atoms: Sequence[Any], values: Values) -> Values:
    """Add the values of some atoms, in order, to those of their arguments."""
    for atom in atoms:
        values[id(atom)] = _value(atom, values)
    return values


@lru_cache(maxsize=32)
def directions(size: int) -> Array:
    """A few fixed directions that are unlikely to be special, with entries near 1 in size."""
    rng = np.random.default_rng(0)
    own = rng.uniform(0.5, 1.5, (3, size))
    own[1:] *= rng.choice([-1.0, 1.0], (2, size))
    return np.concatenate([own, -own])


def dense(value: DenseOrSparse) -> Array:
    """A node's value as an array."""
    return value.toarray() if sp.issparse(value) else np.asarray(value)


def _value(atom: cp.Expression, values: Values) -> Array:
    try:
        value = atom.numeric([values[id(each)] for each in atom.args])
    except (ValueError, np.linalg.LinAlgError):
        return np.full(atom.shape, np.nan)
    # Outside its domain an atom may give one number for all of its entries.
    return np.broadcast_to(value, atom.shape) if not np.ndim(value) and atom.shape else value


def _nodes(roots: Iterable[Any]) -> list[Any]:
    return postorder(roots, lambda node: node.args)


def _normal(constraint: cp.Constraint) -> cp.Constraint:
    if isinstance(constraint, cones.Inequality | cones.NonPos):
        return cones.NonNeg(-constraint.expr)
    if isinstance(constraint, cones.SOC) and not constraint.args[1].size:
        return cones.NonNeg(constraint.args[0])
    if isinstance(constraint, RSOC) and not constraint.args[2].size:
        return cones.NonNeg(cp.hstack(constraint.args[:2]))
    return cones.Zero(constraint.expr) if isinstance(constraint, cones.Equality) else constraint


def _domain_of(roots: Sequence[Any]) -> list[Any]:
    atoms = (n for n in _nodes(roots) if isinstance(n, cp.atoms.atom.Atom) and not n.is_constant())
    return [_normal(each) for atom in atoms if _is_restricted(atom) for each in _own_domain(atom)]


def _own_domain(atom: cp.Expression) -> list[Any]:
    if isinstance(atom, cp.lambda_max):
        # A matrix such as A X A' is symmetric only up to the rounding of its largest terms.
        matrix = atom.args[0]
        skew = cp.abs(matrix - cp.swapaxes(matrix, -1, -2))
        return [skew <= _SYMMETRIC * cp.max(cp.abs(matrix))]
    return own_domain(atom)


def _is_restricted(atom: cp.Expression) -> bool:
    if isinstance(atom, Power):
        # CVXPY lists a domain for even powers, and for convex bases, that it does not impose.
        p = atom.p_used
        is_even = p % 2 == 0 and (type(atom) is Power or int(p).bit_count() == 1)
        return p < 1 or (not is_even and p > 1 and atom.args[0].is_affine())
    return True


def _excesses(constraints: Sequence[Any], values: Values) -> Array:
    return np.concatenate([np.ravel(row) for each in constraints for row in _excess(each, values)])


def _excess(constraint: cp.Constraint, values: Values) -> Iterator[Array]:
    """Numbers that are all at most 0 exactly where a constraint holds.

    CVXPY's own `violation` has one number for a whole cone, and solves a problem to find it.
    """
    first, *rest = (dense(values[id(each)]) for each in constraint.args)
    if isinstance(constraint, cones.NonNeg):
        yield -first
    elif isinstance(constraint, cones.Zero):
        yield from (first, -first)
    elif isinstance(constraint, cones.PSD):
        matrix = np.nan_to_num(first + first.mT)
        yield -np.linalg.eigvalsh(matrix)[..., 0]
    elif isinstance(constraint, cones.SOC):
        axis = constraint.axis if rest[0].ndim == 2 else None
        yield np.linalg.norm(rest[0], axis=axis) - first.ravel()
    elif isinstance(constraint, RSOC):
        squares = np.sum(rest[1] ** 2, axis=constraint.axis if first.size > 1 else None)
        yield from (-first, -rest[0], squares - 2 * (first * rest[0]).ravel())
    elif isinstance(constraint, cones.ExpCone):
        y, z = (np.maximum(each, 0.0) for each in rest)
        yield from (-rest[0], -rest[1], np.fmin(first + rel_entr(y, z), y * np.exp(first / y) - z))
    elif isinstance(constraint, cones.PowCone3D):
        (second, z), alpha = rest, constraint.alpha.value
        mean = np.maximum(first, 0.0) ** alpha * np.maximum(second, 0.0) ** (1 - alpha)
        yield from (-first, -second, np.abs(z) - mean)
    else:
        mean = np.prod(np.maximum(first, 0.0) ** constraint.alpha.value, axis=constraint.axis)
        yield from (-first, np.abs(rest[0]) - mean)
