"""CVXPY trees as plain lists, which hold no ids or names and can be built again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.atom import Atom
from cvxpy.constraints.constraint import Constraint
from cvxpy.expressions.leaf import Leaf

from cvxonline.core.errors import Error
from cvxonline.core.graph import postorder
from cvxonline.declaration.compatibility import saved_name, settings_of
from cvxonline.declaration.trees import children, nodes

Recipe = list[dict[str, Any]]


def recipe_of(roots: Sequence[Any], describe: Callable[[Any], Any]) -> Recipe:
    """Each node of some expressions or constraints, children first; `describe` names a leaf."""
    places: dict[int, int] = {}
    steps: Recipe = []
    for node in nodes(roots):
        places[id(node)] = len(places)
        if isinstance(node, Leaf):
            steps.append({"leaf": describe(node)})
        else:
            inputs = [places[id(child)] for child in children(node)]
            steps.append(
                {"atom": saved_name(type(node)), "inputs": inputs, "settings": _settings(node)}
            )
    return steps


def builder(recipe: Recipe) -> Callable[[Callable[[Any], Any]], Any]:
    """A function that builds the recipe's expression, given one from descriptions to leaves."""
    # A file can only choose among the atoms that are defined already.
    atoms = {saved_name(each): each for each in postorder([Atom], type.__subclasses__)}
    if unknown := {step["atom"] for step in recipe if "atom" in step} - set(atoms):
        raise Error(f"The atom {min(unknown)} is not defined. Import its module first.")

    def build(leaf: Callable[[Any], Any]) -> Any:
        built: list[Any] = []
        for step in recipe:
            if "leaf" in step:
                built.append(leaf(step["leaf"]))
                continue
            kind, inputs = atoms[step["atom"]], [built[place] for place in step["inputs"]]
            built.append(
                kind(inputs) if kind is AddExpression else kind(*inputs, *step["settings"])
            )
        return built[-1]

    return build


def _settings(node: Any) -> list[Any]:
    if len(children(node)) > len(node.args):
        return []
    settings = settings_of(node)
    if isinstance(node, Constraint):
        settings.pop()  # its id
    return [np.array(each.value) if isinstance(each, cp.Expression) else each for each in settings]
