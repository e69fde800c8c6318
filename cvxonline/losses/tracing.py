"""Running the chain rule on symbols once, to get straight-line code for a single round."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from types import FunctionType
from typing import Any

import numpy as np

from cvxonline.core.graph import postorder
from cvxonline.core.primitives import matvec, vecmat

# Inlined arithmetic fuses into one loop under Numba; Python's parser limits the nesting.
_DEEPEST_INLINE = 12
_TWO = np.array(2.0)


class Symbol:
    """A value in the generated code: `template` filled in with the `parts`."""

    __array_ufunc__ = None

    def __init__(self, template: str, *parts: object) -> None:
        self.template, self.parts = template, parts

    def __add__(self, other: object) -> Symbol:
        return Symbol("({} + {})", self, other)

    def __mul__(self, other: object) -> Symbol:
        is_two = isinstance(other, float) and other == 2.0
        return Symbol("({} * two)", self) if is_two else Symbol("({} * {})", self, other)

    __radd__, __rmul__ = __add__, __mul__


class Row(Symbol):
    """The one row of a matrix, or the one entry of a vector."""


def call(function: Callable[..., Any], *arguments: object) -> Any:
    """Call now, or record the call if an argument is a symbol."""
    if any(isinstance(argument, Symbol) for argument in arguments):
        return Symbol("{}(" + ", ".join(["{}"] * len(arguments)) + ")", function, *arguments)
    return function(*arguments)


def generate(name: str, signature: str, result: Symbol) -> Callable[..., Any]:
    """The function that computes `result`. The same code gives the same function object."""
    symbols = postorder([result], lambda s: [p for p in s.parts if isinstance(p, Symbol)])
    uses = Counter(id(part) for symbol in symbols for part in symbol.parts)
    functions: dict[Any, str] = {}
    texts: dict[int, tuple[str, int]] = {}
    lines = [f"def {name}({signature}):"]
    for symbol in symbols:
        parts = [_text(part, texts, functions) for part in symbol.parts]
        text = symbol.template.format(*(text for text, _ in parts))
        depth = 1 + max((depth for _, depth in parts), default=0)
        if not text.isidentifier() and (uses[id(symbol)] > 1 or depth > _DEEPEST_INLINE):
            lines.append(f"    v{len(lines)} = {text}")
            text, depth = f"v{len(lines) - 1}", 0
        texts[id(symbol)] = text, depth
    lines.append(f"    return {texts[id(result)][0]}")
    return _define(name, "\n".join(lines), tuple(functions.items()))


def for_one_point(function: Callable[..., Any], has_scalars: bool) -> Callable[..., Any]:
    """A generated function for Python alone. It skips the cases of many points."""
    names = function.__globals__
    own = {name: np.ndarray.dot for name in names if names[name] in (matvec, vecmat)}
    # NumPy turns a number into an array at each product with one, which takes as long again.
    return FunctionType(function.__code__, names | own | {"two": 2.0 if has_scalars else _TWO})


def _text(
    part: object, texts: dict[int, tuple[str, int]], names: dict[Any, str]
) -> tuple[str, int]:
    if isinstance(part, Symbol):
        return texts[id(part)]
    if callable(part):
        return names.setdefault(
            part, f"{getattr(part, '__name__', 'f').strip('<>')}_{len(names)}"
        ), 0
    return repr(part.item() if isinstance(part, np.generic) else part), 0


@lru_cache(maxsize=1024)
def _define(name: str, source: str, functions: tuple[tuple[Any, str], ...]) -> Callable[..., Any]:
    # The source holds only generated names and numbers, never the user's text.
    namespace: dict[str, Any] = {alias: function for function, alias in functions}
    namespace |= {"__name__": __name__, "two": 2.0}
    exec(compile(source, f"<cvxonline {name}>", "exec"), namespace)
    return namespace[name]
