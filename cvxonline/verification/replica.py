"""Private copies of the user's CVXPY objects, with each round's data as constants."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.elementwise.power import Power

from cvxonline.core.primitives import Array
from cvxonline.declaration.model import Declaration
from cvxonline.declaration.trees import nodes


class Point:
    """Fresh variables that stand for some of the user's, in units of `length`.

    Attributes:
        expressions: What stands for each of the user's variables.
        pattern: The zeros that a diagonal or sparse variable has.
    """

    def __init__(self, originals: Sequence[Any], length: float) -> None:
        self._length, self.variables = length, [_like(each) for each in originals]
        self.expressions = [length * variable for variable in self.variables]
        masks = zip(self.variables, map(_zeros, originals), strict=True)
        self.pattern = [cp.multiply(mask, own) == 0 for own, mask in masks if mask.any()]

    def place(self, values: Sequence[Array]) -> None:
        """Give the first variables these values, even if one is just outside its sign."""
        for variable, value in zip(self.variables, values, strict=False):
            variable.save_value(np.asarray(value / self._length))


class Replica:
    """Builds any round's expressions on `Point`s. The user's own objects are only read."""

    def __init__(self, declaration: Declaration, length: float) -> None:
        self.declaration, self.length = declaration, length
        self._originals = declaration.lifted_layout.variables
        self.decided = len(declaration.layout.variables)
        self.has_auxiliary = len(self._originals) > self.decided
        used = {id(node) for node in nodes(declaration.constraints)}
        self.sets_move = any(key in used for key in declaration.data.arrays)

    def point(self, sharing: Point | None = None) -> Point:
        """New variables; with `sharing`, new auxiliary ones beside its decision."""
        point = Point(self._originals, self.length)
        if sharing is not None:
            point.variables[: self.decided] = sharing.variables[: self.decided]
            point.expressions[: self.decided] = sharing.expressions[: self.decided]
        return point

    def loss(self, t: int, point: Point) -> Any:
        """The loss at position t."""
        loss = self.declaration.loss
        return self._copies([loss if isinstance(loss, cp.Expression) else loss[t]], t, point)[0]

    def constraints(self, t: int, point: Point) -> list[Any]:
        """The constraints at position t."""
        return self._copies(self.declaration.constraints, t, point) + point.pattern

    def switching_cost(self, t: int, moves: Sequence[Any]) -> Any:
        """The cost at position t of a move, given as an expression or an array a variable."""
        assert self.declaration.switching is not None
        cost, layout = self.declaration.switching
        pairs = zip(layout.variables, moves, strict=True)
        stand_ins = {id(own): cp.Expression.cast_to_const(move) for own, move in pairs}
        return self._rebuilt([cost], t, stand_ins)[0]

    def _copies(self, roots: Sequence[Any], t: int, point: Point) -> list[Any]:
        pairs = zip(map(id, self._originals), point.expressions, strict=True)
        return self._rebuilt(roots, t, dict(pairs))

    def _rebuilt(self, roots: Sequence[Any], t: int, variables: Mapping[int, Any]) -> list[Any]:
        # CVXPY's own tree_copy recurses, and leaves Huber's threshold behind.
        copies = dict(variables)
        for node in nodes(roots):
            if isinstance(node, cp.Parameter):
                copies[id(node)] = self._constant(node, t)
            elif isinstance(node, cp.Constant):
                copies[id(node)] = node
            elif not isinstance(node, cp.Variable):
                copies[id(node)] = twin = node.copy([copies[id(each)] for each in node.args])
                if isinstance(getattr(node, "M", None), cp.Expression):
                    twin.M = copies[id(node.M)]
                if isinstance(twin, cp.Constraint):
                    # A copy keeps the id, by which CVXPY would merge the rounds' constraints.
                    twin.id = cp.lin_ops.lin_utils.get_id()
        return [copies[id(root)] for root in roots]

    def _constant(self, parameter: Any, t: int) -> Any:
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


def domain_of(roots: Sequence[Any]) -> list[Any]:
    """The constraints that the atoms impose, outside which their `.value` can still be finite."""
    atoms = (node for node in nodes(roots) if isinstance(node, cp.atoms.atom.Atom))
    return [each for atom in atoms if _is_restricted(atom) for each in atom._domain()]


def _is_restricted(atom: Any) -> bool:
    if isinstance(atom, Power):
        # CVXPY lists a domain for even powers, and for convex bases, that it does not impose.
        p = atom.p_used
        return p < 1 or (p % 2 != 0 and p > 1 and atom.args[0].is_affine())
    return True


def _like(original: Any) -> Any:
    """A variable with the sign and the symmetry that convexity may rest on."""
    has = original.attributes
    if original.is_nonneg() or original.is_nonpos():
        sign = {"nonneg" if original.is_nonneg() else "nonpos": True}
    else:
        sign = {}
    is_symmetric = any(has[name] for name in ("symmetric", "PSD", "NSD", "diag"))
    return cp.Variable(original.shape, symmetric=is_symmetric, **sign)


def _zeros(original: Any) -> Array:
    mask = np.zeros(original.shape)
    if original.attributes["diag"]:
        return 1.0 - np.eye(len(mask))
    if original.attributes["sparsity"] is not False:
        mask[...] = 1.0
        mask[tuple(original.sparse_idx)] = 0.0
    return mask
