"""A run over rounds that are all known."""

from __future__ import annotations

from contextlib import nullcontext
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from cvxonline.core.errors import Error
from cvxonline.core.learner import Learner
from cvxonline.core.notices import warn
from cvxonline.core.primitives import Array
from cvxonline.engine.loop import play
from cvxonline.engine.player import Player, first_decision, generator
from cvxonline.regret.run import Run
from cvxonline.report.progress import progress

if TYPE_CHECKING:
    from cvxonline.model.instance import Instance


def seat(instance: Instance, learner: Learner, start: Array | None, seed: Any) -> Player:
    """A player before the first round, at a flat `start` or the default one."""
    domain = instance.sets.at(0)
    start = first_decision(domain, instance.losses.has_domain, start)
    return Player(learner, start, domain, lambda own: instance.switching(0, own), generator(seed))


def run_instance(instance: Instance, player: Player, compile: bool, is_watched: bool) -> Run:
    """Play every round, under a progress bar if `is_watched`."""
    bar = progress(type(player.learner).__name__, len(instance.losses), "rounds")
    with bar if is_watched else nullcontext() as tick:
        played = player.play(instance, _loop(instance) if compile else play, tick)
    run = Run(instance, player.learner, played)
    if instance.losses.has_domain:
        # An infinite loss is an error now, and not whenever the values are first asked for.
        _ = run.loss_values
    return run


def _loop(instance: Instance) -> Any:
    if find_spec("numba") is None:
        raise Error('compile=True needs Numba. Install the extra: pip install ".[compile]".')
    if not instance.is_steady:
        warn("The run is not compiled: its feasible set or switching cost changes by the round.")
        return play
    from cvxonline.engine.numba.loop import CompiledLoop

    return CompiledLoop(len(instance.losses))
