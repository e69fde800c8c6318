"""How fast a block rises or falls far along a ray, bounded in exact arithmetic."""

import numpy as np

from cvxonline.core.exact import Rational, fractions
from cvxonline.core.primitives import Array
from cvxonline.core.spectra import as_square
from cvxonline.losses.atoms.spectral import LogDet
from cvxonline.losses.block import Block
from cvxonline.losses.cones import CONES, NegativeSemidefinite, Zero
from cvxonline.losses.program import Node
from cvxonline.losses.responses import SHIFTING, felt_part, response
from cvxonline.losses.rounding import ATOM_ROUNDINGS, UNIT, Sizes
from cvxonline.losses.rules import HUGE


class Blocked(Exception):
    """The ray leaves the set or a domain, or no linear function bounds the loss along it."""


class Recession:
    """From any point where they are finite, the rounds' sum is below its value plus t `rate`.

    Attributes:
        rate: That fraction.
        sinks: Some term, such as a logarithm, also falls without end, but too slowly for a rate.
    """

    def __init__(self, block: Block, ray: Array) -> None:
        self.block, self.sinks = block, False
        self._weights = Sizes(block).backward(
            lambda node: node.rule.arrange(np.ones(node.argument.size), node.width)
        )
        moves = np.tile(ray[: block.program.dimension], block.count)
        self.rate = response(block, _column(moves), self._through).values.sum()

    def _through(self, node: Node, change: Rational) -> Rational:
        rule, count = node.rule, self.block.count
        is_used = self.block.by_round(self._weights[node], 1).ravel() > 0
        rates = change.vector(count * node.argument.size).reshape(-1, node.width)
        rates[~is_used] *= 0
        if rule.half_line and (rates < 0).any():
            raise Blocked
        if rule in CONES:
            if not _is_inside(node, rates):
                raise Blocked
            return Rational.sum([])
        if rule in SHIFTING:
            return _column(rates.max(axis=1))
        if node.is_entrywise:
            return _column(self._entrywise(node, rates[:, 0]))
        if rule is LogDet and _is_negative(-rates):
            self._note_sinking(node, (rates != 0).any(axis=1))
            return Rational.sum([])
        if rule.kinked or rule.homogeneous:
            return _column(self._homogeneous(node, rates.astype(float)))
        if len(felt_part(self.block, node, _column(rates.ravel())).values):
            raise Blocked
        return Rational.sum([])

    def _entrywise(self, node: Node, rates: Array) -> Array:
        """Each rate times the slope at that end of the line."""
        signs, settings = (rates > 0) * 1.0 - (rates < 0), self.block.settings_by_output(node)
        slopes = np.where(signs != 0, node.rule.slope(signs * np.inf, *settings), 0.0)
        if not np.isfinite(slopes).all():
            raise Blocked
        if not node.rule.convex:
            self._note_sinking(node, node.rule.value(signs * np.inf, *settings) >= HUGE)
        return fractions(slopes) * rates

    def _homogeneous(self, node: Node, rates: Array) -> Array:
        """The atom's own value of the rates, rounded against us."""
        # At this size no allowance for rounding at the edge of a domain lets anything through.
        sizes = np.abs(rates).max(axis=1, keepdims=True)
        stretch = 2.0**100 / np.where(sizes > 0, sizes, 1.0)
        settings = self.block.settings_by_output(node)
        settings = [each[:, None] if np.ndim(each) > 1 else each for each in settings]
        values = node.rule.value((rates * stretch)[:, None], *settings)[:, 0] / stretch
        if not (np.abs(values) <= 2.0**100 * sizes).all():
            raise Blocked
        slack = ATOM_ROUNDINGS * node.width * UNIT * (np.abs(values) + sizes)
        return fractions((values + slack if node.rule.convex else values - slack).ravel())

    def _note_sinking(self, node: Node, is_growing: Array) -> None:
        if (weights := self.block.program.weights.get(node)) is not None:
            is_counted = self.block.by_round(self.block.values[weights], 1).ravel() < 0
            self.sinks |= bool((is_growing & is_counted).any())


def _is_inside(node: Node, rates: Array) -> bool:
    if node.rule is NegativeSemidefinite:
        return _is_negative(rates)
    return bool((rates == 0).all() if node.rule is Zero else (rates <= 0).all())


def _is_negative(rates: Array) -> bool:
    """Whether each matrix is negative definite, but for rows and columns of zeros."""
    for matrix in as_square(rates.astype(float)):
        matrix = matrix[np.ix_(*[matrix.any(axis=0)] * 2)]
        units = np.abs(matrix.diagonal()) ** -0.5
        if not np.isfinite(units).all():
            return False
        spectrum = np.linalg.eigvalsh(matrix * np.outer(units, units))
        if (spectrum > -ATOM_ROUNDINGS * matrix.size * UNIT).any():
            return False
    return True


def _column(values: Array) -> Rational:
    rows = np.flatnonzero(values)
    return Rational(rows, 0 * rows, values[rows])
