"""Multi-task models: several MDPs that share one reward function."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.encoding import Encoder
from irl_agents.data.validation import encode_derived, get_encoder, get_expert_mask
from irl_agents.io import labels
from irl_agents.io.episodes import NO_ACTION
from irl_agents.likelihood.base import Likelihood
from irl_agents.likelihood.sum import SumLikelihood
from irl_agents.models.fingerprint import compute_mdp_fingerprint
from irl_agents.models.protocol import ChoiceModel, RewardLike
from irl_agents.models.state_augmentation import get_effective_features, get_stackable_features
from irl_agents.models.tabular import DerivedMDP, TabularModel, get_choice_model
from irl_agents.models.task_states import TaskStates, group_episodes
from irl_envs import checks
from irl_envs.limits import check_limit
from irl_envs.local_actions import LocalActions, get_action_set
from irl_envs.mdp import Model, TabularMDP, as_mdp

if TYPE_CHECKING:
    import pandas as pd

MAX_BATCH_PAIRS = 2**14

TaskName = TypeVar("TaskName", bound=Hashable)


class Tasks(ChoiceModel, Mapping[str, TabularMDP]):
    """A mapping from task names to MDPs that share their features by name, and hence one weight vector.

    An episode's ``task`` identifies its MDP. ``Tasks`` is accepted wherever a model is. Rewards and policies
    then concatenate the states of all tasks, and ``split`` separates them. In array shapes, S is the total
    number of states and A is the maximum number of actions.

    Args:
        models: Models or environments by task name. Their states and actions may differ.
        missing: How to treat a feature that a task does not have. ``"refuse"`` raises an error, and
            ``"zero"`` sets the feature to zero in that task.

    Raises:
        TypeError: If ``models`` is not a mapping, or one of its values is not a single model.
        ValueError: If ``models`` is empty, a name is empty or duplicated, or a feature is missing and
            ``missing="refuse"``.

    Example:
        >>> import numpy as np
        >>> from irl_agents import Tasks
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP(np.full((2, 1, 2), 0.5), discount=0.9, features=[[0], [1]])
        >>> tasks = Tasks({"first": mdp, "second": mdp.replace(features=[[2], [3]])})
        >>> tasks.split(tasks.reward([10]))["second"].tolist()
        [20.0, 30.0]
    """

    state_names: TaskStates

    def __init__(self, models: Mapping[TaskName, Model], *, missing: str = "refuse") -> None:
        if not isinstance(models, Mapping):
            raise TypeError(
                f"models must be a mapping such as {{'maze 1': model}}, not {type(models).__name__}."
            )
        checks.validate_choice("rule for missing features", missing, ("refuse", "zero"))
        names = [labels.normalize_label(name) for name in models]
        if not names or not all(names) or len(set(names)) < len(names):
            raise ValueError(
                f"models must have at least one task, and unique non-empty names, not {names!r:.200}."
            )
        self._environments = dict(zip(names, models.values(), strict=True))
        mdps = {name: _get_task_mdp(name, model) for name, model in self._environments.items()}
        self.feature_names = _collect_feature_names(mdps, missing == "zero")
        self._models = {name: _align_features(mdp, self.feature_names) for name, mdp in mdps.items()}
        self.state_names = TaskStates(
            tuple(names),
            tuple(mdp.state_names for mdp in mdps.values()),
            tuple(mdp.action_names for mdp in mdps.values()),
            any(mdp.can_end_early for mdp in mdps.values()),
        )

    @property
    def model(self) -> "Tasks":
        return self

    @property
    def task_names(self) -> Sequence[str]:
        return self.state_names.tasks

    @property
    def can_end_early(self) -> bool:
        return self.state_names.episodic

    @property
    def n_states(self) -> int:
        return len(self.state_names)

    @property
    def n_actions(self) -> int:
        return max(map(len, self.state_names.actions))

    @property
    def n_features(self) -> int:
        return len(self.feature_names)

    @property
    def discount(self) -> float:
        if len(discounts := {mdp.discount for mdp in self.values()}) > 1:
            raise ValueError(
                f"All tasks must have the same discount here, but they have {min(discounts):g} and "
                f"{max(discounts):g}; set one with tasks.replace(discount=...)."
            )
        return discounts.pop()

    @cached_property
    def action_names(self) -> Sequence[str]:
        """The action names, which are specific to each state if they differ between tasks."""
        names_by_task = self.state_names.actions
        if all(names == names_by_task[0] for names in names_by_task):
            return get_action_set(names_by_task[0]).repeat_states(len(self))
        label_indices: dict[str, int] = {}
        matrices = []
        for names, states in zip(names_by_task, self.state_names.states, strict=True):
            action_set = get_action_set(names)
            codes = [label_indices.setdefault(label, len(label_indices)) for label in action_set.labels]
            task_indices = action_set.get_label_indices(*np.indices((len(states), len(names))))
            matrices.append(np.array([*codes, -1], np.int32)[task_indices])
        return LocalActions(tuple(label_indices), self.join_arrays(matrices, fill=-1))

    @cached_property
    def mdp(self) -> TabularMDP:
        """The block-diagonal MDP of all tasks, each with equal initial probability. Built on first use."""
        check_limit("Stacked into one MDP, the tasks", self.n_states, "states")
        models = list(self.values())
        n_actions = self.n_actions
        features = get_stackable_features(models)
        if not all(mdp.feature_map.has_state_features for mdp in models):
            features = [
                _pad_actions(matrix, mdp, n_actions) for mdp, matrix in zip(models, features, strict=True)
            ]
        samples = None
        if any(mdp.samples is not None for mdp in models):
            samples = self.join_arrays(
                [mdp.valid_pair_mask * 0.0 if mdp.samples is None else mdp.samples for mdp in models]
            )
        return StackedMDP(
            self,
            transitions=sparse.block_diag(
                [_pad_actions(mdp.transitions, mdp, n_actions) for mdp in models], format="csr"
            ),
            discount=self.discount,
            features=sparse.vstack(features, format="csr"),
            initial=self.join_arrays([mdp.initial / len(models) for mdp in models]),
            terminal=self.join_arrays([mdp.terminal for mdp in models]),
            allowed=self.join_arrays([mdp.allowed for mdp in models]),
            samples=samples,
            state_names=self.state_names,
            action_names=self.action_names,
            feature_names=self.feature_names,
        )

    def reward(self, weights: ArrayLike) -> np.ndarray:
        """Compute the linear reward of all tasks.

        Args:
            weights: Shape (K,), one weight for each feature.

        Returns:
            The reward, of shape (S,) or (S, A).
        """
        return self.join_arrays([mdp.reward(weights) for mdp in self.values()])

    def validate_reward(self, reward: RewardLike) -> np.ndarray:
        """Validate a reward and return it as one array.

        Args:
            reward: An array (S,) or (S, A), or a mapping from task names to each task's array.

        Returns:
            The reward of all tasks, of shape (S,) or (S, A).

        Raises:
            ValueError: If a task is missing or an array is invalid.
        """
        return self.join_arrays(list(self.validate_rewards(reward).values()))

    def validate_rewards(self, reward: RewardLike) -> dict[str, np.ndarray]:
        """Validate a reward and split it by task.

        Args:
            reward: An array (S,) or (S, A), or a mapping from task names to each task's array.

        Returns:
            The reward of each task, by name.

        Raises:
            ValueError: If a task is missing or an array is invalid.
        """
        if isinstance(reward, Mapping):
            rewards = {labels.normalize_label(name): values for name, values in reward.items()}
        else:
            rewards = dict(self.split(reward))
        if missing_tasks := [name for name in self if name not in rewards]:
            raise ValueError(f"reward has no entry for task {missing_tasks[0]}.")
        return {name: mdp.validate_reward(rewards[name]) for name, mdp in self.items()}

    def join_arrays(self, arrays: Sequence[ArrayLike], fill: int = 0) -> np.ndarray:
        """Concatenate one array for each task. This is the inverse of ``split``.

        Args:
            arrays: Each task's array by state or by state and action, in the order of the tasks.
            fill: The value for actions that a task does not have.

        Returns:
            An array of shape (S,) if all ``arrays`` are one-dimensional, and otherwise (S, A).
        """
        parts = [np.asarray(array) for array in arrays]
        if all(part.ndim == 1 for part in parts):
            return np.concatenate(parts)
        joined = np.full((self.n_states, self.n_actions), fill, np.result_type(*parts))
        offsets = self.state_names.offsets
        for part, offset, actions in zip(parts, offsets, self.state_names.actions, strict=False):
            joined[offset : offset + len(part), : len(actions)] = part.reshape(len(part), -1)
        return joined

    def split(self, array: ArrayLike) -> dict[str, np.ndarray]:
        """Split a reward, a policy or any other array by task.

        Args:
            array: Shape (S,) or (S, A).

        Returns:
            Each task's slice by name, with only that task's actions.

        Raises:
            ValueError: If ``array`` has another shape.
        """
        joined = np.asarray(array)
        names = self.state_names
        if joined.shape not in ((self.n_states,), (self.n_states, self.n_actions)):
            raise ValueError(
                f"array has shape {joined.shape}; "
                f"expected ({self.n_states},) or {self.n_states, self.n_actions}."
            )
        parts = zip(self, np.split(joined, names.offsets[1:-1]), names.actions, strict=True)
        return {name: part[:, : len(actions)] if part.ndim == 2 else part for name, part, actions in parts}

    def join_tables(self, tables: "Sequence[pd.DataFrame]") -> "pd.DataFrame":
        """Concatenate one table for each task.

        Args:
            tables: The tables, in the order of the tasks.

        Returns:
            One table whose first column is ``task``.
        """
        import pandas as pd

        return pd.concat(tables, keys=list(self), names=["task"]).reset_index("task").reset_index(drop=True)

    def get_mdp(self, name: str) -> TabularMDP:
        """Look up the MDP of a task.

        Args:
            name: The task's name.

        Returns:
            The same MDP as ``tasks[name]``.
        """
        return self[name]

    def get_environment(self, name: str) -> Model:
        """Look up the environment of a task.

        Args:
            name: The task's name.

        Returns:
            The environment that was passed for the task if its MDP is unchanged, and otherwise the MDP.
        """
        environment = self._environments[name]
        return environment if as_mdp(environment) is self[name] else self[name]

    def map(self, change: Callable[[Model], Model]) -> "Tasks":
        """Apply a function to every task.

        Args:
            change: Maps a task's environment or MDP, as from ``get_environment``, to a new model.

        Returns:
            The new tasks, with the same names.
        """
        return Tasks({name: change(self.get_environment(name)) for name in self})

    def map_mdps(self, change: Callable[[str, TabularMDP], TabularMDP]) -> "Tasks":
        """Apply a function to the name and the MDP of every task.

        Args:
            change: Maps a task's name and MDP to a new MDP.

        Returns:
            The new tasks. A feature that one of them does not have is zero in it.
        """
        return build_tasks(self, lambda name: change(name, self[name]))

    def replace(self, **changes: object) -> "Tasks":
        """Copy the tasks with the same constructor arguments changed in each.

        Args:
            **changes: Arguments of ``TabularMDP``, such as ``discount``.

        Returns:
            The new tasks.
        """
        return Tasks({name: mdp.replace(**changes) for name, mdp in self.items()})

    def convert_labels(self, demos: Demonstrations) -> Demonstrations:
        """Convert the labels of demonstrations to indices, without validating their transitions.

        Args:
            demos: Episodes, each in the labels of its task.

        Returns:
            The episodes, with indices into the concatenated states.

        Raises:
            ValueError: If a task, state or action is unknown.
        """
        return self._convert_tasks(demos, lambda encoder, task_demos: encoder.convert_labels(task_demos))

    def decode(self, demos: Demonstrations) -> Demonstrations:
        """Convert encoded demonstrations back to labels.

        Args:
            demos: Episodes with indices into the concatenated states.

        Returns:
            The episodes, each with its task's name and labels.
        """
        task_indices = self.get_task_indices(demos)
        fields = {
            name: getattr(demos, name).copy() for name in ("states", "actions", "terminated", "elapsed")
        }
        state_texts: list[str] = []
        action_texts: list[str] = []
        for task, episodes, rows in group_episodes(demos, task_indices):
            encoder = get_encoder(self[self.task_names[task]])
            decoded = encoder.decode(self._select_task(demos, task, episodes))
            fields["terminated"][episodes] = decoded.terminated
            fields["elapsed"][episodes] = decoded.elapsed
            fields["states"][rows] = _append_labels(state_texts, decoded.states, decoded.state_labels)
            fields["actions"][rows] = _append_labels(action_texts, decoded.actions, decoded.action_labels)
        fields["states"], fields["state_labels"] = labels.encode_labels(fields["states"], state_texts)
        fields["actions"], fields["action_labels"] = labels.encode_labels(fields["actions"], action_texts)
        return replace(
            demos, tasks=np.array(self.task_names, dtype=object)[task_indices], decoder=None, **fields
        )

    def get_task_indices(self, demos: Demonstrations) -> np.ndarray:
        """Find the task of each episode.

        Args:
            demos: E encoded episodes.

        Returns:
            The task indices, of shape (E,).
        """
        return np.searchsorted(self.state_names.offsets, demos.states[demos.offsets[:-1]], side="right") - 1

    def split_demonstrations(self, demos: Demonstrations) -> Iterator[tuple[str, Demonstrations, np.ndarray]]:
        """Group encoded demonstrations by task.

        Args:
            demos: Encoded episodes.

        Yields:
            A task's name, its episodes in its own state indices, and their row indices in ``demos``.
        """
        for task, episodes, rows in group_episodes(demos, self.get_task_indices(demos)):
            yield self.task_names[task], self._select_task(demos, task, episodes), rows

    def create_likelihood(self, demos: Demonstrations) -> Likelihood:
        """Create the likelihood of the demonstrated actions.

        Small tasks are stacked into batches, because Python's overhead would dominate their solves.

        Args:
            demos: Encoded episodes.

        Returns:
            The sum of the likelihoods of the batches.
        """
        task_indices = self.get_task_indices(demos)
        batches: list[dict[str, TabularMDP]] = []
        batch_indices = np.full(len(self), -1)
        state_offsets = np.zeros(len(self), int)
        state_count = 0
        discount = None
        for task in np.unique(task_indices[demos.episode_indices[demos.actions != NO_ACTION]]):
            mdp = self[self.task_names[task]]
            # Stacking would lose the sample counts of a derived model's source.
            needs_own_batch = mdp.samples is None and mdp.get_sample_counts() is not None
            pair_count = (state_count + mdp.n_states) * self.n_actions
            if needs_own_batch or mdp.discount != discount or pair_count > MAX_BATCH_PAIRS:
                batches.append({})
                state_count = 0
                discount = None if needs_own_batch else mdp.discount
            batches[-1][self.task_names[task]] = mdp
            batch_indices[task] = len(batches) - 1
            state_offsets[task] = state_count - self.state_names.offsets[task]
            state_count += mdp.n_states
        states = demos.states + state_offsets[task_indices][demos.episode_indices]
        shifted = replace(demos, states=states, state_labels=None, decoder=None)
        parts = []
        part_rows = []
        for index, episodes, rows in group_episodes(demos, batch_indices[task_indices]):
            if index >= 0:
                batch = batches[index]
                mdp = Tasks(batch).mdp if len(batch) > 1 else next(iter(batch.values()))
                parts.append(TabularModel(mdp, mdp).create_likelihood(shifted[episodes]))
                part_rows.append(rows)
        return SumLikelihood(parts, part_rows, demos.states.size)

    def get_termination_data(self, demos: Demonstrations) -> None:
        """Return None, because each task has its own terminal states.

        Args:
            demos: Encoded episodes, which are not used.
        """
        return None

    def match_initial_distribution(self, demos: Demonstrations) -> TabularMDP:
        """Weight each task's initial distribution by its number of expert episodes.

        Args:
            demos: The episodes.

        Returns:
            The stacked ``mdp`` with that initial distribution.
        """
        demos = self.encode(demos)
        episode_counts = np.bincount(
            self.get_task_indices(demos)[get_expert_mask(demos)], minlength=len(self)
        )
        initial = self.mdp.initial * episode_counts.repeat(np.diff(self.state_names.offsets))
        return self.mdp.replace(initial=initial / initial.sum())

    def get_sizes(self) -> dict[str, int]:
        """Describe the size of the model.

        Returns:
            The counts of ``states``, ``actions``, ``features`` and ``tasks``.
        """
        return super().get_sizes() | {"tasks": len(self)}

    def compute_fingerprint(self) -> dict[str, str]:
        """Compute the values by which a saved fit identifies this model.

        Returns:
            A size or a hash for each part of the model that must match.
        """
        fingerprints = [compute_mdp_fingerprint(mdp) for mdp in self.get_defining_mdps()]
        combined = {"tasks": str(len(self)), "states": str(self.n_states), "actions": str(self.n_actions)}
        combined["discount"] = ", ".join(sorted({fingerprint["discount"] for fingerprint in fingerprints}))
        for part in ("features", "transitions"):
            hashes = "".join(fingerprint[part] for fingerprint in fingerprints)
            combined[part] = hashlib.sha256(hashes.encode()).hexdigest()
        return combined

    def _validate_demonstrations(self, demos: Demonstrations) -> Demonstrations:
        return self._convert_tasks(demos, lambda encoder, task_demos: encoder.encode(task_demos))

    def _convert_tasks(
        self, demos: Demonstrations, convert_task: Callable[[Encoder, Demonstrations], Demonstrations]
    ) -> Demonstrations:
        """Return ``demos`` in this model's indices. ``convert_task`` maps episodes to one task's indices."""

        def convert(decoded: Demonstrations) -> Demonstrations:
            task_indices = self._match_task_names(decoded)
            fields = {
                name: getattr(decoded, name).copy() for name in ("states", "actions", "terminated", "done")
            }
            for task, episodes, rows in group_episodes(decoded, task_indices):
                name = self.task_names[task]
                try:
                    converted = convert_task(get_encoder(self[name]), decoded[episodes])
                except ValueError as error:
                    raise ValueError(f"{error} Its task is {name}.") from None
                fields["states"][rows] = self.state_names.offsets[task] + converted.states
                fields["actions"][rows] = converted.actions
                fields["terminated"][episodes] = converted.terminated
                fields["done"][episodes] = converted.done
            return replace(decoded, tasks=np.array(self.task_names, dtype=object)[task_indices], **fields)

        return encode_derived(self, demos, convert)

    def _match_task_names(self, demos: Demonstrations) -> np.ndarray:
        """Return the index (E,) of each name in ``demos.tasks``."""
        if len(self) == 1 and not demos.tasks.any():
            return np.zeros(len(demos), int)
        task_indices = labels.find_indices(demos.tasks, self.task_names)
        if (task_indices < 0).any():
            episode = int(task_indices.argmin())
            problem = (
                f"there is no task {demos.tasks[episode]!r}"
                if demos.tasks[episode]
                else "the episode needs one task; add a task column, or name an existing one as in "
                "columns={'task': 'maze'} (--column task=maze)"
            )
            raise ValueError(
                f"{demos.describe_row(demos.offsets[episode])}: {problem}. "
                f"The tasks are {labels.format_truncated_list(self.task_names)}."
            )
        return task_indices

    def _select_task(self, demos: Demonstrations, task: int, episodes: np.ndarray) -> Demonstrations:
        """Return the ``episodes`` of encoded ``demos`` in the indices of their ``task``."""
        selected = demos[episodes]
        states = selected.states - self.state_names.offsets[task]
        return replace(selected, states=states, state_labels=None, decoder=None)

    def __getitem__(self, name: object) -> TabularMDP:
        mdp = self._models.get(labels.normalize_label(name))
        if mdp is None:
            raise KeyError(
                f"There is no task {name!r}; the tasks are {labels.format_truncated_list(list(self))}."
            )
        return mdp

    def __iter__(self) -> Iterator[str]:
        return iter(self.state_names.tasks)

    def __len__(self) -> int:
        return len(self.state_names.tasks)

    # Compare by identity, as TabularMDP does, and not by content, as Mapping does.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"Tasks({len(self):,} tasks, {self.n_states:,} states in all, {self.n_features} features)"


class StackedMDP(DerivedMDP):
    """The block-diagonal MDP of all tasks of ``source``."""

    def convert_labels(self, demos: Demonstrations) -> Demonstrations:
        return self.source.convert_labels(demos)

    def decode(self, demos: Demonstrations) -> Demonstrations:
        return self.source.decode(demos)

    def get_unstacked_model(self) -> ChoiceModel:
        """Return the tasks, unless this is a result of ``replace`` and so no longer equals them."""
        return self.source if self.source.mdp is self else self


def as_model(model: Model) -> TabularMDP | Tasks:
    """Return the MDP of ``model``, or its ``Tasks`` if it is ``Tasks`` or their stacked MDP."""
    return cast("TabularMDP | Tasks", get_choice_model(model).model)


def match_task_frequencies(model: Model, demos: Demonstrations | ArrayLike) -> TabularMDP:
    """Return the MDP of ``model``, with each task starting as often as in the expert's ``demos``."""
    if not isinstance(demos, Demonstrations):
        return as_mdp(model)
    return get_choice_model(model).match_initial_distribution(demos)


