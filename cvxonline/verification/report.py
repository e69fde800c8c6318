"""What a second opinion found."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass

_MOST_LINES = 10


@dataclass(frozen=True)
class Finding:
    """One thing that was re-checked and did not come out the same.

    Attributes:
        subject: "loss", "switching cost", "decision", "dynamic comparator" or "static comparator".
        round: The round, counted from 1, or None for the run as a whole.
        detail: What was found, in words.
    """

    subject: str
    round: int | None
    detail: str

    def __str__(self) -> str:
        return f"{self.subject}{f', round {self.round}' if self.round else ''}: {self.detail}"


@dataclass(frozen=True)
class Verification:
    """The outcome of `Certificate.verify`.

    Attributes:
        rounds: The rounds that were re-checked, counted from 1.
        solvers: The solvers whose answers were used.
        disagreements: Where CVXPY contradicts the library.
        unconfirmed: Where it could do neither that nor confirm it, as when its solver failed.
    """

    rounds: tuple[int, ...]
    solvers: tuple[str, ...]
    disagreements: tuple[Finding, ...]
    unconfirmed: tuple[Finding, ...]

    @property
    def verdict(self) -> str:
        """One of "agrees", "disagrees" and, if anything is unconfirmed, "incomplete"."""
        return "disagrees" if self.disagreements else "incomplete" if self.unconfirmed else "agrees"

    def __bool__(self) -> bool:
        """Whether everything was confirmed, so that `assert certificate.verify()` means that."""
        return self.verdict == "agrees"

    def __repr__(self) -> str:
        return f"<Verification: {self.verdict}>"

    def __str__(self) -> str:
        rounds = f"{len(self.rounds):,} round" + "s" * (len(self.rounds) != 1)
        lines = [
            f"Second opinion: {self.verdict} ({rounds}, {', '.join(['CVXPY', *self.solvers])})"
        ]
        for title, findings in (("disagrees", self.disagreements), ("open", self.unconfirmed)):
            for finding in findings[:_MOST_LINES]:
                lines += textwrap.wrap(f"  {title} on {finding}", 100, subsequent_indent=" " * 6)
            if len(findings) > _MOST_LINES:
                lines.append(f"  and {len(findings) - _MOST_LINES:,} more")
        return "\n".join(lines)
