"""Methods and properties for NamedTuples under Numba, each for one class only.

Numba's own `overload_method` gives a name one signature across all NamedTuples.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba import extending, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate

from cvxonline.engine.numba.pipeline import INNER_OPTIONS, OPTIONS

_methods: dict[tuple[type, str], Any] = {}


def add_method(kind: type, name: str, function: Callable[..., Any]) -> None:
    """Let compiled code call `function` as a method of the tuple class `kind`."""
    _methods[kind, name] = function


def add_property(kind: type, name: str, getter: Callable[..., Any]) -> None:
    """The same for a property."""
    _properties(name)[kind] = getter


@cache
def _properties(name: str) -> dict[type, Any]:
    getters: dict[type, Any] = {}

    @extending.overload_attribute(
        types.BaseNamedTuple, name, jit_options=INNER_OPTIONS, strict=False
    )
    def choose(self: types.BaseNamedTuple) -> Callable[..., Any] | None:
        if name not in self.fields:
            return getters.get(self.instance_class)
        # The overload hides the field of the same name in every other class.
        place = self.fields.index(name)
        return lambda self: self[place]

    return getters


@extending.infer_getattr
class _Methods(AttributeTemplate):
    key = types.BaseNamedTuple

    def generic_resolve(self, receiver: types.BaseNamedTuple, name: str) -> types.Type | None:
        function = _methods.get((receiver.instance_class, name))
        return function and types.BoundFunction(_template(function), receiver)


@cache
def _template(function: Callable[..., Any]) -> type:
    # A call back into Python needs the environment that only a fully compiled function has.
    dispatcher = numba.njit(
        **OPTIONS if "objmode" in function.__code__.co_names else INNER_OPTIONS
    )(function)

    class Call(AbstractTemplate):
        key = object()

        def generic(self, arguments: tuple[object, ...], keywords: object) -> Signature:
            plain = tuple(map(types.unliteral, (self.this, *arguments)))
            return (
                types.Dispatcher(dispatcher)
                .get_call_type(self.context, plain, keywords)
                .as_method()
            )

    @extending.lower_builtin(Call.key, types.VarArg(types.Any))
    def lower(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: tuple[object, ...],
    ) -> ir.Value:
        compiled = dispatcher.overloads[signature.args]
        context.add_linking_libs([compiled.library])
        return context.call_internal(builder, compiled.fndesc, signature, arguments)

    return Call
