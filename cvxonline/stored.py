"""Results that are only numbers: loaded from a file, or of a live run that keeps no history."""

from __future__ import annotations

from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from cvxonline.certificate import Certificate
from cvxonline.core.errors import Error
from cvxonline.report.text import attempt
from cvxonline.result import Result
from cvxonline.saving.results import OF_CERTIFICATE, OF_RESULT, read_result
from cvxonline.views import read_only

_NEEDS_DECLARATION = (
    "A loaded result holds its numbers, but not the problem that this needs. Declare the problem "
    "and run it again."
)


class _Stored:
    """Gives a subclass attributes that come from `known`, or raise the error that says why not."""

    def __init__(self, known: dict[str, Any], otherwise: Error) -> None:
        self._known, self._otherwise = known, otherwise

    def __init_subclass__(cls, names: tuple[str, ...]) -> None:
        for name in (*names, "_run", "_declaration", "_layout"):
            setattr(cls, name, property(partial(cls._answer, name=name)))

    def _answer(self, name: str) -> Any:
        value = self._known.get(name, self._otherwise)
        if isinstance(value, Error):
            raise type(value)(*value.args)
        return _protected(value)


def _protected(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _protected(each) for key, each in value.items()}
    return read_only(value) if isinstance(value, np.ndarray) else value


class StoredCertificate(_Stored, Certificate, names=OF_CERTIFICATE):
    """The checks and the brackets, as they were worked out."""

    def __repr__(self) -> str:
        return f"<Certificate: {attempt(lambda: self.verdict)}>"


class StoredResult(_Stored, Result, names=(*OF_RESULT, "decisions")):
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
