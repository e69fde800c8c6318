"""The least of many small, well-conditioned quadratics on a ball, without their eigenvalues.

LAPACK takes one matrix at a time, and spends most of that on its last step. Here the problems lie
along the last axis, so that each operation serves all of them, and a tridiagonal form is enough.
"""

import numpy as np

from cvxonline.core.primitives import Array, matvec, norm, vecmat
from cvxonline.core.projections import SECULAR_STEPS, secular_step
from cvxonline.core.tolerances import LAST_DIGITS, LEAST_DIVISOR

# A Hessian whose trace is within this factor of its least eigenvalue gives accurate steps.
WELL_CONDITIONED = 1e4
# Fewer finished problems than this are not worth leaving out.
_MANY = 200
# Up to this many entries, a call of BLAS for each matrix costs more than the product.
_SHORT = 160


def steps_in_ball(hessians: Array, gradients: Array, offsets: Array, radius: float) -> Array:
    """The steps s with |offset + s| <= radius and the least g's + s'Hs / 2, for definite H."""
    units, entries, couplings, mirrors = _tridiagonal(_last(hessians))
    pulls = _reflected((matvec(hessians, offsets) - gradients).T * (units / radius), mirrors)
    multipliers = _multipliers(entries, couplings, pulls)
    # A short step keeps its digits only if it is solved for itself.
    slopes = _reflected(gradients.T * units + multipliers * offsets.T, mirrors)
    return -_reflected(
        _solved(*_factored(entries + multipliers, couplings), slopes), mirrors[::-1]
    ).T


def fits_in_ball(rows: Array, levels: Array, ridges: Array, pulls: Array, radius: float) -> Array:
    """The shortest x with |x| <= radius and the least |rows x - levels|^2 + ridge |x|^2 - 2 pull'x.

    It takes one equation for each row, and is NaN where those are ill-conditioned.
    """
    units, entries, couplings, mirrors = _tridiagonal(_grams(rows))
    factors, pivots = _factored(entries.copy(), couplings)
    spread = _forward(-(factors[::-1] ** 2), 1 / pivots[::-1]).sum(axis=0)
    is_sound = (pivots > 0).all(axis=0) & (spread < WELL_CONDITIONED)

    def combined(weights: Array) -> Array:
        return vecmat(_reflected(weights, mirrors[::-1]).T.copy(), rows)

    levels, across = _reflected(levels.T * units, mirrors), np.zeros(len(rows))
    if has_pulls := pulls.any():
        # The part of the pull that the rows span only moves their levels.
        along = _solved(factors, pivots, _reflected(matvec(rows, pulls).T * units, mirrors))
        levels, pulls = levels + units * along, pulls - combined(along)
        across = norm(pulls) * (units / radius)
    # An orthonormal basis of the rows and the rest of the pull has a tridiagonal Hessian too.
    shifts, zero = np.maximum(ridges * units, across), np.zeros((1, len(rows)))
    roots, below = np.sqrt(pivots), np.concatenate([factors, zero])
    own = roots * (levels + below * np.roll(levels, -1, axis=0)) / (np.sqrt(units) * radius)
    bends = np.concatenate([pivots * (1 + below**2), zero + LEAST_DIVISOR]) + shifts
    ties = below * roots * np.roll(roots, -1, axis=0)
    shifts += _multipliers(bends, ties, np.vstack([own, across]))
    points = combined(_solved(*_factored(entries + shifts, couplings), levels))
    if has_pulls:
        points += pulls * (units / shifts)[:, None]
        is_sound &= shifts * WELL_CONDITIONED > 1
    points[~is_sound] = np.nan
    return points


