"""Joachims' transductive support vector machine, with a linear kernel and an unpenalized intercept."""

import numpy as np
import sklearn
from sklearn.svm import SVC

# SVMlight's schedule for the unlabeled cost, relative to the labeled cost.
INITIAL_COST = 1e-5
COST_GROWTH = 1.5
SOLVER_TOLERANCE = 1e-5


def fit_transductive_svm(
    labeled: np.ndarray,
    labels: np.ndarray,
    unlabeled: np.ndarray,
    *,
    cost: float | None,
    unlabeled_cost: float,
    positive_fraction: float | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the normal (K,) of the separating hyperplane, and the labels (U,) of the unlabeled points.

    Args:
        labeled: Shape (L, K), the labeled points.
        labels: Shape (L,), each +1 or -1.
        unlabeled: Shape (U, K), the unlabeled points.
        cost: The slack penalty of a labeled point. None is 1 / (mean norm of the points)^2.
        unlabeled_cost: The final slack penalty of an unlabeled point, as a multiple of ``cost``.
        positive_fraction: The fraction of the unlabeled points to label +1. None is that of ``labels``.
    """
    points = np.vstack([labeled, unlabeled])
    labeled_count = len(labeled)
    # Scaling the points by sqrt(cost) gives an equivalent problem with cost 1.
    scale = 1 / np.linalg.norm(points, axis=1).mean() if cost is None else np.sqrt(cost)
    points = (points - points.mean(axis=0)) * scale
    kernel = points @ points.T
    if positive_fraction is None:
        positive_fraction = float(np.mean(labels > 0))

    def fit_svm(targets: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit the first ``len(targets)`` points, and return the normal and the unlabeled points' scores."""
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            svm = SVC(kernel="precomputed", tol=SOLVER_TOLERANCE, random_state=0)
            svm.fit(kernel[: len(targets), : len(targets)], targets, sample_weight=costs)
        normal = svm.dual_coef_[0] @ points[svm.support_]
        return normal, points[labeled_count:] @ normal + svm.intercept_[0]

    normal, scores = fit_svm(labels, np.ones(labeled_count))
    pseudo_labels = np.full(len(unlabeled), -1)
    pseudo_labels[np.argsort(-scores, kind="stable")[: round(positive_fraction * len(unlabeled))]] = 1
    current_cost = min(INITIAL_COST, unlabeled_cost)
    while current_cost > 0:
        positive_cost = current_cost * (1 - positive_fraction) / positive_fraction
        negative_cost = current_cost
        while True:
            costs = np.where(pseudo_labels > 0, positive_cost, negative_cost)
            normal, scores = fit_svm(
                np.append(labels, pseudo_labels), np.append(np.ones(labeled_count), costs)
            )
            positive_losses = np.maximum(1 - scores, 0)
            negative_losses = np.maximum(1 + scores, 0)
            loss_differences = positive_cost * positive_losses - negative_cost * negative_losses
            min_gain = 100 * SOLVER_TOLERANCE * (positive_cost + negative_cost)
            if not _swap_labels(pseudo_labels, loss_differences, min_gain):
                break
        current_cost = min(current_cost * COST_GROWTH, unlabeled_cost) if current_cost < unlabeled_cost else 0
    return normal, pseudo_labels


def _swap_labels(pseudo_labels: np.ndarray, loss_differences: np.ndarray, min_gain: float) -> bool:
    """Swap, in place, each pair of opposite labels that lowers the objective. Return whether any did.

    ``loss_differences`` (U,) is each point's loss with label +1 minus its loss with label -1.
    """
    order = np.argsort(loss_differences, kind="stable")
    negatives = order[pseudo_labels[order] < 0]
    positives = order[pseudo_labels[order] > 0][::-1]
    pair_count = min(len(negatives), len(positives))
    swap_count = np.count_nonzero(
        loss_differences[positives[:pair_count]] - loss_differences[negatives[:pair_count]] > min_gain
    )
    pseudo_labels[positives[:swap_count]] = -1
    pseudo_labels[negatives[:swap_count]] = 1
    return bool(swap_count)
