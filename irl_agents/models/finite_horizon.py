"""Finite-horizon models, whose state is augmented with the time step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias, overload

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.io.episodes import NO_ACTION
from irl_agents.io.step_origins import UNKNOWN_ORIGIN
from irl_agents.models.state_augmentation import (
    AugmentedMDP,
    CopiedStates,
    copy_arrival_features,
    copy_features,
    create_augmented_mdp,
    get_stackable_features,
)
from irl_agents.models.tabular import wrap_model
from irl_agents.models.tasks import Tasks
from irl_envs import checks
from irl_envs.limits import check_limit
from irl_envs.mdp import MatrixLike, Model, TabularMDP

# An array whose first axis is the step, or a function from the step to that step's array.
StepValues: TypeAlias = ArrayLike | Callable[[int], MatrixLike]
HorizonFeatures: TypeAlias = StepValues | Mapping[str, StepValues]

_STEP_ORIGIN_ADVICE = (
    "Add a step_origin column with the integer step that is the model's step 0, or, if every episode starts "
    "at step 0, sort the rows and pass columns={'step': None} (--column step=)."
)


@overload
def with_clock(
    model: Tasks,
    horizon: int,
    *,
    discount: float | None = ...,
    features: HorizonFeatures | None = ...,
    feature_names: Sequence[str] | None = ...,
) -> Tasks: ...


@overload
def with_clock(
    model: TabularMDP | gym.Env,
    horizon: int,
    *,
    discount: float | None = ...,
    features: HorizonFeatures | None = ...,
    feature_names: Sequence[str] | None = ...,
) -> TabularMDP: ...


@overload
def with_clock(
    model: Model,
    horizon: int,
    *,
    discount: float | None = ...,
    features: HorizonFeatures | None = ...,
    feature_names: Sequence[str] | None = ...,
) -> Model: ...


def with_clock(
    model: Model,
    horizon: int,
    *,
    discount: float | None = None,
    features: HorizonFeatures | None = None,
    feature_names: Sequence[str] | None = None,
) -> Model:
    """Return the finite-horizon version of a model, in which episodes end after ``horizon`` actions.

    The "clock" is the time step, which becomes part of the state: state ``step * S + s`` is state ``s`` at
    that step, from 0 to ``horizon``. There is no reward after the last action. Planning in the result is
    equivalent to backward induction. Demonstrations keep the original states, and each episode starts at
    the step that ``Demonstrations.elapsed`` gives.

    Args:
        model: A model with S states and A actions, an environment that has one, or ``Tasks``.
        horizon: The maximum number of actions in an episode.
        discount: The discount factor, which may be 1. The default is that of ``model``.
        features: Time-dependent features. A mapping adds features by name, each an array of shape
            (horizon,), (horizon, S) or (horizon, S, A). An array of shape (horizon, S, K) or
            (horizon, S, A, K) replaces the features of ``model``. Any of these arrays may instead be a
            function that maps a step to that step's slice.
        feature_names: The K names of the features, if ``features`` replaces those of ``model``.

    Returns:
        An MDP with (horizon + 1) * S states, or ``Tasks`` of such MDPs if ``model`` is ``Tasks``.

    Raises:
        ValueError: If ``horizon`` is not positive, ``features`` has the wrong shape, a feature name is
            already in use, or the result exceeds a size limit.

    Example:
        >>> import numpy as np
        >>> from irl_agents import with_clock
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP(np.full((2, 2, 2), 0.5), discount=0.9)
        >>> with_clock(mdp, horizon=3, discount=1).state_names[-1]
        '1 at step 3'
    """
    add_horizon = partial(
        _create_finite_horizon_mdp,
        horizon=horizon,
        discount=discount,
        features=features,
        feature_names=feature_names,
    )
    return wrap_model(model).map(add_horizon)


def _create_finite_horizon_mdp(
    model: Model,
    horizon: int,
    discount: float | None,
    features: HorizonFeatures | None,
    feature_names: Sequence[str] | None,
) -> TabularMDP:
    source = wrap_model(model)
    mdp = source.mdp
    horizon = checks.validate_integer("horizon", horizon)
    subject = f"With horizon {horizon:,}, the model"
    check_limit(subject, (horizon + 1) * mdp.n_states, "states")
    check_limit(subject, (horizon + 1) * mdp.valid_pair_mask.size, "state-action pairs")
    check_limit(subject, horizon * mdp.transitions.nnz, "array elements")
    state_names = ClockStates(mdp.state_names, mdp.action_names, mdp.can_end_early, horizon)
    final_step_mask = np.arange(len(state_names)) >= horizon * mdp.n_states
    changes: dict[str, object] = {"terminal": mdp.terminal[state_names.source_states] | final_step_mask}
    if discount is not None:
        changes["discount"] = discount
    added_columns = {}
    if features is None or isinstance(features, Mapping):
        if feature_names is not None:
            raise ValueError(
                f"feature_names={feature_names!r:.80} requires features to be an array or a function."
            )
        feature_names = mdp.feature_names
        feature_matrix = copy_features(mdp, state_names.source_states)
        arrival_features = copy_arrival_features(mdp, state_names.source_states)
        added_columns = {
            str(name): _create_feature_column(mdp, horizon, name, values)
            for name, values in (features or {}).items()
        }
    else:
        feature_matrix, arrival_features = _stack_step_features(mdp, horizon, features)
        if (
            feature_names is None
            and feature_matrix.shape[1] == mdp.n_features
            and not mdp.has_default_features
        ):
            feature_names = mdp.feature_names
    zero_reward_mask = final_step_mask & ~mdp.terminal[state_names.source_states]

    def zero_final_step(matrix: sparse.csr_array) -> sparse.csr_array:
        rows_per_state = matrix.shape[0] // zero_reward_mask.size
        return (
            sparse.diags_array((~zero_reward_mask.repeat(rows_per_state)).astype(float), format="csr")
            @ matrix
        )

    added_columns = {name: zero_final_step(column) for name, column in added_columns.items()}
    return create_augmented_mdp(
        FiniteHorizonMDP,
        source,
        state_names,
        _tile_transitions(mdp.transitions, horizon),
        zero_final_step(feature_matrix),
        arrival_features,
        added_columns,
        feature_names,
        source.habits and source.habits.repeat_over_steps(horizon),
        **changes,
    )


@dataclass(frozen=True, eq=False, repr=False)
class ClockStates(CopiedStates):
    """The state names of a finite-horizon model. Fit files store this class's name."""

    horizon: int

    @cached_property
    def source_states(self) -> np.ndarray:
        return np.tile(np.arange(len(self.states)), self.horizon + 1)

    def format_name(self, index: int) -> str:
        step, state = divmod(index, len(self.states))
        return f"{self.states[state]} at step {step}"

    def __len__(self) -> int:
        return (self.horizon + 1) * len(self.states)


