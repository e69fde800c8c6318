"""What the atoms of a loss reveal about its set of minimisers, from one of them."""

from typing import NamedTuple

import numpy as np

from cvxonline.core.elimination import Echelon, echelons
from cvxonline.core.primitives import Array, join, split
from cvxonline.core.tolerances import CANCELLED
from cvxonline.losses.atoms.extremes import Max
from cvxonline.losses.atoms.powers import PosPower
from cvxonline.losses.block import Block
from cvxonline.losses.operators import Diagonal, Jacobian, dense
from cvxonline.losses.program import Node
from cvxonline.losses.ranges import LARGEST_JACOBIAN
from cvxonline.losses.rounding import Terms
from cvxonline.losses.rules import Monotone
from cvxonline.minimise.findings import Minima
from cvxonline.minimise.flats import Flat, flats
from cvxonline.sets.balls import Ball
from cvxonline.sets.boxes import Space
from cvxonline.sets.moving import Sets
from cvxonline.solvers.subspace import as_fits, is_small_fit

# A wide Jacobian with more entries than this, over all rounds, is not formed.
_MOST_ENTRIES = 1e8
# An argument may be at its kink if that would change the loss by no more than so many brackets,
# where a bracket counts as no wider than so many roundings.
_NEAR_KINK = 1e3


class Outline(NamedTuple):
    """What is known of a round's minimisers, as moves from the one that was found.

    They solve `rigid` and keep normals @ move <= rooms. `slopes` and `height` are the sizes of
    the terms in the gradient and in the value there. `flat` is the same within the set.
    """

    rigid: Echelon
    normals: Array
    rooms: Array
    slopes: Array
    height: float
    flat: Flat | None


def fitted(block: Block, found: Minima, sets: Sets) -> list[Flat | None]:
    """All the minimisers of each small fit without a ridge, where they make a `Flat`."""
    if not (isinstance(sets, Ball | Space) and is_small_fit(block.program)):
        return [None] * block.count
    rows, _, ridges, _ = as_fits(block, sets.center)
    own = flats(rows, rows[:, :0], rows[:, :0, 0], found, sets)
    is_plain = block.by_round(ridges == 0).tolist()
    return [each if is_own else None for each, is_own in zip(own, is_plain, strict=True)]


def outlines(block: Block, found: Minima, sets: Sets) -> list[Outline]:
    """The outline of each round. A central point is in the relative interior of its minimisers."""
    count, dimension, terms = block.count, block.program.dimension, Terms(block, found.points)
    is_wide, none = dimension > LARGEST_JACOBIAN, np.zeros((count, 0, dimension))
    rigid, normals, rooms = [(none, none)], [none], [np.zeros((count, 0))]
    for node in block.program.nodes:
        rule, is_used = node.rule, block.by_round(terms.sweep.weights[node] != 0, 1)
        if is_wide and (node.is_nested or count * node.argument.size * dimension > _MOST_ENTRIES):
            continue
        jacobian = _wide_jacobian(block, node) if is_wide else terms.sweep.jacobians[node]
        is_plain = not node.is_nested and node not in block.program.feeders
        is_norm = rule.kinked and rule.monotone == Monotone.MAGNITUDE
        has_sides = rule is PosPower or (rule.kinked and node.is_entrywise)
        if is_plain and (has_sides or is_norm):
            rows = dense(jacobian) * np.repeat(is_used, node.width, axis=1)[..., None]
            u, is_on = rule.flatten(terms.sweep.arguments[node]), _is_at_kink(terms, node, found)
            is_fixed = (u > 0) & ~is_on if rule is PosPower else is_on & found.is_central[:, None]
            rigid.append((rows * is_fixed[..., None], np.abs(rows)))
            if has_sides:
                # The loss is affine on its minimisers, so no argument crosses zero among them.
                sides = 1.0 * ~is_fixed if rule is PosPower else -np.sign(u) * ~is_on
                normals.append(rows * sides[..., None])
                rooms.append(-sides * u)
        if is_plain and rule is Max:
            rows, sizes, gaps, is_tied = _below_largest(terms, node, jacobian, found)
            is_used = is_used & (found.is_central[:, None] | (is_tied.sum(axis=-1) == 1))
            is_tied, is_below = (join(each & is_used[..., None]) for each in (is_tied, ~is_tied))
            rigid.append((rows * is_tied[..., None], sizes))
            normals.append(rows * is_below[..., None])
            rooms.append(join(gaps) * is_below)
        elif not (has_sides and (is_plain or rule.kinked)):
            rigid.append(_curved_rows(terms, node, jacobian, is_used))
    rows, sizes = (np.concatenate(each, axis=1) for each in zip(*rigid, strict=True))
    parts = echelons(rows, sizes, np.zeros((count, dimension), dtype=bool))
    is_side = np.concatenate(normals, axis=1).any(axis=(0, 2))
    across, ends = (np.concatenate(each, axis=1)[:, is_side] for each in (normals, rooms))
    rows = rows * (np.abs(rows) > CANCELLED * sizes)
    quick = flats(rows[:, rows.any(axis=(0, 2))], across, ends, found, sets)
    return list(map(Outline, parts, across, ends, terms.slopes, terms.value, quick))


