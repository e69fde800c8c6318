"""The cones of a primal-dual interior-point method. Each holds offset + matrix @ v.

A step changes the slacks by matrix @ dv + residual, and the multipliers by aim - multipliers -
stiffness @ (that change), where the aim keeps their products near a target.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from cvxonline.core.primitives import Array, norm, outer
from cvxonline.losses.operators import block_diagonal

# A row gives way by this much for each unit that its multiplier changes in a step. So no stiffness
# swamps the loss's curvature, and what is left over fades as the multipliers settle.
_SOFTNESS = 1e-10
# A slack that starts above this is kept as it is, so that the point stays inside an atom's domain.
_ROOMY = 1e-2


def compact(matrix: sp.csr_array) -> sp.csr_array:
    """A copy with short indices and no spare room, for a matrix that is kept."""
    indices, starts = sp.safely_cast_index_arrays(matrix)
    return sp.csr_array((matrix.data, indices, starts), shape=matrix.shape, copy=True)


class Equalities:
    """Every row is 0.

    Attributes:
        degree: How many products of a slack and a multiplier it has.
    """

    degree, softness = 0.0, _SOFTNESS

    def __init__(self, matrix: sp.csr_array, offset: Array) -> None:
        self.matrix, self.offset = compact(matrix), offset
        self.slacks, self.multipliers, self.growth, self.turn = [0.0 * offset] * 4

    def start(self, v: Array, product: float) -> None:
        """Begin inside the cone, with every product at about this."""

    def linearise(self, v: Array) -> sp.csr_array:
        """Prepare the steps from v, and give the stiffness."""
        self.residual = self.offset + self.matrix @ v - self.slacks
        return self._stiffness()

    def force(self, target: float | None) -> Array:
        """Its part of a step's right-hand side: to predict, or to correct towards a target."""
        self.turn = self._aim(target) - self._resisted(self.residual)
        return self.matrix.T @ self.turn

    def follow(self, move: Array) -> float:
        """Work out its own part of the step, and the inverse of the longest share of it."""
        change = self.matrix @ move
        self.turn = self.turn - self.multipliers - self._resisted(change)
        if not self.degree:
            return 0.0
        self.growth = change + self.residual + self.softness * self.turn
        return max(self._rate(self.slacks, self.growth), self._rate(self.multipliers, self.turn))

    def gap(self, share: float = 0.0) -> float:
        """The sum of the products after a share of the step."""
        return float((self.slacks + share * self.growth) @ (self.multipliers + share * self.turn))

    def advance(self, share: float) -> None:
        """Take a share of the step."""
        self.slacks = self.slacks + share * self.growth
        self.multipliers = self.multipliers + share * self.turn

    def _stiffness(self) -> sp.csr_array:
        return sp.diags_array(self._resisted(np.ones(len(self.offset))), format="csr")

    def _resisted(self, change: Array) -> Array:
        """The stiffness times a change of the slacks."""
        return change / self.softness

    def _aim(self, target: float | None) -> Array | float:
        return self.multipliers

    def _rate(self, point: Array, change: Array) -> float:
        return float(np.max(-change / point, initial=0.0))


class Orthant(Equalities):
    """No row is negative. Each counts as `weight` rows."""

    def __init__(self, matrix: sp.csr_array, offset: Array, weight: float = 1.0) -> None:
        super().__init__(matrix, offset)
        self.weight, self.degree = weight, weight * len(offset)

    def start(self, v: Array, product: float) -> None:
        slacks = (self.offset + self.matrix @ v) / self.weight
        slacks = np.where(slacks > _ROOMY, slacks, 1.0)
        self.slacks, self.multipliers = self.weight * slacks, product / slacks

    def _resisted(self, change: Array) -> Array:
        return self.multipliers / (self.slacks + self.softness * self.multipliers) * change

    def _aim(self, target: float | None) -> Array | float:
        products = 0.0 if target is None else self.weight * target - self.growth * self.turn
        give = self.softness * self.multipliers
        return (products + give * self.multipliers) / (self.slacks + give)


