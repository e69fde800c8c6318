"""Walking CVXPY expression trees."""

from collections.abc import Iterable
from typing import Any

import cvxpy as cp
from cvxpy.atoms.elementwise.huber import HuberAtom, HuberPerspectiveAtom
from cvxpy.transforms.indicator import indicator

from cvxonline.core.graph import postorder

_SPECIAL = {indicator, HuberAtom, HuberPerspectiveAtom}


def children(node: Any) -> list[Any]:
    """A node's arguments, and the threshold that Huber keeps outside them."""
    if type(node) not in _SPECIAL:
        return node.args
    return [] if type(node) is indicator else [*node.args, node.M]


def nodes(roots: Iterable[Any]) -> list[Any]:
    """Every node of some expressions or constraints, children first."""
    return postorder(roots, children)


def leaves(roots: Iterable[Any], kind: type) -> list[Any]:
    """The leaves of one kind, in order of first appearance."""
    return [node for node in nodes(roots) if isinstance(node, kind)]


def label(leaf: Any) -> str:
    """How a message names a variable or a parameter."""
    kind = "variable" if isinstance(leaf, cp.Variable) else "parameter"
    unnamed = leaf.name() in (f"var{leaf.id}", f"param{leaf.id}")
    return f"the {kind} {leaf.name()}" + (f" of shape {leaf.shape}" if unnamed else "")


def excerpt(node: Any) -> str:
    """An expression or a constraint, short enough for a message."""
    text = " ".join(str(node).split())
    return text if len(text) <= 100 else f"{text[:60]} ... {text[-35:]}"
