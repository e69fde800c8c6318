"""Figures of one run. Each can be read without colour."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.primitives import Array
from cvxonline.report.axes import COLOURS, axes, finish, literal, marked, plain_ticks, timeline
from cvxonline.report.protocols import Reported
from cvxonline.report.tables import entries
from cvxonline.report.text import curve_name, is_linked, measure_name, result_title

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_MOST_LINES, _MOST_LAYERS = 3, 8
_HATCHES = ("", "///", "...", "\\\\\\", "xx", "--", "||", "oo")
_LAYER: dict[str, Any] = {"edgecolor": "0.25", "linewidth": 0.3, "hatch_linewidth": 0.4}
_HOLLOW: dict[str, Any] = {
    "linestyle": "",
    "markerfacecolor": "none",
    "markersize": 3,
    "markeredgewidth": 0.6,
    "markevery": None,
}
_FAR_ABOVE, _CROWDED = 15, 300
# What would make the axis this many times as tall as the curves goes off it, lest they look flat.
_TALLEST = 4
# Anything below this share of the largest value is rounding, and is not drawn.
_INVISIBLE = 1e-9


def plot_regret(result: Reported, only: str | None, ax: Axes | None, vacuous: bool) -> Axes:
    """Each regret that is defined, under its tightest bound; a vacuous one only if `vacuous`."""
    curves, reason = {}, None
    both = ["dynamic_regret", *["static_regret"] * (result._rival is None)]
    for measure in both if only is None else [only]:
        try:
            curves[measure] = result.regret_curve(measure)
        except Error as error:
            reason = error
    if result.has_long_term and only is None:
        curves["violation"] = result.violation_curve("violation")
    if not curves:
        raise reason  # type: ignore[misc]
    what = "regret and violation" if "violation" in curves else "regret"
    return _under_bounds(result, curves, f"{what} so far", ax, vacuous)


def plot_violation(result: Reported, ax: Axes | None, vacuous: bool) -> Axes:
    """The same for both violations."""
    if not result.has_long_term:
        raise Error("The problem has no long_term= constraints, so there is no violation to draw.")
    curves = {each: result.violation_curve(each) for each in ("violation", "signed_violation")}
    return _under_bounds(result, curves, "violation so far", ax, vacuous)


def _under_bounds(
    result: Reported, curves: dict[str, Array], quantity: str, ax: Axes | None, vacuous: bool
) -> Axes:
    ax, series = axes(ax), []
    times = timeline(ax, result.index, result.rounds)
    for number, (measure, curve) in enumerate(curves.items()):
        style = marked(2 * number, result.rounds)
        series += ax.plot(times, curve, label=literal(curve_name(result, measure)), **style)
        if (check := _tightest(result.certificate.checks, measure, vacuous)) is None:
            continue
        label = "vacuous " * check.is_vacuous + f"bound: {check.theorem}"
        style |= {"markerfacecolor": "white", "label": literal(label)}
        if check.curve is None:
            style["markevery"] = None
            series += ax.plot(times[-1:], [check.bound], linestyle="", **style)
        else:
            series += ax.plot(times, check.curve, linestyle="--", linewidth=1.1, **style)
    # Beside the first curve, static regret can fall far below zero, and violation has other units.
    _keep_in_view(ax, next(iter(curves.values())), series)
    return finish(ax, result_title(result), quantity)


def _keep_in_view(ax: Axes, leading: Array, series: list[Line2D]) -> None:
    """Scale to the leading values and any series of their size. The others say where they end."""
    low, high = _ends(leading)
    ends = [_ends(np.asarray(line.get_ydata())) for line in series]
    if high - low <= _INVISIBLE * np.ptp(ends):
        return
    is_far = [max(top, high) - min(bottom, low) > _TALLEST * (high - low) for bottom, top in ends]
    if not any(is_far):
        return
    low, high = _ends(np.ravel([*compress(ends, np.logical_not(is_far))]))
    ax.set_ylim(low - 0.1 * (high - low), high + 0.25 * (high - low))
    for line in compress(series, is_far):
        last = np.asarray(line.get_ydata())[-1]
        arrow = "↑" if last > high else "↓" if last < low else "→"
        line.set_label(f"{line.get_label()} ({arrow}{last:.3g})")


def _ends(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return finite.min(initial=0.0), finite.max(initial=0.0)


def plot_gaps(result: Reported, measure: str, ax: Axes | None) -> Axes:
    """Each round's share of a regret, and its mean over the rounds just before."""
    gaps, ax = result.gaps(measure), axes(ax)
    times, window = timeline(ax, result.index, result.rounds), result.rounds // 25
    ax.axhline(0.0, color="0.4", linewidth=0.6)
    ax.plot(times, gaps, color="0.65" if window > 1 else "k", linewidth=0.7, label="each round")
    if window > 1:
        sums = np.append(0.0, np.cumsum(gaps))
        means = (sums[window:] - sums[:-window]) / window
        ax.plot(times[window - 1 :], means, color="k", label=f"mean of the last {window:,} rounds")
    if (sizes := np.abs(gaps[np.isfinite(gaps)])).size:
        typical, largest = np.quantile(sizes, 0.9), sizes.max()
        # On a linear scale, a few costly rounds would hide all the others.
        if largest > _FAR_ABOVE * typical and typical > _INVISIBLE * largest:
            ax.set_yscale("symlog", linthresh=10.0 ** np.floor(np.log10(typical)))
            ax.autoscale()
    rival = "best sequence" if measure == "dynamic_regret" else "best fixed decision"
    return finish(ax, result_title(result), f"cost above {result._rival or f'the {rival}'}")


