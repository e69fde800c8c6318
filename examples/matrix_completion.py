"""Fill in a table from a stream of its entries, keeping to matrices of small nuclear norm.

The data is statsmodels' fertility: births per woman, from the World Bank's development indicators.
"""

import cvxpy as cp
import numpy as np
from statsmodels.datasets import fertility

import cvxonline as co

years = [str(year) for year in range(1960, 2012, 4)]
table = fertility.load_pandas().data[years].dropna().to_numpy()[::10] - 4.0

# Each round shows a few entries. Three in ten are never shown.
rng = np.random.default_rng(0)
is_hidden = rng.random(table.shape) < 0.3
masks = (rng.random((400, *table.shape)) < 0.05) & ~is_hidden

X, mask, shown = cp.Variable(table.shape), cp.Parameter(table.shape), cp.Parameter(table.shape)
loss = cp.sum_squares(cp.multiply(mask, X) - shown)
problem = co.Problem(loss, [cp.normNuc(X) <= 35], data={mask: masks, shown: masks * table})

result = problem.run(co.OGD())
errors = (result.next_decision - table)[is_hidden]
print(f"Root mean square error on the hidden entries: {np.sqrt(np.mean(errors**2)):.2f} births")
print(f"Their standard deviation: {table[is_hidden].std():.2f}")
print("Singular values:", np.linalg.svdvals(result.next_decision)[:5].round(1))
print(f"Static regret: {result.static_regret:.1f}")
result.plot_gaps(measure="static_regret").figure.savefig("matrix_completion.png")
