"""Handing plain Python objects to Numba, methods and all.

An object becomes a NamedTuple of the attributes that it exports and the reachable code names. Its
methods, and the functions that they call, are registered with Numba as they are written. Where a
method broadcasts in a way that Numba cannot, `<name>_compiled` is the loop that stands in for it.

A class lists its names in `exported`, to which come those that its exported methods use. Names in
`exported_once_known` may be costly or raise, so they are never worked out here. A class with no
list, such as a learner, exports everything.
"""

from __future__ import annotations

import copy
import inspect
import itertools
import types
import weakref
from collections import namedtuple
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from numba import extending, objmode

from cvxonline.core.calls import table
from cvxonline.core.primitives import Array
from cvxonline.engine.numba.kernels import KERNELS
from cvxonline.engine.numba.members import add_method, add_property
from cvxonline.engine.numba.pipeline import INNER_OPTIONS

_LIBRARIES = ("numpy", "scipy", "numba", "cvxpy", "pandas", "builtins", "math", "functools")
_interpreted: list[Any] = []
_numbers = itertools.count()
# The objects whose `interpreted` methods compiled code may call, by `id()`.
_hosts: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Exporter:
    """Finds the code that `function` can reach from some objects, and freezes those for it."""

    def __init__(
        self, function: Callable[..., Any], tuples: list[type], roots: Sequence[object]
    ) -> None:
        self.names: set[str] = set()
        self._read: set[Any] = set()
        self._used: set[str] = set()
        self._open: set[int] = set()
        self._reach(function)
        # An attribute may lead to more code, which may name more attributes.
        count = -1
        while count < len(self.names):
            count = len(self.names)
            for kind in tuples:
                self._expose(kind, kind)
            for root in roots:
                self(root)

    def __call__(self, value: object) -> Any:
        """The value as Numba can take it."""
        if value is None or isinstance(
            value, bool | int | float | str | np.generic | np.random.Generator
        ):
            return value
        if isinstance(value, np.ndarray):
            return np.require(value, requirements=["C", "W"])
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            self._expose(type(value), type(value))
            return type(value)(*map(self, value))
        if isinstance(value, list | tuple):
            is_numeric = isinstance(value, list) and all(
                isinstance(each, int | float) for each in value
            )
            return np.array(value) if is_numeric else tuple(map(self, value))
        if callable(value) or type(value).__module__.split(".")[0] in _LIBRARIES:
            return None
        return self._frozen(value)

    def fresh(self) -> Exporter:
        """One for another run on objects of the same kinds."""
        twin = copy.copy(self)
        twin._used, twin._open = set(), set()
        return twin

    def notice(self, host: object) -> bool:
        """Note which tables an object uses, to work them out for its like. True if any is new."""
        count = len(self._used)
        self._used.update(vars(host))
        return len(self._used) > count

    def _frozen(self, host: object) -> object:
        kind: Any = type(host)
        fields: dict[str, Any] = {"host_id": id(host)}
        if id(host) in self._open:
            return None
        self._open.add(id(host))
        for name in sorted(self.names & _offered(host)):
            if isinstance(getattr(kind, name, None), table) and name not in self._used:
                fields[name] = np.zeros(0)
            elif _method(kind, name) is None and not name.startswith("__"):
                fields[_field(name)] = self(getattr(host, name))
        self._open.remove(id(host))
        _hosts[id(host)] = host
        flags = tuple((name, value) for name, value in fields.items() if isinstance(value, bool))
        frozen = _tuple_class(kind, tuple(fields), flags)
        self._expose(kind, frozen)
        return frozen(**fields)

    def _expose(self, kind: type, frozen: type) -> None:
        """Give a tuple class the named methods of `kind`, and a real tuple its properties."""
        for name in self.names & _attributes(kind) & (_exported(kind) or self.names):
            member = inspect.getattr_static(kind, name)
            if (method := _method(kind, name)) is not None:
                is_interpreted = getattr(method, "interpreted", False)
                add_method(frozen, name, _callback(method) if is_interpreted else method)
                if not is_interpreted:
                    self._reach(method)
            elif isinstance(member, property) and member.fget and kind is frozen:
                add_property(frozen, name, member.fget)
                self._reach(member.fget)

    def _reach(self, function: Callable[..., Any]) -> None:
        if function in self._read:
            return
        self._read.add(function)
        names = _names(function.__code__)
        self.names |= names
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        found = [function.__globals__.get(name) for name in names] + cells
        for holder in [
            each for each in found if isinstance(each, types.ModuleType) and _is_ours(each.__name__)
        ]:
            found += [getattr(holder, name, None) for name in names]
        for each in found:
            if (
                isinstance(each, types.FunctionType)
                and each not in KERNELS
                and _is_ours(each.__module__)
            ):
                _make_jitable(each)
                self._reach(each)
            elif isinstance(each, type) and hasattr(each, "_fields"):
                self._expose(each, each)