class FiniteHorizonMDP(AugmentedMDP):
    """The result of ``with_clock``: state ``step * S + s`` is state ``s`` of ``source`` at that step."""

    state_names: ClockStates

    def _augment_states(self, demos: Demonstrations) -> Demonstrations:
        horizon = self.state_names.horizon
        steps = demos.steps + demos.elapsed[demos.episode_indices]
        action_counts = steps + (demos.actions != NO_ACTION)
        _validate_step_origins(demos, horizon - action_counts[demos.last_rows])
        overrun_mask = action_counts > horizon
        if overrun_mask.any():
            row = int(overrun_mask.argmax())
            entry_step = demos.elapsed[demos.episode_indices[row]]
            message = (
                f"{demos.describe_row(row)}: the episode continues past the horizon of "
                f"{horizon} steps; the longest has {action_counts.max()}."
            )
            if entry_step:
                message += f" This episode enters at step {entry_step}. {_STEP_ORIGIN_ADVICE}"
            raise ValueError(message)
        return replace(demos, states=steps * self.source.n_states + demos.states)

    def _project_states(self, demos: Demonstrations) -> Demonstrations:
        """Map to ``source``, where an episode that reached the horizon is truncated, not terminated."""
        steps = demos.states // self.source.n_states
        action_counts = steps[demos.last_rows] + (demos.actions[demos.last_rows] != NO_ACTION)
        terminated = demos.terminated & (action_counts != self.state_names.horizon)
        return super()._project_states(
            replace(demos, elapsed=steps[demos.offsets[:-1]], terminated=terminated)
        )


