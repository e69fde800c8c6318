"""A point well inside a general set, and the units that suit that place."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cvxonline.core.errors import SolverError
from cvxonline.core.primitives import EPSILON, Array
from cvxonline.core.rounding import power_of_two
from cvxonline.core.tolerances import IDLE, MEMBERSHIP, NOISE
from cvxonline.losses.block import Block
from cvxonline.sets.description import Description
from cvxonline.sets.domain import Domain
from cvxonline.sets.heights import least_violating
from cvxonline.sets.lifted import EXACT, NO_MEMBER, Lifted
from cvxonline.solvers.equilibration import equilibrated
from cvxonline.solvers.frames import Frame

# Each look for a member starts where the last one ended, in the units that suit that place.
_LOOKS = 3
# A look gains only some digits, so one that moves more than `_FAR` units does not count.
_MOST_LOOKS, _FAR = 10, 1e3
# A frame will do if its units are at most this many times those that its centre suggests.
_CLOSE = 16
# Members that lie within the first distance may be one point, which probes at the second test.
_BLURRED, _PROBE = 1e-6, 1e-5
# Above this dimension, members are sought in a few random directions and not along every axis.
_MOST_AXES, _FEW_AXES = 300, 4


@dataclass(frozen=True)
class Centring:
    """Finds the frame of a `General` set from its arguments. `equilibrated` explains `idle`.

    If it `is_rough`, the centre need not lie as deep inside.
    """

    block: Block
    description: Description
    outline: Domain
    solver: str | None
    idle: float = IDLE
    is_rough: bool = False

    def __call__(self, start: Array, is_exact: bool) -> Lifted:
        """The constraints in that frame. The centre of an exact outline serves as it is."""
        lifted = self._framed(padded(start[None], self.block))
        for _ in range(0 if is_exact else _LOOKS):
            lifted = self._centred(self._at_member(lifted))
            finer = self._framed(lifted.frame.centers, lifted)
            if (finer.scales * _CLOSE >= lifted.scales).all():
                break
            lifted = finer
        return lifted if is_exact else self._at_member(lifted)

    def _framed(self, centers: Array, last: Lifted | None = None) -> Lifted:
        scales = equilibrated(
            [self.block], centers, 0.0 if last is None else last.scales, self.idle
        )
        own = scales[: self.outline.dimension]
        np.minimum(own, power_of_two(np.minimum(self.outline.widths / 2, own)), out=own)
        return Lifted(self.block, Frame(centers, scales[None]), self.solver, self.description)

    def _at_member(self, lifted: Lifted) -> Lifted:
        """The same about a member, unless the set is proved empty."""
        left = _LOOKS
        for _ in range(_MOST_LOOKS):
            if not left:
                break
            if lifted.meets(lifted.frame.origin, EXACT)[0]:
                return lifted
            try:
                points = lifted.nearest_in_norm(
                    lifted.frame.origin, np.ones(lifted.dimension), is_rough=True
                )
            except SolverError:
                before, lifted = lifted, self._moved(lifted, lifted.guess(lifted.frame.origin))
                points = least_violating(lifted, *local_box(self.outline.bounds, lifted))
                lifted = self._framed(lifted.frame.points(points), lifted)
                left -= bool(np.abs(before.local(lifted.center)).max() <= _FAR)
            else:
                return self._moved(lifted, points)
        raise SolverError(NO_MEMBER)

    def _centred(self, lifted: Lifted) -> Lifted:
        """The same about the mean of nearest points from all sides, which is well inside."""
        if (count := self.outline.dimension) <= (_FEW_AXES if self.is_rough else _MOST_AXES):
            sides = np.eye(count)
        else:
            sides = np.linalg.qr(np.random.default_rng(0).normal(size=(count, _FEW_AXES)))[0].T
        members = lifted.guess(2 * np.concatenate([sides, -sides]))
        center = members.mean(axis=0)
        spread = np.abs(members - center)[:, :count].max()
        # Curved constraints that only touch leave a point that rounding blurs, and no multipliers.
        probes = center + _PROBE * padded(sides, self.block)
        if EXACT < spread < _BLURRED and lifted.meets(probes, MEMBERSHIP).any():
            raise SolverError(NO_MEMBER)
        return self._moved(lifted, center[None])

    def _moved(self, lifted: Lifted, points: Array) -> Lifted:
        centers = lifted.frame.points(points)
        # What a solve leaves of a zero would pass for the size of the entry.
        centers *= np.abs(centers) > NOISE * lifted.scales * np.abs(points).max(initial=1.0)
        frame = lifted.frame._replace(centers=centers)
        return Lifted(self.block, frame, self.solver, self.description)


def local_box(box: tuple[Array, Array], lifted: Lifted) -> tuple[Array, Array]:
    """A box in a frame's coordinates, open along any auxiliary variables that it leaves out."""
    down, up = map(lifted.local, box)
    free = np.full(lifted.dimension - len(down), np.inf)
    down, up = down - EPSILON * np.abs(down), up + EPSILON * np.abs(up)
    return np.append(down, -free), np.append(up, free)


def padded(rows: Array, block: Block) -> Array:
    """Rows over the decision, with zeros for a block's auxiliary variables."""
    return np.pad(rows, ((0, 0), (0, block.program.dimension - rows.shape[1])))
