"""The flat insides of a problem, in the shapes of the user's own variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from cvxonline.comparators.coupled import CoupledComparator
from cvxonline.comparators.dynamic import DynamicComparator
from cvxonline.comparators.static import StaticComparator
from cvxonline.core.arrays import quietly, read_only
from cvxonline.core.errors import DataError
from cvxonline.core.primitives import Array
from cvxonline.declaration.layout import Layout, Point
from cvxonline.declaration.points import Points
from cvxonline.losses.rounds import Loss
from cvxonline.losses.stream import Losses
from cvxonline.sets.domain import Domain

# A metric may be indefinite by this share of its largest eigenvalue, which is rounding.
_INDEFINITE = 1e-12


class RoundLoss:
    """One round's loss. Its constants hold on the whole feasible set.

    Attributes:
        smoothness: L, a Lipschitz constant of the gradient, or infinity.
        strong_convexity: lambda, or 0.
        growth: The least curvature along any direction that is not flat, or 0.
        lipschitz: G, a bound on every subgradient, or infinity.
        exp_concavity: alpha, such that exp(-alpha f) is concave, or 0.
        self_concordance: An s for which s f is self-concordant: 0 if any will do, else infinity.
    """

    def __init__(self, loss: Loss, points: Points) -> None:
        self._loss, self._points, self._layout = loss, points, points.layout

    @quietly
    def value(self, x: Point) -> float:
        """f(x), which is infinite outside the loss's domain."""
        return self._loss.value(self._points.flat(x))

    @quietly
    def gradient(self, x: Point) -> Point:
        """The gradient, or a subgradient, shaped like a point."""
        return self._layout.shaped(self._loss.gradient(self._points.flat(x)))

    @quietly
    def hessian(self, x: Point) -> Array:
        """The Hessian, over the variables' entries in C order, one variable after another."""
        return self._layout.over_entries(self._loss.hessian(self._points.flat(x)))

    smoothness = property(lambda self: float(self._loss.smoothness))
    strong_convexity = property(lambda self: float(self._loss.strong_convexity))
    growth = property(lambda self: float(self._loss.growth))
    lipschitz = property(lambda self: float(self._loss.lipschitz))
    exp_concavity = property(lambda self: float(self._loss.exp_concavity))
    self_concordance = property(lambda self: float(self._loss.self_concordance))


class RoundLosses(Sequence[RoundLoss]):
    """The losses of all rounds, counted from 0."""

    def __init__(self, losses: Losses, points: Points) -> None:
        self._losses, self._points = losses, points

    def __len__(self) -> int:
        return len(self._losses)

    @quietly
    def __getitem__(self, position: int | slice) -> Any:
        chosen = range(len(self))[position]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        return RoundLoss(self._losses[chosen], self._points)


class FeasibleSet:
    """A feasible set, for points shaped like the variables."""

    def __init__(self, domain: Domain, points: Points) -> None:
        self._domain, self._points, self._layout = domain, points, points.layout

    def __repr__(self) -> str:
        return f"<{self._domain.name}>"

    @property
    def name(self) -> str:
        """What the set was recognised as."""
        return self._domain.name

    @property
    def route(self) -> str:
        """How it is projected on."""
        return self._domain.method

    @quietly
    def project(self, y: Point) -> Point:
        """The nearest point of the set."""
        return self._layout.shaped(self._domain.fresh().project(self._points.flat(y)))

    @quietly
    def project_in_norm(self, y: Point, metric: ArrayLike) -> Point:
        """The member x with the least (x - y)' metric (x - y), for a metric like a Hessian."""
        matrix = self._layout.over_flat(self._points.metric(metric))
        matrix = (matrix + matrix.T) / 2
        spectrum = np.linalg.eigvalsh(np.nan_to_num(matrix))
        if not (
            np.isfinite(matrix).all()
            and spectrum[0] >= -_INDEFINITE * spectrum[-1]
            and spectrum[-1] > 0
        ):
            raise DataError(
                "The metric must be a finite, positive semidefinite matrix, and not zero."
            )
        return self._layout.shaped(
            self._domain.fresh().project_in_norm(self._points.flat(y), matrix)
        )

    @quietly
    def contains(self, x: Point) -> bool:
        """Whether a point is a member, up to 1e-9 of the set's size."""
        x = self._points.lined_up(x, "The point")[0]
        flat = self._layout.flat(x)
        return bool(self._domain.contains(flat)) and self._layout.keeps(x, flat)

    @quietly
    def support(self, direction: Point) -> float:
        """A proved bound on the inner product of a member with `direction`, or infinity."""
        return float(self._domain.support(self._points.flat(direction, "The direction")[None])[0])

    @property
    @quietly
    def center(self) -> Point:
        """A point well inside the set."""
        return self._layout.shaped(self._domain.center.copy())

    @property
    @quietly
    def diameter(self) -> float:
        """A proved upper bound on the distance between two members."""
        return float(self._domain.diameter)


class BestSequence:
    """The dynamic comparator: each round's minimiser, or with a switching cost the best sequence.

    With a switching cost, only the sums of `lower` and `upper` are bounds.
    """

    def __init__(
        self,
        comparator: DynamicComparator | CoupledComparator,
        layout: Layout,
        prices: Callable[[cp.Constraint], Array | list[Array]],
    ) -> None:
        self._comparator, self._layout, self._prices = comparator, layout, prices

    def dual(self, constraint: cp.Constraint) -> Array | list[Array]:
        """A constraint's multipliers: CVXPY's `dual_value`, with rounds along axis 0.

        For a cone such as `cp.SOC` that is a list, with an array for each of its arguments.
        """
        return self._prices(constraint)

    @property
    @quietly
    def points(self) -> Point:
        """Each x*_t, with rounds along axis 0. Of many, it is the one nearest the last."""
        return self._layout.shaped(self._comparator.points.copy())

    @property
    def values(self) -> Array:
        """Each round's cost at its point."""
        return read_only(self._comparator.values)

    @property
    def lower(self) -> Array:
        """A proved lower bound on each round's minimum, or -inf where nothing proves one."""
        return read_only(self._comparator.lower)

    @property
    def upper(self) -> Array:
        """A proved upper bound on each round's minimum."""
        return read_only(self._comparator.upper)


class BestPoint:
    """The static comparator: the best fixed decision."""

    def __init__(self, comparator: StaticComparator, layout: Layout) -> None:
        self._comparator, self._layout = comparator, layout

    @property
    @quietly
    def point(self) -> Point:
        """A minimiser of the sum of the losses."""
        return self._layout.shaped(self._comparator.point.copy())

    @property
    @quietly
    def lower(self) -> float:
        """A proved lower bound on the minimum of the sum, or -inf if nothing proves one."""
        return self._comparator.lower

    @property
    @quietly
    def upper(self) -> float:
        """A proved upper bound on it."""
        return self._comparator.upper
