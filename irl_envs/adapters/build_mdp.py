"""Construction of a ``TabularMDP`` and its features from the outcomes that an adapter extracted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from irl_envs.adapters.descriptions import Description
from irl_envs.adapters.outcome_features import attach_outcome_features
from irl_envs.adapters.source import ADDED_TERMINAL_NAME, ExtractedModel
from irl_envs.mdp import TabularMDP
from irl_envs.outcomes import Outcomes

MAX_ESTIMATED_EVENTS = 16  # a larger count indicates noise from a reward that varies within a bin


def separate_terminal_states(extracted: ExtractedModel) -> ExtractedModel:
    """Make termination a function of the state, and fill in a missing initial distribution.

    If a state is entered both with and without termination, the terminating outcomes are redirected to one
    added terminal state.
    """
    outcomes = extracted.outcomes
    terminated_mask = extracted.terminated_mask
    n_states = extracted.n_states
    initial = extracted.initial
    if initial is None:
        start_mask = ~np.isin(np.arange(n_states), outcomes.next_states[terminated_mask])
        initial = start_mask / start_mask.sum() if start_mask.any() else np.full(n_states, 1 / n_states)
    non_terminal_outcomes = outcomes.select_outcomes(~terminated_mask)
    reachable_mask = _find_reachable_states(
        np.asarray(initial) > 0,
        non_terminal_outcomes.pairs // extracted.n_actions,
        non_terminal_outcomes.next_states,
    )
    ambiguous_mask = terminated_mask & reachable_mask[outcomes.next_states]
    if not ambiguous_mask.any():
        return replace(extracted, initial=initial)
    allowed_mask = extracted.allowed_mask
    if allowed_mask is not None:
        allowed_mask = np.pad(allowed_mask, [(0, 1), (0, 0)], constant_values=True)
    return replace(
        extracted,
        n_states=n_states + 1,
        outcomes=outcomes._replace(next_states=np.where(ambiguous_mask, n_states, outcomes.next_states)),
        initial=np.append(initial, 0),
        allowed_mask=allowed_mask,
        state_reward=None if extracted.state_reward is None else np.append(extracted.state_reward, 0),
        state_names=extracted.state_names and [*extracted.state_names, ADDED_TERMINAL_NAME],
    )


def build_mdp(
    extracted: ExtractedModel, description: Description, discount: float, arrival_features: bool | None
) -> tuple[TabularMDP, np.ndarray | None]:
    """Return the MDP, and the weights (K,) of the true reward, or None if the features cannot express it."""
    outcomes = extracted.outcomes
    n_states, n_actions = extracted.n_states, extracted.n_actions
    mdp = TabularMDP(
        outcomes.build_transitions(n_states, n_actions),
        discount=discount,
        initial=extracted.initial,
        terminal=np.isin(np.arange(n_states), outcomes.next_states[extracted.terminated_mask]),
        allowed=extracted.allowed_mask,
        samples=extracted.sample_counts,
        state_names=extracted.state_names or _match_names(description.state_names, n_states),
        action_names=_match_names(description.action_names, n_actions),
    )
    state_reward = extracted.state_reward
    if arrival_features is False or (arrival_features is None and state_reward is not None):
        # A terminal state's features count on entry, but the environment rewards only leaving a state.
        return mdp, None if state_reward is None else np.where(mdp.terminal, 0, state_reward)

    if arrival_features is None and extracted.native_features:
        columns, weights = map(np.array, zip(*extracted.native_features.values(), strict=True))
        features = sparse.csr_array(columns.T, dtype=float)
        arrivals = _average_by_next_state(outcomes, features, n_states)
        native_names = list(extracted.native_features)
        return attach_outcome_features(mdp, outcomes, features, arrivals, native_names), weights

    outcomes = outcomes.select_outcomes(mdp.valid_pair_mask.ravel()[outcomes.pairs])
    features, weights = _build_arrival_and_event_features(mdp, outcomes)
    n_events = weights.size - n_states
    feature_names = mdp.state_names
    if n_events and (arrival_features or (mdp.samples is not None and n_events > MAX_ESTIMATED_EVENTS)):
        arrivals = sparse.eye_array(n_states, format="csr")
        return attach_outcome_features(mdp, outcomes, features[:, :n_states], arrivals, feature_names), None
    if n_events:
        default_names = [f"event {index}" for index in range(n_events)]
        feature_names = [*feature_names, *(_match_names(description.event_names, n_events) or default_names)]
    arrivals = sparse.eye_array(n_states, weights.size, format="csr")
    return attach_outcome_features(mdp, outcomes, features, arrivals, feature_names), weights


def _average_by_next_state(outcomes: Outcomes, features: sparse.csr_array, n_states: int) -> sparse.csr_array:
    """Return the mean (S, K) of the ``features`` (N, K) of the outcomes that enter each state."""
    totals = np.bincount(outcomes.next_states, outcomes.probabilities)
    weights = outcomes.probabilities / totals[outcomes.next_states]
    indices = outcomes.next_states, np.arange(weights.size)
    return sparse.csr_array((weights, indices), (n_states, weights.size)) @ features


def _match_names(names: Sequence[str] | None, count: int) -> Sequence[str] | None:
    """Return ``names`` if it has ``count`` entries. A wrapper or an added terminal can change the count."""
    return names if names is not None and len(names) == count else None


def _build_arrival_and_event_features(
    mdp: TabularMDP, outcomes: Outcomes
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the features (N, K) of the N outcomes, and their true weights (K,).

    The first S features indicate the next state, and the weight of each is the maximum reward for entering
    it. Outcomes whose reward is below that maximum by the same difference share one event feature. So the
    features reveal how the rewards group the outcomes, but not their values.
    """
    next_states = outcomes.next_states
    rewards = outcomes.rewards
    arrival_weights = np.full(mdp.n_states, -np.inf)
    np.maximum.at(arrival_weights, next_states, rewards)
    arrival_weights[np.isinf(arrival_weights)] = 0
    event_rows = np.flatnonzero(rewards != arrival_weights[next_states])
    differences = rewards[event_rows] - arrival_weights[next_states[event_rows]]
    event_weights, event_indices = np.unique(differences, return_inverse=True)
    rows = np.append(np.arange(next_states.size), event_rows)
    columns = np.append(next_states, mdp.n_states + event_indices)
    shape = (next_states.size, mdp.n_states + event_weights.size)
    features = sparse.csr_array((np.ones(rows.size), (rows, columns)), shape=shape)
    return features, np.append(arrival_weights, event_weights)


def _find_reachable_states(start_mask: np.ndarray, states: np.ndarray, next_states: np.ndarray) -> np.ndarray:
    """Return the mask (S,) of the states reachable along the edges from ``states`` to ``next_states``."""
    from scipy.sparse.csgraph import dijkstra  # a slow import

    shape = (start_mask.size, start_mask.size)
    adjacency = sparse.csr_matrix((np.ones(states.size), (states, next_states)), shape=shape)
    distances = dijkstra(adjacency, indices=np.flatnonzero(start_mask), unweighted=True, min_only=True)
    return np.isfinite(distances)
