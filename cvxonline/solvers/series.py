"""One quadratic program after another, with one Hessian on polyhedra of one shape, by DAQP."""

import numpy as np
from scipy.linalg.lapack import dposv

from cvxonline.core.primitives import Array, norm
from cvxonline.core.rounding import finite_part, power_of_two, without_idle
from cvxonline.core.tolerances import NOISE
from cvxonline.solvers.linear import HOLDING, REACH, Rows, Solved, has_one_unit
from cvxonline.solvers.quadratic import EVEN_DIAGONAL, in_turn, kinds_of, scaled_ends

# Flat directions take proximal steps of a hundred times the set's size, which cost two digits.
_PROXIMAL = {"eps_prox": -1e-2, "eta_prox": 1e-13, "primal_tol": 1e-12, "iter_limit": 3000}
# Constraints of unit length hold a direction if their squares along it are above the first.
_HELD, _RIDGE = 1e-7, 1e-13


def minimise_series(
    rows: Rows,
    hessian: Array,
    gradients: Array,
    points: Array,
    widths: Array,
    is_warm: bool,
    asked: int,
) -> Solved:
    """For each point z, the member with the least g'(x - z) + (x - z)'H(x - z)/2.

    The points, the ends and the sets' `widths` have a row for each g, or one for all. H may be
    singular, or zero. Where one unit will not do for all the entries, the answer is NaN. Unless
    `is_warm`, no answer depends on another. Only the first `asked` entries need be unique.
    """
    count, kinds, is_linear = len(hessian), kinds_of(rows), not hessian.any()
    curvature = power_of_two(hessian.diagonal().max())
    form, pulls = hessian / curvature, gradients / curvature
    np.copyto(pulls, np.nan, where=~_is_even(rows, form.diagonal(), widths)[:, None])
    # Curvature across the equalities changes no answer, and may leave no direction flat.
    equalities = np.flatnonzero(kinds * (not is_linear and rows.matrix.ndim == 2))
    normals = rows.at(0).normals(equalities)
    values, turn = np.linalg.eigh(whole := form + normals.T @ normals)
    values[values <= NOISE * count * values[-1]] = 0.0
    is_flat, activity = not values.all(), rows.activity(points)[:, None]

    sizes = widths.max(axis=1)
    if not is_flat:
        sizes = np.minimum(sizes, norm(pulls))
    elif np.isinf(sizes).any():
        real = finite_part(np.stack(without_idle(*rows[1:]), axis=1) - activity)
        sizes = np.where(sizes < np.inf, sizes, np.abs(real).max(axis=(1, 2)) + norm(points))
    sizes = power_of_two(sizes)[:, None]
    ends = scaled_ends(np.stack(rows[1:], axis=1) - activity, sizes[:, None])
    pulls, prices, matrix = pulls / sizes, np.ones(sizes.shape), rows.matrix
    if is_flat:
        steepest = np.abs(finite_part(pulls)).max(axis=1, keepdims=True, initial=not is_linear)
        prices = power_of_two(steepest)
        prices[:] = prices.max() if is_warm and not is_linear else prices
    # DAQP keeps its proximal steps to the flat directions only if those are axes.
    is_turned = is_flat and np.count_nonzero(form) > np.count_nonzero(form.diagonal())
    if is_turned or not is_flat:
        form, pulls = whole, pulls - np.vecmat(ends[:, 1, equalities], normals)
    if is_turned:
        form, pulls, matrix = np.diag(values), np.vecmat(pulls, turn), rows.normals() @ turn
    pulls, settings = pulls / prices, _PROXIMAL if is_flat else {}
    scales = 1 / prices[:, 0] if is_flat else None
    steps, multipliers = in_turn(form, matrix, kinds, pulls, ends, is_warm, scales, **settings)

    found = points + sizes * (np.matvec(turn, steps) if is_turned else steps)
    found = np.where(np.abs(multipliers[:, :count]) > 0, rows.ends(multipliers)[:, :count], found)
    is_held = np.abs(multipliers) > HOLDING * np.abs(pulls).max(axis=1, keepdims=True)
    is_unique = _leaves_no_room(rows, turn[:, values == 0], is_held | (kinds > 0), asked)
    return Solved(found, multipliers * (prices * sizes * curvature), is_unique)


def _is_even(rows: Rows, diagonal: Array, widths: Array) -> Array:
    """Whether one unit will do for all the entries of each problem."""
    widths = widths[:, (rows.lower < rows.upper)[0, : len(diagonal)]]
    is_even = finite_part(widths).max(axis=1, initial=0.0) <= REACH * widths.min(1, initial=np.inf)
    is_even &= diagonal.max() <= EVEN_DIAGONAL * diagonal[diagonal > 0].min(initial=np.inf)
    is_closed = np.isfinite(widths).all(axis=1)
    return is_even & (is_closed | (is_closed.all() or has_one_unit(rows.at(0).matrix)))


def _leaves_no_room(rows: Rows, flat: Array, is_held: Array, asked: int) -> Array:
    """Whether each row's held constraints, which are independent, fix the first entries."""
    counts, (dimension, width) = np.count_nonzero(is_held, axis=1), flat.shape
    is_fixed, known = (counts == dimension) | ~flat[:asked].any(), dict[bytes, bool]()
    is_shared = rows.matrix.ndim == 2
    for k in np.flatnonzero(~is_fixed & (counts >= width - (dimension - asked))).tolist():
        if (key := is_held[k].tobytes()) not in known or not is_shared:
            held = np.concatenate([flat, rows.at(k).matrix @ flat])[is_held[k]]
            # A faint ridge leaves of each entry's direction what the constraints do not hold.
            _, left, failure = dposv(
                held.T @ held + _RIDGE * np.eye(width), _RIDGE * flat[:asked].T
            )
            known[key] = not failure and np.abs(left).max() < _RIDGE / _HELD
        is_fixed[k] = known[key]
    return is_fixed