def _multipliers(entries: Array, couplings: Array, pulls: Array) -> Array:
    """The least m >= 0 with |(H + m)^-1 pull| <= 1, for a tridiagonal H."""
    # By Jensen's inequality, the mean curvature along the pull gives no more than the multiplier.
    squares = np.maximum(_inner(pulls, pulls), LEAST_DIVISOR)
    bends = _inner(entries * pulls, pulls) + 2 * _inner(couplings * pulls[1:], pulls[:-1])
    multipliers = np.fmax(np.sqrt(squares) - bends / squares, 0.0)
    for _ in range(SECULAR_STEPS):
        factors, pivots = _factored(entries + multipliers, couplings)
        points = _solved(factors, pivots, pulls)
        lengths = np.sqrt(_inner(points, points))
        if not (is_outside := lengths > 1 + LAST_DIGITS).any():
            break
        if len(left := np.flatnonzero(is_outside)) < min(len(lengths) / 2, len(lengths) - _MANY):
            own = (each.take(left, axis=-1) for each in (entries + multipliers, couplings, pulls))
            multipliers[left] += _multipliers(*own)
            break
        half = _forward(factors, points)
        rises = secular_step(lengths, 1.0, np.maximum(_inner(half, half / pivots), LEAST_DIVISOR))
        multipliers += np.where(is_outside, rises, 0.0)
    return multipliers


def _last(matrices: Array) -> Array:
    return np.moveaxis(matrices, 0, -1).copy()


def _grams(rows: Array) -> Array:
    if rows[0].size > _SHORT:
        return _last(rows @ rows.mT)
    return np.einsum("iak,jak->ijk", turned := _last(rows), turned)


def _tridiagonal(matrices: Array) -> tuple[Array, Array, Array, list[Array]]:
    """1 / trace, then Householder's reduction: a diagonal, what is beside it, the reflections."""
    # With a unit trace and a unit radius, no square overflows or vanishes.
    units, mirrors = 1 / np.einsum("iik->k", matrices), []
    matrices *= units
    for k in range(1, len(matrices) - 1):
        mirror, rest = matrices[k:, k - 1].copy(), matrices[k:, k:]
        length = np.copysign(np.sqrt(_inner(mirror, mirror)), mirror[0])
        mirror[0] += length
        # At the length sqrt(2) the reflection is I - mirror mirror'. A zero column needs none.
        square = length * mirror[0]
        mirror *= (square > LEAST_DIVISOR) / np.sqrt(np.maximum(square, LEAST_DIVISOR))
        image = np.einsum("ijk,jk->ik", rest, mirror)
        image -= mirror * (_inner(image, mirror) / 2)
        change = mirror[:, None] * image
        rest -= change
        rest -= change.swapaxes(0, 1)
        matrices[k, k - 1] = -length
        mirrors.append(mirror)
    entries, couplings = (np.einsum("iik->ik", each) for each in (matrices, matrices[1:, :-1]))
    return units, entries, couplings, mirrors


def _reflected(vectors: Array, mirrors: list[Array]) -> Array:
    vectors = vectors.copy()
    for mirror in mirrors:
        tail = vectors[-len(mirror) :]
        tail -= mirror * _inner(mirror, tail)
    return vectors


def _factored(pivots: Array, couplings: Array) -> tuple[Array, Array]:
    """L below its diagonal, and D, for a tridiagonal L D L'. D overwrites the diagonal given."""
    factors = np.empty(couplings.shape)
    for k, coupling in enumerate(couplings):
        factors[k] = coupling / pivots[k]
        pivots[k + 1] -= factors[k] * coupling
    return factors, pivots


def _solved(factors: Array, pivots: Array, vectors: Array) -> Array:
    return _forward(factors[::-1], (_forward(factors, vectors) / pivots)[::-1])[::-1]


def _forward(factors: Array, vectors: Array) -> Array:
    """The solution for ones on the diagonal and `factors` below it."""
    solved = vectors.copy()
    for k, factor in enumerate(factors):
        solved[k + 1] -= factor * solved[k]
    return solved


def _inner(a: Array, b: Array) -> Array:
    return np.einsum("ik,ik->k", a, b)
