"""Blocks as quadratics and cones, for all their rounds at once. CVXPY reduces each atom once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise
from pickle import dumps, loads
from typing import Any, NamedTuple

import clarabel
import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxonline.core.primitives import Array
from cvxonline.core.rounding import power_of_two
from cvxonline.declaration.compatibility import (
    compiled,
    conic_form,
    dims_to_solver_cones,
    first_column,
    problem_of,
)
from cvxonline.losses.atoms.extremes import Pos
from cvxonline.losses.atoms.norms import Norm2
from cvxonline.losses.atoms.powers import PosPower
from cvxonline.losses.block import Block
from cvxonline.losses.cones import CONES
from cvxonline.losses.operators import ConstantMatrix, block_diagonal, pushed
from cvxonline.losses.program import Node
from cvxonline.losses.rules import Elementwise, Rule
from cvxonline.sets.description import Description
from cvxonline.solvers.conic import as_vector
from cvxonline.solvers.repeated import Answer, Cones, Limits, Repeated

# Up to this many entries in a point and in arguments, SciPy would take longer than the solve.
_SMALL = 150
# An argument's size is how much it can change, so that rounds which differ in their offsets alone
# share their matrices; unless an offset is this many times as large.
_FAR = 4.0
# A limit or a kink that is this many units away misleads Clarabel, so it fades.
DISTANT = 1e5
# The cone of a row that is there only because a solver needs one.
ONE_ROW = [clarabel.NonnegativeConeT(1)]
# A matrix and a shift, which stand for matrix @ v + shift.
Image = tuple[Any, Array]


class _Graph(NamedTuple):
    """Rows over an atom's argument and over variables of its own: its outputs, then its cones."""

    of_argument: ConstantMatrix
    of_own: ConstantMatrix
    offset: Array
    kinds: list[Any]


