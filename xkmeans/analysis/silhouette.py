"""Silhouette coefficients, from pairwise distances that the backend computes in blocks."""

from collections.abc import Sequence

import numpy as np

from ..api.result import Clustering
from ..arrays import Array, generate_slices, get_array_context, is_sparse
from .inputs import compute_distances, prepare_host_points, select_rows
from .sampling import is_frequency_weights

MAX_SILHOUETTE_ROWS = 3000  # the cost is quadratic in the rows, so larger data is sampled
_VALUES_PER_BLOCK = 2**19  # 4 MB of float64 distances


def compute_silhouettes(
    rows: Array, labelings: Sequence[np.ndarray], model: Clustering, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the silhouette of each of `rows` (m, d) under each labeling, with shape (labelings, m).

    `model` supplies only the metric and the backend. `weights` must be positive; integer weights give the
    result of repeated rows. The only row of a cluster scores 0.
    """
    row_count, feature_count = rows.shape
    row_weights = np.ones(row_count) if weights is None else weights
    # The weight that a row excludes from its own cluster: one repetition, or the whole row.
    self_weights = np.ones(row_count) if is_frequency_weights(row_weights) else row_weights
    encoded_labelings = [np.unique_inverse(labels).inverse_indices for labels in labelings]
    silhouettes = np.zeros((len(labelings), row_count))
    for block in generate_slices(row_count, _VALUES_PER_BLOCK // max(row_count, feature_count)):
        indices = np.arange(row_count)[block]
        distances = _compute_pairwise_distances(rows, indices, model)
        distances[indices, indices - indices[0]] = 0
        for index, labels in enumerate(encoded_labelings):
            cluster_weights = np.bincount(labels, row_weights)
            if len(cluster_weights) > 1:
                memberships = (labels == np.arange(len(cluster_weights))[:, None]) * row_weights
                distance_sums = memberships @ distances
                silhouettes[index, block] = _compute_from_sums(
                    distance_sums, labels[block], cluster_weights, self_weights[block]
                )
    return silhouettes


def _compute_pairwise_distances(rows: Array, indices: np.ndarray, model: Clustering) -> np.ndarray:
    """Return the distances (m, len(indices)) from every row to the rows at `indices`."""
    points = prepare_host_points(select_rows(rows, indices), model.metric)
    if is_sparse(points):
        points = points.toarray()
    context = get_array_context(rows)
    centers = context.asarray(points, context.accumulator_dtype)
    return np.array(compute_distances(rows, centers, model), np.float64)


def _compute_from_sums(
    distance_sums: np.ndarray, labels: np.ndarray, cluster_weights: np.ndarray, self_weights: np.ndarray
) -> np.ndarray:
    """Return the silhouettes of b rows, given their weighted distance sums (k, b) to each cluster."""
    columns = np.arange(len(labels))
    neighbor_weights = cluster_weights[labels] - self_weights
    has_neighbors = neighbor_weights > 0
    intra_distances = distance_sums[labels, columns] / np.where(has_neighbors, neighbor_weights, 1)
    distance_sums[labels, columns] = np.inf
    inter_distances = (distance_sums / cluster_weights[:, None]).min(axis=0)
    denominators = np.maximum(intra_distances, inter_distances)
    is_defined = has_neighbors & (denominators > 0)
    return np.divide(
        inter_distances - intra_distances, denominators, out=np.zeros(len(labels)), where=is_defined
    )
