"""What decisions cost when other variables respond, from a plain solve with the decisions held."""

from collections.abc import Sequence

import numpy as np

from cvxonline.core.primitives import Array
from cvxonline.verification.lens import Lens
from cvxonline.verification.model import Cost, Model
from cvxonline.verification.solving import View

# A solver's response may miss a constraint by this share of a step.
_MET = 1e-9


def responded_cost(model: Model, x: Array, unit: float, solvers: Sequence[str]) -> Cost:
    """The cost of the best feasible response found, or infinity. `unit` is about its size."""
    fees = model.terms[len(model.losses) :]
    held = Model(model.flat, model.decided, model.losses, model.constraints, fees, x)
    centre, best = x, Cost(np.inf, 0.0, 0.0)
    # The second look measures its steps at the first one's answer.
    for _ in range(2):
        for answer in View(lens := Lens(held, centre, unit)).minima(solvers):
            centre, leeway = answer.point, _MET * lens.steps
            if answer.converged and model.meets(model.limits, centre, leeway):
                best = min(best, model.cost(centre, leeway))
                break
    return best
