"""Descriptors that declare the fields of a fit. Saving, loading and validation follow from them."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, Self, TypeAlias, TypeVar, overload

import numpy as np

Value = TypeVar("Value")
# As in typeshed, a value that is None only in special cases, which callers are not forced to check.
MaybeNone: TypeAlias = Any


class Field(Generic[Value]):
    """A field of a fit. Its value may be given as a function, which is called when it is first read.

    An array is returned as a read-only view.
    """

    def __init__(self, default: object = None) -> None:
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, fit: object, value: Value | Callable[[], Value]) -> None:
        vars(fit)[self.name] = value

    @overload
    def __get__(self, fit: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(self, fit: object, owner: type | None = None) -> Value: ...

    def __get__(self, fit: object, owner: type | None = None) -> object:
        if fit is None:
            return self.default
        value = vars(fit)[self.name]
        if callable(value):
            value = value()
        if isinstance(value, np.ndarray) and value.flags.writeable:
            value = value.view()
            value.flags.writeable = False
        vars(fit)[self.name] = value
        return value

    def validate_value(self, value: object, sizes: Mapping[str, int]) -> None:
        """Raise ValueError if a stored ``value`` is invalid. ``sizes`` maps S, A and K to sizes."""


class Plain(Field[Value]):
    """A JSON value of one of these ``types``."""

    def __init__(self, *types: type, default: object = None) -> None:
        super().__init__(default)
        self.types = types if default is not None else (*types, type(None))

    def validate_value(self, value: object, sizes: Mapping[str, int]) -> None:
        if not isinstance(value, self.types):
            raise ValueError(f"its {self.name} has the invalid value {value!r:.80}")


class Array(Field[Value]):
    """A numeric array in one of ``shapes``, such as ``"SA"``: states, actions, features (K) or any (*)."""

    def __init__(self, *shapes: str) -> None:
        super().__init__()
        self.shapes = shapes

    def validate_value(self, value: object, sizes: Mapping[str, int]) -> None:
        array = np.asarray(value)
        if value is not None and not self.is_valid(array, sizes):
            raise ValueError(
                f"its {self.name}, {array.dtype} of shape {array.shape}, does not match its model"
            )

    def is_valid(self, array: np.ndarray, sizes: Mapping[str, int]) -> bool:
        return array.dtype.kind in "biuf" and any(
            len(shape) == array.ndim
            and all(sizes.get(axis, size) == size for axis, size in zip(shape, array.shape, strict=True))
            for shape in self.shapes
        )


class Actions(Array[Value]):
    """A policy: actions (S,), probabilities (S, A), or a ``Mixture`` of those."""

    def __init__(self) -> None:
        super().__init__("S", "SA")

    def validate_value(self, value: object, sizes: Mapping[str, int]) -> None:
        for member in getattr(value, "policies", [value]):
            super().validate_value(member, sizes)

    def is_valid(self, array: np.ndarray, sizes: Mapping[str, int]) -> bool:
        return super().is_valid(array, sizes) and (
            array.ndim == 2 or (array.dtype.kind in "iu" and 0 <= array.min() <= array.max() < sizes["A"])
        )


class StateCounts(Array[Value]):
    """Rows (M, 2) of a state's index and a positive count."""

    def __init__(self) -> None:
        super().__init__("**")

    def is_valid(self, array: np.ndarray, sizes: Mapping[str, int]) -> bool:
        if array.dtype.kind not in "iu" or array.shape[1:] != (2,) or not array.size:
            return False
        states, counts = array.T
        return 0 <= states.min() <= states.max() < sizes["S"] and counts.min() > 0


class Fits(Field[Value]):
    """A list of other fits, such as a mixture's components."""


def get_declared_fields(cls: type) -> dict[str, Field[object]]:
    """Return the ``Field`` descriptors of ``cls`` and its bases, by name."""
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    return {name: member for name, member in members.items() if isinstance(member, Field)}
