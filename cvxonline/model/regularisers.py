"""A learner's regulariser: read once from a CVXPY function, and then used on flat vectors."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from cvxonline.core.calls import interpreted
from cvxonline.core.errors import DeclarationError
from cvxonline.core.kinds import Kind, Route
from cvxonline.core.primitives import Array, Numbers, dot, largest, norm, total
from cvxonline.core.tolerances import NOISE
from cvxonline.declaration.checks import check_loss
from cvxonline.declaration.layout import Layout
from cvxonline.declaration.names import ByVariable
from cvxonline.declaration.previous import copy_of
from cvxonline.declaration.recipes import recipe_of
from cvxonline.declaration.switching import applied
from cvxonline.declaration.trees import label, leaves
from cvxonline.losses.atoms import entropies, norms, powers
from cvxonline.losses.block import Block
from cvxonline.losses.constants import Constants
from cvxonline.losses.reader import Reader
from cvxonline.losses.rewriting import shifted
from cvxonline.losses.rounds import Oracles, oracle_class
from cvxonline.losses.rules import TINY
from cvxonline.losses.simple import quadratic_block
from cvxonline.losses.symmetry import none_implied
from cvxonline.minimise.steps import Step
from cvxonline.sets.domain import Domain
from cvxonline.solvers.equilibration import equilibrated

# A function of the decision, "euclidean" or "entropy".
Declared = Callable[..., Any] | str
# A weight that underflowed would never return, so each gains this much.
_LEAST_WEIGHT = 1e-300
# The spread only tunes a step, so a rough sample of it will do.
_CORNERS = 8


class Regulariser:
    """A convex function psi of the decision, whose steps take a solve.

    Its norm is the Euclidean one, along the set's affine hull. `recipe` identifies it in a file.
    """

    exported = frozenset(("minimiser", "mirror_step", "slope", "dual_square", "travelled"))
    route = Route.CONIC

    def __init__(self, block: Block, declared: Declared, recipe: object) -> None:
        self._block, self._declared, self.recipe = block, declared, recipe

    def __getstate__(self) -> dict[str, Any]:
        # Generated classes do not pickle, and are quick to make again.
        return {name: value for name, value in vars(self).items() if name != "_oracles"}

    @property
    def declared(self) -> Declared:
        """What the user wrote."""
        return self._declared

    @interpreted
    def minimiser(self, linear: Array, x: Array, domain: Domain) -> Array:
        """The member y with the least linear @ y + psi(y). x is any member, best one nearby."""
        return Step(
            self._oracles, 0, lambda: self._block, x, linear, 0.0, domain, lambda: self._units
        )()

    @interpreted
    def mirror_step(self, x: Array, gradient: Array, step: float, domain: Domain) -> Array:
        """The member y with the least step * gradient @ y + psi's Bregman divergence from x."""
        return self.minimiser(step * gradient - self.slope(x), x, domain)

    @interpreted
    def slope(self, x: Array) -> Array:
        """Its gradient."""
        return self._oracles.gradient_at(0, x)

    def dual_square(self, gradient: Array, domain: Domain) -> Numbers:
        """The squared dual norm of a gradient, or of each row."""
        gradient = domain.tangent(gradient)
        return dot(gradient, gradient)

    @interpreted
    def travelled(self, x: Array, start: Array, slope: Array) -> Array:
        """How its gradient has changed since `start`, where it was `slope`.

        Near the edge of a domain it changes without limit, so the flatter half counts twice.
        """
        if not self._oracles.has_domain:
            return self.slope(x) - slope
        middle = self.slope((x + start) / 2.0)
        first, second = middle - slope, self.slope(x) - middle
        return 2.0 * np.where(np.abs(first) < np.abs(second), first, second)

    def is_at_edge(self, x: Array) -> bool:
        """Whether its slope at x is infinite, as the entropy's is at 0."""
        sweep = self._block.sweep(x)
        return any(
            ((u <= TINY) & (np.abs(sweep.slopes[node]) > 1)).any()
            for node, u in sweep.arguments.items()
            if node.rule.half_line
        )

    def values(self, rows: Array) -> Array:
        """psi at each row."""
        return self._block.take(np.zeros(len(rows), np.intp)).value(rows)

    def gradients(self, rows: Array) -> Array:
        """Its gradient at each row."""
        return self._block.take(np.zeros(len(rows), np.intp)).gradient(rows)

    def divergences(self, points: Array, rows: Array) -> Array:
        """How far psi at each point lies above its tangent at that row."""
        rises = np.vecdot(self.gradients(rows), points - rows)
        return self.values(points) - self.values(rows) - rises

    def strong_convexity(self, domain: Domain) -> float:
        """sigma, a proved lower bound on its curvature in its own norm, or 0."""
        return float(Constants(self._block, domain).table("strong_convexity")[0])

    def least(self, x: Array, domain: Domain) -> float:
        """Its minimum over the set, of which x is a member."""
        return float(self.values(self.minimiser(0.0 * x, x, domain.fresh())[None])[0])

    def spread(self, x: Array, domain: Domain) -> float:
        """How much it varies over a bounded set: a bound, or else as much as a few corners show."""
        most = float(Constants(self._block, domain).table("ceiling")[0])
        if most == math.inf and not self.strong_convexity(domain):
            directions = np.random.default_rng(0).normal(size=(_CORNERS, len(x)))
            most = self.values(np.array(list(map(domain.fresh().extreme, directions)))).max()
        return float(most) - self.least(x, domain)

    @property
    def is_differentiable(self) -> bool:
        """Whether it has no kink, but for that of a norm which is squared."""
        program = self._block.program
        users = [node for node in program.nodes if node.is_nested]
        squares = all(n.rule is powers.Square and n.argument.bare_node for n in users)
        return all(
            node.rule in (norms.Norm2, norms.NormP) and squares and node not in program.weights
            for node in program.kinks
        )

    @cached_property
    def _units(self) -> Array:
        return equilibrated([self._block], np.zeros((1, self._block.program.dimension)))

    @cached_property
    def _oracles(self) -> Oracles:
        return oracle_class(self._block)(self._block.values.values(), None)  # type: ignore[arg-type]


