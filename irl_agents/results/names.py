"""Serialization of a model's names. Lazily generated names are stored as a class name and arguments."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from irl_agents.models.finite_horizon import ClockStates
from irl_agents.models.previous_state import MemoryStates
from irl_agents.models.route_states import RouteStates
from irl_agents.models.task_states import TaskStates
from irl_envs.local_actions import LocalActions
from irl_envs.names import Axes, LazyNames

_NAME_CLASSES = {
    cls.__name__: cls for cls in (ClockStates, MemoryStates, TaskStates, RouteStates, LocalActions)
}
JsonValue: TypeAlias = "bool | int | float | str | Sequence[JsonValue] | Mapping[str, JsonValue] | None"


def serialize_names(value: object) -> JsonValue:
    """Serialize a sequence of names, or one of the ``parts`` of a ``LazyNames``."""
    if isinstance(value, Axes):
        return {axis: int(size) for axis, size in value.sizes.items()}
    if isinstance(value, LazyNames):
        return {"rule": type(value).__name__, "parts": [serialize_names(part) for part in value.parts]}
    if isinstance(value, np.ndarray):
        return {"numbers": value.tolist()}
    if isinstance(value, str | int):
        return value
    if isinstance(value, Iterable):
        return [item if isinstance(item, str) else serialize_names(item) for item in value]
    raise TypeError(f"Cannot serialize a value of type {type(value).__name__} as names.")


def deserialize_names(stored: Mapping[str, JsonValue] | Sequence[JsonValue]) -> Sequence[str]:
    """Invert ``serialize_names``."""
    return _deserialize_value(stored) if isinstance(stored, dict) else tuple(map(str, stored))


def _deserialize_value(stored: Any) -> Any:
    if isinstance(stored, list):
        return tuple(map(_deserialize_value, stored))
    if not isinstance(stored, dict):
        return stored
    if isinstance(stored.get("rule"), str):
        return _NAME_CLASSES[stored["rule"]](*_deserialize_value(stored["parts"]))
    if isinstance(stored.get("numbers"), list):
        return np.array(stored["numbers"], dtype=np.int64)
    return Axes(**stored)
