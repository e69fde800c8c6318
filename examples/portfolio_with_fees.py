"""Rebalance ten S&P 500 stocks daily, paying 0.1% on every change of weight.

The daily returns, 2013 to 2018, are river's SP500Stocks.
"""

import cvxpy as cp
import pandas as pd
from river.datasets import SP500Stocks

import cvxonline as co

table = pd.read_csv(SP500Stocks().path, index_col="date", parse_dates=True)
relatives = 1 + table.drop(columns="next_day_return") / 100

weights, today = cp.Variable(10, nonneg=True, name="weights"), cp.Parameter(10)
problem = co.Problem(
    -cp.log(today @ weights),
    [cp.sum(weights) == 1],
    data={today: relatives},
    switching_cost=lambda move: 0.001 * cp.norm1(move),
)

for learner in (co.OGD(), co.ProximalOGD(), co.AutoTuned()):
    result = problem.run(learner)
    print(
        f"{result.name:14} log wealth before fees {-result.total_loss:.3f}, "
        f"fees {result.total_switching_cost:.3f}, static regret {result.static_regret:.3f}"
    )
best = -problem.dynamic_comparator.upper.sum()
print(f"Knowing every day ahead, log wealth after fees is {best:.3f}")

result.plot_weights(names=relatives.columns).figure.savefig("portfolio_with_fees.png", dpi=150)
