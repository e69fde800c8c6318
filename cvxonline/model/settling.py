"""A declaration as it was written becomes one whose loss holds the decision alone."""

import cvxpy as cp

from cvxonline.core.errors import DeclarationError
from cvxonline.declaration.model import Declaration
from cvxonline.declaration.trees import leaves


def settled(declaration: Declaration) -> Declaration:
    """The declaration with the responding variables minimised out."""
    declaration.check_timing()
    used = leaves([block.expression for block in declaration.blocks], cp.Variable)
    late = declaration.unknown & set(map(id, leaves(declaration.constraints, cp.Parameter)))
    if late or set(map(id, used)) & set(map(id, declaration.responding)):
        raise DeclarationError("Variables that respond to the data cannot be minimised out.")
    return declaration