def _offered(host: object) -> set[str]:
    kind: type = type(host)
    known, listed = set(getattr(host, "__dict__", ())), _exported(kind)
    for name in getattr(kind, "exported_once_known", ()):
        if name in known or not isinstance(getattr(kind, name), cached_property):
            listed |= {name}
    present = known | _attributes(kind)
    return present & listed if listed else present


@cache
def _exported(kind: type) -> frozenset[str]:
    def used(name: str) -> frozenset[str]:
        method = _method(kind, name)
        is_interpreted = getattr(method, "interpreted", False)
        return _names(method.__code__) if method and not is_interpreted else frozenset()

    names = frozenset(getattr(kind, "exported", ()))
    while (more := names.union(*map(used, names))) != names:
        names = more
    return names


def _is_ours(module: str | None) -> bool:
    return (module or "").split(".")[0] not in _LIBRARIES


@cache
def _attributes(kind: type) -> frozenset[str]:
    return frozenset(dir(kind)) - frozenset(dir(tuple) if issubclass(kind, tuple) else ())


@cache
def _method(kind: type, name: str) -> Callable[..., Any] | None:
    member = getattr(kind, f"{name}_compiled", None) or inspect.getattr_static(kind, name, None)
    return (
        member if isinstance(member, types.FunctionType) and _is_ours(member.__module__) else None
    )


def _field(name: str) -> str:
    # A NamedTuple's field cannot begin with an underscore.
    return f"private{name}" if name.startswith("_") else name


@cache
def _names(code: types.CodeType) -> frozenset[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return frozenset(code.co_names).union(*inner)


@cache
def _tuple_class(kind: type, fields: tuple[str, ...], flags: tuple[tuple[str, bool], ...]) -> type:
    # Numba tells tuple classes apart by name, so each needs its own.
    frozen = namedtuple(f"{kind.__name__}_{next(_numbers)}", fields)  # type: ignore[misc]
    frozen.flags = dict(flags)  # type: ignore[attr-defined]
    for field in (field for field in fields if field.startswith("private_")):
        getter = _function(f"def get(self): return self.{field}", {})
        add_property(frozen, field.removeprefix("private"), getter)
    return frozen


@cache
def _make_jitable(function: Callable[..., Any]) -> None:
    extending.register_jitable(**INNER_OPTIONS)(function)


@cache
def _callback(method: Callable[..., Any]) -> Callable[..., Any]:
    """A method that calls `method` on the original object, back in Python."""
    parameters = ", ".join(list(inspect.signature(method).parameters)[1:])
    _interpreted.append(method)
    source = f"""def callback(self, {parameters}):
        host = self.host_id
        with objmode(result="float64[::1]"):
            result = _call_back({len(_interpreted) - 1}, host, {parameters})
        return result"""
    return _function(source, {"objmode": objmode, "_call_back": _call_back})


def _call_back(method: int, host: int, *arguments: object) -> Array:
    # Numba looks the names in a callback up in this module, so they cannot be closures.
    given = (_hosts[each.host_id] if hasattr(each, "host_id") else each for each in arguments)
    return np.require(_interpreted[method](_hosts[host], *given), float, ["C", "W"])


def _function(source: str, namespace: dict[str, Any]) -> Callable[..., Any]:
    scope: dict[str, Any] = namespace | {"__name__": __name__}
    exec(source, scope)
    return next(reversed(scope.values()))
