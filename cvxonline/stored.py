"""Results that are only numbers: loaded from a file, or of a live run that keeps no history."""

from __future__ import annotations

from os import PathLike
from typing import Any

import numpy as np

from cvxonline.certificate import Certificate
from cvxonline.core.errors import Error
from cvxonline.result import Result
from cvxonline.saving.results import OF_CERTIFICATE, OF_RESULT, read_result
from cvxonline.views import read_only

_NEEDS_DECLARATION = (
    "A loaded result holds its numbers, but not the problem that this needs. Declare the problem "
    "and run it again."
)


def _answering(*names: str) -> type:
    """A base class whose attributes of these names come from `_known`, or raise why not."""

    def answer(name: str) -> property:
        def get(self: Any) -> Any:
            value = self._known.get(name, self._otherwise)
            if isinstance(value, Error):
                raise type(value)(*value.args)
            return _protected(value)

        return property(get)

    def begin(self: Any, known: dict[str, Any], otherwise: Error) -> None:
        self._known, self._otherwise = known, otherwise

    unknown = "_run", "_declaration", "_layout"
    return type(
        "Stored", (), {"__init__": begin} | {name: answer(name) for name in names + unknown}
    )


def _protected(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _protected(each) for key, each in value.items()}
    return read_only(value) if isinstance(value, np.ndarray) else value


class StoredCertificate(_answering(*OF_CERTIFICATE), Certificate):  # type: ignore[misc]
    """The checks and the brackets, as they were worked out."""

    def __repr__(self) -> str:
        return (
            super().__repr__() if isinstance(self._known.get("checks"), tuple) else "<Certificate>"
        )


class StoredResult(_answering(*OF_RESULT, "decisions"), Result):  # type: ignore[misc]
    """A result made from its attributes by name, and the error for anything else."""

    @property
    def certificate(self) -> Certificate:
        """Each theorem's bound with its verdict."""
        return StoredCertificate(self._known.get("certificate", {}), self._otherwise)

    def __getitem__(self, variable: Any) -> Any:
        return super().__getitem__(variable if isinstance(variable, str) else variable.name())


def load(path: str | PathLike[str]) -> Result:
    """The result that `result.save` wrote. It prints, plots and tabulates without its problem.

    Variables go by their names, as in `result["x"]`.
    """
    return StoredResult(read_result(path), Error(_NEEDS_DECLARATION))
