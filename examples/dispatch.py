"""Schedule two pumps against hourly water demand, while the cheap one depends on daylight.

The demand is river's WaterFlow, measured on a pipeline in 2022. The pumps are made up.
"""

import cvxpy as cp
import numpy as np
import pandas as pd
from river.datasets import WaterFlow

import cvxonline as co

flow = pd.Series({row["Time"]: rate for row, rate in WaterFlow()}).iloc[:500]
daylight = np.maximum(np.sin(np.pi * (np.array([t.hour for t in flow.index]) - 6) / 12), 0)
capacities = np.column_stack([10 + 70 * daylight, np.full(len(flow), 110)])

pumps = cp.Variable(2, nonneg=True, name="pumps")
demand, capacity = cp.Parameter(), cp.Parameter(2, nonneg=True)
problem = co.Problem(
    np.array([0.2, 1.0]) @ pumps + 0.5 * cp.square(cp.sum(pumps) - demand),
    [pumps <= capacity],
    data={demand: flow, capacity: capacities},
    switching_cost=lambda move: 0.1 * cp.norm1(move),
)
print(problem, end="\n\n")

result = problem.run(co.OMGD())
print(result)
result.plot_decisions(names=["solar pump", "grid pump"]).figure.savefig("dispatch.png", dpi=150)
