"""Quadratic programs over a polyhedron, by DAQP."""

from __future__ import annotations

import daqp
import numpy as np

from cvxonline.core.primitives import Array, Numbers, diagonal_of, norm
from cvxonline.core.rounding import power_of_two
from cvxonline.core.tolerances import EVEN, LAST_DIGIT
from cvxonline.solvers.linear import Rows

# What DAQP takes for infinity.
FAR = 1e30
_ACTIVE, _AT_LOWER, EQUALITY = 1, 2, 5
# DAQP's tolerances are absolute, so every problem is scaled to unit size first.
_TOLERANCES = (1e-13, 1e-11, 1e-9)
# A size between this and `EVEN` is near enough to 1.
_SMALL = 1 / 16
_SETTINGS = {"time_limit": 60.0, "eq_reduction": -1}
# Unless it is rescaled, DAQP takes a matrix with a more uneven diagonal for singular.
EVEN_DIAGONAL = 1e7
# A constraint with less room than this, at unit size, is guessed to be active.
_TOUCHING = 1e-11
# DAQP's factors serve at most this many solves, which bounds their drift and a warm start's size.
_LONGEST_LOG = 256
# After so many failures in a row, the other problems of a series are left to another method.
_PATIENCE = 8
# A solve that takes this many steps for each constraint is cycling.
_STEPS_EACH = 30
_FLAGS = np.array([0, _ACTIVE, _ACTIVE | _AT_LOWER])


def minimise_quadratics(
    rows: Rows, hessians: Array, gradients: Array, points: Array, widths: Array
) -> tuple[Array, Array]:
    """For each point z, the least of g'(x - z) + (x - z)'H(x - z)/2, and its multipliers.

    `widths` are typical extents of the set, for all entries or for each, and may be infinite.
    They and the ends of `rows` may have a row for each point. Where DAQP fails, both results are
    NaN.
    """
    widths = np.broadcast_to(widths, points.shape)
    entries, kinds = diagonal_of(hessians), kinds_of(rows)
    is_even = entries.max(axis=1) <= EVEN_DIAGONAL * entries.min(axis=1)
    steps, multipliers = np.empty(points.shape), np.empty((len(points), len(kinds)))
    ends = np.array(rows[1:]).reshape(2, -1, len(kinds)) - rows.activity(points)
    # Constraints that meet in a point must not be parted by its rounding.
    ends[np.abs(ends) <= LAST_DIGIT * rows.terms(points)] = 0.0
    if is_even.any():
        own = slice(None) if is_even.all() else is_even
        matrix = rows.matrix[own] if rows.matrix.ndim > 2 else rows.matrix
        problems = hessians[own], gradients[own], ends[0, own], ends[1, own], widths[own].max(1)
        steps[own], multipliers[own] = _steps(matrix, kinds, *problems)
    for k in np.flatnonzero(~is_even).tolist():
        stretch = np.sqrt(entries[k].min() / entries[k])
        matrix = rows.at(k).matrix * stretch
        lengths = np.append(stretch, norm(matrix))
        scaled = hessians[k, None] * np.outer(stretch, stretch), gradients[k, None] * stretch
        lower, upper = ends[:, k, None] / lengths
        matrix, width = matrix / lengths[len(stretch) :, None], (widths[k] / stretch).max()
        (step,), (found,) = _steps(matrix, kinds, *scaled, lower, upper, width)
        steps[k], multipliers[k] = step * stretch, found / lengths
    return points + steps, multipliers


def even_step(
    hessian: Array, factor: Array, gradient: Array, rows: Rows, y: Array, width: float
) -> Array | None:
    """The least of g's + s'Hs/2 with y + s in `rows`, if H's Cholesky `factor` is even. Else None.

    For one small problem, the care of `minimise_quadratics` costs twenty times the solve.
    """
    curvature, pivot = max(hessian.diagonal().tolist()), min(factor.diagonal().tolist())
    if not curvature <= EVEN_DIAGONAL * pivot * pivot:
        return None
    here = rows.activity(y) if len(rows.matrix) else y
    moves = Rows(rows.matrix, rows.lower - here, rows.upper - here)
    size = min(width, norm(gradient) / curvature)
    return least_quadratic(hessian, gradient, moves, curvature, size)


