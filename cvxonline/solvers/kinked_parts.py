"""One block of losses or constraints within the interior-point method, with its kinks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any

import numpy as np

from cvxonline.core.primitives import Array, Numbers
from cvxonline.core.sparse import entrywise
from cvxonline.losses.atoms.extremes import Max, SumLargest
from cvxonline.losses.atoms.norms import Norm2, NormInf
from cvxonline.losses.atoms.powers import AbsPower, Huber, PosPower
from cvxonline.losses.block import Block
from cvxonline.losses.coefficients import Coefficient
from cvxonline.losses.cones import CONES
from cvxonline.losses.operators import Diagonal, Jacobian, applied, pulled_back
from cvxonline.losses.program import Node, Program
from cvxonline.losses.rules import Setting
from cvxonline.losses.sweep import Sweep, jacobian_of, settle
from cvxonline.solvers.grams import Rows, Sums
from cvxonline.solvers.kinks import Blunt, Entrywise, Goal, Kink, Largest, Steep
from cvxonline.solvers.lorentz import Length
from cvxonline.solvers.objective import Part
from cvxonline.solvers.scaling import Scales

# A kink of little weight gets a larger unit, up to this factor, so that its argument stays in view.
_MOST_STRETCH = 1e6
# Multipliers start this many times too large, which costs fewer steps than too small.
_FIRST_MULTIPLIER = 4.0
# A kink without weight counts this much, so that nothing is divided by zero.
_WEIGHTLESS = 1e-64
# Below this exponent, most slopes belong to arguments that are lost in the kinks' softness.
_FLATTEST = 1.1


def suits(program: Program) -> bool:
    """Whether the method knows every kink."""
    return all(n.is_entrywise or n.rule in (Max, NormInf, SumLargest, Norm2) for n in program.kinks)


def kinks_of(program: Program) -> list[Node]:
    """The kinks, and the Huber terms and steep powers, around which Newton's steps would cycle."""
    alone = (n for n in program.nodes if not (n.is_nested or n in program.feeders))
    soft = {n for n in alone if n.rule is Huber or is_steep(n)}
    return [n for n in program.nodes if n in soft or n.rule.kinked]


def is_steep(node: Node) -> bool:
    """Whether it is a power whose curvature has no end at 0, and whose slope can place u."""
    return node.rule in (AbsPower, PosPower) and _FLATTEST < node.settings[0] < 2


