"""Where a constant comes from: derived, or stated by the user and not refuted by the run."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption, Constant
from cvxonline.core.primitives import EPSILON, Array, norm

if TYPE_CHECKING:
    from cvxonline.losses.block import Block
    from cvxonline.regret.run import Run

# For each constant: its symbol, what it says of a loss, and whether it is a lower bound.
_MEANINGS = {
    "strong_convexity": ("lambda", "strongly convex", True),
    "growth": ("beta", "semi-strongly convex", True),
    "exp_concavity": ("alpha", "exp-concave", True),
    "smoothness": ("L", "smooth", False),
    "lipschitz": ("G", "Lipschitz", False),
    "self_concordance": ("s", "self-concordant up to a scale", False),
}
# A number that the user copied from ours, or worked out another way, differs by rounding.
AGREEMENT = 1e-9


class Evidence(NamedTuple):
    """A constant for each round, the assumption that it holds, and its worst value."""

    values: Array
    assumption: Assumption
    constant: Constant


def evidence(run: Run, name: str, stated: float | None) -> Evidence:
    """See `Run.constant`."""
    own, everywhere, _ = name.partition(" everywhere")
    symbol, meaning, is_lower = _MEANINGS[own]
    place = " on the whole space" if everywhere else ""
    derived = run.losses.table(name)
    if own == "growth" and not (run.domain.is_affine and run.losses.is_quadratic):
        # Along a boundary a loss may grow more slowly than its least curvature.
        derived = run.losses.table("strong_convexity")
    if stated is None:
        holds = derived > 0 if is_lower else derived < np.inf
        assumption = Assumption.each_round(f"every loss is {meaning}{place}", holds)
        return Evidence(
            derived,
            assumption,
            Constant(symbol, float(derived.min() if is_lower else derived.max()), "derived"),
        )
    statement = f"every loss is {meaning}{place}, with {symbol} = {stated:.6g}"
    is_proved = (
        derived >= stated * (1 - AGREEMENT) if is_lower else derived <= stated * (1 + AGREEMENT)
    )
    source, holds = "derived", is_proved
    if not is_proved.all():
        with np.errstate(all="ignore"):
            source, holds = "stated", is_proved | ~_refuted(run, own, stated)
    values = np.full(run.rounds, float(stated))
    return Evidence(
        values, Assumption.each_round(statement, holds, source), Constant(symbol, stated, source)
    )


def _refuted(run: Run, name: str, stated: float) -> Array:
    """The rounds in which some feasible points show that the stated constant is false."""
    if (
        run.losses.is_quadratic
        and name in ("strong_convexity", "smoothness")
        and run.domain.dimension <= 3000
    ):
        # What was derived for a quadratic is exact.
        return np.ones(run.rounds, dtype=bool)
    samples = [
        run.decisions,
        run.iterates[1:],
        np.broadcast_to(run.domain.center, run.decisions.shape),
    ]
    try:
        samples.append(run.instance.round_minima.solve().points)
    except Error:
        pass
    is_refuted = np.zeros(run.rounds, dtype=bool)
    if name == "growth":
        distances = norm(run.decisions - run.projections[0])
        gaps = run.loss_values - run.instance.round_minima.lower
        return gaps < stated * distances**2 / 2 * (1 - 1e-6) - run.instance.round_minima.rounding
    for first in samples:
        for second in samples:
            if first is not second:
                is_refuted |= run.losses.gather(
                    lambda *at: _secant(run, name, stated, *at), first, second
                )
    if name == "smoothness":
        is_refuted |= run.losses.gather(
            lambda block: np.full(block.count, bool(block.program.kinks))
        )
    return is_refuted


def _secant(run: Run, name: str, stated: float, block: Block, x: Array, y: Array) -> Array:
    """Whether the loss between two points breaks the inequality that defines the constant."""
    before, after, gradient = block.value(x), block.value(y), run.domain.tangent(block.gradient(x))
    along = np.vecdot(gradient, y - x)
    bend, squared = after - before - along, np.vecdot(y - x, y - x)
    noise = 1e3 * EPSILON * (np.abs(before) + np.abs(after) + norm(gradient) * (norm(x) + norm(y)))
    match name:
        case "strong_convexity":
            return bend < stated * squared / 2 * (1 - 1e-6) - noise
        case "smoothness":
            return bend > stated * squared / 2 * (1 + 1e-6) + noise
        case "exp_concavity":
            return np.expm1(
                -stated * (after - before)
            ) > -stated * along + stated * noise + 1e-9 * np.abs(stated * along)
        case "lipschitz":
            return norm(gradient) > stated * (1 + AGREEMENT)
    return np.ones(block.count, dtype=bool)
