"""Follow a target that flies a figure of eight, without leaving a polygon."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import cvxonline as co

angles = np.linspace(0, 2 * np.pi, 150)
route = np.column_stack([1.4 * np.cos(angles), 0.9 * np.sin(2 * angles)])
walls = np.array([[1, 0.3], [0.2, 1], [-1, 0.8], [-0.9, -0.5], [0.3, -1.2]])

x, target = cp.Variable(2), cp.Parameter(2)
problem = co.Problem(cp.sum_squares(x - target), [walls @ x <= 1], data={target: route})
print(problem)

result = problem.run(co.OMGD(step=0.05, inner_steps=2))
print(result)
figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
result.plot_decisions(left)
result.plot(right)
figure.savefig("tracking.png")
