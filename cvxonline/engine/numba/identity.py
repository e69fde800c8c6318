"""All that a piece of compiled code was made from, as a digest that any process can work out.

Numba takes globals, closure values and defaults for constants. So the digest follows them from
function to function, through modules and the members of tuple classes. It is made from the objects
in memory, since a file may have changed since it was imported, and a notebook has none.
"""

from __future__ import annotations

import enum
import hashlib
import sys
import types
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np
import scipy
from numba.core.codegen import get_host_cpu_features

from cvxonline.engine.numba import export
from cvxonline.engine.numba.kernels import KERNELS
from cvxonline.engine.numba.reading import is_library, is_python, surroundings

_PLAIN = frozenset((type(None), type(...), bool, int, float, complex, str, bytes, range))
# Numba copies a contiguous array of up to this many bytes into the code, and points to any other.
_LARGEST_COPIED = 10**6
# What each name in a function, module or class stood for, in the code that this process holds.
_assumed: dict[tuple[object, str], tuple[str, list[int]]] = {}
# Whatever is known by its id must keep it.
_kept: dict[int, object] = {}


class Identity:
    """The identity of the code that can be reached from `roots`, and uses the attributes `names`.

    Attributes:
        digest: Equal digests mean equal code.
        is_portable: It means the same in other processes: nothing is known only by its address.
        has_changed: A name has another value than when code was last made from it.
    """

    def __init__(self, roots: object, names: set[str]) -> None:
        self.is_portable, self.has_changed, self._names = True, False, names
        self._met: list[Any] = []
        lines, queue, numbers = [], [None], {id(None): 0}
        for holder in queue:
            for name, value in ({"": roots} if holder is None else self._contents(holder)).items():
                self._met = []
                text = self._text(value)
                for each in self._met:
                    if id(each) not in numbers:
                        numbers[id(each)], _kept[id(each)] = len(queue), each
                        queue.append(each)
                meaning = text, list(map(id, self._met))
                lines.append((numbers[id(holder)], name, text, [numbers[k] for k in meaning[1]]))
                if holder is not None and _assumed.setdefault((holder, name), meaning) != meaning:
                    self.has_changed = True
        self.digest = _digest(repr((_TOOLS, _options(), lines)).encode())

    def _contents(self, holder: Any) -> dict[str, object]:
        if isinstance(holder, types.FunctionType):
            return {"its code": holder.__code__} | surroundings(holder)
        if isinstance(holder, types.ModuleType):
            names = self._names if "__getattr__" in vars(holder) else self._names & set(dir(holder))
            return {name: getattr(holder, name) for name in sorted(names) if hasattr(holder, name)}
        layout = holder._fields, holder.__new__.__defaults__, getattr(holder, "_flags", None)
        return {"its layout": layout, **export.members(holder, self._names)}

    def _text(self, value: Any) -> str:
        """A value in words. Each function, module and tuple class is put aside in `_met`."""
        kind = type(value)
        if kind in _PLAIN:
            return repr(value)
        if isinstance(value, np.dtype) or (kind is type and value.__module__ == "builtins"):
            return _kind_text(value)
        if kind is tuple:
            return f"({', '.join(map(self._text, value))})"
        if kind is types.CodeType:
            return _code_text(value)
        if _has_contents(value):
            self._met.append(value)
            return "@"
        if kind is property:
            return f"property {self._text(value.fget)}"
        if isinstance(value, enum.Enum):
            return f"{self._text(kind)}.{value.name}"
        if isinstance(value, enum.EnumType):
            values = {name: each.value for name, each in value.__members__.items()}  # type: ignore[var-annotated]
            return f"enum {value.__qualname__} {issubclass(value, int)} {self._text(values)}"
        if isinstance(value, tuple) or kind is list:
            return f"{self._text(kind)}({', '.join(map(self._text, value))})"
        if kind is dict:
            return f"dict {self._text(list(value.items()))}"
        if name := _public_name(value):
            return name
        text = "object"
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            text = (
                f"{kind} {value.dtype!r} {value.shape} {value.strides} {_digest(value.tobytes())}"
            )
            if value.flags.forc and value.nbytes <= _LARGEST_COPIED:
                return text
        self.is_portable, _kept[id(value)] = False, value
        return f"{text} at {id(value)}"


def forget_assumptions() -> None:
    """For when all code that was made from them is forgotten too."""
    _assumed.clear()


def _has_contents(value: object) -> bool:
    if isinstance(value, types.ModuleType):
        return not (is_library(value.__name__) or is_python(value))
    if isinstance(value, type):
        return issubclass(value, tuple) and hasattr(value, "_fields")
    return export.is_compiled(value) and value is not export.call_back


def _public_name(value: object) -> str | None:
    """The name of what `_TOOLS` answers for, or of an exception, which only stops the loop."""
    if isinstance(value, types.ModuleType):
        return f"module {value.__name__}"
    if isinstance(value, np.ufunc) and id(value) in map(id, vars(np).values()):
        return f"ufunc {value.__name__}"
    if any(value is each for each in (numba.objmode, export.call_back)):
        return f"callback {type(value)}"
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
    is_error = isinstance(value, type) and issubclass(value, BaseException)
    is_kernel = isinstance(value, types.FunctionType) and value in KERNELS
    home = sys.modules.get(module or "")
    is_public = (
        home and (is_library(module) or is_python(home)) and getattr(home, name, None) is value
    )
    return f"{module}.{name}" if is_error or is_kernel or is_public else None


# Most of a layout is these, and each run reads it.
_kind_text = cache(repr)


@cache
def _code_text(code: types.CodeType) -> str:
    """What code does, without where it was written."""

    def constant(value: object) -> object:
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        return _code_text(value) if isinstance(value, types.CodeType) else repr(value)

    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    constants = list(map(constant, code.co_consts))
    return _digest(repr((code.co_code, code.co_exceptiontable, counts, names, constants)).encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _options() -> list[object]:
    """Numba's settings that change the code that it makes."""
    names = "BOUNDSCHECK CPU_FEATURES CPU_NAME DEBUG_NRT DEBUGINFO_DEFAULT DISABLE_INTEL_SVML "
    names += "ENABLE_AVX LOOP_VECTORIZE OPT SLP_VECTORIZE USING_SVML"
    return [getattr(numba.config, name, None) for name in names.split()]


def _tools() -> str:
    """This package's source, the versions of all that it compiles with, and the processor."""
    sources = [each.read_bytes() for each in sorted(Path(__file__).parents[2].rglob("*.py"))]
    versions = [sys.version, *(each.__version__ for each in (numba, llvmlite, np, scipy))]
    host = llvmlite.binding
    machine = host.get_process_triple(), host.get_host_cpu_name(), get_host_cpu_features()
    return _digest(b"\0".join(sources) + repr((versions, machine)).encode())


_TOOLS = _tools()
