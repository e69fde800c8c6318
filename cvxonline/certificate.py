"""A run's certificate, as the user sees it."""

from __future__ import annotations

from functools import cached_property

from cvxonline.core.interval import Interval
from cvxonline.declaration.model import Declaration
from cvxonline.regret.certificate import Check, checks_of, overall
from cvxonline.regret.run import REGRETS, Run
from cvxonline.report.text import certificate_text
from cvxonline.views import quietly


class Certificate:
    """Proved brackets on a run's regrets, and each of the learner's theorems held against them."""

    def __init__(self, run: Run, declaration: Declaration) -> None:
        self._run, self._declaration = run, declaration

    def __str__(self) -> str:
        return certificate_text(self)

    def __repr__(self) -> str:
        return f"<Certificate: {self.verdict}>"

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        """One for each theorem."""
        return checks_of(self._run)

    @property
    def verdict(self) -> str:
        """The first of violated, holds and inconclusive that any check has, else not applicable."""
        return overall(self.checks)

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
