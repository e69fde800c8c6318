"""What a run gives back."""

from __future__ import annotations

from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from cvxonline.certificate import Certificate
from cvxonline.core.errors import Error
from cvxonline.core.learner import describe
from cvxonline.core.primitives import Array
from cvxonline.declaration.layout import Layout
from cvxonline.declaration.model import Declaration
from cvxonline.declaration.points import Points
from cvxonline.engine.executors import solve_comparator
from cvxonline.measures import Measures
from cvxonline.regret.run import REGRETS, Run
from cvxonline.report import figures
from cvxonline.report.html import result_html
from cvxonline.report.tables import result_frame
from cvxonline.report.text import result_text
from cvxonline.saving.results import write_result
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

    def _repr_html_(self) -> str:
        return result_html(self)

    def __getitem__(self, variable: Any) -> Array:
        """The decisions of one variable, or of the one with this name, with rounds along axis 0."""
        if isinstance(variable, str):
            if variable not in self._named:
                raise Error(
                    f"There is no variable {variable!r}. There are: {', '.join(self._named)}."
                )
            return self._named[variable]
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
    def total_loss(self) -> float:
        """The sum of `loss_values`."""
        return float(self.loss_values.sum())

    @property
    def total_switching_cost(self) -> float:
        """The sum of `switching_costs`."""
        return float(self.switching_costs.sum())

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
        comparator = self._compared.comparator(REGRETS[1])
        if not comparator.lower.sum() > 0:
            raise Error(
                "The best sequence's total cost is not positive, so no ratio to it has meaning."
            )
        return float(self._run.costs.sum() / comparator.values.sum())

    @property
    @quietly
    def path_length(self) -> float:
        """P, the sum of the distances between consecutive x*_t."""
        return float(self._compared.moves.sum())

    @property
    @quietly
    def squared_path_length(self) -> float:
        """S, the sum of their squares."""
        return float(self._compared.moves @ self._run.moves)

    @cached_property
    def certificate(self) -> Certificate:
        """Each theorem's bound with its verdict."""
        return Certificate(self._run, self._declaration)

    @quietly
    def gaps(self, measure: str = "dynamic_regret") -> Array:
        """Each round's share of "dynamic_regret" or "static_regret"."""
        if measure not in REGRETS:
            raise Error(f"The measure must be one of {REGRETS}, not {measure!r}.")
        return self._static_gaps if measure == REGRETS[0] else self._dynamic_gaps

    def regret_curve(self, measure: str = "dynamic_regret") -> Array:
        """The regret up to each round. Static regret is against the best point of the whole run."""
        return np.cumsum(self.gaps(measure))

    @quietly
    def regret(self, against: Any) -> float:
        """The regret against one point, or against a sequence with rounds along axis 0.

        Labelled rows and columns are lined up with those of the data.
        """
        points = Points(self._layout, self._declaration.data).sequence(against, self.rounds)
        return self._run.regret_against(points)

    def named_decisions(self) -> dict[str, Array]:
        """The decisions by the variables' names."""
        return dict(self._named)

    def to_frame(self) -> Any:
        """A pandas table with a row a round: the loss, the regrets so far and the decision."""
        return result_frame(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Work out the regrets and the certificate, and write it all to a file for `co.load`."""
        write_result(path, self)

    def plot(self, ax: Any = None, *, vacuous: bool = False) -> Any:
        """Draw each regret under its tightest bound, and return the matplotlib axes.

        A bound that any decisions at all would meet is drawn only with `vacuous=True`.
        """
        return figures.plot_regret(self, ax, vacuous)

    def plot_gaps(self, ax: Any = None, *, measure: str = "dynamic_regret") -> Any:
        """Draw each round's share of a regret, with its running mean, and return the axes."""
        return figures.plot_gaps(self, measure, ax)

    def plot_growth(self, ax: Any = None, *, measure: str = "dynamic_regret") -> Any:
        """Draw a regret on log-log axes with its `growth_exponent`, and return the axes."""
        return figures.plot_growth(self, measure, ax)

    def plot_decisions(self, ax: Any = None, *, names: Any = None) -> Any:
        """Draw the decisions against the comparator's points, and return the axes.

        A decision of two numbers is drawn in the plane, over the feasible set. Otherwise the
        entries that move most are drawn over time. `names` has one for each entry.
        """
        return figures.plot_decisions(self, names, ax)

    def plot_weights(self, ax: Any = None, *, names: Any = None) -> Any:
        """Draw the decision's entries over time, stacked, and return the axes.

        `names` has one for each entry. The smallest entries are drawn as one.
        """
        return figures.plot_weights(self, names, ax)

    # What follows is private here, but is saved, and read by the figures.

    @property
    def _names(self) -> list[str]:
        return self._layout.names

    @property
    def _named(self) -> dict[str, Array]:
        return by_name(self._layout, read_only(self._run.decisions))

    @property
    @quietly
    def _named_minimisers(self) -> dict[str, Array]:
        return by_name(self._layout, self._compared.minimisers)

    @property
    def _static_gaps(self) -> Array:
        return self._run.gaps(REGRETS[0])

    @property
    def _dynamic_gaps(self) -> Array:
        return self._compared.gaps(REGRETS[1])

    @property
    def _dynamic_exponent(self) -> float:
        return self.growth_exponent()

    @property
    @quietly
    def _outlines(self) -> list[Array]:
        """In the plane, points around the set, or around the first and the last set."""
        if [sum(v.size for v in self._layout.variables), self._layout.dimension] != [2, 2]:
            return []
        instance, decisions = self._run.instance, self._run.decisions
        angles = np.linspace(0.0, 2 * np.pi, 180, endpoint=False) + 0.01
        circle, outlines = np.column_stack([np.cos(angles), np.sin(angles)]), []
        for position in (0, self.rounds - 1) if instance.sets_move else (0,):
            domain = instance.sets.at(position).fresh()
            # From afar, the nearest points of a set go round its boundary and find its corners.
            reach = max(domain.size, np.abs(decisions - domain.center).max())
            outlines.append(domain.project_many(domain.center + 30 * reach * circle))
        return outlines

    @property
    def _compared(self) -> Run:
        """The run, after solving its dynamic comparator under a progress bar."""
        solve_comparator(self._run.instance)
        return self._run


def by_name(layout: Layout, flat: Array) -> dict[str, Array]:
    """Flat points by the names of the variables."""
    return {name: layout.extract(flat, k) for k, name in enumerate(layout.names)}
