"""Set a pump's rate each hour before the demand is known, and survive a restart on the way.

The data is river's WaterFlow: hourly flow through a pipeline, given by Tecnojest s.r.l.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import cvxpy as cp
import pandas as pd
from river.datasets import WaterFlow

import cvxonline as co

feed = [(pd.Timestamp(row["Time"]).tz_convert("Europe/Rome"), flow) for row, flow in WaterFlow()]


def serve(path, stop):
    """One life of the service. It knows only the file, and stops after `stop` hours in all."""
    rate, demand = cp.Variable(name="rate"), cp.Parameter()
    # Falling short costs four times as much as pumping too much.
    loss = 4 * cp.pos(demand - rate) + cp.pos(rate - demand)
    problem, learner = co.Problem(loss, [rate >= 0, rate <= 120]), co.OGD(step=0.5)
    live = problem.resume(path, learner) if path.exists() else problem.start(learner, x0=100)
    print(f"Starting after {live.rounds} hours, at {live.decision:.1f} litres a second.")
    for hour, flow in feed[live.rounds : stop]:
        live.observe({demand: flow}, label=hour)
        if hour.hour == 0:
            live.save(path)
    return live


with TemporaryDirectory() as folder:
    serve(Path(folder, "pump.npz"), stop=700)  # the hours since midnight are lost, and replayed
    result = serve(Path(folder, "pump.npz"), stop=len(feed)).result()

print(result)
result.plot_decisions().figure.savefig("live_feed.png")
