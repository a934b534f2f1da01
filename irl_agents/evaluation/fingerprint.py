"""A hash of a user's function that is equal in every process until its code or data changes.

A hash of its pickle would differ between processes: cloudpickle gives each class a random id, and sets
iterate in an order that depends on ``PYTHONHASHSEED``.
"""

import dis
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle
from numba.core.dispatcher import Dispatcher

_LIBRARY_DIRECTORIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_CODE_ATTRIBUTES = (
    "co_code",
    "co_consts",
    "co_names",
    "co_varnames",
    "co_freevars",
    "co_exceptiontable",
    "co_argcount",
    "co_posonlyargcount",
    "co_kwonlyargcount",
    "co_flags",
)
# Source locations, documentation, and attributes that the interpreter maintains.
_IGNORED_ATTRIBUTES = {
    "__file__",
    "__path__",
    "__cached__",
    "__spec__",
    "__loader__",
    "__firstlineno__",
    "__doc__",
    "__builtins__",
    "__warningregistry__",
    "__dict__",
    "__weakref__",
    "__slotnames__",
    "_abc_impl",
}


def compute_fingerprint(value: object) -> str:
    """Hash ``value`` and all code and data that it references. Installed libraries contribute only names.

    Raises:
        TypeError: If it references an object whose state cannot be pickled.
    """
    return _Hasher().compute_digest(value).hex()[:16]


class _Hasher:
    def __init__(self) -> None:
        # Holding each object prevents the reuse of its id.
        self._digests: dict[int, tuple[object, bytes]] = {}

    def compute_digest(self, value: object) -> bytes:
        if type(value) in (bytes, bytearray):
            return hashlib.sha256(b"bytes" + value).digest()  # type: ignore[operator]
        if value is None or type(value) in (bool, int, float, complex, str):
            return hashlib.sha256(repr(value).encode()).digest()
        if id(value) not in self._digests:
            self._digests[id(value)] = value, b"cycle"
            if type(value) in (set, frozenset):
                digests = sorted(map(self.compute_digest, _get_components(value)))
            else:
                digests = list(map(self.compute_digest, _get_components(value)))
            prefix = type(value).__qualname__.encode()
            self._digests[id(value)] = value, hashlib.sha256(b"".join([prefix, *digests])).digest()
        return self._digests[id(value)][1]


def _get_components(value: Any) -> Iterable[object]:
    """Return the objects that determine the behavior of ``value``."""
    if type(value) in (tuple, list, set, frozenset):
        return value
    if type(value) is dict:
        return value.items()
    if isinstance(value, CodeType):
        return [getattr(value, name) for name in _CODE_ATTRIBUTES]
    if isinstance(value, ModuleType):
        return [value.__name__, *(_get_attributes(value) if _is_user_module(value.__name__) else ())]
    if isinstance(value, type | FunctionType):
        name = [value.__module__, value.__qualname__]
        if "<" not in value.__qualname__ and not _is_user_module(value.__module__):
            return name
        if isinstance(value, type):
            return [*name, type(value), value.__bases__, *_get_attributes(value)]
        state = [value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, vars(value)]
        return [*name, *state, *_find_dependencies(value.__code__, value.__globals__)]
    if isinstance(value, Dispatcher):  # its pickle has a random id
        return [value.py_func, value.targetoptions]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, TypeVar):
        return [value.__name__]
    reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):  # a global, such as a built-in function or the result of functools.cache
        return [getattr(value, "__module__", None), reduced, getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _get_attributes(namespace: type | ModuleType) -> list[tuple[str, object]]:
    return sorted(item for item in vars(namespace).items() if item[0] not in _IGNORED_ATTRIBUTES)


def _find_dependencies(code: CodeType, namespace: dict[str, Any]) -> Iterator[object]:
    """Yield the globals that ``code`` reads and the user modules that it imports, nested code included."""
    instructions = [
        instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG"
    ]
    for index, instruction in enumerate(instructions):
        name = instruction.argval
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in namespace:
            yield namespace[name]
        elif instruction.opname == "IMPORT_NAME":
            level, from_list = (operand.argval for operand in instructions[index - 2 : index])
            if _is_user_module(namespace["__name__"] if level else name):
                with suppress(ImportError):  # the function may handle it
                    yield __import__(name, namespace, None, from_list, level)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _find_dependencies(constant, namespace)


def _is_user_module(name: str | None) -> bool:
    """Return whether the module is outside the standard library, site-packages and this library."""
    package = (name or "__main__").partition(".")[0]
    if package in ("irl_agents", "irl_envs"):
        return False
    spec = getattr(sys.modules[package], "__spec__", None) if package in sys.modules else find_spec(package)
    if spec is None or package == "__main__":
        return True
    locations = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
    return any(
        not any(map(Path(str(location)).is_relative_to, _LIBRARY_DIRECTORIES)) for location in locations
    )
