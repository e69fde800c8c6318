"""The states that earlier versions saved, with the fields that their learners keep now.

A state is its arrays and numbers by path. `fresh` is the learner's state at the start of a run.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cvxonline.core.primitives import Array


def upgraded(saved: dict[str, Any], fresh: dict[str, Any]) -> dict[str, Any]:
    """The state as it is kept now. One that is up to date, or of no known kind, stays as it is."""
    for upgrade in (_with_leaders_roots, _with_distances, _with_spans, _with_new_experts):
        saved = upgrade(saved, fresh)
    return saved


def upgraded_trace(scalars: Array, saved: dict[str, Any], names: Sequence[str]) -> Array:
    """The rounds' scalar fields in the order of `names`. Those that were not kept are NaN."""
    columns = dict(zip((k for k, v in saved.items() if np.ndim(v) == 0), scalars.T, strict=True))
    missing = np.full(len(scalars), np.nan)
    return np.reshape([columns.get(name, missing) for name in names], (-1, len(scalars))).T


def _with_new_experts(saved: dict[str, Any], fresh: dict[str, Any]) -> dict[str, Any]:
    """Start every expert of each `AutoTuned` that had only gradient steps at its last decision."""
    state, marker = dict(saved), "pool.second.gauge.origin"
    for owner in (name.removesuffix(marker) for name in fresh if name.endswith(marker)):
        if owner + "pool.origin" not in saved:
            continue
        x, own = saved[owner + "x"], {k: v for k, v in fresh.items() if k.startswith(owner)}
        state = {k: v for k, v in state.items() if not k.startswith(owner)} | own
        for name, value in own.items():
            if name.endswith("origin") or name in (owner + "x", owner + "points"):
                state[name] = x + 0.0 * value
        if owner + "moves.x" in saved:
            last = state[owner + "moves.x"] = saved[owner + "moves.x"]
            state[owner + "moves.points"] = last + 0.0 * own[owner + "points"]
        # The new experts have no record of the earlier rounds, so they bound no regret.
        state[owner + "pool.first.ledger.spent"] = own[owner + "pool.first.ledger.spent"] + np.inf
    return (
        {name: state[name] for name in fresh}
        if state.keys() == fresh.keys() != saved.keys()
        else saved
    )


def _with_distances(saved: dict[str, Any], fresh: dict[str, Any]) -> dict[str, Any]:
    """Give each `OGD()` the squared distance from its start."""
    state = {}
    for name, value in saved.items():
        state[name], owner = value, name.removesuffix("origin")
        if owner + "travelled" in fresh.keys() - saved.keys() and owner + "x" in saved:
            state[owner + "travelled"] = float(np.sum((saved[owner + "x"] - value) ** 2))
    return state


def _with_spans(saved: dict[str, Any], fresh: dict[str, Any]) -> dict[str, Any]:
    """Keep each `AdaGrad()` on its whole set, since its sums are those of steps so long."""
    state = {}
    for name, value in saved.items():
        state[name], owner = value, name.removesuffix("origin")
        if owner + "span" in fresh.keys() - saved.keys() and owner + "scales" in saved:
            state[owner + "span"] = 2.0 * float(np.linalg.norm(saved[owner + "scales"]))
    return state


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
