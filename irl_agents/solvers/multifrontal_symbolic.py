"""Symbolic analysis for the multifrontal LU, which depends only on the sparsity pattern.

A *front* consists of pivot states that are eliminated together (a supernode) and their *boundary*: the later
states to which they are connected after fill-in. See Liu, "The Multifrontal Method for Sparse Matrix
Solution" (1992).
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from irl_envs.compiled import compile_kernel

MAX_SUPERNODE_SIZE = 48  # states per supernode
MAX_MERGED_SUBTREE_SIZE = 20  # subtrees up to this size form one supernode, regardless of explicit zeros
SUBTREE_GROUP_COUNT = 8  # groups of subtrees that can be factorized in parallel
ROOT_GROUP = -1  # the fronts near the root, which are factorized last


def compute_hub_threshold(n_states: int) -> float:
    """Return the degree above which a state is a hub, such as a reset state that all states can reach."""
    return max(10 * n_states**0.5, 1000)


def get_superlu_options(system: sparse.csc_array) -> dict[str, object]:
    """Return SuperLU's options. The system is diagonally dominant, so no pivoting is needed."""
    max_degree = max(np.diff(system.indptr).max(), np.bincount(system.indices).max())
    return {
        # Minimum degree is quadratic in the degree of a hub, whereas COLAMD orders hubs last.
        "permc_spec": "COLAMD" if max_degree > compute_hub_threshold(system.shape[0]) else "MMD_AT_PLUS_A",
        "diag_pivot_thresh": 0,
        "relax": 1,
        "panel_size": 2,
        "options": {"SymmetricMode": True},
    }


class AssemblyTree(NamedTuple):
    """The F fronts of a multifrontal factorization, with children before their parents.

    Attributes:
        states: The pivot states and then the boundary of each front, concatenated.
        state_offsets: Shape (F + 1,), the range of each front in ``states``.
        pivot_counts: Shape (F,), the number of states that each front eliminates.
        first_children: Shape (F,), the first child of each front, or -1.
        next_siblings: Shape (F,), the next front with the same parent, or -1.
        entries: Shape (3, nnz), the row, column and data index of each matrix entry, sorted by front.
        entry_offsets: Shape (F + 1,), the range of each front in ``entries``.
        factor_offsets: Shape (F + 1,), the range of each front in the storage of the factors.
        groups: Shape (F,). Different groups are independent, except that ``ROOT_GROUP`` must come last.
    """

    states: np.ndarray
    state_offsets: np.ndarray
    pivot_counts: np.ndarray
    first_children: np.ndarray
    next_siblings: np.ndarray
    entries: np.ndarray
    entry_offsets: np.ndarray
    factor_offsets: np.ndarray
    groups: np.ndarray


def build_assembly_tree(matrix: sparse.csr_array) -> AssemblyTree:
    """Build the assembly tree for all (S, S) matrices with the sparsity pattern of ``matrix``."""
    from scipy.sparse.linalg import spilu

    n_states = matrix.shape[0]
    pattern = sparse.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)
    graph = (pattern + pattern.T + 4 * n_states * sparse.eye_array(n_states)).tocsc()
    # SciPy exposes its orderings only through a factorization, so use an ILU that drops all entries.
    order = np.argsort(spilu(graph, drop_tol=1, fill_factor=1, **get_superlu_options(graph)).perm_c)
    order = order[_compute_postorder(_build_elimination_tree(*_permute_graph(graph, order)))]
    adjacency = _permute_graph(graph, order)
    parents = _build_elimination_tree(*adjacency)
    pivot_offsets = _find_supernodes(parents, _compute_column_counts(*adjacency, parents, np.inf))
    pivot_counts = np.diff(pivot_offsets)
    front_indices = np.repeat(np.arange(pivot_offsets.size - 1), pivot_counts)
    state_offsets = np.zeros_like(pivot_offsets)
    first_children, next_siblings = np.full((2, pivot_counts.size), -1)
    members = _collect_front_states(
        *adjacency, pivot_offsets, front_indices, state_offsets, first_children, next_siblings
    )
    states = order[members].astype(np.uint32)

    front_indices = front_indices[np.argsort(order)]
    entries = pattern.tocoo()
    entry_fronts = np.minimum(front_indices[entries.row], front_indices[entries.col])
    entry_order = np.argsort(entry_fronts, kind="stable")
    return AssemblyTree(
        states,
        state_offsets,
        pivot_counts,
        first_children,
        next_siblings,
        np.array([entries.row[entry_order], entries.col[entry_order], entry_order], np.uint32),
        np.append(0, np.bincount(entry_fronts, minlength=pivot_counts.size).cumsum()),
        np.append(0, (pivot_counts * (2 * np.diff(state_offsets) - pivot_counts)).cumsum()),
        _group_subtrees(first_children, next_siblings, np.diff(state_offsets) ** 2 * (pivot_counts + 20.0)),
    )


def compute_sparse_column_counts(graph: sparse.sparray, order: np.ndarray) -> np.ndarray:
    """Return the column counts of the factor in ``order``, or an empty array unless fill-in is small."""
    adjacency = _permute_graph(graph + graph.T, order)
    return _compute_column_counts(*adjacency, _build_elimination_tree(*adjacency), 30.0 * order.size)


