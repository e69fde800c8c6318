"""The least cost of responding to a decision, as an atom whose value and slope take a solve."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.primitives import Array
from cvxonline.declaration.layout import Layout
from cvxonline.declaration.trees import leaves, substituted
from cvxonline.losses.affine import Affine, Term
from cvxonline.losses.block import Block
from cvxonline.losses.program import Node, Program
from cvxonline.losses.reader import OwnAtom, Reader
from cvxonline.losses.rules import HUGE, Rowwise, Setting
from cvxonline.losses.stream import Losses
from cvxonline.minimise.replies import Recourse, Stage, Unanswered
from cvxonline.minimise.together import floors
from cvxonline.solvers.objective import Part

ONLY_ALONE = (
    "The loss takes a solve for the variables that respond, so it cannot be minimised under a "
    "path budget or beside another function. Write the response with atoms such as cp.pos."
)


class Least(OwnAtom):
    """The least cost of a `Stage`, as a function of the decided variables and its parameters."""

    def __init__(self, *arguments: Any) -> None:
        *inputs, self.stage = arguments
        super().__init__(*inputs)

    @staticmethod
    def of(stage: Stage) -> Least:
        """The atom of a stage."""
        return Least(*stage.decided.variables, *stage.parameters, stage)

    def get_data(self) -> list[Any]:
        return [self.stage]

    def lower(self, read: Reader) -> Affine:
        """The atom as a node, whose settings are a `Recourse` and the round's data in one row."""
        stage, size = self.stage, self.stage.decided.dimension
        given = list(zip(stage.parameters, self.args[len(stage.decided.variables) :], strict=True))
        x = Affine(read.dimension, (Term(None),)).gathered(np.arange(size))
        if chosen := {id(p): each for p, each in given if read.has_variables(each)}:
            # An earlier decision that a comparator chooses is part of the argument.
            cost, *limits = substituted([stage.cost, *stage.constraints], chosen)
            variables = leaves([*stage.decided.variables, *chosen.values()], cp.Variable)
            stage = replace(stage, cost=cost, constraints=limits, decided=Layout(tuple(variables)))
            given = [(each, each) for each in stage.parameters]
            more = variables[len(self.stage.decided.variables) :]
            x = (
                Affine.stack([x, *(read(v).mapped(Layout((v,)).embedding(0).T) for v in more)])
                if more
                else x
            )
        fixed = {id(p): value for p, each in given if (value := read.constant(each)) is not None}
        changing = [(p, each) for p, each in given if id(p) not in fixed]
        recourse = Recourse(stage, [p for p, _ in changing], fixed)
        row = Affine.stack([*(read(each) for _, each in changing), Affine(1)]).constant_part
        read.is_stated |= recourse.cost.is_stated or recourse.limits.is_stated
        return Affine(1, (Term(Node(Response, x.finished(), (recourse, row), x.size, "response")),))


@contextmanager
def naming_round(name: Callable[[Unanswered], str]) -> Iterator[None]:
    """Raise an `Unanswered` as the error that it stands for."""
    try:
        yield
    except Unanswered as failure:
        raise failure.named(name(failure)) from None


class Response(Rowwise):
    """The least cost over the variables that respond."""

    kinked = True

    @staticmethod
    def value(u: Array, recourse: Recourse, rows: Array) -> Array:
        return _each(u, recourse, rows, "value")

    @staticmethod
    def slope(u: Array, recourse: Recourse, rows: Array) -> Array:
        return _each(u, recourse, rows, "slope")

    @staticmethod
    def curvature(u: Array, recourse: Recourse, rows: Array) -> Array:
        return np.zeros((*u.shape, u.shape[-1]))

    @classmethod
    def is_restricted(cls) -> bool:
        return True

    @classmethod
    def degree(cls, *settings: Setting) -> float | None:
        # Whatever would take it for a kink with a formula asks this first.
        raise Error(ONLY_ALONE)


def _each(u: Array, recourse: Recourse, rows: Array, field: str) -> Array:
    shape = np.broadcast_shapes(u.shape[:-2], rows.shape[:-1])
    pairs = (
        np.broadcast_to(a, (*shape, a.shape[-1])).reshape(-1, a.shape[-1])
        for a in (u[..., 0, :], rows)
    )
    found = [getattr(recourse(x, row), field) for x, row in zip(*pairs, strict=True)]
    return np.reshape(found, (*shape, 1, -1))


def response_of(program: Program) -> Node | None:
    """The node of a loss that takes a solve, if it has one."""
    return next((node for node in program.nodes if node.rule is Response), None)


def round_of(failure: Unanswered, losses: Losses, decisions: Array) -> str:
    """The name of the first round that had a failure's data, and its decision if any did."""

    def likeness(block: Block, points: Array) -> Array:
        if not (node := response_of(block.program)):
            return np.zeros(block.count)
        pairs = zip(points, rows_of(block, node)[1], strict=True)
        return np.array(
            [2.0 * (row.tobytes() == data) + (x.tobytes() == decision) for x, row in pairs]
        )

    decision, data = failure.args[2:]
    return losses.name(int(losses.gather(likeness, decisions).argmax()))


def rows_of(block: Block, node: Node) -> tuple[Recourse, Array]:
    """The solver of a block's response, and its data by round."""
    recourse, rows = block.settings(node)
    return recourse, block.by_round(rows, 1)


def value_errors(block: Block, points: Array, is_proved: bool = True) -> Array:
    """For each round, the ends of a bracket on the true loss less the one that a solve gave.

    The lower end takes another solve, and is infinite unless it `is_proved`.
    """
    errors = np.zeros((block.count, 2))
    if not (node := response_of(block.program)):
        return errors
    recourse, rows = rows_of(block, node)
    replies = [recourse(x, row) for x, row in zip(points, rows, strict=True)]
    if not len(own := np.flatnonzero([reply.value < HUGE for reply in replies])):
        return errors
    values, _, responses, excess, lower = (
        np.array(each)[own] for each in zip(*replies, strict=True)
    )
    cost, limits = recourse.blocks(rows[own])
    if is_proved:
        centers = np.pad(points[own], ((0, 0), (0, recourse.dimension - recourse.decided)))
        found, _ = floors([cost], [limits, recourse.pin(points[own])], centers)
        lower = found.lower
        for k in np.flatnonzero(~found.reach(values - excess)):
            with suppress(Unanswered):
                lower[k] = max(lower[k], recourse(points[own[k]], rows[own[k]], True).lower)
    errors[own, 0] = np.minimum(lower - values, 0.0)
    errors[own, 1] = excess + Part(cost).minorant(responses).rounding
    return errors
