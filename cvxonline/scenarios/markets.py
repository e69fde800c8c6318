"""Choosing a portfolio in each period, for the growth of its wealth."""

import cvxpy as cp
import numpy as np

from cvxonline.core.errors import DataError
from cvxonline.core.notices import warn
from cvxonline.core.primitives import Array
from cvxonline.declaration.tables import read_table
from cvxonline.problem import Problem
from cvxonline.scenarios.parts import Seed, require_between, require_counts


def portfolio(returns: object) -> Problem:
    """-log((1 + r)'x) on the simplex, so that the final wealth is `exp(-loss_values.sum())`.

    Args:
        returns: An array or DataFrame with a row a period and a column an asset, in which 0.01
            is a gain of 1%. From price relatives, subtract 1.
    """
    name = "The table of returns"
    values = (table := read_table(returns, name).merged(name)).values
    if values.ndim != 2 or not values.size:
        raise DataError(
            "The returns need a row a period and a column an asset, but their shape is "
            f"{values.shape}."
        )
    if (values < -1).any():
        raise DataError(
            "A return is below -1, which would lose more than everything. If the returns are "
            "percentages, divide them by 100."
        )
    if values.min() > 0 and np.median(values) > 0.5:
        warn("These returns look like prices or price relatives. A gain of 1% is 0.01, not 1.01.")
    relatives: Array = 1 + values
    if table.labels:
        import pandas as pd

        relatives = pd.DataFrame(relatives, table.labels.get(0), table.labels.get(1))
    weights = cp.Variable(values.shape[1], nonneg=True, name="weights")
    growth = cp.Parameter(values.shape[1], name="growth")
    return Problem(-cp.log(growth @ weights), [cp.sum(weights) == 1], data={growth: relatives})


def random_market(
    rounds: int = 1000, *, assets: int = 5, volatility: float = 0.05, seed: Seed = 0
) -> Problem:
    """`portfolio` on independent log-normal prices with no trend, where only rebalancing gains.

    Args:
        rounds: T.
        assets: How many there are.
        volatility: The standard deviation of a period's log return.
        seed: Seeds the prices.
    """
    require_counts(rounds=rounds, assets=assets)
    require_between(0, volatility=volatility)
    shocks = np.random.default_rng(seed).standard_normal((rounds, assets))
    return portfolio(np.expm1(volatility * shocks))
