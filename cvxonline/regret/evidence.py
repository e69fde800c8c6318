"""Where a constant comes from: derived, or stated by the user and not refuted by the run."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from itertools import permutations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption, Constant
from cvxonline.core.primitives import Array, matvec, norm
from cvxonline.core.tolerances import CANCELLED, LAST_DIGITS, SAME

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
# A sample refutes a constant only if it misses by this share, and by more than rounding.
_CLEAR = 1e-6
# Up to this dimension, samples of the Hessian are tried as well as secants.
_LARGEST_HESSIAN = 200
# Above this one, the rules form no matrix and give only bounds.
_LARGEST_EXACT = 3000


class Evidence(NamedTuple):
    """A constant for each round, the assumption that it holds, and its worst value."""

    values: Array
    assumption: Assumption
    constant: Constant


def evidence(run: Run, name: str, stated: float | None, everywhere: bool) -> Evidence:
    """See `Run.constant`."""
    symbol, meaning, is_lower = _MEANINGS[name]
    statement = f"every loss is {meaning}" + (" on the whole space" if everywhere else "")
    derived = run.losses.table(name, everywhere)
    if name == "growth" and not (run.domain.is_affine and run.losses.is_quadratic):
        # Along a boundary a loss may grow more slowly than its least curvature.
        derived = run.losses.table("strong_convexity")
    origin = "stated" if run.is_stated else "derived"
    if stated is None:
        exists = derived > 0 if is_lower else derived < np.inf
        assumption = Assumption.each_round(statement, exists, origin)
        worst = float(derived.min() if is_lower else derived.max())
        return Evidence(derived, assumption, Constant(symbol, worst, origin))
    holds = derived >= stated * (1 - AGREEMENT) if is_lower else derived <= stated * (1 + AGREEMENT)
    source = origin if holds.all() else "stated"
    if not holds.all():
        with np.errstate(all="ignore"):
            holds = holds | ~_refuted(run, name, stated, derived)
    assumption = Assumption.each_round(f"{statement}, with {symbol} = {stated:.6g}", holds, source)
    values = np.full(run.rounds, float(stated))
    return Evidence(values, assumption, Constant(symbol, stated, source))


def _refuted(run: Run, name: str, stated: float, derived: Array) -> Array:
    """The rounds in which the stated constant is shown to be false."""
    losses, is_curvature = run.losses, name in ("strong_convexity", "smoothness")
    if name == "growth":
        return _grows_less(run, stated, derived)
    if is_curvature and _is_exact(run):
        return _differs(run, stated, derived)
    samples, is_refuted = _samples(run), np.zeros(run.rounds, dtype=bool)
    for pair in permutations(samples, 2):
        is_refuted |= losses.gather(partial(_secant, run, name, stated), *pair)
    if name not in ("lipschitz", "self_concordance") and run.domain.dimension <= _LARGEST_HESSIAN:
        for points in samples if run.domain.degrees_of_freedom else ():
            is_refuted |= losses.gather(partial(_curvature, run, name, stated), points)
    if name in ("smoothness", "self_concordance"):
        # Samples miss a kink, but the rules know that it is within reach.
        has_kinks = losses.gather(lambda block: np.full(block.count, bool(block.program.kinks)))
        is_refuted |= has_kinks & np.isinf(derived)
    return is_refuted


def _is_exact(run: Run) -> bool:
    """Whether the derived curvatures are the Hessians' own eigenvalues."""
    return run.losses.is_quadratic and run.domain.dimension <= _LARGEST_EXACT


def _differs(run: Run, stated: float, exact: Array) -> Array:
    """Where a stated eigenvalue is off by more than the rounding of the largest."""
    rounding = SAME * run.domain.dimension * run.losses.table("smoothness")
    return np.abs(stated - exact) > rounding


def _grows_less(run: Run, stated: float, derived: Array) -> Array:
    if run.domain.is_affine and _is_exact(run):
        return _differs(run, stated, derived) & (derived > 0)
    minima, is_refuted = run.instance.round_minima, np.zeros(run.rounds, dtype=bool)
    samples = _samples(run)
    for points, nearest in zip(samples, minima.nearest(*samples), strict=True):
        least = stated * norm(points - nearest) ** 2 / 2 * (1 - _CLEAR)
        is_refuted |= run.losses.values(points) - minima.lower < least - minima.rounding
    return is_refuted


def _samples(run: Run) -> list[Array]:
    """Feasible points for each round: the run's own, and some from the ends of the set."""
    domain, samples = run.domain.fresh(), [run.decisions, run.iterates[1:]]
    with suppress(Error):
        samples.append(run.instance.round_minima.solve().points)
    if run.instance.sets_move:
        return samples
    directions = np.random.default_rng(0).normal(size=(2, domain.dimension))
    ends = domain.project_many(domain.center + 100 * domain.size * np.r_[directions, -directions])
    return samples + [np.broadcast_to(x, run.decisions.shape) for x in (domain.center, *ends)]


def _secant(run: Run, name: str, stated: float, block: Block, x: Array, y: Array) -> Array:
    """Whether the loss between two points breaks the inequality that defines the constant."""
    before, after, whole = block.value(x), block.value(y), block.gradient(x)
    gradient, by_points = run.domain.tangent(whole), np.vecdot(np.abs(whole), np.abs(x) + np.abs(y))
    along, move = np.vecdot(gradient, y - x), y - x
    bend, parabola = after - before - along, stated * np.vecdot(move, move) / 2
    noise = CANCELLED * (np.abs(before) + np.abs(after) + by_points)
    match name:
        case "strong_convexity":
            return bend < parabola * (1 - _CLEAR) - noise
        case "smoothness":
            return (bend > parabola * (1 + _CLEAR) + noise) | np.isinf(after)
        case "exp_concavity":
            tangent = stated * (noise + _CLEAR * np.abs(along) - along)
            return np.isfinite(before) & (np.expm1(stated * (before - after)) > tangent)
        case "lipschitz":
            return (norm(gradient) > stated * (1 + AGREEMENT)) | np.isinf(after)
    length = np.sqrt(stated * np.vecdot(move, matvec(block.hessian(x), move)))
    least = length - np.log1p(length) - LAST_DIGITS * length
    most = np.where(length < 1, -length - np.log1p(-length) + LAST_DIGITS * length, np.inf)
    is_flatter = stated * (bend + noise) < least * (1 - _CLEAR)
    return is_flatter | (stated * (bend - noise) > most * (1 + _CLEAR))


def _curvature(run: Run, name: str, stated: float, block: Block, x: Array) -> Array:
    """Whether the Hessian at a point breaks the constant. A secant sees one direction only."""
    basis = run.domain.basis
    hessians = basis.T @ block.hessian(x) @ basis
    is_defined = np.isfinite(block.value(x)) & np.isfinite(hessians).all(axis=(1, 2))
    if name == "exp_concavity":
        slopes = block.gradient(x) @ basis
        hessians = hessians - stated * (1 - _CLEAR) * slopes[:, :, None] * slopes[:, None, :]
    spectra = np.linalg.eigvalsh(np.nan_to_num(hessians, posinf=0.0, neginf=0.0))
    rounding = CANCELLED * np.abs(spectra).max(axis=1)
    if name == "smoothness":
        return is_defined & (spectra[:, -1] > stated * (1 + _CLEAR))
    least = stated * (1 - _CLEAR) if name == "strong_convexity" else 0.0
    return is_defined & (spectra[:, 0] < least - rounding)
