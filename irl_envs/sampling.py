"""Categorical sampling. ``draw_index`` runs as plain Python for single steps, and also in numba kernels."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

# The values that ``numpy.random.default_rng`` accepts.
Seed: TypeAlias = (
    int
    | np.integer
    | Sequence[int]
    | np.ndarray
    | np.random.SeedSequence
    | np.random.BitGenerator
    | np.random.Generator
    | None
)


def draw_index(probabilities: np.ndarray | memoryview, start: int, stop: int, uniform: float) -> int:
    """Return an index from ``start`` to ``stop - 1`` by inverse CDF sampling, given ``uniform`` in [0, 1)."""
    index = start
    cumulative_probability = 0.0
    for candidate in range(start, stop - 1):
        cumulative_probability += probabilities[candidate]
        index += cumulative_probability <= uniform  # branchless, because a random branch is mispredicted
    return index


class CategoricalSampler:
    """A sampler of indices from the categorical distribution ``probabilities`` (N,)."""

    def __init__(self, probabilities: np.ndarray) -> None:
        self._support = np.flatnonzero(probabilities)
        self._cdf = np.cumsum(probabilities[self._support])[:-1]

    def __call__(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return ``count`` sampled indices."""
        return self._support[self._cdf.searchsorted(rng.random(count), side="right")]
