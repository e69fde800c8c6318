"""Walking and copying CVXPY expression trees."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace, UnionType
from typing import Any

import cvxpy as cp
from cvxpy.atoms.elementwise.power import Power, PowerApprox
from cvxpy.atoms.matrix_frac import MatrixFrac
from cvxpy.constraints.power import PowCone3DApprox
from cvxpy.transforms.indicator import indicator
from cvxpy.transforms.partial_optimize import PartialProblem

from cvxonline.core.graph import postorder
from cvxonline.core.primitives import Array
from cvxonline.declaration.compatibility import (
    HuberAtom,
    HuberPerspectiveAtom,
    get_id,
    with_arguments,
)

# The attribute in which a node keeps an expression outside its `args`.
_HELD = {
    **dict.fromkeys((HuberAtom, HuberPerspectiveAtom), "M"),
    **dict.fromkeys((Power, PowerApprox), "p"),
    **dict.fromkeys((cp.PowCone3D, PowCone3DApprox, cp.PowConeND), "alpha"),
    cp.gmatmul: "A",
}
# Their `args` are constraints or a problem.
_OPAQUE = {indicator, PartialProblem}
# The arguments that CVXPY constrains to be symmetric. `>>`, `log_det` and `tr_inv` constrain
# nothing of the kind: they look at the symmetric part.
_SYMMETRIC = {
    **dict.fromkeys((cp.lambda_max, cp.lambda_sum_largest), slice(None)),
    **dict.fromkeys((cp.von_neumann_entr, cp.quantum_rel_entr), slice(None)),
    MatrixFrac: slice(1, None),
}


def children(node: cp.Expression | cp.Constraint) -> list[Any]:
    """A node's arguments, and whatever else in it can be data, in its constructor's order."""
    kind = type(node)
    if kind not in _HELD:
        return [] if kind in _OPAQUE else node.args
    held = getattr(node, name := _HELD[kind])
    # Huber's threshold may change along a sequence of losses; a constant exponent is structure.
    if name != "M" and (type(held) is cp.Constant or not held.parameters()):
        return node.args
    return [held, *node.args] if kind is cp.gmatmul else [*node.args, held]


def operands(node: cp.Expression | cp.Constraint) -> list[Any]:
    """`children`, without an exponent."""
    return children(node) if _HELD.get(type(node), "M") == "M" else node.args


def numeric(atom: cp.Expression, values: Sequence[Any]) -> Array:
    """CVXPY's value of an atom, given the values of its `children`."""
    values = list(values)
    if len(values) > len(atom.args):
        held = values.pop(0 if type(atom) is cp.gmatmul else -1)
        atom = with_arguments(atom, atom.args)
        setattr(atom, _HELD[type(atom)], SimpleNamespace(value=held))
    return atom.numeric(values)


def substituted(
    roots: Sequence[Any],
    given: Mapping[int, Any],
    finish: Callable[[Any, Any], Any] = lambda node, twin: twin,
) -> list[Any]:
    """Copies in which some nodes, by `id()`, are replaced. `finish` may amend each copied node."""
    # CVXPY's own tree_copy recurses, and leaves behind what is not in `args`.
    copies = dict(given)
    for node in postorder(roots, lambda node: () if id(node) in given else children(node)):
        if id(node) in given or not (own := [copies[id(child)] for child in children(node)]):
            copies.setdefault(id(node), node)
            continue
        if len(own) > len(node.args):
            twin = type(node)(*own, *node.get_data()[1:])
        else:
            twin = with_arguments(node, own)
        if isinstance(twin, cp.Constraint):
            # A copy keeps the id, by which CVXPY would merge it with other copies.
            twin.id = get_id()
        copies[id(node)] = finish(node, twin)
    return [copies[id(root)] for root in roots]


def symmetric_arguments(node: cp.Expression | cp.Constraint) -> list[Any]:
    """The arguments that an atom needs to be symmetric, and that CVXPY does not know to be."""
    if type(node) not in _SYMMETRIC or node.is_constant():
        return []
    return [each for each in node.args[_SYMMETRIC[type(node)]] if not each.is_symmetric()]


def nodes(roots: Iterable[Any]) -> list[Any]:
    """Every node of some expressions or constraints, children first."""
    return postorder(roots, children)


def leaves(roots: Iterable[Any], kind: type | UnionType) -> list[Any]:
    """The leaves of one kind, in order of first appearance."""
    return [node for node in nodes(roots) if isinstance(node, kind)]


def label(leaf: cp.Expression) -> str:
    """How a message names a variable or a parameter."""
    kind = "variable" if isinstance(leaf, cp.Variable) else "parameter"
    unnamed = leaf.name() in (f"var{leaf.id}", f"param{leaf.id}")
    return f"the {kind} {leaf.name()}" + (f" of shape {leaf.shape}" if unnamed else "")


def excerpt(node: cp.Expression | cp.Constraint) -> str:
    """An expression or a constraint, short enough for a message."""
    text = " ".join(str(node).split())
    return text if len(text) <= 100 else f"{text[:60]} ... {text[-35:]}"
