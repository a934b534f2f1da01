"""The adapter for environments that publish ``transition_matrix`` and ``reward_matrix``, as in seals."""

import gymnasium as gym
import numpy as np

from irl_envs import checks
from irl_envs.adapters import seals
from irl_envs.adapters.source import ExtractedModel, Source
from irl_envs.outcomes import Outcomes
from irl_envs.wrappers import REWARD_TRANSFORMS, transform_rewards, unwrap_env


class MatrixSource(Source):
    """Reads the ``state`` attribute, because the observation may be a vector or only partial."""

    def get_state(self, env: gym.Env, observation: np.ndarray | int) -> int:
        return int(getattr(env.unwrapped, "state", observation))

    def set_state(self, env: gym.Env, state: int, last_action: int | None) -> None:
        env.unwrapped.set_wrapper_attr("state", state)


def has_matrices(env: gym.Env) -> bool:
    """Return whether ``env`` publishes matrices that define its transitions and rewards."""
    is_overridden = seals.overrides_methods(env, "step", "transition", "reward")
    return hasattr(env.unwrapped, "transition_matrix") and not is_overridden


def read_matrices(env: gym.Env) -> ExtractedModel:
    """Extract the model from the matrices. The ``horizon`` truncates episodes and is not in the state."""
    unwrapped = unwrap_env(env, supported=REWARD_TRANSFORMS)
    probabilities = np.asarray(unwrapped.transition_matrix)
    if probabilities.ndim != 3 or probabilities.shape[0] != probabilities.shape[2]:
        raise ValueError(f"transition_matrix has shape {probabilities.shape}; expected (S, A, S).")
    shape = probabilities.shape
    n_states, n_actions, _ = shape
    reward = checks.as_finite_array("reward_matrix", unwrapped.reward_matrix, shape[:1], shape[:2], shape)
    reward = transform_rewards(env, reward)
    indices = np.nonzero(probabilities)
    states, actions, next_states = indices
    source = MatrixSource(env)
    initial = getattr(unwrapped, "initial_state_dist", None)
    if seals.overrides_methods(env, "initial_state", "reset"):
        initial = seals.sample_initial_distribution(source, n_states)
    terminal_mask = np.zeros(n_states, bool)
    horizon = None
    if seals.overrides_methods(env, "terminal"):
        terminal_mask, horizon = seals.read_termination(env, n_states)
    return ExtractedModel(
        source=source,
        n_states=n_states,
        n_actions=n_actions,
        outcomes=Outcomes(
            states * n_actions + actions, next_states, probabilities[indices], reward[indices[: reward.ndim]]
        ),
        terminated_mask=terminal_mask[next_states],
        initial=initial,
        step_limit=horizon,
        state_reward=reward if reward.ndim == 1 else None,
    )
