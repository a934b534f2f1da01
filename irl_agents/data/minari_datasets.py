"""Conversion between demonstrations and local Minari datasets. Requires the ``minari`` extra."""

import json
import math
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeGuard

import gymnasium as gym
import numpy as np

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.validation import encode_demonstrations
from irl_envs.adapters.discretization import Discretization
from irl_envs.env import world_of
from irl_envs.limits import LIMITS
from irl_envs.mdp import as_mdp

if TYPE_CHECKING:
    from minari import EpisodeData, MinariDataset

_LABEL_KEYS = ("state_labels", "action_labels")


def to_minari(demos: Demonstrations, dataset_id: str, env: gym.Env, **metadata: object) -> "MinariDataset":
    """Save demonstrations as a local Minari dataset. Requires the ``minari`` extra.

    Args:
        demos: Episodes that each have T >= 1 actions and T + 1 states.
        dataset_id: A Minari id that ends in a version, such as ``"two-goals/expert-v0"``.
        env: A tabular environment. It supplies the spaces and the reward of each transition.
        **metadata: Keyword arguments for ``minari.create_dataset_from_buffers``, such as ``author``.

    Returns:
        The new dataset, whose observations and actions are the indices of ``env``.

    Raises:
        TypeError: If ``env`` is not an environment with a true reward.
        ValueError: If ``dataset_id`` has no version or already exists, if ``demos`` does not match ``env``,
            or if an episode lacks its actions or its final state.
        ModuleNotFoundError: If Minari is not installed.
    """
    if not isinstance(env, gym.Env):
        raise TypeError(
            f"env must be a Gymnasium environment, not {type(env).__name__}, because Minari stores rewards. "
            "Use irl_envs.TabularEnv(mdp, reward)."
        )
    if not re.search(r"-v[0-9]+$", dataset_id):
        raise ValueError(f"dataset_id={dataset_id!r} must end in a version, as in {dataset_id + '-v0'!r}.")
    minari = _import_minari()
    demos = encode_demonstrations(as_mdp(env), demos)
    rewards = _sample_rewards(env, demos)
    # Minari stores indices. Without the labels, they would be misread by a model whose names are numbers.
    labels = {key: list(getattr(demos, key)) for key in _LABEL_KEYS if getattr(demos, key)}
    buffers = []
    for index in range(len(demos)):
        states, actions = demos.episode(index)
        if not 0 < len(actions) == len(states) - 1:
            raise ValueError(
                f"{demos.describe_row(demos.last_rows[index])}: Minari requires T actions with T + 1 states, "
                f"but this episode has {len(actions)} with {len(states)}."
            )
        last_step_mask = np.arange(len(actions)) == len(actions) - 1
        options = {
            "performer": demos.performers[index],
            "labelled": bool(demos.labelled[index]),
            "task": demos.tasks[index],
            "elapsed": int(demos.elapsed[index]),
            "step_origin": int(demos.step_origins[index]),
        }
        for key, codes in zip(_LABEL_KEYS, (states, actions), strict=True):
            if key in labels:  # combine_datasets keeps the episode options but drops the dataset metadata
                options[key] = json.dumps({code: labels[key][code] for code in codes.tolist()})
        buffers.append(
            minari.data_collector.EpisodeBuffer(
                id=index,
                options=options,
                observations=states,
                actions=actions,
                rewards=rewards[demos.offsets[index] : demos.last_rows[index]],
                terminations=last_step_mask & demos.terminated[index],
                truncations=last_step_mask & ~demos.terminated[index],
                infos={},
            )
        )
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    with _remove_on_failure(dataset_id):
        dataset = minari.create_dataset_from_buffers(
            dataset_id, buffers, env=_get_serializable_spec(env), **(spaces | metadata)
        )
        dataset.storage.update_metadata(labels)
    return dataset


def from_minari(dataset: "MinariDataset | str") -> Demonstrations:
    """Load demonstrations from a Minari dataset with discrete spaces. Requires the ``minari`` extra.

    Composite observations, such as those of a ``Tuple`` space, get the state indices of ``from_gymnasium``.

    Args:
        dataset: A ``MinariDataset``, or the id of a local one.

    Returns:
        The episodes, with the labels, demonstrators and tasks that ``to_minari`` stored, if any.

    Raises:
        ValueError: If the action space is not ``Discrete`` with ``start=0``, if the observation space is not
            discrete or is too large, or if the dataset combines datasets with different labels.
        ModuleNotFoundError: If Minari is not installed.
    """
    if isinstance(dataset, str):
        return from_minari(_import_minari().load_dataset(dataset))
    if not _is_index_space(dataset.action_space):
        raise ValueError(
            f"{dataset.id} has the action space {dataset.action_space}; expected Discrete with start=0."
        )
    episodes = list(dataset.iterate_episodes())
    states, state_count = _index_observations(dataset, episodes)
    space_sizes = [state_count, int(dataset.action_space.n)]
    options = [
        entry.get("options") or {} for entry in dataset.storage.get_episode_metadata(dataset.episode_indices)
    ]
    sequences = [states, [episode.actions for episode in episodes]]
    labels: dict[str, tuple[str, ...]] = {}
    for index, key in enumerate(_LABEL_KEYS):
        if key not in dataset.storage.metadata and options and all(key in entry for entry in options):
            sequences[index] = [
                list(map(json.loads(entry[key]).get, map(str, codes.tolist())))
                for entry, codes in zip(options, sequences[index], strict=True)
            ]
            space_sizes[index] = 0  # the values are now labels, not indices, even if they are numeric
        elif stored_labels := _find_stored_labels(dataset.storage.metadata, key):
            labels[key] = stored_labels
    demos = Demonstrations.from_arrays(
        *sequences,
        performers=[str(entry.get("performer", "")) for entry in options],
        tasks=[entry.get("task", "") for entry in options],
        labelled=[bool(entry.get("labelled", True)) for entry in options],
        terminated=[bool(episode.terminations[-1:].any()) for episode in episodes],
    )
    return replace(
        demos,
        elapsed=np.array([entry.get("elapsed", 0) for entry in options], dtype=np.int64),
        step_origins=np.array([entry.get("step_origin", 0) for entry in options], dtype=np.int64),
        spaces=(space_sizes[0], space_sizes[1]),
        state_labels=labels.get("state_labels", demos.state_labels),
        action_labels=labels.get("action_labels", demos.action_labels),
    )


