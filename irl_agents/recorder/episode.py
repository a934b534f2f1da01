"""The episode that is being recorded."""

from typing import Any

import numpy as np
from PIL import Image

from irl_agents.playback.arguments import is_estimated
from irl_envs.adapters.source import to_env_action
from irl_envs.adapters.wrappers import create_real_env
from irl_envs.drawing.scene import Scene
from irl_envs.env import TabularEnv


class Episode:
    """An episode with undo. It runs in the original environment if the model is estimated.

    The seed and the actions determine all outcomes, so undoing and repeating a step cannot resample it.
    """

    def __init__(self, tabular_env: TabularEnv, seed: int, step_limit: int | None) -> None:
        self._tabular_env = tabular_env
        self._seed = seed
        self._step_limit = step_limit
        self._is_real = is_estimated(tabular_env)
        self._env: Any  # a copy, so that the caller's environment is not modified
        if self._is_real:
            self._env = create_real_env(tabular_env)
            self._reset_options = None
        else:
            self._env = TabularEnv(tabular_env.mdp, tabular_env.true_reward)
            self._reset_options = _sample_reset_options(tabular_env, seed)
        self._reset_env()

    @property
    def is_finished(self) -> bool:
        return self._is_done or len(self.actions) == self._step_limit

    def is_allowed(self, action: int) -> bool:
        mask = self._env.action_mask if self._is_real else None  # the real mask can vary within a bin
        if mask is None:
            mask = self._tabular_env.mdp.allowed[self.states[-1]]
        return bool(mask[action])

    def step(self, action: int) -> None:
        _, reward, terminated, truncated, _ = self._env.step(to_env_action(self._env, action))
        if not self._is_real:
            # The tabular environment returns the expected reward, so sample that of this transition.
            states = np.array([self.states[-1]])
            actions = np.array([action])
            next_states = np.array([self._env.state])
            seed = [self._seed, len(self.actions)]
            reward = self._tabular_env.sample_rewards(states, actions, next_states, seed=seed)[0]
        self._is_done = terminated or truncated
        self.states.append(self._env.state)
        self.actions.append(action)
        self.rewards.append(float(reward))

    def undo_step(self) -> None:
        """Replay the episode without its last action."""
        remaining_actions = self.actions[:-1]
        self._reset_env()
        for action in remaining_actions:
            self.step(action)

    def render_frame(self, scene: Scene) -> Image.Image:
        if self._is_real and hasattr(scene, "render_real_frame"):
            return scene.render_real_frame(self._seed, self.actions, self.states[-1])
        return scene.picture(self.states)

    def _reset_env(self) -> None:
        self._env.reset(seed=self._seed, options=self._reset_options)
        self.states: list[int] = [self._env.state]
        self.actions: list[int] = []
        self.rewards: list[float] = []
        self._is_done = False


def _sample_reset_options(env: TabularEnv, seed: int) -> dict[str, int]:
    """Return ``reset`` options that select an initial state in which a person can act and react in time.

    The initial distribution is restricted to the non-terminal states in ``env.fair_starts``. The result is
    empty if that excludes all initial states or none.
    """
    start_mask = ~env.mdp.terminal if env.fair_starts is None else env.fair_starts & ~env.mdp.terminal
    probabilities = env.mdp.initial * start_mask
    if not probabilities.any() or np.array_equal(probabilities, env.mdp.initial):
        return {}
    rng = np.random.default_rng([seed, 1])
    return {"state": int(rng.choice(probabilities.size, p=probabilities / probabilities.sum()))}
