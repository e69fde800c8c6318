"""What proving a loss's constants needs of the set that they hold on."""

from __future__ import annotations

from typing import Protocol

from cvxonline.core.interval import Interval
from cvxonline.core.primitives import Array
from cvxonline.core.protocols import ConvexSet


class Region(ConvexSet, Protocol):
    """`sets.domain.Domain` documents each member."""

    def reach(self, rows: Array) -> Interval: ...
    def declared_normals(self) -> Array | None: ...
    @property
    def normals(self) -> Array: ...
    @property
    def enclosure(self) -> Region: ...
    @property
    def whole_space(self) -> Region: ...
