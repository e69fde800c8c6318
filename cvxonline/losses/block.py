"""Some rounds of one program, evaluated all at once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxonline.core.errors import Error
from cvxonline.core.graph import postorder
from cvxonline.core.primitives import Array, Numbers, diagonal_of
from cvxonline.core.sparse import Matrix, Sparse
from cvxonline.losses.affine import Affine
from cvxonline.losses.coefficients import Coefficient, evaluate
from cvxonline.losses.operators import Diagonal, Jacobian, dense
from cvxonline.losses.program import Node, Program
from cvxonline.losses.sweep import Sweep, jacobian_of, settle

# One dense Hessian of this dimension takes 0.5 GB.
LARGEST_HESSIAN = 8000


@dataclass(frozen=True, eq=False)
class Block:
    """A program with its coefficients' values in `count` rounds.

    A point is one vector for all of them or a row for each.

    Attributes:
        links: The values in the chains of `program.linear`.
        sizes: For values that were worked out from others, the sizes of their terms.
        roundings: How many roundings those values have been through.
    """

    program: Program
    values: dict[Coefficient, Any]
    count: int
    links: dict[Coefficient, Any] = field(default_factory=dict)
    sizes: dict[Coefficient, Any] = field(default_factory=dict)
    roundings: int = 0

    @staticmethod
    def of(program: Program, data: Mapping[int, Any], count: int) -> Block:
        """Evaluate the coefficients on `count` rounds of data."""
        with np.errstate(all="ignore"):
            values = evaluate(program.schedule, data)
        own = {each: values[each] for each in program.coefficients}
        links = (link.coefficient for chain in program.linear for link in chain)
        return Block(program, own, count, {each: values.get(each, each.value) for each in links})

    def take(self, rounds: Array) -> Block:
        """Some of the rounds, by position; they may repeat."""
        values, links, sizes = (
            {each: _take(value, rounds) if each.varies else value for each, value in own.items()}
            for own in (self.values, self.links, self.sizes)
        )
        return Block(self.program, values, len(rounds), links, sizes, self.roundings)

    def only(self, tops: Iterable[Node]) -> Block:
        """With just these nodes, and those that feed them."""
        nodes = tuple(postorder(list(tops), lambda node: node.argument.sources))
        weights = {s: each for s, each in self.program.weights.items() if s is None or s in nodes}
        program = replace(self.program, nodes=nodes, weights=weights)
        values = {each: self.values.get(each, each.value) for each in program.coefficients}
        return replace(self, program=program, values=values)

    def sweep(self, x: Array) -> Sweep:
        """The chain rule at a point."""
        return Sweep(self.program, self.values, x)

    def value(self, x: Array) -> Array:
        """Each round's value."""
        return self.by_round(settle(self.sweep(x).value()))

    def gradient(self, x: Array) -> Array:
        """Each round's gradient or subgradient."""
        return self.by_round(self.sweep(x).gradient(), 1)

    def hessian(self, x: Array) -> Array:
        """Each round's Hessian."""
        require_room_for_hessian(self.program.dimension)
        return self.by_round(self.sweep(x).hessian(), 2)

    def by_round(self, array: Numbers, ndim: int = 0) -> Array:
        """A quantity of `ndim` axes with a leading axis of rounds, even if no round changes it."""
        shape = np.shape(array)
        if len(shape) > ndim and shape[0] == self.count:
            return np.asarray(array)
        return np.broadcast_to(array, (self.count, *shape[len(shape) - ndim :]))

    def explicit(self, affine: Affine) -> dict[Node | None, sp.csr_array]:
        """The block-diagonal SciPy matrix by which `affine` takes each source, over all rounds."""
        matrices: dict[Node | None, sp.csr_array] = {}
        for source, chain in affine.terms:
            matrix = None
            for link in chain:
                factor = link.explicit(self.values[link.coefficient], self.count)
                matrix = factor if matrix is None else factor @ matrix
            if matrix is None:
                matrix = sp.eye_array(self.count * affine.size, format="csr")
            matrices[source] = matrices[source] + matrix if source in matrices else matrix
        return matrices

    def matrices(self, nodes: Iterable[Node]) -> Array:
        """For each round, the dense matrices of some arguments that hold no atom, in one stack."""
        width, value_of = self.program.dimension, self.values.__getitem__
        x: dict[Node | None, Jacobian] = {None: Diagonal(np.ones(width), True)}
        own = (dense(jacobian_of(node, value_of, x, width)) for node in nodes)
        return np.concatenate([self.by_round(each, 2) for each in own], axis=1)

    def offset(self, affine: Affine) -> Array:
        """An affine function's offset, a row a round."""
        own = np.zeros(affine.size) if affine.offset is None else self.values[affine.offset]
        return self.by_round(own, 1)

    def settings(self, node: Node) -> list[Any]:
        """The values of a node's settings."""
        return [self.values.get(setting, setting) for setting in node.settings]

    def settings_by_output(self, node: Node) -> list[Any]:
        """A node's settings, with an entry or a row for each output of each round."""
        settings = []
        for setting in node.settings:
            if isinstance(setting, Coefficient):
                value = self.values[setting] if setting.varies else self.values[setting][None]
                value = value[:, None] if node.rule.quadratic else value
                shape = (self.count, node.size, *value.shape[2:])
                setting = np.broadcast_to(value, shape).reshape(-1, *shape[2:])
            settings.append(setting)
        return settings

    def first_undefined(self) -> int | None:
        """The position of the first round with a coefficient that is not finite."""
        faults = [
            np.flatnonzero(~np.isfinite(value).reshape(self.count if each.varies else 1, -1).all(1))
            for each, value in self.values.items()
            if not (each.is_plain_data or isinstance(value, Sparse))
            and not np.isfinite(value).all()
        ]
        return min((int(fault[0]) for fault in faults), default=None)


class Quadratics(NamedTuple):
    """Each round's Hessian, the largest entry of that, and its gradient at the origin."""

    hessians: Array
    curvatures: list[float]
    slopes: Array

    @staticmethod
    def of(block: Block) -> Quadratics:
        """Those of a block whose program is quadratic."""
        sweep = block.sweep(np.zeros((block.count, block.program.dimension)))
        hessians, slopes = block.by_round(sweep.hessian(), 2), block.by_round(sweep.gradient(), 1)
        return Quadratics(hessians, diagonal_of(hessians).max(axis=1).tolist(), slopes)


def require_room_for_hessian(dimension: int) -> None:
    """Refuse a dense Hessian that would exhaust the memory."""
    if dimension > LARGEST_HESSIAN:
        raise Error(
            f"A dense {dimension} x {dimension} matrix would take {8 * dimension**2 / 1e9:.1f} GB; "
            f"the limit is dimension {LARGEST_HESSIAN}. Use a first-order learner such as OGD."
        )


def _take(value: Matrix, rounds: Array) -> Matrix:
    if isinstance(value, Sparse):
        return value.select(rounds)
    # On short rows `take` is several times as fast, but it copies an array with gaps whole.
    return value.take(rounds, axis=0) if value.flags.c_contiguous else value[rounds]
