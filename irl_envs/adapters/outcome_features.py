"""A model whose features are expectations over the outcomes of a step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from irl_envs.mdp import TabularMDP
from irl_envs.outcomes import Outcomes


class OutcomeFeatureMDP(TabularMDP):
    """Recomputes the expected features when ``replace`` changes the transitions.

    A transition (s, a, s') keeps its mean features. A new one takes the mean of the other actions that
    lead from s to s', or ``arrival_features[s']`` if there are none.

    Attributes:
        outcomes: The N outcomes of the environment that was converted.
        residual_features: Shape (N, K), the features of each outcome minus its ``arrival_features``.
    """

    outcomes: Outcomes
    residual_features: sparse.csr_array

    def _create_copy(self, arguments: dict[str, Any]) -> TabularMDP:
        if arguments.get("arrival_features") is not self.arrival_features:  # the features were replaced
            return TabularMDP(**arguments)
        return _attach_outcomes(OutcomeFeatureMDP(**arguments), self.outcomes, self.residual_features)

    def _recompute_features(self, new_mdp: TabularMDP) -> sparse.csr_array:
        transitions = sparse.diags_array(new_mdp.valid_pair_mask.ravel().astype(float)) @ new_mdp.transitions
        entries = transitions.tocoo()
        outcomes = self.outcomes
        pairs = np.append(outcomes.pairs, entries.row).astype(np.int64)
        next_states = np.append(outcomes.next_states, entries.col)
        by_transition, by_state_pair = (
            _match_outcomes(origins * self.n_states + next_states, outcomes.probabilities)
            for origins in (pairs, pairs // self.n_actions)
        )
        new_mask = by_transition.sum(axis=1) == 0
        averaging_matrix = by_transition + sparse.diags_array(new_mask.astype(float)) @ by_state_pair
        residuals = averaging_matrix @ self.residual_features
        expected_residuals = _compute_expectation(
            entries.row, entries.data, residuals, new_mdp.valid_pair_mask.size
        )
        return transitions @ self.arrival_features + expected_residuals


def attach_outcome_features(
    mdp: TabularMDP,
    outcomes: Outcomes,
    features: sparse.csr_array,
    arrival_features: sparse.csr_array,
    feature_names: Sequence[str],
) -> TabularMDP:
    """Return ``mdp`` with the expected ``features`` (N, K) of its N ``outcomes``.

    ``arrival_features`` (S, K) are those of a transition into each state that is not among the outcomes.
    """
    base_mdp = mdp.replace(
        features=_compute_expectation(
            outcomes.pairs, outcomes.probabilities, features, mdp.valid_pair_mask.size
        ),
        arrival_features=arrival_features,
        feature_names=feature_names,
    )
    outcome_mdp = object.__new__(OutcomeFeatureMDP)
    vars(outcome_mdp).update(vars(base_mdp))
    return _attach_outcomes(outcome_mdp, outcomes, features - arrival_features[outcomes.next_states])


def _attach_outcomes(mdp: OutcomeFeatureMDP, outcomes: Outcomes, residuals: sparse.csr_array) -> TabularMDP:
    vars(mdp).update(outcomes=outcomes, residual_features=residuals)
    return mdp


def _compute_expectation(
    pairs: np.ndarray, probabilities: np.ndarray, features: sparse.csr_array, pair_count: int
) -> sparse.csr_array:
    """Return the sum (S * A, K) of ``probabilities`` times ``features`` for each state-action pair."""
    weights = sparse.csr_array((probabilities, (pairs, np.arange(pairs.size))), (pair_count, pairs.size))
    return weights @ features


def _match_outcomes(keys: np.ndarray, probabilities: np.ndarray) -> sparse.csr_array:
    """Return the matrix (M, N) that averages, for each of M queries, the outcomes with the same key.

    Args:
        keys: Shape (N + M,), those of the outcomes and then those of the queries.
        probabilities: Shape (N,), the weights of the outcomes.
    """
    unique_keys, groups = np.unique(keys, return_inverse=True)
    outcome_groups, query_groups = np.split(groups, [probabilities.size])
    weights = probabilities / np.bincount(outcome_groups, probabilities)[outcome_groups]
    indices = outcome_groups, np.arange(weights.size)
    return sparse.csr_array((weights, indices), (unique_keys.size, weights.size))[query_groups]
