"""Write the tables of atoms and of sets from the code: `python docs/tables.py`."""

import inspect
import re
from pathlib import Path

import cvxpy as cp
import numpy as np

import cvxonline as co
from cvxonline.losses.rules import REFUSALS, RULES

SPELLINGS = """
[]
[cp.abs(x) <= 1]
[cp.norm(x - 1) <= 2]
[cp.norm1(x) <= 1]
[cp.quad_form(x, P) <= 1]
[x >= 0, cp.sum(x) == 1]
[x >= 0, x <= 0.4, cp.sum(x) == 1]
[cp.abs(x) <= 1, P[0] @ x <= 1]
[P[0] @ x <= 1]
[cp.abs(P[0] @ x) <= 1]
[P[:2] @ x == 1]
[cp.norm(x[:3]) <= x[3]]
[S >> 0]
[S >> 0, cp.trace(S) == 1]
[S >> 0, S << np.eye(3)]
[cp.normNuc(M) <= 1]
[cp.sigma_max(M) <= 1]
[cp.norm(x[:2]) <= 1, cp.abs(x[2:]) <= 1]
[P @ x <= 1, x >= 0]
[cp.norm(x) <= 1, x >= 0]
"""


def _name(atom):
    return f"`{atom.__name__}`"


def _summary(entry):
    return inspect.getdoc(entry).split("\n\n")[0].replace("\n", " ").replace("|", "&#124;")


def atoms_table():
    by_rule, by_reason = {}, {}
    for atom, entry in RULES.items():
        if atom.__module__.startswith("cvxpy"):
            by_rule.setdefault(entry, []).append(_name(atom))
    for atom, reason in REFUSALS.items():
        by_reason.setdefault(reason, []).append(_name(atom))
    lines = ["| CVXPY class | family | rule |", "|---|---|---|"]
    for entry, names in by_rule.items():
        family = entry.__module__.rpartition(".")[2].replace("_", " ")
        lines.append(f"| {', '.join(names)} | {family} | {_summary(entry)} |")
    lines += ["", "| refused | because |", "|---|---|"]
    return lines + [f"| {', '.join(names)} | {reason} |" for reason, names in by_reason.items()]


def sets_table():
    variables = {
        "x": cp.Variable(4),
        "S": cp.Variable((3, 3), symmetric=True),
        "M": cp.Variable((2, 3)),
    }
    lines = [
        "| constraints | recognised as | projection | diameter, at most |",
        "|---|---|---|--:|",
    ]
    for spelling in SPELLINGS.strip().splitlines():
        constraints = eval(spelling, {"cp": cp, "np": np, "P": np.eye(4) + 1, **variables})
        variable = constraints[0].variables()[0] if constraints else variables["x"]
        domain = co.Problem(cp.sum(variable), constraints).domain
        lines.append(f"| `{spelling}` | {domain.name} | {domain.route} | {domain.diameter:.3g} |")
    return lines


def pages():
    """Each page's path, and its text with the table up to date."""
    for name, table in (("atoms.md", atoms_table), ("sets.md", sets_table)):
        path = Path(__file__).with_name(name)
        before, _, after = re.split("<!-- (?:begin|end) table -->", path.read_text())
        yield (
            path,
            "\n".join(
                [before + "<!-- begin table -->", "", *table(), "", "<!-- end table -->" + after]
            ),
        )


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
