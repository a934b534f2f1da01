"""The interface of a model for estimation: choice probabilities as a function of K reward weights."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from irl_agents.likelihood.choice_sets import ChoiceSets
from irl_agents.likelihood.feature_scales import compute_feature_scales, compute_ranges
from irl_agents.optimize.objective import Evaluation


@dataclass(frozen=True)
class TerminalFeatures:
    """The features that are non-zero only on entering a terminal state that demonstrators could reach.

    Attributes:
        entry_values: Shape (K,), a terminal feature's value on entry. Zero for every other feature.
        arrival_counts: Shape (K,), the number of episodes that ended with each terminal feature.
        episode_count: The number of all episodes. Both counts are weighted.
        entropy_bound: The discounted entropy of the uniform policy over the planning horizon.
    """

    entry_values: np.ndarray
    arrival_counts: np.ndarray
    episode_count: float
    entropy_bound: float

    @classmethod
    def create_empty(cls, feature_count: int) -> "TerminalFeatures":
        return cls(np.zeros(feature_count), np.zeros(feature_count), 0.0, 0.0)

    @property
    def arrival_fractions(self) -> np.ndarray:
        return self.arrival_counts / (self.episode_count or 1)


class DynamicsError(NamedTuple):
    """The effects (K, K) of the sampling error in estimated transition probabilities.

    Attributes:
        gradient_covariance: The covariance that it adds to the gradient.
        spurious_information: The part of the Fisher information that it causes.
    """

    gradient_covariance: np.ndarray
    spurious_information: np.ndarray


class Likelihood(ABC):
    """The choices in encoded demonstrations, with the model that gives their probabilities.

    Attributes:
        episodic: Whether a choice can end an episode early. A fixed horizon does not count.
    """

    choice_sets: ChoiceSets
    episodic: bool

    @property
    @abstractmethod
    def feature_differences(self) -> sparse.csr_array:
        """Shape (M, K), the differences in features between the options of a choice set."""

    @property
    @abstractmethod
    def feature_extremes(self) -> np.ndarray:
        """Shape (2, K), each feature's minimum and maximum in the reachable states."""

    @cached_property
    def feature_scales(self) -> np.ndarray:
        """Shape (K,), the typical difference that each feature makes between options."""
        return compute_feature_scales(self.feature_differences, compute_ranges(self.feature_extremes))

    @property
    def reachable_feature_mask(self) -> np.ndarray:
        """Shape (K,), the features that occur in the reachable states."""
        return np.any(self.feature_extremes, axis=0)

    @abstractmethod
    def find_terminal_features(self, row_weights: np.ndarray) -> TerminalFeatures: ...

    @abstractmethod
    def compute_shift_weights(self) -> np.ndarray:
        """Return weights (K,) that add a constant to every value, or zeros if there are none."""

    @abstractmethod
    def sum_absolute_features(self, counts: np.ndarray) -> np.ndarray:
        """Return the absolute features (K,) of the options, summed with ``counts`` (C,)."""

    @abstractmethod
    def solve(self, weights: np.ndarray) -> "ChoiceProbabilities | None":
        """Return the choice probabilities, or None if the soft values are unbounded (only at discount 1)."""

    @abstractmethod
    def solve_feasible(self, weights: np.ndarray, free_mask: np.ndarray) -> "ChoiceProbabilities":
        """Solve at ``weights`` or, if the values are unbounded, after changing those in ``free_mask``."""

    def find_initial_solution(self, weights: np.ndarray, free_mask: np.ndarray) -> "ChoiceProbabilities":
        """Return the result of ``solve_feasible`` or, for a concave likelihood, an approximate maximum."""
        return self.solve_feasible(weights, free_mask)


class ChoiceProbabilities(ABC):
    """The probabilities of a likelihood's C options at ``weights`` (K,). They do not depend on the counts.

    The *score* of an option is the gradient (K,) of its log-probability.
    """

    def __init__(self, likelihood: Likelihood, weights: np.ndarray, log_probabilities: np.ndarray) -> None:
        self.likelihood = likelihood
        self.choice_sets = likelihood.choice_sets
        self.weights = weights
        self.log_probabilities = log_probabilities
        self.probabilities = np.exp(log_probabilities)

    @abstractmethod
    def solve_nearby(self, weights: np.ndarray) -> "ChoiceProbabilities | None":
        """Return the result of ``Likelihood.solve``, warm-started from this solution."""

    @abstractmethod
    def copy_without_caches(self) -> "ChoiceProbabilities":
        """Return a copy that holds no factorization or Jacobian."""

    @abstractmethod
    def compute_scores(self) -> np.ndarray:
        """Return the scores (C, K)."""

    @abstractmethod
    def sum_log_probabilities(self, counts: np.ndarray, offsets: np.ndarray | None = None) -> Evaluation:
        """Evaluate ``counts @ log_probabilities`` as a function of the weights.

        Args:
            counts: Shape (C,), the weighted number of choices of each option.
            offsets: Shape (C,). ``sum(offsets * score score')`` is subtracted from the negative Hessian,
                which is the missing information of a term with latent variables.
        """

    def compute_dynamics_error(self, counts: np.ndarray) -> DynamicsError | None:
        """Return the error due to estimated transition probabilities, or None if they were given."""
        return None

    def compute_expected_counts(self, counts: np.ndarray) -> np.ndarray:
        """Distribute each choice set's total of ``counts`` (C,) by the probabilities."""
        return self.choice_sets.sum_within_sets(counts) * self.probabilities
