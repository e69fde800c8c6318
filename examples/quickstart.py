"""Forecast monthly production as its pattern drifts, and certify the regret.

The data is Eurostat's index of electrical equipment made in the euro area, from statsmodels.
"""

import cvxpy as cp
import numpy as np
import pandas as pd
from statsmodels.datasets import elec_equip

import cvxonline as co

growth = 10 * np.log(elec_equip.load().data.squeeze()).diff()
lags = pd.concat({lag: growth.shift(lag) for lag in (1, 2, 3, 6, 12)}, axis=1).dropna()

weights = cp.Variable(5, name="weights")
past, target = cp.Parameter(5), cp.Parameter()
problem = co.Problem(
    cp.square(past @ weights - target) + 0.05 * cp.sum_squares(weights),
    [cp.norm(weights) <= 1.5],
    data={past: lags, target: growth[lags.index]},
)
print(problem, end="\n\n")

result = problem.run(co.OGD())
print(result, end="\n\n")
print(problem.run(co.OMGD()), end="\n\n")

result.plot().figure.savefig("regret.png", dpi=150)
print("Saved regret.png")
