"""Quantities that are known only to lie between two ends."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from cvxonline.core.primitives import Array, Numbers


@dataclass(frozen=True)
class Interval:
    """`lower <= value <= upper`, for one number or entry by entry for an array.

    Arithmetic carries the ends through, so a formula gives a bracket on its true value.
    """

    lower: Any
    upper: Any

    # Makes `array * interval` defer to the methods below.
    __array_ufunc__ = None

    @staticmethod
    def of(value: object) -> Interval:
        """An interval as it is, or an exact number or array as an interval."""
        return value if isinstance(value, Interval) else Interval(value, value)

    @property
    def width(self) -> Numbers:
        """`upper - lower`."""
        return self.upper - self.lower

    def __contains__(self, value: Numbers) -> bool:
        return bool(np.all((self.lower <= value) & (value <= self.upper)))

    def __getitem__(self, key: int | slice | Array) -> Interval:
        return Interval(self.lower[key], self.upper[key])

    def __neg__(self) -> Interval:
        return Interval(-self.upper, -self.lower)

    def __add__(self, other: Interval | Numbers) -> Interval:
        other = Interval.of(other)
        return Interval(self.lower + other.lower, self.upper + other.upper)

    __radd__ = __add__

    def __sub__(self, other: Interval | Numbers) -> Interval:
        return self + -Interval.of(other)

    def __rsub__(self, other: Interval | Numbers) -> Interval:
        return -self + other

    def __mul__(self, other: Interval | Numbers) -> Interval:
        factors = (other.lower, other.upper) if isinstance(other, Interval) else (other,)
        ends = [_times(a, b) for a in (self.lower, self.upper) for b in factors]
        return Interval(reduce(np.minimum, ends)[()], reduce(np.maximum, ends)[()])

    __rmul__ = __mul__

    def __truediv__(self, number: Numbers) -> Interval:
        return self * (1.0 / number)

    def increasing(self, function: Callable[..., Numbers]) -> Interval:
        """The image under a non-decreasing function, such as `np.sqrt` or `np.cumsum`."""
        return Interval(function(self.lower), function(self.upper))

    def minimum(self, other: Interval | Numbers) -> Interval:
        """The smaller of two quantities."""
        other = Interval.of(other)
        return Interval(np.minimum(self.lower, other.lower), np.minimum(self.upper, other.upper))

    def __format__(self, spec: str) -> str:
        return f"[{self.lower:{spec}}, {self.upper:{spec}}]"


def _times(a: Numbers, b: Numbers) -> Array:
    # An infinite end stands for a finite unknown, so zero times it is zero.
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where((a == 0) | (b == 0), 0.0, np.multiply(a, b))
