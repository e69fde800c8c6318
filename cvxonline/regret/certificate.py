"""Each theorem's bound against what was measured, with a verdict that uses only safe ends."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption, Constant, Guarantee, cause
from cvxonline.core.interval import Interval
from cvxonline.core.primitives import Array
from cvxonline.regret.run import REGRETS, Run
from cvxonline.report.text import check_text

HOLDS, VIOLATED, INCONCLUSIVE, NOT_APPLICABLE = (
    "holds",
    "violated",
    "inconclusive",
    "not applicable",
)
# A bound is a sum of T rounded terms itself, and several are attained exactly.
BOUND_ROUNDING = 1e-11
# A step or a constant is accepted within 1e-9 of its limit, so a violation must be clearer.
VIOLATION_MARGIN = 1e-7


@dataclass(frozen=True)
class Check:
    """One theorem on one run.

    Attributes:
        theorem: Its name.
        measure: What it bounds, such as "static_regret".
        verdict: "holds", "violated", "inconclusive" or "not applicable".
        assumptions: Each of its conditions, and whether it was established.
        reason: Why the verdict is not "holds", or what it takes on the user's word if it is.
        bound_interval: A bracket on the bound; None if the theorem does not apply.
        measured_interval: A bracket on the bounded quantity.
        measured: That quantity, against the comparator's points.
        allowance: The difference that is put down to rounding.
        constants: The numbers in the bound, each derived, measured or stated.
        curve: The bound on each prefix of the run, where the theorem gives one.
    """

    theorem: str
    measure: str
    verdict: str
    assumptions: tuple[Assumption, ...] = ()
    reason: str = ""
    bound_interval: Interval | None = None
    measured_interval: Interval | None = None
    measured: float | None = None
    allowance: float = 0.0
    constants: tuple[Constant, ...] = ()
    curve: Array | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return check_text(self)

    @property
    def bound(self) -> float | None:
        """The bound, at the end of its bracket that is safe for "holds"."""
        return None if self.bound_interval is None else self.bound_interval.lower

    @property
    def ratio(self) -> float | None:
        """The measured quantity over the bound."""
        return self.measured / self.bound if self.bound and self.measured is not None else None


def overall(checks: tuple[Check, ...]) -> str:
    """The first of violated, holds and inconclusive that any check has, else not applicable."""
    verdicts = {check.verdict for check in checks}
    return next(
        (each for each in (VIOLATED, HOLDS, INCONCLUSIVE) if each in verdicts), NOT_APPLICABLE
    )


def checks_of(run: Run) -> tuple[Check, ...]:
    """A check for each of the learner's guarantees, and one more if it left the feasible set."""
    with np.errstate(all="ignore"):
        checks = [_judged(run, guarantee) for guarantee in _guarantees(run)]
        if (position := run.first_infeasible) is None:
            return tuple(checks)
    inside = Assumption("every decision is feasible", False, "measured", position + 1)
    reason = f"the decision of {run.losses.name(position)} is outside the feasible set"
    # A regret that was bought outside the set says nothing for any theorem.
    checks = [
        replace(c, verdict=NOT_APPLICABLE, assumptions=(*c.assumptions, inside), reason=reason)
        if c.verdict in (HOLDS, INCONCLUSIVE)
        else c
        for c in checks
    ]
    return Check("Feasibility", "decisions", VIOLATED, (inside,), reason), *checks


def _guarantees(run: Run) -> Iterator[Guarantee]:
    try:
        yield from run.learner.guarantees(run)
    except Error as error:
        yield Guarantee("Further theorems", REGRETS[1], None, [Assumption(cause(error), False)])


def _judged(run: Run, guarantee: Guarantee) -> Check:
    assumptions = list(guarantee.assumptions)
    if run.instance.sets_move and not guarantee.allows_moving_sets:
        assumptions.insert(0, Assumption("the feasible set is the same in every round", False))
    if run.instance.costs is not None and not guarantee.allows_switching_cost:
        assumptions.insert(0, Assumption("there is no switching cost", False))
    if np.isinf(run.loss_values).any():
        assumptions.append(
            Assumption.each_round(
                "every decision has a finite loss", np.isfinite(run.loss_values), "measured"
            )
        )
    check = Check(
        guarantee.theorem,
        guarantee.measure,
        NOT_APPLICABLE,
        tuple(assumptions),
        constants=tuple(guarantee.constants),
    )
    if broken := [each for each in assumptions if not each.established]:
        return replace(check, reason="not established: " + "; ".join(map(_failure, broken)))
    try:
        check = _compared(run, guarantee, check)
    except Error as error:
        return replace(check, reason=cause(error))
    stated = [each for each in assumptions if each.source == "stated"]
    statements = "; ".join(each.statement for each in stated)
    if check.verdict == HOLDS and stated:
        return replace(check, reason=f"as stated, and neither proved nor refuted: {statements}")
    if check.verdict == VIOLATED and stated:
        # The theorem is true, so the run has refuted what the user stated.
        refuted = tuple(replace(each, established=each not in stated) for each in assumptions)
        reason = f"the bound fails, which refutes a stated constant: {statements}"
        return replace(check, verdict=NOT_APPLICABLE, assumptions=refuted, reason=reason)
    return check


def _compared(run: Run, guarantee: Guarantee, check: Check) -> Check:
    bounds = Interval.of(_now(guarantee.bound))
    curve = np.asarray(bounds.lower, dtype=float) if np.ndim(bounds.lower) else None
    bound = bounds.increasing(lambda end: float(np.ravel(end)[-1]))
    if guarantee.measured is None:
        if guarantee.measure not in REGRETS:
            raise ValueError(
                f"A Guarantee on {guarantee.measure!r} needs `measured`; the known measures are "
                f"{REGRETS}."
            )
        interval, allowance = run.regret(guarantee.measure), run.allowance(guarantee.measure)
        measured = float(run.gaps(guarantee.measure).sum())
    else:
        interval = Interval.of(_now(guarantee.measured)).increasing(float)
        measured, allowance = (interval.lower + interval.upper) / 2, 0.0
    allowance += BOUND_ROUNDING * abs(bound.lower) if np.isfinite(bound.lower) else 0.0
    verdict, reason = _verdict(interval, bound, allowance, guarantee.in_expectation)
    return replace(
        check,
        verdict=verdict,
        reason=reason,
        bound_interval=bound,
        measured_interval=interval,
        measured=measured,
        allowance=allowance,
        curve=curve,
    )


def _verdict(
    measured: Interval, bound: Interval, allowance: float, in_expectation: bool
) -> tuple[str, str]:
    if in_expectation:
        return NOT_APPLICABLE, "the bound is on the mean over runs, so one run gets no verdict"
    if measured.lower > bound.upper + allowance + VIOLATION_MARGIN * abs(bound.upper):
        found = f"at least {measured.lower:.6g} was measured"
        return VIOLATED, f"{found}, against a bound of at most {bound.upper:.6g}"
    if not np.isfinite(measured.upper):
        return INCONCLUSIVE, "nothing proves a lower bound on the comparator's loss"
    if not np.isfinite(bound.lower):
        return INCONCLUSIVE, "the bound is not finite"
    if measured.upper <= bound.lower + allowance:
        return HOLDS, ""
    found = f"{measured:.9g} was measured, and the bound is {bound:.9g}"
    return INCONCLUSIVE, f"the brackets are too close to tell: {found}"


def _now(value: Any) -> Any:
    return value() if callable(value) else value


def _failure(assumption: Assumption) -> str:
    return assumption.statement + (
        f" (round {assumption.first_round})" if assumption.first_round else ""
    )
