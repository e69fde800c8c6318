"""An expression in normal form: atoms applied to affine functions, added up with weights."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cvxonline.core.graph import postorder
from cvxonline.losses.affine import Affine
from cvxonline.losses.coefficients import Coefficient, schedule
from cvxonline.losses.operators import Chain, Scale
from cvxonline.losses.rules import Elementwise


@dataclass(frozen=True, eq=False)
class Node:
    """One nonlinear atom. A rowwise rule takes its argument in rows of `width` entries.

    `settings` holds coefficients and plain numbers; `name` is the atom's, for messages.
    """

    rule: Any
    argument: Affine
    settings: tuple[Any, ...]
    width: int
    name: str
    edge: Coefficient | None = None

    def __post_init__(self) -> None:
        # The offset as declared sets the slack at a domain's edge, also in other coordinates.
        if self.edge is None and self.rule.half_line and not self.rule.barrier:
            object.__setattr__(self, "edge", self.argument.offset)

    @property
    def size(self) -> int:
        """How many outputs it has."""
        return self.argument.size // self.width

    @property
    def is_entrywise(self) -> bool:
        """Whether its rule acts entry by entry. A rowwise one may have rows of one entry too."""
        return issubclass(self.rule, Elementwise)

    @property
    def coefficients(self) -> list[Coefficient]:
        """Those that its argument and its rule read."""
        extras = (self.argument.offset, self.edge, *self.settings)
        return self.argument.factors + [each for each in extras if isinstance(each, Coefficient)]

    @property
    def is_separable(self) -> bool:
        """Whether each output takes one entry of the decision, its own."""
        (source, chain), *others = self.argument.terms
        is_scaled = source is None and all(isinstance(link, Scale) for link in chain)
        return self.is_entrywise and is_scaled and not others

    @cached_property
    def turns(self) -> bool:
        """Whether data has a part in it beyond its argument's offset."""
        used = (*self.argument.factors, *self.settings)
        return any(isinstance(each, Coefficient) and each.varies for each in used)

    @property
    def turns_plainly(self) -> bool:
        """Whether nothing but the matrix of its own term in x may turn."""
        settings = (each for each in self.settings if isinstance(each, Coefficient))
        return not self.is_nested and not any(each.varies for each in settings)

    @property
    def is_nested(self) -> bool:
        """Whether its argument holds other atoms."""
        return bool(self.argument.sources)


@dataclass(frozen=True, eq=False)
class Program:
    """constant + weights[None] @ x + the sum over nodes of weights[node] @ node's output.

    `nodes` lists every node after those that feed it. It holds no CVXPY variable, so it can be
    sent to another process. It `is_stated` if its convexity rests on the user's word, given by
    `psd_wrap`, `nsd_wrap` or `assume_PSD`. `linear` has the chains whose rounded sum is
    `weights[None]`, for proofs that need them as they were written.
    """

    dimension: int
    nodes: tuple[Node, ...]
    weights: dict[Node | None, Coefficient]
    constant: Coefficient
    is_stated: bool = False
    linear: tuple[Chain, ...] = ()

    @staticmethod
    def of(root: Affine, dimension: int, is_stated: bool = False) -> Program:
        """The program whose value is the scalar `root`."""
        weights: dict[Node | None, Coefficient] = {}
        terms = root.finished().terms
        for source, chain in terms:
            weight = Coefficient.constant([1.0])
            for link in reversed(chain):
                weight = link.coefficient.map(link.adjoint, weight)
            size = dimension if source is None else source.size
            weight = weight.map(np.ascontiguousarray, size=size)
            weights[source] = weight.plus(weights.get(source))
        tops = [source for source in weights if source is not None]
        nodes = postorder(tops, lambda node: node.argument.sources)
        linear = tuple(chain for source, chain in terms if source is None)
        constant = root.constant_part.shaped()
        return Program(dimension, tuple(nodes), weights, constant, is_stated, linear)

    @cached_property
    def ones(self) -> Coefficient:
        """The diagonal of the decision's Jacobian."""
        return Coefficient.constant(np.ones(self.dimension))

    @cached_property
    def feeders(self) -> frozenset[Node]:
        """The nodes that other nodes use."""
        return frozenset(source for node in self.nodes for source in node.argument.sources)

    def is_square(self, node: Node) -> bool:
        """Whether a node can go into a solver's quadratic objective, and so needs no cone."""
        return node.rule.quadratic and node not in self.feeders

    @cached_property
    def coefficients(self) -> list[Coefficient]:
        """Every coefficient that evaluation reads, once each."""
        found = [self.ones, self.constant, *self.weights.values()]
        found += [each for node in self.nodes for each in node.coefficients]
        return list(dict.fromkeys(found))

    @cached_property
    def schedule(self) -> list[Coefficient]:
        """The coefficients and all that they rest on, in order of evaluation."""
        return schedule(self.coefficients)

    @cached_property
    def floats_per_round(self) -> int:
        """About how much memory one round's value and gradient take."""
        stored = sum(each.size for each in self.schedule if each.varies)
        return stored + 3 * (self.dimension + sum(node.argument.size for node in self.nodes))

    @cached_property
    def floats_per_jacobian(self) -> int:
        """The same for one round's share of a sum of Hessians."""
        widths = ((n.width + self.dimension * (not n.is_separable), n) for n in self.nodes)
        return self.floats_per_round + sum(width * node.argument.size for width, node in widths)

    @cached_property
    def floats_per_hessian(self) -> int:
        """The same for one round's Hessian."""
        separable = sum(node.size for node in self.nodes if node.is_separable)
        return self.floats_per_jacobian + self.dimension * (2 * self.dimension + separable)

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether the Hessian is the same at every point."""
        return all(node.rule.quadratic and not node.is_nested for node in self.nodes)

    @cached_property
    def has_one_hessian(self) -> bool:
        """Whether the Hessian is the same at every point of every round."""
        return self.is_quadratic and not any(n.turns or self.weights[n].varies for n in self.nodes)

    @cached_property
    def has_domain(self) -> bool:
        """Whether the function may be infinite somewhere."""
        return any(node.rule.is_restricted() for node in self.nodes)

    @cached_property
    def has_edge(self) -> bool:
        """Whether it stays finite up to the edge of an atom's domain, as entropy does."""
        return any(node.rule.is_restricted() and not node.rule.barrier for node in self.nodes)

    @cached_property
    def kinks(self) -> list[Node]:
        """The nodes at which the function may have no Hessian."""
        return [node for node in self.nodes if node.rule.kinked]
