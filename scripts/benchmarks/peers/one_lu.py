"""A recursive logit in SciPy alone, with one LU factorization for all destinations and BHHH steps."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import splu

TOLERANCE = 1e-7  # on the squared Newton decrement; equal to the library's default


def estimate_weights(
    links: pd.DataFrame, trips: pd.DataFrame, initial_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the weights, their standard errors and the log-likelihood. States must be integers."""
    feature_names = list(links.columns[2:])
    tails = links["state"].to_numpy()
    heads = links["next_state"].to_numpy()
    features = links[feature_names].to_numpy()
    node_count = max(tails.max(), heads.max()) + 1
    states_by_trip = trips.groupby("episode")["state"]
    transitions = trips.assign(next_state=states_by_trip.shift(-1)).merge(links, how="left")
    observed_features = transitions.groupby("episode")[feature_names].sum().to_numpy()
    origins = states_by_trip.first().to_numpy()
    destinations, destination_indices = np.unique(states_by_trip.last(), return_inverse=True)
    rhs = np.zeros((node_count, destinations.size))
    rhs[destinations, np.arange(destinations.size)] = 1

    def build_matrix(entries: np.ndarray) -> sparse.csc_array:
        return sparse.csc_array((entries, (tails, heads)), shape=(node_count, node_count))

    def evaluate_likelihood(weights: np.ndarray, min_value: float) -> tuple[float, np.ndarray] | None:
        entries = np.exp(features @ weights)
        factors = splu(
            sparse.eye_array(node_count, format="csc") - build_matrix(entries), permc_spec="MMD_AT_PLUS_A"
        )
        exp_values = factors.solve(rhs)
        origin_exp_values = exp_values[origins, destination_indices]
        if exp_values.min() < -1e-12 or origin_exp_values.min() <= 0:
            return None
        value = (observed_features @ weights - np.log(origin_exp_values)).sum()
        if value < min_value:
            return None
        derivatives = [
            factors.solve(build_matrix(entries * column) @ exp_values)[origins, destination_indices]
            for column in features.T
        ]
        return value, observed_features - np.transpose(derivatives) / origin_exp_values[:, None]

    weights = initial_weights
    evaluation = evaluate_likelihood(initial_weights, -np.inf)
    assert evaluation is not None, "initial_weights are infeasible"
    while True:
        value, scores = evaluation
        covariance = np.linalg.inv(scores.T @ scores)
        step = covariance @ scores.sum(axis=0)
        if step @ scores.sum(axis=0) < TOLERANCE:
            return weights, np.sqrt(covariance.diagonal()), value
        while (evaluation := evaluate_likelihood(weights + step, value - 1e-9)) is None:
            step /= 2
        weights = weights + step
