"""Warnings that point at the user's own line."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def warn(message: str) -> None:
    """Warn at the nearest caller outside the package."""
    if (messages := _collected.get()) is not None:
        messages.append(message)
        return
    frames = inspect.stack(context=0)
    inside = (frame.frame.f_globals.get("__name__", "").startswith("cvxonline") for frame in frames)
    warnings.warn(message, RuntimeWarning, stacklevel=1 + [*inside, False].index(False))


@contextmanager
def collected() -> Iterator[list[str]]:
    """Gather this thread's `warn`s in a list. The warning filters belong to all threads."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)
