"""State and action names derived from the labels in tables."""

import warnings
from collections.abc import Sequence

import numpy as np

from irl_agents.io import labels
from irl_envs.local_actions import LocalActions
from irl_envs.names import Axes

MAX_GLOBAL_ACTIONS = 256
MAX_LABELS_PER_OPTION = 4  # distinct action labels, relative to the maximum in one state


def create_table_names(texts: list[str]) -> Sequence[str]:
    """Return the distinct labels in natural order, and warn if two differ only in case."""
    names = labels.sort_naturally(filter(None, texts))
    spellings: dict[str, str] = {}
    for name in names:
        first_spelling = spellings.setdefault(name.casefold(), name)
        if first_spelling != name:
            warnings.warn(
                f"The labels {first_spelling!r} and {name!r} differ only in case; both are kept.",
                stacklevel=4,
            )
            break
    if all(name == str(index) for index, name in enumerate(names)):
        return Axes(index=len(names))
    return tuple(map(labels.TableLabel, names))


def has_local_actions(label_count: int, max_labels_per_state: int) -> bool:
    """Return whether actions should be indexed per state, as each state uses few of the labels."""
    return label_count > max(MAX_GLOBAL_ACTIONS, MAX_LABELS_PER_OPTION * max_labels_per_state)


def compress_actions(
    n_states: int, names: Sequence[str], states: np.ndarray, codes: np.ndarray
) -> tuple[Sequence[str], np.ndarray]:
    """Return the model's action names, and the action index of ``names[codes]`` in each of ``states``."""
    if len(names) > MAX_GLOBAL_ACTIONS:
        local_actions = LocalActions.from_pairs(n_states, names, states, codes)
        if has_local_actions(len(names), len(local_actions)):
            return local_actions, local_actions.find_actions(states, codes)
    return names, codes


def find_node_indices(nodes: Sequence[str], texts: Sequence[str]) -> np.ndarray:
    """Return the node index of each of ``texts``, or -1.

    A number is not accepted as an index into named nodes, whose order results only from sorting.
    """
    indices = labels.match_labels(nodes, texts)
    if labels.has_arbitrary_order(nodes):
        indices[[labels.parse_integer(text) is not None for text in texts]] = -1
    return indices
