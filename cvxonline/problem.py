"""The user's way in."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from cvxonline.blueprint import Blueprint
from cvxonline.core.errors import DataError, Error
from cvxonline.core.learner import Learner
from cvxonline.declaration.model import declare
from cvxonline.declaration.trees import label
from cvxonline.engine.batch import run_instance
from cvxonline.instance import Instance
from cvxonline.result import Result
from cvxonline.solvers.conic import check_solver
from cvxonline.summary import problem_text
from cvxonline.views import BestPoint, BestSequence, FeasibleSet, RoundLosses, quietly


class Problem:
    """A stream of convex losses over a convex set.

    Args:
        loss: One round's loss as a scalar CVXPY expression, or a sequence of them, one a round.
        constraints: CVXPY constraints. One whose parameters have data changes by the round.
        data: For each `cp.Parameter` that changes, its values with rounds along axis 0: an array,
            a list, a Series, a DataFrame or a sparse matrix. An iterable with a
            `{parameter: value}` a round also serves. A parameter with a `.value` and no data is
            a constant.
        solver: A CVXPY solver's name. It forces the general route, for projections and minimisers.
        switching_cost: A function from the move x_t - x_(t-1), shaped like a point, to a convex
            CVXPY expression. It is charged from the second round on.
    """

    @quietly
    def __init__(
        self,
        loss: Any,
        constraints: Any = (),
        *,
        data: Any = None,
        solver: str | None = None,
        switching_cost: Any = None,
    ) -> None:
        declaration = declare(loss, constraints, data, switching_cost)
        self._blueprint, self._layout = (
            Blueprint(declaration, check_solver(solver)),
            declaration.layout,
        )
        if self.rounds:
            self._instance.losses.require_defined()

    @quietly
    def __str__(self) -> str:
        return problem_text(self._blueprint, self._instance if self.rounds else None)

    @property
    def rounds(self) -> int:
        """How many rounds of data there are."""
        declaration = self._blueprint.declaration
        return 0 if declaration.data.arrays and not declaration.data.rounds else declaration.rounds

    @property
    def losses(self) -> RoundLosses:
        """Each round's loss, counted from 0."""
        return RoundLosses(self._instance.losses, self._layout)

    @property
    def domain(self) -> FeasibleSet:
        """The feasible set."""
        if self._blueprint.moving:
            raise Error("The feasible set changes by the round. Use problem.domains[i].")
        return FeasibleSet(self._blueprint.domain, self._layout)

    @property
    def domains(self) -> list[FeasibleSet]:
        """Each round's feasible set, counted from 0."""
        return [
            FeasibleSet(self._instance.sets.at(k), self._layout) for k in range(len(self.losses))
        ]

    @cached_property
    def dynamic_comparator(self) -> BestSequence:
        """Each round's minimiser, worked out on first use and shared by all runs."""
        return BestSequence(self._instance.dynamic_comparator, self._layout)

    @cached_property
    def static_comparator(self) -> BestPoint:
        """The best fixed decision, likewise."""
        return BestPoint(self._instance.static_comparator, self._layout)

    @quietly
    def run(
        self, learner: Learner, *, x0: Any = None, seed: Any = 0, compile: bool = False
    ) -> Result:
        """Play every round.

        Args:
            learner: Such as `co.OGD()`.
            x0: The first decision. By default it is the centre of the set, or on an unbounded set
                the point nearest the origin.
            seed: Seeds the learner's random generator.
            compile: Run the loop under Numba. Rounding then differs, and at a kink that can lead
                to other decisions.
        """
        start = None if x0 is None else self._layout.flat(x0, "The start x0")
        return Result(
            run_instance(self._instance, learner, start, seed, compile), self._blueprint.declaration
        )

    @cached_property
    def _instance(self) -> Instance:
        declaration = self._blueprint.declaration
        if not self.rounds:
            names = ", ".join(
                label(p) for p in declaration.parameters if id(p) in declaration.data.arrays
            )
            raise DataError(
                f"There is no data for {names}. Give it as data={{parameter: values}}, set a "
                "constant's .value before declaring the problem, or play live with problem.start."
            )
        return self._blueprint.instance(
            self._blueprint.families, declaration.data.arrays, declaration.data.labels
        )
