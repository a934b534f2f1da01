"""Compiled kernels for the solvers.

A matrix is a CSR triple ``(indptr, indices, data)``. Its indices are unsigned, so that numba omits the check
for negative indices in the innermost loop. A kernel whose last two arguments are a range of states can be
parallelized with ``run_partitioned``.
"""

import numpy as np

from irl_envs.compiled import compile_inline, compile_kernel

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]
BANDS_PER_PASS = 5
CHUNK_SIZE = 256


@compile_inline
def compute_sparse_dot(
    indices: np.ndarray, data: np.ndarray, start: int, end: int, vector: np.ndarray
) -> float:
    """Return the dot product of ``vector`` and the sparse row with entries ``start:end``."""
    if end - start == 1:  # a deterministic transition: skip the setup cost of the vectorized loop
        return data[start] * vector[indices[start]]
    total = 0.0
    for entry in range(start, end):
        total += data[entry] * vector[indices[entry]]
    return total


@compile_kernel
def apply_bellman_backup(
    matrix: Csr,
    reward: np.ndarray,
    discount: float,
    values: np.ndarray,
    gap_bounds: np.ndarray,
    max_gap_change: float,
    tie_tolerance: float,
    rows: np.ndarray,
    residual: np.ndarray,
    start: int,
    end: int,
) -> tuple[float, float, float, int]:
    """Apply one Bellman backup, writing ``T v - v`` to ``residual`` and the greedy pairs to ``rows``.

    ``gap_bounds`` (S * A,) holds a lower bound on each action gap ``max_b Q(s, b) - Q(s, a)``, and
    ``max_gap_change`` bounds how much a gap can have decreased since the last backup. Actions whose gap must
    still exceed ``tie_tolerance`` are skipped (Hastings and van Nunen's temporary action elimination).

    Returns:
        The minimum and maximum residual, the maximum absolute value, and the number of changed actions.
    """
    indptr, indices, data = matrix
    n_actions = reward.size // values.size
    low = np.inf
    high = -np.inf
    max_abs_value = 0.0
    changed_count = 0
    one = np.uint64(1)
    action_count = np.uint64(n_actions)
    q = np.empty(CHUNK_SIZE * n_actions)
    candidate_pairs = np.empty(CHUNK_SIZE * n_actions, np.uint32)
    # Separate passes over a chunk of states avoid unpredictable branches in the loops.
    for chunk_start in range(start, end, CHUNK_SIZE):
        state_count = min(CHUNK_SIZE, end - chunk_start)
        first_row = np.uint64(chunk_start) * action_count
        bounds = gap_bounds[first_row : first_row + np.uint64(state_count) * action_count]
        candidate_count = np.uint64(0)
        for pair in range(bounds.size):
            bounds[pair] -= max_gap_change
            q[pair] = -np.inf
        for pair in range(bounds.size):
            candidate_pairs[candidate_count] = pair
            candidate_count += np.uint64(bounds[pair] <= tie_tolerance)
        for index in range(candidate_count):
            row = first_row + candidate_pairs[index]
            expected_next_value = (
                compute_sparse_dot(indices, data, indptr[row], indptr[row + one], values) if discount else 0.0
            )
            q[candidate_pairs[index]] = reward[row] + discount * expected_next_value
        for local_state in range(state_count):
            state = np.uint64(chunk_start + local_state)
            first_pair = np.uint64(local_state) * action_count
            max_q = q[first_pair]
            greedy_pair = first_pair
            for other_pair in range(first_pair + one, first_pair + action_count):
                greedy_pair += np.uint64(q[other_pair] > max_q) * (other_pair - greedy_pair)
                max_q = q[other_pair] if q[other_pair] > max_q else max_q
            for other_pair in range(first_pair, first_pair + action_count):
                q[other_pair] = max_q - q[other_pair]
            changed_count += rows[state] != first_row + greedy_pair
            rows[state] = first_row + greedy_pair
            residual[state] = change = max_q - values[state]
            low = min(low, change)
            high = max(high, change)
            max_abs_value = max(max_abs_value, abs(values[state]))
        for pair in range(bounds.size):
            bounds[pair] = q[pair] if bounds[pair] <= tie_tolerance else bounds[pair]
    return low, high, max_abs_value, changed_count


