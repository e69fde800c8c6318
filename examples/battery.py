"""Power a pumping station from a generator that ramps slowly, a battery and the grid.

The station's load follows river's WaterFlow, measured hourly on a pipeline in 2022 and given by
Tecnojest. The tariff and the equipment are made up.
"""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from river.datasets import WaterFlow

import cvxonline as co

flow = pd.Series({row["Time"]: rate for row, rate in WaterFlow()}).iloc[48:120]
hours = np.array([time.hour for time in flow.index])
tariffs = np.select([(hours >= 17) & (hours < 21), hours >= 7], [0.40, 0.22], 0.10)

output = cp.Variable(bounds=[0, 80], name="output")
level = cp.Variable(bounds=[0, 200], name="level")
load, tariff = cp.Parameter(name="load"), cp.Parameter(nonneg=True, name="tariff")

charge = level - co.previous(level, initial=100)
bought = load + charge - output  # the grid pays nothing for a surplus
fuel, wear = 0.12 * output + 0.001 * cp.square(output), 0.001 * cp.square(charge)
# One hour sees no use in storing energy, unless what is stored is given a price.
cost = fuel + wear + tariff * cp.pos(bought) - 0.2 * charge
ramp = cp.abs(output - co.previous(output, initial=40)) <= 15

problem = co.Problem(
    cost,
    [ramp, cp.abs(charge) <= 40],
    data={load: flow, tariff: tariffs},
    known=[tariff],
)
print(problem, end="\n\n")

learners = [co.Resolve(), co.RollingFit(6), co.OGD(), co.AutoTuned()]
comparison = problem.compare(learners)
print(comparison, end="\n\n")

result = comparison["Resolve()", 0]
print(result, end="\n\n")
saving = problem.dynamic_comparator.dual(ramp).sum()
print(f"With hindsight, one more kW of ramp would have saved about {saving:.2f}.")

power = {"load": load, "generator": output, "from the battery": -charge, "from the grid": bought}
_, (top, bottom) = plt.subplots(2, sharex=True, figsize=(9, 6), layout="constrained")
for name, expression in power.items():
    top.plot(result.evaluate(expression), label=name)
bottom.plot(result[level], label="Resolve()")
bottom.plot(problem.dynamic_comparator.points[level], label="best in hindsight")
top.set(ylabel="kW"), bottom.set(xlabel="hour", ylabel="kWh in the battery")
top.legend(ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1)), bottom.legend(loc="center")
plt.savefig("battery.png", dpi=150)
