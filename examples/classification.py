"""Tell phishing sites from honest ones, learning from each site after judging it.

The data is river's Phishing, from the Website Phishing set of the UCI repository.
"""

import cvxpy as cp
import numpy as np
from river.datasets import Phishing

import cvxonline as co

sites = list(Phishing())
features = np.array([[*site.values(), 1.0] for site, _ in sites])
labels = np.array([1.0 if is_phishing else -1.0 for _, is_phishing in sites])

w, a, y = cp.Variable(features.shape[1]), cp.Parameter(features.shape[1]), cp.Parameter()
problem = co.Problem(cp.logistic(-y * (a @ w)), [cp.norm(w) <= 10], data={a: features, y: labels})

comparison = problem.compare([co.OGD(), co.AdaGrad(), co.AutoTuned()])
print(comparison)
for (name, _), result in comparison.results.items():
    is_right = labels * np.vecdot(features, result[w]) > 0
    print(f"{name} judged {is_right.mean():.1%} of the sites rightly.")
comparison.plot(measure="static_regret").figure.savefig("classification.png")
