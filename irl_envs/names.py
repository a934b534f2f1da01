"""Readable names for states, actions and features."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from typing import overload

import numpy as np


class Axes(Sequence[str]):
    """The names of the cells of a multidimensional grid, generated on demand.

    Cells are in row-major order: the last axis varies fastest. With a single axis, a cell's name is just
    its index. States named ``Axes(row=..., column=...)`` are plotted and rendered as a map.

    Args:
        **sizes: The length of each axis, by axis name.

    Example:
        >>> from irl_envs import Axes
        >>> axes = Axes(row=2, column=3)
        >>> len(axes), axes[5], axes.coordinates(5)
        (6, 'row=1 column=2', (1, 2))
    """

    def __init__(self, **sizes: int) -> None:
        self.sizes = sizes

    def coordinates(self, index: int) -> tuple[int, ...]:
        """Convert a flat index to coordinates.

        Args:
            index: An integer from 0 to ``len(self) - 1``.

        Returns:
            One integer per axis.

        Raises:
            ValueError: If ``index`` is out of range.
        """
        if not _is_index(index, len(self)):
            raise ValueError(f"State {index} is out of range; the states are 0 to {len(self) - 1}.")
        return tuple(map(int, np.unravel_index(index, tuple(self.sizes.values()))))

    def get_index(self, *coordinates: int) -> int:
        """Convert coordinates to a flat index.

        Args:
            *coordinates: One integer per axis.

        Returns:
            The row-major index of the cell.

        Raises:
            ValueError: If the number of coordinates is wrong, or one is out of range.
        """
        sizes = tuple(self.sizes.values())
        if len(coordinates) != len(sizes) or not all(map(_is_index, coordinates, sizes)):
            ranges = ", ".join(f"{axis} 0-{size - 1}" for axis, size in self.sizes.items())
            raise ValueError(f"{coordinates} is not a state; the coordinates are {ranges}.")
        return int(np.ravel_multi_index(coordinates, sizes))

    def __len__(self) -> int:
        return math.prod(self.sizes.values())

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> list[str]: ...

    def __getitem__(self, index: int | slice) -> str | list[str]:
        selection = range(len(self))[index]
        if isinstance(selection, range):
            return [self[cell_index] for cell_index in selection]
        if len(self.sizes) == 1:
            return str(selection)
        return " ".join(map("{}={}".format, self.sizes, self.coordinates(selection)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axes) and list(self.sizes.items()) == list(other.sizes.items())

    def __repr__(self) -> str:
        return f"Axes({', '.join(f'{axis}={size}' for axis, size in self.sizes.items())})"


class LazyNames(Sequence[str]):
    """Distinct names that are generated on demand. A subclass is a dataclass whose fields define them."""

    @abstractmethod
    def format_name(self, index: int) -> str:
        """Return the name at the non-negative ``index``."""

    @property
    def parts(self) -> list[object]:
        """The values of the fields that define equality. A fit file stores them."""
        return [getattr(self, field.name) for field in fields(self) if field.compare]  # type: ignore[arg-type]

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> list[str]: ...

    def __getitem__(self, index: int | slice) -> str | list[str]:
        selection = range(len(self))[index]
        if isinstance(selection, range):
            return list(map(self.format_name, selection))
        return self.format_name(selection)

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if type(other) is not type(self):
            return False
        return all(
            np.array_equal(left, np.asarray(right)) if isinstance(left, np.ndarray) else left == right
            for left, right in zip(self.parts, other.parts, strict=True)
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self):,} names, from {self[0]!r})"


def _is_index(value: object, count: int) -> bool:
    return isinstance(value, int | np.integer) and bool(0 <= value < count)


def validate_names(parameter_name: str, names: Sequence[str] | None, count: int) -> Sequence[str]:
    """Return ``names`` as ``count`` distinct strings, or the indices as strings if ``names`` is None."""
    if names is None:
        return Axes(index=count)
    if len(names) != count:
        raise ValueError(f"{parameter_name} has {len(names)} entries; expected {count}.")
    if isinstance(names, Axes | LazyNames):
        return names
    strings = tuple(map(str, names))
    if len(set(strings)) < count:
        raise ValueError(
            f"{parameter_name} contains {Counter(strings).most_common(1)[0][0]!r} more than once."
        )
    return strings