def _is_at_kink(terms: Terms, node: Node, found: Minima) -> Array:
    """Whether nothing tells each entry's row of the argument from zero."""
    rule, sweep = node.rule, terms.sweep
    sizes = np.abs(sweep.arguments[node])
    is_rounding = rule.flatten(sizes) <= CANCELLED * terms.arguments[node]
    change = np.abs(sweep.weights[node]) * rule.flatten(rule.value(sizes, *sweep.settings(node)))
    is_near = split(is_rounding, node.width).all(axis=-1) | (change <= _unseen(found))
    return np.repeat(is_near, node.width, axis=1)


def _below_largest(terms: Terms, node: Node, jacobian: Jacobian, found: Minima) -> list[Array]:
    """Each entry of a maximum less its largest: the rows, their sizes, the gaps, and the ties.

    The maximum is affine on the minimisers, so an entry that leads alone, or at a central point,
    leads at all of them.
    """
    u = terms.block.by_round(terms.sweep.arguments[node], 2)
    rows = terms.block.by_round(dense(jacobian), 2).reshape(*u.shape, -1)
    top = np.take_along_axis(rows, u.argmax(axis=-1)[..., None, None], 2)
    gaps, sizes = u.max(axis=-1, keepdims=True) - u, split(terms.arguments[node], node.width)
    is_tied = gaps <= CANCELLED * sizes.max(axis=-1, keepdims=True)
    is_tied |= np.abs(terms.sweep.weights[node])[..., None] * gaps <= _unseen(found)[..., None]
    flat = (each.reshape(len(u), -1, rows.shape[-1]) for each in (rows - top, abs(rows) + abs(top)))
    return [*flat, gaps, is_tied]


def _unseen(found: Minima) -> Array:
    """For each round, a change of the loss that its bracket cannot tell from none."""
    return _NEAR_KINK * np.fmin(found.upper - found.lower, _NEAR_KINK * found.rounding)[:, None]


def _curved_rows(
    terms: Terms, node: Node, jacobian: Jacobian, is_used: Array
) -> tuple[Array, Array]:
    """Rows whose null space holds the directions in which the atom is affine, and their sizes."""
    rule = node.rule
    rigidity = np.nan_to_num(rule.weigh_curvature(1.0 * is_used, terms.sweep.at(node, "rigidity")))
    if node.is_entrywise:
        rigidity = np.sign(rigidity)
    elif not rule.quadratic:
        # A block of curvature is itself a difference, whose terms are not known.
        top = np.abs(rigidity).max(axis=(-2, -1), keepdims=True)
        rigidity = rigidity * (np.abs(rigidity) > CANCELLED * top)
    if not rigidity.any():
        return (none := np.zeros((terms.block.count, 0, terms.program.dimension))), none
    sizes = Diagonal(abs(jacobian.entries)) if isinstance(jacobian, Diagonal) else abs(jacobian)
    rows, sizes = (
        terms.block.by_round(np.nan_to_num(dense(rule.bend(*each))), 2)
        for each in ((rigidity, jacobian), (np.abs(rigidity), sizes))
    )
    return rows, sizes


def _wide_jacobian(block: Block, node: Node) -> Array:
    """The Jacobian of an affine argument, without the square matrix that the chain rule forms."""
    jacobian = np.zeros((block.count, node.argument.size, block.program.dimension))
    entries = block.explicit(node.argument)[None].tocoo()
    rounds, own = np.divmod(entries.coords[0], node.argument.size)
    jacobian[rounds, own, entries.coords[1] % block.program.dimension] = entries.data
    return jacobian
