"""Feature matrices for linear rewards."""

from copy import copy
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from irl_envs.checks import as_finite_array, as_float_array
from irl_envs.limits import check_limit

FeaturesLike: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix


class FeatureMap:
    """State or state-action features, stored as one sparse matrix.

    Args:
        features: Dense or sparse (S, K), dense (S, A, K) or sparse (S * A, K).
        valid_pair_mask: Shape (S, A), the state-action pairs that can be taken. Dense features of the
            other pairs may be NaN or infinite.

    Attributes:
        matrix: Shape (S, K) or, if ``per_action``, (S * A, K) with row ``s * A + a``.
        input_features: The validated ``features``, dense or sparse as passed.
        input_matrix: ``matrix`` without the contribution of ``entry_features``.
        entry_features: Shape (S, K), the features added to a transition that enters each state, or None.
    """

    def __init__(self, features: FeaturesLike, valid_pair_mask: np.ndarray | None = None) -> None:
        if not sparse.issparse(features):
            check_limit("features", getattr(features, "size", 0), "array elements")
            features = as_float_array("features", features)
        shape = np.shape(features)
        if len(shape) not in (2, 3) or 0 in shape:
            raise ValueError(f"features has shape {shape}; expected (S, K) or (S, A, K).")
        check_limit("The model", shape[-1], "features")
        if valid_pair_mask is None:
            valid_pair_mask = np.ones((shape[0], shape[1] if len(shape) == 3 else 1), bool)
        self.valid_pair_mask = valid_pair_mask
        self.n_states, self.n_actions = valid_pair_mask.shape
        self.n_features: int = shape[-1]
        self.per_action: bool = shape[:-1] != (self.n_states,)
        pair_shape: tuple[int, ...] = (self.n_states, self.n_actions)
        if sparse.issparse(features):
            pair_shape = (self.n_states * self.n_actions,)
        if self.per_action and shape[:-1] != pair_shape:
            raise ValueError(
                f"features has shape {shape}; expected ({self.n_states}, K) "
                f"or ({', '.join(map(str, pair_shape))}, K)."
            )
        if sparse.issparse(features):
            self.input_features = _as_finite_csr(features)
            self.matrix = self.input_features
        else:
            used_mask = valid_pair_mask if self.per_action else valid_pair_mask.any(axis=1)
            ignored_mask = np.expand_dims(~used_mask, -1) & ~np.isfinite(features)
            self.input_features = as_finite_array("features", np.where(ignored_mask, 0, features))
            self.input_features.flags.writeable = False
            self.matrix = sparse.csr_array(self.input_features.reshape(-1, self.n_features))
        self.matrix.data.flags.writeable = False
        self.input_matrix = self.matrix
        self.entry_features: sparse.csr_array | None = None

    def add_entry_features(
        self, entry_features: sparse.csr_array, transitions: sparse.csr_array
    ) -> "FeatureMap":
        """Return a feature map in which each pair includes the expected ``entry_features`` (S, K)."""
        if not entry_features.count_nonzero():
            return self
        pair_states = np.arange(self.n_states).repeat(self.n_actions)
        pair_features = self.matrix if self.per_action else self.matrix[pair_states]
        selector = sparse.diags_array(self.valid_pair_mask.ravel().astype(float), format="csr")
        feature_map = copy(self)
        feature_map.matrix = selector @ (pair_features + transitions @ entry_features)
        feature_map.matrix.sort_indices()
        feature_map.matrix.data.flags.writeable = False
        feature_map.per_action = True
        feature_map.entry_features = entry_features
        return feature_map

    @property
    def has_state_features(self) -> bool:
        """Whether the input features are per state, so that an episode's features need no actions."""
        return self.input_matrix.shape[0] == self.n_states

    def compute_reward(self, weights: ArrayLike) -> np.ndarray:
        """Return the reward (S,) or (S, A) for ``weights`` (K,)."""
        reward = self.matrix @ as_finite_array("weights", weights, (self.n_features,))
        return reward.reshape(self.n_states, self.n_actions) if self.per_action else reward

    def sum_features(self, visits: np.ndarray) -> np.ndarray:
        """Return the feature sums (K,) weighted by ``visits`` (S, A)."""
        return self._transposed_matrix @ (visits.ravel() if self.per_action else visits.sum(axis=1))

    def get_rows(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return the row index into ``matrix`` of each state-action pair."""
        return states * self.n_actions + actions if self.per_action else states

    def average_over_policy(self, probabilities: np.ndarray) -> sparse.csr_array:
        """Return the expected features (S, K) under the action ``probabilities`` (S, A)."""
        return create_averaging_matrix(probabilities) @ self.matrix if self.per_action else self.matrix

    @cached_property
    def valid_rows(self) -> sparse.csr_array:
        """The rows of ``matrix``, without those of terminal states and masked actions."""
        row_mask = self.valid_pair_mask.ravel() if self.per_action else self.valid_pair_mask.any(axis=1)
        return self.matrix if row_mask.all() or not row_mask.any() else self.matrix[np.flatnonzero(row_mask)]

    @cached_property
    def varies_by_action(self) -> np.ndarray:
        """Shape (K,), a mask of the features that differ between two valid actions of some state."""
        if not self.per_action:
            return np.zeros(self.n_features, bool)
        pairs = np.flatnonzero(self.valid_pair_mask)
        first_actions = self.valid_pair_mask.argmax(axis=1)
        first_pairs = pairs - pairs % self.n_actions + first_actions[pairs // self.n_actions]
        return abs(self.matrix[pairs] - self.matrix[first_pairs]).sum(axis=0) > 0

    @cached_property
    def means(self) -> np.ndarray:
        """Shape (K,), the mean of each feature over ``valid_rows``."""
        return np.asarray(self.valid_rows.sum(axis=0)) / self.valid_rows.shape[0]

    @cached_property
    def ranges(self) -> np.ndarray:
        """Shape (K,), the range of each feature over ``valid_rows``.

        For a constant feature, this is its magnitude, or 1 if that is zero.
        """
        extremes = compute_column_extremes(self.valid_rows)
        ranges = np.ptp(extremes, axis=0)
        magnitudes = np.abs(extremes).max(axis=0)
        return np.where(ranges > 1e-14 * magnitudes, ranges, np.where(magnitudes > 0, magnitudes, 1.0))

    @cached_property
    def _transposed_matrix(self) -> sparse.csc_array:
        return self.matrix.T


def compute_column_extremes(matrix: sparse.csr_array) -> np.ndarray:
    """Return the minimum and maximum of each column, with shape (2, K)."""
    csc_matrix = matrix.tocsc()
    return np.array([csc_matrix.min(axis=0).toarray().ravel(), csc_matrix.max(axis=0).toarray().ravel()])


def create_averaging_matrix(probabilities: np.ndarray) -> sparse.csr_array:
    """Return the (S, S * A) matrix that averages the rows of each state with ``probabilities`` (S, A)."""
    n_states, n_actions = probabilities.shape
    pairs = np.arange(probabilities.size + 1, dtype=np.int32)
    return sparse.csr_array(
        (probabilities.ravel(), pairs[:-1], pairs[::n_actions].copy()), shape=(n_states, probabilities.size)
    )


def _as_finite_csr(features: sparse.sparray | sparse.spmatrix) -> sparse.csr_array:
    matrix = sparse.csr_array(features, dtype=float, copy=True)
    matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all():
        entries = matrix.tocoo()
        index = np.flatnonzero(~np.isfinite(entries.data))[0]
        raise ValueError(
            f"features[{entries.row[index]}, {entries.col[index]}] is {entries.data[index]}; "
            "it must be finite."
        )
    return matrix
