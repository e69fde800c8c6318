"""Forecast monthly sales whose level drifts, from the months before.

The data is statsmodels' elec_equip: manufacture of electrical equipment, from Eurostat.
"""

import cvxpy as cp
import numpy as np
import pandas as pd
from statsmodels.datasets import elec_equip

import cvxonline as co

sales = elec_equip.load_pandas().data.squeeze()
growth = 100 * np.log(sales).diff(12)  # against the same month a year before
earlier = pd.DataFrame({f"lag {k}": growth.shift(k) for k in (1, 2, 3, 12)}).dropna()

weights, lags, outcome = cp.Variable(4), cp.Parameter(4), cp.Parameter()
problem = co.Problem(
    cp.huber(lags @ weights - outcome, 3.0),
    [cp.norm1(weights) <= 1.5],
    data={lags: earlier, outcome: growth[earlier.index]},
)

repeat = np.array([1.0, 0.0, 0.0, 0.0])
result = problem.run(co.AutoTuned(), x0=repeat)
print(result)
print(f"Regret against repeating last month's growth: {result.regret(against=repeat):.1f}")
result.plot_gaps(measure="static_regret").figure.savefig("demand_forecasts.png")