def _permute_graph(graph: sparse.sparray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ``(indptr, indices)`` of ``graph`` with its rows and columns permuted by ``order``."""
    graph = graph[order][:, order]
    return graph.indptr.astype(np.int64), graph.indices.astype(np.int64)


@compile_kernel
def _build_elimination_tree(indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the parent of each state in the elimination tree, or S for a root."""
    n_states = indptr.size - 1
    parents = np.full(n_states, n_states)
    ancestors = np.full(n_states, n_states)
    for state in range(n_states):
        for node in indices[indptr[state] : indptr[state + 1]]:
            while node < state:
                ancestor = ancestors[node]
                ancestors[node] = state
                if ancestor == n_states:
                    parents[node] = state
                node = ancestor
    return parents


@compile_kernel
def _compute_subtree_sizes(parents: np.ndarray) -> np.ndarray:
    subtree_sizes = np.ones(parents.size + 1, np.int64)
    for state in range(parents.size):
        subtree_sizes[parents[state]] += subtree_sizes[state]
    return subtree_sizes


@compile_kernel
def _compute_postorder(parents: np.ndarray) -> np.ndarray:
    """Return a postorder of the tree, in which every subtree is contiguous."""
    subtree_sizes = _compute_subtree_sizes(parents)
    order = np.empty_like(parents)
    positions = np.full(subtree_sizes.size, parents.size)
    for state in range(parents.size - 1, -1, -1):
        positions[state] = positions[parents[state]] - 1
        positions[parents[state]] -= subtree_sizes[state]
        order[positions[state]] = state
    return order


@compile_kernel
def _compute_column_counts(
    indptr: np.ndarray, indices: np.ndarray, parents: np.ndarray, max_nonzeros: float
) -> np.ndarray:
    """Return the off-diagonal column counts (S,) of the factor, or an empty array past ``max_nonzeros``."""
    column_counts = np.zeros_like(parents)
    last_visited_rows = np.arange(parents.size)
    for state in range(parents.size):
        for node in indices[indptr[state] : indptr[state + 1]]:
            while node < state and last_visited_rows[node] != state:
                column_counts[node] += 1
                last_visited_rows[node] = state
                node = parents[node]
                max_nonzeros -= 1
        if max_nonzeros < 0:
            return column_counts[:0]
    return column_counts


@compile_kernel
def _find_supernodes(parents: np.ndarray, column_counts: np.ndarray) -> np.ndarray:
    """Return supernode offsets (F + 1,), merging small subtrees and chains with similar boundaries."""
    n_states = parents.size
    subtree_sizes = _compute_subtree_sizes(parents)
    start_mask = np.ones(n_states + 1, np.bool_)
    pivot_count = 1
    for state in range(1, n_states):
        parent = parents[state - 1]
        added_zeros = pivot_count * (column_counts[state] + 1 - column_counts[state - 1])
        is_similar = (
            parent == state
            and pivot_count < MAX_SUPERNODE_SIZE
            and added_zeros <= 2 * column_counts[state] + 16
        )
        start_mask[state] = not (
            is_similar or (parent < n_states and subtree_sizes[parent] <= MAX_MERGED_SUBTREE_SIZE)
        )
        pivot_count = 1 if start_mask[state] else pivot_count + 1
    return np.flatnonzero(start_mask)


@compile_kernel
def _collect_front_states(
    indptr: np.ndarray,
    indices: np.ndarray,
    pivot_offsets: np.ndarray,
    front_indices: np.ndarray,
    state_offsets: np.ndarray,
    first_children: np.ndarray,
    next_siblings: np.ndarray,
) -> np.ndarray:
    """Return the sorted pivot and boundary states of each front, and fill in the last three arguments."""
    members = np.empty(0, np.int64)
    last_fronts = np.full(front_indices.size, -1)
    front_states = np.empty_like(front_indices)
    for front in range(first_children.size):
        first = pivot_offsets[front]
        end = pivot_offsets[front + 1]
        state_count = 0
        child = first_children[front]
        candidates = indices[indptr[first] : indptr[end]]
        while True:
            for state in candidates:
                if state >= first and last_fronts[state] != front:
                    last_fronts[state] = front
                    front_states[state_count] = state
                    state_count += 1
            if child < 0:
                break
            candidates = members[state_offsets[child] : state_offsets[child + 1]]
            child = next_siblings[child]
        front_states[:state_count].sort()
        state_offsets[front + 1] = state_offsets[front] + state_count
        if state_offsets[front + 1] > members.size:
            members = np.concatenate((members, np.empty(state_offsets[front + 1], np.int64)))
        members[state_offsets[front] : state_offsets[front + 1]] = front_states[:state_count]
        if state_count > end - first:
            parent = front_indices[front_states[end - first]]
            next_siblings[front] = first_children[parent]
            first_children[parent] = front
    return members[: state_offsets[-1]]


@compile_kernel
def _group_subtrees(first_children: np.ndarray, next_siblings: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Split the tree into subtrees with at most a quarter of the cost each, and group adjacent ones."""
    cumulative_costs = np.cumsum(costs) / costs.sum()
    subtree_costs = costs / costs.sum()
    parents = np.full(costs.size, -1)
    groups = np.full(costs.size, ROOT_GROUP)
    for front in range(costs.size):
        child = first_children[front]
        while child >= 0:
            subtree_costs[front] += subtree_costs[child]
            parents[child] = front
            child = next_siblings[child]
    for front in range(costs.size - 1, -1, -1):
        if parents[front] >= 0 and groups[parents[front]] != ROOT_GROUP:
            groups[front] = groups[parents[front]]
        elif subtree_costs[front] <= 0.25:
            groups[front] = min(
                int(SUBTREE_GROUP_COUNT * (cumulative_costs[front] - subtree_costs[front] / 2)),
                SUBTREE_GROUP_COUNT - 1,
            )
    return groups
