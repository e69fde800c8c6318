"""One round's loss as a learner sees it: straight-line code generated from its program."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import dropwhile
from typing import NamedTuple, Protocol

import numpy as np

from cvxonline.core.calls import interpreted, table
from cvxonline.core.errors import Error
from cvxonline.core.primitives import Array, set_row
from cvxonline.core.protocols import ConvexSet, LossOracle
from cvxonline.core.sparse import Sparse, sparse_round
from cvxonline.losses.block import Block, require_room_for_hessian
from cvxonline.losses.coefficients import Coefficient
from cvxonline.losses.operators import Product, Scale
from cvxonline.losses.penalties import penalty_slope
from cvxonline.losses.program import Program
from cvxonline.losses.squares import squares
from cvxonline.losses.sweep import Sweep, settle, settle_one
from cvxonline.losses.tracing import Row, Symbol, call, for_one_point, generate

ORACLES = ("value", "gradient", "hessian")


class Loss(NamedTuple):
    """The loss of one round, on flat vectors. Its constants hold on the whole feasible set."""

    oracles: Oracles
    place: int
    calls: list[int]

    def value(self, x: Array) -> float:
        """f(x), which is infinite outside the loss's domain."""
        self.calls[0] += 1
        return self.oracles.value_at(self.place, x)

    def gradient(self, x: Array) -> Array:
        """The gradient, or a subgradient."""
        self.calls[1] += 1
        return self.oracles.gradient_at(self.place, x)

    def hessian(self, x: Array) -> Array:
        """The Hessian."""
        self.calls[2] += 1
        return self.oracles.hessian_at(self.place, x)

    def squares(self, x: Array) -> tuple[Array, Array, Array]:
        """For a quadratic loss, (R, H, c) with f(u) = |R (u, 1)|^2 / 2 + u'Hu / 2 + c'u + constant.

        R holds the rows of a regression, which keep digits that a Hessian loses. x is any point.
        """
        self.calls[1] += 1
        self.calls[2] += 1
        return self.oracles.squares_at(self.place, 0.0 * x)

    def penalty_slope(self, x: Array) -> Array:
        """The part of `gradient` that comes from kinks of single entries at 0, as of a 1-norm."""
        return self.oracles.penalty_slope_at(self.place, x)

    def values(self, rows: Array) -> Array:
        """`value` at each row."""
        self.calls[0] += len(rows)
        return self.oracles.values_at(self.place, rows)

    def gradients(self, rows: Array) -> Array:
        """`gradient` at each row."""
        self.calls[1] += len(rows)
        return self.oracles.gradients_at(self.place, rows)

    def minimiser(self) -> Array:
        """A point of the feasible set at which the loss is least."""
        return self.oracles.minimiser_at(self.place)

    def proximal(self, x: Array, step: float, domain: ConvexSet) -> Array:
        """The member y of `domain` with the least step * f(y) + |y - x|^2 / 2."""
        return self.oracles.proximal_at(self.place, x, step, domain)

    def constraints(self, x: Array) -> tuple[Array, Array]:
        """The round's long-term constraints h(x) <= 0: the vector h(x), and its Jacobian."""
        return self.oracles.constraints_at(self.place, x)

    @property
    def smoothness(self) -> float:
        """L, a Lipschitz constant of the gradient, or infinity."""
        return self.oracles.smoothness_at(self.place)

    @property
    def strong_convexity(self) -> float:
        """lambda, a lower bound on the curvature, or 0."""
        return self.oracles.strong_convexity[self.place]

    @property
    def growth(self) -> float:
        """The least curvature along any direction that is not flat, or 0."""
        return self.oracles.growth[self.place]

    @property
    def lipschitz(self) -> float:
        """G, a bound on every subgradient, or infinity."""
        return self.oracles.lipschitz[self.place]

    @property
    def exp_concavity(self) -> float:
        """alpha, such that exp(-alpha f) is concave, or 0."""
        return self.oracles.exp_concavity[self.place]

    @property
    def self_concordance(self) -> float:
        """An s for which s f is self-concordant: 0 if any will do, infinity if none is known."""
        return self.oracles.self_concordance[self.place]

    @property
    def has_hessian(self) -> bool:
        """Whether the loss is free of kinks."""
        return self.oracles.has_hessian

    @property
    def is_quadratic(self) -> bool:
        """Whether the Hessian is the same at every point."""
        return self.oracles.is_quadratic

    @property
    def has_domain(self) -> bool:
        """Whether the loss may be infinite somewhere."""
        return self.oracles.has_domain


