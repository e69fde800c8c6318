"""A run's certificate, as the user sees it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from cvxonline.core.interval import Interval
from cvxonline.declaration.model import Declaration
from cvxonline.regret.checks import NOT_APPLICABLE, Check, checks_of, deciding, standing
from cvxonline.regret.run import REGRETS, Run
from cvxonline.report.html import certificate_html
from cvxonline.report.text import attempt, certificate_text
from cvxonline.verification.claims import claims_of
from cvxonline.verification.opinion import other_solvers, second_opinion
from cvxonline.verification.report import Verification
from cvxonline.views import quietly


class Certificate:
    """Proved brackets on a run's regrets, and each of the learner's theorems held against them."""

    def __init__(self, run: Run, declaration: Declaration) -> None:
        self._run, self._declaration = run, declaration

    def __str__(self) -> str:
        return certificate_text(self)

    def __repr__(self) -> str:
        return f"<Certificate: {attempt(lambda: self.verdict)}>"

    def _repr_html_(self) -> str:
        return certificate_html(self)

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        """One for each theorem."""
        return checks_of(self._run)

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
    @quietly
    def static_regret(self) -> Interval:
        """A proved bracket on the static regret."""
        return self._run.regret(REGRETS[0])

    @property
    @quietly
    def dynamic_regret(self) -> Interval:
        """A proved bracket on the dynamic regret."""
        return self._run.regret(REGRETS[1])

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
                all. The comparators of the whole run are checked in any case.
            tolerance: How far two optima may differ, relative to the size of the loss.
        """
        solvers = other_solvers(solver, self._run.instance.solver)
        return second_opinion(self._declaration, claims_of(self._run), solvers, rounds, tolerance)
