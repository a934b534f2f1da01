"""Choice sets and observed choices.

A *choice set* is a state in which an action was chosen, and each allowed action there is an *option*.
Arrays over the C options of all choice sets are flat, whatever the type of model.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from irl_envs.compiled import compile_kernel

NO_CHOICE = -1


@dataclass(frozen=True, eq=False)
class ChoiceSets:
    """V choice sets, and the choices in N rows of demonstrations.

    Attributes:
        bounds: Shape (V + 1,). Set ``v`` has the options from ``bounds[v]`` to ``bounds[v + 1]``.
        chosen: Shape (N,), the option of each row, or ``NO_CHOICE``.
    """

    bounds: np.ndarray
    chosen: np.ndarray

    @cached_property
    def set_indices(self) -> np.ndarray:
        """Shape (C,), the choice set of each option."""
        return np.repeat(np.arange(self.bounds.size - 1), np.diff(self.bounds))

    @cached_property
    def uniform_probabilities(self) -> np.ndarray:
        """Shape (C,), the probability of each option under the uniform policy."""
        return 1 / np.diff(self.bounds)[self.set_indices]

    def count_choices(self, row_weights: np.ndarray | None = None) -> np.ndarray:
        """Return the total weight (C,) of the rows that chose each option."""
        return np.bincount(self.chosen + 1, row_weights, self.bounds[-1] + 1)[1:].astype(float)

    def count_by_group(self, groups: np.ndarray, row_weights: np.ndarray) -> sparse.csr_array:
        """Return the counts (G, C) of each group of rows. ``groups`` has shape (N,)."""
        rows = np.flatnonzero(self.chosen != NO_CHOICE)
        entries = row_weights[rows], (groups[rows], self.chosen[rows])
        return sparse.csr_array(entries, shape=(groups.max() + 1, self.bounds[-1]))

    def sum_within_sets(self, values: np.ndarray) -> np.ndarray:
        """Return, for each option, the sum of ``values`` (C,) over its choice set."""
        return np.bincount(self.set_indices, values)[self.set_indices]

    def gather_rows(self, values: np.ndarray) -> np.ndarray:
        """Return the entry of ``values`` (C,) for each row's option, or 0 for a row without a choice."""
        return np.append(values, 0)[self.chosen]

    def find_modal_options(self) -> np.ndarray:
        """Return, for each option, the first of the most frequently chosen options in its set."""
        counts = self.count_choices()
        starts = self.bounds[:-1]
        modal_options = np.flatnonzero(counts == np.maximum.reduceat(counts, starts)[self.set_indices])
        return modal_options[np.searchsorted(modal_options, starts)][self.set_indices]

    def center_within_sets(self, matrix: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Subtract each set's mean under ``probabilities`` from ``matrix`` (C, M), in place if possible."""
        matrix = np.ascontiguousarray(matrix)
        _subtract_means(self.bounds, probabilities, matrix)
        return matrix


@compile_kernel
def _subtract_means(bounds: np.ndarray, probabilities: np.ndarray, matrix: np.ndarray) -> None:
    means = np.empty(matrix.shape[1])
    for choice_set in range(bounds.size - 1):
        means[:] = 0
        for option in range(bounds[choice_set], bounds[choice_set + 1]):
            for column in range(means.size):
                means[column] += probabilities[option] * matrix[option, column]
        for option in range(bounds[choice_set], bounds[choice_set + 1]):
            for column in range(means.size):
                matrix[option, column] -= means[column]
