"""Telling a minimiser that moved from one that only rounding displaced, entry by entry."""

import numpy as np

from cvxonline.core.primitives import EPSILON, Array, norm
from cvxonline.core.tolerances import SAME
from cvxonline.losses.block import Block
from cvxonline.losses.rounding import Terms
from cvxonline.losses.stream import Losses
from cvxonline.sets.moving import Sets

# How far rounding may displace an entry, relative to its terms, with room for poor conditioning.
_JITTER = 4096 * EPSILON
# Beside a move of this share of the point and the set, jitter adds nothing to the length.
_CLEAR_MOVE = 1e-9


def stilled(points: Array, losses: Losses, sets: Sets) -> Array:
    """The minimisers, with each entry that only jitter parts from the last made equal to it."""
    lengths = norm(np.diff(points, axis=0))
    is_slight = lengths < _CLEAR_MOVE * (norm(points) + sets.size)[1:]
    if not (is_slight & (lengths > 0)).any():
        return points
    jitter = _JITTER * losses.gather(lambda block, x: Terms(block, x).entries, points)
    held = held_entries(points, jitter * np.append(False, is_slight)[:, None])
    is_kept = losses.gather(_is_no_worse, held, points)
    # A point that is the last one again is a member of a fixed set.
    is_repeat = np.append(False, (held[1:] == held[:-1]).all(axis=1)) & (not sets.at(0).is_moving)
    if len(rounds := np.flatnonzero(is_kept & ~is_repeat & (held != points).any(axis=1))):
        is_kept[rounds] = sets.take(rounds).contains(held[rounds])
    return np.where(is_kept[:, None], held, points)


def held_entries(points: Array, jitter: Array) -> Array:
    """Each entry as it was after its last real move, until small moves add up to one."""
    is_move = np.abs(np.diff(points, axis=0, prepend=np.inf)) > jitter
    since = np.maximum.accumulate(is_move * np.arange(len(points))[:, None])
    anchors = np.take_along_axis(points, since, axis=0)
    return np.where(np.abs(points - anchors) <= 2 * jitter, anchors, points)


def _is_no_worse(block: Block, held: Array, points: Array) -> Array:
    rise = block.value(held) - block.value(points)
    return np.isfinite(rise) & (rise <= SAME * Terms(block, held).value)
