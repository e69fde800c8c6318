"""The constants that theorems ask for, proved for each round over a whole set."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from cvxonline.core.interval import Interval
from cvxonline.core.primitives import EPSILON, Array, apply_blocks, diagonal, norm, split
from cvxonline.losses.atoms.entropies import Entropy
from cvxonline.losses.atoms.exponentials import Exp, Log, Logistic
from cvxonline.losses.atoms.quadratics import square_roots
from cvxonline.losses.operators import Diagonal, Scale, dense
from cvxonline.losses.program import Node
from cvxonline.losses.ranges import Ranges
from cvxonline.losses.rules import Elementwise

NAMES = (
    "smoothness",
    "strong_convexity",
    "growth",
    "lipschitz",
    "exp_concavity",
    "self_concordance",
    "floor",
    "ceiling",
)


class Constants(Ranges):
    """Each of `NAMES` is an array with an entry a round, along the set's affine hull.

    Where nothing can be proved it is infinite, or 0 for a lower bound.
    """

    def table(self, name: str) -> Array:
        """One of `NAMES`."""
        with np.errstate(all="ignore"):
            return np.array(self.block.by_round(getattr(self, name)), dtype=float)

    def known(self) -> list[str]:
        """The names that cost next to nothing, given what has been worked out."""
        from_below = ["strong_convexity", "growth"] if "_spectrum_from_below" in vars(self) else []
        if self.program.is_quadratic and "_spectrum_from_above" in vars(self) and not self.is_wide:
            from_below = ["strong_convexity", "growth", "smoothness"]
        return [name for name in NAMES if name in vars(self) or name in from_below]

    @cached_property
    def smoothness(self) -> Array:
        """L, a Lipschitz constant of the gradient."""
        total = self._spectrum_from_above[0]
        for node in self.program.nodes:
            if node.is_nested or self.is_wide:
                total = total + _times(self._most_bend(node), self._stretches[node] ** 2)
        return self._if_finite(total)

    @cached_property
    def strong_convexity(self) -> Array:
        """lambda, a lower bound on the curvature."""
        return self._spectrum_from_below[1]

    @cached_property
    def growth(self) -> Array:
        """The least curvature along any direction that is not flat."""
        return self._spectrum_from_below[2]

    @cached_property
    def lipschitz(self) -> Array:
        """G, a bound on every subgradient."""
        zero = Interval.of(np.zeros(self.program.dimension))
        gradient = self.weights.get(None, zero)
        by_entries = norm(np.maximum(-gradient.lower, gradient.upper))
        by_nodes = norm(self.block.values[w]) if (w := self.program.weights.get(None)) else 0.0
        for node in filter(self.program.weights.__contains__, self.program.nodes):
            weights = np.abs(self.block.values[self.program.weights[node]])
            pulled = norm(_times(weights, self._steepness(node)))
            by_nodes = by_nodes + _times(pulled, self._stretches[node])
        at_center = norm(self.region.tangent(self.block.gradient(self.region.center)))
        by_curvature = at_center + _times(self.smoothness, self.region.radius)
        return self._if_finite(np.fmin(np.fmin(by_entries, by_nodes), by_curvature))

    @cached_property
    def exp_concavity(self) -> Array:
        """alpha, such that exp(-alpha f) is concave."""
        by_curvature = np.nan_to_num(self.strong_convexity / self.lipschitz**2)
        nodes = self.program.nodes
        if None in self.program.weights or not (nodes and all(map(_is_plain, nodes))):
            return by_curvature
        # Cauchy-Schwarz: (sum w s a)^2 <= (sum w s^2 / c) (sum w c a^2).
        parts = (_times(self.weight(n).upper, self._slope_to_curvature(n)).sum(-1) for n in nodes)
        return np.fmax(by_curvature, 1.0 / sum(parts))

    @cached_property
    def self_concordance(self) -> Array:
        """The least s found for which s f is self-concordant: M^2 / 4. Quadratics give 0."""
        scales = [np.zeros(self.block.count)]
        for node in self.program.nodes:
            scales.append(self.block.by_round(self._concordance(node)))
        return np.max(scales, axis=0)

    @cached_property
    def floor(self) -> Array:
        """A lower bound on the loss."""
        return np.fmax(self.value().lower, -np.inf)

    @cached_property
    def ceiling(self) -> Array:
        """An upper bound on the loss."""
        center, radius = self.region.center, self.region.radius
        by_slope = self.block.value(center) + _times(self.lipschitz, radius)
        return self._if_finite(np.fmin(self.value().upper, by_slope))

    def _if_finite(self, bound: Array) -> Array:
        """An upper bound, or infinity where the set may reach beyond the loss's domain."""
        return np.where(self.leaves_domain, np.inf, bound) if self.program.has_domain else bound

    @cached_property
    def _spectrum_from_above(self) -> tuple[Array, Array, Array]:
        return self._spectrum("upper")

    @cached_property
    def _spectrum_from_below(self) -> tuple[Array, Array, Array]:
        is_exact = self.program.is_quadratic and not self.is_wide
        return self._spectrum_from_above if is_exact else self._spectrum("lower")

    def _spectrum(self, end: str) -> tuple[Array, Array, Array]:
        """The largest, least and least positive eigenvalue of a bound on the Hessian."""
        count, dimension = self.block.count, self.program.dimension
        ridge, roots, unbounded = np.zeros(dimension), [], np.zeros(count, dtype=bool)
        for node in (node for node in self.program.nodes if not node.is_nested):
            jacobian = self._diagonal(node) if self.is_wide else self.jacobians[node]
            if jacobian is None or (self.is_wide and end == "upper"):
                continue
            is_form = _is_form(node)
            bend = getattr(self.weight(node) * (1.0 if is_form else self.curvature(node)), end)
            unbounded = unbounded | np.isinf(bend).any(axis=-1)
            bend = np.repeat(np.where(np.isinf(bend), 0.0, bend), node.width, axis=-1)
            if isinstance(jacobian, Diagonal) and not is_form:
                ridge = ridge + bend * jacobian.entries**2
            elif bend.any() and not self.is_wide:
                rows = self._form_root(node, dense(jacobian)) if is_form else jacobian
                roots.append(np.sqrt(bend)[..., None] * rows)
        if self.is_wide:
            # With only the diagonal terms known, a flat entry may hide any curvature at all.
            return ridge.max(axis=-1), ridge.min(axis=-1), ridge.min(axis=-1)
        most, least, growth = _eigenvalue_ends(ridge, roots, self.region)
        return np.where(unbounded & (end == "upper"), np.inf, most), least, growth

    def _diagonal(self, node: Node) -> Diagonal | None:
        (_, chain), *others = node.argument.terms
        if others or not all(isinstance(link, Scale) for link in chain):
            return None
        entries = self.block.values[self.program.ones]
        for link in chain:
            entries = entries * self.block.values[link.coefficient]
        return Diagonal(entries)

    def _form(self, node: Node) -> Array:
        return node.rule.curvature(np.zeros((1, node.width)), *self.settings(node))

    def _form_root(self, node: Node, jacobian: Array) -> Array:
        root = square_roots(self._form(node))
        return apply_blocks(
            np.broadcast_to(root, (*root.shape[:-3], node.size, *root.shape[-2:])), jacobian
        )

    def _most_bend(self, node: Node) -> Array:
        most = (
            np.linalg.eigvalsh(self._form(node))[..., -1]
            if _is_form(node)
            else self.curvature(node).upper
        )
        return _times(self.weight(node).upper, most).max(axis=-1)

    def _steepness(self, node: Node) -> Array:
        """A bound on the length of the slope of each output."""
        slope = self.slope(node)
        sizes = split(np.maximum(-slope.lower, slope.upper), node.width)
        return np.minimum(norm(sizes), node.rule.slope_length(node.width, *self.settings(node)))

    @cached_property
    def _stretches(self) -> dict[Node, Array]:
        """A bound on the spectral norm of each argument's Jacobian."""
        stretches: dict[Node, Array] = {}
        for node in self.program.nodes:
            total: Any = 0.0
            for source in dict.fromkeys(term.source for term in node.argument.terms):
                if source is not None:
                    inner = _times(self._steepness(source).max(axis=-1), stretches[source])
                    total = total + _times(self.norm_of(node.argument, source), inner)
                elif self.is_wide:
                    total = total + self.norm_of(node.argument, None)
                elif isinstance(jacobian := self.jacobians[node], Diagonal):
                    total = total + np.abs(jacobian.entries).max(axis=-1)
                else:
                    ridge = np.zeros(self.program.dimension)
                    total = total + np.sqrt(_eigenvalue_ends(ridge, [jacobian], self.region)[0])
            stretches[node] = total
        return stretches

    def _slope_to_curvature(self, node: Node) -> Array:
        rule = node.rule
        if rule is Log:
            return np.ones(node.size)
        if rule.steady:
            return self.extremes(
                node, lambda *u: rule.slope(*u) ** 2 / np.abs(rule.curvature(*u))
            ).upper
        return np.fmin(self._steepness(node) ** 2 / self.curvature(node).lower, np.inf)

    def _concordance(self, node: Node) -> Any:
        rule, program = node.rule, self.program
        if rule.quadratic and not node.is_nested:
            return 0.0
        if node in program.feeders:
            return np.inf
        weights = self.weight(node).upper
        inverse = np.where(weights > 0, 1.0 / weights, 0.0)
        if rule.barrier and (not node.is_nested or rule is Log):
            # A nested argument is a concave quadratic, or else its own node gives infinity.
            return inverse.max(axis=-1)
        scale: Any = np.inf
        if rule in (Logistic, Exp) and not node.is_nested and not self.is_wide:
            jacobian = self.jacobians[node]
            lengths = jacobian.entries**2 if isinstance(jacobian, Diagonal) else norm(jacobian) ** 2
            ridge = Constants(self.block, self.region.whole_space).strong_convexity
            scale = np.fmin(lengths.max(axis=-1) / (4.0 * ridge), np.inf)
        elif rule is Entropy:
            for other in program.nodes:
                scale = np.where(self._shields(other, node), 0.0, scale)
        return np.where(weights.any(axis=-1), scale, 0.0)

    def _shields(self, barrier: Node, node: Node) -> Any:
        """Whether `barrier` is a logarithm of the same argument, with a positive weight."""
        if (
            barrier.rule is not Log
            or barrier.is_nested
            or node.is_nested
            or barrier.size != node.size
        ):
            return False
        first, second = (self.block.explicit(each.argument)[None] for each in (barrier, node))
        shift = self.block.offset(barrier.argument) - self.block.offset(node.argument)
        same = (not (first != second).nnz) & ~shift.any(axis=-1)
        return same & (self.weight(barrier).lower > 0).all(axis=-1)


