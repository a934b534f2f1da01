"""The wrapper that exports a learned reward to an RL library."""

from typing import Any, SupportsInt

import gymnasium as gym
import numpy as np

from irl_envs.adapters import minigrid
from irl_envs.adapters.converted import ConvertedEnv
from irl_envs.adapters.source import StepResult, to_env_action
from irl_envs.adapters.wrappers import StateTracker, validate_tabular_env
from irl_envs.env import TabularEnv
from irl_envs.mdp import TabularMDP
from irl_envs.wrappers import list_wrappers

MAX_POTENTIAL_SWEEPS = 1000
POTENTIAL_RELATIVE_TOLERANCE = 1e-9


class LearnedReward(StateTracker, gym.utils.RecordConstructorArgs):
    """A Gymnasium wrapper that replaces the reward of ``env`` with a learned one.

    The original reward is returned in ``info["true_reward"]``. The shaping is potential-based (Ng, Harada
    and Russell, 1999).

    Args:
        env: The environment to wrap.
        world: The tabular environment whose states index ``reward``: the result of ``from_gymnasium`` for
            ``env``, or ``env`` itself if it is a ``TabularEnv``.
        reward: A fit, or an array of shape (S,) or (S, A). The weights of a fit on Minigrid's three features
            apply to every layout. Any other reward raises ValueError outside the states of ``world``.
        shaping: Whether to add ``discount * V(next state) - V(state)``, where V is the reward's optimal value
            function. This preserves the optimal policies, and removes the local optima in which model-free
            learners stall. The default is True for a fit, unless its weights apply to every layout.

    Raises:
        TypeError: If ``world`` is not a tabular environment.
        ValueError: If ``reward`` does not match ``world`` or is a fit without a reward, or if ``shaping`` is
            not a bool or None.

    Example:
        >>> import gymnasium as gym
        >>> import numpy as np
        >>> from irl_envs import LearnedReward, from_gymnasium
        >>> lake = gym.make("FrozenLake-v1", is_slippery=False)
        >>> env = LearnedReward(lake, from_gymnasium(lake, discount=0.9), np.full(16, -1.0))
        >>> observation, info = env.reset(seed=0)
        >>> observation, reward, terminated, truncated, info = env.step(2)
        >>> reward, info["true_reward"]
        (-1.0, 0.0)
    """

    def __init__(self, env: gym.Env, world: gym.Env, reward: Any, *, shaping: bool | None = None) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, world=world, reward=reward, shaping=shaping, _disable_deepcopy=True
        )
        super().__init__(env, validate_tabular_env(world))
        if shaping not in (None, True, False):
            raise ValueError(f"shaping must be True, False or None, not {shaping!r}.")
        is_fit = hasattr(reward, "validate_model")
        if is_fit:
            reward.validate_model(world)
            if reward.reward is None:
                raise ValueError(f"reward is a fit of {reward.learner}, which has a policy but no reward.")
        mdp = self.tabular_env.mdp
        reward_matrix = mdp.validate_reward(getattr(reward, "reward", reward)).reshape(mdp.n_states, -1)
        self._pair_rewards = np.broadcast_to(reward_matrix, mdp.allowed.shape)
        is_transferable = is_fit and not shaping and _has_layout_independent_features(self.tabular_env)
        self._outcome_weights = reward.weights if is_transferable else None
        if shaping is None:
            shaping = is_fit and self._outcome_weights is None
        self._potential = _compute_potential(mdp, self._pair_rewards) if shaping else np.zeros(mdp.n_states)
        self._autoreset_wrappers = [
            wrapper for wrapper in list_wrappers(env) if isinstance(wrapper, gym.wrappers.Autoreset)
        ]

    def step(self, action: SupportsInt) -> StepResult:
        """Step ``env`` and substitute the learned reward, which is 0 on the reset step of ``Autoreset``."""
        if any(wrapper.autoreset for wrapper in self._autoreset_wrappers):
            observation, true_reward, terminated, truncated, info = self.env.step(action)
            self._track_reset(observation, info)
            reward = 0.0
        elif self._outcome_weights is not None:
            observation, true_reward, terminated, truncated, info = self.env.step(action)
            reward = self._outcome_weights[minigrid.classify_outcomes(float(true_reward), terminated)]
        else:
            state = getattr(self, "state", 0)  # before the first reset, the step below raises
            observation, true_reward, terminated, truncated, info = super().step(action)
            next_potential = 0 if terminated else self.tabular_env.mdp.discount * self._potential[self.state]
            action_index = int(action) - to_env_action(self.env, 0)
            reward = self._pair_rewards[state, action_index] + next_potential - self._potential[state]
        return observation, float(reward), terminated, truncated, info | {"true_reward": float(true_reward)}

    def _track_reset(self, observation: object, info: dict[str, object]) -> None:
        if self._outcome_weights is None:
            super()._track_reset(observation, info)


def _has_layout_independent_features(env: TabularEnv) -> bool:
    return (
        isinstance(env, ConvertedEnv)
        and isinstance(env.source, minigrid.MinigridSource)
        and tuple(env.mdp.feature_names) == minigrid.FEATURE_NAMES
    )


def _compute_potential(mdp: TabularMDP, reward: np.ndarray) -> np.ndarray:
    """Return the values (S,) of ``reward`` (S, A) after at most ``MAX_POTENTIAL_SWEEPS`` Bellman backups.

    Every potential preserves the optimal policies, so the values need not have converged or be bounded.
    """
    values = np.zeros(mdp.n_states)
    reward = np.where(mdp.allowed, reward, -np.inf)
    for _ in range(MAX_POTENTIAL_SWEEPS):
        action_values = reward + mdp.discount * (mdp.transitions @ values).reshape(reward.shape)
        previous_values = values
        values = np.where(mdp.terminal, 0, action_values.max(axis=1))
        if np.abs(values - previous_values).max() <= POTENTIAL_RELATIVE_TOLERANCE * np.abs(values).max():
            break
    return values
