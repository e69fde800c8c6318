"""Marking what compiled code must hand back to Python."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

Method = TypeVar("Method", bound=Callable[..., Any])


def interpreted(method: Method) -> Method:
    """Keep a method in Python under `compile=True`, because it calls a solver or the like.

    It takes arrays, numbers and the feasible set, and returns one vector.
    """
    method.interpreted = True  # type: ignore[attr-defined]
    return method


class table(cached_property):
    """A vector that is costly to work out, so that compiled code gets it only if it is used.

    Until then it is empty there, and reading it sends those rounds back to Python.
    """