def _eigenvalue_ends(ridge: Array, roots: list[Array], region: Any) -> tuple[Array, Array, Array]:
    """The largest, least and least positive eigenvalue of diag(ridge) + sum R'R on the hull."""
    most, least = ridge.max(axis=-1), ridge.min(axis=-1)
    if region.degrees_of_freedom == 0:
        return 0.0 * most, 0.0 * most, 0.0 * most
    is_uniform, is_flat = bool(np.all(most == least)), region.degrees_of_freedom < ridge.shape[-1]
    if not roots and (is_uniform or not is_flat):
        growth = np.where(ridge > 0, ridge, np.inf).min(axis=-1)
        return most, least, np.where(most > 0, growth, 0.0)
    roots = roots or [np.zeros((1, ridge.shape[-1]))]
    leading = np.broadcast_shapes(*(root.shape[:-2] for root in roots))
    root = np.concatenate([np.broadcast_to(r, leading + r.shape[-2:]) for r in roots], axis=-2)
    # Taking the part along the hull leaves rounding of the size of the whole.
    residue = (8 * ridge.shape[-1] * EPSILON) ** 2 * ((root * root).sum(axis=(-2, -1)) + most)
    root = root @ region.basis if is_flat else root
    if is_uniform:
        # The small side has the same non-zero eigenvalues.
        is_short = root.shape[-2] < root.shape[-1]
        spectrum = np.linalg.eigvalsh(root @ root.mT if is_short else root.mT @ root)
        shift = least
    else:
        added = (
            (region.basis.T * ridge[..., None, :]) @ region.basis if is_flat else diagonal(ridge)
        )
        is_short, spectrum, shift = False, np.linalg.eigvalsh(root.mT @ root + added), 0.0 * least
    rounding = np.maximum(4 * max(root.shape[-2:]) * EPSILON * spectrum[..., -1], residue)
    positive = spectrum > rounding[..., None]
    smallest = np.where(positive[..., 0] & (not is_short), spectrum[..., 0] - rounding, 0.0) + shift
    smallest = np.maximum(smallest, least)
    growth = np.where(positive.any(axis=-1), np.where(positive, spectrum, np.inf).min(axis=-1), 0.0)
    return (
        np.maximum(spectrum[..., -1], 0.0) + shift,
        smallest,
        np.where(smallest > 0, smallest, growth),
    )


def _is_plain(node: Node) -> bool:
    return not node.is_nested and getattr(node.rule, "turning", None) is not None


def _is_form(node: Node) -> bool:
    return node.rule.quadratic and not issubclass(node.rule, Elementwise)


def _times(a: Any, b: Any) -> Array:
    return (Interval.of(a) * b).upper
