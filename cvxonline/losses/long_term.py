"""Long-term constraints as one convex vector h(x), which is at most 0 where they are met."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import cvxpy as cp
import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.interval import Interval
from cvxonline.core.primitives import Array
from cvxonline.declaration.model import Declaration
from cvxonline.losses.block import Block
from cvxonline.losses.cones import Zero, read_constraints
from cvxonline.losses.operators import dense
from cvxonline.losses.program import Node, Program
from cvxonline.losses.reader import Reader
from cvxonline.losses.rounds import Oracles, slot_names, slots_of
from cvxonline.losses.rules import TINY
from cvxonline.losses.sweep import Sweep, settle_one
from cvxonline.losses.tracing import Symbol, call, generate

_Part = TypeVar("_Part", int, Array, Interval, Symbol)
# An infinite slope is taken at TINY. That of the entropy is then below this, and fit to step by.
_STEEP = 1e3
# Generating code takes far longer than a live round does.
_kinds: WeakKeyDictionary[Program, type[Oracles]] = WeakKeyDictionary()


class _WithoutDomains(Reader):
    """An atom's domain gets no entry of h: outside it, the atom is infinite."""

    def require(self, expression: cp.Expression, constraint: cp.Constraint) -> None:
        pass


def read_long_term(declaration: Declaration) -> Program:
    """The program whose cones' arguments are the entries of h."""
    layout, data = declaration.layout, declaration.data.arrays
    reader = _WithoutDomains(layout, data, declaration.fixed, declaration.symmetry)
    return read_constraints(reader, [_by_entries(each) for each in declaration.long_term])


def _by_entries(constraint: cp.Constraint) -> cp.Constraint:
    if not isinstance(constraint, cp.PSD):
        return constraint
    matrix = constraint.expr
    return cp.lambda_max(cp.symmetric_wrap(-(matrix + matrix.T) / 2)) <= 0


def size_of(program: Program) -> int:
    """How many entries h has."""
    return sum(map(abs, stacked(program, lambda node: node.size)))


def stacked(program: Program, part: Callable[[Node], _Part]) -> list[_Part]:
    """Something of each constraint's entries in turn. An equality comes again, negated."""
    parts = []
    for node in filter(None, program.weights):
        parts.append(part(node))
        if node.rule is Zero:
            parts.append(parts[-1] * -1)
    return parts


def values_of(block: Block, x: Array) -> Array:
    """h, a row a round."""
    sweep = block.sweep(x)
    parts = stacked(block.program, lambda node: block.by_round(sweep.arguments[node], 1))
    return np.concatenate(parts, axis=1)


def jacobians_of(block: Block, x: Array) -> Array:
    """Its Jacobian in each round."""
    found = block.sweep(x).jacobians
    parts = stacked(block.program, lambda node: block.by_round(dense(found[node]), 2))
    return np.concatenate(parts, axis=1)


def constrained(oracles: Oracles, block: Block) -> Oracles:
    """The oracles, now with the long-term constraints of the same rounds."""
    oracles.long_term = constraint_oracles(block, oracles.origin)
    oracles.__class__ = _joined(type(oracles), type(oracles.long_term))  # type: ignore[arg-type]
    return oracles


def constraint_oracles(block: Block, origin: Any = None) -> Oracles:
    """Oracles with `constraints_at` alone, for constraints without a matrix inequality."""
    if (kind := _kinds.get(block.program)) is None:
        kind = _kinds[block.program] = _class_of(block)
    return kind(block.values.values(), origin)


def _class_of(block: Block) -> type[Oracles]:
    program = block.program
    sweep = Sweep(program, slots_of(block, as_scalars=False), Symbol("x"))
    values, jacobian = (
        _concatenated(stacked(program, part))
        for part in (lambda node: sweep.arguments[node], lambda node: dense(sweep.jacobians[node]))
    )
    result = Symbol("({}, {})", values, jacobian)
    for node in (each for each in program.nodes if each.rule.is_restricted()):
        result = call(_inside, result, sweep.arguments[node], sweep.slopes[node])
    return _subclass(generate("constraints_at", "self, place, x", result), len(block.values))


def _concatenated(parts: Sequence[object]) -> Symbol:
    # Always a new array: a learner may change it in place, which must not reach the data.
    if len(parts) == 1:
        return Symbol("{}.copy()", *parts)
    return call(_concatenate, Symbol("(" + "{}, " * len(parts) + ")", *parts))


def _concatenate(parts: tuple[Array, ...]) -> Array:
    return np.concatenate(parts)


def _inside(found: tuple[Array, Array], u: Array, slopes: Array) -> tuple[Array, Array]:
    """What was found, unless it is infinite, or an atom with these arguments has no slope."""
    is_on_edge = (np.abs(u) <= TINY) & (np.abs(slopes) > _STEEP)
    if is_on_edge.any() or settle_one(found[0].max()) == np.inf:
        raise Error(
            "A long-term constraint or its slope is infinite at the decision, which is outside "
            "an atom's domain or on its edge. Keep the feasible set inside, as with x >= 1e-6 "
            "for log(x)."
        )
    return found


@lru_cache(maxsize=1024)
def _subclass(code: Callable[..., tuple[Array, Array]], count: int) -> type[Oracles]:
    members = {"constraints_at": code, "slots": slot_names(count)}
    return type("Constraints", (Oracles,), members | {"exported": frozenset(["constraints_at"])})


@lru_cache(maxsize=1024)
def _joined(kind: type, constraints: type) -> type[Oracles]:
    """A class for each pair, since compiled code is kept by the class of the oracles."""
    return type("Oracles", (kind,), {"constraints_at": _constraints_at})


def _constraints_at(self: Oracles, place: int, x: Array) -> tuple[Array, Array]:
    return self.long_term.constraints_at(place, x)
