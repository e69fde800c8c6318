"""A loss that really arrives late: after its round was played, and in any order."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral

from cvxonline.core.errors import DataError, Error
from cvxonline.core.protocols import Context
from cvxonline.declaration.alignment import Orders
from cvxonline.declaration.trees import label
from cvxonline.engine.delays import is_open_ended
from cvxonline.engine.live.backlog import rewound
from cvxonline.engine.live.history import ObservedBlock
from cvxonline.engine.live.intake import differ
from cvxonline.engine.live.opening import Arrival, ComingCost, Opening
from cvxonline.engine.player import DIVERGED, diverged
from cvxonline.live.box import answers, queries_of
from cvxonline.live.reading import read_round
from cvxonline.losses.rounds import Loss
from cvxonline.minimise.recourse import naming_round
from cvxonline.saving.checkpoints import Checkpoint


def require_open_ended(now: Checkpoint) -> None:
    """Raise unless the run takes its losses when they come."""
    if not is_open_ended(now.start.feedback):
        raise Error(
            "To give a loss after its round, start the run with feedback=co.Delayed(), with no "
            "delays of its own."
        )


def arrive(now: Checkpoint, t: int, loss: object, values: object) -> None:
    """Tell the learner round t's loss, or its `values`, or raise and change nothing."""
    require_open_ended(now)
    backlog, player = now.backlog, now.player
    if not (isinstance(t, Integral) and t in backlog.awaited and player):
        raise DataError(
            f"The loss of round {t!r} is not awaited. live.outstanding lists the rounds that are."
        )
    if now.is_shown:
        raise Error(
            f"The decision of round {player.rounds + 1} has been given out, and a loss would "
            "change it. Play it with advance() first."
        )
    (known, name), t = backlog.awaited[t], int(t)
    box = None if values is None else answers(player, t, queries_of(player, t), values)
    # Labels that were announced belong to the coming round.
    then = replace(now, orders=now.orders.ended())
    intake, form, data, shared, orders = read_round(then, box.loss if box else loss, t - 1, known)
    known = intake.defaults | known
    for key in {*intake.limits, *intake.template.declaration.known} & known.keys() & shared.keys():
        if differ(known[key], shared[key]):
            raise DataError(
                f"Round {t} was played with another value of {label(intake.parameters[key])}."
            )
    observed = ObservedBlock([form], {form: data}, shared, [name])
    sets = intake.template.moving_sets(shared, 1, first=t - 1)
    opening = Opening(rewound(player, player.rounds + 1 - t), {}, sets, None)
    arrival, record = Arrival(intake, opening, observed, False), player.record
    # A switching cost is not held back, so it is that of the latest round.
    latest = observed if t == player.rounds else backlog.early.get(player.rounds)
    fees = latest.shared if latest else backlog.awaited[player.rounds].known
    mark, count = player.mark(), player.rounds - len(backlog.awaited) + 1
    try:
        with naming_round(lambda _: f"round {t}"):
            oracles = box or arrival.oracles(form or intake.form, data)
            if not box:
                arrival.vet(oracles, t - record.first, 0.0)
            moves = player.veil or ComingCost(intake, fees, player.domain)
            context = Context(player.domain, player.rounds, player.rng, moves)
            told = Loss(oracles, 0, record.calls), t, count, context, record
            state = player.feedback.deliver(player.learner, player.state, *told)
        if not abs(state.x).max() < DIVERGED:
            raise diverged(player.learner, f"round {t}")
    except BaseException:
        player.restore(mark)
        raise
    player.state, now.intake, now.is_opaque = state, intake, now.is_opaque or bool(box)
    now.orders = Orders(orders.seen, now.orders.current)
    record.write(player.rounds + 1 - record.first, state)
    del backlog.awaited[t]
    backlog.early[t] = observed
    if now.history.keeps:
        backlog.arrivals.append((t, player.rounds))
    while (following := player.rounds - len(backlog) + 1) in backlog.early:
        if following > 1:
            now.history = now.history.tidied(rewound(player, len(backlog)), intake)
        now.history.latest.append(backlog.early.pop(following))
