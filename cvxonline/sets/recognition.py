"""From constraints in normal form to the set with the best short cut."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from cvxonline.core.kinds import Route
from cvxonline.core.primitives import Array
from cvxonline.core.rounding import box_support, power_of_two
from cvxonline.sets.balls import Centred, L1Ball
from cvxonline.sets.boxes import Box
from cvxonline.sets.description import Description, Shape, ShapeKind
from cvxonline.sets.domain import Domain
from cvxonline.sets.linear import Directions, Linear, linear_set, ordered
from cvxonline.sets.products import ProductSet
from cvxonline.sets.shapes import Placed, eigenvalue_set

# DAQP's work grows as the cube of the entries. Beyond this many, the general route is the quicker.
LARGEST_POLYHEDRON = 1000
# Rows on up to this many entries are made dense, to see whether they have a formula.
LARGEST_DENSE = 2500


class Component(NamedTuple):
    """Entries that constraints tie together, with their linear rows and shapes."""

    entries: Array
    rows: Array
    matrix: Array | None
    shapes: list[Placed]
    has_auxiliary: bool


class Recogniser:
    """The structure of a description. The first `dimension` entries are the decision."""

    def __init__(self, description: Description, dimension: int) -> None:
        self.description, self.dimension, lifted = description, dimension, description.dimension
        rows = [description.inequalities, description.equalities, -description.equalities]
        self.directions = Directions(sp.csr_array(sp.vstack(rows)), lifted)
        ties, supports = self.directions.matrix, [_support(s, lifted) for s in description.shapes]
        # Each row, and then each shape, is a vertex that leads to its entries.
        counts = np.concatenate([np.zeros(lifted + 1, int), np.diff(ties.indptr)])
        starts = np.cumsum([*counts.tolist(), *map(len, supports)])
        ends, order = np.concatenate([ties.indices, *supports]), len(starts) - 1
        graph = sp.csr_array((np.ones(len(ends)), ends, starts), shape=(order, order))
        _, labels = connected_components(graph, directed=False)
        by_entry, by_row, by_shape = np.split(labels, [lifted, len(labels) - len(supports)])
        self.components = []
        for label in np.unique(labels[lifted:]):
            entries, own = np.flatnonzero(by_entry == label), np.flatnonzero(by_row == label)
            shapes = [
                Placed(description.shapes[k], entries) for k in np.flatnonzero(by_shape == label)
            ]
            matrix = None if len(own) else np.zeros((0, len(entries)))
            if len(own) == 1 or (len(own) and len(entries) <= LARGEST_DENSE):
                matrix = ties[own][:, entries].toarray()
            is_hidden = not len(entries) or entries[-1] >= dimension
            self.components.append(Component(entries, lifted + own, matrix, shapes, is_hidden))

    @cached_property
    def is_tangled(self) -> bool:
        """Whether it has no closed form, as where a shape shares its entries with other limits."""
        if self.description.dimension > self.dimension:
            return True
        inequalities = self.description.inequalities[:, : self.dimension]
        is_limited = abs(inequalities).sum(axis=0) > 0
        return any(
            len(rows)
            or len(shapes) > 1
            or shapes[0].shape.kind is ShapeKind.OTHER
            or shapes[0].is_cylinder
            or (shapes[0].shape.kind is not ShapeKind.L1 and is_limited[entries].any())
            for entries, rows, _, shapes, _ in self.components
            if shapes
        )

    def recognise(self, offsets: Array) -> tuple[Domain, bool]:
        """A set with a short cut, and whether it is the feasible set or only holds it."""
        lower, upper = self.directions.ends(offsets[None])
        parts, places, is_exact = [], [], True
        is_loose = np.arange(len(lower)) < self.dimension
        for entries, rows, matrix, shapes, has_auxiliary in self.components:
            if has_auxiliary or matrix is None:
                is_exact = False
                continue
            linear = Linear(lower[entries], upper[entries], matrix, lower[rows], upper[rows])
            part = _exactly(linear, shapes, offsets)
            if part is None:
                is_exact = False
                wider = [_linear(linear), *(shape.alone(offsets) for shape in shapes)]
                part = min(filter(None, wider), key=lambda each: each.diameter, default=None)
            if isinstance(part, Box):
                lower[entries], upper[entries] = part.bounds
            elif part is not None:
                parts.append(part)
                places.append(entries)
                is_loose[entries] = False
        if len(loose := np.flatnonzero(is_loose)):
            parts.append(Box.between(lower[loose], upper[loose]))
            places.append(loose)
        return parts[0] if len(parts) == 1 else ProductSet(parts, places), is_exact


def _support(shape: Shape, count: int) -> Array:
    """Those of the first `count` entries that a shape involves."""
    used = [each.indices[each.data != 0] for each in (shape.inner, shape.level)]
    return np.flatnonzero(np.bincount(np.concatenate(used), minlength=count)[:count])


def _exactly(linear: Linear, shapes: list[Placed], offsets: Array) -> Domain | None:
    if not shapes:
        return _linear(linear)
    if all(each.shape.kind is ShapeKind.EIGENVALUE for each in shapes):
        return eigenvalue_set(shapes, linear, offsets)
    alone = [shape.alone(offsets) for shape in shapes]
    # A ball that holds the bounds, or the box of a smaller shape, says nothing.
    boxes = [linear[:2], *(each.bounds for each in alone if isinstance(each, Box | Centred))]
    lower, upper = np.max(boxes, axis=0)[0], np.min(boxes, axis=0)[1]
    alone = [
        each for each in alone if not (isinstance(each, Centred) and each.encloses(lower, upper))
    ]
    if not alone:
        return _linear(linear)
    if len(alone) > 1 and not all(isinstance(each, Box) for each in alone):
        return None
    if (found := alone[0]) is None:
        return None
    if isinstance(found, Box):
        lower, upper = ordered(lower, upper)
        return _linear(linear._replace(lower=lower, upper=upper))
    if isinstance(found, L1Ball) and (linear.lower >= found.middle).all():
        return _linear(_with_budget(linear, found.radius + found.middle.sum()))
    lower, upper = found.bounds
    least = np.append(lower, -box_support(-linear.matrix, lower, upper))
    most = np.append(upper, box_support(linear.matrix, lower, upper))
    is_implied = (least >= np.append(linear.lower, linear.low)) & (
        most <= np.append(linear.upper, linear.high)
    )
    return found if is_implied.all() else None


def _linear(linear: Linear) -> Domain | None:
    is_simple = len(linear.matrix) < 2 and np.isfinite(linear.lower).all()
    found = linear_set(linear) if is_simple or len(linear.lower) <= 2 * LARGEST_DENSE else None
    is_too_large = found and found.route is Route.DAQP and found.dimension > LARGEST_POLYHEDRON
    return None if is_too_large else found


def _with_budget(linear: Linear, budget: float) -> Linear:
    """With the constraint that the entries sum to at most `budget`."""
    count = len(linear.lower)
    same = np.ptp(linear.matrix, axis=1) == 0
    entry = linear.matrix[same][0, 0] if same.any() else 1 / power_of_two(count**0.5)
    ones, level = np.full(count, entry), budget * entry
    if same.any():
        low, high = ordered(linear.low, np.where(same, np.minimum(linear.high, level), linear.high))
        return linear._replace(low=low, high=high)
    matrix = np.concatenate([linear.matrix, ones[None]])
    return linear._replace(
        matrix=matrix, low=np.append(linear.low, -np.inf), high=np.append(linear.high, level)
    )
