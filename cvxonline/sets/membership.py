"""Whether points meet a block of constraints, each judged by the size of its own terms."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from cvxonline.core.primitives import Array, norm
from cvxonline.core.spectra import eigen
from cvxonline.core.tolerances import LEAST_DIVISOR, MEMBERSHIP, NOISE
from cvxonline.losses.block import Block
from cvxonline.losses.cones import CONES, Zero
from cvxonline.losses.program import Node
from cvxonline.losses.rounding import UNIT, Sizes
from cvxonline.losses.sweep import Sweep
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.scaling import Scales

# A point that is merely near is drawn towards the centre by the first of these shares that does.
# The centre may lie next to a face, where a longer pull would cost a projection its digits.
_PULLS = (1e-15, 1e-13, 1e-11, 1e-9, 1e-8, 1e-7)
# At the edge of a domain slopes are unbounded, but no error explains more than this share.
_MOST_EXPLAINED = 1e-4


class Framed:
    """Constraints in a frame of one centre and its scales. Points are in its coordinates."""

    def __init__(self, block: Block, frame: Frame) -> None:
        self.frame, self.block, self.dimension = frame, frame.block(block), block.program.dimension
        (self.center,), (self.scales,) = frame

    def local(self, points: Array) -> Array:
        """The coordinates of original points, which may leave out the auxiliary variables."""
        width = points.shape[-1]
        return (points - self.center[:width]) / self.scales[:width]

    def meets(self, points: Array, share: float, noise: float = NOISE) -> Array:
        """Whether an error of `share` of each entry's size explains any excess, or else rounding.

        That is `noise` of the terms in the original coordinates.
        """
        sizes, is_met = Sizes(self.block), np.isfinite(points.sum(axis=1))
        rounding = noise * np.abs(points + self.center / self.scales)
        errors: dict[Node | None, Array] = {None: share * (1 + np.abs(points)) + rounding}
        with np.errstate(all="ignore"):
            sweep = self.block.sweep((1 - share) * points)
            for node in self.block.program.nodes:
                rule, affine = node.rule, node.argument
                slack = sizes.of(replace(affine, offset=None), errors) + noise * sizes.of(
                    affine, {}
                )
                slack = rule.arrange(slack, node.width)
                if rule in CONES:
                    is_met &= _is_within(node, sweep, slack).all(axis=-1)
                    continue
                size = np.abs(sweep.output(node))
                moved = rule.flatten(rule.pair(np.abs(sweep.at(node, "slope")), slack))
                most = _MOST_EXPLAINED * (size + self.sizes.outputs[node])
                errors[node] = np.fmin(moved, most) + NOISE * size
        return is_met

    def drawn_in(self, points: Array) -> tuple[Array, Array]:
        """Nearby points that are members up to rounding if they can be, and which are members."""
        # An offset may have set the frame's units, so only their last digit is excused.
        points, is_exact = points.copy(), self.meets(points, UNIT, UNIT)
        is_near = self.meets(points, MEMBERSHIP)
        if len(rows := np.flatnonzero(is_near & ~is_exact)) and self._equalities:
            # No pull towards the centre mends an equality.
            matrix, levels = self._equalities
            for row in rows:
                points[row] -= lsqr(matrix, matrix @ points[row] + levels)[0]
        for share in _PULLS:
            if len(rows := np.flatnonzero(is_near & ~is_exact)):
                is_exact[rows] = self.meets((1 - share) * points[rows], UNIT, UNIT)
                points[rows[is_exact[rows]]] *= 1 - share
        return points, is_near

    @cached_property
    def _equalities(self) -> tuple[sp.csr_array, Array] | None:
        """As matrix @ point + levels == 0, with rows of unit size."""
        block = self.block
        if not (nodes := [node for node in block.program.nodes if node.rule is Zero]):
            return None
        matrix = sp.vstack([block.explicit(node.argument)[None] for node in nodes], format="csr")
        levels = np.concatenate([block.offset(node.argument).ravel() for node in nodes])
        shrink = sp.diags_array(1 / np.maximum(abs(matrix).sum(axis=1), LEAST_DIVISOR))
        return shrink @ matrix, shrink @ levels

    @cached_property
    def sizes(self) -> Scales:
        """The typical sizes of the atoms' arguments and outputs."""
        return Scales(self.block)


def _is_within(node: Node, sweep: Sweep, slack: Array) -> Array:
    u = sweep.arguments[node]
    if node.is_entrywise:
        return (np.abs(u) if node.rule is Zero else u) <= slack
    return eigen(u)[0][..., -1] <= norm(slack)
