"""Reading and checking a learner's settings, in ways that also compile."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.core.primitives import Array

# A number, an array with an entry a round, or a function of t = 1, 2, ...
Schedule = float | Sequence[float] | Array | Callable[[int], float]
_Value = TypeVar("_Value")


def given(setting: _Value | None, default: _Value) -> _Value:
    """The setting, or `default` if it is None."""
    if setting is None:
        return default
    return setting


def scheduled(schedule: Schedule | None, t: int, default: float | None) -> Any:
    """Round t's value of a number, an array or a function of t; `default` if it is None."""
    if schedule is None:
        return default
    if isinstance(schedule, float | numbers.Real):
        return schedule
    if callable(schedule):
        value = schedule(t)
        if isinstance(value, float | numbers.Real) and not 0 <= float(value) < math.inf:
            raise Error(
                f"A schedule must be finite and not negative, but gives {value} at t = {t}."
            )
        return value
    if t > len(schedule):
        raise Error(f"A schedule has {len(schedule)} entries, so none for round {t}.")
    return schedule.iloc[t - 1] if hasattr(schedule, "iloc") else schedule[t - 1]


def require_positive(learner: object, *fields: str) -> None:
    """Raise unless each field is None, positive and finite, or a schedule if it may be one."""
    for field in fields:
        value = getattr(learner, field)
        may_vary = field in getattr(learner, "schedules", ())
        if value is None or (may_vary and callable(value)):
            continue
        array = np.asarray(value)
        is_numeric = array.dtype.kind in "iuf" and array.ndim <= may_vary
        if not (is_numeric and np.all((array > 0) & (array < np.inf))):
            forms = ", an array of such, or a function of t" if may_vary else ""
            raise Error(
                f"{type(learner).__name__}'s {field} must be a positive, finite number{forms}; "
                f"got {value!r}."
            )


def require_count(learner: object, *fields: str) -> None:
    """Raise unless each field is None or a whole number from 1 up."""
    for field in fields:
        value = getattr(learner, field)
        if value is not None and not (isinstance(value, numbers.Integral) and int(value) >= 1):
            raise Error(
                f"{type(learner).__name__}'s {field} must be a whole number, at least 1; "
                f"got {value!r}."
            )


def require_bounded(learner: object, diameter: float, otherwise: str = "") -> None:
    """Raise unless the feasible set is bounded. `otherwise` names another way out."""
    if np.isinf(diameter):
        raise Error(
            f"{type(learner).__name__} needs a bounded feasible set. Add a constraint such as "
            f"cp.norm(x) <= 10{otherwise and ', or '}{otherwise}."
        )
