"""The methods of seals' tabular environments that a subclass can override in place of the matrices."""

from typing import Any

import gymnasium as gym
import numpy as np

from irl_envs.adapters.descriptions import get_class_names
from irl_envs.adapters.source import Source, get_env_name
from irl_envs.env import get_step_limit

INITIAL_STATE_SAMPLES = 10_000
MAX_CHECKED_STEPS = 1000


def overrides_methods(env: gym.Env, *names: str) -> bool:
    """Return whether ``env`` is a tabular environment of seals that overrides one of these methods."""
    return "seals.BaseTabularModelPOMDP" in get_class_names(env) and any(
        getattr(env.unwrapped, name).__module__ != "seals.base_envs" for name in names
    )


def sample_initial_distribution(source: Source, n_states: int) -> np.ndarray:
    """Return the frequencies (S,) of the states after ``reset``. They are exact for a fixed start."""
    unwrapped = source.create_env().unwrapped
    unwrapped.reset(seed=0)
    states = [source.get_state(unwrapped, unwrapped.reset()[0]) for _ in range(INITIAL_STATE_SAMPLES)]
    return np.bincount(states, minlength=n_states) / len(states)


def read_termination(env: gym.Env, n_states: int) -> tuple[np.ndarray, int | None]:
    """Evaluate ``terminal(state, n_actions_taken)``.

    Returns:
        The terminal mask (S,), and the first step at which every state terminates, if there is one.

    Raises:
        ValueError: If the mask depends on the step in any other way.
    """
    unwrapped: Any = env.unwrapped
    terminal_mask = np.zeros(n_states, bool)
    for step in range(1, (get_step_limit(env) or MAX_CHECKED_STEPS) + 1):
        step_mask = np.array([unwrapped.terminal(state, step) for state in range(n_states)], bool)
        if step_mask.all():
            return terminal_mask, step
        changed_states = np.flatnonzero(step_mask != terminal_mask)
        if step > 1 and changed_states.size:
            raise ValueError(
                f"terminal() of {get_env_name(env)} changes for state {changed_states[0]} at step {step}, "
                "so termination is not a function of the state. Include the step in the state, or pass "
                "samples= to estimate a termination probability."
            )
        terminal_mask = step_mask
    return terminal_mask, None
