"""What a live run has to say of the rounds so far."""

from __future__ import annotations

import copy
from dataclasses import replace

import cvxpy as cp
import numpy as np

from cvxonline.core.guarantee import FORECASTS, LOOKAHEAD
from cvxonline.core.learner import describe
from cvxonline.declaration.data import entries_of
from cvxonline.engine.live.backlog import rewound
from cvxonline.engine.live.history import History, ObservedBlock
from cvxonline.engine.live.opening import Opening
from cvxonline.engine.player import Player
from cvxonline.losses.rounds import ORACLES
from cvxonline.regret.run import Run
from cvxonline.saving.checkpoints import Checkpoint
from cvxonline.saving.facts import Facts, by_name, feedback_name, value_or_error
from cvxonline.saving.indexes import index_of

_OPAQUE = "Regrets need whole losses, but a black box gave only its values at the queries."
_GAPS = "Under co.previous, or with variables that respond, regrets need the loss of every round."
# What is known of each round even so.
_BY_ROUND = ("decisions", "named", "loss_values", "switching_costs", "charges", "constraint_values")


def facts_of(now: Checkpoint, opening: Opening | None, is_reactive: bool = False) -> Facts:
    """See `Live.result`."""
    intake, missing = now.intake, list(now.backlog.awaited)
    written = intake.template.declaration.written
    is_blank = not (intake.template.memory or (written and written.loss is not None))
    later = _up_to_latest_arrival(now, is_blank)
    history = replace(now.history, latest=[*now.history.latest, *later])
    player = now.player and rewound(now.player, len(now.backlog) - len(later))
    player = player if player and player.rounds else None
    totals = _totals(now, history, player, now.player or (opening.player if opening else None))
    if player is None or not history.keeps:
        return totals
    whole = history.whole(intake)
    labels, template = index_of(whole.labels), intake.template
    sets = template.moving_sets(whole.shared, player.rounds, labels)
    declaration = whole.declaration(intake, labels, entries_of(intake.aligner, now.orders))
    instance = template.instance(whole.data_blocks(intake), declaration.data.arrays, sets, labels)
    # The run goes on from its state and its record, so the user gets a copy.
    played = copy.deepcopy(player.played(player.rounds, now.seconds))
    hearing = played.hearing._replace(is_reactive=is_reactive)
    if not now.sight.is_exact and hearing.settings == (LOOKAHEAD,):
        played = played._replace(feedback=FORECASTS)
        hearing = hearing._replace(settings=(FORECASTS,))
    if len(told := np.array(now.backlog.arrivals)):
        hearing = hearing._replace(arrivals=told[told[:, 1] <= player.rounds])
    is_informed = any(declaration.known & data.keys() for data in whole.data.values())
    if player.learner.feedback == "planning" and is_informed and any(whole.forms):
        # Such a round keeps no known data apart from its loss, so forecasts cannot be made again.
        hearing = hearing._replace(settings=(*hearing.settings, "observed expressions"))
    run = Run(instance, player.learner, played._replace(hearing=hearing), missing)
    latest = {name: totals[name] for name in ("state", "next_decision")}
    facts = Facts.of(run, declaration, **latest if missing else {})
    if not now.is_opaque and (is_blank or not later):
        return facts
    known = {name: value_or_error(facts, name) for name in (*totals.known, *_BY_ROUND)}
    return Facts(known, _OPAQUE if now.is_opaque else _GAPS)


def _up_to_latest_arrival(now: Checkpoint, is_blank: bool) -> list[ObservedBlock]:
    """The backlog's rounds. One that is awaited has a loss of 0, if the loss can be `is_blank`.

    What else it lacks is that of the latest, which adds no limit to a fixed comparator.
    """
    rounds, intake = dict(now.backlog.early), now.intake
    latest = max(rounds, default=0)
    declared = {key: intake.defaults[key] for key in intake.defaults.keys() & intake.limits}
    for t, (known, label) in now.backlog.awaited.items():
        if t < latest:
            ((form, data),) = rounds[latest].data.items()
            data, shared = data | known, rounds[latest].shared | declared | known
            if is_blank:
                form, data = intake.read_expression(cp.Constant(0.0), {}, t - 1)
            rounds[t] = ObservedBlock([form], {form: data}, shared, [label])
    return [rounds[t] for t in sorted(rounds)]


def _totals(
    now: Checkpoint, history: History, settled: Player | None, player: Player | None
) -> Facts:
    """The sums up to the last round of `settled`, and the state of `player`."""
    intake, layout = now.intake, now.intake.layout
    names = [each.name for each in intake.template.declaration.charges]
    missing, totals = list(now.backlog.awaited), None
    if settled and not history.keeps:
        totals = history.packed(settled, intake, missing).totals
    loss, moving, *others = totals or [0.0] * (2 + len(names))
    violation, *sums = others[len(names) :] or [0.0]
    calls = player.record.calls if player else (0, 0, 0)
    known = {
        "name": describe(now.start.learner),
        "feedback": feedback_name(now.start.learner, now.start.told),
        "rounds": settled.rounds if settled else 0,
        "missing": missing,
        "names": layout.names,
        "timing": intake.template.declaration.timing,
        "index": None,
        "seconds": now.seconds,
        "trace": {},
        "oracle_calls": dict(zip(ORACLES, calls, strict=True)),
        "has_switching_cost": intake.template.cost is not None,
        "looks_back": intake.template.memory is not None,
        "total_loss": loss,
        "total_switching_cost": moving,
        "total_charges": dict(zip(names, others, strict=False)),
        "has_long_term": intake.template.long_term is not None,
        "violation": violation,
        "signed_violation": float(np.linalg.norm(np.maximum(sums, 0.0))),
    }
    if player:
        known["state"] = copy.deepcopy(player.state)
        known["next_decision"] = layout.shaped(player.state.x.copy())
    if settled:
        reason = "The run keeps no history. Start it with history=True to keep every round."
        return Facts(known, reason)
    none = np.zeros((0, layout.dimension))
    known |= dict.fromkeys(("loss_values", "switching_costs"), none[:, 0])
    known |= {"decisions": layout.shaped(none), "named": by_name(layout, none)}
    known["constraint_values"] = none[:, :0]
    reason = f"No round has been played{' and observed' * bool(now.player)} yet."
    return Facts(known | {"charges": {}}, reason)