def _is_index_space(space: gym.Space[Any]) -> TypeGuard[gym.spaces.Discrete]:
    return isinstance(space, gym.spaces.Discrete) and bool(space.start == 0)


def _index_observations(
    dataset: "MinariDataset", episodes: list["EpisodeData"]
) -> tuple[list[np.ndarray], int]:
    """Return each episode's state indices, and the number of states."""
    space = dataset.observation_space
    if _is_index_space(space):
        return [np.asarray(episode.observations) for episode in episodes], int(space.n)
    error_message = (
        f"{dataset.id} has the observation space {space}; expected Discrete, or a Tuple, Dict or array of "
        f"integers with at most {LIMITS['states']:,} values."
    )
    try:
        discretization = Discretization(space, None)
    except ValueError:
        raise ValueError(error_message) from None
    if not discretization.integer_mask.all() or math.prod(discretization.shape) > LIMITS["states"]:
        raise ValueError(error_message)
    # As in a model that from_gymnasium estimates, termination leads to one extra state after the cells.
    terminal_state = len(discretization)
    states = []
    for episode in episodes:
        episode_states = discretization.find_cells(_flatten_observations(episode.observations))
        next_states = episode_states[1:]  # a view
        next_states[np.asarray(episode.terminations, dtype=bool)] = terminal_state
        states.append(episode_states)
    return states, terminal_state + 1


def _flatten_observations(observations: object) -> np.ndarray:
    """Return shape (steps, axes) from Minari's layout, which has one array for each subspace."""
    if isinstance(observations, dict):
        observations = tuple(observations[key] for key in sorted(observations))
    if isinstance(observations, tuple):
        return np.hstack(list(map(_flatten_observations, observations)))
    array = np.asarray(observations)
    return array.reshape(len(array), -1)


def _find_stored_labels(metadata: dict[str, Any], key: str) -> tuple[str, ...] | None:
    """Return the labels stored under ``key``, or else those of the local datasets that were combined."""
    if key in metadata or "combined_datasets" not in metadata:
        return tuple(metadata.get(key, ())) or None
    local_datasets = _import_minari().list_local_datasets()
    source_ids = [name for name in metadata["combined_datasets"] if name != metadata["dataset_id"]]
    distinct_labels = {
        _find_stored_labels(local_datasets[name], key) for name in source_ids if name in local_datasets
    } - {None}
    if len(distinct_labels) > 1:
        raise ValueError(
            f"{metadata['dataset_id']} combines datasets with different {key}; "
            f"load {', '.join(source_ids)} separately and concatenate them with +."
        )
    return distinct_labels.pop() if distinct_labels else None


def _get_serializable_spec(env: gym.Env) -> gym.envs.registration.EnvSpec | None:
    """Return the spec that recreates ``env``, or None if it cannot be serialized, as with a callable."""
    if env.spec is None:
        return None
    spec = replace(env.spec, kwargs=env.spec.kwargs | dict(getattr(env.unwrapped, "resolved_options", {})))
    try:
        spec.to_json()
    except (TypeError, ValueError):
        return None
    return spec


def _sample_rewards(env: gym.Env, demos: Demonstrations) -> np.ndarray:
    """Return the reward of the transition from each row, shape (N,)."""
    tabular_env = world_of(env)
    if tabular_env is None:
        raise TypeError(f"env={env} has no true reward, but Minari stores rewards.")
    actions = demos.actions % tabular_env.mdp.n_actions  # maps NO_ACTION to a valid index
    return tabular_env.sample_rewards(demos.states, actions, np.roll(demos.states, -1))


@contextmanager
def _remove_on_failure(dataset_id: str) -> Iterator[None]:
    """Delete a partially written dataset, which would occupy its id and break ``list_local_datasets``."""
    dataset_directory = _import_minari().storage.get_dataset_path(dataset_id)
    is_new = not dataset_directory.exists()
    try:
        yield
    except BaseException:
        if is_new:
            shutil.rmtree(dataset_directory, ignore_errors=True)
        raise


def _import_minari() -> ModuleType:
    try:
        import minari
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            'Minari datasets require the minari extra: pip install ".[minari]".'
        ) from None
    return minari
