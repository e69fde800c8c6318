"""A run as a pandas table."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from cvxonline.core.errors import Error


def result_frame(result: Any) -> Any:
    """A row a round, on the data's index. A regret that is not defined has no columns."""
    import pandas as pd

    columns = {"loss": result.loss_values}
    if result.has_switching_cost:
        columns["switching_cost"] = result.switching_costs
    for measure in ("static_regret", "dynamic_regret"):
        with suppress(Error):
            columns[measure] = result.regret_curve(measure)
    for name, values in result.named_decisions().items():
        for entry in np.ndindex(values.shape[1:]):
            columns[f"{name}[{', '.join(map(str, entry))}]" if entry else name] = values[
                (slice(None), *entry)
            ]
    index = pd.RangeIndex(result.rounds) if result.index is None else result.index
    return pd.DataFrame(columns, index=index)