class BanditLoss(NamedTuple):
    """A loss that gives only values. Each point asked about is noted, and charged."""

    loss: LossOracle
    queried: Array

    def value(self, x: Array) -> float:
        """f(x)."""
        for query in range(len(self.queried)):
            if math.isnan(self.queried[query, 0]):
                set_row(self.queried, query, x)
                return self.loss.value(x)
        raise Error("The learner asked for more values in a round than its `queries` allows.")

    def __getattr__(self, name: str) -> object:
        if name in vars(Loss) and not name.startswith("_"):
            raise Error(f'A learner with feedback = "bandit" sees values only, not the {name}.')
        raise AttributeError(name)


class Pull(NamedTuple):
    """A request for `Loss.proximal` in the place of a minimiser."""

    oracles: Oracles
    place: int
    x: Array
    step: float
    domain: ConvexSet


class Origin(Protocol):
    """What oracles ask of the rounds that they were made from, when a learner needs it."""

    def table(self, name: str) -> Array: ...
    def minimiser(self, place: int, pull: Pull | None = None) -> Array: ...
    def name(self, place: int) -> str: ...


class Oracles:
    """The coefficients of a block of rounds. `oracle_class` adds the code that reads them."""

    value_at: Callable[[int, Array], float]
    gradient_at: Callable[[int, Array], Array]
    hessian_at: Callable[[int, Array], Array]
    squares_at: Callable[[int, Array], tuple[Array, Array, Array]]
    penalty_slope_at: Callable[[int, Array], Array]
    unsettled_at: Callable[[int, Array], Array]
    broadcast_gradient_at: Callable[[int, Array], Array]
    has_hessian: bool
    is_quadratic: bool
    has_domain: bool
    slots: list[str]
    origin: Origin
    long_term: Oracles
    exported = frozenset(name + suffix for name in vars(Loss) for suffix in ("", "_at"))

    def __init__(self, coefficients: Iterable[Array], origin: Origin) -> None:
        self.__dict__ = dict(zip(self.slots, coefficients, strict=False), origin=origin)

    smoothness = table(lambda self: self.origin.table("smoothness"))
    strong_convexity = table(lambda self: self.origin.table("strong_convexity"))
    growth = table(lambda self: self.origin.table("growth"))
    lipschitz = table(lambda self: self.origin.table("lipschitz"))
    exp_concavity = table(lambda self: self.origin.table("exp_concavity"))
    self_concordance = table(lambda self: self.origin.table("self_concordance"))

    def smoothness_at(self, place: int) -> float:
        """One round's L."""
        return self.smoothness[place]

    def constraints_at(self, place: int, x: Array) -> tuple[Array, Array]:
        """No long-term constraints, unless `losses.long_term.constrained` adds some."""
        return np.zeros(0), np.zeros((0, len(x)))

    def values_at(self, place: int, rows: Array) -> Array:
        """One round's value at many points."""
        return settle(self.unsettled_at(place, rows))

    def values_at_compiled(self, place: int, rows: Array) -> Array:
        values = np.empty(len(rows))
        for k in range(len(rows)):
            values[k] = self.value_at(place, rows[k])
        return values

    def gradients_at(self, place: int, rows: Array) -> Array:
        """One round's gradient at many points."""
        gradients = self.broadcast_gradient_at(place, rows)
        return gradients if gradients.ndim == 2 else np.tile(gradients, (len(rows), 1))

    def gradients_at_compiled(self, place: int, rows: Array) -> Array:
        gradients = np.empty(rows.shape)
        for k in range(len(rows)):
            set_row(gradients, k, self.gradient_at(place, rows[k]))
        return gradients

    @interpreted
    def minimiser_at(self, place: int) -> Array:
        """A minimiser of one round."""
        return self.origin.minimiser(place)

    @interpreted
    def proximal_at(self, place: int, x: Array, step: float, domain: ConvexSet) -> Array:
        """One round's proximal step."""
        return self.origin.minimiser(place, Pull(self, place, x, step, domain))


