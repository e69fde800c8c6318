"""Reading the window that a live run is shown."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from cvxonline.core.errors import DataError
from cvxonline.declaration.alignment import Orders
from cvxonline.engine.live.intake import Intake
from cvxonline.engine.live.sight import Sight, by_round
from cvxonline.engine.lookahead import Lookahead
from cvxonline.live.reading import read_values
from cvxonline.saving.checkpoints import Checkpoint


def read_window(
    now: Checkpoint, values: object, position: int, last: bool
) -> tuple[Intake, Sight, Orders]:
    """The rounds from `position` on, with no change to the run."""
    first, *later = by_round(values)
    window = min((e.window for e in now.start.feedback if isinstance(e, Lookahead)), default=np.inf)
    if len(later) >= window:
        raise DataError(
            f"The window is {window}, but foresee was given {len(later) + 1} rounds. Start the run "
            f"with feedback=co.Lookahead({len(later) + 1})."
        )
    intake, own, orders = read_values(now, first, position, {})
    rows = [own]
    for k, row in enumerate(later, position + 1):
        rows.append(intake.read(row, k, orders.ended(), {}, False)[1])
        if rows[-1].keys() != own.keys():
            raise DataError(f"Round {k + 1} of the window has other parameters than the first.")
    data = {
        key: (sp.vstack if sp.issparse(own[key]) else np.concatenate)([row[key] for row in rows])
        for key in own
    }
    is_last = bool(last) or len(rows) < window
    is_exact = now.sight.agrees(data, position)
    return intake, Sight(data, position, is_last, is_exact, bearings=now.sight.bearings), orders
