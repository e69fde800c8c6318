"""What a run gives back."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING

import cvxpy as cp
import numpy as np

from cvxonline.certificate import Certificate
from cvxonline.core.arrays import quietly
from cvxonline.core.errors import Error
from cvxonline.core.primitives import Array
from cvxonline.core.protocols import State
from cvxonline.core.room import zeros_if_room
from cvxonline.declaration.layout import Layout, Point
from cvxonline.declaration.points import Points
from cvxonline.declaration.previous import recalled
from cvxonline.declaration.trees import leaves, nodes
from cvxonline.losses.evaluation import by_round
from cvxonline.measures import Measures, Rival
from cvxonline.regret import DYNAMIC, REGRETS, VIOLATIONS, require_measure
from cvxonline.regret.run import Run
from cvxonline.regret.violations import excesses
from cvxonline.report import figures
from cvxonline.report.html import result_html
from cvxonline.report.tables import result_frame
from cvxonline.report.text import result_text
from cvxonline.saving.facts import Facts, read_result, write_result
from cvxonline.saving.wide import WideDecisions

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_LOADED_NAMES = (
    " A loaded result knows its variables only by name, and one saved by version 0.1.0 has only "
    "the decision."
)


class Result(Measures):
    """One learner's run. Regrets and the certificate are worked out on first use.

    `against=` takes the name of one of the problem's `comparators`, or any feasible points. They
    then stand in the place of the best sequence, and nothing is minimised.

    Attributes:
        name: The learner with its settings.
        feedback: "full", "bandit" or "clairvoyant", or the name of the run's `feedback`.
        rounds: How many rounds were played.
        index: The data's pandas index, or None.
        oracle_calls: How often the learner asked for a value, a gradient and a Hessian.
        seconds: How long the learner took.
        trace: Each scalar field of the learner's state after each round.
        has_switching_cost: Whether moving was charged.
        has_long_term: Whether there were long-term constraints.
        missing: The live rounds, counted from 1, whose losses had not arrived. They count as 0.
    """

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self.name, self.feedback, self.rounds = facts["name"], facts["feedback"], facts["rounds"]
        self.index, self.seconds, self.trace = facts["index"], facts["seconds"], facts["trace"]
        self.oracle_calls = facts["oracle_calls"]
        self.has_switching_cost = facts["has_switching_cost"]
        self.has_long_term, self.missing = facts["has_long_term"], facts["missing"]

    def __str__(self) -> str:
        return result_text(self)

    def __repr__(self) -> str:
        return f"<Result of {self.name}, {self.rounds:,} rounds>"

    def _repr_html_(self) -> str:
        return result_html(self)

    def __getitem__(self, variable: cp.Variable | str) -> Array:
        """The values of any variable, or of the one with this name, with rounds along axis 0.

        One that is not decided has values that go with the decisions: they meet the
        constraints, at the least loss.
        """
        name, wide = self._name_of(variable), self._facts.wide
        if wide is not None:
            return wide.values(name)
        if name in (named := self._facts["named"]):
            return named[name]
        if name not in (others := self._facts["others"]):
            hint = "" if self._has_problem else _LOADED_NAMES
            raise Error(
                f"There is no variable {name!r}. There are: {', '.join([*named, *others])}.{hint}"
            )
        if isinstance(values := others[name], Error):
            raise type(values)(*values.args)
        return values

    @quietly
    def evaluate(self, expression: cp.Expression | cp.Minimize | cp.Maximize) -> Array:
        """Any expression of the variables and the parameters, with rounds along axis 0.

        It need not be convex, and is NaN where an atom has no value.
        """
        if isinstance(expression, cp.Minimize | cp.Maximize):
            expression = expression.expr
        if not isinstance(expression, cp.Expression):
            raise Error(
                f"evaluate takes a CVXPY expression, not {type(expression).__name__}. For a "
                "constraint, give its .expr; for a name, use result[name]."
            )
        if any(each.is_complex() for each in nodes([expression])):
            raise Error("evaluate takes an expression of real numbers only.")
        if self._facts.wide is not None:
            return self._evaluate_in_pieces(expression, self._facts.wide)
        data, fixed = {id(each): self[each] for each in leaves([expression], cp.Variable)}, {}
        for each in (earlier := recalled([expression])):
            data[id(each)] = np.concatenate([each.initial, self[each.variable]])[: self.rounds]
        if len(leaves([expression], cp.Parameter)) > len(earlier):
            declaration = self._facts["declaration"]
            data, fixed = declaration.data.arrays | data, declaration.fixed
        return by_round(expression, data, fixed, self.rounds)

    @property
    def decisions(self) -> Point:
        """The points played, with rounds along axis 0: an array, or `{variable: array}`."""
        return self._facts["decisions"]

    def decisions_at(self, positions: int | slice | Sequence[int]) -> Point:
        """`decisions[positions]` for each variable. A sparse run builds only these."""
        try:
            chosen = np.arange(self.rounds)[positions]
        except (IndexError, TypeError) as error:
            raise Error(f"Give positions among the {self.rounds:,} rounds: {error}.") from None
        wide, flat = self._facts.wide, np.ravel(chosen)
        named = wide.at(flat) if wide else {k: v[flat] for k, v in self._facts["named"].items()}
        return self._facts.shaped(
            {k: v.reshape(np.shape(chosen) + v.shape[1:]) for k, v in named.items()}
        )

    @property
    def next_decision(self) -> Point:
        """The point that the learner holds after the last round."""
        return self._facts["next_decision"]

    @property
    def state(self) -> State:
        """The learner's last state, on flat vectors."""
        return self._facts["state"]

    @property
    def loss_values(self) -> Array:
        """The loss paid in each round, without any switching cost or other charge."""
        return self._facts["loss_values"]

    @property
    def switching_costs(self) -> Array:
        """The cost of the move into each round."""
        return self._facts["switching_costs"]

    @property
    def charges(self) -> dict[str, Array]:
        """What each of the problem's `charges` came to in each round, by name."""
        return self._facts["charges"]

    @property
    def total_charges(self) -> dict[str, float]:
        """The sum of each of `charges`."""
        return self._facts["total_charges"]

    @property
    def total_loss(self) -> float:
        """The sum of `loss_values`."""
        return self._facts["total_loss"]

    @property
    def total_switching_cost(self) -> float:
        """The sum of `switching_costs`."""
        return self._facts["total_switching_cost"]

    @property
    def static_regret(self) -> float:
        """The total cost, less that of the best fixed decision."""
        return float(self.gaps(REGRETS[0]).sum())

    @property
    def dynamic_regret(self) -> float:
        """The total cost, less that of the best sequence."""
        return float(self.gaps(REGRETS[1]).sum())

    @property
    def constraint_values(self) -> Array:
        """By how much each entry of the long-term constraints was broken, a row a round.

        It is negative where there was room. An equality has its entries twice, once negated.
        """
        return self._facts["constraint_values"]

    @property
    def violation(self) -> float:
        """The sum over the rounds of the largest excess in `constraint_values`, if there is any."""
        return self._facts["violation"]

    @property
    def signed_violation(self) -> float:
        """The length of the excesses that are left when each entry is summed over the rounds."""
        return self._facts["signed_violation"]

    @property
    def competitive_ratio(self) -> float:
        """The total cost over that of the best sequence, which must be positive."""
        return self._facts["competitive_ratio"]

    @property
    def path_length(self) -> float:
        """P, the sum of the distances between consecutive x*_t."""
        return self._facts["path_length"]

    @property
    def squared_path_length(self) -> float:
        """S, the sum of their squares."""
        return self._facts["squared_path_length"]

    @cached_property
    def certificate(self) -> Certificate:
        """Each theorem's bound with its verdict."""
        return Certificate(self._facts)

    @property
    def comparators(self) -> dict[str, Point]:
        """The points of each chosen comparator, with rounds along axis 0."""
        views = {name: self._facts.against(name) for name in self._facts.comparators}
        return {name: view.shaped(view["named_minimisers"]) for name, view in views.items()}

    def certify(self, against: Rival) -> Certificate:
        """The certificate against a chosen comparator, whose regret is its `dynamic_regret`.

        The theorems that hold for any sequence take its path length. No other applies.
        """
        return self._against(against).certificate

    def gaps(self, measure: str = "dynamic_regret", *, against: Rival = None) -> Array:
        """Each round's share of "dynamic_regret" or "static_regret"."""
        require_measure(measure)
        facts = self._against(against, measure)._facts
        return facts["static_gaps" if measure == REGRETS[0] else "dynamic_gaps"]

    def regret_curve(self, measure: str = "dynamic_regret", *, against: Rival = None) -> Array:
        """The regret up to each round. Static regret is against the best point of the whole run."""
        return np.cumsum(self.gaps(measure, against=against))

    def violation_curve(self, measure: str = "violation") -> Array:
        """The "violation" or the "signed_violation" up to each round."""
        require_measure(measure, VIOLATIONS)
        return excesses(self.constraint_values, measure)

    @quietly
    def regret(self, against: Rival) -> float:
        """The regret against a chosen comparator, one point, or points with rounds along axis 0.

        Points need not be feasible. Labelled rows and columns are lined up with those of the data.
        """
        if isinstance(against, str):
            return self._against(against).dynamic_regret
        points = Points(self._layout, self._facts["declaration"].data).sequence(
            against, self.rounds
        )
        return self._run.regret_against(points)

    def named_decisions(self) -> dict[str, Array]:
        """The decisions by the variables' names."""
        return self._facts["named"]

    def to_frame(self, *, against: Rival = None) -> DataFrame:
        """A pandas table with a row a round: the loss, each `regret_curve` and the decision."""
        return result_frame(self._against(against))

    def save(self, path: str | PathLike[str]) -> None:
        """Work out the regrets and the certificate, and write it all to a file for `co.load`."""
        write_result(path, self._facts)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        measure: str | None = None,
        vacuous: bool = False,
        against: Rival = None,
    ) -> Axes:
        """Draw each regret, and any violation, under its tightest bound. Return the axes.

        `measure` chooses one regret. A bound that any decisions at all would meet is drawn only
        with `vacuous=True`.
        """
        return figures.plot_regret(self._against(against, measure or DYNAMIC), measure, ax, vacuous)

    def plot_violation(self, ax: Axes | None = None, *, vacuous: bool = False) -> Axes:
        """The same for `violation` and `signed_violation`."""
        return figures.plot_violation(self, ax, vacuous)

    def plot_gaps(
        self, ax: Axes | None = None, *, measure: str = "dynamic_regret", against: Rival = None
    ) -> Axes:
        """Draw each round's share of a regret, with its running mean, and return the axes."""
        return figures.plot_gaps(self._against(against, measure), measure, ax)

    def plot_growth(
        self, ax: Axes | None = None, *, measure: str = "dynamic_regret", against: Rival = None
    ) -> Axes:
        """Draw a regret on log-log axes with its `growth_exponent`, and return the axes."""
        return figures.plot_growth(self._against(against, measure), measure, ax)

    def plot_decisions(
        self, ax: Axes | None = None, *, names: Sequence[str] | None = None, against: Rival = None
    ) -> Axes:
        """Draw the decisions against the comparator's points, and return the axes.

        A decision of two numbers is drawn in the plane, over the feasible set. Otherwise the
        entries that move most are drawn over time. `names` has one for each entry.
        """
        return figures.plot_decisions(self._against(against), names, ax)

    def plot_weights(self, ax: Axes | None = None, *, names: Sequence[str] | None = None) -> Axes:
        """Draw the decision's entries over time, stacked, and return the axes.

        `names` has one for each entry. The smallest entries are drawn as one.
        """
        return figures.plot_weights(self, names, ax)

    @property
    def timing(self) -> dict[str, list[str]]:
        """The names of what was "known first", "decided" and "chosen after" the round's data.

        It is empty for a problem in which only the loss has data, and no variable responds.
        """
        return self._facts["timing"]

    @property
    def _rival(self) -> str | None:
        return self._facts.known.get("against")

    def _against(self, rival: Rival, measure: str = DYNAMIC) -> Result:
        """The same run with a chosen comparator for its best sequence, if one is given."""
        if rival is not None and measure != DYNAMIC:
            raise Error(f"against= chooses what a regret is measured by, so leave out {measure!r}.")
        return self if rival is None else Result(self._facts.against(rival))

    def _evaluate_in_pieces(self, expression: cp.Expression, wide: WideDecisions) -> Array:
        names = {id(each): self._name_of(each) for each in leaves([expression], cp.Variable)}
        wide.require(names.values())
        arrays, fixed = {}, {}
        if leaves([expression], cp.Parameter):
            arrays, fixed = self._facts["declaration"].data.arrays, self._facts["declaration"].fixed
        values = zeros_if_room((self.rounds, *expression.shape), "Its values")
        for rounds, named in wide.pieces():
            data = {key: each[rounds] for key, each in arrays.items()}
            data |= {key: named[name] for key, name in names.items()}
            values[rounds] = by_round(expression, data, fixed, rounds.stop - rounds.start)
        return values

    def _name_of(self, variable: cp.Variable | str) -> str:
        if isinstance(variable, str):
            return variable
        if not isinstance(variable, cp.Variable):
            raise Error(
                f"result[...] takes a variable or its name, not {type(variable).__name__}. For an "
                "expression or a parameter, use result.evaluate."
            )
        if not self._has_problem:
            return variable.name()
        if (position := self._layout.position(variable)) is not None:
            return self._layout.names[position]
        for name, each in self._facts["others"].variables.items():
            if each is variable:
                return name
        raise Error(f"{variable} is not a variable of the problem, so it has no values.")

    @property
    def _has_problem(self) -> bool:
        return "run" in self._facts.known

    @property
    def _run(self) -> Run:  # type: ignore[override]
        return self._facts["run"]

    @property
    def _layout(self) -> Layout:  # type: ignore[override]
        return self._facts["declaration"].layout


def load(path: str | PathLike[str]) -> Result:
    """The result that `result.save` wrote. It prints, plots and tabulates without its problem.

    Variables go by their names, as in `result["x"]`.
    """
    return Result(read_result(path))
