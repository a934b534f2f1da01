"""The adapter for environments that publish a toy-text table ``P``, such as FrozenLake and Taxi."""

from collections.abc import Iterable, Mapping

import gymnasium as gym
import numpy as np

from irl_envs.adapters.source import ExtractedModel, Source
from irl_envs.outcomes import Outcomes
from irl_envs.wrappers import REWARD_TRANSFORMS, transform_rewards, unwrap_env

# By state and action, the outcomes as (probability, next state, reward, terminated).
TransitionTable = Mapping[int, Mapping[int, Iterable[tuple[float, int, float, bool]]]]


def read_table(env: gym.Env) -> ExtractedModel:
    """Extract the model from ``env.unwrapped.P``, and apply the reward wrappers."""
    unwrapped = unwrap_env(env, supported=REWARD_TRANSFORMS)
    if getattr(unwrapped, "fickle_passenger", False):
        raise ValueError(
            "Taxi's table P does not model fickle_passenger=True; create it with fickle_passenger=False."
        )
    n_states = len(unwrapped.P)
    n_actions = len(unwrapped.P[0])
    rows = _flatten_table(unwrapped.P, n_states, n_actions)
    pairs, next_states = rows[:, :2].astype(int).T
    return ExtractedModel(
        source=Source(env),
        n_states=n_states,
        n_actions=n_actions,
        outcomes=Outcomes(pairs, next_states, rows[:, 2], transform_rewards(env, rows[:, 3])),
        terminated_mask=rows[:, 4] != 0,
        initial=getattr(unwrapped, "initial_state_distrib", None),
    )


def _flatten_table(table: TransitionTable, n_states: int, n_actions: int) -> np.ndarray:
    """Return an array (N, 5) with the columns pair index, next state, probability, reward and terminated."""
    rows = []
    for pair, (state, action) in enumerate(np.ndindex(n_states, n_actions)):
        try:
            for probability, next_state, reward, terminated in table[state][action]:
                if not 0 <= next_state < n_states:
                    raise ValueError(f"next state {next_state} is out of range for {n_states} states")
                if probability != 0:
                    rows.append((pair, next_state, probability, reward, terminated))
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(
                f"P[{state}][{action}] must list (probability, next state, reward, terminated): {error}."
            ) from None
    return np.array(rows, dtype=float).reshape(-1, 5)
