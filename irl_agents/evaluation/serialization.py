"""Pickle modules of the working directory by value, because a worker may be unable to import them."""

import inspect
import io
import pickle
import sys
from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import cloudpickle

from irl_envs.adapters.source import Source

_LRU_CACHE_TYPE = type(cache(int))


class PickledByValue:
    """Wrap ``function`` so that any pickler sends it as ``dump_by_value`` does. It is serialized once."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, **arguments: object) -> Any:
        return self._function(**arguments)

    def __reduce__(self) -> tuple[Callable[[bytes], object], tuple[bytes]]:
        return pickle.loads, (self._payload,)

    @cached_property
    def _payload(self) -> bytes:
        return dump_by_value(self._function)


def dump_by_value(value: object) -> bytes:
    """Pickle ``value`` with the code of every local class and function that it references."""
    registered_names = cloudpickle.list_registry_pickle_by_value()
    working_directory = Path.cwd()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if name not in registered_names and _is_local_module(name, module, working_directory)
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        buffer = io.BytesIO()
        _Pickler(buffer).dump(value)
        return buffer.getvalue()
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _is_local_module(name: str, module: object, working_directory: Path) -> bool:
    if not inspect.ismodule(module):
        return False
    package = name.partition(".")[0]
    file = vars(module).get("__file__")
    if file is None or name != module.__name__ or package in ("irl_agents", "irl_envs", "__main__"):
        return False
    package_directory = working_directory / package
    return Path(file).is_relative_to(package_directory) or Path(file) == working_directory / f"{name}.py"


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]  # cloudpickle is untyped
    """A pickler for the types that cloudpickle rejects, or whose pickle would name a local module."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is cached_property:  # holds a lock in Python 3.11
            return cached_property, (value.func,), {"attrname": value.attrname}
        if type(value) is _LRU_CACHE_TYPE and _is_local_module(
            value.__module__, sys.modules.get(value.__module__), Path.cwd()
        ):
            return _apply_lru_cache, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, Source):  # caches its environment as a pickle that names the class
            state = value.__getstate__() | {"_pickled_env": dump_by_value(value.create_env())}
            return object.__new__, (type(value),), state
        return super().reducer_override(value)


def _apply_lru_cache(function: Callable[..., object], parameters: dict[str, Any]) -> Callable[..., object]:
    return lru_cache(**parameters)(function)
