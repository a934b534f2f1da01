"""Label sequences that also store their source values, in the original dtype."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from irl_envs.names import Axes

if TYPE_CHECKING:
    import pandas as pd


class TypedLabels:
    """A mixin for a sequence of labels. ``ids.iloc[i]`` is the value whose text is label ``i``."""

    ids: "pd.Series"


class _TypedTuple(TypedLabels, tuple[str, ...]):
    pass


class _TypedAxes(TypedLabels, Axes):
    pass


def attach_ids(labels: Sequence[str], ids: "pd.Series") -> Sequence[str]:
    """Return a ``TypedLabels`` that compares equal to ``labels``."""
    typed_labels = _TypedAxes(**labels.sizes) if isinstance(labels, Axes) else _TypedTuple(labels)
    typed_labels.ids = ids.reset_index(drop=True)
    return typed_labels
