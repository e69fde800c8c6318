"""A switching cost is told at once and exactly, so it must not give a round's data away."""

from typing import NoReturn

import cvxpy as cp

from cvxonline.core.errors import Error
from cvxonline.core.protocols import Feedback
from cvxonline.declaration.model import Declaration
from cvxonline.declaration.trees import label, leaves
from cvxonline.engine.delays import Delayed
from cvxonline.engine.noise import Noisy


class Veil:
    """`context.switching` where all that a learner may know is that moves are charged."""

    charged = True

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, member: str) -> NoReturn:
        if member.startswith("_"):
            raise AttributeError(member)
        self.refuse()

    def refuse(self) -> NoReturn:
        raise Error(
            f"The learner reads the switching cost, which would give away {self._name} although "
            "the loss is delayed or noisy. Add it to known=[...] if it is seen first. Or use a "
            "learner that ignores the cost, or write the cost in the loss with co.previous."
        )


def veil_of(problem: Declaration, feedback: tuple[Feedback, ...]) -> Veil | None:
    """A veil, if the cost shares data with what the feedback holds back or blurs."""
    if not (problem.switching and any(isinstance(each, Delayed | Noisy) for each in feedback)):
        return None
    told = leaves([*(each.expression for each in problem.blocks), *problem.long_term], cp.Parameter)
    # Without declared rounds, any parameter may come to change.
    hidden = problem.unknown if problem.rounds else set(map(id, told)) - problem.known
    hidden &= set(map(id, leaves(problem.switching[:1], cp.Parameter)))
    return next((Veil(label(each)) for each in told if id(each) in hidden), None)
