"""Several learners over several seeds, against shared comparators."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.primitives import Array
from cvxonline.report import comparisons
from cvxonline.result import Result


class Failure(NamedTuple):
    """A run that gave no result: the learner's name, the seed, and the exception."""

    learner: str
    seed: int
    error: Exception


class Comparison:
    """What `problem.compare` and `co.compare` give back.

    Attributes:
        names: The learners' names, in the order given.
        seeds: The seeds.
        results: The `Result` of each run that finished, by `(name, seed)`.
        failures: The runs that raised. They are left out of every mean.
    """

    def __init__(
        self, names: list[str], seeds: list[int], outcomes: Mapping[tuple[str, int], Any]
    ) -> None:
        self.names, self.seeds = names, seeds
        keys = ((name, seed) for name in names for seed in seeds)
        runs = {key: outcomes[key] for key in keys if key in outcomes}
        self.results = {key: each for key, each in runs.items() if isinstance(each, Result)}
        self.failures = [
            Failure(*key, each) for key, each in runs.items() if key not in self.results
        ]

    def __str__(self) -> str:
        return comparisons.comparison_text(self)

    def __repr__(self) -> str:
        return f"<Comparison of {comparisons.title(self)}>"

    def _repr_html_(self) -> str:
        return comparisons.comparison_html(self)

    def __getitem__(self, key: tuple[str, int]) -> Result:
        """The result of one run, as in `comparison["OGD()", 0]`."""
        for failure in self.failures:
            if failure[:2] == key:
                raise Error(f"That run failed: {failure.error}") from failure.error
        if key not in self.results:
            raise Error(
                f"There is no run {key!r}. Give a name from {self.names} and a seed from "
                f"{self.seeds}, as in comparison[name, seed]."
            )
        return self.results[key]

    def to_frame(self) -> Any:
        """A pandas table, a row a run: costs, regrets, oracle calls, time, verdict and error."""
        return comparisons.runs_frame(self)

    def summary(self) -> Any:
        """A pandas table with a row a learner: the mean and the standard deviation over seeds."""
        return comparisons.summary_frame(self)

    def curves(self, name: str, measure: str = "dynamic_regret") -> Array:
        """One learner's regret up to each round, or its "cost", with a row for each run."""
        if name not in self.names:
            raise Error(f"There is no learner {name!r}. There are: {', '.join(self.names)}.")
        curves = [
            np.cumsum(result.loss_values + result.switching_costs)
            if measure == "cost"
            else result.regret_curve(measure)
            for (own, _), result in self.results.items()
            if own == name
        ]
        if len(set(map(len, curves))) > 1:
            raise Error("The seeds' problems differ in length, so their curves do not line up.")
        return np.array(curves)

    def plot(self, ax: Any = None, *, measure: str = "dynamic_regret") -> Any:
        """Draw each learner's mean curve, in a band from its least to its largest over the seeds.

        Args:
            ax: The matplotlib axes to draw on, which are returned. By default, new ones.
            measure: "dynamic_regret", "static_regret" or "cost".
        """
        return comparisons.plot_comparison(self, measure, ax)