def least_quadratic(
    hessian: Array, slope: Array, rows: Rows, curvature: float, size: float
) -> Array | None:
    """The least of slope @ x + x'Hx/2 in `rows`, for an even H and an x of about these sizes."""
    matrix, lower, upper = rows
    if not size > 0:
        return None
    if is_scaled := not (_SMALL < curvature < EVEN and _SMALL < size < EVEN):
        hessian, slope = hessian / curvature, slope / (curvature * size)
        lower, upper = lower / size, upper / size
    kinds = kinds_of(rows) if len(matrix) else None
    x, value, flag, _ = daqp.solve(
        hessian, slope, matrix, upper, lower, kinds, primal_tol=_TOLERANCES[0], eq_reduction=-1
    )
    if not (flag > 0 and value - value == 0):
        return None
    return x * size if is_scaled else x


def solve_near(
    rows: Rows, hessian: Array, pull: Array, multipliers: Array
) -> tuple[Array, Array] | None:
    """The least of x'Hx/2 + pull'x at unit size and its multipliers, given those of a like one."""
    guess = np.maximum(_FLAGS[np.sign(multipliers).astype(np.intp)], kinds_of(rows)).astype(np.intc)
    ends = np.minimum(rows.upper, FAR), np.maximum(rows.lower, -FAR)
    x, value, flag, info = daqp.solve(
        hessian, pull, rows.matrix, *ends, guess, primal_tol=_TOLERANCES[0], **_SETTINGS
    )
    return (x, info["lam"]) if flag > 0 and np.isfinite(value) else None


def kinds_of(rows: Rows) -> Array:
    """DAQP's flag for each constraint."""
    is_equality = np.atleast_2d(rows.lower == rows.upper).all(axis=0)
    return np.where(is_equality, EQUALITY, 0).astype(np.intc)


def in_turn(
    hessian: Array,
    matrix: Array,
    kinds: Array,
    pulls: Array,
    ends: Array,
    is_warm: bool,
    scales: Array | None = None,
    **settings: float,
) -> tuple[Array, Array]:
    """For each pull, the least of x'Hx/2 + pull'x and its multipliers, or NaN.

    `ends` has the lower and the upper for each, or for all, and so may `matrix`. If H is
    singular, `scales` gives a factor of it for each, which must be one number if `is_warm`.
    """
    points, multipliers = np.full(pulls.shape, np.nan), np.full((len(pulls), len(kinds)), np.nan)
    settings = _SETTINGS | {"primal_tol": _TOLERANCES[0]} | settings
    pulls, ends = np.ascontiguousarray(pulls), np.ascontiguousarray(ends)
    is_set, is_cold, failures = False, True, 0
    for k in np.flatnonzero(np.isfinite(pulls.sum(axis=1))).tolist():
        own, sides = matrix[k] if matrix.ndim > 2 else None, ends[k % len(ends)]
        problem = pulls[k], own, sides[1], sides[0]
        for _ in range(1 if is_cold else 2):
            # Proximal steps start from the last point, which only a new workspace forgets.
            if not is_set or (is_cold and scales is not None):
                model, form = daqp.Model(), hessian if scales is None else hessian * scales[k]
                model.settings, whole = settings, matrix if own is None else own
                is_set = model.setup(form, pulls[k], whole, *problem[2:], kinds)[0] >= 0
            # An update rounds differently from a setup, so every solve has one.
            flag = model.update(None, *problem, kinds if is_cold else None) if is_set else -1
            if flag >= 0:
                x, _, flag, info = model.solve()
            is_cold = flag <= 0 or not is_warm
            if flag > 0:
                points[k], multipliers[k] = x, info["lam"]
                break
        failures = 0 if flag > 0 else failures + 1
        # Each failure of proximal steps takes all the iterations that they are allowed.
        if is_warm and scales is not None and failures == _PATIENCE:
            break
    return points, multipliers


