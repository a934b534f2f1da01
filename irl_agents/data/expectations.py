"""Feature expectations: the expected discounted sum of features of a policy or of demonstrations."""

import numpy as np
from scipy import sparse

from irl_agents.data.continuation import Continuation
from irl_agents.data.demonstrations import NO_ACTION, Demonstrations
from irl_agents.data.validation import encode_demonstrations, require_actions
from irl_agents.solvers.evaluation import occupancy
from irl_agents.solvers.policies import Policy
from irl_envs.features import FeatureMap, create_averaging_matrix
from irl_envs.mdp import Model, TabularMDP, as_mdp


def feature_expectations(
    model: Model, policy_or_demos: Policy | Demonstrations, *, tail: bool = True
) -> np.ndarray:
    """Compute the expected discounted sum of features (Abbeel and Ng, 2004).

    For a policy, the result is exact and comes from its occupancy measure. For demonstrations, it is the
    mean over the episodes.

    Args:
        model: A model or a tabular environment with S states, A actions and K features.
        policy_or_demos: Actions of shape (S,), action probabilities of shape (S, A), a ``Mixture``,
            or ``Demonstrations``.
        tail: Whether to estimate the missing remainder of truncated episodes. If the model has terminal
            states, the episodes are completed under the empirical policy; otherwise the features of the
            last row repeat forever. It has no effect on a policy.

    Returns:
        Shape (K,), the feature expectations.

    Raises:
        ValueError: If the policy or the demonstrations do not match the model, or if the features depend on
            actions that the demonstrations lack.

    Example:
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP([[[0, 1]], [[0, 1]]], discount=0.5, initial=[1, 0], features=[[1, 0], [0, 2]])
        >>> irl.feature_expectations(mdp, irl.uniform_policy(mdp)).round(6).tolist()
        [1.0, 2.0]
        >>> demos = irl.Demonstrations.from_arrays([[0, 1]], [[0]])
        >>> irl.feature_expectations(mdp, demos, tail=False).tolist()
        [1.0, 1.0]
    """
    mdp = as_mdp(model)
    if not isinstance(policy_or_demos, Demonstrations):
        return mdp.feature_map.sum_features(occupancy(mdp, policy_or_demos))
    demos = encode_demonstrations(mdp, policy_or_demos)
    return compute_group_expectations(mdp, demos, np.zeros(len(demos), int), tail)[0]


def compute_group_expectations(
    mdp: TabularMDP, demos: Demonstrations, groups: np.ndarray, tail: bool
) -> np.ndarray:
    """Return the feature expectations (G, K) of encoded ``demos``, given each episode's group index (E,)."""
    row_groups = groups[demos.episode_indices]
    group_sizes = np.bincount(groups)
    continuation = Continuation(mdp, demos) if tail and _needs_continuation(mdp, demos) else None
    if continuation:
        discounted_time = continuation.observed_time
    else:
        discounted_time = mdp.discount**demos.steps * compute_row_weights(demos, mdp.discount, tail)
    feature_matrix, feature_rows = get_feature_rows(mdp.feature_map, demos)
    visits = sparse.csr_array(
        (discounted_time / group_sizes[row_groups], (row_groups, feature_rows)),
        shape=(group_sizes.size, feature_matrix.shape[0]),
    )
    expectations = (visits @ feature_matrix).toarray()
    if continuation:
        episode_weights = sparse.csr_array((1 / group_sizes[groups], (groups, np.arange(groups.size))))
        expectations += continuation.sum_features(episode_weights)
    return expectations


def estimate_tail_fraction(mdp: TabularMDP, demos: Demonstrations) -> float:
    """Return the fraction of the discounted time in the feature expectations that is extrapolated."""
    if _needs_continuation(mdp, demos):
        return Continuation(mdp, demos).compute_tail_fraction()
    return compute_tail_fraction(demos, mdp.discount)


def _needs_continuation(mdp: TabularMDP, demos: Demonstrations) -> bool:
    return bool(mdp.terminal.any()) and not demos.terminated.all()


def compute_row_weights(demos: Demonstrations, discount: float, tail: bool) -> np.ndarray:
    """Return the number of discounted steps that each row represents, shape (N,).

    It is 1 by default and 0 for a terminal state. With ``tail``, it is ``1 / (1 - discount)`` for the last
    row of a truncated episode.
    """
    weights = np.ones(demos.states.size)
    last_rows = demos.last_rows
    truncated_rows = last_rows[~demos.terminated]
    weights[last_rows[demos.terminated & (demos.actions[last_rows] == NO_ACTION)]] = 0
    if tail and truncated_rows.size:
        if discount == 1:
            raise ValueError(
                f"{demos.describe_row(truncated_rows[0])}: the episode is truncated, and at discount=1 its "
                "tail has infinite weight. Pass tail=False or set discount < 1."
            )
        weights[truncated_rows] = 1 / (1 - discount)
    return weights


def compute_tail_fraction(demos: Demonstrations, discount: float) -> float:
    """Return the fraction of the discounted time that is assigned to the last rows of truncated episodes."""
    discounted_time = discount**demos.steps * compute_row_weights(demos, discount, tail=True)
    if not discounted_time.any():
        return 0.0
    return float(discounted_time[demos.last_rows[~demos.terminated]].sum() / discounted_time.sum())


def get_feature_rows(features: FeatureMap, demos: Demonstrations) -> tuple[sparse.csr_array, np.ndarray]:
    """Return a feature matrix, and the index in it of each row of ``demos``, shape (N,).

    With state-action features, a final state without an action gets the mean over the actions that are
    demonstrated in that state, or over the allowed actions if there are none.
    """
    if not features.per_action:
        return features.matrix, demos.states
    if features.has_state_features and features.entry_features is not None:
        return _add_entry_features(features, features.entry_features, demos), np.arange(demos.states.size)
    require_actions(demos, "a model with state-action features")
    counts = demos.count_pairs(features.n_states, features.n_actions)
    counts += features.valid_pair_mask * ~counts.any(axis=1, keepdims=True)
    no_action_mask = demos.actions == NO_ACTION
    averaging_matrix = create_averaging_matrix(counts / counts.sum(axis=1, keepdims=True).clip(1))
    mean_features = averaging_matrix[demos.states[no_action_mask]] @ features.matrix
    rows = features.get_rows(demos.states, demos.actions)
    rows[no_action_mask] = features.matrix.shape[0] + np.arange(mean_features.shape[0])
    return sparse.vstack([features.matrix, mean_features], format="csr"), rows


def _add_entry_features(
    features: FeatureMap, entry_features: sparse.csr_array, demos: Demonstrations
) -> sparse.csr_array:
    """Return each row's state features plus the entry features of its next state, shape (N, K).

    A row with an action gets the expected entry features, and a row without one gets the observed ones.
    """
    stacked_features = sparse.vstack([features.input_matrix, entry_features, features.matrix], format="csr")
    action_mask = demos.actions != NO_ACTION
    row_count = demos.states.size
    pair_indices = 2 * features.n_states + features.get_rows(demos.states, demos.actions)
    feature_indices = np.where(action_mask, pair_indices, demos.states)
    unobserved_rows = demos.transition_rows[~action_mask[demos.transition_rows]]
    rows = np.append(np.arange(row_count), unobserved_rows)
    columns = np.append(feature_indices, features.n_states + demos.states[unobserved_rows + 1])
    selection_matrix = sparse.csr_array(
        (np.ones(rows.size), (rows, columns)), shape=(row_count, stacked_features.shape[0])
    )
    return selection_matrix @ stacked_features
