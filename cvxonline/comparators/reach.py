"""A box around a best sequence, round by round, where the sets alone give none or a vast one.

Constraints such as ramps limit how far it gets. So does its cost: it is no dearer than a sequence
that is known, which caps each term in it.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy.sparse as sp

from cvxonline.core.primitives import Array
from cvxonline.core.tolerances import MEMBERSHIP
from cvxonline.losses.atoms.exponentials import Exp, Logistic
from cvxonline.losses.atoms.extremes import Abs, Pos
from cvxonline.losses.atoms.norms import Norm2, NormInf, NormP
from cvxonline.losses.atoms.powers import AbsPower, Huber, PosPower, Square
from cvxonline.losses.cones import CONES, NonPositive
from cvxonline.losses.program import Node
from cvxonline.losses.rewriting import mixed
from cvxonline.sets.description import Description, ShapeKind
from cvxonline.solvers.conic import Piece

# matrix @ points + offset <= 0, over the points of all the rounds.
Rows = tuple[sp.csr_array, Array]
# For atoms that are never negative: how large an entry of the argument can be, if the value is c.
_REACH: dict[type, Callable[..., Array]] = {
    **dict.fromkeys((Abs, Pos, Logistic, Exp, Norm2, NormInf, NormP), lambda c, *_: c),
    **dict.fromkeys((AbsPower, PosPower), lambda c, exponent: c ** (1 / exponent)),
    Square: np.sqrt,
    Huber: lambda c, threshold: np.sqrt(c) + c / threshold,
}


def best_box(
    costs: Sequence[Piece],
    floors: Sequence[float],
    limits: Sequence[Piece],
    bounds: tuple[Array, Array],
    points: Array,
    total: float,
) -> tuple[Array, Array]:
    """A box around every feasible sequence that costs at most `total`, as `points` does.

    Each piece of the `costs` adds up to at least its floor.
    """
    rows = [each for piece in limits for each in limit_rows(piece, points.shape[1])]
    rows += [each for piece in limits for each in tangent_rows(piece, points)]
    box = bounded_by(rows, *(np.broadcast_to(end, points.shape) for end in bounds))
    for k, piece in enumerate(costs):
        others = np.delete(floors, k)
        rows += cost_rows(piece, total - others.sum() + MEMBERSHIP * np.abs(others).sum(), *box)
    return bounded_by(rows, *box)


def limit_rows(limits: Piece, width: int) -> Iterator[Rows]:
    """Inequalities that every feasible sequence meets."""
    block = mixed(limits.block, limits.mixing, width)
    own = Description(block)
    offsets = own.offsets(block)[0]
    for rows in (own.inequalities, own.equalities, -own.equalities):
        yield rows[:, : own.dimension], rows @ offsets
    for kind, inner, level, *_ in own.shapes:
        matrix, offset = inner[:, : own.dimension], inner @ offsets
        if kind in (ShapeKind.NORM, ShapeKind.L1):
            level = level[np.zeros(len(offset), dtype=np.intp)]
            for rows in (level + inner, level - inner):
                yield rows[:, : own.dimension], rows @ offsets
        elif kind is ShapeKind.SQUARES and not level[:, : own.dimension].nnz:
            radius = np.sqrt(np.abs(level @ offsets))
            yield from ((matrix, offset - radius), (-matrix, -offset - radius))


def tangent_rows(limits: Piece, points: Array) -> Iterator[Rows]:
    """The same from curved constraints, with each atom replaced by its tangent at some points."""
    block, here = mixed(limits.block, limits.mixing, points.shape[1]), points.ravel()
    sweep, jacobians = block.sweep(here[None]), dict[Node, sp.csr_array]()
    for node in block.program.nodes:
        own = block.explicit(node.argument).items()
        jacobian = sum(m if source is None else m @ jacobians[source] for source, m in own)
        if node.rule is NonPositive and node.is_nested:
            excess, moved = np.ravel(sweep.arguments[node]), jacobian @ here
            yield jacobian, excess - moved - MEMBERSHIP * (abs(jacobian) @ np.abs(here))
        elif node.rule not in CONES:
            summed = sp.kron(sp.eye_array(node.size), np.ones((1, node.width)), "csr")
            jacobians[node] = summed @ sp.diags_array(np.ravel(sweep.slopes[node])) @ jacobian


def cost_rows(costs: Piece, most: float, lower: Array, upper: Array) -> Iterator[Rows]:
    """Inequalities that a sequence in a box meets if these costs add up to at `most`."""
    block = mixed(costs.block, costs.mixing, lower.shape[1])
    sources = {node: np.ravel(block.values[own]) for node, own in block.program.weights.items()}
    slopes = sources.get(None, np.zeros(lower.size))
    weights = {node: own for node, own in sources.items() if node is not None}
    least = np.where(slopes == 0, 0.0, slopes * np.where(slopes > 0, lower.ravel(), upper.ravel()))
    parts = np.array([most, -float(np.sum(block.values[block.program.constant])), -least.sum()])
    spare = parts.sum() + MEMBERSHIP * (np.abs(parts).sum() + np.abs(least).sum())
    if not all(node.rule in _REACH and (own >= 0).all() for node, own in weights.items()):
        return
    yield sp.diags_array(slopes, format="csr"), -least - spare
    for node, own in weights.items():
        if not node.is_nested:
            reach = _REACH[node.rule](spare / own, *block.settings_by_output(node))
            reach, offset = np.repeat(reach, node.width), block.offset(node.argument)[0]
            for sign in (1.0,) if node.rule in (Pos, PosPower, Logistic, Exp) else (1.0, -1.0):
                yield sign * block.explicit(node.argument)[None], sign * offset - reach


def bounded_by(inequalities: Sequence[Rows], lower: Array, upper: Array) -> tuple[Array, Array]:
    """A box for each round, made as small as the inequalities readily show."""
    count, width = lower.shape
    matrices, offsets = zip(*inequalities, strict=True)
    matrix, offset = sp.vstack(matrices, format="csr"), np.concatenate(offsets)
    # A tangent at the edge of a domain says nothing.
    is_finite = np.isfinite(offset + abs(matrix).sum(axis=1))
    matrix, offset = matrix[is_finite], offset[is_finite]
    matrix.eliminate_zeros()
    matrix.sort_indices()
    used = np.flatnonzero(np.diff(matrix.indptr))
    rounds = matrix.indices[matrix.indptr[used + 1] - 1] // width
    order = np.argsort(rounds, kind="stable")
    matrix, offset = matrix[used[order]], offset[used[order]]
    starts = np.searchsorted(rounds[order], np.arange(count + 1))
    ends = np.array([lower.ravel(), upper.ravel()])
    for t in range(count):
        first, last = starts[t], starts[t + 1]
        entries = slice(matrix.indptr[first], matrix.indptr[last])
        rows = np.repeat(np.arange(last - first), np.diff(matrix.indptr[first : last + 1]))
        columns, weights = matrix.indices[entries], matrix.data[entries]
        for _ in range(2 * width):
            if not _tighten(ends, rows, columns, weights, offset[first:last]):
                break
    return ends[0].reshape(count, width), ends[1].reshape(count, width)


def _tighten(ends: Array, rows: Array, columns: Array, weights: Array, offset: Array) -> bool:
    """Bound each entry whose row has bounds on all the others. Whether an end moved far."""
    sides = (weights < 0).astype(np.intp)
    least = weights * ends[sides, columns]
    is_free = np.isinf(least)
    least = np.where(is_free, 0.0, least)
    free, total, size = (
        np.bincount(rows, each, len(offset))[rows] for each in (is_free, least, np.abs(least))
    )
    room = least - total - offset[rows] + MEMBERSHIP * (size + np.abs(offset[rows]))
    found, old = room / weights, ends[1 - sides, columns]
    is_new = (free == is_free) & np.isfinite(found)
    for side, tightest in enumerate((np.minimum, np.maximum)):
        own = is_new & (sides == side)
        tightest.at(ends[1 - side], columns[own], found[own])
    return bool((is_new & (np.sign(weights) * (old - found) > np.abs(found))).any())
