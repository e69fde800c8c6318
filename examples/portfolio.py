"""Rebalance ten stocks daily, with a cap on each stock and a limit on each sector.

The data is river's SP500Stocks: daily returns from 2013 to 2018, from Kaggle's S&P 500 stock data.
"""

import cvxpy as cp
import numpy as np
import pandas as pd
from river.datasets import SP500Stocks

import cvxonline as co

table = pd.read_csv(SP500Stocks().path, index_col="date", parse_dates=True)
relatives = 1 + table.drop(columns="next_day_return") / 100
sectors = [["AAPL", "IBM", "INTC", "MSFT"], ["AMZN", "KO", "WMT"]]

weights, day = cp.Variable(10, nonneg=True), cp.Parameter(10, pos=True)
limits = [cp.sum(weights) == 1, weights <= 0.25]
limits += [relatives.columns.isin(sector) @ weights <= 0.4 for sector in sectors]
problem = co.Problem(-cp.log(day @ weights), limits, data={day: relatives})

result = problem.run(co.OGD())
print(result)
print(f"A dollar grows to {np.exp(-result.total_loss):.2f}.")
print(f"With the best fixed weights in hindsight: {np.exp(-problem.static_comparator.upper):.2f}.")
result.plot_weights(names=relatives.columns).figure.savefig("portfolio.png")