def build_tasks(names: Iterable[str], build: Callable[[str], TabularMDP]) -> Tasks:
    """Return the ``Tasks`` of ``build(name)`` for all ``names``, with missing features set to zero."""
    models = {}
    for name in names:
        try:
            models[name] = build(name)
        except ValueError as error:
            raise ValueError(f"{error} Its task is {name}.") from None
    return Tasks(models, missing="zero")


def _append_labels(texts: list[str], numbers: np.ndarray, number_labels: Sequence[str] | None) -> np.ndarray:
    """Append the labels of ``numbers`` to ``texts``, and return their indices in it."""
    codes, new_texts = labels.decode_labels(numbers, number_labels)
    offset = len(texts)
    texts.extend(new_texts)
    return offset + codes


def _get_task_mdp(name: str, model: Model) -> TabularMDP:
    if isinstance(model, Tasks):
        raise TypeError(f"Task {name} is itself Tasks; pass its tasks individually.")
    try:
        return as_mdp(model)
    except TypeError as error:
        raise TypeError(f"Task {name}: {error}") from None


def _collect_feature_names(models: Mapping[str, TabularMDP], allow_missing: bool) -> Sequence[str]:
    """Return the union of the feature names, in order of first occurrence."""
    first_names, *other_names = (mdp.feature_names for mdp in models.values())
    if all(names == first_names for names in other_names):
        return first_names
    first_task_by_feature: dict[str, str] = {}
    for task, mdp in models.items():
        first_task_by_feature |= {
            name: task for name in mdp.feature_names if name not in first_task_by_feature
        }
    for task, mdp in models.items():
        if mdp.n_features < len(first_task_by_feature) and not allow_missing:
            task_features = set(mdp.feature_names)
            missing_name = next(name for name in first_task_by_feature if name not in task_features)
            raise ValueError(
                f"Task {task} has no feature {missing_name!r}, which task "
                f"{first_task_by_feature[missing_name]} has. Tasks share their features by name; to treat an "
                "absent feature as zero, pass missing='zero'."
            )
    return tuple(first_task_by_feature)


def _align_features(mdp: TabularMDP, names: Sequence[str]) -> TabularMDP:
    """Return ``mdp`` with the features ``names`` in that order. Absent features are zero."""
    if mdp.feature_names == names:
        return mdp
    selector = sparse.eye_array(len(names), format="csr")[labels.find_indices(mdp.feature_names, names)]
    arrival_features = None if mdp.arrival_features is None else mdp.arrival_features @ selector
    return mdp.replace(
        features=get_effective_features(mdp) @ selector,
        arrival_features=arrival_features,
        feature_names=names,
    )


def _pad_actions(matrix: sparse.csr_array, mdp: TabularMDP, n_actions: int) -> sparse.csr_array:
    """Pad ``matrix``, which has a row for each pair of ``mdp``, with empty rows up to ``n_actions``."""
    if n_actions == mdp.n_actions:
        return matrix
    row_lengths = np.pad(
        np.diff(matrix.indptr).reshape(mdp.valid_pair_mask.shape), ((0, 0), (0, n_actions - mdp.n_actions))
    )
    indptr = np.append(0, row_lengths.cumsum())
    return sparse.csr_array((matrix.data, matrix.indices, indptr), shape=(row_lengths.size, matrix.shape[1]))
