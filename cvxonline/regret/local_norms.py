"""The minimisers' path in the norms that Newton's method sees."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cvxonline.core.interval import Interval
from cvxonline.core.primitives import EPSILON, Array, matvec, norm, vecmat

if TYPE_CHECKING:
    from cvxonline.losses.stream import Losses

# The Hessians of this many floats are held at a time.
_FLOATS = 2_000_000


class LocalNorms:
    """Brackets for h_t = scale * loss + barrier, which must be self-concordant.

    The norm of round t is that of the Hessian at the minimiser of h_t, which is located from the
    Newton decrement at `anchors`. Everything is along the affine hull that `basis` spans.

    Attributes:
        is_definite: Whether each Hessian is positive definite.
        moves: p_t, the minimiser's move in its new norm; the first is 0.
        ratios: An upper bound on mu_t, by which a squared norm can grow from a round to the next.
    """

    def __init__(
        self, losses: Losses, basis: Array, scale: float, anchors: Array, barrier: Any
    ) -> None:
        self._losses, self._basis, self._scale, self._barrier = losses, basis, scale, barrier
        count = len(losses)
        self.is_definite = np.ones(count, dtype=bool)
        decrements, moves, ratios = np.zeros(count), np.zeros(count), np.ones(count)
        with np.errstate(all="ignore"):
            for start, stop in self._spans():
                roots, inverses, decrements[start:stop], self.is_definite[start:stop] = (
                    self._factors(start, stop, anchors)
                )
                steps = np.diff(anchors[start:stop], axis=0) @ basis
                moves[start + 1 : stop] = norm(matvec(roots[1:], steps))
                change = roots[1:] @ inverses[:-1]
                ratios[start + 1 : stop] = np.linalg.eigvalsh(change.mT @ change)[:, -1:].max(
                    axis=1, initial=0.0
                )
            errors = np.where(decrements < 0.5, decrements / (1 - decrements), np.inf)
            shrink = np.maximum(1 - errors, 0.0)
            blur = np.append(0.0, errors[1:] + np.sqrt(ratios[1:]) * errors[:-1])
            self.moves = Interval(
                np.fmax((moves - blur) * shrink, 0.0), np.fmin((moves + blur) / shrink, np.inf)
            )
            self.moves.upper[0] = 0.0
            self.ratios = np.append(1.0, ratios[1:] / (shrink[1:] * shrink[:-1]) ** 2)

    def decrements(self, points: Array) -> Array:
        """Each round's Newton decrement at its row of `points`."""
        decrements = np.empty(len(points))
        with np.errstate(all="ignore"):
            for start, stop in self._spans():
                decrements[start:stop] = self._factors(start, stop, points)[2]
        return decrements

    def _spans(self) -> list[tuple[int, int]]:
        """Runs of rounds that overlap by one, so that each pair of neighbours is in one of them."""
        count, length = len(self._losses), max(1, _FLOATS // self._basis.shape[0] ** 2)
        return [
            (start, min(start + length + 1, count)) for start in range(0, max(count - 1, 1), length)
        ]

    def _factors(self, start: int, stop: int, points: Array) -> tuple[Array, Array, Array, Array]:
        """R with R'R = H, its inverse, the decrement, and whether H is definite."""
        losses, here, basis = self._losses.between(start, stop), points[start:stop], self._basis
        gradients = (
            self._scale * losses.gradients(here) + self._barrier.block.sweep(here).gradient()
        )
        hessians = self._scale * losses.hessians(here) + self._barrier.block.sweep(here).hessian()
        spectra, vectors = np.linalg.eigh(
            np.nan_to_num(basis.T @ hessians @ basis, posinf=0.0, neginf=0.0)
        )
        is_definite = (spectra > 4 * len(basis) * EPSILON * spectra[:, -1:]).all(axis=1)
        lengths = np.sqrt(np.where(is_definite[:, None], spectra, 1.0))
        inverses = vectors / lengths[:, None, :]
        decrements = np.where(is_definite, norm(vecmat(gradients @ basis, inverses)), np.inf)
        return lengths[:, :, None] * vectors.mT, inverses, decrements, is_definite