def _steps(
    matrix: Array,
    kinds: Array,
    hessians: Array,
    gradients: Array,
    lower: Array,
    upper: Array,
    width: Numbers,
) -> tuple[Array, Array]:
    """The least of g's + s'Hs/2 with lower <= [s, matrix @ s] <= upper, and the multipliers."""
    dimension = matrix.shape[-1]
    curvature = np.einsum("...ii->...", hessians) / dimension
    outside = np.maximum(lower, -upper).max(axis=1)
    sizes = np.maximum(np.minimum(width, norm(gradients) / curvature), outside)
    sizes = np.where(sizes > 0, sizes, 1.0)
    units = (curvature * sizes)[:, None]
    hessians, gradients = hessians / curvature[:, None, None], gradients / units
    lower, upper = (np.clip(end / sizes[:, None], -FAR, FAR) for end in (lower, upper))
    if (is_equality := kinds == EQUALITY).any():
        # Curvature across the equalities changes no answer, and improves the conditioning.
        normals = Rows(matrix, lower, upper).normals(np.flatnonzero(is_equality))
        hessians = hessians + normals.mT @ normals
        gradients = gradients - np.vecmat(upper[:, is_equality], normals)
    # The constraints that a point already touches are the likeliest to be active.
    at_lower = np.where(lower > -_TOUCHING, _ACTIVE | _AT_LOWER, 0)
    touching = np.where(upper < _TOUCHING, _ACTIVE, at_lower)
    guesses = np.maximum(touching, kinds).astype(np.intc)
    steps, multipliers = np.full(gradients.shape, np.nan), np.full(upper.shape, np.nan)
    settings = _SETTINGS | {"iter_limit": _STEPS_EACH * len(kinds)}
    for k, guess in enumerate(guesses):
        problem = (
            hessians[k],
            gradients[k],
            matrix[k] if matrix.ndim > 2 else matrix,
            upper[k],
            lower[k],
        )
        for start, tolerance in [(guess, _TOLERANCES[0]), *((kinds, each) for each in _TOLERANCES)]:
            step, _, flag, info = daqp.solve(*problem, start, primal_tol=tolerance, **settings)
            if flag > 0:
                steps[k], multipliers[k] = step, info["lam"]
                break
    return steps * sizes[:, None], multipliers * units


class _Workspace:
    """DAQP with its factors, which it updates from one solve to the next.

    Factoring anew costs many times a solve, but the updates leave their mark on the last digits.
    So `state` is a log that can be replayed: the flags of the last factoring, then each solve's
    pull, lower ends and upper ends. Nothing that it holds is ever overwritten.
    """

    def __init__(self, matrix: Array, kinds: Array, hessian: Array | None, ends: Array) -> None:
        self._kinds, self._count, dimension = kinds, len(kinds), matrix.shape[1]
        self._width = dimension + 2 * self._count
        self._room = self._count + self._width * min(_LONGEST_LOG, dimension)
        self._model, hessian = daqp.Model(), np.eye(dimension) if hessian is None else hessian
        self._model.settings = _SETTINGS | {"primal_tol": _TOLERANCES[0]}
        lower, upper = ends.reshape(2, -1)
        flag, _ = self._model.setup(hessian, np.zeros(dimension), matrix, upper, lower, kinds)
        # DAQP may take the equalities for contradictory.
        self._is_ready, self.state = flag >= 0, np.zeros(0)

    def load(self, state: Array) -> None:
        """Go to a state. One of another polyhedron stands for a cold start."""
        count, width = self._count, self._width
        if not count <= len(state) <= self._room or (len(state) - count) % width:
            state = self._kinds
        self._log = np.empty(self._room)
        self._log[:count] = np.where(self._kinds, self._kinds, state[:count] % EQUALITY)
        self.state, self._multipliers = self._log[:count], None
        for call in state[count:].reshape(-1, width):
            self.solve(call[: -2 * count], call[-2 * count :])

    def solve(self, pull: Array, ends: Array) -> tuple[Array, Array] | None:
        """The least of x'Hx/2 + pull'x and its multipliers, or None after a failure."""
        if len(self.state) == self._room:
            self.load(_FLAGS[self.signs])
        count, log, start = self._count, self._log, len(self.state)
        middle, stop = start + len(pull), start + self._width
        log[start:middle], log[middle:stop] = pull, ends
        flags = log[:count].astype(np.intc) if start == count else None
        problem = log[start:middle], None, log[stop - count : stop], log[middle : stop - count]
        if self._is_ready and self._model.update(None, *problem, flags) >= 0:
            x, value, flag, info = self._model.solve()
            if flag > 0 and value - value == 0:
                self.state, self._multipliers = log[:stop], info["lam"]
                return x, info["lam"]
        self.load(self._kinds)
        return None

    @property
    def signs(self) -> Array:
        """For each constraint: 1 if it is active at its upper end, -1 at its lower, else 0."""
        if self._multipliers is not None:
            return np.sign(self._multipliers).astype(np.intp)
        flags = self.state.astype(np.intp)
        return np.where(flags & _AT_LOWER, -1, flags & _ACTIVE)