class Budget(Orthant):
    """One row over all the rounds. It would fill the band, so each step is found without it."""

    softness = 0.0

    def force(self, target: float | None) -> Array:
        self._wanted = self._aim(target) - self.multipliers
        return self.matrix.T @ self.multipliers

    def settle(self, move: Array, yielding: Array) -> Array:
        """The multiplier's change, of which each unit adds `yielding` to the move."""
        give = self.slacks / self.multipliers
        short = give * self._wanted - self.residual - self.matrix @ move
        self.turn = short / (give + self.matrix @ yielding)
        self.growth = give * (self._wanted - self.turn)
        return self.turn

    def follow(self, move: Array) -> float:
        return max(self._rate(self.slacks, self.growth), self._rate(self.multipliers, self.turn))


class Lorentz(Equalities):
    """In each group of `size` rows, the first is at least the length of the others.

    The steps are Nesterov and Todd's: a hyperbolic rotation takes slacks and multipliers to one
    point, and the products are taken there.
    """

    softness = 0.0

    def __init__(self, matrix: sp.csr_array, offset: Array, size: int) -> None:
        super().__init__(matrix, offset)
        self.size, self.degree = size, len(offset) // size
        self._signs = np.append(1.0, -np.ones(size - 1))

    def start(self, v: Array, product: float) -> None:
        self.slacks = self.offset + self.matrix @ v
        unit, length = self._normalised(self.slacks)
        self.multipliers = (product * self._signs * unit / length).ravel()

    def _stiffness(self) -> sp.csr_array:
        (s, s_length), (z, z_length) = map(self._normalised, (self.slacks, self.multipliers))
        self._axis = (z + self._signs * s) / np.sqrt(2 + 2 * np.vecdot(s, z))[:, None]
        self._scale = np.sqrt(z_length / s_length)
        blocks = 2 * outer(self._axis, self._axis) - np.diag(self._signs)
        return block_diagonal(self._scale[..., None] ** 2 * blocks)

    def _resisted(self, change: Array) -> Array:
        groups = change.reshape(-1, self.size)
        along = np.vecdot(self._axis, groups)[:, None] * self._axis
        return (self._scale**2 * (2 * along - self._signs * groups)).ravel()

    def _aim(self, target: float | None) -> Array | float:
        if target is None:
            return 0.0
        axis, scale = self._axis, self._scale
        point, growth = (scale * self._rotated(axis, each) for each in (self.slacks, self.growth))
        turn = self._rotated(self._signs * axis, self.turn) / scale
        # Solve point o aim = target - growth o turn, where o is the cone's Jordan product.
        wanted = -growth[:, :1] * turn - turn[:, :1] * growth
        wanted[:, 0] = target - np.vecdot(growth, turn)
        first = np.vecdot(self._signs * point, wanted) / np.vecdot(self._signs * point, point)
        aim = (wanted - first[:, None] * point) / point[:, :1]
        aim[:, 0] = first
        return (scale * self._rotated(axis, aim)).ravel()

    def _rate(self, point: Array, change: Array) -> float:
        unit, length = self._normalised(point)
        seen = self._rotated(self._signs * unit, change) / length
        return float(np.max(norm(seen[:, 1:]) - seen[:, 0], initial=0.0))

    def _normalised(self, flat: Array) -> tuple[Array, Array]:
        """Each group with a hyperbolic length of 1, and the length that it had."""
        groups = flat.reshape(-1, self.size)
        first, rest = groups[:, 0], norm(groups[:, 1:])
        length = np.sqrt((first - rest) * (first + rest))[:, None]
        return groups / length, length

    def _rotated(self, axis: Array, flat: Array) -> Array:
        """Each group under the rotation that takes (1, 0, ..., 0) to its `axis`."""
        groups = flat.reshape(-1, self.size)
        first = np.vecdot(axis, groups)
        rotated = groups + ((first + groups[:, 0]) / (1 + axis[:, 0]))[:, None] * axis
        rotated[:, 0] = first
        return rotated
