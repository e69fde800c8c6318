"""A model of many rounds, cut into stretches so that CVXPY never holds more than one at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxonline.core.primitives import Array
from cvxonline.core.progress import watched
from cvxonline.core.room import require_room
from cvxonline.solvers.stacking import Stack
from cvxonline.verification.lens import Lens
from cvxonline.verification.model import Cost, Model
from cvxonline.verification.replica import Replica
from cvxonline.verification.solving import SOLVERS, Answer, View

# CVXPY's time for a sequence grows with the square of its rounds, which shows from about here.
_ROUNDS = 50
# What the models and a solver were measured to take between them, for an entry of an atom: at one
# decision, and along a path.
_FLOATS_AN_ENTRY = 70, 160
_FEWER = "Take fewer rounds. With rounds=, verify solves only parts of the best sequence."


def stretches_of(count: int) -> list[Array]:
    """The positions in each stretch."""
    return np.array_split(np.arange(count), -(-count // _ROUNDS))


class Stretches:
    """Models that share some decisions. A point has those, then each model's auxiliary variables.

    Args:
        models: The stretches, in order.
        starts: Where each one's decisions begin among all of them.
    """

    def __init__(self, models: Sequence[Model], starts: Sequence[int] = (0,)) -> None:
        self.models, self.decided = models, starts[-1] + models[-1].decided
        ends = np.cumsum([self.decided, *(each.flat.size - each.decided for each in models)])
        self.size = int(ends[-1])
        self.places = [
            np.r_[start : start + model.decided, first:last]
            for model, start, (first, last) in zip(models, starts, pairwise(ends), strict=True)
        ]

    @staticmethod
    def of(replica: Replica, count: int, is_path: bool) -> Stretches:
        """The first `count` rounds, at one decision or, if `is_path`, at one for each."""
        models, starts = list[Model](), []
        for rounds in watched(stretches_of(count), "rebuilding"):
            lead = min(replica.lag, rounds[0])
            models.append(replica.model(range(rounds[0] - lead, rounds[-1] + 1), is_path, lead))
            starts.append(is_path * (rounds[0] - lead) * replica.decided)
            if len(models) == 1:
                floats = _FLOATS_AN_ENTRY[is_path] * models[0].entries * count // len(rounds)
                require_room(floats, f"Solving {count:,} rounds again with CVXPY", _FEWER)
        return Stretches(models, starts)

    def cost(self, x: Array, leeway: Array) -> Cost:
        """See `Model.cost`."""
        pairs = watched(list(zip(self.models, self.places, strict=True)), "evaluating")
        return Cost(*np.sum([model.cost(x[at], leeway[at]) for model, at in pairs], 0).tolist())

    def allow(self, x: Array, leeway: Array) -> bool:
        """Whether a point meets every limit, as `Model.meets` has it."""
        pairs = zip(self.models, self.places, strict=True)
        return all(model.meets(model.limits, x[at], leeway[at]) for model, at in pairs)


class Views:
    """The stretches, each through a `Lens` of its own. `unit` is that of their sum."""

    def __init__(self, whole: Stretches, decisions: Array, unit: float) -> None:
        self.whole, self.centre = whole, np.zeros(whole.size)
        self.lenses: list[Lens] = []
        for model, at in watched(list(zip(whole.models, whole.places, strict=True)), "scaling"):
            lens = Lens(model, decisions[at[: model.decided]], unit / len(whole.models))
            self.centre[at] = lens.centre
            self.lenses.append(lens)

    def minima(self, solvers: Sequence[str], margin: float = 0.0) -> Iterator[Answer]:
        """See `View.minima`."""
        if len(self.lenses) == 1:
            yield from View(self.lenses[0]).minima(solvers, margin)
            return
        for solver in solvers:
            stack = Stack(solver, SOLVERS[solver])
            try:
                for view in map(View, watched(self.lenses, f"reducing for {solver}")):
                    stack.add(view.problem(margin), view.w)
            except (cp.SolverError, cp.error.DCPError, ValueError, NotImplementedError):
                continue
            if found := stack.solve(self.joints[1]):
                steps, (_, value, converged) = found
                point = self.centre + self.joints[0] @ steps
                yield Answer(solver, point, value * self.lenses[0].unit, converged)

    @cached_property
    def joints(self) -> tuple[sp.csr_array, sp.csr_array]:
        """From the lenses' steps end to end: the whole point's move, and what must be 0."""
        basis = sp.block_diag([lens.basis for lens in self.lenses], "csr")
        places = np.concatenate(self.whole.places)
        order = np.argsort(places, kind="stable")
        # Each copy of a decision is tied to the one in the stretch before.
        is_copy = np.diff(places[order]) == 0
        ties = basis[order[1:][is_copy]] - basis[order[:-1][is_copy]]
        ties = sp.diags_array(1 / abs(ties).max(axis=1).toarray()) @ ties
        return basis[order[np.append(True, ~is_copy)]], ties
