"""A hidden Markov model over n rewards, along D decisions (Rabiner 1989).

``emissions`` (D, n) are the probabilities of the observed action under each reward. Before decision ``d``
the reward changes by ``matrices[matrix_indices[d]]``. An index of -1 starts an episode, whose first reward
has the distribution ``initial`` (n,).
"""

import numpy as np

from irl_envs.compiled import compile_kernel

MIN_EMISSION = 1e-200


def compute_matrix_indices(states: np.ndarray, episodes: np.ndarray) -> np.ndarray:
    """Return ``states`` (D,), with -1 at the first decision of each of the ``episodes`` (D,)."""
    return np.where(np.diff(episodes, prepend=-1) > 0, -1, states)


def filter_forward(
    emissions: np.ndarray, matrix_indices: np.ndarray, initial: np.ndarray, matrices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the predicted and the filtered distribution (D, n) at each decision, and the log-likelihood."""
    predicted, filtered = np.empty((2, *emissions.shape))
    emissions = np.ascontiguousarray(emissions.clip(MIN_EMISSION))
    # Writable copies of the parameters keep the kernel to one compiled signature.
    log_likelihood = _run_filter(
        emissions, matrix_indices, np.array(initial), np.array(matrices), predicted, filtered
    )
    return predicted, filtered, log_likelihood


@compile_kernel
def _run_filter(
    emissions: np.ndarray,
    matrix_indices: np.ndarray,
    initial: np.ndarray,
    matrices: np.ndarray,
    predicted: np.ndarray,
    filtered: np.ndarray,
) -> float:
    log_likelihood = 0.0
    for step in range(matrix_indices.size):
        index = matrix_indices[step]
        evidence = 0.0
        for current in range(initial.size):
            probability = initial[current] if index < 0 else 0.0
            for previous in range(initial.size if index >= 0 else 0):
                probability += filtered[step - 1, previous] * matrices[index, previous, current]
            predicted[step, current] = probability
            evidence += probability * emissions[step, current]
        for current in range(initial.size):
            filtered[step, current] = predicted[step, current] * emissions[step, current] / evidence
        log_likelihood += np.log(evidence)
    return log_likelihood


@compile_kernel
def smooth_backward(
    matrix_indices: np.ndarray, matrices: np.ndarray, predicted: np.ndarray, posteriors: np.ndarray
) -> np.ndarray:
    """Turn filtered ``posteriors`` into smoothed ones in place, and return the expected transition counts."""
    counts = np.zeros(matrices.shape)
    reward_count = posteriors.shape[1]
    for step in range(matrix_indices.size - 1, 0, -1):
        index = matrix_indices[step]
        if index >= 0:
            for previous in range(reward_count):
                total = 0.0
                for current in range(reward_count):
                    joint = posteriors[step - 1, previous] * matrices[index, previous, current]
                    joint *= posteriors[step, current] / predicted[step, current]
                    counts[index, previous, current] += joint
                    total += joint
                posteriors[step - 1, previous] = total
    return counts


@compile_kernel
def find_viterbi_path(
    emissions: np.ndarray, matrix_indices: np.ndarray, initial: np.ndarray, matrices: np.ndarray
) -> np.ndarray:
    """Return the most probable sequence (D,) of rewards."""
    scores = np.empty(emissions.shape)
    path = np.empty(matrix_indices.size, np.int64)
    for step in range(path.size):
        index = matrix_indices[step]
        for current in range(initial.size):
            max_score = (
                initial[current] if index < 0 else (scores[step - 1] * matrices[index, :, current]).max()
            )
            scores[step, current] = max_score * max(emissions[step, current], MIN_EMISSION)
        scores[step] /= scores[step].max()
    for step in range(path.size - 1, -1, -1):
        if step + 1 < path.size and matrix_indices[step + 1] >= 0:
            scores[step] *= matrices[matrix_indices[step + 1], :, path[step + 1]]
        path[step] = scores[step].argmax()
    return path


@compile_kernel
def sample_path(
    filtered: np.ndarray, matrix_indices: np.ndarray, matrices: np.ndarray, uniforms: np.ndarray
) -> np.ndarray:
    """Draw a sequence (D,) of rewards from the posterior, by sampling backwards from ``filtered``."""
    path = np.empty(matrix_indices.size, np.int64)
    cumulative = np.empty(filtered.shape[1])
    for step in range(path.size - 1, -1, -1):
        is_last = step + 1 == path.size or matrix_indices[step + 1] < 0
        total = 0.0
        for current in range(cumulative.size):
            transition = 1.0 if is_last else matrices[matrix_indices[step + 1], current, path[step + 1]]
            total += filtered[step, current] * transition
            cumulative[current] = total
        path[step] = min(np.searchsorted(cumulative, uniforms[step] * total), cumulative.size - 1)
    return path
