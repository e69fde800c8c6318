"""CVXPY trees as plain lists, which hold no ids or names and can be built again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.atom import Atom
from cvxpy.constraints.constraint import Constraint
from cvxpy.expressions.leaf import Leaf

from cvxonline.core.errors import Error
from cvxonline.core.graph import postorder
from cvxonline.core.primitives import Array
from cvxonline.declaration.compatibility import saved_name, settings_of
from cvxonline.declaration.trees import children, leaves, operands, substituted

Recipe = list[dict[str, Any]]


def recipe_of(
    roots: Sequence[Any], describe: Callable[[Any], Any], fixed: Mapping[int, Any] | None = None
) -> Recipe:
    """Each node of some expressions or constraints, children first; `describe` names a leaf.

    An exponent whose parameters all have a `fixed` value, by `id()`, is a setting of its node.
    """
    known = fixed or {}

    def inputs_of(node: cp.Expression | cp.Constraint) -> list[Any]:
        own, every = operands(node), children(node)
        held = [each for each in every if id(each) not in map(id, own)] if own is not every else []
        return own if all(id(p) in known for p in leaves(held, cp.Parameter)) else every

    places: dict[int, int] = {}
    steps: Recipe = []
    for node in postorder(roots, inputs_of):
        places[id(node)] = len(places)
        if isinstance(node, Leaf):
            steps.append({"leaf": describe(node)})
        else:
            inputs = [places[id(child)] for child in inputs_of(node)]
            settings = [] if len(inputs) > len(node.args) else _settings(node, known)
            steps.append({"atom": saved_name(type(node)), "inputs": inputs, "settings": settings})
    return steps


def builder(recipe: Recipe) -> Callable[[Callable[[Any], Any]], Any]:
    """A function that builds the recipe's expression, given one from descriptions to leaves."""
    # A file can only choose among the atoms that are defined already.
    atoms = {saved_name(each): each for each in postorder([Atom], type.__subclasses__)}
    if unknown := {step["atom"] for step in recipe if "atom" in step} - set(atoms):
        raise Error(f"The atom {min(unknown)} is not defined. Import its module first.")

    def build(leaf: Callable[[Any], Any]) -> cp.Expression:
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


def _settings(node: cp.Expression | cp.Constraint, fixed: Mapping[int, Any]) -> list[Any]:
    def value(setting: cp.Expression) -> Array:
        given = {id(p): cp.Constant(fixed[id(p)]) for p in setting.parameters() if id(p) in fixed}
        return np.array(substituted([setting], given)[0].value)

    settings = settings_of(node)
    if isinstance(node, Constraint):
        settings.pop()  # its id
    return [value(each) if isinstance(each, cp.Expression) else each for each in settings]
