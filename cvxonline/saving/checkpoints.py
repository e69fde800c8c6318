"""All that a live run needs in order to go on, and its form in a file."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.learner import Learner, describe
from cvxonline.declaration.alignment import Orders
from cvxonline.declaration.labels import date_of
from cvxonline.declaration.sequences import structure
from cvxonline.declaration.tables import long_axes
from cvxonline.declaration.trees import label
from cvxonline.engine.loop import leaves
from cvxonline.engine.player import Mark, Player
from cvxonline.live.forms import Data, Form, make_leaf
from cvxonline.live.history import History, Part, Stretch
from cvxonline.live.intake import Intake
from cvxonline.live.opening import Start, open_round
from cvxonline.model.template import Template
from cvxonline.saving.files import FileError, read_file, write_file
from cvxonline.saving.fingerprints import learner_fingerprint, problem_fingerprint
from cvxonline.saving.indexes import index_of, index_record, restore_index
from cvxonline.saving.recipes import builder

_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_BY_PARAMETER = ("announced", "first", "limits")


@dataclass(frozen=True)
class Checkpoint:
    """A live run between two rounds.

    Attributes:
        start: How it began.
        intake: The problem, with the parameters observed so far.
        history: The rounds played.
        player: The player after the last of them, or None before the first.
        seconds: How long they took.
        announced: What is known of the coming round.
        is_shown: Whether the coming round's decision has been given out.
        first: The first round's data for the set and the switching cost, which `init` may use.
        limits: The last round's data for the set, to which the warm starts belong.
        orders: The labels of the parameters and the variables.
        date: The latest date among the rounds' labels.
    """

    start: Start
    intake: Intake
    history: History
    player: Player | None = None
    seconds: float = 0.0
    announced: Data = field(default_factory=dict)
    is_shown: bool = False
    first: Data = field(default_factory=dict)
    limits: Data = field(default_factory=dict)
    orders: Orders = field(default_factory=Orders)
    date: Any = None


def write_checkpoint(path: str | PathLike[str], point: Checkpoint) -> None:
    """Save a live run."""
    intake, start, history = point.intake, point.start, point.history
    rounds, keys = point.player.rounds if point.player else 0, list(intake.parameters)
    content = {
        "problem": problem_fingerprint(intake.template.declaration, intake.template.solver),
        "learner": learner_fingerprint(start.learner, rounds),
        "name": describe(start.learner),
        "rounds": rounds,
        "seconds": point.seconds,
        "x0": start.x0,
        "seeded": start.rng.bit_generator.state,
        "sparse": _by_place(intake.kinds, keys),
        "shown": point.is_shown,
        **{name: _by_place(getattr(point, name), keys) for name in _BY_PARAMETER},
        "orders": _orders_record(point.orders, intake),
        "date": index_record(index_of([point.date])),
        "keeps": history.keeps,
        "totals": history.totals,
        "counted": history.counted,
    }
    if point.player:
        mark = Mark(*point.player.mark())
        content["player"] = mark._asdict() | {"state": dict(leaves(mark.state))}
        content["rng"] = point.player.rng.bit_generator.state
        content["history"] = _stretch_record(history.whole(intake), intake)
    write_file(path, "live run", content)


def read_checkpoint(path: str | PathLike[str], original: Template, learner: Learner) -> Checkpoint:
    """Load a live run, if it is one of this problem and this learner."""
    content = read_file(path, "live run")
    intake = _intake(path, content, original)
    if content["learner"] != learner_fingerprint(learner, content["rounds"]):
        own, saved = describe(learner), content["name"]
        difference = f"{saved}, not {own}" if own != saved else f"{own} with other settings"
        raise FileError(
            f"{path} is a run of another learner: {difference}. Resume it with the same learner, "
            "or begin anew with problem.start."
        )
    if "columns" in content:
        content |= _from_version_1(content, intake)
    keys = list(intake.parameters)
    given: dict[str, Any] = {name: _by_key(content[name], keys) for name in _BY_PARAMETER}
    dates = restore_index(content["date"])
    given |= {
        "orders": _orders(content["orders"], intake),
        "date": None if dates is None else dates[0],
    }
    start = Start(learner, content["x0"], _generator(content["seeded"]))
    player, stretches = None, list[Stretch]()
    if content["rounds"]:
        player = _player(path, content["player"], start, intake, given["first"], given["limits"])
        player.rng.bit_generator.state = content["rng"]
        stretches.append(_stretch(content["history"], intake))
    history = History(content["keeps"], tuple(stretches), content["totals"], content["counted"])
    return Checkpoint(
        start, intake, history, player, content["seconds"], is_shown=content["shown"], **given
    )


def _by_place(values: Mapping[int, Any], keys: list[int]) -> list[Any]:
    """Ids mean nothing in another process, so a file goes by position."""
    return [values.get(key) for key in keys]


def _by_key(values: list[Any], keys: list[int]) -> dict[int, Any]:
    return {key: value for key, value in zip(keys, values, strict=False) if value is not None}


def _leaves(intake: Intake) -> list[int]:
    return [*intake.parameters, *map(id, intake.layout.variables)]


def _orders_record(orders: Orders, intake: Intake) -> list[dict[str, Any]]:
    places = _leaves(intake)
    return [
        {
            "leaf": places.index(key),
            "axis": axis,
            "labels": index_record(labels),
            "announced": (key, axis) in orders.current,
        }
        for (key, axis), labels in orders.seen.items()
    ]


def _orders(saved: list[dict[str, Any]], intake: Intake) -> Orders:
    places = _leaves(intake)
    by_axis = {(places[each["leaf"]], each["axis"]): each for each in saved}
    return Orders(
        {axis: restore_index(each["labels"]) for axis, each in by_axis.items()},
        frozenset(axis for axis, each in by_axis.items() if each["announced"]),
    )


def _from_version_1(content: dict[str, Any], intake: Intake) -> dict[str, Any]:
    """`orders` and `date` for a file that has only the labels of each last axis, as text."""
    orders = []
    pairs = zip(intake.parameters.values(), content["columns"], strict=True)
    for place, (parameter, texts) in enumerate(pairs):
        for axis in long_axes(parameter.shape)[-1:]:
            if texts and len(texts) == parameter.shape[axis]:
                are_counts = all(re.fullmatch(r"0|-?[1-9][0-9]*", each) for each in texts)
                labels = index_record(index_of(list(map(int, texts)) if are_counts else texts))
                orders.append({"leaf": place, "axis": axis, "labels": labels, "announced": False})
    index = restore_index(content["history"]["labels"]) if content["rounds"] else None
    dates = [each for each in map(date_of, () if index is None else index) if each is not None]
    return {"orders": orders, "date": index_record(index_of(dates[-1:]))}


def _intake(path: Any, content: dict[str, Any], original: Template) -> Intake:
    declaration = original.declaration
    kinds = _by_key(content["sparse"], list(map(id, declaration.parameters)))
    own = problem_fingerprint(declaration, original.solver, set(kinds))
    if differing := [part for part, digest in own.items() if content["problem"][part] != digest]:
        unset = [p for p in declaration.parameters if id(p) in declaration.data.arrays]
        constants = [label(p) for p in unset if id(p) not in kinds]
        hint = f" In the file, {constants[0]} is a constant." if constants else ""
        raise FileError(
            f"{path} is a run of another problem, which differs in its {' and '.join(differing)}."
            f"{hint} Declare the problem as it was, or begin anew with problem.start."
        )
    return Intake(original, kinds)


def _generator(state: dict[str, Any]) -> np.random.Generator:
    if state["bit_generator"] not in _GENERATORS:
        raise FileError(f"A run seeded with a {state['bit_generator']} cannot be resumed.")
    bits = getattr(np.random, state["bit_generator"])(0)
    bits.state = state
    return np.random.Generator(bits)


def _player(
    path: Any, saved: dict[str, Any], start: Start, intake: Intake, first: Data, limits: Data
) -> Player:
    """Begin as the run did, which gives the state its classes, and then put the numbers back."""
    with np.errstate(all="ignore"):
        player = open_round(start, None, intake, first).player
        player = open_round(start, player, intake, limits).player
    saved = saved | {"state": _with_leaders_roots(saved["state"], dict(leaves(player.state)))}
    if [name for name, _ in leaves(player.state)] != list(saved["state"]):
        raise FileError(
            f"The state in {path} has other fields than {describe(start.learner)} keeps now: "
            f"{', '.join(saved['state'])}. Resume it with the code that saved it."
        )
    state = _refilled(player.state, iter(saved["state"].values()))
    player.restore(Mark(**saved | {"state": state}))
    return player


def _with_leaders_roots(saved: dict[str, Any], fresh: dict[str, Any]) -> dict[str, Any]:
    """Bring up to date each `FollowTheLeader` that has no `root`, and a `slope` at its origin."""
    state: dict[str, Any] = {}
    for name, value in saved.items():
        owner = name.removesuffix("curvature")
        if owner + "root" in fresh.keys() - saved.keys() and owner + "slope" in saved:
            tilt = saved[owner + "slope"] - value @ saved[owner + "origin"]
            state |= {owner + "root": 0 * fresh[owner + "root"], name: value, owner + "tilt": tilt}
        elif name in fresh or name.removesuffix("slope") + "tilt" not in state:
            state[name] = value
    return state


def _refilled(state: Any, values: Any) -> Any:
    own = [_refilled(each, values) if isinstance(each, tuple) else next(values) for each in state]
    return state._make(own) if hasattr(state, "_fields") else tuple(own)


def _stretch_record(stretch: Stretch, intake: Intake) -> dict[str, Any]:
    parts = []
    for form, rounds, data in stretch.parts:
        values = _by_place(data, form.keys if form else list(intake.parameters))
        if form:
            _require_rebuilt(form, values, intake)
        parts.append({"recipe": form and form.recipe, "rounds": rounds, "data": values})
    return vars(stretch) | {
        "parts": parts,
        "shared": _by_place(stretch.shared, list(intake.parameters)),
        "labels": index_record(index_of(stretch.labels)),
    }


def _stretch(saved: dict[str, Any], intake: Intake) -> Stretch:
    keys, parts = list(intake.parameters), []
    for part in saved["parts"]:
        form = None
        if part["recipe"]:
            first = [values[[0]] for values in part["data"]]
            template = _template(part["recipe"], first, intake)
            form = intake.form_of(template, *structure(template), first)
        parts.append(Part(form, part["rounds"], _by_key(part["data"], form.keys if form else keys)))
    index = restore_index(saved["labels"])
    labels = [None] * len(saved["decisions"]) if index is None else list(index)
    shared = _by_key(saved["shared"], keys)
    return Stretch(parts, shared, saved["decisions"], saved["queried"], saved["scalars"], labels)


def _template(recipe: Any, values: list[Any], intake: Intake) -> Any:
    return builder(recipe)(lambda leaf: make_leaf(leaf, values, intake.layout))


def _require_rebuilt(form: Form, data: list[Any], intake: Intake) -> None:
    """Find out now, and not on resuming, if an atom cannot be made again from its settings."""
    try:
        _template(form.recipe, [values[[0]] for values in data], intake)
    except (TypeError, ValueError) as error:
        raise Error(
            f"An observed expression cannot be saved, since one of its atoms cannot be made again "
            f"from its arguments and get_data(): {error}. Declare the loss with parameters."
        ) from None
