"""From a block of constraints to the feasible set of each of its rounds."""

import numpy as np

from cvxonline.core.errors import DataError
from cvxonline.losses.block import Block
from cvxonline.sets.description import Description
from cvxonline.sets.domain import Domain
from cvxonline.sets.general import General
from cvxonline.sets.recognition import Recogniser


class SetBuilder:
    """Makes sets from blocks of one program, and keeps the structure while only offsets change.

    Args:
        dimension: How many of the program's entries are the decision.
        solver: The solver that the user named, which forces the general route.
    """

    def __init__(self, dimension: int, solver: str | None) -> None:
        self.dimension, self.solver = dimension, solver
        self._recogniser: Recogniser | None = None

    def __call__(self, block: Block) -> Domain:
        """The set of a block of one round."""
        if block.first_undefined() is not None:
            raise DataError("A constraint has a number that is undefined or infinite.")
        recogniser = self._recogniser or Recogniser(Description(block), self.dimension)
        program = block.program
        offsets = {node.argument.offset for node in program.nodes}
        if not any(each.varies and each not in offsets for each in program.coefficients):
            self._recogniser = recogniser
        description = recogniser.description
        with np.errstate(invalid="ignore"):
            outline, is_exact = recogniser.recognise(description.offsets(block)[0])
        outline.general = General(block, description, outline, is_exact, self.solver)
        return outline if is_exact and self.solver is None else outline.general