class KinkedPart:
    """One part's kinks, and its share of each step's system."""

    def __init__(self, part: Part, rows: dict[Node, Rows], scales: Scales, share: Array) -> None:
        self.part, self.share, program = part, share, part.block.program
        sweep, self.kinks = part.sweep(np.zeros((1, program.dimension))), {}
        self.origin, self.rows = sweep, dict(rows)
        # A constraint over other atoms stands for as many as those have entries.
        units = {
            n: _FIRST_MULTIPLIER
            * (1 + sum(s.argument.size for s in n.argument.sources) / n.size)
            * share
            / scales.arguments[n]
            for n in program.kinks
            if n.rule in CONES
        }
        nodes = kinks_of(program)
        middles = {n: units[n] / 2 if n in units else sweep.slopes[n] * 0 + 0.5 for n in nodes}
        weights = _Chosen(part, np.zeros((1, program.dimension)), middles).weights
        self.least_weights = {}
        for node in nodes:
            reach, weight = scales.of_kinks[node], np.abs(weights[node])
            if node.rule not in CONES and not is_steep(node):
                # In this unit every product weighs the same in the loss.
                reach = np.minimum(share / weight, _MOST_STRETCH * reach)
            self.least_weights[node] = (
                (share / reach) * (node not in program.feeders) * (weight == 0)
            )
            u = np.nan_to_num(part.block.by_round(node.rule.flatten(sweep.arguments[node]), 1))
            unit = units.get(node, np.ones_like(reach))
            self.kinks[node] = _kink_of(node, part.block.settings(node), u, reach, unit)

    def take(self, rounds: Array, part: Part) -> KinkedPart:
        twin = copy(self)
        twin.part, twin.rows, twin.share = part, taken(self.rows, rounds), self.share[rounds]
        twin.origin = part.sweep(np.zeros((1, part.block.program.dimension)))
        twin.kinks = {node: kink.take(rounds) for node, kink in self.kinks.items()}
        twin.least_weights = {node: own[rounds] for node, own in self.least_weights.items()}
        return twin

    def slopes(self) -> dict[Node, Array]:
        pairs = self.kinks.items()
        return {n: n.rule.arrange(kink.own_slopes(kink.slopes), n.width) for n, kink in pairs}

    def undecided(self) -> Iterator[Array]:
        """The least factor of each product, in its own unit. An idle constraint's weight is one."""
        for node, kink in self.kinks.items():
            smaller = np.minimum(kink.parts / kink.reach, kink.rooms / kink.unit)
            if node in self.part.block.program.feeders:
                smaller = np.minimum(smaller, kink.weight * kink.reach / self.share)
            yield smaller

    def level(self, points: Array) -> Array:
        """Infinite outside the atoms' domains, which a constraint's own value is not."""
        sweep = self.part.sweep(points, True)
        limits = (sweep.arguments[node] for node in self.kinks if node.rule in CONES)
        return settle(sum((np.abs(u).sum(axis=-1) for u in limits), sweep.value()))

    def add_quadratics(self, grams: Sums) -> None:
        """Add the curvature that no step changes."""
        for node in filter(self._is_steady, self.part.block.program.nodes):
            grams.add_curvature(self.origin, node, self.rows[node], self.part.block.count)

    def linearise(self, points: Array, grams: Sums) -> Array:
        """Add the rest of the curvature, and give the gradient."""
        block, program = self.part.block, self.part.block.program
        self.sweep = sweep = _Chosen(self.part, points, self.slopes())
        outputs = _identity(block)
        self.weights: dict[Node, Array] = {}
        gives: dict[Node, Array] = {}
        for node in (node for node in program.nodes if not self._is_steady(node)):
            if node.is_nested:
                value_of = block.values.__getitem__
                self.rows[node] = Rows(jacobian_of(node, value_of, outputs, program.dimension))
            rows = self.rows[node]
            if (kink := self.kinks.get(node)) is None:
                grams.add_curvature(sweep, node, rows, block.count)
                if node in program.feeders:
                    outputs[node] = node.rule.push(sweep.slopes[node], rows.jacobian)
                continue
            self.weights[node] = weight = block.by_round(np.abs(sweep.weights[node]), 1)
            counted = np.where(
                weight > 0, weight, np.maximum(self.least_weights[node], _WEIGHTLESS)
            )
            slack = self._from_kinks(node, gives, squared=True)
            slack = slack * np.repeat(weight, node.width, axis=1) if np.ndim(slack) else 0.0
            u = block.by_round(node.rule.flatten(sweep.arguments[node]), 1)
            kink.linearise(u, counted, slack)
            kink.bend(grams, rows, weight)
            if node in program.feeders:
                passed, give = kink.passing()
                passed = node.rule.arrange(kink.own_slopes(passed), node.width)
                outputs[node], gives[node] = node.rule.push(passed, rows.jacobian), give / counted
        return sweep.gradient()

    def aim(self, goal: Goal | None) -> Numbers:
        """What heading for the goal adds to the gradient."""
        total: Numbers = 0.0
        leads, feeders = dict[Node, Array](), self.part.block.program.feeders
        for node, kink in self.kinks.items():
            turn = kink.own_slopes(kink.aim(goal, self._from_kinks(node, leads)))
            total = total + self.rows[node].combined(turn * _widened(self.weights[node], turn))
            if node in feeders:
                leads[node] = kink.output() - self.sweep.output(node)
        return total

    def follow(self, move: Array) -> None:
        """Work out how every kink changes with a move."""
        move, value_of = self.part.own_points(move), self.part.block.values.__getitem__
        changes: dict[Node, Array] = {}
        self.swells: dict[Node, Array | None] = {}
        for node, kink in reversed(self.kinks.items()):
            weight, swell = self.weights[node], changes.get(node)
            self.swells[node] = swell = None if swell is None else np.nan_to_num(swell / weight)
            kink.follow(self.rows[node].times(move), swell)
            for source, chain in self._kinked_terms(node):
                turn = kink.own_slopes(kink.turn)
                change = pulled_back(chain, value_of, turn * _widened(weight, turn))
                changes[source] = changes.get(source, 0.0) + change

    def advance(self, share: Array) -> None:
        for node, kink in self.kinks.items():
            kink.advance(share, self.swells[node])

    def _is_steady(self, node: Node) -> bool:
        is_alone = not node.is_nested and node not in self.part.block.program.feeders
        return node.rule.quadratic and is_alone

    def _kinked_terms(self, node: Node) -> list[Any]:
        """The terms by which a polyhedral kink takes other kinks, whose weights it then moves."""
        is_polyhedral = isinstance(self.kinks[node], Entrywise)
        return [term for term in node.argument.terms if is_polyhedral and term.source in self.kinks]

    def _from_kinks(
        self, node: Node, outputs: Mapping[Node, Array], squared: bool = False
    ) -> Numbers:
        """Those terms at these outputs; if `squared`, with each coefficient's square."""
        values = self.part.block.values

        def value_of(each: Coefficient) -> Array:
            return entrywise(np.square, values[each]) if squared else values[each]

        return sum((applied(c, value_of, outputs[s]) for s, c in self._kinked_terms(node)), 0.0)


class _Chosen(Sweep):
    """Each kink has the slope that the method gives it."""

    def __init__(self, part: Part, points: Array, slopes: Mapping[Node, Array]) -> None:
        self._chosen = slopes
        super().__init__(part.block.program, part.block.values, part.own_points(points))

    def at(self, node: Node, function: str) -> Array:
        is_chosen = function == "slope" and node in self._chosen
        return self._chosen[node] if is_chosen else super().at(node, function)


def _kink_of(node: Node, settings: list[Setting], u: Array, reach: Array, unit: Array) -> Kink:
    """The node's kinks at the start, where its argument is `u`."""
    if node.rule is Huber:
        return Blunt(node, u, reach, unit, settings[0])
    if is_steep(node):
        return Steep(node, u, reach, node.settings[0])
    if node.is_entrywise:
        return Entrywise(node, u, reach, unit, node.rule.slope_range)
    if node.rule is Norm2:
        return Length(node, u, reach, unit)
    return Largest(node, u, reach, unit, float(np.sum(settings[0])) if settings else 1.0)


def _identity(block: Block) -> dict[Node | None, Jacobian]:
    return {None: Diagonal(block.values[block.program.ones], True)}


def direct_rows(block: Block) -> dict[Node, Rows]:
    """The Jacobians that no step changes."""
    value_of, width = block.values.__getitem__, block.program.dimension
    return {
        node: Rows(jacobian_of(node, value_of, _identity(block), width), is_kept=True)
        for node in block.program.nodes
        if not node.is_nested
    }


def taken(rows: dict[Node, Rows], rounds: Array) -> dict[Node, Rows]:
    """Those of some rounds."""
    return {node: own.take(rounds) for node, own in rows.items()}


def _widened(outputs: Array, entries: Array) -> Array:
    """A number for each output, repeated for each of its entries."""
    width = entries.shape[1] // outputs.shape[1]
    return outputs if width == 1 else np.repeat(outputs, width, axis=1)
