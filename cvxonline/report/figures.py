"""Figures of one run."""

from __future__ import annotations

from typing import Any

import numpy as np


def plot_regret(result: Any, ax: Any = None) -> Any:
    """Cumulative regret under the tightest bound that applies."""
    import matplotlib.pyplot as plt

    ax = ax or plt.subplots(layout="constrained")[1]
    rounds = np.arange(1, result.rounds + 1)
    for measure in ("dynamic_regret", "static_regret"):
        (line,) = ax.plot(rounds, result.regret_curve(measure), label=measure.replace("_", " "))
        checks = [
            c for c in result.certificate.checks if c.measure == measure and c.curve is not None
        ]
        if checks:
            best = min(checks, key=lambda check: check.bound)
            ax.plot(rounds, best.curve, "--", color=line.get_color(), label=best.theorem)
    ax.legend()
    return ax