def plot_growth(result: Reported, measure: str, ax: Axes | None) -> Axes:
    """A regret against t on logarithmic axes, with the line of its growth exponent."""
    name, is_static = measure_name(result, measure), measure == "static_regret"
    if is_static:
        # Each prefix has a best point of its own, so only some are worked out.
        rounds = np.unique(np.geomspace(1, max(result.rounds, 1), 25).round().astype(int))
        regrets = np.array([result.interval_regret(0, int(stop)).regret for stop in rounds])
    else:
        rounds, regrets = np.arange(1, result.rounds + 1), result.regret_curve(measure)
    is_shown = (regrets > 0) & np.isfinite(regrets)
    if not is_shown.any():
        raise Error(f"The {name} is never positive, so it has no logarithm. Use plot().")
    ax, style = axes(ax), {"color": "0.6", "linewidth": 2.5, "marker": "o" * is_static}
    ax.loglog(rounds, np.where(is_shown, regrets, np.nan), label=literal(name), **style)
    try:
        slope = result.growth_exponent(measure) if is_static else result._facts["dynamic_exponent"]
    except Error:
        ax.plot([], [], " ", label="no slope: too few rounds, or not positive throughout")
    else:
        ends = np.array([math.ceil(result.rounds / 10), result.rounds])
        logs = np.linspace(*np.log(ends))
        heights = np.interp(logs, np.log(rounds[is_shown]), np.log(regrets[is_shown]))
        line = np.exp(np.mean(heights - slope * logs)) * ends**slope
        label = f"slope {slope:.2f}, fitted to rounds {ends[0]:,} to {ends[1]:,}"
        ax.loglog(ends, line, "k--", label=label)
    ax.set_xlabel("round")
    plain_ticks(ax)
    return finish(ax, result_title(result), "regret so far")


def plot_decisions(result: Reported, names: Sequence[str] | None, ax: Axes | None) -> Axes:
    """The decisions and the comparator's points: in the plane, or entry by entry over time."""
    names, decisions = _entries(result, names)
    best, rival = None, "best sequence" if is_linked(result) else "minimisers"
    rival = rival if result._rival is None else literal(result._rival)
    with suppress(Error):
        best = entries(result._facts["named_minimisers"])[1]
    ax = axes(ax)
    if len(names) == 2:
        _plot_plane(ax, decisions, best, rival, result._facts["outlines"])
        ax.set_xlabel(literal(names[0]))
        return finish(ax, result_title(result), names[1])
    times = timeline(ax, result.index, result.rounds)
    shown = np.sort(np.argsort(-decisions.std(axis=0), kind="stable")[:_MOST_LINES])
    is_crowded = result.rounds >= _CROWDED
    hollow: dict[str, Any] = dict(_HOLLOW, alpha=0.35 if is_crowded else 0.8, rasterized=is_crowded)
    for number, entry in enumerate(shown):
        style = marked(number, result.rounds)
        ax.plot(times, decisions[:, entry], label=literal(names[entry]), zorder=3, **style)
        if best is not None:
            ax.plot(times, best[:, entry], **style | hollow)
    if best is not None:
        ax.plot(times[:0], [], color="0.3", marker="o", label=rival, **hollow)
    some = f", the {len(shown)} of {len(names):,} entries that vary most" * (
        len(shown) < len(names)
    )
    return finish(ax, result_title(result), f"decision{some}")


