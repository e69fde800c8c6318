"""Any polyhedron, through DAQP."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cvxonline.core.calls import interpreted
from cvxonline.core.errors import SolverError
from cvxonline.core.kinds import Route
from cvxonline.core.primitives import Array
from cvxonline.core.tolerances import EVEN
from cvxonline.sets.domain import project_outsiders
from cvxonline.sets.programs import NEAR
from cvxonline.sets.surveys import Survey
from cvxonline.solvers.linear import Rows
from cvxonline.solvers.quadratic import Projector


class Polyhedron(Survey):
    """The set of `rows`, whose equalities are independent."""

    route, method = Route.DAQP, "DAQP"

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows)
        self.is_affine, count = rows.is_affine, len(rows.matrix)
        self.name = "affine set" if self.is_affine else f"polyhedron of {count} linear constraints"

    @interpreted
    def project(self, y: Array) -> Array:
        projector, origin, trusted = self._projection
        start = projector.warm_start
        x, multipliers = projector(y if origin is None else y - origin)
        x = np.minimum(np.maximum(x if origin is None else x + origin, self._lower), self._upper)
        if (moved := multipliers.dot(multipliers)) < trusted:
            return x
        programs, guess = self.programs, None
        if not programs.is_even:
            # DAQP may not see the small entries, so the last answer is the better guess.
            projector.warm_start = start
            guess = projector.signs
        elif origin is None and moved < NEAR * x.dot(x) and programs.meets_rows(x):
            return x
        nearest, multipliers = programs.settled(x, multipliers, y, guess=guess)
        if np.isfinite(nearest).all():
            projector.signs = np.sign(multipliers)
        elif np.isfinite(y).all():
            nearest = programs.repair(x[None])[0]
            if not programs.holds(nearest):
                raise SolverError(
                    "DAQP could not project on the feasible set. Check the constraints, or name a "
                    'solver, as in solver="CLARABEL".'
                )
        return nearest

    @cached_property
    def _projection(self) -> tuple[Projector, Array | None, float]:
        """A projector, its origin, and the squared multipliers below which it needs no check."""
        chart, spans = self.chart, self.programs.spans[self.programs.widths > 0]
        rows, _ = self.rows.rescaled(chart.origin, np.ones(self.dimension))
        size, origin = chart.size * np.median(chart.units), chart.origin
        is_plain = self.programs.is_even and not origin.any() and len(spans) > 0
        is_plain = is_plain and size < NEAR * spans.min() and spans.max() < EVEN * size
        trusted = (NEAR * min(size, spans.min())) ** 2 if is_plain else 0.0
        return Projector(rows, size), origin if origin.any() else None, trusted

    def project_many(self, rows: Array) -> Array:
        return project_outsiders(self.fresh(), rows)

    def fresh(self) -> Polyhedron:
        twin = object.__new__(Polyhedron)
        projector, *others = self._projection
        own = Projector(projector.rows, projector.size), *others
        vars(twin).update(vars(self), _projection=own)
        return twin

    @property
    def projectors(self) -> list[Projector]:
        return [self._projection[0]]
