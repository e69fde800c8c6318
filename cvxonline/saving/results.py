"""Everything that a result has to say, as the content of a file."""

from __future__ import annotations

from os import PathLike
from typing import Any

from cvxonline.core.errors import Error, SolverError
from cvxonline.saving.files import read_file, write_file
from cvxonline.saving.indexes import index_record, restore_index

# The attributes of a result, and of its certificate, that a file holds.
OF_RESULT = (
    *("name", "feedback", "rounds", "index", "oracle_calls", "seconds", "trace", "state"),
    *("has_switching_cost", "loss_values", "switching_costs", "total_loss", "total_switching_cost"),
    *(
        "next_decision",
        "competitive_ratio",
        "path_length",
        "squared_path_length",
        "_dynamic_exponent",
    ),
    *("_names", "_named", "_named_minimisers", "_static_gaps", "_dynamic_gaps", "_outlines"),
)
OF_CERTIFICATE = ("checks", "static_regret", "dynamic_regret")


def write_result(path: str | PathLike[str], result: Any) -> None:
    """Save a result. What is undefined is saved as the error that says why."""
    content = {name.lstrip("_"): _value(result, name) for name in OF_RESULT}
    content["index"] = index_record(result.index)
    if isinstance(following := content["next_decision"], dict):
        content["next_decision"] = dict(zip(result._names, following.values(), strict=True))
    content["certificate"] = {name: _value(result.certificate, name) for name in OF_CERTIFICATE}
    write_file(path, "result", content)


def read_result(path: str | PathLike[str]) -> dict[str, Any]:
    """A saved result's attributes by name, and under "certificate" those of its certificate."""
    content = read_file(path, "result")
    known = {name: content[name.lstrip("_")] for name in (*OF_RESULT, "certificate")}
    named = known["_named"]
    is_single = isinstance(named, dict) and len(named) == 1
    decisions = next(iter(named.values())) if is_single else named
    return known | {"index": restore_index(content["index"]), "decisions": decisions}


def _value(holder: Any, name: str) -> Any:
    try:
        return getattr(holder, name)
    except Error as error:
        return error
    except Exception as error:
        # The rounds played matter more than whatever a solver or a learner's bound tripped over.
        what = name.strip("_").replace("_", " ")
        return SolverError(f"The {what} could not be worked out: {type(error).__name__}: {error}")
