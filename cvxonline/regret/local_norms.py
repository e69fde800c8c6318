"""The minimisers' path in the norms that Newton's method sees."""

from typing import NamedTuple

import numpy as np

from cvxonline.core.interval import Interval
from cvxonline.core.primitives import Array, matvec, norm, vecmat
from cvxonline.core.tolerances import LAST_DIGITS
from cvxonline.losses.stream import Losses
from cvxonline.regret.overlaps import overlapping_blocks
from cvxonline.sets.barrier import Barrier

# Anchors take up to this many Newton steps, while some decrement is above `_LOCATED`.
_POLISHES, _LOCATED = 6, 1e-8


class Newton(NamedTuple):
    """h = scale * loss + barrier at a point a round, in coordinates along the affine hull.

    Attributes:
        roots: R with R'R = H.
        inverses: The inverse of R.
        steps: The Newton steps.
        decrements: Their lengths in H; infinite where H is not definite.
        blur: The share by which rounding may have changed a length in H.
    """

    roots: Array
    inverses: Array
    steps: Array
    decrements: Array
    blur: Array


class LocalNorms:
    """Brackets for h_t = scale * loss + barrier, which must be self-concordant.

    The norm of round t is that of the Hessian at the minimiser of h_t, which is located from the
    Newton decrement near `anchors`. Everything is along the affine hull that `basis` spans.

    Attributes:
        is_definite: Whether each Hessian is positive definite.
        moves: p_t, the minimiser's move in its new norm; the first is 0.
        ratios: An upper bound on mu_t, by which a squared norm can grow from a round to the next.
    """

    def __init__(
        self, losses: Losses, basis: Array, scale: float, anchors: Array, barrier: Barrier
    ) -> None:
        count = len(losses)
        decrements, blur, moves, ratios = *np.zeros((3, count)), np.ones(count)
        with np.errstate(all="ignore"):
            for span, some in overlapping_blocks(losses, len(basis) ** 2):
                points, found = _polished(some, basis, scale, anchors[span], barrier)
                later = slice(span.start + 1, span.stop)
                decrements[span], blur[span] = found.decrements, found.blur
                moves[later] = norm(matvec(found.roots[1:], np.diff(points, axis=0) @ basis))
                change = found.roots[1:] @ found.inverses[:-1]
                ratios[later] = np.linalg.eigvalsh(change.mT @ change).max(axis=1, initial=0.0)
            self.is_definite = np.isfinite(decrements)
            errors = np.where(decrements < 0.5, decrements / (1 - decrements), np.inf)
            # A quadratic has the same norm at the anchor as at the minimiser.
            is_rigid = losses.is_quadratic and not barrier.nu
            shrink = np.maximum(1 - blur - (0.0 if is_rigid else errors), 0.0)
            doubt = errors + np.sqrt(ratios) * np.roll(errors, 1)
            lower, upper = (moves - doubt) * shrink, (moves + doubt) / shrink
            self.moves = Interval(
                np.append(0.0, np.fmax(lower[1:], 0.0)), np.append(0.0, np.fmin(upper[1:], np.inf))
            )
            self.ratios = np.append(1.0, ratios[1:] / (shrink[1:] * shrink[:-1]) ** 2)


def newton_decrements(
    losses: Losses, basis: Array, scales: Array | float, points: Array, barrier: Barrier
) -> Array:
    """The Newton decrement of each round's scale * loss + barrier at its row of `points`."""
    decrements, scales = np.empty(len(points)), np.broadcast_to(scales, len(points))
    with np.errstate(all="ignore"):
        for span, some in overlapping_blocks(losses, len(basis) ** 2):
            decrements[span] = _newton(some, basis, scales[span], points[span], barrier).decrements
    return decrements


def _polished(
    losses: Losses, basis: Array, scale: float, points: Array, barrier: Barrier
) -> tuple[Array, Newton]:
    found = _newton(losses, basis, scale, points, barrier)
    for _ in range(_POLISHES):
        is_open = (found.decrements > _LOCATED) & (found.decrements < np.inf)
        if not is_open.any():
            break
        steps = found.steps @ basis.T / (1 + found.decrements[:, None])
        points = np.where(is_open[:, None], points + steps, points)
        found = _newton(losses, basis, scale, points, barrier)
    return points, found


def _newton(
    losses: Losses, basis: Array, scales: Array | float, points: Array, barrier: Barrier
) -> Newton:
    sweep, weights = barrier.block.sweep(points), np.reshape(scales, (-1, 1))
    gradients = (weights * losses.gradients(points) + sweep.gradient()) @ basis
    hessians = basis.T @ (weights[:, None] * losses.hessians(points) + sweep.hessian()) @ basis
    # A unit diagonal keeps the decision's units out of the conditioning.
    units = np.sqrt(np.einsum("...ii->...i", hessians))
    balanced = hessians / (units[:, :, None] * units[:, None, :])
    is_usable = np.isfinite(balanced).all(axis=(1, 2))
    is_usable &= np.isfinite(losses.values(points) + sweep.value())
    spectra, vectors = np.linalg.eigh(np.where(is_usable[:, None, None], balanced, 0.0))
    rounding = len(basis) * LAST_DIGITS * spectra.max(axis=1, initial=0.0)
    least = spectra.min(axis=1, initial=np.inf)
    is_definite = least > rounding
    lengths = np.sqrt(np.where(is_definite[:, None], spectra, 1.0))
    units = np.where(is_definite[:, None], units, 1.0)
    inverses = vectors / lengths[:, None, :] / units[:, :, None]
    pulls = vecmat(gradients, inverses)
    return Newton(
        lengths[:, :, None] * vectors.mT * units[:, None, :],
        inverses,
        -matvec(inverses, pulls),
        np.where(is_definite, norm(pulls), np.inf),
        np.where(is_definite, rounding / least, 1.0),
    )
