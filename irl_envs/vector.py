"""The vector environment that ``gym.make_vec`` returns. One compiled loop steps all sub-environments."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from irl_envs import checks
from irl_envs.compiled import compile_kernel
from irl_envs.env import TabularEnv, world_of
from irl_envs.limits import check_limit
from irl_envs.sampling import CategoricalSampler, draw_index


class TabularVectorEnv(gym.vector.VectorEnv):
    """A vectorized ``TabularEnv`` whose sub-environments share one model and one random generator.

    It uses Gymnasium's next-step autoreset: after an episode ends, the next ``step`` resets that
    sub-environment, ignores its action and returns a reward of 0. ``render`` returns one frame per
    sub-environment. In ``human`` mode, the sub-environments share a window.

    Args:
        world: The environment to replicate. Reward wrappers are applied as in ``world_of``.
        num_envs: The number of sub-environments.
        max_episode_steps: The number of steps after which an episode is truncated. None or -1 for no limit.

    Raises:
        ValueError: If ``num_envs`` or ``max_episode_steps`` is invalid, or ``world`` has an unsupported
            wrapper.

    Example:
        >>> import gymnasium as gym
        >>> from irl_envs import TabularVectorEnv
        >>> envs = TabularVectorEnv(gym.make("Maze-v0").unwrapped, num_envs=3, max_episode_steps=100)
        >>> states, info = envs.reset(seed=0)
        >>> states, rewards, terminated, truncated, info = envs.step([0, 2, 3])
        >>> rewards.tolist()
        [-0.01, -0.01, -0.01]
    """

    def __init__(self, world: TabularEnv, num_envs: int, max_episode_steps: int | None = None) -> None:
        env = world_of(world) or world
        self.tabular_env = env
        self.mdp = env.mdp
        self.true_reward = env.true_reward
        self.num_envs = checks.validate_integer("num_envs", num_envs)
        check_limit("The vector environment", self.num_envs, "states")
        self.metadata = {**env.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        self.observation_space = batch_space(env.observation_space, num_envs)
        self.action_space = batch_space(env.action_space, num_envs)
        self._step_limit = -1
        if max_episode_steps not in (None, -1):  # as in gym.make, -1 disables the limit
            self._step_limit = checks.validate_integer("max_episode_steps", max_episode_steps)
        self._sample_initial_states = CategoricalSampler(self.mdp.initial)
        self._has_masked_actions = not self.mdp.allowed.all()
        self._reward_matrix = self.true_reward.reshape(self.mdp.n_states, -1)
        self._states = np.full(num_envs, -1)
        self._step_counts = np.zeros(num_envs, dtype=np.int64)
        self._autoreset_mask = np.zeros(num_envs, dtype=bool)
        self.render_mode = env.render_mode
        self._renderer = env.create_renderer(num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Start new episodes.

        Args:
            seed: One seed, or one per sub-environment. Several are combined to seed the shared generator.
            options: ``"reset_mask"`` of shape (num_envs,) selects the sub-environments to reset, by default
                all. ``"state"`` sets their initial state.

        Returns:
            The states (num_envs,) and the info dictionary.

        Raises:
            ValueError: If the number of seeds is not ``num_envs``, or an option is invalid.
        """
        if isinstance(seed, Sequence):
            seed = self._combine_seeds(seed)
        super().reset(seed=seed)
        options = options or {}
        reset_mask = checks.as_mask(
            "reset_mask", options.get("reset_mask", np.ones(self.num_envs)), (self.num_envs,)
        )
        self._reset_envs(reset_mask)
        if "state" in options:
            self._states[reset_mask] = self.tabular_env.validate_state(options["state"])
        if self._renderer is not None:
            self._renderer.update_states(self._states.tolist(), reset_mask.tolist())
        return self._states.copy(), self._get_info()

    def step(
        self, actions: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Sample one transition in each sub-environment.

        Args:
            actions: Shape (num_envs,), the action indices.

        Returns:
            ``(next_states, rewards, terminated, truncated, info)``. Each array has shape (num_envs,).

        Raises:
            ValueError: If ``actions`` has the wrong shape or dtype, or an action is out of range or
                masked. No sub-environment is stepped in that case.
            gymnasium.error.ResetNeeded: If ``reset`` has not been called.
        """
        mdp = self.mdp
        transitions = mdp.transitions
        actions = np.asarray(actions)
        if actions.shape != (self.num_envs,) or actions.dtype.kind not in "iu":
            raise ValueError(
                f"actions must be {self.num_envs} integers, "
                f"not an array of dtype {actions.dtype} and shape {actions.shape}."
            )
        actions = actions.astype(np.int64, copy=False)
        invalid_index = _find_invalid_action(
            mdp.allowed, mdp.terminal, self._states, actions, self._autoreset_mask
        )
        if invalid_index >= 0:
            if self._states[invalid_index] < 0:
                raise gym.error.ResetNeeded("Call reset before step.")
            raise ValueError(
                f"Sub-environment {invalid_index} cannot take action {actions[invalid_index]} "
                f"in state {self._states[invalid_index]}."
            )
        rewards = np.zeros(self.num_envs)
        terminated = np.zeros(self.num_envs, bool)
        _step_envs(
            transitions.indptr,
            transitions.indices,
            transitions.data,
            self._reward_matrix,
            mdp.terminal,
            self._states,
            actions,
            self._autoreset_mask,
            self.np_random.random(self.num_envs),
            rewards,
            terminated,
        )
        self._step_counts += 1
        if self._autoreset_mask.any():
            self._reset_envs(self._autoreset_mask)
        if self._renderer is not None:
            self._renderer.update_states(self._states.tolist(), (self._step_counts == 0).tolist())
        truncated = self._step_counts == self._step_limit
        self._autoreset_mask = terminated | truncated
        return self._states.copy(), rewards, terminated, truncated, self._get_info()

    def render(self) -> tuple[Any, ...] | None:
        """Render every sub-environment.

        Returns:
            One frame per sub-environment, as from ``TabularEnv.render``, or None if rendering is disabled.
        """
        return None if self._renderer is None else self._renderer.render_frames()

    def close_extras(self, **kwargs: object) -> None:
        """Close the window, if one is open. Gymnasium's ``close`` calls this."""
        if self._renderer is not None:
            self._renderer.close()

    def _combine_seeds(self, seeds: Sequence[int | None]) -> int | None:
        """Combine one seed per sub-environment into a seed for the shared generator."""
        if len(seeds) != self.num_envs:
            raise ValueError(f"seed must be one integer or {self.num_envs} values, not {len(seeds)} values.")
        entropy = [seed for seed in seeds if seed is not None]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0]) if entropy else None

    def _reset_envs(self, reset_mask: np.ndarray) -> None:
        reset_count = int(np.count_nonzero(reset_mask))
        self._states[reset_mask] = self._sample_initial_states(self.np_random, reset_count)
        self._step_counts[reset_mask] = 0
        self._autoreset_mask[reset_mask] = False

    def _get_info(self) -> dict[str, np.ndarray]:
        if not self._has_masked_actions:
            return {}
        action_masks = self.mdp.allowed[self._states].astype(np.int8)
        return {"action_mask": action_masks, "_action_mask": np.ones(self.num_envs, dtype=bool)}


