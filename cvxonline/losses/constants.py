"""The constants that theorems ask for, proved for each round over a whole set."""

from functools import cached_property

import numpy as np

from cvxonline.core.interval import Interval
from cvxonline.core.primitives import EPSILON, Array, Numbers, apply_blocks, diagonal, norm, split
from cvxonline.core.spectra import factored
from cvxonline.losses.atoms.entropies import Entropy
from cvxonline.losses.atoms.exponentials import Exp, Log, Logistic
from cvxonline.losses.curvatures import Curvatures, SumOfSquares
from cvxonline.losses.operators import Diagonal, Scale, applied, dense
from cvxonline.losses.program import Node
from cvxonline.losses.ranges import Ranges
from cvxonline.losses.sweep import settle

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
        from_below = ["strong_convexity"] if "_from_below" in vars(self) else []
        if self._is_exact and "_from_above" in vars(self):
            from_below = ["strong_convexity"] + ["smoothness"] * self._from_above[0].is_decomposed
        if from_below and self.table("strong_convexity").all():
            from_below.append("growth")
        return [name for name in NAMES if name in vars(self) or name in from_below]

    @cached_property
    def smoothness(self) -> Array:
        """L, a Lipschitz constant of the gradient."""
        curvatures, is_unbounded = self._from_above
        total = np.where(is_unbounded, np.inf, curvatures.most)
        for node in self.program.nodes:
            if node.is_nested or self.is_wide:
                total = total + _times(self._most_bend(node), self._stretches[node] ** 2)
        return self._if_finite(total * (1 + self._ridge_rounding))

    @cached_property
    def strong_convexity(self) -> Array:
        """lambda, a lower bound on the curvature."""
        return self._from_below.least * (1 - self._ridge_rounding)

    @cached_property
    def growth(self) -> Array:
        """A lower bound on the curvature along any direction that is not flat."""
        if self.is_wide:
            # With only the diagonal terms known, a flat entry may hide any curvature at all.
            return self.strong_convexity
        return self._from_below.growth * (1 - self._ridge_rounding)

    @cached_property
    def lipschitz(self) -> Array:
        """G, a bound on every subgradient."""
        zero = Interval.of(np.zeros(self.program.dimension))
        gradient = self.weights.get(None, zero)
        by_entries = norm(np.maximum(-gradient.lower, gradient.upper))
        by_nodes = norm(self.block.values[w]) if (w := self.program.weights.get(None)) else 0.0
        for node in filter(self.program.weights.__contains__, self.program.nodes):
            weights = np.abs(self.block.values[self.program.weights[node]])
            pulls = _times(weights, self._steepness(node))
            by_outputs = _times(pulls, self._output_stretches(node)).sum(axis=-1)
            by_nodes = by_nodes + np.fmin(_times(norm(pulls), self._stretches[node]), by_outputs)
        by_terms = np.fmin(by_entries, by_nodes)
        at_center = norm(self.region.tangent(self.block.gradient(self.region.center)))
        by_curvature = at_center + _times(self.smoothness, self._radius) + self.rounding * by_terms
        return self._if_finite(np.fmin(by_terms, by_curvature) * (1 + self.rounding))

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
        scales = (self.block.by_round(self._concordance(node)) for node in self.program.nodes)
        return np.max([np.zeros(self.block.count), *scales], axis=0)

    @cached_property
    def floor(self) -> Array:
        """A lower bound on the loss."""
        return -settle(-self.value().lower)

    @cached_property
    def ceiling(self) -> Array:
        """An upper bound on the loss."""
        addends = self.block.sweep(self.region.center).addends()
        at_center = settle(sum(addends)) + self.rounding * sum(map(np.abs, addends))
        by_slope = at_center + _times(self.lipschitz, self._radius)
        return self._if_finite(np.fmin(self.value().upper, by_slope))

    @cached_property
    def _radius(self) -> float:
        """The set's radius, and as far again as rounding in an argument moves its centre."""
        return self.region.radius + self.rounding * norm(self.region.center)

    def _if_finite(self, bound: Array) -> Array:
        """An upper bound, or infinity where the set may reach beyond the loss's domain."""
        return np.where(self.leaves_domain, np.inf, bound) if self.program.has_domain else bound

    @property
    def _is_exact(self) -> bool:
        """Whether one matrix bounds the Hessian from both sides."""
        return self.program.is_quadratic and not self.is_wide

    @cached_property
    def _ridge_rounding(self) -> float:
        """The relative error of adding up diagonal terms. A plain sum of squares has none."""
        chains = [term.chain for node in self.program.nodes for term in node.argument.terms]
        is_plain = self.program.is_quadratic and chains == [()]
        return 0.0 if is_plain else 4 * len(chains) * EPSILON

    @cached_property
    def _from_above(self) -> tuple[Curvatures, Array]:
        return self._curvatures(from_above=True)

    @cached_property
    def _from_below(self) -> Curvatures:
        return (self._from_above if self._is_exact else self._curvatures(from_above=False))[0]

    def _curvatures(self, from_above: bool) -> tuple[Curvatures, Array]:
        """Those of a bound on the Hessian, and the rounds in which it left out an infinite term."""
        count, dimension = self.block.count, self.program.dimension
        ridge, parts, unbounded = np.zeros(dimension), [], np.zeros(count, dtype=bool)
        for node in (node for node in self.program.nodes if not node.is_nested):
            if self.is_wide and (from_above or self._diagonal(node) is None):
                continue
            if not (from_above or _can_curve(node)):
                continue
            is_form = _is_form(node)
            ends = self.weight(node) * (1.0 if is_form else self.curvature(node))
            bend = ends.upper if from_above else ends.lower
            unbounded = unbounded | np.isinf(bend).any(axis=-1)
            bend = np.repeat(np.where(np.isinf(bend), 0.0, bend), node.width, axis=-1)
            if not bend.any():
                continue
            if (jacobian := self._diagonal(node)) is not None and not is_form:
                ridge = ridge + bend * jacobian.entries**2
            elif not self.is_wide:
                parts.append(self._squares(node, np.sqrt(bend)[..., None], is_form))
        region = self.region.whole_space if self.is_wide else self.region
        return Curvatures(ridge, parts, region, count), unbounded

    def _squares(self, node: Node, weights: Array, is_form: bool = False) -> SumOfSquares:
        """The squares of the node's weighted argument, or its form."""
        jacobian, zero = dense(self.jacobians[node]), np.zeros(self.program.dimension)
        sizes = self.cancelling_sizes(node)
        if not is_form:
            blur = zero if sizes is None else self.rounding * norm((weights * sizes).mT)
            rows = jacobian if weights.all() else (weights > 0) * jacobian
            return SumOfSquares(weights * jacobian, rows, blur, zero)
        form = self._form(node)
        root, haze = factored(form)
        sizes = weights * (np.abs(jacobian) if sizes is None else sizes)
        return SumOfSquares(
            weights * _each_row(root, node, jacobian),
            (weights > 0) * _each_row(form, node, jacobian),
            self.rounding * norm(_each_row(np.abs(root), node, sizes).mT),
            norm(_each_row(diagonal(haze), node, sizes).mT),
        )

    def _diagonal(self, node: Node) -> Diagonal | None:
        (_, chain), *others = node.argument.terms
        if others or not all(isinstance(link, Scale) for link in chain):
            return None
        values = self.block.values
        return Diagonal(applied(chain, values.__getitem__, values[self.program.ones]))

    def _form(self, node: Node) -> Array:
        return node.rule.curvature(np.zeros((1, node.width)), *self.block.settings(node))

    def _most_bend(self, node: Node) -> Array:
        if _is_form(node):
            most = np.linalg.eigvalsh(self._form(node))[..., -1] * (1 + self.rounding)
        else:
            most = self.curvature(node).upper
        return _times(self.weight(node).upper, most).max(axis=-1)

    def _steepness(self, node: Node) -> Array:
        """A bound on the length of the slope of each output."""
        slope = self.slope(node)
        sizes = split(np.maximum(-slope.lower, slope.upper), node.width)
        return np.minimum(
            norm(sizes), node.rule.slope_length(node.width, *self.block.settings(node))
        )

    @cached_property
    def _stretches(self) -> dict[Node, Array]:
        """A bound on the spectral norm of each argument's Jacobian."""
        stretches: dict[Node, Array] = {}
        for node in self.program.nodes:
            total: Numbers = 0.0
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
                    parts = [self._squares(node, np.ones((1, 1)))]
                    most = Curvatures(ridge, parts, self.region, self.block.count).most
                    total = total + np.sqrt(most)
            stretches[node] = np.multiply(total, 1 + self.rounding)
        return stretches

    def _output_stretches(self, node: Node) -> Numbers:
        """`_stretches` for each output's own rows, where all the rounds share them."""
        if self.is_wide or node.is_nested or node.turns or node.is_separable:
            return np.inf
        rows, sizes = dense(self.jacobians[node]), self.cancelling_sizes(node)
        own, sizes = (
            each.reshape(node.size, node.width, -1)
            for each in (self.region.tangent(rows), rows if sizes is None else sizes)
        )
        blur = (self.rounding + 8 * rows.shape[-1] * EPSILON) * np.linalg.norm(sizes, axis=(1, 2))
        return np.linalg.norm(own, 2, axis=(1, 2)) + blur

    def _slope_to_curvature(self, node: Node) -> Array:
        rule = node.rule
        if rule is Log:
            return np.ones(node.size)
        if rule.steady:
            return self.extremes(
                node, lambda *u: rule.slope(*u) ** 2 / np.abs(rule.curvature(*u))
            ).upper
        return np.fmin(self._steepness(node) ** 2 / self.curvature(node).lower, np.inf)

    def _concordance(self, node: Node) -> Numbers:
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
        scale: Numbers = np.inf
        if rule in (Logistic, Exp) and not node.is_nested and not self.is_wide:
            jacobian = self.jacobians[node]
            lengths = jacobian.entries**2 if isinstance(jacobian, Diagonal) else norm(jacobian) ** 2
            ridge = Constants(self.block, self.region.whole_space).strong_convexity
            scale = np.fmin(lengths.max(axis=-1) / (4.0 * ridge), np.inf)
        elif rule is Entropy:
            for other in program.nodes:
                scale = np.where(self._shields(other, node), 0.0, scale)
        return np.where(weights.any(axis=-1), scale, 0.0)

    def _shields(self, barrier: Node, node: Node) -> Array | bool:
        """Whether `barrier` is a logarithm of the same argument, with a positive weight."""
        is_alike = barrier.size == node.size and not (barrier.is_nested or node.is_nested)
        if barrier.rule is not Log or not is_alike:
            return False
        first, second = (self.block.explicit(each.argument)[None] for each in (barrier, node))
        shift = self.block.offset(barrier.argument) - self.block.offset(node.argument)
        same = (not (first != second).nnz) & ~shift.any(axis=-1)
        return same & (self.weight(barrier).lower > 0).all(axis=-1)


def _each_row(matrix: Array, node: Node, jacobian: Array) -> Array:
    """A matrix applied to the Jacobian of each row of a node's argument."""
    shape = (*matrix.shape[:-3], node.size, *matrix.shape[-2:])
    return apply_blocks(np.broadcast_to(matrix, shape), jacobian)


def _is_plain(node: Node) -> bool:
    return not node.is_nested and node.rule.turning is not None


def _can_curve(node: Node) -> bool:
    """Whether anything can be proved of a node's least curvature, which saves finding its range."""
    rule = node.rule
    return rule.quadratic or rule.barrier or (node.is_entrywise and not rule.kinked)


def _is_form(node: Node) -> bool:
    return node.rule.quadratic and not node.is_entrywise


def _times(a: Numbers, b: Numbers) -> Array:
    return (Interval.of(a) * b).upper