def _validate_step_origins(demos: Demonstrations, remaining_steps: np.ndarray) -> None:
    """Raise if the log's step column has more than one alignment with the horizon.

    Args:
        demos: The episodes, in the states of the source model.
        remaining_steps: Shape (E,), the number of steps from each episode's end to the horizon.
    """
    origins = demos.step_origins
    unknown_mask = origins == UNKNOWN_ORIGIN
    if unknown_mask.any():
        raise ValueError(
            f"{demos.describe_row(demos.offsets[unknown_mask.argmax()])}: the episodes start at different "
            "steps or times, and the log does not determine which is step 0 of the horizon. "
            f"{_STEP_ORIGIN_ADVICE}"
        )
    assumed_mask = origins > 0
    if assumed_mask.any() and (origins <= remaining_steps)[assumed_mask].all():
        episode = assumed_mask.argmax()
        raise ValueError(
            f"{demos.describe_row(demos.offsets[episode])}: the log starts at step {origins[episode]}, which "
            f"may be step 0 or step {origins[episode]} of the horizon. {_STEP_ORIGIN_ADVICE}"
        )


def _tile_transitions(transitions: sparse.csr_array, horizon: int) -> sparse.csr_array:
    """Tile ``transitions`` (S * A, S) so that the copy at each step leads to the next step's states."""
    n_pairs, n_states = transitions.shape
    next_states = transitions.indices + n_states * np.arange(1, horizon + 1, dtype=np.int32)[:, None]
    row_lengths = np.pad(np.tile(np.diff(transitions.indptr), horizon), (1, n_pairs))
    csr_arrays = np.tile(transitions.data, horizon), next_states.ravel(), row_lengths.cumsum()
    return sparse.csr_array(csr_arrays, shape=((horizon + 1) * n_pairs, (horizon + 1) * n_states))


def _list_step_values(name: str, values: StepValues, horizon: int) -> list[MatrixLike]:
    if callable(values):
        return [values(step) for step in range(horizon)]
    array = checks.as_float_array(name, values)
    if array.shape[:1] != (horizon,):
        raise ValueError(f"{name} has shape {array.shape}; its first axis must be the {horizon} steps.")
    return list(array)


def _stack_step_features(
    mdp: TabularMDP, horizon: int, step_features: StepValues
) -> tuple[sparse.csr_array, sparse.csr_array | None]:
    """Return the stacked features of all steps, and their ``arrival_features``.

    A terminal state that the last action enters has the features of the previous step.
    """
    models = []
    for step, features in enumerate(_list_step_values("features", step_features, horizon)):
        try:
            models.append(mdp.replace(features=features))
        except ValueError as error:
            raise ValueError(f"At step {step}, {error}") from None
        if models[-1].n_features != models[0].n_features:
            raise ValueError(
                f"features has {models[-1].n_features} columns at step {step}, "
                f"but {models[0].n_features} at step 0."
            )
    matrices = get_stackable_features(models)
    stacked = sparse.vstack([*matrices, matrices[-1]], format="csr")
    if all(model.feature_map.has_state_features for model in models):
        return stacked, None
    zero_features = sparse.csr_array((mdp.n_states, stacked.shape[1]))
    entry_features = [
        zero_features if model.feature_map.entry_features is None else model.feature_map.entry_features
        for model in models
    ]
    return stacked, sparse.vstack([zero_features, *entry_features], format="csr")


def _create_feature_column(mdp: TabularMDP, horizon: int, name: str, feature: StepValues) -> sparse.csr_array:
    """Return one time-dependent feature as a column, with a row per augmented state or pair."""
    subject = f"features[{name!r}]"
    shapes = ((), (mdp.n_states,), mdp.valid_pair_mask.shape)
    step_values = [
        checks.as_float_array(subject, part) for part in _list_step_values(subject, feature, horizon)
    ]
    values = checks.as_finite_array(subject, step_values, *((horizon, *shape) for shape in shapes))
    if values.ndim == 1:
        values = values[:, None] * ~mdp.terminal
    return sparse.csr_array(np.concatenate([values, values[-1:]]).reshape(-1, 1))
