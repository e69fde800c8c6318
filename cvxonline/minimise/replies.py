"""The best response to one decision, by a solve for the variables that respond."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvxonline.core.errors import Error, NotAttainedError, SolverError, UnboundedError
from cvxonline.core.primitives import Array
from cvxonline.declaration.layout import Layout
from cvxonline.declaration.trees import leaves, nodes, symmetric_arguments
from cvxonline.losses.affine import Affine, Term
from cvxonline.losses.block import Block
from cvxonline.losses.coefficients import Coefficient
from cvxonline.losses.cones import NonPositive, Zero, moving_domains, read_constraints
from cvxonline.losses.program import Program
from cvxonline.losses.reader import Reader
from cvxonline.losses.rules import HUGE
from cvxonline.minimise.rays import runs_off
from cvxonline.sets.membership import Framed
from cvxonline.solvers.conic import DEFAULT_SOLVERS
from cvxonline.solvers.enclosing import Enclosure
from cvxonline.solvers.equilibration import equilibrated
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.general import LARGEST_NEWTON, Answer, Posed, polished
from cvxonline.solvers.objective import Objective, Part
from cvxonline.solvers.pinned import Pinned, is_pinnable
from cvxonline.solvers.scaling import Scales

# Beside the size of the cost, an answer is final once its multipliers balance to the first share,
# and of no use unless they do to the second.
_BALANCED, _USABLE = 1e-10, 1e-6
# In units of the problem's size, how far a response may miss its constraints, and how far
# a decision may have been projected short of those that have a response.
_MISS, _REACH = 1e-9, 1e-8
# A run asks again for the value and the slope at each decision.
_REMEMBERED = 2**14
# The keys of a pin's data.
_CENTRE, _WIDTH = 0, 1
_BOUND_THEM = "Bound the variables that respond, or give them a cost that grows."
_UNBOUNDED = "The solver finds the loss of {} unbounded below over the response. " + _BOUND_THEM
_NO_MINIMUM = "There is no best response in {}: the loss keeps falling as it grows. " + _BOUND_THEM
_FAILED = (
    "No solver found the best response to the decision of {}. Keep the decision off the edge of "
    "those that have a response, or bring the model's numbers nearer to each other in size."
)


@dataclass(frozen=True, eq=False)
class Stage:
    """What follows a decision: a cost and constraints over it and the variables that respond.

    `hidden` has the feasible set's auxiliary variables, some of which may be among those.
    """

    cost: cp.Expression
    constraints: list[Any]
    decided: Layout
    hidden: tuple[Any, ...] = ()

    @property
    def shared(self) -> Array:
        """For each auxiliary entry of the set, its place in `layout`, or -1."""
        places = [np.zeros(0, dtype=int)]
        for each in self.hidden:
            if (position := self.layout.position(each)) is None:
                places.append(np.full(Layout((each,)).dimension, -1))
            else:
                places.append(np.unique(self.layout.embedding(position).indices))
        return np.concatenate(places)

    @cached_property
    def parameters(self) -> list[Any]:
        """Its parameters."""
        return leaves([self.cost, *self.constraints], cp.Parameter)

    @cached_property
    def layout(self) -> Layout:
        """The decision, then the variables that respond."""
        variables = leaves([self.cost, *self.constraints], cp.Variable)
        own = (each for each in variables if self.decided.position(each) is None)
        return Layout((*self.decided.variables, *own))


class Reply(NamedTuple):
    """The best response to one decision. Where none is feasible, it costs `HUGE`.

    Attributes:
        value: Its cost.
        slope: A subgradient of the least cost at the decision.
        point: The decision, then the response.
        excess: How far the least cost may be above `value`, but for the cost's own rounding.
        lower: A proved lower bound on the least cost, if one was asked for.
    """

    value: float
    slope: Array
    point: Array
    excess: float = 0.0
    lower: float = -np.inf


class Unanswered(SolverError):
    """No best response, in a round that only the caller can name; see `naming_round`.

    Its arguments are the kind of error, its text, and the bytes of the decision and of the data.
    """

    def __str__(self) -> str:
        return self.args[1].format("a round")

    def named(self, name: str) -> Error:
        """The error that it stands for, in the round of this name."""
        return self.args[0](self.args[1].format(name))


class Recourse:
    """Solves a stage, always for one round by itself and from a cold start. It pickles.

    Args:
        stage: The stage.
        changing: The parameters whose entries make up a row of data.
        fixed: The values of the others, by `id()`.
    """

    def __init__(self, stage: Stage, changing: list[Any], fixed: dict[int, Any]) -> None:
        self._shapes = {id(each): each.shape for each in changing}
        self._starts = np.cumsum([0, *(each.size for each in changing)])
        self.decided, self.dimension = stage.decided.dimension, stage.layout.dimension
        self.shared = stage.shared
        costs, limits = (Reader(stage.layout, dict.fromkeys(self._shapes), fixed) for _ in range(2))
        self.cost = costs.program(stage.cost)
        matrices = (
            m for n in nodes([stage.cost, *stage.constraints]) for m in symmetric_arguments(n)
        )
        mirrored = [m == cp.swapaxes(m, -1, -2) for m in matrices if not m.is_constant()]
        domains = [each.constraint for each in costs.implied if not each.is_guarded]
        self.limits = read_constraints(limits, [*stage.constraints, *mirrored, *domains])
        move = Affine(self.dimension, (Term(None),)).gathered(np.arange(self.decided))
        move -= Affine(self.decided, (), Coefficient(self.decided, key=_CENTRE))
        width = Affine(self.decided, (), Coefficient(self.decided, key=_WIDTH))
        pins = (
            limits.node(Zero, move),
            limits.node(NonPositive, Affine.stack([move - width, -move - width])),
        )
        self._pins = [Program.of(each.row_sums(each.size), self.dimension) for each in pins]
        self._is_pinnable = is_pinnable(self.cost, self.limits, self.decided)
        self._pinned: Pinned | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_remembered"}

    def __call__(self, x: Array, row: Array, is_proved: bool = False) -> Reply:
        """The reply to a decision, given a row of data."""
        return self._remembered(x.astype(float).tobytes(), row.tobytes(), is_proved)

    def pin(self, decisions: Array) -> Block:
        """The constraints that hold each round's decision where it is."""
        return Block.of(self._pins[0], {_CENTRE: decisions}, len(decisions))

    def blocks(self, rows: Array) -> tuple[Block, Block]:
        """The cost and the constraints in some rounds."""
        spans = zip(self._shapes.items(), pairwise(self._starts), strict=True)
        data = {key: rows[:, a:b].reshape(len(rows), *shape) for (key, shape), (a, b) in spans}
        return Block.of(self.cost, data, len(rows)), Block.of(self.limits, data, len(rows))

    @cached_property
    def _remembered(self) -> Callable[[bytes, bytes, bool], Reply]:
        return lru_cache(_REMEMBERED)(self._reply)

    @np.errstate(all="ignore")
    def _reply(self, decision: bytes, row: bytes, is_proved: bool) -> Reply:
        x, (cost, limits) = np.frombuffer(decision), self.blocks(np.frombuffer(row)[None])
        centers = np.pad(x, (0, self.dimension - self.decided))[None]
        none = Reply(HUGE, np.nan * x, np.nan * centers[0])
        if not np.isfinite(x).all() or {cost.first_undefined(), limits.first_undefined()} != {None}:
            return none
        if self._is_pinnable and not is_proved:
            if not (self._pinned and self._pinned.serves(cost, limits)):
                self._pinned = Pinned(cost, limits, self.decided)
            if found := self._pinned.solve(cost, limits, x):
                return Reply(cost.value(found.point)[0], found.slope, found.point, found.gain)
        blocks = [each for each in (cost, moving_domains(cost), limits) if each]
        scales, statuses = np.zeros((1, self.dimension)), set()
        least, best = _USABLE, None
        # The second look is in the units that suit the first one's answer.
        for solver in (DEFAULT_SOLVERS[0], *DEFAULT_SOLVERS):
            scales = equilibrated(blocks, centers, scales[0])[None]
            for program in self._pins:
                data = {_CENTRE: x[None], _WIDTH: _REACH * scales[:, : self.decided]}
                parts = [*map(Part, blocks), Part(Block.of(program, data, 1))]
                posed = Posed(Objective(parts, 1, self.dimension), Frame(centers, scales))
                if isinstance(rough := posed.by_conic(solver, False), Answer):
                    fine = polished(rough)
                    if any(runs_off(posed, a, self.decided, a is fine) for a in (fine, rough)):
                        raise Unanswered(NotAttainedError, _NO_MINIMUM, decision, row)
                    for answer in map(posed.restored, (fine, rough)):
                        if (error := _imbalance(posed, answer)) <= least:
                            least, best = error, (answer, scales)
                        if least <= _BALANCED:
                            return self._from(answer, scales, x, is_proved)
                    if best:
                        centers = best[0].points
                        break
                else:
                    statuses.add(rough)
        if best:
            return self._from(*best, x, is_proved)
        if "infeasible" in statuses:
            return none
        if "unbounded" in statuses:
            raise Unanswered(UnboundedError, _UNBOUNDED, decision, row)
        raise Unanswered(SolverError, _FAILED, decision, row)

    def _from(self, answer: Answer, scales: Array, x: Array, is_proved: bool) -> Reply:
        (cost, *others, _), points = answer.whole.parts, answer.points
        value = cost.block.value(points)[0]
        tangent = replace(answer.whole, parts=[cost, *others]).minorant(points)
        slope = tangent.gradient[0, : self.decided]
        # What a response gains by missing its constraints, or the decision, is charged twice.
        shift = slope @ (x - points[0, : self.decided])
        excess = tangent.rounding[0] + 2 * (abs(tangent.value[0] - value) + abs(shift))
        lower = np.array([-np.inf])
        if is_proved and self.dimension <= LARGEST_NEWTON:
            enclosure = Enclosure(answer.whole, Frame(points, scales))
            if not (lower := enclosure.directly(lower))[0] > -np.inf:
                lower = enclosure.from_inside(np.array([-np.inf]))
        return Reply(value + shift, slope, points[0], excess, np.fmax(lower[0], -np.inf))


def _imbalance(posed: Posed, answer: Answer) -> float:
    """How far an answer is from the conditions of optimality, beside the size of the cost."""
    (cost, *limits), points = answer.whole.parts, answer.points
    for each in (Framed(part.block, posed.frame) for part in limits):
        if not each.meets(each.local(points), _MISS)[0]:
            return np.inf
    tangent = answer.whole.minorant(points)
    error = np.abs(cost.block.value(points) - tangent.value) - tangent.rounding
    error += np.abs(tangent.gradient * posed.frame.basis).sum()
    return float(error[0] / (Scales(next(iter(posed.local.parts)).block).value[0] or 1.0))
