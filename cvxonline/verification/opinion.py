"""Re-checking a run's losses, feasibility and comparators, round by round."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.primitives import Array
from cvxonline.declaration.model import Declaration
from cvxonline.verification.claims import Claims, Optimum
from cvxonline.verification.replica import Point, Replica
from cvxonline.verification.report import Finding, Verification
from cvxonline.verification.solving import SOLVERS, answers, are_met, value_of

DYNAMIC, STATIC = "dynamic comparator", "static comparator"
# Two evaluations of one loss agree far better than two solvers do.
_EVALUATION = 1e-3


def second_opinion(
    declaration: Declaration,
    claims: Claims,
    solvers: Sequence[str],
    rounds: Any,
    tolerance: float,
) -> Verification:
    """See `Certificate.verify`."""
    count = len(claims.decisions)
    if not (isinstance(tolerance, numbers.Real) and 0 < float(tolerance) < 1):
        raise Error(f"The tolerance must be a number between 0 and 1; got {tolerance!r}.")
    positions = _positions(rounds, count)
    opinion = _Opinion(declaration, claims, solvers, tolerance)
    for t in positions:
        opinion.check_round(t)
    opinion.check_whole_run()
    return Verification(
        tuple(t + 1 for t in positions),
        tuple(sorted(opinion.used)),
        tuple(opinion.disagreements),
        tuple(opinion.unconfirmed),
    )


def other_solvers(asked: Any, own: str | None) -> list[str]:
    """The solver asked for, or else those that the library did not use itself."""
    if asked is None:
        return [solver for solver in SOLVERS if solver != own]
    if not (isinstance(asked, str) and asked.upper() in SOLVERS):
        raise Error(f'A second opinion comes from "ECOS" or "SCS", not {asked!r}.')
    return [asked.upper()]


def _positions(rounds: Any, count: int) -> list[int]:
    if rounds is None:
        return list(range(count))
    if isinstance(rounds, numbers.Integral) and int(rounds) >= 1:
        rounds = np.linspace(0, count - 1, min(int(rounds), count)).round().astype(int)
    given = np.asarray(rounds)
    if not (given.ndim == 1 and given.dtype.kind in "iu" and np.isin(given, range(count)).all()):
        raise Error(
            f"rounds must be how many rounds to check, or their positions from 0 to {count - 1}; "
            f"got {rounds!r}."
        )
    return np.unique(given).tolist()


class _Opinion:
    """Collects the findings. Every number of its own comes from the replica's `.value`."""

    def __init__(
        self, declaration: Declaration, claims: Claims, solvers: Sequence[str], tolerance: float
    ) -> None:
        self.claims, self.solvers, self.tolerance = claims, solvers, tolerance
        self.layout, self.is_coupled = declaration.layout, declaration.switching is not None
        optima = (each for each in (claims.dynamic, claims.static) if isinstance(each, Optimum))
        self.landmarks = [claims.decisions, *(o.points for o in optima if o.points is not None)]
        length = max(np.median(np.abs(points).max(axis=1)) for points in self.landmarks) or 1.0
        # A power of two changes no digit of a point.
        self.replica = Replica(declaration, 2.0 ** np.round(np.log2(length)))
        self.disagreements: list[Finding] = []
        self.unconfirmed: list[Finding] = []
        self.used: set[str] = set()

    def check_round(self, t: int) -> None:
        """The loss paid, the cost of moving, the decision, and the round's own minimum."""
        claims, point = self.claims, self.replica.point()
        loss, constraints = self.replica.loss(t, point), self.replica.constraints(t, point)
        unit = self._unit(lambda x: self._value(loss, point, x), t)
        paid = float(np.mean([self._value(loss, point, x) for x in claims.played[t]]))
        self._compare("loss", t, claims.losses[t], paid, unit)
        if self.is_coupled:
            self._compare("switching cost", t, claims.switching_costs[t], self._moving(t), 0.0)
        self._check_decision(t, point, constraints)
        if isinstance(best := claims.dynamic, Optimum) and not self.is_coupled:
            own = None if best.points is None else best.points[t : t + 1]
            optimum = Optimum(own, best.lower[t], best.upper[t])
            self._check_optimum(DYNAMIC, t + 1, optimum, loss, [(point, constraints)], unit)

    def check_whole_run(self) -> None:
        """The best fixed decision, and with a switching cost the best sequence."""
        replica, count = self.replica, len(self.claims.decisions)
        for subject, best in ((DYNAMIC, self.claims.dynamic), (STATIC, self.claims.static)):
            if isinstance(best, str):
                self.unconfirmed.append(Finding(subject, None, f"there is none to check: {best}"))
            elif subject == STATIC:
                first = replica.point()
                later = (
                    [replica.point(first) for _ in range(count - 1)] if replica.sets_move else []
                )
                self._check_sequence(subject, best, [first] * count, [first, *later])
            elif self.is_coupled:
                points = [replica.point() for _ in range(count)]
                self._check_sequence(subject, best, points, points)

    def _check_sequence(
        self, subject: str, best: Optimum, points: list[Point], limited: list[Point]
    ) -> None:
        replica = self.replica
        terms = [replica.loss(t, point) for t, point in enumerate(points)]
        unit = sum(
            self._unit(lambda x, t=t: self._value(terms[t], points[t], x), t)  # type: ignore[misc]
            for t in range(len(points))
        )
        for t in range(1, len(points)) if self.is_coupled else ():
            pairs = zip(points[t].expressions, points[t - 1].expressions, strict=True)
            moves = [after - before for after, before in pairs][: replica.decided]
            terms.append(replica.switching_cost(t, moves))
        total = cp.sum(cp.hstack([term.flatten(order="C") for term in terms]))
        sets = [(point, replica.constraints(t, point)) for t, point in enumerate(limited)]
        own = (
            None
            if best.points is None
            else np.broadcast_to(best.points, (len(sets), best.points.shape[1]))
        )
        optimum = Optimum(own, best.lower.sum(), best.upper.sum())
        self._check_optimum(subject, None, optimum, total, sets, unit)

    def _check_optimum(
        self,
        subject: str,
        number: int | None,
        best: Optimum,
        objective: Any,
        sets: list[tuple[Point, list[Any]]],
        unit: float,
    ) -> None:
        """The library's point must earn the upper end, and no feasible point may beat the lower."""
        slack = self.tolerance * unit

        def note(findings: list[Finding], detail: str) -> None:
            findings.append(Finding(subject, number, detail))

        if best.points is not None:
            pairs = list(zip(sets, best.points, strict=True))
            inside = [self._contains(*each, x) for each, x in pairs]
            for (point, _), x in pairs:
                point.place(self._shaped(x))
            if False in inside:
                return note(self.disagreements, "its point is outside the feasible set")
            if not best.lower - slack <= (value := value_of(objective)) <= best.upper + slack:
                bracket = f"[{best.lower:.9g}, {best.upper:.9g}]"
                return note(self.disagreements, f"its point costs {value:.9g}, outside {bracket}")
            if None in inside:
                note(self.unconfirmed, "no solver could tell whether its point is feasible")
        constraints, doubt = [each for _, own in sets for each in own], "no solver gave an answer"
        for solver, reported in answers(objective / unit, constraints, self.solvers):
            self.used.add(solver)
            value = value_of(objective)
            if value == np.inf:
                # A minimiser on the edge of a domain may be returned just beyond it.
                value = reported * unit
            if best.lower - slack <= value <= best.upper + slack:
                return None
            if value_of(objective) < best.lower - slack and are_met(constraints):
                detail = f"{solver} reaches {value:.9g}, below the lower end {best.lower:.9g}"
                return note(self.disagreements, detail)
            doubt = f"{solver} stopped at {value:.9g}, short of its accuracy"
        return note(self.unconfirmed, doubt)

    def _check_decision(self, t: int, point: Point, constraints: list[Any]) -> None:
        points = np.unique(np.r_[self.claims.decisions[t : t + 1], self.claims.played[t]], axis=0)
        # Where the library says "outside", only a point that is inside to the letter refutes it.
        slack = 1.0 if self.claims.is_feasible[t] else 0.0
        inside = [self._contains(point, constraints, x, slack) for x in points]
        if None in inside:
            self.unconfirmed.append(Finding("decision", t + 1, "no solver could place it"))
        elif slack and not all(inside):
            self.disagreements.append(Finding("decision", t + 1, "it is outside the feasible set"))
        elif not slack and all(inside) and self.claims.losses[t] < np.inf:
            self.disagreements.append(Finding("decision", t + 1, "it is inside the feasible set"))

    def _contains(
        self, point: Point, constraints: list[Any], x: Array, slack: float = 1.0
    ) -> bool | None:
        """Whether x is feasible, or within the tolerance of a point that is; None if unknown."""
        values, replica = self._shaped(x), self.replica
        point.place(values)
        if not replica.has_auxiliary and are_met(constraints, slack):
            return True
        if not slack:
            return False
        pairs = zip(point.variables, values, strict=False)
        misses = [(own - value / replica.length).flatten(order="C") for own, value in pairs]
        distance = cp.norm(cp.hstack(misses))
        verdict = None
        for solver, _ in answers(distance, constraints, self.solvers):
            self.used.add(solver)
            if verdict := bool(distance.value <= self.tolerance):
                break
        return verdict

    def _moving(self, t: int) -> float:
        """What round t pays for moving: into the round, then from query to query."""
        played = self.claims.played
        path = np.r_[played[t - 1][-1:], played[t]] if t else played[t]
        costs = (self.replica.switching_cost(t, self._shaped(m)) for m in np.diff(path, axis=0))
        return sum(map(value_of, costs))

    def _compare(self, subject: str, t: int, ours: float, theirs: float, unit: float) -> None:
        slack = _EVALUATION * self.tolerance * max(unit, min(abs(ours), abs(theirs)))
        if not (ours == theirs or abs(ours - theirs) <= slack < np.inf):
            detail = f"CVXPY gives {theirs:.12g}, and the library {ours:.12g}"
            self.disagreements.append(Finding(subject, t + 1, detail))

    def _unit(self, value: Callable[[Array], float], t: int) -> float:
        """The size of a round's loss, at the points in play and a little way from its decision."""
        points = [rows[min(t, len(rows) - 1)] for rows in self.landmarks]
        nudge = 0.1 * self.replica.length * np.cos(np.arange(len(points[0])))
        sizes = np.abs([value(x) for x in (*points, points[-1] + nudge)])
        return float(sizes[np.isfinite(sizes)].max(initial=0.0)) or 1.0

    def _value(self, loss: Any, point: Point, x: Array) -> float:
        point.place(self._shaped(x))
        return value_of(loss)

    def _shaped(self, x: Array) -> list[Array]:
        return [self.layout.extract(x, k) for k in range(self.replica.decided)]
