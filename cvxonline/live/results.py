"""A live run so far, as a `Result`."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.learner import describe
from cvxonline.declaration.data import entries_of
from cvxonline.live.opening import Opening
from cvxonline.losses.rounds import ORACLES
from cvxonline.regret.run import Run
from cvxonline.result import Result, by_name
from cvxonline.saving.checkpoints import Checkpoint
from cvxonline.saving.indexes import index_of
from cvxonline.stored import StoredResult


def result_of(point: Checkpoint, opening: Opening | None) -> Result:
    """The result of the rounds in a checkpoint."""
    intake, player = point.intake, copy.copy(point.player)
    if player is None:
        return _totals(point, opening and opening.player, "No round has been played yet.")
    # The run goes on from its state, so the user gets a copy.
    player.state = copy.deepcopy(player.state)
    if not point.history.keeps:
        reason = "The run keeps no history. Start it with history=True to keep every round."
        return _totals(point, player, reason)
    whole = point.history.whole(intake)
    labels = index_of(whole.labels)
    instance = intake.template.instance(whole.data_blocks(intake), whole.shared, labels)
    run = Run(instance, player.learner, whole.played(player, point.seconds))
    return Result(run, whole.declaration(intake, labels, entries_of(intake.aligner, point.orders)))


def _totals(point: Checkpoint, player: Any, reason: str) -> Result:
    intake, learner = point.intake, point.start.learner
    history = point.history.folded(player, intake) if point.player else point.history
    known: dict[str, Any] = {
        "name": describe(learner),
        "feedback": learner.feedback,
        "rounds": player.rounds if player else 0,
        "_names": intake.layout.names,
        "index": None,
        "seconds": point.seconds,
        "trace": {},
        "oracle_calls": dict(zip(ORACLES, player.calls if player else (0, 0, 0), strict=True)),
        "has_switching_cost": intake.template.cost is not None,
        "total_loss": history.totals[0],
        "total_switching_cost": history.totals[1],
    }
    if player:
        known["state"] = copy.deepcopy(player.state)
        known["next_decision"] = intake.layout.shaped(player.state.x.copy())
    if not point.player:
        none = np.zeros((0, intake.layout.dimension))
        known |= {"loss_values": none[:, 0], "switching_costs": none[:, 0]}
        known |= {"decisions": intake.layout.shaped(none), "_named": by_name(intake.layout, none)}
    return StoredResult(known, Error(reason))
