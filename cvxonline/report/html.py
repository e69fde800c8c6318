"""Results, certificates and comparisons as tables in a notebook. All text is escaped."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from html import escape

from cvxonline.core.errors import Error
from cvxonline.report.protocols import Certified, Reported
from cvxonline.report.text import (
    certificate_notes,
    certificate_title,
    check_rows,
    result_facts,
    result_title,
    undefined,
)

# Notebooks typeset text between dollar signs, unless it is inside one of these classes.
_LITERAL = '<div class="tex2jax_ignore mathjax_ignore">{}</div>'


def block(title: str, *parts: str) -> str:
    """A title over some HTML."""
    return _LITERAL.format(f"<p><strong>{_text(title)}</strong></p>" + "".join(parts))


def note(text: str) -> str:
    """A line of small print, if there is any."""
    return f"<p><small>{_text(text)}</small></p>" if text else ""


def table(
    rows: Sequence[Sequence[str]], numeric: Collection[int] = (), has_heading: bool = True
) -> str:
    """A table; the columns in `numeric` are flush right."""

    def line(row: Sequence[str], tag: str) -> str:
        sides = ("right" if k in numeric else "left" for k in range(len(row)))
        cells = (
            f'<{tag} style="text-align: {side}">{_text(cell)}</{tag}>'
            for side, cell in zip(sides, row, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    heading = f"<thead>{line(rows[0], 'th')}</thead>" if has_heading else ""
    body = "".join(line(row, "td") for row in rows[has_heading:])
    return f"<table>{heading}<tbody>{body}</tbody></table>"


def result_html(result: Reported) -> str:
    """What `print(result)` says."""
    facts = table(result_facts(result), has_heading=False)
    return block(result_title(result), facts, certificate_html(result.certificate))


def certificate_html(certificate: Certified) -> str:
    """What `print(certificate)` says."""
    try:
        checks, title = certificate.checks, certificate_title(certificate)
    except Error as error:
        return block(f"Certificate: {undefined(error)}")
    if not checks:
        return block(title, note("The learner states no guarantee."))
    rows, reasons = check_rows(checks), ["reason", *(check.reason for check in checks)]
    if any(reasons[1:]):
        rows = [[*row, reason] for row, reason in zip(rows, reasons, strict=True)]
    parts = [table(rows, numeric=(2, 3, 4)), *map(note, certificate_notes(certificate))]
    if cited := [[c.theorem, c.source, c.formula] for c in checks if c.source or c.formula]:
        parts.append(table([["theorem", "source", "formula"], *cited]))
    return block(title, *parts)


def _text(text: str) -> str:
    # JupyterLab ignores those classes, but finds no pair of dollar signs across elements.
    return escape(text).replace("$", "<span>$</span>")