class Projector:
    """Projects on one polyhedron, starting each solve where the last one ended.

    That start is all of its state, so a copy of `warm_start` repeats a result to the last bit.
    With a `hessian` H, it minimises x'Hx/2 - y'x.
    """

    def __init__(self, rows: Rows, size: float, hessian: Array | None = None) -> None:
        self.matrix, self.hessian, self.size = rows.matrix, hessian, float(power_of_two(size))
        self.ends, self._kinds = scaled_ends(np.append(*rows[1:]), self.size), kinds_of(rows)
        self.warm_start = self._kinds
        self._space: _Workspace | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"warm_start": self._kinds, "_space": None}

    @staticmethod
    def scaled(matrix: Array, kinds: Array, ends: Array, size: float) -> Projector:
        """One for `scaled_ends`, with DAQP's flags."""
        own = object.__new__(Projector)
        own.matrix, own.hessian, own.size, own.ends = matrix, None, size, ends
        own._kinds, own.warm_start, own._space = kinds, kinds, None
        return own

    def moved(self, ends: Array, size: float) -> Projector:
        """A cold one for other `scaled_ends`, with the same equalities."""
        twin = Projector.scaled(self.matrix, self._kinds, ends, size)
        twin.hessian = self.hessian
        return twin

    def inherit(self, other: Projector) -> None:
        """Start where another polyhedron's projector ended, as far as the two are alike."""
        if (self._kinds is other._kinds and self.matrix is other.matrix) or self._is_like(other):
            self.warm_start, self._space = other.warm_start, other._space
        elif np.array_equal(self._kinds, other._kinds):
            (lower, upper), signs = self.ends.reshape(2, -1), other.signs
            self.signs = signs * (np.where(signs < 0, -lower, upper) < FAR)

    def attempt(self, y: Array) -> tuple[Array, Array] | None:
        """The nearest point and the multipliers, both divided by `size`, or None."""
        space = self._loaded()
        found = space.solve(y / -self.size, self.ends)
        self.warm_start = space.state
        return found

    def __call__(self, y: Array) -> tuple[Array, Array]:
        """The nearest point and the multipliers, which are NaN where DAQP fails."""
        if found := self.attempt(y):
            return found[0] * self.size, found[1] * self.size
        ends = np.where(np.abs(self.ends) < FAR, self.size, np.inf) * self.ends
        form = np.eye(len(y)) if self.hessian is None else self.hessian
        problem = form[None], (form @ y - y)[None], y[None], np.full(1, np.inf)
        x, multipliers = minimise_quadratics(Rows(self.matrix, *ends.reshape(2, -1)), *problem)
        return x[0], multipliers[0]

    @property
    def signs(self) -> Array:
        """The warm start as a sign for each constraint: 1 at its upper end, -1 at its lower."""
        return self._loaded().signs

    @signs.setter
    def signs(self, signs: Array) -> None:
        self.warm_start = _FLAGS[signs.astype(np.intp)]

    def _loaded(self) -> _Workspace:
        space = self._space = self._space or _Workspace(
            self.matrix, self._kinds, self.hessian, self.ends
        )
        if space.state is not self.warm_start:
            space.load(self.warm_start)
            self.warm_start = space.state
        return space

    def _is_like(self, other: Projector) -> bool:
        if not np.array_equal(self.matrix, other.matrix):
            return False
        is_alike = np.array_equal(np.abs(self.ends) < FAR, np.abs(other.ends) < FAR)
        is_alike &= np.array_equal(self._kinds, other._kinds)
        return is_alike and np.array_equal(self.hessian, other.hessian)  # type: ignore[arg-type]


def scaled_ends(ends: Array, sizes: Numbers) -> Array:
    """The lower ends and then the upper, as DAQP takes them for a problem of unit size."""
    return np.minimum(np.maximum(ends / sizes, -FAR), FAR)
