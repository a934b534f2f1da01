"""Maximum-likelihood estimation of a tabular model from sampled transitions."""

from collections.abc import Sequence
from itertools import product

import gymnasium as gym
import numpy as np

from irl_envs import checks
from irl_envs.adapters.discretization import Discretization
from irl_envs.adapters.sampling import SampledSource, sample_transitions
from irl_envs.adapters.source import ADDED_TERMINAL_NAME, ExtractedModel, count_actions, get_env_name
from irl_envs.outcomes import Outcomes

MAX_STATES = 100_000
DEFAULT_SAMPLES = 200_000
DEFAULT_MAX_EPISODES = 50_000  # a reset takes as long as several steps


def estimate_dynamics(
    env: gym.Env, source: SampledSource, samples: int | None, seed: int, axis_names: Sequence[str]
) -> ExtractedModel:
    """Estimate a model on the cells of ``source``. Sampling is repeated if it corrects their bounds."""
    n_actions = count_actions(env)
    discretization = source.discretization
    n_cells = len(discretization)
    terminal_state = n_cells
    if samples is None:
        max_steps = DEFAULT_SAMPLES
        max_episodes = DEFAULT_MAX_EPISODES
    else:
        max_steps = checks.validate_integer("samples", samples)
        max_episodes = samples
    log = sample_transitions(source, max_steps, max_episodes, seed)
    if discretization.correct_bounds(log.points):
        log = sample_transitions(source, max_steps, max_episodes, seed)
    states = discretization.find_cells(log.points)
    rows, actions, terminated = log.steps[:, :3].astype(int).T
    seeds, first_rows = log.episodes.T

    # Store the episode prefix that first reached each state, so that the state can be rendered.
    row_actions = np.zeros(states.size, np.int32)
    row_actions[rows] = actions
    for state, row in zip(*np.unique(states, return_index=True), strict=True):
        episode = first_rows.searchsorted(row, "right") - 1
        source.episode_prefixes[int(state)] = int(seeds[episode]), row_actions[first_rows[episode] : row]

    pairs = states[rows] * n_actions + actions
    next_states = np.where(terminated, terminal_state, states[rows + 1])
    sampled = Outcomes(pairs, next_states, np.ones(pairs.size), log.steps[:, 3])
    sampled = _remove_dead_ends(sampled, n_actions, terminal_state)
    if not sampled.pairs.size:
        raise ValueError(
            f"{len(log.steps)} steps are too few to estimate a model of {get_env_name(env)}; "
            "increase samples."
        )
    n_states = n_cells + 1 if terminated.any() else n_cells
    counts = np.bincount(sampled.pairs, minlength=n_states * n_actions).reshape(n_states, n_actions)
    allowed_mask = np.ones((n_states, n_actions), bool)
    allowed_mask[:n_cells] = log.compute_allowed_mask(n_actions)
    outcomes = _compute_frequencies(_impute_unsampled_pairs(sampled, counts[:n_cells]))
    outcomes = outcomes.select_outcomes(allowed_mask.ravel()[outcomes.pairs])
    cell_names = _format_cell_names(env, discretization, axis_names)
    return ExtractedModel(
        source=source,
        n_states=n_states,
        n_actions=n_actions,
        outcomes=outcomes,
        terminated_mask=outcomes.next_states == terminal_state,
        initial=np.bincount(states[first_rows], minlength=n_states) / first_rows.size,
        state_names=[*cell_names, ADDED_TERMINAL_NAME][:n_states],
        sample_counts=counts,
        allowed_mask=allowed_mask,
    )


def _format_cell_names(env: gym.Env, discretization: Discretization, axis_names: Sequence[str]) -> list[str]:
    """Return names such as ``"hand=12 dealer=3"``, or the indices of a zero-based ``Discrete`` space."""
    labels = []
    for axis in range(len(discretization.shape)):
        axis_name = axis_names[axis] if axis_names else f"x{axis}"
        labels.append([f"{axis_name}={label}" for label in discretization.format_labels(axis)])
    if isinstance(env.observation_space, gym.spaces.Discrete) and env.observation_space.start == 0:
        return [str(cell) for cell in range(len(discretization))]
    return [" ".join(parts) for parts in product(*labels)]


def _remove_dead_ends(sampled: Outcomes, n_actions: int, terminal_state: int) -> Outcomes:
    """Drop the transitions into states with no outgoing sample, which occur when an episode is truncated."""
    while True:
        known_states = np.append(sampled.pairs // n_actions, terminal_state)
        known_mask = np.isin(sampled.next_states, known_states)
        if known_mask.all():
            return sampled
        sampled = sampled.select_outcomes(known_mask)


def _impute_unsampled_pairs(sampled: Outcomes, counts: np.ndarray) -> Outcomes:
    """Add outcomes for the state-action pairs whose ``counts`` (S, A) are zero.

    Such a pair gets the pooled samples of its state, so it is no better than the best sampled action.
    A state without samples is unreachable. It gets a copy of the first sample, so that its rows are valid.
    """
    n_actions = counts.shape[1]
    states = sampled.pairs // n_actions
    parts = [sampled]
    for action in range(n_actions):
        donor_mask = counts[states, action] == 0
        donors = sampled.select_outcomes(donor_mask)
        parts.append(donors._replace(pairs=states[donor_mask] * n_actions + action))
    unvisited_pairs = np.flatnonzero((counts.sum(axis=1) == 0).repeat(n_actions))
    placeholders = sampled.select_outcomes(np.zeros(unvisited_pairs.size, int))
    parts.append(placeholders._replace(pairs=unvisited_pairs))
    return Outcomes(*map(np.concatenate, zip(*parts, strict=True)))


def _compute_frequencies(sampled: Outcomes) -> Outcomes:
    """Merge identical samples into one outcome, with its relative frequency in its state-action pair."""
    sampled = sampled.select_outcomes(np.lexsort((sampled.rewards, sampled.next_states, sampled.pairs)))
    change_mask = (
        (np.diff(sampled.pairs) != 0) | (np.diff(sampled.next_states) != 0) | (np.diff(sampled.rewards) != 0)
    )
    first_rows = np.flatnonzero(np.append(True, change_mask))
    outcome_counts = np.diff(first_rows, append=sampled.pairs.size)
    pair_counts = np.bincount(sampled.pairs)[sampled.pairs[first_rows]]
    return sampled.select_outcomes(first_rows)._replace(probabilities=outcome_counts / pair_counts)