class Canonical:
    """Minimise v'Hv/2 + slope @ v within `cones`. v is each round's point, then atoms' variables.

    Args:
        blocks: Costs and constraints.
        frame: For blocks of one round, a centre and units: the point is centre + units * v. The
            matrices are then dense if they are small.

    Attributes:
        rounds: The round of each entry of v.
        constants: What each round's cost has besides.
    """

    def __init__(self, blocks: list[Block], frame: tuple[Array, Array] | None = None) -> None:
        count, width = blocks[0].count, max(each.program.dimension for each in blocks)
        nodes = [(block, node) for block in blocks for node in block.program.nodes]
        is_small = width + sum(node.argument.size for _, node in nodes) <= _SMALL
        self._is_dense = is_small and frame is not None
        self._kind: Callable[..., ConstantMatrix] = np.asarray if self._is_dense else sp.csr_array
        graphs = [_graphs(*each, self._is_dense) for each in nodes]
        # A few squares of a long vector would fill the Hessian, so their arguments are variables.
        tied = [n.argument.size * (not is_small and 4 * n.argument.size < width) for _, n in nodes]
        extras = (g[0].of_own.shape[1] if g else t for g, t in zip(graphs, tied, strict=True))
        widths = [width, *extras]
        self.rounds = np.concatenate([np.arange(count).repeat(each) for each in widths])
        size, ends = len(self.rounds), accumulate(count * each for each in widths)
        every: ConstantMatrix = np.eye(size) if self._is_dense else sp.eye_array(size, format="csr")
        points, *variables = (every[start:stop] for start, stop in pairwise([0, *ends]))
        center, units = frame or (np.zeros(count * width), None)
        points = points if units is None else self._scaled(units, points)
        self.hessian, self.slope, self.constants = 0 * every, np.zeros(size), np.zeros(count)
        self.cones: list[Cones] = []
        parts = zip(graphs, variables, strict=True)
        for block in blocks:
            program, used = block.program, count * block.program.dimension
            sources: dict[Node | None, Image] = {None: (points[:used], center[:used])}
            for node, (graph, own) in zip(program.nodes, parts, strict=False):
                u = self._argument(block, node, sources)
                sources[node] = self._atom(node, graph, u, own) if graph else self._tied(u, own)
            self.constants += block.values[program.constant]
            for source, weights in program.weights.items():
                if source is None or source.rule not in CONES:
                    self._pay(block, source, block.values[weights], sources[source])

    def solve(self, linear: Array, bends: Array, gap: float) -> Answer | None:
        """The minimum of one round, with a further slope and curvature on its first entries."""
        more = np.zeros((2, len(self.slope)))
        more[:, : len(linear)] = linear, bends
        diagonal, stack = (np.diag, np.vstack) if self._is_dense else (sp.diags_array, sp.vstack)
        cones = self.cones or [Cones(0 * self.hessian[:1], np.ones(1), ONE_ROW)]
        limits = Limits(stack([c.matrix for c in cones]), [k for c in cones for k in c.kinds])
        program = Repeated(self.hessian + diagonal(more[1]), limits, gap)
        found = program.solve(self.slope + more[0], np.concatenate([c.offset for c in cones]))
        return found and found._replace(value=found.value + self.constants[0])

    def _argument(self, block: Block, node: Node, sources: dict[Node | None, Image]) -> Image:
        shift, parts = block.offset(node.argument).ravel(), list[Any]()
        if not self._is_dense:
            for source, by in block.explicit(node.argument).items():
                parts.append(by @ sources[source][0])
                shift = shift + by @ sources[source][1]
            return sp.csr_array(sum(parts[1:], parts[0])), shift
        for source, chain in node.argument.terms:
            joined = np.concatenate([sources[source][0], sources[source][1][:, None]], axis=1)
            pushes: Any = pushed(chain, block.values.__getitem__, joined, joined.shape[1])
            parts.append(pushes.reshape(len(shift), -1))
        whole = sum(parts[1:], parts[0])
        return whole[:, :-1], shift + whole[:, -1]

    def _atom(self, node: Node, graphs: list[_Graph], u: Image, own: ConstantMatrix) -> Image:
        """Add the cones of an atom of u, which it takes at unit size, and give its outputs."""
        count, degree = len(self.constants), node.rule.degree(*node.settings)
        sizes = np.ones(count * node.size) if degree is None else _sizes(u, node)
        shrink, (of_u, of_own, offset, kinds) = 1 / sizes.repeat(node.width), graphs[0]
        if count > 1:
            of_u, of_own = (_repeated([each[k] for each in graphs], count) for k in range(2))
            offset = np.resize([each.offset for each in graphs], of_u.shape[0])
        matrix = self._kind(of_u @ self._scaled(shrink, u[0]) + of_own @ own)
        offset = offset + of_u @ (shrink * u[1])
        if node.rule in CONES:
            self.cones.append(Cones(matrix, offset, kinds))
            return u
        rows = np.arange(len(offset)).reshape(count, -1)
        outputs, limits = rows[:, : node.size].ravel(), rows[:, node.size :].ravel()
        self.cones.append(Cones(matrix[limits], offset[limits], kinds))
        stretch = sizes ** (degree or 0)
        logarithm = node.width**0.5 * np.log(sizes) if degree == 0 else 0.0
        return self._scaled(stretch, matrix[outputs]), stretch * offset[outputs] + logarithm

    def _tied(self, u: Image, own: ConstantMatrix) -> Image:
        """The argument of a square, as its own variables if it has any."""
        if not own.shape[0]:
            return u
        sizes, kind = _sizes(u), clarabel.ZeroConeT(own.shape[0] // len(self.constants))
        self.cones.append(Cones(self._scaled(1 / sizes, u[0]) - own, u[1] / sizes, [kind]))
        return self._scaled(sizes, own), 0.0 * sizes

    def _pay(self, block: Block, source: Node | None, weights: Array, image: Image) -> None:
        (matrix, shift), weights = image, block.by_round(weights, 1).ravel()
        share = 1.0
        if source and block.program.is_square(source):
            rule, width = source.rule, source.width
            origin = rule.arrange(np.zeros((block.count, source.argument.size)), width)
            forms = rule.curvature(origin, *block.settings(source))
            if width == 1:
                forms = weights * np.ravel(forms)
                bent, weights = self._scaled(forms, matrix), forms * shift
            else:
                forms = block_diagonal(weights[:, None, None] * forms.reshape(-1, width, width))
                bent, weights = forms @ matrix, forms @ shift
            self.hessian, share = self.hessian + matrix.T @ bent, 0.5
        self.slope += weights @ matrix
        self.constants += share * (weights * shift).reshape(block.count, -1).sum(axis=1)

    def _scaled(self, factors: Array, matrix: ConstantMatrix) -> ConstantMatrix:
        return self._kind(matrix * factors[:, None])


def plain_rows(block: Block, distant: float) -> Canonical | None:
    """Constraints as rows with no further variables, if they are linear and only offsets vary.

    Inequalities that are more `distant` than so many units fade: their rows shrink.
    """
    program = block.program
    offsets = {program.constant, *(node.argument.offset for node in program.nodes)}
    if any(each.varies and each not in offsets for each in program.coefficients):
        return None
    if (own := Description(block)).shapes:
        return None
    pairs = (own.equalities, clarabel.ZeroConeT), (own.inequalities, clarabel.NonnegativeConeT)
    form = Canonical([replace(block, program=replace(program, nodes=(), weights={}))])
    for rows, kind in (pair for pair in pairs if pair[0].shape[0]):
        sizes = abs(rows[:, : own.dimension]).max(axis=1).toarray()
        rows = sp.diags_array(-1 / np.where(sizes > 0, sizes, 1.0)) @ rows
        offset = (own.offsets(block) @ rows.T).ravel()
        is_near = (offset < distant) | (kind is clarabel.ZeroConeT)
        fade = 1 / power_of_two(np.where(is_near, 0.0, offset))
        matrix = sp.diags_array(fade) @ _repeated([rows[:, : own.dimension]], block.count)
        form.cones.append(Cones(matrix, fade * offset, [kind(len(sizes))]))
    return form


def _sizes(u: Image, node: Node | None = None) -> Array:
    # A hinge that is far from its kink, on the flat side, is as small as one that is on it.
    is_hinge = node and node.rule in (Pos, PosPower)
    far = np.maximum(u[1], -u[1] / (DISTANT if is_hinge else 1.0))
    reach = np.sqrt((u[0] * u[0]).sum(axis=1))
    sizes = np.where(far > _FAR * reach, far, reach)
    return power_of_two(sizes.reshape(-1, node.width).max(axis=1) if node else sizes)


def _repeated(blocks: list[sp.csr_array], count: int) -> sp.csr_array:
    if len(blocks) == 1:
        return sp.kron(sp.eye_array(count), blocks[0], "csr")
    return sp.block_diag(blocks, "csr")


def _graphs(block: Block, node: Node, is_dense: bool) -> list[_Graph]:
    """One for each round if the atom's settings vary, else one for all. A square needs none."""
    if block.program.is_square(node):
        return []
    varies = any(getattr(each, "varies", False) for each in node.settings)
    firsts = np.arange(block.count if varies else 1)[:, None]
    rounds = map(block.take, firsts) if block.count > 1 else [block]
    settings = (r.settings_by_output(node) for r in rounds) if node.settings else [[]]
    return [_graph(node.rule, node.size, node.width, dumps(each), is_dense) for each in settings]


@lru_cache(maxsize=64)
def _graph(rule: type[Rule], size: int, width: int, settings: bytes, is_dense: bool) -> _Graph:
    u = cp.Variable(size * width)
    argument = u if issubclass(rule, Elementwise) else u.reshape((size, width), order="C")
    nested = []
    while rule is Norm2 and (left := argument.shape[1]) > 3:
        # Clarabel is accurate on second-order cones of up to 4 entries, so norms are nested.
        lengths, cut = cp.Variable((size, left // 3)), left - left % 3
        triples = argument[:, :cut].reshape((-1, 3), order="C")
        nested.append(cp.SOC(lengths.flatten(order="C"), triples, axis=1))
        argument = cp.hstack([lengths, argument[:, cut:]]) if left % 3 else lengths
    limits: Any = rule.declare(argument, *loads(settings))
    if rule not in CONES:
        atom = as_vector(limits)
        *limits, top = conic_form(0 * u[0], [atom <= 0 if rule.convex else -atom <= 0])[1]
        limits.insert(0, cp.Zero(-top.expr if rule.convex else top.expr))
    data = compiled(problem_of(0 * cp.sum(u), limits + nested), cp.CLARABEL).data
    data["dims"].zero -= size * (rule not in CONES)
    matrix = -(data["A"].toarray() if is_dense else sp.csr_array(data["A"]))
    is_own, first = np.ones(len(data["c"]), dtype=bool), first_column(data, u)
    is_own[first : first + u.size] = False
    kinds = dims_to_solver_cones(data["dims"])
    return _Graph(matrix[:, ~is_own], matrix[:, is_own], data["b"], kinds)
