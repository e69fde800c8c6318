"""The driver for rounds that are all known."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from time import perf_counter

import numpy as np

from cvxonline.core.arrays import quietly
from cvxonline.core.errors import Error
from cvxonline.core.learner import describe
from cvxonline.core.notices import warn
from cvxonline.core.progress import progress
from cvxonline.core.threads import threads_for
from cvxonline.engine.delays import Waiting, require_delays, within_reach
from cvxonline.engine.lookahead import Foreseeing
from cvxonline.engine.player import Player, Start
from cvxonline.engine.recalling import Recalling
from cvxonline.engine.sparse.player import SparsePlayer
from cvxonline.losses.narrowing import NotSparseError
from cvxonline.model.faced import Explain, Unfolding
from cvxonline.model.instance import Instance
from cvxonline.model.today import Today
from cvxonline.regret.played import Played
from cvxonline.regret.run import Run

# How often a progress bar hears of an uncompiled run.
_TICKS = 500


class Batch:
    """One run of an instance. For `explain`, see `Unfolding`."""

    @quietly
    def __init__(self, instance: Instance, start: Start, explain: Explain | None = None) -> None:
        require_delays(start.feedback)
        instance = Unfolding(instance, explain) if instance.memory else instance
        self.instance, self._start = instance, start
        try:
            self.player: Player = SparsePlayer(start, instance)
        except NotSparseError as reason:
            self.player = self._dense_player(reason)
        if isinstance(self.player.feedback, Foreseeing):
            self.player.feedback.watch(instance)
        self._began = perf_counter()

    @quietly
    def run(self, compile: bool, is_watched: bool) -> Run:
        """Play every round, under a progress bar if `is_watched`."""
        try:
            self._play(compile, is_watched)
        except NotSparseError as reason:
            self.player = self._dense_player(reason)
            self._play(compile, is_watched)
        instance, player, losses = self.instance, self.player, self.instance.losses
        played = self.finished()
        whole = instance.finished(played.decisions) if isinstance(instance, Unfolding) else instance
        run = Run(whole, player.learner, played)
        if losses.has_domain:
            # An infinite loss is an error now, and not whenever the values are first asked for.
            _ = run.loss_values
        return run

    def finished(self) -> Played:
        """The rounds that were played to their end, also after Ctrl-C."""
        return self.player.finished(perf_counter() - self._began)

    def _dense_player(self, reason: NotSparseError) -> Player:
        instance, start = self.instance, self._start
        first, has_domain = instance.sets.at(0), instance.losses.has_domain
        late = instance.losses.long_term.program if instance.losses.long_term else None
        with threads_for(first.dimension):
            player = Player(start, first, has_domain, partial(instance.switching, 0), late)
        player.require_decisions_played(instance.memory is not None)
        advice = f"{describe(start.learner)} keeps each one whole, since {reason}."
        player.record.reserve(len(instance.losses) + 1, advice)
        return player

    def _play(self, compile: bool, is_watched: bool) -> None:
        player, count = self.player, len(self.instance.losses)
        links = self.instance.memory, self.instance.is_steady
        compiled = compiled_play(player, count, *links) if compile else None
        bar = progress(type(player.learner).__name__, count, "rounds")
        threads = threads_for(player.domain.dimension)
        with threads, bar if is_watched else nullcontext() as tick:
            if isinstance(player, SparsePlayer):
                stretches = player.stretches(compiled or player.play)
            else:
                step = count // _TICKS + 1 if tick and not compiled else count
                stretches = self._dense(compiled or player.play, step)
            for length in stretches:
                if tick:
                    tick(length)

    def _dense(self, play: Callable[..., object], step: int) -> Iterator[int]:
        """Play at most `step` rounds at a time, and give the length of each stretch."""
        instance, player, (owners, _) = self.instance, self.player, self.instance.losses.locations
        # A look-ahead enters each round itself.
        is_ahead = isinstance(player.feedback, Foreseeing)
        instance = getattr(instance, "origin", instance) if is_ahead else instance
        count, is_steady, moves = len(owners), instance.is_steady or is_ahead, None
        is_foreseen = is_steady and not instance.known
        # The rounds between two cuts share their oracles and their context.
        cuts = {1, count, *range(0, count, step if is_steady and not player.plans else 1)}
        cuts.update((np.flatnonzero(np.diff(owners)) + 1).tolist())
        for start, stop in pairwise(sorted(cuts)):
            if isinstance(instance, Unfolding):
                instance.open(player.latest_decisions)
            if instance.sets_move and not is_ahead:
                player.enter(instance.sets.at(start))
                player.move_in()
            if not (moves and is_steady):
                moves = instance.switching(start, player.domain)
            if player.plans and start and not is_foreseen:
                player.plan(self._today(start))
            oracles, place = instance.oracles(start)
            play(oracles, (place, place + stop - start), moves)
            if player.plans and is_foreseen:
                player.plan_ahead(self._today(stop))
            yield stop - start

    def _today(self, position: int) -> Today:
        return self.instance.today(
            position, self.player.feedback.memory, self.player.latest_decisions
        )


def compiled_play(
    player: Player, rounds: int, memory: object, is_steady: bool
) -> Callable[..., None] | None:
    """`Player.play` in compiled code, or None after a warning with the reason."""
    if find_spec("numba") is None:
        raise Error('compile=True needs Numba. Install the extra: pip install ".[compile]".')
    is_ahead = isinstance(player.feedback, Foreseeing)
    # A subclass must say so anew: compiled, `len(window)` would count the window's fields.
    if player.plans or (is_ahead and vars(type(player.learner)).get("solves", True)):
        warn(f"{describe(player.learner)} goes on uncompiled: each round is a solve.")
    elif memory:
        warn("The run is not compiled: with co.previous, each round depends on the last.")
    elif not is_steady:
        warn("The run is not compiled: its feasible set or switching cost changes by the round.")
    else:
        from cvxonline.engine.numba.loop import Compiled

        play = Compiled(player, rounds).play
        if isinstance(player.feedback, Foreseeing):
            return partial(player.feedback.play, player, play)
        is_late = isinstance(player.feedback, Waiting | Recalling)
        return within_reach(player, play) if is_late else play
    return None
