"""Cluster validity indices that need only cluster weights, the inertia and the distances to the centers."""

import numpy as np

from ..api.result import Clustering
from .inputs import compute_distances


def compute_calinski_harabasz(inertia: float, total_inertia: float, row_count: float, k: int) -> float:
    """Return the ratio of between-cluster to within-cluster variance. `total_inertia` is that of k=1."""
    if k == 1:
        return np.nan
    if inertia <= 0:
        return np.inf
    return (total_inertia - inertia) / (k - 1) * (row_count - k) / inertia


def compute_davies_bouldin(
    model: Clustering, labels: np.ndarray, distances: np.ndarray, weights: np.ndarray | None
) -> float:
    """Return the mean over clusters of the largest ratio (radius + other radius) / center distance."""
    cluster_weights = np.bincount(labels, weights)
    nonempty = np.flatnonzero(cluster_weights)
    if len(nonempty) < 2:
        return np.nan
    weighted_distances = distances if weights is None else distances * weights
    radii = np.bincount(labels, weighted_distances)[nonempty] / cluster_weights[nonempty]
    center_distances = compute_distances(model.centers, model.centers, model)
    center_distances = center_distances[np.ix_(nonempty, nonempty)].astype(np.float64)
    np.fill_diagonal(center_distances, 0)
    ratios = (radii[:, None] + radii) / np.where(center_distances > 0, center_distances, np.inf)
    return float(ratios.max(axis=1).mean())


def compute_bic(inertia: float, cluster_sizes: np.ndarray, feature_count: int, metric: str) -> float:
    """Return the Bayesian information criterion of a mixture with one shared scale parameter.

    The components are isotropic Gaussians, or products of Laplace distributions if `metric` is manhattan.
    """
    if inertia <= 0:
        return np.nan
    cluster_sizes = cluster_sizes[cluster_sizes > 0]
    row_count = cluster_sizes.sum()
    value_count = row_count * feature_count
    if metric == "manhattan":
        log_likelihood = -value_count * (np.log(2 * inertia / value_count) + 1)
    else:
        sum_of_squares = 2 * inertia if metric == "cosine" else inertia
        log_likelihood = -value_count / 2 * (np.log(2 * np.pi * sum_of_squares / value_count) + 1)
    log_likelihood += cluster_sizes @ np.log(cluster_sizes / row_count)
    parameter_count = len(cluster_sizes) * (feature_count + 1)
    return float(parameter_count * np.log(row_count) - 2 * log_likelihood)