class _ClosedForm(Regulariser):
    route = Route.CLOSED_FORM

    def travelled(self, x: Array, start: Array, slope: Array) -> Array:
        return self.slope(x) - slope

    def is_at_edge(self, x: Array) -> bool:
        return False


class Euclidean(_ClosedForm):
    """weight |y - centre|^2 / 2 and a constant, whose steps are projections."""

    _weight: float
    _centre: Array

    def minimiser(self, linear: Array, x: Array, domain: Domain) -> Array:
        return domain.project(self._centre - domain.tangent(linear) / self._weight)

    def mirror_step(self, x: Array, gradient: Array, step: float, domain: Domain) -> Array:
        return domain.project(x - step / self._weight * domain.tangent(gradient))

    def slope(self, x: Array) -> Array:
        return self._weight * (x - self._centre)

    def divergences(self, points: Array, rows: Array) -> Array:
        # Far from the centre, a difference of values would keep no digits.
        return self._weight / 2 * norm(points - rows) ** 2

    def strong_convexity(self, domain: Domain) -> float:
        return self._weight

    def spread(self, x: Array, domain: Domain) -> float:
        nearest = domain.fresh().project(self._centre)
        reach = min(domain.radius + norm(domain.center - nearest), domain.diameter)
        return self._weight * reach * (reach / 2 + norm(domain.tangent(nearest - self._centre)))


