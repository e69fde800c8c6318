"""Warnings that point at the user's own line."""

import inspect
import warnings


def warn(message: str) -> None:
    """Warn at the nearest caller outside the package."""
    frames = inspect.stack(context=0)
    inside = (frame.frame.f_globals.get("__name__", "").startswith("cvxonline") for frame in frames)
    warnings.warn(message, RuntimeWarning, stacklevel=1 + [*inside, False].index(False))
