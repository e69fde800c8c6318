"""A learner's own code, run on stand-ins for every loss and every set of a family."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.learner import Context, Learner
from cvxonline.core.primitives import Array
from cvxonline.core.protocols import ConvexSet, Feedback
from cvxonline.core.tolerances import LAST_DIGITS
from cvxonline.engine.feedback import Told, feedback_for
from cvxonline.model.switching import FreeMoves
from cvxonline.worst.family import Family
from cvxonline.worst.symbols import MOST_LEAVES, Unknown, Untraceable, vector_of, weights_of

_MOST_PAIRS = 2000
_BY_CHANCE = "depends on chance, so the value is for seed 0 alone"


class Sample(NamedTuple):
    """A point with a loss's gradient there, or with a normal of the set, as weights of leaves."""

    point: Array
    slope: Array


class Trace:
    """All that a run asked of the losses and the set. It starts at the origin.

    Attributes:
        leaves: How many unknown vectors there are. Each is in units that make it about 1 long.
        pairs: How many pairs of samples of the same loss there are. Each is a constraint.
        corners: The start, and each new point that the set was asked for.
        normals: Members of the set, each with a direction in which no member lies farther.
        losses: Each round's.
        decisions: Each round's.
        fixed: The static comparator.
    """

    def __init__(self, family: Family, dimension: int) -> None:
        self.family, self.dimension, self.leaves = family, dimension, 0
        self.pairs = 0
        self.origin = np.zeros(MOST_LEAVES)
        self.corners, self.fixed = [self.origin], self.origin
        self.normals: list[Sample] = []
        self.losses: list[AnyLoss] = []
        self.decisions: list[Array] = []

    def leaf(self, unit: float) -> Array:
        """A new unknown vector of about this length."""
        if self.leaves == MOST_LEAVES:
            raise self.too_large(f"{MOST_LEAVES} unknown gradients and points")
        self.leaves += 1
        return unit * (np.arange(MOST_LEAVES) == self.leaves - 1)

    def too_large(self, room: str) -> Error:
        """The error for a program that needs more than this."""
        return Error(
            f"An exact worst case over {self.family.rounds:,} rounds would not finish: it can hold "
            f"{room}, which this learner uses up in round {len(self.decisions) + 1}. Ask for fewer "
            "rounds, or fewer steps in each."
        )

    def member(self) -> Array:
        """A new unknown point of the set."""
        self.corners.append(self.leaf(self.family.length))
        return self.corners[-1]

    def holds(self, point: Array) -> bool:
        """Whether a point is in every set of the family, as a mean of corners is."""
        if not self.family.is_bounded:
            return True
        is_corner = np.any(self.corners, axis=0)
        shares = point[is_corner] / self.family.length
        is_mean = (shares >= -LAST_DIGITS).all() and shares.sum() <= 1 + LAST_DIGITS
        return bool(is_mean) and not point[~is_corner].any()

    def compared(self, loss: AnyLoss) -> Array:
        """The comparator's point in this loss's round."""
        return loss.best if self.family.is_dynamic else self.fixed

    def open_round(self) -> AnyLoss:
        """The next loss, with all that the family says of it."""
        family, loss = self.family, AnyLoss(self)
        self.losses.append(loss)
        is_first, is_last = len(self.losses) == 1, len(self.losses) == family.rounds
        if not family.is_dynamic:
            if is_first and family.start_distance:
                self.fixed = self.member()
            if family.start_distance < math.inf and is_last:
                # Only the best fixed point must be near the start, so it has to be the best.
                pull = sum((each.samples[0].slope for each in self.losses[:-1]), self.origin)
                loss.balance(self.fixed, pull)
            elif family.start_distance < math.inf or family.is_smooth:
                loss.slope_at(self.fixed)
        if is_first and family.is_dynamic and not family.start_distance:
            loss.minimise_at(self.origin)
        elif not (is_first or family.longest_move):
            loss.minimise_at(self.losses[0].best)
        elif family.is_dynamic or family.longest_move < math.inf:
            loss.minimise_at(None)
        # At a kink the learner may get another subgradient than the one that shows a minimum.
        loss.hidden = 0 if family.is_smooth else len(loss.samples)
        return loss

    def asked(self) -> Array:
        """Every point that the learner came up with."""
        samples = [each.point for loss in self.losses for each in loss.samples]
        return np.array([*self.decisions, *samples, *(each.slope for each in self.normals)])


class _StandIn:
    """Offers only what all members of a family have in common."""

    name_in_code: str

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise Untraceable(f"reads {self.name_in_code}.{name}")


