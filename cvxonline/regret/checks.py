"""Each theorem's bound against what was measured, with a verdict that uses only safe ends."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption, Constant, Guarantee, cause
from cvxonline.core.interval import Interval
from cvxonline.core.primitives import Array
from cvxonline.regret import DYNAMIC, REGRETS, VIOLATIONS
from cvxonline.regret.allowances import PROJECTION_ACCURACY, by_prefix
from cvxonline.regret.run import Run
from cvxonline.regret.violations import excesses
from cvxonline.regret.wellformed import bracket, constants_of, malformed, well_formed
from cvxonline.report.text import check_text

HOLDS = "holds"
VIOLATED = "violated"
INCONCLUSIVE = "inconclusive"
NOT_APPLICABLE = "not applicable"
CONDITIONAL, VACUOUS = "conditional", "vacuous"
_PRECEDENCE = (VIOLATED, HOLDS, CONDITIONAL, VACUOUS, INCONCLUSIVE, NOT_APPLICABLE)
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
        curve: The bound on each prefix of the run, where the theorem gives one. Each is checked.
        ceiling: A bound that any decisions at all would meet, or None if none is known.
        source: Where the theorem comes from, by author and year.
        formula: The bound in symbols; see the manual's notation.
        deviation: For a bound in expectation, the sub-Gaussian scale of `measured` - `bound`.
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
    ceiling: float | None = None
    source: str = ""
    formula: str = ""
    deviation: float | None = None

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

    @property
    def is_vacuous(self) -> bool:
        """Whether any decisions at all would meet the bound."""
        if self.bound is None or self.ceiling is None or self.verdict == VIOLATED:
            return False
        return self.bound + BOUND_ROUNDING * abs(self.bound) >= self.ceiling

    @property
    def is_conditional(self) -> bool:
        """Whether it rests on an assumption or a constant that is merely stated."""
        return bool(_statements(self))


def standing(check: Check) -> str:
    """The verdict of a certificate that has only this check."""
    if check.verdict != HOLDS:
        return check.verdict
    return VACUOUS if check.is_vacuous else CONDITIONAL if check.is_conditional else HOLDS


def deciding(checks: tuple[Check, ...]) -> Check | None:
    """The check that gives the certificate its verdict: of several, the one nearest its bound."""

    def rank(check: Check) -> tuple[int, float]:
        return _PRECEDENCE.index(standing(check)), -(check.ratio or 0.0)

    best = min(checks, key=rank, default=None)
    return None if best is None or best.verdict == NOT_APPLICABLE else best


def checks_of(run: Run) -> tuple[Check, ...]:
    """A check for each of the learner's guarantees, and one more if it left the feasible set."""
    try:
        run.require_dense()
    except Error as error:
        return (Check("Any theorem", "regret", NOT_APPLICABLE, reason=cause(error)),)
    with np.errstate(all="ignore"):
        checks = [_judged(run, well_formed(each, run.rounds)) for each in _guarantees(run)]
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


def _guarantees(run: Run) -> Iterator[object]:
    try:
        given = run.learner.guarantees(run)
        if isinstance(given, Iterable):
            yield from given
            return
    except Error as error:
        yield Guarantee("Further theorems", DYNAMIC, None, [Assumption(cause(error), False)])
        return
    raise Error(
        "A learner's guarantees must yield each co.Guarantee or return a list of them, but it "
        f"returned {type(given).__name__}."
    )


