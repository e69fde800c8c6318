"""Results, certificates and problems as plain text for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import FORECASTS, LOOKAHEAD, Constant, cause
from cvxonline.core.interval import Interval
from cvxonline.core.primitives import Array
from cvxonline.report.protocols import Certified, Reported

WIDTH = 100


def number(value: float) -> str:
    """A number with six digits, or a dash for None."""
    return "-" if value is None else f"{value:.6g}"


def bracketed(value: float, interval: Interval) -> str:
    """A measured value, and how far the true one can be from it."""
    if np.isinf(value):
        return number(value)
    if np.isinf(interval.upper):
        return f"{number(value)}  (at least; nothing proves an upper end)"
    return f"{number(value)}  (+/- {max(interval.upper - value, value - interval.lower):.1e})"


def attempt(describe: Callable[[], str]) -> str:
    """The text, or why what it describes is not defined."""
    try:
        return describe()
    except Error as error:
        return undefined(error)


def undefined(error: Error) -> str:
    """The first sentence of the reason why something is not defined."""
    return "undefined. " + cause(error) + "."


def facts(rows: Sequence[tuple[str, str]]) -> str:
    """Names with their values, aligned and wrapped."""
    width = max(len(name) for name, _ in rows) + 4
    fill = textwrap.TextWrapper(WIDTH, subsequent_indent=" " * width)
    return "\n".join(fill.fill(f"  {name}".ljust(width) + value) for name, value in rows)


def table(rows: Sequence[Sequence[str]], numeric: Sequence[int] = ()) -> list[str]:
    """Aligned lines; the columns in `numeric` are flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = (
        [(str.rjust if k in numeric else str.ljust)(cell, widths[k]) for k, cell in enumerate(row)]
        for row in rows
    )
    return [("  " + "  ".join(row)).rstrip() for row in cells]


def timing_rows(timing: Mapping[str, list[str]]) -> list[tuple[str, str]]:
    """What is known beforehand, what is decided, and what is chosen after the data."""
    return [(title, ", ".join(names) or "nothing") for title, names in timing.items()]


def regrets(result: Reported) -> dict[str, Callable[[], Array]]:
    """For each of a result's regrets, the name of its column and what gives each round's share."""

    def chosen(name: str) -> Array:
        return result._against(name).gaps("dynamic_regret")

    own = {each: partial(result.gaps, each) for each in ("static_regret", "dynamic_regret")}
    if result._rival is not None:
        return {_column(result._rival): own["dynamic_regret"]}
    return own | {_column(name): partial(chosen, name) for name in result._facts.comparators}


def _column(rival: str) -> str:
    return f"regret_against_{rival}"


def heading(column: str) -> str:
    """A column's name in words. A comparator's name stays as it was given."""
    return column.replace("_", " ", 2)


def measure_name(result: Reported, measure: str) -> str:
    """What a measure of this result is called."""
    is_chosen = result._rival is not None and measure == "dynamic_regret"
    return heading(_column(str(result._rival)) if is_chosen else measure)


def curve_name(result: Reported, measure: str) -> str:
    """The same for its running sum, which is a prefix's own regret only if rounds stand alone."""
    name = measure_name(result, measure)
    if measure == "static_regret":
        return "regret against the whole run's best point"
    is_whole = measure == "dynamic_regret" and is_linked(result) and result._rival is None
    return "regret against the whole run's best sequence" if is_whole else name


def is_linked(result: Reported) -> bool:
    """Whether the dynamic comparator is one best sequence, and not each round's minimiser."""
    return result.has_switching_cost or result._facts["looks_back"]


def result_facts(result: Reported) -> list[tuple[str, str]]:
    """The headline numbers of a result."""
    rows = [*timing_rows(result.timing), ("total loss", number(result.total_loss))]
    if result.missing:
        listed = textwrap.shorten(", ".join(map(str, result.missing)), 60, placeholder=" ...")
        rows.append(
            ("not arrived", f"{len(result.missing):,} of the losses, left out: t = {listed}")
        )
    if result.has_switching_cost:
        rows.append(("switching cost", number(result.total_switching_cost)))
    rows += [(name, number(total)) for name, total in result.total_charges.items()]
    for name in ("static_regret", "dynamic_regret"):
        rows.append((name.replace("_", " "), attempt(partial(_regret, result, name))))
    for name in ("violation", "signed_violation") * result.has_long_term:
        rows.append((name.replace("_", " "), number(getattr(result, name))))
    if result.has_switching_cost or result.feedback in (LOOKAHEAD, FORECASTS):
        rows.append(("competitive ratio", attempt(lambda: number(result.competitive_ratio))))
    path = attempt(
        lambda: f"P = {number(result.path_length)}, S = {number(result.squared_path_length)}"
    )
    rows.append(("comparator's path", path))
    for name in result._facts.comparators:
        rows.append((heading(_column(name)), attempt(partial(_chosen_regret, result, name))))
    return rows


def _regret(result: Reported, name: str) -> str:
    return bracketed(getattr(result, name), getattr(result.certificate, name))


def _chosen_regret(result: Reported, name: str) -> str:
    view = result._against(name)
    return f"{number(view.gaps('dynamic_regret').sum())}  (its P = {number(view.path_length)})"


