"""Four learners by five seeds on drifting least squares: a table and a figure."""

import cvxpy as cp
import numpy as np

import cvxonline as co


def drifting(seed):
    rng = np.random.default_rng(seed)
    features, truth = rng.normal(size=(300, 8, 5)), 0.03 * rng.normal(size=(300, 5)).cumsum(axis=0)
    x, A, b = cp.Variable(5), cp.Parameter((8, 5)), cp.Parameter(8)
    data = {A: features, b: np.matvec(features, truth) + 0.1 * rng.normal(size=(300, 8))}
    return co.Problem(cp.sum_squares(A @ x - b), [cp.norm(x) <= 2], data=data)


learners = [co.OGD(), co.OGD(step=0.01), co.OMGD(inner_steps=3), co.AutoTuned()]
comparison = co.compare(drifting, learners, seeds=5)
print(comparison)
comparison.plot().figure.savefig("compare_learners.png")