class AnyLoss(_StandIn):
    """One round's loss. The learner is told the family's L and lambda."""

    name_in_code, has_domain = "loss", False

    def __init__(self, trace: Trace) -> None:
        self.trace, family = trace, trace.family
        self.samples: list[Sample] = []
        self.minimisers: list[Array] = []
        self.hidden = 0
        self.smoothness, self.strong_convexity = family.smoothness, family.strong_convexity
        self.has_hessian = family.is_smooth
        self.is_quadratic = family.smoothness == family.strong_convexity

    @property
    def best(self) -> Array:
        """The round's minimiser."""
        return self.minimisers[0]

    def place_of(self, point: Array) -> int | None:
        """The first sample at this point, if any."""
        return _place([each.point for each in self.samples], point)

    def slope_at(self, point: Array, wanted: Array | None = None) -> Array:
        """The gradient: the same for the same point, and else `wanted` or a new leaf."""
        shown = self.samples[self.hidden :]
        if (place := _place([each.point for each in shown], point)) is not None:
            return shown[place].slope
        trace, family = self.trace, self.trace.family
        trace.pairs += 1 + 2 * len(self.samples)
        if trace.pairs > _MOST_PAIRS:
            raise trace.too_large(f"{_MOST_PAIRS:,} pairs of gradients of one loss")
        if wanted is None and self.samples and family.is_smooth:
            # The leaf is only what is open, as that may be far shorter than the gradient.
            first = self.samples[0]
            wanted = first.slope + self.strong_convexity * (point - first.point)
            wanted = wanted + trace.leaf(family.turn) if family.turn else wanted
        self.samples.append(Sample(point, trace.leaf(family.slope) if wanted is None else wanted))
        return self.samples[-1].slope

    def balance(self, point: Array, pull: Array) -> None:
        """Make a point the minimiser over the set of this loss plus one with the gradient pull."""
        if self.trace.family.is_bounded:
            self.trace.normals.append(Sample(point, -self.slope_at(point) - pull))
        else:
            self.slope_at(point, -pull)

    def minimise_at(self, point: Array | None) -> None:
        """Make this point, or a new one, the minimiser."""
        if point is None:
            if self.is_quadratic and self.samples and not self.trace.family.is_bounded:
                point = self.samples[0].point - self.samples[0].slope / self.smoothness
            else:
                point = self.trace.member()
        self.minimisers.append(point)
        self.balance(point, self.trace.origin)

    def value(self, x: Array) -> Any:
        return Unknown()

    def gradient(self, x: Array) -> Array:
        return vector_of(self.slope_at(weights_of(x)), len(x))

    def gradients(self, rows: Array) -> Array:
        return np.array([self.gradient(x) for x in rows])

    def proximal(self, x: Array, step: float, domain: ConvexSet) -> Array:
        trace, start = self.trace, weights_of(x)
        if not step:
            return domain.project(x)
        if trace.family.is_bounded:
            point = trace.member()
            trace.normals.append(Sample(point, start - step * self.slope_at(point) - point))
        else:
            if self.is_quadratic and self.samples:
                slope = self.slope_at(start) / (1 + step * self.smoothness)
            else:
                slope = trace.leaf(trace.family.slope)
            self.slope_at(point := start - step * slope, slope)
        return vector_of(point, len(x))

    def minimiser(self) -> Array:
        if not self.strong_convexity:
            raise Untraceable("asks for a minimiser, of which there may be many")
        if not self.minimisers:
            self.minimise_at(None)
        return vector_of(self.best, self.trace.dimension)


class AnySet(_StandIn):
    """The feasible set."""

    name_in_code, is_moving, is_narrowed, is_solid = "domain", False, False, True
    constraint_count, is_costly = 0, False

    def __init__(self, trace: Trace) -> None:
        self.trace, self.dimension, self.diameter = trace, trace.dimension, trace.family.diameter
        self.is_bounded, self.is_affine = trace.family.is_bounded, not trace.family.is_bounded

    def project(self, y: Array) -> Array:
        trace, point = self.trace, weights_of(y)
        if trace.holds(point):
            return vector_of(point, len(y))
        if (place := _place([x + normal for x, normal in trace.normals], point)) is None:
            nearest, place = trace.member(), -1
            trace.normals.append(Sample(nearest, point - nearest))
        return vector_of(trace.normals[place].point, len(y))

    def project_many(self, rows: Array) -> Array:
        return np.array([self.project(y) for y in rows])

    def extreme(self, direction: Array) -> Array:
        normal = weights_of(direction)
        if not (self.is_bounded and normal.any()):
            raise Untraceable("asks for an extreme point that the family does not determine")
        self.trace.normals.append(Sample(self.trace.member(), normal))
        return vector_of(self.trace.normals[-1].point, len(direction))

    def tangent(self, vectors: Array) -> Array:
        return vectors


class _NoChance:
    def __getattr__(self, name: str) -> NoReturn:
        raise Untraceable(_BY_CHANCE)


def traced(learner: Learner, family: Family, feedback: Told) -> Trace:
    """The learner's run on the family. It raises `Untraceable` if there is no one such run."""
    told = feedback_for(learner, feedback)
    if told.queries or told.draws:
        raise Untraceable(_BY_CHANCE)
    if learner.feedback not in ("full", "clairvoyant") or learner.regularisers:
        raise Untraceable("solves a problem of its own in each round")
    try:
        one, other = (_played(learner, told, Trace(family, dimension)) for dimension in (2, 3))
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        # If the fault is the learner's own, a run on numbers will show it.
        raise Untraceable(f"does more than add and scale vectors ({error})") from None
    if not np.array_equal(one.asked(), other.asked()):
        raise Untraceable("takes steps that depend on the dimension")
    return one


def _played(learner: Learner, told: Feedback, trace: Trace) -> Trace:
    domain: Any = AnySet(trace)
    context = Context(domain, 1, _NoChance(), FreeMoves(domain))  # type: ignore[arg-type]
    state = learner.init(vector_of(trace.origin, trace.dimension), context)
    past: Any = SimpleNamespace(losses={}, iterates=[], first=1)
    for t in range(1, trace.family.rounds + 1):
        loss, before = trace.open_round(), weights_of(state.x)
        past.iterates.append(state.x)
        if told.foresees or t < trace.family.rounds:
            state = told.tell(learner, state, loss, context._replace(t=t), past)
        trace.decisions.append(weights_of(state.x) if told.foresees else before)
        loss.slope_at(trace.decisions[-1])
    return trace


def _place(points: list[Array], point: Array) -> int | None:
    """Which of the points differs from this one only by rounding."""
    near = LAST_DIGITS * np.abs(point).max()
    return next((k for k, each in enumerate(points) if np.abs(each - point).max() <= near), None)
