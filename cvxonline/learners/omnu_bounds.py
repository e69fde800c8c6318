"""Theorem 3, on regret in the local norms of self-concordant losses."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxonline.core.guarantee import Assumption, Constant, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.primitives import Array

if TYPE_CHECKING:
    from cvxonline.regret.local_norms import LocalNorms
    from cvxonline.regret.run import Run

DYNAMIC = "dynamic_regret"


def newton_guarantees(run: Run, mu: float | None) -> Iterator[Guarantee]:
    """What holds for the steps on h = scale * loss + barrier, restated for the loss itself."""
    concordant, barrier = run.constant("self_concordance"), run.domain.barrier
    names = (
        ["Theorem 3, decrement rule"]
        if mu is None
        else ["Theorem 3, sharper form", "Theorem 3, published form"]
    )
    scales, assumptions = run.trace["scale"], [concordant.assumption]
    scale = float(scales[-1])
    if concordant.assumption.established and (mu is not None or barrier.nu):
        is_right = (scales == scale) & (scales >= concordant.values * (1 - 1e-12)) & (scales > 0)
        assumptions.append(
            Assumption.each_round(
                "one scale makes every loss self-concordant", is_right, "measured"
            )
        )
    if not (
        all(each.established for each in assumptions)
        and run.instance.is_plain
        and np.isfinite(run.loss_values).all()
    ):
        yield from (Guarantee(name, DYNAMIC, None, assumptions) for name in names)
        return
    anchors = run.iterates[1:] if barrier.nu else run.minimisers
    if mu is None and not barrier.nu:
        # The decrement rule's answer does not depend on the scale, so take the best that is valid.
        scale = concordant.constant.value or 1e-4 / max(
            float(np.abs(run.gaps(DYNAMIC)).max()), run.allowance(DYNAMIC), 1e-200
        )
    local = run.local_norms(scale, anchors, barrier)
    assumptions.append(
        Assumption.each_round(
            "the Hessian is positive definite at every minimiser", local.is_definite, "measured"
        )
    )
    constants = [
        Constant("scale", scale, "derived"),
        Constant("mu", float(local.ratios.max()), "measured"),
    ]
    decrements = _decrements(run, local, scale)
    if mu is None:
        yield _decrement_rule(run, names[0], local, scale, decrements, assumptions, constants)
    else:
        yield from _fixed_count(run, names, local, scale, mu, assumptions, constants)
    if barrier.nu:
        yield _barrier_variation(run, scale, decrements, assumptions, constants[:1])


def _decrements(run: Run, local: LocalNorms, scale: float) -> Array:
    """The decrement that each round ended on: as the learner reported it, if it did."""
    scales = run.trace["scale"]
    reported = run.trace["decrement"] * np.sqrt(scale / np.where(scales > 0, scales, 1.0))
    return (
        np.where(np.isnan(reported), local.decrements(run.iterates[1:]), reported)
        if np.isnan(reported).any()
        else reported
    )


def _decrement_rule(
    run: Run,
    name: str,
    local: LocalNorms,
    scale: float,
    decrements: Array,
    assumptions: list[Assumption],
    constants: Any,
) -> Guarantee:
    missed = np.append(0.0, np.sqrt(local.ratios[1:]) * _distance(decrements[:-1]))
    distances = local.moves + missed
    near = Assumption.each_round(
        "every decision is within local distance 1 of its minimiser",
        distances.upper < 1,
        "measured",
    )

    def bound() -> Interval:
        return _on_the_loss(
            run,
            scale,
            distances.increasing(lambda e: np.cumsum(_gap(e))),
            distances.increasing(np.cumsum),
        )

    return Guarantee(name, DYNAMIC, bound, [*assumptions, near], constants)


def _fixed_count(
    run: Run,
    names: list[str],
    local: LocalNorms,
    scale: float,
    mu: float,
    assumptions: list[Assumption],
    constants: Any,
) -> Iterator[Guarantee]:
    is_enough = run.trace["inner_steps"] >= math.log2(16 * mu) / 2
    is_enough[0] = run.trace["decrement"][0] <= 1 / (1 + 12 * math.sqrt(mu))
    assumptions = [
        *assumptions,
        Assumption.each_round(
            "every squared move of the minimiser is at most 1/144",
            local.moves.upper <= 1 / 12,
            "measured",
        ),
        Assumption.each_round(
            f"no squared norm grows by more than mu = {mu:.6g}",
            local.ratios <= mu * (1 + 1e-9),
            "measured",
        ),
        Assumption.each_round(
            "K is at least log4(16 mu), and round 1 gets close", is_enough, "measured"
        ),
    ]
    length, squares = (
        local.moves.increasing(np.cumsum),
        (local.moves * local.moves).increasing(np.cumsum),
    )
    constants = [
        *constants,
        Constant("P", length.upper[-1], "measured"),
        Constant("S", squares.upper[-1], "measured"),
    ]
    forms = (
        (length / 6).minimum(squares * (4 / 3)) + 1 / 72,
        (length / 3).minimum(squares * 4) + 1 / 36,
    )
    for name, gaps in zip(names, forms, strict=True):
        yield Guarantee(
            name,
            DYNAMIC,
            lambda gaps=gaps: _on_the_loss(run, scale, gaps, length * (4 / 3) + 1 / 9),
            assumptions,
            constants,
        )


def _on_the_loss(run: Run, scale: float, gaps: Interval, distances: Interval) -> Interval:
    """A bound on the loss's regret, from bounds on the sums over t >= 2 of h's gaps and distances."""
    nu, minima = run.domain.barrier.nu, run.instance.round_minima
    later = gaps + (distances * math.sqrt(nu) + nu * np.arange(run.rounds) if nu else 0.0)
    # Round 1's gap is on both sides, so its bracket cancels: both take the same end.
    return later / scale + (run.loss_values[0] - minima.lower[0])


def _barrier_variation(
    run: Run, scale: float, decrements: Array, assumptions: list[Assumption], constants: Any
) -> Guarantee:
    """Each round ends within tau (nu + ...) of its minimum, so regret is the drift of the losses."""
    nu = run.domain.barrier.nu
    close = Assumption.each_round(
        "every round ends with a decrement below 1/2", decrements < 0.5, "measured"
    )

    def bound() -> Interval:
        shortfalls = (nu + math.sqrt(nu) * _distance(decrements) + _gap(decrements)) / scale
        total = np.cumsum(run.functional_drift + shortfalls) + run.loss_values[0] - run.next_values
        return Interval(
            total + run.slack(DYNAMIC), total + run.slack(DYNAMIC) + run.allowance(DYNAMIC)
        )

    return Guarantee(
        "Variation bound, with a barrier",
        DYNAMIC,
        bound,
        [*assumptions, close],
        [*constants, Constant("nu", nu, "derived")],
    )


def _distance(decrements: Array) -> Array:
    """How far from the minimiser a point with this decrement can be."""
    return np.where(decrements < 1, decrements / (1 - decrements), np.inf)


def _gap(distances: Array) -> Array:
    """-e - log(1 - e): how far above the minimum a point at this distance can be."""
    series = distances**2 * (1 / 2 + distances / 3 + distances**2 / 3)
    return np.where(distances < 1e-3, series, -distances - np.log1p(-distances))
