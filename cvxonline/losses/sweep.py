"""The chain rule over a program. It runs on arrays for many rounds, or on symbols for one."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from cvxonline.core.primitives import Array, Numbers, diagonal, dot, matmul, transpose
from cvxonline.losses.affine import Affine
from cvxonline.losses.coefficients import Coefficient
from cvxonline.losses.operators import (
    Diagonal,
    Jacobian,
    Lookup,
    applied,
    dense,
    pulled_back,
    pushed,
)
from cvxonline.losses.program import Node, Program
from cvxonline.losses.rules import HUGE, beside_offset
from cvxonline.losses.tracing import Symbol, call

# No real weight is smaller than this.
_LEAST_WEIGHT = 1e-50
# So a value past this can only come from an atom's HUGE, which stands for infinity.
_INFINITE = HUGE * _LEAST_WEIGHT


def settle(value: Numbers) -> Array:
    """A convex function's value, which is +inf outside its domain."""
    return np.where(value < _INFINITE, value, np.inf)


def settle_one(value: float) -> float:
    """`settle` for one number."""
    return value if value < _INFINITE else np.inf


def gram(left: Array, right: Array) -> Array:
    """left.T @ right."""
    return matmul(transpose(left), right)


def jacobian_of(
    node: Node, value_of: Lookup, sources: Mapping[Node | None, Jacobian], width: int
) -> Jacobian:
    """That of the terms of a node's argument that come from these sources, given theirs."""
    terms = (term for term in node.argument.terms if term.source in sources)
    parts = [pushed(chain, value_of, sources[source], width) for source, chain in terms]
    return parts[0] if len(parts) == 1 else _add([dense(part) for part in parts])


class Sweep:
    """A program at a point. `values` maps each coefficient to its value or its symbol."""

    def __init__(self, program: Program, values: Mapping[Coefficient, Any], x: Any) -> None:
        self.program, self.values = program, values
        self.outputs: dict[Node | None, Array] = {None: x}
        self.arguments: dict[Node, Array] = {}
        for node in program.nodes:
            self.arguments[node] = node.rule.arrange(self._apply(node.argument), node.width)
            if node in program.feeders:
                self.output(node)

    def settings(self, node: Node) -> list[Any]:
        """The values of a node's settings."""
        return [self.values[s] if isinstance(s, Coefficient) else s for s in node.settings]

    def at(self, node: Node, function: str) -> Array:
        """The rule's "value", "slope" or "curvature" at the node's argument."""
        if function == "slope" and node.rule.plain_slope:
            return node.rule.slope(self.arguments[node])
        rule, u = node.rule, self.arguments[node]
        if function == "value" and node.edge is not None:
            u = call(beside_offset, rule.flatten(u), self.values[node.edge], node.edge.varies)
            u = rule.arrange(u, node.width)
        return call(getattr(rule, function), u, *self.settings(node))

    def output(self, source: Node | None) -> Array:
        """A node's flat output."""
        if source is not None and source not in self.outputs:
            self.outputs[source] = source.rule.flatten(self.at(source, "value"))
        return self.outputs[source]

    def addends(self) -> list[Any]:
        """The terms whose sum is the value."""
        terms = [call(dot, self.values[w], self.output(s)) for s, w in self.program.weights.items()]
        return [*terms, self.values[self.program.constant]]

    def value(self) -> Any:
        """The value, before `settle`."""
        return _add(self.addends())

    @cached_property
    def slopes(self) -> dict[Node, Array]:
        """Each node's slope, a subgradient at a kink."""
        return {node: self.at(node, "slope") for node in self.program.nodes}

    def backward(self, slope_of: Callable[[Node, Array], Array]) -> dict[Node | None, Array]:
        """The derivative by each node's output, and under None by the decision.

        `slope_of(node, weight)` chooses each slope, given that derivative for the node.
        """
        weights = {source: self.values[w] for source, w in self.program.weights.items()}
        for node in reversed(self.program.nodes):
            slope = slope_of(node, weights[node])
            pulled = slope if self._has_unit_weight(node) else node.rule.weigh(weights[node], slope)
            for source, chain in node.argument.terms:
                vector = pulled_back(chain, self.values.__getitem__, node.rule.flatten(pulled))
                weights[source] = weights[source] + vector if source in weights else vector
        return weights

    @cached_property
    def weights(self) -> dict[Node | None, Array]:
        """`backward` with each rule's own slope."""
        return self.backward(lambda node, _: self.slopes[node])

    def gradient(self) -> Any:
        """The gradient, or a subgradient."""
        if None in self.weights:
            return self.weights[None]
        return 0.0 * self.values[self.program.ones]

    @cached_property
    def jacobians(self) -> dict[Node, Jacobian]:
        """The Jacobian of each node's argument by the decision."""
        outputs: dict[Node | None, Jacobian] = {
            None: Diagonal(self.values[self.program.ones], True)
        }
        value_of, width = self.values.__getitem__, self.program.dimension
        jacobians = {}
        for node in self.program.nodes:
            jacobians[node] = jacobian_of(node, value_of, outputs, width)
            if node in self.program.feeders:
                outputs[node] = node.rule.push(self.slopes[node], jacobians[node])
        return jacobians

    def hessian_factors(self) -> Iterator[tuple[Jacobian, Jacobian]]:
        """Pairs (J, B) such that the Hessian is the sum of J.T @ B."""
        for node, jacobian in self.jacobians.items():
            is_top = node not in self.program.feeders
            weights = self.values[self.program.weights[node]] if is_top else self.weights[node]
            if isinstance(weights, Symbol) and node.rule.quadratic and node.is_entrywise:
                curvature: Any = weights * node.rule.curvature_range[0]
            else:
                curvature = node.rule.weigh_curvature(weights, self.at(node, "curvature"))
            yield jacobian, node.rule.bend(curvature, jacobian)

    def hessian(self) -> Any:
        """The Hessian. Where there is none, that of the smooth piece which the slope came from."""
        diagonals, matrices = [], []
        for jacobian, bent in self.hessian_factors():
            if isinstance(jacobian, Diagonal) and isinstance(bent, Diagonal):
                diagonals.append(jacobian.entries * bent.entries)
            else:
                matrices.append(call(gram, dense(jacobian), bent))
        if diagonals or not matrices:
            entries = _add(diagonals or [0.0 * self.values[self.program.ones]])
            matrices.append(call(diagonal, entries))
        return _add(matrices)

    def _has_unit_weight(self, node: Node) -> bool:
        return node not in self.program.feeders and self.program.weights[node].is_uniformly(1.0)

    def _apply(self, affine: Affine) -> Array:
        value_of = self.values.__getitem__
        parts = [applied(chain, value_of, self.outputs[source]) for source, chain in affine.terms]
        return _add(parts if affine.offset is None else [*parts, self.values[affine.offset]])


def _add(terms: list[Any]) -> Any:
    return sum(terms[1:], terms[0])