def oracle_class(block: Block) -> type[Oracles]:
    """The `Oracles` for blocks of this one's program. Programs of one shape share a class."""
    program = block.program
    sweep = Sweep(program, slots_of(block, as_scalars=False), Symbol("x"))
    single = (
        Sweep(program, slots_of(block, as_scalars=True), Symbol("x"))
        if has_scalars(program)
        else sweep
    )
    results = {
        "value_at": call(settle_one, Symbol("float({})", sweep.value())),
        "unsettled_at": sweep.value(),
        "gradient_at": _gradient(single),
        "broadcast_gradient_at": _gradient(sweep),
        "hessian_at": _hessian(program, sweep),
        "squares_at": squares(sweep),
        "penalty_slope_at": penalty_slope(block, sweep),
    }
    code = tuple(generate(name, "self, place, x", each) for name, each in results.items())
    traits = not program.kinks, program.is_quadratic, program.has_domain
    is_scalar = single is not sweep and any(node.size == 1 for node in program.nodes)
    return _subclass(code, len(block.values), traits, is_scalar)


def slots_of(block: Block, as_scalars: bool) -> dict[Coefficient, Symbol]:
    """The code that reads each coefficient; `as_scalars` unwraps a lone entry or row."""
    slots = {}
    for name, (each, value) in zip(
        slot_names(len(block.values)), block.values.items(), strict=True
    ):
        if isinstance(value, Sparse):
            slots[each] = (
                call(sparse_round, Symbol(f"self.{name}"), Symbol("place"))
                if each.varies
                else Symbol(f"self.{name}")
            )
            continue
        is_single = as_scalars and np.shape(value)[each.varies :][:1] == (1,)
        where = ", ".join(["place"] * each.varies + ["0"] * is_single)
        slots[each] = (Row if is_single else Symbol)(
            f"self.{name}[{where}]" if where else f"self.{name}"
        )
    return slots


def has_scalars(program: Program) -> bool:
    """Whether every vector of one entry is a scaled inner product, which can be a number.

    Arithmetic on an array of one entry takes ten times as long.
    """
    for node in program.nodes:
        if not node.is_entrywise or node.is_nested:
            return False
        for _, chain in node.argument.terms:
            single = list(dropwhile(lambda link: link.size > 1, chain))
            if single and type(single[0]) is not Product:
                return False
            if any(getattr(link, "columns", 1) > 1 for link in chain):
                return False
            if not all(isinstance(link, Scale) for link in single[1:]):
                return False
    return program.dimension > 1


def _gradient(sweep: Sweep) -> Symbol:
    # A learner may change the gradient in place, which must not reach the data.
    gradient = sweep.gradient()
    return (
        Symbol("{}.copy()", gradient)
        if any(gradient is slot for slot in sweep.values.values())
        else gradient
    )


def _hessian(program: Program, sweep: Sweep) -> Symbol:
    try:
        require_room_for_hessian(program.dimension)
    except Error:
        return call(require_room_for_hessian, Symbol("len(x)"))
    return sweep.hessian()


@lru_cache(maxsize=1024)
def _subclass(
    code: tuple[Callable[..., Array], ...], count: int, traits: tuple[bool, ...], has_scalars: bool
) -> type[Oracles]:
    flags = dict(zip(("has_hessian", "is_quadratic", "has_domain"), traits, strict=True))
    methods = {function.__name__: function for function in code}
    gradient = methods["gradient_at_compiled"] = methods["gradient_at"]
    methods["gradient_at"] = for_one_point(gradient, has_scalars)
    return type("Oracles", (Oracles,), {**methods, **flags, "slots": slot_names(count)})


def slot_names(count: int) -> list[str]:
    """The attributes that hold a block's coefficients."""
    return [f"c{k}" for k in range(count)]