@compile_kernel
def multiply_add_rows(
    matrix: Csr, rows: np.ndarray, factor: float, rhs: np.ndarray, vector: np.ndarray
) -> np.ndarray:
    """Return ``rhs + factor * matrix[rows] @ vector``."""
    indptr, indices, data = matrix
    result = np.empty(rows.size)
    for state in range(rows.size):
        row = rows[state]
        result[state] = rhs[state] + factor * compute_sparse_dot(
            indices, data, indptr[row], indptr[row + np.uint64(1)], vector
        )
    return result


@compile_kernel
def sweep_rows(
    matrix: Csr, rows: np.ndarray, discount: float, rhs: np.ndarray, sweep_count: int
) -> np.ndarray:
    """Iterate ``x = rhs + discount * matrix[rows] @ x``, starting from ``x = rhs``."""
    vector = rhs
    for _ in range(sweep_count):
        vector = multiply_add_rows(matrix, rows, discount, rhs, vector)
    return vector


@compile_kernel
def pack_rows(
    matrix: Csr,
    rows: np.ndarray,
    discount: float,
    next_states: np.ndarray,
    weights: np.ndarray,
    stored_rows: np.ndarray,
) -> None:
    """Store ``discount * matrix[rows]`` at a fixed width, updating only where ``stored_rows`` differs."""
    indptr, indices, data = matrix
    for state in range(rows.size):
        row = rows[state]
        if stored_rows[state] != row:
            stored_rows[state] = row
            start = indptr[row]
            end = indptr[row + 1]
            for slot in range(weights.shape[1]):
                entry = start + np.uint64(slot)
                next_states[state, slot] = indices[entry] if entry < end else 0
                weights[state, slot] = discount * data[entry] if entry < end else 0


