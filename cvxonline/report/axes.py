"""What all figures share: the axes, the axis of time, line styles and literal labels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cvxonline.core.primitives import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import Index

# Okabe and Ito's colours, in an order that alternates dark and light.
COLOURS = ("#000000", "#E69F00", "#0072B2", "#CC79A7", "#009E73", "#56B4E9", "#D55E00", "#999999")
_MARKERS = ("o", "s", "^", "D", "v", "P", "X")
_DASHES = ("-", "--", "-.", ":")
_LEGENDS: dict[str, dict[str, Any]] = {
    "inside": {"loc": "best"},
    "beside": {"loc": "center left", "bbox_to_anchor": (1.0, 0.5), "frameon": False},
    "below": {
        "loc": "upper center",
        "bbox_to_anchor": (0.5, 0.0),
        "frameon": False,
        "ncols": 2,
        "borderaxespad": 4.0,
    },
}


def axes(ax: Axes | None) -> Axes:
    """The user's axes, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(7.0, 4.2), layout="constrained")[1]


def timeline(ax: Axes, index: Index | None, rounds: int) -> Array:
    """Label the horizontal axis, and give each round's place on it: its date, or its number."""
    from matplotlib import dates, ticker

    times = _dates(index)
    if times is None:
        ax.set_xlabel("round")
        ax.xaxis.set_major_locator(
            ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        )
        return np.arange(1, rounds + 1)
    locator = dates.AutoDateLocator(tz=times.tz)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=times.tz))
    ax.set_xlabel(literal(getattr(index, "name", None) or ""))
    return (times if times.tz is None else times.tz_convert(None)).to_numpy()


def marked(number: int, rounds: int) -> dict[str, Any]:
    """The colour and the marker of a series; the marker tells it apart without colour."""
    gap = max(rounds // 8, 1)
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "markevery": (number * gap // 5 % gap, gap),
        "markersize": 4.5,
    }


def dashed(number: int) -> str:
    """The line style of a series."""
    return _DASHES[number % len(_DASHES)]


def literal(name: object) -> str:
    """A user's name, such that matplotlib neither typesets nor hides it."""
    text = str(name).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def finish(ax: Axes, title: str, vertical: str, legend: str = "inside") -> Axes:
    """Add the title, the label of the vertical axis and the legend, and return the axes."""
    ax.set_title(literal(title), fontsize="medium", wrap=True)
    ax.set_ylabel(literal(vertical))
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small", handlelength=3.0, handleheight=1.2, **_LEGENDS[legend])
    return ax


def _dates(index: Index | None) -> Index | None:
    """The index as dates, if it is dates in order."""
    if index is None:
        return None
    import pandas as pd

    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    elif index.inferred_type in ("date", "datetime"):
        index = pd.to_datetime(index, utc=True)
    is_dates = isinstance(index, pd.DatetimeIndex) and index.is_monotonic_increasing
    return index if is_dates else None
