"""Everything that a result has to say, by name: worked out from a run, or held in a file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from cvxonline.core.arrays import quietly, read_only
from cvxonline.core.errors import Error, SolverError
from cvxonline.core.guarantee import SWITCHING_COST
from cvxonline.core.learner import Learner, describe
from cvxonline.core.primitives import Array
from cvxonline.core.threads import threads_for
from cvxonline.declaration.layout import Layout, Point
from cvxonline.declaration.model import Declaration
from cvxonline.declaration.names import ByVariable
from cvxonline.engine.executors import solve_comparator
from cvxonline.measures.chosen import feasible, read_comparators
from cvxonline.measures.intervals import growth_exponent
from cvxonline.regret import DYNAMIC, REGRETS, SIGNED_VIOLATION, STATIC, VIOLATION
from cvxonline.regret.checks import checks_of
from cvxonline.regret.chosen import Against
from cvxonline.regret.run import Run
from cvxonline.regret.violations import excesses
from cvxonline.saving.files import read_file, write_file
from cvxonline.saving.indexes import index_record, restore_index
from cvxonline.saving.wide import WideDecisions
from cvxonline.verification.others import Others

# A file has these under "certificate", and each of the next only if it is not empty or false.
_OF_CERTIFICATE = ("checks", *REGRETS)
_OPTIONAL = {"charges": dict, "total_charges": dict, "missing": list, "looks_back": bool}
# It has these, and "constraint_values", only if the problem has long-term constraints.
_NO_LONG_TERM = {"has_long_term": False, VIOLATION: 0.0, SIGNED_VIOLATION: 0.0}
# What differs against a chosen comparator. A file has these for each, under "comparators".
_OF_COMPARATOR = (
    "checks",
    DYNAMIC,
    "dynamic_gaps",
    "dynamic_exponent",
    "path_length",
    "squared_path_length",
)


class Facts:
    """A plain record. A fact that is undefined is the error that says why.

    Args:
        known: The facts at hand. With a "run" and a "declaration", the others follow from those.
        lacking: The message for any other.
    """

    def __init__(self, known: dict[str, Any], lacking: str = "") -> None:
        self.known, self._lacking = known, lacking
        self._views: dict[str, Facts] = {}

    @staticmethod
    def of(run: Run, declaration: Declaration, **known: object) -> Facts:
        """The facts of a run, each worked out on first use."""
        if run.instance.memory:
            declaration = declaration.with_data(run.instance.data)
        return Facts({"run": run, "declaration": declaration, **known})

    @cached_property
    def wide(self) -> WideDecisions | None:
        """The decisions of a sparse run, if they are too many to build unasked."""
        if (run := self.known.get("run")) is None:
            return self.known.get("wide")
        layout = self.known["declaration"].layout
        return WideDecisions.of(run.played.trail, layout) if run.is_wide else None

    @property
    def comparators(self) -> Mapping[str, Any]:
        """What is kept of each chosen comparator, by name."""
        if "run" in self.known:
            return self.known["declaration"].comparators
        return self.known.get("comparators", {})

    @quietly
    def against(self, rival: str | Point) -> Facts:
        """The same with a name's points, or any feasible ones, as the dynamic comparator.

        It has two more facts: that name as "against", and the "points" by variable.
        """
        if not isinstance(rival, str):
            declaration, name = self["declaration"], "the points given"
            return self._against(name, read_comparators({name: rival}, declaration)[name])
        if rival not in self.comparators:
            # Without the rounds there is no comparator of any kind, and this says why.
            _ = self["loss_values"]
            names = ", ".join(map(repr, self.comparators)) or "none"
            raise Error(
                f"There is no comparator {rival!r}. They are named in co.Problem's comparators=, "
                f"which has {names}."
            )
        if rival not in self._views:
            self._views[rival] = self._against(rival, self.comparators[rival])
        return self._views[rival]

    def _against(self, name: str, kept: Array | dict[str, Any] | Error) -> Facts:
        if isinstance(kept, Error):
            raise type(kept)(*kept.args)
        known = {key: each for key, each in self.known.items() if key not in _OF_COMPARATOR}
        if not isinstance(kept, dict):
            points = feasible(name, kept, known["run"].instance)
            named = by_name(known["declaration"].layout, points)
            kept = {"run": Against(known["run"], points), "points": named}
        shapes = {key: (self["rounds"], *each.shape[1:]) for key, each in kept["points"].items()}
        rows = {key: np.broadcast_to(kept["points"][key], shape) for key, shape in shapes.items()}
        return Facts(known | kept | {"against": name, "named_minimisers": rows}, self._lacking)

    def shaped(self, named: dict[str, Array]) -> Point:
        """Points by name as the user knows them: an array, or a dict by variable if it can be."""
        if len(named) == 1:
            return next(iter(named.values()))
        if "run" not in self.known:
            return dict(named)
        variables = self.known["declaration"].layout.variables
        return ByVariable(zip(variables, named.values(), strict=True))

    @quietly
    def __getitem__(self, name: str) -> Any:
        if name in ("decisions", "named") and self.wide is not None:
            return self.shaped(self.wide.named) if name == "decisions" else self.wide.named
        if name in self.known or "run" not in self.known:
            value = self.known.get(name, Error(self._lacking))
            if isinstance(value, Error):
                raise type(value)(*value.args)
            return _protected(value)
        run, layout = self.known["run"], self.known["declaration"].layout
        if name == "decisions":
            return layout.shaped(read_only(run.decisions))
        if name == "timing":
            return self.known["declaration"].timing
        if name == "others":
            declaration = self.known["declaration"]
            others = Others(declaration, run.decisions)
            return self.known.setdefault(name, others)
        with threads_for(layout.dimension):
            value = _SAVED[name](run, layout)
        if name == "checks":
            self.known[name] = value
        return value


def _protected(value: object) -> object:
    if isinstance(value, dict):
        return type(value)({key: _protected(each) for key, each in value.items()})
    return read_only(value) if isinstance(value, np.ndarray) else value


def by_name(layout: Layout, flat: Array) -> dict[str, Array]:
    """Flat points by the names of the variables."""
    return {name: layout.extract(flat, k) for k, name in enumerate(layout.names)}


def feedback_name(learner: Learner, given: str | None) -> str:
    """The name of the run's feedback, then that of the learner's own kind unless it is full."""
    is_said = learner.feedback in ("full", "lookahead")
    return (given if is_said else f"{given}, {learner.feedback}") if given else learner.feedback


def _compared(run: Run) -> Run:
    """The run, after solving its dynamic comparator under a progress bar."""
    if not run.is_against_chosen:
        run.require_dense()
        solve_comparator(run.instance)
    return run


def _charges(run: Run) -> dict[str, Array]:
    return {name: read_only(each) for name, each in run.charges.items() if name != SWITCHING_COST}


def _competitive_ratio(run: Run, _: Layout) -> float:
    comparator = _compared(run).comparator(DYNAMIC)
    if not comparator.lower.sum() > 0:
        raise Error(
            "The best sequence's total cost is not positive, so no ratio to it has meaning."
        )
    return float(run.costs.sum() / comparator.values.sum())


def _outlines(run: Run, layout: Layout) -> list[Array]:
    """In the plane, points around the set, or around the first and the last set."""
    if [sum(v.size for v in layout.variables), layout.dimension] != [2, 2]:
        return []
    instance, decisions = run.instance, run.decisions
    angles = np.linspace(0.0, 2 * np.pi, 180, endpoint=False) + 0.01
    circle, outlines = np.column_stack([np.cos(angles), np.sin(angles)]), []
    for position in (0, run.rounds - 1) if instance.sets_move else (0,):
        domain = instance.sets.at(position).fresh()
        # From afar, the nearest points of a set go round its boundary and find its corners.
        reach = max(domain.size, np.abs(decisions - domain.center).max())
        outlines.append(domain.project_many(domain.center + 30 * reach * circle))
    return outlines


# The keys are the file format.
_SAVED: dict[str, Callable[[Run, Layout], object]] = {
    "name": lambda run, _: describe(run.learner),
    "feedback": lambda run, _: feedback_name(run.learner, run.played.feedback),
    "rounds": lambda run, _: run.rounds,
    "index": lambda run, _: run.losses.labels,
    "oracle_calls": lambda run, _: run.played.calls,
    "seconds": lambda run, _: run.played.seconds,
    "trace": lambda run, _: _protected(run.trace),
    "state": lambda run, _: run.state,
    "has_switching_cost": lambda run, _: run.instance.costs is not None,
    "looks_back": lambda run, _: run.instance.memory is not None,
    "missing": lambda run, _: list(run.missing),
    "loss_values": lambda run, _: read_only(run.loss_values),
    "switching_costs": lambda run, _: read_only(run.switching_costs),
    "charges": lambda run, _: _charges(run),
    "total_loss": lambda run, _: float(run.loss_values.sum()),
    "total_switching_cost": lambda run, _: float(run.switching_costs.sum()),
    "total_charges": lambda run, _: {k: float(v.sum()) for k, v in _charges(run).items()},
    "has_long_term": lambda run, _: run.has_long_term,
    "constraint_values": lambda run, _: read_only(run.constraint_values),
    VIOLATION: lambda run, _: float(excesses(run.constraint_values, VIOLATION)[-1]),
    SIGNED_VIOLATION: lambda run, _: float(excesses(run.constraint_values, SIGNED_VIOLATION)[-1]),
    "next_decision": lambda run, layout: layout.shaped(run.played.iterates[-1].copy()),
    "competitive_ratio": _competitive_ratio,
    "path_length": lambda run, _: float(_compared(run).moves.sum()),
    "squared_path_length": lambda run, _: float(_compared(run).moves @ run.moves),
    "dynamic_exponent": lambda run, _: growth_exponent(run, DYNAMIC),
    "names": lambda _, layout: layout.names,
    "named": lambda run, layout: by_name(layout, read_only(run.decisions)),
    "named_minimisers": lambda run, layout: by_name(layout, _compared(run).minimisers),
    "static_gaps": lambda run, _: run.gaps(STATIC),
    "dynamic_gaps": lambda run, _: _compared(run).gaps(DYNAMIC),
    "outlines": _outlines,
    "checks": lambda run, _: checks_of(run),
    "static_regret": lambda run, _: run.regret(STATIC),
    "dynamic_regret": lambda run, _: run.regret(DYNAMIC),
}


def write_result(path: str | PathLike[str], facts: Facts) -> None:
    """Save a result. What is undefined is saved as the error that says why."""
    wide = {} if facts.wide is None else {"named": None, "wide": facts.wide.parts()}
    content = {name: value_or_error(facts, name) for name in _SAVED if name not in wide} | wide
    if timing := facts["timing"]:
        content["timing"] = timing
    others = value_or_error(facts, "others")
    if isinstance(others, Mapping) and others:
        content["others"] = {name: value_or_error(others, name) for name in others}
    if facts.comparators:
        content["comparators"] = {name: _comparator(facts, name) for name in facts.comparators}
    content["index"] = index_record(facts["index"])
    if isinstance(following := content["next_decision"], dict):
        content["next_decision"] = dict(zip(facts["names"], following.values(), strict=True))
    content["certificate"] = {name: content.pop(name) for name in _OF_CERTIFICATE}
    if not content["total_charges"]:
        del content["charges"]
    content = {name: each for name, each in content.items() if name not in _OPTIONAL or each}
    for name in () if facts["has_long_term"] else (*_NO_LONG_TERM, "constraint_values"):
        del content[name]
    write_file(path, "result", content)


def _comparator(facts: Facts, name: str) -> dict[str, object] | Error:
    try:
        view = facts.against(name)
    except Error as error:
        return error
    return {key: value_or_error(view, key) for key in (*_OF_COMPARATOR, "points")}


def read_result(path: str | PathLike[str]) -> Facts:
    """The facts in a file."""
    content: dict[str, Any] = {name: empty() for name, empty in _OPTIONAL.items()}
    content |= {"others": {}, "timing": {}}
    content |= _NO_LONG_TERM | read_file(path, "result")
    content.setdefault("constraint_values", np.zeros((content["rounds"], 0)))
    content |= content.pop("certificate")
    if "wide" in content:
        content["wide"] = WideDecisions.restored(content["wide"])
    named = content["named"]
    is_single = isinstance(named, dict) and len(named) == 1
    decisions = next(iter(named.values())) if is_single else named
    return Facts(
        content | {"index": restore_index(content["index"]), "decisions": decisions},
        "A loaded result holds its numbers, but not the problem that this needs. Declare the "
        "problem and run it again.",
    )


def value_or_error(facts: Facts | Mapping[str, Array], name: str) -> object:
    """A fact, or the error that says why it is undefined."""
    try:
        return facts[name]
    except Error as error:
        return error
    except Exception as error:
        # The rounds played matter more than whatever a solver or a learner's bound tripped over.
        what = name.replace("_", " ")
        return SolverError(f"The {what} could not be worked out: {type(error).__name__}: {error}")