@compile_kernel
def sweep_packed(
    next_states: np.ndarray, weights: np.ndarray, rhs: np.ndarray, sweep_count: int, tolerance: float
) -> np.ndarray:
    """Run ``sweep_rows`` on packed rows, stopping once the span of the changes is below ``tolerance``."""
    previous = rhs.copy()
    current = np.empty(rhs.size)
    for _ in range(sweep_count):
        for state in range(rhs.size):
            total = rhs[state]
            for slot in range(weights.shape[1]):
                total += weights[state, slot] * previous[next_states[state, slot]]
            current[state] = total
        previous, current = current, previous
        low, high = np.inf, -np.inf
        # A sample of the states suffices, because this test affects only speed.
        for state in range(0, rhs.size, 1 + rhs.size // 512):
            low, high = (
                min(low, previous[state] - current[state]),
                max(high, previous[state] - current[state]),
            )
        if high - low < tolerance:
            break
    return previous


@compile_kernel
def fill_bands(
    matrix: Csr,
    rows: np.ndarray,
    discount: float,
    band_indices: np.ndarray,
    bands: np.ndarray,
    stored_rows: np.ndarray,
    start: int,
    end: int,
) -> None:
    """Store ``discount * matrix[rows]`` by diagonal, updating only where ``stored_rows`` differs.

    ``band_indices[bandwidth + offset]`` is the row of ``bands`` that holds the diagonal at ``offset``.
    """
    indptr, indices, data = matrix
    bandwidth = band_indices.size // 2
    for state in range(max(start, 0), end):
        row = rows[state]
        if stored_rows[state] != row:
            stored_rows[state] = row
            for band in range(bands.shape[0]):
                bands[band, state] = 0
            for entry in range(indptr[row], indptr[row + 1]):
                bands[band_indices[bandwidth + np.int64(indices[entry]) - state], state] = (
                    discount * data[entry]
                )


@compile_kernel
def _multiply_add_bands(
    bands: np.ndarray,
    offsets: np.ndarray,
    first_band: int,
    start: int,
    vector_start: int,
    base: np.ndarray,
    vector: np.ndarray,
    result: np.ndarray,
) -> None:
    """Write ``base`` plus the product of five diagonals and ``vector`` to ``result``, from ``start`` on."""
    w0 = bands[first_band, start:]
    w1 = bands[first_band + 1, start:]
    w2 = bands[first_band + 2, start:]
    w3 = bands[first_band + 3, start:]
    w4 = bands[first_band + 4, start:]
    x0 = vector[vector_start + offsets[first_band] :]
    x1 = vector[vector_start + offsets[first_band + 1] :]
    x2 = vector[vector_start + offsets[first_band + 2] :]
    x3 = vector[vector_start + offsets[first_band + 3] :]
    x4 = vector[vector_start + offsets[first_band + 4] :]
    for i in range(result.size):
        result[i] = base[i] + w0[i] * x0[i] + w1[i] * x1[i] + w2[i] * x2[i] + w3[i] * x3[i] + w4[i] * x4[i]


@compile_kernel
def sweep_bands(
    bands: np.ndarray,
    offsets: np.ndarray,
    workspace: np.ndarray,
    padding: int,
    rhs: np.ndarray,
    rhs_scale: float,
    sweep_count: int,
    correction: np.ndarray,
    start: int,
    end: int,
) -> None:
    """Run ``sweep_rows`` on diagonal storage. Single precision suffices for a ``correction``.

    Several sweeps advance together as a wavefront, each one block behind the previous one, so that a large
    model passes through the cache once for all of them. ``workspace`` has three rows, of which the first two
    have ``padding`` zeros at each end; ``padding`` is at least the largest offset. ``rhs_scale`` is the
    maximum absolute value of ``rhs``. The range ``start:end`` needs no synchronization with other threads,
    because it also sweeps the overlapping states that can still affect it.
    """
    n_states = rhs.size
    base = workspace[2]
    inverse_scale = 1 / rhs_scale
    for state in range(max(start - sweep_count * padding, 0), min(end + sweep_count * padding, n_states)):
        # The added constant keeps distant states out of the subnormal range, where arithmetic is slow.
        base[state] = workspace[0, padding + state] = rhs[state] * inverse_scale + 1e-30
    block_size = max(padding, 1024) if n_states > 16384 else n_states
    wavefront_depth = max(16384 // block_size, 4)
    for first_sweep in range(0, sweep_count, wavefront_depth):
        overlap = (sweep_count - first_sweep) * padding
        first_block = max(start - overlap, 0) // block_size
        end_block = -(-min(end + overlap, n_states) // block_size)
        for leading_block in range(first_block, end_block + wavefront_depth - 1):
            for lag in range(
                max(0, leading_block - end_block + 1),
                min(leading_block - first_block + 1, wavefront_depth, sweep_count - first_sweep),
            ):
                block_start = (leading_block - lag) * block_size
                previous = workspace[(first_sweep + lag) % 2]
                current = workspace[(first_sweep + lag + 1) % 2]
                result = current[padding + block_start : padding + min(block_start + block_size, n_states)]
                for first_band in range(0, offsets.size, BANDS_PER_PASS):
                    partial_sum = base[block_start:] if first_band == 0 else result
                    _multiply_add_bands(
                        bands,
                        offsets,
                        first_band,
                        block_start,
                        padding + block_start,
                        partial_sum,
                        previous,
                        result,
                    )
    solution = workspace[sweep_count % 2, padding + start :]
    output = correction[start:end]
    for state in range(output.size):
        output[state] = solution[state] * rhs_scale


@compile_kernel
def average_rows(
    matrix: Csr, probabilities: np.ndarray, adjacency: Csr, averaged: np.ndarray, start: int, end: int
) -> None:
    """Average each state's rows with ``probabilities`` (S * A,), into the sparsity of ``adjacency``."""
    indptr, indices, data = matrix
    output_indptr, output_indices, _ = adjacency
    one = np.uint64(1)
    n_actions = np.uint64(probabilities.size // (output_indptr.size - 1))
    sums = np.zeros(output_indptr.size - 1)
    for state in range(np.uint64(start), np.uint64(end)):
        for row in range(state * n_actions, (state + one) * n_actions):
            for entry in range(indptr[row], indptr[row + one]):
                sums[indices[entry]] += probabilities[row] * data[entry]
        for output_entry in range(output_indptr[state], output_indptr[state + one]):
            averaged[output_entry] = sums[output_indices[output_entry]]
            sums[output_indices[output_entry]] = 0


@compile_kernel
def find_distinct_offsets(matrix: Csr, n_states: int, max_count: int) -> np.ndarray:
    """Return a mask of each ``n_states + next_state - state``, or an empty array past ``max_count``."""
    indptr, indices, _ = matrix
    n_actions = (indptr.size - 1) // n_states
    offset_mask = np.zeros(2 * n_states, np.bool_)
    count = 0
    for state in range(n_states):
        for entry in range(indptr[state * n_actions], indptr[(state + 1) * n_actions]):
            offset = n_states + np.int64(indices[entry]) - state
            count += not offset_mask[offset]
            offset_mask[offset] = True
        if count > max_count:
            return offset_mask[:0]
    return offset_mask


@compile_kernel
def add_step(values: np.ndarray, step: np.ndarray) -> float:
    """Add ``step`` to ``values`` in place, and return the span (maximum minus minimum) of ``step``."""
    low = high = step[0]
    for state in range(step.size):
        values[state] += step[state]
        low, high = min(low, step[state]), max(high, step[state])
    return high - low


@compile_kernel
def compute_reward_magnitudes(rewards: np.ndarray) -> tuple[float, float]:
    """Return the maximum absolute reward and the magnitude of the highest non-zero one, ignoring -inf."""
    max_abs_reward = 0.0
    max_nonzero_reward = -np.inf
    for index in range(rewards.size):
        reward = rewards[index]
        max_abs_reward = max(max_abs_reward, abs(reward) if reward > -np.inf else 0.0)
        max_nonzero_reward = max(max_nonzero_reward, reward if reward != 0 else -np.inf)
    return max_abs_reward, min(abs(max_nonzero_reward), max_abs_reward)


@compile_kernel
def apply_soft_backup(
    matrix: Csr,
    discount: float,
    terminal_mask: np.ndarray,
    rewards: np.ndarray,
    values: np.ndarray,
    new_values: np.ndarray,
    log_policy: np.ndarray,
    policy: np.ndarray,
    order: np.ndarray,
    start: int,
    end: int,
) -> None:
    """Compute ``V(s) = log sum_a exp Q(s, a)`` and the softmax policy for the states ``order[start:end]``.

    If ``new_values`` is ``values`` and ``order`` is reverse topological, this is backward induction.
    """
    indptr, indices, data = matrix
    n_actions = np.uint64(rewards.shape[1])
    one = np.uint64(1)
    q = np.empty(n_actions)
    for state in order[start:end]:
        max_reward = -np.inf
        max_q = -np.inf
        total = 0.0
        for action in range(n_actions):
            max_reward = max(max_reward, rewards[state, action])
        # Subtract the maximum in a separate loop, so that a large penalty causes no loss of precision in Q.
        for action in range(n_actions):
            q[action] = rewards[state, action] - max_reward
        for action in range(n_actions):
            row = state * n_actions + action
            q[action] += discount * compute_sparse_dot(indices, data, indptr[row], indptr[row + one], values)
            max_q = max(max_q, q[action])
        for action in range(n_actions):
            q[action] -= max_q
            policy[state, action] = np.exp(q[action]) if q[action] else 1
            total += policy[state, action]
        log_total = np.log(total)
        inverse_total = 1 / total
        for action in range(n_actions):
            log_policy[state, action] = q[action] - log_total
            policy[state, action] *= inverse_total
        new_values[state] = 0 if terminal_mask[state] else max_reward + max_q + log_total
