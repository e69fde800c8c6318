"""Re-checking a run's losses, feasibility and comparators, round by round."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.primitives import Array
from cvxonline.core.progress import watched
from cvxonline.core.rounding import finite_part
from cvxonline.declaration.model import Declaration
from cvxonline.declaration.trees import leaves
from cvxonline.minimise.recourse import Least
from cvxonline.solvers.calls import installed
from cvxonline.verification.claims import Claims, Optimum
from cvxonline.verification.lens import Lens
from cvxonline.verification.model import Cost, Model
from cvxonline.verification.replica import Replica
from cvxonline.verification.report import Finding, Verification
from cvxonline.verification.responding import responded_cost
from cvxonline.verification.solving import SOLVERS, Answer, View
from cvxonline.verification.stretches import Stretches, Views, stretches_of

DYNAMIC, STATIC = "dynamic comparator", "static comparator"
# Two evaluations of one loss agree far better than two solvers do.
_EVALUATION = 1e-3
# A solver's point may miss a constraint by this share of the way that it came.
_MET = 1e-9
# What a solver is told to leave to spare in each inequality, so that its point is feasible.
_MARGINS = (1e-8, 1e-5)
# A second try measures lengths by this many times the loss.
_COARSER = 100


class _Doubt(NamedTuple):
    is_refuted: bool
    detail: str


def second_opinion(
    declaration: Declaration,
    claims: Claims,
    solvers: Sequence[str],
    rounds: int | Sequence[int] | None,
    tolerance: float,
) -> Verification:
    """See `Certificate.verify`."""
    count = len(claims.decisions)
    if not (isinstance(tolerance, numbers.Real) and 0 < float(tolerance) < 1):
        raise Error(f"The tolerance must be a number between 0 and 1; got {tolerance!r}.")
    positions = _positions(rounds, count)
    opinion = _Opinion(declaration, claims, solvers, tolerance)
    with np.errstate(all="ignore"):
        # First, so that a run too long for memory is refused at once.
        opinion.check_whole_run(positions)
        for t in watched(positions, "verifying", "rounds"):
            opinion.check_round(t)
    return Verification(
        tuple(t + 1 for t in positions),
        tuple(sorted(opinion.used)),
        tuple(opinion.disagreements),
        tuple(opinion.unconfirmed),
    )


def other_solvers(asked: str | None, own: str | None) -> list[str]:
    """The solver asked for, or else the first two that are installed, less the problem's own."""
    solvers = installed(*SOLVERS)
    if asked is None:
        return [solver for solver in solvers[:2] if solver != own]
    if not (isinstance(asked, str) and asked.upper() in solvers):
        raise Error(f"A second opinion comes from one of {', '.join(solvers)}, not {asked!r}.")
    return [asked.upper()]


def _positions(rounds: int | Sequence[int] | None, count: int) -> list[int]:
    if rounds is None:
        return list(range(count))
    if isinstance(rounds, numbers.Integral) and int(rounds) >= 1:
        rounds = np.linspace(0, count - 1, min(int(rounds), count)).round().astype(int).tolist()
    given = np.asarray(rounds)
    if not (given.ndim == 1 and given.dtype.kind in "iu" and np.isin(given, range(count)).all()):
        raise Error(
            f"rounds must be how many rounds to check, or their positions from 0 to {count - 1}; "
            f"got {rounds!r}."
        )
    return np.unique(given).tolist()