def _judged(run: Run, guarantee: Guarantee) -> Check:
    assumptions = _assumptions(run, guarantee)
    broken = [each for each in assumptions if not each.established]
    check = Check(
        guarantee.theorem,
        guarantee.measure,
        NOT_APPLICABLE,
        assumptions,
        constants=() if broken and callable(guarantee.constants) else constants_of(guarantee),
        source=guarantee.source,
        formula=guarantee.formula,
        deviation=_deviation(run, guarantee) if guarantee.in_expectation else None,
    )
    if broken:
        return replace(check, reason="not established: " + "; ".join(map(_failure, broken)))
    try:
        # Only what is undefined on this problem is caught here, and not a malformed value.
        bound, own, ceiling = map(_now, (guarantee.bound, guarantee.measured, guarantee.ceiling))
        found = _built_in(run, guarantee.measure) if guarantee.measured is None else None
    except Error as error:
        return replace(check, reason=cause(error))
    bounds = bracket(guarantee, "bound", bound, run.rounds)
    check = _compared(check, guarantee, bounds, found or _own(run, guarantee, own, bounds))
    check = replace(check, ceiling=_ceiling(run, guarantee, ceiling, check))
    statements = "; ".join(_statements(check))
    if check.verdict == HOLDS and statements:
        return replace(check, reason=f"as stated, and neither proved nor refuted: {statements}")
    if check.verdict == VIOLATED and statements:
        # The theorem is true, so the run has refuted what the user stated.
        refuted = tuple(replace(each, established=each.source != "stated") for each in assumptions)
        reason = f"the bound fails, which refutes a stated constant: {statements}"
        return replace(check, verdict=NOT_APPLICABLE, assumptions=refuted, reason=reason)
    return check


def _assumptions(run: Run, guarantee: Guarantee) -> tuple[Assumption, ...]:
    """Its own, with those that every theorem makes unless it says otherwise."""
    assumptions = [*guarantee.uncovered(run.settings), *guarantee.assumptions]
    if guarantee.in_expectation and run.played.hearing.is_reactive:
        assumptions.append(Assumption("the losses do not react to the decisions", False))
    if run.is_against_chosen and not guarantee.any_sequence:
        assumptions.insert(
            0, Assumption("the comparator is the best one, and not a chosen one", False)
        )
    if run.is_stated:
        statement = "the matrices in psd_wrap, nsd_wrap or assume_PSD are semidefinite"
        assumptions.append(Assumption(statement, True, "stated"))
    if np.isinf(run.loss_values).any():
        is_finite = np.isfinite(run.loss_values)
        statement = "every decision has a finite loss"
        assumptions.append(Assumption.each_round(statement, is_finite, "measured"))
    return tuple(assumptions)


def _deviation(run: Run, guarantee: Guarantee) -> float:
    """Its own, or else by Hoeffding's lemma from how far each loss varies over the set."""
    if guarantee.deviation is not None:
        return float(guarantee.deviation)
    if guarantee.measure not in REGRETS or not run.instance.is_plain:
        return np.inf
    table, ranges = run.losses.table, np.array(np.inf)
    with suppress(Error):
        ranges = table("lipschitz") * run.domain.diameter
        ranges = np.fmin(ranges, table("ceiling") - table("floor"))
    return float(np.fmin(ranges.sum() / 2, np.inf))


def _statements(check: Check) -> list[str]:
    """What it takes on the user's word. A stated constant mostly has its own assumption."""
    assumed = [each.statement for each in check.assumptions if each.source == "stated"]
    return assumed or [f"{c.name} = {c.value:.6g}" for c in check.constants if c.source == "stated"]


class _Measured(NamedTuple):
    """The bounded quantity. The arrays have an entry for each prefix, or only for the whole run."""

    value: float
    brackets: Interval
    allowances: Array


def _built_in(run: Run, measure: str) -> _Measured:
    if measure in VIOLATIONS:
        curve = excesses(run.constraint_values, measure)
        # A decision is only as exact as its projection.
        sizes = run.constraints.sizes(run.decisions, run.domain.size)
        noise = PROJECTION_ACCURACY[run.instance.sets.route] * np.where(sizes < np.inf, sizes, 0.0)
        return _Measured(float(curve[-1]), Interval.of(curve), excesses(noise, measure))
    value = float(run.gaps(measure).sum())
    allowances = by_prefix(run.cost_roundings, run.comparator(measure).rounding)
    return _Measured(value, run.regrets_so_far(measure), allowances)


