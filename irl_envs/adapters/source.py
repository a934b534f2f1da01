"""Access to the original environment of a conversion, and the result type of the adapters."""

import operator
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from irl_envs.adapters.descriptions import get_class_names
from irl_envs.outcomes import Outcomes
from irl_envs.wrappers import list_wrappers

# The observation, reward, terminated flag, truncated flag and info that ``gym.Env.step`` returns.
StepResult = tuple[object, SupportsFloat, bool, bool, dict[str, object]]

ADDED_TERMINAL_NAME = "ended"  # the name of the terminal state that a conversion appends; fits store it


class Source:
    """Creates copies of the original environment, and maps their observations to state indices.

    The base class handles toy-text environments, whose observations are state indices. The other adapters
    subclass it.

    Attributes:
        fixed_seed: The only ``reset`` seed for which the model is valid, or None if it is valid for all.
        n_native_states: The number of states that ``get_state`` can return. The model may append one
            terminal state.
    """

    fixed_seed: int | None = None
    n_native_states: int = 0

    def __init__(self, env: gym.Env) -> None:
        self._env = env
        # Taxi's mask only marks the actions that change the state. The others are valid, and have a cost.
        self._has_advisory_mask = "gymnasium.TaxiEnv" in get_class_names(env)

    def create_env(self, *, render: bool = False) -> gym.Env:
        """Return a copy that opens no window and logs nothing.

        It renders to arrays if ``render`` is set, or if an observation wrapper may need the frames.
        """
        env = pickle.loads(self._pickled_env)
        render = render or any(isinstance(wrapper, gym.ObservationWrapper) for wrapper in list_wrappers(env))
        can_render = "rgb_array" in env.unwrapped.metadata.get("render_modes", ())
        env.unwrapped.render_mode = "rgb_array" if render and can_render else None
        return env

    def step(self, env: gym.Env, action: int) -> StepResult:
        """Take the action with index ``action`` while building the model."""
        return env.step(to_env_action(env, action))

    def read_action_mask(self, env: gym.Env, info: Mapping[str, object]) -> np.ndarray | None:
        """Return the valid actions (A,) of a non-terminal state, or None if ``info`` has no mask."""
        if info.get("action_mask") is None or self._has_advisory_mask:
            return None
        mask = np.array(info["action_mask"], bool)
        if mask.shape != (count_actions(env),) or not mask.any():
            raise ValueError(
                f"info['action_mask'] of {get_env_name(env)} is {info['action_mask']!r} in a non-terminal "
                f"state; expected {count_actions(env)} flags, of which at least one is set."
            )
        return mask

    def validate_layout(self, env: gym.Env) -> None:
        """Raise ValueError if the model does not describe the episode that ``env`` has just started."""

    def get_state(self, env: gym.Env, observation: Any) -> int:
        """Return the state index of ``env``, whose latest observation is ``observation``."""
        return operator.index(observation)

    def set_state(self, env: gym.Env, state: int, last_action: int | None) -> None:
        """Set the copy ``env`` to ``state``, for rendering."""
        vars(env.unwrapped).update(s=state, lastaction=last_action)

    def __getstate__(self) -> dict[str, object]:
        """Store the environment as bytes, so that a worker needs its package only to run it."""
        return vars(self) | {"_pickled_env": self._pickled_env, "_env": None}

    @cached_property
    def _pickled_env(self) -> bytes:
        """The pickled environment."""
        from irl_envs.adapters.copying import serialize_env

        return serialize_env(self._env)


@dataclass(kw_only=True)
class ExtractedModel:
    """The dynamics, rewards and metadata that an adapter extracts from an environment.

    Attributes:
        terminated_mask: Shape (N,), whether each of the N ``outcomes`` terminates the episode.
        initial: Shape (S,), the initial distribution, or None if the environment does not publish one.
        sample_counts: Shape (S, A), the number of sampled transitions, if the model is estimated.
        allowed_mask: Shape (S, A), the valid actions, if the environment masks any.
        step_limit: The episode length, if it is known only from running the environment's code.
        state_reward: Shape (S,), the reward, if it depends only on the state in which an action is taken.
        native_features: By name, a feature's values (N,) and true weight. These replace the default features.
    """

    source: Source
    n_states: int
    n_actions: int
    outcomes: Outcomes
    terminated_mask: np.ndarray
    initial: np.ndarray | None
    state_names: Sequence[str] | None = None
    task: str = ""
    sample_counts: np.ndarray | None = None
    allowed_mask: np.ndarray | None = None
    step_limit: int | None = None
    state_reward: np.ndarray | None = None
    native_features: Mapping[str, tuple[np.ndarray, float]] = field(default_factory=dict)


def replay_episode(env: gym.Env, seed: int, actions: Sequence[int]) -> None:
    """Reset ``env`` with ``seed``, and take the actions with the indices ``actions``."""
    env.reset(seed=seed)
    for action in actions:
        env.step(to_env_action(env, action))


def to_env_action(env: gym.Env, action: int) -> int:
    """Convert a zero-based index to an action of ``env``, whose ``Discrete`` space need not start at 0."""
    return int(action) + int(getattr(env.action_space, "start", 0))


def count_actions(env: gym.Env) -> int:
    """Return the size of the action space, or raise ValueError if it is not ``Discrete``."""
    if not isinstance(env.action_space, gym.spaces.Discrete):
        raise ValueError(
            f"{get_env_name(env)} has action_space={env.action_space}, but a tabular model requires a "
            "Discrete space. Discretize the actions, for example with gymnasium.wrappers.TransformAction."
        )
    return int(env.action_space.n)


def get_env_name(env: gym.Env) -> str:
    """Return the registered id of ``env``, or else its class name."""
    unwrapped = env.unwrapped
    return unwrapped.spec.id if unwrapped.spec else type(unwrapped).__name__