def result_title(result: Reported) -> str:
    """Who played, and for how long."""
    notes = {"full": "", "clairvoyant": " (clairvoyant: it sees each loss before it plays)"}
    notes |= {"planning": "", LOOKAHEAD: " (it looks ahead)", FORECASTS: " (on forecasts)"}
    note = notes.get(result.feedback, f" ({result.feedback} feedback)")
    rounds = f"{result.rounds:,} round" + "s" * (result.rounds != 1)
    return f"{result.name}{note}, {rounds}"


def result_text(result: Reported) -> str:
    """Regrets, path lengths, and each theorem with its verdict."""
    try:
        certificate = certificate_text(result.certificate)
    except Error as error:
        certificate = f"Certificate: {undefined(error)}"
    return f"{result_title(result)}\n{facts(result_facts(result))}\n\n{certificate}"


def verdict_of(check: Any) -> str:
    """A check's verdict, with what takes away from it."""
    if check.is_vacuous:
        return f"{check.verdict}, vacuous"
    return check.verdict + ", as stated" * (check.verdict == "holds" and check.is_conditional)


def certificate_title(certificate: Certified) -> str:
    """The overall verdict, and the check that gave it."""
    check = certificate.deciding_check
    rival = "" if certificate.against is None else f" against {certificate.against}"
    return f"Certificate{rival}: {certificate.verdict}" + (
        f', by "{check.theorem}"' if check else ""
    )


def certificate_notes(certificate: Certified) -> list[str]:
    """What vacuous means, if a check is, and the constants that the checks used."""
    notes, check = [], certificate.deciding_check
    if any(each.is_vacuous for each in certificate.checks):
        notes.append("vacuous: any decisions at all would meet the bound")
    if check and check.verdict == "holds" and check.ceiling is None:
        notes.append(f'whether "{check.theorem}" is vacuous was not worked out')
    used = (c for each in certificate.checks if each.bound is not None for c in each.constants)
    path = (
        [] if certificate.against is None else [Constant("P", certificate.path_length, "measured")]
    )
    return [*notes, _constants(dict.fromkeys([*used, *path]))]


def check_rows(checks: Sequence[Any]) -> list[list[str]]:
    """A heading, then a row for each check."""
    rows = [["theorem", "on", "measured", "bound", "ratio", "verdict"]]
    for check in checks:
        measure = check.measure.removesuffix("_regret").replace("_", " ")
        ratio = "-" if check.ratio is None else f"{check.ratio:.3g}"
        numbers = number(check.measured), number(check.bound), ratio
        rows.append([check.theorem, measure, *numbers, verdict_of(check)])
    return rows


def certificate_text(certificate: Certified) -> str:
    """The overall verdict, each check, the constants that they used, and where they come from."""
    checks, lines = certificate.checks, [certificate_title(certificate)]
    if not checks:
        return lines[0] + " (the learner states no guarantee)"
    first, *rows = table(check_rows(checks), numeric=(2, 3, 4))
    lines.append(first)
    for k, (row, check) in enumerate(zip(rows, checks, strict=True)):
        lines.append(row)
        if check.reason and (k + 1 == len(checks) or checks[k + 1].reason != check.reason):
            lines += textwrap.wrap(
                check.reason, WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6
            )
    for note in certificate_notes(certificate):
        lines += textwrap.wrap(note, WIDTH, initial_indent="  ", subsequent_indent="  ")
    cited = [check for check in checks if check.source or check.formula]
    lines += ["", "Sources and bounds"] * bool(cited)
    for check in cited:
        title = f"{check.theorem}: {check.source}" if check.source else check.theorem
        lines += textwrap.wrap(title, WIDTH, initial_indent="  ", subsequent_indent="    ")
        for part in check.formula.replace(", for ", ",\nfor ").splitlines():
            lines += textwrap.wrap(part, WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 8)
    return "\n".join(lines).replace("\N{NO-BREAK SPACE}", " ")


def check_text(check: Any) -> str:
    """One check in full."""
    rows = [("on", check.measure.replace("_", " "))]
    rows += [row for row in (("source", check.source), ("formula", check.formula)) if row[1]]
    for each in check.assumptions:
        state = each.source if each.established else "NOT established"
        broken = f", first in round {each.first_round}" if each.first_round else ""
        rows.append(("assumes", f"{each.statement} ({state}{broken})"))
    if check.bound is not None:
        rows += [
            ("measured", f"{check.measured_interval:.9g}"),
            ("bound", f"{check.bound_interval:.9g}"),
            ("ratio", number(check.ratio)),
            ("allowance", f"{check.allowance:.1e} for rounding"),
        ]
    if check.ceiling is not None:
        rows.append(("ceiling", f"{number(check.ceiling)}, which any decisions would meet"))
    rows += [("constants", _constants(check.constants))] * bool(check.constants)
    rows += [("reason", check.reason)] * bool(check.reason)
    return f"{check.theorem}: {verdict_of(check)}\n{facts(rows)}".replace("\N{NO-BREAK SPACE}", " ")


def _constants(constants: Iterable[Constant]) -> str:
    texts = (f"{each.name} = {number(each.value)} ({each.source})" for each in constants)
    return ", ".join(text.replace(" ", "\N{NO-BREAK SPACE}") for text in texts)