@compile_kernel
def _find_invalid_action(
    allowed_mask: np.ndarray,
    terminal_mask: np.ndarray,
    states: np.ndarray,
    actions: np.ndarray,
    autoreset_mask: np.ndarray,
) -> int:
    """Return the index of the first sub-environment that was never reset or has an invalid action, or -1."""
    for env_index in range(states.size):
        state = states[env_index]
        action = actions[env_index]
        if autoreset_mask[env_index]:
            continue
        if (
            state < 0
            or not 0 <= action < allowed_mask.shape[1]
            or not (allowed_mask[state, action] or terminal_mask[state])
        ):
            return env_index
    return -1


@compile_kernel
def _step_envs(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    reward_matrix: np.ndarray,
    terminal_mask: np.ndarray,
    states: np.ndarray,
    actions: np.ndarray,
    autoreset_mask: np.ndarray,
    uniforms: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
) -> None:
    """Update ``states``, ``rewards`` and ``terminated`` in place, except where ``autoreset_mask`` is set.

    ``reward_matrix`` has shape (S, 1) or (S, A).
    """
    n_actions = (indptr.size - 1) // terminal_mask.size
    for env_index in range(states.size):
        state = states[env_index]
        action = actions[env_index]
        if autoreset_mask[env_index]:
            continue
        if not terminal_mask[state]:
            row = state * n_actions + action
            rewards[env_index] = reward_matrix[state, min(action, reward_matrix.shape[1] - 1)]
            state = indices[draw_index(data, indptr[row], indptr[row + 1], uniforms[env_index])]
            states[env_index] = state
        terminated[env_index] = terminal_mask[state]


def create_vector_env(
    entry_point: Callable[..., TabularEnv] | str,
    /,
    num_envs: int,
    max_episode_steps: int | None = None,
    **options: object,
) -> TabularVectorEnv:
    """Create an environment from ``entry_point`` and ``options``, and vectorize it."""
    env_creator: Any = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    return TabularVectorEnv(env_creator(**options), num_envs, max_episode_steps)


# Stored Minari data sets use these names as their vector entry points.
vector_gridworld = partial(create_vector_env, "irl_envs.gridworld:Gridworld")
vector_two_goals = partial(create_vector_env, "irl_envs.two_goals:TwoGoals")
vector_highway = partial(create_vector_env, "irl_envs.highway:Highway")
