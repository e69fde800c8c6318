"""What is decided, and what is known by then."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import cvxpy as cp

from cvxonline.core.errors import DeclarationError
from cvxonline.declaration.checks import as_list
from cvxonline.declaration.names import listed, resolved
from cvxonline.declaration.trees import excerpt, label, leaves


def unwrapped(loss: object, constraints: object) -> tuple[Any, Any]:
    """The loss, or a list of them, and the constraints, out of CVXPY's objectives and problems."""
    if isinstance(loss, cp.Problem):
        return as_loss(loss.objective), [*loss.constraints, *as_list(constraints)]
    if isinstance(loss, cp.Expression | str | Mapping) or not isinstance(loss, Iterable):
        return as_loss(loss), constraints
    return [as_loss(each) for each in loss], constraints


def as_loss(objective: object) -> object:
    """What an objective minimises. Anything else is returned as it is."""
    if not isinstance(objective, cp.Minimize | cp.Maximize):
        return objective
    if not objective.is_dcp() and (objective.expr.is_convex() or objective.expr.is_concave()):
        needed = "convex" if isinstance(objective, cp.Minimize) else "concave"
        raise DeclarationError(
            f"cp.{type(objective).__name__} needs a {needed} expression, which "
            f"{excerpt(objective.expr)} is not."
        )
    return objective.expr if isinstance(objective, cp.Minimize) else -objective.expr


def chosen(argument: str, given: object, candidates: Sequence[Any], kind: type) -> list[Any]:
    """The variables of `decision=` or the parameters of `known=`, once each."""
    is_many = isinstance(given, Iterable) and not isinstance(given, str | cp.Expression)
    found = {}
    for key in given if is_many else [given]:  # type: ignore[attr-defined]
        each = resolved(key, candidates, DeclarationError)
        if not isinstance(each, kind):
            raise DeclarationError(
                f"{argument}= takes whole cp.{kind.__name__} objects or their names, not "
                f"{type(each).__name__} ({excerpt(each)})."
            )
        if not any(each is own for own in candidates):
            raise DeclarationError(
                f"{argument}= has {label(each)}, which the problem does not use."
            )
        found[id(each)] = each
    return list(found.values())


def defined_states(
    earlier: Sequence[Any], decided: Sequence[Any], constraints: Sequence[Any]
) -> list[Any]:
    """The variables that are looked back on, and that a `level == ...` ties to the decision."""
    played = {id(each): each for each in decided}
    states = {id(each.variable) for each in earlier}
    equalities = [each.args for each in constraints if type(each) is cp.constraints.Equality]
    # One state may be defined by another.
    for _ in states:
        for state, formula in (sides for pair in equalities for sides in (pair, pair[::-1])):
            if id(state) in states and all(id(v) in played for v in leaves([formula], cp.Variable)):
                played[id(state)] = state
    return list(played.values())[len(decided) :]


def require_unambiguous(constraints: Sequence[Any], changing: Container[int]) -> None:
    """Refuse data that joins variables: it may limit the decision, or a slack may follow it."""
    for constraint in constraints:
        data = [each for each in leaves([constraint], cp.Parameter) if id(each) in changing]
        if data and len(variables := leaves([constraint], cp.Variable)) > 1:
            raise DeclarationError(
                f"It is not clear what comes first in {excerpt(constraint)}, whose data joins the "
                f"variables {listed(variables)}. If some of them, such as a slack, are chosen "
                "after the data arrives, name the others in decision=[...]. If the data is seen "
                f"before the decision, give known=[{listed(data)}]. If it comes after the "
                "decision, which may then break the constraint, move that to long_term=[...]."
            )


def require_responsive(
    constraints: Sequence[Any], decided: Container[int], unknown: Container[int]
) -> None:
    """Refuse a constraint on the decision alone whose data comes after the decision."""
    for constraint in constraints:
        late = [each for each in leaves([constraint], cp.Parameter) if id(each) in unknown]
        variables = leaves([constraint], cp.Variable)
        if late and variables and all(id(each) in decided for each in variables):
            raise DeclarationError(
                f"No decision can be sure to meet {excerpt(constraint)}, since the data for "
                f"{listed(late)} comes after it. Add that to known=[...] if it is seen first, or "
                "give the constraint a slack variable that decision=[...] leaves out. If it may "
                "be broken in some rounds, move it to long_term=[...]."
            )
