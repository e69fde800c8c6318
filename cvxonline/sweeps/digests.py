"""Digests that are equal only if two runs would be, in any process.

A checkpoint's fingerprints leave out the data and know code by its name, so that a live run can go
on. Here nothing may differ, so the user's code is followed through all that it refers to.
"""

from __future__ import annotations

import dis
import hashlib
import importlib
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path
from site import getsitepackages, getusersitepackages
from typing import Any

import cloudpickle
import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxonline.declaration.model import Declaration
from cvxonline.declaration.recipes import recipe_of
from cvxonline.declaration.trees import nodes
from cvxonline.saving.fingerprints import problem_fingerprint
from cvxonline.saving.indexes import index_record

_PACKAGE = Path(__file__).parents[1]
_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, range)
# What Python keeps in a class for itself, or to say where the class was written.
_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "_abc_impl"}
_BOOKKEEPING |= {"__annotations__", "__annotate_func__", "__annotations_cache__", "__slotnames__"}
_BOOKKEEPING |= {"__dataclass_fields__", "__dataclass_params__", "__orig_bases__"}


def digest(value: object, declaration: Declaration | None = None) -> str:
    """Of any value that could be pickled; for another, this raises as pickling does.

    The leaves of a `declaration` are known by their places in it.
    """
    text = repr((_source(), _Reader(declaration).plain(value)))
    return hashlib.sha256(text.encode()).hexdigest()


def problem_digest(declaration: Declaration, solver: str | None) -> str:
    """Of a problem with its data, names and comparators."""
    written, data = declaration.as_written, declaration.data
    losses = written.loss if isinstance(written.loss, list) else [written.loss]
    ids = map(id, written.parameters)
    given = [(data.arrays.get(key), written.fixed.get(key), key in written.known) for key in ids]
    atoms = dict.fromkeys(map(type, nodes([*losses, *written.constraints, *written.long_term])))
    names = written.layout.names, written.timing, index_record(data.labels)
    rest = written.rounds, written.charges, written.comparators, list(atoms)
    return digest([problem_fingerprint(written, solver), losses, given, names, rest], written)


class _Reader:
    """Turns a value into nested lists of text. Whatever it meets again is known by its number."""

    def __init__(self, declaration: Declaration | None) -> None:
        self._met: dict[int, tuple[int, object]] = {}
        own = [*declaration.lifted_layout.variables, *declaration.parameters] if declaration else []
        self._places = {id(leaf): k for k, leaf in enumerate(own)}

    def plain(self, value: Any) -> object:
        if type(value) in _PLAIN:
            return repr(value)
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return value.dtype.descr, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, np.generic):
            return self.plain(np.asarray(value))
        if type(value) is tuple:
            return tuple(map(self.plain, value))
        if type(value) in (set, frozenset):
            return sorted(map(digest, value))
        if isinstance(value, type | types.FunctionType) and (name := _installed_name(value)):
            return name
        if id(value) in self._met:
            return self._met[id(value)][0]
        self._met[id(value)] = len(self._met), value
        return type(value).__name__, [self.plain(part) for part in self._parts(value)]

    def _parts(self, value: Any) -> Any:
        if type(value) is list:
            return value
        if type(value) in (dict, types.MappingProxyType):
            return value.items()
        if isinstance(value, cp.Expression | cp.Constraint):
            return recipe_of([value], self._leaf)
        if sp.issparse(value):
            entries = sp.coo_array(value)
            return entries.shape, entries.data, *entries.coords
        if isinstance(value, types.ModuleType):
            own = {key: each for key, each in vars(value).items() if not key.startswith("__")}
            return [_installed(value.__name__) or own]
        if isinstance(value, type):
            own = {key: each for key, each in vars(value).items() if key not in _BOOKKEEPING}
            return value.__name__, value.__bases__, *sorted(own.items())
        if isinstance(value, types.FunctionType):
            used = list(_outside(value.__code__, value.__globals__))
            cells = [each.cell_contents for each in value.__closure__ or ()]
            defaults = value.__defaults__, value.__kwdefaults__
            return value.__name__, value.__code__, defaults, cells, used, vars(value)
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        if hasattr(value, "__wrapped__") and _installed_name(type(value)):
            return type(value), value.__wrapped__
        reduce = cloudpickle.Pickler.dispatch_table.get(type(value))
        recipe = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(recipe, str):
            return [recipe]
        return [list(part) if isinstance(part, Iterator) else part for part in recipe]

    def _leaf(self, leaf: cp.Variable | cp.Parameter) -> object:
        if isinstance(leaf, cp.Constant):
            return leaf.value
        place = self._places.setdefault(id(leaf), len(self._places))
        return place, leaf.shape, leaf.value if isinstance(leaf, cp.Parameter) else None


def _outside(code: types.CodeType, scope: Mapping[str, object]) -> Iterator[object]:
    """The globals that code reads, and the modules that it imports."""
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield scope.get(step.argval)
        elif step.opname == "IMPORT_NAME":
            yield importlib.import_module(step.argval)
        elif isinstance(step.argval, types.CodeType):
            yield from _outside(step.argval, scope)


def _installed_name(value: Any) -> str | None:
    """The name of a library's own function or class. One that was made by a call has none."""
    found: object = sys.modules.get(value.__module__)
    for part in value.__qualname__.split("."):
        found = getattr(found, part, None)
    is_named = found is value or value.__module__ == "builtins"
    home = _installed(value.__module__) if is_named else None
    return home and f"{home} {value.__qualname__}"


def _installed(module: str) -> str | None:
    """The name and the version of a module of Python, of this package or of an installed one."""
    top = sys.modules.get(name := module.partition(".")[0])
    homes = str(_PACKAGE), sysconfig.get_path("stdlib"), getusersitepackages(), *getsitepackages()
    path = Path(getattr(top, "__file__", None) or "")
    is_installed = name in sys.builtin_module_names or any(map(path.is_relative_to, homes))
    return (
        f"{module} {getattr(top, '__version__', '')}"
        if is_installed and name != "__main__"
        else None
    )


@cache
def _source() -> str:
    """This package's own, since a clone changes without a new version."""
    sources = (each.read_bytes() for each in sorted(_PACKAGE.rglob("*.py")))
    return hashlib.sha256(b"\0".join(sources)).hexdigest()