class _Opinion:
    """Collects the findings. Every number of its own comes from the replica's models."""

    def __init__(
        self, declaration: Declaration, claims: Claims, solvers: Sequence[str], tolerance: float
    ) -> None:
        self.claims, self.solvers, self.tolerance = claims, solvers, tolerance
        self.responds = bool(leaves([block.expression for block in declaration.blocks], Least))
        declaration = declaration.as_written if self.responds else declaration
        self.replica, self.has_fees = Replica(declaration), declaration.switching is not None
        self.obeying = Replica(declaration.obeyed) if declaration.long_term else self.replica
        self.is_coupled = self.has_fees or bool(declaration.recalled)
        optima = (each for each in (claims.dynamic, claims.static) if isinstance(each, Optimum))
        points = np.vstack([claims.decisions, *(o.points for o in optima if o.points is not None)])
        # How far an entry may be off: a share of how much that entry varies, whatever its size.
        self.leeway = _EVALUATION * tolerance * np.ptp(points, axis=0)
        self.disagreements: list[Finding] = []
        self.unconfirmed: list[Finding] = []
        self.used: set[str] = set()

    def check_round(self, t: int) -> None:
        """The loss paid, the cost of moving, the decision, and the round's own minimum."""
        claims, model = self.claims, self.replica.model([t])
        paid = [self._cost(model, x) for x in claims.played[t]]
        self._compare("loss", t, claims.losses[t], Cost(*np.mean(paid, axis=0)))
        if self.has_fees:
            self._compare("switching cost", t, claims.switching_costs[t], self._moving(t))
        self._check_decision(t, model)
        if isinstance(best := claims.dynamic, Optimum) and not self.is_coupled:
            own = None if best.points is None else best.points[t]
            optimum = Optimum(own, best.lower[t], best.upper[t])
            model = model if self.obeying is self.replica else self.obeying.model([t])
            self._check_optimum(DYNAMIC, t + 1, optimum, Stretches([model]), claims.decisions[t])

    def check_whole_run(self, positions: Sequence[int]) -> None:
        """The best fixed decision, and if rounds are coupled the best sequence.

        Of that, only the stretches that have some of the `positions`, unless all of them have.
        """
        decisions = self.claims.decisions
        every = stretches_of(len(decisions))
        chosen = [rounds for rounds in every if np.isin(rounds, positions).any()]
        for subject, best in ((DYNAMIC, self.claims.dynamic), (STATIC, self.claims.static)):
            if isinstance(best, str):
                self.unconfirmed.append(Finding(subject, None, f"there is none to check: {best}"))
            elif subject == DYNAMIC and self.is_coupled and len(chosen) < len(every):
                for rounds in watched(chosen, "verifying the best sequence"):
                    self._check_stretch(best, int(rounds[0]), int(rounds[-1]) + 1)
            elif subject == STATIC or self.is_coupled:
                model = Stretches.of(self.obeying, len(decisions), subject == DYNAMIC)
                own = None if best.points is None else best.points.ravel()
                optimum = Optimum(own, best.lower.sum(), best.upper.sum())
                played = decisions.ravel()[-model.decided :]
                self._check_optimum(subject, None, optimum, model, played)

    def _check_stretch(self, best: Optimum, start: int, stop: int) -> None:
        """With the rest of the best sequence held, none of it can gain its bracket's width."""
        assert best.points is not None
        model, rounds = self.obeying.between(start, stop, best.points)
        upper = best.upper[start : rounds.stop].sum()
        lower = upper - (best.upper.sum() - best.lower.sum())
        optimum, played = Optimum(best.points[rounds].ravel(), lower, upper), self.claims.decisions
        self._check_optimum(DYNAMIC, start + 1, optimum, Stretches([model]), played[rounds].ravel())

    def _check_optimum(
        self, subject: str, number: int | None, best: Optimum, model: Stretches, played: Array
    ) -> None:
        """The library's point must earn the upper end, and no feasible point may beat the lower."""
        centre = played if best.points is None else best.points
        cost = self._cost(model, centre)
        if best.points is None:
            cost = Cost(float(best.upper), 0.0, abs(float(best.upper)))
        # A minimum of zero has no size, so it is judged beside the loss where it is ordinary.
        sizes = (self._cost(model, x).size for x in (played, np.zeros_like(played)))
        ordinary = min((each for each in sizes if each > 2 * cost.size), default=0.0)
        outcomes = [] if best.points is None else [self._judge_point(best, model, cost, ordinary)]
        if not (outcomes and outcomes[0] and outcomes[0].is_refuted):
            outcomes.append(self._judge_bracket(best, model, centre, cost, ordinary))
        for is_refuted, detail in filter(None, outcomes):
            findings = self.disagreements if is_refuted else self.unconfirmed
            findings.append(Finding(subject, number, detail))

    def _judge_point(
        self, best: Optimum, model: Stretches, cost: Cost, ordinary: float
    ) -> _Doubt | None:
        assert best.points is not None
        unit, found = max(cost.size, ordinary) / len(model.models), []
        for own, at in zip(model.models, model.places, strict=True):
            found.append(self._contains(own, best.points[at[: own.decided]], unit))
        if False in found:
            return _Doubt(True, "its point is outside the feasible set")
        inside = all(found)
        slack = max(self.tolerance * cost.size, cost.noise)
        # A point that may be outside the set may cost less than the minimum.
        if cost.value > best.upper + slack or (inside and cost.value < best.lower - slack):
            bracket = f"[{best.lower:.9g}, {best.upper:.9g}]"
            is_refuted = not self.responds or bool(cost.value < best.lower)
            return _Doubt(is_refuted, f"its point costs {cost.value:.9g}, outside {bracket}")
        return None if inside else _Doubt(False, "no solver could tell if its point is feasible")

    def _judge_bracket(
        self, best: Optimum, model: Stretches, centre: Array, cost: Cost, ordinary: float
    ) -> _Doubt | None:
        fine = max(cost.size, cost.noise / self.tolerance) or min(ordinary, 1.0) or 1.0
        is_zero = max(cost.size, cost.noise) <= _EVALUATION * self.tolerance * ordinary
        is_zero |= cost.size <= cost.noise and not ordinary
        doubt = "no solver gave an answer"
        # A coarser lens may suit a solver better. The coarsest confirms only a zero.
        for unit in [fine, _COARSER * fine] + [ordinary] * (ordinary > _COARSER * fine):
            view = Views(model, centre, unit)
            slack = self.tolerance * max(fine, _EVALUATION * unit)
            for answer in view.minima(self.solvers):
                self.used.add(answer.solver)
                value = self._cost(model, answer.point).value
                # A minimiser on the edge of a domain may be returned just beyond it.
                value = answer.value if value == np.inf else value
                doubt = f"{answer.solver} stopped at {value:.9g}, short of its accuracy"
                if value < best.lower - slack:
                    if claim := self._witness(view, answer, float(best.lower) - slack):
                        return _Doubt(True, f"{claim} {best.lower:.9g}")
                elif value > best.upper + slack or not answer.converged:
                    continue
                elif not all(lens.is_complete for lens in view.lenses):
                    return _Doubt(False, "it is too large to rule out a faint slope")
                elif is_zero or slack <= self.tolerance * cost.size:
                    return None
                else:
                    return _Doubt(False, f"{answer.solver} can confirm it only to {slack:.2g}")
        return _Doubt(False, doubt)

    def _witness(self, view: Views, answer: Answer, level: float) -> str | None:
        """A solver's claim to beat a level, once a point that is feasible bears it out."""
        model, centre = view.whole, view.centre
        tighter = (a for margin in _MARGINS for a in view.minima([answer.solver], margin))
        for each in chain([answer], tighter):
            cost, moved = self._cost(model, each.point), np.abs(each.point - centre)
            if cost.value + cost.noise < level and model.allow(each.point, _MET * moved):
                return f"{answer.solver} reaches {cost.value:.9g}, below the lower end"
        return None

    def _check_decision(self, t: int, model: Model) -> None:
        claims, paid = self.claims, abs(self.claims.losses[t])
        points = np.unique(np.r_[claims.decisions[t : t + 1], claims.played[t]], axis=0)
        if claims.is_feasible[t]:
            inside = [self._contains(model, x, paid if paid < np.inf else 0.0) for x in points]
            wrong = "outside" if False in inside else None
            if not wrong and None in inside:
                self.unconfirmed.append(Finding("decision", t + 1, "no solver could place it"))
        else:
            # Where the library says "outside", only a point inside to the letter refutes it.
            is_plain = model.flat.size == model.decided and paid < np.inf
            is_inside = is_plain and all(model.meets(model.limits, x) for x in points)
            wrong = "inside" if is_inside else None
        if wrong:
            self.disagreements.append(Finding("decision", t + 1, f"it is {wrong} the feasible set"))

    def _contains(self, model: Model, x: Array, unit: float) -> bool | None:
        """Whether x is feasible, or within the tolerance of a point that is; None if unknown."""
        leeway, has_auxiliary = self._leeway(model), model.flat.size > model.decided
        if not has_auxiliary and model.meets(model.feasible, x, leeway):
            return True
        lens = Lens(model, x, unit or 1.0)
        leeway = np.maximum(leeway, self.tolerance * lens.steps)
        # A smaller miss may be a solver's rounding: at a cone's tip, nothing else gives a size.
        doubtful = _MET * max(np.abs(x).max(), 1.0)
        if not has_auxiliary:
            if model.meets(model.feasible, x, leeway):
                return True
            return None if model.meets(model.feasible, x, leeway + doubtful) else False
        verdict = None
        for answer in View(lens).distances(self.solvers):
            self.used.add(answer.solver)
            miss = np.abs(answer.point - lens.centre)[: len(x)]
            if (miss <= leeway[: len(x)] + 4 * np.spacing(np.abs(x))).all():
                if model.meets(model.feasible, answer.point, leeway):
                    return True
            elif answer.converged and answer.value > np.sqrt(self.tolerance):
                verdict = False if miss.max() > doubtful else verdict
        return verdict

    def _moving(self, t: int) -> Cost:
        """What round t pays for moving: into the round, then from query to query."""
        played, model = self.claims.played, self.replica.move(t)
        path = np.r_[played[t - 1][-1:], played[t]] if t else played[t]
        costs = [self._evaluated(model, move) for move in np.diff(path, axis=0)]
        return Cost(*np.sum([Cost(0.0, 0.0, 0.0), *costs], axis=0))

    def _compare(self, subject: str, t: int, ours: float, theirs: Cost) -> None:
        is_solved = self.responds and subject == "loss"
        slack = (1.0 if is_solved else _EVALUATION) * self.tolerance * theirs.size + theirs.noise
        if not (ours == theirs.value or abs(ours - theirs.value) <= slack):
            detail = f"CVXPY gives {theirs.value:.12g}, and the library {ours:.12g}"
            # A solver may have missed the best response.
            is_refuted = not is_solved or theirs.value < ours
            findings = self.disagreements if is_refuted else self.unconfirmed
            findings.append(Finding(subject, t + 1, detail))

    def _cost(self, model: Model | Stretches, x: Array) -> Cost:
        """At a whole point, or at decisions with a solver's response; infinite if it has none."""
        if not self.responds or len(x) == model.size:
            return self._evaluated(model, x)
        whole, costs = Stretches([model]) if isinstance(model, Model) else model, []
        usual = float(np.abs(finite_part(self.claims.losses)).mean()) or 1.0
        for own, at in zip(whole.models, whole.places, strict=True):
            unit = usual * len(own.losses)
            costs.append(responded_cost(own, x[at[: own.decided]], unit, self.solvers))
        value, noise, size = np.sum(costs, axis=0).tolist()
        return Cost(value, noise + _EVALUATION * self.tolerance * usual, size)

    def _evaluated(self, model: Model | Stretches, x: Array) -> Cost:
        return model.cost(np.r_[x, np.zeros(model.size - len(x))], self._leeway(model))

    def _leeway(self, model: Model | Stretches) -> Array:
        own = np.resize(self.leeway, model.decided)
        return np.r_[own, np.zeros(model.size - model.decided)]