def plot_weights(result: Reported, names: Sequence[str] | None, ax: Axes | None) -> Axes:
    """The entries stacked: positive parts upwards from zero, and negative parts downwards."""
    names, weights = _entries(result, names)
    order, ax = np.argsort(-np.abs(weights).mean(axis=0), kind="stable"), axes(ax)
    own = _MOST_LAYERS - 1 if len(names) > _MOST_LAYERS else len(names)
    layers = [(names[entry], [entry]) for entry in np.sort(order[:own])]
    layers += [(f"{len(names) - own:,} others", list(order[own:]))] * (own < len(names))
    times = timeline(ax, result.index, result.rounds)
    for sign in (1.0, -1.0):
        level = np.zeros(result.rounds)
        for number, (name, members) in enumerate(layers):
            height = np.maximum(sign * weights[:, members], 0.0).sum(axis=1)
            if sign > 0 or height.max() > _INVISIBLE * np.abs(weights).max():
                fill: dict[str, Any] = {
                    "facecolor": (COLOURS[number], 0.45),
                    "hatch": _HATCHES[number],
                }
                label = literal(name) if sign > 0 else None
                ax.fill_between(times, level, level + sign * height, label=label, **fill, **_LAYER)
            level = level + sign * height
    ax.margins(0.0)
    return finish(ax, result_title(result), "weight")


def _entries(result: Reported, names: Sequence[str] | None) -> tuple[list[str], Array]:
    own, values = entries(result.named_decisions())
    if not result.rounds:
        raise Error("No round has been played yet, so there is nothing to draw.")
    if names is not None and len(names := list(names)) != len(own):
        raise Error(f"There are {len(names)} names, but the decision has {len(own)} entries.")
    return own if names is None else list(names), values


def _tightest(checks: Sequence[Any], measure: str, vacuous: bool) -> Any:
    bounded = [c for c in checks if c.measure == measure and c.bound is not None]
    usable = [c for c in bounded if c.verdict != "not applicable" and np.isfinite(c.bound)]
    usable = [c for c in usable if vacuous or not c.is_vacuous]
    return min(usable, key=lambda check: check.bound, default=None)


def _plot_plane(
    ax: Axes, decisions: Array, best: Array | None, rival: str, outlines: list[Array]
) -> None:
    from matplotlib.patches import Polygon

    if best is not None:
        ax.plot(*best.T, "x", color=COLOURS[6], markersize=4, markeredgewidth=0.7, label=rival)
    ax.plot(*decisions.T, "-", color="k", linewidth=1.0, label="decisions")
    ax.plot(*decisions[0], "o", color="k", markerfacecolor="white", label="first decision")
    ax.plot(*decisions[-1], "s", color="k", label="last decision")
    # An unbounded set is cut off far away, and must not decide what is in view.
    span = np.ptp(ax.dataLim.get_points(), axis=0).max()
    labels = ["feasible set"] if len(outlines) == 1 else ["first round's set", "last round's set"]
    for outline, label, dashes in zip(outlines, labels, ("-", "--"), strict=False):
        patch = Polygon(outline, label=label, zorder=0, linestyle=dashes)
        patch.set(facecolor=("0.5", 0.13), edgecolor="0.35")
        if np.ptp(outline, axis=0).max() < 12 * span or not span:
            ax.add_patch(patch)
        else:
            ax.add_artist(patch)
    ax.set_aspect("equal", adjustable="datalim")
    ax.autoscale_view()
