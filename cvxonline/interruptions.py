"""The first rounds of a run that Ctrl-C stopped, as a result."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cvxonline.declaration.data import Data
from cvxonline.declaration.model import Declaration
from cvxonline.declaration.sequences import ExpressionBlock
from cvxonline.engine.player import Player
from cvxonline.model.instance import Instance
from cvxonline.regret.run import Run
from cvxonline.result import Result


def result_so_far(instance: Instance, declaration: Declaration, player: Player) -> Result | None:
    """The result of the problem cut off after the player's last finished round, if there is one."""
    if not player.finished:
        return None
    count = player.finished
    losses = instance.losses.between(0, count)
    shortened = Instance(
        losses.data_blocks,
        instance.domain,
        instance.solver,
        moving=instance.sets.take(np.arange(count)) if instance.sets_move else None,  # type: ignore[arg-type]
        cost=instance.costs.between(0, count).data_blocks[0] if instance.costs else None,
        labels=losses.labels,
    )
    run = Run(shortened, player.learner, player.played)
    return Result(run, _shortened(declaration, count, losses.labels))


def _shortened(declaration: Declaration, count: int, labels: object) -> Declaration:
    blocks = []
    for block in declaration.blocks:
        if kept := int(np.searchsorted(block.rounds, count)):
            data = {key: values[:kept] for key, values in block.data.items()}
            blocks.append(ExpressionBlock(block.expression, data, block.rounds[:kept]))
    arrays = {key: values[:count] for key, values in declaration.data.arrays.items()}
    loss = declaration.loss[:count] if isinstance(declaration.loss, list) else declaration.loss
    checked = Data(arrays, min(declaration.data.rounds, count), labels, declaration.data.entries)
    return replace(declaration, loss=loss, blocks=blocks, data=checked, rounds=count)
