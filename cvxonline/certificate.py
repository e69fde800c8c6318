"""A run's proved regrets, and the verdicts of its learner's theorems."""

from __future__ import annotations

from collections.abc import Sequence

from cvxonline.core.arrays import quietly
from cvxonline.core.interval import Interval
from cvxonline.regret.checks import NOT_APPLICABLE, Check, deciding, standing
from cvxonline.regret.chosen import Against
from cvxonline.report.html import certificate_html
from cvxonline.report.text import attempt, certificate_text
from cvxonline.saving.facts import Facts
from cvxonline.verification.claims import claims_of
from cvxonline.verification.opinion import other_solvers, second_opinion
from cvxonline.verification.report import Verification


class Certificate:
    """Proved brackets on a run's regrets, and each of the learner's theorems held against them."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    def __str__(self) -> str:
        return certificate_text(self)

    def __repr__(self) -> str:
        return f"<Certificate: {attempt(lambda: self.verdict)}>"

    def _repr_html_(self) -> str:
        return certificate_html(self)

    @property
    def against(self) -> str | None:
        """The name of the chosen comparator, if it is against one."""
        return self._facts.known.get("against")

    @property
    def path_length(self) -> float:
        """P, the length of the path of the comparator of `dynamic_regret`."""
        return self._facts["path_length"]

    @property
    def checks(self) -> tuple[Check, ...]:
        """One for each theorem."""
        return self._facts["checks"]

    @property
    def verdict(self) -> str:
        """The first of these that some check gives.

        - "violated": a bound is broken, or a decision is infeasible.
        - "holds": a check holds that is not vacuous and rests on nothing merely stated.
        - "conditional": one holds that is not vacuous, if what was stated is true.
        - "vacuous": one holds, but any decisions at all would meet its bound.
        - "inconclusive", and else "not applicable".
        """
        check = self.deciding_check
        return NOT_APPLICABLE if check is None else standing(check)

    @property
    def deciding_check(self) -> Check | None:
        """The check that gave the verdict, or None if no theorem applies."""
        return deciding(self.checks)

    @property
    def static_regret(self) -> Interval:
        """A proved bracket on the static regret."""
        return self._facts["static_regret"]

    @property
    def dynamic_regret(self) -> Interval:
        """A proved bracket on the dynamic regret."""
        return self._facts["dynamic_regret"]

    @quietly
    def verify(
        self,
        solver: str | None = None,
        *,
        rounds: int | Sequence[int] | None = None,
        tolerance: float = 1e-6,
    ) -> Verification:
        """Re-check the losses, the decisions and both comparators with plain CVXPY.

        Args:
            solver: "ECOS", "SCS" or "CLARABEL". By default the first two of them that are
                installed are tried in turn, leaving out the one that the problem names.
            rounds: How many evenly spaced rounds to check, or their positions from 0. By default
                all. The best fixed decision is checked in any case, and a best sequence in the
                stretches of 50 rounds that hold these.
            tolerance: How far two optima may differ, relative to the size of the loss.
        """
        run, declaration = self._facts["run"], self._facts["declaration"]
        run = run.own if isinstance(run, Against) else run
        solvers = other_solvers(solver, run.instance.solver)
        return second_opinion(declaration, claims_of(run), solvers, rounds, tolerance)
