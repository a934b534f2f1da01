"""The priors that the learners use. Their scales are in units of each feature's scale."""

import numpy as np
from scipy import sparse

from irl_agents.likelihood.base import Likelihood, TerminalFeatures
from irl_agents.priors.distributions import LogitBeta, WeightPrior

CAUCHY_SCALE = 2.5  # Gelman, Jakulin, Pittau and Su (2008)
DIFFERENCE_SCALE = 30.0
NORMAL_SCALE = 2.0
EPISODIC_NORMAL_SCALE = 10.0  # step costs must outweigh the entropy of continuing
TERMINAL_ENTROPY_RATIO = 3.0
TERMINAL_MARGIN = 40.0  # nats; keeps the prior wide where the horizon is short
TERMINAL_RELATIVE_SCALE = 0.25
LAPSE_PRIOR = LogitBeta(0.5, 4.0)


def create_normal_prior(precisions: np.ndarray, locations: np.ndarray | None = None) -> WeightPrior:
    """Return independent normal densities, by default around zero. A precision of zero is flat."""
    zeros = np.zeros(precisions.size)
    no_coupling = sparse.csr_array((zeros.size, zeros.size))
    return WeightPrior(zeros if locations is None else locations, precisions, zeros, no_coupling)


def compute_terminal_magnitudes(terminal: TerminalFeatures) -> np.ndarray:
    """Return the weights (K,) that make each terminal feature a goal, and 0 for the other features.

    The soft values include an entropy bonus for every step, and the optimal values do not. A terminal
    reward must outweigh that bonus, or the two would disagree on whether to terminate.
    """
    values = terminal.entry_values
    magnitude = TERMINAL_ENTROPY_RATIO * terminal.entropy_bound + TERMINAL_MARGIN
    return np.divide(magnitude, values, out=np.zeros(values.size), where=values != 0)


def create_exchangeable_prior(likelihood: Likelihood, row_weights: np.ndarray) -> WeightPrior:
    """Return a normal prior around zero, for mixture components whose rows are not yet known.

    Its evidence has a closed form, and it is wide enough for each terminal feature to be a goal or a hazard.
    """
    terminal = likelihood.find_terminal_features(row_weights)
    scale = EPISODIC_NORMAL_SCALE if likelihood.episodic else NORMAL_SCALE
    return create_normal_prior(
        1 / ((scale / likelihood.feature_scales) ** 2 + compute_terminal_magnitudes(terminal) ** 2)
    )


def create_default_prior(likelihood: Likelihood, terminal_weights: np.ndarray) -> WeightPrior:
    """Return the default prior for one hypothesis on the terminal features.

    Each ordinary weight is Cauchy, so that large weights are barely shrunk. A deterministic demonstrator
    would still drive the weights to extreme values, so a wide g-prior (Zellner 1986) also bounds the
    differences in reward between options. It ignores combinations of nearly collinear features.

    Args:
        likelihood: Provides the scales of the features.
        terminal_weights: Shape (K,), the mean of each terminal feature's normal prior, and 0 elsewhere.
    """
    ordinary_mask = terminal_weights == 0
    scales = likelihood.feature_scales
    prior_scales = np.where(ordinary_mask, CAUCHY_SCALE / scales, TERMINAL_RELATIVE_SCALE * terminal_weights)

    differences = likelihood.feature_differences @ sparse.diags_array(ordinary_mask / scales)
    row_norms = np.sqrt((differences**2).sum(axis=1))
    differences = sparse.diags_array(1 / row_norms.clip(1)) @ differences  # bounds an outlier's influence
    gram = differences.T @ differences
    gram += sparse.diags_array((gram.diagonal() == 0).astype(float))
    normalizer = sparse.diags_array(ordinary_mask * scales / DIFFERENCE_SCALE / np.sqrt(gram.diagonal()))
    precision_matrix = sparse.csr_array(normalizer @ gram @ normalizer)
    return WeightPrior(terminal_weights, prior_scales**-2, ordinary_mask.astype(float), precision_matrix)