def _own(run: Run, guarantee: Guarantee, given: object, bounds: Interval) -> _Measured:
    brackets = bracket(guarantee, "measured", given, run.rounds)
    if bounds.lower.size > brackets.lower.size:
        raise malformed(guarantee, "its `bound` is on every prefix, so `measured` must be too")
    brackets = brackets.increasing(np.ravel)
    middle = (brackets.lower[-1] + brackets.upper[-1]) / 2
    return _Measured(float(middle), brackets, np.zeros(brackets.lower.size))


def _compared(check: Check, guarantee: Guarantee, bounds: Interval, found: _Measured) -> Check:
    curve = bounds.lower if bounds.lower.ndim else None
    bounds = bounds.increasing(np.ravel)
    covered = slice(-bounds.lower.size, None)
    measured, allowances = found.brackets[covered], found.allowances[covered]
    own = np.where(np.isfinite(bounds.lower), BOUND_ROUNDING * np.abs(bounds.lower), 0.0)
    if guarantee.in_expectation:
        verdict = NOT_APPLICABLE, "the bound is on the mean over runs, so one run gets no verdict"
    else:
        verdict = _verdict(measured, bounds, allowances + own, allowances[-1] + own)
    return replace(
        check,
        verdict=verdict[0],
        reason=verdict[1],
        bound_interval=bounds[-1].increasing(float),
        measured_interval=measured[-1].increasing(float),
        measured=found.value,
        allowance=float(allowances[-1] + own[-1]),
        curve=curve,
    )


def _verdict(
    measured: Interval, bounds: Interval, so_far: Array, overall: Array
) -> tuple[str, str]:
    """A prefix is violated beyond its own rounding, which no later round can inflate.

    It holds within that of the whole run, as the comparator's brackets are summed over it.
    """

    def first(is_wrong: Array) -> tuple[int, str]:
        k = -1 if is_wrong[-1] else int(is_wrong.argmax())
        return k, "" if k < 0 else f" after round {k + 1}"

    is_above = measured.lower > bounds.upper + so_far + VIOLATION_MARGIN * np.abs(bounds.upper)
    if is_above.any():
        k, when = first(is_above)
        found = f"at least {measured.lower[k]:.6g} was measured{when}"
        return VIOLATED, f"{found}, against a bound of at most {bounds.upper[k]:.6g}"
    if not np.isfinite(measured.upper[-1]):
        return INCONCLUSIVE, "nothing proves a lower bound on the comparator's loss"
    if not np.isfinite(bounds.lower[-1]):
        return INCONCLUSIVE, "the bound is not finite"
    if (is_below := measured.upper <= bounds.lower + overall).all():
        return HOLDS, ""
    k, when = first(~is_below)
    found = f"{measured[k]:.9g} was measured{when}, and the bound is {bounds[k]:.9g}"
    return INCONCLUSIVE, f"the brackets are too close to tell: {found}"


def _ceiling(run: Run, guarantee: Guarantee, given: object, check: Check) -> float | None:
    """The lower of the guarantee's own ceiling and that of its regret or violation."""
    known = []
    if given is not None:
        known.append(np.ravel(bracket(guarantee, "ceiling", given, run.rounds).upper)[-1])
    if guarantee.measure in REGRETS:
        # On an unbounded set it needs the comparator's points, which may not exist.
        with suppress(Error):
            known.append(run.ceiling(guarantee.measure, check.bound or 0.0))
    if guarantee.measure in VIOLATIONS and guarantee.measured is None:
        known.append(excesses(run.constraints.ceilings, guarantee.measure)[-1])
    if check.bound == np.inf:
        known.append(np.inf)
    return float(min(known)) if known else None


def _now(value: object) -> object:
    return value() if callable(value) else value


def _failure(assumption: Assumption) -> str:
    return assumption.statement + (
        f" (round {assumption.first_round})" if assumption.first_round else ""
    )
