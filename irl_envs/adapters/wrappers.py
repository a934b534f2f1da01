"""Wrappers that track the state index of an original environment in its tabular model."""

from typing import SupportsInt

import gymnasium as gym
import numpy as np

from irl_envs.adapters.converted import ConvertedEnv
from irl_envs.adapters.source import Source, StepResult
from irl_envs.env import TabularEnv, is_tabular, world_of
from irl_envs.mdp import Model
from irl_envs.wrappers import unwrap_env


class StateTracker(gym.Wrapper):
    """Tracks the state index of ``env``, and returns its steps unchanged.

    Attributes:
        tabular_env: The tabular environment that models ``env``.
        state: The index of the current state in ``tabular_env``.
        action_mask: The valid actions (A,) that ``env`` reported for this state, or None.
    """

    state: int
    action_mask: np.ndarray | None = None

    def __init__(self, env: gym.Env, tabular_env: TabularEnv) -> None:
        super().__init__(env)
        self.tabular_env = tabular_env
        self.source = tabular_env.source if isinstance(tabular_env, ConvertedEnv) else Source(env)

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[object, dict[str, object]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._track_reset(observation, info)
        return observation, info

    def step(self, action: SupportsInt) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.state = self.source.get_state(self.env, observation)
        terminal_mask = self.tabular_env.mdp.terminal
        if terminated and not terminal_mask[self.state] and terminal_mask.size > self.source.n_native_states:
            self.state = terminal_mask.size - 1  # the terminal state that the conversion appended
        is_done = terminated or truncated
        self.action_mask = None if is_done else self.source.read_action_mask(self.env, info)
        return observation, reward, terminated, truncated, info

    def _track_reset(self, observation: object, info: dict[str, object]) -> None:
        self.source.validate_layout(self.env)
        self.state = self.source.get_state(self.env, observation)
        is_terminal = self.tabular_env.mdp.terminal[self.state]
        self.action_mask = None if is_terminal else self.source.read_action_mask(self.env, info)


class _FixedSeedWrapper(StateTracker):
    """Starts every episode with the seed that was explored, if the model has one."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[object, dict[str, object]]:
        fixed_seed = self.source.fixed_seed
        return super().reset(seed=seed if fixed_seed is None else fixed_seed, options=options)


def create_real_env(model: Model) -> StateTracker:
    """Return a tracked copy of the environment that ``model`` was converted from, or else of ``model``."""
    env = validate_tabular_env(model)
    if not isinstance(env, ConvertedEnv):
        return StateTracker(TabularEnv(env.mdp, env.true_reward), env)
    unwrap_env(model)  # rejects wrappers around the converted environment, which the original lacks
    return _FixedSeedWrapper(env.source.create_env(), env)


def validate_tabular_env(model: Model) -> TabularEnv:
    """Return the ``TabularEnv`` inside ``model``, or raise TypeError."""
    env = world_of(model) if is_tabular(model) else None
    if env is None:
        raise TypeError(
            f"world must be a tabular environment, not {model}. Convert it with irl_envs.from_gymnasium."
        )
    return env
