"""What a run gives back."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from cvxonline.certificate import Certificate
from cvxonline.core.errors import Error
from cvxonline.core.learner import describe
from cvxonline.core.primitives import Array
from cvxonline.declaration.model import Declaration
from cvxonline.measures import Measures
from cvxonline.regret.run import REGRETS, Run
from cvxonline.report.figures import plot_regret
from cvxonline.report.tables import result_frame
from cvxonline.report.text import result_text
from cvxonline.views import quietly, read_only


class Result(Measures):
    """One learner's run. Regrets and the certificate are worked out on first use.

    Attributes:
        name: The learner with its settings.
        feedback: "full", "bandit" or "clairvoyant".
        rounds: How many rounds were played.
        index: The data's pandas index, or None.
        oracle_calls: How often the learner asked for a value, a gradient and a Hessian.
        seconds: How long the learner took.
        trace: Each scalar field of the learner's state after each round.
        has_switching_cost: Whether moving was charged.
    """

    def __init__(self, run: Run, declaration: Declaration) -> None:
        self._run, self._declaration, self._layout = run, declaration, declaration.layout
        self.name, self.feedback, self.rounds = (
            describe(run.learner),
            run.learner.feedback,
            run.rounds,
        )
        self.index, self.oracle_calls, self.seconds = (
            run.losses.labels,
            run.played.calls,
            run.played.seconds,
        )
        self.trace = {name: read_only(values) for name, values in run.trace.items()}
        self.has_switching_cost = run.instance.costs is not None

    def __str__(self) -> str:
        return result_text(self)

    def __repr__(self) -> str:
        return f"<Result of {self.name}, {self.rounds:,} rounds>"

    def __getitem__(self, variable: Any) -> Array:
        """One variable's decisions, with rounds along axis 0."""
        if (position := self._layout.position(variable)) is None:
            raise Error(f"{variable} is not a variable of the loss, so it has no decisions.")
        return self._layout.extract(read_only(self._run.decisions), position)

    @property
    def decisions(self) -> Any:
        """The points played, with rounds along axis 0: an array, or `{variable: array}`."""
        return self._layout.shaped(read_only(self._run.decisions))

    @property
    def next_decision(self) -> Any:
        """The point that the learner holds after the last round."""
        return self._layout.shaped(self._run.iterates[-1].copy())

    @property
    def state(self) -> Any:
        """The learner's last state, on flat vectors."""
        return self._run.state

    @property
    @quietly
    def loss_values(self) -> Array:
        """The loss paid in each round, without any switching cost."""
        return read_only(self._run.loss_values)

    @property
    @quietly
    def switching_costs(self) -> Array:
        """The cost of the move into each round."""
        return read_only(self._run.switching_costs)

    @property
    def static_regret(self) -> float:
        """The total cost, less that of the best fixed decision."""
        return float(self.gaps(REGRETS[0]).sum())

    @property
    def dynamic_regret(self) -> float:
        """The total cost, less that of the best sequence."""
        return float(self.gaps(REGRETS[1]).sum())

    @property
    @quietly
    def competitive_ratio(self) -> float:
        """The total cost over that of the best sequence, which must be positive."""
        comparator = self._run.comparator(REGRETS[1])
        if not comparator.lower.sum() > 0:
            raise Error(
                "The best sequence's total cost is not positive, so no ratio to it has meaning."
            )
        return float(self._run.costs.sum() / comparator.values.sum())

    @property
    @quietly
    def path_length(self) -> float:
        """P, the sum of the distances between consecutive x*_t."""
        return float(self._run.moves.sum())

    @property
    @quietly
    def squared_path_length(self) -> float:
        """S, the sum of their squares."""
        return float(self._run.moves @ self._run.moves)

    @cached_property
    def certificate(self) -> Certificate:
        """Each theorem's bound with its verdict."""
        return Certificate(self._run, self._declaration)

    @quietly
    def gaps(self, measure: str = "dynamic_regret") -> Array:
        """Each round's share of "dynamic_regret" or "static_regret"."""
        if measure not in REGRETS:
            raise Error(f"The measure must be one of {REGRETS}, not {measure!r}.")
        return self._run.gaps(measure)

    def regret_curve(self, measure: str = "dynamic_regret") -> Array:
        """The regret up to each round. Static regret is against the best point of the whole run."""
        return np.cumsum(self.gaps(measure))

    @quietly
    def regret(self, against: Any) -> float:
        """The regret against any sequence of points, with rounds along axis 0, or against one point."""
        try:
            points = self._layout.flat(against, "The sequence", self.rounds)
        except Error as error:
            try:
                points = self._layout.flat(against)
            except Error:
                raise error from None
        return self._run.regret_against(points)

    def named_decisions(self) -> dict[str, Array]:
        """The decisions by the variables' names."""
        return {
            name: self[variable]
            for name, variable in zip(self._layout.names, self._layout.variables, strict=True)
        }

    def to_frame(self) -> Any:
        """A pandas table with a row a round: the loss, the regrets so far and the decision."""
        return result_frame(self)

    def plot(self, ax: Any = None) -> Any:
        """Draw regret under its bound, and return the matplotlib axes."""
        return plot_regret(self, ax)