class Entropy(_ClosedForm):
    """weight * sum(y ln y) + tilt @ y and a constant, on a simplex. Its norm is the 1-norm."""

    _weight: float
    _tilt: Array
    _mass: float

    def minimiser(self, linear: Array, x: Array, domain: Domain) -> Array:
        costs = linear + self._tilt
        weights = np.exp((costs[costs.argmin()] - costs) / self._weight)
        return weights * (self._mass / total(weights))

    def mirror_step(self, x: Array, gradient: Array, step: float, domain: Domain) -> Array:
        leads = gradient[gradient.argmin()] - gradient
        weights = x * np.exp(step / self._weight * leads) + _LEAST_WEIGHT
        return weights * (self._mass / total(weights))

    def slope(self, x: Array) -> Array:
        return self._weight * (np.log(x + _LEAST_WEIGHT) + 1.0) + self._tilt

    def dual_square(self, gradient: Array, domain: Domain) -> Numbers:
        # On a simplex a gradient counts only up to a constant.
        if gradient.ndim > 1:
            return (largest(gradient) + largest(-gradient)) ** 2 / 4.0
        return (gradient[gradient.argmax()] - gradient[gradient.argmin()]) ** 2 / 4.0

    def strong_convexity(self, domain: Domain) -> float:
        return self._weight / self._mass

    def spread(self, x: Array, domain: Domain) -> float:
        corner = self._mass * (np.arange(len(x)) == self._tilt.argmax())
        return float(self.values(corner[None])[0]) - self.least(x, domain)


def read_regulariser(
    declared: Declared | Regulariser, layout: Layout, domain: Domain, sets_move: bool
) -> Regulariser:
    """A regulariser for the decisions of this layout, with closed forms where the set has them."""
    declared = declared.declared if isinstance(declared, Regulariser) else declared
    made: Regulariser
    if isinstance(declared, str) and declared == "euclidean":
        origin = np.zeros(layout.dimension)
        centre = domain.center if domain.is_bounded else domain.fresh().project(origin)
        made = Euclidean(shifted(quadratic_block(origin[None], ridge=0.5), -centre), declared, "")
        made._weight, made._centre = 1.0, centre.copy()
        return made
    block, recipe = _read(declared, layout)
    program, origin = block.program, np.zeros(layout.dimension)
    if program.is_quadratic:
        # Only a multiple of the identity stretches every entry of a random vector alike.
        tilt = block.gradient(origin)[0]
        probe = np.random.default_rng(0).uniform(1, 2, len(origin)) * (1 + norm(tilt))
        weights = (block.gradient(probe)[0] - tilt) / probe
        if np.ptp(weights) < NOISE * weights[0]:
            made = Euclidean(block, declared, recipe)
            made._weight, made._centre = float(weights[0]), -tilt / weights[0]
            return made
    elif domain.kind is Kind.SIMPLEX and not (sets_move or domain.bounds[0].any()):
        node, *others = program.nodes
        if node.rule is entropies.Entropy and node.argument.is_decision and not others:
            weights = -block.values[program.weights[node]]
            if weights.min() == weights.max() > 0:
                made = Entropy(block, declared, recipe)
                made._weight, made._mass = float(weights[0]), math.fsum(domain.center)
                made._tilt = block.gradient(origin + 1.0)[0] - weights
                return made
    return Regulariser(block, declared, recipe)


def _read(declared: Declared, layout: Layout) -> tuple[Block, object]:
    """The function at variables of our own, and its recipe."""
    own = Layout(tuple(copy_of(variable, variable.name()) for variable in layout.variables))
    if isinstance(declared, str) and declared == "entropy":
        expression = -sum(cp.sum(cp.entr(variable)) for variable in own.variables)
    elif callable(declared) and not isinstance(declared, cp.Expression):
        point = ByVariable(zip(layout.variables, own.variables, strict=True))
        expression = applied(declared, point, "a regulariser")
    else:
        raise DeclarationError(
            'A regulariser must be "euclidean", "entropy", or a function of the decision such as '
            f"lambda x: cp.sum_squares(x); got {declared!r}."
        )
    check_loss(expression, "The regulariser")
    strangers = [v for v in leaves([expression], cp.Variable) if own.position(v) is None]
    strangers += [p for p in leaves([expression], cp.Parameter) if p.value is None]
    if strangers:
        raise DeclarationError(
            f"The regulariser may depend on its argument only, but uses {label(strangers[0])}."
        )
    program = Reader(own, {}, {}, none_implied(own)).program(expression)
    recipe = recipe_of([expression], lambda leaf: (own.position(leaf), leaf.value))
    return Block.of(program, {}, 1), recipe
