"""The transition matrix of a model, preprocessed once for the solvers."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from irl_agents.solvers import backward_induction, kernels
from irl_agents.solvers.multifrontal_symbolic import (
    AssemblyTree,
    build_assembly_tree,
    compute_hub_threshold,
    compute_sparse_column_counts,
)
from irl_agents.solvers.parallel import run_partitioned
from irl_envs.features import create_averaging_matrix
from irl_envs.mdp import TabularMDP

MAX_BANDS = 15


class Dynamics:
    """The transition matrix of a model, with cached structural properties and cost estimates.

    The rows of terminal states and masked actions are empty, so the kernels need no special cases for them.
    """

    def __init__(self, mdp: TabularMDP) -> None:
        self.n_states = mdp.n_states
        self.n_actions = mdp.n_actions
        self.discount = mdp.discount
        self.terminal = mdp.terminal
        self.episodic = bool(mdp.terminal.any())
        self.valid_pair_mask = mdp.allowed | (mdp.terminal & ~mdp.allowed.any(axis=1))[:, None]
        self.first_rows = np.arange(0, self.valid_pair_mask.size, self.n_actions, dtype=np.uint32)
        self.matrix = mdp.transitions
        active_row_mask = (mdp.allowed & ~mdp.terminal[:, None]).ravel()
        self.has_empty_rows = not active_row_mask.all()
        if self.has_empty_rows:
            self.matrix = sparse.diags_array(active_row_mask.astype(float), format="csr") @ self.matrix
        self.csr = get_csr_arrays(self.matrix)
        self.mean_row_length = max(self.matrix.nnz / max(np.count_nonzero(active_row_mask), 1), 1)
        self.is_shortest_path_problem = self.episodic and self.mean_row_length == 1
        # Costs are estimates in nanoseconds. Only their ratios matter, and they affect speed, never results.
        self.backup_cost = (
            5000 + self.n_states * 6 + self.valid_pair_mask.size * (2 + 0.12 * self.mean_row_length)
        )

    def expand_rewards(self, reward: np.ndarray, masked_value: float = -np.inf) -> np.ndarray:
        """Return the reward as (S, A), with 0 for terminal states and ``masked_value`` for masked actions."""
        pair_rewards = np.empty(self.valid_pair_mask.shape)
        pair_rewards[:] = reward.reshape(self.n_states, -1)
        if self.has_empty_rows:
            pair_rewards[self.terminal] = 0
            pair_rewards[~self.valid_pair_mask] = masked_value
        return pair_rewards

    def compute_q_values(self, pair_rewards: np.ndarray, values: np.ndarray) -> np.ndarray:
        return pair_rewards + self.discount * (self.matrix @ values).reshape(self.valid_pair_mask.shape)

    def average_transitions(self, policy: np.ndarray, matrix: kernels.Csr | None = None) -> sparse.csr_array:
        """Return the transition matrix (S, S) of ``policy`` (S, A), with the sparsity of ``adjacency``.

        Transitions that the policy never takes are stored as explicit zeros. ``matrix``, if given, replaces
        the model's transition matrix and has one row for each entry of ``policy``.
        """
        adjacency = self.adjacency
        data = np.empty(self.adjacency.nnz)
        arguments = matrix or self.csr, policy.ravel(), get_csr_arrays(adjacency), data
        run_partitioned(kernels.average_rows, self.n_states, self.matrix.nnz, *arguments)
        return sparse.csr_array((data, adjacency.indices, adjacency.indptr), shape=adjacency.shape)

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """The adjacency matrix (S, S), non-zero where some action leads from one state to another."""
        adjacency = create_averaging_matrix(np.ones(self.valid_pair_mask.shape)) @ self.matrix
        adjacency.sort_indices()
        return adjacency

    @cached_property
    def backward_order(self) -> np.ndarray:
        """The states in reverse topological order, or an empty array if the model has a cycle."""
        if not self.episodic:
            return np.empty(0, np.uint32)
        return backward_induction.find_backward_order(self.csr, self.n_states)

    @property
    def acyclic(self) -> bool:
        return self.backward_order.size > 0

    @cached_property
    def band_offsets(self) -> np.ndarray:
        """The distinct values of ``next_state - state`` if the matrix is banded, else an empty array."""
        max_count = min(MAX_BANDS, int(5 * self.mean_row_length))
        return (
            np.flatnonzero(kernels.find_distinct_offsets(self.csr, self.n_states, max_count)) - self.n_states
        )

    @cached_property
    def packed_width(self) -> int:
        """The maximum row length if padding all rows to it adds little overhead, else 0."""
        max_row_length = int(np.diff(self.matrix.indptr).max())
        return max_row_length if 3 <= max_row_length <= 1.5 * self.mean_row_length else 0

    @cached_property
    def assembly_tree(self) -> AssemblyTree:
        return build_assembly_tree(self.adjacency)

    @property
    def has_fill_in(self) -> bool:
        """Whether the LU factors have enough fill-in for the multifrontal method to outperform SuperLU."""
        return self._superlu_cost > max(800 * self.n_states, 3.5e6)

    @property
    def factorization_cost(self) -> float:
        """The estimated time to factorize the linear system of one policy, in nanoseconds."""
        return self._superlu_cost / (2 if self.has_fill_in else 1)

    @cached_property
    def _superlu_cost(self) -> float:
        """The estimated time of a SuperLU factorization, from the envelope of the matrix."""
        if self.band_offsets.size:
            bandwidth = float(np.abs(self.band_offsets).max())
            return self.n_states * (400 + 6 * bandwidth)
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        transitions = self.matrix.tocoo()
        # A hub is eliminated last, so it adds one row and one column to the factors but no bandwidth.
        hub_threshold = compute_hub_threshold(self.n_states)
        non_hub_mask = np.bincount(self.adjacency.indices, minlength=self.n_states) <= hub_threshold
        non_hub_mask &= np.diff(self.adjacency.indptr) <= hub_threshold
        entry_mask = non_hub_mask[transitions.row // self.n_actions] & non_hub_mask[transitions.col]
        transitions = sparse.coo_array(
            (transitions.data[entry_mask], (transitions.row[entry_mask], transitions.col[entry_mask])),
            transitions.shape,
        )
        sources = transitions.row // self.n_actions
        graph = sparse.csr_matrix((transitions.data, (sources, transitions.col)), shape=(self.n_states,) * 2)
        ordering = reverse_cuthill_mckee(graph)
        rank = np.argsort(ordering)
        first_columns = np.arange(self.n_states)
        np.minimum.at(
            first_columns,
            np.maximum(rank[sources], rank[transitions.col]),
            np.minimum(rank[sources], rank[transitions.col]),
        )
        envelope_widths = np.arange(self.n_states, dtype=float) - first_columns
        if envelope_widths.mean() > 200:
            column_counts = compute_sparse_column_counts(graph, ordering)
            if column_counts.size:  # a tree has a wide envelope but no fill-in
                envelope_widths = column_counts.astype(float)
        # The cubic term is the dense factorization of a separator as large as the bandwidth.
        fill_cost = 6 * envelope_widths.sum() + 0.15 * np.quantile(envelope_widths, 0.9) ** 3
        hub_cost = self.n_states * np.count_nonzero(~non_hub_mask) ** 2.0
        return float(self.n_states * (300 + 20 * self.mean_row_length) + 0.1 * hub_cost + fill_cost)


_DYNAMICS_CACHE: WeakKeyDictionary[TabularMDP, Dynamics] = WeakKeyDictionary()


def get_dynamics(mdp: TabularMDP) -> Dynamics:
    """Return the ``Dynamics`` of ``mdp``, which are cached for the lifetime of the model."""
    if mdp not in _DYNAMICS_CACHE:
        _DYNAMICS_CACHE[mdp] = Dynamics(mdp)
    return _DYNAMICS_CACHE[mdp]


def get_csr_arrays(matrix: sparse.csr_array) -> kernels.Csr:
    """Return read-only ``(indptr, indices, data)`` of fixed dtypes, so each kernel compiles only once."""
    indptr, indices = (
        array.astype(np.int32, copy=False).view(np.uint32) for array in (matrix.indptr, matrix.indices)
    )
    csr_arrays = indptr, indices, matrix.data.view()
    for array in csr_arrays:
        array.flags.writeable = False
    return csr_arrays
