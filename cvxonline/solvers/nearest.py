"""One projection after another on a conic set, without CVXPY's work between them."""

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
import scs

from cvxonline.core.primitives import Array, norm
from cvxonline.declaration.compatibility import compiled, dims_to_solver_dict, first_column
from cvxonline.losses.block import Block
from cvxonline.solvers.calls import SECONDS, scs_answer
from cvxonline.solvers.conic import Conic, Piece

# SCS reaches this on a projection within a few hundred iterations, or else hardly at all.
_ACCURACY = 1e-12
_SCS = {"eps_abs": _ACCURACY, "eps_rel": _ACCURACY, "max_iters": 3000, "time_limit_secs": SECONDS}


class Nearest:
    """Constraints of unit size in SCS's form, made once. Calls start cold, so none affects another.

    The first `dimension` entries count in the distance.
    """

    def __init__(self, block: Block, dimension: int) -> None:
        with np.errstate(all="ignore"):
            conic = Conic([Piece(block, sp.eye_array(1, format="csr"))], block.program.dimension)
        data = compiled(conic.problem(), cp.SCS).data
        first = first_column(data, conic.variable)
        self._entries, self._width = first + np.arange(conic.variable.size), len(data["c"])
        self._data = {"A": data["A"], "b": data["b"]}
        self._cones = dims_to_solver_dict(data["dims"])
        self._identity = self._placed(sp.eye_array(dimension))

    def __call__(self, target: Array, metric: Array | None = None) -> Array:
        """The nearest point, in the metric if there is one; NaN if SCS does not get there."""
        failure = np.full(len(self._entries), np.nan)
        if not self._data["A"].shape[0]:
            return failure
        if metric is None:
            curvature, pull = self._identity, target
        else:
            metric = metric * (len(target) / np.trace(metric))
            curvature, pull = self._placed(np.triu(metric)), metric @ target
        scale, linear = max(norm(pull), 1.0), np.zeros(self._width)
        linear[self._entries[: len(target)]] = -pull / scale
        problem = self._data | {"P": curvature / scale, "c": linear}
        answer = scs_answer(problem, self._cones, _SCS)
        return answer["x"][self._entries] if answer["info"]["status_val"] == scs.SOLVED else failure

    def _placed(self, matrix: sp.sparray) -> sp.csc_matrix:
        entries = sp.coo_array(matrix)
        where = tuple(self._entries[axis] for axis in entries.coords)
        return sp.csc_matrix((entries.data, where), shape=(self._width, self._width))
